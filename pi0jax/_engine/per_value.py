"""Compute a number for each value, and give the results the form of the input."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from pi0jax._engine import traced
from pi0jax._engine.chunks import padded, padded_width
from pi0jax._engine.compiled import call_compiled
from pi0jax._engine.contexts import on_host
from pi0jax._engine.dispatch import like_input, runs_on_host
from pi0jax._inputs.arrays import as_traceable
from pi0jax._inputs.buffers import aligned_empty
from pi0jax._inputs.rows import Dense, Rows, Uneven
from pi0jax._inputs.scales import Scale
from pi0jax._kernels import callbacks
from pi0jax._kernels.host_sort import SPAN
from pi0jax._kernels.threads import for_each
from pi0jax._math.numerics import is_traced

_LENGTHS_PER_OCTAVE = 4

ValueFunction = Callable[..., Any]
"""Maps rows of p-values padded with NaN, the same rows of each side column, and then pytrees with
an entry per row, to an array like the first.

It is given NumPy arrays on the host, where NumPy sorts faster than XLA, and JAX arrays otherwise.
"""


def padded_call(
    compiled: Callable[..., Any], table: np.ndarray, *per_row: np.ndarray
) -> np.ndarray:
    """Call JAX code from a `ValueFunction` on the host, in one of a few shapes."""
    rows, length = table.shape
    width = padded_width(length, 1)
    height = 1 if rows * width < SPAN // 8 else max(SPAN // width, 1)
    parts = []
    for top in range(0, rows, height):
        some = slice(top, top + height)
        chunk = padded(table[some], height, width), *(padded(x[some], height) for x in per_row)
        with on_host():
            parts.append(np.asarray(compiled(*chunk))[:, :length])
    return np.concatenate(parts)[:rows]


def _chosen(per_row: list[Any], rows: np.ndarray) -> list[Any]:
    return jax.tree.map(lambda array: array[rows], per_row)


def _on_host(function: ValueFunction, rows: Rows, per_row: list[Any]) -> np.ndarray:
    def results(chosen: np.ndarray) -> np.ndarray:
        p, *side = (x.table(chosen, int(lengths[chosen[-1]])) for x in (rows, *rows.side))
        with np.errstate(all="ignore"):
            return function(rows.scale.to_p(p), *side, *_chosen(per_row, chosen))

    lengths = rows.lengths
    if len(rows) == 1 and rows.size:
        return results(np.zeros(1, int))[0].astype(rows.dtype, copy=False)
    starts, flat = np.cumsum(lengths) - lengths, aligned_empty((rows.size,), rows.dtype)

    def run(chosen: np.ndarray) -> None:
        table = results(chosen)
        if isinstance(rows, Dense):
            flat[starts[chosen[0]] :][: table.size] = table.reshape(-1)
        else:
            spans = zip(starts[chosen].tolist(), lengths[chosen].tolist(), table, strict=True)
            for start, length, values in spans:
                flat[start : start + length] = values[:length]

    chunks = []
    for members in rows.by_length(_LENGTHS_PER_OCTAVE):
        members = members[lengths[members].argsort(kind="stable")]  # spares padding
        if len(members := members[lengths[members] > 0]):
            step = max(SPAN // padded_width(int(lengths[members[-1]]), 1), 1)
            chunks += [members[i : i + step] for i in range(0, len(members), step)]
    for_each(run, chunks)
    return flat


def _on_tables(
    function: ValueFunction, by_callback: bool, scale: Scale, p: jax.Array, *others: Any
) -> jax.Array:
    leaves, structure = jax.tree.flatten((traced.as_p_values(p, scale), *others))

    def of_leaves(*leaves: Any) -> Any:
        return function(*jax.tree.unflatten(structure, leaves))

    run = partial(callbacks.call_on_any_device, of_leaves) if by_callback else of_leaves
    return traced.with_any_sharding(run, *leaves).astype(p.dtype)


def _traced(function: ValueFunction, by_callback: bool, rows: Rows, per_row: list[Any]) -> Any:
    run = partial(call_compiled, _on_tables, function, by_callback, rows.scale)
    columns = (rows, *rows.side)
    if isinstance(rows, Dense):
        tables = [jnp.moveaxis(as_traceable(x.arrays[0]), rows.axis, -1) for x in columns]
        shaped = jax.tree.map(lambda x: x.reshape(rows.shape + x.shape[1:]), per_row)
        return run(*tables, *shaped) if rows.size else tables[0]
    assert isinstance(rows, Uneven)
    flat = rows.end_to_end()
    for parts in zip(*map(traced.padded_tables, columns), strict=True):  # type: ignore[arg-type]
        chosen, index, table = parts[0]
        if table.size:
            result = run(*(part[2] for part in parts), *_chosen(per_row, chosen))
            flat = flat.at[index].set(result, mode="drop")
    return flat


def map_values(
    function: ValueFunction, rows: Rows, *per_dataset: Any, by_callback: bool = False
) -> Any:
    """Apply `function` to every data set. The arrays of `per_dataset` lead with the batch shape.

    With `by_callback`, even traced code runs it in NumPy on a CPU. It must then not call XLA, and
    take just a number per data set from each of those arrays.
    """
    per_row = jax.tree.map(rows.per_row, list(per_dataset))
    if is_traced(per_row) or not all(map(runs_on_host, (rows, *rows.side))):
        return rows.in_input_form(_traced(function, by_callback, rows, per_row))
    result = rows.in_input_form(_on_host(function, rows, jax.tree.map(np.asarray, per_row)))
    return like_input(result, rows.arrays) if rows.is_jax else result
