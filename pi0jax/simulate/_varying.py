"""Data sets that are related but not alike, as in a batch of tissues or traits."""

import math
from collections.abc import Mapping
from dataclasses import fields, replace
from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from pi0jax._math.options import real_option
from pi0jax.simulate._model import Model, Parameter
from pi0jax.simulate._reported import Wrapper

_NODES = 1024  # for the mean of π0


def _ranges(given: Mapping[str, Any]) -> dict[str, tuple[Parameter, Parameter]]:
    try:
        return {name: (real_option(a), real_option(b)) for name, (a, b) in given.items()}
    except AttributeError, TypeError, ValueError:
        raise ValueError(f"ranges must give each parameter (low, high), got {given!r}") from None


class Varying(Wrapper):
    """`model`, with some parameters drawn anew for each data set, uniformly from their `ranges`.

    A sweep measures each estimate against its own data set's π0. `pi0` is their mean.

    >>> from pi0jax.simulate import NormalShift
    >>> batch = Varying(NormalShift(), {"theta": (0.4, 1), "mu": (2, 3)}).sample(0, (50, 200))
    """

    ranges: dict[str, tuple[Parameter, Parameter]] = eqx.field(converter=_ranges)
    independent: ClassVar[bool] = False

    def __check_init__(self) -> None:
        known = [field.name for field in fields(self.model) if not field.metadata.get("static")]
        for name, ends in self.ranges.items():
            if name not in known:
                raise ValueError(f"ranges may name {', '.join(known)}, got {name!r}")
            for end in ends:
                changed: dict[str, Any] = {name: end}
                replace(self.model, **changed)  # which checks it

    def _at(self, places: Float[Array, " parameters"]) -> Model:
        ranges = zip(sorted(self.ranges.items()), places, strict=True)
        drawn: dict[str, Any] = {name: a + u * (b - a) for (name, (a, b)), u in ranges}
        return replace(self.model, **drawn)

    def for_data_set(self, key: PRNGKeyArray) -> tuple[Model, PRNGKeyArray]:
        """The model of the one data set that this key draws, and the key for its tests."""
        parameters, tests = jax.random.split(key)
        return self._at(jax.random.uniform(parameters, (len(self.ranges),))), tests

    def draw(self, key: PRNGKeyArray, shape: tuple[int, ...]) -> tuple[Array, Array]:
        if len(shape) > 1:
            keys = jax.random.split(key, math.prod(shape[:-1]))
            p, null = jax.vmap(lambda key: self.draw(key, shape[-1:]))(keys)
            return p.reshape(shape), null.reshape(shape)
        model, tests = self.for_data_set(key)
        return model.draw(tests, shape)

    def floor_and_flat(self) -> tuple[Any, Any]:
        # A rank-1 lattice, whose points are evenly spaced along every parameter.
        steps = [pow(397, k, _NODES) for k in range(len(self.ranges))]
        places = (np.outer(np.arange(_NODES), steps) % _NODES + 0.5) / _NODES
        return jax.lax.map(lambda u: self._at(u).pi0, jnp.asarray(places)).mean(), 0.0
