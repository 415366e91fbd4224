"""Decide which columns of a table to read."""

import difflib
import re
from dataclasses import dataclass
from typing import Literal, NamedTuple

from pi0jax._files.cells import is_missing, is_number, to_number
from pi0jax._files.names import Kind, is_id_name, kind_of
from pi0jax._files.problem import FileProblem, listed, quoted
from pi0jax._files.table import Table

Scale = Literal["p", "-log10", "log10"]


@dataclass(frozen=True)
class Request:
    """What the user asked for."""

    columns: tuple[str, ...] = ()
    by: tuple[str, ...] = ()
    wide: bool = False
    scale: Scale | None = None
    flag_invalid: bool = False
    ids: tuple[str, ...] | None = None  # to read identifiers too; empty to have them found

    @property
    def names(self) -> tuple[str, ...]:
        return self.columns + self.by + (self.ids or ())


class Selection(NamedTuple):
    columns: list[int]
    scales: list[Scale]
    by: list[int]
    remark: str


def find_column(table: Table, name: str) -> int:
    """The column with this name, in any case and punctuation if need be."""
    for spell in (str.strip, lambda text: re.sub(r"[\s#._-]", "", text).casefold()):
        found = [i for i, other in enumerate(table.names) if spell(other) == spell(name)]
        if len(found) > 1:
            raise FileProblem(f"{len(found)} columns are called {quoted(name)}; give a number")
        if found:
            return found[0]
    if name.isdecimal() and 1 <= int(name) <= len(table.names):
        return int(name) - 1
    close = difflib.get_close_matches(name, table.names, n=1)
    hint = f" (did you mean {quoted(close[0])}?)" if close else ""
    raise FileProblem(f"no column {quoted(name)}{hint}; the columns are {listed(table.names)}")


def _p_column(table: Table, free: list[int]) -> int:
    kinds = {column: kind_of(table.names[column]) for column in free}
    best = min(kinds.values(), default=Kind.OTHER)
    found = [column for column in free if kinds[column] == best]
    names = listed([table.names[column] for column in found])
    choose = "choose one with --column, or take all with --wide"
    if best == Kind.ADJUSTED:
        raise FileProblem(
            f"found only adjusted p-values ({names}), but π0 needs raw ones; "
            f"the columns are {listed(table.names)}"
        )
    if len(found) == 1 and (best.is_p or len(table.names) == 1):
        return found[0]
    if best.is_p:
        raise FileProblem(f"several columns could hold the p-values: {names}; {choose}")
    if not table.has_header:
        raise FileProblem(f"there is no header, and the columns are numbered {names}; {choose}")
    raise FileProblem(f"no column is named like p-values: {listed(table.names)}; {choose}")


def _wide_columns(table: Table, free: list[int]) -> list[int]:
    """All columns but identifiers. One mistyped cell does not make a column an identifier."""
    sample = table.sample

    def is_identifier(column: int) -> bool:
        cells = [row[column] for row in sample if not is_missing(row[column])]
        values = [to_number(cell) for cell in cells if is_number(cell)]
        counts = bool(values) and all(v.is_integer() for v in values) and max(values) > 1
        return table.names[column] == "" or 2 * len(values) < len(cells) or (column == 0 and counts)

    found = [column for column in free if not is_identifier(column)]
    if not found:
        raise FileProblem(f"no column holds numbers; the columns are {listed(table.names)}")
    if not table.has_header and len(found) < len(free):
        raise FileProblem("cannot tell whether the first row is a header; give the columns names")
    return found


def _id_column(table: Table, groups: list[int], taken: list[int]) -> int:
    """A column with a usual name, or else the first of text, that has no repeats at the top."""
    sample = table.sample
    free = [column for column in range(len(table.names)) if column not in groups + taken]
    named = [column for column in free if is_id_name(table.names[column])]
    text = [c for c in free if not any(is_number(row[c]) for row in sample)]
    for column in named + text:
        keys = [tuple(row[c] for c in (*groups, column)) for row in sample if row[column].strip()]
        if keys and len(set(keys)) == len(keys):
            return column
    raise FileProblem(
        f"no column identifies the rows; name one or more with --id: {listed(table.names)}"
    )


def select(table: Table, request: Request) -> Selection:
    by = [find_column(table, name) for name in request.by]
    ids = [find_column(table, name) for name in request.ids or ()]
    free = [column for column in range(len(table.names)) if column not in by + ids]
    if request.columns:
        columns = list(dict.fromkeys(find_column(table, name) for name in request.columns))
    else:
        columns = _wide_columns(table, free) if request.wide else [_p_column(table, free)]

    names = [table.names[column] for column in columns]
    kinds = list(map(kind_of, names))
    scales: list[Scale] = [
        request.scale or ("-log10" if kind in (Kind.LOG10, Kind.QUALIFIED_LOG10) else "p")
        for kind in kinds
    ]
    remark = f"using column{'s' * (len(names) > 1)} {listed(names, 8)}"
    if logs := set(scales) - {"p"}:
        remark += f", converted from {logs.pop()} p"
    if request.wide and (left := [table.names[c] for c in free if c not in columns]):
        remark += f", not {listed(left, 8)}"
    if Kind.ADJUSTED in kinds:
        remark += "; the name suggests adjusted p-values, but π0 needs raw ones"
    if request.ids is not None:
        ids = ids or [_id_column(table, by, columns)]
        remark += f"; rows are identified by {listed([table.names[c] or 'row names' for c in ids])}"
    return Selection(columns, scales, by + ids, remark)
