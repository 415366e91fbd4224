"""Several estimators as one, so that they share a pass over the data."""

import operator
from functools import reduce

import jax.numpy as jnp

from pi0jax._engine.finish import answer
from pi0jax._estimators.base import Estimator, Fit
from pi0jax._summary.sample import Needs, Sample


class Together(Estimator):
    """Its details are the finished answers of its members."""

    members: tuple[Estimator, ...]

    @property
    def needs(self) -> Needs:
        return reduce(operator.or_, (member.needs for member in self.members))

    @property
    def workspace(self) -> int:
        return sum(member.workspace for member in self.members)

    def __call__(self, sample: Sample, level: float) -> Fit:
        answers = [answer(m, level, sample, sample.n, jnp.asarray(False)) for m in self.members]
        return Fit(answers[0].pi0, details=answers)
