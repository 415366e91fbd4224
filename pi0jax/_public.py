"""The names of the top-level namespace."""

from pi0jax._api.bounds import block_bootstrap, upper_bound
from pi0jax._api.compare import Comparison, compare
from pi0jax._engine.validation import InvalidPValueError
from pi0jax._api.estimate import (
    estimate,
    estimate_counts,
    estimate_groups,
    estimate_summary,
    summarize,
)
from pi0jax._estimators.auto import Auto
from pi0jax._estimators.base import Estimator, Fit
from pi0jax._estimators.beta_uniform import BetaUniform
from pi0jax._estimators.celisse_robin import CelisseRobin
from pi0jax._estimators.convex import Convex
from pi0jax._estimators.curve import Bootstrap, RightBoundary, Smoother
from pi0jax._estimators.histogram import Histogram
from pi0jax._estimators.names import METHODS
from pi0jax._estimators.one_step import OneStep
from pi0jax._estimators.oracle import Oracle
from pi0jax._estimators.ordered import Grenander, LfdrMean, LowestSlope, Mean, TwoStage
from pi0jax._estimators.storey import Neuvial, Storey
from pi0jax._fdr.empirical import empirical_pvalues
from pi0jax._fdr.local import local_fdr
from pi0jax._fdr.qvalues import qvalues
from pi0jax._flags import Flag
from pi0jax._api.replicate import Replication, replicate
from pi0jax._api.result import Estimate
from pi0jax._api.risk_table import RiskTable, risk_table
from pi0jax._kernels.bins import Bins
from pi0jax._summary.sample import Needs, Sample
from pi0jax._summary.soft import Soft
from pi0jax._summary.summary import Summary

__all__ = [
    "METHODS",
    "Auto",
    "BetaUniform",
    "Bins",
    "Bootstrap",
    "CelisseRobin",
    "Comparison",
    "Convex",
    "Estimate",
    "Estimator",
    "Fit",
    "Flag",
    "Grenander",
    "Histogram",
    "InvalidPValueError",
    "LfdrMean",
    "LowestSlope",
    "Mean",
    "Needs",
    "Neuvial",
    "OneStep",
    "Oracle",
    "Replication",
    "RightBoundary",
    "RiskTable",
    "Sample",
    "Smoother",
    "Soft",
    "Storey",
    "Summary",
    "TwoStage",
    "block_bootstrap",
    "compare",
    "empirical_pvalues",
    "estimate",
    "estimate_counts",
    "estimate_groups",
    "estimate_summary",
    "local_fdr",
    "qvalues",
    "replicate",
    "risk_table",
    "summarize",
    "upper_bound",
]
