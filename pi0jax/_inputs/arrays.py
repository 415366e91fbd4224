"""Turn array-like input into arrays, without copying large ones."""

from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from pi0jax._inputs import frames


def as_array(values: Any, what: str = "p-values") -> Any:
    """A NumPy or JAX array of real numbers, with NaN for None and for masked entries."""
    if type(values) is np.ndarray and values.dtype.kind == "f":
        return values
    if frames.is_series(values):
        values = frames.series_values(values)
    if isinstance(values, list | tuple) and any(isinstance(v, jax.Array) for v in values[:1]):
        values = jnp.asarray(values)
    if not isinstance(values, jax.Array):
        values = np.asanyarray(values)
        if values.dtype == object:
            values = _from_objects(values, what)
    dtype = values.dtype
    if not (jnp.issubdtype(dtype, jnp.floating) or dtype.kind in "iub"):
        kind = "text" if dtype.kind in "UST" else dtype
        raise TypeError(f"{what} must be real numbers, got {kind}")
    if isinstance(values, np.ma.MaskedArray):
        values = np.ma.filled(values.astype(working_dtype(dtype)), np.nan)
    return values if isinstance(values, jax.Array) else np.asarray(values)


def _from_objects(values: np.ndarray, what: str) -> np.ndarray:
    try:
        return values.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise TypeError(f"{what} must be real numbers: {error}") from None


@cache
def working_dtype(dtype: np.dtype) -> np.dtype:
    """float32 for floats that fit in it, and float64 for all else."""
    narrow = jnp.issubdtype(dtype, jnp.floating) and dtype.itemsize <= 4
    return np.dtype(np.float32 if narrow else np.float64)


def as_traceable(values: Any) -> jax.Array:
    """A JAX array in the working dtype, as far as JAX's x64 setting allows."""
    return jnp.asarray(values, jax.dtypes.canonicalize_dtype(working_dtype(values.dtype)))
