"""Run an estimator on rows of host arrays, in chunks of a few fixed sizes."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

from pi0jax._engine.cpu import cpu_jit, run_all
from pi0jax._engine.finish import Answer
from pi0jax._estimators.base import Estimator

_WORKSPACE_PER_CALL = 2**20
_CHEAP_WORKSPACE = 2048
_FEW_ROWS, _MANY_ROWS = 4, 512

RowFunction = Callable[..., Answer]
"""Takes an estimator, hashable options, then one row of each of some arrays."""


class Skeleton(NamedTuple):
    """An estimator without its arrays, to key compiled code.

    Python scalars stay concrete, as under `equinox.filter_jit`, which costs 100 µs a call.
    """

    structure: Any
    scalars: tuple[Any, ...]

    @classmethod
    def split(cls, estimator: Estimator) -> tuple["Skeleton", list[Any]]:
        leaves, structure = jax.tree.flatten(estimator)
        scalars = tuple(None if hasattr(leaf, "shape") else leaf for leaf in leaves)
        return cls(structure, scalars), [leaf for leaf in leaves if hasattr(leaf, "shape")]

    def filled(self, weights: list[Any]) -> Estimator:
        arrays = iter(weights)
        return self.structure.unflatten([next(arrays) if s is None else s for s in self.scalars])


def concatenate(parts: Sequence[Any]) -> Any:
    """Join pytrees of NumPy arrays along their first axis."""
    if len(parts) == 1:
        return parts[0]
    return jax.tree.map(lambda *leaves: np.concatenate(leaves), *parts)


def _map_chunk(static: tuple[Any, ...], weights: list[Any], *arrays: jax.Array) -> Answer:
    function, skeleton, options = static
    return jax.vmap(partial(function, skeleton.filled(weights), *options))(*arrays)


_optimized = cpu_jit(_map_chunk, static_argnums=0)
_unoptimized = cpu_jit(_map_chunk, static_argnums=0, optimized=False)
_just_once = ContextVar("just_once", default=False)


@contextmanager
def just_once() -> Iterator[None]:
    """For a process that will soon end, where compiling a cheap estimator outlasts running it."""
    token = _just_once.set(True)
    try:
        yield
    finally:
        _just_once.reset(token)


def worth_optimizing(estimator: Estimator) -> bool:
    return not _just_once.get() or estimator.needs.values or estimator.workspace > _CHEAP_WORKSPACE


def chunk_runner(
    function: RowFunction, estimator: Estimator, options: tuple[Hashable, ...]
) -> Callable[[int, Sequence[np.ndarray]], Answer]:
    """A function that pads a chunk of rows to a given count, and applies `function` to each."""
    skeleton, weights = Skeleton.split(estimator)
    compiled = _optimized if worth_optimizing(estimator) else _unoptimized

    def run(size: int, chunk: Sequence[np.ndarray]) -> Answer:
        used = len(chunk[0])
        if used < size:
            chunk = [
                np.concatenate([c, np.zeros((size - used, *c.shape[1:]), c.dtype)]) for c in chunk
            ]
        result = compiled((function, skeleton, options), weights, *chunk)
        return jax.tree.map(lambda x: np.array(x)[:used], result)

    return run


def chunk_size(count: int, workspace: int) -> int:
    size = _FEW_ROWS if count <= 8 * _FEW_ROWS else _MANY_ROWS
    return min(size, max(_WORKSPACE_PER_CALL // workspace, 1))


def map_rows(
    function: RowFunction,
    estimator: Estimator,
    options: tuple[Hashable, ...],
    arrays: Sequence[np.ndarray],
) -> Answer:
    """Apply `function` to each row of the arrays."""
    run, count = chunk_runner(function, estimator, options), len(arrays[0])
    size = chunk_size(count, estimator.workspace)
    chunks = ([a[start : start + size] for a in arrays] for start in range(0, max(count, 1), size))
    return concatenate(list(run_all(partial(run, size, chunk) for chunk in chunks)))
