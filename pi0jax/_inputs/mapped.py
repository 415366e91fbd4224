"""Rows whose values are transformed as they are read."""

import itertools
from collections.abc import Callable, Iterator
from functools import partial
from operator import itemgetter
from typing import Any

import numpy as np

from pi0jax._inputs.buffers import empty_block
from pi0jax._inputs.rows import Block, Rows, Runs

Transform = Callable[[np.ndarray, Callable[[np.ndarray], np.ndarray]], np.ndarray]
"""Takes values, and a function that spreads an array with an entry per row over those values."""

_TRANSFORMED_AT_ONCE = 2**16  # stays in the cache


class Mapped(Rows):
    def __init__(self, source: Rows, transform: Transform) -> None:
        self.source, self.transform = source, transform
        self.arrays, self.shape, self.labels = source.arrays, source.shape, source.labels
        self.result_order = source.result_order

    @property
    def lengths(self) -> np.ndarray:
        return self.source.lengths

    def _read(self, block: Block) -> Runs:
        first, lengths, values = block()
        result, bounds = empty_block(len(values), values.dtype), np.append(0, np.cumsum(lengths))
        # Rows of one length form a table, over which a column of parameters broadcasts.
        changes = np.flatnonzero(np.diff(lengths)) + 1
        step = max(_TRANSFORMED_AT_ONCE // int(lengths.max()), 1)
        cuts = np.union1d(changes, [*range(0, len(lengths), step), len(lengths)]).tolist()
        for top, bottom in itertools.pairwise(cuts):
            span, shape = slice(bounds[top], bounds[bottom]), (bottom - top, lengths[top])
            table, out = values[span].reshape(shape), result[span].reshape(shape)
            per_value = itemgetter(np.s_[first + top : first + bottom, None])
            for left in range(0, shape[1], _TRANSFORMED_AT_ONCE):
                columns = np.s_[:, left : left + _TRANSFORMED_AT_ONCE]
                with np.errstate(all="ignore"):
                    out[columns] = self.transform(table[columns], per_value)
        return Runs(first, lengths, result)

    def blocks(self, start: int, stop: int) -> Iterator[Block]:
        return (partial(self._read, block) for block in self.source.blocks(start, stop))

    def row(self, row: int) -> np.ndarray:
        with np.errstate(all="ignore"):
            return self.transform(
                np.asarray(self.source.row(row), self.dtype), lambda x: x[row : row + 1]
            )

    def position(self, row: int, index: int) -> int:
        return self.source.position(row, index)

    def in_input_form(self, flat: Any) -> Any:
        return self.source.in_input_form(flat)
