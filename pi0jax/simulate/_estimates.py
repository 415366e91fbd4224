"""The file of a sweep's estimates.

It is written by ordinary calls, as a write to a memory map on a full disk would kill the process.
"""

import errno
import os
import shutil
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from pi0jax._files.writing import atomic_output
from pi0jax.simulate._result import Sweep
from pi0jax.simulate._totals import TOTALS

_AT_ONCE = 2**16  # replicates


def _spans(count: int) -> Iterator[slice]:
    return (slice(i, min(i + _AT_ONCE, count)) for i in range(0, count, _AT_ONCE))


def checksum(estimates: np.ndarray, so_far: int) -> int:
    """Replicate by replicate, so that later ones can be added."""
    return zlib.crc32(estimates.astype("<f8").T.tobytes(), so_far)


def _is_intact(estimates: np.ndarray, sweep: Sweep, cell: tuple[int, ...], crc: int | None) -> bool:
    parts = (estimates[cell][:, span] for span in _spans(sweep.done[cell]))
    if crc is not None:
        found = 0
        for part in parts:
            found = checksum(part, found)
        return found == crc
    # Version 1 has no checksums, but the estimates must still add up to its totals.
    errors = (part - sweep.pi0[cell[0]] for part in parts)
    sums = sum(np.stack([error.sum(1), (error**2).sum(1)], 1) for error in errors)
    totals = sweep.totals[cell][:, [TOTALS.index("error"), TOTALS.index("error_2")]]
    return np.allclose(sums, totals, rtol=1e-9, atol=1e-12 * sweep.done[cell], equal_nan=True)


def read(path: Path, sweep: Sweep, checksums: list[list[int]] | None) -> np.ndarray:
    """A read-only map of the file. Raises `ValueError` unless it holds what `sweep` has done."""
    try:
        estimates = np.lib.format.open_memmap(path, "r")
    except FileNotFoundError:
        raise ValueError("it is missing") from None
    except Exception as error:  # a damaged header can fail in NumPy's parser in many ways
        if isinstance(error, OSError):
            raise
        raise ValueError("it is cut short, or is no NumPy array") from None
    fits = estimates.shape[:-1] == sweep.totals.shape[:3] and estimates.dtype == np.float64
    if not (fits and estimates.flags.c_contiguous and estimates.shape[-1] >= sweep.done.max()):
        raise ValueError("it holds another array")
    with np.errstate(all="ignore"):
        for i, j in np.ndindex(sweep.done.shape):
            if not _is_intact(estimates, sweep, (i, j), checksums and checksums[i][j]):  # type: ignore[arg-type]
                raise ValueError(f"its values for {sweep.models[i]} are not those that were stored")
    return estimates


def create(path: Path, sweep: Sweep, replicates: int) -> None:
    """With the estimates that `sweep` has, and NaN for the rest, which claims the room at once."""
    shape = (*sweep.totals.shape[:3], replicates)
    if (size := 8 * np.prod(shape, dtype=float)) > shutil.disk_usage(path.parent).free:
        problem = f"the estimates need {size / 1e9:.3g} GB, which is more than the disk has free"
        raise OSError(errno.ENOSPC, problem, os.fspath(path))
    with atomic_output(path) as stream:
        header = {"descr": "<f8", "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(stream, header)
        for row in np.ndindex(shape[:3]):
            done = int(sweep.done[row[:2]])
            for span in _spans(done):
                stream.write(sweep.estimates[row][span].astype("<f8").tobytes())  # type: ignore[index]
            for span in _spans(replicates - done):
                stream.write(np.full(span.stop - span.start, np.nan, "<f8").tobytes())


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        error.filename = error.filename or os.fspath(path)
        raise


def write(stored: np.memmap, cell: tuple[int, int], begin: int, estimates: np.ndarray) -> None:
    path = Path(str(stored.filename))
    with _naming(path), open(path, "r+b") as file:
        for method, values in enumerate(estimates):
            place = int(np.ravel_multi_index((*cell, method, begin), stored.shape))
            file.seek(stored.offset + 8 * place)
            file.write(values.astype("<f8").tobytes())


def flush(path: Path) -> None:
    with _naming(path), open(path, "r+b") as file:
        os.fsync(file.fileno())
