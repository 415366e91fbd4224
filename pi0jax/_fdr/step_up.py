"""The one step-up rule, in NumPy and JAX alike: q_j = min over k ≥ j of share_k · n · p_k / k."""

import math
from dataclasses import dataclass
from typing import cast

import numpy as np

from pi0jax._fdr.grid import off_zero
from pi0jax._fdr.null_share import NullShare
from pi0jax._fdr.ranking import (
    at_most,
    in_order,
    least_from_here_on,
    raised_at_first,
    ranked,
    times_over_rank,
    unranked,
)
from pi0jax._inputs.scales import Scale
from pi0jax._math.numerics import AnyArray, namespace

# Under full doubt, the share at rank j is at least max(0.97 − j / n, 0.3): nearly every test that
# is not discovered counts as null (compare Blanchard and Roquain, 2009).
_DOUBTED_AT_FIRST, _DOUBTED_AT_LEAST = 0.97, 0.3


def _harmonic_number(m: AnyArray) -> AnyArray:
    """1 + 1/2 + ... + 1/m, from the asymptotic series at m + 32."""
    x = m + 32.0
    correction = 0.5 / x - (1 / 12 - (1 / 120 - x**-2 / 252) / x**2) / x**2
    series = namespace(m).log(x) + np.euler_gamma + correction
    return series - sum(1 / (m + j) for j in range(1, 33))


def _given_any_rejection(p: AnyArray, tests: AnyArray, reach: AnyArray) -> AnyArray:
    """p over the chance that some null is at most p."""
    xp, inside = namespace(p), (p > 0) & (p < reach)
    any_rejected = -xp.expm1(tests * xp.log1p(-xp.where(inside, p, reach / 2) / reach))
    return xp.where(p == 0, reach / tests, p / xp.where(inside, any_rejected, 1))


@dataclass(frozen=True)
class StepUpRule:
    """Maps rows of p-values, padded with NaN, to their q-values."""

    pfdr: bool = False
    yekutieli: bool = False
    may_be_rounded: bool = True  # p-values computed from another scale are 0 only by underflow

    def rates(self, p: AnyArray, share: NullShare) -> tuple[AnyArray, AnyArray]:
        """For ranked rows, the FDR of rejecting up to each rank; and the largest q-value."""
        xp = namespace(p)
        columns = (x if x is None else x[..., None].astype(p.dtype) for x in share)
        n, reach, pi0, doubt, limit = cast(list[AnyArray], columns)
        dependence = _harmonic_number(n) if self.yekutieli else 1
        if doubt is not None:
            p = off_zero(p) if self.may_be_rounded else p
            pi0 = xp.maximum(pi0, _DOUBTED_AT_LEAST * doubt)
        beyond = None if limit is None else p >= limit
        rate = _given_any_rejection(p, n, reach) if self.pfdr else p
        rate = times_over_rank(rate, pi0 * dependence * n / reach)
        if doubt is not None:
            weight = doubt / pi0
            rate = raised_at_first(rate, _DOUBTED_AT_FIRST * weight, weight / xp.maximum(n, 1))
        if beyond is None:
            return rate, xp.minimum(pi0 * dependence, 1)
        return xp.where(beyond, 1 + 0 * rate, rate), xp.ones_like(pi0)

    def __call__(self, values: AnyArray, share: NullShare) -> AnyArray:
        p, order = ranked(values)
        rate, cap = self.rates(p, share)
        return unranked(at_most(least_from_here_on(rate), cap), order)


def stand_in(p: AnyArray, log_p: AnyArray, least: float) -> tuple[AnyArray, AnyArray]:
    """p with `least` in place of tinier values, and the log of the factor that undoes this."""
    xp, tiny = namespace(p), (p < least) & (log_p > -np.inf)
    return xp.where(tiny, least, p), xp.where(tiny, log_p - math.log(least), 0)


@dataclass(frozen=True)
class InLog10:
    """The log10 of a rule's q-values, from the values on their own scale as a side column."""

    rule: StepUpRule
    scale: Scale

    def of_logs(self, p: AnyArray, log_p: AnyArray, share: NullShare) -> AnyArray:
        xp = namespace(p)
        log_p = xp.minimum(log_p, 0)
        _, order = ranked(1 / (1 - log_p))  # as p, it rises from 0 to 1
        p, log_p = in_order(p, order), in_order(log_p, order)
        # A rate is proportional to a tiny p, so a stand-in gives the factor between them.
        p, below = stand_in(p, log_p, np.finfo(p.dtype).tiny ** 0.5)
        rate, cap = self.rule.rates(p, share)
        log_q = least_from_here_on(xp.log(rate) + (0 if self.rule.pfdr else below), signed=True)
        return unranked(xp.minimum(log_q, xp.log(cap)) / math.log(10), order)

    def __call__(self, p: AnyArray, given: AnyArray, share: NullShare) -> AnyArray:
        return self.of_logs(p, self.scale.to_log_p(given), share)
