"""p-values from permuted statistics."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from pi0jax._inputs import frames
from pi0jax._inputs.arrays import as_array
from pi0jax._inputs.labels import aligned
from pi0jax._math.numerics import is_traced, namespace
from pi0jax._summary.soft import without_gradient

_NO_GRADIENT = (
    "ranks have no gradient. Take p-values from the statistic's null distribution instead, "
    "or hold these constant with jax.lax.stop_gradient."
)


def _count_below(pools: Any, observed: Any) -> Any:
    if isinstance(pools, jax.Array):
        return jax.vmap(jnp.searchsorted)(jnp.sort(pools), observed)
    counts = np.empty(observed.shape, np.int64)
    for count, pool, row in zip(counts, pools, observed, strict=True):
        order = row.argsort()  # a search for rising keys stays in the cache
        count[order] = np.sort(pool).searchsorted(row[order])
    return counts


def empirical_pvalues(
    observed: Any, permuted: Any, *, pooled: bool = True, plus_one: bool = True
) -> Any:
    """The share of permuted statistics that are at least as large as each observed one.

    For a two-sided test, pass absolute values. NaN is missing in both arrays.

    Args:
        observed: statistics of shape [..., tests].
        permuted: shape [..., tests, permutations], or any [..., k] if pooled.
        pooled: compare each test with the permutations of all tests of its data set.
        plus_one: count the observed statistic among the permuted ones, which makes the p-value
            valid (Phipson and Smyth, 2010). Without it, a count of 0 is raised to 1, as in qvalue.

    >>> print(empirical_pvalues([3.0, 1.0], [[0.5, 1.0], [2.0, 0.1]]))
    [0.2 0.6]
    """
    restore = frames.restorer(observed)
    if frames.is_frame(permuted):
        permuted = permuted if pooled else aligned(permuted, observed, "permuted")
        permuted = np.column_stack(list(frames.frame_columns(permuted).values()))
    observed, permuted = as_array(observed, "observed"), as_array(permuted, "permuted")
    xp, batch = namespace(observed, permuted), observed.shape[:-1]
    observed, permuted = xp.asarray(observed), xp.asarray(permuted)
    if is_traced((observed, permuted)):
        observed, permuted = (without_gradient(x, _NO_GRADIENT) for x in (observed, permuted))
    leading = batch if pooled else observed.shape
    if (
        observed.ndim == 0
        or permuted.ndim <= len(leading)
        or permuted.shape[: len(leading)] != leading
    ):
        raise ValueError(
            f"permuted must have the shape of observed, {observed.shape}, and then an axis of "
            f"permutations; got {permuted.shape}"
        )
    if pooled:
        rows = math.prod(batch)
        pools = permuted.reshape(rows, math.prod(permuted.shape[len(batch) :]))
        below = _count_below(pools, observed.reshape(rows, observed.shape[-1]))
        total = (~xp.isnan(pools)).sum(-1, keepdims=True)
        count, total = (total - below).reshape(observed.shape), total.reshape(*batch, 1)
    else:
        count, total = (permuted >= observed[..., None]).sum(-1), (~xp.isnan(permuted)).sum(-1)
    p = (count + 1) / (total + 1) if plus_one else xp.maximum(count, 1) / xp.maximum(total, 1)
    return restore(xp.where(xp.isnan(observed) | (total == 0), np.nan, p))
