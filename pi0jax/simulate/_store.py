"""A sweep's results on disk (docs/sweeps.md describes the format)."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any

import jax
import numpy as np

from pi0jax import __version__
from pi0jax._files.records import as_csv
from pi0jax._files.writing import atomic_output
from pi0jax.simulate._cell import TOTALS
from pi0jax.simulate._model import Model
from pi0jax.simulate._result import Sweep

FORMAT_VERSION = 1
STATE, TABLE, ESTIMATES, LOCK = "sweep.json", "results.csv", "estimates.npy", ".lock"


def described(value: Any) -> Any:
    """A model or an estimator as plain data, with every option."""
    if is_dataclass(value):
        public = (field.name for field in fields(value) if not field.name.startswith("_"))
        plain = {"type": type(value).__name__} | {
            name: described(getattr(value, name)) for name in public
        }
        if isinstance(value, Model) and any(map(callable, jax.tree.leaves(value))):
            # A function cannot be stored, so a few of its draws stand for it.
            plain["draws"] = [f"{p:.5g}" for p in np.sort(value.sample(0, 256))[::32].tolist()]
        return plain
    if isinstance(value, tuple | list):
        return [described(item) for item in value]
    if hasattr(value, "tolist"):
        return value.tolist()
    return "function" if callable(value) else value


def _as_far_as_stored(wanted: Any, stored: Any) -> Any:
    """A description without the options that are switched off and that `stored` does not know."""
    if not (isinstance(wanted, dict) and isinstance(stored, dict)):
        return wanted
    return {
        name: _as_far_as_stored(value, stored.get(name))
        for name, value in wanted.items()
        if name in stored or value is not False
    }


def _read_state(folder: Path) -> dict[str, Any]:
    try:
        state = json.loads((folder / STATE).read_text("utf-8"))
        version = state["format_version"]
    except (ValueError, KeyError, TypeError):
        raise ValueError(f"{folder / STATE} is not the record of a sweep") from None
    if version != FORMAT_VERSION:
        raise ValueError(f"{folder} has format version {version}, which needs a newer pi0jax")
    return state


def _totals(state: dict[str, Any]) -> np.ndarray:
    return np.stack([np.array(state["totals"][name], float) for name in TOTALS], axis=-1)


def load(folder: str | os.PathLike[str]) -> Sweep:
    """The results that `sweep(..., output=folder)` has stored so far."""
    state = _read_state(Path(folder))
    settings, raw = state["configuration"], Path(folder) / ESTIMATES
    return Sweep(
        models=tuple(settings["models"]),
        sizes=tuple(settings["sizes"]),
        methods=tuple(settings["methods"]),
        pi0=np.array(state["pi0"]),
        delta=np.array(state["delta"]),
        done=np.array(state["done"]),
        totals=_totals(state),
        fdr_level=settings["fdr"],
        estimates=np.load(raw, "r") if settings["keep_estimates"] and raw.exists() else None,
    )


class Store:
    """Totals and progress are replaced together in one step, so a kill cannot tear them apart."""

    def __init__(self, folder: str | os.PathLike[str], configuration: dict[str, Any]) -> None:
        self.folder, self.configuration = Path(folder), json.loads(json.dumps(configuration))

    @contextmanager
    def claimed(self) -> Iterator[None]:
        from filelock import FileLock, Timeout

        self.folder.mkdir(parents=True, exist_ok=True)
        self._check()
        try:
            lock = FileLock(self.folder / LOCK).acquire(timeout=0)
        except Timeout:
            raise ValueError(f"another sweep is running in {self.folder}") from None
        with lock:
            self._check()
            yield

    def _check(self) -> None:
        if not (self.folder / STATE).exists():
            if any(not path.name.startswith(".") for path in self.folder.iterdir()):
                raise ValueError(f"{self.folder} holds other files; choose a new or empty folder")
            return
        stored = _read_state(self.folder)["configuration"]
        for key, value in self.configuration.items():
            if json.dumps(stored.get(key)) != json.dumps(_as_far_as_stored(value, stored.get(key))):
                raise ValueError(
                    f"{self.folder} holds a sweep with a different configuration ({key} differs); "
                    "choose another folder"
                )

    def resume(self, fresh: Sweep) -> tuple[np.ndarray, np.ndarray]:
        """The replicates done and their totals. A new folder gets the empty sweep."""
        if not (self.folder / STATE).exists():
            self.save(fresh)
        state = _read_state(self.folder)
        if state["pi0jax"] != __version__ and np.any(
            np.less(state["done"], self.configuration["replicates"])
        ):
            raise ValueError(
                f"this sweep was begun by pi0jax {state['pi0jax']}; finish it with that version"
            )
        return np.array(state["done"]), _totals(state)

    def estimates(self, shape: tuple[int, ...], begun: bool) -> np.ndarray:
        path = self.folder / ESTIMATES
        return np.lib.format.open_memmap(path, "r+" if begun else "w+", np.float64, shape)

    def save(self, sweep: Sweep) -> None:
        if isinstance(sweep.estimates, np.memmap):
            sweep.estimates.flush()
        state = {
            "format_version": FORMAT_VERSION,
            "pi0jax": __version__,
            "configuration": self.configuration,
            **{name: getattr(sweep, name).tolist() for name in ("pi0", "delta", "done")},
            "totals": {name: sweep.totals[..., i].tolist() for i, name in enumerate(TOTALS)},
        }
        with atomic_output(self.folder / STATE) as stream:
            stream.write(json.dumps(state).encode())

    def write_table(self, sweep: Sweep) -> None:
        with atomic_output(self.folder / TABLE) as stream:
            stream.write(as_csv(sweep.to_records()).encode())
