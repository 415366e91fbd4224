"""A plug-in density of a sample in two or three dimensions (Bickel and Ritov, §4.2)."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.ndimage import map_coordinates
from jaxtyping import Array, ArrayLike, Bool, Float

from pi0jax._engine.compiled import call_compiled
from pi0jax._engine.contexts import in_input_precision
from pi0jax._inputs import frames
from pi0jax._inputs.arrays import as_array
from pi0jax._math.options import whole_number
from pi0jax._math.smoothing.methods import default_tolerance
from pi0jax._math.smoothing.product import smooth_cells
from pi0jax.density import _survey
from pi0jax.density._project import Functionals, project
from pi0jax.density._scale import Scale, Support

_BINS = {2: (256, 2048), 3: (64, 160)}  # the fewest by default, and the most, per axis
_BINS_PER_RANGE = 1.2  # per interquartile range and per n^(1/4), which bounds the bias of binning
_MOST_PROJECTED = 2**26  # functionals times cells
_POINTS_AT_ONCE, _POINTS_BY_MASS = 2**16, 2**19
# The powers of each of these roots, of x^(d + 1) = x + 1, fill a cube of d dimensions evenly.
_EVEN_ROOTS = {2: 1.324717957244746, 3: 1.2207440846057596}


def _quadrature(masses: Float[Array, " *cells"], scale: Scale) -> tuple[Array, Array, Array]:
    """Points, the cell of each, and its share of that cell.

    Each cell has one, and more by its mass. Midpoints would all err alike along a straight edge.
    """
    sizes = jnp.abs(jax.lax.stop_gradient(masses).ravel())
    repeats = 1 + (sizes * (_POINTS_BY_MASS / sizes.sum())).astype(int)
    count = masses.size + _POINTS_BY_MASS
    cell = jnp.repeat(jnp.arange(masses.size), repeats, total_repeat_length=count)
    steps = 2**32 * _EVEN_ROOTS[masses.ndim] ** -np.arange(1.0, masses.ndim + 1)
    within = jnp.arange(count, dtype=jnp.uint32)[:, None] * steps.astype(np.uint32) / 2.0**32
    places = jnp.stack(jnp.unravel_index(cell, masses.shape), -1).astype(masses.dtype) + within
    shares = 1 / jnp.bincount(cell, length=masses.size)[cell].astype(masses.dtype)
    return scale.from_unit(places / np.array(masses.shape)), cell, shares


def _parts(count: int) -> Iterator[slice]:
    return (slice(i, i + _POINTS_AT_ONCE) for i in range(0, count, _POINTS_AT_ONCE))


class JointDensity(eqx.Module):
    """A fitted density in d dimensions. It is a pytree, and works under `jit` and `grad`.

    Attributes:
        masses: of each cell, on the scales that map the support to the unit cube.
        smoothing: the bandwidth of each axis, on its scale.
        converged: False if the given functionals could not all be met.
    """

    masses: Float[Array, " *cells"]
    scale: Scale
    n: int
    smoothing: Float[Array, " d"]
    converged: Bool[ArrayLike, ""]
    _pilot: Float[Array, " *cells"]  # the masses before any projection, which fix the quadrature

    def _located(self, x: ArrayLike) -> tuple[Array, Array, Scale]:
        """The points, their places among the cells with the axes first, and a scale to match."""
        x = jnp.asarray(x, float)
        if x.shape[-1:] != (self.masses.ndim,):
            raise ValueError(f"points must have the shape [..., {self.masses.ndim}], got {x.shape}")
        scale = Scale(*(jnp.asarray(field, float) for field in self.scale))
        unit = scale.to_unit(jnp.clip(x, scale.low, scale.high))
        return x, jnp.moveaxis(unit * np.array(self.masses.shape), -1, 0), scale

    @in_input_precision
    def pdf(self, x: ArrayLike) -> Array:
        """At points of shape [..., d]. It can be slightly negative."""
        x, places, scale = self._located(x)
        mass = map_coordinates(jnp.asarray(self.masses), list(places - 0.5), 1, mode="nearest")
        outside = ((x < scale.low) | (x > scale.high)).any(-1)
        return jnp.where(outside, 0, mass * self.masses.size * scale.slope(x).prod(-1))

    @in_input_precision
    def cdf(self, x: ArrayLike) -> Array:
        """The chance that no coordinate is above that of x, for points of shape [..., d]."""
        below = jnp.pad(jnp.asarray(self.masses), (1, 0))
        for axis in range(below.ndim):
            below = jnp.cumsum(below, axis)
        return map_coordinates(below, list(self._located(x)[1]), 1, mode="nearest")

    @in_input_precision
    def expect(self, h: Functionals) -> Array:
        """∫ h · pdf. `h` maps points [m, d] to [m], or is a set such as `half_spaces`: [k, m]."""
        points, cell, shares = call_compiled(_quadrature, self._pilot, self.scale)
        masses = jnp.ravel(self.masses)[cell] * shares
        return jnp.asarray(sum(h(points[part]) @ masses[part] for part in _parts(len(cell))))


def _complete_rows(x: ArrayLike) -> np.ndarray:
    if frames.is_frame(x):
        x = np.column_stack(list(frames.frame_columns(x).values()))
    table = np.asarray(as_array(x, "x"), float)
    if table.ndim != 2 or table.shape[1] not in _BINS:
        raise ValueError(f"x must have the shape [n, 2] or [n, 3], got {table.shape}")
    table = table[~np.isnan(table).any(1)]
    if len(table) < 2 or np.isinf(table).any():
        raise ValueError("need at least two complete observations, all finite")
    return table


def _unexplained(table: np.ndarray) -> np.ndarray:
    """The share of each column's variance that the others leave, which is small on a ridge."""
    covariance = np.cov(table.T) + 1e-12 * np.eye(table.shape[1])
    return 1 / (np.diag(covariance) * np.diag(np.linalg.inv(covariance)))


@in_input_precision
def _smoothed(counts: np.ndarray, spreads: np.ndarray) -> tuple[Array, Array]:
    return call_compiled(smooth_cells, counts, spreads)


@in_input_precision
def _projected(fit: JointDensity, functionals: Functionals, x: np.ndarray) -> tuple[Array, Array]:
    """The nearest masses whose functionals are within a small part of a standard error."""
    cells, n = fit.masses.size, len(x)
    count = len(jnp.atleast_2d(functionals(jnp.asarray(x[:2]))))
    if count * cells > _MOST_PROJECTED:
        raise ValueError(
            f"{cells:,} cells allow at most {_MOST_PROJECTED // cells} functionals, got {count}; "
            "pass fewer, or a smaller `bins`"
        )
    values = (jnp.asarray(functionals(jnp.asarray(x[part])), float) for part in _parts(n))
    mean, square = jnp.asarray(sum(jnp.stack([h, h * h]).sum(-1) / n for h in values))
    points, cell, shares = call_compiled(_quadrature, fit.masses, fit.scale)
    in_cells = np.zeros((count, cells))
    for part in _parts(len(cell)):
        weighted = np.asarray(functionals(points[part]) * shares[part])
        np.add.at(in_cells.T, np.asarray(cell[part]), weighted.T)
    projection = project(
        jnp.ravel(fit.masses) * cells,
        in_cells,
        mean,
        default_tolerance(jnp.asarray(n, float)) * jnp.sqrt(jnp.maximum(square - mean**2, 0)),
        points=np.arange(cells),
        weights=np.full(cells, 1 / cells),
        total=1,
    )
    return projection.values.reshape(fit.masses.shape) / cells, projection.converged


def fit_joint(
    x: ArrayLike,
    *,
    support: Sequence[Support] | None = None,
    functionals: Functionals | None = None,
    bins: int | None = None,
) -> JointDensity:
    """A density in two or three dimensions whose integrals are as good as the sample's means.

    That holds for rectangles, half-spaces and smooth functions.

    Args:
        x: one sample, of shape [n, 2] or [n, 3], or a data frame. Rows with NaN are left out.
        support: (low, high) for each axis, as for `fit`.
        functionals: a set, such as `half_spaces`, that is then held to the sample's means.
        bins: per axis; at most 2048 in two dimensions and 160 in three. By default it grows with n.

    >>> x = np.random.default_rng(0).normal(size=(20_000, 2))
    >>> print(fit_joint(x).cdf([0, 0]).round(2))
    0.25
    """
    _survey.refuse_traced("fit_joint", x, support)
    table = _complete_rows(x)
    axes = table.shape[1]
    supports = [None] * axes if support is None else list(support)
    if len(supports) != axes:
        raise ValueError(f"support must have a pair (low, high) for each of {axes} axes")
    scales, unit = [], np.empty_like(table)
    for axis, ends in enumerate(supports):
        order = np.argsort(table[:, axis])
        scale, values = _survey.survey_vector(table[order, axis], ends)
        unit[order, axis] = scale.to_unit(values)
        scales.append(scale)
    ranges, (fewest, most) = np.subtract(*np.quantile(unit, [0.75, 0.25], 0)), _BINS[axes]
    if bins is None:
        wanted = _BINS_PER_RANGE * len(table) ** 0.25 / max(ranges.min(), 1 / most)
        bins = int(np.clip(32 * round(wanted / 32), fewest, most))
    shape = whole_number("bins", bins, 16, most)
    counts, _ = np.histogramdd(np.clip(unit, 0, 1), shape, [(0, 1)] * axes)
    masses, bandwidths = _smoothed(counts, ranges * _unexplained(unit) ** 0.25)
    scale = Scale(*np.transpose(scales))
    fit = JointDensity(masses, scale, len(table), bandwidths, np.True_, masses)
    if functionals is None:
        return fit
    masses, converged = _projected(fit, functionals, table)
    return replace(fit, masses=masses, converged=converged)
