"""Rows that Arrow cannot take as they stand: short, long, oddly quoted, or among comments."""

import csv
import io
import re
from collections.abc import Sequence
from typing import NamedTuple

from pi0jax._files.cells import is_data, is_missing, is_number, mostly_numbers
from pi0jax._files.layout import Layout
from pi0jax._files.problem import FileProblem, quoted
from pi0jax._files.splitting import Record, records, split_plainly

_NUMBER_AFTER_A_SEPARATOR = re.compile(r"[\s,;|][-+]?[\d.]")


class Tidy(NamedTuple):
    """Rows of the table's width, evenly quoted.

    Attributes:
        lines: for each row, its last line.
        surplus: for a line, how many empty cells it has too many; negative if it is short.
    """

    text: bytes
    lines: list[int]
    surplus: dict[int, int]


class Irregular:
    """Judges rows by what the columns of the first rows hold."""

    def __init__(self, layout: Layout) -> None:
        self._separator = layout.separator
        self._width = len(layout.names)
        self._sample = layout.sample
        self._numeric = [
            mostly_numbers(row[column] for row in layout.sample) for column in range(self._width)
        ]

    def _is_row(self, cells: list[str]) -> bool:
        pairs = zip(cells, self._numeric, strict=False)
        data = [is_data(cell) for cell, numeric in pairs if numeric]
        return any(data) and (all(data) or len(cells) == self._width)

    def _could_lie_at(self, cells: list[str], start: int) -> bool:
        """Whether these cells could belong to the columns from `start` on."""
        fits = [
            is_number(cell) == numeric
            for cell, numeric in zip(cells, self._numeric[start:], strict=False)
            if not is_missing(cell)
        ]
        return bool(fits) and all(fits)

    def _lacks_only_last_cells(self, cells: list[str], used: Sequence[int]) -> bool:
        """Whether no cell that is read would be another, had earlier cells been left out."""
        if self._separator == " ":  # an empty cell leaves no trace anywhere
            return False
        if used[0] >= len(cells) and any(map(_NUMBER_AFTER_A_SEPARATOR.search, cells)):
            return False
        for column in used:
            for shift in range(1, self._width - len(cells) + 1):
                first = column if column < len(cells) else column - shift
                if first >= 0 and self._could_lie_at(cells[first:], first + shift):
                    return False
        return True

    def _is_cut(self, record: Record) -> bool:
        """Whether a last line without a line break shows that more should follow."""
        if record.stray_quote or len(record.cells) < self._width:
            return True
        # The sample may hold this very row.
        empty_ends = sum(not row[-1].strip() for row in self._sample if row != record.cells)
        return len(record.cells) == self._width and not record.cells[-1] and not empty_ends

    def _cells(self, record: Record, line: str, used: Sequence[int], is_open: bool) -> list[str]:
        """Raises `FileProblem` with what is wrong with the line."""
        cells, width = record.cells, self._width
        if self._separator == "\t" and record.first == record.last and len(cells) != width:
            plain = split_plainly(line, "\t")  # many programs write tabs and never quote
            cells = plain if len(plain) == width else cells
        if is_open and self._is_cut(record._replace(cells=cells)):
            raise FileProblem(
                "is incomplete and has no line break, so the file seems to be cut short "
                "(if it is whole, end it with a line break)"
            )
        if record.stray_quote and (self._separator != "\t" or len(cells) != width):
            raise FileProblem("has a quotation mark that is not closed properly")
        noun = "cells" if len(cells) > 1 else "cell"
        counts = f"has {len(cells)} {noun}, but the table has {width} columns"
        if "".join(cells[width:]).strip():
            raise FileProblem(counts)
        if len(cells) < width and not self._lacks_only_last_cells(cells, used):
            raise FileProblem(f"{counts}, and it is not clear which are left out")
        return cells

    def _is_comment(self, cells: list[str]) -> bool:
        return cells[0].startswith("#") and not (
            self._is_row(cells) and not "".join(cells[self._width :]).strip()
        )

    def tidy(self, lines: list[str], lines_before: int, used: Sequence[int]) -> Tidy:
        """`lines` is text split at its line breaks, so the last is empty unless it has none.

        `used` are the columns that are read, the tests first.
        """
        text, last_lines, surplus = io.StringIO(), [], {}
        writer = csv.writer(text, delimiter=self._separator, quoting=csv.QUOTE_ALL)
        for record in records(lines, self._separator, self._is_row):
            cells, line, is_open = record.cells, lines[record.first], record.last == len(lines) - 1
            if len(cells) != self._width or record.stray_quote or is_open:
                if len(cells) != self._width and self._is_comment(cells):
                    continue
                try:
                    cells = self._cells(record, line, used, is_open)
                except FileProblem as complaint:
                    number = lines_before + record.first + 1
                    raise FileProblem(
                        f"line {number} {complaint}: {quoted(line.strip())}"
                    ) from None
            if extra := len(cells) - self._width:
                surplus[record.last] = extra
            writer.writerow(cells[: self._width] + [""] * -extra)
            last_lines.append(record.last)
        return Tidy(text.getvalue().encode(), last_lines, surplus)
