"""Cubic B-splines."""

from typing import Any

import numpy as np

DEGREE = 3


def clamped(knots: np.ndarray) -> np.ndarray:
    """Repeat the end knots, as a cubic basis on their interval needs."""
    return np.pad(knots, DEGREE, mode="edge")


def _reciprocal(gaps: np.ndarray) -> np.ndarray:
    return np.divide(1, gaps, out=np.zeros_like(gaps), where=gaps > 0)


def basis(x: np.ndarray, knots: np.ndarray, derivative: int = 0) -> np.ndarray:
    """The cubic B-splines on `clamped(knots)` at x, one per column, by Cox and de Boor's rule."""
    t, column = clamped(knots), x[:, None]
    interval = np.clip(np.searchsorted(t, x, "right") - 1, DEGREE, len(t) - DEGREE - 2)
    values: Any = (interval[:, None] == np.arange(len(t) - 1)).astype(float)
    for degree in range(1, DEGREE + 1):
        scaled = values * _reciprocal(t[degree:] - t[:-degree])
        if degree > DEGREE - derivative:
            values = degree * (scaled[:, :-1] - scaled[:, 1:])
        else:
            rising, falling = column - t[: -degree - 1], t[degree + 1 :] - column
            values = rising * scaled[:, :-1] + falling * scaled[:, 1:]
    return values
