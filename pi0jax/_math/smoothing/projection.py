"""The function nearest to a pilot whose linear functionals lie in given ranges."""

import jax
import jax.numpy as jnp
from jax.scipy.linalg import cho_factor, cho_solve
from jaxtyping import Array, Bool, Float

from pi0jax._math.numerics import ratio

_ITERATIONS = 16
_CENTRING = 0.15


def _multipliers(gram: Array, miss: Array, tolerance: Array) -> tuple[Array, Array]:
    """Minimise λᵀGλ / 2 − λᵀ miss + Σ tolerance · |λ|, the dual problem, by an interior method.

    λ is the difference of two positive parts, each paired with the slack of one side of a range.
    Also returns how soft each condition is: about 0 where it binds, and huge where it does not.
    """
    sides = jnp.array([[1], [-1]], miss.dtype)
    ridge = 8 * jnp.finfo(miss.dtype).eps

    def iterate(state: tuple[Array, Array], _: None) -> tuple[tuple[Array, Array], None]:
        parts, slacks = state
        gap = jnp.maximum(_CENTRING * jnp.mean(parts * slacks), ridge**1.5)
        wanted = tolerance - sides * (miss - gram @ (parts[0] - parts[1]))
        give = parts / slacks
        free = gap / slacks - give * wanted
        softness = 1 / give.sum(0)
        change = cho_solve(
            cho_factor(gram + jnp.diag(softness + ridge)), softness * (free[0] - free[1])
        )
        slack_step = wanted - slacks + sides * (gram @ change)
        part_step = gap / slacks - parts - give * slack_step
        # The two parts must differ by exactly the change that was solved for.
        part_step += sides * give * softness * (change - part_step[0] + part_step[1])
        length = 1 / jnp.maximum(
            1, jnp.maximum(-part_step / parts, -slack_step / slacks).max() / 0.99
        )
        return (parts + length * part_step, slacks + length * slack_step), None

    start = jnp.stack([1 + tolerance] * 2)
    (parts, slacks), _ = jax.lax.scan(iterate, (10 / start, start), length=_ITERATIONS)
    return parts[0] - parts[1], 1 / (parts / slacks).sum(0) + ridge


def _with_gradient(gram: Array, miss: Array, tolerance: Array) -> Array:
    """Derivatives follow from the conditions that bind, so no iteration is stored for them."""
    fixed = jax.lax.stop_gradient((gram, miss, tolerance))
    multipliers, softness = _multipliers(*fixed)
    residual = miss - gram @ multipliers - jnp.sign(multipliers) * tolerance
    residual -= jax.lax.stop_gradient(residual)
    return multipliers + cho_solve(cho_factor(fixed[0] + jnp.diag(softness)), residual)


def nearest(
    pilot: Float[Array, " points"],
    weights: Float[Array, " points"],
    functionals: Float[Array, "k points"],
    estimates: Float[Array, " k"],
    tolerance: Float[Array, " k"],
) -> tuple[Float[Array, " points"], Bool[Array, ""]]:
    """Minimise Σ weights · (f − pilot)² with each Σ weights · h · f near its estimate.

    Also returns whether those conditions were met.
    """
    weighted = functionals * weights
    gram, miss = weighted @ functionals.T, estimates - weighted @ pilot
    scale = ratio(1, jnp.sqrt(jnp.maximum(jnp.diag(gram), 1e-30)) * (jnp.diag(gram) > 0))
    eps = jnp.finfo(pilot.dtype).eps
    rounding = 64 * eps * (jnp.abs(weighted) @ jnp.abs(pilot) + jnp.abs(estimates))
    unit = jax.lax.stop_gradient(((jnp.abs(miss) + rounding) * scale).max()) + 1e-18
    ranges = jnp.clip(tolerance * scale / unit, 8 * eps, 1e4)
    multipliers = _with_gradient(gram * jnp.outer(scale, scale), miss * scale / unit, ranges)
    result = pilot + (multipliers * scale * unit) @ functionals
    allowed = tolerance + rounding + 1e-3 * ratio(unit, scale)
    return result, (jnp.abs(weighted @ result - estimates) <= allowed).all()
