"""Records as CSV or JSON text."""

import csv
import io
import json
import math
import re
from typing import Any

_FORMULA = re.compile(r"(?![-+]?[\d.]+$)\s*[-=+@]|[\t\r]")


def _plain(value: Any) -> Any:
    return None if isinstance(value, float) and math.isnan(value) else value


def _spreadsheet_cell(value: Any) -> Any:
    if isinstance(value, list):
        return "|".join(value)
    # A spreadsheet would run a label that starts like a formula.
    return "'" + value if isinstance(value, str) and _FORMULA.match(value) else _plain(value)


def as_csv(records: list[dict[str, Any]], separator: str = ",") -> str:
    buffer = io.StringIO()
    writer = csv.writer(buffer, delimiter=separator, lineterminator="\n")
    writer.writerow(records[0])
    writer.writerows(map(_spreadsheet_cell, record.values()) for record in records)
    return buffer.getvalue()


def as_json(records: list[dict[str, Any]]) -> str:
    plain = ({key: _plain(value) for key, value in record.items()} for record in records)
    return "[\n" + ",\n".join(json.dumps(record, ensure_ascii=False) for record in plain) + "\n]\n"
