"""Estimators that read the curve π(λ) = #{p ≥ λ} / (n (1 − λ)) on a grid of thresholds."""

from collections.abc import Iterable
from typing import ClassVar, NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from pi0jax._estimators.base import Estimator, Fit
from pi0jax._estimators.smoothing_spline import smoother_matrix
from pi0jax._flags import Flag
from pi0jax._kernels.bins import Bins
from pi0jax._math.linear import running_sum
from pi0jax._math.numerics import Level, first_true, ratio
from pi0jax._math.options import check_option
from pi0jax._summary.sample import Needs, Sample

# R's seq(0.05, 0.95, 0.05). Eight of these are not j / 20, which moves rounded p-values.
QVALUE_THRESHOLDS = tuple(min(0.05 + 0.05 * k, 0.95) for k in range(19))
_MOST_THRESHOLDS = 1000


class Curve(NamedTuple):
    """π(λ) at each threshold, not clipped, and the threshold at which the estimate is read."""

    curve: Float[Array, "*batch thresholds"]
    threshold: Float[Array, " *batch"]


def _rising(thresholds: Iterable[float]) -> tuple[float, ...]:
    return tuple(sorted(set(np.ravel(np.asarray(thresholds, float)).tolist())))


class OnCurve(Estimator):
    thresholds: tuple[float, ...] = eqx.field(
        default=QVALUE_THRESHOLDS, static=True, converter=_rising
    )
    _fewest: ClassVar[int] = 1

    def __check_init__(self) -> None:
        if not self._fewest <= len(self.thresholds) <= _MOST_THRESHOLDS:
            raise ValueError(
                f"{type(self).__name__} needs {self._fewest} to {_MOST_THRESHOLDS} distinct "
                f"thresholds, got {len(self.thresholds)}; for a single one, use Storey"
            )
        for threshold in self.thresholds:
            check_option("each threshold", threshold, lambda t: 0 <= t < 1, "in [0, 1)")

    @property
    def needs(self) -> Needs:
        return Needs((Bins.cut_at(self.thresholds),))

    def _tails(self, sample: Sample) -> tuple[Array, Array]:
        """The count at or above each threshold, and the count expected of nulls alone."""
        tails = running_sum(sample.counts(self.needs.bins[0]), reverse=True)
        widths = (1 - np.array(self.thresholds)).astype(tails.dtype)
        return tails[-len(self.thresholds) :], sample.n * widths

    def _fit(self, pi0: Array, tails: Array, curve: Array, index: Array | int) -> Fit:
        """Flags the data on which qvalue stops with an error."""
        flags = jnp.where((tails[-1] <= 0) | (pi0 <= 0), int(Flag.TRUNCATED), 0)
        threshold = jnp.asarray(self.thresholds, curve.dtype)[index]
        return Fit(pi0, flags=flags, details=Curve(curve, threshold))


class Smoother(OnCurve):
    """A smoothing spline of π(λ), read at the last threshold (Storey and Tibshirani, 2003).

    This is qvalue's default. Its variance is high.

    Attributes:
        thresholds: the grid of λ.
        df: the spline's degrees of freedom.
        log: smooth log π(λ). An empty tail then counts as half a value.
    """

    df: float = eqx.field(default=3.0, static=True, converter=float)
    log: bool = eqx.field(default=False, static=True)
    _fewest: ClassVar[int] = 4

    def __check_init__(self) -> None:
        most = len(self.thresholds)
        check_option("df", self.df, lambda df: 1 < df <= most, f"above 1 and at most {most}")

    def __call__(self, sample: Sample, level: Level) -> Fit:
        tails, nulls = self._tails(sample)
        curve = ratio(tails, nulls)
        weights = smoother_matrix(self.thresholds, self.df)[-1].astype(curve.dtype)
        if self.log:
            pi0 = jnp.exp(jnp.log(ratio(jnp.maximum(tails, 0.5), nulls, 1)) @ weights)
        else:
            pi0 = curve @ weights
        return self._fit(pi0, tails, curve, -1)


class Bootstrap(OnCurve):
    """π(λ) at the λ of least estimated mean squared error (Storey, Taylor and Siegmund, 2004).

    This is qvalue's closed form, with the curve's 10% quantile standing in for the truth.
    """

    def __call__(self, sample: Sample, level: Level) -> Fit:
        tails, nulls = self._tails(sample)
        curve = ratio(tails, nulls)
        variance = ratio(tails * (1 - ratio(tails, sample.n)), nulls**2)
        error = variance + (curve - jnp.quantile(curve, jnp.asarray(0.1, curve.dtype))) ** 2
        index = jnp.argmin(jnp.where(error == error.min(), curve, jnp.inf))
        return self._fit(curve[index], tails, curve, index)


class RightBoundary(OnCurve):
    """π(λ) at the first threshold where it stops falling (Liang and Nettleton, 2012)."""

    def __call__(self, sample: Sample, level: Level) -> Fit:
        tails, nulls = self._tails(sample)
        curve = ratio(tails, nulls)
        before = jnp.pad(curve[:-1], (1, 0), constant_values=1)
        # Equal heights must tie although they are rounded differently.
        level_or_rising = curve >= before * (1 - 4 * jnp.finfo(curve.dtype).eps)
        index = first_true(level_or_rising & (np.array(self.thresholds) > 0))
        return self._fit(curve[index], tails, curve, index)
