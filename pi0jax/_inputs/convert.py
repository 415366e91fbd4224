"""Recognise the kinds of input that `estimate` takes."""

from collections.abc import Iterator, Mapping, Set, ValuesView
from os import PathLike
from typing import Any

import numpy as np

from pi0jax._inputs import frames
from pi0jax._inputs.arrays import as_array
from pi0jax._inputs.rows import Dense, Ragged, Rows


def _depth(item: Any) -> int:
    if isinstance(item, list | tuple):
        return 1 + (_depth(item[0]) if item else 0)
    return np.ndim(item)


def _is_ragged(p: Any) -> bool:
    holds_objects = isinstance(p, np.ndarray) and p.dtype == object and p.ndim == 1
    if not (holds_objects or isinstance(p, list | tuple)) or len(p) == 0:
        return False
    return _depth(p[0]) == 1


def as_rows(p: Any, axis: int = -1) -> Rows:
    """An array, a list of vectors, a dict of them, or a data frame of one data set per column."""
    if type(p) is np.ndarray and p.dtype.kind == "f":
        return Dense(p, axis)
    if isinstance(p, str | PathLike):
        raise TypeError("p must hold p-values, not a path; the pi0jax command reads files")
    if isinstance(p, Iterator | Set | ValuesView):
        p = list(p)
    if frames.is_frame(p):
        if axis not in (-1, 0):
            raise ValueError("a data frame holds one data set per column; transpose it for rows")
        p, axis = frames.frame_columns(p), -1
    if isinstance(p, Mapping):
        if axis != -1:
            raise ValueError(f"axis={axis} does not apply to a dict of data sets")
        vectors = [as_array(values, f"the p-values of {key!r}") for key, values in p.items()]
        return Ragged(vectors, tuple(p))
    if _is_ragged(p):
        rows = Ragged([as_array(v, f"the p-values of data set {i}") for i, v in enumerate(p)], None)
        if axis in (-1, 1):
            return rows
        if len(set(rows.lengths)) > 1:
            raise ValueError(f"axis={axis} does not apply to data sets of unequal length")
        p = rows.arrays
    return Dense(as_array(p), axis)
