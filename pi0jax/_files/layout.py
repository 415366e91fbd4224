"""Work out from the start of a text file how its table is laid out."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from itertools import takewhile
from typing import NamedTuple

from pi0jax._files.cells import is_data, is_missing, is_number, numbers_among
from pi0jax._files.names import Kind, kind_of, matches
from pi0jax._files.problem import FileProblem
from pi0jax._files.splitting import Record, records

# A separator that is rare in text and numbers outranks a common one.
_SEPARATORS = ("\t", ";", "|", ",", " ")
_NO_SEPARATOR = "\x1f"
_ROWS_SAMPLED = 200


class Layout(NamedTuple):
    """How to read the rows.

    Attributes:
        names: one per cell of a row. R's row names get "", and a file without a header numbers.
        header: None if the file has none.
        first_line: how many lines precede the rows.
        sample: the first rows.
        annotations: the rows between the header and `first_line` that describe the columns.
    """

    separator: str
    names: list[str]
    header: Record | None
    first_line: int
    sample: list[list[str]]
    annotations: Sequence[Record] = ()

    @property
    def single_column(self) -> bool:
        return self.separator == _NO_SEPARATOR


def annotation(cells: list[str]) -> str | None:
    """What a row that Perseus puts under the header is about, as "Type" in #!{Type}."""
    marks = (re.match(r"\s*#!\{(.+?)\}", cell) for cell in cells if "#!{" in cell)
    return next((mark[1] for mark in marks if mark), None)


def _widths(table: list[Record]) -> Counter[int]:
    """How many cells the later rows have. Titles and comments come early."""
    rows = [record for record in table if not record.cells[0].startswith("#")] or table
    return Counter(len(record.cells) for record in reversed(rows[len(rows) // 2 :]))


def _usual_width(table: list[Record]) -> int:
    return _widths(table).most_common(1)[0][0]


def _fits(cells: list[str], width: int) -> bool:
    """Whether these could head rows of this width. R leaves out the name of the row names."""
    return len(cells) >= width - 1 and not any(cell.strip() for cell in cells[width:])


def _has_known_name(cells: list[str], wanted: Collection[str]) -> bool:
    """Whether there is a name that is usual or that the user gave."""
    names = [cell for cell in cells if not is_number(cell)]
    folded = {name.strip().casefold() for name in names}
    if any(name.strip().casefold() in folded for name in wanted):
        return True
    if any(map(is_data, cells)):
        return False
    by_pattern = any(matches(pattern, name) for pattern in wanted for name in names)
    return by_pattern or min(map(kind_of, names)) < Kind.OTHER


def _named_header(table: list[Record], width: int, wanted: Collection[str]) -> int | None:
    def named(index: int) -> bool:
        cells = table[index].cells if index < len(table) else [""]
        return _fits(cells, width) and annotation(cells) is None and _has_known_name(cells, wanted)

    def is_title(index: int) -> bool:
        alone = sum(bool(cell.strip()) for cell in table[index].cells) == 1 < width
        heads_data = any(any(map(is_data, r.cells)) for r in table[index + 1 : index + 2])
        return _is_remark(table[index], width) or (alone and not heads_data)

    for index in range(len(table)):
        if named(index) and not named(index + 1) and not is_title(index):
            return index
        if all(_looks_like_row(record.cells, width) for record in table[index : index + 3]):
            break
    return None


def _header_of_short_rows(table: list[Record], wanted: Collection[str]) -> int | None:
    """A header with more names than most rows have cells, as they leave out empty last ones."""
    start = next((i for i, record in enumerate(table) if any(map(is_data, record.cells))), 0)
    cells = table[start - 1].cells
    is_wider = len(cells) > _usual_width(table)
    return start - 1 if start and is_wider and _has_known_name(cells, wanted) else None


def _looks_like_row(cells: list[str], width: int) -> bool:
    return len(cells) == width and any(map(is_data, cells))


def _numbers_as_names(cells: list[str]) -> bool:
    """Whether a first row with numbers is a header, like "gene,6,12" or pandas' ",0,1"."""
    values = numbers_among(cells)
    counts_up = (
        len(cells) > 1 and values == list(range(len(values))) and len(values) > (cells[0] != "")
    )
    return counts_up or (len(cells) > 1 and all(v > 1 and v.is_integer() for v in values[-1:]))


def _sample(rows: list[Record], width: int) -> list[list[str]]:
    """The whole rows, and the short ones that hold data, filled up."""
    return [
        cells + [""] * (width - len(cells))
        for cells in (record.cells for record in rows)
        if len(cells) == width or (1 < len(cells) < width and any(map(is_data, cells)))
    ]


def _lay_out(
    table: list[Record], separator: str, header: int | None, start: int, width: int
) -> Layout:
    if header is None:
        names = [str(column + 1) for column in range(width)]
        return Layout(separator, names, None, table[start].first, _sample(table[start:], width))
    annotations = list(takewhile(lambda row: annotation(row.cells), table[start:]))
    sample = _sample(table[start + len(annotations) :], width)
    names = [cell.strip() for cell in table[header].cells[:width]]
    if len(names) < width:
        ends_with_separator = all(not cells[-1].strip() for cells in sample)
        names.insert(len(names) if ends_with_separator else 0, "")
    first_line = [table[header], *annotations][-1].last + 1
    return Layout(separator, names, table[header], first_line, sample, annotations)


def _by_name(table: list[Record], separator: str, wanted: Collection[str]) -> Layout | None:
    width = _usual_width(table)
    header = _named_header(table, width, wanted)
    if header is None and separator != " ":
        header = _header_of_short_rows(table, wanted)
        width = len(table[header or 0].cells)
    return None if header is None else _lay_out(table, separator, header, header + 1, width)


def _outranks(layout: Layout, table: list[Record], rival: Layout) -> bool:
    """Whether a layout shows that the separator of an earlier one lies within cells."""
    assert layout.header is not None
    assert rival.header is not None
    line = rival.header.first
    if layout.header.first == line:  # decimal commas split the rows, but not the header
        return rival.separator != "\t" and len(rival.header.cells) == 1 < len(layout.header.cells)
    # Split at the bars of its lists, a row can pass for a header.
    rows = (record for record in table if layout.first_line <= record.first <= line <= record.last)
    return any(any(map(is_data, record.cells)) for record in rows)


def _by_shape(table: list[Record], separator: str) -> Layout | None:
    """Without a known name, the header is what comes before the first row with a number."""
    width = _usual_width(table)
    start = next((i for i, r in enumerate(table) if _looks_like_row(r.cells, width)), None)
    if start is None:
        return None
    if start and _fits(table[start - 1].cells, width) and not _is_remark(table[start - 1], width):
        return _lay_out(table, separator, start - 1, start, width)
    above = table[start - 1] if start and width > 1 else None
    if above and not _is_remark(above, width) and min(map(kind_of, above.cells)).is_p:
        raise FileProblem(
            f"the header on line {above.first + 1} has {len(above.cells)} names, "
            f"but the rows have {width} cells"
        )
    if _numbers_as_names(table[start].cells):
        return _lay_out(table, separator, start, start + 1, width)
    return _lay_out(table, separator, None, start, width)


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


def _sampled(lines: Sequence[str], separator: str) -> list[Record]:
    table, rows = [], 0
    for record in records(lines, separator):
        table.append(record)
        rows += not record.cells[0].startswith("#")
        if rows == _ROWS_SAMPLED:
            break
    return table


def _is_ragged(table: list[Record]) -> bool:
    widths = _widths(table)
    return max(widths.values()) < 0.9 * widths.total()


def find_layout(
    lines: Sequence[str], wanted: Collection[str] = (), separator: str | None = None
) -> Layout:
    """The layout of a file that starts with `lines`. `wanted` are column names the user gave."""
    tables = {_NO_SEPARATOR: _sampled(lines, _NO_SEPARATOR)}
    if not tables[_NO_SEPARATOR]:
        raise FileProblem("the file is empty")
    if separator or not _is_one_column(tables[_NO_SEPARATOR]):
        split = {s: _sampled(lines, s) for s in separator or _SEPARATORS}
        tables = {s: t for s, t in split.items() if t and _usual_width(t) > 1} or tables
    best: Layout | None = None
    for candidate, table in tables.items():
        layout = _by_name(table, candidate, wanted)
        if layout and (best is None or _outranks(layout, table, best)):
            best = layout
    if best:
        return best
    for candidate in sorted(tables, key=lambda s: _is_ragged(tables[s])):
        if layout := _by_shape(tables[candidate], candidate):
            return layout
    raise FileProblem("found no table of numbers in the first lines")
