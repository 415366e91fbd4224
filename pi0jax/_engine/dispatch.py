"""Choose between the host and the traced driver, and give results the input's form."""

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from pi0jax._engine import chunks, host, single, traced
from pi0jax._engine.finish import Answer
from pi0jax._engine.validation import raise_if_invalid
from pi0jax._estimators.base import Estimator
from pi0jax._flags import Flag
from pi0jax._inputs.rows import Dense, Rows
from pi0jax._math.numerics import is_traced
from pi0jax._kernels import profile
from pi0jax._kernels.bins import Bins


def _in_host_memory(array: Any) -> bool:
    if not isinstance(array, jax.Array):
        return True
    if isinstance(array, jax.core.Tracer):
        return False
    devices: Any = array.sharding.device_set
    return [device.platform for device in devices] == ["cpu"]


def runs_on_host(rows: Rows) -> bool:
    if not rows.is_jax or all(map(_in_host_memory, rows.arrays)):
        return True
    # Fetching uneven rows from a device beats compiling for their lengths.
    return not isinstance(rows, Dense) and not is_traced(rows.arrays)


# Many times quicker than `device_put`, but it compiles for each shape.
_placed = jax.jit(partial(jax.tree.map, jnp.copy))


def like_input(result: Any, inputs: Sequence[Any]) -> Any:
    """Hand NumPy results to JAX if some input was a JAX array."""
    source = next((array for array in inputs if isinstance(array, jax.Array)), None)
    if source is None:
        return result
    device, *others = source.sharding.device_set
    with jax.core.eval_context():
        if source.committed and not others:
            return jax.device_put(result, device)
        scalars = all(leaf.ndim == 0 for leaf in jax.tree.leaves(result))
        return _placed(result) if scalars else jax.device_put(result)


def _shaped(flat: Any, shape: tuple[int, ...], inputs: Sequence[Any]) -> Any:
    if len(shape) != 1:
        flat = jax.tree.map(lambda x: x.reshape(shape + x.shape[1:])[()], flat)
    return like_input(flat, inputs)


def in_result_order(result: Any, rows: Rows) -> Any:
    order = rows.result_order
    return result if order is None else jax.tree.map(lambda x: x[order], result)


def as_result(per_row: Any, rows: Rows) -> Any:
    """NumPy arrays with an entry per row, in the order, shape and type of a result."""
    return _shaped(in_result_order(per_row, rows), rows.shape, rows.arrays)


def estimate_rows(rows: Rows, estimator: Estimator, level: float, raising: bool) -> Answer:
    if runs_on_host(rows):
        if answer := single.estimate(rows, estimator, level, raising):
            return like_input(answer, rows.arrays)
        if not is_traced(estimator):
            return as_result(host.estimate_rows(rows, estimator, level, raising), rows)
    result = traced.apply(traced.estimate_dense, rows, estimator, level)
    if raising and not is_traced(result) and result.flags.is_fully_addressable:
        raise_if_invalid(rows, np.ravel(result.flags) & Flag.INVALID != 0)
    return in_result_order(result, rows)


def summarize_rows(
    rows: Rows, extra_bins: tuple[Bins, ...], raising: bool, constant: bool = False
) -> tuple[Any, Any]:
    """The array fields of a `Summary`. Unless `constant`, asking for their gradient is an error."""
    if runs_on_host(rows):
        flat = chunks.concatenate(list(host.summaries(rows, extra_bins, raising)))
        return as_result(flat, rows)
    counters, largest = result = traced.apply(traced.count, rows, extra_bins, constant)
    if raising and not is_traced(counters) and largest.is_fully_addressable:
        raise_if_invalid(rows, np.isinf(np.ravel(largest)))
    return in_result_order(result, rows)


def count_and_validate(rows: Rows, raising: bool) -> tuple[Any, Any]:
    """For each data set, its number of p-values and whether one of them is invalid."""
    counters, largest = summarize_rows(rows, (), raising, constant=True)
    return profile.total(counters), largest > 1


@eqx.filter_jit
def _map_traced(
    function: Callable[..., Answer],
    estimator: Estimator,
    options: tuple[Hashable, ...],
    arrays: Sequence[Any],
) -> Answer:
    def run(*arrays: Any) -> Answer:
        bound = partial(function, estimator, *options)
        return traced.map_rows(bound, arrays, arrays[0].shape[:-1], estimator.workspace)

    return traced.with_any_sharding(run, *arrays)


def estimate_summarized(
    function: Callable[..., Answer],
    estimator: Estimator,
    options: tuple[Hashable, ...],
    arrays: Sequence[Any],
) -> Answer:
    """Apply `function` to summaries or counts. The first array has one axis past the batch."""
    if is_traced(estimator) or not all(map(_in_host_memory, arrays)):
        return _map_traced(function, estimator, options, arrays)
    shape = arrays[0].shape[:-1]
    flat = [np.asarray(a).reshape(int(np.prod(shape)), *a.shape[len(shape) :]) for a in arrays]
    return _shaped(chunks.map_rows(function, estimator, options, flat), shape, arrays)
