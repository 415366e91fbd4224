"""What every estimator has in common."""

import abc
from typing import Any

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from pi0jax._math.numerics import Level
from pi0jax._nulls.declared import Null, StepUp
from pi0jax._summary.rule import Reader
from pi0jax._summary.sample import Sample


class Fit(eqx.Module):
    """An estimator's answer for one data set. The engine clips it to [0, 1] and adds flags.

    Attributes:
        lower, upper: NaN where the method has no valid interval.
        flags: bits of `Flag` that only this method can see.
        details: any pytree of arrays.
        null: the null that the estimate assumes; by default uniform.
        step_up: how q-values use the estimate; by default by the plain formula.
    """

    pi0: Float[Array, ""]
    lower: Float[Array, ""] | float = jnp.nan
    upper: Float[Array, ""] | float = jnp.nan
    flags: Int[Array, ""] | int = 0
    details: Any = None
    null: Null = Null()
    step_up: StepUp | None = None


class Estimator(Reader):
    """A rule that turns the summary of one data set into an estimate of π0."""

    @abc.abstractmethod
    def __call__(self, sample: Sample, level: Level) -> Fit:
        """Estimate π0, with an interval of confidence `level`. Must not raise on any data."""

    @property
    def smooth(self) -> bool:
        """Whether soft counts give it a useful gradient."""
        return True

    def for_counts(self, bins: int) -> Estimator:
        """The estimator to run on this many equal bins. Override to adapt to what is given."""
        return self
