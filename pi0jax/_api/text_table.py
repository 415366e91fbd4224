"""Lay out records as aligned text."""

import math
from typing import Any

_NUMBER = "{:.4f}"


def format_cell(value: Any, number: str = _NUMBER) -> str:
    if isinstance(value, float):
        return "-" if math.isnan(value) else number.format(value)
    text = " ".join(value) if isinstance(value, list) else str(value)
    return text if text.isprintable() else ascii(text)


def format_table(records: list[dict[str, Any]], number: str = _NUMBER) -> list[str]:
    """Lines of text, the header first. Numbers align to the right, but not in the first column."""
    columns = []
    for position, key in enumerate(records[0]):
        cells = [key, *(format_cell(record[key], number) for record in records)]
        numeric = position > 0 and isinstance(records[0][key], int | float)
        width = max(map(len, cells))
        columns.append([cell.rjust(width) if numeric else cell.ljust(width) for cell in cells])
    return ["  ".join(row).rstrip() for row in zip(*columns, strict=True)]
