"""The counting pass, for rows of equal length and for segments of a window of memory."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int, UInt

from pi0jax._kernels import lanes, mosaic, planes, profile
from pi0jax._kernels.bins import Binning, Bins, bin_index, count_by_comparing, count_indices
from pi0jax._kernels.lanes import SEGMENT
from pi0jax._math.numerics import scatter_by_row

# A slice of this, ORed onto a segment, turns all past its end into NaN. It beats comparing indices.
_PAST_THE_END = np.repeat(np.array([0, 2**32 - 1], np.uint32), SEGMENT)


def _count_by_scatter(values: Float[Array, "*rows n"], bins: Bins) -> Int[Array, "*rows bins"]:
    count = partial(scatter_by_row, lambda row: count_indices(bin_index(row, bins), len(bins)))
    for _ in values.shape[:-1]:
        count = jax.vmap(count)  # type: ignore[assignment]
    return count(values)


def count_rows(
    values: Float[Array, "*rows n"], extra_bins: tuple[Binning, ...]
) -> tuple[Int[Array, "*rows counters"], Float[Array, " *rows"]]:
    """The fields of a `Summary` for each row, on any device."""
    kernels = {
        "cpu": partial(lanes.count_rows, encode=profile.encode),
        "default": partial(planes.count_rows, encode=profile.encode),
    }
    if mosaic.suits(values):
        kernels["cuda"] = partial(mosaic.count_rows, encode=partial(profile.encode, in_mosaic=True))
    counters, key = lax.platform_dependent(profile.as_float32(values), **kernels)
    extra = [
        _count_by_scatter(values, bins)
        if isinstance(bins, Bins) and not bins.few
        else count_by_comparing(values, bins)
        for bins in extra_bins
    ]
    return jnp.concatenate([counters, *extra], -1), profile.largest_value(key, values.dtype)


def as_words(values: np.ndarray) -> UInt[np.ndarray, "n halves"]:
    """A float32 as one word, or a float64 as its low and its high half."""
    return values[:, None].view(np.uint32)


def _segments_from(array: Array, starts: Int[Array, " segments"]) -> Array:
    return jax.vmap(
        lambda start: lax.dynamic_slice_in_dim(array, start, SEGMENT, allow_negative_indices=False)
    )(starts)


def _count_segments(
    words: UInt[Array, "n halves"],
    table: Int[Array, "3 segments"],
    totals: list[Array],
    extra_bins: tuple[Binning, ...],
    to_p: Callable[[Array], Array],
) -> list[Array]:
    """Add to the totals: each row's largest key, its profile, and its counts on the extra bins."""
    start, length, owner = table
    tile = _segments_from(words, start)
    tile |= _segments_from(jnp.asarray(_PAST_THE_END), SEGMENT - length)[..., None]
    if words.shape[1] == 1:
        single = values = lax.bitcast_convert_type(tile[..., 0], jnp.float32)
    else:
        single, values = profile.narrow(tile), lax.bitcast_convert_type(tile, jnp.float64)
    if (p := to_p(values)) is not values:
        values = lax.optimization_barrier(p)  # or else each use would convert them again
        single = profile.as_float32(values)

    def add(total: Array, where: Array, amount: Array | int) -> Array:
        return total.at[where].add(amount, mode="drop", wrap_negative_indices=False)

    counters, key = lanes.count_segments(single, profile.encode)
    result = [totals[0].at[owner].max(key), add(totals[1], owner, counters)]
    for bins, total in zip(extra_bins, totals[2:], strict=True):
        if not isinstance(bins, Bins) or bins.few:
            result.append(add(total, owner, count_by_comparing(values, bins)))
        else:
            index = owner[:, None] * (len(bins) + 1) + bin_index(values, bins)
            result.append(add(total, index.ravel(), 1))
    return result


def count_window(
    words: UInt[Array, "n halves"],
    table_at: Callable[[Array], Int[Array, "3 segments"]],
    steps: Int[Array, ""],
    rows: int,
    extra_bins: tuple[Binning, ...],
    to_p: Callable[[Array], Array],
) -> tuple[Int[Array, "rows counters"], Float[Array, " rows"]]:
    """The fields of a `Summary` for each row, on the CPU.

    For each step, `table_at` gives the start, the length and the row of some segments. A whole
    `SEGMENT` must fit between each start and the end of `words`.
    """
    # A scatter is fastest into a vector, where each row has one more slot, for NaN.
    shapes = [(rows, len(b)) if b.few else (rows * (len(b) + 1),) for b in extra_bins]
    zeros = [jnp.zeros(shape, jnp.int32) for shape in [(rows, profile.COUNTERS), *shapes]]
    key, counters, *extra = lax.fori_loop(
        jnp.zeros_like(steps),
        steps,
        lambda step, totals: _count_segments(words, table_at(step), totals, extra_bins, to_p),
        [jnp.zeros(rows, jnp.uint32), *zeros],
    )
    extra = [x.reshape(rows, -1)[:, : len(bins)] for x, bins in zip(extra, extra_bins, strict=True)]
    dtype = np.dtype(f"f{4 * words.shape[1]}")
    return jnp.concatenate([counters, *extra], -1), profile.largest_value(key, dtype)
