"""An average over models of the histogram's tail (docs/auto.md).

A model says: from its first bin on, the density is π0 + c·φ, where φ is a fixed decreasing shape
that integrates to 1 and falls to 0, and c holds about a given share of the mass 1 − π0. That is a
linear regression with one prior observation, so its fit and its evidence have closed forms.
"""

import json
from functools import cache
from importlib.resources import files
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from pi0jax._kernels.profile import EVEN_BINS, NEAR_ONE

# The even bins, then the last of them again in parts.
_EDGES = np.arange(EVEN_BINS + 1) / EVEN_BINS
_PARTS = np.array([_EDGES[-2], *NEAR_ONE, 1])
LOW, HIGH = np.append(_EDGES[:-1], _PARTS[:-1]), np.append(_EDGES[1:], _PARTS[1:])
IS_PART = np.arange(len(LOW)) >= EVEN_BINS

STRENGTHS = np.array([0.0, 1.0, 2.5, 4.5, 8.0])
"""The values of log(signal / noise) at which weights are given. Between them they are linear."""


class Prior(NamedTuple):
    """The dictionary of models, and the numbers that `tools/fit_auto.py` fits."""

    start: Float[Any, " models"]  # where the model begins to hold
    shape: Float[Any, "models cells"]  # the mean of φ on each cell
    share: Float[Any, " models"]  # c / (1 − π0), as expected
    share_sd: Float[Any, " models"]
    log_weight: Float[Any, "strengths models"]
    offset: Float[Any, " strengths"]  # added to the average, in units of the noise
    reach: Float[Any, "strengths 2 3"]  # see `Average`


class Average(NamedTuple):
    """`below` and `above` are standard deviations of the truth to each side of `pi0`.

    Each variance adds up, with fitted factors, that within models, that between them, and an
    allowance for shapes that the dictionary lacks.
    """

    pi0: Float[Array, ""]
    below: Float[Array, ""]
    above: Float[Array, ""]
    weights: Float[Array, " models"]


@cache
def fitted_prior() -> Prior:
    stored = json.loads(files(__package__).joinpath("prior.json").read_text())
    shapes = np.array([stored["shapes"][name] for name in stored["shape"]])
    return Prior(*(shapes if name == "shape" else np.array(stored[name]) for name in Prior._fields))


def _local_density(counts: Float[Array, " cells"], n: Array) -> Float[Array, " cells"]:
    """The density around each cell, which sets its variance. The window widens with p."""
    window = ~IS_PART[:, None] & (LOW[:, None] >= LOW / 2) & (LOW[:, None] <= 1.5 * LOW)
    widths = ((HIGH - LOW) @ window).astype(counts.dtype)
    return (counts @ window.astype(counts.dtype) + 1) / (n * widths)


def _at_strength(table: Array, strength: Array) -> Array:
    knots = STRENGTHS.astype(strength.dtype)
    ramps = jnp.clip((strength - knots[:-1]) / np.diff(knots), 0, 1)
    return table[0] + jnp.tensordot(ramps, jnp.diff(table, axis=0), 1)


def trust_in_cells(n: Array) -> Float[Array, " cells"]:
    """The parts of the last bin take its place as n grows from 10⁵ to 10⁶."""
    parts = jnp.clip(jnp.log10(jnp.maximum(n, 1)) - 5, 0, 1)
    return jnp.where(IS_PART, parts, jnp.where(HIGH == 1, 1 - parts, 1))


def model_average(
    counts: Float[Array, " cells"], trust: Float[Array, " cells"], prior: Prior
) -> Average:
    """`trust` scales the weight of each cell; the last bin and its parts share theirs."""
    dtype = counts.dtype
    widths = (HIGH - LOW).astype(dtype)
    covered = (prior.start[:, None] <= LOW).astype(dtype).T
    shape = prior.shape.astype(dtype).T * covered
    share, share_sd, log_weight, offset, reach = (x.astype(dtype) for x in prior[2:])

    n = jnp.maximum(counts[:EVEN_BINS].sum(), 1)
    level = (2 * counts[EVEN_BINS // 2 : EVEN_BINS].sum() + 1) / n
    noise = jnp.sqrt(level / n)
    lacking = (1 - level + jnp.sqrt((1 - level) ** 2 + noise**2)) / 2
    signal = jnp.sqrt(lacking**2 + noise**2)
    strength = jnp.log(signal / noise)

    # Weighted least squares of the heights, measured from `level` so that float32 keeps the fit.
    precision = trust * n * widths / _local_density(counts, n)
    height = counts / (n * widths) - level
    ones, ys, yys = (precision * height**power @ covered for power in range(3))
    xs, xys, xxs = precision @ shape, precision * height @ shape, precision @ shape**2

    # The prior observation: share · π0 + c = share.
    belief, expected = (1 / signal**2) * (1 / share_sd**2), share * (1 - level)
    ones, xs, xxs = ones + belief * share**2, xs + belief * share, xxs + belief
    ys = ys + belief * share * expected
    xys = xys + belief * expected
    yys = yys + belief * expected**2

    per_one = 1 / ones
    mean_x, mean_y = xs * per_one, ys * per_one
    spread = jnp.maximum(xxs - xs * mean_x, 1e-6 * belief)
    c_variance, covariation = 1 / spread, xys - xs * mean_y
    free_c = covariation * c_variance
    c = (free_c + jnp.sqrt(free_c**2 + c_variance)) / 2  # kept positive
    misfit = yys - ys * mean_y - free_c * covariation + (c - free_c) ** 2 * spread
    pi0s = mean_y - c * mean_x

    # Without the barriers, a CPU computes all of the above again for each sum.
    score = jax.lax.optimization_barrier(_at_strength(log_weight, strength) - misfit / 2)
    weights = jnp.exp(score - jax.lax.stop_gradient(score.max()))
    weights = jax.lax.optimization_barrier(weights * jnp.sqrt(belief * c_variance * per_one))
    weights /= weights.sum()
    pi0 = weights @ pi0s
    within = weights @ (per_one + mean_x**2 * c_variance)
    sources = jnp.stack([within, weights @ (pi0s - pi0) ** 2, noise * signal])
    below, above = jnp.sqrt(_at_strength(reach, strength) @ sources)
    return Average(level + pi0 + noise * _at_strength(offset, strength), below, above, weights)
