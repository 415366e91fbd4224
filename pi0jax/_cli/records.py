"""Print records in the format that was asked for."""

from typing import Any

from pi0jax._api.text_table import format_table
from pi0jax._cli.options import Format
from pi0jax._files.records import as_csv, as_json
from pi0jax._files.writing import atomic_output


def write_records(records: list[dict[str, Any]], form: Format | None, output: str | None) -> None:
    ending = (output or "").lower().rpartition(".")[2]
    form = form or {"csv": Format.csv, "tsv": Format.csv, "json": Format.json}.get(ending)
    if form is Format.json:
        text = as_json(records)
    elif form is Format.csv:
        text = as_csv(records, "\t" if ending == "tsv" else ",")
    else:
        text = "\n".join(format_table(records)) + "\n"
    with atomic_output(output) as stream:
        stream.write(text.encode(errors="backslashreplace"))
