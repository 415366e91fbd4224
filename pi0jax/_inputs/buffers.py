"""Host memory that XLA can read where it lies."""

import math

import numpy as np

_ALIGNMENT = 64  # bytes; XLA copies a NumPy buffer that does not start on such a boundary

WINDOW = 2**20
"""The counting kernel is compiled for this many values, and told which of them to count."""

BLOCK_VALUES = WINDOW - 512  # leaves room to align the start, and for the last segment


def _address(array: np.ndarray) -> int:
    return array.__array_interface__["data"][0]


def aligned_empty(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    raw = np.empty(math.prod(shape) * dtype.itemsize + _ALIGNMENT, np.uint8)
    return np.ndarray(shape, dtype, raw, -_address(raw) % _ALIGNMENT)


def empty_block(length: int, dtype: np.dtype) -> np.ndarray:
    """Room for a block that `window_around` need not copy. Pages never written cost nothing."""
    return aligned_empty((WINDOW,), dtype)[:length]


def window_around(block: np.ndarray, overrun: int) -> tuple[np.ndarray, int]:
    """An aligned window that holds the block and `overrun` more values, and the block's offset.

    It is a view of the array that the block was cut from, if that reaches far enough.
    """
    whole, size = block.base, block.itemsize
    if isinstance(whole, np.ndarray) and whole.flags.forc and block.flags.c_contiguous:
        base, first = _address(whole), _address(block)
        start = min(first, base + whole.nbytes - WINDOW * size) // _ALIGNMENT * _ALIGNMENT
        offset, misplaced = divmod(first - start, size)
        if start >= base and not misplaced and offset + len(block) + overrun <= WINDOW:
            return np.ndarray(WINDOW, block.dtype, whole.ravel("K"), start - base), offset
    window = empty_block(WINDOW, block.dtype)
    window[: len(block)] = block
    return window, 0
