"""Sort traced rows. On the CPU, NumPy does it many times faster than XLA."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from pi0jax._numerics import on_local_cpu


def _by_numpy(function: Any, dtype: Any, values: Array) -> Array:
    # Callbacks run outside the caller's x64 setting, so 64-bit values travel as two halves.
    def run(bits: Any) -> np.ndarray:
        result = function(np.ascontiguousarray(bits).view(values.dtype), axis=-1).astype(
            dtype, copy=False
        )
        return result.view(np.uint32)

    words = np.dtype(dtype).itemsize // 4
    bits = lax.bitcast_convert_type(values, jnp.uint32).reshape(*values.shape[:-1], -1)
    shape = jax.ShapeDtypeStruct((*values.shape[:-1], values.shape[-1] * words), jnp.uint32)
    result = jax.pure_callback(run, shape, bits, vmap_method="expand_dims")
    return lax.bitcast_convert_type(result.reshape(values.shape + (2,) * (words - 1)), dtype)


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
