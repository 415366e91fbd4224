"""Sort traced rows. On the CPU, NumPy does it many times faster than XLA."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.experimental.buffer_callback import buffer_callback
from jaxtyping import Array, Float, Int

from pi0jax._numerics import on_local_cpu


def _by_numpy(function: Any, dtype: Any, values: Array) -> Array:
    # `pure_callback` copies its input on XLA's threads, and deadlocks if callbacks hold them all.
    def run(context: Any, result: Any, rows: Any) -> None:
        np.asarray(result)[...] = function(np.asarray(rows), axis=-1)

    shape = jax.ShapeDtypeStruct(values.shape, dtype)
    return buffer_callback(run, shape, vmap_method="expand_dims")(values)


def _on_any_device(by_numpy: Any, by_xla: Any, dtype: Any, values: Array) -> Array:
    if values.size == 0:
        return by_xla(values).astype(dtype)
    return on_local_cpu(
        partial(_by_numpy, by_numpy, dtype),
        lambda x: by_xla(x).astype(dtype),
        lax.stop_gradient(values),
    )


def sort(values: Float[Array, "*rows n"]) -> Float[Array, "*rows n"]:
    """Each row in rising order with NaN last, without a gradient."""
    return _on_any_device(np.sort, partial(jnp.sort, stable=False), values.dtype, values)


def argsort(values: Float[Array, "*rows n"]) -> Int[Array, "*rows n"]:
    return _on_any_device(np.argsort, jnp.argsort, np.int32, values)
