"""Local false discovery rates."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import ndtri
from jaxtyping import Array, Float

from pi0jax._engine.chunks import padded_width
from pi0jax._engine.compiled import call_compiled
from pi0jax._engine.contexts import on_host
from pi0jax._engine.per_value import fill_in_spans, padded_call
from pi0jax._fdr.grid import off_zero
from pi0jax._fdr.null_share import NullShare
from pi0jax._fdr.ranking import at_most, greatest_so_far, ranked, unranked
from pi0jax._inputs.buffers import aligned_empty
from pi0jax._kernels.bins import count_indices
from pi0jax._math.numerics import AnyArray, ratio, safe_sqrt, scatter_by_row, stable_numerics
from pi0jax._math.smoothing import kernel

_CLIP = 1e-8  # as in qvalue
_SHARP_CLIP = 1e-20  # far enough that the values piled there cannot blur into the nulls
_SHARP_WIDTH = 0.7  # in null standard deviations; balances noise and blur from n = 1000 up
_MARGIN = 1.0  # standard errors
_LONE_DENSITY = 0.1  # effects per unit of score that stand in for the value left out
_GRID = 2048
_LONG_ROW = 2**21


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


def _heights(position: Float[Array, " m"], bandwidth: Array) -> Float[Array, " cells"]:
    """The kernel average of the counts in each cell. Values past the grid count for nothing."""
    counts = scatter_by_row(partial(count_indices, size=_GRID), position.astype(jnp.int32))
    return kernel.smooth(counts.astype(position.dtype), bandwidth)


def _smoothed_splines(position: Float[Array, " m"], bandwidth: Array) -> Float[Array, " m"]:
    """That average at each value, with each shared among three cells, so that it moves them."""
    cells = position.astype(jnp.int32)[:, None] + np.array([-1, 0, 1], np.int32)
    part = position - jnp.floor(position)
    shares = jnp.stack([(1 - part) ** 2 / 2, 0.5 + part * (1 - part), part**2 / 2], -1)
    counts = jnp.zeros(_GRID, position.dtype).at[cells].add(shares, wrap_negative_indices=False)
    return (kernel.smooth(counts, bandwidth).take(cells, mode="clip") * shares).sum(-1)


@jax.custom_jvp
def _smoothed_counts(position: Float[Array, " m"], bandwidth: Array) -> Float[Array, " m"]:
    return kernel.interpolate(_heights(position, bandwidth), position)


@_smoothed_counts.defjvp
def _smoothed_counts_jvp(
    primals: tuple[Array, Array], tangents: tuple[Array, Array]
) -> tuple[Array, Array]:
    with stable_numerics():  # a rule is traced later, outside its caller
        return _smoothed_counts(*primals), jax.jvp(_smoothed_splines, primals, tangents)[1]


class _Grid(NamedTuple):
    """The range of scores that the cells cover, and the kernel's bandwidth."""

    low: Array
    span: Array
    bandwidth: Array

    @classmethod
    def of(cls, sharp: bool, scores: Float[Array, " m"], n: Array, adjust: Array) -> _Grid:
        present, n = ~jnp.isnan(scores), jnp.maximum(n, 1)
        x = jnp.where(present, scores, 0).astype(n.dtype)
        bandwidth = adjust * n**-0.2 * (_SHARP_WIDTH if sharp else 0.9 * _spread(x, present, n))
        # Three bandwidths of margin keep the reflections at the ends away from the data.
        ends = x[0] - 3 * bandwidth, _quantile(x, n, 1) - x[0] + 6 * bandwidth
        return cls(*jax.lax.stop_gradient(ends), bandwidth)  # the estimate ignores its grid

    def position(self, scores: Float[Array, " m"]) -> Float[Array, " m"]:
        position = (scores.astype(self.low.dtype) - self.low) * (_GRID / self.span)
        return jnp.where(jnp.isnan(scores), _GRID + 1, position)


def _null_over_mixture(
    sharp: bool, scores: Float[Array, " m"], smoothed: Array, grid: _Grid, n: Array, pi0: Array
) -> Float[Array, " m"]:
    """π0 φ over a Gaussian kernel estimate of the scores' density, from the `smoothed` counts.

    qvalue's kernel spreads with the effects, and blurs the null's tail far beyond φ. If `sharp`,
    it is scaled to the null, φ is blurred alike, and no value counts as evidence for itself.
    """
    present, n = ~jnp.isnan(scores), jnp.maximum(n, 1)
    density = smoothed * (_GRID / (n * grid.span))
    variance = (1 + sharp * grid.bandwidth**2).astype(scores.dtype)
    exponent = jnp.where(present, scores, 0) ** 2 * (-0.5 / variance)
    nulls = pi0 * (jnp.exp(exponent) * (2 * np.pi * variance) ** -0.5)
    if sharp:
        own = 1 / (n * grid.bandwidth * (2 * np.pi) ** 0.5)
        excess = jnp.maximum(density - own - nulls, 0)
        # Breiman's garrote: an excess that a chance cluster of nulls could make counts as none.
        noise = _MARGIN**2 * nulls * own * 0.5**0.5
        density = nulls + jnp.maximum(excess - ratio(noise, excess), 0) + _LONE_DENSITY / n
    density = jnp.where(present, jnp.maximum(density, np.finfo(n.dtype).tiny), 1)
    return jnp.where(present, nulls / density, jnp.nan)


def _rates(sharp: bool, scores: Array, n: Array, pi0: Array, adjust: Array) -> Array:
    """For rows of sorted normal scores."""

    def of_row(scores: Array, n: Array, pi0: Array, adjust: Array) -> Array:
        grid = _Grid.of(sharp, scores, n, adjust)
        smoothed = _smoothed_counts(grid.position(scores), grid.bandwidth / grid.span)
        return _null_over_mixture(sharp, scores, smoothed, grid, n, pi0)

    return jnp.vectorize(of_row, signature="(m),(),(),()->(m)")(scores, n, pi0, adjust)


def _rates_on_host(sharp: bool, p: np.ndarray, *per_row: np.ndarray) -> Array:
    # Compiled apart, as XLA would otherwise compute the scores again beside each gather.
    return call_compiled(_rates, sharp, call_compiled(_normal_scores, sharp, p), *per_row)


def _curve(sharp: bool, scores: Array, n: Array, adjust: Array) -> tuple[_Grid, Array]:
    grid = _Grid.of(sharp, scores, n, adjust)
    return grid, _heights(grid.position(scores), grid.bandwidth / grid.span)


def _rates_on_curve(
    sharp: bool, grid: _Grid, heights: Array, n: Array, pi0: Array, scores: Array
) -> Array:
    smoothed = kernel.interpolate(heights, grid.position(scores))
    return _null_over_mixture(sharp, scores, smoothed, grid, n, pi0)


def _rates_in_spans(sharp: bool, p: np.ndarray, n: Array, pi0: Array, adjust: Array) -> None:
    """For one long row, in place. Only its scores are ever held whole."""
    scores = aligned_empty((padded_width(len(p), 1),), np.dtype(np.float32))
    scores[len(p) :] = np.nan
    fill_in_spans(scores[: len(p)], p, _normal_scores, sharp)
    with on_host(inline=True):
        curve = call_compiled(_curve, sharp, scores, n, adjust)
    fill_in_spans(p, scores[: len(p)], _rates_on_curve, sharp, *curve, n, pi0)


@dataclass(frozen=True)
class LocalRule:
    """Maps rows of p-values, padded with NaN, to their local false discovery rates."""

    may_be_rounded: bool = True  # as in `StepUpRule`

    def __call__(self, values: AnyArray, share: NullShare, adjust: AnyArray) -> AnyArray:
        p, order = ranked(values)
        n, reach, pi0, adjust = (x.astype(p.dtype) for x in (*share[:3], adjust))
        sharp = share.doubt is not None
        p = off_zero(p) if sharp and self.may_be_rounded else p
        p /= reach[..., None]
        rates: AnyArray
        if not isinstance(p, np.ndarray):
            rates = _rates(
                sharp, jax.lax.optimization_barrier(_normal_scores(sharp, p)), n, pi0, adjust
            )
        elif p.shape[1] < _LONG_ROW:
            rates = padded_call(partial(_rates_on_host, sharp), p, n, pi0, adjust)
        else:
            for row in zip(rates := p, n, pi0, adjust, strict=True):
                _rates_in_spans(sharp, *row)
        return unranked(at_most(greatest_so_far(rates), 1), order)
