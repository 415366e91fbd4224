"""Local false discovery rates."""

from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import ndtri
from jaxtyping import Array, Float

from pi0jax._engine.compiled import call_compiled
from pi0jax._engine.per_value import padded_call
from pi0jax._fdr.grid import off_zero
from pi0jax._fdr.null_share import NullShare
from pi0jax._fdr.ranking import at_most, greatest_so_far, ranked, times, unranked
from pi0jax._kernels.bins import count_indices
from pi0jax._math.numerics import AnyArray, ratio, safe_sqrt, scatter_by_row, stable_numerics
from pi0jax._math.smoothing import kernel

_CLIP = 1e-8  # as in qvalue
_SHARP_CLIP = 1e-20  # far enough that the values piled there cannot blur into the nulls
_SHARP_WIDTH = 0.7  # in null standard deviations; balances noise and blur from n = 1000 up
_MARGIN = 1.0  # standard errors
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


def _normal_scores(sharp: bool, p: Float[Array, "*rows m"]) -> Float[Array, "*rows m"]:
    """Φ⁻¹(p). float32 is several times faster, and errs far less than the grid does."""
    present, least = ~jnp.isnan(p), _SHARP_CLIP if sharp else _CLIP
    nearer_end = jnp.where(p > 0.5, jnp.maximum(1 - p, _CLIP), jnp.maximum(p, least))
    score = ndtri(jnp.where(present, nearer_end, 0.5).astype(jnp.float32))
    return jnp.where(present, jnp.where(p > 0.5, -score, score), jnp.nan)


def _smoothed_cells(position: Float[Array, " m"], bandwidth: Array) -> Float[Array, " m"]:
    """The kernel average of the counts, at each value. Those past the grid count for nothing."""
    counts = scatter_by_row(partial(count_indices, size=_GRID), position.astype(jnp.int32))
    return kernel.interpolate(kernel.smooth(counts.astype(position.dtype), bandwidth), position)


def _smoothed_splines(position: Float[Array, " m"], bandwidth: Array) -> Float[Array, " m"]:
    """The same with each value shared among three cells, so that the counts move as it does."""
    cells = position.astype(jnp.int32)[:, None] + np.array([-1, 0, 1], np.int32)
    part = position - jnp.floor(position)
    shares = jnp.stack([(1 - part) ** 2 / 2, 0.5 + part * (1 - part), part**2 / 2], -1)
    counts = jnp.zeros(_GRID, position.dtype).at[cells].add(shares, wrap_negative_indices=False)
    return (kernel.smooth(counts, bandwidth).take(cells, mode="clip") * shares).sum(-1)


@jax.custom_jvp
def _smoothed_counts(position: Float[Array, " m"], bandwidth: Array) -> Float[Array, " m"]:
    return _smoothed_cells(position, bandwidth)


@_smoothed_counts.defjvp
def _smoothed_counts_jvp(
    primals: tuple[Array, Array], tangents: tuple[Array, Array]
) -> tuple[Array, Array]:
    with stable_numerics():  # a rule is traced later, outside its caller
        return _smoothed_counts(*primals), jax.jvp(_smoothed_splines, primals, tangents)[1]


def _null_over_mixture(
    sharp: bool, scores: Float[Array, " m"], n: Array, pi0: Array, adjust: Array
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
    low, span = jax.lax.stop_gradient((low, span))  # the estimate does not depend on its grid
    position = jnp.where(present, (x - low) * (_GRID / span), _GRID + 1)
    at_values = _smoothed_counts(position, bandwidth / span) * (_GRID / (n * span))
    variance = (1 + sharp * bandwidth**2).astype(scores.dtype)
    normal = jnp.exp(scores**2 * (-0.5 / variance)) * (2 * np.pi * variance) ** -0.5
    if sharp:
        own, nulls = 1 / (n * bandwidth * (2 * np.pi) ** 0.5), pi0 * normal
        excess = jnp.maximum(at_values - own - nulls, 0)
        # Breiman's garrote: an excess that a chance cluster of nulls could make counts as none.
        noise = _MARGIN**2 * nulls * own * 0.5**0.5
        at_values = nulls + jnp.maximum(excess - ratio(noise, excess), 0) + _LONE_DENSITY / n
    return jnp.where(present, normal / jnp.maximum(at_values, np.finfo(dtype).tiny), jnp.nan)


def _ratios(sharp: bool, scores: Array, n: Array, pi0: Array, adjust: Array) -> Array:
    by_row = jnp.vectorize(partial(_null_over_mixture, sharp), signature="(m),(),(),()->(m)")
    return by_row(scores, n, pi0, adjust)


def _ratios_on_host(
    sharp: bool, p: np.ndarray, n: np.ndarray, pi0: np.ndarray, adjust: np.ndarray
) -> Array:
    # Compiled apart, as XLA would otherwise compute the scores again beside each gather.
    return call_compiled(_ratios, sharp, call_compiled(_normal_scores, sharp, p), n, pi0, adjust)


@dataclass(frozen=True)
class LocalRule:
    """Maps rows of p-values, padded with NaN, to their local false discovery rates."""

    may_be_rounded: bool = True  # as in `StepUpRule`

    def __call__(self, values: AnyArray, share: NullShare, adjust: AnyArray) -> AnyArray:
        p, order = ranked(values)
        n, reach, pi0, adjust = (x.astype(p.dtype) for x in (*share[:3], adjust))
        sharp = share.doubt is not None
        p = (off_zero(p) if sharp and self.may_be_rounded else p) / reach[..., None]
        ratios: AnyArray
        if isinstance(p, np.ndarray):
            ratios = padded_call(partial(_ratios_on_host, sharp), p, n, pi0, adjust)
        else:
            ratios = _ratios(
                sharp, jax.lax.optimization_barrier(_normal_scores(sharp, p)), n, pi0, adjust
            )
        return unranked(at_most(times(greatest_so_far(ratios), pi0[..., None]), 1), order)
