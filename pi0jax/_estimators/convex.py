"""The convex decreasing density of greatest likelihood.

The density is piecewise linear. Its value at 1 and the kink at each knot are the unknowns, all
at least 0. An interior-point method finds them. Each Newton system is a chain, in which a piece
touches only its neighbours, so one sweep out and one back solve it in O(knots).
"""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from pi0jax._estimators.base import Estimator, Fit
from pi0jax._kernels.bins import Bins
from pi0jax._math.linear import running_sum
from pi0jax._math.numerics import Level, ratio
from pi0jax._summary.sample import Needs, Sample

_PIECES = 100
_ITERATIONS = 30
_CENTRING = 0.25


class ConvexDensity(NamedTuple):
    """`weights` are those of the uniform, then of the triangles that end at 0.01, 0.02, ..., 1."""

    weights: Float[Array, "*batch 101"]
    converged: Bool[Array, " *batch"]


class _Quadratic(NamedTuple):
    """A cost in the height y at the right end of a piece and the rise s across it."""

    yy: Array
    ys: Array
    ss: Array
    y: Array
    s: Array


def _pieces(unknowns: Float[Array, " 101"]) -> tuple[Array, Array]:
    """Each piece's height at its right end, and how much higher its left end is."""
    rise = running_sum(unknowns[1:], reverse=True)
    return unknowns[0] + jnp.pad(running_sum(rise[1:], reverse=True), (0, 1)), rise


def _newton_step(costs: _Quadratic, stiffness: Array, push: Array) -> Array:
    """Minimise the pieces' costs plus stiffness · u² / 2 + push · u over the changes u."""

    def outward(
        left: _Quadratic, piece: tuple[_Quadratic, Array, Array]
    ) -> tuple[_Quadratic, Array]:
        own, d, r = piece
        yy, y = own.yy + left.yy, own.y + left.y
        ys = own.ys + left.yy + left.ys
        ss = own.ss + left.yy + 2 * left.ys + left.ss
        s = own.s + left.y + left.s
        gain = jnp.stack([ys, ss, s + r]) / (ss + d)
        rest = (yy - ys * gain[0], d * gain[0], d * gain[1], y - ys * gain[2], s - ss * gain[2])
        return _Quadratic(*rest), gain

    def back(state: tuple[Array, Array], gain: Array) -> tuple[tuple[Array, Array], Array]:
        height, rise = state
        kink = -(gain[0] * height + gain[1] * rise + gain[2])
        return (height + rise + kink, rise + kink), kink

    zero = jnp.zeros_like(push[0])
    whole, gains = jax.lax.scan(outward, _Quadratic(*[zero] * 5), (costs, stiffness[1:], push[1:]))
    floor = -(whole.y + push[0]) / (whole.yy + stiffness[0])
    _, kinks = jax.lax.scan(back, (floor, zero), gains, reverse=True)
    return jnp.concatenate([floor[None], kinks])


class Convex(Estimator):
    """The convex decreasing density of greatest likelihood, at 1 (Langaas et al., 2005).

    It is limma's `convest`, run to convergence.

    Attributes:
        bins: the p-values are grouped in this many bins, a multiple of 100.
    """

    bins: int = eqx.field(default=3200, static=True)

    def __check_init__(self) -> None:
        if self.bins not in range(_PIECES, 100 * _PIECES + 1, _PIECES):
            raise ValueError(f"convex needs a multiple of 100 bins, up to 10,000, got {self.bins}")

    @property
    def needs(self) -> Needs:
        return Needs((Bins.regular(self.bins),))

    def for_counts(self, bins: int) -> Convex:
        return self if bins % self.bins == 0 else Convex(bins)

    def __call__(self, sample: Sample, level: Level) -> Fit:
        shares = ratio(sample.counts(self.needs.bins[0]), sample.n).reshape(_PIECES, -1)
        dtype, parts = shares.dtype, shares.shape[1]
        leftward = (1 - (np.arange(parts) + 0.5) / parts).astype(dtype)
        powers = np.stack([leftward**0, leftward, leftward**2], axis=1)
        masses = np.append(1, np.arange(1, _PIECES + 1) ** 2 / (2 * _PIECES)).astype(dtype)
        least_gap = 1e-13 if dtype == np.float64 else 1e-8

        # Minimising ∫g − mean log g makes g integrate to 1 without a constraint.
        def iterate(state: tuple[Array, Array], _: None) -> tuple[tuple[Array, Array], Array]:
            unknowns, duals = state
            height, rise = _pieces(unknowns)
            inverse = 1 / (height[:, None] + rise[:, None] * leftward)
            first, second = (shares * inverse) @ powers, (shares * inverse**2) @ powers
            slope = (1 / _PIECES - first[:, 0], 0.5 / _PIECES - first[:, 1])
            gap = jnp.maximum(_CENTRING * jnp.mean(unknowns * duals), least_gap)
            stiffness = duals / unknowns
            step = _newton_step(_Quadratic._make([*second.T, *slope]), stiffness, -gap / unknowns)
            dual_step = gap / unknowns - duals - stiffness * step

            def advanced(x: Array, change: Array) -> Array:
                return x + change / jnp.maximum(1, (-change / x).max() / 0.95)

            moved = jnp.abs(_pieces(step)[0] / height).max()
            return (advanced(unknowns, step), advanced(duals, dual_step)), moved

        start = jnp.asarray(np.append(0.5, np.full(_PIECES, 0.5 / _PIECES)) / masses, dtype)
        start += jnp.zeros_like(sample.n)
        (unknowns, _), moved = jax.lax.scan(iterate, (start, 0.01 / start), length=_ITERATIONS)
        weights = unknowns * masses / (unknowns @ masses)
        return Fit(weights[0], details=ConvexDensity(weights, moved[-1] < 1e-2))
