"""Data sets as numbered rows, which can be read in blocks of bounded size."""

import abc
import copy
import itertools
import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from pi0jax._inputs.arrays import as_traceable, working_dtype
from pi0jax._inputs.buffers import MARGIN, WINDOW, aligned_empty, empty_block
from pi0jax._inputs.scales import Scale
from pi0jax._kernels.threads import thread_count
from pi0jax._math.numerics import reshaped

_BLOCK_ROWS = 2048
_LEAST_WORTH_A_THREAD = 2**20  # values
_STRIDED_ROWS = 1024
_SHORTEST_PADDED = 256
_LONGEST_JOINED = 512  # longer rows are quicker to copy one by one

type Axes = tuple[tuple[Hashable, tuple[Hashable, ...]], ...]


class Runs(NamedTuple):
    """Parts of consecutive rows, end to end in one contiguous array."""

    first_row: int
    lengths: np.ndarray
    values: np.ndarray


type Block = Callable[[], Runs]
"""Reads its values only when called, so that worker threads do the copying."""


class Rows(abc.ABC):
    """Data sets in the order in which they are read.

    Attributes:
        arrays: the user's arrays, NumPy or JAX.
        shape: the batch shape of a result.
        labels: a label for each entry of a result, if the input had any.
        axes: the name and the labels of each batch axis of an xarray.
        result_order: for each entry of a result its row, where the two orders differ.
        scale: what the values are. The engine turns them into p-values as it reads them.
        side: further columns in the same layout, which a function of the values may read.
        restore: puts an array, or a list of vectors, into the container that the input came in.
    """

    arrays: Sequence[Any]
    shape: tuple[int, ...]
    labels: tuple[Hashable, ...] | None = None
    axes: Axes | None = None
    result_order: np.ndarray | None = None
    scale: Scale = Scale()
    side: tuple[Rows, ...] = ()
    restore: Callable[[Any], Any] = staticmethod(lambda result: result)

    def __len__(self) -> int:
        return math.prod(self.shape)

    @cached_property
    def dtype(self) -> np.dtype:
        dtypes = {working_dtype(dtype) for dtype in {array.dtype for array in self.arrays}}
        return np.result_type(*dtypes or [np.float64])

    @cached_property
    def is_jax(self) -> bool:
        return any(isinstance(array, jax.Array) for array in self.arrays)

    @property
    @abc.abstractmethod
    def size(self) -> int:
        """How many values there are in all, missing ones included."""

    @property
    @abc.abstractmethod
    def lengths(self) -> np.ndarray:
        """The length of each row, missing values included."""

    @property
    def in_place(self) -> bool:
        """Whether blocks are views of the input."""
        return False

    @abc.abstractmethod
    def blocks(self, start: int, stop: int, window: int = WINDOW) -> Iterator[Block]:
        """Rows `start` to `stop − 1`, in blocks that fit a window. Copies need the usual one."""

    @abc.abstractmethod
    def row(self, row: int) -> np.ndarray:
        """The values of one row."""

    @abc.abstractmethod
    def in_input_form(self, flat: Any) -> Any:
        """One result per value, given for the rows end to end, in the form of the input."""

    def with_arrays(self, arrays: Sequence[Any]) -> Self:
        """Other values in the same layout."""
        rows = copy.copy(self)
        for cached in ("dtype", "is_jax", "_table"):
            vars(rows).pop(cached, None)
        rows.arrays = arrays
        return rows

    def padded(self, chosen: np.ndarray, width: int) -> np.ndarray:
        """A copy of the chosen rows, filled up with NaN."""
        table = aligned_empty((len(chosen), width), self.dtype)
        rows = map(self.row, chosen.tolist())
        if 0 < width <= _LONGEST_JOINED and len(chosen):
            table.fill(np.nan)
            table[np.arange(width) < self.lengths[chosen, None]] = np.concatenate(list(rows))
            return table
        for target, values in zip(table, rows, strict=True):
            target[: len(values)], target[len(values) :] = values, np.nan
        return table

    def table(self, chosen: np.ndarray, width: int) -> np.ndarray:
        """Like `padded`, but it may be a view of the input."""
        return self.padded(chosen, width)

    def by_length(self, per_octave: float) -> list[np.ndarray]:
        """The rows in classes of like length, so that one long row does not lengthen all."""
        rank = np.ceil(per_octave * np.log2(np.maximum(self.lengths / _SHORTEST_PADDED, 1)))
        return [np.flatnonzero(rank == r) for r in np.unique(rank)]

    def per_row(self, array: Any) -> Any:
        """An array that leads with the batch shape of a result, with one entry per row instead."""
        flat = reshaped(array, (len(self), *array.shape[len(self.shape) :]))
        return flat if self.result_order is None else flat[np.argsort(self.result_order)]

    def position(self, row: int, index: int) -> int:
        """Where the user finds entry `index` of a row."""
        return index

    def name(self, row: int) -> Hashable:
        """What the user calls a row; None for the only data set of a vector."""
        entry = row if self.result_order is None else int(np.argmax(self.result_order == row))
        if self.labels is not None:
            return self.labels[entry]
        index = tuple(map(int, np.unravel_index(entry, self.shape)))
        return index[0] if len(index) == 1 else index or None

    def _cut(
        self, bounds: np.ndarray, start: int, window: int, read: Callable[[int, int], np.ndarray]
    ) -> Iterator[Block]:
        """Cut rows that lie end to end, row `start + i` from `bounds[i]`, into blocks."""

        def runs(begin: int, end: int) -> Runs:
            first, last = bounds.searchsorted(begin, "right") - 1, bounds.searchsorted(end)
            inside = np.maximum(np.minimum(bounds[first : last + 1], end), begin)
            return Runs(start + int(first), inside[1:] - inside[:-1], read(begin, end))

        marks = {*bounds[:-1:_BLOCK_ROWS].tolist(), int(bounds[-1])}
        if self.in_place and self.size > window:  # a block at either end of an array is copied
            marks |= {x for x in (MARGIN, self.size - MARGIN) if bounds[0] < x < bounds[-1]}
        share = int(bounds[-1] - bounds[0]) // thread_count() + 1
        size = min(max(share, _LEAST_WORTH_A_THREAD), window - MARGIN)
        for begin, end in itertools.pairwise(sorted(marks)):
            cuts = [*range(begin, end, size), end]
            yield from (partial(runs, *span) for span in itertools.pairwise(cuts))


class Dense(Rows):
    """An array with one data set along `axis`."""

    def __init__(self, array: Any, axis: int) -> None:
        if array.ndim == 0:
            raise ValueError("p must hold a sequence of p-values, got a single number")
        self.arrays = (array,)
        self.axis = np.lib.array_utils.normalize_axis_index(axis, array.ndim)
        self.length: int = array.shape[self.axis]
        self.shape = array.shape[: self.axis] + array.shape[self.axis + 1 :]

    @cached_property
    def _table(self) -> np.ndarray:
        """A view with the values last, and a single axis of rows if that takes no copy."""
        array = np.asarray(self.arrays[0])
        if self.axis != array.ndim - 1:
            array = np.moveaxis(array, self.axis, -1)
        try:
            return array.reshape((len(self), self.length), copy=False)
        except ValueError:
            return array

    @cached_property
    def lengths(self) -> np.ndarray:
        return np.full(len(self), self.length)

    @property
    def size(self) -> int:
        return self.arrays[0].size

    @property
    def in_place(self) -> bool:
        return self._table.flags.c_contiguous and self._table.dtype == self.dtype

    def blocks(self, start: int, stop: int, window: int = WINDOW) -> Iterator[Block]:
        if self.in_place:
            flat, bounds = self._table.reshape(-1), np.arange(start, stop + 1) * self.length
            yield from self._cut(bounds, start, window, lambda begin, end: flat[begin:end])
            return
        height = max(_STRIDED_ROWS, (window - MARGIN) // max(self.length, 1))
        for top in range(start, stop, height):
            bottom = min(top + height, stop)
            width = (window - MARGIN) // (bottom - top)
            for left in range(0, self.length, width):
                yield partial(self._copy, top, bottom, slice(left, left + width))

    def _block(self, top: int, bottom: int, columns: slice) -> np.ndarray:
        if self._table.ndim == 2:
            return self._table[top:bottom, columns]
        index: Any = (*np.unravel_index(np.arange(top, bottom), self.shape), columns)
        return self._table[index]

    def _copy(self, top: int, bottom: int, columns: slice) -> Runs:
        block = self._block(top, bottom, columns)
        values = empty_block(block.size, self.dtype).reshape(block.shape)
        # A transposition stays in the cache if it takes a few columns at a time.
        step = (
            max(64, 2**16 // len(block)) if block.strides[0] < block.strides[1] else len(values.T)
        )
        for left in range(0, block.shape[1], step):
            values[:, left : left + step] = block[:, left : left + step]
        return Runs(top, np.full(len(block), block.shape[1]), values.reshape(-1))

    def row(self, row: int) -> np.ndarray:
        table = self._table
        return table[row if table.ndim == 2 else np.unravel_index(row, self.shape)]

    def padded(self, chosen: np.ndarray, width: int) -> np.ndarray:
        table = aligned_empty((len(chosen), width), self.dtype)
        # All rows are in one class of length, so the chosen ones are consecutive.
        table[:, : self.length] = self._block(chosen[0], chosen[-1] + 1, slice(None))
        table[:, self.length :] = np.nan
        return table

    def table(self, chosen: np.ndarray, width: int) -> np.ndarray:
        return np.ascontiguousarray(self._block(chosen[0], chosen[-1] + 1, slice(None)), self.dtype)

    def in_input_form(self, flat: Any) -> Any:
        table = reshaped(flat, (*self.shape, self.length))
        if self.axis != len(self.shape):
            table = table.__array_namespace__().moveaxis(table, -1, self.axis)
        return self.restore(table)


class Uneven(Rows):
    """Rows of any lengths, read as if they lay end to end."""

    bounds: np.ndarray

    @cached_property
    def lengths(self) -> np.ndarray:
        return np.diff(self.bounds)

    @property
    def size(self) -> int:
        return int(self.bounds[-1])

    @abc.abstractmethod
    def _read(self, begin: int, end: int) -> np.ndarray:
        """The values of one block."""

    @abc.abstractmethod
    def end_to_end(self) -> jax.Array:
        """All rows as one traceable array."""

    def blocks(self, start: int, stop: int, window: int = WINDOW) -> Iterator[Block]:
        return self._cut(self.bounds[start : stop + 1], start, window, self._read)


class Ragged(Uneven):
    """One vector per data set."""

    def __init__(self, vectors: Sequence[Any], labels: tuple[Hashable, ...] | None) -> None:
        self.arrays, self.labels, self.shape = vectors, labels, (len(vectors),)
        for row, vector in enumerate(vectors):
            if vector.ndim != 1:
                raise ValueError(
                    f"data set {self.name(row)!r} must be one-dimensional, got shape {vector.shape}"
                )
        self.bounds = np.cumsum([0, *map(len, vectors)])

    def _read(self, begin: int, end: int) -> np.ndarray:
        first = self.bounds.searchsorted(begin, "right") - 1
        last = self.bounds.searchsorted(end) - 1
        pieces = [np.asarray(vector) for vector in self.arrays[int(first) : int(last) + 1]]
        pieces[-1] = pieces[-1][: end - self.bounds[last]]
        pieces[0] = pieces[0][begin - self.bounds[first] :]
        if len(pieces) == 1:
            return np.asarray(pieces[0], self.dtype)
        return np.concatenate(pieces, out=empty_block(end - begin, self.dtype))

    def end_to_end(self) -> jax.Array:
        return jnp.concatenate([as_traceable(vector) for vector in self.arrays])

    def row(self, row: int) -> np.ndarray:
        return np.asarray(self.arrays[row])

    def in_input_form(self, flat: Any) -> Any:
        return self.restore([flat[a:b] for a, b in itertools.pairwise(self.bounds.tolist())])
