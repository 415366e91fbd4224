"""Find the columns that the user names, or else those that hold the tests."""

import difflib
import math
import re
import statistics
from collections.abc import Sequence

from pi0jax._files import names
from pi0jax._files.cells import is_missing, is_number, mostly_numbers, numbers_among, to_number
from pi0jax._files.names import Kind, kind_of
from pi0jax._files.problem import FileProblem, as_option, listed, quoted
from pi0jax._files.table import Table
from pi0jax._files.tools import Tool, columns_like

_ROUNDING_OF_LOGS = 0.01  # as from two decimals; an adjustment moves a log by far more
_NEVER_CHOSEN = (Kind.ADJUSTED, Kind.SIDE_TEST)


def names_of(table: Table, columns: Sequence[int]) -> list[str]:
    return [table.names[column] for column in columns]


def find_columns(table: Table, name: str) -> list[int]:
    """The column with this name or number, in any case and punctuation, or those of a pattern."""
    for spell in (str.strip, lambda text: re.sub(r"[\s#._-]", "", text).casefold()):
        found = [i for i, other in enumerate(table.names) if spell(other) == spell(name)]
        if len(found) > 1:
            numbers = " or ".join(str(column + 1) for column in found)
            raise FileProblem(
                f"{len(found)} columns are called {quoted(name)}; give a number: {numbers}"
            )
        if found:
            return found
    if name.isdecimal() and 1 <= int(name) <= len(table.names):
        return [int(name) - 1]
    if found := [i for i, other in enumerate(table.names) if names.matches(name, other)]:
        return found
    close = difflib.get_close_matches(name, table.names, n=1)
    hint = f" (did you mean {quoted(close[0])}?)" if close else ""
    raise FileProblem(f"no column {quoted(name)}{hint}; the columns are {listed(table.names)}")


def find_column(table: Table, name: str) -> int:
    found = find_columns(table, name)
    if len(found) > 1:
        raise FileProblem(f"{quoted(name)} fits several columns: {listed(names_of(table, found))}")
    return found[0]


def _is_log_of(table: Table, column: int, other: int) -> bool:
    """Whether a column is ±log10 of another, to judge by the first rows."""
    cells = zip(table.sampled(column), table.sampled(other), strict=True)
    pairs = [(abs(to_number(a)), to_number(b)) for a, b in cells if is_number(a) and is_number(b)]
    # Near 1, raw and adjusted p-values agree anyway.
    gaps = [abs(log + math.log10(p)) for log, p in pairs if log > 2 * _ROUNDING_OF_LOGS and p > 0]
    return bool(gaps) and statistics.median(gaps) <= _ROUNDING_OF_LOGS


def kinds_of(table: Table, columns: Sequence[int]) -> dict[int, Kind]:
    """By name, except that the log of an adjusted column is adjusted too."""
    kinds = {column: kind_of(table.names[column]) for column in columns}
    adjusted = [c for c, name in enumerate(table.names) if kind_of(name) is Kind.ADJUSTED]
    for column, kind in kinds.items():
        is_log = kind.is_log10 or kind is Kind.LOG
        if is_log and any(_is_log_of(table, column, other) for other in adjusted):
            kinds[column] = Kind.ADJUSTED
    return kinds


def _numeric_columns(table: Table, free: Sequence[int]) -> list[int]:
    """All columns but identifiers."""

    def is_identifier(column: int) -> bool:
        cells = [cell for cell in table.sampled(column) if not is_missing(cell)]
        values = numbers_among(cells) if column == 0 else []
        counts = bool(values) and all(v.is_integer() for v in values) and max(values) > 1
        return table.names[column] == "" or counts or bool(cells and not mostly_numbers(cells))

    return [column for column in free if not is_identifier(column)]


def _of_tool(table: Table, tool: Tool | None, free: Sequence[int]) -> list[int]:
    options = [
        found
        for pattern in (tool.tests if tool else ())
        if (found := [c for c in columns_like(pattern, table.names) if c in free])
    ]
    filled = (found for found in options if numbers_among(table.sampled(found[0])))
    return next(filled, options[0] if options else [])


def _named_as_tests(
    table: Table, free: Sequence[int], tool: Tool | None, scale: str | None, wide: bool
) -> list[int]:
    if scale in ("z", "chi2"):
        found = [c for c in free if names.names_statistic(table.names[c], scale)]
        plain = [c for c in found if kind_of(table.names[c]) is Kind.Z]
        return found if wide else plain or found
    if tool and scale in (None, tool.scale) and (found := _of_tool(table, tool, free)):
        return found
    ranks = [[Kind.P], [Kind.LOG10], [Kind.QUALIFIED_P], [Kind.QUALIFIED_LOG10]]
    if wide:
        ranks = [[Kind.P, Kind.QUALIFIED_P], [Kind.LOG10, Kind.QUALIFIED_LOG10]]
    if scale not in (None, "p"):
        ranks = sorted([*ranks, [Kind.LOG]], key=lambda rank: rank[0] in (Kind.P, Kind.QUALIFIED_P))
    elif scale is None and not wide:
        ranks.append([Kind.Z])
    kinds = kinds_of(table, free)
    return next((found for rank in ranks if (found := [c for c in free if kinds[c] in rank])), [])


def base_of_log_needed(table: Table, column: int) -> FileProblem:
    scales = "--scale=-log10 if that is 10"
    if min(numbers_among(table.sampled(column)), default=0) < 0:
        scales = "--scale ln or --scale log10"
    name = quoted(table.names[column])
    return FileProblem(f"{name} is a log whose base is not known; pass {scales}")


def _none_found(table: Table, free: Sequence[int], scale: str | None) -> FileProblem:
    kinds, everything = kinds_of(table, free), listed(table.names)
    best = min(kinds.values(), default=Kind.OTHER)
    found = [column for column in free if kinds[column] is best]
    if best is Kind.LOG and scale is None:
        return base_of_log_needed(table, found[0])
    effects, errors = (
        list(filter(is_such, table.names))
        for is_such in (names.is_effect_name, names.is_error_name)
    )
    advice = "choose one with --column"
    values = [v for c in _numeric_columns(table, free) for v in numbers_among(table.sampled(c))]
    if effects and errors:
        advice = f"pass {as_option('--column', effects[0])} {as_option('--se', errors[0])}"
    elif values and 0 <= min(values) <= max(values) <= 1 and table.has_header:
        advice += ", or take all with --wide"
    if best in _NEVER_CHOSEN:
        what = "adjusted p-values or their logs" if best is Kind.ADJUSTED else "side tests"
        rest = advice if effects and errors else f"the columns are {everything}"
        return FileProblem(
            f"found only {what} ({listed(names_of(table, found))}), "
            f"but π0 needs the raw p-values of the main test; {rest}"
        )
    if not table.has_header:
        return FileProblem(
            f"there is no header, and the columns are numbered {everything}; {advice}"
        )
    what = {"z": "z-scores", "chi2": "χ² statistics"}.get(scale or "", "p-values")
    return FileProblem(f"no column is named like {what}: {everything}; {advice}")


def one_test_column(table: Table, free: Sequence[int], tool: Tool | None, scale: str | None) -> int:
    found = _named_as_tests(table, free, tool, scale, wide=False)
    if len(found) > 1:
        is_z = kind_of(table.names[found[0]]) is Kind.Z
        raise FileProblem(
            f"several columns could hold the p-values: {listed(names_of(table, found))}; "
            f"choose one with --column, or take all with --wide{' --scale z' if is_z else ''}"
        )
    if found:
        return found[0]
    if len(free) == len(table.names) == 1 and kind_of(table.names[0]) not in _NEVER_CHOSEN:
        return 0
    raise _none_found(table, free, scale)


def all_test_columns(
    table: Table, free: Sequence[int], tool: Tool | None, scale: str | None
) -> list[int]:
    """The columns that are named as tests, or else all but identifiers and side tests."""
    numeric = _numeric_columns(table, free)
    if found := _named_as_tests(table, numeric, tool, scale, wide=True):
        return found
    if not numeric:
        raise FileProblem(f"no column holds numbers; the columns are {listed(table.names)}")
    if not table.has_header and len(numeric) < len(free):
        raise FileProblem("cannot tell whether the first row is a header; give the columns names")
    kinds = kinds_of(table, numeric)
    found = [column for column in numeric if kinds[column] is not Kind.SIDE_TEST]
    hides_adjustment = any(kinds[c] != kind_of(table.names[c]) for c in found)
    if hides_adjustment or not found:
        raise _none_found(table, free, scale)
    return found


def effect_column(table: Table, free: Sequence[int]) -> int:
    found = [column for column in free if names.is_effect_name(table.names[column])]
    if len(found) != 1:
        choices = listed(names_of(table, found or free))
        raise FileProblem(
            f"--se needs the column of the effects; pass --column for one of {choices}"
        )
    return found[0]
