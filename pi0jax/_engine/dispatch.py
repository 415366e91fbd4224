"""Choose between the host and the traced engine, and give results the input's form."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PyTree

from pi0jax._engine import chunks, host, small, teaching, traced
from pi0jax._engine.compiled import call_compiled
from pi0jax._engine.plan import Outcome, Plan, from_summary, looked_at
from pi0jax._engine.validation import raise_if_invalid
from pi0jax._flags import Flag
from pi0jax._inputs.rows import Dense, Rows
from pi0jax._kernels.bins import Bins, Cut
from pi0jax._math.numerics import is_traced
from pi0jax._summary.learner import sees_batch
from pi0jax._summary.rule import Rule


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


def in_numpy(rows: Rows) -> Rows:
    """Rows on the host as NumPy's, so that results which only we read are not handed to JAX."""
    if rows.is_jax and runs_on_host(rows):
        return rows.with_arrays([np.asarray(array) for array in rows.arrays])
    return rows


def _copied(tree: Any) -> Any:
    return jax.tree.map(jnp.copy, tree)


def _too_large_for_jax(x: np.ndarray) -> bool:
    return x.dtype.kind == "i" and x.max(initial=0) >= 2**31 and not jax.config.jax_enable_x64


def like_input(result: Any, inputs: Sequence[Any]) -> Any:
    """Hand NumPy results to JAX if some input was a JAX array. Counts that would wrap stay."""
    source = next((array for array in inputs if isinstance(array, jax.Array)), None)
    if source is None:
        return result
    leaves, (device, *others) = jax.tree.leaves(result), source.sharding.device_set
    with jax.core.eval_context():
        if any(map(_too_large_for_jax, leaves)):
            return jax.tree.map(lambda x: x if _too_large_for_jax(x) else jnp.asarray(x), result)
        if source.committed and not others:
            return jax.device_put(result, device)
        # Many times quicker than `device_put`, but it compiles for each shape.
        if all(leaf.ndim == 0 for leaf in leaves):
            return call_compiled(_copied, result)
        return jax.device_put(result)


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


def _run_traced(plan: Plan, rows: Rows) -> Outcome:
    if isinstance(rows, Dense) or not sees_batch(plan.rule):
        return traced.apply(traced.run_dense, rows, plan)
    # Uneven rows run in several tables, none of which is the batch.
    fields = traced.apply(traced.count, rows, plan.binnings, plan.needs.gradient)
    if not plan.needs.values:
        return call_compiled(traced.run_counted, from_summary, plan, *fields)

    def run_on_rows(plan: Plan, chosen: jax.Array | None) -> PyTree:
        if plan.needs.values:
            return teaching.at_rows(traced.apply(traced.run_dense, rows, plan).value, chosen)
        return teaching.at_rows(
            call_compiled(traced.run_counted, from_summary, plan, *fields).value, chosen
        )

    return traced.apply(traced.run_dense, rows, teaching.taught(plan, run_on_rows))


def run(rule: Rule, rows: Rows, raising: bool) -> Outcome:
    """Apply the rule to each data set. If `raising`, a value outside [0, 1] is an error."""
    static, plan = looked_at(rule)
    if runs_on_host(rows):
        if static and (outcome := small.run(static, plan.needs, rows)):
            if raising and int(Flag.INVALID) in np.asarray(outcome.flags).flat:
                raise_if_invalid(rows, np.ravel(outcome.flags) == Flag.INVALID)
            return as_result(outcome, rows) if rows.shape else like_input(outcome, rows.arrays)
        if not is_traced(rule):
            return as_result(host.run(plan, rows, raising), rows)
    outcome = _run_traced(plan, rows)
    if raising and not is_traced(outcome) and outcome.flags.is_fully_addressable:
        raise_if_invalid(rows, np.ravel(np.asarray(outcome.flags)) == Flag.INVALID)
    return in_result_order(outcome, rows)


def summarize(
    rows: Rows,
    extra_bins: tuple[Bins, ...],
    raising: bool,
    constant: bool = False,
    *,
    narrow: bool = False,
) -> tuple[Any, Any]:
    """The array fields of a `Summary`. Unless `constant`, asking for their gradient is an error.

    `narrow` saves memory on the host, for counters that only the engine will read.
    """
    binnings = tuple(map(Cut.of, extra_bins))
    if runs_on_host(rows):
        batches = host.summaries(rows, binnings, raising)
        if narrow:
            return host.all_narrowed(batches)
        return as_result(chunks.concatenate(list(batches)), rows)
    counters, largest = result = traced.apply(traced.count, rows, binnings, constant)
    if raising and not is_traced(counters) and largest.is_fully_addressable:
        raise_if_invalid(rows, np.isinf(np.ravel(largest)))
    return in_result_order(result, rows)


def _flat_on_host(plan: Plan, arrays: Sequence[Any]) -> list[np.ndarray] | None:
    """Summaries or counts with one batch axis, or None if traced code must run on them."""
    if is_traced((plan, arrays)) or not _in_host_memory(arrays[0]):
        return None
    shape = arrays[0].shape[:-1]
    return [np.asarray(a).reshape(int(np.prod(shape)), *a.shape[len(shape) :]) for a in arrays]


def run_counted(finish: Callable[..., Outcome], plan: Plan, arrays: Sequence[Any]) -> Outcome:
    """Apply a plan to summaries or counts. The first array has one axis past the batch."""
    if (flat := _flat_on_host(plan, arrays)) is None:
        return call_compiled(traced.run_counted, finish, plan, *arrays)
    plan = teaching.taught(plan, host.on_counted(finish, flat))
    outcome = chunks.map_rows(finish, plan, flat, plan.workspace)
    return _shaped(outcome, arrays[0].shape[:-1], arrays)


def _rule_taught_in_trace(plan: Plan, *fields: jax.Array) -> Rule:
    def teach(fields: Sequence[jax.Array], plan: Plan) -> Rule:
        return teaching.taught(plan, traced.on_counted(from_summary, fields)).rule

    return traced.with_any_sharding(teach, fields, plan, per_row=False)


def taught_by_summaries(plan: Plan, fields: Sequence[Any]) -> Rule:
    """The plan's rule, taught by the batch with these fields of a `Summary`."""
    if (flat := _flat_on_host(plan, fields)) is None:
        return call_compiled(_rule_taught_in_trace, plan, *fields)
    return teaching.taught(plan, host.on_counted(from_summary, flat)).rule
