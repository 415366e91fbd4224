"""Rows whose values are transformed as they are read."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from pi0jax._inputs.rows import VIEWED_PER_COPIED, Block, Rows, Runs

Transform = Callable[[np.ndarray, Callable[[np.ndarray], np.ndarray]], np.ndarray]
"""Takes values, and a function that spreads an array with an entry per row over those values."""

_TRANSFORMED_AT_ONCE = 2**17  # stays in the cache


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
        result, rows = np.empty_like(values), slice(first, first + len(lengths))
        with np.errstate(all="ignore"):
            if lengths.min() < lengths.max():
                result = self.transform(values, lambda x: np.repeat(x[rows], lengths))
            else:
                table, target = (x.reshape(len(lengths), -1) for x in (values, result))
                step = max(_TRANSFORMED_AT_ONCE // table.shape[1], 1)
                for top in range(0, len(table), step):
                    span = slice(top, top + step)
                    target[span] = self.transform(table[span], lambda x, s=span: x[rows][s, None])  # type: ignore[misc]
        return Runs(first, lengths, result)

    def blocks(self, start: int, stop: int, size: int) -> Iterator[Block]:
        blocks = self.source.blocks(start, stop, size // VIEWED_PER_COPIED)  # views get copied here
        return (partial(self._read, block) for block in blocks)

    def row(self, row: int) -> np.ndarray:
        with np.errstate(all="ignore"):
            return self.transform(
                np.asarray(self.source.row(row), self.dtype), lambda x: x[row : row + 1]
            )

    def position(self, row: int, index: int) -> int:
        return self.source.position(row, index)

    def in_input_form(self, flat: Any) -> Any:
        return self.source.in_input_form(flat)
