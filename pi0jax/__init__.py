"""Estimate π0, the share of true null hypotheses, for many sets of p-values at once."""

# Each name loads on first use, so that a call imports only what it needs.
lazy from pi0jax import density as density
lazy from pi0jax import plot as plot
lazy from pi0jax import simulate as simulate
lazy from pi0jax import theory as theory
lazy from pi0jax._api.bounds import block_bootstrap, upper_bound
lazy from pi0jax._api.compare import Comparison, compare
lazy from pi0jax._api.counts import estimate_counts, estimate_summary, summarize
lazy from pi0jax._api.discoveries import soft_discoveries
lazy from pi0jax._api.empirical import empirical_pvalues
lazy from pi0jax._api.estimate import estimate, estimate_groups
lazy from pi0jax._api.nulls import NormalNull
lazy from pi0jax._api.pooling import pool
lazy from pi0jax._api.rates import local_fdr, local_pi0, qvalues
lazy from pi0jax._api.replicate import Replication, replicate
lazy from pi0jax._api.result import Estimate
lazy from pi0jax._api.risk_table import RiskTable, risk_table
lazy from pi0jax._engine.validation import InvalidPValueError
lazy from pi0jax._estimators.auto import Auto
lazy from pi0jax._estimators.base import Estimator, Fit
lazy from pi0jax._estimators.beta_uniform import BetaUniform
lazy from pi0jax._estimators.celisse_robin import CelisseRobin
lazy from pi0jax._estimators.convex import Convex
lazy from pi0jax._estimators.curve import Bootstrap, RightBoundary, Smoother
lazy from pi0jax._estimators.histogram import Histogram
lazy from pi0jax._estimators.names import METHODS
lazy from pi0jax._estimators.one_step import OneStep
lazy from pi0jax._estimators.oracle import Oracle
lazy from pi0jax._estimators.ordered import Grenander, LfdrMean, LowestSlope, Mean, TwoStage
lazy from pi0jax._estimators.pooled import Pooled
lazy from pi0jax._estimators.storey import Neuvial, Storey
lazy from pi0jax._flags import Flag
lazy from pi0jax._kernels.bins import Bins
lazy from pi0jax._summary.sample import Needs, Sample
lazy from pi0jax._summary.soft import Soft
lazy from pi0jax._summary.summary import Summary

__version__ = "0.2.0"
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
    "NormalNull",
    "OneStep",
    "Oracle",
    "Pooled",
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
    "local_pi0",
    "pool",
    "qvalues",
    "replicate",
    "risk_table",
    "soft_discoveries",
    "summarize",
    "upper_bound",
]
