"""A sheet of a workbook, read as the text that saving it would give."""

import csv
import io
from collections.abc import Collection, Iterable
from contextlib import suppress

from python_calamine import (
    CalamineError,
    CalamineWorkbook,
    CellError,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from pi0jax._files.names import Kind, kind_of, matches
from pi0jax._files.problem import FileProblem, listed, quoted
from pi0jax._files.text import TextTable
from pi0jax._files.tools import recognise


def _text(cell: object) -> str:
    """Without line breaks, so that lines have the numbers of the sheet's rows."""
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0")
    if isinstance(cell, CellError):
        return cell.value
    return " ".join(str(cell).splitlines())


class SheetTable(TextTable):
    unit, ending = "row", ".xlsx"

    def __init__(
        self, name: str, rows: Iterable[Iterable[object]], wanted: Collection[str]
    ) -> None:
        text, self.sheet = io.StringIO(), name
        writer = csv.writer(text, delimiter="\t", lineterminator="\n")
        writer.writerows(map(_text, row) for row in rows)
        super().__init__(io.BytesIO(text.getvalue().encode()).read, wanted, "\t")


def _named(sheets: list[str], name: str) -> str:
    alike = [sheet for sheet in sheets if sheet.strip().casefold() == name.strip().casefold()]
    if alike:
        return name if name in alike else alike[0]
    if name.isdecimal() and 1 <= int(name) <= len(sheets):
        return sheets[int(name) - 1]
    raise FileProblem(f"no sheet {quoted(name)}; the sheets are {listed(sheets)}")


def _has_tests(table: SheetTable, wanted: Collection[str]) -> bool:
    named = any(matches(pattern, name) for pattern in wanted for name in table.names)
    return named or min(map(kind_of, table.names)) <= Kind.LOG or bool(recognise(table.names))


def _chosen(book: CalamineWorkbook, sheet: str | None, wanted: Collection[str]) -> SheetTable:
    def table(name: str) -> SheetTable:
        cells = book.get_sheet_by_name(name, load_merged_cells=False)
        rows = cells.to_python(skip_empty_area=False, preserve_errors=True)
        # Empty rows stay for their numbers, but not the empty columns on the left.
        left = min((next((i for i, c in enumerate(r) if c != ""), len(r)) for r in rows), default=0)
        return SheetTable(name, (row[left:] for row in rows), wanted)

    if sheet is not None:
        return table(_named(book.sheet_names, sheet))
    shown = [
        about.name
        for about in book.sheets_metadata
        if about.typ == SheetTypeEnum.WorkSheet and about.visible == SheetVisibleEnum.Visible
    ]
    if len(shown) == 1:
        return table(shown[0])
    tables = []
    for name in shown:
        with suppress(FileProblem):  # a sheet of notes, or an empty one
            tables.append(table(name))
    tables = [t for t in tables if t.sample and _has_tests(t, wanted)] or tables
    if len(tables) != 1:
        names = listed([str(t.sheet) for t in tables] or book.sheet_names)
        raise FileProblem(f"choose one of the sheets {names} with --sheet")
    return tables[0]


def open_sheet(content: bytes, sheet: str | None, wanted: Collection[str]) -> SheetTable:
    """The sheet of this name or number, or else the only one with tests."""
    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(content))
        return _chosen(book, sheet, wanted)
    except CalamineError as error:
        raise FileProblem(
            f"cannot be read as a workbook ({error}); it is damaged or cut short, "
            "or it is a zip archive, which must be unpacked first"
        ) from None
