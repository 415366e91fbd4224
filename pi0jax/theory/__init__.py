"""Efficiency theory for the mixture g = θ + (1 − θ) f (Nguyen and Matias, §2.1).

`f` is the density of the alternatives' p-values, as a JAX function of an array. Where f does not
reach 0, the estimand is π0 = inf g, and scores refer to it.
"""

from pi0jax.theory._checks import ScoreCheck, check_score
from pi0jax.theory._empirical import Influence, empirical_influence, estimate_score
from pi0jax.theory._scores import (
    Identified,
    efficient_score,
    identify,
    influence_function,
    information,
    ordinary_score,
    variance_bound,
)

__all__ = [
    "Identified",
    "Influence",
    "ScoreCheck",
    "check_score",
    "efficient_score",
    "empirical_influence",
    "estimate_score",
    "identify",
    "influence_function",
    "information",
    "ordinary_score",
    "variance_bound",
]
