"""The table of method names."""

import difflib
from types import MappingProxyType

from pi0jax._estimators.base import Estimator
from pi0jax._estimators.celisse_robin import CelisseRobin
from pi0jax._estimators.one_step import OneStep
from pi0jax._estimators.storey import Storey

Method = str | Estimator

METHODS: MappingProxyType[str, Estimator] = MappingProxyType(
    {
        "auto": CelisseRobin(),
        "celisse_robin": CelisseRobin(),
        "one_step": OneStep(),
        "storey": Storey(),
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
