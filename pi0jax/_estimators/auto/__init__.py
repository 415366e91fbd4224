"""The default: a model average, with conservative rules for awkward data."""

from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float

from pi0jax._estimators.auto import average, fallbacks
from pi0jax._estimators.auto.fallbacks import Spread
from pi0jax._estimators.base import Estimator, Fit
from pi0jax._numerics import normal_multiplier
from pi0jax._summary.diagnosis import EDGES, Diagnosis, diagnose, within
from pi0jax._summary.profile import PROFILE_BINS
from pi0jax._summary.sample import Needs, Sample

# At this many values the estimate is pulled halfway to 1. A weak signal is pulled harder, which
# holds the FDR under the global null.
_HALF_PULLED_AT = {"no nulls": 12, "all null": 45}
_FEWEST_FOR_OWN_RANGE = 30
_FEWEST_LEVELS_MODELLED = 250


class AutoDetails(NamedTuple):
    """`reach` is 1, or the largest p-value of a set that was judged on its own range."""

    reach: Float[Array, " *batch"]


def _choose(condition: Array, first: Spread, second: Spread) -> Spread:
    return Spread(*(jnp.where(condition, a, b) for a, b in zip(first, second, strict=True)))


def _averaged(found: Diagnosis, n: Array, resolved: bool) -> Spread:
    cells = found.counts @ within(*zip(average.LOW, average.HIGH, strict=True)).astype(n.dtype)
    # A lattice puts up to one tie too many or too few in a cell, which blurs narrow cells most.
    trust = average.trust_in_cells(n * resolved) / (1 + found.excess_ties**2 / (4 * cells + 1))
    pi0, below, above, _ = average.model_average(cells, trust, average.fitted_prior())
    # An estimate that noise has taken below 0 must not claim that there are no nulls.
    return Spread((pi0 + jnp.sqrt(pi0**2 + (2 / n) ** 2)) / 2, below, above)


class Auto(Estimator):
    """An average over models of the histogram's tail, weighted by how well each fits.

    Truncated, discrete and rising histograms get conservative rules instead, a spike at 1 counts
    as null, and few values pull the estimate toward 1. The interval assumes independent tests,
    and a density near one of the models.

    Attributes:
        any_bins: work from whatever bins were counted; set by `estimate_counts`.
    """

    any_bins: bool = eqx.field(default=False, static=True)

    @property
    def needs(self) -> Needs:
        return Needs(() if self.any_bins else (PROFILE_BINS,))

    @property
    def workspace(self) -> int:
        return 2048

    def for_counts(self, bins: int) -> "Auto":
        if bins < 2:
            raise ValueError("auto needs counts in at least 2 bins")
        return Auto(any_bins=True)

    def __call__(self, sample: Sample, level: float) -> Fit:
        found = diagnose(sample)
        n = jnp.maximum(sample.n, 1)
        rest = jnp.maximum(n - found.spike, 1)
        resolved = any(bins.nearly_refines(PROFILE_BINS) for bins in sample.binnings)
        fit = _averaged(found, rest, resolved)
        fit = _choose(found.rising, fallbacks.beyond_the_peak(found.counts), fit)

        counts, largest = found.counts, found.largest
        if sample.marks is None:
            # The cut lies somewhere in the last bin with any values, so only those below it count.
            largest = jnp.where(found.truncated, sample.start_of_last_bin(), 1)
            counts = jnp.where(EDGES[1:].astype(n.dtype) <= largest, counts, 0)
        own_range = found.truncated & (n >= _FEWEST_FOR_OWN_RANGE)
        own_range &= ~fallbacks.piled_at_the_largest(counts, largest)
        reach = jnp.where(own_range, largest, 1)
        coarse = found.excess_ties > n / _FEWEST_LEVELS_MODELLED
        counts += jnp.where(coarse, found.spike, 0) * (EDGES[1:] == 1)
        tail = fallbacks.lowest_tail(counts, reach, 0.8 * reach)
        keeps_rise = found.rising & ~coarse & (fit.pi0 > tail.pi0)
        fit = _choose((own_range | coarse) & ~keeps_rise, tail, fit)

        weight = jnp.where(coarse, 1, rest / n)  # the spike counts as null
        z, pi0 = normal_multiplier(level), jnp.minimum(fit.pi0, 1)
        halfway = (1 - pi0) * _HALF_PULLED_AT["no nulls"] + pi0 * _HALF_PULLED_AT["all null"]
        pull = halfway**2 / (halfway**2 + rest**2)
        # The interval must also cover what the estimate was before it was pulled.
        lower = jnp.minimum(fit.pi0 - z * fit.below, 1 - z / n) * weight
        upper = 1 - (1 - pi0 - z * fit.above) * weight * (1 - pull)
        return Fit(1 - (1 - pi0) * weight * (1 - pull), lower, upper, details=AutoDetails(reach))
