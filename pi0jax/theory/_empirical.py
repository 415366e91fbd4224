"""The efficient score and the influence function, estimated from data."""

from dataclasses import replace
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from pi0jax._engine.per_value import map_values
from pi0jax._api.estimate import OnInvalid, estimate, estimate_rows
from pi0jax._estimators.base import Estimator, Fit, Wrapper
from pi0jax._estimators.names import Method, as_estimator
from pi0jax._estimators.one_step import OneStep, log_likelihood, usable
from pi0jax._estimators.softened import softened
from pi0jax._inputs.convert import as_rows
from pi0jax._math.numerics import namespace, ratio, safe_sqrt
from pi0jax._kernels.bins import Bins
from pi0jax._summary.sample import Needs, Sample
from pi0jax._summary.soft import Soft


class _ScorePerBin(Wrapper):
    inner: OneStep

    def __call__(self, sample: Sample, level: float) -> Fit:
        start, folds = self.inner.cross_fit(sample, level)
        counts = sample.counts(self.inner.grid)
        scores = jnp.zeros_like(counts)
        for fold in folds:
            theta, delta = usable(start.pi0, fold)
            score = jax.jacfwd(log_likelihood)(theta, fold.flat, 1 - fold.flat, delta)
            scores += ratio(fold.counts, counts, 1 / len(folds)) * score
        return Fit(start.pi0, details=scores)


def _look_up(values: Any, table: Any) -> Any:
    """The entry of each value's bin, among equal ones."""
    xp, bins = namespace(values), Bins.regular(table.shape[-1])
    edges = xp.asarray(np.append(bins.thresholds(values.dtype), values.dtype.type(np.inf)))
    # Rounding can put the product one bin too high, so it starts half a bin low.
    index = xp.fmax(xp.fmin(values, 1) * len(bins) - 0.5, 0).astype(np.int32)
    index += values >= edges[index]
    return xp.where(xp.isnan(values), xp.nan, xp.take_along_axis(table, index, axis=-1))


def estimate_score(
    p: Any, method: Method = "one_step", *, axis: int = -1, on_invalid: OnInvalid = "raise"
) -> Any:
    """The cross-fitted kernel estimate of the efficient score at each p-value, at the pilot.

    `method` is a `OneStep`. The result has the form of `p`, with NaN where it is missing. A value
    at the rim of the flat set gets the mean of the scores on and off it, weighted by membership.
    """
    estimator = as_estimator(method)
    if not isinstance(estimator, OneStep):
        raise ValueError(f"only OneStep estimates a score, got {type(estimator).__name__}")
    rows = as_rows(p, axis)
    table = estimate_rows(rows, _ScorePerBin(estimator), 0.95, on_invalid).details
    return map_values(_look_up, rows, table)


class Influence(eqx.Module):
    """An empirical influence function, which is constant on each bin.

    Attributes:
        edges: of the bins.
        values: one more p-value in a bin moves the estimate by about this, divided by n.
        standard_error: of the estimate, by the infinitesimal jackknife.
    """

    edges: Float[np.ndarray, " edges"]
    values: Float[Array, "*batch bins"]
    standard_error: Float[Array, " *batch"]


class _Gradient(Wrapper):
    inner: Estimator

    @property
    def bins(self) -> Bins:
        first, *others = self.inner.needs.bins
        return Bins.cut_at(e for bins in (first, *others) for e in bins.edges) if others else first

    @property
    def needs(self) -> Needs:
        return Needs((self.bins,))

    def __call__(self, sample: Sample, level: float) -> Fit:
        def pi0(counts: Array) -> Array:
            changed = replace(Sample.from_counts(counts, self.bins), marks=sample.marks)
            return self.inner(changed, level).pi0

        counts, n = sample.counts(self.bins), sample.n
        value, gradient = jax.value_and_grad(pi0)(counts)
        influence = n * gradient - counts @ gradient
        return Fit(value, details=(influence, ratio(safe_sqrt(counts @ influence**2), n)))


def empirical_influence(
    p: Any,
    method: Method = "auto",
    *,
    axis: int = -1,
    temperature: float = 1.0,
    on_invalid: OnInvalid = "raise",
) -> Influence:
    """The influence function of a count-based method, from its gradient in the counts.

    A choice among partitions is smoothed at `temperature`. The other arguments are those of
    `pi0jax.estimate`.
    """
    estimator = softened(as_estimator(method), Soft(temperature=temperature), from_values=False)
    if estimator.needs.values:
        raise ValueError("the influence function needs a method that works from counts")
    gradient = _Gradient(estimator)
    details = estimate(p, gradient, axis=axis, on_invalid=on_invalid).details
    return Influence(np.array(gradient.bins.edges), *details)
