"""Compute a number for each p-value, and give the results the form of the input."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from pi0jax._driver import traced
from pi0jax._driver.cpu import padded_width, run_all
from pi0jax._driver.dispatch import like_input, runs_on_host
from pi0jax._inputs.arrays import as_traceable
from pi0jax._inputs.buffers import aligned_empty
from pi0jax._inputs.rows import Dense, Rows, Uneven
from pi0jax._numerics import is_traced, stable_numerics

_VALUES_PER_TASK = 2**17
_LENGTHS_PER_OCTAVE = 4

ValueFunction = Callable[..., Any]
"""Maps rows padded with NaN, and arrays with an entry per row, to an array like the first.

It is given NumPy arrays on the host, where NumPy sorts faster than XLA, and JAX arrays otherwise.
"""


def padded_call(
    compiled: Callable[..., Any], table: np.ndarray, *per_row: np.ndarray
) -> np.ndarray:
    """Call JAX code from a `ValueFunction` on the host, in one of a few shapes."""
    rows, length = table.shape
    width = padded_width(length, 1)
    height = 1 if rows * width < _VALUES_PER_TASK // 8 else max(_VALUES_PER_TASK // width, 1)
    parts = []
    for top in range(0, rows, height):
        chosen = np.minimum(np.arange(top, top + height), rows - 1)
        padded = aligned_empty((height, width), table.dtype)
        padded[:, :length], padded[:, length:] = table[chosen], np.nan
        parts.append(np.asarray(compiled(padded, *(x[chosen] for x in per_row)))[:, :length])
    return np.concatenate(parts)[:rows]


def _on_host(function: ValueFunction, rows: Rows, per_row: list[np.ndarray]) -> np.ndarray:
    lengths = rows.lengths
    starts = np.cumsum(lengths) - lengths
    flat = np.empty(lengths.sum(), rows.dtype)

    def run(chosen: np.ndarray) -> None:
        width = int(lengths[chosen].max())
        with np.errstate(all="ignore"):
            result = function(rows.table(chosen, width), *(array[chosen] for array in per_row))
        if isinstance(rows, Dense):
            flat[starts[chosen[0]] :][: result.size] = result.reshape(-1)
        else:
            for row, values in zip(chosen.tolist(), result, strict=True):
                flat[starts[row] :][: lengths[row]] = values[: lengths[row]]

    tasks = []
    for members in rows.by_length(_LENGTHS_PER_OCTAVE):
        if longest := int(lengths[members].max()):
            step = max(_VALUES_PER_TASK // padded_width(longest, 1), 1)
            tasks += [partial(run, members[i : i + step]) for i in range(0, len(members), step)]
    list(run_all(tasks))
    return flat


def _traced(function: ValueFunction, rows: Rows, per_row: list[Any]) -> jax.Array:
    if isinstance(rows, Dense):
        values = jnp.moveaxis(as_traceable(rows.arrays[0]), rows.axis, -1)
        shaped = [jnp.reshape(array, rows.shape + array.shape[1:]) for array in per_row]
        return _compiled(function, values, *shaped) if values.size else values
    assert isinstance(rows, Uneven)
    flat = rows.end_to_end()
    for chosen, index, table in traced.padded_tables(rows):
        if table.size:
            result = _compiled(function, table, *(array[chosen] for array in per_row))
            flat = flat.at[index].set(result, mode="drop")
    return flat


@partial(jax.jit, static_argnums=0)
def _compiled(function: ValueFunction, *arrays: jax.Array) -> jax.Array:
    with stable_numerics():
        return traced.with_any_sharding(function, *arrays).astype(arrays[0].dtype)


def map_values(function: ValueFunction, rows: Rows, *per_dataset: Any) -> Any:
    """Apply `function` to every data set. `per_dataset` arrays lead with the batch shape."""
    per_row = list(map(rows.per_row, per_dataset))
    if is_traced(per_row) or not runs_on_host(rows):
        return rows.in_input_form(_traced(function, rows, per_row))
    result = rows.in_input_form(_on_host(function, rows, [np.asarray(array) for array in per_row]))
    return like_input(result, rows.arrays) if rows.is_jax else result
