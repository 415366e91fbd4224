"""Models whose alternatives have a closed form."""

import math
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.scipy import stats
from jax.scipy.special import ndtr, ndtri
from jaxtyping import Array, PRNGKeyArray

from pi0jax._math.numerics import ratio
from pi0jax._math.options import check_choice, check_option
from pi0jax.simulate._model import Model, Parameter, parameter
from pi0jax.simulate._special import beta_cdf


def check_positive(name: str, value: Any, *, or_zero: bool = False) -> None:
    rule = "finite and 0 or more" if or_zero else "finite and positive"
    check_option(name, value, lambda v: 0 < v < math.inf or (or_zero and v == 0), rule)


def check_count(name: str, value: Any) -> None:
    check_option(name, value, lambda v: v >= 1 and v % 1 == 0, "a whole number from 1")


class LaplaceShift(Model):
    """One-sided tests of a Laplace statistic shifted by `mu`: the paper's model 1. δ is 1/2."""

    mu: Parameter = parameter(kw_only=True)

    def __check_init__(self) -> None:
        check_positive("mu", self.mu, or_zero=True)

    def alternative_pdf(self, p: Array) -> Array:
        floor = jnp.exp(-self.mu)
        return floor / (2 * jnp.clip(p, floor / 2, 0.5)) ** 2

    def alternative_cdf(self, p: Array) -> Array:
        floor = jnp.exp(-self.mu)
        above = jnp.where(p < 0.5, 1 / (4 * jnp.maximum(p, floor / 2)), 1 - p)
        return jnp.where(p < floor / 2, p / floor, 1 - floor * above)

    def alternative_quantile(self, u: Array) -> Array:
        floor = jnp.exp(-self.mu)
        middle = floor / (4 * jnp.maximum(1 - u, floor / 2))
        return jnp.where(
            u < 0.5, u * floor, jnp.where(1 - u > floor / 2, middle, 1 - (1 - u) / floor)
        )

    def floor_and_flat(self) -> tuple[Any, Any]:
        return jnp.exp(-self.mu), 0.5


class Ramp(Model):
    """f = (s / end) (1 − p / end)^(s − 1) up to `end`, then 0: the paper's model 2."""

    s: Parameter = parameter(kw_only=True)
    end: Parameter = parameter(kw_only=True, default=1.0)

    def __check_init__(self) -> None:
        check_option("s", self.s, lambda s: 1 <= s < math.inf, "1 or more")
        check_option("end", self.end, lambda end: 0 < end <= 1, "in (0, 1]")

    def _left(self, p: Array, power: Any) -> Array:
        inside = ~(p >= self.end)
        return jnp.where(inside, jnp.where(inside, 1 - p / self.end, 1) ** power, 0)

    def alternative_pdf(self, p: Array) -> Array:
        return self.s / self.end * self._left(p, self.s - 1)

    def alternative_cdf(self, p: Array) -> Array:
        return 1 - self._left(p, self.s)

    def alternative_quantile(self, u: Array) -> Array:
        u = jnp.minimum(u, 1 - jnp.finfo(u.dtype).epsneg)
        return -self.end * jnp.expm1(jnp.log1p(-u) / self.s)

    def floor_and_flat(self) -> tuple[Any, Any]:
        return jnp.where((self.s == 1) & (self.end == 1), 1.0, 0.0), 1 - self.end


class NormalShift(Model):
    """z-tests whose effects are normal with mean `mu` and standard deviation `spread`."""

    mu: Parameter = parameter(kw_only=True, default=0.0)
    spread: Parameter = parameter(kw_only=True, default=0.0)
    sides: int = eqx.field(kw_only=True, default=2, static=True)

    def __check_init__(self) -> None:
        check_option("mu", self.mu, math.isfinite, "finite")
        check_positive("spread", self.spread, or_zero=True)
        check_choice("sides", self.sides, 1, 2)

    def _means(self) -> list[Any]:
        return [self.mu, -self.mu][: self.sides]

    def alternative_pdf(self, p: Array) -> Array:
        z, variance = jnp.clip(-ndtri(p / self.sides), -1e3, 1e3), 1 + self.spread**2
        logs = ((self.spread**2 * z**2 + 2 * z * m - m**2) / (2 * variance) for m in self._means())
        return sum(map(jnp.exp, logs)) / (self.sides * jnp.sqrt(variance))

    def alternative_cdf(self, p: Array) -> Array:
        z, scale = -ndtri(p / self.sides), jnp.sqrt(1 + self.spread**2)
        return jnp.asarray(sum(ndtr((mean - z) / scale) for mean in self._means()))

    def from_noise(self, key: PRNGKeyArray, noise: Array, null: Array) -> Array:
        effect = self.mu + self.spread * jax.random.normal(key, noise.shape)
        z = noise + jnp.where(null, 0, effect)
        return ndtr(-z) if self.sides == 1 else 2 * ndtr(-jnp.abs(z))

    def draw_alternative(self, key: PRNGKeyArray, shape: tuple[int, ...]) -> Array:
        effects, noise = jax.random.split(key)
        return self.from_noise(effects, jax.random.normal(noise, shape), jnp.asarray(False))

    def floor_and_flat(self) -> tuple[Any, Any]:
        variance = 1 + self.spread**2
        width = variance if self.sides == 2 else self.spread**2
        depth = ratio(self.mu**2, 2 * jnp.asarray(width), jnp.where(self.mu == 0, 0.0, 1e4))
        return jnp.exp(-depth) / jnp.sqrt(variance), 0.0


class Beta(Model):
    """Alternatives that are Beta(a, b)."""

    a: Parameter = parameter(kw_only=True)
    b: Parameter = parameter(kw_only=True, default=1.0)

    def __check_init__(self) -> None:
        check_positive("a", self.a)
        check_positive("b", self.b)

    def alternative_pdf(self, p: Array) -> Array:
        return stats.beta.pdf(p, self.a, self.b)

    def alternative_cdf(self, p: Array) -> Array:
        return beta_cdf(self.a, self.b, p)

    def draw_alternative(self, key: PRNGKeyArray, shape: tuple[int, ...]) -> Array:
        return jax.random.beta(key, self.a, self.b, shape)

    def floor_and_flat(self) -> tuple[Any, Any]:
        a, b = jnp.asarray(self.a), jnp.asarray(self.b)
        u_shaped = (a < 1) & (b < 1)
        lowest = jnp.where(u_shaped, ratio(1 - a, 2 - a - b), 0.5)
        floor = jnp.where(u_shaped, self.alternative_pdf(lowest), jnp.where(b == 1, a, b))
        return jnp.where((a > 1) | (b > 1), 0, floor), 0.0


PAPER: frozendict[str, Model] = frozendict(
    {
        "1a": LaplaceShift(theta=0.7, mu=2),
        "1b": LaplaceShift(theta=0.85, mu=2),
        "1c": LaplaceShift(theta=0.7, mu=math.sqrt(13)),
        "1d": LaplaceShift(theta=0.87, mu=5),
        "2a": Ramp(theta=0.9, s=4, end=0.75),
        "2b": Ramp(theta=0.86, s=1.3, end=0.45),
        "2c": Ramp(theta=0.7, s=4, end=1),
        "2d": Ramp(theta=0.86, s=1.4, end=1),
    }
)
"""The models of Nguyen and Matias's Table 1."""
