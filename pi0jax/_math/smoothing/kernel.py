"""Kernel smoothing of binned data on [0, 1].

A convolution that reflects at both ends is a product in the cosine basis, so the cost depends on
the number of bins alone, and no mass is lost.
"""

from functools import lru_cache
from typing import Any

import jax.numpy as jnp
import jax.scipy.fft
import numpy as np
from jaxtyping import Array, Float

_MOST_BINS_BY_PRODUCT = 128
_BANDWIDTHS_TRIED = 48


@lru_cache(maxsize=8)
def _cosine_basis(bins: int) -> np.ndarray:
    """Orthonormal; one row per bin and one column per frequency."""
    basis = np.cos(np.pi * np.outer(np.arange(bins) + 0.5, np.arange(bins)) / bins)
    return basis / np.linalg.norm(basis, axis=0)


def to_spectrum(x: Float[Array, " bins"]) -> Float[Array, " bins"]:
    if len(x) > _MOST_BINS_BY_PRODUCT:
        return jax.scipy.fft.dct(x, norm="ortho")
    return x @ _cosine_basis(len(x)).astype(x.dtype)


def from_spectrum(spectrum: Float[Array, " bins"]) -> Float[Array, " bins"]:
    if len(spectrum) > _MOST_BINS_BY_PRODUCT:
        return jax.scipy.fft.idct(spectrum, norm="ortho")
    return spectrum @ _cosine_basis(len(spectrum)).T.astype(spectrum.dtype)


def transfer(bandwidth: Any, bins: int, order: int = 2) -> Any:
    """By how much the kernel scales each frequency.

    Order 2 is the Gaussian on the lattice of bins, which stays positive at any bandwidth.
    Order 4 multiplies it by (3 − u²) / 2, so that its second moment vanishes.
    """
    rate = (2 * (bins * np.sin(np.pi * np.arange(bins) / (2 * bins))) ** 2).astype(bandwidth.dtype)
    damping = bandwidth[..., None] ** 2 * rate
    return damping.__array_namespace__().exp(-damping) * (1 if order == 2 else 1 + damping)


def smooth(x: Float[Array, " bins"], bandwidth: Float[Array, ""], order: int = 2) -> Array:
    """The kernel average of `x` around each bin."""
    return from_spectrum(to_spectrum(x) * transfer(bandwidth, len(x), order))


def interpolate(heights: Float[Array, " bins"], position: Array) -> Array:
    """Between the centres of the bins, linearly. Bin k spans the positions k to k + 1."""
    left = jnp.clip(jnp.floor(position - 0.5), 0, len(heights) - 2)
    index = left.astype(jnp.int32)
    low, high = (
        h.at[index].get(mode="clip", wrap_negative_indices=False) for h in (heights, heights[1:])
    )
    return low + (position - 0.5 - left) * (high - low)


def own_weight(bandwidth: Float[Array, ""], bins: int) -> Float[Array, " bins"]:
    """The weight that each bin has in its own Gaussian average.

    At √2 times the bandwidth, it is the sum of the squared weights, which gives the variance.
    """
    return transfer(bandwidth, bins) @ (_cosine_basis(bins).T ** 2).astype(bandwidth.dtype)


def _log_bandwidths(bins: int, dtype: np.dtype) -> np.ndarray:
    return np.linspace(np.log(0.5 / bins), np.log(0.5), _BANDWIDTHS_TRIED).astype(dtype)


def choose_bandwidth(
    spectrum: Float[Array, " bins"], n: Float[Array, ""], order: int = 2
) -> Float[Array, ""]:
    """The bandwidth of least estimated squared error, from the spectrum of a histogram.

    Cross-validation errs toward small bandwidths, so the variance term is charged half as much
    again. Bandwidths near the least error are averaged, which makes the choice smooth in the data.
    """
    bins = len(spectrum)
    logs = _log_bandwidths(bins, spectrum.dtype)
    kept = transfer(np.exp(logs), bins, order)[:, 1:]
    signal_to_noise = spectrum[1:] ** 2 * (n / bins)
    error = (1 - kept) ** 2 @ (signal_to_noise - 1) + 1.5 * (kept**2).sum(1)
    return jnp.exp(jax.nn.softmax(-error) @ logs)


def local_means(
    sums: Float[Array, " bins"], counts: Float[Array, " bins"], squares: Float[Array, ""]
) -> Float[Array, " bins"]:
    """Nadaraya and Watson's regression, in the bins that hold values; 0 in the others.

    The responses have these `sums` in the bins, and `squares` in all. The bandwidth is that of
    generalised cross-validation, which unlike the spectrum is blind to gaps between the values.
    """
    n, filled = counts.sum(), counts > 0

    def fitted(bandwidth: Array) -> tuple[Array, Array]:
        weight = jnp.where(filled, smooth(counts, bandwidth), jnp.inf)
        means = smooth(sums, bandwidth) / weight
        freedom = (counts / weight) @ own_weight(bandwidth, len(counts))
        residual = jnp.maximum(squares + means @ (counts * means - 2 * sums), 1e-12 * squares)
        # As for densities, the variance is charged half as much again.
        return means, residual / jnp.maximum(1 - 1.5 * freedom / n, 1e-6) ** 2

    means, errors = jax.vmap(fitted)(jnp.exp(_log_bandwidths(len(counts), counts.dtype)))
    return means[jnp.argmin(errors)]
