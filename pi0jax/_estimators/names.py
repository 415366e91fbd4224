"""The table of method names."""

import difflib
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache

from pi0jax._estimators.base import Estimator
lazy from pi0jax._estimators.auto import Auto
lazy from pi0jax._estimators.beta_uniform import BetaUniform
lazy from pi0jax._estimators.celisse_robin import CelisseRobin
lazy from pi0jax._estimators.convex import Convex
lazy from pi0jax._estimators.curve import Bootstrap, RightBoundary, Smoother
lazy from pi0jax._estimators.histogram import Histogram
lazy from pi0jax._estimators.one_step import OneStep
lazy from pi0jax._estimators.ordered import Grenander, LfdrMean, LowestSlope, Mean, TwoStage
lazy from pi0jax._estimators.pooled import Pooled
lazy from pi0jax._estimators.storey import Neuvial, Storey

type Method = str | Estimator

# Each module loads when its method is first used.
_TABLE: dict[str, Callable[[], Estimator]] = {
    "auto": lambda: Auto(),
    "pooled": lambda: Pooled(),
    "celisse_robin": lambda: CelisseRobin(),
    "one_step": lambda: OneStep(),
    "storey": lambda: Storey(),
    "storey_plus_one": lambda: Storey(plus_one=True),
    "neuvial": lambda: Neuvial(),
    "smoother": lambda: Smoother(),
    "bootstrap": lambda: Bootstrap(),
    "right_boundary": lambda: RightBoundary(),
    "hist": lambda: Histogram(),
    "mean": lambda: Mean(),
    "lfdr_mean": lambda: LfdrMean(),
    "lowest_slope": lambda: LowestSlope(),
    "two_stage": lambda: TwoStage(),
    "grenander": lambda: Grenander(),
    "convex": lambda: Convex(),
    "bum": lambda: BetaUniform(),
}


@cache
def _built(name: str) -> Estimator:
    return _TABLE[name]()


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
