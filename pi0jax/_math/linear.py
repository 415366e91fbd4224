"""Fixed selections and sums of a vector's entries.

Small ones run as matrix products. XLA does not vectorise gathers and running sums on the CPU, nor
the arithmetic that it fuses with them. Entries must be finite.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from pi0jax._math.numerics import ratio

_LARGEST_MATRIX = 2**16


def take(x: Float[Array, " n"], index: np.ndarray) -> Float[Array, " m"]:
    """`x[index]`."""
    positions = np.arange(len(x))
    if np.array_equal(index, positions):
        return x
    if len(x) * len(index) > _LARGEST_MATRIX:
        return x[index]
    return x @ (positions[:, None] == index).astype(x.dtype)


def add_by_owner(x: Float[Array, " n"], owners: np.ndarray, size: int) -> Float[Array, " size"]:
    """Add each entry to the slot that `owners` names, once for each row of `owners`."""
    owners = np.atleast_2d(owners)
    if len(x) * size > _LARGEST_MATRIX:
        return jax.ops.segment_sum(jnp.tile(x, len(owners)), owners.ravel(), size)
    return x @ (owners[..., None] == np.arange(size)).sum(0).astype(x.dtype)


def partial_sums(
    x: Float[Array, " n"], lengths: np.ndarray, row: np.ndarray, cut: np.ndarray, *, before: bool
) -> Float[Array, " m"]:
    """For rows that lie end to end in `x`, the sum of `row[i]` before, or from, entry `cut[i]`.

    No sum is a difference of two others, so a small one keeps its digits beside large entries.
    """
    starts = np.cumsum(lengths) - lengths
    if len(x) * len(row) <= _LARGEST_MATRIX:
        offset = np.arange(len(x))[:, None] - starts[row]
        low, high = (0, cut) if before else (cut, lengths[row])
        return x @ ((low <= offset) & (offset < high)).astype(x.dtype)
    offset = np.arange(lengths.max() + 1) - before
    inside = (offset >= 0) & (offset < lengths[:, None])
    table = jnp.append(x, jnp.zeros(1, x.dtype))[np.where(inside, starts[:, None] + offset, len(x))]
    return running_sum(table, reverse=not before)[row, cut]


def running_sum(x: Float[Array, "*batch n"], *, reverse: bool = False) -> Float[Array, "*batch n"]:
    """Cumulative sum along the last axis."""
    length = x.shape[-1]
    if 4 * length**2 > _LARGEST_MATRIX:
        return jax.lax.cumsum(x, x.ndim - 1, reverse=reverse)
    triangle = np.tri(length, dtype=x.dtype)
    return x @ (triangle if reverse else triangle.T)


def interpolated(x: Array | np.ndarray, points: Array, values: Array | np.ndarray) -> Array:
    """`jnp.interp` on a short table, without its search loop, whose steps a GPU launches singly."""
    upper = 1 + (x[..., None] >= points[1:-1]).sum(-1, dtype=jnp.int32)
    (left, right), (low, high) = ((y[upper - 1], y[upper]) for y in (points, jnp.asarray(values)))
    return low + (high - low) * jnp.clip(ratio(x - left, right - left, x > right), 0, 1)


def inverse(matrix: Float[Array, "n n"]) -> Float[Array, "n n"]:
    """Of a positive definite matrix, by Goodnight's sweeps. LAPACK's would not be cached."""
    positions = jnp.arange(len(matrix))

    def sweep(k: Array, swept: Array) -> Array:
        row, is_pivot = swept[k], positions == k
        moved = row - is_pivot
        # The diagonal entry is set apart, as its update would cancel to nothing.
        updated = swept - moved[:, None] * (moved / row[k])
        edge = jnp.where(is_pivot, -1, row) / row[k]
        return jnp.where(is_pivot[:, None], edge, jnp.where(is_pivot, edge[:, None], updated))

    return -jax.lax.fori_loop(0, len(matrix), sweep, matrix)
