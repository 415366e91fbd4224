"""Open a file of any supported format, which its first bytes tell."""

import bz2
import io
import lzma
import os
import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import pyarrow as pa
from zlib_ng import gzip_ng, zlib_ng

from pi0jax._files.binary import ArrayTable, ParquetTable
from pi0jax._files.problem import FileProblem
from pi0jax._files.table import Table
from pi0jax._files.text import TextTable

STANDARD_INPUT = "-"
Advance = Callable[[float], None]
"""Is told what share of the file has been read."""

_DECOMPRESSORS: dict[bytes, Callable[[Any], Any]] = {
    b"\x1f\x8b": gzip_ng.open,  # twice as fast as the standard library
    b"BZh91AY": bz2.open,
    b"\xfd7zXZ": lzma.open,
    b"\x28\xb5\x2f\xfd": lambda raw: pa.CompressedInputStream(raw, "zstd"),
}
_DAMAGE: tuple[Any, ...] = (
    EOFError,
    zlib_ng.error,
    gzip_ng.BadGzipFile,
    lzma.LZMAError,
    pa.ArrowException,
)


def _table(raw: Any, path: str, wanted: Collection[str], advance: Advance) -> Table:
    start, on_disk = raw.peek(8), path != STANDARD_INPUT and os.path.isfile(path)
    if start.startswith(b"PAR1\x15"):
        return ParquetTable(path if on_disk else pa.py_buffer(raw.read()), advance)
    if start.startswith(b"\x93NUMPY"):
        try:
            array = np.load(path, "r") if on_disk else np.load(io.BytesIO(raw.read()))
        except ValueError as error:
            raise FileProblem(f"cannot be read as a NumPy array: {error}") from None
        return ArrayTable(array, advance)
    stream = next((f(raw) for magic, f in _DECOMPRESSORS.items() if start.startswith(magic)), raw)

    def read(size: int) -> bytes:
        if on_disk:
            advance(raw.tell() / max(os.fstat(raw.fileno()).st_size, 1))
        return stream.read(size)

    return TextTable(read, wanted)


@contextmanager
def open_table(
    path: str, wanted: Collection[str] = (), advance: Advance = lambda share: None
) -> Iterator[Table]:
    """Open `path`, or standard input for "-". Failures to read it become `FileProblem`."""
    with ExitStack() as stack:
        try:
            raw = (
                sys.stdin.buffer
                if path == STANDARD_INPUT
                else stack.enter_context(open(path, "rb"))
            )
        except OSError as error:
            raise FileProblem(str(error.strerror).lower()) from None
        try:
            yield _table(raw, path, wanted, advance)
        except _DAMAGE as error:
            raise FileProblem(f"the file is damaged or cut short: {error}") from None
