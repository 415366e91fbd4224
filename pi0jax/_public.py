"""The names of the top-level namespace."""

from pi0jax._driver.validation import InvalidPValueError
from pi0jax._estimate import (
    estimate,
    estimate_counts,
    estimate_groups,
    estimate_summary,
    summarize,
)
from pi0jax._estimators.base import Estimator, Fit
from pi0jax._estimators.celisse_robin import CelisseRobin
from pi0jax._estimators.names import METHODS
from pi0jax._estimators.storey import Storey
from pi0jax._flags import Flag
from pi0jax._result import Estimate
from pi0jax._risk_table import RiskTable, risk_table
from pi0jax._summary.bins import Bins
from pi0jax._summary.sample import Needs, Sample
from pi0jax._summary.summary import Summary
from pi0jax._estimators.one_step import OneStep
from pi0jax._estimators.oracle import Oracle
from pi0jax._summary.soft import Soft
from pi0jax._estimators.auto import Auto
from pi0jax._estimators.beta_uniform import BetaUniform
from pi0jax._estimators.convex import Convex
from pi0jax._estimators.curve import Bootstrap, RightBoundary, Smoother
from pi0jax._estimators.histogram import Histogram
from pi0jax._estimators.ordered import Grenander, LfdrMean, LowestSlope, Mean, TwoStage
from pi0jax._estimators.storey import Neuvial
from pi0jax._compare import compare, Comparison
from pi0jax._fdr.qvalues import qvalues
from pi0jax._fdr.local import local_fdr
from pi0jax._fdr.empirical import empirical_pvalues

__all__ = [
    "METHODS",
    "Bins",
    "CelisseRobin",
    "Estimate",
    "Estimator",
    "Fit",
    "Flag",
    "InvalidPValueError",
    "Needs",
    "RiskTable",
    "Sample",
    "Storey",
    "Summary",
    "estimate",
    "estimate_counts",
    "estimate_groups",
    "estimate_summary",
    "risk_table",
    "summarize",
    "OneStep",
    "Oracle",
    "Soft",
    "Auto",
    "BetaUniform",
    "Convex",
    "Bootstrap",
    "RightBoundary",
    "Smoother",
    "Histogram",
    "Grenander",
    "LfdrMean",
    "LowestSlope",
    "Mean",
    "TwoStage",
    "Neuvial",
    "compare",
    "Comparison",
    "qvalues",
    "local_fdr",
    "empirical_pvalues",
]
