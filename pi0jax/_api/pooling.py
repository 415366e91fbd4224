"""Learn from a batch of data sets once, to judge any others by it."""

from collections.abc import Hashable, Iterable
from typing import cast

import numpy as np

from pi0jax._api.counts import count_based
from pi0jax._api.estimate import estimation
from pi0jax._engine import chunks, dispatch
from pi0jax._engine.plan import Plan
from pi0jax._engine.validation import OnInvalid, should_raise
from pi0jax._estimators.base import Estimator
from pi0jax._estimators.estimation import Estimation
from pi0jax._estimators.names import Method, as_estimator, method_name
from pi0jax._inputs.convert import as_rows
from pi0jax._inputs.rows import Rows
from pi0jax._inputs.types import Alternative, DataSets, Labels, ScaleName
from pi0jax._kernels.bins import Bins
from pi0jax._math.numerics import AnyArray
from pi0jax._summary.learner import sees_batch
from pi0jax._summary.summary import Summary
lazy from pi0jax._estimators.pooled import Pooled


def _taught(method: Method, fields: Iterable[AnyArray], extra_bins: tuple[Bins, ...]) -> Estimator:
    plan = Plan.of(estimation(count_based(method), 0.95), extra_bins)
    return cast(Estimation, dispatch.taught_by_summaries(plan, list(fields))).inner


def taught_by_rows[M: Method](method: M, rows: Rows, on_invalid: OnInvalid) -> M | Estimator:
    """A method that judges each data set alone, as `method` would within this batch."""
    if not sees_batch(estimator := as_estimator(method)):
        return method
    extra_bins = estimator.needs.extra_bins
    fields = dispatch.summarize(rows, extra_bins, should_raise(on_invalid), True, narrow=True)
    return _taught(estimator, fields, extra_bins)


def taught_by_summaries[M: Method](method: M, summaries: Iterable[Summary]) -> M | Estimator:
    """The same for a batch in parts, each with one axis. They are read only if needed."""
    if not sees_batch(estimator := as_estimator(method)):
        return method
    parts = [(chunks.narrowed(np.asarray(s.counters)), np.asarray(s.largest)) for s in summaries]
    if not parts:
        return method
    return _taught(estimator, chunks.concatenate(parts), estimator.needs.extra_bins)


def pool(
    p: DataSets | Summary,
    method: Method = "pooled",
    *,
    axis: int | None = -1,
    dim: Hashable | None = None,
    groups: Labels | None = None,
    scale: ScaleName = "p",
    alternative: Alternative = "two-sided",
    on_invalid: OnInvalid = "raise",
) -> Pooled:
    """Learn what the data sets of `p` have in common, as the method `pooled` does.

    `p` may also be a `Summary`. The other arguments are those of `estimate`.

    Returns:
        A `Pooled` whose `learned` holds the spread of π0. As the method of any later call, it
        learns nothing more, and judges each data set alone.

    >>> pooled = pool(np.random.default_rng(0).random((500, 50)))
    >>> print(pooled.learned.no_signal > 0.8)
    True
    """
    if not sees_batch(as_estimator(method)):
        raise ValueError(
            f"{method_name(method)} has nothing to learn from a batch; "
            'pass "pooled", or a Pooled that has not learned yet'
        )
    if isinstance(p, Summary):
        if isinstance(p.null, str):
            raise ValueError("a summary for an empirical null holds no p-values to learn from")
        return cast("Pooled", _taught(method, (p.counters, p.largest), p.extra_bins))
    rows = as_rows(p, axis, dim, groups, scale, alternative)
    return cast("Pooled", taught_by_rows(method, rows, on_invalid))
