"""The efficient score and the influence function, estimated from data."""

from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from pi0jax._engine import dispatch
from pi0jax._engine.per_value import map_values
from pi0jax._engine.validation import OnInvalid, should_raise
from pi0jax._estimators.base import Estimator
from pi0jax._estimators.names import Method, as_estimator
from pi0jax._estimators.one_step import OneStep, log_likelihood, usable
from pi0jax._estimators.softened import softened
from pi0jax._inputs.convert import as_rows
from pi0jax._inputs.types import Alternative, DataSets, Labels, PerValue, ScaleName
from pi0jax._kernels.bins import Bins
from pi0jax._math.numerics import namespace, ratio, safe_sqrt
from pi0jax._summary.rule import Rule, Wrapping
from pi0jax._summary.sample import Needs, Sample
from pi0jax._summary.soft import Soft

_ANY_LEVEL = 0.95  # no interval is read here


class _ScorePerBin(Wrapping, Rule):
    inner: OneStep

    def __call__(self, sample: Sample) -> Float[Array, " bins"]:
        start, folds = self.inner.cross_fit(sample, _ANY_LEVEL)
        counts = sample.counts(self.inner.grid)
        scores = jnp.zeros_like(counts)
        for fold in folds:
            theta, delta = usable(start.pi0, fold)
            score = jax.jacfwd(log_likelihood)(theta, fold.flat, 1 - fold.flat, delta)
            scores += ratio(fold.counts, counts, 1 / len(folds)) * score
        return scores


def _look_up(values: Any, table: Any) -> Any:
    """The entry of each value's bin, among equal ones."""
    xp, bins = namespace(values), Bins.regular(table.shape[-1])
    edges = xp.asarray(np.append(bins.thresholds(values.dtype), values.dtype.type(np.inf)))
    # Rounding can put the product one bin too high, so it starts half a bin low.
    index = xp.fmax(xp.fmin(values, 1) * len(bins) - 0.5, 0).astype(np.int32)
    index += values >= edges[index]
    return xp.where(xp.isnan(values), xp.nan, xp.take_along_axis(table, index, axis=-1))


def estimate_score(
    p: DataSets,
    method: Method = "one_step",
    *,
    axis: int | None = -1,
    dim: Hashable | None = None,
    groups: Labels | None = None,
    scale: ScaleName = "p",
    alternative: Alternative = "two-sided",
    on_invalid: OnInvalid = "raise",
) -> PerValue:
    """The cross-fitted kernel estimate of the efficient score at each p-value, at the pilot.

    `method` is a `OneStep`. The result has the form of `p`, with NaN where it is missing. A value
    at the rim of the flat set gets the mean of the scores on and off it, weighted by membership.
    """
    estimator = as_estimator(method)
    if not isinstance(estimator, OneStep):
        raise ValueError(f"only OneStep estimates a score, got {type(estimator).__name__}")
    rows = as_rows(p, axis, dim, groups, scale, alternative)
    table = dispatch.run(_ScorePerBin(estimator), rows, should_raise(on_invalid)).value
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


class _Gradient(Wrapping, Rule):
    inner: Estimator
    bins: Bins = eqx.field(static=True)

    @property
    def needs(self) -> Needs:
        return Needs((self.bins,))

    def __call__(self, sample: Sample) -> tuple[Float[Array, " bins"], Float[Array, ""]]:
        def pi0(counts: Array) -> Array:
            changed = replace(Sample.from_counts(counts, self.bins), marks=sample.marks)
            return self.inner(changed, _ANY_LEVEL).pi0

        counts, n = sample.counts(self.bins), sample.n
        gradient = jax.grad(pi0)(counts)
        influence = n * gradient - counts @ gradient
        return influence, ratio(safe_sqrt(counts @ influence**2), n)


def empirical_influence(
    p: DataSets,
    method: Method = "auto",
    *,
    axis: int | None = -1,
    dim: Hashable | None = None,
    groups: Labels | None = None,
    scale: ScaleName = "p",
    alternative: Alternative = "two-sided",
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
    first, *others = estimator.needs.all_bins
    bins = Bins.cut_at(edge for b in (first, *others) for edge in b.edges) if others else first
    rows = as_rows(p, axis, dim, groups, scale, alternative)
    outcome = dispatch.run(_Gradient(estimator, bins), rows, should_raise(on_invalid))
    return Influence(np.array(bins.edges), *outcome.value)
