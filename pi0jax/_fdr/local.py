"""Local false discovery rates."""

from collections.abc import Hashable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import ndtri
from jaxtyping import Array, Float

from pi0jax._driver.cpu import cpu_jit
from pi0jax._driver.per_value import map_values, padded_call
from pi0jax._estimate import OnInvalid
from pi0jax._fdr.null_share import NullShare, null_share
from pi0jax._fdr.ranking import at_most, greatest_so_far, ranked, times, unranked
from pi0jax._inputs.convert import rows_or_groups
from pi0jax._inputs.rows import Rows
from pi0jax._numerics import namespace, ratio, safe_sqrt, scatter_by_row
from pi0jax._options import check_option
from pi0jax._smoothing import kernel
from pi0jax._summary.bins import count_indices

_CLIP = 1e-8
_GRID = 2048


def _quantile(x: Float[Array, " m"], n: Array, level: float) -> Array:
    position = (n - 1) * level
    below = jnp.floor(position)
    low, high = x[below.astype(int)], x[jnp.ceil(position).astype(int)]
    return low + (position - below) * (high - low)


def _silverman(x: Float[Array, " m"], present: Array, n: Array) -> Array:
    """Silverman's rule of thumb, from sorted values. A spread of 0 falls back as in R."""
    centred = jnp.where(present, x - _quantile(x, n, 0.5), 0)
    deviation = safe_sqrt(ratio((centred**2).sum() - centred.sum() ** 2 / n, n - 1))
    spread = jnp.minimum(deviation, (_quantile(x, n, 0.75) - _quantile(x, n, 0.25)) / 1.34)
    for fallback in (deviation, jnp.abs(x[0]), 1):
        spread = jnp.where(spread > 0, spread, fallback)
    return 0.9 * spread * n**-0.2


def _normal_scores(p: Float[Array, "*rows m"]) -> Float[Array, "*rows m"]:
    """Φ⁻¹(p). float32 is several times faster, and errs far less than the grid does."""
    present = ~jnp.isnan(p)
    nearer_end = jnp.where(present, jnp.maximum(jnp.minimum(p, 1 - p), _CLIP), 0.5)
    score = ndtri(nearer_end.astype(jnp.float32))
    return jnp.where(present, jnp.where(p > 0.5, -score, score), jnp.nan)


def _null_over_mixture(scores: Float[Array, " m"], n: Array, adjust: Array) -> Float[Array, " m"]:
    """For sorted normal scores, φ over a Gaussian kernel estimate of their density."""
    present, n, dtype = ~jnp.isnan(scores), jnp.maximum(n, 1), n.dtype
    scores = jnp.where(present, scores, 0)
    x = scores.astype(dtype)
    bandwidth = adjust * _silverman(x, present, n)
    # Three bandwidths of margin keep the reflections at the ends away from the data.
    low, span = x[0] - 3 * bandwidth, _quantile(x, n, 1) - x[0] + 6 * bandwidth
    position = (x - low) * (_GRID / span)
    cell = jnp.where(present, position.astype(jnp.int32), _GRID)
    counts = scatter_by_row(partial(count_indices, size=_GRID), cell).astype(dtype)
    density = kernel.smooth(counts, bandwidth / span) * (_GRID / (n * span))
    at_values = kernel.interpolate(density, position)
    normal = jnp.exp(-(scores**2) / 2) * (2 * np.pi) ** -0.5
    return jnp.where(present, normal / jnp.maximum(at_values, np.finfo(dtype).tiny), jnp.nan)


# Compiled apart, as XLA would otherwise compute the scores again beside each gather.
_scores_on_host = cpu_jit(_normal_scores)
_ratios_on_host = cpu_jit(jax.vmap(_null_over_mixture))


def _local_fdr(values: Any, n: Any, reach: Any, pi0: Any, adjust: Any) -> Any:
    xp = namespace(values)
    p, order = ranked(values)
    n, reach, pi0, adjust = (x.astype(p.dtype) for x in (n, reach, pi0, adjust))
    p = p / reach[..., None]
    if xp is np:
        ratios = padded_call(
            lambda p, *rest: _ratios_on_host(_scores_on_host(p), *rest), p, n, adjust
        )
    else:
        scores = jax.lax.optimization_barrier(_normal_scores(p))
        ratios = jnp.vectorize(_null_over_mixture, signature="(m),(),()->(m)")(scores, n, adjust)
    return unranked(at_most(times(greatest_so_far(ratios), pi0[..., None]), 1), order)


def local_fdr_of_rows(rows: Rows, share: NullShare, adjust: float = 1.5) -> Any:
    check_option("adjust", adjust, lambda a: a > 0, "positive")
    widths = namespace(adjust).broadcast_to(adjust, rows.shape)
    return map_values(_local_fdr, rows, share.n, share.reach, share.pi0, widths)


def local_fdr(
    p: Any,
    pi0: Any = "auto",
    *,
    axis: int = -1,
    dim: Hashable | None = None,
    groups: Any = None,
    adjust: float = 1.5,
    on_invalid: OnInvalid = "raise",
) -> Any:
    """The chance that each test is null, given its p-value: π0 over the density of the p-values.

    The density is a kernel estimate on the probit scale, as in qvalue, at `adjust` times
    Silverman's bandwidth. The result is at most 1 and never falls as p rises. It has the form of
    `p`. The other arguments are those of `qvalues`.
    """
    rows = rows_or_groups(p, axis, dim, groups)
    return local_fdr_of_rows(rows, null_share(rows, pi0, on_invalid), adjust)
