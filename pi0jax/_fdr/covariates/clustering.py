"""How many tests count as one, where correlated tests share their covariates.

Linked variants have like frequencies and like p-values, so each would vouch for the others. That
shows as cells whose small p-values differ from their neighbours' by more than chance allows.
"""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from pi0jax._fdr.covariates.layout import Layout
from pi0jax._fdr.p_bins import P_BINS

_BELOW = 2.0 ** -np.array([3, 6, 10])
_CHANCE = 0.35  # how far the largest of the ratios usually exceeds 1 for independent tests
_FOR_THE_TAIL = 1.5  # clusters matter most at p-values too rare to measure them on


def _roughness(sizes: Array, small: Array) -> Array:
    """Squared second differences of the rates along the first axis, over their Poisson variance."""
    per_test = 1 / jnp.maximum(sizes, 1)
    rates = small * per_test
    variances = rates * per_test
    filled = (sizes[:-2] > 0) & (sizes[1:-1] > 0) & (sizes[2:] > 0)
    weights = filled / (per_test[1:-1] + (per_test[:-2] + per_test[2:]) / 4)
    bends = rates[1:-1] - (rates[:-2] + rates[2:]) / 2
    expected = variances[1:-1] + (variances[:-2] + variances[2:]) / 4
    return (weights * bends**2).sum((0, 1)) / ((weights * expected).sum((0, 1)) + 1e-12)


def cluster_size(counts: Float[Array, "cells bins"], layout: Layout) -> Float[Array, ""]:
    """At least 1. Categories have no neighbours, and so cannot show it."""
    counted = np.array(P_BINS.edges[1:])[:, None] <= np.append(1, _BELOW)
    table = (counts @ counted.astype(counts.dtype)).reshape(*layout.shape, -1)
    ratios = [jnp.ones(1, counts.dtype)]
    for number, axis in enumerate(layout.axes):
        if axis.kind == "ranks":
            along = jnp.moveaxis(table, number, 0).reshape(axis.cells, -1, table.shape[-1])[:-1]
            ratios.append(_roughness(along[..., :1], along[..., 1:]))
    return 1 + _FOR_THE_TAIL * jnp.maximum(jnp.concatenate(ratios).max() - 1 - _CHANCE, 0)
