"""Bins on [0, 1], and exact counting between arbitrary edges."""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Literal

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Float, Int

from pi0jax._math.linear import add_by_owner

_MOST_EDGES_COMPARED = 40
_FINEST_LOOKUP = 2**16
_SAME_EDGE = 1e-12


@dataclass(frozen=True)
class Bins:
    """Bins that cover [0, 1]. The first holds 0 and the last holds 1, whichever side is closed.

    Edges are rounded to the dtype of the p-values, so a float32 0.35 sits on the edge 0.35.
    """

    edges: tuple[float, ...]
    closed: Literal["left", "right"] = "left"

    def __post_init__(self) -> None:
        rising = all(a < b for a, b in itertools.pairwise(self.edges))
        if not (rising and self.edges[0] == 0 and self.edges[-1] == 1):
            raise ValueError(f"edges must rise from 0 to 1, got {self.edges}")

    @classmethod
    def regular(cls, count: int, closed: Literal["left", "right"] = "left") -> Bins:
        """`count` bins of equal width."""
        return cls(tuple(k / count for k in range(count + 1)), closed)

    @classmethod
    def cut_at(cls, points: Iterable[float]) -> Bins:
        """Bins with an edge at each of the points, in any order."""
        return cls(tuple(sorted({0.0, 1.0, *map(float, points)})))

    def __len__(self) -> int:
        return len(self.edges) - 1

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def _hash(self) -> int:
        # Bins key the caches of compiled code, and may have thousands of edges.
        return hash((self.edges, self.closed == "left"))

    @property
    def widths(self) -> np.ndarray:
        return np.diff(self.edges)

    def refines(self, coarse: Bins) -> bool:
        """Whether counts on these bins add up to exactly the counts on `coarse`."""
        return self.closed == coarse.closed and set(coarse.edges) <= set(self.edges)

    def nearly_refines(self, coarse: Bins) -> bool:
        """Like `refines`, but blind to the closed side and to the last bits of an edge."""
        nearest = np.asarray(self.edges)[self._positions(coarse)]
        return bool(np.allclose(nearest, coarse.edges, rtol=_SAME_EDGE, atol=0))

    def _positions(self, coarse: Bins) -> np.ndarray:
        return np.searchsorted(self.edges, np.multiply(coarse.edges, 1 - _SAME_EDGE))

    def owners(self, coarse: Bins) -> np.ndarray:
        """For each of these bins, the bin of `coarse` that contains it."""
        exact = self.refines(coarse)
        starts = np.searchsorted(self.edges, coarse.edges) if exact else self._positions(coarse)
        return np.repeat(np.arange(len(coarse), dtype=np.int32), np.diff(starts))

    def coarsen(self, counts: Float[Array, " fine"], coarse: Bins) -> Float[Array, " coarse"]:
        """Add up counts on these bins to counts on `coarse`."""
        if len(self) == len(coarse):
            return counts
        return add_by_owner(counts, self.owners(coarse), len(coarse))

    def thresholds(self, dtype: Any) -> np.ndarray:
        """The least value of each bin but the first."""
        inner = np.asarray(self.edges[1:-1], dtype)
        return inner if self.closed == "left" else np.nextafter(inner, inner + 1)

    @property
    def few(self) -> bool:
        """Whether comparing each value with every edge beats a scatter."""
        return len(self) <= _MOST_EDGES_COMPARED


class Cut(eqx.Module):
    """Two bins, closed on the left, whose edge is an argument of compiled code."""

    at: Float[ArrayLike, ""]
    few: ClassVar[bool] = True

    @classmethod
    def of(cls, bins: Bins) -> Binning:
        return cls(np.array(bins.edges[1])) if len(bins) == 2 and bins.closed == "left" else bins

    def __len__(self) -> int:
        return 2

    def thresholds(self, dtype: Any) -> Array:
        return jnp.asarray(self.at, dtype)[None]


type Binning = Bins | Cut


def count_by_comparing(values: Float[Array, "*rows n"], bins: Binning) -> Int[Array, "*rows bins"]:
    """Counts per row, by one fused reduction with a comparison per edge.

    Edges share words as wide as the values, in fields just wide enough for n.
    """
    word = np.dtype(f"u{values.dtype.itemsize}").type
    field = max(values.shape[-1].bit_length(), 1)
    shifts = range(0, 8 * values.dtype.itemsize - field + 1, field)
    edges, words = [-np.inf, *bins.thresholds(values.dtype)], []
    for first in range(0, len(edges), len(shifts)):
        passed, ones = jnp.zeros(values.shape, word), 0
        for shift, edge in zip(shifts, edges[first:], strict=False):
            ones |= 1 << shift
            passed = jnp.where(values >= edge, word(ones), passed)
        words.append(passed)
    sums = lax.reduce(
        words,
        [word(0)] * len(words),
        lambda a, b: list(map(lax.add, a, b, strict=True)),
        (values.ndim - 1,),
    )
    fields = jnp.stack(sums, -1)[..., None] >> np.array(shifts, word) & word(2**field - 1)
    at_or_above = lax.collapse(fields, -2)[..., : len(edges)].astype(jnp.int32)
    return at_or_above - jnp.pad(at_or_above[..., 1:], [(0, 0)] * (values.ndim - 1) + [(0, 1)])


def bin_index(values: Float[Array, " *shape"], bins: Bins) -> Int[Array, " *shape"]:
    """The bin of each value, and `len(bins)` for NaN.

    Multiplying by a power of two is exact. It finds a cell of a lookup table, and a comparison
    with each edge inside that cell finishes the search.
    """
    thresholds = bins.thresholds(values.dtype)
    cells = min(_FINEST_LOOKUP, 2 ** int(np.ceil(-np.log2(bins.widths.min()))))
    cell = jnp.clip(values * cells, 0, cells - 1).astype(jnp.int32)
    starts = np.arange(cells + 1) / cells
    if np.array_equal(starts[1:-1], thresholds):
        index = cell
    else:
        first = np.searchsorted(thresholds, starts[:-1], side="right").astype(np.int32)
        last = np.append(np.searchsorted(thresholds, starts[1:-1]), len(thresholds))
        upper = jnp.asarray(np.pad(thresholds, (0, 1), constant_values=np.nan))
        index = jnp.asarray(first).at[cell].get(mode="clip", wrap_negative_indices=False)
        for _ in range((last - first).max()):
            index += values >= upper.at[index].get(mode="clip", wrap_negative_indices=False)
    return jnp.where(jnp.isnan(values), len(bins), index)


def count_indices(index: Int[Array, " n"], size: int) -> Int[Array, " size"]:
    """How often each of 0 .. size − 1 occurs. Larger indices are dropped."""
    return jnp.zeros(size, jnp.int32).at[index].add(1, mode="drop", wrap_negative_indices=False)
