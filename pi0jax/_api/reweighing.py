"""The arguments `covariates` and `weights`: from what the user gave to a rule over rows."""

import copy
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Array

from pi0jax._api.counts import count_based
from pi0jax._api.estimate import estimation
from pi0jax._api.result import Estimate
from pi0jax._engine import dispatch
from pi0jax._engine.per_value import map_values_and_rows
from pi0jax._engine.plan import Plan, from_counts
from pi0jax._estimators.base import Estimator
from pi0jax._estimators.names import Method
from pi0jax._fdr.covariates import ByCovariates
from pi0jax._fdr.covariates.layout import Layout
from pi0jax._fdr.null_share import NullShare
from pi0jax._fdr.reweighted import Reweigher
from pi0jax._fdr.weights import ByWeights, Weighed, Weighing, relative_shares
from pi0jax._inputs.rows import Rows
from pi0jax._inputs.side import named_covariates, side_column
from pi0jax._inputs.types import Covariates, DataSets
from pi0jax._kernels.bins import Bins
from pi0jax._math.numerics import AnyArray, is_traced, namespace

_SIGN = "the sign of z"
_DEPENDENT = {
    True: "the nulls seem to be shifted; null='empirical' allows for that",
    False: "it seems to depend on the p-values of true nulls, as a fold change or the statistic "
    "does, which would let false discoveries through",
}


class Reweighing(NamedTuple):
    """`names` has an entry for each covariate that the reweigher reports on."""

    reweigher: Reweigher
    columns: tuple[Rows, ...]
    share: NullShare
    own: Any = None
    names: tuple[str, ...] = ()

    def run(self, function: Callable[..., Any], rows: Rows, *arguments: Any) -> Any:
        rows = copy.copy(rows)
        rows.side = (*self.columns, *rows.side)
        values, dependent = map_values_and_rows(function, rows, (self.share, self.own, *arguments))
        if dependent is not None and not is_traced(dependent):
            self._warn(rows, np.asarray(dependent).reshape(len(rows), -1))
        return values

    def _warn(self, rows: Rows, dependent: np.ndarray) -> None:
        for name, marks in zip(self.names, dependent.T, strict=True):
            if marks.any():
                where = f" in {marks.sum()} of {len(marks)} data sets" if rows.shape else ""
                reason = _DEPENDENT[name == _SIGN]
                warnings.warn(f"{name} was not used{where}: {reason}", stacklevel=4)


def by_covariates(
    covariates: Covariates,
    p: DataSets,
    rows: Rows,
    share: NullShare,
    *,
    signed: bool,
    nulls: bool = False,
) -> Reweighing:
    named = named_covariates(covariates, rows)
    signed &= (rows.scale.name, rows.scale.alternative) == ("z", "two-sided")
    if not named and not signed:
        raise ValueError("covariates is empty")
    columns = [side_column(x, p, rows, name) for name, x in named.items()]
    layout = Layout.of([column.levels for column in columns], signed)
    side = [column.rows for column in columns] + ([copy.copy(rows)] if signed else [])
    names = (*named, _SIGN) if signed else tuple(named)
    return Reweighing(ByCovariates(layout, nulls), tuple(side), share, None, names)


def _weighed(weighing: Weighing, rows: Rows, weights: Rows) -> Weighed:
    rows = copy.copy(rows)
    rows.side = (weights,)
    return map_values_and_rows(weighing, rows).per_row


def _relative_share(_: Plan, counts: Array, sums: Array, squares: Array) -> Any:
    return relative_shares(counts, sums[None], squares[None])[0]


def _published_share(method: Method, rows: Rows, weights: Rows) -> tuple[NullShare, Weighed]:
    """The method's formula on sums of weights. With the largest as the unit, Storey's + 1 is it."""
    try:
        needed = count_based(method).needs.all_bins
    except ValueError:
        raise ValueError(
            'with weights, pi0 must be a number or a method that counts, such as "auto" or "storey"'
        ) from None
    edges = sorted({0.0, 1.0, *(edge for bins in needed for edge in bins.edges)})
    bins = Bins(tuple(edges), needed[0].closed if needed else "left")
    weighed = _weighed(Weighing(bins), rows, weights)
    plan = Plan.of(estimation(method, 0.95))._replace(binnings=(bins,))
    fit = dispatch.run_counted(from_counts, plan, [weighed.sums]).value
    return NullShare.of(None, fit.pi0, fit.null, fit.step_up), weighed


def by_weights(
    weights: DataSets, p: DataSets, rows: Rows, share: NullShare, pi0: Any
) -> Reweighing:
    column = side_column(weights, p, rows, "weights")
    if rows.size == 0:
        return Reweighing(ByWeights(), (column.rows,), share)
    if column.levels is not None:
        raise TypeError("weights must be numbers; pass categories as covariates")
    relative: AnyArray = np.ones(rows.shape, rows.dtype)
    if isinstance(pi0, str | Estimator | type) and share.doubt is None:
        published, weighed = _published_share(pi0, rows, column.rows)  # type: ignore[arg-type]
        share = published._replace(n=share.n, pi0=published.pi0 + 0 * share.pi0)
    else:
        weighed = _weighed(Weighing(), rows, column.rows)
        if isinstance(pi0, str | Estimator | type | Estimate):
            plan = Plan.of(estimation("auto", 0.95))  # for its workspace
            relative = dispatch.run_counted(_relative_share, plan, weighed[:3])
    xp = namespace(weighed.largest, share.n, share.pi0)
    invalid = xp.isnan(weighed.largest) & (share.n > 0)
    if not is_traced(invalid) and invalid.any():
        raise ValueError(
            "weights must be finite and not negative wherever there is a p-value, and not all 0 "
            "in a data set"
        )
    mean = weighed.largest * weighed.sums.sum(-1) / xp.maximum(weighed.counts.sum(-1), 1)
    share = share._replace(pi0=xp.where(invalid, np.nan, share.pi0))
    return Reweighing(ByWeights(), (column.rows,), share, (mean, relative))
