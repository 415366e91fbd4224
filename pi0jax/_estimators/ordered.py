"""Estimators that read the sorted p-values."""

import abc

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from pi0jax._estimators.base import Estimator, Fit
from pi0jax._math.numerics import Level, first_true, ratio
from pi0jax._math.options import check_option, real_option
from pi0jax._summary.sample import Needs, Sample


class OnSortedValues(Estimator):
    @property
    def needs(self) -> Needs:
        return Needs(values=True, sorted=True)

    @abc.abstractmethod
    def _pi0(
        self, p: Float[Array, " m"], rank: Float[Array, " m"], present: Bool[Array, " m"], n: Array
    ) -> Array:
        """Ranks start at 1. Where a value is not present, p is 1."""

    def __call__(self, sample: Sample, level: Level) -> Fit:
        assert sample.values is not None
        present = ~jnp.isnan(sample.values)
        p = jnp.where(present & (sample.values <= 1), sample.values, 1)
        rank = jnp.arange(1, len(p) + 1).astype(p.dtype)
        return Fit(self._pi0(p, rank, present, jnp.maximum(sample.n, 1)))


class Mean(OnSortedValues):
    """Twice the mean p-value, each capped at its expected null quantile (Phipson, 2013)."""

    def _pi0(self, p: Array, rank: Array, present: Array, n: Array) -> Array:
        return 2 * jnp.where(present, jnp.minimum(p, (rank - 0.5) * (1 / n)), 0).sum() / n


class LfdrMean(OnSortedValues):
    """The average of rough local false discovery rates (Phipson, 2013); limma's default."""

    def _pi0(self, p: Array, rank: Array, present: Array, n: Array) -> Array:
        return 2 * jnp.where(present, jnp.minimum(rank, n * p), 0).sum() / (n * (n + 1))


class LowestSlope(OnSortedValues):
    """The lowest-slope rule of Benjamini and Hochberg (2000). It is very conservative."""

    @property
    def smooth(self) -> bool:
        return False

    def _pi0(self, p: Array, rank: Array, present: Array, n: Array) -> Array:
        slope = (1 - p) / jnp.maximum(n + 1 - rank, 1)
        falls = present & (slope < jnp.pad(slope[:-1], (1, 0)))
        stop = slope[first_true(falls | (rank >= n))]
        return jnp.minimum(jnp.floor(ratio(1, stop, n)) + 1, n) / n


class TwoStage(OnSortedValues):
    """The share that Benjamini–Hochberg keeps at α / (1 + α) (Benjamini et al., 2006)."""

    alpha: float | Float[Array, ""] = eqx.field(default=0.05, converter=real_option)

    def __check_init__(self) -> None:
        check_option("alpha", self.alpha, lambda alpha: 0 < alpha < 1, "between 0 and 1")

    @property
    def smooth(self) -> bool:
        return False

    def _pi0(self, p: Array, rank: Array, present: Array, n: Array) -> Array:
        passes = present & (p * n <= rank * (self.alpha / (1 + self.alpha)))
        return 1 - jnp.where(passes, rank, 0).max() / n


class Grenander(OnSortedValues):
    """The decreasing density of greatest likelihood, at the largest p-value (Langaas et al., 2005).

    That density dips at its end, so the estimate is too low however large n is.
    """

    def _pi0(self, p: Array, rank: Array, present: Array, n: Array) -> Array:
        largest = jnp.where(present, p, 0).max()
        slopes = ratio(n - rank, jnp.where(present, largest - p, 0) * n, jnp.inf)
        return jnp.minimum(slopes.min(), ratio(1, largest, 1))
