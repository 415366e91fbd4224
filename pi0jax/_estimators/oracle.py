"""The efficient estimator for a flat set that is known."""

import itertools
from typing import Any

import equinox as eqx
import numpy as np

from pi0jax._estimators.base import Estimator, Fit
from pi0jax._estimators.storey import binomial_fit
from pi0jax._kernels.bins import Bins
from pi0jax._math.numerics import Level
from pi0jax._summary.sample import Needs, Sample


def _intervals(flat_set: Any) -> tuple[tuple[float, float], ...]:
    table = np.asarray(flat_set, float)
    if table.size == 0 or table.shape[-1:] != (2,):
        raise ValueError(f"flat_set must be (start, stop) or a list of those, got {flat_set!r}")
    return tuple(sorted((start, stop) for start, stop in table.reshape(-1, 2).tolist()))


class Oracle(Estimator):
    """The mean density on a known flat set, which attains the variance bound.

    Attributes:
        flat_set: an interval (start, stop), or a list of disjoint ones.
    """

    flat_set: tuple[tuple[float, float], ...] = eqx.field(static=True, converter=_intervals)

    def __check_init__(self) -> None:
        ends = [0, *itertools.chain(*self.flat_set), 1]
        in_order = all(a <= b for a, b in itertools.pairwise(ends))
        if not (in_order and all(start < stop for start, stop in self.flat_set)):
            raise ValueError(f"flat_set must be disjoint intervals in [0, 1], got {self.flat_set}")

    @property
    def needs(self) -> Needs:
        return Needs((Bins.cut_at(itertools.chain(*self.flat_set)),))

    def __call__(self, sample: Sample, level: Level) -> Fit:
        (bins,) = self.needs.bins
        flat = np.isin(bins.edges[:-1], [start for start, _ in self.flat_set])
        inside = sample.counts(bins)[np.flatnonzero(flat)].sum()
        return binomial_fit(inside, sample.n, float(bins.widths[flat].sum()), level)
