"""Special functions with the derivatives that JAX lacks."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.scipy import special
from jaxtyping import Array

_FRACTION_TERMS = 200


def invert(rising: Callable[[Array], Array], target: Array, low: float, high: float) -> Array:
    """Solve rising(x) = target elementwise by bisection. Derivatives are implicit."""

    def halve(_: int, bracket: tuple[Array, Array]) -> tuple[Array, Array]:
        middle = (bracket[0] + bracket[1]) / 2
        under = lax.stop_gradient(rising(middle) < target)
        return jnp.where(under, middle, bracket[0]), jnp.where(under, bracket[1], middle)

    start = (jnp.full_like(target, low), jnp.full_like(target, high))
    root = lax.stop_gradient(lax.fori_loop(0, jnp.finfo(target.dtype).nmant + 8, halve, start)[1])
    value, slope = jax.jvp(rising, (root,), (jnp.ones_like(root),))
    newton = (value - target) / lax.stop_gradient(jnp.where(slope > 0, slope, jnp.inf))
    return root - (newton - lax.stop_gradient(newton))


def _by_continued_fraction(a: Array, b: Array, x: Array) -> Array:
    """DLMF 8.17.22, on the side where it converges quickly."""
    flip = x > (a + 1) / (a + b + 2)
    a, b, x = jnp.where(flip, b, a), jnp.where(flip, a, b), jnp.where(flip, 1 - x, x)

    def deeper(tail: Array, m: Array) -> tuple[Array, None]:
        odd = -(a + m) * (a + b + m) * x / ((a + 2 * m) * (a + 2 * m + 1))
        even = (m + 1) * (b - m - 1) * x / ((a + 2 * m + 1) * (a + 2 * m + 2))
        return 1 + odd / (1 + even / tail), None

    tail, _ = lax.scan(
        deeper, jnp.ones_like(x), jnp.arange(_FRACTION_TERMS, dtype=x.dtype), reverse=True
    )
    log_beta = special.gammaln(a) + special.gammaln(b) - special.gammaln(a + b)
    value = jnp.exp(a * jnp.log(x) + b * jnp.log1p(-x) - log_beta) / (a * tail)
    return jnp.where(flip, 1 - value, value)


@jax.custom_jvp
def beta_cdf(a: Any, b: Any, x: Array) -> Array:
    """The regularised incomplete beta function, differentiable in all three arguments."""
    return special.betainc(a, b, x)


def _beta_cdf_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    a, b, x = jnp.broadcast_arrays(*primals)
    inside = (x > 0) & (x < 1)
    x, change = jnp.where(inside, x, 0.5), jnp.zeros_like(x)
    da, db, dx = (None if type(t) is jax.custom_derivatives.SymbolicZero else t for t in tangents)
    if dx is not None:
        change += jax.scipy.stats.beta.pdf(x, a, b) * dx
    for position, tangent in enumerate((da, db)):
        if tangent is not None:
            unit = tuple(jnp.full_like(x, i == position) for i in range(3))
            change += jax.jvp(_by_continued_fraction, (a, b, x), unit)[1] * tangent
    return beta_cdf(*primals), jnp.where(inside, change, 0)


beta_cdf.defjvp(_beta_cdf_jvp, symbolic_zeros=True)
