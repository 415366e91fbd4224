"""Match whatever has labels by its labels."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from pi0jax._inputs import frames
from pi0jax._inputs.arrays import as_array
from pi0jax._inputs.rows import Axes, Rows
from pi0jax._math.numerics import AnyArray, namespace


def positions(wanted: Sequence[Hashable], given: Sequence[Hashable], name: str) -> np.ndarray:
    """Where each wanted label is among those given."""
    if len(wanted) == len(given) and tuple(wanted) == tuple(given):
        return np.arange(len(given))
    place = {label: position for position, label in enumerate(given)}
    if len(place) < len(given):
        raise ValueError(f"{name} has a label more than once, so it cannot be matched by label")
    try:
        return np.array([place[label] for label in wanted], np.intp)
    except KeyError as error:
        raise ValueError(f"{name} has no entry for the data set {error.args[0]!r}") from None


def in_order_of(
    rows: Rows, array: AnyArray, labels: Sequence[Hashable] | None, axes: Axes | None, name: str
) -> AnyArray:
    """An array over data sets, which may have labels or named axes, in the batch shape."""
    if axes and rows.axes and len(rows.axes) > 1:
        own, wanted = dict(axes), dict(rows.axes)
        if unknown := own.keys() - wanted.keys():
            raise ValueError(f"{name} has the dimension {unknown.pop()!r}, which p lacks")
        for axis, dim in enumerate(own):
            array = array.take(positions(wanted[dim], own[dim], name), axis)
        array = array.transpose([list(own).index(dim) for dim in wanted if dim in own])
        array = array.reshape([len(wanted[dim]) if dim in own else 1 for dim in wanted])
    elif labels is not None and rows.labels is not None and array.shape == (len(labels),):
        array = array[positions(rows.labels, labels, name)]
    try:
        return namespace(array).broadcast_to(array, rows.shape)
    except ValueError:
        raise ValueError(
            f"{name} must have one entry per data set, shape {rows.shape}, got {array.shape}"
        ) from None


def per_data_set(given: Any, rows: Rows, name: str) -> AnyArray:
    """A number, an array, a dict, a series or an xarray, in the batch shape."""
    labels = axes = None
    if isinstance(given, Mapping):
        if rows.labels is None:
            raise ValueError(f"{name} is given by label, but the data sets have no labels")
        labels, given = tuple(given), list(given.values())
    elif frames.is_xarray(given):
        axes = tuple((dim, tuple(given[dim].to_index())) for dim in given.dims)
        labels, given = axes[0][1] if len(axes) == 1 else None, given.data
    elif frames.has_index(given):
        labels = tuple(given.index)
    return in_order_of(rows, as_array(given, name), labels, axes, name)


def aligned(column: Any, like: Any, name: str) -> Any:
    """A pandas series or frame in the order of the rows of `like`, if that has an index too.

    A plain 0, 1, 2, ... that does not hold the other's labels is no index, and goes by position.
    """
    if not (frames.has_index(column) and frames.has_index(like)) or column.index.equals(like.index):
        return column
    if column.index.is_unique and like.index.isin(column.index).all():
        return column.reindex(like.index)
    if any(type(x.index).__name__ == "RangeIndex" for x in (column, like)):
        return column
    raise ValueError(f"the index of {name} does not match that of the values; align them first")
