"""limma's histogram method."""

import equinox as eqx
import numpy as np

from pi0jax._estimators.base import Estimator, Fit
from pi0jax._kernels.bins import Bins
from pi0jax._math.linear import running_sum
from pi0jax._math.numerics import Level, first_true, ratio
from pi0jax._math.options import check_option
from pi0jax._summary.sample import Needs, Sample


class Histogram(Estimator):
    """The mean height from the first bin that is no higher than that mean (Nettleton et al., 2006).

    The bins are closed on the right, as in limma.
    """

    bins: int = eqx.field(default=20, static=True)

    def __check_init__(self) -> None:
        check_option("bins", self.bins, range(1, 4097).__contains__, "from 1 to 4096")

    @property
    def needs(self) -> Needs:
        return Needs((Bins.regular(self.bins, "right"),))

    def __call__(self, sample: Sample, level: Level) -> Fit:
        counts = sample.counts(self.needs.bins[0])
        tails = running_sum(counts, reverse=True)
        remaining = np.arange(self.bins, 0, -1).astype(counts.dtype)
        index = first_true(tails >= counts * remaining)
        return Fit(ratio((tails / remaining)[index] * self.bins, sample.n))
