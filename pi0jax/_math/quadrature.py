"""Gauss–Legendre rules on [0, 1]."""

from functools import cache

import numpy as np


def panel_rule(edges: np.ndarray, order: int) -> tuple[np.ndarray, np.ndarray]:
    """Nodes and weights, one row per panel between consecutive edges."""
    nodes, weights = np.polynomial.legendre.leggauss(order)
    half = np.diff(edges)[:, None] / 2
    return edges[:-1, None] + half * (1 + nodes), half * weights


@cache
def graded_rule(dtype: np.dtype) -> tuple[np.ndarray, np.ndarray]:
    """Fine enough for a jump, with panels that shrink toward both ends for a pole there."""
    info, depth = np.finfo(dtype), 14
    near_zero = 2.0 ** -np.arange(depth - 4, -info.minexp / 2, 0.5)
    near_one = 1 - 2.0 ** -np.arange(depth, info.nmant - 3)
    edges = np.unique(np.concatenate([np.linspace(0, 1, 2**depth + 1), near_zero, near_one]))
    nodes, weights = panel_rule(edges, 3)
    return nodes.ravel().astype(dtype), weights.ravel().astype(dtype)
