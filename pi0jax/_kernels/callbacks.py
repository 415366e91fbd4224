"""Hand traced rows to NumPy when compiled for a CPU, where it sorts many times faster than XLA."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.experimental.buffer_callback import buffer_callback
from jaxtyping import Array, Float, Int

from pi0jax._kernels import host_sort
from pi0jax._kernels.threads import for_each
from pi0jax._math.numerics import on_local_cpu, stable_numerics


def _by_numpy(function: Callable[..., np.ndarray], dtype: Any, *arrays: Array) -> Array:
    tables = [x.ndim == arrays[0].ndim for x in arrays[1:]]

    # `pure_callback` copies its input on XLA's threads, and deadlocks if callbacks hold them all.
    def run(context: Any, *buffers: Any) -> None:
        out, table = (np.asarray(x).reshape(-1, x.shape[-1]) for x in buffers[:2])
        # A side column is a table like the first. Any other array has a number per row.
        shapes = (table.shape if is_table else -1 for is_table in tables)
        inputs = [
            table,
            *(np.asarray(x).reshape(s) for x, s in zip(buffers[2:], shapes, strict=True)),
        ]
        height = max(host_sort.SPAN // table.shape[1], 1)

        def fill(top: int) -> None:
            with np.errstate(all="ignore"):
                out[top : top + height] = function(*(x[top : top + height] for x in inputs))

        for_each(fill, range(0, len(table), height))

    shape = jax.ShapeDtypeStruct(arrays[0].shape, dtype)
    return buffer_callback(run, shape, vmap_method="broadcast_all")(*arrays)


def _varying(function: Callable[..., Array], *arrays: Array) -> Array:
    """Tell `shard_map` that the result varies as the inputs do. Callbacks and sorts forget to."""
    result = function(*arrays)
    own, *given = (jax.typeof(x).manual_axis_type.varying for x in (result, *arrays))
    return lax.pcast(result, tuple(frozenset().union(*given) - own), to="varying")


def _on_any_device(by_numpy: Any, by_xla: Any, dtype: Any, *arrays: Array) -> Array:
    """The functions take rows, then a number for each row, and return a number for each value."""
    if arrays[0].size == 0:
        return by_xla(*arrays).astype(dtype)
    return on_local_cpu(
        partial(_varying, partial(_by_numpy, by_numpy, dtype)),
        partial(_varying, lambda *arrays: by_xla(*arrays).astype(dtype)),
        *lax.stop_gradient(arrays),
    )


def sort(values: Float[Array, "*rows n"]) -> Float[Array, "*rows n"]:
    """Each row in rising order with NaN last, without a gradient."""
    return _on_any_device(np.sort, partial(jnp.sort, stable=False), values.dtype, values)


def argsort(values: Float[Array, "*rows n"]) -> Int[Array, "*rows n"]:
    def in_own_row(table: np.ndarray) -> np.ndarray:
        return host_sort.ranked(table)[1] - np.arange(0, table.size, table.shape[1])[:, None]

    return _on_any_device(in_own_row, jnp.argsort, np.int32, values)


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def call_on_any_device(function: Callable[..., Any], *arrays: Array) -> Array:
    """Call a function that works in NumPy and JAX alike. Its derivatives come from JAX."""
    return _on_any_device(function, function, arrays[0].dtype, *arrays)


@call_on_any_device.defjvp
def _call_on_any_device_jvp(function: Callable[..., Any], primals: Any, tangents: Any) -> Any:
    with stable_numerics():  # a rule is traced later, outside its caller
        return jax.jvp(function, primals, tangents)
