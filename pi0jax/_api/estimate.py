"""Estimate π0 from the values."""

from collections.abc import Hashable
from dataclasses import replace
from functools import lru_cache

import jax
import numpy as np

from pi0jax._api.nulls import NullOption, as_scores, declared, is_empirical, standardized
from pi0jax._api.result import Estimate
from pi0jax._engine import dispatch
from pi0jax._engine.plan import Outcome
from pi0jax._engine.validation import OnInvalid, should_raise
from pi0jax._estimators.auto import Auto
from pi0jax._estimators.empirical_null import EmpiricalNull, EstimationOfNull
from pi0jax._estimators.estimation import Estimation
from pi0jax._estimators.names import Method, as_estimator, method_name
from pi0jax._estimators.softened import softened
from pi0jax._flags import Flag
from pi0jax._inputs.convert import as_rows
from pi0jax._inputs.rows import Rows
from pi0jax._inputs.types import Alternative, DataSets, Labels, ScaleName
from pi0jax._nulls.declared import Null
from pi0jax._summary.soft import Soft
from pi0jax._summary.summary import Summary


def checked_level(level: float) -> float:
    if isinstance(level, jax.core.Tracer):
        raise TypeError("level must be a Python number; under jax.jit, mark it as static")
    if not 0 < level < 1:
        raise ValueError(f"level must be between 0 and 1, as in 0.95, got {level}")
    return float(level)


@lru_cache(maxsize=64)
def _named(name: str, level: float) -> Estimation:
    # Building a rule takes as long as running it on a short vector.
    return Estimation.at(level, as_estimator(name))


def estimation(
    method: Method, level: float, differentiable: bool | Soft = False, *, from_values: bool = True
) -> Estimation:
    if isinstance(method, str) and differentiable is False:
        return _named(method, checked_level(level))
    estimator = softened(as_estimator(method), differentiable, from_values=from_values)
    return Estimation.at(checked_level(level), estimator)


def as_estimate(outcome: Outcome, method: Method, level: float, source: Rows | Summary) -> Estimate:
    return Estimate(
        **{**outcome.value._asdict(), "n": outcome.n, "flags": outcome.flags},
        method=method_name(method),
        level=float(level),
        labels=source.labels,
        axes=source.axes,
    )


def null_estimation(
    signed: bool, level: float, differentiable: bool | Soft = False, bins: int | None = None
) -> Estimation:
    """The rule for an empirical null: from scores, or from counts in so many `bins`."""
    estimator = EmpiricalNull(signed) if bins is None else EmpiricalNull(False).for_counts(bins)
    soft = softened(estimator, differentiable, from_values=bins is None)
    return EstimationOfNull.at(checked_level(level), soft)


def fit_of_null(
    rows: Rows, level: float, raising: bool, differentiable: bool | Soft = False
) -> Estimate:
    """An empirical null for each data set, with the default's π0 under it."""
    rule = null_estimation(rows.scale.name == "z", level, differentiable)
    return as_estimate(dispatch.run(rule, as_scores(rows), raising), "auto", level, rows)


def under(null: Null, fit: Estimate, fitted: Estimate | None = None) -> Estimate:
    """An estimate from standardized values, with their null. `fitted` is where that came from."""
    unclear = 0 if fitted is None else fitted.flags & int(Flag.NULL_UNCLEAR)
    return replace(fit, null=null._replace(reach=fit.null.reach), flags=fit.flags | unclear)


def p_values_under(null: NullOption, rows: Rows) -> list[np.ndarray]:
    """For each of the NumPy arrays of the rows, the p-values that the null gives."""
    known = fit_of_null(rows, 0.95, True).null if is_empirical(null) else declared(null, rows)  # type: ignore[arg-type]
    rows = standardized(rows, known, raising=True)
    return [rows.scale.to_p(values) for values in rows.arrays]


def is_default(method: Method) -> bool:
    return isinstance(as_estimator(method), Auto)


def estimate_rows(
    rows: Rows,
    method: Method,
    level: float,
    on_invalid: OnInvalid,
    differentiable: bool | Soft = False,
    null: NullOption = None,
) -> Estimate:
    rule, raising = estimation(method, level, differentiable), should_raise(on_invalid)
    if null is None:
        return as_estimate(dispatch.run(rule, rows, raising), method, level, rows)
    fitted = fit_of_null(rows, level, raising, differentiable) if is_empirical(null) else None
    if fitted is not None and is_default(method):
        return fitted
    known = declared(null, rows) if fitted is None else fitted.null  # type: ignore[arg-type]
    outcome = dispatch.run(rule, standardized(rows, known, raising), raising)
    return under(known, as_estimate(outcome, method, level, rows), fitted)


def estimate(
    p: DataSets,
    method: Method = "auto",
    *,
    axis: int | None = -1,
    dim: Hashable | None = None,
    groups: Labels | None = None,
    scale: ScaleName = "p",
    alternative: Alternative = "two-sided",
    null: NullOption = None,
    level: float = 0.95,
    on_invalid: OnInvalid = "raise",
    differentiable: bool | Soft = False,
) -> Estimate:
    """Estimate π0, the share of true null hypotheses, for each data set in `p`.

    Args:
        p: a NumPy or JAX array with p-values along `axis`, a list of vectors of any lengths, a
            dict of them, or a data frame with one data set per column. NaN is missing.
        method: a name in `pi0jax.METHODS`, or an estimator with your own options.
        axis: the axis of an array that runs over the p-values of one data set. With None,
            all the values are one data set.
        dim: the same by name, for an xarray `DataArray`.
        groups: a label for each value of a vector `p`, which makes one data set per label. Results
            are sorted by label. Under `jit`, the labels may not be traced.
        scale: what the values are: "p"; "z"; "chi2", on one degree of freedom; or the logs of
            p-values, "-log10", "log10" and "ln".
        alternative: for z-scores, "two-sided", "less" or "greater", as in SciPy.
        null: by default, true nulls have uniform p-values. "empirical" fits a normal null to each
            data set: its mean and sd from z-scores, or else its sd alone, taking p-values to be
            two-sided. A `NormalNull` gives a known one.
        level: the confidence of `lower` and `upper`.
        on_invalid: "raise" stops at a value outside [0, 1]. "flag" gives that data set NaN and
            `Flag.INVALID`, which is also what happens under `jit` and `vmap`.
        differentiable: smooth the bins and choices, so that gradients reach `p` and the method's
            continuous options. A `Soft` sets how much.

    Returns:
        One entry per data set, as NumPy arrays for NumPy input and JAX arrays for JAX input.

    >>> import numpy as np
    >>> p = np.concatenate([np.linspace(0, 1, 800), np.full(200, 1e-4)])
    >>> print(estimate(p, "storey").pi0)
    0.8
    """
    rows = as_rows(p, axis, dim, groups, scale, alternative)
    return estimate_rows(rows, method, level, on_invalid, differentiable, null)


def estimate_groups(
    p: DataSets,
    groups: Labels,
    method: Method = "auto",
    *,
    scale: ScaleName = "p",
    alternative: Alternative = "two-sided",
    null: NullOption = None,
    level: float = 0.95,
    on_invalid: OnInvalid = "raise",
    differentiable: bool | Soft = False,
) -> Estimate:
    """`estimate` with `groups`: π0 for each group of a long table."""
    rows = as_rows(p, -1, None, groups, scale, alternative)
    return estimate_rows(rows, method, level, on_invalid, differentiable, null)
