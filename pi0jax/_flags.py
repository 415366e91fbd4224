"""What can be wrong with a data set, and what to do about it."""

import enum
import operator
from functools import reduce
from typing import Any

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

    @classmethod
    def of(cls, flags: Any) -> "Flag":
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
}
