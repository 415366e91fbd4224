"""The bit planes of `planes`, added in the registers of one Mosaic GPU kernel.

XLA has no loop inside a kernel, so it must write digits back every few values. Here a thread keeps
them for a whole segment. The kernel is for Hopper GPUs, and Mosaic's interface changes with each
version of JAX, so all other cases are left to `planes`.
"""

from collections.abc import Sequence
from functools import partial, reduce
from importlib import import_module
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int, UInt
lazy from jax.experimental import pallas
lazy from jax.experimental.pallas import mosaic_gpu

from pi0jax._kernels import lanes, planes
from pi0jax._kernels.lanes import Encoder, sums_and_maximum
from pi0jax._math.numerics import subroutine

_THREADS = 128
_STRANDS = 16
_STEP = _THREADS * _STRANDS
_MOST_STEPS = 32
_WORTH_A_KERNEL = 2**25  # values

WORKS_WITH_THIS_JAX = jax.__version_info__ < (0, 13)


def is_possible() -> bool:
    return WORKS_WITH_THIS_JAX and all(
        getattr(d, "compute_capability", "").startswith("9.") for d in jax.local_devices()
    )


def prepare() -> None:
    """The import tells XLA where Mosaic's library is, which a stored kernel needs too."""
    if is_possible():
        import_module("jax.experimental.mosaic.gpu")


def _is_for_one_device(values: Array) -> bool:
    """XLA cannot partition the kernel. A caller's `in_shardings` do not show in the values."""
    mesh, named = jax.typeof(values).sharding.mesh, jax.config.jax_default_device
    known = isinstance(named, jax.Device) or jax.device_count() == 1
    return known and mesh.size <= 1 and not mesh.manual_axes


def suits(values: Array) -> bool:
    """Whether to count these values here, if they are compiled for an NVIDIA GPU."""
    large = values.size >= _WORTH_A_KERNEL and values.shape[-1] >= 2 * _STEP
    return large and _is_for_one_device(values) and is_possible()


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
    values: Float[Array, "rows n"], encode: Encoder
) -> UInt[Array, "rows segments results threads"]:
    """What each thread finds: the digits for each word in turn, and then the largest key."""
    rows, n = values.shape
    segments = -(-n // (_MOST_STEPS * _STEP))
    steps = -(-n // (segments * _STEP))
    layout = mosaic_gpu.Layout.WG_STRIDED((_THREADS,), 1)
    load: Any = partial(mosaic_gpu.load, layout=layout, optimized=False)
    shape = [[0] * (steps * _STRANDS).bit_length() for _ in jax.eval_shape(encode, values)[0]], 0

    def kernel(source: Any, target: Any) -> None:
        block = lax.axis_index("block")
        row, segment = lax.div(block, jnp.int32(segments)), lax.rem(block, jnp.int32(segments))
        thread = mosaic_gpu.broadcasted_iota(jnp.int32, (_THREADS,), 0, layout=layout)

        def strand(first: Array, offset: int) -> Array:
            # A step that would pass the row's end moves back, and blanks what it sees again.
            start = lax.min(first, jnp.int32(n - _STEP))
            x = load(source.at[row, pallas.ds(start + offset, _THREADS)])
            if n == segments * steps * _STEP:
                return x
            return jnp.where(thread >= first - start - offset, x, np.float32(np.nan))

        def add(step: Array, totals: Any) -> Any:
            first = (segment * steps + step) * _STEP
            strands = [strand(first, offset) for offset in range(0, _STEP, _THREADS)]
            words, keys = zip(*map(subroutine(encode), strands), strict=True)
            numbers = list(
                map(subroutine(_accumulate), totals[0], zip(*words, strict=True), strict=True)
            )
            return numbers, reduce(lax.max, keys, totals[1])

        zero = mosaic_gpu.layout_cast(jnp.zeros(_THREADS, jnp.uint32), layout)
        totals = lax.fori_loop(
            jnp.int32(0), jnp.int32(steps), add, jax.tree.map(lambda _: zero, shape)
        )
        for place, total in enumerate(jax.tree.leaves(totals)):
            target[block, place] = total

    blocks = rows * segments
    result = jax.ShapeDtypeStruct((blocks, len(jax.tree.leaves(shape)), _THREADS), jnp.uint32)
    # The other semantics infer layouts, which takes many seconds.
    options = mosaic_gpu.CompilerParams(lowering_semantics=mosaic_gpu.LoweringSemantics.Lane)
    run = mosaic_gpu.kernel(
        kernel, out_type=result, grid=(blocks,), grid_names=("block",), compiler_params=options
    )
    return run(values).reshape(rows, segments, -1, _THREADS)


def count_rows(
    values: Float[Array, "*rows n"], encode: Encoder
) -> tuple[Int[Array, "*rows bits"], UInt[Array, " *rows"]]:
    """Per row, the count of each bit and the largest key."""
    *rows, n = values.shape
    words = len(jax.eval_shape(encode, values)[0])
    found = _add_segments(values.reshape(-1, n), encode)
    sums, keys = sums_and_maximum(lanes.in_bytes([found]), found)
    digits = lanes.unpacked([x[..., :-1] for x in sums]).reshape(*found.shape[:2], words, -1, 32)
    counts = digits << np.arange(digits.shape[-2], dtype=np.int32)[:, None]
    totals, largest = counts.sum((1, 3), dtype=jnp.int32), keys[..., -1].max(1)
    return totals.reshape(*rows, -1), largest.reshape(rows)
