"""One short data set in host memory, counted and estimated in a single call to XLA.

At this size the call costs more than its arithmetic, and so does each array that goes in or out.
So one buffer goes in, and the bytes of one record come out.
"""

import threading
from functools import lru_cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from pi0jax._engine.chunks import Skeleton, worth_optimizing
from pi0jax._engine.finish import Answer, answer_from_summary
from pi0jax._engine.low_latency import compile_for
from pi0jax._engine.validation import raise_if_invalid
from pi0jax._estimators.base import Estimator
from pi0jax._flags import Flag
from pi0jax._inputs.buffers import aligned_empty
from pi0jax._inputs.rows import Rows
from pi0jax._kernels.counting import as_words, count_window
from pi0jax._kernels.lanes import SEGMENT

_STEP = 16 * SEGMENT
_LONGEST = 128 * _STEP
# Before JAX 0.12, the products of a lone row round differently from those of a small batch.
_ROWS = 2 if jax.__version_info__ < (0, 12) else 1


class _Program(NamedTuple):
    run: Any
    structure: Any  # of the answer
    record: Any  # a dtype with a field for each of its arrays


@lru_cache(maxsize=16)
def _window(thread: int, dtype: np.dtype) -> tuple[np.ndarray, np.ndarray]:
    """A thread's own buffer, as values and as words. The last word holds the number of values."""
    window = aligned_empty((_LONGEST + 1,), dtype)
    return window, as_words(window)


def _answer(estimator: Estimator, level: float, words: jax.Array) -> Answer:
    length, bins = words[-1, 0].astype(jnp.int32), estimator.needs.extra_bins

    def table_at(step: jax.Array) -> jax.Array:
        starts = step * _STEP + np.arange(0, _STEP, SEGMENT, dtype=np.int32)
        return jnp.stack([starts, jnp.clip(length - starts, 0, SEGMENT), 0 * starts])

    counters, largest = count_window(words, table_at, -(-length // _STEP), _ROWS, bins)
    answer = partial(answer_from_summary, estimator, level, bins)
    return jax.tree.map(lambda x: x[0], jax.vmap(answer)(counters.astype(int), largest))


@lru_cache(maxsize=256)
def _program(skeleton: Skeleton, level: float, dtype: np.dtype, optimized: bool) -> _Program | None:
    estimator, words = skeleton.filled([]), _window(threading.get_ident(), dtype)[1]
    if estimator.needs.values:
        return None
    layout: list[Any] = []

    def packed(words: jax.Array) -> jax.Array:
        leaves, structure = jax.tree.flatten(_answer(estimator, level, words))
        layout[:] = structure, np.dtype([("", leaf.dtype, leaf.shape) for leaf in leaves])
        return jnp.concatenate([leaf.ravel().view(jnp.uint8) for leaf in leaves])

    return _Program(compile_for(packed, words, optimized), *layout)


def estimate(rows: Rows, estimator: Estimator, level: float, raising: bool) -> Answer | None:
    """The answer in the batch shape, or None if the job is not of this kind."""
    if len(rows) != 1 or rows.size > _LONGEST or jax.config.jax_disable_jit:  # type: ignore[attr-defined]
        return None
    skeleton, weights = Skeleton.split(estimator)
    if weights or not (
        program := _program(skeleton, level, rows.dtype, worth_optimizing(estimator))
    ):
        return None
    values, (window, words) = rows.row(0), _window(threading.get_ident(), rows.dtype)
    window[: len(values)], words[-1, 0] = values, len(values)
    record = np.ndarray(rows.shape, program.record, np.asarray(program.run(words)))
    answer = program.structure.unflatten([record[name].copy()[()] for name in program.record.names])
    if raising and answer.flags.item() == Flag.INVALID:
        raise_if_invalid(rows, np.ones(1, bool))
    return answer
