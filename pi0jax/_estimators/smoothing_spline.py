"""The smoothing spline of the π(λ) curve, as a linear map.

To give qvalue's numbers to six digits, this follows the conventions of R's `smooth.spline`:
its choice of knots, its scale for the penalty, and the point at which its search for the
degrees of freedom stops.
"""

import math
from collections.abc import Callable
from functools import lru_cache

import numpy as np

from pi0jax._math.smoothing import splines

_THIRD = 0.333  # as R has it in the penalty's integral
_SEARCH_RANGE = (-1.5, 1.5)
_SEARCH_TOLERANCE = 1e-4
_GOLDEN = (3 - math.sqrt(5)) / 2


def _knots(x: np.ndarray) -> np.ndarray:
    if len(x) < 50:
        return x
    count = int(2 ** np.interp(len(x), [50, 200, 800, 3200], np.log2([50, 100, 140, 200])))
    return x[np.linspace(1, len(x), count).astype(int) - 1]


def _roughness(knots: np.ndarray) -> np.ndarray:
    """The integrals of the products of the splines' second derivatives, which are linear."""
    bends = splines.basis(knots, knots, derivative=2)
    start = bends[:-1]
    change = np.diff(bends, axis=0)
    width = np.diff(knots)[:, None]
    mixed = (start * width).T @ change
    return (start * width).T @ start + (mixed + mixed.T) / 2 + _THIRD * (change * width).T @ change


def _last_point_tried(loss: Callable[[float], float]) -> float:
    """Brent's (1973) search by golden sections and parabolas."""
    low, high = _SEARCH_RANGE
    tried = low + _GOLDEN * (high - low)
    best = second = third = (tried, loss(tried))
    step = earlier_step = 0.0
    while True:
        x, middle = best[0], (low + high) / 2
        least = _SEARCH_TOLERANCE / 3 + 2e-8 * abs(x)
        if abs(x - middle) <= 2 * least - (high - low) / 2:
            return tried
        a = (x - second[0]) * (best[1] - third[1])
        b = (x - third[0]) * (best[1] - second[1])
        vertex = ((x - second[0]) * a - (x - third[0]) * b) / (2 * (b - a)) if a != b else math.inf
        shrinks = least < abs(earlier_step) and abs(vertex) < abs(earlier_step) / 2
        if shrinks and low < x + vertex < high:
            earlier_step, step = step, vertex
            if min(x + step - low, high - x - step) < 2 * least:
                step = math.copysign(least, middle - x)
        else:
            earlier_step = (low if x >= middle else high) - x
            step = _GOLDEN * earlier_step
        tried = x + math.copysign(max(abs(step), least), step)
        new = (tried, loss(tried))
        if new[1] <= best[1]:
            low, high = (x, high) if tried >= x else (low, x)
            best, second, third = new, best, second
        else:
            low, high = (tried, high) if tried < x else (low, tried)
            if new[1] <= second[1] or second[0] == x:
                second, third = new, second
            elif new[1] <= third[1] or third[0] in (x, second[0]):
                third = new


@lru_cache(maxsize=32)
def smoother_matrix(points: tuple[float, ...], df: float) -> np.ndarray:
    """Maps values at the points to the spline's values there. Its trace is about `df`."""
    x = (np.array(points) - points[0]) / (points[-1] - points[0])
    knots = _knots(x)
    design, roughness = splines.basis(x, knots), _roughness(knots)
    gram = design.T @ design
    scale = np.diag(gram)[2:-3].sum() / np.diag(roughness)[2:-3].sum()

    def matrix(smoothness: float) -> np.ndarray:
        penalty = scale * 256 ** (3 * smoothness - 1)
        return design @ np.linalg.solve(gram + penalty * roughness, design.T)

    return matrix(_last_point_tried(lambda s: 3 + (df - np.trace(matrix(s))) ** 2))
