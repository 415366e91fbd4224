"""t-tests with a noncentral t statistic under the alternative."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.scipy.special import gammaln, logsumexp, ndtr
from jaxtyping import Array, PRNGKeyArray

from pi0jax._math.options import check_choice, check_option
from pi0jax.simulate._families import check_positive
from pi0jax.simulate._model import Model, Parameter, parameter
from pi0jax.simulate._special import beta_cdf, invert

_NODES = 256


def _chi_rule(df: Any, low: Array, high: Array) -> tuple[Array, Array]:
    """Nodes and log-weights for √(χ² / df), for integrands that peak from e^low to e^high."""
    width = 1 / jnp.sqrt(2 * df)
    first, last = low - 30 / df - 8 * width, high + 6 * width
    step = jax.lax.stop_gradient((last - first) / _NODES)[..., None]
    s = jax.lax.stop_gradient(first)[..., None] + step * jnp.arange(_NODES).reshape(
        (1,) * low.ndim + (-1,)
    )
    constant = jnp.log(2.0) + df / 2 * (jnp.log(df / 2) - 1) - gammaln(df / 2)
    return jnp.exp(s), constant + df * (s - jnp.expm1(2 * s) / 2) + jnp.log(step)


def student_tail(t: Array, df: Any) -> Array:
    """P(T > t). Near 0 the complementary form keeps its digits."""
    near, square = jnp.abs(t) < 1, t**2
    inner = beta_cdf(0.5, df / 2, square / (df + square))
    both = jnp.where(near, 1 - inner, beta_cdf(df / 2, 0.5, df / (df + square)))
    return jnp.where(t > 0, both / 2, 1 - both / 2)


class TTest(Model):
    """t-tests on `df` degrees of freedom, with the noncentrality `mu`.

    For two groups of m samples and an effect of d standard deviations, df = 2m − 2 and
    mu = d √(m / 2).
    """

    mu: Parameter = parameter(kw_only=True)
    df: Parameter = parameter(kw_only=True)
    sides: int = eqx.field(kw_only=True, default=2, static=True)

    def __check_init__(self) -> None:
        check_positive("mu", self.mu, or_zero=True)
        check_option("df", self.df, lambda df: 1 <= df <= 10_000, "from 1 to 10,000")
        check_choice("sides", self.sides, 1, 2)

    def _null_tail(self, t: Array) -> Array:
        return student_tail(t, self.df)

    def _statistic(self, p: Array) -> Array:
        return -jnp.sinh(invert(lambda z: self._null_tail(-jnp.sinh(z)), p / self.sides, -40, 40))

    def _likelihood_ratio(self, direction: Array) -> Array:
        """At t / √(df + t²) = direction."""
        df = self.df + 1
        pull = self.mu * direction * jnp.sqrt(df)
        peak = jnp.arcsinh(pull / (2 * df))
        chi, log_weight = _chi_rule(df, peak, peak)
        return jnp.exp(logsumexp(log_weight + pull[..., None] * chi, -1) - self.mu**2 / 2)

    def alternative_pdf(self, p: Array) -> Array:
        t = self._statistic(p)
        direction = t / jnp.sqrt(self.df + t**2)
        return (
            jnp.asarray(sum(map(self._likelihood_ratio, [direction, -direction][: self.sides])))
            / self.sides
        )

    def alternative_cdf(self, p: Array) -> Array:
        t = self._statistic(p)
        low = -jnp.log1p(jnp.maximum(t, 0) ** 2 / self.df) / 2
        high = jnp.minimum(low + jnp.log1p(self.mu / jnp.sqrt(self.df)), 0)
        chi, log_weight = _chi_rule(self.df, low, high)
        beyond = sum(ndtr(mean - t[..., None] * chi) for mean in [self.mu, -self.mu][: self.sides])
        return (jnp.exp(log_weight) * beyond).sum(-1)

    def from_noise(self, key: PRNGKeyArray, noise: Array, null: Array) -> Array:
        chi = jnp.sqrt(jax.random.chisquare(key, self.df, noise.shape) / self.df)
        t = (noise + jnp.where(null, 0, self.mu)) / chi
        return self._null_tail(t) if self.sides == 1 else 2 * self._null_tail(jnp.abs(t))

    def draw_alternative(self, key: PRNGKeyArray, shape: tuple[int, ...]) -> Array:
        variances, noise = jax.random.split(key)
        return self.from_noise(variances, jax.random.normal(noise, shape), jnp.asarray(False))

    def floor_and_flat(self) -> tuple[Any, Any]:
        if self.sides == 2:
            return jnp.exp(-(self.mu**2) / 2), 0.0
        return self._likelihood_ratio(jnp.asarray(-1.0)), 0.0
