"""Sort rows, scan them and put them back. NumPy arrays are changed in place."""

import jax
import jax.numpy as jnp
import numpy as np

from pi0jax._kernels import callbacks, host_sort
from pi0jax._math.numerics import AnyArray, namespace


def _is_ranked(table: np.ndarray) -> bool:
    def rising(part: np.ndarray) -> bool:
        return bool(((part[:, 1:] >= part[:, :-1]) | np.isnan(part[:, 1:])).all())

    return rising(table[:1, :32]) and rising(table)


def ranked(values: AnyArray) -> tuple[AnyArray, AnyArray]:
    """Each row in rising order with NaN last, and what `unranked` needs to undo that.

    NumPy rows may come back shorter, without some of their NaN.
    """
    if isinstance(values, np.ndarray):
        # Result tables often come sorted by p.
        return (values.copy(), None) if _is_ranked(values) else host_sort.ranked(values)
    order = callbacks.argsort(values)
    return in_order(values, order), order


def in_order(values: AnyArray, order: AnyArray) -> AnyArray:
    """Other rows, in the order that `ranked` found."""
    if isinstance(values, np.ndarray):
        return values if order is None else values.take(order)
    return jnp.take_along_axis(values, order, -1)


def unranked(results: AnyArray, order: AnyArray) -> AnyArray:
    if isinstance(results, np.ndarray):
        return results if order is None else host_sort.unranked(results, order)

    def put_back(row: jax.Array, order: jax.Array) -> jax.Array:
        return row.at[order].set(row, unique_indices=True, wrap_negative_indices=False)

    return jnp.vectorize(put_back, signature="(n),(n)->(n)")(results, order)


def times(values: AnyArray, factor: AnyArray) -> AnyArray:
    """The product, in which missing values leave the factor's gradient finite."""
    if isinstance(values, np.ndarray):
        return values * factor
    missing = jnp.isnan(values)
    return jnp.where(missing, jnp.nan, jnp.where(missing, 0, values) * factor)


def _ranks(values: AnyArray, span: slice) -> AnyArray:
    return namespace(values).arange(span.start + 1, span.stop + 1).astype(values.dtype)


def times_over_rank(values: AnyArray, factor: AnyArray) -> AnyArray:
    """`values · factor / rank`, for ranked rows."""
    if not isinstance(values, np.ndarray):
        return times(values, factor) / _ranks(values, slice(0, values.shape[-1]))

    def scale(span: slice) -> None:
        part = values[:, span]
        part *= factor
        part /= _ranks(values, span)
        np.abs(part, part)  # −0 would outrank all others in `least_from_here_on`

    host_sort.in_spans(scale, values.shape[-1])
    return values


def raised_at_first(values: AnyArray, start: AnyArray, slope: AnyArray) -> AnyArray:
    """`values · max(start − slope · rank, 1)`, for ranked rows."""
    if not isinstance(values, np.ndarray):
        ranks = _ranks(values, slice(0, values.shape[-1]))
        return times(values, jnp.maximum(start - slope * ranks, 1))

    def scale(span: slice) -> None:
        factor = slope * -_ranks(values, span)
        factor += start
        values[:, span] *= np.maximum(factor, 1, out=factor)

    last_raised = np.fmax.reduce((start - 1) / slope, axis=None, initial=0)
    host_sort.in_spans(scale, int(min(last_raised, values.shape[-1])))
    return values


def least_from_here_on(values: AnyArray, *, signed: bool = False) -> AnyArray:
    """The running minimum from the end of each row. NaN must be last, and a sign be declared."""
    if isinstance(values, np.ndarray) and signed:
        host_sort.accumulate(np.fmin, values[:, ::-1])
        return values
    if isinstance(values, np.ndarray):
        # As integers, such numbers keep their order and NaN is the largest.
        host_sort.accumulate(np.minimum, values.view(f"u{values.itemsize}")[:, ::-1])
        return values
    missing = jnp.isnan(values)
    least = jax.lax.cummin(jnp.where(missing, jnp.inf, values), values.ndim - 1, reverse=True)
    return jnp.where(missing, jnp.nan, least)


def greatest_so_far(values: AnyArray) -> AnyArray:
    """The running maximum along each row. NaN must be last."""
    if isinstance(values, np.ndarray):
        host_sort.accumulate(np.maximum, values)
        return values
    return jnp.where(jnp.isnan(values), jnp.nan, jax.lax.cummax(values, values.ndim - 1))


def at_most(values: AnyArray, cap: AnyArray) -> AnyArray:
    """Like `minimum`, for rows that rise."""
    if isinstance(values, np.ndarray):
        return values if (values[:, -1:] <= cap).all() else np.minimum(values, cap, out=values)
    return jnp.minimum(values, cap)
