"""Records as CSV or JSON text."""

import csv
import io
import json
import math
import re
from collections.abc import Iterable, Mapping, Sequence

type Record = Mapping[str, object]

_FORMULA = re.compile(r"(?!([-+]?[\d.]+([eE][-+]?\d+)?|--?)$)\s*[-=+@]|[\t\r]")
_JSON = json.JSONEncoder(ensure_ascii=False)


def _plain(value: object) -> object:
    return None if isinstance(value, float) and math.isnan(value) else value


def _spreadsheet_cell(value: object) -> object:
    if isinstance(value, list):
        return "|".join(value)
    # A spreadsheet would run a label that starts like a formula.
    return "'" + value if isinstance(value, str) and _FORMULA.match(value) else _plain(value)


def csv_lines(rows: Iterable[Iterable[object]], separator: str = ",") -> str:
    buffer = io.StringIO()
    writer = csv.writer(buffer, delimiter=separator, lineterminator="\n")
    writer.writerows(map(_spreadsheet_cell, row) for row in rows)
    return buffer.getvalue()


def as_csv(records: Sequence[Record], separator: str = ",", *, header: bool = True) -> str:
    names = csv_lines([records[0]], separator) if header else ""
    return names + csv_lines((record.values() for record in records), separator)


def json_items(records: Iterable[Record]) -> str:
    """A line for each record, to go between the brackets of a list."""
    plain = ({key: _plain(value) for key, value in record.items()} for record in records)
    return ",\n".join(map(_JSON.encode, plain))
