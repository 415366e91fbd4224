"""One short data set in host memory, counted and judged in a single call to XLA.

At this size the call costs more than its arithmetic, and so does each array that goes in or out.
So one buffer goes in, and the bytes of one record come out.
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

from pi0jax._engine.chunks import padded_width
from pi0jax._engine.compiled import Program, Static, program
from pi0jax._engine.contexts import inline_device, on_host, refuse_after_fork
from pi0jax._engine.plan import Outcome, Plan, from_summary
from pi0jax._inputs.buffers import aligned_empty
from pi0jax._inputs.rows import Rows
from pi0jax._inputs.scales import Scale
from pi0jax._kernels.counting import as_words, count_window
from pi0jax._kernels.lanes import SEGMENT
from pi0jax._summary.learner import sees_batch
from pi0jax._summary.rule import Rule
from pi0jax._summary.sample import Needs

_SEGMENTS = (128, 16)  # at most so many steps, of so many each
_LONGEST = math.prod(_SEGMENTS) * SEGMENT
_LONGEST_READ = 2**16  # by a rule that needs the values, and so a program for each padded length
_MOST_NUMBERS = 64  # the number of values and the plan's floats, as float64 after the values
_FLOAT = "a float from the buffer"
_ROWS = 2  # the products of a lone row round differently from those of a small batch


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class _Packed:
    """The arrays of a pytree, as the bytes of one record."""

    content: jax.Array
    layout: tuple[Any, np.dtype] = field(metadata={"static": True})


@lru_cache(maxsize=16)
def _window(thread: int, dtype: np.dtype) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A thread's own buffer: as values, as words, and its end as numbers."""
    window = aligned_empty((_LONGEST + _MOST_NUMBERS * 8 // dtype.itemsize,), dtype)
    return window, as_words(window), window[_LONGEST:].view(np.float64)


def _run(blank: Plan, scale: Scale, width: int, words: jax.Array) -> _Packed:
    numbers = jax.lax.bitcast_convert_type(words[_LONGEST:].reshape(-1, 2), jnp.float64)
    length = numbers[0].astype(jnp.int32)
    places = itertools.count(1)
    plan = jax.tree.map(lambda x: numbers[next(places)] if x == _FLOAT else x, blank)

    runs = jnp.zeros((3, _ROWS), jnp.int32).at[1, 0].set(length)
    owners, used = jnp.zeros(_SEGMENTS, jnp.int32), -(-length // SEGMENT)
    counters, largest = count_window(scale.to_p, plan.binnings, words, runs, owners, used)
    values = None
    if width:
        values = words[:width].view(largest.dtype)[:, 0]
    outcome = jax.vmap(partial(from_summary, plan, values=values))(counters.astype(int), largest)
    leaves, structure = jax.tree.flatten(jax.tree.map(lambda x: x[0], outcome))
    record = np.dtype([("", leaf.dtype, leaf.shape) for leaf in leaves])
    content = jnp.concatenate([leaf.ravel().view(jnp.uint8) for leaf in leaves])
    return _Packed(content, (structure, record))


@lru_cache(maxsize=32)
def _prepared(
    rule: Static, scale: Scale, dtype: np.dtype, width: int
) -> tuple[Program, np.ndarray] | None:
    """The program, which may be called anywhere, and the floats that it takes."""
    plan = Plan.of(rule.filled([]))
    floats = Static.split(plan)[1]
    if sees_batch(plan.rule) or len(floats) >= _MOST_NUMBERS:
        return None
    blank = jax.tree.map(lambda x: _FLOAT if isinstance(x, np.ndarray) else x, plan)
    arguments = Static.split((blank, scale, width, _window(threading.get_ident(), dtype)[1]))
    with on_host():
        run = program(_run, *arguments, inline_device(), small=True)
    return run, np.array([0, *floats], np.float64)


_latest: tuple[Any, ...] = (None,)


def _looked_at(rule: Rule) -> tuple[Static | None, Needs]:
    """The rule, unless it holds arrays, and its needs. A loop passes the same one every time."""
    global _latest
    if (latest := _latest)[0] is not rule:
        static, arrays = Static.split(rule)
        if arrays:
            return None, Needs()
        _latest = latest = rule, static, rule.needs
    return latest[1:]


def _unpacked(packed: _Packed, shape: tuple[int, ...]) -> Outcome:
    structure, dtype = packed.layout
    record = np.frombuffer(bytearray(np.asarray(packed.content).data), dtype).reshape(shape)
    return structure.unflatten(
        [record[name].copy() for name in dtype.names] if shape else record[()]
    )


def run(rule: Rule, rows: Rows) -> Outcome | None:
    """The outcome in the batch shape, or None if the job is not of this kind."""
    if len(rows) != 1 or rows.size > _LONGEST or jax.config.jax_disable_jit:  # type: ignore[attr-defined]
        return None
    refuse_after_fork()
    static, needs = _looked_at(rule)
    values, scale, width = rows.row(0), rows.scale, 0
    if static is None or (needs.values and len(values) > _LONGEST_READ):
        return None
    if needs.values:
        values, scale = scale.to_p(np.asarray(values, rows.dtype)), Scale()
        width = padded_width(len(values), 0)
    if not (prepared := _prepared(static, scale, rows.dtype, width)):
        return None
    execute, floats = prepared
    window, words, numbers = _window(threading.get_ident(), rows.dtype)
    window[: len(values)], numbers[: len(floats)], numbers[0] = values, floats, len(values)
    if needs.values:
        window[len(values) : width] = np.nan
    if needs.sorted:
        window[: len(values)].sort()
    return _unpacked(execute(words), rows.shape)
