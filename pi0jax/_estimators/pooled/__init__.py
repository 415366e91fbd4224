"""Empirical Bayes over a batch of data sets, with `auto` to fall back on (docs/pooling.md)."""

from dataclasses import replace
from typing import NamedTuple, Self, cast

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import ndtr
from jaxtyping import Array, Bool, Float

from pi0jax._estimators.auto import Auto, average, roughness
from pi0jax._estimators.base import Estimator, Fit
from pi0jax._estimators.pooled import dictionary, learning
from pi0jax._estimators.pooled.learning import Learned, Note
from pi0jax._estimators.pooled.posterior import Posterior, evidence
from pi0jax._flags import Flag
from pi0jax._kernels.bins import Bins
from pi0jax._kernels.profile import EVEN_BINS, PROFILE_BINS
from pi0jax._math.numerics import Level, normal_multiplier, ramp, safe_sqrt
from pi0jax._nulls.declared import StepUp
from pi0jax._summary.diagnosis import EDGES, diagnose, in_even_bins
from pi0jax._summary.learner import Learner
from pi0jax._summary.sample import Needs, Sample

# `auto` alone judges such a data set. Real effects often raise INFLATED, so it bars nothing.
_BARRING = Flag.TRUNCATED | Flag.DISCRETE | Flag.U_SHAPED | Flag.SPIKE_AT_ONE | Flag.SPIKE_AT_ZERO
_HANDED_OVER = (2 * dictionary.SHARPEST_AT, 8 * dictionary.SHARPEST_AT)  # values
# Logs of Bayes factors. By Markov's inequality, under 1% of all-null data sets reach the first.
_SURE_OF_SIGNAL = (5, 9)
_DOUBT_SUFFICES = (10, 20)  # values. Even full doubt lets the share fall by 1 / n at each rank
_MAY_BE_UNLIKE = (0.03, 0.15)  # chances, from the posterior interval to that of `auto`
_ERROR_WITHOUT_SIGNAL = 0.1  # the batch's error grows with 1 − π0 plus this


class PooledDetails(NamedTuple):
    """Of each data set.

    Attributes:
        alone: the estimate of `auto`.
        borrowed: from 0 to 1, how far the estimate has moved from that to the posterior mean.
        no_signal: the chance that every test is null, if the data set is like the rest.
    """

    alone: Float[Array, " *batch"]
    borrowed: Float[Array, " *batch"]
    no_signal: Float[Array, " *batch"]


def _smoothness(sample: Sample) -> Float[Array, ""]:
    """From 0 to 1, how far a data set may teach and borrow."""
    found = diagnose(sample)
    smooth = 1 - roughness(found, jnp.maximum(sample.n, 1))
    return jnp.where(found.flags & int(_BARRING) == 0, smooth, 0)


def _model_average(counts: Float[Array, " bins"], bins: Bins) -> Float[Array, ""]:
    """The part of `auto` that follows the noise in smooth data."""
    even = in_even_bins(Sample.from_counts(counts, bins).profile())
    cells = jnp.pad(even, (0, len(average.IS_PART) - EVEN_BINS))
    trust = jnp.asarray(~average.IS_PART, counts.dtype)
    return average.model_average(cells, trust, average.fitted_prior()).pi0


class Pooled(Estimator, Learner):
    """Learns the spread of π0 and the shape of the effects from all the data sets of a call.

    Each estimate moves from that of `auto` toward its posterior mean, as far as the batch shows
    that to help. Few, very large, flagged and odd data sets keep the estimate of `auto`.

    Attributes:
        exact_null: as in `Auto`.
        learned: set by `pool`. Nothing more is then learned, and each data set is judged alone.
        bins: how many equal bins were counted; set by `estimate_counts`.
    """

    exact_null: bool = eqx.field(default=False, static=True, kw_only=True)
    learned: Learned | None = eqx.field(default=None, kw_only=True)
    bins: int | None = eqx.field(default=None, static=True, kw_only=True)

    @property
    def _auto(self) -> Auto:
        return Auto(any_bins=self.bins is not None, exact_null=self.exact_null)

    @property
    def _counted(self) -> Bins:
        return PROFILE_BINS if self.bins is None else Bins.regular(self.bins)

    @property
    def _cells(self) -> Bins:
        return dictionary.cells_within(self._counted)

    @property
    def needs(self) -> Needs:
        return self._auto.needs

    @property
    def workspace(self) -> int:
        return self._auto.workspace + dictionary.first_weights().size

    def for_counts(self, bins: int) -> Pooled:
        if bins < 2:
            raise ValueError("pooled needs counts in at least 2 bins")
        return replace(self, bins=bins)

    @property
    def is_taught(self) -> bool:
        return self.learned is not None

    def rank(self, sample: Sample) -> Float[Array, ""]:
        # Under an irrational power, only equal histograms tie.
        scores = (EDGES[1:] ** np.euler_gamma).astype(sample.n.dtype)
        mean_score = sample.profile() @ scores / (sample.n + np.euler_gamma)
        return jnp.where(_smoothness(sample) > 0, mean_score, jnp.nan)

    def note(self, sample: Sample) -> Note:
        counts = sample.counts(self._counted)
        slopes = jax.grad(_model_average)(counts, self._counted)
        slopes -= slopes @ counts / jnp.maximum(sample.n, 1)  # n is fixed
        return Note(
            counts=sample.counts(self._cells),
            even_counts=in_even_bins(sample.profile()),
            smooth=_smoothness(sample),
            alone=jnp.clip(self._auto(sample, 0.95).pi0, 0, 1),
            variance=counts @ slopes**2,
            covariance=self._counted.coarsen(counts * slopes, self._cells),
        )

    def learn(self, notes: Note, seated: Bool[Array, " panel"]) -> Learned:
        return learning.learn(notes, seated, self._cells, self._auto.for_counts(EVEN_BINS))

    def taught(self, learned: Learned) -> Self:
        return replace(self, learned=learned)

    def __call__(self, sample: Sample, level: Level) -> Fit:
        if (learned := self.learned) is None:
            raise ValueError("pooled cannot see the batch here; pass the result of pi0jax.pool")
        alone, n = self._auto(sample, level), jnp.maximum(sample.n, 1)
        cells = self._cells
        likelihood, fits = evidence(sample.counts(cells), cells, learned.shapes_on(cells))
        posterior = Posterior.of(likelihood, learned.weights)
        borrowed = _smoothness(sample) * fits * _trust(posterior, learned, n)

        own = [jnp.clip(x, 0, 1) for x in (alone.pi0, alone.lower, alone.upper)]
        pooled = _with_interval(posterior, learned, normal_multiplier(level))
        # An interval must also allow for what is merely plausible.
        narrowed = borrowed * (1 - ramp(1 - posterior.alike, *_MAY_BE_UNLIKE))
        inflated = diagnose(sample).flags & int(Flag.INFLATED) != 0
        moves = borrowed, narrowed, narrowed * (self.exact_null | ~inflated)
        pi0, lower, upper = (a + t * (b - a) for a, b, t in zip(own, pooled, moves, strict=True))
        lower, upper = jnp.minimum(lower, pi0), jnp.maximum(upper, pi0)
        details = PooledDetails(own[0], borrowed, posterior.shares @ (learned.pi0 == 1))

        step_up = _guarded(alone, pi0 - own[0], borrowed, posterior, n)
        return Fit(pi0, lower, upper, alone.flags, details, alone.null, step_up)


def _trust(posterior: Posterior, learned: Learned, n: Array) -> Float[Array, ""]:
    """From 0 to 1, how far to move from `auto` to the posterior mean."""
    worthwhile = learned.trust * (1 - ramp(n, 0, learned.useful_below))
    resolved = 1 - ramp(jnp.log(n), *np.log(_HANDED_OVER).tolist())
    # A posterior much wider than the noise is torn between shapes, and rests on the dictionary.
    decided = 1 / jnp.hypot(1, n * posterior.variance)
    return worthwhile * resolved * decided * posterior.alike


def _guarded(alone: Fit, move: Array, borrowed: Array, posterior: Posterior, n: Array) -> StepUp:
    """An all-null data set may hide among strong ones, so q-values doubt what is borrowed.

    That lasts until its own values show some signal.
    """
    share, doubt, _ = cast(tuple[Array, Array, None], alone.step_up)
    proven = ramp(posterior.signal, *_SURE_OF_SIGNAL)
    move *= jnp.maximum(proven, ramp(n, *_DOUBT_SUFFICES))
    return StepUp(share + move, doubt + (1 - doubt) * borrowed * (1 - proven))


def _with_interval(
    posterior: Posterior, learned: Learned, z: Array | float
) -> tuple[Array, Array, Array]:
    """The posterior mean and quantiles, the latter widened by the doubt in the batch's mean."""
    signal, tail = posterior.signal_share, ndtr(jnp.asarray(-z, learned.scale.dtype))
    usual = 1 - learned.shares @ learned.pi0
    pi0 = jnp.maximum(1 - learned.scale * signal, 0)
    reach = z * (_ERROR_WITHOUT_SIGNAL + 1 - pi0) / (_ERROR_WITHOUT_SIGNAL + usual)
    down = jnp.maximum(posterior.signal_quantile(1 - tail) - signal, 0)
    up = jnp.maximum(signal - posterior.signal_quantile(tail), 0)
    correction = (learned.scale - 1) * signal  # which may be right for the batch and wrong here
    lower = pi0 - safe_sqrt(down**2 + (reach * learned.below) ** 2 + correction**2)
    upper = pi0 + safe_sqrt(up**2 + (reach * learned.above) ** 2 + correction**2)
    return pi0, lower, upper
