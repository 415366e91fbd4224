"""The density on [0, 1] that the heights of equal bins stand for. Between edges it is linear."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from pi0jax._math.numerics import ratio, safe_sqrt


def _nodes(heights: Float[Array, " bins"]) -> tuple[Array, Array]:
    """The density and its integral at each edge."""
    padded = jnp.pad(heights, 1, mode="edge")
    nodes = (padded[1:] + padded[:-1]) / 2
    integral = jnp.pad(jnp.cumsum(nodes[1:] + nodes[:-1]), (1, 0)) / (2 * len(heights))
    return nodes / integral[-1], integral / integral[-1]


def _bin_and_part(u: Array, bins: int) -> tuple[Array, Array]:
    index = jnp.clip(jnp.floor(u * bins), 0, bins - 1).astype(jnp.int32)
    return index, u * bins - index


def pdf(heights: Float[Array, " bins"], u: Array) -> Array:
    (nodes, _), (index, part) = _nodes(heights), _bin_and_part(u, len(heights))
    return nodes[index] + part * (nodes[index + 1] - nodes[index])


def cdf(heights: Float[Array, " bins"], u: Array) -> Array:
    (nodes, integral), (index, part) = _nodes(heights), _bin_and_part(u, len(heights))
    mean = nodes[index] + part * (nodes[index + 1] - nodes[index]) / 2
    return jnp.where(u >= 1, integral[-1], integral[index] + part * mean / len(heights))


def quantile(heights: Float[Array, " bins"], level: Array) -> Array:
    """The first place at which the integral reaches `level`."""
    nodes, integral = _nodes(heights)
    reached = jax.lax.cummax(jax.lax.stop_gradient(integral))
    index = jnp.clip(jnp.searchsorted(reached, level) - 1, 0, len(heights) - 1)
    lacking, height = (level - integral[index]) * len(heights), nodes[index]
    root = safe_sqrt(height**2 + 2 * (nodes[index + 1] - height) * lacking)
    u = (index + jnp.minimum(ratio(2 * lacking, height + root), 1)) / len(heights)
    return jnp.where(jnp.isnan(height), jnp.nan, u)
