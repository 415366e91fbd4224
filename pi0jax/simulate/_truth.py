"""What a sweep must know of each model beforehand, without a compilation for each."""

from collections.abc import Callable
from contextlib import suppress

import jax
import numpy as np
from jaxtyping import Array

from pi0jax._engine.compiled import call_compiled
from pi0jax._engine.contexts import on_host
from pi0jax.simulate._model import Model, with_array_parameters


def _evaluate[T](function: Callable[..., T], model: Model, *arguments: np.ndarray) -> T:
    # Models with functions in them may each have another, so a program would serve only one.
    if not any(map(callable, jax.tree.leaves(model))):
        # The user's own class may branch on its parameters, or call NumPy.
        with suppress(jax.errors.JAXTypeError), on_host():
            return call_compiled(function, with_array_parameters(model), *arguments)
    return function(model, *arguments)


def _estimand(model: Model) -> tuple[Array, Array]:
    return model.pi0, model.delta


def _chances(model: Model, points: Array) -> tuple[Array, Array]:
    return model.null_chance, model.cdf(points)


def estimand(model: Model) -> tuple[float, float]:
    """π0 and δ."""
    pi0, delta = _evaluate(_estimand, model)
    return float(pi0), float(delta)


def chances(model: Model, points: np.ndarray) -> tuple[float, np.ndarray]:
    """The chance that a test is null, and the CDF."""
    nulls, cdf = map(np.asarray, _evaluate(_chances, model, points))
    if not np.isfinite(cdf).all():
        raise ValueError(f"the CDF of {model!r} is not finite at {points[~np.isfinite(cdf)][0]:g}")
    return float(nulls), cdf
