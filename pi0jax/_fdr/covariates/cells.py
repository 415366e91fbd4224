"""Put each test in a cell of covariates and p, count the cells, and look results up in them.

All of it runs in NumPy and JAX alike, on rows padded with NaN.
"""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np

from pi0jax._fdr.covariates.layout import Axis, Layout
from pi0jax._fdr.p_bins import P_BINS, bin_of
from pi0jax._kernels import callbacks, host_sort
from pi0jax._kernels.tallies import tally
from pi0jax._math.numerics import AnyArray, namespace

_SLOTS = len(P_BINS) + 1  # the last is for missing p-values


def _rank_edges(axis: Axis, x: AnyArray, p: AnyArray) -> AnyArray:
    """Quantiles of the covariate, over the tests that have both it and a p-value."""
    xp = namespace(x)
    ordered = xp.where(xp.isnan(p), xp.nan, x)
    if isinstance(ordered, np.ndarray):
        host_sort.sort_rows(ordered)
    else:
        ordered = callbacks.sort(ordered)
    count = x.shape[-1] - xp.isnan(ordered).sum(-1, keepdims=True)
    edges = xp.take_along_axis(
        ordered, (count * xp.asarray(axis.quantiles.tolist())[None]).astype(int), -1
    )
    return xp.where(xp.isnan(edges), 0, edges)


def _edges_below(edges: AnyArray, x: AnyArray) -> AnyArray:
    # A comparison per edge is vectorised, and so beats a search.
    if not isinstance(x, np.ndarray):
        return sum((x > edge).astype(np.int32) for edge in jnp.split(edges, edges.shape[1], 1))
    below, above = np.zeros(x.shape, np.uint8), np.empty(x.shape, bool)
    for edge in edges.T:
        below += np.greater(x, edge[:, None], out=above).view(np.uint8)
    return below


def _place(axis: Axis, edges: AnyArray | None, x: AnyArray) -> AnyArray:
    xp = namespace(x)
    if axis.kind == "sign":
        return x > 0
    place = x if edges is None else _edges_below(edges, x)
    return xp.where(xp.isnan(x), axis.cells - 1, place).astype(np.int32)


def locate(layout: Layout, p: AnyArray, columns: Sequence[AnyArray]) -> AnyArray:
    """Each test's place in a table of cells by bins of p. Equal covariates share a cell."""
    edges = [
        _rank_edges(axis, x, p) if axis.kind == "ranks" else None
        for axis, x in zip(layout.axes, columns, strict=True)
    ]

    def index(p: AnyArray, *columns: AnyArray) -> AnyArray:
        cell = np.int32(0)
        for axis, own_edges, x in zip(layout.axes, edges, columns, strict=True):
            cell = cell * axis.cells + _place(axis, own_edges, x)
        return cell * _SLOTS + bin_of(p)

    return host_sort.elementwise(index, np.int32, p, *columns)


def cell_of(places: AnyArray) -> AnyArray:
    return places // _SLOTS


def count(layout: Layout, places: AnyArray) -> AnyArray:
    """For each row, a table of cells by `P_BINS`."""
    return tally(places, layout.cells * _SLOTS).reshape(-1, layout.cells, _SLOTS)[..., :-1]


def _flat(table: AnyArray) -> AnyArray:
    return namespace(table).pad(table, ((0, 0), (0, 0), (0, 1))).reshape(-1)


def look_up(slopes: AnyArray, intercepts: AnyArray, places: AnyArray, p: AnyArray) -> AnyArray:
    """A function of p that is linear within each bin of each cell. Missing values stay so."""
    xp, slopes, intercepts = namespace(p), _flat(slopes), _flat(intercepts)
    starts = xp.arange(len(p))[:, None] * (len(slopes) // len(p))

    def line(places: AnyArray, p: AnyArray) -> AnyArray:
        at = places + starts
        return slopes.take(at) * p + intercepts.take(at)

    return host_sort.elementwise(line, p.dtype, places, p)
