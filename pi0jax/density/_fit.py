"""Fit densities to many data sets, through the same engine and counts as π0."""

import math
from collections.abc import Hashable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from pi0jax._engine import dispatch, host, traced
from pi0jax._engine.plan import Outcome, Plan
from pi0jax._engine.validation import InvalidPValueError
from pi0jax._inputs.convert import as_rows
from pi0jax._inputs.mapped import Mapped
from pi0jax._inputs.rows import Rows
from pi0jax._inputs.types import DataSets, Labels
from pi0jax._kernels.bins import Bins
from pi0jax._kernels.profile import NEAR_ZERO, PROFILE_BINS
from pi0jax._math.numerics import is_traced
from pi0jax._math.options import whole_number
from pi0jax._math.smoothing.linear import Method
from pi0jax._math.smoothing.methods import as_method
from pi0jax._summary.rule import Rule
from pi0jax._summary.sample import Needs, Sample
from pi0jax._summary.soft import Soft, soft_correction
from pi0jax.density._density import Density
from pi0jax.density._scale import NO_POLE, Scale

_DEEPEST_POLE = 2.0**-56


def _pole(sample: Sample) -> Array:
    """Below this share of the support lies too little mass to matter, if there is a pole at 0."""
    edges = np.array(PROFILE_BINS.edges[1 : len(NEAR_ZERO) + 2], sample.n.dtype)
    below = jnp.cumsum(sample.profile()[: len(edges)])
    negligible = jnp.sqrt(sample.n) / 4
    piled_up = (below[-4] > 4 * below[-2] * edges[-4] / edges[-2]) & (below[-4] > negligible + 8)
    return jnp.where(piled_up, jnp.where(below <= negligible, edges, _DEEPEST_POLE).max(), NO_POLE)


class _Smoother(Rule):
    method: Method
    bins: int = eqx.field(static=True)

    @property
    def needs(self) -> Needs:
        return Needs((Bins.regular(self.bins),))

    @property
    def workspace(self) -> int:
        return 32 * self.bins

    def __call__(self, sample: Sample) -> tuple[Array, ...]:
        counts = sample.counts(self.needs.bins[0])
        if sample.values is not None:
            # Hard counts give the value and soft ones the gradient, so that jit changes no result.
            moved = soft_correction(sample.values, self.needs.bins[0], Soft())
            counts += moved - jax.lax.stop_gradient(moved)
        heights, smoothing, converged = self.method(counts)
        return heights, smoothing, jnp.asarray(converged), _pole(sample)


class _WithGradient(_Smoother):
    @property
    def needs(self) -> Needs:
        return Needs((Bins.regular(self.bins),), values=True, gradient=True)


def _ends(support: Any) -> tuple[Any, Any]:
    """Each is None where the data decide it."""
    try:
        low, high = (None, None) if support is None else support
    except (TypeError, ValueError):
        raise ValueError(f"support must be a pair (low, high), got {support!r}") from None
    low, high = (
        None if isinstance(end, int | float) and math.isinf(end) else end for end in (low, high)
    )
    if not (low is None or high is None or is_traced((low, high)) or np.all(np.less(low, high))):
        raise ValueError(f"support must have low < high, got {support!r}")
    return low, high


def _scale(least: Any, greatest: Any, length: Any, low: Any, high: Any) -> Scale:
    """An open end lies as far beyond the data as the next value would, if they were uniform."""
    xp = least.__array_namespace__()
    margin = xp.where(greatest > least, (greatest - least) / length, 0.5 + xp.abs(least) * 1e-3)
    ends = (least - margin if low is None else low, greatest + margin if high is None else high)
    return Scale(
        *(xp.broadcast_to(xp.asarray(x, least.dtype), least.shape) for x in (*ends, NO_POLE))
    )


def _fit_traced(values: Array, smoother: _Smoother, low: Any, high: Any) -> tuple[Outcome, Scale]:
    present = ~jnp.isnan(values)
    least = jnp.where(present, values, jnp.inf).min(-1, initial=jnp.inf)
    greatest = jnp.where(present, values, -jnp.inf).max(-1, initial=-jnp.inf)
    extent = (jnp.where(present.any(-1), x, 0) for x in (least, greatest))
    scale = _scale(*extent, jnp.maximum(present.sum(-1) - 1, 1), low, high)  # type: ignore[call-arg]

    def unit(scale: Scale) -> Array:
        per_value = jax.tree.map(lambda x: x[..., None], scale)
        return jnp.where(
            present, per_value.to_unit(jnp.where(present, values, per_value.low)), jnp.nan
        )

    poles = traced.run_dense(jax.lax.stop_gradient(unit(scale)), Plan.of(_Poles())).value
    scale = scale._replace(pole=jnp.where(jnp.isnan(poles), NO_POLE, poles))
    plan = Plan.of(_WithGradient(smoother.method, smoother.bins))
    return traced.run_dense(unit(scale), plan), scale


class _Poles(Rule):
    @property
    def needs(self) -> Needs:
        return Needs()

    def __call__(self, sample: Sample) -> Array:
        return _pole(sample)


def _fit_on_host(rows: Rows, smoother: _Smoother, low: Any, high: Any) -> tuple[Outcome, Scale]:
    least = greatest = np.zeros(len(rows), rows.dtype)
    count = np.zeros(len(rows))
    if low is None or high is None:
        least, greatest, count = host.extent(rows)
        if np.isinf(least).any() or np.isinf(greatest).any():
            row = int(np.argmax(np.isinf(least) | np.isinf(greatest)))
            raise ValueError(
                f"{_place(rows.name(row), int(np.argmax(np.isinf(rows.row(row)))))} is infinite"
            )
    low, high = (
        end if end is None else rows.per_row(np.broadcast_to(end, rows.shape))
        for end in (low, high)
    )
    scale = _scale(least, greatest, np.maximum(count - 1, 1), low, high)

    def run(scale: Scale) -> Outcome:
        def to_unit(values: np.ndarray, per_value: Any) -> np.ndarray:
            return Scale(*map(per_value, scale)).to_unit(values)

        unchanged = all(
            (field == unit).all() for field, unit in zip(scale, Scale.unit(), strict=True)
        )
        try:
            return dispatch.run(smoother, rows if unchanged else Mapped(rows, to_unit), True)
        except InvalidPValueError as error:
            raise ValueError(
                f"{_place(error.dataset, error.position)} lies outside the support"
            ) from None

    outcome = run(scale)
    found = rows.per_row(np.asarray(outcome.value[-1]))
    if (found < NO_POLE).any():
        scale = scale._replace(pole=np.where(found < NO_POLE, found, NO_POLE).astype(rows.dtype))
        outcome = run(scale)
    return outcome, dispatch.as_result(scale, rows)


def _place(dataset: Hashable, position: int) -> str:
    return f"the value at position {position}" + (
        "" if dataset is None else f" of data set {dataset!r}"
    )


def fit(
    x: DataSets,
    method: str | Method = "kernel",
    *,
    support: tuple[Any, Any] | None = None,
    axis: int | None = -1,
    dim: Hashable | None = None,
    groups: Labels | None = None,
    bins: int | None = None,
) -> Density:
    """Estimate a density whose CDF, moments and quantiles are as good as the empirical ones.

    Args:
        x: data sets in any form that `pi0jax.estimate` takes. NaN is missing.
        method: "kernel", "series", "logspline" or "projected"; "gaussian" for the ordinary
            kernel estimate; or one of their classes with your own options.
        support: (low, high). An end that is None or infinite is set just beyond the data. A pole
            at `low`, as p-values have at 0, is found and fitted on a log scale.
        bins: the data are counted in this many bins, which limits the detail. By default it is
            a power of two from 256 to 8192, near 6 √n for the longest data set.

    >>> x = np.random.default_rng(0).beta(2, 2, 100_000)
    >>> print(fit(x, support=(0, 1)).quantile(0.5).round(2))
    0.5
    """
    rows, (low, high) = as_rows(x, axis, dim, groups), _ends(support)
    if bins is None:
        bins = 2 ** round(np.clip(np.log2(6 * rows.lengths.max(initial=1) ** 0.5), 8, 13))
    smoother = _Smoother(as_method(method), whole_number("bins", bins, 16, 2**14))
    if dispatch.runs_on_host(rows) and not is_traced((smoother, low, high)):
        outcome, scale = _fit_on_host(rows, smoother, low, high)
    else:
        outcome, scale = dispatch.in_result_order(
            traced.apply(_fit_traced, rows, smoother, low, high), rows
        )
    heights, smoothing, converged, _ = outcome.value
    return Density(heights, scale, outcome.n, smoothing, converged, rows.labels)
