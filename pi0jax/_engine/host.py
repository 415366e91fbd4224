"""The driver for p-values in host memory: bounded memory, all cores, few compilations."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import jax
import numpy as np

from pi0jax._engine.chunks import chunk_runner, chunk_size, concatenate, map_rows
from pi0jax._engine.cpu import padded_width, run_all
from pi0jax._engine.finish import Answer, answer_from_summary
from pi0jax._engine.segments import count_runs
from pi0jax._engine.validation import raise_if_invalid
from pi0jax._estimators.base import Estimator
from pi0jax._kernels.host_sort import sort_rows
from pi0jax._inputs.rows import Block, Rows
from pi0jax._kernels.bins import Bins
from pi0jax._summary.summary import counter_count

_COUNTERS_PER_BATCH = 2**20
_LONG_ROW = 2**24  # from here on, padding one row costs more than compiling for it


def summaries(
    rows: Rows, extra_bins: tuple[Bins, ...], raising: bool
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The fields of a `Summary`, for one batch of rows after another."""

    def count(block: Block) -> tuple[int, np.ndarray, np.ndarray]:
        runs = block()
        return runs.first_row, *count_runs(runs.values, runs.lengths, extra_bins)

    width = counter_count(extra_bins)
    batch = max(_COUNTERS_PER_BATCH // width, 1)
    for start in range(0, max(len(rows), 1), batch):
        stop = min(start + batch, len(rows))
        counters = np.zeros((stop - start, width), np.int64)
        largest = np.zeros(stop - start, rows.dtype)
        blocks = rows.blocks(start, stop)
        for first, counted, peak in run_all(partial(count, block) for block in blocks):
            span = slice(first - start, first - start + len(peak))
            counters[span] += counted
            np.maximum(largest[span], peak, out=largest[span])
        if raising:
            raise_if_invalid(rows, np.isinf(largest), start)
        yield counters, largest


def _estimate_from_values(
    rows: Rows, estimator: Estimator, level: float, fields: Sequence[np.ndarray]
) -> Answer:
    """Give the estimator whole rows beside their summaries."""
    needs = estimator.needs
    run = chunk_runner(answer_from_summary, estimator, (level, needs.extra_bins))

    def read_and_run(size: int, chosen: np.ndarray, width: int) -> Answer:
        longest = int(rows.lengths[chosen].max(initial=0))
        values = rows.padded(chosen, width) if len(chosen) else np.empty((0, width), rows.dtype)
        if needs.sorted:
            sort_rows(values[:, :longest])
        return run(size, [*(field[chosen] for field in fields), values])

    tasks, classes = [], rows.by_length(1) or [np.arange(0)]
    for members in classes:
        longest = int(rows.lengths[members].max(initial=1))
        width = padded_width(longest, max(len(members) // 16, longest // _LONG_ROW))
        size = chunk_size(len(members), estimator.workspace + 2 * width)
        starts = range(0, max(len(members), 1), size)
        tasks += [partial(read_and_run, size, members[i : i + size], width) for i in starts]
    order = np.argsort(np.concatenate(classes))
    return jax.tree.map(lambda x: x[order], concatenate(list(run_all(tasks))))


def estimate_rows(rows: Rows, estimator: Estimator, level: float, raising: bool) -> Answer:
    """One entry per row, in the order of reading."""
    needs = estimator.needs
    options = (level, needs.extra_bins)
    batches = summaries(rows, options[1], raising)
    if needs.values:
        return _estimate_from_values(rows, estimator, level, concatenate(list(batches)))
    return concatenate([map_rows(answer_from_summary, estimator, options, b) for b in batches])


def extent(rows: Rows) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each row's least and greatest value, or 0 if it has none, and how many are not missing."""

    def scan(block: Block) -> tuple[Any, ...]:
        first, lengths, values = block()
        filled = np.flatnonzero(lengths)
        starts = (np.cumsum(lengths) - lengths)[filled]
        least = np.minimum.reduceat(values, starts)
        if not np.isnan(least).any():
            return first + filled, least, np.maximum.reduceat(values, starts), lengths[filled]
        present = np.add.reduceat(values == values, starts, dtype=np.int64)
        return (
            first + filled,
            np.fmin.reduceat(values, starts),
            np.fmax.reduceat(values, starts),
            present,
        )

    least, greatest = np.full((2, len(rows)), np.nan, rows.dtype)
    count = np.zeros(len(rows), np.int64)
    for where, low, high, present in run_all(partial(scan, b) for b in rows.blocks(0, len(rows))):
        least[where], greatest[where] = np.fmin(least[where], low), np.fmax(greatest[where], high)
        count[where] += present
    return np.where(count > 0, least, 0), np.where(count > 0, greatest, 0), count
