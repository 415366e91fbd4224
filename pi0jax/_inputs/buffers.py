"""Host memory that XLA can read where it lies."""

import math

import numpy as np

_ALIGNMENT = 64  # bytes; XLA copies a NumPy buffer that does not start on such a boundary

WINDOW, LARGE_WINDOW = 2**20, 2**22
"""The counting kernel is compiled for this many values, and told which of them to count.

The large one spares calls, where the values are many and need no copying.
"""

MARGIN = 512  # of a window: room to align the start of a block, and for its last segment


def _address(array: np.ndarray) -> int:
    return array.__array_interface__["data"][0]


def aligned_empty(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    raw = np.empty(math.prod(shape) * dtype.itemsize + _ALIGNMENT, np.uint8)
    return np.ndarray(shape, dtype, raw, -_address(raw) % _ALIGNMENT)


def empty_block(length: int, dtype: np.dtype) -> np.ndarray:
    """Room for a block that `window_around` need not copy. Pages never written cost nothing."""
    return aligned_empty((WINDOW,), dtype)[:length]


def window_around(block: np.ndarray, length: int, overrun: int) -> tuple[np.ndarray, int]:
    """An aligned window that holds the block and `overrun` more values, and the block's offset.

    It is a view of the array that the block was cut from, if that reaches far enough.
    """
    whole, size = block.base, block.itemsize
    if isinstance(whole, np.ndarray) and whole.flags.forc and block.flags.c_contiguous:
        base, first = _address(whole), _address(block)
        start = min(first, base + whole.nbytes - length * size) // _ALIGNMENT * _ALIGNMENT
        offset, misplaced = divmod(first - start, size)
        if start >= base and not misplaced and offset + len(block) + overrun <= length:
            return np.ndarray(length, block.dtype, whole.ravel("K"), start - base), offset
    window = aligned_empty((length,), block.dtype)
    window[: len(block)] = block
    return window, 0
