"""How far above 1 a p-value may be. This needs no JAX, so that file readers can ask too."""

import numpy as np

# Tails that are summed exceed 1 by up to 1e-9, or by a few units in the last place of a float32.
ULPS_ABOVE_ONE = {4: 16, 8: round(1e-9 * 2**52)}


def highest_valid(dtype: np.dtype) -> np.floating:
    """The largest value that still counts as 1."""
    return dtype.type(1 + ULPS_ABOVE_ONE[dtype.itemsize] * np.finfo(dtype).eps)
