"""Count rows of any lengths in host memory with a handful of compiled shapes.

The kernel takes a tile of fixed-length segments and the row that owns each. Most of a long row
is lent to XLA where it lies. The rest is copied into tiles, padded with NaN.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from pi0jax._driver.cpu import ALIGNMENT, aligned_empty, cpu_jit
from pi0jax._summary.bins import Bins
from pi0jax._summary.counting import count_tile
from pi0jax._summary.lanes import SEGMENT
from pi0jax._summary.summary import counter_count

_TILE_HEIGHTS = (16, 256, 1024, 4096)
_FEW_OWNERS = 256
_MOST_COUNTERS_PER_TILE = 5 * 2**20
_FEWEST_SEGMENTS_LENT = 4
_OFFSETS = np.arange(SEGMENT, dtype=np.uint8)

BLOCK_VALUES = _TILE_HEIGHTS[-1] * SEGMENT + ALIGNMENT  # one whole tile, wherever it starts

_count_tile = cpu_jit(count_tile, static_argnums=(2, 3))


class _Tile(NamedTuple):
    values: np.ndarray
    rows: np.ndarray  # the distinct rows that own segments
    owner: np.ndarray  # per segment, an index into `rows`; negative to skip it


def _lend(
    values: np.ndarray, lengths: np.ndarray, height: int
) -> tuple[list[_Tile], np.ndarray, np.ndarray]:
    """Tiles that are views of `values`, then the values and lengths that they leave uncounted."""
    head = -values.ctypes.data % ALIGNMENT // values.itemsize
    segments = (len(values) - head) // (height * SEGMENT) * height
    grid = values[head : head + segments * SEGMENT].reshape(segments, SEGMENT)

    ends = np.cumsum(lengths) - head
    first = np.minimum(-(-(ends - lengths) // SEGMENT), segments)
    whole = np.minimum(ends // SEGMENT, segments) - first
    whole[whole < _FEWEST_SEGMENTS_LENT] = 0
    rows = np.flatnonzero(whole)
    # Stretches of segments that nobody owns alternate with stretches that one row owns.
    cuts = np.stack([first[rows], first[rows] + whole[rows]], axis=1).ravel()
    owners = np.full(len(cuts) + 1, -1, np.int32)
    owners[1::2] = np.arange(len(rows))
    owner = np.repeat(owners, np.diff(cuts, prepend=0, append=segments))

    tiles = []
    for top in range(0, segments, height):
        low = cuts[1::2].searchsorted(top, "right")
        high = cuts[::2].searchsorted(top + height)
        if high > low:
            span = slice(top, top + height)
            tiles.append(_Tile(grid[span], rows[low:high], owner[span] - np.int32(low)))
    rest = np.concatenate([values[:head], grid[owner < 0].ravel(), values[head + grid.size :]])
    return tiles, rest, lengths - whole * SEGMENT


def _pack(values: np.ndarray, lengths: np.ndarray, heights: list[int]) -> Iterator[_Tile]:
    """Copy the rows into tiles, starting each on a new segment."""
    rows = lengths.nonzero()[0]
    lengths = lengths[rows]
    segments = (lengths + (SEGMENT - 1)) // SEGMENT
    owner = np.arange(len(rows), dtype=np.int32).repeat(segments)
    filled = np.full(len(owner), SEGMENT, np.uint8)
    filled[segments.cumsum() - 1] = lengths - (segments - 1) * SEGMENT

    for top in range(0, len(owner), heights[-1]):
        height = next((h for h in heights if h >= len(owner) - top), heights[-1])
        used = filled[top : top + height]
        count = int(used.sum())
        tile = aligned_empty((height, SEGMENT), values.dtype)
        tile.fill(np.nan)
        tile[: len(used)][used[:, None] > _OFFSETS] = values[:count]
        values = values[count:]
        low, high = owner[top], owner[top + len(used) - 1] + 1
        local = np.zeros(height, np.int32)
        local[: len(used)] = owner[top : top + height] - low
        yield _Tile(tile, rows[low:high], local)


def count_runs(
    values: np.ndarray, lengths: np.ndarray, extra_bins: tuple[Bins, ...]
) -> tuple[np.ndarray, np.ndarray]:
    """The fields of a `Summary` for runs of the given lengths, end to end in `values`."""
    width = counter_count(extra_bins)
    counters = np.zeros((len(lengths), width), np.int64)
    largest = np.zeros(len(lengths), values.dtype)
    heights = [
        h for h in _TILE_HEIGHTS if h == _TILE_HEIGHTS[0] or h * width <= _MOST_COUNTERS_PER_TILE
    ]

    def add(tile: _Tile) -> None:
        owners, height = len(tile.rows), len(tile.values)
        room = min(height, _FEW_OWNERS) if owners <= _FEW_OWNERS else height
        owner = np.where(tile.owner < 0, np.int32(room), tile.owner)
        data = tile.values if values.itemsize == 4 else tile.values[..., None].view(np.uint32)
        counted, peak = _count_tile(data, owner, room, extra_bins)
        counters[tile.rows] += np.asarray(counted)[:owners]
        largest[tile.rows] = np.maximum(largest[tile.rows], np.asarray(peak)[:owners])

    long_rows = len(values) > len(lengths) * _FEWEST_SEGMENTS_LENT * SEGMENT
    if long_rows and len(values) >= heights[-1] * SEGMENT + ALIGNMENT:
        lent, values, lengths = _lend(values, lengths, heights[-1])
        for tile in lent:
            add(tile)
    for tile in _pack(values, lengths, heights):
        add(tile)
    return counters, largest
