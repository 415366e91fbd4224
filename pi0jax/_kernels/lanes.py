"""Count how often each bit is set in a stream of 32-bit words, on the CPU, without a scatter.

Bits are spread into narrow fields of a few accumulators, so that one vector addition advances
many counters. Fields are widened just before they could overflow, and unpacked last. XLA fuses
all of it, with the encoding of the values, into a single reduction.
"""

from collections.abc import Callable, Sequence
from functools import reduce

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int, UInt

from pi0jax._math.numerics import subroutine

type Encoder = Callable[[Array], tuple[Sequence[Array], Array]]
"""Maps values to the words whose bits are counted, and to a key whose maximum is kept."""

STRANDS, STRAND = 3, 80
SEGMENT = STRANDS * STRAND
"""Values per reduction: a whole number of vectors in each strand, and few enough for a byte.

Where each strand comes from its own third of a row, the CPU sees three streams and reads ahead.
"""

_BYTES = np.arange(0, 32, 8, dtype=np.uint32)


def _widen(fields: Sequence[Array], width: int) -> list[Array]:
    """Accumulator j counts bits j, j + w, j + 2w, ..., where w is the number of accumulators."""
    narrow = len(fields)
    mask = np.uint32(sum((2**narrow - 1) << shift for shift in range(0, 32, width)))
    return [(f >> np.uint32(shift)) & mask for shift in range(0, width, narrow) for f in fields]


@subroutine
def in_bytes(words: Sequence[Array]) -> list[Array]:
    """Add up to three words in fields of two bits, and return bytes."""
    if len(words) > 1:
        pairs = zip(*(_widen([word], 2) for word in words), strict=True)
        words = [reduce(lax.add, same) for same in pairs]
    return _widen(words, 8)


def sums_and_maximum(terms: Sequence[Array], key: Array) -> tuple[list[Array], Array]:
    """Reduce the last axis in one loop. XLA vectorises this form, but not separate integer sums."""

    def combine(a: Sequence[Array], b: Sequence[Array]) -> tuple[Array, ...]:
        return (*map(lax.add, a[:-1], b[:-1], strict=True), lax.max(a[-1], b[-1]))

    zeros = (np.uint32(0),) * (len(terms) + 1)
    *sums, largest = lax.reduce((*terms, key), zeros, combine, (key.ndim - 1,))
    return sums, largest


def unpacked(sums: Sequence[UInt[Array, " *shape"]]) -> Int[Array, "*shape words 4 8"]:
    """From sums of what `in_bytes` gives, the count of each bit of each byte."""
    packed = jnp.stack(sums, -1).reshape(*sums[0].shape, -1, 1, 8)
    return (packed >> _BYTES[:, None] & np.uint32(0xFF)).astype(jnp.int32)


def thirds(values: Float[Array, "*rows n"]) -> list[Float[Array, "*rows third"]]:
    """The thirds of each row."""
    third = values.shape[-1] // STRANDS
    return [values[..., i * third : (i + 1) * third] for i in range(STRANDS)]


def _add_up(
    strands: Sequence[Float[Array, "*segments length"]], encode: Encoder
) -> tuple[list[UInt[Array, " *segments"]], UInt[Array, " *segments"]]:
    """Per segment, accumulators of four bytes each, and the largest key."""
    words, keys = zip(*map(subroutine(encode), strands), strict=True)
    fields = [field for same in zip(*words, strict=True) for field in in_bytes(same)]
    return sums_and_maximum(fields, reduce(lax.max, keys))


def count_segments(
    strands: Sequence[Float[Array, "segments 80"]], encode: Encoder
) -> tuple[Int[Array, "segments words 4 8"], UInt[Array, " segments"]]:
    """Per segment, the count of each bit of each byte, and the largest key."""
    sums, largest = _add_up(strands, encode)
    return unpacked(sums), largest


def _count_piece(
    strands: Sequence[Float[Array, "*rows segments length"]], encode: Encoder
) -> tuple[Int[Array, "*rows bits"], UInt[Array, " *rows"]]:
    sums, key = _add_up(strands, encode)
    packed = jnp.stack(sums, -2)
    fields = [(packed >> shift) & np.uint32(0xFF) for shift in _BYTES]
    totals, key = sums_and_maximum(fields, jnp.broadcast_to(key[..., None, :], packed.shape))
    by_word = [total.reshape(*total.shape[:-1], len(sums) // 8, 8) for total in totals]
    return lax.collapse(jnp.concatenate(by_word, -1), -2).astype(jnp.int32), key[..., 0]


def count_rows(
    values: Float[Array, "*rows n"], encode: Encoder
) -> tuple[Int[Array, "*rows bits"], UInt[Array, " *rows"]]:
    """Per row of any length, the count of each bit and the largest key."""
    *rows, n = values.shape
    segments, counted = n // SEGMENT, []
    whole = segments * SEGMENT
    if whole:
        body = thirds(values[..., :whole])
        counted.append(_count_piece([x.reshape(*rows, segments, STRAND) for x in body], encode))
    if n > whole or not counted:  # padding the row instead would make XLA copy it
        counted.append(_count_piece([values[..., None, whole:]], encode))
    counters, keys = zip(*counted, strict=True)
    return reduce(lax.add, counters), reduce(lax.max, keys)
