"""Compute a number for each p-value, and give the results the form of the input."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from pi0jax._engine import traced
from pi0jax._kernels import callbacks
from pi0jax._engine.cpu import on_host, padded_width
from pi0jax._engine.dispatch import like_input, runs_on_host
from pi0jax._kernels.host_sort import SPAN
from pi0jax._inputs.arrays import as_traceable
from pi0jax._inputs.buffers import aligned_empty
from pi0jax._inputs.rows import Dense, Rows, Uneven
from pi0jax._math.numerics import is_traced, stable_numerics
from pi0jax._kernels.threads import for_each

_LENGTHS_PER_OCTAVE = 4

ValueFunction = Callable[..., Any]
"""Maps rows padded with NaN, and pytrees with an entry per row, to an array like the first.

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
        chosen = np.minimum(np.arange(top, top + height), rows - 1)
        padded = aligned_empty((height, width), table.dtype)
        padded[:, :length], padded[:, length:] = table[chosen], np.nan
        with on_host():
            result = compiled(padded, *(x[chosen] for x in per_row))
        parts.append(np.asarray(result)[:, :length])
    return np.concatenate(parts)[:rows]


def _chosen(per_row: list[Any], rows: np.ndarray) -> list[Any]:
    return jax.tree.map(lambda array: array[rows], per_row)


def _on_host(function: ValueFunction, rows: Rows, per_row: list[np.ndarray]) -> np.ndarray:
    def results(chosen: np.ndarray) -> np.ndarray:
        table = rows.table(chosen, int(lengths[chosen[-1]]))
        with np.errstate(all="ignore"):
            return function(table, *_chosen(per_row, chosen))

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


def _traced(
    function: ValueFunction, by_callback: bool, rows: Rows, per_row: list[Any]
) -> jax.Array:
    run = partial(_compiled, function, by_callback)
    if isinstance(rows, Dense):
        values = jnp.moveaxis(as_traceable(rows.arrays[0]), rows.axis, -1)
        shaped = jax.tree.map(lambda x: jnp.reshape(x, rows.shape + x.shape[1:]), per_row)
        return run(values, *shaped) if values.size else values
    assert isinstance(rows, Uneven)
    flat = rows.end_to_end()
    for chosen, index, table in traced.padded_tables(rows):
        if table.size:
            result = run(table, *_chosen(per_row, chosen))
            flat = flat.at[index].set(result, mode="drop")
    return flat


@partial(jax.jit, static_argnums=(0, 1))
def _compiled(function: ValueFunction, by_callback: bool, *arrays: jax.Array) -> jax.Array:
    leaves, structure = jax.tree.flatten(arrays)

    def of_leaves(*leaves: Any) -> Any:
        return function(*structure.unflatten(leaves))

    run = partial(callbacks.wholly, of_leaves) if by_callback else of_leaves
    with stable_numerics():
        return traced.with_any_sharding(run, *leaves).astype(leaves[0].dtype)


def map_values(
    function: ValueFunction, rows: Rows, *per_dataset: Any, by_callback: bool = False
) -> Any:
    """Apply `function` to every data set. `per_dataset` arrays lead with the batch shape.

    With `by_callback`, even traced code runs it in NumPy on a CPU. It must then not call XLA, and
    take just a number per data set from each array.
    """
    per_row = jax.tree.map(rows.per_row, list(per_dataset))
    if is_traced(per_row) or not runs_on_host(rows):
        return rows.in_input_form(_traced(function, by_callback, rows, per_row))
    result = rows.in_input_form(_on_host(function, rows, jax.tree.map(np.asarray, per_row)))
    return like_input(result, rows.arrays) if rows.is_jax else result
