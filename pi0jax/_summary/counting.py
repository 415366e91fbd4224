"""The counting pass, for rows of equal length and for tiles of segments with owners."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int, UInt

from pi0jax._numerics import scatter_by_row
from pi0jax._summary import lanes, planes, profile
from pi0jax._summary.bins import Bins, bin_index, count_by_comparing, count_indices

_STREAMED_HEIGHT = 4096


def _count_by_scatter(values: Float[Array, "*rows n"], bins: Bins) -> Int[Array, "*rows bins"]:
    count = partial(scatter_by_row, lambda row: count_indices(bin_index(row, bins), len(bins)))
    for _ in values.shape[:-1]:
        count = jax.vmap(count)  # type: ignore[assignment]
    return count(values)


def count_rows(
    values: Float[Array, "*rows n"], extra_bins: tuple[Bins, ...]
) -> tuple[Int[Array, "*rows counters"], Float[Array, " *rows"]]:
    """The fields of a `Summary` for each row, on any device."""
    counters, key = lax.platform_dependent(
        profile.as_float32(values),
        cpu=partial(lanes.count_rows, encode=profile.encode),
        default=partial(planes.count_rows, encode=profile.encode),
    )
    extra = [
        (count_by_comparing if bins.few else _count_by_scatter)(values, bins) for bins in extra_bins
    ]
    return jnp.concatenate([counters, *extra], -1), profile.largest_value(key, values.dtype)


def count_tile(
    tile: Float[Array, "segments 240"] | UInt[Array, "segments 240 2"],
    owner: Int[Array, " segments"],
    rows: int,
    extra_bins: tuple[Bins, ...],
) -> tuple[Int[Array, "rows counters"], Float[Array, " rows"]]:
    """The fields of a `Summary` for each owner. Segments whose owner is `rows` are skipped.

    A tile holds float32 values, or the two halves of float64 values.
    """
    if tile.ndim == 3:
        single, tile, strands = profile.narrow(tile), lax.bitcast_convert_type(tile, jnp.float64), 3
    else:
        # Fifteen strands read memory in order, but take longer to compile.
        single, strands = tile, 15 if len(tile) >= _STREAMED_HEIGHT else 3
    counters, key = lanes.count_segments(single, profile.encode, strands)
    parts = [lanes.in_bit_order(jax.ops.segment_sum(counters, owner, rows))]
    for bins in extra_bins:
        if bins.few:
            parts.append(jax.ops.segment_sum(count_by_comparing(tile, bins), owner, rows))
        else:
            stride = len(bins) + 1
            index = owner[:, None] * stride + bin_index(tile, bins)
            parts.append(count_indices(index.ravel(), rows * stride).reshape(rows, stride)[:, :-1])
    largest = profile.largest_value(jax.ops.segment_max(key, owner, rows), tile.dtype)
    return jnp.concatenate(parts, -1), largest
