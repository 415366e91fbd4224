"""Parquet and NumPy files."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property, partial

import numpy as np
import pyarrow as pa
lazy from pyarrow import parquet

from pi0jax._files import cells
from pi0jax._files.problem import FileProblem, quoted
from pi0jax._files.table import Advance, Batch, Table

_CELLS_PER_BATCH = 2**21
_ROWS_SAMPLED = 200


def _row_number(before: int, row: int) -> str:
    return f"row {before + row + 1}"


class ParquetTable(Table):
    """The `partitions` that the names of its folders give, as in chr=1, are further columns."""

    ending = ".parquet"

    def __init__(
        self, source: str | pa.Buffer, partitions: Mapping[str, str], advance: Advance
    ) -> None:
        self._open = partial(
            parquet.ParquetFile, source, pre_buffer=False, page_checksum_verification=True
        )
        file = self._open()
        self.schema, self._metadata, self._advance = file.schema_arrow, file.metadata, advance
        self._partitions = {k: v for k, v in partitions.items() if k not in self.schema.names}
        self.names = [*self.schema.names, *self._partitions]

    @cached_property
    def sample(self) -> list[list[str]]:
        first = next(self._open().iter_batches(_ROWS_SAMPLED), None)
        columns = [] if first is None else list(map(cells.texts, first.columns))
        return [[*row, *self._partitions.values()] for row in zip(*columns, strict=True)]

    @property
    def codecs(self) -> dict[str, str]:
        """The compression of each column, as `ParquetWriter` names it."""
        if not self._metadata.num_row_groups:
            return {}
        group, renamed = self._metadata.row_group(0), {"UNCOMPRESSED": "NONE", "LZ4_RAW": "LZ4"}
        columns = map(group.column, range(group.num_columns))
        return {c.path_in_schema: renamed.get(c.compression, c.compression) for c in columns}

    def whole_batches(self) -> Iterator[pa.RecordBatch]:
        return self._open().iter_batches(max(_CELLS_PER_BATCH // len(self.names), 1))

    def _column(self, batch: pa.RecordBatch, name: str) -> pa.Array:
        if name in self._partitions:
            return pa.repeat(self._partitions[name], len(batch))
        return batch[name]

    def batches(self, numbers: Sequence[int], labels: Sequence[int]) -> Iterator[Batch]:
        wanted = {column: self.names[column] for column in (*numbers, *labels)}
        stored = [column for column in wanted if column < len(self.schema)]
        for column in stored:
            field = self.schema.field(column)
            if self.names.count(field.name) > 1:
                raise FileProblem(f"several columns are called {quoted(field.name)}")
            if pa.types.is_nested(field.type) or (
                column in numbers and pa.types.is_temporal(field.type)
            ):
                raise FileProblem(f"column {quoted(field.name)} holds {field.type}, not numbers")
        file = self._open(read_dictionary=[wanted[c] for c in stored if c not in numbers])
        before, height = 0, max(_CELLS_PER_BATCH // len(wanted), 1)
        for batch in file.iter_batches(height, columns=[wanted[column] for column in stored]):
            columns = {column: self._column(batch, name) for column, name in wanted.items()}
            yield Batch(columns, partial(_row_number, before))
            before += len(batch)
            self._advance(before / max(file.metadata.num_rows, 1))


class ArrayTable(Table):
    """A vector, or a matrix with one data set per column."""

    ending = ".npy"

    def __init__(self, array: np.ndarray, advance: Advance) -> None:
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

    @cached_property
    def sample(self) -> list[list[str]]:
        return [list(map(str, row)) for row in self.array[:8].tolist()]

    def _column(self, rows: np.ndarray, column: int) -> pa.Array:
        values = rows[self.names[column]] if self.has_header else rows[:, column]
        return pa.array(values.astype(values.dtype.newbyteorder("=")))

    def batches(self, numbers: Sequence[int], labels: Sequence[int]) -> Iterator[Batch]:
        wanted = [*numbers, *labels]
        height = max(_CELLS_PER_BATCH // len(wanted), 1)
        for before in range(0, len(self.array), height):
            rows = self.array[before : before + height]
            yield Batch({c: self._column(rows, c) for c in wanted}, partial(_row_number, before))
            self._advance((before + len(rows)) / len(self.array))
