"""The default: a model average, held between what wide tail sums allow (docs/auto.md)."""

from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float

from pi0jax._estimators.auto import average, doubts, tails
from pi0jax._estimators.auto.tails import Spread
from pi0jax._estimators.base import Estimator, Fit
from pi0jax._kernels.profile import PROFILE_BINS
from pi0jax._math.numerics import Level, normal_multiplier, ramp
from pi0jax._nulls.declared import Null, StepUp
from pi0jax._nulls.normal import log_density
from pi0jax._summary.diagnosis import EDGES, Diagnosis, diagnose, in_even_bins, within
from pi0jax._summary.sample import Needs, Sample

# At this many values the estimate is pulled halfway to 1. A weak signal is pulled harder, which
# holds the FDR under the global null.
_HALF_PULLED_AT = {"no nulls": 12, "all null": 45}
_FEWEST_FOR_OWN_RANGE = 30
# On a lattice of this many levels, a tie more or less moves a bin by 6% and by 13%.
_LEVELS_MODELLED = (500, 250)


class AutoDetails(NamedTuple):
    """`reach` is 1, or the largest p-value of a set that was judged on its own range."""

    reach: Float[Array, " *batch"]


def _averaged(found: Diagnosis, n: Array, resolved: bool) -> Spread:
    cells = found.counts @ within(*zip(average.LOW, average.HIGH, strict=True)).astype(n.dtype)
    # A lattice puts up to one tie too many or too few in a cell, which blurs narrow cells most.
    blur = jnp.maximum(found.excess_ties, found.ones)
    trust = average.trust_in_cells(n * resolved) / (1 + blur**2 / (4 * cells + 1))
    pi0, below, above, _ = average.model_average(cells, trust, average.fitted_prior())
    # An estimate that noise has taken below 0 must not claim that there are no nulls.
    pi0 = (pi0 + jnp.sqrt(pi0**2 + (2 / n) ** 2)) / 2
    held = jnp.minimum(pi0, tails.ceiling(found.counts, found.excess_ties))
    held = jnp.maximum(held, tails.floor(found.counts))
    return Spread(held, below + jnp.maximum(held - pi0, 0) / 2, above)


def roughness(found: Diagnosis, n: Array) -> Float[Array, ""]:
    """From 0 to 1, how clearly the values do not have a smooth, decreasing density."""
    largest_tie = jnp.maximum(found.excess_ties, found.ones - 2) / n
    lattice = ramp(largest_tie, *(1 / levels for levels in _LEVELS_MODELLED))
    return jnp.maximum(lattice, ramp(found.rise, 0.75, 1))


def _own_range(sample: Sample, found: Diagnosis) -> tuple[Array, Array]:
    """Where the nulls end, and the counts below that."""
    counts, largest = found.counts, found.largest
    if sample.marks is None:
        # The cut lies somewhere in the last bin with any values, so only those below it count.
        largest = jnp.where(found.truncated, sample.start_of_last_bin(), 1)
        counts = jnp.where(EDGES[1:].astype(counts.dtype) <= largest, counts, 0)
    cut = found.truncated & (sample.n >= _FEWEST_FOR_OWN_RANGE)
    cut &= ~tails.piled_at_the_largest(counts, largest)
    return jnp.where(cut, largest, 1), counts


class Auto(Estimator):
    """An average over models of the histogram's tail, weighted by how well each fits.

    It is held between wide tail sums, and gives way to them as far as the histogram is not smooth
    and decreasing. Few values pull it toward 1.

    Attributes:
        exact_null: trust that the tests are independent and their nulls exactly uniform, which
            narrows the interval. By default it also allows for a shifted or scaled null.
        any_bins: work from whatever bins were counted; set by `estimate_counts`.
    """

    any_bins: bool = eqx.field(default=False, static=True)
    exact_null: bool = eqx.field(default=False, static=True, kw_only=True)

    @property
    def needs(self) -> Needs:
        return Needs(() if self.any_bins else (PROFILE_BINS,))

    @property
    def workspace(self) -> int:
        return 2048

    def for_counts(self, bins: int) -> Auto:
        if bins < 2:
            raise ValueError("auto needs counts in at least 2 bins")
        return Auto(any_bins=True, exact_null=self.exact_null)

    def __call__(self, sample: Sample, level: Level) -> Fit:
        found = diagnose(sample)
        n = jnp.maximum(sample.n, 1)
        z = normal_multiplier(level)
        resolved = sample.binnings[0].nearly_refines(PROFILE_BINS)
        smooth = _averaged(found, n, resolved)
        reach, counts = _own_range(sample, found)
        last_start = reach * jnp.where((reach < 1) & (found.rise < 1), 0.8, 7 / 16)
        coarse = tails.lowest_tail(counts, found.excess_ties, reach, last_start)
        rough = jnp.where(reach < 1, 1, roughness(found, n))
        fit = Spread(*(a + rough * (b - a) for a, b in zip(smooth, coarse, strict=True)))

        pi0, bins = jnp.minimum(fit.pi0, 1), in_even_bins(found.counts)
        lower = jnp.minimum(fit.pi0 - z * fit.below, doubts.with_weak_effects(bins, pi0, z))
        upper = pi0 + z * fit.above
        shape = log_density(bins)
        if not self.exact_null:
            low, high = doubts.with_another_null(shape, pi0, z)
            fitted = reach > 0.5  # or else most of the bins that it was fitted to are cut off
            lower = jnp.where(fitted, jnp.minimum(lower, low), lower)
            upper = jnp.where(fitted, jnp.maximum(upper, high), upper)

        halfway = (1 - pi0) * _HALF_PULLED_AT["no nulls"] + pi0 * _HALF_PULLED_AT["all null"]
        kept = n**2 / (halfway**2 + n**2)
        # The interval must also cover what the estimate was before it was pulled.
        lower, upper = jnp.minimum(lower, 1 - z / n), 1 - (1 - upper) * kept
        pi0 = 1 - (1 - pi0) * kept
        # A filter removes nulls from the right of the histogram, where they would be counted.
        step_up = StepUp(
            jnp.where(found.truncated, 1, pi0), doubts.in_shared_noise(bins, shape, pi0)
        )
        return Fit(pi0, lower, upper, 0, AutoDetails(reach), Null(reach=reach), step_up)
