"""Small numerical tools that behave alike in float32 and float64, on every device."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from statistics import NormalDist
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

type AnyArray = Any
"""A NumPy or a JAX array, in code that runs on both."""


@contextmanager
def stable_numerics(on_cpu: bool = False) -> Iterator[None]:
    """Trace under fixed rules.

    A GPU's default matrix product keeps only three digits. A CPU's keeps all, and is faster.
    """
    with (
        jax.default_matmul_precision("default" if on_cpu else "highest"),
        jax.numpy_rank_promotion("allow"),
        jax.numpy_dtype_promotion("standard"),
    ):
        yield


def subroutine[T](function: Callable[..., T]) -> Callable[..., T]:
    """For code that a program repeats: it is traced and lowered once, and then only called."""
    return jax.jit(function)


def is_traced(tree: Any) -> bool:
    """Whether any leaf is being traced by `jit`, `vmap`, `grad` or their like."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def namespace(*arrays: Any) -> Any:
    """`jax.numpy` if any of the arrays is JAX's, and otherwise NumPy."""
    return jnp if any(isinstance(array, jax.Array) for array in arrays) else np


def reshaped(array: AnyArray, shape: tuple[int, ...]) -> AnyArray:
    """JAX takes long over a reshape, even one that changes nothing."""
    return array if array.shape == shape else array.reshape(shape)


def on_local_cpu(cpu: Callable[..., Any], otherwise: Callable[..., Any], *arrays: Array) -> Any:
    """Call `cpu` when compiled for a CPU, unless it would gather rows from other devices."""
    mesh = jax.typeof(arrays[0]).sharding.mesh
    if mesh.size > 1 and not mesh.are_all_axes_manual:
        return otherwise(*arrays)
    return jax.lax.platform_dependent(*arrays, cpu=cpu, default=otherwise)


def scatter_by_row(function: Callable[..., Any], *arrays: Array) -> Any:
    """Call a function that scatters one row. Under `vmap`, a CPU takes one row at a time.

    A batched scatter first writes an index array several times the size of the data.
    """
    return on_local_cpu(jax.custom_batching.sequential_vmap(function), function, *arrays)


def ratio(top: Any, bottom: Any, otherwise: Any = 0) -> Array:
    """`top / bottom` where `bottom` is positive, with finite gradients everywhere."""
    positive = bottom > 0
    return jnp.where(positive, top / jnp.where(positive, bottom, 1), otherwise)


def safe_sqrt(x: Array) -> Array:
    """The root of the positive part, with a finite gradient at 0."""
    return jnp.where(x > 0, jnp.sqrt(jnp.where(x > 0, x, 1)), 0)


def ramp(x: Array, start: Any, end: Any) -> Array:
    """Rises linearly from 0 at `start` to 1 at `end`."""
    return jnp.clip((x - start) / (end - start), 0, 1)


def first_true(mask: Array) -> Array:
    """The index of the first true entry of a vector, or of its last entry if none is."""
    return jnp.where(mask, jnp.arange(len(mask), dtype=jnp.int32), len(mask) - 1).min()


class Confidence(NamedTuple):
    """A level with its multiplier, so that compiled code can take any level as an argument."""

    level: Any
    multiplier: Any


type Level = float | Confidence


def normal_multiplier(level: Level) -> Any:
    """How many standard errors to each side a normal interval of this level spans."""
    if isinstance(level, Confidence):
        return level.multiplier
    return NormalDist().inv_cdf((1 + level) / 2)
