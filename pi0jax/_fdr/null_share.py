"""Resolve the `pi0` argument of `qvalues` and `local_fdr`."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from pi0jax._driver import dispatch
from pi0jax._driver.validation import should_raise
from pi0jax._estimate import OnInvalid, estimate_rows
from pi0jax._estimators.base import Estimator
from pi0jax._inputs.arrays import as_array
from pi0jax._inputs.rows import Rows
from pi0jax._numerics import is_traced, namespace
from pi0jax._result import Estimate


class NullShare(NamedTuple):
    """Per data set, all in the batch shape.

    Attributes:
        pi0: NaN for an invalid data set.
        reach: nulls are uniform on [0, reach]; below 1 only for a set that `auto` found truncated.
        n: the number of p-values.
    """

    pi0: Any
    reach: Any
    n: Any


def per_data_set(given: Any, rows: Rows, name: str) -> Any:
    """A number, an array or a dict by label, in the batch shape."""
    if isinstance(given, Mapping):
        absent = [label for label in rows.labels or [None] if label not in given]
        if absent:
            raise ValueError(f"{name} has no entry for the data set {absent[0]!r}")
        given = [given[label] for label in rows.labels or ()]
    elif rows.labels is not None and hasattr(given, "index") and hasattr(given, "to_dict"):
        return per_data_set(given.to_dict(), rows, name)
    array = as_array(given, name)
    try:
        return namespace(array).broadcast_to(array, rows.shape)
    except ValueError:
        raise ValueError(
            f"{name} must have one entry per data set, shape {rows.shape}, got {array.shape}"
        ) from None


def as_used(pi0: Any) -> Any:
    """An estimate of 0 would make every q-value 0, so it falls back to Benjamini–Hochberg."""
    return namespace(pi0).where(pi0 <= 0, 1, pi0)


def _as_share(rows: Rows, pi0: Any, details: Any, n: Any) -> NullShare:
    reach = getattr(details, "reach", 1.0)
    return NullShare(as_used(pi0), namespace(pi0, reach, n).broadcast_to(reach, rows.shape), n)


def share_from(fit: Estimate, rows: Rows) -> NullShare:
    """From an estimate of these very rows, which need not be counted again."""
    return _as_share(rows, fit.pi0, fit.details, fit.n)


def null_share(rows: Rows, pi0: Any, on_invalid: OnInvalid) -> NullShare:
    if isinstance(pi0, str | Estimator | type):
        return share_from(estimate_rows(rows, pi0, 0.95, on_invalid), rows)  # type: ignore[arg-type]
    pi0, details = (pi0.pi0, pi0.details) if isinstance(pi0, Estimate) else (pi0, None)
    share = per_data_set(pi0, rows, "pi0")
    if not is_traced(share) and (np.any(np.less(share, 0)) or np.any(np.greater(share, 1))):
        raise ValueError(f"pi0 must be between 0 and 1, got {pi0}")
    n, invalid = dispatch.count_and_validate(rows, should_raise(on_invalid))
    return _as_share(rows, namespace(share, invalid).where(invalid, np.nan, share), details, n)
