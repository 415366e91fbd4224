"""The normal scores that the cells of a histogram of p-values stand for."""

from statistics import NormalDist

import numpy as np

_NORMAL = NormalDist()
_FARTHEST = 38.0  # stands for the score of p = 0, whose density is 0 in float64


def upper_scores(tails: np.ndarray) -> np.ndarray:
    """The z that a standard normal exceeds with each of these chances."""
    ends = {0.0: _FARTHEST, 1.0: -_FARTHEST}
    return np.array([ends[p] if p in ends else -_NORMAL.inv_cdf(p) for p in tails.tolist()])


def upper_tails(scores: np.ndarray) -> np.ndarray:
    """The chance that a standard normal exceeds each score."""
    return np.array([_NORMAL.cdf(-z) for z in scores.ravel().tolist()]).reshape(scores.shape)


def cell_moments(edges: np.ndarray, sides: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The means of z, z² and z⁴ in each cell under the standard null; of |z| if two-sided."""
    z = upper_scores(edges / sides)
    density, chance = np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi), np.diff(edges) / sides
    first = np.diff(density) / chance
    second = 1 + np.diff(z * density) / chance
    return first, second, 3 * second + np.diff(z**3 * density) / chance
