"""From a table to checked p-values, with the data set that each belongs to."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from pi0jax._engine.validation import outside_unit_interval
from pi0jax._files import cells
from pi0jax._files.problem import FileProblem, quoted
from pi0jax._files.selection import Request, Scale, select
from pi0jax._files.table import Batch, Table
from pi0jax._inputs.groups import run_starts

_SEPARATOR = "/"


class Part(NamedTuple):
    """Some rows: the p-values of each chosen column, and each row's index into `Reader.groups`."""

    values: list[np.ndarray]
    groups: np.ndarray | None


class Reader:
    """Reads the chosen columns of a table once.

    Attributes:
        groups: the number of each group met so far, by its labels.
    """

    def __init__(self, table: Table, request: Request) -> None:
        self.table, self.request, self.selection = table, request, select(table, request)
        self.columns = [table.names[column] for column in self.selection.columns]
        self.groups: dict[tuple[str, ...], int] = {}

    def _p_values(self, column: pa.Array, name: str, scale: Scale, batch: Batch) -> np.ndarray:
        def problem(row: int, complaint: str) -> FileProblem:
            text = quoted(cells.cell_text(column, row))
            return FileProblem(f"{batch.place(row)}: {text} in column {quoted(name)} {complaint}")

        try:
            values = cells.numbers(column)
        except cells.NotANumber as error:
            raise problem(error.row, "is neither a number nor a missing value") from None
        if column.type == pa.float32():
            values = values.astype(np.float32)
        if scale != "p":
            with np.errstate(over="ignore", under="ignore"):
                values = 10.0 ** (values.astype(np.float64) * (-1 if scale == "-log10" else 1))
        suspect = np.fmin.reduce(values) < 0 or np.fmax.reduce(values) > 1
        if suspect and not self.request.flag_invalid:
            for row in np.flatnonzero(outside_unit_interval(values))[:1].tolist():
                if scale != "p":
                    raise problem(row, f"has the wrong sign for {scale} p; see --scale")
                hint = "; for −log10 p, pass --scale=-log10" if values[row] > 1 else ""
                raise problem(row, f"is outside [0, 1]{hint}")
        return values

    def _group_numbers(self, columns: list[pa.Array]) -> np.ndarray:
        texts, codes = cells.labels(columns[0])
        keys = [(text,) for text in texts]
        for column in columns[1:]:
            texts, more = cells.labels(column)
            pairs, codes = np.unique(codes * np.int64(len(texts)) + more, return_inverse=True)
            keys = [
                (*keys[pair // len(texts)], texts[pair % len(texts)]) for pair in pairs.tolist()
            ]
        # Groups usually come in runs. A Parquet dictionary may list labels that no row has.
        starts = run_starts(codes)
        used = np.zeros(len(keys), bool)
        used[codes[starts]] = True
        numbers = np.zeros(len(keys), np.int32)
        for code in np.flatnonzero(used).tolist():
            numbers[code] = self.groups.setdefault(keys[code], len(self.groups))
        return np.repeat(numbers[codes[starts]], np.diff(starts, append=len(codes)))

    def parts(self) -> Iterator[Part]:
        chosen, scales, by, _ = self.selection
        any_rows = False
        for batch in self.table.batches(chosen, by):
            if len(batch.columns[0]):
                any_rows = True
                numbers = zip(batch.columns, self.columns, scales, strict=False)
                values = [self._p_values(*column, batch) for column in numbers]
                yield Part(
                    values, self._group_numbers(batch.columns[len(chosen) :]) if by else None
                )
        if not any_rows:
            raise FileProblem("the table has no rows")

    def labels(self) -> list[str | None]:
        """A label for each data set: column by column, and within each, group by group."""
        groups = self.groups if self.selection.by else [()]
        return [self.label(column, group) for column in self.columns for group in groups]

    @property
    def by_column(self) -> bool:
        return len(self.columns) > 1 or self.request.wide

    def label(self, column: str, group: tuple[str, ...]) -> str | None:
        """None if the whole file is one data set."""
        parts = (column,) * self.by_column + group
        return _SEPARATOR.join(parts) if parts else None
