"""A fitted density, and its integrals."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from pi0jax._engine.compiled import call_compiled
from pi0jax._engine.contexts import in_input_precision
from pi0jax._math.numerics import is_traced, ratio, safe_sqrt
from pi0jax._math.quadrature import panel_rule
from pi0jax.density._scale import Scale


def _nodes(heights: Array) -> tuple[Array, Array]:
    """The density and its integral at each edge. Between edges the density is linear."""
    padded = jnp.pad(heights, 1, mode="edge")
    nodes = (padded[1:] + padded[:-1]) / 2
    integral = jnp.pad(jnp.cumsum(nodes[1:] + nodes[:-1]), (1, 0)) / (2 * len(heights))
    return nodes / integral[-1], integral / integral[-1]


def _locate(heights: Array, scale: Scale, x: Array) -> tuple[Array, Array, Array]:
    position = scale.to_unit(x) * len(heights)
    inside = jnp.where(position < 0, 0, jnp.where(position > len(heights), len(heights), position))
    index = jnp.clip(jnp.floor(inside), 0, len(heights) - 1).astype(jnp.int32)
    return index, inside - index, (x < scale.low) | (x > scale.high)


def _pdf(heights: Array, scale: Scale, x: Array) -> Array:
    nodes, _ = _nodes(heights)
    index, part, outside = _locate(heights, scale, x)
    height = nodes[index] + part * (nodes[index + 1] - nodes[index])
    return jnp.where(outside, 0, height * scale.slope(x))


def _cdf(heights: Array, scale: Scale, x: Array) -> Array:
    nodes, integral = _nodes(heights)
    index, part, _ = _locate(heights, scale, x)
    mean = nodes[index] + part * (nodes[index + 1] - nodes[index]) / 2
    return jnp.where(x >= scale.high, integral[-1], integral[index] + part * mean / len(heights))


def _quantile(heights: Array, scale: Scale, level: Array) -> Array:
    nodes, integral = _nodes(heights)
    reached = jax.lax.cummax(jax.lax.stop_gradient(integral))
    index = jnp.clip(jnp.searchsorted(reached, level) - 1, 0, len(heights) - 1)
    lacking, height = (level - integral[index]) * len(heights), nodes[index]
    root = safe_sqrt(height**2 + 2 * (nodes[index + 1] - height) * lacking)
    x = scale.from_unit((index + jnp.minimum(ratio(2 * lacking, height + root), 1)) / len(heights))
    return jnp.where((level >= 0) & (level <= 1) & ~jnp.isnan(height), x, jnp.nan)


def _batched(function: Callable[..., Array], heights: Array, scale: Scale, *shared: Any) -> Array:
    for _ in heights.shape[:-1]:
        function = jax.vmap(function, (0, 0, *[None] * len(shared)))
    return function(heights, scale, *shared)


_for_each = partial(call_compiled, _batched)


class Density(eqx.Module):
    """One fitted density per data set. It is a pytree, and works under `jit` and `grad`.

    `pdf`, `cdf` and `quantile` evaluate every data set at all the given points, so their results
    have the batch shape followed by the points' shape. An empty data set gives NaN.

    Attributes:
        heights: the mean density on each bin, on the scale that maps the support to [0, 1].
        smoothing: the bandwidth as a share of the support, or the number of terms or pieces.
        converged: False where a solver fell short, and for an empty data set.
        labels: the keys or column names of the input, if it had any.
    """

    heights: Float[Array, "*batch bins"]
    scale: Scale
    n: Int[Array, " *batch"]
    smoothing: Float[Array, " *batch"]
    converged: Bool[Array, " *batch"]
    labels: Any = eqx.field(static=True, default=None)

    @property
    def support(self) -> tuple[Float[Array, " *batch"], Float[Array, " *batch"]]:
        return self.scale.low, self.scale.high

    def _evaluate(self, function: Callable[..., Array], *points: ArrayLike) -> Array:
        dtype = jax.dtypes.canonicalize_dtype(self.heights.dtype)
        heights, scale = jax.tree.map(lambda x: jnp.asarray(x, dtype), (self.heights, self.scale))
        return _for_each(function, heights, scale, *(jnp.asarray(x, dtype) for x in points))

    @in_input_precision
    def pdf(self, x: ArrayLike) -> Array:
        """It can be slightly negative for `kernel`, `series` and `projected`; see `nonnegative`."""
        return self._evaluate(_pdf, x)

    @in_input_precision
    def cdf(self, x: ArrayLike) -> Array:
        return self._evaluate(_cdf, x)

    @in_input_precision
    def quantile(self, level: ArrayLike) -> Array:
        """The first point at which the CDF reaches `level`, which is defined even if it dips."""
        return self._evaluate(_quantile, level)

    @in_input_precision
    def expect(self, h: Callable[[Array], Array]) -> Array:
        """∫ h · pdf. `h` takes an array of points, and may add trailing axes to its shape."""
        dtype, bins = jax.dtypes.canonicalize_dtype(self.heights.dtype), self.heights.shape[-1]
        u, weights = (x.ravel().astype(dtype) for x in panel_rule(np.linspace(0, 1, bins + 1), 2))
        low, high, pole = (jnp.asarray(field, dtype)[..., None] for field in self.scale)
        points = Scale(low, high, pole).from_unit(jnp.asarray(u))
        unit = jax.tree.map(jnp.full_like, self.scale, Scale.unit())
        mass = replace(self, scale=unit)._evaluate(_pdf, u) * weights
        values = jnp.asarray(h(points))
        mass = mass.reshape(mass.shape + (1,) * max(values.ndim - mass.ndim, 0))
        return (mass * values).sum(points.ndim - 1)

    def nonnegative(self) -> "Density":
        """The density of the running maximum of the CDF, capped at 1.

        Each dip is paid for by the bins just after it, so the CDF changes only there.
        """
        xp, bins = self.heights.__array_namespace__(), self.heights.shape[-1]
        integral = xp.clip(xp.cumsum(self.heights, -1), 0, bins)
        rising = (
            xp.maximum.accumulate(integral, axis=-1)
            if xp is np
            else jax.lax.cummax(integral, integral.ndim - 1)
        )
        return replace(self, heights=xp.diff(rising, prepend=xp.zeros_like(rising[..., :1])))

    def __getitem__(self, index: Any) -> "Density":
        """Some of the data sets, by position, or one by label."""
        if self.labels is not None and not is_traced(index) and isinstance(index, str):
            index = self.labels.index(index)
        return replace(jax.tree.map(lambda x: x[index], self), labels=None)
