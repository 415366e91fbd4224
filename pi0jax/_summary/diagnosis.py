"""Signs that p-values are not a mix of uniform nulls and a decreasing density (docs/flags.md).

Each test's chance of a false alarm falls as 1/n, or else false alarms would come to dominate the
error of `auto`. `caution` is the log of the factor by which that chance is cut.
"""

from dataclasses import replace
from functools import cache
from itertools import chain, pairwise
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from pi0jax._flags import Flag
from pi0jax._kernels.profile import EVEN_BINS, NEAR_ONE, PROFILE_BINS
from pi0jax._math.linear import running_sum
from pi0jax._math.numerics import ratio, subroutine
from pi0jax._nulls.inflation import inflation
from pi0jax._summary.sample import Marks, Sample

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
# The mean and standard deviation of the root of the sum of squared small rises, on flat histograms.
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


@cache
def _comparisons() -> tuple[np.ndarray, np.ndarray]:
    """The cells of each range of `_RISES` and each even bin; and the rises between their roots.

    Roots make small counts nearly normal, with variance 1/4. Each rise is in standard errors.
    """
    bins = list(pairwise(np.arange(EVEN_BINS + 1) / EVEN_BINS))
    pairs = [*_RISES, *pairwise(bins), *zip(bins, bins[2:], strict=False)]
    ranges = list(dict.fromkeys(chain(*pairs)))
    rises = np.zeros((len(ranges), len(pairs)))
    for column, pair in enumerate(pairs):
        per_root = np.diff(pair).ravel() ** -0.5
        rises[list(map(ranges.index, pair)), column] = per_root * [-2, 2] / np.hypot(*per_root)
    return within(*ranges), rises


def _rise_scores(counts: Array, excess_ties: Array) -> tuple[Array, Array]:
    """In standard errors: the largest rise between ranges, and the many small rises of a comb."""
    ranges, rises = (table.astype(counts.dtype) for table in _comparisons())
    roots = jnp.sqrt(counts @ ranges + 3 / 8)
    # A lattice can move a tie across any edge, which moves a root by this much.
    slack = 0.5 * excess_ties / roots
    scores = roots @ rises - slack @ np.abs(rises)
    is_wide = np.arange(rises.shape[1]) < len(_RISES)
    comb = jnp.sqrt(jnp.where(is_wide, 0, jnp.maximum(scores, 0) ** 2).sum() + 1e-6)
    mean, deviation = _COMB_ON_FLAT
    return scores[: len(_RISES)].max(), (comb - mean) / deviation


def without_chance_ties(sample: Sample) -> Sample:
    """Ties are measured by a hash, whose noise changes with the last bit of any value."""
    if (marks := sample.marks) is None:
        return sample
    multiplicity = jnp.where(marks.multiplicity > _TIED_ABOVE, marks.multiplicity, 1)
    return replace(sample, marks=replace(marks, multiplicity=multiplicity))


def diagnose(sample: Sample) -> Diagnosis:
    return _diagnosis(sample.profile(), sample.n, sample.marks)


@subroutine
def _diagnosis(counts: Float[Array, " cells"], n: Array, marks: Marks | None) -> Diagnosis:
    if marks is None:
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
    rise, comb = (score / needed for score in _rise_scores(counts, excess_ties))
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
