from pathlib import Path

import jax
import numpy as np
from scipy.special import ndtr

from pi0jax._engine import compiled, small

ROOT = Path(__file__).parent.parent
GOLUB = ROOT / "examples" / "golub_welch.csv.gz"


def mixture(rng, shape, pi0=0.75, a=0.25):
    """Uniform nulls and Beta(a, 3) alternatives."""
    return np.where(rng.random(shape) < pi0, rng.random(shape), rng.beta(a, 3, shape))


def z_tests(rng, shape, pi0, mu=3.0):
    null = rng.random(shape) < pi0
    return 2 * ndtr(-np.abs(rng.normal(size=shape) + mu * ~null)), null


def forget_programs():
    compiled._slots.clear()
    small._prepared.cache_clear()


def storey(p, threshold=0.5):
    p = np.asarray(p, float)
    return min(1.0, np.mean(p[~np.isnan(p)] >= threshold) / (1 - threshold))


def assert_same(actual, expected, rtol=0.0):
    """Every array of two results agrees, exactly unless a tolerance is given."""
    for a, b in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(a, b, rtol=rtol, atol=rtol)


def entry(result, index):
    return jax.tree.map(lambda x: x[index], result)
