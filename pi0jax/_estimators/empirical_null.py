"""π0 under a normal null that is fitted to the scores (docs/null.md)."""

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from pi0jax._estimators.base import Estimator, Fit
from pi0jax._estimators.estimation import Answer, Estimation
from pi0jax._flags import FEW_VALUES_BELOW, Flag
from pi0jax._inputs.squashed import SCORE_BINS, score_edges
from pi0jax._kernels.bins import Bins
from pi0jax._math.linear import interpolated, running_sum
from pi0jax._math.numerics import Level, normal_multiplier
from pi0jax._nulls.declared import Null, StepUp
from pi0jax._nulls.mixture import NullFit, fit_null
from pi0jax._nulls.scores import upper_scores
from pi0jax._summary.sample import Needs, Sample

_FEWEST_NULLS = 0.5
_MISFIT = 0.025  # of the distribution function, beside chance and ties
_MOST_TIED = 0.2  # as for scores rounded to two thirds of their sd
_NOTICEABLY_TIED = 0.01
_DECIDING_SCORE = 3.3  # about where rejections begin
_CAUTION = 1.0  # times the variance of the null's tail there
# The effects' true shape is unknown. The interval allows for these errors in 1 − π0.
_MORE_EFFECTS, _FEWER_EFFECTS, _SHAPE_ERROR = 0.3, 0.2, 0.003


def _is_unclear(fit: NullFit, n: Array, tied: Array) -> Array:
    """Whether the fitted null should not be believed."""
    toward_zero = jnp.where(fit.mean > 0, fit.below, fit.above)
    mistaken = (jnp.abs(fit.mean) > 1.5 * fit.sd) & (toward_zero > 0.1)
    fitting = fit.misfit < _MISFIT + 1.5 / jnp.sqrt(n) + tied
    seen = (fit.pi0 > _FEWEST_NULLS) & (fit.pi0 < 1.2) & (tied < _MOST_TIED)
    return mistaken | ~(fitting & seen) | (n < FEW_VALUES_BELOW)


def _wide_sd(counts: Array, sizes: np.ndarray, n: Array) -> Array:
    """Of a null with mean 0 that holds nearly all scores, by their 80% quantile; at least 1."""
    order = np.argsort(sizes)
    quantile = interpolated(0.8 * counts.sum(), running_sum(counts[order]), sizes[order])
    return jnp.maximum(quantile / 1.28, 1).astype(n.dtype) * (1 + 2 / jnp.sqrt(n))


class EmpiricalNull(Estimator):
    """Reads scores on the `Squashed` scale, or else counts of two-sided p-values in `even` bins."""

    signed: bool = eqx.field(static=True)
    even: int | None = eqx.field(default=None, static=True)

    @property
    def needs(self) -> Needs:
        return Needs((Bins.regular(self.even) if self.even else SCORE_BINS,))

    @property
    def workspace(self) -> int:
        return 8192

    def for_counts(self, bins: int) -> EmpiricalNull:
        if bins < 20:
            raise ValueError("an empirical null needs counts in at least 20 bins")
        return EmpiricalNull(signed=False, even=bins)

    def _scores(self, sample: Sample) -> tuple[Float[Array, " bins"], np.ndarray, Array, Array]:
        """Counts and their edges; the size of a typical tie; and how many scores pile up at 0."""
        counts, nothing = sample.counts(*self.needs.bins), jnp.zeros_like(sample.n)
        if self.even:
            edges = upper_scores(np.arange(self.even, -1, -1) / self.even / 2)
            return counts[::-1], edges, nothing, nothing
        assert sample.marks is not None
        zeros, ties = sample.marks.ones, sample.marks.multiplicity
        # Untested features are often given a score of 0. They are null, but say nothing of it.
        kept = jnp.minimum(zeros, 3 * ties + 2)
        edges, bins = score_edges(self.signed), np.arange(len(counts))
        at_zero = (edges[:-1] == 0) | (edges[1:] == 0)
        counts += kept * at_zero / at_zero.sum().item() - zeros * (bins == bins[-1])
        return counts, edges, ties, zeros - kept

    def __call__(self, sample: Sample, level: Level) -> Fit:
        counts, edges, ties, piled = self._scores(sample)
        n, everything = jnp.maximum(counts.sum(), 1), jnp.maximum(sample.n, 1)
        fit, tied = fit_null(counts, edges, self.signed), jnp.maximum(ties - 3, 0) / n
        unclear = _is_unclear(fit, n, tied)
        mean_error, sd_error, pi0_error = fit.errors
        nulls = jnp.minimum(fit.pi0, 1)
        half = normal_multiplier(level) * (pi0_error * nulls + 1 / n) + _SHAPE_ERROR
        effects = (1 - nulls) * jnp.array([1, 1 + _MORE_EFFECTS, 1 - _FEWER_EFFECTS], n.dtype)
        pi0, lower, upper = 1 - (effects + half * np.array([0, 1, -1], n.dtype)) * (n / everything)

        # An error in the null scales its tail by a log-normal factor, and rounding by half a step.
        z, step = _DECIDING_SCORE, 2 * np.sqrt(np.pi) * tied
        variance = (z**2 * sd_error) ** 2 + (z * mean_error / fit.sd) ** 2
        share = pi0 * jnp.exp(jnp.minimum(_CAUTION * variance / 2 + z * step / 2, 3))

        sizes = np.abs(edges[1:] + edges[:-1]).astype(n.dtype) / 2
        found = (pi0, lower, upper, share, fit.mean, fit.sd, mean_error, sd_error * fit.sd)
        safe: list[ArrayLike] = [1, 0, 1, 1, 0, _wide_sd(counts, sizes, n), jnp.nan, jnp.nan]
        pi0, lower, upper, share, mean, sd, *errors = (
            jnp.where(unclear, a, b) for a, b in zip(safe, found, strict=True)
        )
        signs = {
            Flag.FEW_VALUES: sample.n < FEW_VALUES_BELOW,
            Flag.NULL_UNCLEAR: unclear,
            Flag.DISCRETE: tied > _NOTICEABLY_TIED,
            Flag.SPIKE_AT_ONE: piled > 0,
        }
        flags = sum(seen * int(flag) for flag, seen in signs.items())
        null = Null(mean, sd, 1.0, *errors)
        return Fit(pi0, lower, upper, flags, None, null, StepUp(share, jnp.zeros_like(n)))


class EstimationOfNull(Estimation):
    """Its sample holds scores, so the signs of odd p-values do not apply."""

    def __call__(self, sample: Sample) -> Answer:
        fit = self.inner(sample, self.confidence)
        pi0, lower, upper = (jnp.clip(x, 0, 1) for x in (fit.pi0, fit.lower, fit.upper))
        flags = jnp.asarray(fit.flags, jnp.int32)
        return Answer(pi0, lower, upper, flags, None, fit.null, fit.step_up, jnp.nan * pi0)
