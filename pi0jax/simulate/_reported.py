"""Models that change the p-values of another, as a coarse or a miscalibrated test would."""

import abc
import math
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.scipy.special import ndtr, ndtri
from jaxtyping import Array, PRNGKeyArray

from pi0jax._math.options import check_choice, check_option
from pi0jax.simulate._families import check_count, check_positive
from pi0jax.simulate._model import Model, Parameter, Piece, as_discrete, parameter
from pi0jax.simulate._studies import Study, two_sided


class Wrapper(Study):
    """It draws by way of another model, and has no nulls of its own."""

    model: Model

    def __check_init__(self) -> None:
        if not isinstance(self.model, Model):
            raise ValueError(f"model must be a model of pi0jax.simulate, got {self.model!r}")
        if hasattr(self.model, "for_data_set"):  # a sweep would miss each data set's own π0
            raise ValueError("Varying must be the outermost model")
        check_option("theta", self.theta, lambda theta: theta == 0, "given to `model` instead")


class _Changed(Wrapper):
    """Its `pi0` is that of `model`."""

    @abc.abstractmethod
    def changed(self, key: PRNGKeyArray, p: Array) -> Array: ...

    def draw(self, key: PRNGKeyArray, shape: tuple[int, ...]) -> tuple[Array, Array]:
        tests, own = jax.random.split(key)
        p, null = self.model.draw(tests, shape)
        return self.changed(own, p), null

    def draw_piece(
        self, key: PRNGKeyArray, length: int, piece: Piece
    ) -> tuple[Array, Array, Array]:
        tests, own = jax.random.split(key)
        p, null, carried = self.model.draw_piece(tests, length, piece)
        return self.changed(own, p), null, carried

    @property
    def null_chance(self) -> Any:
        return self.model.null_chance

    def floor_and_flat(self) -> tuple[Any, Any]:
        return self.model.pi0, 0.0


class Reported(_Changed):
    """The p-values of `model`, as a study reports them. Give one of the options.

    Attributes:
        decimals: round to this many places.
        permutations: report b / B, the share of this many permutations that are as extreme.
        weight_power: report min(p / w, 1), for weights of mean 1 that grow as this power of a
            uniform covariate.
        inflation: multiply the variance of the two-sided normal scores by this.
    """

    decimals: int | None = eqx.field(kw_only=True, default=None, static=True)
    permutations: Parameter | None = parameter(kw_only=True, default=None)
    weight_power: Parameter | None = parameter(kw_only=True, default=None)
    inflation: Parameter | None = parameter(kw_only=True, default=None)

    def __check_init__(self) -> None:
        names = ("decimals", "permutations", "weight_power", "inflation")
        given = [name for name in names if getattr(self, name) is not None]
        if len(given) != 1:
            raise ValueError(f"give a model, with its own theta, and one of {', '.join(names)}")
        check_positive(given[0], getattr(self, given[0]))

    def changed(self, key: PRNGKeyArray, p: Array) -> Array:
        if self.decimals is not None:
            return jnp.round(as_discrete(p), self.decimals)
        if self.permutations is not None:
            count, p = as_discrete((self.permutations, p))
            return jax.random.binomial(key, count, p) / count
        if self.weight_power is not None:
            covariate = 1 - jax.random.uniform(key, p.shape)
            return jnp.minimum(p / (self.weight_power + 1) / covariate**self.weight_power, 1)
        return two_sided(ndtri(p / 2) * jnp.sqrt(jnp.asarray(self.inflation)))


class Lattice(_Changed):
    """The p-values of `model`, rounded up to a multiple of 1 / `levels`. Its nulls stay valid."""

    levels: Parameter = parameter()

    def __check_init__(self) -> None:
        check_count("levels", self.levels)

    def changed(self, key: PRNGKeyArray, p: Array) -> Array:
        levels, p = as_discrete((self.levels, p))
        return jnp.maximum(jnp.ceil(p * levels), 1) / levels


class Miscalibrated(_Changed):
    """The tests of `model`, with each normal score z turned into `mean` + `sd` · z.

    The nulls' scores are then N(mean, sd²). A two-sided score has a random sign.
    """

    mean: Parameter = parameter(kw_only=True, default=0.0)
    sd: Parameter = parameter(kw_only=True, default=1.0)
    sides: int = eqx.field(kw_only=True, default=2, static=True)

    def __check_init__(self) -> None:
        check_option("mean", self.mean, math.isfinite, "finite")
        check_positive("sd", self.sd)
        check_choice("sides", self.sides, 1, 2)

    def changed(self, key: PRNGKeyArray, p: Array) -> Array:
        info = jnp.finfo(p.dtype)
        z = -ndtri(jnp.clip(p / self.sides, info.tiny, 1 - info.epsneg))
        if self.sides == 1:
            return ndtr(-self.mean - self.sd * z)
        return two_sided(self.mean + self.sd * z * jax.random.rademacher(key, p.shape))
