"""Counts that are twice differentiable in the p-values."""

from functools import partial
from typing import Any, NoReturn

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from pi0jax._kernels.bins import Bins, bin_index
from pi0jax._kernels.profile import EVEN_BINS, NEAR_ONE, NEAR_ZERO, PROFILE_BINS
from pi0jax._kernels.tallies import add_by_place, scattered
from pi0jax._math.numerics import scatter_by_row
from pi0jax._math.options import check_option, real_option

_LEAST_ROOM = 2**-14


class Soft(eqx.Module):
    """How hard steps are smoothed. `differentiable=True` stands for `Soft()`.

    Attributes:
        width: a p-value nearer than this to an edge is shared between the two bins. It is cut
            to half of the narrower bin.
        temperature: of the softmax over partitions, in units of n times the risk.

    As both tend to 0, the smooth estimate tends to the usual one.
    """

    width: float | Float[Array, ""] = eqx.field(default=1 / 64, converter=real_option)
    temperature: float | Float[Array, ""] = eqx.field(default=1.0, converter=real_option)

    def __check_init__(self) -> None:
        check_option("width", self.width, lambda w: w > 0, "positive")
        check_option("temperature", self.temperature, lambda t: t > 0, "positive")


_HARD_COUNTS = (
    "hard counts have no gradient. `estimate`, `compare`, `qvalues` and `local_fdr` take "
    "differentiable=True for a smooth estimate. In any function, jax.lax.stop_gradient on the "
    "input holds the result constant."
)


@partial(jax.custom_jvp, nondiff_argnums=(1,))
def without_gradient(x: Array, advice: str = _HARD_COUNTS) -> Array:
    """Marks the input of a hard step, whose gradient would silently be zero."""
    return x


@without_gradient.defjvp
def _refuse_gradient(advice: str, primals: tuple[Array], tangents: tuple[Array]) -> NoReturn:
    raise TypeError(advice)


def _share_above(distance: Array) -> Array:
    """Rises from 0 to 1 between −1 and 1, with two continuous derivatives."""
    u = jnp.where(jnp.abs(distance) < 1, distance, jnp.sign(distance))
    return 0.5 + u * (15 / 16 + u**2 * (-10 / 16 + u**2 * (3 / 16)))


def soft_count_from(values: Float[Array, " n"], threshold: Array, soft: Soft) -> Float[Array, ""]:
    width = jnp.clip(jnp.minimum(threshold, 1 - threshold), 1e-12, soft.width)

    @jax.checkpoint  # recomputing is cheaper than storing a derivative for each value
    def count(values: Array, threshold: Array, width: Array) -> Array:
        present = ~jnp.isnan(values)
        share = _share_above((jnp.where(present, values, 0) - threshold) / width)
        return jnp.where(present, jnp.where(threshold > 0, share, 1), 0).sum()

    return count(values, threshold, width)


def _rooms(bins: Bins) -> np.ndarray:
    """For each inner edge, half the width of its narrower bin."""
    return np.minimum(bins.widths[1:], bins.widths[:-1]) / 2


def _moved_up(bins: Bins, values: Array, width: Array) -> tuple[Array, Array]:
    """Each value's soft share above its nearest edge, less its hard share; and that edge."""
    room: Any
    present = ~jnp.isnan(values)
    values, count = jnp.where(present, values, 0), len(bins)
    if count & (count - 1) == 0 and bins.edges == Bins.regular(count).edges:  # needs no lookups
        position = jnp.clip(jnp.floor(lax.stop_gradient(values) * count + 0.5), 1, count - 1)
        edge, offset, room = position.astype(jnp.int32) - 1, values - position / count, 0.5 / count
    else:
        roomy = np.flatnonzero(_rooms(bins) >= _LEAST_ROOM).astype(np.int32)
        places = np.array(bins.edges[1:-1])[roomy]
        nearest = bin_index(lax.stop_gradient(values), Bins.cut_at((places[1:] + places[:-1]) / 2))
        edge, place, room = (
            jnp.asarray(table[roomy]).at[nearest].get(mode="clip", wrap_negative_indices=False)
            for table in (
                np.arange(count - 1, dtype=np.int32),
                np.array(bins.edges[1:-1], values.dtype),
                _rooms(bins).astype(values.dtype),
            )
        )
        offset = values - place
    hard = offset >= 0 if bins.closed == "left" else offset > 0
    return jnp.where(present, _share_above(offset / jnp.minimum(room, width)) - hard, 0), edge


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _across_edges(bins: Bins, values: Array, width: Array) -> Array:
    def of_row(values: Array, width: Array) -> Array:
        moved, edge = _moved_up(bins, values, width)
        return add_by_place(len(bins) - 1, edge, moved)

    return scatter_by_row(of_row, values, width)


@_across_edges.defjvp
def _across_edges_jvp(bins: Bins, primals: Any, tangents: Any) -> tuple[Array, Array]:
    # Written out so that reverse mode is one fused gather, not the transpose of a loop over rows.
    @jax.checkpoint
    def change(primals: Any, tangents: Any) -> Array:
        _, moved, edge = jax.jvp(partial(_moved_up, bins), primals, tangents, has_aux=True)
        return scattered(len(bins) - 1, edge, moved)

    return _across_edges(bins, *primals), change(primals, tangents)


def soft_correction(values: Float[Array, " n"], bins: Bins, soft: Soft) -> Float[Array, " bins"]:
    """What to add to the hard counts. Edges of very narrow bins stay hard.

    Only the correction is summed in floats. It has mean zero, so float32 keeps it at any n.
    """
    if bins == PROFILE_BINS:  # its even edges need no lookups, and the others hold little mass
        even = soft_correction(values, Bins.regular(EVEN_BINS), soft)
        return jnp.pad(even, (len(NEAR_ZERO), len(NEAR_ONE)))
    if not (_rooms(bins) >= _LEAST_ROOM).any():
        return jnp.zeros(len(bins), values.dtype)
    return -jnp.diff(jnp.pad(_across_edges(bins, values, jnp.asarray(soft.width, values.dtype)), 1))
