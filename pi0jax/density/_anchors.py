"""Hold a smooth fit to the sample's quantiles: gently where that is enough, and else by force.

`least` and `greatest` are the places on [0, 1] between which each quantile at `LEVELS` may lie.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from pi0jax._math.numerics import ratio
from pi0jax.density import _unit
from pi0jax.density._survey import CLOSELY_HELD, LEVELS

_MOST_TILT = 0.02  # of the mass; between levels that are 0.1 apart, the CDF then still rises
_TILT_MISSES_BY = 0.2  # of the allowed range, at most, as it acts on whole bins
_CLEAR_STRETCH = 3.0
_PARTS = np.array([0, 0.5, 1])


def tilted(heights: Float[Array, " bins"], least: Array, greatest: Array) -> Float[Array, " bins"]:
    """The heights times a smooth factor near 1, which meets the closely held quantiles."""
    levels = LEVELS[CLOSELY_HELD].astype(heights.dtype)
    ends = jnp.stack([least, greatest])[:, CLOSELY_HELD]
    shifts = levels - jnp.clip(levels, *_unit.cdf(heights, ends))
    # A quantile that lies in a tie is left to the anchors.
    shifts = jnp.where((ends[0] < ends[1]) & (jnp.abs(shifts) < _MOST_TILT), shifts, 0)
    knots, shifts = jnp.pad(levels - shifts, 1, constant_values=(0, 1)), jnp.pad(shifts, 1)
    # The CDF is moved by a cosine ramp from each knot's shift to the next one's.
    below = jnp.pad(jnp.cumsum(heights), (1, 0))[:, None] / len(heights)
    ramps = (1 - jnp.cos(np.pi * jnp.clip((below - knots[:-1]) / jnp.diff(knots), 0, 1))) / 2
    change = jnp.diff(ramps @ jnp.diff(shifts)) * len(heights)
    return heights + jnp.clip(change, -jnp.abs(heights), jnp.abs(heights))


def _broken_line(x: Array, knots: Array, images: Array) -> tuple[Array, Array]:
    """Its value and its slope. It jumps where two knots are equal."""
    index = jnp.clip(jnp.searchsorted(knots, x, "right") - 1, 0, len(knots) - 2)
    slope = ratio(jnp.diff(images), jnp.diff(knots))[index]
    return jnp.where(x >= knots[-1], images[-1], images[index] + slope * (x - knots[index])), slope


class Anchors(NamedTuple):
    """A rising map of [0, 1] that moves what the bins have at `fitted` to `moved`.

    It is the identity unless the data have ties or gaps that no smooth density can follow.
    """

    fitted: Float[Array, "*batch anchors"]
    moved: Float[Array, "*batch anchors"]

    @classmethod
    def none(cls, dtype: np.dtype) -> Anchors:
        return cls(*jnp.array([[0, 1], [0, 1]], dtype))

    @classmethod
    def holding(
        cls, heights: Float[Array, " bins"], counts: Array, least: Array, greatest: Array
    ) -> Anchors:
        fitted = _unit.quantile(heights, jnp.asarray(LEVELS.astype(heights.dtype)))
        margin = _TILT_MISSES_BY * (greatest - least)
        # A quantile that is free must still lie between its neighbours that are held.
        ceiling = jax.lax.cummin(greatest + margin, reverse=True)
        moved = jax.lax.cummax(jnp.clip(fitted, least - margin, ceiling))
        anchors = cls(*(jnp.pad(x, 1, constant_values=(0, 1)) for x in (fitted, moved)))
        return anchors._following(heights, counts)

    def _following(self, heights: Float[Array, " bins"], counts: Array) -> Anchors:
        """With more anchors, so that the mass on a stretched piece lies where the counts do.

        Such a piece spans a gap in the sample, which it would otherwise fill evenly.
        """
        bins, parts = len(counts), _PARTS.astype(counts.dtype)
        (start, end), (low, high) = ((x[:-1, None], x[1:, None]) for x in self)
        first, last = jnp.ceil(low * bins + 0.5), jnp.floor(high * bins - 0.5)
        edges = jnp.round(first + parts * (last - first))
        below = jnp.pad(jnp.cumsum(counts), (1, 0)) / jnp.maximum(counts.sum(), 1)
        found = _unit.quantile(heights, below.take(edges.astype(jnp.int32), mode="clip"))
        stretched = (first <= last) & (high - low > _CLEAR_STRETCH * (end - start))
        fitted = jnp.where(stretched, jnp.clip(found, start, end), start)
        moved = jnp.where(stretched, edges / bins, low)
        tables = jnp.hstack([start, fitted]), jnp.hstack([low, moved])
        return Anchors(*(jnp.pad(x.ravel(), (0, 1), constant_values=1) for x in tables))

    def forward(self, u: Array) -> Array:
        return _broken_line(u, self.fitted, self.moved)[0]

    def backward(self, u: Array) -> tuple[Array, Array]:
        """The inverse, and its slope."""
        return _broken_line(u, self.moved, self.fitted)
