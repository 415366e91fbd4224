"""Whether a covariate depends on the p-values of nulls, as a fold change does.

Such a covariate sorts the nulls: the histogram rises toward 1 in some of its ranges, and falls in
the others. Nulls that are merely conservative, as for genes with few reads, also make it rise. But
they take no large p-values from other ranges, and are few or else show in the overall histogram.
"""

from functools import cache
from itertools import combinations

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from pi0jax._fdr.covariates.layout import Axis, Layout
from pi0jax._fdr.p_bins import P_BINS

# In standard errors. Over some 50 ranges, chance passes the first at most once in 40 covariates,
# which are then only left out, and the second once in 25,000.
SUSPECT, CLEAR = 3.3, 4.8

_SMALL, _MIDDLE, _LARGEST = (0, 1 / 8), (1 / 4, 1 / 2), (7 / 8, 1)
_GROUPS = 10
_BROAD = 0.27  # of the tests; a dependence makes up to half of them rise
_HARMFUL_TILT = 0.003  # of the mean p-value; the FDR then grows by about a tenth
_STEEP_FALL = 0.4  # from the middle to the largest p-values
_EDGES = np.array(P_BINS.edges)


@cache
def _groups(axis: Axis) -> tuple[np.ndarray, np.ndarray]:
    """A row for each group of cells, and one for each range of groups, marking its members."""
    if axis.kind != "ranks":
        return np.eye(axis.cells), np.eye(axis.cells)
    starts = np.append(0, axis.quantiles)
    group = np.unique((starts * _GROUPS + 1e-9).astype(int), return_inverse=True)[1]
    alone = np.eye(group[-1] + 2)
    ranges = [alone[a:b].sum(0) for a, b in combinations(range(len(alone)), 2)]
    return alone[:, np.append(group, group[-1] + 1)], np.array([*ranges, alone[-1]])


def _excess(
    counts: Array, first: tuple[float, float], second: tuple[float, float], times: float = 1
) -> Array:
    """By how many standard errors `times` the density in one span of p exceeds that in another."""
    inside = [(_EDGES[:-1] >= low) & (_EDGES[1:] <= high) for low, high in (first, second)]
    per_width = np.array([times / (first[1] - first[0]), 1 / (second[1] - second[0])])
    # Roots of counts have variance 1/4.
    contrast = np.sqrt(per_width / per_width.sum()) * [2, -2]
    roots = jnp.sqrt(counts @ np.transpose(inside).astype(counts.dtype) + 3 / 8)
    return roots @ contrast.astype(counts.dtype)


def _rise(counts: Array, overall: Array) -> tuple[Array, Array]:
    """How far the p-values sum too high, and the same in standard errors.

    They are compared with a flat histogram, or with the overall one if that rises.
    """
    counted = _EDGES[:-1] >= 1 / 32  # below that, effects would hide it
    centred = counted * ((_EDGES[:-1] + _EDGES[1:]) / 2 - (1 + 1 / 32) / 2)
    centred, counted = centred.astype(counts.dtype), counted.astype(counts.dtype)
    usual = jnp.maximum(overall @ centred, 0) / jnp.maximum(overall @ counted, 1)
    total = counts @ (centred - usual * counted)
    return total, total / jnp.sqrt(counts @ counted * (31 / 32) ** 2 / 12 + 0.1)


def _shows_conservative_nulls(counts: Float[Array, " bins"]) -> Array:
    """Whether the histogram of all tests rises anywhere."""
    eighths = counts @ np.eye(8, dtype=counts.dtype)[(8 * _EDGES[:-1]).astype(int)]
    roots = jnp.sqrt(2 * eighths + 3 / 4)
    bump = jnp.triu(roots - roots[:, None]).max()
    # Many effects make the histogram fall, so that chance alone hardly makes it rise.
    needed = jnp.where(_excess(counts, _SMALL, _MIDDLE) > 2 * CLEAR, 1.5, 2.5)
    return (_excess(counts, (1 / 2, 1), _MIDDLE) > needed) | (bump > CLEAR)


def dependence(counts: Float[Array, "cells bins"], layout: Layout) -> Float[Array, " axes"]:
    """The evidence against each covariate, in standard errors."""
    table, n = counts.reshape(*layout.shape, -1), counts.sum()
    overall = counts.sum(0)
    explained, scores = _shows_conservative_nulls(overall), []
    for number, axis in enumerate(layout.axes):
        groups, ranges = (x.astype(counts.dtype) for x in _groups(axis))
        by_group = groups @ jnp.moveaxis(table, number, 0).reshape(axis.cells, -1, len(P_BINS)).sum(
            1
        )
        by_range = ranges @ by_group
        tilt, score = _rise(by_range, overall)
        broad = (_rise(by_group, overall)[1] > 0.5) @ by_group.sum(1) > _BROAD * n
        fallen = _excess(by_range, _MIDDLE, _LARGEST, _STEEP_FALL) > 2.5
        drained = (fallen & (_excess(by_range, _SMALL, _MIDDLE) > 0)).any()
        harmful = jnp.where(score > SUSPECT, tilt, 0).sum() > _HARMFUL_TILT * n
        scores.append(jnp.where(harmful & (drained | (broad & ~explained)), score.max(), 0))
    return jnp.stack(scores)
