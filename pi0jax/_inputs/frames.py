"""Labelled containers: frames and series of any library that narwhals knows, and xarray."""

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any

import numpy as np
lazy import narwhals as nw
lazy import pyarrow as pa

_LIBRARIES = {"pandas", "polars", "pyarrow", "narwhals", "modin", "cudf"}
_WRAPPERS: dict[type, type] = {}
type Restore = Callable[[Any], Any]


def _comes_from(native: Any, libraries: set[str]) -> bool:
    # Checking the module spares plain arrays the import.
    return any(cls.__module__.partition(".")[0] in libraries for cls in type(native).__mro__)


def _wrap(native: Any) -> Any:
    if not _comes_from(native, _LIBRARIES):
        return None
    if _comes_from(native, {"pyarrow"}) and not hasattr(native, "num_chunks"):
        if isinstance(native, pa.Array):
            native = pa.chunked_array([native])
        elif isinstance(native, pa.RecordBatch):
            native = pa.table(native)
    wrapped = nw.from_native(native, pass_through=True, allow_series=True)
    if isinstance(wrapped, nw.LazyFrame):
        raise TypeError("got a lazy frame; collect it first")
    return wrapped if isinstance(wrapped, nw.DataFrame | nw.Series) else None


def _wraps_to(native: Any) -> type:
    # Wrapping takes longer than the estimate for a short series.
    if type(native) not in _WRAPPERS:
        _WRAPPERS[type(native)] = type(_wrap(native))
    return _WRAPPERS[type(native)]


def is_frame(native: Any) -> bool:
    return hasattr(_wraps_to(native), "iter_columns")


def is_series(native: Any) -> bool:
    return hasattr(_wraps_to(native), "is_null")


def is_categorical(native: Any) -> bool:
    """Whether a series, or pandas' bare array, is declared to hold categories."""
    if is_series(native):
        return type(_wrap(native).dtype).__name__ in ("Categorical", "Enum")
    return hasattr(native, "categories")


def is_xarray(native: Any) -> bool:
    return hasattr(native, "get_axis_num") and _comes_from(native, {"xarray"})


def has_index(native: Any) -> bool:
    return _comes_from(native, {"pandas", "modin", "cudf"}) and hasattr(native, "iloc")


def _values(series: Any) -> np.ndarray:
    values = np.asarray(series.to_numpy())
    if values.dtype == object and series.null_count():
        values = np.where(series.is_null().to_numpy(), None, values)  # type: ignore[call-overload]
    return values


def series_values(native: Any) -> np.ndarray:
    """The entries of a series, with NaN or None for missing ones."""
    if isinstance(getattr(native, "dtype", None), np.dtype) and native.dtype.kind in "fiu":
        return native.to_numpy()
    return _values(_wrap(native))


def series_codes(native: Any) -> tuple[list[Any], np.ndarray] | None:
    """For a series of text without gaps, its distinct entries and each entry's number.

    The frame's own library does this many times faster than a loop over Python strings.
    """
    series = _wrap(native)
    if series is None or series.dtype.is_numeric() or series.null_count() or not len(series):
        return None
    if hasattr(native, "factorize"):
        codes, distinct = native.factorize()
        return list(distinct), codes
    coded = series.to_arrow()
    coded = coded if hasattr(coded, "dictionary") else coded.dictionary_encode()
    used, codes = np.zeros(len(coded.dictionary), bool), np.asarray(coded.indices)
    used[codes] = True
    return coded.dictionary.filter(used).to_pylist(), (np.cumsum(used, dtype=np.int32) - 1)[codes]


def is_one_block(native: Any) -> bool:
    """Whether a frame is pandas' and holds floats of one type, so that it may be one array."""
    if not _comes_from(native, {"pandas"}) or not native.columns.is_unique:
        return False
    return set(native.dtypes.tolist()) in ({np.dtype(np.float32)}, {np.dtype(np.float64)})


def frame_columns(native: Any) -> dict[Hashable, np.ndarray]:
    """The columns that are not text, by name. Text is taken to identify the rows."""
    columns = {}
    for column in _wrap(native).iter_columns():
        if not isinstance(column.dtype, nw.String | nw.Categorical | nw.Enum):
            columns[column.name] = _values(column)
        elif _mostly_numbers(column.drop_nulls().head(100).to_list()):
            raise TypeError(f"column {column.name!r} holds numbers as text; convert or drop it")
    return columns


def _mostly_numbers(cells: list[str]) -> bool:
    def is_fraction(cell: str) -> bool:
        try:
            return 0 <= float(str(cell).replace(",", ".")) <= 1
        except ValueError:
            return False

    return 2 * sum(map(is_fraction, cells)) > len(cells)


def _new_series(like: Any, values: np.ndarray) -> Any:
    series = nw.new_series(like.name, values, backend=like.implementation)
    if like.implementation.is_pandas_like():
        return nw.from_native(series.to_native().set_axis(like.to_native().index), series_only=True)
    return (
        series.zip_with(~like.is_null(), like.cast(series.dtype)) if like.null_count() else series
    )


def frame_restorer(native: Any, names: Sequence[Hashable]) -> Restore:
    """A function that replaces these columns of a copy of the frame."""
    frame = _wrap(native)

    def restore(columns: Sequence[np.ndarray]) -> Any:
        if not names:
            return frame.clone().to_native()
        if frame.implementation.is_pandas_like():
            # Assigning thousands of columns one by one takes longer than computing them.
            others = native.drop(columns=list(names))
            block = type(native)(
                np.stack(columns).T, native.index, native[list(names)].columns, copy=False
            )
            both = [others, block] if others.shape[1] else [block]
            return frame.implementation.to_native_namespace().concat(both, axis=1)[native.columns]
        named: Any = dict(zip(names, columns, strict=True))
        new = nw.from_dict(named, backend=frame.implementation)
        new = new.with_columns(
            _new_series(frame[name], values)
            for name, values in zip(names, columns, strict=True)
            if np.isnan(values.min(initial=0)) and frame[name].null_count()
        )
        if len(names) < len(frame.columns):
            new = nw.concat([frame.drop(names), new], how="horizontal").select(frame.columns)
        return new.to_native()

    return restore


def is_records(native: Any) -> bool:
    return isinstance(native, np.ndarray) and native.dtype.names is not None


def record_columns(records: np.ndarray) -> dict[Hashable, np.ndarray]:
    """The fields of a record array that are not text, by name."""
    if records.ndim != 1:
        raise ValueError(f"a record array must be one-dimensional, got shape {records.shape}")
    names = records.dtype.names or ()
    return {name: records[name] for name in names if records.dtype[name].kind not in "OSU"}


def record_restorer(records: np.ndarray, names: Sequence[Hashable]) -> Restore:
    """A function that replaces these fields of a copy of the record array."""

    def restore(columns: Sequence[np.ndarray]) -> np.ndarray:
        fields: dict[Any, np.ndarray] = {name: records[name] for name in records.dtype.names or ()}
        fields.update(zip(names, columns, strict=True))
        result = np.empty(len(records), [(name, x.dtype) for name, x in fields.items()])
        for name, values in fields.items():
            result[name] = values
        return result.view(type(records))

    return restore


def unchanged(values: Any) -> Any:
    return values


def restorer(native: Any) -> Restore:
    """A function that gives an array the labels of a series, masked array or xarray."""
    if type(native) is np.ndarray:
        return unchanged
    if isinstance(native, np.ma.MaskedArray):
        return lambda values: np.ma.array(values, mask=np.ma.getmaskarray(native).copy())
    if is_xarray(native):
        return lambda values: native.copy(deep=False, data=values)
    if not is_series(native):
        return unchanged
    if _comes_from(native, {"pandas"}):  # many times quicker than through narwhals
        return partial(native.__class__, index=native.index, name=native.name, copy=False)
    return lambda values: _new_series(_wrap(native), values).to_native()
