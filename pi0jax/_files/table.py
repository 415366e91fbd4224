"""What all file formats have in common."""

import abc
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import pyarrow as pa


class Batch(NamedTuple):
    """Some rows of the columns that were asked for."""

    columns: list[pa.Array]
    place: Callable[[int], str]  # where the user finds a row of this batch, as in "line 7"


class Table(abc.ABC):
    """A file that is open for one pass over its rows.

    Attributes:
        names: the name of each column.
        has_header: False if the names are only the columns' numbers.
        ending: of the name of a binary format.
        sample: the text of the first rows.
    """

    names: list[str]
    has_header: bool = True
    ending: str | None = None
    sample: list[list[str]]

    @abc.abstractmethod
    def batches(self, numbers: Sequence[int], labels: Sequence[int]) -> Iterator[Batch]:
        """The columns at these positions: first those of numbers, then those of labels."""
