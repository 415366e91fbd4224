"""Turn the cells of a column into numbers or labels.

Arrow's own conversions to and from NumPy import pandas, which takes longer than most files, so
the usual paths here go through buffers.
"""

import math
import re
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_MISSING = (
    *("", ".", "-", "--", "–", "—", "?", "\\n"),
    *("na", "n/a", "n.a.", "#n/a", "#na", "<na>", "nan", "-nan", "null", "none", "missing"),
)
MISSING_AS_WRITTEN = sorted({form(m) for m in _MISSING for form in (str, str.upper, str.title)})
MISSING_AS_WRITTEN.append("NaN")
_NUMBER = re.compile(r"[-+−]?((\d+([.,]\d*)?|[.,]\d+)(e[-+−]?\d+)?|inf|infinity)", re.I | re.A)


class NotANumber(ValueError):
    def __init__(self, row: int) -> None:
        self.row = row


def as_text(raw: bytes) -> str:
    """Bytes that are not UTF-8 become escapes, so that distinct labels stay distinct."""
    return raw.decode("utf-8", "backslashreplace").removeprefix("\ufeff")


def is_missing(cell: str) -> bool:
    return cell.strip().lower() in _MISSING


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell.strip()) is not None


def is_data(cell: str) -> bool:
    """A mistyped number is data too: it must be reported, not taken for a header."""
    cell = cell.strip()
    return (
        is_number(cell) or (cell != "" and is_missing(cell)) or cell.startswith(("0.", "0,", "<"))
    )


def to_number(cell: str) -> float:
    """A comma is taken for a decimal mark."""
    return float(cell.strip().replace(",", ".").replace("−", "-"))


def numbers_among(cells: Iterable[str]) -> list[float]:
    return [to_number(cell) for cell in cells if is_number(cell)]


def mostly_numbers(cells: Iterable[str]) -> bool:
    """One mistyped cell does not make a column one of text."""
    kinds = [is_number(cell) for cell in cells if not is_missing(cell)]
    return 2 * sum(kinds) >= max(len(kinds), 1)


def log_of_written(cell: str) -> float:
    """The natural log of a number such as 7e-894, which no float holds."""
    digits, _, exponent = cell.lower().partition("e")
    size = to_number(digits)
    return math.log(size) + to_number(exponent or "0") * math.log(10) if size > 0 else -math.inf


def texts(column: pa.Array) -> list[str]:
    """Each cell without the blanks around it. A null is empty."""
    return [
        (as_text(cell) if isinstance(cell, bytes) else "" if cell is None else str(cell)).strip()
        for cell in column.to_pylist()
    ]


def taken(column: pa.Array, rows: np.ndarray) -> pa.Array:
    buffer = pa.py_buffer(np.ascontiguousarray(rows, np.int64))
    return column.take(pa.Array.from_buffers(pa.int64(), len(rows), [None, buffer]))


def _as_numpy(numbers: pa.Array) -> np.ndarray:
    validity, data = numbers.buffers()
    values = np.frombuffer(data, np.float64, len(numbers), 8 * numbers.offset)
    if not numbers.null_count:
        return values
    present = np.unpackbits(np.frombuffer(validity, np.uint8), bitorder="little")
    return np.where(present[numbers.offset :][: len(values)], values, np.nan)


def _one_by_one(column: pa.Array, decimal_commas: bool) -> np.ndarray:
    values = np.full(len(column), np.nan)
    for row, cell in enumerate(texts(column)):
        if is_number(cell) and (decimal_commas or "," not in cell):
            values[row] = to_number(cell)
        elif not is_missing(cell):
            raise NotANumber(row)
    return values


def numbers(column: pa.Array, decimal_commas: bool = True) -> np.ndarray:
    """Floats with NaN for missing cells. Raises `NotANumber` at any other cell."""
    if len(column) == 0:
        return np.empty(0)
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    try:
        values = _as_numpy(column.cast(pa.float64(), safe=False))
        return values.astype(np.float32) if column.type == pa.float32() else values
    except pa.ArrowInvalid:
        pass
    try:
        tidy = pc.ascii_trim_whitespace(column.cast(pa.string()))
        tidy = pc.if_else(pc.is_in(pc.ascii_lower(tidy), pa.array(_MISSING)), None, tidy)
        tidy = pc.replace_substring(tidy, ",", ".") if decimal_commas else tidy
        return _as_numpy(tidy.cast(pa.float64()))
    except pa.ArrowInvalid:
        return _one_by_one(column, decimal_commas)


def coded(column: pa.Array) -> tuple[pa.Array, np.ndarray]:
    """Labels, some of which may repeat or have no row, and an index into them for each row."""
    if pa.types.is_dictionary(column.type) and column.null_count:
        column = column.dictionary_decode()
    if not pa.types.is_dictionary(column.type):
        column = column.dictionary_encode(null_encoding="encode")
    return column.dictionary, np.from_dlpack(column.indices)
