"""The general projected estimate, and ready-made sets of functionals."""

from collections.abc import Callable
from functools import partial
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float

from pi0jax._engine.compiled import call_compiled
from pi0jax._engine.contexts import in_input_precision
from pi0jax._math.smoothing.projection import nearest

type Functionals = Callable[[Array], Array]
"""Maps points, of shape [m] or [m, dimensions], to k functions there: [k, m]."""

MOST_FUNCTIONALS = 4096
_nearest = partial(call_compiled, nearest)


def grid(support: Any, size: int = 512) -> tuple[np.ndarray, np.ndarray]:
    """The midpoints and volumes of equal cells, for (low, high) or one such pair per axis."""
    ends = np.asarray(support, float)
    if ends.ndim not in (1, 2) or ends.shape[-1] != 2 or not (ends[..., 0] < ends[..., 1]).all():
        raise ValueError(f"support must be (low, high) or a list of those, got {support!r}")
    axes = [
        low + (high - low) * (np.arange(size) + 0.5) / size for low, high in ends.reshape(-1, 2)
    ]
    points = np.stack(np.meshgrid(*axes, indexing="ij"), -1).reshape(-1, *ends.shape[:-1])
    return points, np.full(len(points), np.prod(np.diff(ends)) / len(points))


def intervals(ends: ArrayLike) -> Functionals:
    """The indicators of x ≤ t for each t, whose integrals are the CDF."""
    return lambda x: (x[None, :] <= jnp.asarray(ends)[:, None]).astype(x.dtype)


def rectangles(first: ArrayLike, second: ArrayLike) -> Functionals:
    """The indicators of x₁ ≤ s and x₂ ≤ t, for s in `first`, t in `second`."""
    return lambda x: (intervals(first)(x[:, 0])[:, None] * intervals(second)(x[:, 1])).reshape(
        -1, len(x)
    )


def half_spaces(directions: ArrayLike, offsets: ArrayLike) -> Functionals:
    """The indicators of a · x ≤ c, for each row a of `directions` and each c in `offsets`.

    `offsets` is a vector that serves all directions, or has a row for each.
    """
    normals, ends = (np.atleast_2d(np.asarray(x, float)) for x in (directions, offsets))
    if normals.ndim != 2 or ends.ndim != 2 or len(ends) not in (1, len(normals)):
        raise ValueError(
            f"offsets must be a vector, or have a row for each of {len(normals)} directions, "
            f"got the shape {np.shape(offsets)}"
        )

    def indicators(x: Array) -> Array:
        if x.shape[1:] != normals.shape[1:]:
            raise ValueError(
                f"the directions have {normals.shape[1]} coordinates, but the points have the "
                f"shape {x.shape}"
            )
        inside = (normals @ x.T)[:, None, :] <= ends[:, :, None]
        return inside.reshape(-1, len(x)).astype(x.dtype)

    return indicators


def moments(order: int) -> Functionals:
    """x, x², ..., x^order."""
    return lambda x: jnp.stack([x**power for power in range(1, order + 1)])


def fourier(count: int, period: float = 1.0) -> Functionals:
    """The cosines, then the sines, of the first `count` frequencies."""

    def waves(x: Array) -> Array:
        angles = jnp.outer(jnp.arange(1, count + 1), x) * (2 * np.pi / period)
        return jnp.concatenate([jnp.cos(angles), jnp.sin(angles)])

    return waves


class Projection(eqx.Module):
    """A function on a grid. `converged` says whether every functional is within its tolerance."""

    points: Float[Array | np.ndarray, " m *dimensions"]
    weights: Float[Array | np.ndarray, " m"]
    values: Float[Array | np.ndarray, " m"]
    converged: Bool[Array, ""] | np.bool_
    edges: Float[Array | np.ndarray, " edges"] | None = (
        None  # of the points' cells, if those are unequal
    )

    @in_input_precision
    def __call__(self, x: ArrayLike) -> Array:
        """The function at any points, in one dimension."""
        return jnp.interp(jnp.asarray(x, float), self.points, self.values)

    @in_input_precision
    def cumulative(self, x: ArrayLike) -> Array:
        """Its integral up to x, in one dimension: a CDF or a cumulative hazard."""
        half = jnp.diff(self.points[:2]) / 2
        edges = jnp.concatenate([self.points[:1] - half, self.points + half])
        edges = edges if self.edges is None else jnp.asarray(self.edges)
        return jnp.interp(
            jnp.asarray(x, float), edges, jnp.pad(jnp.cumsum(self.weights * self.values), (1, 0))
        )

    @in_input_precision
    def integral(self, h: Functionals) -> Array:
        """The weighted sum of h times the function. `h` may be one function or a set."""
        return h(jnp.asarray(self.points)) @ (self.weights * self.values)


@in_input_precision
def project(
    pilot: ArrayLike | Callable[[Array], Array],
    functionals: Functionals | ArrayLike,
    estimates: ArrayLike,
    tolerance: ArrayLike,
    *,
    points: ArrayLike,
    weights: ArrayLike,
    total: ArrayLike | None = None,
) -> Any:
    """The function nearest to `pilot` whose functionals are within `tolerance` of `estimates`.

    Args:
        pilot: a function of the points, or its values there.
        functionals: the functions h whose integrals ∫ h f are constrained, or their values [k, m].
        estimates: efficient estimates of those integrals, such as sample means of h.
        tolerance: one for all, or one each. To keep efficiency it must be small beside n^(−1/2).
        points, weights: a quadrature rule, such as `grid` gives. Distances use it too.
        total: what the function must integrate to; 1 for a density.
    """
    points, weights = jnp.asarray(points, float), jnp.asarray(weights, float)
    start, rows = (
        jnp.asarray(f(points) if callable(f) else f, float) for f in (pilot, functionals)
    )
    rows, targets = jnp.atleast_2d(rows), jnp.atleast_1d(jnp.asarray(estimates, float))
    if start.shape != weights.shape or rows.shape != (*targets.shape, len(points)):
        raise ValueError(
            f"for {len(points)} points and {len(targets)} estimates, the pilot has the shape "
            f"{start.shape} and the functionals {rows.shape}"
        )
    if len(rows) > MOST_FUNCTIONALS:
        raise ValueError(f"at most {MOST_FUNCTIONALS} functionals are allowed, got {len(rows)}")
    tolerances = jnp.broadcast_to(jnp.asarray(tolerance, float), targets.shape)
    if total is not None:
        rows = jnp.pad(rows, [(0, 1), (0, 0)], constant_values=1)
        targets, tolerances = jnp.append(targets, total), jnp.append(tolerances, 0)
    return Projection(points, weights, *_nearest(start, weights, rows, targets, tolerances))
