"""Models of p-values, and sweeps of estimators over them."""

from pi0jax.simulate._composite import BlockCorrelated, FromCDF, FromSampler, Mixture
from pi0jax.simulate._config import read_config
from pi0jax.simulate._families import PAPER, Beta, LaplaceShift, NormalShift, Ramp
from pi0jax.simulate._model import Model
from pi0jax.simulate._paper import reproduce
from pi0jax.simulate._result import Sweep
from pi0jax.simulate._store import load
from pi0jax.simulate._studies import (
    AlleleCounts,
    Enrichment,
    ExactBinomial,
    FilteredOnEffect,
    Reported,
    ShuffledLabels,
    Study,
)
from pi0jax.simulate._sweep import sweep
from pi0jax.simulate._t_test import TTest

__all__ = [
    "PAPER",
    "AlleleCounts",
    "Beta",
    "BlockCorrelated",
    "Enrichment",
    "ExactBinomial",
    "FilteredOnEffect",
    "FromCDF",
    "FromSampler",
    "LaplaceShift",
    "Mixture",
    "Model",
    "NormalShift",
    "Ramp",
    "Reported",
    "ShuffledLabels",
    "Study",
    "Sweep",
    "TTest",
    "load",
    "read_config",
    "reproduce",
    "sweep",
]
