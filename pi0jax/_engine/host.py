"""The engine for values in host memory: bounded memory, all cores, few compilations."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import jax
import numpy as np
from jaxtyping import PyTree

from pi0jax._engine import teaching
from pi0jax._engine.chunks import (
    chunk_height,
    concatenate,
    map_rows,
    narrowed,
    padded_width,
    run_chunk,
)
from pi0jax._engine.contexts import run_all
from pi0jax._engine.plan import Outcome, Plan, from_summary
from pi0jax._engine.segments import count_runs
from pi0jax._engine.validation import raise_if_invalid
from pi0jax._inputs.buffers import LARGE_WINDOW, WINDOW
from pi0jax._inputs.rows import Block, Rows
from pi0jax._kernels.bins import Binning
from pi0jax._kernels.host_sort import sort_rows
from pi0jax._summary.learner import sees_batch
from pi0jax._summary.summary import counter_count

_COUNTERS_PER_BATCH = 2**20
_LONG_ROW = 2**24  # from here on, padding one row costs more than compiling for it


def summaries(
    rows: Rows, extra_bins: tuple[Binning, ...], raising: bool
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The fields of a `Summary`, for one batch of rows after another."""

    def count(block: Block) -> tuple[int, np.ndarray, np.ndarray]:
        runs = block()
        return runs.first_row, *count_runs(
            runs.values, runs.lengths, window, extra_bins, rows.scale
        )

    window = LARGE_WINDOW if rows.size >= 2 * LARGE_WINDOW and rows.in_place else WINDOW
    width = counter_count(extra_bins)
    batch = max(_COUNTERS_PER_BATCH // width, 1)
    for start in range(0, max(len(rows), 1), batch):
        stop = min(start + batch, len(rows))
        counters = np.zeros((stop - start, width), np.int64)
        largest = np.zeros(stop - start, rows.dtype)
        blocks = rows.blocks(start, stop, window)
        for first, counted, peak in run_all(partial(count, block) for block in blocks):
            span = slice(first - start, first - start + len(peak))
            counters[span] += counted
            np.maximum(largest[span], peak, out=largest[span])
        if raising:
            raise_if_invalid(rows, np.isinf(largest), start)
        yield counters, largest


def all_narrowed(batches: Iterable[tuple[np.ndarray, np.ndarray]]) -> tuple[np.ndarray, np.ndarray]:
    """The batches of `summaries` as one, in as little as an eighth of the memory."""
    return concatenate([(narrowed(counters), largest) for counters, largest in batches])


def on_counted(finish: Callable[..., Outcome], arrays: Sequence[np.ndarray]) -> teaching.RunOnRows:
    def run_on_rows(plan: Plan, chosen: np.ndarray | None) -> PyTree:
        return map_rows(finish, plan, teaching.at_rows(arrays, chosen), plan.workspace).value

    return run_on_rows


def _run_with_values(plan: Plan, rows: Rows, fields: Sequence[np.ndarray]) -> Outcome:
    """Give the rule whole rows beside their summaries."""

    def read_and_run(height: int, chosen: np.ndarray, width: int) -> Outcome:
        values = rows.padded(chosen, width) if len(chosen) else np.empty((0, width), rows.dtype)
        values = rows.scale.to_p(values)
        if plan.needs.sorted:
            sort_rows(values[:, : int(rows.lengths[chosen].max(initial=0))])
        return run_chunk(from_summary, plan, height, [*(x[chosen] for x in fields), values])

    tasks, classes = [], rows.by_length(1) or [np.arange(0)]
    for members in classes:
        longest = int(rows.lengths[members].max(initial=1))
        width = padded_width(longest, max(len(members) // 16, longest // _LONG_ROW))
        height = chunk_height(len(members), plan.workspace + 4 * width)
        tops = range(0, max(len(members), 1), height)
        tasks += [partial(read_and_run, height, members[top : top + height], width) for top in tops]
    order = np.argsort(np.concatenate(classes))
    return jax.tree.map(lambda x: x[order], concatenate(list(run_all(tasks))))


def run(plan: Plan, rows: Rows, raising: bool) -> Outcome:
    """One entry per row, in the order of reading."""
    batches = summaries(rows, plan.binnings, raising)
    if not plan.needs.values and not sees_batch(plan.rule):
        return concatenate([map_rows(from_summary, plan, b, plan.workspace) for b in batches])
    fields = all_narrowed(batches)

    def run_on_rows(plan: Plan, chosen: np.ndarray | None) -> PyTree:
        if plan.needs.values:
            return teaching.at_rows(_run_with_values(plan, rows, fields).value, chosen)
        return on_counted(from_summary, fields)(plan, chosen)

    plan = teaching.taught(plan, run_on_rows)
    if plan.needs.values:
        return _run_with_values(plan, rows, fields)
    return map_rows(from_summary, plan, fields, plan.workspace)


def extent(rows: Rows) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each row's least and greatest value, or 0 if it has none, and how many are not missing."""

    def scan(block: Block) -> tuple[Any, ...]:
        first, lengths, values = block()
        filled = np.flatnonzero(lengths)
        starts = (np.cumsum(lengths) - lengths)[filled]
        least = np.minimum.reduceat(values, starts)
        if not np.isnan(least).any():
            return first + filled, least, np.maximum.reduceat(values, starts), lengths[filled]
        present = np.diff(
            np.flatnonzero(values == values).searchsorted(np.append(starts, values.size))
        )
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
