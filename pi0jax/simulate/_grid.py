"""Models or methods over a product of parameters, and the names of a sweep's entries."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, is_dataclass, replace
from functools import partial
from numbers import Real
from typing import Any, cast

import numpy as np

Value = bool | int | float | str
"""A parameter as a column of the results shows it."""

MOST_IN_A_GRID = 100_000


@dataclass(frozen=True)
class Grid[T](Mapping[str, T]):
    """Models or methods by name, with the `parameters` that each was given. See `grid`."""

    entries: dict[str, T]
    parameters: dict[str, dict[str, Value]]

    def __getitem__(self, name: str) -> T:
        return self.entries[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.entries)

    def __len__(self) -> int:
        return len(self.entries)


def _choices(name: str, values: object) -> list[tuple[object, dict[str, Value]]]:
    """Each value of a parameter, with the columns that describe it."""
    if isinstance(values, Grid):
        return [(value, values.parameters[label]) for label, value in values.items()]
    if isinstance(values, Mapping):
        return [(value, {name: str(label)}) for label, value in values.items()]
    if isinstance(values, str) or not isinstance(values, Iterable):
        return [(values, {})]
    listed = list(itertools.islice(values, MOST_IN_A_GRID + 1))
    plain = [x.item() if getattr(x, "shape", None) == () else x for x in listed]
    return [(x, {name: x if isinstance(x, Value) else repr(x)}) for x in plain]


def spelled(columns: Mapping[str, Value]) -> str:
    """The part of an entry's name that gives its parameters."""
    shown = (f"{k}={x:.12g}" if isinstance(x, float) else f"{k}={x}" for k, x in columns.items())
    return f"({', '.join(shown)})" if columns else ""


def product[T](build: Callable[..., T], title: str, parameters: Mapping[str, object]) -> Grid[T]:
    choices = {name: _choices(name, values) for name, values in parameters.items()}
    if empty := [name for name, values in choices.items() if not values]:
        raise ValueError(f"{empty[0]} has no values")
    if math.prod(map(len, choices.values())) > MOST_IN_A_GRID:
        raise ValueError(f"a grid can have at most {MOST_IN_A_GRID:,} entries")
    result: Grid[T] = Grid({}, {})
    for chosen in itertools.product(*choices.values()):
        columns: dict[str, Value] = {}
        for name, (_, own) in zip(choices, chosen, strict=True):
            columns |= {f"{name}_{key}" if key in columns else key: x for key, x in own.items()}
        label = title + spelled(columns)
        if label in result:
            raise ValueError(f"the grid has {label} twice")
        result.entries[label] = build(**{k: x for k, (x, _) in zip(choices, chosen, strict=True)})
        result.parameters[label] = columns
    return result


def grid[T](build: Callable[..., T] | T, /, **parameters: Any) -> Grid[T]:
    """Models or methods for `sweep`, one for each combination of the parameters' values.

    Args:
        build: a class or a function that takes the parameters, or a model or method to change.
        parameters: each is a list, range or array of values, and becomes a column of the results.
            A dict gives its values labels, another grid brings its own columns, and a single value
            stays fixed.

    >>> from pi0jax.simulate import NormalShift
    >>> list(grid(NormalShift, theta=[0.5, 0.9], mu=2))
    ['NormalShift(theta=0.5)', 'NormalShift(theta=0.9)']
    """
    if is_dataclass(build) and not isinstance(build, type):
        return product(partial(replace, build), type(build).__name__, parameters)
    if not callable(build):
        raise TypeError(f"a grid needs a class, a function, a model or an estimator, got {build!r}")
    title = getattr(build, "__name__", "").replace("<lambda>", "")
    return product(cast(Callable[..., T], build), title, parameters)


def gathered(given: object, name_of: Callable[[Any], str], repeat: str) -> Grid[Any]:
    """One entry, a dict or a grid, or a list of those. `repeat` tells apart names that recur."""
    several = isinstance(given, Iterable) and not isinstance(given, str | Mapping | Real)
    result: Grid[Any] = Grid({}, {})
    for part in given if several else [given]:  # type: ignore[attr-defined]
        for label, entry in part.items() if isinstance(part, Mapping) else [(name_of(part), part)]:
            name = str(label)
            name = repeat.format(name, len(result) + 1) if name in result else name
            result.entries[name] = entry
            result.parameters[name] = part.parameters[label] if isinstance(part, Grid) else {}
    return result


def as_columns(parameters: Iterable[Mapping[str, Value]]) -> dict[str, np.ndarray]:
    """A vector for each parameter, with NaN for the entries that lack it."""
    rows = list(parameters)
    names = dict.fromkeys(name for row in rows for name in row)
    columns = {name: [row.get(name, np.nan) for row in rows] for name in names}
    return {
        name: np.array(x, object if str in map(type, x) else None) for name, x in columns.items()
    }
