"""Run code on the CPU's cores, eagerly and in float64, whatever surrounds the call."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache, partial, wraps
from typing import Any

import jax
import jax.extend
import numpy as np

from pi0jax._engine import internals
from pi0jax._kernels.threads import in_parallel
from pi0jax._math.numerics import stable_numerics

_lost_its_threads = False
_making_a_device = threading.Lock()


def _note_fork() -> None:
    global _lost_its_threads
    _lost_its_threads = internals.has_started() or host_device.cache_info().currsize > 0


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)


def refuse_after_fork() -> None:
    """A forked child has none of XLA's threads, and would wait for them forever."""
    if _lost_its_threads:
        raise RuntimeError(
            "pi0jax cannot run in a process that was forked after JAX had started. Use "
            'multiprocessing.get_context("spawn"), or pass all the data sets in one call.'
        )


@cache
def host_device() -> Any:
    # Counting here is faster than sending the values to an accelerator.
    try:
        return jax.local_devices(backend="cpu")[0]
    except RuntimeError:  # JAX_PLATFORMS leaves the CPU out
        return jax.local_devices()[0]


def inline_device() -> Any:
    """The CPU as a device that computes in the calling thread, for results that go to NumPy."""
    with _making_a_device:  # each thread would make its own, and compile everything again
        return internals.inline_device() or host_device()


@contextmanager
def on_host(inline: bool = False) -> Iterator[None]:
    """Leave any trace of the user's, and allow 64 bits, in this thread only."""
    refuse_after_fork()
    with (
        jax.core.eval_context(),
        jax.enable_x64(True),
        jax.default_device(inline_device() if inline else host_device()),
        jax.debug_nans(False),  # NaN is the padding
    ):
        yield


def under_trace() -> bool:
    with jax.core.eval_context():
        outside = jax.extend.core.get_opaque_trace_state()
    return jax.extend.core.get_opaque_trace_state() != outside


def in_input_precision(function: Callable[..., Any]) -> Callable[..., Any]:
    """Without JAX arrays among the arguments, compute in float64 and return NumPy."""

    @wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        given_jax = any(isinstance(x, jax.Array) for x in jax.tree.leaves((args, kwargs)))
        with stable_numerics():
            # A function argument may close over a tracer, which the leaves do not show.
            if given_jax or under_trace():
                return function(*args, **kwargs)
            with on_host():
                return jax.tree.map(lambda x: np.array(x)[()], function(*args, **kwargs))

    return call


def run_all[T](tasks: Iterable[Callable[[], T]]) -> Iterator[T]:
    """The results of the tasks, which must be NumPy's, in order. Each runs under `on_host`."""

    def run(task: Callable[[], T]) -> T:
        with on_host(inline=True):
            return task()

    return in_parallel(partial(run, task) for task in tasks)
