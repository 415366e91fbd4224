"""Turn the cells of a column into numbers."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_MISSING: tuple[str, ...] = (
    "",
    ".",
    "-",
    "--",
    "–",
    "—",
    "?",
    "na",
    "n/a",
    "n.a.",
    "#n/a",
    "#na",
    "<na>",
    "nan",
)
_MISSING += ("-nan", "null", "none", "missing", "\\n")
MISSING_AS_WRITTEN = sorted({form(m) for m in _MISSING for form in (str, str.upper, str.title)})
MISSING_AS_WRITTEN.append("NaN")
_NUMBER = re.compile(r"[-+−]?((\d+[.,]?\d*|[.,]\d+)(e[-+−]?\d+)?|inf|infinity)", re.I | re.A)


class NotANumber(ValueError):
    def __init__(self, row: int) -> None:
        self.row = row


def as_text(raw: bytes) -> str:
    """Bytes that are not UTF-8 become escapes, so that distinct labels stay distinct."""
    return raw.decode("utf-8-sig", "backslashreplace")


def is_missing(cell: str) -> bool:
    return cell.strip().lower() in _MISSING


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell.strip()) is not None


def to_number(cell: str) -> float:
    """A comma can only be a decimal mark, since no p-value reaches a thousand."""
    return float(cell.strip().replace(",", ".").replace("−", "-"))


def cell_text(column: pa.Array, row: int) -> str:
    cell = column[row].as_py()
    return as_text(cell) if isinstance(cell, bytes) else str(cell)


def _as_numpy(numbers: pa.Array) -> np.ndarray:
    # Arrow's own conversion imports pandas, which takes longer than most files.
    validity, data = numbers.buffers()
    values = np.frombuffer(data, np.float64, len(numbers), 8 * numbers.offset)
    if not numbers.null_count:
        return values
    present = np.unpackbits(np.frombuffer(validity, np.uint8), bitorder="little")
    return np.where(present[numbers.offset :][: len(values)], values, np.nan)


def numbers(column: pa.Array) -> np.ndarray:
    """float64 values with NaN for missing ones. Raises `NotANumber` at any other cell."""
    if len(column) == 0:
        return np.empty(0)
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    try:
        return _as_numpy(column.cast(pa.float64(), safe=False))
    except pa.ArrowInvalid:
        pass
    try:
        tidy = pc.ascii_trim_whitespace(column.cast(pa.string()))
        tidy = pc.if_else(pc.is_in(pc.ascii_lower(tidy), pa.array(_MISSING)), None, tidy)
        return _as_numpy(pc.replace_substring(tidy, ",", ".").cast(pa.float64()))
    except pa.ArrowInvalid:
        pass
    values = np.full(len(column), np.nan)
    for row, raw in enumerate(column.cast(pa.binary()).to_pylist()):
        cell = as_text(raw or b"")
        if is_number(cell):
            values[row] = to_number(cell)
        elif not is_missing(cell):
            raise NotANumber(row)
    return values


def labels(column: pa.Array) -> tuple[list[str], np.ndarray]:
    """Label texts, which may repeat, and an index into them for each row."""
    if pa.types.is_dictionary(column.type) and column.null_count:
        column = column.dictionary_decode()
    if not pa.types.is_dictionary(column.type):
        column = column.dictionary_encode(null_encoding="encode")
    texts = [
        as_text(label) if isinstance(label, bytes) else "" if label is None else str(label)
        for label in column.dictionary.to_pylist()
    ]
    return [text.strip() for text in texts], np.from_dlpack(column.indices)
