"""Signs that p-values are not a mix of uniform nulls and a decreasing density (docs/flags.md).

Each test's chance of a false alarm falls as 1/n, or else false alarms would come to dominate the
error of `auto`. `caution` is the log of the factor by which that chance is cut.
"""

from itertools import pairwise
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from pi0jax._flags import Flag
from pi0jax._kernels.profile import EVEN_BINS, NEAR_ONE, PROFILE_BINS
from pi0jax._math.linear import running_sum
from pi0jax._math.numerics import ratio
from pi0jax._nulls.inflation import inflation
from pi0jax._summary.sample import Sample

EDGES = np.array(PROFILE_BINS.edges)

_CAUTION_FROM = 300  # values
_TIED_ABOVE = 3.3  # the χ²(15) / 15 that 1 in 70,000 continuous data sets exceed
_MOST_LEVELS = 3000  # a finer lattice moves no bin by more than 1%
_LOCAL_VALUES = 16  # enough to know the density below the largest value to 25%
_GAP_CHANCE = 1.5e-3
_RISE_SCORE = 3.6  # 1.5e-3 over the nine pairs of ranges below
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
# On a flat histogram, the root of the sum in `_comb_score` has this mean and standard deviation.
_COMB_ON_FLAT = (5.46, 0.82)


class Diagnosis(NamedTuple):
    """What is odd about one data set.

    Attributes:
        counts: on `PROFILE_BINS`.
        largest: the largest p-value, or the end of the last bin with any if only counts are known.
        ones: how many values are exactly 1.
        excess_ties: how many others equal a typical value; 0 if chance could explain it.
        rise: the evidence that the density rises somewhere. It passes 1 at a flag's level.
        inflation: the variance of the two-sided normal scores.
    """

    counts: Float[Array, " cells"]
    largest: Float[Array, ""]
    ones: Float[Array, ""]
    excess_ties: Float[Array, ""]
    truncated: Bool[Array, ""]
    rise: Float[Array, ""]
    inflation: Float[Array, ""]
    flags: Int[Array, ""]


def within(*ranges: tuple[float, float]) -> np.ndarray:
    """One column per range, marking its cells."""
    low, high = np.transpose(ranges)
    return (EDGES[:-1, None] >= low) & (EDGES[1:, None] <= high)


def in_even_bins(counts: Float[Array, " cells"]) -> Float[Array, " 32"]:
    edges = np.arange(EVEN_BINS + 1) / EVEN_BINS
    return counts @ within(*pairwise(edges)).astype(counts.dtype)


def _is_truncated(counts: Array, largest: Array, caution: Array) -> Array:
    """Whether the gap above the largest value is too long for the density just below it."""
    starts, tails = EDGES[:-1].astype(counts.dtype), running_sum(counts, reverse=True)
    start = jnp.where(tails >= _LOCAL_VALUES, starts, 0).max()
    values = jnp.where(starts >= start, counts, 0).sum()
    filled = jnp.clip((largest - start) / (1 - start), 1e-30, 1)
    return values * jnp.log(filled) < np.log(_GAP_CHANCE) - caution


def _rise_score(counts: Array, excess_ties: Array) -> Array:
    """By how many standard errors some range is denser than one to its left."""
    sides = [within(*ranges) for ranges in zip(*_RISES, strict=True)]
    left_width, right_width = ((PROFILE_BINS.widths @ side).astype(counts.dtype) for side in sides)
    left, right = (counts @ side.astype(counts.dtype) for side in sides)
    # Square roots make small counts nearly normal. A lattice can move a tie across any edge.
    lattice = 2 * excess_ties
    rise = jnp.sqrt((jnp.maximum(right - lattice, 0) + 1e-3) / right_width)
    rise -= jnp.sqrt((left + lattice + 0.5) / left_width)
    return (2 * rise / np.sqrt(1 / left_width + 1 / right_width)).max()


def _comb_score(counts: Array, excess_ties: Array) -> Array:
    """The same for many small rises, between bins one and two apart, as blurred lattices have."""
    bins = in_even_bins(counts)
    roots, raised = jnp.sqrt(2 * bins + 0.75), jnp.sqrt(2 * (bins + excess_ties) + 0.75)
    rises = jnp.concatenate([roots[lag:] - raised[:-lag] for lag in (1, 2)])
    mean, deviation = _COMB_ON_FLAT
    return (jnp.sqrt((jnp.maximum(rises, 0) ** 2).sum() + 1e-6) - mean) / deviation


def diagnose(sample: Sample) -> Diagnosis:
    counts, n = sample.profile(), sample.n
    if (marks := sample.marks) is None:
        zeros = ones = excess_ties = tie_evidence = jnp.zeros_like(n)
        largest = jnp.where(counts > 0, EDGES[1:].astype(n.dtype), 0).max()
    else:
        largest, zeros, ones = marks.largest, marks.zeros, marks.ones
        excess_ties = jnp.where(marks.multiplicity > _TIED_ABOVE, marks.multiplicity - 1, 0)
        # Adjusted p-values rise a little and tie a little, so each sign backs up the other.
        mild = jnp.clip(marks.multiplicity, 1, 2.4)
        tie_evidence = 7.5 * (mild - 1 - jnp.log(mild))  # −log of the chance of so many ties
    caution = jnp.log(jnp.maximum(n / _CAUTION_FROM, 1))
    truncated = _is_truncated(counts, largest, caution)
    needed = jnp.sqrt(_RISE_SCORE**2 + 2 * (caution - tie_evidence))
    rise, comb = (score(counts, excess_ties) / needed for score in (_rise_score, _comb_score))
    # Rounded and permutation p-values have as many ones as they have any other value.
    spike = ones > 2.5 + 4 * excess_ties + jnp.sqrt(n / EVEN_BINS)
    inflated = inflation(counts, PROFILE_BINS.edges, caution)
    signs = {
        Flag.TRUNCATED: truncated,
        Flag.DISCRETE: (ratio(excess_ties, n) > 1 / _MOST_LEVELS) | ((comb > 1) & (rise <= 1)),
        Flag.U_SHAPED: (rise > 1) & ~spike,
        Flag.SPIKE_AT_ONE: spike,
        Flag.SPIKE_AT_ZERO: zeros > 2.5 + n * 2.0**-18,  # float32 uniforms have n / 2²³ zeros
        Flag.INFLATED: inflated.explains,
    }
    flags = jnp.asarray(sum(seen * int(flag) for flag, seen in signs.items()))
    rise = jnp.maximum(rise, comb)
    return Diagnosis(counts, largest, ones, excess_ties, truncated, rise, inflated.factor, flags)
