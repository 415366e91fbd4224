"""Resolve the `pi0` argument of `qvalues` and `local_fdr`."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import numpy as np

from pi0jax._engine import dispatch
from pi0jax._engine.finish import Answer
from pi0jax._engine.validation import should_raise
from pi0jax._api.estimate import OnInvalid, estimate_rows
from pi0jax._estimators.base import Estimator
from pi0jax._inputs.arrays import as_array
from pi0jax._inputs.rows import Rows
from pi0jax._nulls.declared import StepUp
from pi0jax._math.numerics import is_traced, namespace
from pi0jax._api.result import Estimate


class NullShare(NamedTuple):
    """Per data set, all in the batch shape.

    Attributes:
        n: the number of p-values.
        reach: nulls are uniform on [0, reach].
        pi0, doubt, limit: the fields of a `StepUp`. `pi0` is NaN for an invalid data set.
    """

    n: Any
    reach: Any
    pi0: Any
    doubt: Any = None
    limit: Any = None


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


def _plain(pi0: Any) -> StepUp:
    """An estimate of 0 would make every q-value 0, so it falls back to Benjamini–Hochberg."""
    return StepUp(namespace(pi0).where(pi0 <= 0, 1, pi0))


def share_from(fit: Estimate | Answer) -> NullShare:
    """From an estimate of these very rows, which need not be counted again."""
    return NullShare(fit.n, fit.null.reach, *(fit.step_up or _plain(fit.pi0)))


def null_share(rows: Rows, pi0: Any, on_invalid: OnInvalid) -> NullShare:
    if isinstance(pi0, str | Estimator | type):
        return share_from(estimate_rows(rows, pi0, 0.95, on_invalid))  # type: ignore[arg-type]
    n, invalid = dispatch.count_and_validate(rows, should_raise(on_invalid))
    if isinstance(pi0, Estimate):
        share = jax.tree.map(lambda x: per_data_set(x, rows, "pi0"), share_from(pi0))
    else:
        given = per_data_set(pi0, rows, "pi0")
        if not is_traced(given) and (np.any(np.less(given, 0)) or np.any(np.greater(given, 1))):
            raise ValueError(f"pi0 must be between 0 and 1, got {pi0}")
        share = NullShare(n, np.ones(rows.shape), *_plain(given))
    return share._replace(n=n, pi0=namespace(share.pi0, invalid).where(invalid, np.nan, share.pi0))
