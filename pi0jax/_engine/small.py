"""A few short data sets in host memory, counted and judged four at a time in one call to XLA.

At this size the call costs more than its arithmetic, and so does each array that goes in or out.
So one buffer goes in, and the bytes of a record for each come out.
"""

import itertools
import math
import threading
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from pi0jax._engine.chunks import FEW_ROWS, MOST_OF_FEW, padded_width
from pi0jax._engine.compiled import Program, Static, program
from pi0jax._engine.contexts import inline_device, on_host, refuse_after_fork
from pi0jax._engine.plan import Outcome, Plan, from_summary, plan_of_static
from pi0jax._inputs.buffers import aligned_empty
from pi0jax._inputs.rows import Rows
from pi0jax._inputs.scales import Scale
from pi0jax._kernels.counting import as_words, count_window
from pi0jax._kernels.lanes import SEGMENT
from pi0jax._summary.learner import sees_batch
from pi0jax._summary.sample import Needs

_SEGMENTS = (128, 16)  # at most so many steps, of so many each
_LONGEST = math.prod(_SEGMENTS) * SEGMENT
_MOST_READ = 2**16  # by a rule that needs the values, and so a program for each padded length
_MOST_NUMBERS = 64  # the rows' lengths and the plan's floats, as float64 after the values
_FLOAT = "a float from the buffer"
_MOST_VALUES = _LONGEST - FEW_ROWS * SEGMENT  # each row may end in a segment of its own


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class _Packed:
    """The arrays of a pytree, as the bytes of a record for each row."""

    content: jax.Array
    layout: tuple[Any, np.dtype] = field(metadata={"static": True})


@lru_cache(maxsize=16)
def _window(thread: int, dtype: np.dtype) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A thread's own buffer: as values, as words, and its end as numbers."""
    window = aligned_empty((_LONGEST + _MOST_NUMBERS * 8 // dtype.itemsize,), dtype)
    return window, as_words(window), window[_LONGEST:].view(np.float64)


def _run(blank: Plan, scale: Scale, width: int, words: jax.Array) -> _Packed:
    numbers = jax.lax.bitcast_convert_type(words[_LONGEST:].reshape(-1, 2), jnp.float64)
    places = itertools.count(FEW_ROWS)
    plan = jax.tree.map(lambda x: numbers[next(places)] if x == _FLOAT else x, blank)

    lengths = numbers[:FEW_ROWS].astype(jnp.int32)
    segments = (lengths + (SEGMENT - 1)) // SEGMENT
    before = np.tri(FEW_ROWS, k=-1, dtype=np.int32)
    starts, firsts = ((before * x).sum(1, dtype=jnp.int32) for x in (lengths, segments))
    numbered = jnp.arange(math.prod(_SEGMENTS), dtype=jnp.int32).reshape(_SEGMENTS)
    owners: Any = sum((numbered >= firsts[row]).astype(jnp.int32) for row in range(1, FEW_ROWS))
    tables = jnp.stack([starts, lengths, firsts]), owners, segments.sum(dtype=jnp.int32)
    counters, largest = count_window(scale.to_p, plan.binnings, words, *tables)
    values = words[:width].view(largest.dtype)[:, 0] if width else None
    outcome = jax.vmap(partial(from_summary, plan, values=values))(counters.astype(int), largest)
    leaves, structure = jax.tree.flatten(outcome)
    record = np.dtype([("", leaf.dtype, leaf.shape[1:]) for leaf in leaves])
    content = jnp.concatenate([leaf.reshape(FEW_ROWS, -1).view(jnp.uint8) for leaf in leaves], 1)
    return _Packed(content, (structure, record))


@lru_cache(maxsize=32)
def _prepared(
    rule: Static, scale: Scale, dtype: np.dtype, width: int
) -> tuple[Program, np.ndarray] | None:
    """The program, which may be called anywhere, and the floats that it takes."""
    plan = plan_of_static(rule)
    floats = Static.split(plan)[1]
    if sees_batch(plan.rule) or FEW_ROWS + len(floats) > _MOST_NUMBERS:
        return None
    blank = jax.tree.map(lambda x: _FLOAT if isinstance(x, np.ndarray) else x, plan)
    arguments = Static.split((blank, scale, width, _window(threading.get_ident(), dtype)[1]))
    with on_host():
        run = program(_run, *arguments, inline_device(), small=True)
    return run, np.array([0] * FEW_ROWS + floats, np.float64)


def _records(
    execute: Program, floats: np.ndarray, vectors: list[np.ndarray], dtype: np.dtype, width: int
) -> tuple[np.ndarray, Any]:
    """From one call: the bytes of a record for each vector, and their layout."""
    window, words, numbers = _window(threading.get_ident(), dtype)
    numbers[: len(floats)], end = floats, 0
    for row, vector in enumerate(vectors):
        window[end : end + len(vector)], numbers[row] = vector, len(vector)
        end += len(vector)
    window[end:width] = np.nan
    packed = execute(words)
    return np.asarray(packed.content)[: len(vectors)], packed.layout


def run(rule: Static, needs: Needs, rows: Rows) -> Outcome | None:
    """Scalars for a vector, or else an entry per row. None if the job is not of this kind."""
    if not 0 < len(rows) <= MOST_OF_FEW or rows.size > _MOST_VALUES or jax.config.jax_disable_jit:
        return None
    refuse_after_fork()
    if needs.values and rows.size > _MOST_READ:
        return None
    vectors, scale, width, at_once = list(map(rows.row, range(len(rows)))), rows.scale, 0, FEW_ROWS
    if needs.values:
        vectors = [scale.to_p(np.asarray(vector, rows.dtype)) for vector in vectors]
        vectors = list(map(np.sort, vectors)) if needs.sorted else vectors
        scale, width, at_once = Scale(), padded_width(max(map(len, vectors)), 0), 1
    if not (prepared := _prepared(rule, scale, rows.dtype, width)):
        return None
    content = bytearray()
    for top in range(0, len(vectors), at_once):
        part, (structure, record) = _records(
            *prepared, vectors[top : top + at_once], rows.dtype, width
        )
        content += part.data
    records = np.frombuffer(content, record)
    return structure.unflatten(
        [records[name].copy() for name in record.names] if rows.shape else records[0]
    )
