"""Count how often each bit is set in a stream of 32-bit words, on an accelerator.

Thirty-two counters are held across a few words, one word per binary digit, and added with the
logic of a full adder. One kernel adds many strands that way, with no atomics, and writes back
only the digits. A second sums those in 16-bit fields.
"""

from collections.abc import Sequence
from functools import reduce

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int, UInt

from pi0jax._kernels.lanes import Encoder, sums_and_maximum
from pi0jax._math.numerics import subroutine

_STRANDS = 31  # on an H100, 15 write more back and 63 are much slower
_FIELD = 16


def full_adder(x: Array, y: Array, z: Array) -> tuple[Array, Array]:
    """The sum and the carry, for each bit of the words."""
    return x ^ y ^ z, (x & y) | (z & (x ^ y))


def _add_words(words: Sequence[Array]) -> list[Array]:
    """The digits, lowest first, of the sum of 2ᵏ − 1 one-digit numbers."""
    half, digits, carry = len(words) // 2, [], words[-1]
    if half:
        for x, y in zip(_add_words(words[:half]), _add_words(words[half:-1]), strict=True):
            digit, carry = full_adder(x, y, carry)
            digits.append(digit)
    return [*digits, carry]


@subroutine
def _in_fields(digits: Sequence[Array]) -> list[Array]:
    """Word j holds the counts of bits j and j + 16."""
    mask = np.uint32(1 << _FIELD | 1)
    return [
        reduce(lax.bitwise_or, ((digit >> j & mask) << place for place, digit in enumerate(digits)))
        for j in range(_FIELD)
    ]


def count_digits(
    numbers: Sequence[Sequence[Array]], key: UInt[Array, "*rows segments columns"]
) -> tuple[Int[Array, "*rows bits"], UInt[Array, " *rows"]]:
    """Add up the digits of each word, and take the largest key, over segments and columns."""
    sums, key = sums_and_maximum([word for digits in numbers for word in _in_fields(digits)], key)
    packed = jnp.stack(sums, -1).reshape(*key.shape, len(numbers), _FIELD)
    counts = jnp.concatenate([packed & np.uint32(2**_FIELD - 1), packed >> _FIELD], -1)
    return lax.collapse(counts.sum(-3, dtype=jnp.int32), -2), key.max(-1)


def count_rows(
    values: Float[Array, "*rows n"], encode: Encoder
) -> tuple[Int[Array, "*rows bits"], UInt[Array, " *rows"]]:
    """Per row, the count of each bit and the largest key. NaN must encode as 0."""
    *rows, n = values.shape
    strands = _STRANDS if n >= 4096 else 7  # a short row would be mostly padding
    segments = max(-(-n // (2**_FIELD - 32 * strands)), 1)
    columns = 32 * max(-(-n // (32 * segments * strands)), 1)
    padding = [(0, 0)] * len(rows) + [(0, segments * strands * columns - n)]
    table = jnp.pad(values, padding, constant_values=np.nan).reshape(
        *rows, segments, strands * columns
    )

    encode = subroutine(encode)
    encoded = (encode(table[..., i * columns : (i + 1) * columns]) for i in range(strands))
    words, keys = zip(*encoded, strict=True)
    numbers = [subroutine(_add_words)(same) for same in zip(*words, strict=True)]
    # Left to itself, XLA splits the two kernels elsewhere and reads the values twice.
    return count_digits(*lax.optimization_barrier((numbers, reduce(lax.max, keys))))
