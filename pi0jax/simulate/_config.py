"""Read the arguments of a sweep from a TOML file."""

import os
import tomllib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from pi0jax._estimators.base import Estimator
from pi0jax._estimators.names import METHODS, as_estimator
from pi0jax._estimators.oracle import Oracle
from pi0jax.simulate._composite import BlockCorrelated, Mixture
from pi0jax.simulate._families import PAPER, Beta, LaplaceShift, NormalShift, Ramp
from pi0jax.simulate._model import Model
from pi0jax.simulate._studies import (
    AlleleCounts,
    Enrichment,
    ExactBinomial,
    FilteredOnEffect,
    Reported,
)
from pi0jax.simulate._t_test import TTest

_KEYS = ("models", "sizes", "methods", "replicates", "seed", "level", "fdr", "keep_estimates")
_MODELS = (
    LaplaceShift,
    Ramp,
    NormalShift,
    TTest,
    Beta,
    Mixture,
    BlockCorrelated,
    AlleleCounts,
    Enrichment,
    ExactBinomial,
    FilteredOnEffect,
    Reported,
)
_ESTIMATORS = (*map(type, METHODS.values()), Oracle)


def _pick(name: Any, choices: Mapping[str, Any], what: str) -> Any:
    if not isinstance(name, str) or name not in choices:
        raise ValueError(f"{what} must be one of {', '.join(choices)}, got {name!r}")
    return choices[name]


def _build(table: Any, classes: tuple[type, ...], nested: dict[str, Callable[[Any], Any]]) -> Any:
    if not isinstance(table, dict):
        raise ValueError(f"expected a name or a table, got {table!r}")
    cls = _pick(table.get("type"), {cls.__name__: cls for cls in classes}, "type")
    options = {
        k: nested[k](v) if k in nested else v for k, v in table.items() if k not in ("type", "name")
    }
    try:
        return cls(**options)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"{cls.__name__}: {str(error).replace(f'{cls.__name__}.__init__() ', '')}"
        ) from None


def _model(entry: Any) -> Model:
    if isinstance(entry, str):
        return _pick(entry, PAPER, "a model's name")
    return _build(
        entry, _MODELS, {"model": _model, "components": lambda all: list(map(_model, all))}
    )


def _method(entry: Any) -> Estimator:
    return (
        as_estimator(entry)
        if isinstance(entry, str)
        else _build(entry, _ESTIMATORS, {"pilot": _method})
    )


def _named(entries: Any, build: Callable[[Any], Any]) -> dict[str, Any]:
    named = {}
    for entry in entries if isinstance(entries, list) else [entries]:
        built = build(entry)
        default = repr(built) if isinstance(built, Model) else type(built).__name__
        name = entry if isinstance(entry, str) else str(entry.get("name", default))
        if name in named:
            raise ValueError(f"{name!r} appears twice; give each a `name` of its own")
        named[name] = built
    return named


def read_config(path: str | os.PathLike[str]) -> dict[str, Any]:
    """The keyword arguments for `sweep` that a TOML file describes."""
    try:
        settings = tomllib.loads(Path(path).read_text("utf-8-sig"))
        for key in settings:
            _pick(key, dict.fromkeys(_KEYS), "each key")
        for key in ("models", "sizes"):
            if not settings.get(key):
                raise ValueError(f"`{key}` is missing; plain keys must come before any [[table]]")
        for key, kinds in {"level": float, "fdr": float, "keep_estimates": bool}.items():
            if key in settings and not isinstance(settings[key], kinds):
                raise ValueError(f"{key} must be a {kinds.__name__}, got {settings[key]!r}")
        models, methods = (
            _named(settings["models"], _model),
            _named(settings.get("methods", "auto"), _method),
        )
    except ValueError as error:
        raise ValueError(f"{os.fspath(path)}: {error}") from None
    return settings | {"models": models, "methods": methods}
