"""From the cells of a column to checked values, on the scale that the file has them on."""

import math
from typing import NamedTuple

import numpy as np

from pi0jax._files import cells
from pi0jax._files.names import is_ratio_name
from pi0jax._files.problem import as_option
from pi0jax._files.request import Request
from pi0jax._files.selection import Tests
from pi0jax._files.table import Batch, Table
from pi0jax._inputs.scales import Scale
from pi0jax._math.slack import highest_valid

_TINY_P = np.float64(1e-300)
_SLACK, _FLOAT32_SLACK = (float(highest_valid(np.dtype(x))) - 1 for x in (np.float64, np.float32))


class _Range(NamedTuple):
    low: float
    high: float
    at_one: float  # the value for p = 1


_RANGES = {
    "p": _Range(0, 1, 1),
    "z": _Range(-math.inf, math.inf, 0),
    "chi2": _Range(0, math.inf, 0),
    "-log10": _Range(0, math.inf, 0),
    "log10": _Range(-math.inf, 0, 0),
    "ln": _Range(-math.inf, 0, 0),
}


class Values(NamedTuple):
    """Some rows of a column of tests.

    Attributes:
        written_logs: ln p of each plain p-value that `is_tiny`, from its digits, if asked for.
    """

    values: np.ndarray
    scale: Scale
    written_logs: np.ndarray | None = None


def is_tiny(p: np.ndarray) -> np.ndarray:
    """Which p-values may have underflowed, or have a q-value that does."""
    return (p < _TINY_P) & (p >= 0)


class RunningTotal:
    """Tells a row of totals from a test that is called "total"."""

    def __init__(self) -> None:
        self._sum, self._last = 0.0, math.nan

    def add(self, values: np.ndarray) -> None:
        finite = values[np.isfinite(values)]
        if len(finite):
            self._sum, self._last = self._sum + float(finite.sum()), float(finite[-1])

    @property
    def ends_with_its_sum(self) -> bool:
        return self._last != 0 and math.isclose(self._sum - self._last, self._last, rel_tol=1e-3)


def only_rows(batch: Batch, rows: np.ndarray) -> Batch:
    return Batch(
        {column: cells.taken(array, rows) for column, array in batch.columns.items()},
        lambda row: batch.place(int(rows[row])),
        lambda column: cells.taken(batch.written(column), rows),
    )


def _not_a_number(text: str, name: str) -> str:
    complaint = "is neither a number nor a missing value"
    bound = text.lstrip("<>≤≥= ")
    if bound != text and cells.is_number(bound):
        sign = text[: text.index(bound)].strip()
        return (
            f"{complaint}. Keep such rows, or π0 will be biased: use the exact p-values, "
            f"or remove the {sign!r} so that the bound stands for the value"
        )
    if text == name:
        return f"{complaint}, but a second header; pass the separate files with --together"
    return complaint


def _numbers(table: Table, batch: Batch, column: int, complaint: str = "") -> np.ndarray:
    try:
        return cells.numbers(batch.columns[column])
    except cells.NotANumber as error:
        complaint = complaint or _not_a_number(batch.text(column, error.row), table.names[column])
        raise table.cell_problem(batch, column, error.row, complaint) from None


def _z_scores(table: Table, batch: Batch, column: int, error_column: int) -> np.ndarray:
    effects, errors = (_numbers(table, batch, c).astype(float) for c in (column, error_column))

    def refuse(wrong: np.ndarray, where: int) -> None:
        if wrong.any():
            advice = as_option("--where", f"{table.names[where]} > 0")
            complaint = f"is not positive; leave such rows out with {advice}"
            raise table.cell_problem(batch, where, int(wrong.argmax()), complaint)

    if is_ratio_name(table.names[column]):  # its standard error is that of its log
        refuse(effects <= 0, column)
        effects = np.log(effects)
    refuse((errors < 0) | ((errors == 0) & (np.abs(effects) > 0)), error_column)
    with np.errstate(invalid="ignore", over="ignore"):  # 0 over 0 is a test that was not made
        return effects / errors


def _out_of_range(scale: str, lowest: float, highest: float) -> str:
    if scale == "chi2":
        return "is negative, which no χ² is; for z-scores, pass --scale z"
    if scale != "p":
        other = "--scale=-log10" if lowest >= 0 else "--scale log10 or --scale ln"
        advice = f"; for the other sign, pass {other}" if lowest >= 0 or highest <= 0 else ""
        return f"has the wrong sign for {scale} p{advice}"
    if lowest >= 0:
        return "is outside [0, 1]; if these are −log10 p or χ², pass --scale=-log10 or --scale chi2"
    if highest <= 0:
        return "is outside [0, 1]; if these are logs, pass --scale log10 or --scale ln"
    return "is outside [0, 1]; if these are z-scores, pass --scale z"


def _in_range(
    table: Table, batch: Batch, tests: Tests, values: np.ndarray, flag_invalid: bool
) -> np.ndarray:
    low, high, at_one = _RANGES[tests.scale.name]
    lowest, highest = np.fmin.reduce(values), np.fmax.reduce(values)
    if not (lowest < low or highest > high):
        return values
    slack = _FLOAT32_SLACK if values.dtype == np.float32 else _SLACK
    outside = (values < low) | (values > high)
    rounding = outside & (values >= at_one - slack) & (values <= at_one + slack)
    if not flag_invalid and (wrong := outside & ~rounding).any():
        complaint = _out_of_range(tests.scale.name, lowest, highest)
        raise table.cell_problem(batch, tests.column, int(wrong.argmax()), complaint)
    return np.where(rounding, at_one, values)


def _written_logs(batch: Batch, column: int, p: np.ndarray) -> np.ndarray | None:
    rows = np.flatnonzero(is_tiny(p))
    if not len(rows):
        return None
    written = cells.taken(batch.written(column), rows)
    texts, codes = cells.coded(written)  # a file may have millions of plain zeros
    logs = [
        cells.log_of_written(t) if cells.is_number(t) else -math.inf for t in cells.texts(texts)
    ]
    return np.array(logs)[codes]


def read_side(table: Table, batch: Batch, column: int, request: Request) -> np.ndarray:
    """A covariate that holds numbers, or the weights."""
    values = _numbers(table, batch, column, "is neither a number nor a missing value")
    if request.weights and (wrong := (values < 0) | np.isinf(values)).any():
        raise table.cell_problem(batch, column, int(wrong.argmax()), "cannot be a weight")
    return values


def read_values(table: Table, batch: Batch, tests: Tests, request: Request) -> Values:
    if tests.errors is not None:
        return Values(_z_scores(table, batch, tests.column, tests.errors), tests.scale)
    values = _numbers(table, batch, tests.column)
    values = _in_range(table, batch, tests, values, request.flag_invalid)
    if request.tiny and tests.scale.name == "p":
        return Values(values, tests.scale, _written_logs(batch, tests.column, values))
    return Values(values, tests.scale)
