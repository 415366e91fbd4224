"""The public calls that estimate π0."""

from collections.abc import Hashable
from typing import Any, Literal

import jax
import numpy as np

from pi0jax._engine import dispatch
from pi0jax._engine.finish import Answer, answer_from_counts, answer_from_summary
from pi0jax._engine.validation import should_raise
from pi0jax._estimators.base import Estimator
from pi0jax._estimators.names import Method, as_estimator, method_name
from pi0jax._estimators.softened import softened
from pi0jax._flags import Flag
from pi0jax._inputs.arrays import as_array, working_dtype
from pi0jax._inputs.convert import as_rows, rows_or_groups
from pi0jax._inputs.groups import Grouped
from pi0jax._inputs.rows import Dense, Rows
from pi0jax._math.numerics import is_traced
from pi0jax._api.result import Estimate
from pi0jax._kernels.bins import Bins
from pi0jax._summary.soft import Soft
from pi0jax._summary.summary import Summary

OnInvalid = Literal["raise", "flag"]


def checked_level(level: float) -> float:
    if isinstance(level, jax.core.Tracer):
        raise TypeError("level must be a Python number; under jax.jit, mark it as static")
    if not 0 < level < 1:
        raise ValueError(f"level must be between 0 and 1, as in 0.95, got {level}")
    return float(level)


def as_estimate(answer: Answer, method: Method, level: float, source: Rows | Summary) -> Estimate:
    name = method_name(method)
    return Estimate(*answer, name, level, source.labels, source.axes)


def estimate_rows(
    rows: Rows,
    method: Method,
    level: float,
    on_invalid: OnInvalid,
    differentiable: bool | Soft = False,
) -> Estimate:
    level = checked_level(level)
    estimator = softened(as_estimator(method), differentiable, from_values=True)
    answer = dispatch.estimate_rows(rows, estimator, level, should_raise(on_invalid))
    return as_estimate(answer, method, level, rows)


def estimate(
    p: Any,
    method: Method = "auto",
    *,
    axis: int = -1,
    dim: Hashable | None = None,
    level: float = 0.95,
    on_invalid: OnInvalid = "raise",
    differentiable: bool | Soft = False,
) -> Estimate:
    """Estimate π0, the share of true null hypotheses, for each data set in `p`.

    Args:
        p: a NumPy or JAX array with p-values along `axis`, a list of vectors of any lengths, a
            dict of them, or a data frame with one data set per column. NaN is missing.
        method: a name in `pi0jax.METHODS`, or an estimator with your own options.
        axis: the axis of an array that runs over the p-values of one data set.
        dim: the same by name, for an xarray `DataArray`.
        level: the confidence of `lower` and `upper`.
        on_invalid: "raise" stops at a value outside [0, 1]. "flag" gives that data set NaN and
            `Flag.INVALID`, which is also what happens under `jit` and `vmap`.
        differentiable: smooth the bins and choices, so that gradients reach `p` and the method's
            continuous options. A `Soft` sets how much.

    Returns:
        One entry per data set, as NumPy arrays for NumPy input and JAX arrays for JAX input.

    >>> p = np.concatenate([np.linspace(0, 1, 800), np.full(200, 1e-4)])
    >>> print(estimate(p, "storey").pi0)
    0.8
    """
    return estimate_rows(as_rows(p, axis, dim), method, level, on_invalid, differentiable)


def estimate_groups(
    p: Any,
    groups: Any,
    method: Method = "auto",
    *,
    level: float = 0.95,
    on_invalid: OnInvalid = "raise",
    differentiable: bool | Soft = False,
) -> Estimate:
    """Estimate π0 for each group of a long table, where `groups` labels each p-value.

    Results are sorted by label, and `labels` holds them. Under `jit`, `p` may be traced but
    `groups` may not. The other arguments are those of `estimate`.
    """
    return estimate_rows(Grouped(p, groups), method, level, on_invalid, differentiable)


def count_based(method: Method) -> Estimator:
    estimator = as_estimator(method)
    if estimator.needs.values:
        raise ValueError(
            f"{method_name(method)} needs the p-values themselves, not counts; use `estimate`"
        )
    return estimator


def estimate_counts(
    counts: Any,
    method: Method = "auto",
    *,
    axis: int = -1,
    level: float = 0.95,
    on_invalid: OnInvalid = "raise",
    differentiable: bool | Soft = False,
) -> Estimate:
    """Estimate π0 from counts in equal-width bins on [0, 1], which run along `axis`.

    Each edge that the method uses must be an edge of those bins. Counts of chunks add up. A
    negative or non-finite count is invalid. The other arguments are those of `estimate`.
    """
    level, raising = checked_level(level), should_raise(on_invalid)
    rows = Dense(as_array(counts, "counts"), axis)
    if rows.length == 0:
        raise ValueError("counts must have at least one bin")
    bins = Bins.regular(rows.length)
    estimator = count_based(method).for_counts(rows.length)
    for needed in estimator.needs.bins:
        if not bins.nearly_refines(needed):
            raise ValueError(_bins_advice(method_name(method), rows.length, needed))

    estimator = softened(estimator, differentiable, from_values=False)
    array = rows.arrays[0]
    xp = array.__array_namespace__()
    wide = working_dtype(array.dtype) if array.dtype.kind not in "iub" else np.dtype(np.int64)
    dtypes = [wide, np.dtype(np.float64)]
    if rows.is_jax:
        dtypes = [jax.dtypes.canonicalize_dtype(dtype) for dtype in dtypes]
    array = xp.moveaxis(xp.asarray(array, dtypes[0]), rows.axis, -1)
    answer = dispatch.estimate_summarized(
        answer_from_counts, estimator, (level, bins, dtypes[1]), [array]
    )
    if raising and not is_traced(answer):
        for row in np.flatnonzero(np.ravel(answer.flags) & Flag.INVALID)[:1].tolist():
            values = rows.row(row)
            position = np.argmin(np.isfinite(values) & (values >= 0))
            where = "" if rows.name(row) is None else f" of data set {rows.name(row)}"
            raise ValueError(
                f"counts must be finite and not negative, but bin {position}{where} "
                f"has {values[position]}"
            )
    return as_estimate(answer, method, level, rows)


def _bins_advice(name: str, given: int, needed: Bins) -> str:
    edges = np.array(needed.edges)
    fitting = (n for n in range(1, 4097) if np.allclose(n * edges, np.round(n * edges), 1e-12, 0))
    fewest = next(fitting, None)
    advice = f"a multiple of {fewest} bins" if fewest else "`summarize` and `estimate_summary`"
    return f"the edges of {name} are not among those of {given} equal bins; use {advice}"


def summarize(
    p: Any,
    method: Method = "auto",
    *,
    axis: int = -1,
    dim: Hashable | None = None,
    groups: Any = None,
    on_invalid: OnInvalid = "raise",
) -> Summary:
    """Read `p` once, and keep only what a count-based `method` needs.

    Add the summaries of chunks with `+`, then call `estimate_summary`: the result is that of
    `estimate` on all the data. With `groups`, `p` is in long format, as for `estimate_groups`.

    >>> p = np.linspace(0, 1, 1000)
    >>> print(estimate_summary(summarize(p[:300]) + summarize(p[300:])).n)
    1000
    """
    rows = rows_or_groups(p, axis, dim, groups)
    extra_bins = count_based(method).needs.extra_bins
    counters, largest = dispatch.summarize_rows(rows, extra_bins, should_raise(on_invalid))
    return Summary(counters, largest, extra_bins, rows.labels, rows.axes)


def estimate_summary(summary: Summary, method: Method = "auto", *, level: float = 0.95) -> Estimate:
    """Estimate π0 from the result of `summarize`, or from a sum of such results."""
    if not isinstance(summary, Summary):
        raise TypeError(f"expected the result of `summarize`, got {type(summary).__name__}")
    level = checked_level(level)
    answer = dispatch.estimate_summarized(
        answer_from_summary,
        count_based(method),
        (level, summary.extra_bins),
        [summary.counters, summary.largest],
    )
    return as_estimate(answer, method, level, summary)
