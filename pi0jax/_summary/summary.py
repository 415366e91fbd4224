"""The mergeable result of a pass over p-values."""

from collections.abc import Hashable
from dataclasses import replace
from typing import Any, Literal

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from pi0jax._kernels import profile
from pi0jax._kernels.bins import Binning, Bins, Cut
from pi0jax._math.numerics import is_traced, namespace
from pi0jax._summary.sample import Marks, Sample


class Summary(eqx.Module):
    """All that count-based methods need of some data sets. Summaries of chunks add up with `+`.

    Made by `pi0jax.summarize` and read by `pi0jax.estimate_summary`.
    """

    counters: Int[Array | np.ndarray, "*rows counters"]  # the profile's, then each of extra_bins
    largest: Float[Array | np.ndarray, " *rows"]  # infinite after a value outside [0, 1]
    extra_bins: tuple[Bins, ...] = eqx.field(static=True)
    labels: tuple[Hashable, ...] | None = eqx.field(static=True, default=None)
    axes: Any = eqx.field(static=True, default=None)  # as in `Estimate`
    # The mean and sd of a known null, or whether the scores for an empirical one have signs.
    null: tuple[float, float] | Literal["signed", "unsigned"] | None = eqx.field(
        static=True, default=None
    )

    @property
    def n(self) -> Int[Array, " *rows"]:
        """How many p-values are not missing."""
        return profile.total(self.counters)  # type: ignore[arg-type]

    def __add__(self, other: Summary) -> Summary:
        """The summary of both chunks together. Labelled data sets are matched by label."""
        if not isinstance(other, Summary):
            return NotImplemented
        if self.null != other.null:
            raise ValueError("cannot add summaries that were made for different nulls")
        if self.extra_bins != other.extra_bins:
            raise ValueError("cannot add summaries that were made for different methods")
        if (self.labels is None) != (other.labels is None):
            raise ValueError("cannot add a summary with labels to one without")
        if self.axes != other.axes:
            raise ValueError("cannot add summaries of xarrays with different coordinates")
        if self.labels != other.labels:
            labels = tuple(dict.fromkeys((*(self.labels or ()), *(other.labels or ()))))
            return self._spread_over(labels) + other._spread_over(labels)
        if self.largest.shape != other.largest.shape:
            raise ValueError(
                f"cannot add summaries of shapes {self.largest.shape} and {other.largest.shape}"
            )
        xp = namespace(self.largest, other.largest)
        largest = xp.maximum(self.largest, other.largest)
        first = self.counters
        second = other.counters
        if is_traced((first, second)):
            # The counters' type cannot grow here, so a data set that outgrows it becomes invalid.
            largest = xp.where(self.n + other.n < 0, np.inf, largest)
        elif (
            xp is not np
            and np.max(np.asarray(self.n, np.int64) + np.asarray(other.n), initial=0) >= 2**31
        ):
            first, second = np.asarray(first, np.int64), np.asarray(second, np.int64)
        return replace(self, counters=first + second, largest=largest)

    def __radd__(self, other: int) -> Summary:
        return self if other == 0 else NotImplemented  # `sum` starts from 0

    def _spread_over(self, labels: tuple[Hashable, ...]) -> Summary:
        row_of = {label: row for row, label in enumerate(self.labels or ())}
        rows = np.array([row_of.get(label, len(row_of)) for label in labels], np.intp)

        def spread(x: Any) -> Any:
            xp = x.__array_namespace__()
            return xp.concatenate([x, xp.zeros((1, *x.shape[1:]), x.dtype)])[rows]

        return replace(jax.tree.map(spread, self), labels=labels)


def counter_count(extra_bins: tuple[Binning, ...]) -> int:
    """The length of a row of `Summary.counters`."""
    return profile.COUNTERS + sum(map(len, extra_bins))


def as_sample(
    counters: Int[Array, " counters"],
    largest: Float[Array, ""],
    extra_bins: tuple[Binning, ...],
    values: Float[Array, " length"] | None = None,
) -> Sample:
    """Unpack the summary of one data set."""
    dtype = largest.dtype
    common, *extra = jnp.split(counters, np.cumsum([profile.COUNTERS, *map(len, extra_bins)])[:-1])
    counted = [(bins, counts.astype(dtype)) for bins, counts in zip(extra_bins, extra, strict=True)]
    fixed = {bins: counts for bins, counts in counted if isinstance(bins, Bins)}
    return Sample(
        n=profile.total(common).astype(dtype),
        histograms=(profile.histogram(common).astype(dtype), *fixed.values()),
        binnings=(profile.PROFILE_BINS, *fixed),
        marks=Marks(
            largest,
            profile.exact_zeros(common).astype(dtype),
            profile.exact_ones(common).astype(dtype),
            profile.multiplicity(common, dtype),
        ),
        values=values,
        cuts=tuple(
            (b.thresholds(dtype)[0], counts[1]) for b, counts in counted if isinstance(b, Cut)
        ),
    )
