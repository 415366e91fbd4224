"""Models of p-values as real studies produce them: discrete, weighted, rounded or filtered.

Their nulls are not uniform, so they have no inf g. Their `pi0` is the share of true nulls.
"""

from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import betainc, ndtr, ndtri
from jaxtyping import Array, Float, PRNGKeyArray

from pi0jax._math.options import check_choice, check_option, whole_number
from pi0jax.simulate._families import check_count, check_positive
from pi0jax.simulate._model import Model, Parameter, as_discrete, parameter, place_nulls
from pi0jax.simulate._t_test import student_tail

_LEVELS = (np.arange(512) + 0.5) / 512  # for averages over a distribution


def two_sided(z: Array) -> Array:
    return 2 * ndtr(-jnp.abs(z))


def _binomial_tail(k: Array, n: Any, chance: Any) -> Array:
    """P(X ≥ k)."""
    return jnp.where(k > 0, betainc(jnp.maximum(k, 1), n - k + 1, chance), 1)


class Study(Model):
    """A model that draws whole tests, nulls included. NaN marks a test that the user never sees.

    Write `p_values`; or `draw`, to place the nulls too, with `theta` as their expected share.
    """

    def p_values(self, key: PRNGKeyArray, null: Array) -> Array:
        """A p-value for each test, given which are null. A data set lies along the last axis."""
        raise TypeError(f"{type(self).__name__} must define `p_values` or `draw`")

    def draw(self, key: PRNGKeyArray, shape: tuple[int, ...]) -> tuple[Array, Array]:
        which, tests = jax.random.split(key)
        null = place_nulls(which, shape, self.theta)
        return self.p_values(tests, null), null

    def chance_kept(self, null: bool) -> Any:
        """The chance that a null, or else an effect, is seen."""
        return 1.0

    def floor_and_flat(self) -> tuple[Any, Any]:
        # `pi0` is theta + (1 − theta) · floor, which this makes the nulls' share of what is seen.
        nulls, effects = self.chance_kept(True), self.chance_kept(False)
        seen = self.theta * nulls + (1 - self.theta) * effects
        return self.theta * (nulls - effects) / seen, 0.0

    @property
    def has_cdf(self) -> bool:
        return False

    def alternative_cdf(self, p: Array) -> Array:
        raise TypeError(f"{type(self).__name__} can be sampled, but has no CDF or density")


class _Jumping(Study):
    """Its p-values are discrete or filtered."""

    def draw(self, key: PRNGKeyArray, shape: tuple[int, ...]) -> tuple[Array, Array]:
        return Study.draw(as_discrete(self), key, shape)


class AlleleCounts(_Jumping):
    """χ² tests of allele frequency between cases and controls, as by PLINK's --assoc.

    Frequencies are uniform from 0.1 to 0.5. An effect shifts the z-score by about `mu`.
    """

    cases: Parameter = parameter(kw_only=True)
    controls: Parameter = parameter(kw_only=True)
    mu: Parameter = parameter(kw_only=True, default=3.5)

    def __check_init__(self) -> None:
        for name in ("cases", "controls"):
            check_count(name, getattr(self, name))
        check_positive("mu", self.mu, or_zero=True)

    def p_values(self, key: PRNGKeyArray, null: Array) -> Array:
        common, *keys = jax.random.split(key, 3)
        frequency = jax.random.uniform(common, null.shape, minval=0.1, maxval=0.5)
        m, n = 2 * self.cases, 2 * self.controls
        error = jnp.sqrt(frequency * (1 - frequency) * (1 / m + 1 / n))
        raised = jnp.minimum(frequency + ~null * self.mu * error, 1)
        a, b = jax.random.binomial(keys[0], m, raised), jax.random.binomial(keys[1], n, frequency)
        variance = (a + b) * (m + n - a - b) * (m * n / (m + n))
        return two_sided((a * n - b * m) / jnp.sqrt(jnp.maximum(variance, 1)))


class ExactBinomial(_Jumping):
    """Exact two-sided tests of a fair split of reads, whose number is Poisson with mean `depth`."""

    depth: Parameter = parameter(kw_only=True)
    mu: Parameter = parameter(kw_only=True, default=3.5)

    def __check_init__(self) -> None:
        check_positive("depth", self.depth)
        check_positive("mu", self.mu, or_zero=True)

    def p_values(self, key: PRNGKeyArray, null: Array) -> Array:
        total, split = jax.random.split(key)
        reads = jax.random.poisson(total, self.depth, null.shape).astype(float)
        chance = jnp.minimum(0.5 + ~null * self.mu / (2 * self.depth**0.5), 1)
        first = jax.random.binomial(split, reads, chance)
        return jnp.minimum(2 * _binomial_tail(jnp.maximum(first, reads - first), reads, 0.5), 1)


class Enrichment(_Jumping):
    """Tests for more hits than chance among `genes` genes, in sets of 10 to 500 out of 18,000.

    An effect makes a hit `fold` times as likely. With `hits_only`, sets without one are not seen.
    """

    genes: Parameter = parameter(kw_only=True)
    fold: Parameter = parameter(kw_only=True, default=8.0)
    hits_only: bool = eqx.field(kw_only=True, default=False, static=True)

    def __check_init__(self) -> None:
        check_count("genes", self.genes)
        check_option("fold", self.fold, lambda fold: 1 <= fold <= 36, "from 1 to 36")

    def _coverage(self, z: Array) -> Array:
        return jnp.floor(jnp.clip(jnp.exp(3.5 + z), 10, 500)) / 18_000

    def p_values(self, key: PRNGKeyArray, null: Array) -> Array:
        sizes, picks = jax.random.split(key)
        coverage = self._coverage(jax.random.normal(sizes, null.shape))
        hits = jax.random.binomial(picks, self.genes, coverage * jnp.where(null, 1, self.fold))
        p = _binomial_tail(hits, self.genes, coverage)
        return jnp.where(self.hits_only & (hits == 0), jnp.nan, p)

    def chance_kept(self, null: bool) -> Any:
        chance = self._coverage(ndtri(_LEVELS)) * (1 if null else self.fold)
        return 1 - self.hits_only * jnp.mean((1 - chance) ** self.genes)


class FilteredOnEffect(_Jumping):
    """Two-sided tests, seen only if the estimated effect is at least `least` in size.

    True effects are ±`effect`. Standard errors are log-normal, with the median `se` and a log that
    has the standard deviation `spread`. With `df` they are estimated, which makes t-tests.
    """

    least: Parameter = parameter(kw_only=True)
    effect: Parameter = parameter(kw_only=True, default=0.4)
    se: Parameter = parameter(kw_only=True, default=0.1)
    spread: Parameter = parameter(kw_only=True, default=0.6)
    df: Parameter | None = parameter(kw_only=True, default=None)

    def __check_init__(self) -> None:
        for name in ("least", "effect", "spread"):
            check_positive(name, getattr(self, name), or_zero=True)
        check_positive("se", self.se)
        check_option("df", self.df, lambda df: df is None or 1 <= df <= 10_000, "from 1 to 10,000")

    def p_values(self, key: PRNGKeyArray, null: Array) -> Array:
        scales, noise, variances = jax.random.split(key, 3)
        se = self.se * jnp.exp(self.spread * jax.random.normal(scales, null.shape))
        size = jnp.abs(~null * self.effect + se * jax.random.normal(noise, null.shape))
        if self.df is None:
            p = two_sided(size / se)
        else:
            se *= jnp.sqrt(jax.random.chisquare(variances, self.df, null.shape) / self.df)
            p = 2 * student_tail(size / se, self.df)
        return jnp.where(size < self.least, jnp.nan, p)

    def chance_kept(self, null: bool) -> Any:
        se, effect = self.se * jnp.exp(self.spread * ndtri(_LEVELS)), 0 if null else self.effect
        return jnp.mean(ndtr((effect - self.least) / se) + ndtr((-effect - self.least) / se))


class ShuffledLabels(Study):
    """t-tests between random groups of the samples of a real [tests, samples] matrix.

    The nulls keep the real correlation. An effect adds `mu` to t. n must be the number of rows.
    """

    matrix: Float[Array, "tests samples"] = eqx.field(converter=np.asarray, repr=False)
    per_group: int = eqx.field(kw_only=True, static=True)
    mu: Parameter = parameter(kw_only=True, default=4.0)
    sides: int = eqx.field(kw_only=True, default=2, static=True)
    independent: ClassVar[bool] = False

    def __check_init__(self) -> None:
        check_option("matrix", self.matrix.shape, lambda shape: len(shape) == 2, "of two axes")
        whole_number("per_group", self.per_group, 2, self.matrix.shape[1] // 2)
        check_choice("sides", self.sides, 1, 2)

    def p_values(self, key: PRNGKeyArray, null: Array) -> Array:
        tests, samples = self.matrix.shape
        if null.shape[-1] != tests:
            raise ValueError(f"the matrix has {tests} rows, so n must be {tests}")
        order, signs = jax.random.split(key)
        group = jax.random.uniform(order, (*null.shape[:-1], samples)).argsort() // self.per_group
        x = (self.matrix - self.matrix.mean(1, keepdims=True)).T
        first, second, square = (
            jnp.matmul(member / self.per_group, powers, precision="highest")
            for member, powers in ((group == 0, x), (group == 1, x), (group < 2, x * x))
        )
        variance = jnp.maximum(square - first**2 - second**2, 1e-30) / (self.per_group - 1)
        effect = self.mu * (jax.random.rademacher(signs, null.shape) if self.sides == 2 else 1)
        t = (first - second) / jnp.sqrt(variance) + ~null * effect
        return self.sides * student_tail(abs(t) if self.sides == 2 else t, 2 * self.per_group - 2.0)
