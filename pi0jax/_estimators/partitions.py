"""The partitions that leave-p-out selection chooses among."""

from functools import lru_cache
from typing import Literal, NamedTuple

import numpy as np

from pi0jax._kernels.bins import Bins

type Family = Literal["tail", "interval"]
MOST_TABLE_ENTRIES = 2**22


class Partitions(NamedTuple):
    """Partition i has `bins[i]` equal bins, of which `start[i]` to `stop[i] − 1` are merged.

    They are ordered as ties are broken: widest merged bin, then fewest bins, then leftmost.
    """

    sizes: tuple[int, ...]  # each number of bins, rising
    cells: Bins  # the coarsest bins that refine every partition
    bins: np.ndarray
    start: np.ndarray
    stop: np.ndarray

    @property
    def grid(self) -> np.ndarray:
        """For each partition, the position of its number of bins in `sizes`."""
        return np.searchsorted(self.sizes, self.bins)


def table_entries(sizes: tuple[int, ...], family: Family) -> int:
    """The size of the largest array that the risks of one data set pass through."""
    stops = 1 if family == "tail" else max(sizes)
    return len(sizes) * max(stops * max(sizes), sum(sizes) // 2)


@lru_cache(maxsize=32)
def list_partitions(sizes: tuple[int, ...], family: Family) -> Partitions:
    columns = []
    for size in sizes:
        if family == "tail":
            start, stop = np.broadcast_arrays(np.arange(1, size - 1), size)
        else:
            start, stop = np.triu_indices(size + 1, 2)
        columns.append(np.stack([np.full_like(start, size), start, stop]))
    bins, start, stop = np.concatenate(columns, axis=1).astype(np.int32)
    order = np.lexsort((start, bins, (start - stop) / bins))
    cells = Bins.cut_at(k / size for size in sizes for k in range(size))
    return Partitions(sizes, cells, bins[order], start[order], stop[order])
