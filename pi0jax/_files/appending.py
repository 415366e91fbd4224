"""Copy a table with columns added. In text, every byte of the other cells stays as it was."""

import csv
import io
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pi0jax._files.binary import ArrayTable, ParquetTable
from pi0jax._files.table import Table
from pi0jax._files.text import Chunk, Parsed, TextTable
from pi0jax._kernels.threads import in_parallel

_MISSING = "NA"


def unused_name(name: str, table: Table) -> str:
    while name.casefold() in map(str.casefold, table.names):
        name += "_pi0jax"
    return name


def _cells(columns: list[np.ndarray], separator: str, decimal_comma: bool) -> pa.Array:
    """For each row, the new cells with a separator before each."""
    texts: list[Any] = [""]
    for column in columns:
        text = pa.array(column, mask=np.isnan(column)).cast(pa.string())
        if decimal_comma:
            text = pc.replace_substring(text, ".", ",")
            text = pc.binary_join_element_wise('"', text, '"', "") if separator == "," else text
        texts.append(text.fill_null(_MISSING))
    return pc.binary_join_element_wise(*texts, separator).cast(pa.binary())


def _insert(
    text: bytes, lines: np.ndarray, cells: pa.Array, surplus: dict[int, int], separator: str
) -> bytes:
    """Put each of the cells at the end of its line, before the line break and any surplus cells."""
    data = np.frombuffer(text, np.uint8)
    breaks = np.append(np.flatnonzero(data == ord("\n")), len(data))
    starts, ends = np.append(0, breaks + 1)[lines], breaks[lines]
    while (returns := (ends > starts) & (data[ends - 1] == ord("\r"))).any():
        ends -= returns
    for line, count in surplus.items():
        row = lines.searchsorted(line)
        ends[row] = starts[row] + len(
            text[starts[row] : ends[row]].rsplit(separator.encode(), count)[0]
        )
    filled = ends > starts  # an empty line stays empty
    offsets = np.append(0, ends[filled]).astype(np.int32)
    pieces = pa.Array.from_buffers(
        pa.binary(), len(offsets) - 1, [None, pa.py_buffer(offsets), pa.py_buffer(text)]
    )
    joined = pc.binary_join_element_wise(pieces, cells.filter(filled), b"")
    size = int(np.frombuffer(joined.buffers()[1], np.int32)[len(joined)])
    return joined.buffers()[2][:size].to_pybytes() + text[offsets[-1] :]


def _text_with(table: TextTable, p_column: int, columns: dict[str, np.ndarray]) -> Iterator[bytes]:
    layout = table.layout
    decimal_comma = any("," in row[p_column] for row in table.sample)
    separator = layout.separator
    if layout.single_column:
        separator = ";" if decimal_comma else ","
    preamble = table.preamble
    if layout.header is not None:
        names, heading = io.StringIO(), layout.header.cells
        # Rows that end with a separator have one more cell than a header that does not.
        short = len(heading) < len(table.names) and table.names[-1] == ""
        csv.writer(names, delimiter=separator, lineterminator="").writerow(
            ["", *[""] * short, *columns]
        )
        last, surplus = layout.header.last, max(len(heading) - len(table.names), 0)
        cells = pa.array([names.getvalue().encode()])
        preamble = _insert(preamble, np.array([last]), cells, {last: surplus}, separator)
    yield preamble

    def parsed(chunk: Chunk) -> tuple[Chunk, Parsed]:
        return chunk, table.parse(chunk, [p_column], [])

    def extended(chunk: Chunk, rows: Parsed, first: int) -> bytes:
        new = [column[first : first + len(rows.lines)] for column in columns.values()]
        cells = _cells(new, separator, decimal_comma)
        return _insert(chunk.text, np.asarray(rows.lines, int), cells, rows.surplus, separator)

    def tasks() -> Iterator[Callable[[], bytes]]:
        done = 0
        for chunk, rows in in_parallel(partial(parsed, chunk) for chunk in table.chunks()):
            yield partial(extended, chunk, rows, done)
            done += len(rows.lines)

    yield from in_parallel(tasks())


def _write_parquet(table: ParquetTable, columns: dict[str, np.ndarray], stream: BinaryIO) -> None:
    from pyarrow import parquet

    schema, done = table.schema, 0
    for name, column in columns.items():
        schema = schema.append(pa.field(name, pa.from_numpy_dtype(column.dtype)))
    with parquet.ParquetWriter(stream, schema) as writer:
        for batch in table.whole_batches():
            added = [
                pa.array(c[done : done + len(batch)], from_pandas=True) for c in columns.values()
            ]
            writer.write_batch(pa.record_batch([*batch.columns, *added], schema=schema))
            done += len(batch)


def _write_array(table: ArrayTable, columns: dict[str, np.ndarray], stream: BinaryIO) -> None:
    from numpy.lib import recfunctions

    if table.has_header:
        np.save(
            stream,
            recfunctions.append_fields(
                table.array, list(columns), list(columns.values()), usemask=False
            ),
        )
    else:
        np.save(stream, np.column_stack([table.array, *columns.values()]))


def write_with_columns(
    table: Table, p_column: int, columns: dict[str, np.ndarray], stream: BinaryIO
) -> None:
    """Write the table in its own format. Each new column has one entry per row that was read."""
    if isinstance(table, TextTable):
        for text in _text_with(table, p_column, columns):
            stream.write(
                text if table.line_break == b"\n" else text.replace(b"\n", table.line_break)
            )
    elif isinstance(table, ParquetTable):
        _write_parquet(table, columns, stream)
    else:
        assert isinstance(table, ArrayTable)
        _write_array(table, columns, stream)
