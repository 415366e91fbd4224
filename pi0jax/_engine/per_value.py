"""Compute a number for each value, and give the results the form of the input."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from pi0jax._engine import traced
from pi0jax._engine.chunks import concatenate, padded, padded_width
from pi0jax._engine.compiled import call_compiled
from pi0jax._engine.contexts import on_host
from pi0jax._engine.dispatch import as_result, in_result_order, like_input, runs_on_host
from pi0jax._inputs.arrays import as_traceable
from pi0jax._inputs.buffers import aligned_empty
from pi0jax._inputs.rows import Dense, Rows, Uneven
from pi0jax._inputs.scales import Scale
from pi0jax._kernels import callbacks
from pi0jax._kernels.host_sort import SPAN, in_spans
from pi0jax._kernels.threads import core_count, in_parallel
from pi0jax._math.numerics import is_traced, namespace, reshaped

_LENGTHS_PER_OCTAVE = 4

type ValueFunction = Callable[..., Any]
"""Maps rows of p-values padded with NaN, the same rows of each side column, and then pytrees with
an entry per row, to an array like the first.

It is given NumPy arrays on the host, where NumPy sorts faster than XLA, and JAX arrays otherwise.
"""


class WithRows(NamedTuple):
    """What a `ValueFunction` may give instead: such an array or None, and a pytree of each row."""

    values: Any
    per_row: Any


def padded_call(
    compiled: Callable[..., Any], table: np.ndarray, *per_row: np.ndarray
) -> np.ndarray:
    """Call JAX code from a `ValueFunction` on the host, in one of a few shapes, and in place."""
    rows, length = table.shape
    width = padded_width(length, 1)
    height = 1 if rows * width < SPAN // 8 else max(SPAN // width, 1)
    for top in range(0, rows, height):
        some = slice(top, top + height)
        chunk = padded(table[some], height, width), *(padded(x[some], height) for x in per_row)
        with on_host(inline=True):
            table[some] = np.asarray(compiled(*chunk))[: rows - top, :length]
    return table


def fill_in_spans(out: np.ndarray, values: np.ndarray, function: Any, *arguments: Any) -> None:
    """Set `out` to `function(*arguments, values)`, for JAX code that takes each value alone."""

    def fill(span: slice) -> None:
        with on_host(inline=True):
            result = call_compiled(function, *arguments, padded(values[span], SPAN))
        out[span] = np.asarray(result)[: span.stop - span.start]

    in_spans(fill, len(values))


def _chosen(per_row: list[Any], rows: np.ndarray) -> list[Any]:
    return jax.tree.map(lambda array: array[rows], per_row)


def _both(result: Any) -> WithRows:
    return result if isinstance(result, WithRows) else WithRows(result, None)


def _on_host(function: ValueFunction, rows: Rows, per_row: list[Any]) -> WithRows:
    def results(chosen: np.ndarray) -> WithRows:
        p, *side = (x.table(chosen, int(lengths[chosen[-1]])) for x in (rows, *rows.side))
        with np.errstate(all="ignore"):
            return _both(function(rows.scale.to_p(p), *side, *_chosen(per_row, chosen)))

    lengths = rows.lengths
    if len(rows) == 1 and rows.size:
        table, found = results(np.zeros(1, int))
        return WithRows(None if table is None else table[0].astype(rows.dtype, copy=False), found)
    starts, flat = np.cumsum(lengths) - lengths, aligned_empty((rows.size,), rows.dtype)

    def run(chosen: np.ndarray) -> WithRows:
        table, found = results(chosen)
        if table is None:
            return WithRows(None, found)
        if isinstance(rows, Dense):
            flat[starts[chosen[0]] :][: table.size] = table.reshape(-1)
        else:
            spans = zip(starts[chosen].tolist(), lengths[chosen].tolist(), table, strict=True)
            for start, length, values in spans:
                flat[start : start + length] = values[:length]
        return WithRows(flat, found)

    chunks = []
    for members in rows.by_length(_LENGTHS_PER_OCTAVE):
        members = members[lengths[members].argsort(kind="stable")]  # spares padding
        if len(members := members[lengths[members] > 0]):
            step = max(SPAN // padded_width(int(lengths[members[-1]]), 1), 1)
            chunks += [members[i : i + step] for i in range(0, len(members), step)]
    parts = list(in_parallel((partial(run, chunk) for chunk in chunks), core_count()))
    if not parts:
        return WithRows(flat, None)
    found = concatenate([part.per_row for part in parts])
    return WithRows(parts[0].values, _spread(found, np.concatenate(chunks), len(rows)))


def _spread(found: Any, chosen: np.ndarray, count: int) -> Any:
    """Entries of the chosen rows among those of all, with 0 for the others, which are empty."""
    source = np.full(count, len(chosen))
    source[chosen] = np.arange(len(chosen))

    def spread(x: Any) -> Any:
        xp = namespace(x)
        return xp.concatenate([x, xp.zeros_like(x[:1])])[source]

    return jax.tree.map(spread, found)


def _on_tables(
    function: ValueFunction, by_callback: bool, scale: Scale, p: jax.Array, *others: Any
) -> WithRows:
    leaves, structure = jax.tree.flatten((traced.as_p_values(p, scale), *others))

    def of_leaves(*leaves: Any) -> Any:
        return function(*jax.tree.unflatten(structure, leaves))

    run = partial(callbacks.call_on_any_device, of_leaves) if by_callback else of_leaves
    values, found = _both(traced.with_any_sharding(run, *leaves))
    return WithRows(None if values is None else values.astype(p.dtype), found)


def _traced(function: ValueFunction, by_callback: bool, rows: Rows, per_row: list[Any]) -> WithRows:
    run = partial(call_compiled, _on_tables, function, by_callback, rows.scale)
    columns = (rows, *rows.side)
    if isinstance(rows, Dense):
        tables = [jnp.moveaxis(as_traceable(x.arrays[0]), rows.axis, -1) for x in columns]
        shaped = jax.tree.map(lambda x: reshaped(x, rows.shape + x.shape[1:]), per_row)
        return run(*tables, *shaped) if rows.size else WithRows(tables[0], None)
    assert isinstance(rows, Uneven)
    flat, members, found = rows.end_to_end(), [], []
    for parts in zip(*map(traced.padded_tables, columns), strict=True):  # type: ignore[arg-type]
        chosen, index, table = parts[0]
        if table.size:
            values, of_rows = run(*(part[2] for part in parts), *_chosen(per_row, chosen))
            flat = None if values is None else flat.at[index].set(values, mode="drop")  # type: ignore[assignment]
            members.append(chosen)
            found.append(of_rows)
    if not found:
        return WithRows(flat, None)
    joined = jax.tree.map(lambda *leaves: jnp.concatenate(leaves), *found)
    return WithRows(
        flat, in_result_order(_spread(joined, np.concatenate(members), len(rows)), rows)
    )


def map_values_and_rows(
    function: ValueFunction, rows: Rows, *per_dataset: Any, by_callback: bool = False
) -> WithRows:
    """Like `map_values`, with what was found of each row; None if there are no values."""
    per_row = jax.tree.map(rows.per_row, list(per_dataset))
    if is_traced(per_row) or not all(map(runs_on_host, (rows, *rows.side))):
        flat, found = _traced(function, by_callback, rows, per_row)
        return WithRows(None if flat is None else rows.in_input_form(flat), found)
    flat, found = _on_host(function, rows, jax.tree.map(np.asarray, per_row))
    values = None if flat is None else rows.in_input_form(flat)
    values = like_input(values, rows.arrays) if rows.is_jax else values
    return WithRows(values, None if found is None else as_result(found, rows))


def map_values(
    function: ValueFunction, rows: Rows, *per_dataset: Any, by_callback: bool = False
) -> Any:
    """Apply `function` to every data set. The arrays of `per_dataset` lead with the batch shape.

    With `by_callback`, even traced code runs it in NumPy on a CPU. It must then not call XLA, and
    take just a number per data set from each of those arrays.
    """
    return map_values_and_rows(function, rows, *per_dataset, by_callback=by_callback).values
