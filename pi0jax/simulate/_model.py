"""What all models of p-values have in common."""

import abc
import math
from dataclasses import KW_ONLY, fields
from typing import Any, ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import ndtr
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from pi0jax._engine.compiled import call_compiled
from pi0jax._engine.contexts import in_input_precision
from pi0jax._math.numerics import is_traced
from pi0jax._math.options import check_option, real_option
from pi0jax._summary.soft import without_gradient
from pi0jax.simulate._special import invert
from pi0jax.theory import _scores

type Parameter = float | Float[Array, ""]

_NULLS_HAVE_NO_GRADIENT = (
    "a sample has no gradient in theta or another chance, as each test is of one kind or "
    "another. Sample each kind apart (theta=1 and theta=0) and weight the results, differentiate "
    "`cdf` or `pdf`, or hold the weight constant with jax.lax.stop_gradient."
)
# Each of these must agree with `alternative_cdf`, and has a general form that follows from it.
_FROM_THE_CDF = ("alternative_pdf", "floor_and_flat")
_SAMPLERS = ("alternative_quantile", "draw_alternative", "from_noise")


def parameter(**options: Any) -> Any:
    return eqx.field(converter=real_option, **options)


def as_floats(x: ArrayLike) -> Array:
    return jnp.asarray(x, jnp.result_type(x, float))


def with_array_parameters[T](module: T) -> T:
    """As arrays, its floats are arguments of a program, and other values need no compilation."""
    return jax.tree.map(lambda x: np.array(x) if type(x) is float else x, module)


def as_weight(chance: Any) -> Any:
    """Marks the chance of a discrete choice, whose gradient would silently be zero."""
    return without_gradient(chance, _NULLS_HAVE_NO_GRADIENT) if is_traced(chance) else chance


def as_discrete[T](tree: T) -> T:
    """Marks the inputs of a draw that is discrete or filtered, and so jumps as they change."""
    advice = (
        "samples that are discrete, rounded or filtered have no gradient in their parameters. "
        "Take finite differences over many draws, or apply jax.lax.stop_gradient to the model."
    )
    return jax.tree.map(lambda x: without_gradient(x, advice) if is_traced(x) else x, tree)


def place_nulls(key: PRNGKeyArray, shape: tuple[int, ...], chance: Any) -> Array:
    return jax.random.uniform(key, shape) < as_weight(chance)


def key_and_shape(
    key: PRNGKeyArray | int, shape: int | tuple[int, ...]
) -> tuple[PRNGKeyArray, tuple[int, ...]]:
    key = jax.random.key(key) if isinstance(key, int) else key
    return key, (shape,) if isinstance(shape, int) else tuple(shape)


def _owner(cls: type, name: str) -> type:
    return next(parent for parent in cls.__mro__ if name in vars(parent))


def _is_built_in(cls: type) -> bool:
    return cls.__module__.startswith("pi0jax.")


class Piece(NamedTuple):
    """Where a piece lies in a data set that is drawn bit by bit.

    Attributes:
        shared: a key that all pieces have in common.
        carried: what the piece before has left for this one.
    """

    shared: PRNGKeyArray
    start: Array
    carried: Array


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
        if isinstance(self.theta, float):
            check_option("theta", self.theta, lambda theta: 0 <= theta <= 1, "in [0, 1]")

    def __init_subclass__(cls) -> None:
        # A subclass with a CDF of its own must not inherit the closed forms of its parent's.
        super().__init_subclass__()
        if "alternative_cdf" in vars(cls):
            for name in (*_FROM_THE_CDF, *_SAMPLERS):
                if _is_built_in(_owner(cls, name)) and not _is_built_in(cls):
                    setattr(cls, name, vars(Model)[name])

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
        found = _scores.identify(self.alternative_pdf, self.uniform_weight)
        return found.floor, found.delta

    @property
    def has_cdf(self) -> bool:
        return True

    @property
    def uniform_weight(self) -> Any:
        """The weight of the uniform in g."""
        return self.theta

    @property
    def null_chance(self) -> Any:
        """The chance that a test is null. It exceeds `theta` where f has nulls of its own."""
        return self.uniform_weight

    @in_input_precision
    def pdf(self, p: ArrayLike) -> Array:
        p = as_floats(p)
        outside = (p < 0) | (p > 1)
        theta, alternative = self.uniform_weight, self.alternative_pdf(jnp.where(outside, 0.5, p))
        return jnp.where(outside, 0, theta + (1 - theta) * alternative)

    @in_input_precision
    def cdf(self, p: ArrayLike) -> Array:
        p = jnp.clip(as_floats(p), 0, 1)
        at_end = (p == 0) | (p == 1)
        alternative = jnp.where(at_end, p, self.alternative_cdf(jnp.where(at_end, 0.5, p)))
        theta = self.uniform_weight
        return theta * p + (1 - theta) * alternative

    @property
    @in_input_precision
    def pi0(self) -> Array:
        """inf g, which the estimators aim at."""
        theta = self.uniform_weight
        return jnp.asarray(theta + (1 - theta) * self.floor_and_flat()[0])

    @property
    @in_input_precision
    def delta(self) -> Array:
        """The length of the set where g equals `pi0`."""
        floor, flat = self.floor_and_flat()
        return jnp.where((jnp.asarray(self.uniform_weight) == 1) | (floor >= 1), 1.0, flat)

    def draw(self, key: PRNGKeyArray, shape: tuple[int, ...]) -> tuple[Array, Array]:
        """p-values, and which of them are null."""
        which, nulls, others = jax.random.split(key, 3)
        null = place_nulls(which, shape, self.theta)
        alternative = self.draw_alternative(others, shape)
        return jnp.where(null, jax.random.uniform(nulls, shape), alternative), null

    def draw_piece(
        self, key: PRNGKeyArray, length: int, piece: Piece
    ) -> tuple[Array, Array, Array]:
        """As `draw`; and what the next piece needs of this one."""
        return *self.draw(key, (length,)), piece.carried

    def sample(
        self, key: PRNGKeyArray | int, shape: int | tuple[int, ...], *, return_null: bool = False
    ) -> Any:
        """p-values, one data set along the last axis. `key` is a JAX key or a seed.

        With `return_null`, also an array that is True for the nulls.
        """
        p, null = call_compiled(type(self).draw, self, *key_and_shape(key, shape))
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


def parts_of(model: Model) -> list[Model]:
    values = [getattr(model, field.name) for field in fields(model)]
    leaves = jax.tree.leaves(values, lambda x: isinstance(x, Model))
    return [leaf for leaf in leaves if isinstance(leaf, Model)]


def draws_as_described(model: Model) -> bool:
    """False if a subclass, here or in a part, has changed the draws but not the CDF."""
    cls = type(model)
    described = _owner(cls, "alternative_cdf")
    samplers = (_owner(cls, name) for name in _SAMPLERS)
    return (
        _is_built_in(_owner(cls, "draw"))
        and all(_is_built_in(owner) or issubclass(described, owner) for owner in samplers)
        and all(map(draws_as_described, parts_of(model)))
    )


def follows_its_cdf(model: Model) -> bool:
    """Whether its tests are independent draws from `cdf`, with uniform nulls."""
    return model.independent and model.has_cdf and draws_as_described(model)


def draws_in_pieces(model: Model) -> bool:
    """A draw of the user's own may depend on its length, or tie its tests together."""
    cls = type(model)
    known = _is_built_in(cls) and (model.independent or _owner(cls, "draw_piece") is not Model)
    return follows_its_cdf(model) or (known and all(map(draws_in_pieces, parts_of(model))))
