"""q-values."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from pi0jax._engine.per_value import map_values
from pi0jax._api.estimate import OnInvalid
from pi0jax._estimators.auto import Auto
from pi0jax._estimators.base import Estimator
from pi0jax._estimators.names import as_estimator
from pi0jax._fdr.null_share import NullShare, null_share, per_data_set
from pi0jax._fdr.step_up import StepUpRule
from pi0jax._inputs.convert import rows_or_groups
from pi0jax._inputs.rows import Rows
from pi0jax._math.numerics import is_traced, namespace


def _among_more_tests(share: NullShare, tests: Any, estimated: bool) -> NullShare:
    if not is_traced((share, tests)) and not np.all(np.greater_equal(tests, share.n)):
        raise ValueError("n_tests must be at least the number of p-values in each data set")
    xp, pi0 = namespace(*share, tests), share.pi0
    if estimated:  # the kept values cannot tell how many of the others were null
        pi0 = xp.where(tests > share.n, 0 * pi0 + 1, pi0)
    return share._replace(n=tests, reach=xp.ones_like(pi0), pi0=pi0)


def qvalues_of_rows(
    rows: Rows, share: NullShare, *, pfdr: bool = False, yekutieli: bool = False
) -> Any:
    return map_values(StepUpRule(pfdr, yekutieli), rows, share, by_callback=True)


def qvalues(
    p: Any,
    pi0: Any = "auto",
    *,
    axis: int = -1,
    dim: Hashable | None = None,
    groups: Any = None,
    pfdr: bool = False,
    yekutieli: bool = False,
    n_tests: Any = None,
    on_invalid: OnInvalid = "raise",
) -> Any:
    """The least false discovery rate at which each test is rejected (Storey, 2002).

    Args:
        p: as for `estimate`; with `groups`, as for `estimate_groups`.
        pi0: a method, an `Estimate`, a number, or an array or dict with one per data set. 1 gives
            Benjamini–Hochberg, and so does 0, which would otherwise reject everything.
        pfdr: use the positive FDR, which is conditional on some rejection.
        yekutieli: multiply by 1 + 1/2 + ... + 1/n. With `pi0=1` it holds under any dependence.
        n_tests: how many tests there were, if only the smallest p-values were kept.

    Returns:
        q-values in the form of `p`, with NaN where it is missing.

    >>> print(qvalues([0.01, 0.04, np.nan, 0.03], pi0=1))
    [0.03 0.04  nan 0.04]
    """
    rows = rows_or_groups(p, axis, dim, groups)
    estimated = isinstance(pi0, str | Estimator)
    if n_tests is not None and estimated and not isinstance(as_estimator(pi0), Auto):
        raise ValueError('this method needs all the p-values; with n_tests, use "auto" or a number')
    share = null_share(rows, pi0, on_invalid)
    if n_tests is not None:
        from_data = estimated or hasattr(pi0, "details")
        share = _among_more_tests(share, per_data_set(n_tests, rows, "n_tests"), from_data)
    return qvalues_of_rows(rows, share, pfdr=pfdr, yekutieli=yekutieli)
