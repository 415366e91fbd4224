"""Cut host arrays into chunks, and pad those to a few shapes, so that few programs serve all."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import numpy as np

from pi0jax._engine.compiled import call_compiled
from pi0jax._engine.contexts import run_all
from pi0jax._inputs.buffers import aligned_empty

_WORTH_A_COMPILATION = 2**16  # values
_WORKSPACE_PER_CALL = 2**21
_CHEAP_WORKSPACE = 2**12  # a step of such rows costs less than a second call
FEW_ROWS, _MANY_ROWS = 4, 1024  # in a call; the first take hardly longer than one
MOST_OF_FEW = 8 * FEW_ROWS
_ROWS_PER_STEP = 128  # whose temporaries stay in the cache


def padded_width(length: int, rows: int) -> int:
    """A power of two, to spare compilations; or a finer step where the waste would cost more."""
    step = 1 << max(length - 1, 255).bit_length()
    if length * rows >= _WORTH_A_COMPILATION:
        step //= 16
    return max(-(-length // step), 1) * step


def chunk_height(rows: int, workspace: int) -> int:
    """The last bit of a result can depend on it, so `small` uses the same for as few rows."""
    if rows <= MOST_OF_FEW:
        height = FEW_ROWS
    elif workspace <= _CHEAP_WORKSPACE and rows <= _ROWS_PER_STEP:
        height = _ROWS_PER_STEP
    else:
        height = _MANY_ROWS
    height = min(height, max(_WORKSPACE_PER_CALL // workspace, 1))
    return height - height % _ROWS_PER_STEP or height


def padded(array: np.ndarray, *shape: int) -> np.ndarray:
    """The array with its first axes grown to `shape`: by NaN within a row, and by rows of 0."""
    if array.shape[: len(shape)] == shape:
        return array
    result = aligned_empty(shape + array.shape[len(shape) :], array.dtype)
    result[tuple(map(slice, array.shape))], result[len(array) :] = array, 0
    if len(shape) > 1:
        result[: len(array), array.shape[1] :] = np.nan
    return result


def concatenate(parts: Sequence[Any]) -> Any:
    """Join pytrees of NumPy arrays along their first axis."""
    if len(parts) == 1:
        return parts[0]
    return jax.tree.map(lambda *leaves: np.concatenate(leaves), *parts)


def narrowed(counters: np.ndarray) -> np.ndarray:
    """Counts in the narrowest unsigned type that holds them. `run_chunk` widens them again."""
    return counters.astype(np.min_scalar_type(int(counters.max(initial=0))), copy=False)


def _each_row(function: Callable[..., Any], shared: Any, *arrays: jax.Array) -> Any:
    if len(arrays[0]) <= _ROWS_PER_STEP:
        return jax.vmap(partial(function, shared))(*arrays)
    return jax.lax.map(lambda row: function(shared, *row), arrays, batch_size=_ROWS_PER_STEP)


def run_chunk(
    function: Callable[..., Any], shared: Any, height: int, arrays: Sequence[np.ndarray]
) -> Any:
    """`function(shared, *row)` for at most `height` rows. To be called under `on_host`."""
    widened = (x.astype(np.int64) if x.dtype.kind == "u" else x for x in arrays)
    result = call_compiled(_each_row, function, shared, *(padded(x, height) for x in widened))
    return jax.tree.map(lambda x: np.array(x)[: len(arrays[0])], result)


def map_rows(
    function: Callable[..., Any], shared: Any, arrays: Sequence[np.ndarray], workspace: int
) -> Any:
    """`function(shared, *row)` for each row of the arrays, on all cores."""
    count = len(arrays[0])
    height = chunk_height(count, workspace)
    chunks = ([x[top : top + height] for x in arrays] for top in range(0, max(count, 1), height))
    tasks = (partial(run_chunk, function, shared, height, chunk) for chunk in chunks)
    return concatenate(list(run_all(tasks)))
