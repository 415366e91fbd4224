"""Count rows of any lengths in host memory with one compiled shape.

Rows are cut into segments. The kernel takes a window of memory and a table that says where each
segment starts, how long it is and which row owns it, so that no row is padded or moved.
"""

import jax
import numpy as np
from jax import lax

from pi0jax._engine.compiled import call_compiled
from pi0jax._inputs.buffers import window_around
from pi0jax._inputs.scales import Scale
from pi0jax._kernels.bins import Binning
from pi0jax._kernels.counting import as_words, count_window
from pi0jax._kernels.lanes import SEGMENT
from pi0jax._summary.summary import counter_count

_SEGMENTS_PER_STEP = 128
_MOST_SEGMENTS = 64 * _SEGMENTS_PER_STEP
_MOST_ROWS, _MOST_COUNTERS = 2048, 2**19


def _count_listed(
    words: jax.Array,
    table: jax.Array,
    used: jax.Array,
    rows: int,
    extra_bins: tuple[Binning, ...],
    scale: Scale,
) -> tuple[jax.Array, jax.Array]:
    def listed(step: jax.Array) -> jax.Array:
        return lax.dynamic_slice_in_dim(table, step * _SEGMENTS_PER_STEP, _SEGMENTS_PER_STEP, 1)

    return count_window(words, listed, -(-used // _SEGMENTS_PER_STEP), rows, extra_bins, scale.to_p)


def _segment_table(starts: np.ndarray, lengths: np.ndarray) -> tuple[np.ndarray, np.int32]:
    """The start, length and owner of each segment, and how many there are."""
    segments = -(-lengths // SEGMENT)
    ends = segments.cumsum()
    table, used = np.zeros((3, _MOST_SEGMENTS), np.int32), ends[-1]
    start, length, owner = table[:, :used]
    owner[:] = np.arange(len(lengths)).repeat(segments)
    start[:] = (starts - (ends - segments) * SEGMENT).repeat(segments)
    start += np.arange(0, used * SEGMENT, SEGMENT, dtype=np.int32)
    length[:] = np.minimum((starts + lengths).repeat(segments) - start, SEGMENT)
    return table, np.int32(used)


def count_runs(
    values: np.ndarray, lengths: np.ndarray, extra_bins: tuple[Binning, ...], scale: Scale
) -> tuple[np.ndarray, np.ndarray]:
    """The fields of a `Summary` for runs of the given lengths, end to end in one block."""
    window, offset = window_around(values, SEGMENT)
    words, starts = as_words(window), lengths.cumsum() - lengths + offset
    rows = min(max(_MOST_COUNTERS // counter_count(extra_bins), 1), _MOST_ROWS)
    parts = []
    for top in range(0, len(lengths), rows):
        some = slice(top, top + rows)
        table, used = _segment_table(starts[some], lengths[some])
        arguments = words, table, used, rows, extra_bins, scale
        counted = call_compiled(_count_listed, *arguments, work=len(values))
        parts.append([np.asarray(field)[: len(lengths) - top] for field in counted])
    counters, largest = map(np.concatenate, zip(*parts, strict=True))
    return counters, largest
