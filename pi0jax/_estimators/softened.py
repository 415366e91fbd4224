"""Run any estimator on soft counts."""

from dataclasses import replace
from typing import Self

import equinox as eqx
from jaxtyping import Array, PyTree

from pi0jax._estimators.base import Estimator, Fit
from pi0jax._math.numerics import Level
from pi0jax._summary.diagnosis import without_chance_ties
from pi0jax._summary.learner import Learner
from pi0jax._summary.rule import Wrapping
from pi0jax._summary.sample import Needs, Sample
from pi0jax._summary.soft import Soft, soft_correction


class Softened(Wrapping, Estimator):
    """With `from_values` off, counts stay as they are and only choices are smoothed."""

    inner: Estimator
    soft: Soft
    from_values: bool = eqx.field(static=True)

    @property
    def needs(self) -> Needs:
        return self.inner.needs | Needs(values=self.from_values, gradient=self.from_values)

    def _softened(self, sample: Sample) -> Sample:
        sample = replace(sample, soft=self.soft)
        if self.from_values:
            assert sample.values is not None
            binnings = Needs(self.inner.needs.bins).finest()  # a cut is counted from the values
            counts = (
                sample.counts(b) + soft_correction(sample.values, b, self.soft) for b in binnings
            )
            sample = replace(sample, histograms=tuple(counts), binnings=binnings)
        return sample

    def __call__(self, sample: Sample, level: Level) -> Fit:
        return self.inner(self._softened(sample), level)


class SoftenedLearner(Softened, Learner):
    """Learns from soft counts too, so that gradients pass from one data set to the others."""

    @property
    def _learner(self) -> Learner:
        assert isinstance(self.inner, Learner)
        return self.inner

    @property
    def is_taught(self) -> bool:
        return self._learner.is_taught

    def _softened(self, sample: Sample) -> Sample:
        # In a batch, some data set is always at a guard, and would pass that noise on to all.
        return super()._softened(without_chance_ties(sample))

    def rank(self, sample: Sample) -> Array:
        return self._learner.rank(without_chance_ties(sample))

    def note(self, sample: Sample) -> PyTree:
        return self._learner.note(self._softened(sample))

    def learn(self, notes: PyTree, seated: Array) -> PyTree:
        return self._learner.learn(notes, seated)

    def taught(self, learned: PyTree) -> Self:
        return eqx.tree_at(lambda own: own.inner, self, self._learner.taught(learned))


def softened(estimator: Estimator, differentiable: bool | Soft, *, from_values: bool) -> Estimator:
    """The estimator that the `differentiable` argument asks for."""
    if not isinstance(differentiable, Soft) and not differentiable:
        return estimator
    if not estimator.smooth:
        raise ValueError(
            f"this {type(estimator).__name__} is a step function of the data and has no smooth form"
        )
    soft = differentiable if isinstance(differentiable, Soft) else Soft()
    kind = SoftenedLearner if isinstance(estimator, Learner) else Softened
    return kind(estimator, soft, from_values)
