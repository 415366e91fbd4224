"""Share the blocks of a cell among all devices, of this process and of any others."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from pi0jax._engine.compiled import Static, call_compiled
from pi0jax._kernels.threads import thread_count
from pi0jax.simulate import _processes
from pi0jax.simulate._cell import run_block

BLOCKS_PER_CALL = 16
"""The most blocks that a device runs in one call."""

_NUMBERS_AT_ONCE = 2**28


def _run_blocks(mesh: Any, arguments: Any, first: jax.Array, count: jax.Array) -> Any:
    """Device d runs the blocks first + d, first + d + devices, ..., of `count` in all."""
    static, arrays = Static.split(arguments)

    def on_device(arrays: Any, first: jax.Array, count: jax.Array) -> Any:
        run: Any = partial(run_block, *static.filled(arrays))
        device = jax.lax.axis_index("devices")
        shapes = jax.eval_shape(run, first)
        results = jax.tree.map(lambda s: jnp.zeros((BLOCKS_PER_CALL, 1, *s.shape), s.dtype), shapes)

        def store(step: jax.Array, results: Any) -> Any:
            block = run(first + device + step * mesh.size)
            return jax.tree.map(lambda whole, part: whole.at[step, 0].set(part), results, block)

        return jax.lax.fori_loop(0, (count - device + mesh.size - 1) // mesh.size, store, results)

    spread = jax.P(None, "devices")
    call = jax.shard_map(on_device, mesh=mesh, in_specs=jax.P(), out_specs=spread, check_vma=False)
    return call(arrays, first, count)


def run_blocks(devices: list[Any], arguments: tuple[Any, ...], first: int, count: int) -> Any:
    """The results of `count` consecutive blocks, in order, as NumPy arrays on every process."""
    mesh = jax.sharding.Mesh(np.array(devices), ("devices",))
    results = call_compiled(_run_blocks, mesh, arguments, np.int64(first), np.int64(count))
    if jax.process_count() > 1:
        results = _processes.gathered(results, tiled=True)
    return jax.tree.map(lambda x: np.asarray(x).reshape(-1, *x.shape[2:])[:count], results)


def calls_at_once(devices: list[Any], numbers: int) -> int:
    """A lone CPU device runs each call on one core, so several are kept going if memory allows."""
    if len(devices) > 1 or devices[0].platform != "cpu":
        return 1
    return max(min(thread_count(), _NUMBERS_AT_ONCE // numbers), 1)
