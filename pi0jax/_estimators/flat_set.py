"""Estimate where the density of the p-values equals π0, without using a value to judge itself."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from pi0jax._math.smoothing import kernel
from pi0jax._math.smoothing.linear import Method

# Tuned on the paper's six models and three other ramps, at n from 1000 to a million.
_WIDE_BANDWIDTH = 0.65
_NARROW_PER_WIDE = 0.25
_CAP = 2.5  # standard errors
_STEEP = 3.5
_FADE_PER_MARGIN = 0.35
_PAPER_BANDWIDTH = 0.25


class Fold(NamedTuple):
    """Counts that are held out, and what the other values say of their bins.

    Attributes:
        flat: for a held-out value in each bin, its membership of the flat set, from 0 to 1.
        length: the length δ̂ of that set.
    """

    counts: Float[Array, " bins"]
    flat: Float[Array, " bins"]
    length: Float[Array, ""]


type Membership = Callable[[Any], Float[Array, " bins"]]
"""Each bin's membership, with this many of the bin's own values left out."""


def _below(excess: Array, error: Array, margin: Any, fade: Any) -> Array:
    """Fades from 1 to 0 as the excess passes `margin` standard errors."""
    return jax.nn.sigmoid(1.7 * (margin - excess / error) / jnp.maximum(fade, 1e-6))


def _null_level(counts: Array, pi0: Array) -> tuple[Array, Array]:
    """The expected count in a flat bin, and its variance, kept above zero."""
    expected = pi0 * counts.sum() / len(counts)
    return expected, jnp.maximum(expected, 1 / len(counts))


def _at_rate(bandwidth: Any, constant: float, counts: Array) -> Array:
    if bandwidth is None:
        return constant * jnp.maximum(counts.sum(), 1) ** -0.2
    return jnp.asarray(bandwidth, counts.dtype)


def plain_membership(
    counts: Float[Array, " bins"],
    pi0: Array,
    bandwidth: Any,
    margin: Any,
    density: Method | None = None,
) -> Membership:
    """{ĝ ≤ π0 + margin · sd}, where ĝ is a kernel estimate unless a `density` is given."""
    bandwidth = _at_rate(bandwidth, _PAPER_BANDWIDTH, counts)
    expected, variance = _null_level(counts, pi0)
    if density is None:
        excess = kernel.smooth(counts - expected, bandwidth)
    else:
        # A peak would ring through these estimates, and shrink their bandwidth.
        capped = jnp.minimum(counts, expected + 4 * jnp.sqrt(variance) + 1)
        excess = density(capped).heights * capped.mean() - expected
    own = kernel.own_weight(bandwidth, len(counts))
    error = jnp.sqrt(variance * kernel.own_weight(2**0.5 * bandwidth, len(counts)))
    return lambda left_out: _below(
        excess - left_out * own, error, margin, _FADE_PER_MARGIN * margin
    )


def two_scale_membership(
    counts: Float[Array, " bins"], pi0: Array, bandwidth: Any, margin: Any
) -> Membership:
    """A wide kernel sees a shallow rise, and a narrow one places a steep edge.

    The wide one averages the narrow one's excess after capping it, so that a peak does not spill
    over the flat bins beside it.
    """
    wide = _at_rate(bandwidth, _WIDE_BANDWIDTH, counts)
    narrow, bins = _NARROW_PER_WIDE * wide, len(counts)
    expected, variance = _null_level(counts, pi0)
    own_wide, own_narrow = kernel.own_weight(wide, bins), kernel.own_weight(narrow, bins)
    error_wide = jnp.sqrt(variance * kernel.own_weight(2**0.5 * wide, bins))
    error_narrow = jnp.sqrt(variance * kernel.own_weight(2**0.5 * narrow, bins))

    near = kernel.smooth(counts - expected, narrow)
    score = jnp.minimum(near / error_narrow, 8 * _CAP)
    capped = error_narrow * (_CAP - jax.nn.softplus(4 * (_CAP - score)) / 4)
    far = kernel.smooth(capped, wide * (1 - _NARROW_PER_WIDE**2) ** 0.5)
    fade = _FADE_PER_MARGIN * margin

    def membership(left_out: Any) -> Array:
        shallow = _below(far - left_out * own_wide, error_wide, margin, fade)
        return shallow * _below(near - left_out * own_narrow, error_narrow, _STEEP, fade)

    return membership


def leave_one_out(counts: Array, judge: Callable[[Array], Membership]) -> list[Fold]:
    """Judge each value by all the others. No split is drawn, so their order cannot matter."""
    membership = judge(counts)
    return [Fold(counts, membership(1), membership(0).mean())]


def two_halves(counts: Array, judge: Callable[[Array], Membership]) -> list[Fold]:
    """Judge each random half by the other. The counts seed the split, so it is repeatable."""
    whole = jax.lax.stop_gradient(jnp.round(counts)).astype(jnp.float32)
    place = 2 * jnp.arange(len(counts), dtype=jnp.uint32) + 1
    seed = ((whole % 2**16).astype(jnp.uint32) * place**5).sum(dtype=jnp.uint32)
    key = jax.random.fold_in(jax.random.key(0, impl="threefry2x32"), seed)
    first = jax.random.binomial(key, whole, jnp.float32(0.5), dtype=jnp.float32).astype(
        counts.dtype
    )
    halves = (first, counts - first)
    flats = [judge(other)(0) for other in reversed(halves)]
    return [Fold(half, flat, flat.mean()) for half, flat in zip(halves, flats, strict=True)]
