"""Print records as a table, CSV or JSON."""

import csv
import io
import json
import math
import re
from typing import Any

from pi0jax._cli.options import Format
from pi0jax._files.writing import atomic_output
from pi0jax._text_table import format_table

_FORMULA = re.compile(r"(?![-+]?[\d.]+$)\s*[-=+@]|[\t\r]")


def _plain(value: Any) -> Any:
    return None if isinstance(value, float) and math.isnan(value) else value


def _spreadsheet_cell(value: Any) -> Any:
    if isinstance(value, list):
        return "|".join(value)
    # A spreadsheet would run a label that starts like a formula.
    return "'" + value if isinstance(value, str) and _FORMULA.match(value) else _plain(value)


def write_records(records: list[dict[str, Any]], form: Format | None, output: str | None) -> None:
    ending = (output or "").lower().rpartition(".")[2]
    form = form or {"csv": Format.csv, "tsv": Format.csv, "json": Format.json}.get(ending)
    if form is Format.json:
        plain = ({key: _plain(value) for key, value in record.items()} for record in records)
        text = "[\n" + ",\n".join(json.dumps(r, ensure_ascii=False) for r in plain) + "\n]\n"
    elif form is Format.csv:
        buffer = io.StringIO()
        writer = csv.writer(buffer, delimiter="\t" if ending == "tsv" else ",", lineterminator="\n")
        writer.writerow(records[0])
        writer.writerows(map(_spreadsheet_cell, record.values()) for record in records)
        text = buffer.getvalue()
    else:
        text = "\n".join(format_table(records)) + "\n"
    with atomic_output(output) as stream:
        stream.write(text.encode(errors="backslashreplace"))
