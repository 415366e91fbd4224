"""The fourth-order kernel in several dimensions, as a product of one for each axis."""

from functools import partial, reduce

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from pi0jax._math.smoothing import kernel
from pi0jax._math.smoothing.linear import filtered

# The bandwidth per interquartile range and per n^(−1 / (4 + d)), the rate that is best for two
# derivatives. In up to three dimensions that leaves the integrals a bias below n^(−1/2).
_WIDEST = 1.1
_SHARES_TRIED = np.geomspace(1 / 16, 1, 17)


def _squared_error(signal_to_noise: Array, bandwidths: Float[Array, " axes"]) -> Array:
    """Up to a constant; the criterion of `kernel.choose_bandwidth`."""
    transfers = map(
        partial(kernel.transfer, order=4), bandwidths, signal_to_noise.shape, strict=True
    )
    kept = reduce(jnp.multiply.outer, transfers)
    return ((1 - kept) ** 2 * (signal_to_noise - 1) + 1.5 * kept**2).sum()


def _smooth_axis(bandwidth: Array, masses: Float[Array, " bins"]) -> Float[Array, " bins"]:
    return filtered(kernel.to_spectrum(masses), kernel.transfer(bandwidth, len(masses), 4), 1)


def smooth_cells(
    counts: Float[Array, " *cells"], spreads: Float[Array, " axes"]
) -> tuple[Float[Array, " *cells"], Float[Array, " axes"]]:
    """The mass of each cell, and the bandwidths, which are in proportion to `spreads`."""
    n, spectrum = counts.sum(), counts
    for axis in range(counts.ndim):
        spectrum = jnp.apply_along_axis(kernel.to_spectrum, axis, spectrum)
    widest = jnp.minimum(_WIDEST * spreads * n ** (-1 / (4 + counts.ndim)), 0.25)
    tried = jnp.maximum(_SHARES_TRIED[:, None] * widest, 0.5 / np.array(counts.shape))
    errors = jax.lax.map(partial(_squared_error, spectrum**2 * (counts.size / n)), tried)
    bandwidths, masses = tried[jnp.argmin(errors)], counts / n
    for axis, bandwidth in enumerate(bandwidths):
        masses = jnp.apply_along_axis(partial(_smooth_axis, bandwidth), axis, masses)
    return masses, bandwidths
