"""Read the arguments of a sweep from a TOML file."""

import os
import tomllib
from collections.abc import Callable, Mapping
from dataclasses import fields
from functools import partial
from pathlib import Path
from typing import Any

from pi0jax._estimators.names import METHODS, as_estimator
from pi0jax._estimators.oracle import Oracle
from pi0jax.simulate._composite import Mixture
from pi0jax.simulate._correlated import Autoregressive, BlockCorrelated, Factor
from pi0jax.simulate._covariate import WithCovariate
from pi0jax.simulate._families import PAPER, Beta, LaplaceShift, NormalShift, Ramp
from pi0jax.simulate._grid import Grid, product
from pi0jax.simulate._methods import UsingCovariate, as_sweep_method
from pi0jax.simulate._model import Model
from pi0jax.simulate._reported import Lattice, Miscalibrated, Reported
from pi0jax.simulate._studies import AlleleCounts, Enrichment, ExactBinomial, FilteredOnEffect
from pi0jax.simulate._t_test import TTest
from pi0jax.simulate._varying import Varying

_KEYS = (
    *("models", "sizes", "methods", "replicates", "seed"),
    *("level", "fdr", "batch", "keep_estimates"),
)
_MODELS = (
    *(LaplaceShift, Ramp, NormalShift, TTest, Beta, Mixture, WithCovariate),
    *(BlockCorrelated, Autoregressive, Factor, Reported, Lattice, Miscalibrated, Varying),
    *(AlleleCounts, Enrichment, ExactBinomial, FilteredOnEffect),
)
_ESTIMATORS = (*map(type, METHODS.values()), Oracle, UsingCovariate)


def _pick(name: Any, choices: Mapping[str, Any], what: str) -> Any:
    if not isinstance(name, str) or name not in choices:
        raise ValueError(f"{what} must be one of {', '.join(choices)}, got {name!r}")
    return choices[name]


def _built(cls: type, **options: Any) -> Any:
    try:
        return cls(**options)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"{cls.__name__}: {str(error).replace(f'{cls.__name__}.__init__() ', '')}"
        ) from None


def _from_table(
    table: Any, classes: tuple[type, ...], nested: dict[str, Callable[[Any], Any]]
) -> Any:
    """A model or a method; or a grid of them, if a parameter has a list of values."""
    if not isinstance(table, dict):
        raise ValueError(f"expected a name or a table, got {table!r}")
    cls = _pick(table.get("type"), {cls.__name__: cls for cls in classes}, "type")
    types = {field.name: getattr(field.type, "__value__", field.type) for field in fields(cls)}
    takes_a_list = {name for name, kind in types.items() if "tuple[" in str(kind)}
    fixed, varied = {}, {}
    for key, value in table.items():
        build = nested.get(key, lambda x: x)
        if isinstance(value, list) and key not in takes_a_list:
            varied[key] = _named(value, build, key) if key in nested else value
        elif isinstance(built := build(value), Grid):
            varied[key] = built
        elif isinstance(value, dict) and set(value) == {"each"}:
            varied[key] = value["each"]
        elif key not in ("type", "name"):
            fixed[key] = built
    if not varied:
        return _built(cls, **fixed)
    return product(partial(_built, cls, **fixed), str(table.get("name", cls.__name__)), varied)


def _components(entries: Any) -> list[Model]:
    if not isinstance(entries, list):
        raise ValueError(f"components must be a list of models, got {entries!r}")
    components = list(map(_model, entries))
    if any(isinstance(component, Grid) for component in components):
        raise ValueError("a component of a mixture cannot be a grid")
    return components


def _model(entry: Any) -> Any:
    if isinstance(entry, str):
        return _pick(entry, PAPER, "a model's name")
    return _from_table(entry, _MODELS, {"model": _model, "components": _components})


def _method(entry: Any, by_name: Callable[[Any], Any] = as_sweep_method) -> Any:
    if isinstance(entry, str | int | float):
        return by_name(entry)
    return _from_table(
        entry, _ESTIMATORS, {"inner": _method, "pilot": partial(_method, by_name=as_estimator)}
    )


def _named(entries: Any, build: Callable[[Any], Any], column: str | None = None) -> Grid[Any]:
    """With `column`, the names are themselves the values of a parameter."""
    named: Grid[Any] = Grid({}, {})
    for entry in entries if isinstance(entries, list) else [entries]:
        if not isinstance(built := build(entry), Grid):
            default = repr(built) if isinstance(built, Model) else type(built).__name__
            name = str(entry.get("name", default) if isinstance(entry, dict) else entry)
            built = Grid({name: built}, {name: {}})
        for name, parameters in built.parameters.items():
            if name in named:
                raise ValueError(f"{name!r} appears twice; give each a `name` of its own")
            named.entries[name] = built[name]
            named.parameters[name] = parameters | ({column: name} if column else {})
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
        for key, kinds in {"level": float, "keep_estimates": bool}.items():
            if key in settings and not isinstance(settings[key], kinds):
                raise ValueError(f"{key} must be a {kinds.__name__}, got {settings[key]!r}")
        models = _named(settings["models"], _model)
        methods = _named(settings.get("methods", "auto"), _method)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{os.fspath(path)}: {error}") from None
    return settings | {"models": models, "methods": methods}
