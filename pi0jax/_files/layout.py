"""Work out from the start of a text file how its table is laid out."""

import csv
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from pi0jax._files.cells import is_missing, is_number, to_number
from pi0jax._files.names import Kind, kind_of
from pi0jax._files.problem import FileProblem

# A separator that is rare in text and numbers outranks a common one.
_SEPARATORS = ("\t", ";", "|", ",", " ")
_NO_SEPARATOR = "\x1f"
_ROWS_SAMPLED = 200


class Record(NamedTuple):
    """The cells on lines `first` to `last`, counted from 0. A quoted cell may span lines."""

    first: int
    last: int
    cells: list[str]


class Layout(NamedTuple):
    """How to read the rows.

    Attributes:
        names: one per cell of a row. R's row names get "", and a file without a header numbers.
        header: None if the file has none.
        first_line: how many lines precede the rows.
        sample: the first rows.
    """

    separator: str
    names: list[str]
    header: Record | None
    first_line: int
    sample: list[list[str]]

    @property
    def single_column(self) -> bool:
        return self.separator == _NO_SEPARATOR


def records(lines: Iterable[str], separator: str, *, strict: bool = False) -> Iterator[Record]:
    """The records that are not blank. With a space as separator, any run of blanks is one."""
    if separator == " ":
        lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
    first = 0
    for cells in reader:
        if any(cell.strip() for cell in cells):
            yield Record(first, reader.line_num - 1, cells)
        first = reader.line_num


def _is_data(cell: str) -> bool:
    """A mistyped number is data too: it must be reported, not taken for a header."""
    cell = cell.strip()
    return (
        is_number(cell) or (cell != "" and is_missing(cell)) or cell.startswith(("0.", "0,", "<"))
    )


def _usual_width(table: list[Record]) -> int:
    rows = [record for record in table if not record.cells[0].startswith("#")] or table
    return Counter(len(record.cells) for record in reversed(rows[len(rows) // 2 :])).most_common(1)[
        0
    ][0]


def _fits(cells: list[str], width: int) -> bool:
    """Whether these could head rows of this width. R leaves out the name of the row names."""
    return len(cells) >= width - 1 and not any(cell.strip() for cell in cells[width:])


def _named_header(table: list[Record], width: int, wanted: Collection[str]) -> int | None:
    """The header, found by a name that is usual or that the user gave."""

    def named(index: int) -> bool:
        cells = table[index].cells if index < len(table) else []
        if not _fits(cells, width):
            return False
        if any(cell.strip().casefold() in wanted and not is_number(cell) for cell in cells):
            return True
        return not any(map(_is_data, cells)) and min(map(kind_of, cells), default=5) < Kind.OTHER

    def is_title(index: int) -> bool:
        alone = sum(bool(cell.strip()) for cell in table[index].cells) == 1 < width
        heads_data = any(any(map(_is_data, r.cells)) for r in table[index + 1 : index + 2])
        return _is_remark(table[index], width) or (alone and not heads_data)

    for index in range(len(table)):
        if named(index) and not named(index + 1) and not is_title(index):
            return index
        if all(_looks_like_row(record.cells, width) for record in table[index : index + 3]):
            break
    return None


def _looks_like_row(cells: list[str], width: int) -> bool:
    return len(cells) == width and any(map(_is_data, cells))


def _numbers_as_names(cells: list[str]) -> bool:
    """Whether a first row with numbers is a header, like "gene,6,12" or pandas' ",0,1"."""
    values = [to_number(cell) for cell in cells if is_number(cell)]
    counts_up = (
        len(cells) > 1 and values == list(range(len(values))) and len(values) > (cells[0] != "")
    )
    return counts_up or (len(cells) > 1 and all(v > 1 and v.is_integer() for v in values[-1:]))


def _lay_out(table: list[Record], separator: str, header: int | None, start: int) -> Layout:
    width, sample = _usual_width(table), [record.cells for record in table[start:]]
    sample = [cells for cells in sample if len(cells) == width]
    if header is None:
        names = [str(column + 1) for column in range(width)]
        return Layout(separator, names, None, table[start].first, sample)
    names = [cell.strip() for cell in table[header].cells[:width]]
    if len(names) < width:
        ends_with_separator = all(not cells[-1].strip() for cells in sample)
        names.insert(len(names) if ends_with_separator else 0, "")
    return Layout(separator, names, table[header], table[header].last + 1, sample)


def _by_shape(table: list[Record], separator: str) -> Layout | None:
    """Without a known name, the header is what comes before the first row with a number."""
    width = _usual_width(table)
    start = next((i for i, r in enumerate(table) if _looks_like_row(r.cells, width)), None)
    if start is None:
        return None
    if start and _fits(table[start - 1].cells, width) and not _is_remark(table[start - 1], width):
        return _lay_out(table, separator, start - 1, start)
    above = table[start - 1] if start and width > 1 else None
    if above and not _is_remark(above, width) and min(map(kind_of, above.cells)).is_p:
        raise FileProblem(
            f"the header on line {above.first + 1} has {len(above.cells)} names, "
            f"but the rows have {width} cells"
        )
    if _numbers_as_names(table[start].cells):
        return _lay_out(table, separator, start, start + 1)
    return _lay_out(table, separator, None, start)


def _is_remark(record: Record, width: int) -> bool:
    return 2 * sum(bool(cell.strip()) for cell in record.cells) < width


def _is_one_column(lines: list[Record]) -> bool:
    """Whether each line is one number, perhaps with a decimal comma, under a plain header."""
    cells = [record.cells[0] for record in lines]
    start = next((i for i, cell in enumerate(cells) if is_number(cell)), len(cells))
    rows = cells[start:]
    numbers = sum(is_number(cell) or is_missing(cell) for cell in rows)
    names = cells[start - 1].split(",") if start else []
    two_names = len(names) == 2 and all("," in cell for cell in rows)
    return 2 * numbers > len(rows) and not two_names


def find_layout(lines: list[str], wanted: Collection[str] = ()) -> Layout:
    """The layout of a file that starts with `lines`. `wanted` are column names the user gave."""
    wanted = {name.strip().casefold() for name in wanted}

    def sampled(separator: str) -> list[Record]:
        table, rows = [], 0
        for record in records(lines, separator):
            table.append(record)
            rows += not record.cells[0].startswith("#")
            if rows == _ROWS_SAMPLED:
                break
        return table

    tables = {_NO_SEPARATOR: sampled(_NO_SEPARATOR)}
    if not tables[_NO_SEPARATOR]:
        raise FileProblem("the file is empty")
    if not _is_one_column(tables[_NO_SEPARATOR]):
        split = {separator: sampled(separator) for separator in _SEPARATORS}
        tables = {s: t for s, t in split.items() if t and _usual_width(t) > 1} or tables
    for separator, table in tables.items():
        header = _named_header(table, _usual_width(table), wanted)
        if header is not None:
            return _lay_out(table, separator, header, header + 1)
    for separator, table in tables.items():
        if layout := _by_shape(table, separator):
            return layout
    raise FileProblem("found no table of numbers in the first lines")
