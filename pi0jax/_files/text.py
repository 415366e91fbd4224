"""Delimited text, cut into chunks of whole lines that Arrow parses on all cores."""

import csv
import io
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import csv as arrow_csv

from pi0jax._files.cells import MISSING_AS_WRITTEN, as_text
from pi0jax._files.layout import find_layout, records
from pi0jax._files.problem import FileProblem, quoted
from pi0jax._files.table import Batch, Table
from pi0jax._kernels.threads import in_parallel

CHUNK_BYTES = 2**22
_LONGEST_LINE = 2**26
_LINES_SEARCHED = 2000
_MOST_LINES_IN_A_CELL = 200


class Chunk(NamedTuple):
    text: bytes  # whole lines
    first_line: int  # how many lines precede it
    lines: int


class Parsed(NamedTuple):
    columns: list[pa.Array]
    lines: Sequence[int]  # for each row, its last line within the chunk
    surplus: dict[int, int]  # for a line, how many empty cells it has beyond the last column


def _end_of_last_row(data: bytes) -> int:
    """Just past the last line break that is outside quotes, if an even count of them tells."""
    last = end = data.rfind(b"\n") + 1
    quotes = data.count(b'"', 0, end) if b'"' in data else 0
    for _ in range(_MOST_LINES_IN_A_CELL):
        if end and quotes % 2 == 0:
            return end
        start = data.rfind(b"\n", 0, max(end - 1, 0)) + 1
        quotes, end = quotes - data.count(b'"', start, end), start
    return last


def _squeeze_blanks(text: bytes) -> bytes:
    """Leave one space between aligned columns, and none at the ends of a line."""
    data = np.frombuffer(b"\n" + text.replace(b"\t", b" ").replace(b"\r", b""), np.uint8)
    after_gap = (data[:-1] == ord(" ")) | (data[:-1] == ord("\n"))
    kept = data[1:][~(after_gap & (data[1:] == ord(" ")))]
    return kept.tobytes().replace(b" \n", b"\n").removesuffix(b" ")


def _count_lines(text: bytes) -> int:
    breaks = np.count_nonzero(np.frombuffer(text, np.uint8) == ord("\n"))
    return int(breaks) + (len(text) > 0 and not text.endswith(b"\n"))


class TextTable(Table):
    """Attributes: `preamble` holds the lines before the first row, as they were written."""

    def __init__(self, read: Callable[[int], bytes], wanted: Collection[str]) -> None:
        self._read, self._rest = read, b""
        head = read(CHUNK_BYTES)
        if b"\0" in head[:4096]:
            raise FileProblem(
                "this is not UTF-8 text; if it is UTF-16 or a workbook, save it as CSV (UTF-8)"
            )
        self.line_break = b"\r" if b"\r" in head and b"\n" not in head else b"\n"
        self._rest = head.replace(self.line_break, b"\n")
        head = self._next_lines()
        while head.count(b"\n") < 8 and (more := self._next_lines()):
            head += more
        lines = [line + b"\n" for line in head.split(b"\n", _LINES_SEARCHED)[:_LINES_SEARCHED]]
        try:
            self.layout = find_layout([_as_line(line) for line in lines], wanted)
        except csv.Error as error:
            raise FileProblem(f"cannot be read as a table: {error}") from None
        self.names, self.sample = self.layout.names, self.layout.sample
        self.has_header = self.layout.header is not None
        self.preamble = head[: sum(map(len, lines[: self.layout.first_line]))]
        self._rest = head[len(self.preamble) :] + self._rest

    def _next_lines(self) -> bytes:
        data = self._rest
        while more := self._read(CHUNK_BYTES):
            data += more if self.line_break == b"\n" else more.replace(self.line_break, b"\n")
            if end := _end_of_last_row(data):
                self._rest = data[end:]
                return data[:end]
            if len(data) > _LONGEST_LINE:
                raise FileProblem(f"a line is longer than {_LONGEST_LINE // 2**20} MB")
        self._rest = b""
        return data

    def chunks(self) -> Iterator[Chunk]:
        line = self.layout.first_line
        while text := self._next_lines():
            chunk = Chunk(text, line, _count_lines(text))
            line += chunk.lines
            yield chunk

    def _arrow(self, text: bytes, numbers: Sequence[int], labels: Sequence[int]) -> pa.Table:
        def read(number_type: pa.DataType) -> pa.Table:
            types = dict.fromkeys(map(str, numbers), number_type)
            types |= dict.fromkeys(map(str, labels), pa.dictionary(pa.int32(), pa.binary()))
            return arrow_csv.read_csv(
                pa.py_buffer(text),
                arrow_csv.ReadOptions(
                    column_names=[str(column) for column in range(len(self.names))],
                    use_threads=False,
                    block_size=len(text) + 1,
                ),
                arrow_csv.ParseOptions(delimiter=self.layout.separator, ignore_empty_lines=False),
                arrow_csv.ConvertOptions(
                    include_columns=list(types), column_types=types, null_values=MISSING_AS_WRITTEN
                ),
            )

        try:
            return read(pa.float64())
        except pa.ArrowInvalid:
            return read(pa.binary())  # `cells.numbers` reads more spellings, or names the cell

    def _tidy(self, chunk: Chunk) -> tuple[bytes, list[int], dict[int, int]]:
        """The rows alone, evenly quoted, with their `Parsed.lines` and `Parsed.surplus`."""
        lines = [_as_line(line + b"\n") for line in chunk.text.split(b"\n")]
        width, tidy, last_lines, line = len(self.names), io.StringIO(), [], 0
        surplus = {}
        writer = csv.writer(tidy, delimiter=self.layout.separator, quoting=csv.QUOTE_ALL)
        try:
            for first, last, cells in records(lines, self.layout.separator, strict=True):
                line = last + 1
                if len(cells) >= width and not "".join(cells[width:]).strip():
                    writer.writerow(cells[:width])
                    last_lines.append(last)
                    if len(cells) > width:
                        surplus[last] = len(cells) - width
                elif not cells[0].startswith("#"):
                    raise FileProblem(
                        f"line {chunk.first_line + first + 1} has {len(cells)} cells, but the "
                        f"table has {width} columns: {quoted(lines[first].strip())}"
                    )
        except csv.Error:
            raise FileProblem(
                f"line {chunk.first_line + line + 1} has a quotation mark that is not closed "
                f"properly: {quoted(lines[line].strip())}"
            ) from None
        return tidy.getvalue().encode(), last_lines, surplus

    def parse(self, chunk: Chunk, numbers: Sequence[int], labels: Sequence[int]) -> Parsed:
        surplus: dict[int, int] = {}
        text = _squeeze_blanks(chunk.text) if self.layout.separator == " " else chunk.text
        lines: Sequence[int] = range(chunk.lines)
        try:
            table = self._arrow(text, numbers, labels)
        except pa.ArrowInvalid:
            table = None
        if table is None or len(table) != chunk.lines:
            text, lines, surplus = self._tidy(chunk)
            if not lines:
                return Parsed([pa.nulls(0) for _ in (*numbers, *labels)], lines, surplus)
            table = self._arrow(text, numbers, labels)
        columns = [table[str(column)].chunk(0) for column in (*numbers, *labels)]
        return Parsed(columns, lines, surplus)

    def batches(self, numbers: Sequence[int], labels: Sequence[int]) -> Iterator[Batch]:
        def batch(chunk: Chunk) -> Batch:
            columns, lines, _ = self.parse(chunk, numbers, labels)
            first = chunk.first_line + 1
            return Batch(columns, lambda row: f"line {first + lines[row]}")

        return in_parallel(partial(batch, chunk) for chunk in self.chunks())


def _as_line(raw: bytes) -> str:
    return as_text(raw).replace("\r", "")
