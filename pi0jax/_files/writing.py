"""Write results so that a failure never leaves a damaged file."""

import os
import signal
import stat
import sys
import threading
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

_STOP_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
_MOST_LINKS = 40


def _descriptor(path: str) -> int | None:
    """The open file that a name such as /dev/stdout or /dev/fd/3 stands for."""
    for _ in range(_MOST_LINKS):
        folder, name = os.path.split(os.path.abspath(path))
        if name.isdecimal() and os.path.realpath(folder) == os.path.realpath("/dev/fd"):
            return int(name)
        if not os.path.islink(path):
            break
        path = os.path.join(folder, os.readlink(path))
    return None


@contextmanager
def _removed_at_the_end(draft: Path) -> Iterator[None]:
    """Also if a signal ends the process, which then runs no `finally`."""

    def stop(number: int, frame: object) -> None:
        draft.unlink(missing_ok=True)
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)

    may_handle = threading.current_thread() is threading.main_thread()
    fatal = [n for n in _STOP_SIGNALS if may_handle and signal.getsignal(n) is signal.SIG_DFL]
    for number in fatal:
        signal.signal(number, stop)
    try:
        yield
    finally:
        if draft.exists():
            draft.unlink()
        for number in fatal:
            signal.signal(number, signal.SIG_DFL)


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def _give_permissions(draft: Path, target: Path) -> None:
    """Those of the file that it replaces, or else those of any new file."""
    if target.exists():
        old = target.stat()
        with suppress(OSError, AttributeError):  # the group may not be ours to give
            os.chown(draft, -1, old.st_gid)
        mode = stat.S_IMODE(old.st_mode)
    else:
        mask = os.umask(0o077)  # it can be read only by setting it
        os.umask(mask)
        mode = 0o666 & ~mask
    with suppress(PermissionError):  # some file systems have no modes
        draft.chmod(mode)


@contextmanager
def _replacing(path: str) -> Iterator[BinaryIO]:
    target = Path(path).resolve()
    draft = target.with_name(f".{uuid.uuid4().hex}.part")
    try:
        with _removed_at_the_end(draft):
            with open(draft, "xb", opener=_private) as stream:
                yield stream
                stream.flush()
                os.fsync(stream.fileno())
            _give_permissions(draft, target)
            draft.replace(target)
    except OSError as error:
        if error.errno and error.filename in (None, str(draft), draft):
            error.filename, error.filename2 = path, None
        raise


@contextmanager
def atomic_output(path: str | os.PathLike[str] | None) -> Iterator[BinaryIO]:
    """A stream whose bytes replace `path` only once all are written. None or "-" is stdout."""
    name = "-" if path is None else os.fspath(path)
    if name == "-":
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()
    elif (descriptor := _descriptor(name)) is not None:
        # Opening it by name would empty a log that it is redirected to.
        with open(descriptor, "wb", closefd=False) as stream:
            yield stream
    elif os.path.exists(name) and not os.path.isfile(name):  # a device or a pipe
        with open(name, "wb") as stream:
            yield stream
    else:
        with _replacing(name) as stream:
            yield stream
