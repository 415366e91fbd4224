"""The models that accuracy is judged on."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import ndtr, ndtri

from pi0jax.simulate import (
    PAPER,
    Beta,
    BlockCorrelated,
    FromCDF,
    Mixture,
    NormalShift,
    Ramp,
    TTest,
)

SIZES = (300, 2000, 10_000, 100_000)

# Their families, though not these parameters, are among those that `auto` was fitted on.
SUITE = {
    **PAPER,
    **{
        f"one-sided z {mu}": NormalShift(theta=theta, mu=mu, sides=1)
        for mu, theta in [(2, 0.8), (1, 0.7), (3, 0.5)]
    },
    **{
        f"two-sided z {mu}": NormalShift(theta=theta, mu=mu)
        for mu, theta in [(2, 0.8), (3, 0.95), (2.5, 0.2)]
    },
    "two-sided z 1 to 4": Mixture([NormalShift(mu=mu) for mu in (1, 2, 3, 4)], theta=0.5),
    **{
        f"effects N(0, {spread}²)": NormalShift(theta=theta, spread=spread)
        for spread, theta in [(2, 0.7), (3, 0.9)]
    },
    **{
        f"beta {a}, {b}": Beta(theta=theta, a=a, b=b)
        for a, b, theta in [(0.3, 1, 0.6), (0.5, 5, 0.75), (1, 20, 0.9)]
    },
}


def _z_tests_with_effects(effects):
    def cdf(p):
        z = -ndtri(p / 2)[..., None]
        return (ndtr(effects - z) + ndtr(-effects - z)).mean(-1)

    return cdf


def _chi_square_two(noncentrality):
    """Tests on two degrees of freedom: a Poisson mixture of gamma tails."""
    k = np.arange(60)
    weights = np.exp(-noncentrality / 2) * np.cumprod(np.append(1, noncentrality / 2 / k[1:]))
    return lambda p: jax.scipy.special.gammaincc(k + 1.0, -jnp.log(p)[..., None]) @ weights


_LEVELS = (np.arange(64) + 0.5) / 64

# No model of these families took part in the fit, though blends come close to the two steps.
HELD_OUT = {
    "t, 4 df": TTest(theta=0.7, mu=3, df=4),
    "t, 10 df": TTest(theta=0.85, mu=2.5, df=10),
    "one-sided t, 6 df": TTest(theta=0.6, mu=2, df=6, sides=1),
    "chi-square, 2 df": FromCDF(_chi_square_two(6.0), theta=0.75),
    "logistic shift": FromCDF(lambda p: 20 * p / (1 + 19 * p), theta=0.8),
    "exponential": FromCDF(lambda p: jnp.expm1(-8 * p) / np.expm1(-8), theta=0.7),
    "Laplace effects": FromCDF(_z_tests_with_effects(-2 * np.log(_LEVELS)), theta=0.6),
    "Cauchy effects": FromCDF(_z_tests_with_effects(np.tan(np.pi * _LEVELS / 2)), theta=0.5),
    "cosine": FromCDF(lambda p: p + jnp.sin(np.pi * p) / np.pi, theta=0.8),
    "two steps": Mixture([Ramp(s=1, end=0.05), Ramp(s=1, end=0.4)], theta=0.8),
}

NULL = {"global null": NormalShift(theta=1.0)}

CORRELATED = {
    f"blocks of {size}, ρ {rho}": BlockCorrelated(NormalShift(theta=0.8, mu=2.5), size, rho)
    for size, rho in [(20, 0.5), (50, 0.9)]
}
