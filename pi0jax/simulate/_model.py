"""What all models of p-values have in common."""

import abc
import math
from dataclasses import KW_ONLY, fields
from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.scipy.special import ndtr
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from pi0jax._engine.compiled import call_compiled
from pi0jax._engine.contexts import in_input_precision
from pi0jax._math.numerics import is_traced
from pi0jax._math.options import check_option, real_option
from pi0jax.simulate._special import invert
from pi0jax.theory import _scores

Parameter = float | Float[Array, ""]


def parameter(**options: Any) -> Any:
    return eqx.field(converter=real_option, **options)


def as_floats(x: ArrayLike) -> Array:
    return jnp.asarray(x, jnp.result_type(x, float))


class Model(eqx.Module):
    """p-values with the density g = theta + (1 − theta) f.

    `theta` is the mixing weight; `pi0` is inf g, which is larger wherever f does not reach 0.
    Subclasses describe f. All methods work under `jit`, `vmap` and `grad`; given only Python or
    NumPy numbers, all but `sample` compute in float64 and return NumPy.
    """

    _: KW_ONLY
    theta: Parameter = parameter(default=0.0)
    independent: ClassVar[bool] = True

    def __check_init__(self) -> None:
        check_option("theta", self.theta, lambda theta: 0 <= theta <= 1, "in [0, 1]")

    @abc.abstractmethod
    def alternative_cdf(self, p: Array) -> Array:
        """The CDF of f, for p strictly between 0 and 1."""

    def alternative_pdf(self, p: Array) -> Array:
        """f."""
        return jax.jvp(self.alternative_cdf, (p,), (jnp.ones_like(p),))[1]

    def alternative_quantile(self, u: Array) -> Array:
        limit = -math.log(jnp.finfo(u.dtype).tiny) - 1
        logit = invert(lambda z: self.alternative_cdf(jax.nn.sigmoid(z)), u, -limit, 15.9)
        return jax.nn.sigmoid(logit)

    def draw_alternative(self, key: PRNGKeyArray, shape: tuple[int, ...]) -> Array:
        return self.alternative_quantile(1 - jax.random.uniform(key, shape))

    def from_noise(self, key: PRNGKeyArray, noise: Array, null: Array) -> Array:
        """p-values driven by standard normal `noise`, which may be correlated."""
        u = ndtr(-noise)
        return jnp.where(null, u, self.alternative_quantile(u))

    def floor_and_flat(self) -> tuple[Any, Any]:
        """inf f, and the length of the set where f equals it."""
        found = _scores.identify(self.alternative_pdf, self.theta)
        return found.floor, found.delta

    @property
    def has_cdf(self) -> bool:
        return True

    @in_input_precision
    def pdf(self, p: ArrayLike) -> Array:
        p = as_floats(p)
        outside = (p < 0) | (p > 1)
        density = self.theta + (1 - self.theta) * self.alternative_pdf(jnp.where(outside, 0.5, p))
        return jnp.where(outside, 0, density)

    @in_input_precision
    def cdf(self, p: ArrayLike) -> Array:
        p = jnp.clip(as_floats(p), 0, 1)
        at_end = (p == 0) | (p == 1)
        alternative = jnp.where(at_end, p, self.alternative_cdf(jnp.where(at_end, 0.5, p)))
        return self.theta * p + (1 - self.theta) * alternative

    @property
    @in_input_precision
    def pi0(self) -> Array:
        """inf g, which the estimators aim at."""
        return jnp.asarray(self.theta + (1 - self.theta) * self.floor_and_flat()[0])

    @property
    @in_input_precision
    def delta(self) -> Array:
        """The length of the set where g equals `pi0`."""
        floor, flat = self.floor_and_flat()
        return jnp.where((jnp.asarray(self.theta) == 1) | (floor >= 1), 1.0, flat)

    def draw(self, key: PRNGKeyArray, shape: tuple[int, ...]) -> tuple[Array, Array]:
        """p-values, and which of them are null."""
        which, nulls, others = jax.random.split(key, 3)
        null = jax.random.uniform(which, shape) < self.theta
        alternative = self.draw_alternative(others, shape)
        return jnp.where(null, jax.random.uniform(nulls, shape), alternative), null

    def sample(
        self, key: PRNGKeyArray | int, shape: int | tuple[int, ...], *, return_null: bool = False
    ) -> Any:
        """p-values, one data set along the last axis. `key` is a JAX key or a seed.

        With `return_null`, also an array that is True for the nulls.
        """
        key = jax.random.key(key) if isinstance(key, int) else key
        shape = (shape,) if isinstance(shape, int) else tuple(shape)
        p, null = call_compiled(type(self).draw, self, key, shape)
        return (p, null) if return_null else p

    def __repr__(self) -> str:
        def shown(value: Any) -> str:
            if isinstance(value, float):
                return f"{value:.6g}"
            return getattr(value, "__name__", None) or repr(value)

        values = {field.name: getattr(self, field.name) for field in fields(self) if field.repr}
        if is_traced(values):
            return f"{type(self).__name__}(...)"
        options = (f"{name}={shown(value)}" for name, value in values.items() if value is not None)
        return f"{type(self).__name__}({', '.join(options)})"
