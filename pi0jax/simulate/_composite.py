"""Models made of other models, or of the user's own functions."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from pi0jax._engine.contexts import in_input_precision
from pi0jax._math.options import check_option, real_option
from pi0jax.simulate._families import check_positive
from pi0jax.simulate._model import Model, Parameter, as_weight, parameter


def _weights(weights: Any) -> tuple[Any, ...] | None:
    return None if weights is None else tuple(map(real_option, weights))


class Mixture(Model):
    """Each alternative comes from one of `components`, with chances proportional to `weights`.

    A component's own `theta`, 0 by default, adds further nulls.
    """

    components: tuple[Model, ...] = eqx.field(converter=tuple)
    weights: tuple[Parameter, ...] | None = eqx.field(default=None, converter=_weights)

    def __check_init__(self) -> None:
        if not self.components or not all(
            isinstance(c, Model) and c.independent for c in self.components
        ):
            raise ValueError("components must be one or more models of independent tests")
        if self.weights is not None and len(self.weights) != len(self.components):
            raise ValueError(
                f"got {len(self.weights)} weights for {len(self.components)} components"
            )
        for weight in self.weights or ():
            check_positive("each weight", weight)

    @property
    def _chances(self) -> Array:
        weights = jnp.array(self.weights or [1.0] * len(self.components))
        return weights / weights.sum()

    @property
    def has_cdf(self) -> bool:
        return all(component.has_cdf for component in self.components)

    @property
    @in_input_precision
    def null_chance(self) -> Any:
        own = jnp.array([component.null_chance for component in self.components])
        return self.theta + (1 - self.theta) * (self._chances @ own)

    def from_noise(self, key: PRNGKeyArray, noise: Array, null: Array) -> Array:
        which, *keys = jax.random.split(key, 1 + len(self.components))
        effects = self._chances * (1 - jnp.array([x.null_chance for x in self.components]))
        starts = as_weight(jnp.cumsum(effects) - effects)
        choice, p = jax.random.uniform(which, noise.shape) * effects.sum(), jnp.zeros_like(noise)
        for component, own_key, start in zip(self.components, keys, starts, strict=True):
            p = jnp.where(choice >= start, component.from_noise(own_key, noise, null), p)
        return p

    def _average(self, values: list[Array]) -> Array:
        return jnp.tensordot(self._chances.astype(values[0].dtype), jnp.stack(values), 1)

    def alternative_pdf(self, p: Array) -> Array:
        return self._average([component.pdf(p) for component in self.components])

    def alternative_cdf(self, p: Array) -> Array:
        return self._average([component.cdf(p) for component in self.components])

    def draw(self, key: PRNGKeyArray, shape: tuple[int, ...]) -> tuple[Array, Array]:
        which, nulls, *keys = jax.random.split(key, 2 + len(self.components))
        choice = jax.random.uniform(which, shape)
        p, null = jax.random.uniform(nulls, shape), jnp.ones(shape, bool)
        starts = self.theta + (1 - self.theta) * (jnp.cumsum(self._chances) - self._chances)
        starts = as_weight(starts)
        for component, own_key, start in zip(self.components, keys, starts, strict=True):
            own_p, own_null = component.draw(own_key, shape)
            p = jnp.where(choice >= start, own_p, p)
            null = jnp.where(choice >= start, own_null, null)
        return p, null


class FromCDF(Model):
    """Alternatives with your own CDF, a JAX function of an array in (0, 1).

    The density comes from autodiff, and samples from inverting the CDF.
    """

    function: Callable[[Array], Array]

    def alternative_cdf(self, p: Array) -> Array:
        return self.function(p)


class FromSampler(Model):
    """Alternatives from your own `sampler(key, shape)`, a JAX function.

    A sampler cannot tell the least value of its density, so give `floor` (inf f) and `flat` (δ)
    unless they are 0.
    """

    sampler: Callable[[PRNGKeyArray, tuple[int, ...]], Array]
    floor: Parameter = parameter(default=0.0, kw_only=True)
    flat: Parameter = parameter(default=0.0, kw_only=True)

    def __check_init__(self) -> None:
        for name in ("floor", "flat"):
            check_option(name, getattr(self, name), lambda value: 0 <= value <= 1, "in [0, 1]")

    @property
    def has_cdf(self) -> bool:
        return False

    def alternative_cdf(self, p: Array) -> Array:
        raise TypeError("a model made from a sampler has no CDF or density; see FromCDF")

    def draw_alternative(self, key: PRNGKeyArray, shape: tuple[int, ...]) -> Array:
        return self.sampler(key, shape)

    def floor_and_flat(self) -> tuple[Any, Any]:
        return self.floor, self.flat
