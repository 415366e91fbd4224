"""Run compiled code on the CPU's cores, eagerly and in float64, whatever surrounds the call."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache, partial, wraps
from typing import Any, TypeVar

import jax
import jax.extend
import numpy as np

from pi0jax._math.numerics import stable_numerics
from pi0jax._kernels.threads import in_parallel

_WORTH_A_COMPILATION = 2**16  # values
# Our threads each take whole blocks, which is faster than XLA splitting every loop among its own.
COMPILER_OPTIONS = {
    "xla_cpu_prefer_vector_width": 512,
    "xla_cpu_multi_thread_eigen": False,
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
}

T = TypeVar("T")


@cache
def host_device() -> Any:
    # Counting here is faster than sending the values to an accelerator.
    try:
        return jax.local_devices(backend="cpu")[0]
    except RuntimeError:  # JAX_PLATFORMS leaves the CPU out
        return jax.local_devices()[0]


@contextmanager
def on_host() -> Iterator[None]:
    """Leave any trace of the user's, and allow 64 bits, in this thread only."""
    with (
        jax.core.eval_context(),
        jax.enable_x64(True),
        jax.default_device(host_device()),
        jax.debug_nans(False),  # NaN is the padding
    ):
        yield


def _under_trace() -> bool:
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
            if given_jax or _under_trace():
                return function(*args, **kwargs)
            with on_host():
                return jax.tree.map(lambda x: np.array(x)[()], function(*args, **kwargs))

    return call


def cpu_jit(function: Callable[..., Any], *, optimized: bool = True, **options: Any) -> Any:
    """`jax.jit` for calls under `on_host`. Unless optimized, it compiles in half the time."""

    @wraps(function)
    def traced(*args: Any) -> Any:
        with stable_numerics():
            return function(*args)

    effort = {} if optimized else {"xla_backend_optimization_level": 0}
    return jax.jit(traced, compiler_options=COMPILER_OPTIONS | effort, **options)


def padded_width(length: int, rows: int) -> int:
    """A power of two, to spare compilations; or a finer step where the waste would cost more."""
    step = 1 << max(length - 1, 255).bit_length()
    if length * rows >= _WORTH_A_COMPILATION:
        step //= 16
    return max(-(-length // step), 1) * step


def run_all(tasks: Iterable[Callable[[], T]]) -> Iterator[T]:
    """The results of the tasks, in order, each run under `on_host`."""

    def run(task: Callable[[], T]) -> T:
        with on_host():
            return task()

    return in_parallel(partial(run, task) for task in tasks)
