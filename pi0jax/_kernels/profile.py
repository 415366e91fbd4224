"""The 64 counters and one maximum that every pass over p-values collects.

| counters | what they count |
|---|---|
| 0–31 | values below 1, in 32 equal bins |
| 32–43 | values below 2⁻⁷, in cells that shrink toward 0 by a factor of 4 |
| 44–46 | values from 1 − 2⁻⁷ up, in cells that shrink toward 1 by a factor of 4 |
| 47 | exact ones |
| 48 | exact zeros, which the lowest of the cells 32–43 leaves out |
| 49–63 | the bits of a hash of all other values, which measure ties |
"""

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int, UInt

from pi0jax._kernels.bins import Bins
from pi0jax._math.numerics import ratio
from pi0jax._math.slack import ULPS_ABOVE_ONE, highest_valid

COUNTERS = 64

EVEN_BINS = 32
NEAR_ZERO = tuple(2.0 ** -(7 + 2 * k) for k in range(12))
NEAR_ONE = tuple(1 - 2.0 ** -(7 + 2 * k) for k in range(3))
_ONE_BIT = len(NEAR_ZERO) + len(NEAR_ONE)
_ZERO_BIT = _ONE_BIT + 1
_FIRST_HASH_BIT = _ZERO_BIT + 1

PROFILE_BINS = Bins.cut_at([*Bins.regular(EVEN_BINS).edges, *NEAR_ZERO, *NEAR_ONE])


def _bits(x: Array) -> Array:
    return lax.bitcast_convert_type(x, jnp.uint32)


def _float32_bits(x: float) -> np.uint32:
    return np.float32(x).view(np.uint32)


def narrow(halves: UInt[Array, "*shape 2"]) -> Float[Array, " *shape"]:
    """float32 stand-ins for float64 values, given as their low and high halves.

    Rounding is toward 0, as rounding to nearest would carry a value across an edge. A value
    outside [0, 1] becomes 2, and a tiny one the least normal number. Working on halves lets the
    CPU fill its vectors with 32-bit lanes.
    """
    low, high = halves[..., 0], halves[..., 1]
    one = np.uint32(0x3FF00000)
    infinity = np.uint32(0x7FF00000)
    rebias = np.uint32(896 << 20)
    sticky = high | jnp.minimum(low, 1)
    # The sign bit puts negative values above 1.
    outside = (high + (low > ULPS_ABOVE_ONE[8]) > one) & (sticky != _float32_bits(-0.0))
    raised = _bits(jnp.maximum(lax.bitcast_convert_type(high, jnp.int32), np.int32(rebias)))
    magnitude = sticky & np.uint32(0x7FFFFFFF)
    bits = jnp.maximum((raised - rebias) << 3 | low >> 29, jnp.minimum(magnitude, 1) << 23)
    bits = jnp.where(outside, _float32_bits(2), bits)
    bits = jnp.where(magnitude > infinity, _float32_bits(np.nan), bits)
    return lax.bitcast_convert_type(bits, jnp.float32)


def as_float32(values: Float[Array, " *shape"]) -> Float[Array, " *shape"]:
    """The values in the form that `encode` takes."""
    return values if values.dtype == jnp.float32 else narrow(_bits(values))


def _even_bit(x: Array) -> Array:
    # Adding 2²³ leaves the integer in the low bits. A shift by 32 or more, as for 1 and NaN, is 0.
    return np.uint32(1) << (_bits(jnp.floor(x * EVEN_BINS) + 2.0**23) - _float32_bits(2.0**23))


def _even_bit_in_mosaic(x: Array) -> Array:
    # Mosaic has no floor, and leaves long shifts undefined.
    return jnp.where(x < 1, np.uint32(1) << (x * EVEN_BINS).astype(jnp.uint32), np.uint32(0))


def encode(
    values: Float[Array, " *shape"], in_mosaic: bool = False
) -> tuple[tuple[Array, Array], UInt[Array, " *shape"]]:
    """Two words with a bit for each counter that a float32 advances, and a key for the maximum.

    The key is the value's bit pattern. Negative values, subnormal ones too, have the top bit set
    and outrank all others, so the one maximum also validates the data.
    """
    bit = np.uint32(1)
    x = jnp.abs(values)
    even = _even_bit_in_mosaic(x) if in_mosaic else _even_bit(x)

    mixed = _bits(x) * np.uint32(0x9E3779B1)
    mixed = (mixed ^ (mixed >> 15)) * np.uint32(0x85EBCA6B)
    ends = jnp.where(x >= 1, bit << _ONE_BIT, np.uint32(0))
    for step, upper in enumerate((1, *NEAR_ONE[:0:-1]), start=1):
        ends = jnp.where(x < upper, bit << (_ONE_BIT - step), ends)
    ends = jnp.where(x < NEAR_ONE[0], mixed & np.uint32(2**32 - 2**_FIRST_HASH_BIT), ends)
    # Two steps of the exponent, which starts at bit 23, make a factor of 4.
    depth = (_float32_bits(NEAR_ZERO[0]) - bit - _bits(x)) >> 24
    ends = jnp.where(x < NEAR_ZERO[0], bit << jnp.minimum(depth, len(NEAR_ZERO) - 1), ends)
    # Only some devices tell a subnormal from 0, so it counts as a zero on all of them.
    ends = jnp.where(x < np.finfo(np.float32).tiny, bit << _ZERO_BIT, ends)

    ignored = jnp.isnan(values) | (_bits(values) == _float32_bits(-0.0))
    return (even, ends), jnp.where(ignored, 0, _bits(values))


def largest_value(key: UInt[Array, " *rows"], dtype: np.dtype) -> Float[Array, " *rows"]:
    """The largest p-value to seven digits, and infinity if any value is outside [0, 1]."""
    invalid = key > highest_valid(np.dtype(np.float32)).view(np.uint32)
    value = lax.bitcast_convert_type(jnp.minimum(key, _float32_bits(1)), jnp.float32)
    return jnp.where(invalid, jnp.inf, value).astype(dtype)


def exact_ones(counters: Int[Array, "*rows 64"]) -> Int[Array, " *rows"]:
    return counters[..., EVEN_BINS + _ONE_BIT]


def exact_zeros(counters: Int[Array, "*rows 64"]) -> Int[Array, " *rows"]:
    return counters[..., EVEN_BINS + _ZERO_BIT]


def total(counters: Int[Array, "*rows 64"]) -> Int[Array, " *rows"]:
    """How many values are not missing."""
    return counters[..., :EVEN_BINS].sum(-1, dtype=counters.dtype) + exact_ones(counters)


def histogram(counters: Int[Array, " 64"]) -> Int[Array, " bins"]:
    """Counts on `PROFILE_BINS`."""
    even, near_zero, near_one, ones, zeros, _ = jnp.split(
        counters, np.cumsum([EVEN_BINS, len(NEAR_ZERO), len(NEAR_ONE), 1, 1])
    )
    near_zero = jnp.concatenate([near_zero[:-1], near_zero[-1:] + zeros])
    first = even[:1] - near_zero.sum(dtype=counters.dtype)
    last = even[-1:] - near_one.sum(dtype=counters.dtype)
    return jnp.concatenate(
        [near_zero[::-1], first, even[1:-1], last, near_one[:-1], near_one[-1:] + ones]
    )


def multiplicity(counters: Int[Array, " 64"], dtype: np.dtype) -> Float[Array, ""]:
    """How many values equal a typical one, itself included, away from both ends of [0, 1].

    Each hash bit gives every distinct value a fixed sign. The squared sum of the signs estimates
    the sum of squared multiplicities (Alon, Matias and Szegedy, 1999). Without ties the result
    is distributed as χ²(15) / 15.
    """
    at_ends, set_bits = jnp.split(counters[EVEN_BINS:], [_FIRST_HASH_BIT])
    hashed = total(counters) - at_ends.sum(dtype=counters.dtype)
    sign_sums = (set_bits - (hashed - set_bits)).astype(dtype)
    return ratio(jnp.mean(sign_sums**2), hashed.astype(dtype), 1)


def with_ties_of(counters: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """Rows of counters, with the hash bits reset to give the multiplicity of `reference`."""
    bits = slice(EVEN_BINS + _FIRST_HASH_BIT, COUNTERS)
    hashed, own = (total(c) - c[..., EVEN_BINS : bits.start].sum(-1) for c in (counters, reference))  # type: ignore[arg-type]
    sign_sums = np.outer(np.sqrt(hashed / max(own, 1)), 2 * reference[bits] - own)
    result = counters.copy()
    result[:, bits] = np.rint((hashed[:, None] + sign_sums) / 2)
    return result
