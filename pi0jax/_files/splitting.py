"""Split lines into cells, without letting a stray quotation mark swallow rows."""

import csv
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from pi0jax._files.cells import is_data

LONGEST_LINE = 2**26
MOST_LINES_IN_A_CELL = 1000

csv.field_size_limit(max(csv.field_size_limit(), 2 * LONGEST_LINE))


class Record(NamedTuple):
    """The cells on lines `first` to `last`, counted from 0. A quoted cell may span lines.

    Attributes:
        stray_quote: the line opens a quotation that is not one, and is split at every separator.
    """

    first: int
    last: int
    cells: list[str]
    stray_quote: bool = False


def split_plainly(line: str, separator: str) -> list[str]:
    """At every separator. With a space as separator, any run of blanks is one."""
    if separator == " ":
        cells = [cell for cell in line.replace("\t", " ").split(" ") if cell]
    else:
        cells = line.split(separator)
    if '"' in line:
        return [c[1:-1] if len(c) > 1 and c[0] == c[-1] == '"' else c for c in cells]
    return cells


def _quoted_record(lines: Sequence[str], first: int, separator: str) -> Record | None:
    """None if a quotation is not closed."""
    end = min(first + MOST_LINES_IN_A_CELL, len(lines))
    following = (lines[index] for index in range(first, end))
    if separator == " ":
        following = (line.replace("\t", " ").strip(" ") for line in following)
    # Only an open quotation makes the reader ask for the extra line.
    fed = itertools.chain((line + "\n" for line in following), ["\n"])
    reader = csv.reader(fed, delimiter=separator, skipinitialspace=True)
    cells = next(reader)
    last = first + reader.line_num - 1
    return Record(first, last, cells) if last < end else None


def _split_alone(line: str, separator: str) -> list[str]:
    record = _quoted_record([line], 0, separator)
    return record.cells if record else split_plainly(line, separator)


def _swallows_rows(
    record: Record,
    lines: Sequence[str],
    separator: str,
    is_row: Callable[[list[str]], bool] | None,
) -> bool:
    if not any("\n" in cell and separator in cell for cell in record.cells):
        return False
    spanned = [_split_alone(line, separator) for line in lines[record.first : record.last + 1]]
    if is_row is None:
        rows = [len(cells) == len(record.cells) and any(map(is_data, cells)) for cells in spanned]
    else:
        rows = list(map(is_row, spanned))
    # The ends of a true quotation can look like short rows, but its last line lacks earlier cells.
    return any(rows[1:-1]) or (rows[0] and rows[-1] and len(spanned[-1]) >= len(record.cells))


def records(
    lines: Sequence[str], separator: str, is_row: Callable[[list[str]], bool] | None = None
) -> Iterator[Record]:
    """The records that are not blank. `is_row` tells the cells of a row, once a layout is known."""
    first = 0
    while first < len(lines):
        has_quote = '"' in lines[first]
        record = _quoted_record(lines, first, separator) if has_quote else None
        if record is None or _swallows_rows(record, lines, separator, is_row):
            record = Record(first, first, split_plainly(lines[first], separator), has_quote)
        if any(cell.strip() for cell in record.cells):
            yield record
        first = record.last + 1
