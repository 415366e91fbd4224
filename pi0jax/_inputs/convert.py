"""Recognise the kinds of input that `estimate` takes."""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Set, ValuesView
from functools import partial
from os import PathLike
from typing import Any, Literal

import numpy as np

from pi0jax._inputs import frames
from pi0jax._inputs.arrays import as_array
from pi0jax._inputs.groups import Grouped
from pi0jax._inputs.labels import aligned
from pi0jax._inputs.rows import Dense, Ragged, Rows
from pi0jax._inputs.scales import Scale
from pi0jax._inputs.types import DataSets, Labels
from pi0jax._math.numerics import namespace


def _depth(item: Any) -> int:
    if isinstance(item, list | tuple):
        return 1 + (_depth(item[0]) if item else 0)
    return np.ndim(item)


def is_ragged(p: Any) -> bool:
    holds_objects = isinstance(p, np.ndarray) and p.dtype == object and p.ndim == 1
    if not (holds_objects or isinstance(p, list | tuple)) or len(p) == 0:
        return False
    return _depth(p[0]) == 1


def _labelled(p: Mapping[Hashable, Any]) -> Ragged:
    vectors = [as_array(values, f"the p-values of {key!r}") for key, values in p.items()]
    return Ragged(vectors, tuple(p))


def _each_restored(originals: Iterable[Any], results: list[Any]) -> list[Any]:
    return [frames.restorer(p)(result) for p, result in zip(originals, results, strict=True)]


def _from_xarray(p: Any, axis: int, dim: Hashable | None) -> Dense:
    if dim is not None and dim not in p.dims:
        raise ValueError(f"dim must be one of {p.dims}, got {dim!r}")
    rows = Dense(as_array(p.data), axis if dim is None else p.get_axis_num(dim))
    others = [name for position, name in enumerate(p.dims) if position != rows.axis]
    rows.axes = tuple((name, tuple(p[name].to_index())) for name in others)
    rows.labels = rows.axes[0][1] if len(others) == 1 else None
    rows.restore = frames.restorer(p)
    return rows


def _laid_out(p: Any, axis: int, dim: Hashable | None) -> Rows:
    """An array, a list of vectors, a dict of them, or a data frame of one data set per column."""
    if type(p) is np.ndarray and p.dtype.kind == "f" and dim is None:
        return Dense(p, axis)
    if frames.is_xarray(p):
        return _from_xarray(p, axis, dim)
    if dim is not None:
        raise TypeError("dim names a dimension of an xarray DataArray; use axis for other arrays")
    if isinstance(p, str | PathLike):
        raise TypeError("p must hold p-values, not a path; the pi0jax command reads files")
    if isinstance(p, Iterator | Set | ValuesView):
        p = list(p)

    rows: Rows
    if frames.is_records(p) or frames.is_frame(p):
        if axis not in (-1, 0):
            raise ValueError("a data frame holds one data set per column; transpose it for rows")
        if frames.is_records(p):
            rows = _labelled(frames.record_columns(p))
            rows.restore = frames.record_restorer(p, rows.labels or ())
            return rows
        if frames.is_one_block(p):
            rows = Dense(p.to_numpy(), 0)
            rows.labels = tuple(p.columns.tolist())
            rows.restore = partial(p.__class__, index=p.index, columns=p.columns, copy=False)
            return rows
        columns = frames.frame_columns(p)
        rows = _labelled(columns)
        rows.restore = frames.frame_restorer(p, list(columns))
        return rows
    if isinstance(p, Mapping):
        if axis != -1:
            raise ValueError(f"axis={axis} does not apply to a dict of data sets")
        rows = _labelled(p)
        rows.restore = lambda parts: dict(zip(p, _each_restored(p.values(), parts), strict=True))
        return rows
    if is_ragged(p):
        rows = Ragged([as_array(v, f"the p-values of data set {i}") for i, v in enumerate(p)], None)
        rows.restore = partial(_each_restored, p)
        if axis in (-1, 1):
            return rows
        if len(set(rows.lengths)) > 1:
            raise ValueError(f"axis={axis} does not apply to data sets of unequal length")
        p = rows.arrays
    rows = Dense(as_array(p), axis)
    rows.restore = frames.restorer(p)
    return rows


class Flattened(Dense):
    """All the values of `source` as one data set. An array's are read in the given order."""

    def __init__(self, source: Rows, order: Literal["C", "F"] | None = None) -> None:
        self.source, self.order = source, order
        if not isinstance(source, Dense):
            arrays = source.arrays or [np.empty(0)]
            super().__init__(namespace(*arrays).concatenate(arrays), -1)
            self.restore = source.in_input_form
            return
        array = source.arrays[0]
        # Reading a transposed array, such as a frame's, in its own order spares a copy.
        transposed = isinstance(array, np.ndarray) and array.flags.f_contiguous
        self.order = order = order or ("F" if transposed else "C")
        super().__init__(array.reshape(-1, order=order), -1)
        self.restore = lambda flat: source.restore(flat.reshape(array.shape, order=order))


def _grouped(p: Any, axis: int | None, dim: Hashable | None, groups: Any) -> Grouped:
    groups = aligned(groups, p, "groups")
    if axis is None and np.ndim(p) > 1 and np.shape(groups) == np.shape(p):
        array = as_array(p)
        rows = Grouped(array.reshape(-1), np.ravel(groups))
        rows.restore = lambda flat: frames.restorer(p)(flat.reshape(array.shape))
        return rows
    if axis not in (-1, 0, None) or (dim is not None and getattr(p, "dims", None) != (dim,)):
        raise ValueError("with groups, p is one vector, so axis and dim do not apply")
    return Grouped(p, groups)


def as_rows(
    p: DataSets,
    axis: int | None = -1,
    dim: Hashable | None = None,
    groups: Labels | None = None,
    scale: str = "p",
    alternative: str = "two-sided",
) -> Rows:
    """The data sets that a verb's arguments describe."""
    rows: Rows
    if dim is not None and axis != -1:
        raise ValueError("give axis or dim, not both")
    if groups is not None:
        rows = _grouped(p, axis, dim, groups)
    elif axis is None:
        rows = Flattened(_laid_out(p, -1, None))
    else:
        rows = _laid_out(p, axis, dim)
    if (scale, alternative) != (rows.scale.name, rows.scale.alternative):
        rows.scale = Scale(scale, alternative)
    return rows
