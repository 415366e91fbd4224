"""Estimate π0, the share of true null hypotheses, for many sets of p-values at once."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.2.0"

if TYPE_CHECKING:
    from pi0jax._public import *  # noqa: F403

_SUBMODULES = ("density", "plot", "simulate", "theory")


def __getattr__(name: str) -> Any:
    # Names load on first use, so that `pi0jax --help` does not wait for JAX.
    if name in _SUBMODULES:
        return import_module(f"pi0jax.{name}")
    if name == "__all__" or not name.startswith("_"):
        public = import_module("pi0jax._public")
        if name == "__all__" or name in public.__all__:
            globals()[name] = getattr(public, name)
            return globals()[name]
    raise AttributeError(f"module 'pi0jax' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted([*__getattr__("__all__"), *_SUBMODULES, "__version__"])
