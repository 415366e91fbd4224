"""The one step-up rule, in NumPy and JAX alike: q_j = min over k ≥ j of share_k · n · p_k / k."""

from dataclasses import dataclass

import jax
import numpy as np

from pi0jax._fdr.grid import off_zero
from pi0jax._fdr.null_share import NullShare
from pi0jax._fdr.ranking import at_most, least_from_here_on, ranked, times_by_rank, unranked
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

    def __call__(self, values: AnyArray, share: NullShare) -> AnyArray:
        xp = namespace(values)
        p, order = ranked(values)
        n, reach, pi0, doubt, limit = jax.tree.map(lambda x: x[..., None].astype(p.dtype), share)
        dependence = _harmonic_number(n) if self.yekutieli else 1
        per_share = dependence * n / reach
        if doubt is not None:
            p, pi0 = off_zero(p), xp.maximum(pi0, _DOUBTED_AT_LEAST * doubt)
        beyond = None if limit is None else p >= limit

        def factor_at(rank: AnyArray) -> AnyArray:
            if doubt is None or (xp is np and not (doubt * _DOUBTED_AT_FIRST > pi0).any()):
                return pi0 * per_share / rank
            doubted = doubt * _DOUBTED_AT_FIRST - doubt / xp.maximum(n, 1) * rank
            return xp.maximum(doubted, pi0) * per_share / rank

        rate = times_by_rank(_given_any_rejection(p, n, reach) if self.pfdr else p, factor_at)
        if beyond is None:
            return unranked(
                at_most(least_from_here_on(rate), xp.minimum(pi0 * dependence, 1)), order
            )
        return unranked(at_most(least_from_here_on(xp.where(beyond, 1 + 0 * rate, rate)), 1), order)
