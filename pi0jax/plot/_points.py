"""One data set's values, and which of them to draw."""

from typing import Any

import numpy as np

from pi0jax._inputs.arrays import as_array

_MOST_POINTS = 2000


def as_vector(p: Any) -> np.ndarray:
    values = np.asarray(as_array(p), float)
    if values.ndim != 1:
        raise ValueError(f"this plot shows one data set, got shape {values.shape}; see `overview`")
    if np.isnan(values).all():
        raise ValueError("there are no p-values to plot")
    return values


def rising(p: np.ndarray) -> np.ndarray:
    return np.sort(p[~np.isnan(p)])


def thinned(count: int) -> np.ndarray:
    """Indices that keep every point near 0, and enough of the rest to draw a line."""
    spaced = (np.geomspace(1, count, _MOST_POINTS // 2), np.linspace(1, count, _MOST_POINTS // 2))
    return np.unique(np.rint(np.concatenate(spaced)).astype(int)) - 1
