"""Copy a table with columns added. In text, every byte of the other cells stays as it was."""

import csv
import io
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import BinaryIO, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
lazy from numpy.lib import recfunctions
lazy from pyarrow import parquet

from pi0jax._files.binary import ArrayTable, ParquetTable
from pi0jax._files.cells import is_number
from pi0jax._files.layout import annotation
from pi0jax._files.problem import FileProblem
from pi0jax._files.records import csv_lines
from pi0jax._files.table import Table
from pi0jax._files.text import TEXT, Chunk, Parsed, TextTable
from pi0jax._files.vcf import FORMAT, VcfTable
from pi0jax._kernels.threads import in_parallel

_MISSING = "NA"


class Added(NamedTuple):
    """A new column, with a value for each row.

    Attributes:
        name: such as "q". In a table with several columns of tests, it follows `prefix`.
        source: the column of the tests that it is about.
    """

    name: str
    prefix: str
    source: int
    values: np.ndarray


def _unused_names(wishes: Sequence[str], taken: Sequence[str]) -> list[str]:
    names, used = [], set(map(str.casefold, taken))
    for name in wishes:
        while name.casefold() in used:
            name += "_pi0jax"
        names.append(name)
        used.add(name.casefold())
    return names


def _check_height(rows: int, added: Sequence[Added], is_whole: bool) -> None:
    expected = len(added[0].values)
    if rows > expected or (is_whole and rows < expected):
        raise FileProblem("the file changed while it was read")


def _as_text(values: np.ndarray) -> pa.Array:
    return pa.array(values, mask=np.isnan(values)).cast(pa.string())


def _cells(columns: list[np.ndarray], separator: str, decimal_comma: bool) -> pa.Array:
    """For each row, the new cells with a separator before each."""
    texts: list[str | pa.Array] = [""]
    for text in map(_as_text, columns):
        if decimal_comma:
            text = pc.replace_substring(text, ".", ",")
            text = pc.binary_join_element_wise('"', text, '"', "") if separator == "," else text
        texts.append(text.fill_null(_MISSING))
    return pc.binary_join_element_wise(*texts, separator).cast(pa.binary())


def _insert(
    text: bytes, lines: np.ndarray, cells: pa.Array, surplus: dict[int, int], separator: str
) -> bytes:
    """Put each of the cells at the end of its line, before the line break and any surplus cells.

    A short row is first filled up with empty cells.
    """
    data, mark = np.frombuffer(text, np.uint8), separator.encode()
    breaks = np.append(np.flatnonzero(data == ord("\n")), len(data))
    starts, ends = np.append(0, breaks + 1)[lines], breaks[lines]
    while (returns := (ends > starts) & (data[ends - 1] == ord("\r"))).any():
        ends -= returns
    lacking = np.zeros(len(lines), np.int64)
    for row, count in zip(lines.searchsorted(list(surplus)), surplus.values(), strict=True):
        if count > 0:
            ends[row] = starts[row] + len(text[starts[row] : ends[row]].rsplit(mark, count)[0])
        else:
            lacking[row] = -count
    if lacking.any():
        cells = pc.binary_join_element_wise(pc.binary_repeat(mark, lacking), cells, b"")
    filled = ends > starts  # an empty line stays empty
    offsets = np.append(0, ends[filled]).astype(np.int32)
    pieces = pa.Array.from_buffers(
        pa.binary(), len(offsets) - 1, [None, pa.py_buffer(offsets), pa.py_buffer(text)]
    )
    joined = pc.binary_join_element_wise(pieces, cells.filter(filled), b"")
    size = int(np.frombuffer(joined.buffers()[1], np.int32)[len(joined)]) if len(joined) else 0
    return (joined.buffers()[2][:size].to_pybytes() if size else b"") + text[offsets[-1] :]


def _preamble_with(table: TextTable, names: list[str], separator: str) -> bytes:
    header, width = table.layout.header, len(table.names)
    if header is None:
        return table.preamble
    # Rows that end with a separator have one more cell than a header that does not.
    is_short = len(header.cells) < width and table.names[-1] == ""
    new = {header.last: ["", *names] if is_short else names}
    surplus = {header.last: max(len(header.cells) - width, 0)}
    for row in table.layout.annotations:
        is_type = annotation(row.cells) == "Type"
        new[row.last] = ["N" if is_type else ""] * len(names)  # Perseus's mark for numbers
        surplus[row.last] = len(row.cells) - width
    cells = []
    for texts in new.values():
        line = io.StringIO()
        csv.writer(line, delimiter=separator, lineterminator="").writerow(["", *texts])
        cells.append(line.getvalue().encode())
    return _insert(table.preamble, np.array(list(new)), pa.array(cells), surplus, separator)


def _extended_chunks(
    table: TextTable,
    column: int,
    added: Sequence[Added],
    extend: Callable[[Chunk, Parsed, list[np.ndarray]], bytes],
) -> Iterator[bytes]:
    """`extend` gets each chunk, its rows, and their values in each new column."""

    def parsed(chunk: Chunk) -> tuple[Chunk, Parsed]:
        return chunk, table.parse(chunk, {column: TEXT})

    def tasks() -> Iterator[Callable[[], bytes]]:
        done = 0
        for chunk, rows in in_parallel(partial(parsed, chunk) for chunk in table.chunks()):
            span = slice(done, done := done + len(rows.lines))
            _check_height(done, added, is_whole=False)
            yield partial(extend, chunk, rows, [new.values[span] for new in added])
        _check_height(done, added, is_whole=True)

    return in_parallel(tasks())


def _text_with(table: TextTable, names: list[str], added: Sequence[Added]) -> Iterator[bytes]:
    decimal_comma = any("," in c and is_number(c) for c in table.sampled(added[0].source))
    separator = table.layout.separator
    if table.layout.single_column:
        separator = ";" if decimal_comma else ","

    def extend(chunk: Chunk, rows: Parsed, columns: list[np.ndarray]) -> bytes:
        cells = _cells(columns, separator, decimal_comma)
        return _insert(chunk.text, np.asarray(rows.lines, int), cells, rows.surplus, separator)

    yield table.meta + _preamble_with(table, names, separator)
    yield from _extended_chunks(table, added[0].source, added, extend)


def _vcf_with(table: VcfTable, added: Sequence[Added]) -> Iterator[bytes]:
    """The new values become fields of their study, since a further column would be a study."""
    text, kinds = table.text, list(dict.fromkeys(new.name for new in added))
    keys = _unused_names([name.upper() for name in kinds], table.keys)
    fields = [table.fields.get(new.source) for new in added]
    studies = [field.study for field in fields[:: len(kinds)] if field]
    if len(set(studies)) * len(kinds) != len(added):
        raise FileProblem("in a VCF, q-values can be added for just one field of each study")
    suffix = "".join(f":{key}" for key in keys).encode()

    def extend(chunk: Chunk, rows: Parsed, columns: list[np.ndarray]) -> bytes:
        texts = [_as_text(column).fill_null(".") for column in columns]
        packed = [
            pc.binary_join_element_wise("", *texts[i : i + len(kinds)], ":").cast(TEXT).to_pylist()
            for i in range(0, len(texts), len(kinds))
        ]
        lines = chunk.text.split(b"\n")
        for line, *values in zip(rows.lines, *packed, strict=True):
            row = lines[line].rstrip(b"\r")
            cells = row.split(b"\t")
            if len(cells) > max(studies):
                for study, value in zip(studies, values, strict=True):
                    left_out = cells[FORMAT].count(b":") - cells[study].count(b":")
                    cells[study] += b":." * left_out + value
                cells[FORMAT] += suffix
                lines[line] = b"\t".join(cells) + lines[line][len(row) :]
        return b"\n".join(lines)

    above, mark, header = text.preamble.rpartition(text.names[0].encode())
    end = "\r\n" if header.endswith(b"\r\n") else "\n"
    declared = "".join(
        f'##FORMAT=<ID={key},Number=A,Type=Float,Description="{name} by pi0jax">{end}'
        for key, name in zip(keys, kinds, strict=True)
    )
    yield text.meta + above + declared.encode() + mark + header
    yield from _extended_chunks(text, studies[0], added, extend)


def _sheet_with(
    table: TextTable, names: list[str], added: Sequence[Added], separator: str
) -> Iterator[bytes]:
    """As text in which no cell would run as a formula."""
    for text in _text_with(table, names, added):
        rows = csv.reader(io.StringIO(text.decode()), delimiter=table.layout.separator)
        yield csv_lines(rows, separator).encode()


def _write_parquet(
    table: ParquetTable, names: list[str], added: Sequence[Added], stream: BinaryIO
) -> None:
    schema, done, codecs = table.schema, 0, table.codecs
    for name, new in zip(names, added, strict=True):
        schema = schema.append(pa.field(name, pa.from_numpy_dtype(new.values.dtype)))
    usual = codecs.get(table.names[added[0].source], next(iter(codecs.values()), "SNAPPY"))
    compression = codecs | dict.fromkeys(names, usual) if len(set(codecs.values())) > 1 else usual
    with parquet.ParquetWriter(stream, schema, compression=compression) as writer:
        for batch in table.whole_batches():
            span = slice(done, done := done + len(batch))
            _check_height(done, added, is_whole=False)
            columns = [pa.array(new.values[span], from_pandas=True) for new in added]
            writer.write_batch(pa.record_batch([*batch.columns, *columns], schema=schema))
        _check_height(done, added, is_whole=True)


def _write_array(
    table: ArrayTable, names: list[str], added: Sequence[Added], stream: BinaryIO
) -> None:
    _check_height(len(table.array), added, is_whole=True)
    columns = [new.values for new in added]
    if table.has_header:
        np.save(stream, recfunctions.append_fields(table.array, names, columns, usemask=False))
    else:
        np.save(stream, np.column_stack([table.array, *columns]))


def write_with_columns(
    table: Table, added: Sequence[Added], stream: BinaryIO, sheet_separator: str = ","
) -> None:
    """Write the table in its own format, except that a workbook's sheet becomes text."""
    names = _unused_names([new.prefix + new.name for new in added], table.names)
    if isinstance(table, ParquetTable):
        return _write_parquet(table, names, added, stream)
    if isinstance(table, ArrayTable):
        return _write_array(table, names, added, stream)
    if isinstance(table, VcfTable):
        pieces = _vcf_with(table, added)
        table = table.text
    else:
        assert isinstance(table, TextTable)
        pieces = _text_with(table, names, added)
        if table.sheet is not None:
            pieces = _sheet_with(table, names, added, sheet_separator)
    for text in pieces:
        stream.write(text if table.line_break == b"\n" else text.replace(b"\n", table.line_break))
