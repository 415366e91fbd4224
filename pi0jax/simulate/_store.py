"""A sweep's folder: reading it, and adding to it so that no failure leaves it damaged."""

import json
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from pi0jax import __version__
from pi0jax._files.records import as_csv
from pi0jax._files.writing import atomic_output
from pi0jax.simulate import _estimates, _record
from pi0jax.simulate._lock import locked
from pi0jax.simulate._record import FORMAT_VERSION, Record
from pi0jax.simulate._result import Sweep

STATE, TABLE, ESTIMATES = "sweep.json", "results.csv", "estimates.npy"

_SECONDS_BETWEEN_SAVES = 1.0
_MOST_TIME_SAVING = 0.05  # as a share; the record of a large grid takes a while


def _damaged(path: Path, error: Exception) -> ValueError:
    reason = f"it lacks {error}" if isinstance(error, KeyError) else error
    return ValueError(f"{path} is damaged: {reason}. Restore it, or run the sweep in a new folder")


def _read_record(folder: Path) -> tuple[Record, Sweep]:
    try:
        record = json.loads((folder / STATE).read_text("utf-8"))
        if (version := record["format_version"]) <= FORMAT_VERSION:
            record = _record.verified(record)
            return record, _record.as_sweep(record)
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise _damaged(folder / STATE, error) from None
    raise ValueError(f"{folder} has format version {version}, which needs a newer pi0jax")


def _with_estimates(folder: Path, record: Record, sweep: Sweep) -> Sweep:
    settings, path = record["configuration"], folder / ESTIMATES
    if not settings["keep_estimates"] or not (sweep.done.any() or path.exists()):
        return sweep
    try:
        estimates = _estimates.read(path, sweep, record["estimate_checksums"])
    except ValueError as error:
        raise _damaged(path, error) from None
    return replace(sweep, estimates=estimates)


def load(folder: str | os.PathLike[str]) -> Sweep:
    """The results that `sweep(..., output=folder)` has stored so far. Damage is an error."""
    return _with_estimates(Path(folder), *_read_record(Path(folder)))


def _as_far_as_stored(wanted: object, stored: object) -> object:
    """A description without the options that are switched off and that `stored` does not know."""
    if not (isinstance(wanted, dict) and isinstance(stored, dict)):
        return wanted
    return {
        name: _as_far_as_stored(value, stored.get(name))
        for name, value in wanted.items()
        if name in stored or not (value is False or value is None)
    }


def _is_same(wanted: object, stored: object) -> bool:
    """The order of the entries counts, NaN equals itself, and 1 equals 1.0."""

    def comparable(value: object) -> object:
        return json.loads(json.dumps(value), object_pairs_hook=list, parse_constant=str)

    return comparable(_as_far_as_stored(wanted, stored)) == comparable(stored)


class Store:
    """Totals and progress are replaced together in one step, so a kill cannot tear them apart."""

    sweep: Sweep
    _checksums: np.ndarray
    _version = FORMAT_VERSION

    def __init__(self, folder: str | os.PathLike[str], configuration: Record) -> None:
        self.folder, self.configuration = Path(folder), configuration
        self._due, self._unsaved = time.monotonic() + _SECONDS_BETWEEN_SAVES, False

    @contextmanager
    def opened(self, fresh: Sweep) -> Iterator[None]:
        """Claim the folder, and set `sweep` to what it holds. A new one gets the empty sweep."""
        self.folder.mkdir(parents=True, exist_ok=True)
        self._stored()  # so that a folder that is refused does not even get a lock
        with locked(self.folder):
            self.sweep, self._checksums = fresh, np.zeros_like(fresh.done)
            if stored := self._stored():
                self.sweep = _with_estimates(self.folder, *stored)
                self._checksums = np.array(stored[0]["estimate_checksums"])
                self._version = stored[0]["format_version"]
            if self._is_unfinished(self.sweep):
                self._prepare()
            yield

    def _is_unfinished(self, sweep: Sweep) -> bool:
        return bool((sweep.done < self.configuration["replicates"]).any())

    def _stored(self) -> tuple[Record, Sweep] | None:
        """What the folder holds, if this sweep may go on from it."""
        if not (self.folder / STATE).exists():
            if any(not path.name.startswith(".") for path in self.folder.iterdir()):
                raise ValueError(f"{self.folder} holds other files; choose a new or empty folder")
            return None
        record, sweep = _read_record(self.folder)
        unfinished, stored = self._is_unfinished(sweep), record["configuration"]
        for name, value in _record.random_settings().items():
            if unfinished and (before := record.get("random", {}).get(name, value)) != value:
                raise ValueError(
                    f"the sweep in {self.folder} was drawn with JAX's option {name} set to "
                    f"{before}, and it is now {value}; set it back"
                )
        for key, value in self.configuration.items():
            if key != "replicates" and not _is_same(value, stored.get(key)):
                raise ValueError(
                    f"{self.folder} holds a sweep with a different configuration ({key} differs); "
                    "choose another folder"
                )
        if sweep.done.max() > self.configuration["replicates"]:
            raise ValueError(
                f"{self.folder} already holds {sweep.done.max()} replicates; ask for at least as "
                "many, or choose another folder"
            )
        written_by = record.get("pi0jax"), record["format_version"]
        if unfinished and written_by != (__version__, FORMAT_VERSION):
            raise ValueError(
                f"the sweep in {self.folder} was begun by pi0jax {written_by[0]} in format version "
                f"{written_by[1]}, whose numbers may differ; add to it with that version"
            )
        return record, sweep

    def _prepare(self) -> None:
        """Make room for the replicates that are to come."""
        self.save()
        (self.folder / TABLE).unlink(missing_ok=True)
        replicates, kept = self.configuration["replicates"], self.sweep.estimates
        if self.configuration["keep_estimates"] and (kept is None or kept.shape[-1] != replicates):
            _estimates.create(self.folder / ESTIMATES, self.sweep, replicates)
            self.sweep = replace(self.sweep, estimates=np.load(self.folder / ESTIMATES, "r"))

    def note(self, cell: tuple[int, int], begin: int, estimates: np.ndarray) -> None:
        """To be called once these replicates are in the totals of `sweep`."""
        self._unsaved = True
        if isinstance(self.sweep.estimates, np.memmap):
            _estimates.write(self.sweep.estimates, cell, begin, estimates)
            self._checksums[cell] = _estimates.checksum(estimates, int(self._checksums[cell]))
        if time.monotonic() > self._due:
            self.save()

    def save(self) -> None:
        start = time.monotonic()
        if self.sweep.estimates is not None:
            _estimates.flush(self.folder / ESTIMATES)
        record = _record.as_record(self.sweep, self.configuration, self._checksums)
        with atomic_output(self.folder / STATE) as stream:
            stream.write(json.dumps(record).encode())
        wait = max((time.monotonic() - start) / _MOST_TIME_SAVING, _SECONDS_BETWEEN_SAVES)
        self._due, self._unsaved = time.monotonic() + wait, False

    def finish(self) -> None:
        if self._unsaved:
            self.save()
        if self._version != FORMAT_VERSION and (self.folder / TABLE).exists():
            return  # an older folder stays as it was written
        with atomic_output(self.folder / TABLE) as stream:
            stream.write(as_csv(self.sweep.to_records()).encode())
