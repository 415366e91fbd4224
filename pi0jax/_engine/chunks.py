"""Cut host arrays into chunks, and pad those to a few shapes, so that few programs serve all."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from pi0jax._engine.compiled import call_compiled
from pi0jax._engine.contexts import run_all
from pi0jax._inputs.buffers import aligned_empty
from pi0jax._kernels.threads import core_count
from pi0jax._math.numerics import subroutine

_WORTH_A_COMPILATION = 2**16  # values
_WORKSPACE_PER_CALL = 2**21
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
    height = FEW_ROWS if rows <= MOST_OF_FEW else _MANY_ROWS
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


def _each_row(function: Callable[..., Any], shared: Any, used: Any, *arrays: jax.Array) -> Any:
    """Steps that would hold only padding are left out."""
    run, height = subroutine(jax.vmap(partial(function, shared))), len(arrays[0])
    if height <= _ROWS_PER_STEP:
        return run(*arrays)
    shape = (height // _ROWS_PER_STEP, _ROWS_PER_STEP)
    steps = [x.reshape(shape + x.shape[1:]) for x in arrays]

    def store(step: jax.Array, results: Any) -> Any:
        found = run(*(jax.lax.dynamic_index_in_dim(x, step, keepdims=False) for x in steps))
        put = partial(jax.lax.dynamic_update_index_in_dim, index=step, axis=0)
        return jax.tree.map(put, results, found)

    shapes = jax.eval_shape(run, *(x[0] for x in steps))
    blank = jax.tree.map(lambda x: jnp.zeros((shape[0], *x.shape), x.dtype), shapes)
    results = jax.lax.fori_loop(0, -(-used // _ROWS_PER_STEP), store, blank)
    return jax.tree.map(lambda x: x.reshape(height, *x.shape[2:]), results)


def run_chunk(
    function: Callable[..., Any], shared: Any, height: int, arrays: Sequence[np.ndarray]
) -> Any:
    """`function(shared, *row)` for at most `height` rows. To be called under `on_host`."""
    widened = (x.astype(np.int64) if x.dtype.kind == "u" else x for x in arrays)
    used, tall = len(arrays[0]), (padded(x, height) for x in widened)
    result = call_compiled(_each_row, function, shared, np.array(used), *tall)
    return jax.tree.map(lambda x: np.asarray(x)[:used].copy(), result)


def map_rows(
    function: Callable[..., Any], shared: Any, arrays: Sequence[np.ndarray], workspace: int
) -> Any:
    """`function(shared, *row)` for each row of the arrays, on all cores."""
    count = len(arrays[0])
    height = chunk_height(count, workspace)
    share = min(height, _ROWS_PER_STEP * max(-(-count // (_ROWS_PER_STEP * core_count())), 2))
    chunks = ([x[top : top + share] for x in arrays] for top in range(0, max(count, 1), share))
    tasks = (partial(run_chunk, function, shared, height, chunk) for chunk in chunks)
    return concatenate(list(run_all(tasks)))
