"""The engine for p-values that are traced, or that live on accelerators or several devices."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

from pi0jax._engine import teaching
from pi0jax._engine.compiled import Static, call_compiled
from pi0jax._engine.plan import Outcome, Plan, from_summary
from pi0jax._inputs.arrays import as_traceable
from pi0jax._inputs.rows import Dense, Rows, Uneven
from pi0jax._inputs.scales import Scale
from pi0jax._kernels import callbacks
from pi0jax._kernels.bins import Binning
from pi0jax._kernels.counting import count_rows
from pi0jax._summary.soft import without_gradient

_WORKSPACE_AT_ONCE = {"cpu": 2**22, "accelerator": 2**28}
_LENGTHS_PER_OCTAVE = 0.5


def count(
    values: Float[Array, "*rows n"], extra_bins: tuple[Binning, ...], constant: bool
) -> tuple[Array, Array]:
    """The fields of a `Summary` for each row. Unless `constant`, a gradient is refused."""
    if values.shape[-1] >= 2**31:
        raise ValueError(
            "a data set on a device can hold at most 2**31 − 1 values; pass a NumPy array"
        )
    values = jax.lax.stop_gradient(values) if constant else without_gradient(values)
    return count_rows(values, extra_bins)


def map_rows(
    function: Callable[..., Any], arrays: Sequence[Array], shape: tuple[int, ...], workspace: int
) -> Any:
    """Apply `function` to each entry of the arrays' leading `shape`, in bounded memory."""
    rows = math.prod(shape)
    budget = _WORKSPACE_AT_ONCE["cpu" if jax.default_backend() == "cpu" else "accelerator"]
    steps = min(-(-rows * workspace // budget), rows)
    if steps <= 1:
        for _ in shape:
            function = jax.vmap(function)
        return function(*arrays)

    # A step takes every `steps`-th row, so that it has work for each device.
    steps = next((s for s in range(steps, 2 * steps) if rows % s == 0), steps)
    height = -(-rows // steps)

    def fold(x: Array) -> Array:
        x = x.reshape(rows, *x.shape[len(shape) :])
        x = jnp.pad(x, [(0, height * steps - rows)] + [(0, 0)] * (x.ndim - 1))
        return x.reshape(height, steps, *x.shape[1:])

    def unfold(x: Array) -> Array:
        x = x.swapaxes(0, 1).reshape(height * steps, *x.shape[2:])
        return x[:rows].reshape((*shape, *x.shape[1:]))

    folded = [fold(array) for array in arrays]

    def run(step: Array) -> Any:
        return jax.vmap(function)(
            *(jax.lax.dynamic_index_in_dim(x, step, 1, False) for x in folded)
        )

    return jax.tree.map(unfold, jax.lax.map(run, jnp.arange(steps)))


def on_counted(
    finish: Callable[..., Outcome], arrays: Sequence[Array], values: Array | None = None
) -> teaching.RunOnRows:
    """The first array has one axis past the batch. `values` go to a plan that needs them."""
    shape = arrays[0].shape[:-1]

    def run_on_rows(plan: Plan, chosen: Array | None) -> PyTree:
        given = (*arrays, values) if plan.needs.values else arrays
        flat = jax.tree.map(lambda x: x.reshape(math.prod(shape), *x.shape[len(shape) :]), given)
        some = teaching.at_rows(flat, chosen)
        return map_rows(partial(finish, plan), some, some[0].shape[:1], plan.workspace).value

    return run_on_rows


def run_counted(finish: Callable[..., Outcome], plan: Plan, *arrays: Array) -> Outcome:
    """Apply a plan to one batch of summaries or counts. The first has one axis past the batch."""

    def run(arrays: Sequence[Array], plan: Plan) -> Outcome:
        taught = teaching.taught(plan, on_counted(finish, arrays))
        return map_rows(partial(finish, taught), arrays, arrays[0].shape[:-1], plan.workspace)

    return with_any_sharding(run, arrays, plan)


def run_dense(values: Float[Array, "*rows n"], plan: Plan) -> Outcome:
    """Apply a plan to one batch of p-values."""
    needs, workspace = plan.needs, plan.workspace
    fields: tuple[Array, ...] = count(values, plan.binnings, needs.gradient)
    if needs.values:
        if needs.sorted:
            values = jnp.sort(values) if needs.gradient else callbacks.sort(values)
        if values.shape[-1] == 0:
            values = jnp.full((*values.shape[:-1], 1), jnp.nan, values.dtype)
        fields, workspace = (*fields, values), workspace + 8 * values.shape[-1]
    plan = teaching.taught(plan, on_counted(from_summary, fields[:2], values))
    if needs.gradient:
        workspace = 0  # a loop would only add copies: the gradient is as large as the input
    return map_rows(partial(from_summary, plan), fields, values.shape[:-1], workspace)


def with_any_sharding(
    function: Callable[..., Any], *arguments: PyTree, per_row: bool = True
) -> Any:
    """Call a function that keeps the batch axes of the first array, whose last axis it consumes.

    JAX's explicit sharding wants every reshape annotated, so XLA is left to partition the inside.
    Unless `per_row`, the result has no batch axes.
    """
    static, arrays = Static.split(arguments)
    sharding = jax.typeof(arrays[0]).sharding
    if not sharding.mesh.explicit_axes:
        return function(*arguments)
    batch = jax.P(*tuple(sharding.spec)[: arrays[0].ndim - 1]) if per_row else jax.P()
    with jax.sharding.use_abstract_mesh(sharding.mesh):
        return jax.sharding.auto_axes(
            lambda *arrays: function(*static.filled(arrays)), out_sharding=batch
        )(*arrays)


def _along(
    function: Callable[..., Any], scale: Scale, options: tuple[Any, ...], array: Array, axis: int
) -> Any:
    def run(rows: Array, *options: Any) -> Any:
        return function(as_p_values(rows, scale), *options)

    return with_any_sharding(run, jnp.moveaxis(as_traceable(array), axis, -1), *options)


def as_p_values(values: Array, scale: Scale) -> Array:
    """`scale.to_p`, with missing values kept out of its gradient."""
    if scale == Scale():
        return values
    missing = jnp.isnan(values)
    p = jnp.where(missing, jnp.nan, scale.to_p(jnp.where(missing, 0, values)))
    return jax.lax.optimization_barrier(p)


def padded_tables(rows: Uneven) -> Iterator[tuple[np.ndarray, Array, Array]]:
    """Rows of like length, the place of their entries in `rows.end_to_end()`, and their values."""
    values, lengths = rows.end_to_end(), rows.lengths
    padded = jnp.append(values, jnp.full(1, jnp.nan, values.dtype))
    for chosen in rows.by_length(_LENGTHS_PER_OCTAVE):
        offsets = jnp.arange(lengths[chosen].max())[None, :]
        inside = offsets < lengths[chosen, None]
        index = jnp.where(inside, rows.bounds[chosen, None] + offsets, len(values))
        yield chosen, index, padded[index]


def apply(function: Callable[..., Any], rows: Rows, *options: Any) -> Any:
    """Run a function of dense rows on any rows. Results have the batch shape, in reading order."""
    along = partial(call_compiled, _along, function, rows.scale, options)
    if isinstance(rows, Dense):
        return along(rows.arrays[0], rows.axis)
    assert isinstance(rows, Uneven)
    if len(rows) == 0:
        return along(jnp.zeros((0, 0)), -1)
    members, _, tables = zip(*padded_tables(rows), strict=True)
    parts = [along(table, -1) for table in tables]
    order = np.argsort(np.concatenate(members))
    return jax.tree.map(lambda *leaves: jnp.concatenate(leaves)[order], *parts)
