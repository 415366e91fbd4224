"""Print records in the format that was asked for."""

import itertools
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import BinaryIO

from pi0jax._api.text_table import format_table
from pi0jax._cli.options import Format
from pi0jax._files.compression import compressing, split_ending
from pi0jax._files.records import Record, as_csv, json_items
from pi0jax._files.writing import atomic_output

_RECORDS_AT_ONCE = 2**14
_FORMATS = {"csv": Format.csv, "tsv": Format.csv, "json": Format.json}
_NOT_WRITTEN = ("parquet", "npy", "xlsx", "xls", "zip")


def ending_of(output: str | None) -> str:
    """The ending that tells the format, as "csv" of x.csv.gz."""
    _, dot, ending = split_ending(output or "")[0].lower().rpartition(".")
    return ending if dot else ""


def check_text_output(output: str | None) -> None:
    if ending_of(output) in _NOT_WRITTEN:
        raise ValueError(f"cannot write {output}; give a name that ends in .csv, .tsv or .json")


@contextmanager
def output_stream(output: str | None) -> Iterator[BinaryIO]:
    """Compressed if the name asks for it."""
    with atomic_output(output) as raw, compressing(raw, split_ending(output or "")[1]) as stream:
        yield stream


def _texts(records: Iterator[Record], form: Format, separator: str) -> Iterator[str]:
    is_first = True
    while block := list(itertools.islice(records, _RECORDS_AT_ONCE)):
        if form is Format.json:
            yield ("[\n" if is_first else ",\n") + json_items(block)
        elif form is Format.csv:
            yield as_csv(block, separator, header=is_first)
        else:
            lines = format_table(list(map(dict, block)))
            yield "\n".join(lines if is_first else lines[1:]) + "\n"
        is_first = False
    if form is Format.json:
        yield "[]\n" if is_first else "\n]\n"


def write_records(
    records: Iterable[Record],
    form: Format | None,
    output: str | None,
    otherwise: Format = Format.table,
) -> None:
    """Without `form`, the ending of `output` decides, and then `otherwise`."""
    ending = ending_of(output)
    form = form or _FORMATS.get(ending, otherwise)
    with output_stream(output) as stream:
        for text in _texts(iter(records), form, "\t" if ending == "tsv" else ","):
            stream.write(text.encode(errors="backslashreplace"))
