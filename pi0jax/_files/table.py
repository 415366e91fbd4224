"""What all file formats have in common."""

import abc
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import pyarrow as pa

from pi0jax._files import cells
from pi0jax._files.compression import Compression
from pi0jax._files.problem import FileProblem, quoted

type Advance = Callable[[float], None]
"""Is told what share of the file has been read."""


def step_of(advance: Advance, done: int, steps: int) -> Advance:
    """For one of several steps, after so many are done."""
    return lambda share: advance((done + share) / steps)


class Batch(NamedTuple):
    """Some rows of the columns that were asked for.

    Attributes:
        columns: by their position in the table.
        place: where the user finds a row of this batch, as in "line 7".
        as_written: gives a column of numbers again as text, if the file has it so.
    """

    columns: dict[int, pa.Array]
    place: Callable[[int], str]
    as_written: Callable[[int], pa.Array] | None = None

    @property
    def height(self) -> int:
        return len(next(iter(self.columns.values())))

    def written(self, column: int) -> pa.Array:
        return self.as_written(column) if self.as_written else self.columns[column]

    def text(self, column: int, row: int) -> str:
        return cells.texts(self.written(column).slice(row, 1))[0]


class Table(abc.ABC):
    """A file that is open for one pass over its rows.

    Attributes:
        names: the name of each column.
        has_header: False if the names are not the file's own.
        annotated: whether it has Perseus's rows under the header.
        ends_with_total: whether the last row that was read is called a total. None in formats
            that people do not edit.
        ending: of the name of a binary format.
        sheet: its name, if the table is one of several in a workbook.
    """

    names: list[str]
    has_header: bool = True
    annotated: bool = False
    ends_with_total: bool | None = None
    ending: str | None = None
    compression: Compression | None = None
    sheet: str | None = None

    @property
    @abc.abstractmethod
    def sample(self) -> list[list[str]]:
        """The text of the first rows."""

    @abc.abstractmethod
    def batches(self, numbers: Sequence[int], labels: Sequence[int]) -> Iterator[Batch]:
        """The columns at these positions. One may be among both the numbers and the labels."""

    def sampled(self, column: int) -> list[str]:
        return [row[column].strip() for row in self.sample]

    def cell_problem(self, batch: Batch, column: int, row: int, complaint: str) -> FileProblem:
        text, name = quoted(batch.text(column, row)), quoted(self.names[column])
        return FileProblem(f"{batch.place(row)}: {text} in column {name} {complaint}")
