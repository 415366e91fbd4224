"""Density estimates that are linear in the counts, once their smoothing is chosen."""

import abc
from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from pi0jax._math.options import check_option, real_option
from pi0jax._math.smoothing import kernel

# The widest bandwidth that keeps the CDF near the empirical one, per width of the density and
# per n^(−1/5). For normal data it is about twice Silverman's.
_WIDEST = 0.55
_TERMS_TIMES_BANDWIDTH = 0.49


class Smoothed(NamedTuple):
    """The density's mean on each bin, and the bandwidth or number of terms that was used."""

    heights: Float[Array, " bins"]
    smoothing: Float[Array, ""]
    converged: Bool[Array, ""] | bool = True


class Method(eqx.Module):
    """A rule that turns counts in equal bins on [0, 1] into a density."""

    @abc.abstractmethod
    def __call__(self, counts: Float[Array, " bins"]) -> Smoothed: ...

    @property
    def follows_quantiles(self) -> bool:
        """Whether its fit is then held to the sample's quantiles, as one set by hand is not."""
        return False


def _polynomial_spectra(bins: int, powers: int) -> np.ndarray:
    """The spectra of polynomials up to degree 2 · powers, without the constant.

    Reflection gives them kinks at the ends, and so these slowly falling tails. Odd and even
    polynomials have only odd and even frequencies.
    """
    frequency = np.arange(1, bins)
    angle = np.pi * frequency / (2 * bins)
    tails = [np.cos(angle) / (bins * np.sin(angle)) ** (2 * j + 2) for j in range(powers)]
    return np.pad(
        [[tail * (frequency % 2 == odd) for tail in tails] for odd in (0, 1)],
        [(0, 0), (0, 0), (1, 0)],
    )


def _polynomial_part(spectrum: Array, kept: Array, powers: int) -> Array:
    """The polynomial that best explains what the smoother would remove."""
    tails = _polynomial_spectra(len(spectrum), powers).astype(spectrum.dtype)
    weights, found = (1 - kept) ** 2, jnp.zeros_like(spectrum)
    earlier: list[Array] = []
    for power in range(powers):  # Gram–Schmidt, for both parities at once
        tail = jnp.asarray(tails[:, power])
        tail /= jnp.abs(tail * (1 - kept)).max(1, keepdims=True) + 1e-30
        for unit in earlier:
            tail -= ((tail * unit) @ weights)[:, None] * unit
        earlier.append(tail / jnp.sqrt(tail**2 @ weights + 1e-30)[:, None])
        found += (earlier[-1] @ (weights * spectrum)) @ earlier[-1]
    return found


def filtered(spectrum: Array, kept: Array, powers: int) -> Array:
    """Scale each frequency, but let polynomials through, which corrects both ends."""
    return kernel.from_spectrum(
        kept * spectrum + (1 - kept) * _polynomial_part(spectrum, kept, powers)
    )


def spectrum_of(counts: Array) -> tuple[Array, Array]:
    """The spectrum of the histogram's heights, and n."""
    n = jnp.maximum(counts.sum(), 1e-20)
    return kernel.to_spectrum(counts * (len(counts) / n)), n


def plug_in_bandwidth(spectrum: Array, n: Array) -> Array:
    """For a fourth-order kernel: what the data call for, but shrinking at least as n^(−1/5)."""
    bins = len(spectrum)
    squared_norm = jnp.maximum(spectrum @ spectrum / bins - (bins - 1) / n, 1)
    widest = jnp.clip(_WIDEST * n**-0.2 / squared_norm, 0.5 / bins, 0.25)
    smooth_part = spectrum - _polynomial_part(spectrum, kernel.transfer(widest, bins, 4), 1)
    return jnp.minimum(widest, kernel.choose_bandwidth(smooth_part, n, order=4))


def check_bandwidth(bandwidth: Any) -> None:
    check_option("bandwidth", bandwidth, lambda h: h is None or h > 0, "positive")


class Gaussian(Method):
    """The ordinary kernel estimate, reflected at both ends. It lacks the plug-in property.

    Attributes:
        bandwidth: as a share of the support, on the fit's scale; by default half of `Kernel`'s.
    """

    bandwidth: float | Float[Array, ""] | None = eqx.field(default=None, converter=real_option)

    def __check_init__(self) -> None:
        check_bandwidth(self.bandwidth)

    def __call__(self, counts: Float[Array, " bins"]) -> Smoothed:
        spectrum, n = spectrum_of(counts)
        chosen = plug_in_bandwidth(spectrum, n) / 2 if self.bandwidth is None else self.bandwidth
        bandwidth = jnp.asarray(chosen, counts.dtype)
        heights = kernel.from_spectrum(spectrum * kernel.transfer(bandwidth, len(counts)))
        return Smoothed(jnp.maximum(heights, 0), bandwidth)


class Kernel(Method):
    """A fourth-order kernel at the rate n^(−1/5), corrected at both ends (Bickel and Ritov, §2).

    Attributes:
        bandwidth: as a share of the support, on the fit's scale; by default chosen from the data.
    """

    bandwidth: float | Float[Array, ""] | None = eqx.field(default=None, converter=real_option)

    def __check_init__(self) -> None:
        check_bandwidth(self.bandwidth)

    @property
    def follows_quantiles(self) -> bool:
        return self.bandwidth is None

    def __call__(self, counts: Float[Array, " bins"]) -> Smoothed:
        spectrum, n = spectrum_of(counts)
        chosen = plug_in_bandwidth(spectrum, n) if self.bandwidth is None else self.bandwidth
        bandwidth = jnp.asarray(chosen, counts.dtype)
        return Smoothed(
            filtered(spectrum, kernel.transfer(bandwidth, len(counts), 4), 1), bandwidth
        )


class Series(Method):
    """A cosine series, extended by the polynomials up to degree 4 (Bickel and Ritov, 5.26).

    It reproduces the first four sample moments, and has enough terms to approximate intervals.

    Attributes:
        terms: how many cosines; by default chosen from the data.
    """

    terms: int | None = eqx.field(default=None, static=True)

    def __check_init__(self) -> None:
        check_option("terms", self.terms, lambda terms: terms is None or terms >= 1, "1 or more")

    @property
    def follows_quantiles(self) -> bool:
        return self.terms is None

    def __call__(self, counts: Float[Array, " bins"]) -> Smoothed:
        spectrum, n = spectrum_of(counts)
        chosen = self.terms or jnp.round(_TERMS_TIMES_BANDWIDTH / plug_in_bandwidth(spectrum, n))
        terms = jnp.minimum(jnp.asarray(chosen, counts.dtype), len(counts))
        return Smoothed(
            filtered(spectrum, (jnp.arange(len(counts)) < terms).astype(counts.dtype), 2), terms
        )
