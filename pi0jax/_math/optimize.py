"""Minimise a smooth function of a few numbers, inside traced code."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float
lazy import optax


def minimize(
    loss: Callable[[Array, Any], Array],
    start: Float[Array, " k"],
    data: Any,
    *,
    tolerance: Array | float,
    most_steps: int,
    newton_steps: int = 0,
) -> tuple[Float[Array, " k"], Bool[Array, ""]]:
    """L-BFGS on `loss(x, data)`. Returns x, and whether the gradient fell below `tolerance`.

    A search that compares losses finds only half the digits; `newton_steps` add the rest.
    Derivatives in `data` come from the condition for a minimum, not from the iterations.
    """
    search = optax.scale_by_backtracking_linesearch(20, decrease_factor=0.5, increase_factor=4)
    solver = optax.lbfgs(memory_size=6, linesearch=search)

    @jax.custom_jvp
    def solve(start: Array, data: Any, tolerance: Array) -> Array:
        def objective(x: Array) -> Array:
            return loss(x, data)

        def unfinished(carry: Any) -> Array:
            steps, _, _, gradient, _, stalls = carry
            return (steps < most_steps) & (jnp.abs(gradient).max() > tolerance) & (stalls < 2)

        def step(carry: Any) -> Any:
            steps, x, value, gradient, state, stalls = carry
            change, new = solver.update(
                gradient, state, x, value=value, grad=gradient, value_fn=objective
            )
            # optax keeps some of its state in the default precision.
            state = jax.tree.map(lambda a, b: jnp.asarray(a, b.dtype), new, state)
            x = jnp.where(jnp.isfinite(change).all(), x + change.astype(x.dtype), x)
            after, gradient = jax.value_and_grad(objective)(x)
            return steps + 1, x, after, gradient, state, jnp.where(after < value, 0, stalls + 1)

        carry = (0, start, *jax.value_and_grad(objective)(start), solver.init(start), 0)
        x = jax.lax.while_loop(unfinished, step, carry)[1]

        def polish(_: int, x: Array) -> Array:
            change = jnp.linalg.solve(jax.hessian(objective)(x), jax.grad(objective)(x))
            return jnp.where(jnp.abs(change).max() < 0.1, x - change, x)

        return jax.lax.fori_loop(0, newton_steps, polish, x) if newton_steps else x

    @solve.defjvp
    def solve_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
        x, data = solve(*primals), primals[1]
        _, pull = jax.jvp(lambda d: jax.grad(loss)(x, d), (data,), (tangents[1],))
        ridge = 16 * jnp.finfo(x.dtype).eps * jnp.eye(len(x), dtype=x.dtype)
        return x, -jnp.linalg.solve(jax.hessian(loss)(x, data) + ridge, pull)

    x = solve(jax.lax.stop_gradient(start), data, jnp.asarray(tolerance, start.dtype))
    # A loss that is flat to rounding ends the search at about the root of the precision.
    reachable = jnp.maximum(tolerance, 8 * jnp.finfo(x.dtype).eps ** 0.5)
    return x, jnp.abs(jax.grad(loss)(x, data)).max() <= reachable
