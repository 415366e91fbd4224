"""The one place that compiles.

The arrays among a function's arguments are the arguments of its program. All other leaves are
static. A program is looked for in memory, then on disk, and only then compiled.
"""

import re
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

from pi0jax._engine import cache, effort, identity, internals
from pi0jax._engine.contexts import refuse_after_fork, under_trace
from pi0jax._kernels import mosaic
from pi0jax._math.numerics import stable_numerics

# A program holds up to 500 memory mappings, and Linux allows a process 65,530.
_MOST_IN_MEMORY = 64
# Our threads each take whole blocks, which is faster than XLA splitting every loop among its own.
_CPU_OPTIONS = {
    "xla_cpu_prefer_vector_width": 512,
    "xla_cpu_multi_thread_eigen": False,
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
    "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",  # wakes no other thread
}
_GPU_OPTIONS = {
    "xla_gpu_autotune_level": 0,  # timing rival kernels takes most of a first call
    "xla_gpu_enable_triton_gemm": False,
    "xla_disable_hlo_passes": "triton-softmax-rewriter",  # doubles the time to compile
    "xla_gpu_exclude_nondeterministic_ops": True,
}
_SMALL = 2**14  # values
# These call code that is set up only while a program is lowered, so a stored one would crash.
_OUTSIDE_CALL = re.compile(r"custom_call @(?!mhlo\.|Sharding\b|mosaic_gpu)")

type Program = Callable[..., Any]
_ARRAYS = (np.ndarray, np.generic, jax.Array)


class Static(NamedTuple):
    """A pytree without its arrays. Each other leaf is kept with its type, as 1 == 1.0 == True."""

    structure: Any
    leaves: tuple[tuple[type, Hashable] | None, ...]

    @classmethod
    def split(cls, tree: Any) -> tuple[Static, list[Any]]:
        leaves, structure = jax.tree.flatten(tree)
        others = tuple(None if isinstance(x, _ARRAYS) else (type(x), x) for x in leaves)
        return cls(structure, others), [x for x in leaves if isinstance(x, _ARRAYS)]

    def filled(self, arrays: Sequence[Any]) -> Any:
        given = iter(arrays)
        return self.structure.unflatten([next(given) if x is None else x[1] for x in self.leaves])


class _Slot:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.program: Program | None = None


_slots: OrderedDict[Hashable, _Slot] = OrderedDict()
_slots_lock = threading.Lock()


def _remembered(key: Hashable, make: Callable[[], Program]) -> Program:
    """Threads that need the same program wait for the first of them to make it."""
    refuse_after_fork()
    with _slots_lock:
        slot = _slots.pop(key, None) or _Slot()
        _slots[key] = slot
        if len(_slots) > _MOST_IN_MEMORY:
            _slots.popitem(last=False)
    with slot.lock:
        slot.program = slot.program or make()
        return slot.program


def _options(platform: str, small: bool) -> dict[str, Any]:
    if platform != "cpu":
        return _GPU_OPTIONS if platform == "gpu" else {}
    return _CPU_OPTIONS | (
        {"xla_backend_optimization_level": 0} if small and effort.hurried else {}
    )


def _jitted(function: Program, static: Static, options: dict[str, Any]) -> Any:
    def traced(*arrays: jax.Array) -> Any:
        with stable_numerics(on_cpu=_CPU_OPTIONS.items() <= options.items()):
            return function(*static.filled(arrays))

    traced.__name__ = function.__name__
    return jax.jit(traced, compiler_options=options or None)


def _executable(
    function: Program, static: Static, arrays: list[Any], device: Any, small: bool
) -> Program:
    key, options = None, _options(device.platform, small)
    with suppress(identity.ForeignError):
        key = identity.spelled_out((function, static.filled(arrays), list(options.items())))
        key += identity.environment(device)
    if device.platform == "gpu":
        mosaic.prepare()
    if key and (stored := cache.load(key, device)):
        return stored
    with internals.embedding_constants(), jax.default_device(device):
        lowered = _jitted(function, static, options).lower(*arrays)
        executable = lowered.compile()
    if key and not _OUTSIDE_CALL.search(lowered.as_text()):
        cache.save(key, executable)
    return executable


def _lone_device(static: Static, arrays: list[Any]) -> Any:
    """Where a call will run, or None if JAX must work that out."""
    if not jax.sharding.get_abstract_mesh().empty or jax.config.jax_disable_jit:
        return None
    if any(leaf and leaf[0] is jax.sharding.Mesh for leaf in static.leaves):
        return None
    shardings = {x.sharding for x in arrays if isinstance(x, jax.Array)}
    if not shardings:
        device = jax.config.jax_default_device
        return device if isinstance(device, jax.Device) else jax.local_devices(backend=device)[0]
    sharding, *others = shardings
    device, *more = sharding.device_set
    return None if others or more or getattr(sharding, "spec", None) else device


def program(
    function: Program, static: Static, arrays: list[Any], device: Any, *, small: bool
) -> Program:
    """The function as an executable for this device, which takes arrays like these."""
    types = tuple((x.shape, x.dtype, getattr(x, "weak_type", False)) for x in arrays)
    settings = jax.config.jax_enable_x64, jax.config.jax_threefry_partitionable
    make = partial(_executable, function, static, arrays, device, small)
    return _remembered((function, static, types, device, settings, small and effort.hurried), make)


def call_compiled(function: Program, *arguments: Any, work: int | None = None) -> Any:
    """`function(*arguments)`, compiled. Under a transformation, it joins the caller's program.

    `work` is how many values it reads, where the size of its arrays does not tell.
    """
    static, arrays = Static.split(arguments)
    # JAX remembers the width that it first gave a NumPy object, even after x64 is switched.
    arrays = [x[...] if isinstance(x, np.ndarray | np.generic) else x for x in arrays]
    if under_trace() or any(isinstance(x, jax.core.Tracer) for x in arrays):
        return _remembered((function, static), partial(_jitted, function, static, {}))(*arrays)
    if device := _lone_device(static, arrays):
        small = (max((x.size for x in arrays), default=0) if work is None else work) <= _SMALL
        return program(function, static, arrays, device, small=small)(*arrays)
    key = (function, static, tuple((x.shape, x.dtype) for x in arrays))
    options = _options(jax.default_backend(), small=False)
    return _remembered(key, partial(_jitted, function, static, options))(*arrays)
