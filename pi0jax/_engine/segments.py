"""Count rows of any lengths in host memory with one compiled shape.

Rows are cut into segments. The kernel takes a window of memory and tables that say where each
row lies and which segments it owns, so that no row is padded or moved.
"""

from typing import Any

import jax
import numpy as np

from pi0jax._engine.compiled import call_compiled
from pi0jax._inputs.buffers import window_around
from pi0jax._inputs.scales import Scale
from pi0jax._kernels.bins import Binning
from pi0jax._kernels.counting import as_words, count_window
from pi0jax._kernels.lanes import SEGMENT
from pi0jax._summary.summary import counter_count

_SEGMENTS_PER_STEP = 128
_MOST_ROWS, _MOST_COUNTERS = 2048, 2**19


def _count(scale: Scale, extra_bins: tuple[Binning, ...], *arrays: jax.Array) -> Any:
    return count_window(scale.to_p, extra_bins, *arrays)


def _tables(
    starts: np.ndarray, lengths: np.ndarray, rows: int, window: int
) -> tuple[np.ndarray, ...]:
    """The `runs`, the `owners` and the number `used`, for `count_window`."""
    segments = (lengths + (SEGMENT - 1)) // SEGMENT
    steps = (window // SEGMENT + rows) // _SEGMENTS_PER_STEP + 1
    runs, owners = np.zeros((3, rows), np.int32), np.zeros((steps, _SEGMENTS_PER_STEP), np.int32)
    runs[:, : len(lengths)] = starts, lengths, segments.cumsum() - segments
    used = np.arange(len(lengths)).repeat(segments)
    owners.reshape(-1)[: len(used)] = used
    return runs, owners, np.array(len(used), np.int32)


def count_runs(
    values: np.ndarray,
    lengths: np.ndarray,
    window: int,
    extra_bins: tuple[Binning, ...],
    scale: Scale,
) -> tuple[np.ndarray, np.ndarray]:
    """The fields of a `Summary` for runs of the given lengths, end to end in one block."""
    around, offset = window_around(values, window, SEGMENT)
    words, starts = as_words(around), lengths.cumsum() - lengths + offset
    rows = min(max(_MOST_COUNTERS // counter_count(extra_bins), 1), _MOST_ROWS)
    parts = []
    for top in range(0, len(lengths), rows):
        tables = _tables(starts[top : top + rows], lengths[top : top + rows], rows, window)
        counted = call_compiled(_count, scale, extra_bins, words, *tables, work=len(values))
        parts.append([np.asarray(field)[: len(lengths) - top] for field in counted])
    counters, largest = map(np.concatenate, zip(*parts, strict=True))
    return counters, largest
