"""Delimited text, cut into chunks of whole lines that Arrow parses on all cores."""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import csv as arrow_csv

from pi0jax._files.cells import MISSING_AS_WRITTEN, as_text
from pi0jax._files.irregular import Irregular
from pi0jax._files.layout import find_layout
from pi0jax._files.problem import FileProblem
from pi0jax._files.splitting import LONGEST_LINE, MOST_LINES_IN_A_CELL
from pi0jax._files.table import Batch, Table
from pi0jax._files.tools import names_by_shape
from pi0jax._kernels.threads import in_parallel

CHUNK_BYTES = 2**22
_LINES_SEARCHED = 2000
_FEWEST_LINES_SEARCHED = 8
_TOTAL = re.compile(rb"\b(totals?|sum)\b", re.I)
_META_LINES = re.compile(rb"(?:##.*\n(?=##))*+")  # all but the last, which may be the header

type Types = dict[int, pa.DataType]
"""How Arrow is to read each column that is wanted."""
NUMBERS = pa.float64()
TEXT = pa.binary()
LABELS = pa.dictionary(pa.int32(), pa.binary())


def column_types(numbers: Sequence[int], labels: Sequence[int]) -> Types:
    return dict.fromkeys(numbers, NUMBERS) | dict.fromkeys(labels, LABELS)


class Chunk(NamedTuple):
    text: bytes  # whole lines
    first_line: int  # how many lines precede it
    lines: int


class Parsed(NamedTuple):
    columns: dict[int, pa.Array]
    lines: Sequence[int]  # for each row, its last line within the chunk
    surplus: dict[int, int]  # as in `Tidy`
    text: bytes  # the rows as Arrow read them


def _end_of_last_row(data: bytes) -> int:
    """Just past the last line break that is outside quotes, if an even count of them tells.

    It is 0 if the first row goes on.
    """
    last = end = data.rfind(b"\n") + 1
    quotes = data.count(b'"', 0, end) if b'"' in data else 0
    for _ in range(MOST_LINES_IN_A_CELL):
        if quotes % 2 == 0:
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


def _last_line(text: bytes) -> bytes:
    """The last that is not empty, if the empty ones are few."""
    end = len(text) - len(tail := text[-1000:]) + len(tail.rstrip(b"\r\n\t ,;"))
    return text[text.rfind(b"\n", 0, end) + 1 : end]


def _as_lines(text: bytes) -> list[str]:
    return as_text(text).replace("\r", "").split("\n")


class TextTable(Table):
    """Delimited text, whose `separator` is found unless it is given.

    Attributes:
        meta: the lines with ## that begin the file, of which a VCF has thousands.
        preamble: the other lines before the first row, as they were written. `layout` counts
            lines from here.
    """

    unit = "line"

    def __init__(
        self, read: Callable[[int], bytes], wanted: Collection[str], separator: str | None = None
    ) -> None:
        self._read, head = read, read(CHUNK_BYTES)
        if b"\0" in head[:4096]:
            raise FileProblem("this is not UTF-8 text; if it is UTF-16, save it as CSV (UTF-8)")
        self.line_break = b"\r" if b"\r" in head and b"\n" not in head else b"\n"
        self._rest, self.meta, head = head.replace(self.line_break, b"\n"), b"", b""
        while head.count(b"\n") < _FEWEST_LINES_SEARCHED and (more := self._next_lines()):
            head += more
            end = found.end() if (found := _META_LINES.match(head)) else 0
            self.meta, head = self.meta + head[:end], head[end:]
        lines = head.split(b"\n", _LINES_SEARCHED)[:_LINES_SEARCHED]
        self.layout = find_layout(_as_lines(b"\n".join(lines)), wanted, separator)
        self.names, self.annotated = list(self.layout.names), bool(self.layout.annotations)
        self.has_header = self.layout.header is not None
        if not self.has_header:
            for column, name in names_by_shape(self.sample).items():
                self.names[column] = name
        self.preamble = head[: sum(len(line) + 1 for line in lines[: self.layout.first_line])]
        self._rest = head[len(self.preamble) :] + self._rest

    @property
    def sample(self) -> list[list[str]]:
        return self.layout.sample

    @cached_property
    def _irregular(self) -> Irregular:
        return Irregular(self.layout)

    def _next_lines(self) -> bytes:
        data = self._rest
        while more := self._read(CHUNK_BYTES):
            data += more if self.line_break == b"\n" else more.replace(self.line_break, b"\n")
            if end := _end_of_last_row(data):
                self._rest = data[end:]
                return data[:end]
            if len(data) - data.rfind(b"\n") > LONGEST_LINE:
                raise FileProblem(f"a line is longer than {LONGEST_LINE // 2**20} MB")
        self._rest = b""
        return data

    def chunks(self) -> Iterator[Chunk]:
        line = self.meta.count(b"\n") + self.layout.first_line
        while text := self._next_lines():
            chunk = Chunk(text, line, _count_lines(text))
            line += chunk.lines
            if last := _last_line(text):
                self.ends_with_total = _TOTAL.search(last) is not None
            yield chunk

    def _arrow(self, text: bytes, types: Types) -> dict[int, pa.Array]:
        names = {str(column): kind for column, kind in types.items()}
        table = arrow_csv.read_csv(
            pa.py_buffer(text),
            arrow_csv.ReadOptions(
                column_names=[str(column) for column in range(len(self.layout.names))],
                use_threads=False,
                block_size=len(text) + 1,
            ),
            arrow_csv.ParseOptions(delimiter=self.layout.separator, ignore_empty_lines=False),
            arrow_csv.ConvertOptions(
                include_columns=list(names), column_types=names, null_values=MISSING_AS_WRITTEN
            ),
        )
        return {
            column: read.chunk(0) if read.num_chunks == 1 else read.combine_chunks()
            for column, read in zip(types, table.columns, strict=True)
        }

    def _columns(self, text: bytes, types: Types) -> dict[int, pa.Array]:
        try:
            return self._arrow(text, types)
        except pa.ArrowInvalid:  # `cells.numbers` reads more spellings, or names the cell
            return self._arrow(text, {c: TEXT if t == NUMBERS else t for c, t in types.items()})

    def parse(self, chunk: Chunk, types: Types) -> Parsed:
        used = list(types)
        # Arrow would accept a file that is cut within its last cell.
        if chunk.text.endswith(b"\n") and _last_line(chunk.text).count(b'"') % 2 == 0:
            text = _squeeze_blanks(chunk.text) if self.layout.separator == " " else chunk.text
            with suppress(pa.ArrowInvalid):
                columns = self._columns(text, types)
                if len(columns[used[0]]) == chunk.lines:
                    return Parsed(columns, range(chunk.lines), {}, text)
        text, lines, surplus = self._irregular.tidy(_as_lines(chunk.text), chunk.first_line, used)
        columns = self._columns(text, types) if lines else dict.fromkeys(used, pa.nulls(0))
        return Parsed(columns, lines, surplus, text)

    def batch(self, chunk: Chunk, types: Types) -> Batch:
        columns, lines, _, text = self.parse(chunk, types)
        first = chunk.first_line + 1
        return Batch(
            columns,
            lambda row: f"{self.unit} {first + lines[row]}",
            lambda column: self._arrow(text, {column: TEXT})[column],
        )

    def batches(self, numbers: Sequence[int], labels: Sequence[int]) -> Iterator[Batch]:
        types = column_types(numbers, labels)
        return in_parallel(partial(self.batch, chunk, types) for chunk in self.chunks())
