"""The bit planes of `planes`, added in the registers of one Mosaic GPU kernel.

XLA has no loop inside a kernel, so it must write digits back every few values. Here a thread keeps
them for a whole segment. The kernel is for Hopper GPUs, and Mosaic's interface changes with each
version of JAX, so all other cases are left to `planes`.

It has been lowered and interpreted, but not yet run on a GPU, so it takes PI0JAX_MOSAIC=1.
"""

import os
from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int, UInt

from pi0jax._kernels import planes
from pi0jax._kernels.lanes import Encoder

_THREADS = 128
_STRANDS = 16
_STEP = _THREADS * _STRANDS
_MOST_STEPS = 16  # a segment's counts must fit the fields of `planes`
_WORTH_A_KERNEL = 2**26  # values

WORKS_WITH_THIS_JAX = (0, 11, 2) <= jax.__version_info__ < (0, 13)


def is_possible() -> bool:
    return WORKS_WITH_THIS_JAX and all(
        getattr(d, "compute_capability", "").startswith("9.") for d in jax.local_devices()
    )


def suits(values: Array) -> bool:
    """Whether to count these values here, if they are compiled for an NVIDIA GPU."""
    return (
        os.environ.get("PI0JAX_MOSAIC") == "1"
        and values.size >= _WORTH_A_KERNEL
        and values.shape[-1] >= 2 * _STEP
        and jax.typeof(values).sharding.mesh.size <= 1  # XLA cannot partition the kernel
        and is_possible()
    )


def _accumulate(digits: Sequence[Array], words: Sequence[Array]) -> list[Array]:
    """The digits after adding 2ᵏ one-digit numbers."""
    result = []
    for digit in digits:
        carries = []
        for x, y in zip(words[::2], words[1::2] or [jnp.zeros_like(digit)], strict=True):
            digit, carry = planes.full_adder(x, y, digit)
            carries.append(carry)
        result.append(digit)
        words = carries
    return result


def _add_segments(
    values: Float[Array, "rows n"], encode: Encoder, segments: int, steps: int
) -> tuple[list[list[Array]], Array]:
    """For each row, segment and thread: the digits for each word, and the largest key."""
    from jax.experimental import pallas
    from jax.experimental.pallas import mosaic_gpu

    layout = mosaic_gpu.Layout.WG_STRIDED((_THREADS,), 1)
    load: Any = partial(mosaic_gpu.load, layout=layout, optimized=False)
    shape = [[0] * (steps * _STRANDS).bit_length() for _ in jax.eval_shape(encode, values)[0]], 0

    def kernel(source: Any, *targets: Any) -> None:
        block = lax.axis_index("block")
        row, segment = lax.div(block, jnp.int32(segments)), lax.rem(block, jnp.int32(segments))

        def add(step: Array, totals: Any) -> Any:
            first = (segment * steps + step) * _STEP
            spans = (pallas.ds(first + i * _THREADS, _THREADS) for i in range(_STRANDS))
            words, keys = zip(*(encode(load(source.at[row, span])) for span in spans), strict=True)
            numbers = list(map(_accumulate, totals[0], zip(*words, strict=True)))
            return numbers, reduce(lax.max, keys, totals[1])

        zero = mosaic_gpu.layout_cast(jnp.zeros(_THREADS, jnp.uint32), layout)
        totals = lax.fori_loop(
            jnp.int32(0), jnp.int32(steps), add, jax.tree.map(lambda _: zero, shape)
        )
        for target, total in zip(targets, jax.tree.leaves(totals), strict=True):
            target[block] = total

    blocks = len(values) * segments
    structure: Any = jax.tree.structure(shape)
    results = [jax.ShapeDtypeStruct((blocks, _THREADS), jnp.uint32)] * structure.num_leaves
    # The other semantics infer layouts, which takes many seconds.
    options = mosaic_gpu.CompilerParams(lowering_semantics=mosaic_gpu.LoweringSemantics.Lane)
    run = mosaic_gpu.kernel(
        kernel, out_type=results, grid=(blocks,), grid_names=("block",), compiler_params=options
    )
    return structure.unflatten([x.reshape(-1, segments, _THREADS) for x in run(values)])


def count_rows(
    values: Float[Array, "*rows n"], encode: Encoder
) -> tuple[Int[Array, "*rows bits"], UInt[Array, " *rows"]]:
    """Per row, the count of each bit and the largest key."""
    *rows, n = values.shape
    segments = -(-(n // _STEP) // _MOST_STEPS)
    steps = n // _STEP // segments
    counts, key = planes.count_digits(
        *_add_segments(values.reshape(-1, n), encode, segments, steps)
    )
    counts, key = counts.reshape(*rows, -1), key.reshape(rows)
    if (covered := segments * steps * _STEP) == n:
        return counts, key
    rest, rest_key = planes.count_rows(values[..., covered:], encode)
    return counts + rest, lax.max(key, rest_key)
