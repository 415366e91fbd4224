"""The table of method names."""

import difflib
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from importlib import import_module

from pi0jax._estimators.base import Estimator

Method = str | Estimator

# The module, the class and its options. A module is imported when its method is first used.
_TABLE: dict[str, tuple[str, str, dict[str, bool]]] = {
    "auto": ("auto", "Auto", {}),
    "pooled": ("pooled", "Pooled", {}),
    "celisse_robin": ("celisse_robin", "CelisseRobin", {}),
    "one_step": ("one_step", "OneStep", {}),
    "storey": ("storey", "Storey", {}),
    "storey_plus_one": ("storey", "Storey", {"plus_one": True}),
    "neuvial": ("storey", "Neuvial", {}),
    "smoother": ("curve", "Smoother", {}),
    "bootstrap": ("curve", "Bootstrap", {}),
    "right_boundary": ("curve", "RightBoundary", {}),
    "hist": ("histogram", "Histogram", {}),
    "mean": ("ordered", "Mean", {}),
    "lfdr_mean": ("ordered", "LfdrMean", {}),
    "lowest_slope": ("ordered", "LowestSlope", {}),
    "two_stage": ("ordered", "TwoStage", {}),
    "grenander": ("ordered", "Grenander", {}),
    "convex": ("convex", "Convex", {}),
    "bum": ("beta_uniform", "BetaUniform", {}),
}


@cache
def _built(name: str) -> Estimator:
    module, cls, options = _TABLE[name]
    return getattr(import_module(f"{__package__}.{module}"), cls)(**options)


class _Methods(Mapping[str, Estimator]):
    def __getitem__(self, name: str) -> Estimator:
        return _built(name)

    def __iter__(self) -> Iterator[str]:
        return iter(_TABLE)

    def __len__(self) -> int:
        return len(_TABLE)

    def __repr__(self) -> str:
        return repr(dict(self))


METHODS: Mapping[str, Estimator] = _Methods()
"""Each method's name, with its estimator at default options."""


def as_estimator(method: Method) -> Estimator:
    if isinstance(method, Estimator):
        return method
    if isinstance(method, type) and issubclass(method, Estimator):
        raise TypeError(f"pass an instance, as in {method.__name__}(), not the class")
    if not isinstance(method, str):
        raise TypeError(f"method must be a name or an Estimator, got {type(method).__name__}")
    if method not in _TABLE:
        close = difflib.get_close_matches(method.lower(), METHODS, n=1)
        hint = f" (did you mean {close[0]!r}?)" if close else ""
        raise ValueError(f"unknown method {method!r}{hint}; choose from {', '.join(METHODS)}")
    return METHODS[method]


def method_name(method: Method) -> str:
    return method if isinstance(method, str) else type(method).__name__


def by_name(methods: Iterable[Method] | Mapping[str, Method] | Method) -> dict[str, Estimator]:
    """Several methods, each under a name of its own."""
    if isinstance(methods, str | Estimator):
        methods = [methods]
    named: dict[str, Estimator] = {}
    if isinstance(methods, Mapping):
        named = {str(name): as_estimator(method) for name, method in methods.items()}
    else:
        for position, method in enumerate(methods, start=1):
            name = method_name(method)
            named[f"{name}_{position}" if name in named else name] = as_estimator(method)
    if not named:
        raise ValueError("methods must not be empty")
    return named
