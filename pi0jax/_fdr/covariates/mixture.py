"""In each cell, a mixture of the uniform and some normal shifts, whose weights vary smoothly.

The log odds of shift k against the null are a_k + share(cell) + strength(cell) · tilt_k. Fisher
scoring finds the coefficients, and MacKay's (1992) update their prior variances, so a covariate
that tells nothing is shrunk away. One Newton step back (Rad and Maleki, 2020) gives the odds
that each test would have got without its own p-value.
"""

from functools import cache
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from pi0jax._fdr.covariates.layout import Terms
from pi0jax._fdr.p_bins import P_BINS
from pi0jax._kernels.bins import Bins
from pi0jax._math.linear import inverse
from pi0jax._nulls.scores import upper_scores, upper_tails

SHIFTS = np.array([1.0, 1.8, 2.6, 3.6, 5.5])
TILTS = np.log(SHIFTS / 2)
FIT_BINS = Bins.cut_at([3 / 4, *2.0 ** -np.array([1, 2, 3, 4, 5, 6, 8, 10, 13, 17, 22])])

_STEPS, _POOLED_STEPS = 12, 24
_LONGEST_STEP = 2.0  # in log odds
_PRIOR_ODDS, _PRIOR_ODDS_SD = np.log(0.005), 2.0  # of each shift
_FIRST_VARIANCE, _LEAST_VARIANCE = 0.1, 1e-5
_FURTHER = 1.4  # one Newton step falls short where a test has much say; set on 300 sparse tests
_TYPICAL_VARIANCE = 0.6  # the scale of their prior; with more, a lone test could loosen its own fit


class Mixture(NamedTuple):
    """`odds` are logs. `held_out` is what they change by without one test of each of `FIT_BINS`."""

    odds: Float[Array, "cells shifts"]
    held_out: Float[Array, "cells bins shifts"]


@cache
def _chances() -> np.ndarray:
    """Of each bin, under the null and then under each shift."""
    scores = upper_scores(np.array(FIT_BINS.edges))
    return np.diff(upper_tails(scores - np.append(0, SHIFTS)[:, None]))


def mixing_weights(odds: Float[Array, "*cells shifts"]) -> Float[Array, "*cells parts"]:
    """The null's, then each shift's."""
    return jax.nn.softmax(jnp.concatenate([jnp.zeros_like(odds[..., :1]), odds], -1))


def _pooled_odds(counts: Float[Array, " bins"]) -> Float[Array, " shifts"]:
    """A start, by EM on all cells together."""
    chances = _chances().astype(counts.dtype)

    def step(_: int, weights: Array) -> Array:
        expected = weights * (chances @ (counts / (weights @ chances))) + 0.5
        return expected / expected.sum()

    first = np.append(0.8, np.full(len(SHIFTS), 0.2 / len(SHIFTS))).astype(counts.dtype)
    weights = jax.lax.fori_loop(0, _POOLED_STEPS, step, first)
    return jnp.log(weights[1:] / weights[0])


def fit_mixture(
    counts: Float[Array, "cells p_bins"], terms: Terms, usable: Float[Array, " terms"]
) -> Mixture:
    """`usable` is 0 for terms that are to be left out, and otherwise 1."""
    dtype, shifts = counts.dtype, len(SHIFTS)
    counts = counts @ np.eye(len(FIT_BINS), dtype=dtype)[P_BINS.owners(FIT_BINS)]
    chances, sizes = _chances().astype(dtype), counts.sum(1)
    values = terms.values.astype(dtype)
    values = (values - sizes @ values / jnp.maximum(sizes.sum(), 1)) * usable
    # A coefficient moves the odds of a cell by its feature there, times its loading on each shift.
    features = jnp.concatenate([jnp.ones((len(counts), shifts), dtype), values], 1)
    loadings = np.where(terms.of_strength[:, None], TILTS, 1)
    loadings = np.concatenate([np.eye(shifts), loadings]).astype(dtype)
    kernels = np.pad(terms.kernels, ((0, 0), (shifts, 0))).astype(dtype)
    is_intercept = np.arange(len(loadings)) < shifts
    prior_mean = (_PRIOR_ODDS * is_intercept).astype(dtype)

    def odds_of(coefficients: Array) -> Array:
        return features @ (coefficients[:, None] * loadings)

    def linearized(coefficients: Array, variances: Array) -> tuple[Array, ...]:
        """Each bin's score, and the information, for coefficients in units of their prior's sd."""
        sd = jnp.where(is_intercept, _PRIOR_ODDS_SD, jnp.sqrt(variances @ kernels))
        weights = mixing_weights(odds_of(coefficients))
        fitted = weights @ chances
        by_shift = weights[:, None, 1:] * (chances[1:].T / fitted[:, :, None] - 1)
        scores = (by_shift @ loadings.T) * (features * sd)[:, None]
        rooted = (scores * jnp.sqrt(sizes[:, None] * fitted)[:, :, None]).reshape(-1, len(sd))
        information = rooted.T @ rooted
        # Rounding must not outweigh the prior, where shifts can hardly be told apart.
        damping = 1 + 64 * np.finfo(dtype).eps * jnp.diagonal(information)
        gradient = (features * (jnp.einsum("cb,cbk->ck", counts, by_shift) @ loadings.T)).sum(0)
        gradient = gradient * sd - (coefficients - prior_mean) / sd
        return sd, scores, gradient, information + jnp.diag(damping)

    def step(_: int, state: tuple[Array, Array]) -> tuple[Array, Array]:
        coefficients, variances = state
        sd, _scores, gradient, information = linearized(coefficients, variances)
        covariance = inverse(information)
        change = sd * (covariance @ gradient)
        longest = jnp.where(sizes[:, None] > 0, jnp.abs(odds_of(change)), 0).max()
        parts = variances[:, None] * kernels / sd**2
        shown = parts @ ((coefficients + change) / sd) ** 2
        free = parts @ jnp.maximum(1 - jnp.diagonal(covariance), 0)
        variances *= shown / (free + variances / _TYPICAL_VARIANCE)
        change *= _LONGEST_STEP / jnp.maximum(longest, _LONGEST_STEP)
        return coefficients + change, jnp.maximum(variances, _LEAST_VARIANCE)

    start = jnp.pad(_pooled_odds(counts.sum(0)), (0, values.shape[1]))
    state = start, jnp.full(len(kernels), _FIRST_VARIANCE, dtype)
    coefficients, variances = jax.lax.fori_loop(0, _STEPS, step, state)

    sd, scores, _, information = linearized(coefficients, variances)
    # What a test does to all cells alike does not change any weight.
    common = jnp.pad(inverse(information[:shifts, :shifts]), (0, values.shape[1]))
    moved = scores @ (inverse(information) - common)
    return Mixture(odds_of(coefficients), -_FURTHER * (moved * (features * sd)[:, None]) @ loadings)
