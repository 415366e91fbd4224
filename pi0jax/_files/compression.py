"""Compressed files, which are read to their end or refused."""

import bz2
import io
import lzma
import os
import re
import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import IO, BinaryIO, Literal, cast

from zlib_ng import gzip_ng, zlib_ng
lazy import pyarrow as pa

from pi0jax._files.problem import damaged

type Compression = Literal["gzip", "bgzip", "bzip2", "xz", "zstd"]

_BGZIP_HEADER = b"\x1f\x8b\x08\x04\0\0\0\0\0\xff\x06\0BC\x02\0"
_ANY_BGZIP_HEADER = rb"\x1f\x8b\x08\x04.{6}\x06\0BC\x02\0"
_BGZIP_BLOCK = 2**16
_BGZIP_TEXT_PER_BLOCK = 0xFF00  # leaves room for text that does not compress
_GZIP_LEVEL = 3
_READ_BYTES = 2**18
_DAMAGE = (EOFError, OSError, lzma.LZMAError, cast(type[Exception], zlib_ng.error))

_SIGNATURES: dict[Compression, bytes] = {
    "bgzip": _ANY_BGZIP_HEADER,
    "gzip": rb"\x1f\x8b",
    "bzip2": rb"BZh[1-9](1AY|\x17rE)",  # a block, or the end of an empty stream
    "xz": rb"\xfd7zXZ",
    "zstd": rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18",  # a frame, or one to skip
}
_ENDINGS: dict[str, Compression] = {
    ".gz": "gzip",
    ".bgz": "bgzip",
    ".bz2": "bzip2",
    ".xz": "xz",
    ".zst": "zstd",
}


def split_ending(name: str) -> tuple[str, Compression | None]:
    """A file's name without an ending such as .gz, and the compression that this asks for."""
    stem, ending = os.path.splitext(name)
    compression = _ENDINGS.get(ending.lower())
    return stem if compression else name, compression


class Input(io.RawIOBase):
    """A file or a pipe whose first and last bytes can be looked at.

    Attributes:
        start: its first bytes.
        tail: the last bytes that were read, enough to hold a block of bgzip.
        done: how many bytes were read.
    """

    def __init__(self, raw: IO[bytes]) -> None:
        self._raw, self.tail, self.done = raw, b"", 0
        self.start = raw.read(len(_BGZIP_HEADER))

    @property
    def compression(self) -> Compression | None:
        found = (name for name, sign in _SIGNATURES.items() if re.match(sign, self.start, re.S))
        return next(found, None)

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1) -> bytes:
        data = self.start[self.done :][: size if size >= 0 else None]
        data += self._raw.read(size - len(data) if size >= 0 else -1)
        self.done += len(data)
        self.tail = (self.tail + data[-_BGZIP_BLOCK:])[-_BGZIP_BLOCK:]
        return data

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        data = self.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)


class _Streams(io.RawIOBase):
    """Every stream of a bzip2 or xz file.

    `bz2.open` and `lzma.open` take padding or a damaged stream for the end of the file.
    """

    def __init__(
        self, raw: Input, new: Callable[[], bz2.BZ2Decompressor | lzma.LZMADecompressor]
    ) -> None:
        self._raw, self._new, self._stream = raw, new, new()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        text = b""
        while not text:
            data = b""
            if self._stream.eof:
                data = self._stream.unused_data
                while not (data := data.lstrip(b"\0")):
                    if not (data := self._raw.read(_READ_BYTES)):
                        return 0
                self._stream = self._new()
            elif self._stream.needs_input and not (data := self._raw.read(_READ_BYTES)):
                raise EOFError("it ends in the middle of a stream")
            text = self._stream.decompress(data, len(buffer))
        buffer[: len(text)] = text
        return len(text)


def _lacks_last_bgzip_block(tail: bytes) -> bool:
    """Whether the file ends with a block of bgzip that holds text. A whole one ends empty."""
    for header in re.finditer(_ANY_BGZIP_HEADER + b"(..)", tail, re.S):
        if header.start() + int.from_bytes(header[1], "little") + 1 == len(tail):
            return any(tail[-4:])
    return False


def _opened(raw: Input) -> Callable[[int], bytes]:
    match raw.compression:
        case "gzip" | "bgzip":
            return gzip_ng.open(raw).read  # twice as fast as the standard library
        case "bzip2":
            return io.BufferedReader(_Streams(raw, bz2.BZ2Decompressor)).read
        case "xz":
            streams = _Streams(raw, lambda: lzma.LZMADecompressor(lzma.FORMAT_XZ))
            return io.BufferedReader(streams).read
        case "zstd":
            return pa.CompressedInputStream(raw, "zstd").read
    return raw.read


def decompressed(raw: Input) -> Callable[[int], bytes]:
    """A function that reads up to so many bytes of the content, and gives none at its end."""
    read_content = _opened(raw)

    def read(size: int) -> bytes:
        try:
            data = read_content(size)
        except _DAMAGE as error:
            if getattr(error, "errno", None):  # a fault of the disk, not of the file
                raise
            raise damaged(error) from None
        if len(data) < size and _lacks_last_bgzip_block(raw.tail):
            raise damaged("it lacks the empty block that ends a bgzip file")
        return data

    return read


class _Output(io.RawIOBase):
    """Passes bytes on to a stream, which it leaves open."""

    def __init__(self, stream: BinaryIO) -> None:
        self._stream = stream

    def writable(self) -> bool:
        return True

    def write(self, data: bytes) -> int:  # type: ignore[override]
        return self._stream.write(data)


def _bgzip_block(text: bytes) -> bytes:
    """As in section 4.1 of the SAM specification."""
    packed = zlib_ng.compress(text, _GZIP_LEVEL, -zlib_ng.MAX_WBITS)
    body = packed + struct.pack("<II", zlib_ng.crc32(text), len(text))
    return _BGZIP_HEADER + struct.pack("<H", len(_BGZIP_HEADER) + len(body) + 1) + body


class _Bgzip(_Output):
    def write(self, data: bytes) -> int:  # type: ignore[override]
        for start in range(0, len(data), _BGZIP_TEXT_PER_BLOCK):
            self._stream.write(_bgzip_block(data[start : start + _BGZIP_TEXT_PER_BLOCK]))
        return len(data)


@contextmanager
def compressing(stream: BinaryIO, compression: Compression | None) -> Iterator[BinaryIO]:
    """A stream that compresses what is written to it."""
    if compression is None:
        yield stream
    elif compression == "bgzip":
        yield cast(BinaryIO, _Bgzip(stream))
        stream.write(_bgzip_block(b""))
    elif compression == "zstd":
        with pa.CompressedOutputStream(_Output(stream), "zstd") as packed:
            yield packed
    elif compression == "gzip":
        with gzip_ng.GzipFile("", "wb", _GZIP_LEVEL, stream, mtime=0) as packed:
            yield cast(BinaryIO, packed)
    else:
        with (bz2 if compression == "bzip2" else lzma).open(stream, "wb") as packed:
            yield cast(BinaryIO, packed)
