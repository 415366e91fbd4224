"""Models whose tests share noise. Each p-value alone still follows the model that is given."""

import abc
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from pi0jax._math.options import check_option
from pi0jax.simulate._families import check_count
from pi0jax.simulate._model import (
    Model,
    Parameter,
    Piece,
    as_discrete,
    follows_its_cdf,
    parameter,
    place_nulls,
)

_MOST_FACTORS = 1000


class _Correlated(Model):
    """The tests of `model`, driven by correlated normal noise. Nulls are placed independently."""

    model: Model
    independent: ClassVar[bool] = False

    def __check_init__(self) -> None:
        if not (isinstance(self.model, Model) and follows_its_cdf(self.model)):
            raise ValueError("model must be a model of independent tests that follow its CDF")

    @abc.abstractmethod
    def noise(self, key: PRNGKeyArray, own: Array, piece: Piece) -> tuple[Array, Array]:
        """Standard normals that are correlated along the last axis; and what they carry on."""

    def alternative_pdf(self, p: Array) -> Array:
        return self.model.pdf(p)

    def alternative_cdf(self, p: Array) -> Array:
        return self.model.cdf(p)

    def floor_and_flat(self) -> tuple[Any, Any]:
        return self.model.pi0, self.model.delta

    @property
    def null_chance(self) -> Any:
        return self.theta + (1 - self.theta) * self.model.null_chance

    def _draw(
        self, key: PRNGKeyArray, shape: tuple[int, ...], piece: Piece | None
    ) -> tuple[Array, Array, Array]:
        which, shared, own, effects = jax.random.split(key, 4)
        piece = piece or Piece(shared, jnp.array(0), jnp.zeros(shape[:-1]))
        noise, carried = self.noise(shared, jax.random.normal(own, shape), piece)
        null = place_nulls(which, shape, self.null_chance)
        return self.model.from_noise(effects, noise, null), null, carried

    def draw(self, key: PRNGKeyArray, shape: tuple[int, ...]) -> tuple[Array, Array]:
        return self._draw(key, shape, None)[:2]

    def draw_piece(
        self, key: PRNGKeyArray, length: int, piece: Piece
    ) -> tuple[Array, Array, Array]:
        return self._draw(key, (length,), piece)


def _mixed(common: Array, own: Array, rho: Parameter) -> Array:
    return rho**0.5 * common + (1 - rho) ** 0.5 * own


class BlockCorrelated(_Correlated):
    """Tests in consecutive blocks of `size`, whose noise has the correlation `rho` within a block.

    A size of n or more gives one source of noise that all tests share, such as a control group.
    """

    size: Parameter = parameter()
    rho: Parameter = parameter()

    def __check_init__(self) -> None:
        check_count("size", self.size)
        check_option("rho", self.rho, lambda rho: 0 <= rho <= 1, "in [0, 1]")

    def noise(self, key: PRNGKeyArray, own: Array, piece: Piece) -> tuple[Array, Array]:
        size = jnp.minimum(as_discrete(self.size), 2.0**30).astype(int)
        begun = piece.start % size
        block = (begun + jnp.arange(own.shape[-1])) // size
        # Without the barriers, XLA fuses the gather with its neighbours and loses their vectors.
        barrier = jax.lax.optimization_barrier
        common = barrier(barrier(jax.random.normal(key, own.shape))[..., block])
        common = jnp.where((begun > 0) & (block == 0), piece.carried[..., None], common)
        return _mixed(common, own, self.rho), common[..., -1]


class Autoregressive(_Correlated):
    """Tests in a row, as along a genome, whose noise has the correlation `rho`^k at distance k."""

    rho: Parameter = parameter()

    def __check_init__(self) -> None:
        check_option("rho", self.rho, lambda rho: -1 < rho < 1, "between −1 and 1")

    def noise(self, key: PRNGKeyArray, own: Array, piece: Piece) -> tuple[Array, Array]:
        def step(before: Array, fresh: Array) -> tuple[Array, Array]:
            value = (self.rho * before + (1 - self.rho**2) ** 0.5 * fresh).astype(fresh.dtype)
            return value, value

        start = jnp.where(piece.start > 0, piece.carried, jax.random.normal(key, own.shape[:-1]))
        last, values = jax.lax.scan(step, start, jnp.moveaxis(own, -1, 0))
        return jnp.moveaxis(values, 0, -1), last


class Factor(_Correlated):
    """Tests whose noise has the share `rho` of its variance from a few `factors`, such as batches.

    Each test loads on them in a random direction, so correlations have either sign.
    """

    factors: Parameter = parameter()
    rho: Parameter = parameter()

    def __check_init__(self) -> None:
        check_count("factors", self.factors)
        check_option(
            "factors", self.factors, lambda k: k <= _MOST_FACTORS, f"at most {_MOST_FACTORS}"
        )
        check_option("rho", self.rho, lambda rho: 0 <= rho <= 1, "in [0, 1]")

    def noise(self, key: PRNGKeyArray, own: Array, piece: Piece) -> tuple[Array, Array]:
        def add(factor: Array, sums: tuple[Array, Array]) -> tuple[Array, Array]:
            loading = jax.random.normal(jax.random.fold_in(key, 2 * factor), own.shape)
            shared = jax.random.fold_in(piece.shared, 2 * factor + 1)
            value = jax.random.normal(shared, (*own.shape[:-1], 1))
            return sums[0] + loading * value, sums[1] + loading**2

        count = jnp.asarray(as_discrete(self.factors)).astype(jnp.int32)
        total, squares = jax.lax.fori_loop(jnp.int32(0), count, add, (jnp.zeros_like(own),) * 2)
        common = total * jax.lax.rsqrt(squares + jnp.finfo(own.dtype).tiny)
        return _mixed(common, own, self.rho), piece.carried
