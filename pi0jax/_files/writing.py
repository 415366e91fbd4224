"""Write results so that a failure never leaves a damaged file."""

import bz2
import gzip
import lzma
import os
import shutil
import sys
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any, BinaryIO


@contextmanager
def atomic_output(path: str | os.PathLike[str] | None) -> Iterator[BinaryIO]:
    """A stream whose bytes replace `path` only once all are written. None or "-" is stdout."""
    if path is None or path == "-":
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()
        return
    if os.path.exists(path) and not os.path.isfile(path):  # a device or a pipe
        with open(path, "wb") as stream:
            yield stream
        return
    target = Path(path).resolve()
    draft = target.with_name(f".{uuid.uuid4().hex}.part")
    try:
        with open(draft, "xb") as stream:
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
    except OSError as error:
        if error.filename in (None, str(draft), draft):
            error.filename, error.filename2 = os.fspath(path), None
        raise
    finally:
        if draft.exists():
            draft.unlink()


def compressed_as(name: str | None, stream: BinaryIO) -> AbstractContextManager[Any]:
    """Compress what is written, if the name ends in .gz, .bz2 or .xz."""
    ending = os.path.splitext(name or "")[1].lower()
    if ending in (".bgz", ".zst"):
        raise ValueError(f"cannot write {ending} files; use .gz")
    if ending == ".gz":
        return gzip.GzipFile("", "wb", 3, stream, mtime=0)
    openers: dict[str, Any] = {".bz2": bz2.open, ".xz": lzma.open}
    return openers[ending](stream, "wb") if ending in openers else nullcontext(stream)
