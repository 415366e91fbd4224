"""Turn the mixture's ranking of tests into p-values, without trusting the mixture.

A test's evidence is the log odds that it is not null. Rejecting all evidence above c gives each
cell a threshold t(c). A test's new p-value is the mean of t(c) at its own evidence, times how much
richer or poorer in nulls the tests are when weighted by t(c) (compare Roquain and van de Wiel,
2009). A wrong mixture then costs discoveries, but adds no false ones.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import logsumexp, ndtr, ndtri
from jaxtyping import Array, Float

from pi0jax._fdr.covariates.mixture import FIT_BINS, SHIFTS, Mixture, mixing_weights
from pi0jax._fdr.p_bins import P_BINS
from pi0jax._fdr.weights import relative_shares
from pi0jax._math.linear import interpolated
from pi0jax._nulls.scores import upper_scores

LEAST_WEIGHT = 0.005  # so that an effect where none was expected is still found
_LEVELS = np.linspace(-2.4, 7.7, 61)  # scores of a typical test, at which c is tabulated
_EVERY = 5  # every so many of which have their nulls estimated
_BETWEEN = np.array(
    [np.interp(_LEVELS, _LEVELS[::_EVERY], x) for x in np.eye(len(_LEVELS[::_EVERY]))]
)
_TYPICAL_SCORE = np.array(2.5)
_NEWTON_STEPS = 3


class Calibrated(NamedTuple):
    """For each cell: the new p-value at each edge of `P_BINS`, and the relative π0 in each bin."""

    p: Float[Array, "cells edges"]
    nulls: Float[Array, "cells bins"]


def _by_shift(odds: Array, score: Array | np.ndarray) -> Array:
    shifts = SHIFTS.astype(odds.dtype)
    return odds + shifts * (score.astype(odds.dtype)[..., None] - shifts / 2)


def _evidence(odds: Array, score: Array | np.ndarray) -> Array:
    return logsumexp(_by_shift(odds, score), -1)


def _score_with(evidence: Array, odds: Array) -> Array:
    """Evidence is convex in the score, so Newton's method descends from any upper bound."""
    shifts = SHIFTS.astype(odds.dtype)
    score = ((evidence[..., None] - odds) / shifts + shifts / 2).min(-1)
    for _ in range(_NEWTON_STEPS):
        parts = jnp.exp(_by_shift(odds, score) - evidence[..., None])
        total = parts.sum(-1)
        score -= jnp.log(total) * total / (parts @ shifts)
    return score


def calibrate(counts: Float[Array, "cells bins"], mixture: Mixture) -> Calibrated:
    dtype, odds, sizes = counts.dtype, mixture.odds, counts.sum(1)
    n, spread = jnp.maximum(sizes.sum(), 1), P_BINS.owners(FIT_BINS)
    weights = mixing_weights(odds)
    pooled = (sizes + 1e-3) @ weights
    levels = _evidence(jnp.log(pooled[1:] / pooled[0]), _LEVELS)
    thresholds = ndtr(-_score_with(levels[:, None], odds))

    # Where large p-values are few by chance, thresholds are high. So each counts as if left out.
    held_out = odds[:, None] + mixture.held_out
    gain = _evidence(held_out, _TYPICAL_SCORE) - _evidence(odds, _TYPICAL_SCORE)[:, None]
    reweighted = counts * jnp.exp(jnp.clip(gain, -1, 1))[:, spread]
    some = thresholds[::_EVERY] / jnp.maximum(thresholds[::_EVERY].max(1, keepdims=True), 1e-30)
    shares = relative_shares(counts.sum(0), some @ reweighted, some**2 @ sizes)
    share = shares @ _BETWEEN.astype(dtype)
    null_mass = jax.lax.cummax(share * (thresholds @ sizes) / n, reverse=True)
    new_scores = -ndtri(jnp.clip(null_mass, 1e-30, 1 - 1e-6))

    edges = np.array(P_BINS.edges[1:-1], dtype)
    evidence = _evidence(held_out[:, spread[1:]], upper_scores(edges.astype(float)))
    p = ndtr(-interpolated(evidence, levels, new_scores))
    p = jnp.minimum(jax.lax.cummax(p, 1) / (1 - LEAST_WEIGHT), jnp.minimum(edges / LEAST_WEIGHT, 1))
    p = jnp.pad(p, ((0, 0), (1, 1)), constant_values=((0, 0), (0, 1)))

    # The mixture tells how π0 varies, and the count of nulls where they matter gives its level.
    at = np.abs(_LEVELS[::_EVERY] - _TYPICAL_SCORE).argmin()
    mass = some[at] * sizes
    level = shares[at] * mass.sum() / jnp.maximum(mass @ weights[:, 0], 1e-30)
    return Calibrated(p, level * mixing_weights(held_out)[:, spread, 0])
