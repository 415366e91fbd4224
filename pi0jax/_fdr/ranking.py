"""Sort rows, scan them and put them back. NumPy arrays are scanned in place."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from pi0jax._driver import sorting

_FIRST_POSITIONS = np.arange(2**17, dtype=np.uint64)


def _positions(count: int) -> np.ndarray:
    few = count <= len(_FIRST_POSITIONS)
    return _FIRST_POSITIONS[:count] if few else np.arange(count, dtype=np.uint64)


def _ranked_on_host(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Sorting keys that carry their position is several times faster than an argsort."""
    position_mask = np.uint64(2 ** (values.size - 1).bit_length() - 1)
    keys = values.astype(np.float64, copy=False).view(np.uint64)
    keys = keys & (np.uint64(2**63 - 1) & ~position_mask)
    keys |= _positions(values.size).reshape(values.shape)
    keys.sort()
    keys &= position_mask
    order = keys.view(np.int64)
    ranked = values.take(order, mode="wrap")
    # The position displaced the lowest digits, so values that differ only there may be swapped.
    for row in np.flatnonzero((ranked[:, 1:] < ranked[:, :-1]).any(1)):
        mended = ranked[row].argsort(kind="stable")
        order[row], ranked[row] = order[row, mended], ranked[row, mended]
    return ranked, order


def ranked(values: Any) -> tuple[Any, Any]:
    """Each row in rising order with NaN last, and what `unranked` needs to undo that."""
    if isinstance(values, np.ndarray):
        return _ranked_on_host(values)
    order = sorting.argsort(values)
    return jnp.take_along_axis(values, order, -1), order


def unranked(results: Any, order: Any) -> Any:
    if isinstance(results, np.ndarray):
        restored = np.empty(results.size, results.dtype)
        restored[order] = results
        return restored.reshape(results.shape)
    return jnp.put_along_axis(results, order, results, -1, inplace=False)


def least_from_here_on(values: Any) -> Any:
    """The running minimum from the end of each row. NaN must be last, and no sign bit set."""
    if isinstance(values, np.ndarray):
        # As integers, such numbers keep their order and NaN is the largest.
        backwards = values.view(f"u{values.itemsize}")[:, ::-1]
        np.minimum.accumulate(backwards, axis=1, out=backwards)
        return values
    missing = jnp.isnan(values)
    least = jax.lax.cummin(jnp.where(missing, jnp.inf, values), values.ndim - 1, reverse=True)
    return jnp.where(missing, jnp.nan, least)


def greatest_so_far(values: Any) -> Any:
    """The running maximum along each row. NaN must be last."""
    if isinstance(values, np.ndarray):
        return np.maximum.accumulate(values, axis=1, out=values)
    return jnp.where(jnp.isnan(values), jnp.nan, jax.lax.cummax(values, values.ndim - 1))


def at_most(values: Any, cap: Any) -> Any:
    """Like `minimum`, for rows that rise."""
    if isinstance(values, np.ndarray):
        return values if (values[:, -1:] <= cap).all() else np.minimum(values, cap, out=values)
    return jnp.minimum(values, cap)
