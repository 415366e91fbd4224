"""Estimators as rules for the engine: clipped, and flagged."""

import operator
from functools import reduce
from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from pi0jax._estimators.base import Estimator
from pi0jax._flags import FEW_VALUES_BELOW, Flag
from pi0jax._math.numerics import Confidence, is_traced, normal_multiplier
from pi0jax._nulls.declared import Null, StepUp
from pi0jax._summary.diagnosis import diagnose
from pi0jax._summary.rule import Rule, Wrapping
from pi0jax._summary.sample import Needs, Sample


class Answer(NamedTuple):
    """The fields of an `Estimate` that an estimator decides."""

    pi0: Float[Array, " *batch"]
    lower: Float[Array, " *batch"]
    upper: Float[Array, " *batch"]
    flags: Int[Array, " *batch"]
    details: Any
    null: Null
    step_up: StepUp | None
    inflation: Float[Array, " *batch"]


class Estimation(Wrapping, Rule):
    inner: Estimator
    confidence: Confidence

    @classmethod
    def at(cls, level: float, estimator: Estimator) -> Estimation:
        return cls(estimator, Confidence(level, normal_multiplier(level)))

    def __call__(self, sample: Sample) -> Answer:
        level = self.confidence if is_traced(self.confidence) else self.confidence.level
        fit, found = self.inner(sample, level), diagnose(sample)
        few = jnp.where(sample.n < FEW_VALUES_BELOW, int(Flag.FEW_VALUES), 0)
        pi0, lower, upper = (jnp.clip(x, 0, 1) for x in (fit.pi0, fit.lower, fit.upper))
        flags = (few | fit.flags | found.flags).astype(jnp.int32)
        return Answer(pi0, lower, upper, flags, fit.details, fit.null, fit.step_up, found.inflation)

    def flags(self, value: Answer) -> Int[Array, ""]:
        return value.flags


class Several(Rule):
    """Rules that share one pass over the data. Its value is a list of theirs."""

    members: tuple[Rule, ...]

    @property
    def needs(self) -> Needs:
        return reduce(operator.or_, (member.needs for member in self.members))

    @property
    def workspace(self) -> int:
        return sum(member.workspace for member in self.members)

    def __call__(self, sample: Sample) -> list[Any]:
        return [member(sample) for member in self.members]
