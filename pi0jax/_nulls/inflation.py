"""Whether two-sided scores look like pure noise that is wider than N(0, 1)."""

from functools import cache
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from pi0jax._nulls.normal import SD_RANGE
from pi0jax._nulls.scores import cell_moments, upper_scores, upper_tails

_TABULATED = np.geomspace(0.5, 5, 24)  # inflation factors
_WIDER_SCORE = 2.8  # one false alarm in 400 at small n
_SHAPE_SCORE = 2.8
# The variances of |z| and z⁴ that z² does not explain, and the misfit that real nulls may have.
_SHAPE_VARIANCE = np.array([1 - 3 / np.pi, 24])
_SHAPE_SLACK = np.array([0.001, 0.02])


class Inflation(NamedTuple):
    """The variance of the scores, and whether N(0, factor) is both needed and enough for them."""

    factor: Float[Array, ""]
    explains: Bool[Array, ""]


@cache
def _tables(edges: tuple[float, ...]) -> tuple[np.ndarray, np.ndarray]:
    """Each cell's |z|, z² and z⁴; and cubics in the binned mean of z² that undo the binning.

    The cubics give the factor, and the binned means of |z| and z⁴ that go with it.
    """
    moments = np.stack(cell_moments(np.array(edges), sides=2), axis=1)
    scores = upper_scores(np.array(edges) / 2) / np.sqrt(_TABULATED[:, None])
    first, second, fourth = (np.diff(2 * upper_tails(scores)) @ moments).T
    targets = np.stack([_TABULATED / second, first / second**0.5, fourth / second**2], axis=1)
    return moments, np.polyfit(np.log(second), targets, 3)


def inflation(
    counts: Float[Array, " cells"], edges: tuple[float, ...], caution: Array
) -> Inflation:
    """Effects fatten the tails, which shows in the means of |z| and z⁴. A wider null does not."""
    moments, cubics = (table.astype(counts.dtype) for table in _tables(edges))
    n = jnp.maximum(counts.sum(), 1)
    first, second, fourth = counts @ moments / n
    second = jnp.maximum(second, 1e-6)
    position = jnp.clip(jnp.log(second), *np.log(_TABULATED[[0, -1]]))
    expected = ((cubics[0] * position + cubics[1]) * position + cubics[2]) * position + cubics[3]
    factor = second * expected[0]
    misfit = jnp.stack([first / jnp.sqrt(second), fourth / second**2]) - expected[1:]
    variance, slack = (x.astype(counts.dtype) for x in (_SHAPE_VARIANCE, _SHAPE_SLACK))
    normal = (jnp.abs(misfit) < _SHAPE_SCORE * jnp.sqrt(variance / n) + slack).all()
    wider = factor > 1 + jnp.sqrt((_WIDER_SCORE**2 + caution) * 2 / n)
    return Inflation(factor, wider & normal & (factor < SD_RANGE[1] ** 2))
