"""The densities that a data set may have: π0 + (1 − π0) φ, for each π0 of a grid and each shape φ.

A shape is a decreasing density that falls to 0 at p = 1, so π0 is the least density.
"""

from collections.abc import Iterator
from functools import cache

import numpy as np
from jaxtyping import Array, Float

from pi0jax._kernels.bins import Bins
from pi0jax._nulls.scores import upper_scores, upper_tails

# Narrow cells tell sparse effects from none, and a steep end from a flat one.
CELLS = Bins.cut_at(
    [2.0**-15, 2.0**-11, 2.0**-7, *(k / 32 for k in (1, 2, 3, 5, 8, 12, 16, 20, 24, 28, 31))]
)

# Even steps in the angle are even in units of a binomial's standard error. The first π0 is 1.
_STEPS = 64
PI0 = np.cos(np.arange(_STEPS) * np.pi / 2 / _STEPS) ** 2
SHARPEST_AT = 2000
"""At this many values, a standard error is about half a step of the grid."""

_NO_SIGNAL_AT_FIRST = 0.25

# The means of two-sided normal scores, by the standard deviation of the effects.
_TWO_SIDED = {
    0: (1, 1.4, 1.7, 2, 2.25, 2.5, 2.8, 3.1, 3.5, 4, 4.6, 5.5),
    1: (1.5, 2.2, 3, 4),
    2: (2, 3.5),
    **dict.fromkeys((1.2, 1.8, 2.6, 4, 7), (0,)),
}
_ONE_SIDED = (1, 1.4, 1.8, 2.2, 2.6, 3.1, 3.7)
# b by a, for the CDF 1 − (1 − pᵃ)ᵇ. Like betas, these span ramps and the p-values of t-tests.
_KUMARASWAMY = {
    0.15: (1,),
    0.3: (1, 3),
    0.5: (1, 2.5, 6, 15),
    0.75: (4, 10, 25, 70),
    1: (1.5, 2.2, 3.5, 6, 12, 25, 60),
}


def _alternatives(edges: np.ndarray) -> Iterator[tuple[np.ndarray, float]]:
    """The CDF of each at the edges, and its density at 1."""
    folded = upper_scores(edges / 2)
    for spread, means in _TWO_SIDED.items():
        sd = np.hypot(1, spread)
        for mean in means:
            cdf = upper_tails((folded - mean) / sd) + upper_tails((folded + mean) / sd)
            yield cdf, np.exp(-((mean / sd) ** 2) / 2) / sd
    for mean in _ONE_SIDED:
        yield upper_tails(upper_scores(edges) - mean), 0
    for a, bs in _KUMARASWAMY.items():
        for b in bs:
            yield 1 - (1 - edges**a) ** b, a if b == 1 else 0


@cache
def first_shapes(cells: Bins) -> np.ndarray:
    """The mean of φ, by cell and shape, before any batch is seen."""
    shapes = [
        np.maximum(np.diff(cdf) / cells.widths - floor, 0) / (1 - floor)
        for cdf, floor in _alternatives(np.array(cells.edges))
    ]
    return np.transpose(shapes)


def densities(shapes: Float[Array, "cells shapes"]) -> Float[Array, "cells pi0s shapes"]:
    pi0 = PI0[:, None].astype(shapes.dtype)
    return pi0 + (1 - pi0) * shapes[:, None, :]


@cache
def first_weights() -> np.ndarray:
    """By π0 and shape, before any batch is seen. High π0 is the more common in practice."""
    spread = -np.gradient(PI0) * (0.3 + PI0)
    spread *= (1 - _NO_SIGNAL_AT_FIRST) / spread.sum()
    spread[0] += _NO_SIGNAL_AT_FIRST
    shapes = first_shapes(CELLS).shape[-1]
    return np.outer(spread, np.full(shapes, 1 / shapes))


@cache
def cells_within(given: Bins) -> Bins:
    """`CELLS`, each edge moved to the nearest of those given."""
    edges = np.array(given.edges)
    return Bins.cut_at(edges[np.abs(edges[:, None] - CELLS.edges).argmin(0)].tolist())
