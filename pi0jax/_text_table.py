"""Lay out records as aligned text."""

import math
from typing import Any


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return "-" if math.isnan(value) else f"{value:.4f}"
    text = " ".join(value) if isinstance(value, list) else str(value)
    return text if text.isprintable() else ascii(text)


def format_table(records: list[dict[str, Any]]) -> list[str]:
    """Lines of text, the header first. Numbers align to the right, but not in the first column."""
    columns = []
    for position, key in enumerate(records[0]):
        cells = [key, *(_cell(record[key]) for record in records)]
        numeric = position > 0 and isinstance(records[0][key], int | float)
        width = max(map(len, cells))
        columns.append([cell.rjust(width) if numeric else cell.ljust(width) for cell in cells])
    return ["  ".join(row).rstrip() for row in zip(*columns, strict=True)]
