"""Run any estimator on soft counts."""

from dataclasses import replace

import equinox as eqx

from pi0jax._estimators.base import Estimator, Fit
from pi0jax._math.numerics import Level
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

    def __call__(self, sample: Sample, level: Level) -> Fit:
        sample = replace(sample, soft=self.soft)
        if self.from_values:
            assert sample.values is not None
            binnings = Needs(self.inner.needs.bins).finest()  # a cut is counted from the values
            counts = (
                sample.counts(b) + soft_correction(sample.values, b, self.soft) for b in binnings
            )
            sample = replace(sample, histograms=tuple(counts), binnings=binnings)
        return self.inner(sample, level)


def softened(estimator: Estimator, differentiable: bool | Soft, *, from_values: bool) -> Estimator:
    """The estimator that the `differentiable` argument asks for."""
    if not isinstance(differentiable, Soft) and not differentiable:
        return estimator
    if not estimator.smooth:
        raise ValueError(
            f"this {type(estimator).__name__} is a step function of the data and has no smooth form"
        )
    soft = differentiable if isinstance(differentiable, Soft) else Soft()
    return Softened(estimator, soft, from_values)
