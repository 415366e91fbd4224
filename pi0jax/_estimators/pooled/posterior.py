"""What one data set's counts say of its π0, given weights for the dictionary."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from pi0jax._estimators.pooled import dictionary
from pi0jax._estimators.pooled.dictionary import PI0
from pi0jax._kernels.bins import Bins
from pi0jax._math.linear import running_sum
from pi0jax._math.numerics import ramp

UNLIKE_THE_REST = 0.02
"""The chance that a data set comes from the first weights, whatever the batch holds."""

_MISFIT_SCORES = (4, 8)  # standard deviations of a χ², from no doubt to no trust
_TINY = 1e-12


class Evidence(NamedTuple):
    """Of one data set.

    Attributes:
        likelihood: by π0 and shape, over the greatest.
        fits: from 0 to 1, how well the likeliest of them explains the counts.
    """

    likelihood: Float[Array, "pi0s shapes"]
    fits: Float[Array, ""]


def tempering(n: Array) -> Array:
    """What each value counts for, so that no likelihood is sharper than the grid."""
    return jax.lax.rsqrt(1 + (n / dictionary.SHARPEST_AT) ** 2)


def evidence(
    counts: Float[Array, " cells"], cells: Bins, shapes: Float[Array, "cells shapes"]
) -> Evidence:
    counts = jnp.maximum(counts, 0) * tempering(counts.sum())
    table = jnp.log(dictionary.densities(shapes))
    logs = counts @ table.reshape(len(cells), -1)
    best = logs.max()
    heights = (counts + _TINY) / ((counts.sum() + _TINY) * cells.widths.astype(counts.dtype))
    deviance = 2 * (counts @ jnp.log(heights) - best)
    misfit = ramp((deviance - len(cells)) / (2 * len(cells)) ** 0.5, *_MISFIT_SCORES)
    likelihood = jnp.exp(logs - jax.lax.stop_gradient(best))
    return Evidence(likelihood.reshape(table.shape[1:]), 1 - misfit)


def chance_if_unlike(likelihood: Float[Array, "*sets pi0s shapes"]) -> Float[Array, " *sets"]:
    """The chance of being unlike the rest and giving these counts, on the likelihood's scale."""
    weights = (UNLIKE_THE_REST * dictionary.first_weights()).astype(likelihood.dtype)
    return jax.lax.collapse(likelihood, -2) @ jnp.ravel(weights)


class Posterior(NamedTuple):
    """Of one data set.

    Attributes:
        shares: of each π0 of the grid, if the data set is like the rest.
        alike: the chance that it is.
        signal: the log of the Bayes factor against π0 = 1.
    """

    shares: Float[Array, " pi0s"]
    alike: Float[Array, ""]
    signal: Float[Array, ""]

    @classmethod
    def of(
        cls, likelihood: Float[Array, "pi0s shapes"], weights: Float[Array, "pi0s shapes"]
    ) -> Posterior:
        joint = (likelihood * weights).sum(1)
        total, unlike = joint.sum(), chance_if_unlike(likelihood)
        alike = (1 - UNLIKE_THE_REST) * total
        signal = jnp.log((alike + unlike) / (likelihood[0, 0] + _TINY))
        return cls(joint / (total + _TINY), alike / (alike + unlike), signal)

    @property
    def signal_share(self) -> Float[Array, ""]:
        """The mean of 1 − π0."""
        return self.shares @ (1 - PI0).astype(self.shares.dtype)

    @property
    def variance(self) -> Float[Array, ""]:
        return self.shares @ ((1 - PI0).astype(self.shares.dtype) - self.signal_share) ** 2

    def signal_quantile(self, chance: Array) -> Float[Array, ""]:
        """Of 1 − π0. Each point of the grid but π0 = 1 is spread up to halfway to the next."""
        ends = np.concatenate([[0, 0], 1 - (PI0[1:-1] + PI0[2:]) / 2, [1]])
        before = running_sum(self.shares) - self.shares
        passed = jnp.clip((chance - before) / (self.shares + 1e-6), 0, 1)
        return passed @ np.diff(ends).astype(passed.dtype)
