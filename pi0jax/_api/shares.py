"""The arguments `pi0`, `null` and `n_tests` of the verbs that give a rate for each test."""

from functools import partial
from typing import Any

import jax
import numpy as np

from pi0jax._api.estimate import estimate_rows
from pi0jax._api.nulls import NormalNull, NullOption, declared, is_empirical, standardized, widened
from pi0jax._api.result import Estimate
from pi0jax._engine.checking import checked
from pi0jax._engine.dispatch import in_numpy
from pi0jax._engine.validation import OnInvalid, should_raise
from pi0jax._estimators.auto import Auto
from pi0jax._estimators.base import Estimator
from pi0jax._estimators.names import Method, as_estimator
from pi0jax._fdr.null_share import NullShare
from pi0jax._inputs.labels import in_order_of, per_data_set
from pi0jax._inputs.rows import Rows
from pi0jax._inputs.types import PerDataSet
from pi0jax._math.numerics import AnyArray, is_traced, namespace
from pi0jax._nulls.declared import Null
from pi0jax._summary.learner import Learner
from pi0jax._summary.soft import Soft

type Share = Method | Estimate | PerDataSet


def _in_order(rows: Rows, fit: Estimate, field: AnyArray) -> AnyArray:
    return in_order_of(rows, namespace(field).asarray(field), fit.labels, fit.axes, "pi0")


def _null_share(
    rows: Rows, pi0: Share, on_invalid: OnInvalid, differentiable: bool | Soft
) -> NullShare:
    """Resolve the `pi0` argument."""
    if isinstance(pi0, str | Estimator | type):
        fit = estimate_rows(rows, pi0, 0.95, on_invalid, differentiable)
        return NullShare.of(fit.n, fit.pi0, fit.null, fit.step_up)
    n, invalid = checked(rows, should_raise(on_invalid))
    if isinstance(pi0, Estimate):
        share = NullShare.of(None, pi0.pi0, pi0.null, pi0.step_up)
        share = jax.tree.map(partial(_in_order, rows, pi0), share)
    else:
        given = per_data_set(pi0, rows, "pi0")
        if not is_traced(given) and (np.any(np.less(given, 0)) or np.any(np.greater(given, 1))):
            raise ValueError(f"pi0 must be between 0 and 1, got {pi0}")
        share = NullShare.of(n, given, Null(reach=np.ones(rows.shape)), None)
    return share._replace(n=n, pi0=namespace(share.pi0, n).where(invalid, np.nan, share.pi0))


def _is_guarded(pi0: Share) -> bool:
    if isinstance(pi0, Estimate):
        return pi0.step_up is not None and pi0.step_up.doubt is not None
    return isinstance(pi0, str | Estimator | type) and isinstance(as_estimator(pi0), Auto | Learner)


def resolved(
    rows: Rows, pi0: Share, null: NullOption, on_invalid: OnInvalid, differentiable: bool | Soft
) -> tuple[Rows, NullShare]:
    """The values on a scale where their null is the standard one, and the `pi0` argument."""
    is_method = isinstance(pi0, str | Estimator | type)
    if is_empirical(null) and not isinstance(pi0, Estimate):
        method: Any = pi0 if is_method else "auto"
        fit = estimate_rows(rows, method, 0.95, on_invalid, differentiable, null)
        null, pi0 = fit.null, fit if is_method else pi0
    guarded = _is_guarded(pi0)
    if isinstance(pi0, Estimate) and pi0.null.sd_se is not None:
        if not isinstance(null, NormalNull):
            fitted = jax.tree.map(partial(_in_order, rows, pi0), pi0.null)
            null = widened(fitted) if guarded else fitted
    elif is_empirical(null):
        raise ValueError('this estimate assumes the uniform null; make it with null="empirical"')
    if isinstance(null, NormalNull | Null):
        rows = standardized(rows, declared(null, rows), should_raise(on_invalid), off_grid=guarded)
    return rows, _null_share(in_numpy(rows), pi0, on_invalid, differentiable)


def among_more_tests(share: NullShare, tests: AnyArray, pi0: Share) -> NullShare:
    if isinstance(pi0, str | Estimator) and share.doubt is None:
        raise ValueError('this method needs all the p-values; with n_tests, use "auto" or a number')
    if not is_traced((share, tests)) and not np.all(np.greater_equal(tests, share.n)):
        raise ValueError("n_tests must be at least the number of p-values in each data set")
    xp, nulls = namespace(*share, tests), share.pi0
    if isinstance(pi0, str | Estimator | Estimate):
        # The values that were kept cannot tell how many of the others were null.
        nulls = xp.where(tests > share.n, 0 * nulls + 1, nulls)
    return share._replace(n=tests, reach=xp.ones_like(nulls), pi0=nulls)
