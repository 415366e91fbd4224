"""Fit a normal null beside effects that lie well to each side of it (docs/null.md).

In the null's units, each side has a near bump of effects, whose place and width are fitted, and a
far one. The counts in a window around the null are Poisson, so outliers have no say.
"""

from statistics import NormalDist
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from pi0jax._math.linear import interpolated, inverse, running_sum

_STEPS = 10
_WINDOW = 7.0  # first guesses of the null's sd, to each side
_NEAREST = 2.0  # the least distance of a near bump
_FAR, _FAR_VARIANCE = 6.5, 2.25
_SIDES = np.array([-1.0, 1.0])

# What is fitted: the null's mean and log sd; the logs of the shares of the null, the near bumps
# and the far ones; and the logs of the near bumps' distances beyond the least, and of their sd.
# That sd is 1 for equal effects, √2 if they vary as much as noise, and below 1 for t statistics.
_MEAN, _LOG_SD = 0, 1
_SHARES, _PLACES, _SPREAD = slice(2, 7), slice(7, 9), 9
_PRIOR_MEAN = np.array([0, 0, 0, *np.log([0.01] * 2 + [0.001] * 2 + [1.4] * 2 + [1.25])])
_PRIOR_SD = np.array([30, 30, 30, 2.5, 2.5, 2, 2, 0.35, 0.35, 0.17])
_LONGEST_STEP = np.array([0.3, 0.15, 0.3, 1, 1, 1, 1, 0.5, 0.5, 0.25])


class NullFit(NamedTuple):
    """`errors` are those of the mean, the log of the sd, and the log of π0.

    `misfit` is the largest gap between the counted and the fitted distribution, near the null.
    `above` and `below` are the shares of the near bumps.
    """

    mean: Float[Array, ""]
    sd: Float[Array, ""]
    pi0: Float[Array, ""]
    errors: Float[Array, " 3"]
    below: Float[Array, ""]
    above: Float[Array, ""]
    misfit: Float[Array, ""]


def _first_guess(counts: Array, edges: np.ndarray, signed: bool) -> tuple[Array, Array]:
    """A mean and an sd from the densest stretch, which effects widen less than they do the IQR."""
    shares = jnp.pad(running_sum(counts), (1, 0)) / jnp.maximum(counts.sum(), 1)

    def quantiles(levels: np.ndarray) -> Array:
        return interpolated(levels.astype(edges.dtype), shares, edges)

    def densest(share: float) -> tuple[Array, Array]:
        per_sd = 2 * NormalDist().inv_cdf((1 + share) / 2)
        if not signed:
            return jnp.zeros((), counts.dtype), 2 * quantiles(np.array(share)) / per_sd
        starts = np.linspace(0.05, 0.95 - share, 11)
        low, high = quantiles(np.stack([starts, starts + share]))
        closeness = jax.nn.softmax(-12 * jnp.log(jnp.maximum(high - low, 1e-3)))
        return closeness @ (low + high) / 2, closeness @ (high - low) / per_sd

    mean, sd = densest(0.3)
    # Rounding can put a narrow stretch on one point. Effects still widen it by about a tenth.
    return mean, jnp.maximum(0.9 * sd, 0.6 * densest(0.55)[1])


def _density(x: Array, z: np.ndarray, widths: np.ndarray) -> tuple[Array, Array]:
    """The mixture's mean density in bins at z, and its derivatives in the parameters x."""
    sd = jnp.exp(x[_LOG_SD])
    beyond = jnp.exp(x[_PLACES])
    spread = jnp.exp(2 * x[_SPREAD])
    sides, one = _SIDES.astype(x.dtype), jnp.ones(1, x.dtype)
    places = jnp.concatenate([0 * one, sides * (_NEAREST + beyond), sides * _FAR])[:, None]
    own = jnp.concatenate([one, one * spread, one * spread, *[one * _FAR_VARIANCE] * 2])[:, None]
    t = (z - x[_MEAN]) / sd
    variance = own + (widths / sd) ** 2 / 12  # averaging over a bin widens each part (Sheppard)
    pull = (t - places) / variance
    parts = jnp.exp(x[_SHARES, None] - pull * (t - places) / 2)
    parts *= jax.lax.rsqrt(2 * np.pi * variance) / sd
    widening = parts * (pull**2 - 1 / variance) * own
    slopes = [
        (parts * pull).sum(0, keepdims=True) / sd,
        (parts * pull * places + widening).sum(0, keepdims=True),
        parts,
        (parts * pull)[1:3] * (sides * beyond)[:, None],
        widening[1:3].sum(0, keepdims=True),
    ]
    return parts.sum(0), jnp.concatenate(slopes)


def fit_null(counts: Float[Array, " bins"], edges: np.ndarray, signed: bool) -> NullFit:
    """From counts of z-scores between rising edges; or of their sizes, with a mean of 0."""
    dtype = counts.dtype
    edges, n = edges.astype(dtype), jnp.maximum(counts.sum(), 1)
    z, widths = (edges[1:] + edges[:-1]) / 2, np.diff(edges)
    mean, sd = _first_guess(counts, edges, signed)
    sd = jnp.maximum(sd, widths.min())
    seen = jnp.clip(_WINDOW + 0.5 - jnp.abs(z - mean) / sd, 0, 1) * (widths < 1.5 * sd)
    exposure = n * widths * seen * (1 if signed else 2)
    # Without signs, the two sides are one: a parameter of the right side moves the left side too.
    tied = np.eye(len(_PRIOR_MEAN), dtype=dtype)
    if not signed:
        tied = np.stack([tied[list(i)].sum(0) for i in ([1], [2], [3, 4], [5, 6], [7, 8], [9])])
    prior_mean, precision = _PRIOR_MEAN.astype(dtype), (_PRIOR_SD**-2).astype(dtype)
    precision = precision / (tied.sum(1) @ tied).clip(1)

    def scoring(x: Array) -> tuple[Array, Array, Array]:
        density, slopes = _density(x, z, widths)
        density = density + 1e-9
        scores = slopes / density
        gradient = scores @ (counts * seen - exposure * density) - precision * (x - prior_mean)
        information = (scores * exposure * density) @ scores.T + np.diag(precision)
        information = tied @ information @ tied.T
        damping = 16 * np.finfo(dtype).eps * jnp.diag(jnp.diagonal(information))
        return gradient, tied.T @ inverse(information + damping) @ tied, density

    def step(_: int, x: Array) -> Array:
        gradient, covariance = scoring(x)[:2]
        change = covariance @ gradient
        return x + change / jnp.maximum((jnp.abs(change) / _LONGEST_STEP.astype(dtype)).max(), 1)

    def share_beyond(side: float, distance: float) -> Array:
        apart = (side * (z - mean) if signed else z) / sd
        return jnp.clip(apart - distance, 0, 1) @ counts / n / (1 if signed else 2)

    shares = [0.9 + 0 * n, *(share_beyond(side, 2.5) + 1e-3 for side in (-1, 1))]
    shares += [share_beyond(side, 5.5) / 2 + 1e-4 for side in (-1, 1)]
    start = jnp.stack([mean, jnp.log(sd), *map(jnp.log, shares), *prior_mean[7:]]).astype(dtype)
    x = jax.lax.fori_loop(0, _STEPS, step, start)

    _, covariance, density = scoring(x)
    # The number of tests is fixed, which Poisson counts do not know.
    variances = jnp.diagonal(covariance)[:3] - np.array([0, 0, 1], dtype) / n
    near = jnp.abs(z - x[_MEAN]) < 2.5 * jnp.exp(x[_LOG_SD])
    misfit = jnp.abs(running_sum(near * (counts * seen - exposure * density))).max() / n
    nulls, below, above = jnp.exp(x[_SHARES][:3])
    errors = jnp.sqrt(jnp.maximum(variances, 1e-14))
    return NullFit(x[_MEAN], jnp.exp(x[_LOG_SD]), nulls, errors, below, above, misfit)
