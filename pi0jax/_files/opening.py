"""Open a file of any supported format, which its first bytes tell."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import pyarrow as pa

from pi0jax._files.binary import ArrayTable, ParquetTable
from pi0jax._files.compression import Input, decompressed
from pi0jax._files.problem import FileProblem, damaged
from pi0jax._files.request import Request
from pi0jax._files.sources import PARQUET_START, Source
from pi0jax._files.table import Advance, Table
from pi0jax._files.text import TextTable
from pi0jax._files.vcf import VcfTable, is_vcf
lazy from pi0jax._files.workbook import open_sheet

_WORKBOOK_STARTS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")  # zip, and Excel before 2007


def _array(raw: Input, source: Source) -> np.ndarray:
    try:
        return np.load(source.path, "r") if source.on_disk else np.load(io.BytesIO(raw.read()))
    except (ValueError, EOFError) as error:
        raise FileProblem(f"cannot be read as a NumPy array: {error}") from None


def _text(raw: Input, source: Source, request: Request, advance: Advance) -> Table:
    content, size = decompressed(raw), os.path.getsize(source.path) if source.on_disk else 0

    def read(count: int) -> bytes:
        if size:
            advance(raw.done / size)
        return content(count)

    text = TextTable(read, request.names)
    table = VcfTable(text) if is_vcf(text) else text
    table.compression = raw.compression
    return table


def _table(raw: Input, source: Source, request: Request, advance: Advance) -> Table:
    if raw.start.startswith(_WORKBOOK_STARTS):
        return open_sheet(raw.read(), request.sheet, request.names)
    if raw.start.startswith(PARQUET_START):
        content = source.path if source.on_disk else pa.py_buffer(raw.read())
        return ParquetTable(content, source.partitions, advance)
    if raw.start.startswith(b"\x93NUMPY"):
        return ArrayTable(_array(raw, source), advance)
    return _text(raw, source, request, advance)


@contextmanager
def open_table(
    source: Source, request: Request, advance: Advance = lambda share: None
) -> Iterator[Table]:
    """Failures to read the file become a `FileProblem` that has its path."""
    try:
        try:
            with source.open() as raw:
                yield _table(Input(raw), source, request, advance)
        except (pa.ArrowException, OSError) as error:
            if isinstance(error, MemoryError) or getattr(error, "errno", None):
                raise
            raise damaged(error) from None
    except FileProblem as problem:
        problem.path = problem.path or source.path
        raise
