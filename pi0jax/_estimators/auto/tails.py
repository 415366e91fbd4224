"""What wide tail sums say of π0. Ties, gaps and spikes move values too little to change them.

S(λ) is Storey's estimate: the share of values from λ up, over the share that nulls would have.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from pi0jax._math.linear import running_sum
from pi0jax._math.numerics import ramp, safe_sqrt
from pi0jax._summary.diagnosis import EDGES, within

# Pairs of ranges. A line through their mean densities reaches p = 1 this many of their differences
# below the second. A convex density ends above that line. The first pair sees what sits at 1, and
# the others cannot be moved by a thin end.
_LINES = (
    ((1 / 8, 1), (1 / 2, 1)),
    ((1 / 8, 1 / 2), (1 / 2, 15 / 16)),
    ((3 / 8, 5 / 8), (5 / 8, 15 / 16)),
)
_FLOOR_MARGIN = 1.0  # standard errors
_CONCAVE_ALLOWANCE = 0.025
_STEEPEST_END = 6.0  # times the fall of the line; the end of Beta(1, 1.2) needs 5
_CEILING_MARGIN = 2.5
_CEILING_LAST_START = 7 / 8
_ESTIMATE_MARGIN = 1.1  # about what taking the least of many estimates costs


class Spread(NamedTuple):
    """An estimate, and standard deviations of the truth to each side."""

    pi0: Float[Array, ""]
    below: Float[Array, ""]
    above: Float[Array, ""]


def _raised_tails(
    counts: Float[Array, " cells"], ties: Array, reach: Array | float, last: Array | float
) -> tuple[Array, Array]:
    """S(λ) on [0, reach] and its standard error, for each λ. Beyond `last`, S is infinite."""
    starts, n = EDGES[:-1].astype(counts.dtype), jnp.maximum(counts.sum(), 1)
    tails = running_sum(counts, reverse=True)
    usable = starts <= last
    expected = n * jnp.where(usable, 1 - starts / reach, 1)
    error = safe_sqrt(tails * (1 - tails / n) + 0.25) / expected
    # A rounded value stands for a step around it, so half of a tie may belong beyond λ.
    tails += jnp.minimum(ties / 2, tails / 4)
    return jnp.where(usable, tails / expected, jnp.inf), error


def lowest_tail(counts: Float[Array, " cells"], ties: Array, reach: Array, last: Array) -> Spread:
    """The least S(λ). Each is too high on average for any valid p-values, discrete ones too."""
    estimates, errors = _raised_tails(counts, ties, reach, last)
    raised = estimates + _ESTIMATE_MARGIN * errors
    pi0 = raised.min()
    error = jnp.where(raised == pi0, errors, 0).max()
    # Its bias is unknown: allow for four hidden effects to each seen, up to a quarter of π0.
    hidden = jnp.maximum(jnp.minimum(4 * (1 - pi0), pi0 / 4), 0)
    return Spread(pi0, 2 * error + hidden / 2, error)


def ceiling(counts: Float[Array, " cells"], ties: Array) -> Float[Array, ""]:
    """What π0 cannot exceed if the nulls are valid."""
    estimates, errors = _raised_tails(counts, ties, 1.0, _CEILING_LAST_START)
    return (estimates + _CEILING_MARGIN * errors).min()


def floor(counts: Float[Array, " cells"]) -> Float[Array, ""]:
    """How low the density can be at p = 1, given how it falls over wide ranges.

    From 10⁵ to 10⁶ values, the fine cells become able to show a steeper fall at the very end.
    """
    n = jnp.maximum(counts.sum(), 1)
    first, second = (np.array(ranges) for ranges in zip(*_LINES, strict=True))
    higher, lower = (within(*ranges) / np.diff(ranges).T for ranges in (first, second))
    beyond = (1 - second.mean(1)) / (second.mean(1) - first.mean(1))
    fall = beyond * (higher - lower)
    weights = np.concatenate([lower, fall, (lower - fall) ** 2], axis=1).astype(counts.dtype)
    level, falls, squares = jnp.split(counts @ weights / n, 3)
    error = safe_sqrt((squares - (level - falls) ** 2) / n)
    falls = jnp.maximum(falls, 0) * (1 + (_STEEPEST_END - 1) * ramp(jnp.log10(n), 5, 6))
    return (level - falls - jnp.maximum(_FLOOR_MARGIN * error, _CONCAVE_ALLOWANCE)).max()


def piled_at_the_largest(counts: Float[Array, " cells"], largest: Array) -> Array:
    """Whether no value is much below the largest, as when all hit a permutation test's floor."""
    lower = EDGES[1:].astype(counts.dtype) <= 0.8 * largest
    return (largest <= 0.011) & (jnp.where(lower, counts, 0).sum() == 0)
