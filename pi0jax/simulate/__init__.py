"""Models of p-values, and sweeps of estimators over them."""

from pi0jax.simulate._composite import FromCDF, FromSampler, Mixture
from pi0jax.simulate._config import read_config
from pi0jax.simulate._correlated import Autoregressive, BlockCorrelated, Factor
from pi0jax.simulate._covariate import Tests, WithCovariate
from pi0jax.simulate._families import PAPER, Beta, LaplaceShift, NormalShift, Ramp
from pi0jax.simulate._grid import Grid, grid
from pi0jax.simulate._methods import UsingCovariate
from pi0jax.simulate._model import Model
from pi0jax.simulate._paper import reproduce
from pi0jax.simulate._reported import Lattice, Miscalibrated, Reported
from pi0jax.simulate._result import Sweep
from pi0jax.simulate._store import load
from pi0jax.simulate._studies import (
    AlleleCounts,
    Enrichment,
    ExactBinomial,
    FilteredOnEffect,
    ShuffledLabels,
    Study,
)
from pi0jax.simulate._sweep import sweep
from pi0jax.simulate._t_test import TTest
from pi0jax.simulate._varying import Varying

__all__ = [
    "PAPER",
    "AlleleCounts",
    "Autoregressive",
    "Beta",
    "BlockCorrelated",
    "Enrichment",
    "ExactBinomial",
    "Factor",
    "FilteredOnEffect",
    "FromCDF",
    "FromSampler",
    "Grid",
    "LaplaceShift",
    "Lattice",
    "Miscalibrated",
    "Mixture",
    "Model",
    "NormalShift",
    "Ramp",
    "Reported",
    "ShuffledLabels",
    "Study",
    "Sweep",
    "TTest",
    "Tests",
    "UsingCovariate",
    "Varying",
    "WithCovariate",
    "grid",
    "load",
    "read_config",
    "reproduce",
    "sweep",
]
