"""The table of method names."""

import difflib
from collections.abc import Iterable, Mapping
from types import MappingProxyType

from pi0jax._estimators.auto import Auto
from pi0jax._estimators.base import Estimator
from pi0jax._estimators.beta_uniform import BetaUniform
from pi0jax._estimators.celisse_robin import CelisseRobin
from pi0jax._estimators.convex import Convex
from pi0jax._estimators.curve import Bootstrap, RightBoundary, Smoother
from pi0jax._estimators.histogram import Histogram
from pi0jax._estimators.one_step import OneStep
from pi0jax._estimators.ordered import Grenander, LfdrMean, LowestSlope, Mean, TwoStage
from pi0jax._estimators.storey import Neuvial, Storey

Method = str | Estimator

METHODS: MappingProxyType[str, Estimator] = MappingProxyType(
    {
        "auto": Auto(),
        "celisse_robin": CelisseRobin(),
        "one_step": OneStep(),
        "storey": Storey(),
        "storey_plus_one": Storey(plus_one=True),
        "neuvial": Neuvial(),
        "smoother": Smoother(),
        "bootstrap": Bootstrap(),
        "right_boundary": RightBoundary(),
        "hist": Histogram(),
        "mean": Mean(),
        "lfdr_mean": LfdrMean(),
        "lowest_slope": LowestSlope(),
        "two_stage": TwoStage(),
        "grenander": Grenander(),
        "convex": Convex(),
        "bum": BetaUniform(),
    }
)
"""Each method's name, with its estimator at default options."""


def as_estimator(method: Method) -> Estimator:
    if isinstance(method, Estimator):
        return method
    if isinstance(method, type) and issubclass(method, Estimator):
        raise TypeError(f"pass an instance, as in {method.__name__}(), not the class")
    if not isinstance(method, str):
        raise TypeError(f"method must be a name or an Estimator, got {type(method).__name__}")
    if method not in METHODS:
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
