"""A sweep as the plain data of sweep.json, and back (docs/sweeps.md describes the format)."""

import json
import re
import zlib
from collections import Counter
from dataclasses import fields, is_dataclass
from typing import Any

import jax
import numpy as np

from pi0jax import __version__
from pi0jax.simulate._model import Model, with_array_parameters
from pi0jax.simulate._result import Sweep
from pi0jax.simulate._totals import FDR_TOTALS, TOTALS

type Record = dict[str, Any]

FORMAT_VERSION = 2
_CHANGES_THE_DRAWS = re.compile(
    r"jax_(\w*random_\w+|default_prng_impl|\w+_partitionable|\w+gumbel)"
)
_RESULTS = ("pi0", "delta", "done", "totals", "proportions", "parameters", "estimate_checksums")


def described(value: Any) -> Any:
    """A model or an estimator as plain data, with every option."""
    if is_dataclass(value):
        public = (field.name for field in fields(value) if not field.name.startswith("_"))
        plain = {"type": type(value).__name__} | {
            name: described(getattr(value, name)) for name in public
        }
        if isinstance(value, Model) and any(map(callable, jax.tree.leaves(value))):
            # A function cannot be stored, so a few of its draws stand for it.
            draws = np.sort(with_array_parameters(value).sample(0, 256))
            plain["draws"] = [f"{p:.5g}" for p in draws[::32].tolist()]
        return plain
    if isinstance(value, dict):
        return {name: described(item) for name, item in value.items()}
    if isinstance(value, tuple | list):
        return [described(item) for item in value]
    if hasattr(value, "tolist"):
        return value.tolist()
    return "function" if callable(value) else value


def random_settings() -> Record:
    """The options of JAX that change which numbers a key gives."""
    options = jax.config.values.items()
    return {name: str(value) for name, value in options if _CHANGES_THE_DRAWS.fullmatch(name)}


def _checksum(record: Record) -> int:
    """Of all that the results are read from."""
    settings = record["configuration"]
    read = [list(settings["models"]), list(settings["methods"])]
    read += [settings[key] for key in ("sizes", "replicates", "fdr", "keep_estimates", "batch")]
    return zlib.crc32(json.dumps([read, [record[key] for key in _RESULTS]]).encode())


def as_record(sweep: Sweep, configuration: Record, checksums: np.ndarray) -> Record:
    sums = (*np.moveaxis(sweep.totals, -1, 0), *np.moveaxis(sweep.fdr_totals, -1, 0))
    named = zip((*TOTALS, *FDR_TOTALS), sums, strict=True)
    totals = {name: total.tolist() for name, total in named if not np.isnan(total).all()}
    record = {
        "format_version": FORMAT_VERSION,
        "pi0jax": __version__,
        "jax": jax.__version__,
        "random": random_settings(),
        "configuration": configuration,
        "parameters": {"models": sweep.model_parameters, "methods": sweep.method_parameters},
        **{name: getattr(sweep, name).tolist() for name in ("pi0", "delta", "done")},
        "totals": totals,
        "proportions": [sorted(tally.items()) for tally in sweep.proportions.flat],
        "estimate_checksums": checksums.tolist(),
    }
    return record | {"checksum": _checksum(record)}


def _from_version_1(record: Record) -> Record:
    """It had one FDR level at most, no grids, fewer totals and no checksums."""
    settings, totals = record["configuration"], dict(record["totals"])
    required = {"error", "error_2", "error_4", "intervals", "covered", "keep_estimates"}
    if missing := required - {*totals, *settings}:
        raise KeyError(missing.pop())
    levels = 0 if settings["fdr"] is None else 1
    for name in ("fdp", "fdp_2", "power"):
        totals[name] = np.array(totals[name], float)[..., None][..., :levels]
    return record | {
        "configuration": settings | {"batch": None},
        "parameters": {kind: [{}] * len(settings[kind]) for kind in ("models", "methods")},
        "totals": totals,
        "proportions": [[]] * totals["fdp"].size,
        "estimate_checksums": None,
    }


def verified(record: Record) -> Record:
    """In the form of the current version. Raises `ValueError`, `LookupError` or `TypeError`."""
    if record["format_version"] == 1:
        return _from_version_1(record)
    if record["checksum"] != _checksum(record):
        raise ValueError("its checksum is wrong")
    return record


def _array(values: Any, name: str, shape: tuple[int, ...]) -> np.ndarray:
    array = np.array(values, float)
    if array.shape != shape:
        raise ValueError(f"{name} has the shape {array.shape}, not {shape}")
    return array


def tallies(pairs: list[Any], shape: tuple[int, ...]) -> np.ndarray:
    return np.fromiter((Counter(dict(x)) for x in pairs), object, len(pairs)).reshape(shape)


def as_sweep(record: Record) -> Sweep:
    """From a verified record, without the estimates."""
    settings = record["configuration"]
    models, sizes, methods = (tuple(settings[key]) for key in ("models", "sizes", "methods"))
    fdr = tuple(settings["fdr"]) if isinstance(settings["fdr"], list) else settings["fdr"]
    shape = (len(models), len(sizes), len(methods), 0 if fdr is None else np.size(fdr))

    def stacked(names: tuple[str, ...], shape: tuple[int, ...]) -> np.ndarray:
        unmeasured = np.full(shape, np.nan)
        return np.stack([_array(record["totals"].get(x, unmeasured), x, shape) for x in names], -1)

    done = _array(record["done"], "done", shape[:2])
    if not ((done >= 0) & (done <= settings["replicates"]) & (done % 1 == 0)).all():
        raise ValueError("done is not a count of the replicates")
    return Sweep(
        models,
        sizes,
        methods,
        pi0=_array(record["pi0"], "pi0", shape[:1]),
        delta=_array(record["delta"], "delta", shape[:1]),
        done=done.astype(np.int64),
        totals=stacked(TOTALS, shape[:3]),
        fdr_totals=stacked(FDR_TOTALS, shape),
        proportions=tallies(record["proportions"], shape),
        fdr_level=fdr,
        batch=settings["batch"],
        model_parameters=tuple(record["parameters"]["models"]),
        method_parameters=tuple(record["parameters"]["methods"]),
    )
