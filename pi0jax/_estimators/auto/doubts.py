"""Other readings of a histogram, which the interval and the q-values must allow for."""

from functools import cache

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from pi0jax._math.numerics import ramp
from pi0jax._nulls.normal import LogDensity, fit_normal_null
from pi0jax._nulls.scores import upper_scores, upper_tails

_WEAK_SHIFTS = np.geomspace(0.25, 1, 16)
# Shared noise gives up to 0.48. The accuracy suite's models with weak effects give 0.8 or more.
_BEND_PER_EFFECT = (0.45, 0.65)
_TWO_SIDED_FALL = 0.06  # of 1 − π0, from p = 0.8 to 1; a one-sided shift of 1 gives 0.2
_SHAPE_ERROR = 0.003  # real nulls are not quite normal, however many there are


def with_another_null(shape: LogDensity, pi0: Array, z: Array | float) -> tuple[Array, Array]:
    """The range of π0 if the nulls' scores are shifted or scaled, as correlation makes them."""
    fit = fit_normal_null(shape)
    # A kind of test counts until it fits clearly worse than the other kind.
    plausible = 1 - ramp(fit.misfit - 1.5 * fit.misfit[::-1], 6, 12)
    half = z * (fit.error + _SHAPE_ERROR)
    lowest, highest = (pi0 + plausible * (fit.pi0 - pi0 + side * half) for side in (-1, 1))
    return jnp.minimum(*lowest), jnp.maximum(*highest)


def _falls_to_the_end(counts: Float[Array, " 32"], pi0: Array) -> Array:
    """By how many standard errors the last bins fall faster than two-sided p-values can."""
    before, last = counts[23:28].mean(), counts[30:].mean()
    allowed = _TWO_SIDED_FALL * (1 - pi0) * counts.mean()
    return (before - last - allowed) / jnp.sqrt(before / 5 + last / 2 + 1)


def in_shared_noise(counts: Float[Array, " 32"], shape: LogDensity, pi0: Array) -> Float[Array, ""]:
    """From 0 to 1, how far noise that all tests share could be what tilts the histogram.

    Uniform nulls with effects beside them bend the log density up. Shared noise shifts the scores
    and narrows them, which bends it down. Only the folding of two-sided scores bends it up a
    little, so unless the tests are clearly one-sided, the bend must be in proportion to 1 − π0.
    """
    bend, score = shape.bend()
    one_sided = ramp(_falls_to_the_end(counts, pi0), 0.5, 1.5)
    in_proportion = ramp(bend[1] / jnp.maximum(1 - pi0, 1e-3), *_BEND_PER_EFFECT)
    return 1 - ramp(score[0], 2, 3) * ramp(score[1], 0, 1) * jnp.maximum(one_sided, in_proportion)


@cache
def _weak_shapes(bins: int) -> np.ndarray:
    """The density of one-sided p-values with each weak shift, on all bins but the first."""
    scores = upper_scores(np.arange(1, bins + 1) / bins)
    return np.diff(upper_tails(scores[:, None] - _WEAK_SHIFTS), axis=0) * bins


def with_weak_effects(counts: Float[Array, " bins"], pi0: Array, z: Array | float) -> Array:
    """How low π0 is if a tilt comes from weak one-sided effects, whose density ends steeply."""
    bins, n = len(counts), jnp.maximum(counts.sum(), 1)
    excess = _weak_shapes(bins).astype(counts.dtype) - 1
    # Least squares for the share s in the density 1 + s · excess.
    lacking, precision = counts[1:] * (bins / n) - 1, (n / bins) ** 2 / (counts[1:] + 1)
    information, along = precision @ excess**2, (precision * lacking) @ excess
    share = jnp.clip(along / information, 0, 1)
    misfit = precision @ lacking**2 - share * (2 * along - share * information)
    tilted = ramp(share * jnp.sqrt(information), 1, 2)
    fitting = 1 - ramp(misfit, 1.7 * bins, 2 * bins)  # χ²(31) exceeds 1.7 · 32 once in 170
    rival = 1 - ramp(misfit - misfit.min(), z**2 + 1, z**2 + 3)
    lowest = 1 - share - z / jnp.sqrt(information)
    return pi0 - (tilted * fitting * rival * jnp.maximum(pi0 - lowest, 0)).max()
