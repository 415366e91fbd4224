"""Executables on disk, so that a machine compiles each program once (docs/performance.md).

An entry is code, so it is read only from a folder that nobody else can write to. Whatever goes
wrong here, the caller compiles instead.
"""

import hashlib
import os
import pickle
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

from jax.experimental.serialize_executable import deserialize_and_load, serialize
from jax.stages import Compiled
lazy from platformdirs import user_cache_dir

from pi0jax._engine import identity

MOST_BYTES = 256 * 2**20
_OFF = ("off", "0", "none", "false")
_SUFFIX = ".executable"
_CHECKSUM_BYTES = 32


def _folder() -> Path | None:
    """The user's own folder, made if need be; None if the cache is off or others could write."""
    setting = os.environ.get("PI0JAX_CACHE", "")
    if setting.lower() in _OFF:
        return None
    user = os.getuid() if hasattr(os, "getuid") else None
    if not setting:
        setting = user_cache_dir("pi0jax", appauthor=False)
    root = Path(setting).expanduser()
    root.mkdir(0o700, parents=True, exist_ok=True)
    folder = root / f"user-{user or 0}"
    folder.mkdir(0o700, exist_ok=True)
    return folder if _is_private(folder.lstat()) else None


def _is_private(status: os.stat_result) -> bool:
    return not hasattr(os, "getuid") or (status.st_uid == os.getuid() and not status.st_mode & 0o22)


def _checksum(key: str, content: bytes) -> bytes:
    return hashlib.sha256(key.encode() + content).digest()


def _name(key: str) -> str:
    return hashlib.sha256(key.encode()).hexdigest()[:40] + _SUFFIX


def load(key: str, device: Any) -> Compiled | None:
    with suppress(Exception):
        if folder := _folder():
            with open(folder / _name(key), "rb") as file:
                if (
                    not _is_private(status := os.fstat(file.fileno()))
                    or status.st_size > MOST_BYTES
                ):
                    return None
                checksum, content = file.read(_CHECKSUM_BYTES), file.read()
            if checksum == _checksum(key, content):
                with suppress(OSError):
                    os.utime(file.name)  # the least recently used go first
                code, takes, gives = pickle.loads(content)
                return deserialize_and_load(code, takes, gives, device.client, [device])
    return None


def save(key: str, executable: Compiled) -> None:
    with suppress(Exception):
        # After an edit, this process may hold a mix of old and new code.
        if (folder := _folder()) and identity.source_digest() == identity.SOURCE_AT_IMPORT:
            content = pickle.dumps(serialize(executable))
            if pickle.loads(content)[2] != executable.out_tree:  # as for Equinox's modules
                return
            _make_room(folder, MOST_BYTES - len(content) - _CHECKSUM_BYTES)
            descriptor, draft = tempfile.mkstemp(_SUFFIX, dir=folder)
            try:
                with open(descriptor, "wb") as file:
                    file.write(_checksum(key, content) + content)
                os.replace(draft, folder / _name(key))
            finally:
                Path(draft).unlink(missing_ok=True)


def _make_room(folder: Path, allowed: int) -> None:
    entries = []
    for path in folder.glob(f"*{_SUFFIX}"):
        with suppress(FileNotFoundError):  # another process may be making room too
            status = path.stat()
            entries.append((status.st_mtime, status.st_size, path))
    for _, size, path in sorted(entries, reverse=True):
        allowed -= size
        if allowed < 0:
            path.unlink(missing_ok=True)
