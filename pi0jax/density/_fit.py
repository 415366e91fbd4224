"""Fit densities to many data sets: sort, choose a scale, bin, smooth, and meet the quantiles."""

from collections.abc import Hashable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from pi0jax._engine import chunks, dispatch, traced
from pi0jax._inputs.convert import as_rows
from pi0jax._inputs.rows import Rows
from pi0jax._inputs.types import DataSets, Labels
from pi0jax._kernels.bins import Bins, bin_index, count_indices
from pi0jax._kernels.host_sort import SPAN
from pi0jax._kernels.threads import in_parallel
from pi0jax._math.numerics import AnyArray, is_traced, namespace, scatter_by_row
from pi0jax._math.options import whole_number
from pi0jax._math.smoothing.linear import Method
from pi0jax._math.smoothing.methods import as_method
from pi0jax._summary.soft import Soft, soft_correction
from pi0jax.density import _survey
from pi0jax.density._anchors import Anchors, tilted
from pi0jax.density._density import Density
from pi0jax.density._scale import Scale, Support, open_ends

_WORKSPACE_PER_BIN = 32


class _Binned(NamedTuple):
    """All that the smoothing needs of each data set, on the unit scale."""

    counts: AnyArray
    least_quantiles: AnyArray
    greatest_quantiles: AnyArray

    @classmethod
    def of(cls, counts: AnyArray, allowed: tuple[AnyArray, AnyArray], scale: Scale) -> _Binned:
        xp, rows = namespace(counts), scale.per_value()
        return cls(counts, *(rows.to_unit(xp.clip(x, rows.low, rows.high)) for x in allowed))


class _Smooth(NamedTuple):
    heights: Float[Array, " bins"]
    anchors: Anchors
    smoothing: Float[Array, ""]
    converged: Bool[Array, ""]


def _smooth(method: Method, counts: Array, least: Array, greatest: Array) -> _Smooth:
    """Of one data set, from the fields of its `_Binned`."""
    heights, smoothing, converged = method(counts)
    anchors = Anchors.none(counts.dtype)
    if method.follows_quantiles:
        heights = tilted(heights, least, greatest)
        anchors = Anchors.holding(heights, counts, least, greatest)
    filled = (counts.sum() > 0) & ~jnp.isnan(least).any()  # as where the range overflows
    heights, smoothing = (jnp.where(filled, x, jnp.nan) for x in (heights, smoothing))
    return _Smooth(heights, anchors, smoothing, filled & converged)


def _count_traced(bins: Bins, unit: Float[Array, " n"]) -> Float[Array, " bins"]:
    index = bin_index(jax.lax.stop_gradient(unit), bins)
    hard = scatter_by_row(partial(count_indices, size=len(bins)), index).astype(unit.dtype)
    # Hard counts give the value and soft ones the gradient, so that jit changes no result.
    moved = soft_correction(unit, bins, Soft())
    return hard + (moved - jax.lax.stop_gradient(moved))


def _fit_traced(
    values: Float[Array, "*rows n"], method: Method, bins: int, low: AnyArray, high: AnyArray
) -> tuple[_Smooth, Scale, Array]:
    if values.shape[-1] == 0:
        values = jnp.full((*values.shape[:-1], 1), jnp.nan, values.dtype)
    low, high = (x if x is None else jnp.asarray(x, values.dtype) for x in (low, high))
    sample, batch = _survey.sort(values), values.shape[:-1]
    scale = _survey.choose_scale(sample, low, high)
    step, rows = jax.lax.stop_gradient(_survey.rounding_step(sample)), scale.per_value()
    # Nothing can be raised here, so a data set with a value outside the support is left empty.
    outside = (jnp.isinf(values) | (values < rows.low) | (values > rows.high)).any(-1)
    n = (~jnp.isnan(values)).sum(-1)
    counted = jnp.arange(values.shape[-1]) < jnp.where(outside, 0, n)[..., None]
    spread = jnp.where(counted, _survey.unrounded(sample.values, step, scale), rows.low)
    unit = jnp.where(counted, rows.to_unit(spread), jnp.nan)
    counts = traced.map_rows(partial(_count_traced, Bins.regular(bins)), [unit], batch, 0)
    binned = _Binned.of(counts, _survey.allowed_quantiles(sample, step), scale)
    return traced.map_rows(partial(_smooth, method), binned, batch, 0), scale, n


def _refuse(rows: Rows, row: int, low: float, high: float) -> None:
    values, name = np.asarray(rows.row(row)), rows.name(row)
    infinite = np.isinf(values)
    index = int(np.argmax(infinite if infinite.any() else (values < low) | (values > high)))
    raise ValueError(
        f"the value at position {rows.position(row, index)}"
        + ("" if name is None else f" of data set {name!r}")
        + (" is infinite" if infinite.any() else " lies outside the support")
    )


@np.errstate(all="ignore")
def _bin_on_host(
    rows: Rows, bins: int, ends: list[np.ndarray | None], chosen: np.ndarray
) -> tuple[_Binned, Scale, np.ndarray]:
    width = int(rows.lengths[chosen].max(initial=0))
    table = rows.table(chosen, width) if width else np.full((len(chosen), 1), np.nan)
    sample, n = _survey.sort(table), (table == table).sum(-1)
    scale = _survey.choose_scale(sample, *(end if end is None else end[chosen] for end in ends))
    least, greatest = sample.values[:, 0], sample.values[np.arange(len(n)), n - 1]
    outside = np.isinf(least) | np.isinf(greatest) | (least < scale.low) | (greatest > scale.high)
    for i in np.flatnonzero(outside & (n > 0)):
        _refuse(rows, int(chosen[i]), scale.low[i], scale.high[i])
    step, values = _survey.rounding_step(sample), sample.values
    if step.any():
        values = np.sort(_survey.unrounded(values, step, scale))
    edges = scale.per_value().from_unit(np.arange(1, bins) / bins).astype(values.dtype)
    below = np.empty(edges.shape, np.int64)
    for row, size in enumerate(n.tolist()):
        below[row] = values[row, :size].searchsorted(edges[row])
    counts = np.diff(below, prepend=0, append=n[:, None])
    binned = _Binned.of(counts, _survey.allowed_quantiles(sample, step), scale)
    return *jax.tree.map(lambda x: x.astype(rows.dtype), (binned, scale)), n


def _fit_on_host(
    rows: Rows, method: Method, bins: int, low: AnyArray, high: AnyArray
) -> tuple[_Smooth, Scale, AnyArray]:
    ends = [
        x if x is None else rows.per_row(np.broadcast_to(np.asarray(x, rows.dtype), rows.shape))
        for x in (low, high)
    ]
    parts = []
    for members in rows.by_length(1) or [np.arange(0)]:
        step = max(4 * SPAN // int(rows.lengths[members].max(initial=bins)), 1)
        parts += [members[top : top + step] for top in range(0, max(len(members), 1), step)]
    tasks = (partial(_bin_on_host, rows, bins, ends, chosen) for chosen in parts)
    binned, scale, n = chunks.concatenate(list(in_parallel(tasks)))
    smooth = chunks.map_rows(_smooth, method, binned, _WORKSPACE_PER_BIN * bins)
    order = np.argsort(np.concatenate(parts))
    return dispatch.as_result(jax.tree.map(lambda x: x[order], (smooth, scale, n)), rows)


def fit(
    x: DataSets,
    method: str | Method = "kernel",
    *,
    support: Support = None,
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
            at an end, as p-values have at 0, long tails and outliers are fitted on a log scale.
        bins: the data are counted in this many bins, which limits the detail. By default it is
            a power of two from 256 to 8192, near 6 √n for the longest data set.

    >>> x = np.random.default_rng(0).beta(2, 2, 100_000)
    >>> print(fit(x, support=(0, 1)).quantile(0.5).round(2))
    0.5
    """
    rows, (low, high) = as_rows(x, axis, dim, groups), open_ends(support)
    if bins is None:
        bins = 2 ** round(np.clip(np.log2(6 * rows.lengths.max(initial=1) ** 0.5), 8, 13))
    options = (as_method(method), whole_number("bins", bins, 16, 2**14), low, high)
    if dispatch.runs_on_host(rows) and not is_traced(options):
        smooth, scale, n = _fit_on_host(rows, *options)
    else:
        smooth, scale, n = dispatch.in_result_order(traced.apply(_fit_traced, rows, *options), rows)
    heights, anchors, smoothing, converged = smooth
    return Density(heights, scale, anchors, n, smoothing, converged, rows.labels)
