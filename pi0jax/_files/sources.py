"""The files behind an argument: itself, standard input, or the parts of a Parquet folder."""

import os
import shutil
import sys
import tempfile
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO
from urllib.parse import unquote

from pi0jax._files.problem import FileProblem

STANDARD_INPUT = "-"
PARQUET_START = b"PAR1\x15"
_PARQUET_ENDINGS = (".parquet", ".parq", ".pq")


@dataclass
class Source:
    """One file.

    Attributes:
        partitions: the values that the folders above it give, as in chr=1.
        copy: of a pipe that is read more than once.
    """

    path: str
    partitions: dict[str, str] = field(default_factory=dict)
    copy: IO[bytes] | None = None

    @property
    def on_disk(self) -> bool:
        return self.path != STANDARD_INPUT and os.path.isfile(self.path)

    def open(self) -> AbstractContextManager[IO[bytes]]:
        if self.copy is not None:
            self.copy.seek(0)
            return nullcontext(self.copy)
        if self.path == STANDARD_INPUT:
            return nullcontext(sys.stdin.buffer)
        return open(self.path, "rb")

    def keep(self, stack: ExitStack) -> None:
        """Make a pipe readable again, by a copy that has no name and so cannot be left behind."""
        is_pipe = self.path == STANDARD_INPUT or os.path.exists(self.path)
        if is_pipe and not self.on_disk and self.copy is None:
            copy = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
            with self.open() as pipe:
                shutil.copyfileobj(pipe, copy)
            self.copy = copy


def _is_parquet(path: Path) -> bool:
    """A part that is named as one counts even if damaged, so that it is reported."""
    if path.suffix.lower() in _PARQUET_ENDINGS:
        return True
    if not path.is_file():
        return False
    with path.open("rb") as stream:
        return stream.read(len(PARQUET_START)) == PARQUET_START


def _stop(error: OSError) -> None:
    raise error


def parquet_folder(folder: str) -> tuple[list[Source], list[str]]:
    """The Parquet files at any depth, and the names of the other files, apart from hidden ones."""
    sources, others = [], []
    for parent, folders, files in os.walk(folder, onerror=_stop, followlinks=True):
        folders[:] = sorted(name for name in folders if not name.startswith((".", "_")))
        steps = (step.partition("=") for step in Path(parent).relative_to(folder).parts)
        partitions = {unquote(key): unquote(value) for key, equals, value in steps if equals}
        for name in sorted(name for name in files if not name.startswith((".", "_"))):
            if _is_parquet(Path(parent, name)):
                sources.append(Source(os.path.join(parent, name), partitions))
            else:
                others.append(name)
    if not sources:
        raise FileProblem("this is a folder without Parquet files; name the files in it instead")
    return sources, others
