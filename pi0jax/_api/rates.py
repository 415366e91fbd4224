"""q-values and local false discovery rates."""

import copy
from collections.abc import Hashable

from pi0jax._api.nulls import NullOption, is_empirical
from pi0jax._api.reweighing import by_covariates, by_weights
from pi0jax._api.shares import Share, among_more_tests, resolved
from pi0jax._engine.per_value import map_values
from pi0jax._engine.validation import OnInvalid
from pi0jax._fdr.covariates import local_share
from pi0jax._fdr.local import LocalRule
from pi0jax._fdr.reweighted import Reweighted
from pi0jax._fdr.step_up import InLog10, StepUpRule
from pi0jax._inputs.convert import as_rows
from pi0jax._inputs.labels import per_data_set
from pi0jax._inputs.types import (
    Alternative,
    Covariates,
    DataSets,
    Labels,
    PerDataSet,
    PerValue,
    ScaleName,
)
from pi0jax._math.numerics import namespace
from pi0jax._math.options import check_option
from pi0jax._summary.soft import Soft


def qvalues(
    p: DataSets,
    pi0: Share = "auto",
    *,
    axis: int | None = -1,
    dim: Hashable | None = None,
    groups: Labels | None = None,
    scale: ScaleName = "p",
    alternative: Alternative = "two-sided",
    null: NullOption = None,
    covariates: Covariates | None = None,
    weights: DataSets | None = None,
    pfdr: bool = False,
    yekutieli: bool = False,
    n_tests: PerDataSet | None = None,
    log10: bool = False,
    on_invalid: OnInvalid = "raise",
    differentiable: bool | Soft = False,
) -> PerValue:
    """The least false discovery rate at which each test is rejected (Storey, 2002).

    Args:
        p: as for `estimate`, whose other arguments apply too.
        pi0: a method, an `Estimate`, a number, or one per data set, matched by label. 1 gives
            Benjamini–Hochberg, and so does 0, which would otherwise reject everything. `auto` and
            its estimates are guarded against messy data; all else gives the published formula.
            An `Estimate` brings its null with it.
        covariates: what else is known of each test, and is independent of p for true nulls. It has
            the form of `p`, or is one vector for all data sets, or is a dict of several such.
            Numbers and categories may be missing. With two-sided z-scores, their sign is used too.
        weights: fixed prior weights in the same form, on any scale. A test with twice the weight
            is rejected at twice the p-value.
        pfdr: use the positive FDR, which is conditional on some rejection.
        yekutieli: multiply by 1 + 1/2 + ... + 1/n. With `pi0=1` it holds under any dependence.
        n_tests: how many tests there were, if only the smallest p-values were kept.
        log10: give log10 of the q-values, which is exact far below 1e-308.

    Returns:
        q-values in the form of `p`, with NaN where it is missing.

    >>> import numpy as np
    >>> print(qvalues([0.01, 0.04, np.nan, 0.03], pi0=1))
    [0.03 0.04  nan 0.04]
    """
    if sum(x is not None for x in (covariates, weights, n_tests)) > 1:
        raise ValueError(
            "give only one of covariates, weights and n_tests. A weight can be a covariate, and "
            "both need all the tests"
        )
    if n_tests is not None and is_empirical(null):
        raise ValueError("an empirical null needs all the tests, and so rules out n_tests")
    rows = as_rows(p, axis, dim, groups, scale, alternative)
    rows, share = resolved(rows, pi0, null, on_invalid, differentiable)
    if n_tests is not None:
        share = among_more_tests(share, per_data_set(n_tests, rows, "n_tests"), pi0)
    reweighing = None
    if covariates is not None:
        reweighing = by_covariates(covariates, p, rows, share, signed=True)
    elif weights is not None:
        reweighing = by_weights(weights, p, rows, share, pi0)
    step_up = StepUpRule(bool(pfdr), bool(yekutieli), rows.scale.name == "p" and reweighing is None)
    rule = InLog10(step_up, rows.scale) if log10 else step_up
    if log10:
        rows.side = (copy.copy(rows),)  # as given, whose order outlasts an underflow of p
    if reweighing is None:
        return map_values(rule, rows, share, by_callback=not log10)
    return reweighing.run(Reweighted(reweighing.reweigher, rule, rows.scale.name == "p"), rows)


def local_fdr(
    p: DataSets,
    pi0: Share = "auto",
    *,
    axis: int | None = -1,
    dim: Hashable | None = None,
    groups: Labels | None = None,
    scale: ScaleName = "p",
    alternative: Alternative = "two-sided",
    null: NullOption = None,
    covariates: Covariates | None = None,
    adjust: float = 1.5,
    on_invalid: OnInvalid = "raise",
    differentiable: bool | Soft = False,
) -> PerValue:
    """The chance that each test is null, given its p-value: π0 over the density of the p-values.

    The density is a kernel estimate on the probit scale, whose bandwidth `adjust` scales. With a
    named method or a number it is qvalue's; the default's stays calibrated beside strong effects.
    The result is at most 1 and never falls as p rises. It has the form of `p`. The other arguments
    are those of `qvalues`.
    """
    check_option("adjust", adjust, lambda a: a > 0, "positive")
    rows = as_rows(p, axis, dim, groups, scale, alternative)
    rows, share = resolved(rows, pi0, null, on_invalid, differentiable)
    adjusts = namespace(adjust).broadcast_to(adjust, rows.shape)
    if covariates is None:
        return map_values(LocalRule(rows.scale.name == "p"), rows, share, adjusts)
    reweighing = by_covariates(covariates, p, rows, share, signed=True)
    rule = Reweighted(reweighing.reweigher, LocalRule(may_be_rounded=False), rows.scale.name == "p")
    return reweighing.run(rule, rows, adjusts)


def local_pi0(
    p: DataSets,
    pi0: Share = "auto",
    *,
    covariates: Covariates,
    axis: int | None = -1,
    dim: Hashable | None = None,
    groups: Labels | None = None,
    scale: ScaleName = "p",
    alternative: Alternative = "two-sided",
    null: NullOption = None,
    on_invalid: OnInvalid = "raise",
) -> PerValue:
    """The chance that each test is null, given its covariates but not its own p-value.

    `pi0` sets the overall level, which is the result wherever the covariates tell nothing. The
    result has the form of `p`. The other arguments are those of `qvalues`.

    >>> import numpy as np
    >>> x = np.linspace(0, 1, 10_000)
    >>> p = np.random.default_rng(0).random(x.size) ** np.where(x > 0.5, 8, 1)
    >>> print(local_pi0(p, covariates=x)[[1000, 9000]].round(1))
    [1.  0.2]
    """
    rows = as_rows(p, axis, dim, groups, scale, alternative)
    rows, share = resolved(rows, pi0, null, on_invalid, False)
    reweighing = by_covariates(covariates, p, rows, share, signed=False, nulls=True)
    return reweighing.run(
        Reweighted(reweighing.reweigher, local_share, rows.scale.name == "p"), rows
    )
