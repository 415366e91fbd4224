"""Columns that go with the values, such as covariates and weights, in the values' own layout."""

from collections.abc import Hashable, Mapping
from numbers import Real
from typing import Any, NamedTuple

import jax
import numpy as np

from pi0jax._inputs import frames
from pi0jax._inputs.arrays import as_array
from pi0jax._inputs.convert import Flattened, is_ragged
from pi0jax._inputs.groups import Grouped, factorize, is_missing
from pi0jax._inputs.labels import aligned, positions
from pi0jax._inputs.rows import Dense, Ragged, Rows
from pi0jax._math.numerics import AnyArray, namespace

MOST_LEVELS = 255


class Column(NamedTuple):
    """`levels` is None for numbers. Categories are numbered in its order, with NaN if missing."""

    rows: Rows
    levels: list[Hashable] | None


def _is_collection(x: Any) -> bool:
    return isinstance(x, Mapping) or frames.is_frame(x) or frames.is_records(x)


def _members(x: Any) -> dict[Hashable, Any]:
    if isinstance(x, Mapping):
        return dict(x)
    if frames.is_records(x):
        return {name: x[name] for name in x.dtype.names}
    return {name: x[name] for name in getattr(x, "column_names", None) or x.columns}


def _entries(x: Any) -> AnyArray:
    """An array of whatever `x` holds. Only categories come as objects or text."""
    if frames.is_categorical(x):
        entries = np.asarray(frames.series_values(x) if frames.is_series(x) else x, object)
        return np.array([None if is_missing(item) else str(item) for item in entries], object)
    if frames.is_series(x):
        x = frames.series_values(x)
    if isinstance(x, list | tuple) and any(isinstance(item, str) for item in x):
        x = np.array(x, object)  # NumPy would turn a NaN among text into "nan"
    if not isinstance(x, jax.Array | list | tuple):
        x = np.asanyarray(x)
        if x.dtype == object:
            x = np.where(np.frompyfunc(is_missing, 1, 1)(x).astype(bool), None, x)
            if not all(item is None or isinstance(item, Real | np.bool_) for item in x.flat):
                return x
        if x.dtype.kind in "UST":
            return x
    return as_array(x, "covariates and weights")


def _as_numbers(parts: list[AnyArray], name: str) -> tuple[list[AnyArray], list[Hashable] | None]:
    if all(part.dtype.kind not in "OUST" for part in parts):
        return parts, None
    distinct, codes = factorize(np.concatenate([part.astype(object).ravel() for part in parts]))
    levels = sorted((label for label in distinct if not is_missing(label)), key=str)
    if len(levels) > MOST_LEVELS:
        raise ValueError(
            f"{name} has {len(levels)} categories, such as {levels[0]!r}, and at most "
            f"{MOST_LEVELS} are allowed; merge rare ones, or convert text to numbers"
        )
    number = {label: float(code) for code, label in enumerate(levels)}
    numbered = np.array([number.get(label, np.nan) for label in distinct])[codes]
    pieces = np.split(numbered, np.cumsum([part.size for part in parts])[:-1])
    return [x.reshape(part.shape) for x, part in zip(pieces, parts, strict=True)], levels or None


def _per_data_set(x: Any, p: Any, rows: Rows, name: str) -> list[Any] | None:
    """The vectors of `x` in the order of the data sets, if it has one for each."""
    if _is_collection(x):
        if rows.labels is None:
            raise ValueError(f"{name} is given by label, but the data sets have no labels")
        members = _members(aligned(x, p, name))
        order = positions(rows.labels, list(members), name)
        vectors = list(members.values())
        own = _members(p) if isinstance(p, Mapping) else dict.fromkeys(rows.labels)
        pairs = zip(order, rows.labels, strict=True)
        return [aligned(vectors[i], own[label], name) for i, label in pairs]
    if isinstance(rows, Ragged) and (is_ragged(x) or getattr(x, "ndim", 1) == 2):
        return list(x.T if frames.is_frame(p) else x)
    return None


def _on_dimensions_of(x: Any, p: Any, name: str) -> Any:
    if not (frames.is_xarray(x) and frames.is_xarray(p)):
        return aligned(x, p, name)
    if unknown := set(x.dims) - set(p.dims):
        raise ValueError(f"{name} has the dimension {unknown.pop()!r}, which p lacks")
    return x.reindex_like(p).broadcast_like(p).transpose(*p.dims).data


def _laid_out_like(rows: Rows, parts: list[AnyArray], by_data_set: bool, name: str) -> Rows:
    if isinstance(rows, Ragged):
        vectors = parts if by_data_set else parts * len(rows)
        if [x.shape for x in vectors] != [x.shape for x in rows.arrays]:
            raise ValueError(f"{name} must have an entry for each p-value of each data set")
        return Ragged(vectors, rows.labels)
    xp, wanted = namespace(*parts), rows.arrays[0].shape
    if isinstance(rows, Grouped):
        if parts[0].size != rows.size or by_data_set:
            raise ValueError(f"{name} must have an entry for each of the {rows.size} p-values")
        return rows.with_arrays([parts[0].reshape(-1)])
    assert isinstance(rows, Dense)
    array = xp.stack(parts, 1 - rows.axis) if by_data_set else parts[0]
    if array.shape == (rows.length,):
        array = array.reshape([-1 if axis == rows.axis else 1 for axis in range(len(wanted))])
    fits = array.ndim == len(wanted) and array.shape[rows.axis] == rows.length
    if not fits or any(a not in (1, b) for a, b in zip(array.shape, wanted, strict=True)):
        raise ValueError(
            f"{name} must have the shape of p, {wanted}, or be one vector of {rows.length} for "
            f"all data sets, got shape {array.shape}"
        )
    return Dense(xp.broadcast_to(array, wanted), rows.axis)


def side_column(x: Any, p: Any, rows: Rows, name: str) -> Column:
    """`x` has the form of `p`, or is one vector for all data sets. Labels are matched."""
    if isinstance(rows, Flattened):
        column = side_column(x, p, rows.source, name)
        return column._replace(rows=Flattened(column.rows, rows.order))
    vectors = _per_data_set(x, p, rows, name)
    given = [_on_dimensions_of(x, p, name)] if vectors is None else vectors
    parts, levels = _as_numbers([_entries(part) for part in given], name)
    return Column(_laid_out_like(rows, parts, vectors is not None, name), levels)


def named_covariates(covariates: Any, rows: Rows) -> dict[str, Any]:
    """A dict or a frame holds several, unless its keys are the data sets."""
    source = rows.source if isinstance(rows, Flattened) else rows
    if _is_collection(covariates):
        members = _members(covariates)
        labels = set() if isinstance(source, Grouped) else set(source.labels or ())
        if not labels & set(members):
            return {f"the covariate {name!r}": x for name, x in members.items()}
    elif isinstance(source, Grouped) or source.shape == ():
        shape = list(getattr(covariates, "shape", ()))
        if len(shape) == 2 and shape[0] == rows.size and shape[1] > 0 and rows.size > 1:
            return {f"covariate {k}": covariates[:, k] for k in range(shape[1])}
    return {"the covariate": covariates}
