"""Count how often each bit is set in a stream of 32-bit words, on an accelerator.

Thirty-two counters are held across a few words, one word per binary digit, and added with the
logic of a full adder. Each thread adds a short column of values, so there are no atomics, and
little is written back to memory.
"""

from collections.abc import Sequence
from functools import reduce

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int, UInt

from pi0jax._summary.lanes import Encoder

_STRANDS = 7
_LONGEST_COLUMN = 31  # XLA gives a longer one to a whole warp, which is slower here


def _add(a: Sequence[Array], b: Sequence[Array], carry: Array | np.uint32) -> list[Array]:
    """The sum of two numbers of equally many digits, lowest first, and a carry."""
    digits = []
    for x, y in zip(a, b, strict=True):
        digits.append(x ^ y ^ carry)
        carry = (x & y) | (carry & (x ^ y))
    return [*digits, jnp.asarray(carry)]


def _add_words(words: Sequence[Array]) -> list[Array]:
    """The digits of the sum of 2ᵏ − 1 one-digit numbers."""
    half = len(words) // 2
    return (
        _add(_add_words(words[:half]), _add_words(words[half:-1]), words[-1]) if half else [*words]
    )


def count_rows(
    values: Float[Array, "*rows n"], encode: Encoder, strands=_STRANDS, longest=_LONGEST_COLUMN
) -> tuple[Int[Array, "*rows bits"], UInt[Array, " *rows"]]:
    """Per row, the count of each bit and the largest key. NaN must encode as 0."""
    *rows, n = values.shape
    columns = max(-(-n // (strands * longest)), 1)
    length = max(-(-n // (strands * columns)), 2)
    padding = [(0, 0)] * len(rows) + [(0, length * strands * columns - n)]
    table = jnp.pad(values, padding, constant_values=np.nan).reshape(
        *rows, length, strands, columns
    )

    words, keys = zip(*(encode(table[..., strand, :]) for strand in range(strands)), strict=True)
    width = (strands * length).bit_length()
    zeros = [jnp.zeros_like(keys[0])] * width
    planes = [d for same in zip(*words, strict=True) for d in (_add_words(same) + zeros)[:width]]
    numbers = [slice(start, start + width) for start in range(0, len(planes), width)]

    def combine(a: Sequence[Array], b: Sequence[Array]) -> tuple[Array, ...]:
        sums = (_add(a[number], b[number], np.uint32(0))[:-1] for number in numbers)
        return (*(digit for digits in sums for digit in digits), lax.max(a[-1], b[-1]))

    start = (np.uint32(0),) * (len(planes) + 1)
    *planes, key = lax.reduce((*planes, reduce(lax.max, keys)), start, combine, (len(rows),))

    bits = np.arange(32, dtype=np.uint32)[:, None]
    counts = [
        sum(
            ((plane[..., None, :] >> bits) & 1) << place
            for place, plane in enumerate(planes[number])
        )
        for number in numbers
    ]
    return jnp.concatenate([c.sum(-1, dtype=jnp.int32) for c in counts], -1), key.max(-1)
