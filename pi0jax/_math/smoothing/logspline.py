"""Maximum likelihood in an exponential family of cubic splines."""

from functools import cache

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from pi0jax._math.optimize import minimize
from pi0jax._math.options import check_option
from pi0jax._math.quadrature import panel_rule
from pi0jax._math.smoothing import splines
from pi0jax._math.smoothing.linear import Method, Smoothed, plug_in_bandwidth, spectrum_of

MOST_PIECES = 64
_NODES_PER_PIECE = 4
_BANDWIDTHS_PER_PIECE = 2.2
_ROUGHNESS = 0.02  # of one value's likelihood; keeps the fit finite over empty stretches


@cache
def _cubics() -> np.ndarray:
    """Polynomial coefficients of the four B-splines that cover a piece, if knots are 1 apart."""
    u = np.linspace(0, 0.9, 4)
    return np.linalg.solve(np.vander(u), splines.basis(3 + u, np.arange(8.0))[:, 3:7])


@cache
def _quadrature() -> tuple[np.ndarray, np.ndarray]:
    """The splines at the nodes of every piece, and the nodes' weights.

    With knots 1 apart this is the same for any number of pieces; unused ones get no weight.
    """
    nodes, weights = panel_rule(np.arange(MOST_PIECES + 1.0), _NODES_PER_PIECE)
    return splines.basis(nodes.ravel(), np.arange(-3.0, MOST_PIECES + 4))[:, 3:-3], weights.ravel()


def _loss(scaled: Array, data: tuple[Array, ...]) -> Array:
    start, step, means, weights, penalty = data
    coefficients = start + scaled * step
    logs = _quadrature()[0].astype(scaled.dtype) @ coefficients
    mass = weights @ jnp.exp(jnp.where(weights > 0, logs, 0))
    return mass - means @ coefficients + penalty @ jnp.diff(coefficients, 2) ** 2 / 2


class LogSpline(Method):
    """The likeliest density whose log is a cubic spline (Bickel and Ritov, Example 5.1).

    It is positive, and reproduces the sample mean of every spline, so of every cubic.

    Attributes:
        pieces: how many, of equal length and at most 64; by default chosen from the data.
    """

    pieces: int | None = eqx.field(default=None, static=True)

    def __check_init__(self) -> None:
        valid = (None, *range(1, MOST_PIECES + 1))
        check_option("pieces", self.pieces, valid.__contains__, f"from 1 to {MOST_PIECES}")

    @property
    def follows_quantiles(self) -> bool:
        return self.pieces is None

    def __call__(self, counts: Float[Array, " bins"]) -> Smoothed:
        bins, dtype, size = len(counts), counts.dtype, MOST_PIECES + 3
        spectrum, n = spectrum_of(counts)
        chosen = self.pieces or jnp.round(
            1 / (_BANDWIDTHS_PER_PIECE * plug_in_bandwidth(spectrum, n))
        )
        pieces = jax.lax.stop_gradient(
            jnp.clip(jnp.asarray(chosen, dtype), 1, min(MOST_PIECES, bins // 4))
        )

        position = ((np.arange(bins) + 0.5) / bins).astype(dtype) * pieces
        index = position.astype(jnp.int32)[:, None] + np.arange(4, dtype=np.int32)
        heights = jnp.vander(position % 1, 4) @ _cubics().astype(dtype)
        means = jnp.zeros(size, dtype).at[index].add(heights * (counts / n)[:, None])

        design, weights = (x.astype(dtype) for x in _quadrature())
        weights = weights * (np.arange(len(weights)) // _NODES_PER_PIECE < pieces) / pieces
        areas = weights @ design
        one_value = 1 / jnp.maximum(n, 1)
        penalty = _ROUGHNESS * one_value * (np.arange(size - 2) < pieces + 1)
        # Start from the local heights, and scale each coefficient by its information.
        start = jnp.log((means + one_value * areas + 1e-30) / (areas + 1e-30))
        share = (weights @ design**2 + 1e-30) / (areas + 1e-30)
        step = (areas > 0) / jnp.sqrt(means * share + 6 * _ROUGHNESS * one_value)
        data = (*jax.lax.stop_gradient((start, step)), means, weights, penalty)
        tolerance = jax.lax.stop_gradient(0.01 * jnp.sqrt(one_value))
        scaled, converged = minimize(
            _loss, jnp.zeros(size, dtype), data, tolerance=tolerance, most_steps=200
        )
        logs = ((data[0] + scaled * data[1])[index] * heights).sum(1)
        return Smoothed(bins * jax.nn.softmax(logs), pieces, converged)
