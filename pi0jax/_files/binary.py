"""Parquet and NumPy files."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from pi0jax._files.problem import FileProblem, quoted
from pi0jax._files.table import Batch, Table

_CELLS_PER_BATCH = 2**21
_ROWS_SAMPLED = 200


def _row_number(before: int, row: int) -> str:
    return f"row {before + row + 1}"


class ParquetTable(Table):
    ending = ".parquet"

    def __init__(self, source: Any, advance: Any) -> None:
        from pyarrow import parquet

        self._open, self._advance = partial(parquet.ParquetFile, source, pre_buffer=False), advance
        self.schema = self._open().schema_arrow
        self.names = self.schema.names

    @property
    def sample(self) -> list[list[str]]:  # type: ignore[override]
        first = next(self._open().iter_batches(_ROWS_SAMPLED), None)
        columns = [] if first is None else [column.to_pylist() for column in first.columns]
        return [["" if c is None else str(c) for c in row] for row in zip(*columns, strict=True)]

    def whole_batches(self) -> Iterator[pa.RecordBatch]:
        return self._open().iter_batches(max(_CELLS_PER_BATCH // len(self.names), 1))

    def batches(self, numbers: Sequence[int], labels: Sequence[int]) -> Iterator[Batch]:
        for field in map(self.schema.field, numbers):
            if pa.types.is_nested(field.type) or pa.types.is_temporal(field.type):
                raise FileProblem(f"column {quoted(field.name)} holds {field.type}, not numbers")
        names = [self.names[column] for column in (*numbers, *labels)]
        file, before = self._open(read_dictionary=names[len(numbers) :]), 0
        for batch in file.iter_batches(max(_CELLS_PER_BATCH // len(names), 1), columns=names):
            yield Batch([batch[name] for name in names], partial(_row_number, before))
            before += len(batch)
            self._advance(before / max(file.metadata.num_rows, 1))


class ArrayTable(Table):
    """A vector, or a matrix with one data set per column."""

    ending = ".npy"

    def __init__(self, array: np.ndarray, advance: Any) -> None:
        self.array, self._advance = array, advance
        if array.dtype.names and array.ndim == 1:
            self.names = list(array.dtype.names)
        elif array.ndim in (1, 2) and array.dtype.kind in "fiu":
            self.array = array[:, None] if array.ndim == 1 else array
            self.names = [str(column + 1) for column in range(self.array.shape[1])]
            self.has_header = False
        else:
            raise FileProblem(
                f"expected a vector or matrix of numbers, got {array.dtype}{array.shape}"
            )

    @property
    def sample(self) -> list[list[str]]:  # type: ignore[override]
        return [list(map(str, row)) for row in self.array[:8].tolist()]

    def batches(self, numbers: Sequence[int], labels: Sequence[int]) -> Iterator[Batch]:
        wanted = [*numbers, *labels]
        height = max(_CELLS_PER_BATCH // len(wanted), 1)
        for before in range(0, len(self.array), height):
            rows = self.array[before : before + height]
            columns = (rows[self.names[c]] if self.has_header else rows[:, c] for c in wanted)
            native = (column.astype(column.dtype.newbyteorder("=")) for column in columns)
            yield Batch([pa.array(column) for column in native], partial(_row_number, before))
            self._advance((before + len(rows)) / len(self.array))
