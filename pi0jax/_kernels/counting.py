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
from pi0jax._kernels.lanes import SEGMENT, STRAND, STRANDS
from pi0jax._math.numerics import scatter_by_row

# A slice of this, ORed onto values, turns all past their end into NaN. It beats comparing indices.
_PAST_THE_END = np.repeat(np.array([0, 2**32 - 1], np.uint32), SEGMENT)


def _count_by_scatter(values: Float[Array, "*rows n"], bins: Bins) -> Int[Array, "*rows bins"]:
    count = partial(scatter_by_row, lambda row: count_indices(bin_index(row, bins), len(bins)))
    for _ in values.shape[:-1]:
        count = jax.vmap(count)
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


def _slices(array: Array, starts: Int[Array, " segments"], width: int) -> Array:
    return jax.vmap(
        lambda start: lax.dynamic_slice_in_dim(array, start, width, allow_negative_indices=False)
    )(starts)


def _as_floats(words: UInt[Array, "*shape halves"]) -> Float[Array, " *shape"]:
    if words.shape[-1] == 1:
        return lax.bitcast_convert_type(words[..., 0], jnp.float32)
    return lax.bitcast_convert_type(words, jnp.float64)


def _read_segments(
    words: UInt[Array, "n halves"],
    start: Int[Array, " segments"],
    length: Int[Array, " segments"],
    place: Int[Array, " segments"],
    to_p: Callable[[Array], Array],
    spread: bool,
) -> tuple[Float[Array, "segments 240"], list[Float[Array, "segments 80"]]]:
    """Segments as p-values, and as float32 strands, from their rows and their places in them.

    If they need no conversion and may be `spread`, the two forms cut a row differently.
    """

    def read(offset: Array, width: int) -> Array:
        offset = jnp.where(place * SEGMENT < length, jnp.minimum(offset, length), length)
        filled = jnp.minimum(length - offset, width)
        blank = _slices(jnp.asarray(_PAST_THE_END), SEGMENT - filled, width)
        return _slices(words, start + offset, width) | blank[..., None]

    narrowed = _as_floats if words.shape[1] == 1 else profile.narrow
    tile = read(place * SEGMENT, SEGMENT)
    values = _as_floats(tile)
    if (p := to_p(values)) is not values:
        values = lax.optimization_barrier(p)  # or else each use would convert them again
        return values, lanes.thirds(profile.as_float32(values))
    if not spread:
        return values, lanes.thirds(narrowed(tile))
    in_row = lax.div(length + (SEGMENT - 1), np.int32(SEGMENT))
    return values, [narrowed(read((i * in_row + place) * STRAND, STRAND)) for i in range(STRANDS)]


def _add_counts(
    values: Float[Array, "segments 240"],
    strands: list[Float[Array, "segments 80"]],
    owner: Int[Array, " segments"],
    totals: list[Array],
    extra_bins: tuple[Binning, ...],
) -> list[Array]:
    """Add to the totals: each row's largest key, its profile, and its counts on the extra bins."""

    def add(total: Array, where: Array, amount: Array | int) -> Array:
        return total.at[where].add(amount, mode="drop", wrap_negative_indices=False)

    counters, key = lanes.count_segments(strands, profile.encode)
    result = [totals[0].at[owner].max(key), add(totals[1], owner, counters)]
    for bins, total in zip(extra_bins, totals[2:], strict=True):
        if not isinstance(bins, Bins) or bins.few:
            result.append(add(total, owner, count_by_comparing(values, bins)))
        else:
            index = owner[:, None] * (len(bins) + 1) + bin_index(values, bins)
            result.append(add(total, index.ravel(), 1))
    return result


def count_window(
    to_p: Callable[[Array], Array],
    extra_bins: tuple[Binning, ...],
    words: UInt[Array, "n halves"],
    runs: Int[Array, "3 rows"],
    owners: Int[Array, "steps segments"],
    used: Int[Array, ""],
) -> tuple[Int[Array, "rows counters"], Float[Array, " rows"]]:
    """The fields of a `Summary` for each row, on the CPU.

    `runs` holds each row's start, its length, and the number of its first segment. `owners` holds
    the row of each segment, of which only so many are `used`. A whole `SEGMENT` must fit between
    the end of each row and that of `words`.
    """

    def step(number: Array, totals: list[Array]) -> list[Array]:
        owner = lax.dynamic_index_in_dim(
            owners, number, keepdims=False, allow_negative_indices=False
        )
        start, length, first = (
            jnp.asarray(runs).at[:, owner].get(mode="clip", wrap_negative_indices=False)
        )
        place = number * per_step + np.arange(per_step, dtype=np.int32) - first
        segments = _read_segments(words, start, length, place, to_p, spread=not extra_bins)
        return _add_counts(*segments, owner, totals, extra_bins)

    rows, per_step = runs.shape[1], owners.shape[1]
    # A scatter is fastest into a vector, where each row has one more slot, for NaN.
    shapes = [(rows, len(b)) if b.few else (rows * (len(b) + 1),) for b in extra_bins]
    zeros = [
        jnp.zeros(shape, jnp.int32) for shape in [(rows, profile.COUNTERS // 32, 4, 8), *shapes]
    ]
    key, counters, *extra = lax.fori_loop(
        jnp.zeros_like(used), -(-used // per_step), step, [jnp.zeros(rows, jnp.uint32), *zeros]
    )
    extra = [x.reshape(rows, -1)[:, : len(bins)] for x, bins in zip(extra, extra_bins, strict=True)]
    dtype = np.dtype(f"f{4 * words.shape[1]}")
    return jnp.concatenate([lax.collapse(counters, 1), *extra], -1), profile.largest_value(
        key, dtype
    )
