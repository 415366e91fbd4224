"""Keep two sweeps out of one folder."""

import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
lazy import fcntl

lazy from filelock import FileLock, Timeout

LOCK, MARKER = ".lock", ".running"


def _has_locks(folder: Path) -> bool:
    """A refused lock can look like one that is held, so this tries one that nobody holds."""
    if sys.platform == "win32":
        return True
    with tempfile.TemporaryFile(prefix=".", dir=folder) as probe:
        try:
            fcntl.flock(probe, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            return False
    return True


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    with ExitStack() as stack:
        try:
            if _has_locks(folder):
                stack.enter_context(FileLock(folder / LOCK, timeout=0))
            else:
                (folder / MARKER).touch(exist_ok=False)
                stack.callback((folder / MARKER).unlink, missing_ok=True)
        except Timeout:
            raise ValueError(f"another sweep is running in {folder}") from None
        except FileExistsError:
            raise ValueError(
                f"{folder} is on a file system without locks, and a sweep there is running or was "
                f"killed. If none is running, delete {folder / MARKER}"
            ) from None
        yield
