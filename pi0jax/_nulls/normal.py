"""Fit a normal null to the p-values that are not small (central matching; Efron, 2007).

If the nulls' scores are N(μ, σ²), the log of the p-values' density is a + b z + c z² wherever
effects are rare. Two-sided p-values hide the sign, so there b = 0. That is a weighted regression.
"""

from functools import cache
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from pi0jax._nulls.scores import cell_moments

SD_RANGE = (0.6, 1.8)  # what correlation between tests can plausibly do to the null


class NormalFit(NamedTuple):
    """The share of all values that the fitted null holds, with its standard error.

    `misfit` is the χ² of the fit, on about as many degrees of freedom as there are bins. Each
    field has an entry for one-sided tests, and one for two-sided tests.
    """

    pi0: Float[Array, " 2"]
    error: Float[Array, " 2"]
    misfit: Float[Array, " 2"]


class LogDensity(NamedTuple):
    """Weighted moments of y, the log of the bins' heights over `level`, and of z and s = z².

    Products are centred, so `zs` is the covariance of z and s. `total` is the sum of the weights.
    Whatever involves z has an entry for the scores of one-sided tests, and one for two-sided.
    """

    n: Array
    level: Array
    total: Array
    z: Array
    s: Array
    y: Array
    zz: Array
    zs: Array
    ss: Array
    zy: Array
    sy: Array
    yy: Array

    def bend(self) -> tuple[Float[Array, " 2"], Float[Array, " 2"]]:
        """The coefficient c with b free, and the same over its standard error."""
        slant = self.zs / self.zz
        ss, sy = jnp.maximum(self.ss - slant * self.zs, 1e-6), self.sy - slant * self.zy
        return sy / ss, sy * jnp.sqrt(self.total / ss)


@cache
def _design(bins: int) -> np.ndarray:
    edges = np.arange(1, bins + 1) / bins
    z, s = np.stack([cell_moments(edges, sides)[:2] for sides in (1, 2)], axis=-1)
    return np.concatenate([z, s, z * z, z * s, s * s], axis=1)


def log_density(counts: Float[Array, " bins"]) -> LogDensity:
    """From counts in equal bins, of which the first may hold any number of effects."""
    bins, design = len(counts), _design(len(counts)).astype(counts.dtype)
    n, weight = jnp.maximum(counts.sum(), 1), counts[1:] + 0.5
    total = weight.sum()
    weight /= total
    log_height = jnp.log(weight * (bins - 1))  # near 0, so that float32 keeps the fit
    z, s, zz, zs, ss = (weight @ design).reshape(5, 2)
    zy, sy = ((weight * log_height) @ design[:, :4]).reshape(2, 2)
    y, yy = weight @ log_height, weight @ log_height**2
    return LogDensity(
        n=n,
        level=total / n * bins / (bins - 1),
        total=total,
        z=z,
        s=s,
        y=y,
        zz=jnp.maximum(zz - z * z, 1e-6),
        zs=zs - z * s,
        ss=ss - s * s,
        zy=zy - z * y,
        sy=sy - s * y,
        yy=yy - y * y,
    )


def fit_normal_null(m: LogDensity) -> NormalFit:
    # With z partialled out of s, the two coefficients are independent.
    per_z = np.array([1, 0], m.zz.dtype) / m.zz  # two-sided tests have b = 0
    slant = m.zs * per_z
    ss, sy = jnp.maximum(m.ss - slant * m.zs, 1e-6), m.sy - slant * m.zy
    c = jnp.clip(sy / ss, *((1 - sd**-2) / 2 for sd in SD_RANGE))
    b = m.zy * per_z - c * slant
    misfit = m.total * (m.yy - m.zy**2 * per_z - 2 * c * sy + c**2 * ss)

    variance = 1 / (1 - 2 * c)
    mean = b * variance
    log_height = m.y - b * m.z - c * m.s + b * mean / 2
    pi0 = m.level * jnp.sqrt(variance) * jnp.exp(jnp.minimum(log_height, 3))
    # The delta method: log π0 moves with each coefficient by the null's mean of its regressor.
    along_z = mean - m.z
    along_s = variance + mean**2 - m.s - slant * along_z
    spread = (1 + along_z**2 * per_z + along_s**2 / ss) / m.total - 1 / m.n
    return NormalFit(pi0, pi0 * jnp.sqrt(jnp.maximum(spread, 1 / m.n**2)), misfit)
