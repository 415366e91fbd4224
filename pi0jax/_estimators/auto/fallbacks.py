"""Conservative rules for data on which the model average cannot be trusted."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from pi0jax._linear import running_sum
from pi0jax._numerics import safe_sqrt
from pi0jax._summary.diagnosis import EDGES, within

_MARGIN = 1.4  # standard errors, which pay for taking the least of many estimates
_VALLEY = (1 / 4, 3 / 4)


class Spread(NamedTuple):
    """An estimate, and standard deviations of the truth to each side."""

    pi0: Float[Array, ""]
    below: Float[Array, ""]
    above: Float[Array, ""]


def lowest_tail(counts: Float[Array, " cells"], reach: Array, last_start: Array) -> Spread:
    """The least of Storey's estimates on [0, reach], each raised by a margin.

    Every one of them is too high on average, for any valid p-values, discrete ones included.
    """
    starts, n = EDGES[:-1].astype(counts.dtype), jnp.maximum(counts.sum(), 1)
    tails = running_sum(counts, reverse=True)
    usable = starts <= last_start
    expected = n * jnp.where(usable, 1 - starts / reach, 1)
    error = safe_sqrt(tails * (1 - tails / n) + 0.25) / expected
    raised = jnp.where(usable, tails / expected + _MARGIN * error, jnp.inf)
    pi0 = raised.min()
    error = jnp.where(raised == pi0, error, 0).max()
    # Its bias is unknown, so the interval reaches far down.
    return Spread(pi0, 2 * error + jnp.minimum(pi0, 1) / 8, error)


def beyond_the_peak(counts: Float[Array, " cells"]) -> Spread:
    """All but the peak at 0 counts as null. The peak is what rises above the middle's density."""
    n, width = jnp.maximum(counts.sum(), 1), _VALLEY[1] - _VALLEY[0]
    valley = counts @ within(_VALLEY)[:, 0].astype(counts.dtype) / width
    ends, heads = EDGES[1:].astype(counts.dtype), running_sum(counts)
    peaks = heads - ends * valley - _MARGIN * safe_sqrt(heads + 0.25)
    pi0 = 1 - jnp.maximum(jnp.where(ends <= _VALLEY[0], peaks, 0).max(), 0) / n
    # With a peak, inf g is a candidate too.
    down_to_valley = jnp.where(pi0 < 1, jnp.maximum(pi0 - valley / n, 0), 0)
    return Spread(pi0, down_to_valley / 1.5 + safe_sqrt(valley / width) / n, n**-0.5)


def piled_at_the_largest(counts: Float[Array, " cells"], largest: Array) -> Array:
    """Whether no value is much below the largest, as when all hit a permutation test's floor."""
    lower = EDGES[1:].astype(counts.dtype) <= 0.8 * largest
    return (largest <= 0.011) & (jnp.where(lower, counts, 0).sum() == 0)
