"""A fitted density, and its integrals."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from pi0jax._engine.compiled import call_compiled
from pi0jax._engine.contexts import in_input_precision
from pi0jax._math.numerics import is_traced
from pi0jax._math.quadrature import panel_rule
from pi0jax.density import _unit
from pi0jax.density._anchors import Anchors
from pi0jax.density._scale import Scale


class _Curve(NamedTuple):
    """The density of one data set."""

    heights: Float[Array, " bins"]
    scale: Scale
    anchors: Anchors

    def _located(self, x: Array) -> tuple[Array, Array]:
        """The place on [0, 1] among the bins, and its derivative."""
        scale = self.scale
        inside = jnp.where(x < scale.low, scale.low, jnp.where(x > scale.high, scale.high, x))
        u, stretch = self.anchors.backward(scale.to_unit(inside))
        return u, stretch * scale.slope(inside)

    def _placed(self, u: Array) -> Array:
        return self.scale.from_unit(self.anchors.forward(u))

    def pdf(self, x: Array) -> Array:
        u, slope = self._located(x)
        outside = (x < self.scale.low) | (x > self.scale.high)
        return jnp.where(outside, 0, _unit.pdf(self.heights, u) * slope)

    def cdf(self, x: Array) -> Array:
        u = jnp.where(
            x < self.scale.low, 0, jnp.where(x >= self.scale.high, 1, self._located(x)[0])
        )
        return _unit.cdf(self.heights, u)

    def quantile(self, level: Array) -> Array:
        x = self._placed(_unit.quantile(self.heights, level))
        return jnp.where((level >= 0) & (level <= 1), x, jnp.nan)

    def quadrature(self) -> tuple[Array, Array]:
        """Points, and the mass that each stands for."""
        dtype = self.heights.dtype
        even = np.linspace(0, 1, len(self.heights) + 1, dtype=dtype)
        edges = jnp.sort(jnp.append(even, self.anchors.fitted))[:, None]  # where a gap may open
        nodes, shares = (x.astype(dtype) for x in panel_rule(np.array([0.0, 1.0]), 2))
        widths = jnp.diff(edges, axis=0)
        u, weights = (edges[:-1] + widths * nodes).ravel(), (widths * shares).ravel()
        return self._placed(u), _unit.pdf(self.heights, u) * weights


def _for_each(function: Callable[..., Any], curves: _Curve, *shared: Array) -> Any:
    for _ in curves.heights.shape[:-1]:
        function = jax.vmap(function, (0, *[None] * len(shared)))
    return function(curves, *shared)


class Density(eqx.Module):
    """One fitted density per data set. It is a pytree, and works under `jit` and `grad`.

    `pdf`, `cdf` and `quantile` evaluate every data set at all the given points, so their results
    have the batch shape followed by the points' shape. An empty data set gives NaN.

    Attributes:
        heights: the mean density on each bin, on the scale that maps the support to [0, 1].
        anchors: how the bins were then shifted to meet the sample's quantiles.
        smoothing: the bandwidth on that scale, or the number of terms or pieces.
        converged: False where a solver fell short, and for an empty data set.
        labels: the keys or column names of the input, if it had any.
    """

    heights: Float[Array, "*batch bins"]
    scale: Scale
    anchors: Anchors
    n: Int[Array, " *batch"]
    smoothing: Float[Array, " *batch"]
    converged: Bool[Array, " *batch"]
    labels: Any = eqx.field(static=True, default=None)

    @property
    def support(self) -> tuple[Float[Array, " *batch"], Float[Array, " *batch"]]:
        return self.scale.low, self.scale.high

    def _evaluate(self, function: Callable[..., Any], *points: ArrayLike) -> Any:
        as_floats = partial(jnp.asarray, dtype=jax.dtypes.canonicalize_dtype(self.heights.dtype))
        curves = jax.tree.map(as_floats, _Curve(self.heights, self.scale, self.anchors))
        return call_compiled(_for_each, function, curves, *map(as_floats, points))

    @in_input_precision
    def pdf(self, x: ArrayLike) -> Array:
        """It can be slightly negative for `kernel`, `series` and `projected`; see `nonnegative`."""
        return self._evaluate(_Curve.pdf, x)

    @in_input_precision
    def cdf(self, x: ArrayLike) -> Array:
        return self._evaluate(_Curve.cdf, x)

    @in_input_precision
    def quantile(self, level: ArrayLike) -> Array:
        """The first point at which the CDF reaches `level`, which is defined even if it dips."""
        return self._evaluate(_Curve.quantile, level)

    @in_input_precision
    def expect(self, h: Callable[[Array], Array]) -> Array:
        """∫ h · pdf. `h` takes an array of points, and may add trailing axes to its shape."""
        points, mass = self._evaluate(_Curve.quadrature)
        values = jnp.asarray(h(points))
        mass = mass.reshape(mass.shape + (1,) * max(values.ndim - mass.ndim, 0))
        return (mass * values).sum(points.ndim - 1)

    def nonnegative(self) -> Density:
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

    def __getitem__(self, index: Any) -> Density:
        """Some of the data sets, by position, or one by label."""
        if self.labels is not None and not is_traced(index) and isinstance(index, str):
            index = self.labels.index(index)
        return replace(jax.tree.map(lambda x: x[index], self), labels=None)
