"""Turn what the files hold into p-values, and join their parts."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from pi0jax._files.reading import Values, is_tiny
from pi0jax._files.study import Part, Study
from pi0jax._inputs.scales import Scale

GROUPS_PER_BLOCK = 2**14


class Gathered(NamedTuple):
    """Some tests.

    Attributes:
        p: the p-values of each column.
        groups, ids: as in `Part`.
        tiny_logs: for each column, ln p of those of its p-values that are tiny.
        rescaled: whether some were on another scale.
    """

    p: list[np.ndarray]
    groups: np.ndarray | None
    ids: np.ndarray | None
    tiny_logs: list[np.ndarray]
    rescaled: bool

    @property
    def underflows(self) -> bool:
        """Whether some p-value is tiny, and yet not 0."""
        return any(np.isfinite(logs).any() for logs in self.tiny_logs)

    def log_p(self, column: int) -> np.ndarray:
        logs = Scale("p").to_log_p(self.p[column].astype(np.float64, copy=False))
        logs[is_tiny(self.p[column])] = self.tiny_logs[column]
        return logs


def _p_and_tiny_logs(column: Values, with_logs: bool) -> tuple[np.ndarray, np.ndarray]:
    values, scale, written_logs = column
    if scale.name == "p":
        return values, np.empty(0) if written_logs is None else written_logs
    values = values.astype(np.float64, copy=False)
    p = scale.to_p(values)
    return p, scale.to_log_p(values[is_tiny(p)]) if with_logs else np.empty(0)


def as_p_values(part: Part, with_logs: bool = False) -> Gathered:
    p, logs = zip(*(_p_and_tiny_logs(column, with_logs) for column in part.columns), strict=True)
    rescaled = any(column.scale.name != "p" for column in part.columns)
    return Gathered(list(p), part.groups, part.ids, list(logs), rescaled)


def _end_to_end(numbers: Sequence[np.ndarray | None]) -> np.ndarray | None:
    present = [part for part in numbers if part is not None]
    return np.concatenate(present) if present else None


def joined(parts: Iterable[Gathered]) -> Gathered:
    p, groups, ids, logs, rescaled = zip(*parts, strict=True)
    return Gathered(
        list(map(np.concatenate, zip(*p, strict=True))),
        _end_to_end(groups),
        _end_to_end(ids),
        list(map(np.concatenate, zip(*logs, strict=True))),
        any(rescaled),
    )


def gather(study: Study) -> Gathered:
    """All of a study's tests."""
    return joined(as_p_values(part, study.request.tiny) for part in study.parts())


class Block(NamedTuple):
    """The rows of up to `GROUPS_PER_BLOCK` groups, and their numbers within the block."""

    number: int
    rows: np.ndarray | slice
    groups: np.ndarray | None


def blocks_of_groups(groups: np.ndarray | None) -> Iterator[Block]:
    """Work on a block at a time bounds what the library holds for each group."""
    if groups is None or (last := int(groups.max()) // GROUPS_PER_BLOCK) == 0:
        yield Block(0, slice(None), groups)
        return
    blocks = (groups // GROUPS_PER_BLOCK).astype(np.min_scalar_type(last))  # which sorts by radix
    # Groups that lie together are met in the order of their numbers, and need no sorting.
    order = None if (blocks[1:] >= blocks[:-1]).all() else np.argsort(blocks, kind="stable")
    blocks = blocks if order is None else blocks[order]
    for number in range(int(blocks[0]), last + 1):
        key = blocks.dtype.type(number)
        start, stop = blocks.searchsorted(key), blocks.searchsorted(key, "right")
        if start < stop:
            rows = slice(start, stop) if order is None else order[start:stop]
            yield Block(number, rows, groups[rows] - number * GROUPS_PER_BLOCK)


def rows_of_data_sets(
    study: Study, whole: Gathered
) -> dict[str | None, tuple[int, np.ndarray | slice]]:
    """The column and the rows of each data set, by its label."""
    members: Sequence[np.ndarray | slice] = [slice(None)]
    if whole.groups is not None:
        order = np.argsort(whole.groups, kind="stable")
        members = np.split(order, np.cumsum(np.bincount(whole.groups))[:-1])
    places = [(column, rows) for column in range(len(whole.p)) for rows in members]
    n = np.array([np.count_nonzero(~np.isnan(whole.p[column][rows])) for column, rows in places])
    labels = study.labels()
    return {labels[index]: places[index] for index in study.real_data_sets(n).tolist()}
