"""The height of the merged bin in the histogram of least leave-p-out risk."""

import operator
from collections.abc import Iterable
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from pi0jax._estimators.base import Estimator, Fit
from pi0jax._estimators.leave_p_out import Risks, leave_p_out_risks
from pi0jax._estimators.partitions import (
    MOST_TABLE_ENTRIES,
    Family,
    Partitions,
    list_partitions,
    table_entries,
)
from pi0jax._math.numerics import Level, first_true
from pi0jax._math.options import check_choice
from pi0jax._summary.sample import Needs, Sample

_HIGHEST_LEVEL = 16
_TIE_ULPS = 8


class ChosenPartition(NamedTuple):
    """Of `bins` equal bins, `start` to `stop − 1` are merged; p̂ is `held_out`."""

    bins: Int[Array, " *batch"]
    start: Int[Array, " *batch"]
    stop: Int[Array, " *batch"]
    held_out: Int[Array, " *batch"]
    risk: Float[Array, " *batch"]


def _rising_sizes(bins: Iterable[int] | int | None) -> tuple[int, ...] | None:
    if bins is None:
        return None
    return tuple(sorted(set(map(operator.index, bins if isinstance(bins, Iterable) else [bins]))))


class CelisseRobin(Estimator):
    """Leave-p-out histogram selection (Celisse and Robin, 2010; Nguyen and Matias, §2.2).

    Each candidate is a regular histogram with a run of bins merged into one. The estimate is the
    height of that bin in the candidate of least cross-validated risk. It has no valid interval.

    Attributes:
        min_level, max_level: candidates have 2**min_level to 2**max_level bins.
        family: "tail" merges the bins up to 1. "interval" merges any run, which suits U-shaped
            data but is unsafe otherwise: it takes any plateau for the null level, even the peak.
        bins: the numbers of bins to try, in place of the levels.
    """

    min_level: int = eqx.field(default=2, static=True, converter=operator.index)
    max_level: int = eqx.field(default=5, static=True, converter=operator.index)
    family: Family = eqx.field(default="tail", static=True)
    bins: tuple[int, ...] | None = eqx.field(default=None, static=True, converter=_rising_sizes)

    def __check_init__(self) -> None:
        check_choice("family", self.family, "tail", "interval")
        if not 0 <= self.min_level <= self.max_level <= _HIGHEST_LEVEL:
            raise ValueError(
                f"levels must satisfy 0 <= min_level <= max_level <= {_HIGHEST_LEVEL}, "
                f"got {self.min_level} and {self.max_level}"
            )
        if self.bins and not 1 <= self.bins[0] <= self.bins[-1] <= 2**_HIGHEST_LEVEL:
            raise ValueError(f"bins must be from 1 to {2**_HIGHEST_LEVEL}, got {self.bins}")
        if not self._sizes:
            raise ValueError(f"the {self.family} family needs at least {self._fewest_bins} bins")
        if table_entries(self._sizes, self.family) > MOST_TABLE_ENTRIES:
            raise ValueError(
                f"too many partitions: the risk table of one data set would pass "
                f"{MOST_TABLE_ENTRIES:,} entries; try fewer or smaller numbers of bins"
            )

    @property
    def _fewest_bins(self) -> int:
        return 3 if self.family == "tail" else 2

    @property
    def _sizes(self) -> tuple[int, ...]:
        dyadic = (2**level for level in range(self.min_level, self.max_level + 1))
        sizes = dyadic if self.bins is None else self.bins
        return tuple(size for size in sizes if size >= self._fewest_bins)

    @property
    def partitions(self) -> Partitions:
        return list_partitions(self._sizes, self.family)

    @property
    def needs(self) -> Needs:
        return Needs((self.partitions.cells,))

    @property
    def workspace(self) -> int:
        return 256 + 8 * table_entries(self._sizes, self.family)

    def risks(self, sample: Sample) -> Risks:
        counts = sample.counts(self.partitions.cells)
        return leave_p_out_risks(counts, self.partitions, whole_p=sample.soft is None)

    def __call__(self, sample: Sample, level: Level) -> Fit:
        risks, partitions = self.risks(sample), self.partitions
        # Merging all bins gives the same partition whatever their number, so only one competes.
        repeat = (partitions.stop - partitions.start == partitions.bins) & (partitions.grid > 0)
        excess = jnp.where(repeat, jnp.inf, risks.excess)
        # Equal risks reached by different sums differ in their last bits.
        tied = excess <= excess.min() * (1 + _TIE_ULPS * np.finfo(excess.dtype).eps)
        best = first_true(tied)
        table = np.stack([partitions.bins, partitions.start, partitions.stop], axis=1)
        bins, start, stop = jnp.asarray(table)[best]
        held_out, excess, height = risks.held_out[best], risks.excess[best], risks.height[best]
        if sample.soft is not None:
            gaps = sample.n * (risks.excess - jax.lax.stop_gradient(excess))
            height = jax.nn.softmax(-gaps / sample.soft.temperature, where=~repeat) @ risks.height
        details = ChosenPartition(bins, start, stop, held_out.astype(int), risks.common + excess)
        return Fit(height, details=details)
