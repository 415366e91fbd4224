"""Plug-in density estimates (Bickel and Ritov, 2003).

They converge at the best rate, and their CDF, moments and quantiles are also as good as the
empirical ones. No estimate can be that for all bounded functions at once; docs/densities.md
says which each method covers.
"""

from pi0jax._math.smoothing.linear import Gaussian, Kernel, Series
from pi0jax._math.smoothing.logspline import LogSpline
from pi0jax._math.smoothing.methods import METHODS, Projected
from pi0jax.density._density import Density
from pi0jax.density._examples import biased_sample, cox_hazard, regression
from pi0jax.density._fit import fit
from pi0jax.density._joint import JointDensity, fit_joint
from pi0jax.density._project import (
    Projection,
    fourier,
    grid,
    half_spaces,
    intervals,
    moments,
    project,
    rectangles,
)

__all__ = [
    "METHODS",
    "Density",
    "Gaussian",
    "JointDensity",
    "Kernel",
    "LogSpline",
    "Projected",
    "Projection",
    "Series",
    "biased_sample",
    "cox_hazard",
    "fit",
    "fit_joint",
    "fourier",
    "grid",
    "half_spaces",
    "intervals",
    "moments",
    "project",
    "rectangles",
    "regression",
]
