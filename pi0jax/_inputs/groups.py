"""Long format: one vector of p-values and a group label for each."""

import contextlib
from typing import Any

import jax
import numpy as np

from pi0jax._inputs import frames
from pi0jax._inputs.arrays import as_array, as_traceable
from pi0jax._inputs.rows import Uneven
from pi0jax._kernels.host_sort import in_group_order, unranked
from pi0jax._math.numerics import is_traced

_PROBED = 2**16


def label_array(groups: Any) -> np.ndarray:
    if frames.is_series(groups):
        return frames.series_values(groups)
    if isinstance(groups, list | tuple):
        # NumPy would turn mixed labels into text, and tuples into a second axis.
        return np.fromiter(groups, object, len(groups))
    if is_traced(groups):
        raise TypeError(
            "groups decide the shape of the result, so they cannot be traced; "
            "close over them as a NumPy array"
        )
    return np.asarray(groups)


def is_missing(label: Any) -> bool:
    try:
        return label is None or bool(label != label)
    except TypeError:  # pandas.NA has no truth value
        return True


def factorize(labels: np.ndarray) -> tuple[list[Any], np.ndarray]:
    """The distinct labels, and the number of each label among them."""
    if labels.dtype.kind in "iu" and labels.size and 0 <= labels.min() <= labels.max() < 2**22:
        present = np.zeros(int(labels.max()) + 1, bool)
        present[labels] = True
        return np.flatnonzero(present).tolist(), (np.cumsum(present, dtype=np.int32) - 1)[labels]
    if labels.dtype.kind in "iufbMm":
        distinct, codes = np.unique(labels, return_inverse=True)
        return list(distinct) if labels.dtype.kind in "Mm" else distinct.tolist(), codes
    items = labels.tolist()
    number = {label: code for code, label in enumerate(dict.fromkeys(items))}
    return list(number), np.fromiter(map(number.__getitem__, items), np.int32, len(items))


def run_starts(labels: np.ndarray) -> np.ndarray:
    changed = np.ones(len(labels), bool)
    with contextlib.suppress(TypeError):  # pandas.NA; reported later with other missing labels
        changed[1:] = labels[1:] != labels[:-1]
    return np.flatnonzero(changed)


class Grouped(Uneven):
    """One data set per distinct label. Results are sorted by label, if labels can be ordered.

    Attributes:
        order: the position of each value once groups lie end to end; None if they already do.
    """

    def __init__(self, p: Any, groups: Any) -> None:
        coded = frames.series_codes(groups)
        values, labels = as_array(p), coded[1] if coded else label_array(groups)
        if values.ndim != 1 or labels.shape != values.shape:
            raise ValueError(
                "p and groups must be one-dimensional and of the same length, "
                f"got shapes {values.shape} and {labels.shape}"
            )
        # Result files keep a group together, and then only one label per run needs looking up.
        starts = run_starts(labels[:_PROBED])
        in_runs = 2 * len(starts) <= min(len(labels), _PROBED)
        if in_runs and len(labels) > _PROBED:
            starts = run_starts(labels)
        distinct, codes = factorize(labels[starts] if in_runs else labels)
        if coded:
            distinct = [coded[0][code] for code in distinct]
        for code, label in enumerate(distinct):
            if is_missing(label):
                first = np.argmax(codes == code)
                raise ValueError(
                    f"the group label at position {starts[first] if in_runs else first} is missing"
                )

        self.arrays, self.shape = (values,), (len(distinct),)
        self.restore = frames.restorer(p)
        self.order: np.ndarray | None = None
        if in_runs and len(starts) == len(distinct):
            self.bounds = np.append(starts, len(labels))
            distinct = [distinct[code] for code in codes]
        else:
            if in_runs:
                codes = np.repeat(codes, np.diff(starts, append=len(labels)))
            self.order, self.bounds = in_group_order(codes, len(distinct))
        rows = list(range(len(distinct)))
        with contextlib.suppress(TypeError):
            rows = sorted(rows, key=distinct.__getitem__)
        self.labels = tuple(distinct[row] for row in rows)
        self.result_order = np.array(rows, np.intp)

    @property
    def in_place(self) -> bool:
        values = np.asarray(self.arrays[0])
        return self.order is None and values.flags.c_contiguous and values.dtype == self.dtype

    def span(self, begin: int, end: int) -> slice | np.ndarray:
        """Where the input has these values of the groups end to end."""
        return slice(begin, end) if self.order is None else self.order[begin:end]

    def _read(self, begin: int, end: int) -> np.ndarray:
        return np.asarray(np.asarray(self.arrays[0])[self.span(begin, end)], self.dtype)

    def row(self, row: int) -> np.ndarray:
        return self._read(self.bounds[row], self.bounds[row + 1])

    def end_to_end(self) -> jax.Array:
        values = as_traceable(self.arrays[0])
        return values if self.order is None else values[self.order]

    def in_input_form(self, flat: Any) -> Any:
        if self.order is None:
            return self.restore(flat)
        if isinstance(flat, np.ndarray):
            return self.restore(unranked(flat, self.order))
        return self.restore(flat[unranked(np.arange(len(flat)), self.order)])

    def position(self, row: int, index: int) -> int:
        offset = self.bounds[row] + index
        return int(offset if self.order is None else self.order[offset])
