"""The beta-uniform mixture."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from pi0jax._estimators.base import Estimator, Fit
from pi0jax._kernels.bins import count_indices
from pi0jax._kernels.tallies import add_by_place
from pi0jax._math.numerics import Level, ratio, scatter_by_row
from pi0jax._math.optimize import minimize
from pi0jax._summary.sample import Needs, Sample

_CELLS_PER_UNIT = 24
_CELLS = 160  # reaches −log p = 780
# Logits of the weight and the shape. The likelihood can have several peaks.
_STARTS = [
    (w, s)
    for w in (-2, -0.5, 0.7, 1.8, 3, 4.5, 7)
    for s in (-5, -3.5, -2.4, -1.5, -0.7, 0.2, 1.2, 2.5)
]


class BetaUniformFit(NamedTuple):
    """The density is weight + (1 − weight) · shape · p^(shape − 1)."""

    weight: Float[Array, " *batch"]
    shape: Float[Array, " *batch"]
    converged: Bool[Array, " *batch"]


def _condensed(values: Float[Array, " n"], *, by_row: bool) -> tuple[Array, Array]:
    """Counts and means of −log p in narrow cells, on which the likelihood is nearly linear."""
    dtype = values.dtype
    centres = np.expm1((np.arange(_CELLS) + 0.5) / _CELLS_PER_UNIT).astype(dtype)

    def add_up(values: Array) -> tuple[Array, Array]:
        inside = (values > np.finfo(dtype).tiny) & (values <= 1)
        depth = -jnp.log(jnp.where(inside, values, jnp.where(values > 1, 1, np.finfo(dtype).tiny)))
        cell = (jnp.log(1 + depth.astype(jnp.float32)) * _CELLS_PER_UNIT).astype(jnp.int32)
        cell = jnp.where(jnp.isnan(values), _CELLS, cell)
        offsets = depth - jnp.asarray(centres).at[cell].get(mode="clip")
        return count_indices(cell, _CELLS), add_by_place(_CELLS, cell, offsets)

    counts, offsets = scatter_by_row(add_up, values) if by_row else add_up(values)
    return counts.astype(dtype), centres + ratio(offsets, counts.astype(dtype))


def _loss(logits: Float[Array, " 2"], data: tuple[Array, Array]) -> Array:
    shares, depth = data
    weight, shape = logits
    beta = jax.nn.log_sigmoid(-weight) + jax.nn.log_sigmoid(shape) + jax.nn.sigmoid(-shape) * depth
    return -shares @ jnp.logaddexp(jax.nn.log_sigmoid(weight), beta)


class BetaUniform(Estimator):
    """The likeliest mix of a uniform and a Beta(a, 1), at p = 1 (Pounds and Morris, 2003).

    It has little variance, and is biased wherever the alternatives have another shape.
    """

    @property
    def needs(self) -> Needs:
        return Needs(values=True)

    @property
    def workspace(self) -> int:
        return len(_STARTS) * _CELLS

    def __call__(self, sample: Sample, level: Level) -> Fit:
        assert sample.values is not None
        counts, depth = _condensed(sample.values, by_row=sample.soft is None)
        data = (ratio(counts, sample.n), depth)
        starts = jnp.asarray(_STARTS, depth.dtype)
        start = starts[jnp.argmin(jax.vmap(_loss, (0, None))(starts, data))]
        logits, converged = minimize(
            _loss, start, data, tolerance=1e-8, most_steps=100, newton_steps=3
        )
        weight, shape = jax.nn.sigmoid(logits)
        return Fit(weight + (1 - weight) * shape, details=BetaUniformFit(weight, shape, converged))
