"""Signs that p-values are not a mix of uniform nulls and a decreasing density (docs/flags.md)."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from pi0jax._flags import Flag
from pi0jax._linear import running_sum
from pi0jax._numerics import ratio
from pi0jax._summary.profile import NEAR_ONE, PROFILE_BINS
from pi0jax._summary.sample import Sample

EDGES = np.array(PROFILE_BINS.edges)

_TIED_ABOVE = 3.2  # a multiplicity that 1 in 60,000 continuous data sets exceed
_MOST_LEVELS = 3000
_LOCAL_VALUES = 16
# The chance of a false alarm falls as 1/n, or else it would come to dominate the error of `auto`.
_GAP_CHANCE = 1.5e-3
_RISE_SCORE = 3.6
_LEVELS_HOLD_UP_TO = 300
# A range, and one further right whose density must not be higher.
_RISES = (
    ((0, 1 / 4), (1 / 4, 3 / 4)),
    ((1 / 16, 1 / 2), (1 / 2, 1)),
    ((1 / 16, 1 / 2), (3 / 4, 1)),
    ((1 / 16, 5 / 8), (5 / 8, 1)),
    ((1 / 4, 3 / 4), (3 / 4, 1)),
    ((1 / 4, 3 / 4), (7 / 8, 1)),
    ((1 / 4, 15 / 16), (15 / 16, 1)),
    ((1 / 4, 7 / 8), (31 / 32, 1)),
    ((1 / 2, 31 / 32), (NEAR_ONE[0], 1)),
)


class Diagnosis(NamedTuple):
    """What is odd about one data set.

    Attributes:
        counts: on `PROFILE_BINS`, without the spike.
        spike: how many exact ones are set aside as a spike.
        largest: the largest p-value, or the end of the last bin with any if only counts are known.
        excess_ties: how many others equal a typical value; 0 if chance could explain it.
    """

    counts: Float[Array, " cells"]
    spike: Float[Array, ""]
    largest: Float[Array, ""]
    excess_ties: Float[Array, ""]
    truncated: Bool[Array, ""]
    discrete: Bool[Array, ""]
    rising: Bool[Array, ""]

    @property
    def flags(self) -> Int[Array, ""]:
        return (
            self.truncated * int(Flag.TRUNCATED)
            + self.discrete * int(Flag.DISCRETE)
            + self.rising * int(Flag.U_SHAPED)
            + (self.spike > 0) * int(Flag.SPIKE_AT_ONE)
        )


def within(*ranges: tuple[float, float]) -> np.ndarray:
    """One column per range, marking its cells."""
    low, high = np.transpose(ranges)
    return (EDGES[:-1, None] >= low) & (EDGES[1:, None] <= high)


def _is_truncated(counts: Array, largest: Array, caution: Array) -> Array:
    """Whether the gap above the largest value is too long for the density just below it."""
    starts, tails = EDGES[:-1].astype(counts.dtype), running_sum(counts, reverse=True)
    start = jnp.where(tails >= _LOCAL_VALUES, starts, 0).max()
    values = jnp.where(starts >= start, counts, 0).sum()
    filled = jnp.clip((largest - start) / (1 - start), 1e-30, 1)
    return values * jnp.log(filled) < np.log(_GAP_CHANCE) - caution


def _is_rising(counts: Array, excess_ties: Array, caution: Array) -> Array:
    sides = [within(*ranges) for ranges in zip(*_RISES, strict=True)]
    left_width, right_width = ((PROFILE_BINS.widths @ side).astype(counts.dtype) for side in sides)
    left, right = (counts @ side.astype(counts.dtype) for side in sides)
    # Square roots make small counts nearly normal. A lattice can move a tie across any edge.
    lattice = 2 * excess_ties
    rise = jnp.sqrt((jnp.maximum(right - lattice, 0) + 1e-3) / right_width)
    rise -= jnp.sqrt((left + lattice + 0.5) / left_width)
    score = jnp.sqrt(_RISE_SCORE**2 + 2 * caution)
    return (2 * rise > score * np.sqrt(1 / left_width + 1 / right_width)).any()


def diagnose(sample: Sample) -> Diagnosis:
    counts, n = sample.profile(), sample.n
    if sample.marks is None:
        spike = excess_ties = tie_evidence = jnp.zeros_like(n)
        largest = jnp.where(counts > 0, EDGES[1:].astype(n.dtype), 0).max()
    else:
        largest, ones, multiplicity = (
            sample.marks.largest,
            sample.marks.ones,
            sample.marks.multiplicity,
        )
        excess_ties = jnp.where(multiplicity > _TIED_ABOVE, multiplicity - 1, 0)
        # Adjusted p-values rise a little and tie a little, so each sign backs up the other.
        mild = jnp.clip(multiplicity, 1, 2.4)
        tie_evidence = 8 * (mild - 1 - jnp.log(mild))  # −log of the chance of so many ties
        # Rounded and permutation p-values have as many ones as they have any other value.
        explained = 2.5 + 4 * excess_ties + jnp.sqrt(n / 32)
        spike = jnp.where(ones > explained, ones, 0)
        counts = jnp.maximum(counts - spike * (EDGES[1:] == 1), 0)
    caution = jnp.log(jnp.maximum(n / _LEVELS_HOLD_UP_TO, 1))
    truncated = _is_truncated(counts, largest, caution)
    discrete = ratio(excess_ties, n) > 1 / _MOST_LEVELS
    rising = _is_rising(counts, excess_ties, caution - tie_evidence)
    return Diagnosis(counts, spike, largest, excess_ties, truncated, discrete, rising)
