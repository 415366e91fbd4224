"""The result of an estimate, and its forms for people and for pandas."""

import itertools
import operator
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Float, Int
lazy import pandas as pd
lazy import xarray as xr

from pi0jax._api.text_table import format_table
from pi0jax._flags import Flag, advice_on
from pi0jax._inputs.rows import Axes
from pi0jax._math.numerics import is_traced
from pi0jax._nulls.declared import Null, StepUp

_ROWS_SHOWN = 10
_STATIC = {"static": True}
_NUMBERS = ("n", "pi0", "lower", "upper")
_OF_THE_NULL = ("mean", "sd", "mean_se", "sd_se")


def _as_positions(key: Any, labels: tuple[Hashable, ...] | None) -> int | slice | np.ndarray:
    if isinstance(key, slice):
        return key
    if isinstance(key, list) or (not isinstance(key, tuple) and np.ndim(key) == 1):
        items = key if isinstance(key, list) else np.asarray(key).tolist()
        if items and all(isinstance(item, bool | np.bool_) for item in items):
            return np.array(items)
        return np.array([_as_positions(item, labels) for item in items], np.intp)
    if labels is not None and key in labels:
        return labels.index(key)
    whole = (int, np.integer)
    if not isinstance(key, whole) or any(isinstance(label, whole) for label in labels or ()):
        raise KeyError(key)
    return int(key)


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Estimate:
    """π0 for each data set. The arrays are NumPy or JAX, as the input was.

    Attributes:
        pi0: the estimate, in [0, 1]; NaN for an empty or invalid data set.
        lower, upper: its interval at `level`; NaN if the method has none.
        n: how many p-values are not missing.
        flags: bits of `Flag`.
        details: what else the method found, also with one entry per data set.
        null: the `mean`, `sd` and `reach` of the null that the estimate assumes. A normal null also
            has the standard errors `mean_se` and `sd_se`.
        step_up: how `qvalues` uses the estimate; None for the plain formula.
        inflation: the variance of the p-values' two-sided normal scores, effects included.
        labels: the keys, column names or groups of the input, if it had any.
        axes: the name and the labels of each remaining dimension, if the input was an xarray.
    """

    pi0: Float[Array, " *batch"]
    lower: Float[Array, " *batch"]
    upper: Float[Array, " *batch"]
    n: Int[Array, " *batch"]
    flags: Int[Array, " *batch"]
    details: Any = None
    null: Null = field(default=Null())
    step_up: StepUp | None = None
    inflation: Float[Array, " *batch"] | float = np.nan
    method: str = field(metadata=_STATIC, default="")
    level: float = field(metadata=_STATIC, default=0.95)
    labels: tuple[Hashable, ...] | None = field(metadata=_STATIC, default=None)
    axes: Axes | None = field(metadata=_STATIC, default=None)

    @property
    def all_flags(self) -> Flag:
        """Every flag that some data set has."""
        return Flag.of(self.flags)

    @property
    def advice(self) -> str:
        """One line for each flag that some data set has: what it means and what to do."""
        return advice_on(self.flags, self.inflation)

    def __len__(self) -> int:
        if np.ndim(self.pi0) == 0:
            raise TypeError("the estimate for a single vector has no length")
        return len(self.pi0)

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Iterator[Estimate]:
        return (self._at((position,)) for position in range(len(self)))

    def __getitem__(self, key: Any) -> Estimate:
        """Some of the data sets: by label, position, slice, mask, or a list of labels or positions.

        Where the labels are whole numbers, a whole number is a label. A slice goes by position.
        """
        by_axis = isinstance(key, tuple) and key not in (self.labels or ())
        keys, known = key if by_axis else (key,), self._known_labels()
        if len(keys) > len(known):
            raise IndexError(f"too many indices for an estimate of shape {np.shape(self.pi0)}")
        return self._at(tuple(map(_as_positions, keys, known, strict=False)))

    def _known_labels(self) -> list[tuple[Hashable, ...] | None]:
        shape = np.shape(self.pi0)
        known: list[Any] = [labels for _, labels in self.axes or ()] or [self.labels or ()]
        # Under the user's vmap, new axes come before those that have labels.
        if list(map(len, known)) != list(shape[-len(known) :]):
            known = []
        return [None] * (len(shape) - len(known)) + known

    def _at(self, index: tuple[Any, ...]) -> Estimate:
        """Each axis is indexed on its own, as in xarray."""
        fit, known, shape = self, self._known_labels(), np.shape(self.pi0)
        dims = [None] * (len(known) - len(self.axes or ())) + [dim for dim, _ in self.axes or ()]
        for axis, where in reversed(list(enumerate(index))):
            kept = np.arange(shape[axis])[where]  # JAX would not refuse a position out of range
            fit = jax.tree.map(operator.itemgetter((slice(None),) * axis + (where,)), fit)
            if isinstance(where, int):
                del known[axis], dims[axis]
            elif labels := known[axis]:
                known[axis] = tuple(labels[i] for i in kept)
        named = [
            (dim, labels) for dim, labels in zip(dims, known, strict=True) if labels is not None
        ]
        labels = named[0][1] if len(named) == 1 else None
        return replace(fit, labels=labels, axes=tuple(named) if self.axes and named else None)

    def _columns(self) -> dict[str, Any]:
        """The numbers that a table shows."""
        columns = {name: getattr(self, name) for name in _NUMBERS}
        if self.null.sd_se is not None:
            columns |= {f"null_{name}": getattr(self.null, name) for name in _OF_THE_NULL}
        return columns

    def _axis_labels(self) -> list[Sequence[Hashable]]:
        sizes = zip(self._known_labels(), np.shape(self.pi0), strict=True)
        return [range(size) if labels is None else labels for labels, size in sizes] or [range(1)]

    def to_records(self, rows: list[int] | None = None) -> list[dict[str, Any]]:
        """A dict per data set, with `dataset`, `n`, `pi0`, `lower`, `upper` and `flags` (names).

        A normal null adds `null_mean`, `null_sd` and their standard errors. `rows` picks data sets
        by their position in the flattened batch.
        """
        rows = list(range(np.size(self.pi0))) if rows is None else rows
        axes = self._axis_labels()
        indices = np.unravel_index(np.array(rows, int), [max(len(axis), 1) for axis in axes])
        labels = [
            [axis[i] for i in index.tolist()] for axis, index in zip(axes, indices, strict=True)
        ]
        names = {bits: Flag(bits).names for bits in np.unique(self.flags).tolist()}
        numbers = self._columns()
        columns = [np.asarray(x).ravel()[rows].tolist() for x in (*numbers.values(), self.flags)]
        datasets = labels[0] if len(labels) == 1 else zip(*labels, strict=True)
        return [
            {
                "dataset": dataset,
                **dict(zip(numbers, values, strict=True)),
                "flags": [*names[bits]],
            }
            for dataset, *values, bits in zip(datasets, *columns, strict=True)
        ]

    def to_pandas(self) -> pd.DataFrame:
        """One row per data set, indexed by its label or position. Flags are given by name."""
        try:
            as_frame = pd.DataFrame
        except ImportError as error:
            raise ImportError("to_pandas needs pandas: pip install pandas") from error

        axes, dims = self._axis_labels(), [name for name, _ in self.axes or ()]
        if len(axes) > 1:
            index = pd.MultiIndex.from_product(axes, names=dims if len(dims) == len(axes) else None)
        else:
            index = pd.Index(axes[0], name=dims[0] if dims else "dataset", tupleize_cols=False)
        kinds, kind = np.unique(np.ravel(self.flags), return_inverse=True)
        names = np.array(["|".join(Flag(int(bits)).names) for bits in kinds], object)
        numbers = {name: np.ravel(x) for name, x in self._columns().items()}
        return as_frame({**numbers, "flags": names[kind]}, index=index)

    def to_xarray(self) -> Any:
        """An `xarray.Dataset` on the dimensions that remain of the input. Flags stay as bits."""
        axes = self._axis_labels()[: np.ndim(self.pi0)]
        plain = ["dataset"] if len(axes) == 1 else [f"dim_{i}" for i in range(len(axes))]
        dims = [name for name, _ in self.axes or ()] or plain
        columns = self._columns() | {"flags": self.flags}
        variables = {name: (dims, np.asarray(x)) for name, x in columns.items()}
        coords = {dim: list(labels) for dim, labels in zip(dims, axes, strict=True)}
        return xr.Dataset(variables, coords, {"method": self.method, "level": self.level})

    def __repr__(self) -> str:
        arrays = (self.pi0, self.lower, self.upper, self.n, self.flags)
        if is_traced(arrays) or not all(hasattr(x, "__array__") for x in arrays):
            return f"Estimate({self.method}, pi0={self.pi0!r})"
        count, half = np.size(self.pi0), _ROWS_SHOWN // 2
        if count == 0:
            return f"Estimate by {self.method}: no data sets"
        cut = count > _ROWS_SHOWN
        rows = list(
            itertools.chain(range(half), range(count - half, count)) if cut else range(count)
        )
        head, *body = format_table(self.to_records(rows))
        if cut:
            body.insert(half, "...")
        title = f"Estimate by {self.method}: {count} data set{'' if count == 1 else 's'}"
        if not np.isnan(np.asarray(self.upper)).all():
            title += f", {100 * self.level:g}% intervals"
        return "\n".join([title, head, *body, *self.advice.splitlines()])
