"""Local false discovery rates."""

from collections.abc import Hashable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import ndtri
from jaxtyping import Array, Float

from pi0jax._engine.cpu import cpu_jit
from pi0jax._engine.per_value import map_values, padded_call
from pi0jax._api.estimate import OnInvalid
from pi0jax._fdr.grid import off_zero
from pi0jax._fdr.null_share import NullShare, null_share
from pi0jax._fdr.ranking import at_most, greatest_so_far, ranked, times, unranked
from pi0jax._inputs.convert import rows_or_groups
from pi0jax._inputs.rows import Rows
from pi0jax._math.numerics import namespace, ratio, safe_sqrt, scatter_by_row
from pi0jax._options import check_option
from pi0jax._math.smoothing import kernel
from pi0jax._kernels.bins import count_indices

_CLIP = 1e-8  # as in qvalue
_SHARP_CLIP = 1e-20  # far enough that the values piled there cannot blur into the nulls
_SHARP_WIDTH = 0.7  # in null standard deviations; balances noise and blur from n = 1000 up
_MARGIN = 0.25  # standard errors, lest a chance cluster of nulls pass for effects
_LONE_DENSITY = 0.1  # effects per unit of score that stand in for the value left out
_GRID = 2048


def _quantile(x: Float[Array, " m"], n: Array, level: float) -> Array:
    position = (n - 1) * level
    below = jnp.floor(position)
    low, high = x[below.astype(int)], x[jnp.ceil(position).astype(int)]
    return low + (position - below) * (high - low)


def _spread(x: Float[Array, " m"], present: Array, n: Array) -> Array:
    """The spread in Silverman's rule, from sorted values. A spread of 0 falls back as in R."""
    centred = jnp.where(present, x - _quantile(x, n, 0.5), 0)
    deviation = safe_sqrt(ratio((centred**2).sum() - centred.sum() ** 2 / n, n - 1))
    spread = jnp.minimum(deviation, (_quantile(x, n, 0.75) - _quantile(x, n, 0.25)) / 1.34)
    for fallback in (deviation, jnp.abs(x[0]), 1):
        spread = jnp.where(spread > 0, spread, fallback)
    return spread


def _normal_scores(p: Float[Array, "*rows m"], least: float) -> Float[Array, "*rows m"]:
    """Φ⁻¹(p). float32 is several times faster, and errs far less than the grid does."""
    present = ~jnp.isnan(p)
    nearer_end = jnp.where(p > 0.5, jnp.maximum(1 - p, _CLIP), jnp.maximum(p, least))
    score = ndtri(jnp.where(present, nearer_end, 0.5).astype(jnp.float32))
    return jnp.where(present, jnp.where(p > 0.5, -score, score), jnp.nan)


def _null_over_mixture(
    sharp: bool, scores: Float[Array, " m"], n: Array, adjust: Array
) -> Float[Array, " m"]:
    """For sorted normal scores, φ over a Gaussian kernel estimate of their density.

    qvalue's kernel spreads with the effects, and blurs the null's tail far beyond φ. If `sharp`,
    it is scaled to the null, φ is blurred alike, and no value counts as evidence for itself.
    """
    present, n, dtype = ~jnp.isnan(scores), jnp.maximum(n, 1), n.dtype
    scores = jnp.where(present, scores, 0)
    x = scores.astype(dtype)
    bandwidth = adjust * n**-0.2 * (_SHARP_WIDTH if sharp else 0.9 * _spread(x, present, n))
    # Three bandwidths of margin keep the reflections at the ends away from the data.
    low, span = x[0] - 3 * bandwidth, _quantile(x, n, 1) - x[0] + 6 * bandwidth
    position = (x - low) * (_GRID / span)
    cell = jnp.where(present, position.astype(jnp.int32), _GRID)
    counts = scatter_by_row(partial(count_indices, size=_GRID), cell).astype(dtype)
    density = kernel.smooth(counts, bandwidth / span) * (_GRID / (n * span))
    at_values = kernel.interpolate(density, position)
    if sharp:
        own = 1 / (n * bandwidth * (2 * np.pi) ** 0.5)
        others = at_values - own
        error = safe_sqrt(others * own * 0.5**0.5)
        at_values = jnp.maximum(others - _MARGIN * error, 0) + _LONE_DENSITY / n
    variance = (1 + sharp * bandwidth**2).astype(scores.dtype)
    normal = jnp.exp(scores**2 * (-0.5 / variance)) * (2 * np.pi * variance) ** -0.5
    return jnp.where(present, normal / jnp.maximum(at_values, np.finfo(dtype).tiny), jnp.nan)


def _ratios(sharp: bool, scores: Array, n: Array, adjust: Array) -> Array:
    by_row = jnp.vectorize(partial(_null_over_mixture, sharp), signature="(m),(),()->(m)")
    return by_row(scores, n, adjust)


# Compiled apart, as XLA would otherwise compute the scores again beside each gather.
_scores_on_host = cpu_jit(_normal_scores, static_argnums=1)
_ratios_on_host = cpu_jit(_ratios, static_argnums=0)


def _local_fdr(values: Any, share: NullShare, adjust: Any) -> Any:
    p, order = ranked(values)
    n, reach, pi0, adjust = (x.astype(p.dtype) for x in (*share[:3], adjust))
    sharp = share.doubt is not None
    p, least = (off_zero(p) if sharp else p) / reach[..., None], _SHARP_CLIP if sharp else _CLIP
    if isinstance(p, np.ndarray):
        ratios = padded_call(
            lambda p, *rest: _ratios_on_host(sharp, _scores_on_host(p, least), *rest), p, n, adjust
        )
    else:
        ratios = _ratios(sharp, jax.lax.optimization_barrier(_normal_scores(p, least)), n, adjust)
    return unranked(at_most(times(greatest_so_far(ratios), pi0[..., None]), 1), order)


def local_fdr_of_rows(rows: Rows, share: NullShare, adjust: float = 1.5) -> Any:
    check_option("adjust", adjust, lambda a: a > 0, "positive")
    return map_values(_local_fdr, rows, share, namespace(adjust).broadcast_to(adjust, rows.shape))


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

    The density is a kernel estimate on the probit scale, whose bandwidth `adjust` scales. With a
    named method or a number it is qvalue's; the default's stays calibrated beside strong effects.
    The result is at most 1 and never falls as p rises. It has the form of `p`. The other arguments
    are those of `qvalues`.
    """
    rows = rows_or_groups(p, axis, dim, groups)
    return local_fdr_of_rows(rows, null_share(rows, pi0, on_invalid), adjust)
