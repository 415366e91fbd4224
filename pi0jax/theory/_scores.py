"""Scores, information and the variance bound, in closed form."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from pi0jax._engine.contexts import in_input_precision
from pi0jax._math.numerics import namespace, ratio
from pi0jax._math.quadrature import graded_rule

type Density = Callable[[Array], Array]

_FLAT_WITHIN_ULPS = 64


class Identified(NamedTuple):
    """What the p-values can identify.

    Attributes:
        pi0: inf g.
        delta: the length of the set where g equals π0.
        floor: inf f.
    """

    pi0: Float[Array, ""]
    delta: Float[Array, ""]
    floor: Float[Array, ""]


def _on_floor(height: Array, floor: Array) -> Array:
    return height <= floor * (1 + _FLAT_WITHIN_ULPS * jnp.finfo(height.dtype).eps)


def _identify(f: Density, theta: ArrayLike) -> Identified:
    nodes, weights = graded_rule(np.dtype(jnp.result_type(float)))
    points = jnp.asarray(np.pad(nodes, 1, constant_values=(0, 1)))
    heights = jax.lax.stop_gradient(f(points) * 1.0)
    lowest = jnp.argmin(jnp.where(jnp.isnan(heights), jnp.inf, heights))
    # Evaluated apart, so that a pole elsewhere cannot spoil the gradient.
    again = (f(points[lowest][None]) * 1.0)[0]
    floor = heights[lowest] + (again - jax.lax.stop_gradient(again))
    delta = (weights * _on_floor(heights[1:-1], floor)).sum()
    # Rounding makes a smooth minimum look flat over a few nodes.
    shortest = 4 * np.sqrt(_FLAT_WITHIN_ULPS * np.finfo(nodes.dtype).eps) + 2 * weights.max()
    return Identified(floor + (1 - floor) * theta, jnp.where(delta > shortest, delta, 0), floor)


@in_input_precision
def identify(f: Density, theta: ArrayLike) -> Identified:
    """π0 and δ of the mixture θ + (1 − θ) f. δ is found on a grid, to about 2e-5."""
    return _identify(f, theta)


def reduced(f: Density, theta: ArrayLike) -> tuple[Identified, Density]:
    """The same mixture with the floor of f moved into π0 (the paper's equation 2)."""
    found = _identify(f, theta)

    def without_floor(x: Array) -> Array:
        height = f(jnp.asarray(x, float)) * 1.0
        above = jnp.where(_on_floor(height, found.floor), 0, height - found.floor)
        return ratio(above, 1 - found.floor)

    return found, without_floor


def _keeping_missing(x: Any, values: Array) -> Array:
    return jnp.where(jnp.isnan(jnp.asarray(x, float)), jnp.nan, values)


def ordinary(x: Any, found: Identified, f: Density) -> Array:
    height = f(x)
    score = (1 - height) / (found.pi0 + (1 - found.pi0) * height)
    return _keeping_missing(x, jnp.where(jnp.isinf(height), -1 / (1 - found.pi0), score))


def efficient(x: Any, found: Identified, f: Density) -> Array:
    pi0, delta, _ = found
    flat = (f(x) == 0) & (delta > 0)
    return _keeping_missing(x, jnp.where(flat, 1 / pi0, -delta / (1 - pi0 * delta)))


@in_input_precision
def ordinary_score(x: ArrayLike, f: Density, theta: ArrayLike) -> Array:
    """(1 − f) / g: the derivative of log g in π0, with f held fixed."""
    return ordinary(x, *reduced(f, theta))


@in_input_precision
def efficient_score(x: ArrayLike, f: Density, theta: ArrayLike) -> Array:
    """1/π0 on the flat set and −δ / (1 − π0 δ) off it. It is 0 everywhere if δ = 0."""
    return efficient(x, *reduced(f, theta))


@in_input_precision
def influence_function(x: ArrayLike, f: Density, theta: ArrayLike) -> Array:
    """The efficient influence function 1{flat} / δ − π0. It does not exist (NaN) if δ = 0."""
    (pi0, delta, _), alternative = reduced(f, theta)
    return _keeping_missing(x, ratio(alternative(jnp.asarray(x)) == 0, delta, jnp.nan) - pi0)


@in_input_precision
def information(pi0: ArrayLike, delta: ArrayLike) -> Array:
    """The efficient information per p-value, δ / (π0 (1 − π0 δ))."""
    return jnp.divide(delta, pi0 * (1 - pi0 * delta))


@in_input_precision
def variance_bound(pi0: ArrayLike, delta: ArrayLike) -> Array:
    """π0 (1/δ − π0): the least n · variance of a regular estimator. It is infinite at δ = 0."""
    xp = namespace(pi0, delta)  # NumPy spares a compilation for each shape
    flat = xp.greater(delta, 0)
    return xp.where(flat, pi0 * (1 - pi0 * delta) / xp.where(flat, delta, 1), np.inf)
