"""Estimate π0 from counts: the user's own, or summaries that add up."""

from collections.abc import Hashable
from numbers import Real
from typing import Literal

import jax
import numpy as np

from pi0jax._api.estimate import as_estimate, estimation, is_default, null_estimation, under
from pi0jax._api.nulls import (
    NormalNull,
    NullOption,
    as_scores,
    declared,
    is_empirical,
    standardized,
)
from pi0jax._api.result import Estimate
from pi0jax._engine import dispatch
from pi0jax._engine.plan import Plan, from_counts, from_summary
from pi0jax._engine.validation import OnInvalid, should_raise
from pi0jax._estimators.base import Estimator
from pi0jax._estimators.names import Method, as_estimator, method_name
from pi0jax._flags import Flag
from pi0jax._inputs import frames
from pi0jax._inputs.arrays import as_array, working_dtype
from pi0jax._inputs.convert import as_rows
from pi0jax._inputs.rows import Dense
from pi0jax._inputs.squashed import SCORE_BINS
from pi0jax._inputs.types import Alternative, DataSets, Labels, ScaleName
from pi0jax._kernels.bins import Bins
from pi0jax._kernels.profile import PROFILE_BINS
from pi0jax._math.numerics import is_traced, namespace
from pi0jax._nulls.declared import Null
from pi0jax._summary.sample import bins_not_held
from pi0jax._summary.soft import Soft
from pi0jax._summary.summary import Summary


def count_based(method: Method) -> Estimator:
    estimator = as_estimator(method)
    if estimator.needs.values:
        raise ValueError(
            f"{method_name(method)} needs the p-values themselves, not counts; use `estimate`"
        )
    return estimator


def _check_one_pass(method: Method, null: NullOption) -> None:
    if not (is_empirical(null) and is_default(method)):
        raise ValueError(
            "this method and null need the values again once they are counted; use `estimate`"
        )


def estimate_counts(
    counts: DataSets,
    method: Method = "auto",
    *,
    axis: int = -1,
    dim: Hashable | None = None,
    null: Literal["empirical"] | None = None,
    level: float = 0.95,
    on_invalid: OnInvalid = "raise",
    differentiable: bool | Soft = False,
) -> Estimate:
    """Estimate π0 from counts in equal-width bins on [0, 1], which run along `axis`.

    Each edge that the method uses must be an edge of those bins. Counts of chunks add up. A
    negative or non-finite count is invalid. An empirical null takes the p-values to be two-sided,
    and goes with the default method. The other arguments are those of `estimate`.
    """
    raising = should_raise(on_invalid)
    if frames.is_xarray(counts) or dim is not None:
        rows = as_rows(counts, axis, dim)
    else:
        rows = Dense(as_array(counts, "counts"), axis)
    assert isinstance(rows, Dense)
    if rows.length == 0:
        raise ValueError("counts must have at least one bin")
    bins = Bins.regular(rows.length)
    estimator = count_based(method).for_counts(rows.length)
    for needed in estimator.needs.all_bins:
        if not bins.nearly_refines(needed):
            raise ValueError(_bins_advice(method_name(method), rows.length, needed))

    array = rows.arrays[0]
    dtype = np.dtype(np.int64) if array.dtype.kind in "iub" else working_dtype(array.dtype)
    if rows.is_jax:
        dtype = jax.dtypes.canonicalize_dtype(dtype)
    xp = array.__array_namespace__()
    array = xp.moveaxis(xp.asarray(array, dtype), rows.axis, -1)
    rule = estimation(estimator, level, differentiable, from_values=False)
    if null is not None:
        _check_one_pass(method, null)
        rule = null_estimation(False, level, differentiable, rows.length)
    plan = Plan.of(rule)._replace(binnings=(bins,))
    outcome = dispatch.run_counted(from_counts, plan, [array])
    if raising and not is_traced(outcome):
        _raise_if_negative(rows, np.ravel(outcome.flags) == Flag.INVALID)
    return as_estimate(outcome, method, level, rows)


def _raise_if_negative(rows: Dense, invalid: np.ndarray) -> None:
    if not invalid.any():
        return
    row = int(invalid.argmax())
    values = rows.row(row)
    position = np.argmin(np.isfinite(values) & (values >= 0))
    where = "" if rows.name(row) is None else f" of data set {rows.name(row)}"
    raise ValueError(
        f"counts must be finite and not negative, but bin {position}{where} has {values[position]}"
    )


def _bins_advice(name: str, given: int, needed: Bins) -> str:
    edges = np.array(needed.edges)
    fitting = (n for n in range(1, 4097) if np.allclose(n * edges, np.round(n * edges), 1e-12, 0))
    fewest = next(fitting, None)
    advice = f"a multiple of {fewest} bins" if fewest else "`summarize` and `estimate_summary`"
    return f"the edges of {name} are not among those of {given} equal bins; use {advice}"


def summarize(
    p: DataSets,
    method: Method = "auto",
    *,
    axis: int | None = -1,
    dim: Hashable | None = None,
    groups: Labels | None = None,
    scale: ScaleName = "p",
    alternative: Alternative = "two-sided",
    null: NullOption = None,
    on_invalid: OnInvalid = "raise",
) -> Summary:
    """Read `p` once, and keep only what a count-based `method` needs.

    Add the summaries of chunks with `+`, then call `estimate_summary`: the result is that of
    `estimate` on all the data. The other arguments are those of `estimate`.

    >>> p = np.linspace(0, 1, 1000)
    >>> print(estimate_summary(summarize(p[:300]) + summarize(p[300:])).n)
    1000
    """
    rows = as_rows(p, axis, dim, groups, scale, alternative)
    extra_bins, raising = count_based(method).needs.extra_bins, should_raise(on_invalid)
    counted, kind = rows, None
    if is_empirical(null):
        _check_one_pass(method, null)
        extra_bins, counted = (SCORE_BINS,), as_scores(rows)
        kind = "signed" if scale == "z" else "unsigned"
    elif isinstance(null, NormalNull | Null):
        if not all(isinstance(x, Real) for x in null[:2]):
            raise ValueError("a summary takes one null for all data sets, given by two numbers")
        counted = standardized(rows, declared(null, rows), raising)
        kind = float(null.mean), float(null.sd)  # type: ignore[arg-type, assignment]
    counters, largest = dispatch.summarize(counted, extra_bins, raising)
    return Summary(counters, largest, extra_bins, rows.labels, rows.axes, kind)  # type: ignore[arg-type]


def estimate_summary(summary: Summary, method: Method = "auto", *, level: float = 0.95) -> Estimate:
    """Estimate π0 from the result of `summarize`, or from a sum of such results, under its null."""
    if not isinstance(summary, Summary):
        raise TypeError(f"expected the result of `summarize`, got {type(summary).__name__}")
    rule = estimation(count_based(method), level)
    if isinstance(summary.null, str):
        _check_one_pass(method, "empirical")
        rule = null_estimation(summary.null == "signed", level)
    for needed in rule.needs.all_bins:
        if not any(bins.refines(needed) for bins in (PROFILE_BINS, *summary.extra_bins)):
            raise bins_not_held(needed)
    plan = Plan.of(rule, summary.extra_bins)
    outcome = dispatch.run_counted(from_summary, plan, [summary.counters, summary.largest])
    fit = as_estimate(outcome, method, level, summary)
    if not isinstance(summary.null, tuple):
        return fit
    mean, sd, zero = (namespace(fit.pi0).full_like(fit.pi0, x) for x in (*summary.null, 0))
    return under(Null(mean, sd, mean_se=zero, sd_se=zero), fit)
