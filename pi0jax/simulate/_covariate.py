"""z-tests whose chance of being null, and whose effects, vary with a covariate."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import ndtr, ndtri
from jaxtyping import Array, ArrayLike, PRNGKeyArray

from pi0jax._engine.compiled import call_compiled
from pi0jax._engine.contexts import in_input_precision
from pi0jax._math.numerics import is_traced, ratio
from pi0jax._math.options import check_option, real_option
from pi0jax._math.quadrature import panel_rule
from pi0jax.simulate._model import (
    Model,
    Parameter,
    as_floats,
    as_weight,
    key_and_shape,
    parameter,
    place_nulls,
)
from pi0jax.simulate._studies import two_sided

type Profile = Parameter | tuple[Parameter, ...] | Callable[[Array], Array]

# For averages over the covariate. A step at a multiple of 1/200 is exact.
_NODES, _WEIGHTS = (x.ravel() for x in panel_rule(np.linspace(0, 1, 201), 2))


class Tests(NamedTuple):
    """Tests as they were drawn: two-sided p-values, z-scores, the covariate, and the true nulls."""

    p: Array
    z: Array
    covariate: Array
    null: Array


def _as_profile(value: Any) -> Profile:
    if callable(value):
        return value
    several = isinstance(value, Iterable) and getattr(value, "ndim", 1) > 0
    return tuple(map(real_option, value)) if several else real_option(value)


def _at(profile: Profile, x: Array) -> Array:
    if isinstance(profile, tuple):
        return jnp.interp(x, jnp.linspace(0, 1, len(profile)), jnp.array(profile)).astype(x.dtype)
    return jnp.broadcast_to(profile(x) if callable(profile) else profile, x.shape).astype(x.dtype)


@in_input_precision
def _extremes(profile: Profile) -> Array:
    values = _at(profile, jnp.linspace(0, 1, 1001))
    return jnp.stack([values.min(), values.max()])


class WithCovariate(Model):
    """Two-sided z-tests, each with a covariate that is uniform on [0, 1].

    `theta` and `mu` are each a number, a JAX function of the covariate, or a list of values at
    equal steps from 0 to 1, which straight lines join.

    Attributes:
        theta: the chance that a test is null.
        mu: the size of an effect.
        upward: the chance that an effect raises z, rather than lowers it.

    >>> model = WithCovariate(theta=[1.0, 0.6], mu=lambda x: 1 + 2 * x, upward=0.9)
    >>> p, z, covariate, null = model.tests(0, (4, 1000))
    """

    theta: Profile = eqx.field(kw_only=True, converter=_as_profile)  # type: ignore[assignment]
    mu: Profile = eqx.field(kw_only=True, converter=_as_profile)
    upward: Parameter = parameter(kw_only=True, default=0.5)

    def __check_init__(self) -> None:
        check_option("upward", self.upward, lambda share: 0 <= share <= 1, "in [0, 1]")
        for name, most, rule in (("theta", 1, "in [0, 1]"), ("mu", 1e3, "from 0 to 1000")):
            profile = getattr(self, name)
            check_option(name, profile, lambda values: values != (), "one or more values")
            values = _extremes(profile) if callable(profile) else profile
            if is_traced(values):
                continue
            for value in np.ravel(values).tolist():
                check_option(name, value, lambda v: 0 <= v <= most, rule)  # noqa: B023

    @property
    @in_input_precision
    def uniform_weight(self) -> Any:
        theta = _at(self.theta, as_floats(_NODES.copy()))
        return 1 - (1 - theta) @ _WEIGHTS.astype(theta.dtype)

    def _over_effects(self, function: Callable[[Array, Array], Array], p: Array) -> Array:
        """The mean over the effects of a function of the critical z and of their size."""
        x = jnp.asarray(_NODES.astype(p.dtype))
        weights = (1 - _at(self.theta, x)) * _WEIGHTS.astype(p.dtype)
        z = jnp.minimum(-ndtri(p / 2), 1e3)[..., None]
        return function(z, _at(self.mu, x)) @ ratio(weights, weights.sum(), 1 / len(x))

    def alternative_cdf(self, p: Array) -> Array:
        return self._over_effects(lambda z, mu: ndtr(mu - z) + ndtr(-mu - z), p)

    def alternative_pdf(self, p: Array) -> Array:
        return self._over_effects(lambda z, mu: _likelihood_ratio(z, mu, 0.5), p)

    def floor_and_flat(self) -> tuple[Any, Any]:
        return self.alternative_pdf(as_floats(1.0)), 0.0

    def from_noise(self, key: PRNGKeyArray, noise: Array, null: Array) -> Array:
        places, signs = jax.random.split(key)
        x = jnp.asarray(_NODES.astype(noise.dtype))
        weights = as_weight((1 - _at(self.theta, x)) * _WEIGHTS.astype(x.dtype))
        mu = jax.random.choice(places, _at(self.mu, x), noise.shape, p=weights)
        return two_sided(noise + jnp.where(null, 0, mu * self._signs(signs, noise.shape)))

    def _signs(self, key: PRNGKeyArray, shape: tuple[int, ...]) -> Array:
        return jnp.where(jax.random.uniform(key, shape) < as_weight(self.upward), 1, -1)

    def draw_tests(self, key: PRNGKeyArray, shape: tuple[int, ...]) -> Tests:
        places, which, signs, noise = jax.random.split(key, 4)
        x = jax.random.uniform(places, shape)
        null = place_nulls(which, shape, _at(self.theta, x))
        effect = jnp.where(null, 0, _at(self.mu, x) * self._signs(signs, shape))
        z = effect + jax.random.normal(noise, shape)
        return Tests(two_sided(z), z, x, null)

    def draw(self, key: PRNGKeyArray, shape: tuple[int, ...]) -> tuple[Array, Array]:
        tests = self.draw_tests(key, shape)
        return tests.p, tests.null

    def tests(self, key: PRNGKeyArray | int, shape: int | tuple[int, ...]) -> Tests:
        """What `sample` draws, with the z-scores, the covariate and the true nulls."""
        return call_compiled(type(self).draw_tests, self, *key_and_shape(key, shape))

    @in_input_precision
    def local_fdr(self, z: ArrayLike, covariate: ArrayLike, *, signed: bool = True) -> Array:
        """The true chance that a test is null. Unless `signed`, given only |z|, as a p-value is."""
        z, x = jnp.broadcast_arrays(as_floats(z), as_floats(covariate))
        theta, upward = _at(self.theta, x), self.upward if signed else 0.5
        odds = jnp.minimum(_likelihood_ratio(z, _at(self.mu, x), upward), jnp.finfo(z.dtype).max)
        return theta / (theta + (1 - theta) * odds)


def _likelihood_ratio(z: Array, mu: Array, upward: Parameter) -> Array:
    """Of an effect of the size `mu` to a null."""
    either = jnp.logaddexp(jnp.log(upward) + mu * z, jnp.log1p(-upward) - mu * z)
    return jnp.exp(either - mu**2 / 2)
