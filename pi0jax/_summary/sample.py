"""What an estimator may ask of one data set."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from pi0jax._kernels.bins import Bins
from pi0jax._kernels.profile import PROFILE_BINS
from pi0jax._math.linear import running_sum
from pi0jax._math.numerics import is_traced
from pi0jax._summary.soft import Soft, soft_count_from, without_gradient


@dataclass(frozen=True)
class Needs:
    """The summary that an estimator reads. Combine those of several with `|`.

    Attributes:
        bins: each set of bins that it passes to `Sample.counts`.
        values: whether it reads `Sample.values`, which rules out merging and streaming.
        sorted: whether those values must be in rising order, with missing ones last.
        gradient: whether gradients may flow back into those values.
        cuts: each threshold that it passes to `Sample.count_from`.
    """

    bins: tuple[Bins, ...] = ()
    values: bool = False
    sorted: bool = False
    gradient: bool = False
    cuts: tuple[float, ...] = ()

    def __or__(self, other: Needs) -> Needs:
        return Needs(
            tuple(dict.fromkeys(self.bins + other.bins)),
            self.values or other.values,
            self.sorted or other.sorted,
            self.gradient or other.gradient,
            tuple(dict.fromkeys(self.cuts + other.cuts)),
        )

    @property
    def all_bins(self) -> tuple[Bins, ...]:
        """`bins`, and two bins for each cut."""
        return tuple(dict.fromkeys((*self.bins, *(Bins.cut_at([cut]) for cut in self.cuts))))

    def finest(self, given: tuple[Bins, ...] = ()) -> tuple[Bins, ...]:
        """The bins that neither the others nor those `given` add up to."""
        kept = list(given)
        for bins in sorted(self.all_bins, key=len, reverse=True):
            if not any(finer.refines(bins) for finer in kept):
                kept.append(bins)
        return tuple(kept[len(given) :])

    @property
    def extra_bins(self) -> tuple[Bins, ...]:
        """The bins that must be counted beside those that every pass counts."""
        return _beyond_the_profile(self)


@lru_cache(maxsize=256)
def _beyond_the_profile(needs: Needs) -> tuple[Bins, ...]:
    return needs.finest((PROFILE_BINS,))


class Marks(eqx.Module):
    """What the values show and their counts do not.

    Attributes:
        largest: the largest p-value.
        zeros, ones: how many are exactly 0, and exactly 1.
        multiplicity: how many values equal a typical one; about 1 without ties.
    """

    largest: Float[Array, ""]
    zeros: Float[Array, ""]
    ones: Float[Array, ""]
    multiplicity: Float[Array, ""]


class Sample(eqx.Module):
    """One data set as an estimator sees it. Counts are floats, so that their squares cannot wrap.

    Attributes:
        n: how many p-values are not missing.
        marks: None if only counts were given.
        values: the p-values, with NaN for missing ones, if `Needs.values` asks for them.
        soft: how to smooth hard steps, if the estimate is to be differentiable.
        cuts: thresholds that are arguments of compiled code, each with the count from there up.
    """

    n: Float[Array, ""]
    histograms: tuple[Float[Array, " bins"], ...]
    binnings: tuple[Bins, ...] = eqx.field(static=True)
    marks: Marks | None = None
    values: Float[Array, " length"] | None = None
    soft: Soft | None = None
    cuts: tuple[tuple[Float[Array, ""], Float[Array, ""]], ...] = ()

    @classmethod
    def from_counts(cls, counts: Float[Array, " bins"], bins: Bins) -> Sample:
        return cls(counts.sum(), (counts,), (bins,))

    def counts(self, bins: Bins) -> Float[Array, " bins"]:
        """The number of p-values in each bin. `bins` must be among the estimator's needs."""
        # Counts made by the user cannot tell us on which side their edges were closed.
        fits = Bins.nearly_refines if self.marks is None else Bins.refines
        for fine, counts in zip(self.binnings, self.histograms, strict=True):
            if fits(fine, bins):
                return fine.coarsen(counts, bins)
        raise bins_not_held(bins)

    def profile(self) -> Float[Array, " cells"]:
        """Counts on `PROFILE_BINS`. Other bins are spread over them as if flat within each."""
        if self.marks is not None or self.binnings[0].nearly_refines(PROFILE_BINS):
            return self.counts(PROFILE_BINS)
        given, wanted = np.array(self.binnings[0].edges), np.array(PROFILE_BINS.edges)
        overlap = np.diff(np.clip(wanted, given[:-1, None], given[1:, None]), axis=1)
        return self.histograms[0] @ (overlap / np.diff(given)[:, None]).astype(self.n.dtype)

    def start_of_last_bin(self) -> Float[Array, ""]:
        """The last edge of `PROFILE_BINS` that the last bin with any values lies beyond."""
        edges = np.array(PROFILE_BINS.edges)
        starts = edges[np.searchsorted(edges, self.binnings[0].edges[:-1], "right") - 1]
        return jnp.where(self.histograms[0] > 0, starts.astype(self.n.dtype), 0).max()

    def count_from(self, threshold: Any) -> Float[Array, ""]:
        """The number of p-values at or above `threshold`. See `needs_threshold`."""
        if self.values is None:
            if is_traced(threshold):
                return self._count_from_nearest_edge(threshold)
            return self.counts(Bins.cut_at([threshold]))[-1]
        threshold = jnp.asarray(threshold, self.values.dtype)
        if self.soft is not None:
            return soft_count_from(self.values, threshold, self.soft)
        return (self.values >= without_gradient(threshold)).sum().astype(self.n.dtype)

    def _count_from_nearest_edge(self, threshold: Array) -> Float[Array, ""]:
        """For a threshold that was known before compiling, and so is an edge of some bins."""
        starts, tails = [at[None] for at, _ in self.cuts], [count[None] for _, count in self.cuts]
        for bins, counts in zip(self.binnings, self.histograms, strict=True):
            if bins.closed == "left":
                starts.append(jnp.array(bins.edges[:-1], counts.dtype))
                tails.append(running_sum(counts, reverse=True))
        distance = jnp.abs(jnp.concatenate(starts) - threshold)
        return jnp.where(distance == distance.min(), jnp.concatenate(tails), 0).max()


def bins_not_held(bins: Bins) -> ValueError:
    return ValueError(
        f"the method asks for counts on {len(bins)} bins that this summary does not hold; "
        "summarize with the same method, and list the bins in the method's `needs`"
    )


def needs_threshold(threshold: Any) -> Needs:
    """What `Sample.count_from` needs. A traced threshold cannot be an edge of fixed bins."""
    return Needs(values=True) if is_traced(threshold) else Needs(cuts=(float(threshold),))
