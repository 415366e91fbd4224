"""Count whole numbers in each row, in NumPy and JAX alike."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from pi0jax._math.numerics import AnyArray, scatter_by_row

_AT_ONCE = 2**22  # `bincount` copies its input to 64 bits


def _scattered(size: int, places: jax.Array, weights: jax.Array) -> jax.Array:
    return jnp.zeros(size, weights.dtype).at[places].add(weights, mode="promise_in_bounds")


def tally(places: AnyArray, size: int, weights: AnyArray | None = None) -> AnyArray:
    """How often each row of `places` holds each number below `size`, or with what weight."""
    if not isinstance(places, np.ndarray):
        scattered = partial(_scattered, size)
        if weights is None:  # `scatter_by_row` has no reverse derivative
            scattered, weights = partial(scatter_by_row, scattered), jnp.ones_like(places)
        return jnp.vectorize(scattered, signature="(n),(n)->(k)")(places, weights)
    starts = np.arange(len(places))[:, None] * size
    total = np.zeros(len(places) * size)
    for left in range(0, places.shape[1], _AT_ONCE):
        span = np.s_[:, left : left + _AT_ONCE]
        part = None if weights is None else weights[span].ravel()
        total += np.bincount((places[span] + starts).ravel(), part, len(total))
    return total.reshape(-1, size)
