"""Count whole numbers in each row, in NumPy and JAX alike."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from pi0jax._kernels.bins import count_indices
from pi0jax._math.numerics import AnyArray, scatter_by_row

_AT_ONCE = 2**22  # `bincount` copies its input to 64 bits
_MOST_PLACES_COMPARED = 256


def scattered(size: int, places: Int[Array, " n"], amounts: Array) -> Array:
    """Add each amount to its place. Places from `size` on are dropped."""
    totals = jnp.zeros(size, amounts.dtype)
    return totals.at[places].add(amounts, mode="drop", wrap_negative_indices=False)


def add_by_place(size: int, places: Int[Array, " n"], amounts: Array) -> Array:
    """`scattered`, without the atomic additions that a GPU would make in no fixed order."""

    def compared(places: Array, amounts: Array) -> Array:
        each_place = np.arange(size, dtype=np.int32)[:, None]
        return jnp.where(places[None] == each_place, amounts[None], 0).sum(-1)

    scatter = partial(scattered, size)
    if size > _MOST_PLACES_COMPARED:
        return scatter(places, amounts)
    return jax.lax.platform_dependent(places, amounts, cpu=scatter, default=compared)


def tally(places: AnyArray, size: int, weights: AnyArray | None = None) -> AnyArray:
    """How often each row of `places` holds each number below `size`, or with what weight."""
    if not isinstance(places, np.ndarray):
        if weights is None:  # `scatter_by_row` has no reverse derivative
            count = partial(scatter_by_row, partial(count_indices, size=size))
            return jnp.vectorize(count, signature="(n)->(k)")(places)
        return jnp.vectorize(partial(add_by_place, size), signature="(n),(n)->(k)")(places, weights)
    starts = np.arange(len(places))[:, None] * size
    total = np.zeros(len(places) * size)
    for left in range(0, places.shape[1], _AT_ONCE):
        span = np.s_[:, left : left + _AT_ONCE]
        part = None if weights is None else weights[span].ravel()
        total += np.bincount((places[span] + starts).ravel(), part, len(total))
    return total.reshape(-1, size)
