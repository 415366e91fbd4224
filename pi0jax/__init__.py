"""Estimate π0, the share of true null hypotheses, for many sets of p-values at once."""

import gc

import lazy_loader

__version__ = "0.2.0"

# Each name of `__init__.pyi` loads on first use, so that a call imports only what it needs.
_load, __dir__, _names = lazy_loader.attach_stub(__name__, __file__)
__all__ = [name for name in _names if name not in ("density", "plot", "simulate", "theory")]


def __getattr__(name: str) -> object:
    # Importing JAX makes many objects and no garbage. Looking for some takes a fifth of its time.
    collecting = gc.isenabled()
    gc.disable()
    try:
        globals()[name] = _load(name)
    finally:
        if collecting:
            gc.enable()
    return globals()[name]
