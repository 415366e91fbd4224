"""What can be wrong with a data set, and what to do about it."""

import enum
import operator
from functools import reduce
from typing import Any

import numpy as np

FEW_VALUES_BELOW = 100


class Flag(enum.IntFlag):
    """Bits of `Estimate.flags`. Test one with `fit.flags & Flag.EMPTY`."""

    EMPTY = 1
    FEW_VALUES = 2
    TRUNCATED = 4
    DISCRETE = 8
    U_SHAPED = 16
    SPIKE_AT_ONE = 32
    INVALID = 64
    SPIKE_AT_ZERO = 128
    INFLATED = 256
    NULL_UNCLEAR = 512

    @classmethod
    def of(cls, flags: Any) -> Flag:
        """Every bit that is set anywhere in an array of flags."""
        return cls(reduce(operator.or_, set(flags.ravel().tolist()), 0))

    @property
    def names(self) -> list[str]:
        """The name of each bit that is set."""
        return [str(flag.name) for flag in self]

    @property
    def advice(self) -> str:
        """One line for each bit that is set: what it means and what to do."""
        return "\n".join(f"{flag.name}: {_ADVICE[flag]}" for flag in self)


def advice_on(flags: Any, inflation: Any) -> str:
    """`Flag.advice` for arrays over data sets, with the factors of those that are inflated."""
    advice, inflated = Flag.of(flags).advice, np.ravel(flags) & Flag.INFLATED != 0
    if not inflated.any():
        return advice
    factors = np.ravel(inflation)[inflated]
    span = " to ".join(dict.fromkeys(f"{x:.2f}" for x in (factors.min(), factors.max())))
    return f"{advice} The inflation factor is {span}."  # this flag's line is the last


_ADVICE = {
    Flag.EMPTY: "no p-values, so no estimate. Check the column and any filter.",
    Flag.FEW_VALUES: f"under {FEW_VALUES_BELOW} p-values, so π0 is rough. "
    "Pool related tests, or use π0 = 1.",
    Flag.TRUNCATED: "no large p-values, as after a filter or an adjustment. "
    "Pass all raw p-values if you can.",
    Flag.DISCRETE: "many tied values, as from permutations, exact tests, rounding or an "
    "adjustment. Pass raw, unrounded p-values.",
    Flag.U_SHAPED: "the histogram rises toward 1, as with one-sided or conservative tests or "
    "adjusted p-values. Check the test.",
    Flag.SPIKE_AT_ONE: "many values are exactly 1, as for untestable features or adjusted "
    "p-values. Mark untested features as missing.",
    Flag.INVALID: "a value lies outside [0, 1], so no estimate. Check that these are p-values, "
    "not −log10 p or statistics.",
    Flag.SPIKE_AT_ZERO: "many values are exactly 0, from rounding, too few permutations or "
    "underflow. Pass unrounded p-values, or (b + 1) / (B + 1) for permutations.",
    Flag.NULL_UNCLEAR: "no normal null can be told from the effects, as the values are too few, "
    "too coarse or mostly effects. π0 is 1 under a wide null; pass a known null if you can.",
    Flag.INFLATED: "a wider null explains the histogram as well as effects do, so π0 may be 1. "
    "Check for confounding, such as batches or ancestry, or fit an empirical null.",
}
