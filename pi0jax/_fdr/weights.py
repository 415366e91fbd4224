"""Fixed prior weights: each p-value is divided by its weight (Genovese and others, 2006)."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from pi0jax._engine.per_value import WithRows
from pi0jax._estimators.auto import Auto
from pi0jax._estimators.auto.tails import lowest_tail
from pi0jax._fdr.null_share import NullShare
from pi0jax._fdr.p_bins import P_BINS, bin_of
from pi0jax._kernels.bins import Bins
from pi0jax._kernels.host_sort import elementwise
from pi0jax._kernels.tallies import tally
from pi0jax._math.numerics import AnyArray, namespace
from pi0jax._summary.sample import Sample

_LAST_THRESHOLD = 7 / 8
_FURTHEST_POWER = 1.4
_ROOM = 2.0**10  # p / w is sorted on [0, 1] in these units. Anything larger is never rejected.


class Weighed(NamedTuple):
    """One data set's weights, over their largest, where it has p-values.

    `largest` is NaN if a weight is negative or not finite, or none is positive.
    """

    counts: Float[Array, " bins"]
    sums: Float[Array, " bins"]
    squares: Float[Array, ""]
    largest: Float[Array, ""]


@dataclass(frozen=True)
class Weighing:
    """Maps rows of p-values and of weights to a `Weighed` for each row."""

    bins: Bins = P_BINS

    def __call__(self, p: AnyArray, weights: AnyArray) -> WithRows:
        xp, size = namespace(p, weights), len(self.bins) + 1
        weights = xp.where(xp.isnan(p), 0, weights).astype(p.dtype)
        largest = weights.max(-1)
        valid = (weights.min(-1) >= 0) & (largest > 0) & (largest < np.inf)
        weights = xp.where(valid[..., None], weights, 0) / xp.where(valid, largest, 1)[..., None]
        places = elementwise(partial(bin_of, bins=self.bins), np.int32, p)
        counts, sums = (tally(places, size, x)[..., :-1].astype(p.dtype) for x in (None, weights))
        squares = (weights**2).sum(-1)
        return WithRows(None, Weighed(counts, sums, squares, xp.where(valid, largest, np.nan)))


def _shares(counts: Float[Array, " bins"]) -> Float[Array, " 2"]:
    """The least of Storey's estimates, and `auto`'s."""
    sample, one = Sample.from_counts(counts, P_BINS), jnp.ones((), counts.dtype)
    coarse = lowest_tail(sample.profile(), 0 * one, one, _LAST_THRESHOLD * one)
    return jnp.stack([coarse.pi0, jnp.minimum(Auto(any_bins=True)(sample, 0.95).pi0, 1)])


def relative_shares(
    counts: Float[Array, " bins"], sums: Float[Array, "sets bins"], squares: Float[Array, " sets"]
) -> Float[Array, " sets"]:
    """For some sets of weights, the nulls' share of the weight over their share of the tests.

    `sums` adds the weights in each of `P_BINS`, and `squares` all their squares. Scaled to Kish's
    effective size, the sums are as noisy as counts.
    """
    effective = sums * (sums.sum(-1) / jnp.maximum(squares, 1e-30))[:, None]
    shares = jax.vmap(_shares)(jnp.vstack([counts, effective]))
    coarse, fine = (shares[1:] / shares[0]).T
    # `auto` also sees the density fall to the very end, but small changes can flip its guards.
    return jnp.minimum(coarse, jnp.maximum(fine, coarse**_FURTHEST_POWER))


@dataclass(frozen=True)
class ByWeights:
    """A `Reweigher`. Its own argument is each data set's mean weight and relative share."""

    def __call__(
        self, p: AnyArray, columns: list[AnyArray], share: NullShare, own: tuple[AnyArray, AnyArray]
    ) -> tuple[AnyArray, NullShare, None]:
        (weights,), (mean, relative), xp = columns, own, namespace(p, *columns)
        missing, counted = xp.isnan(p), weights > 0
        if share.limit is not None:
            counted &= p < share.limit[..., None]
        factor = (mean[..., None] / _ROOM / xp.where(counted, weights, 1)).astype(p.dtype)
        divided = xp.where(counted, xp.minimum(xp.where(missing, 0, p) * factor, 1), 1)
        reach = share.reach / (_ROOM * relative)
        share = share._replace(reach=reach, limit=xp.ones_like(reach))
        return xp.where(missing, np.nan, divided), share, None
