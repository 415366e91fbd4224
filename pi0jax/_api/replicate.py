"""How much of what one study discovers is real in another."""

import itertools
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
lazy import pandas as pd

from pi0jax._api.counts import summarize
from pi0jax._api.estimate import estimate, p_values_under
from pi0jax._api.nulls import NullOption
from pi0jax._api.pooling import taught_by_summaries
from pi0jax._api.rates import qvalues
from pi0jax._api.text_table import format_table
from pi0jax._estimators.names import Method
from pi0jax._flags import Flag
from pi0jax._inputs import frames
from pi0jax._inputs.arrays import as_array
from pi0jax._inputs.convert import as_rows
from pi0jax._inputs.groups import label_array
from pi0jax._math.numerics import is_traced
from pi0jax._math.options import check_option

_VALUES_AT_ONCE = 2**18


@dataclass(frozen=True)
class Replication:
    """Entry [i, j] is about the discoveries of study i, looked up in target j.

    Attributes:
        discoveries: how many each study has.
        n: how many of those have a p-value in the target, or are `unlisted`.
        pi1: 1 − π0 of those. It is NaN for a study and itself, and where `n` is 0.
        lower, upper: its interval.
        flags: bits of `Flag`.
        unlisted: how many are missing from a target that lists only its small p-values. They
            failed to replicate.
        targets: the names in `lookup`, or else `studies` again.
    """

    studies: tuple[Hashable, ...]
    discoveries: np.ndarray
    n: np.ndarray
    pi1: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    flags: np.ndarray
    unlisted: np.ndarray
    targets: tuple[Hashable, ...]

    def to_records(self) -> list[dict[str, Any]]:
        """One dict per ordered pair of studies."""
        return [
            {
                "discovery": study,
                "replication": target,
                "discoveries": int(self.discoveries[i]),
                **{
                    name: getattr(self, name)[i, j].item()
                    for name in ("n", "pi1", "lower", "upper")
                },
                "flags": Flag(int(self.flags[i, j])).names,
                "unlisted": int(self.unlisted[i, j]),
            }
            for i, study in enumerate(self.studies)
            for j, target in enumerate(self.targets)
            if study != target
        ]

    def to_pandas(self) -> pd.DataFrame:
        """One row per ordered pair of studies."""
        return pd.DataFrame([r | {"flags": "|".join(r["flags"])} for r in self.to_records()])

    def __repr__(self) -> str:
        rows = [
            {"π1, found in ↓": str(name)} | dict(zip(map(str, self.targets), row, strict=True))
            for name, row in zip(self.studies, self.pi1.tolist(), strict=True)
        ]
        return "\n".join(format_table(rows, "{:.3f}"))


class Numbered(NamedTuple):
    """A study whose ids are numbers from 0. A negative one is in no study that discovers."""

    ids: np.ndarray
    p: np.ndarray


def _ids_and_values(name: Hashable, study: Any) -> tuple[np.ndarray | None, np.ndarray]:
    if isinstance(study, Mapping):
        study = (list(study), list(study.values()))
    elif frames.is_series(study) and hasattr(study, "index"):
        study = (study.index.to_numpy(), study)
    has_ids = isinstance(study, tuple) and len(study) == 2 and not np.isscalar(study[0])
    ids, p = (label_array(study[0]), study[1]) if has_ids else (None, study)
    if is_traced(p):
        raise TypeError("replicate does not run under jit, vmap or grad")
    p = np.asarray(as_array(p, f"the p-values of {name!r}"))
    if p.ndim != 1 or (ids is not None and ids.shape != p.shape):
        raise ValueError(f"study {name!r} must have one p-value for each id")
    return ids, p


class _Numbering:
    """Numbers the ids of one study at a time, so that each id is held just once."""

    def __init__(self) -> None:
        self._numbers: dict[Hashable, int] = {}
        self._positions: np.ndarray | None = None

    def id_of(self, number: int) -> Hashable:
        return next(itertools.islice(self._numbers, number, None))

    def numbered(self, name: Hashable, study: Any, may_add: bool) -> Numbered:
        (ids, p), known = _ids_and_values(name, study), self._numbers
        if ids is None and self._positions is None:
            self._positions = np.arange(len(p))
        if self._positions is not None:
            if ids is not None or known or len(p) != len(self._positions):
                raise ValueError("give ids for every study, or for none and vectors of one length")
            return Numbered(self._positions, p)
        assert ids is not None
        if may_add:
            numbers = [known.setdefault(own, len(known)) for own in ids.tolist()]
        else:
            numbers = [known.get(own, -1) for own in ids.tolist()]
        return Numbered(np.array(numbers, np.int32), p)


def _by_number(
    name: Hashable, study: Numbered, size: int, id_of: Callable[[int], Hashable], *, strict: bool
) -> np.ndarray:
    """The p-value of each id, or NaN. Unless `strict`, an id may repeat with the same p-value."""
    listed = (study.ids >= 0) & ~np.isnan(study.p)
    ids, p, table = study.ids[listed], study.p[listed], np.full(size, np.nan)
    table[ids] = p
    repeated = np.flatnonzero(np.bincount(ids) > 1) if strict else ids[table[ids] != p]
    if len(repeated):
        raise ValueError(f"study {name!r} has the id {id_of(int(repeated[0]))!r} more than once")
    return table


def _threshold(name: Hashable, p: np.ndarray) -> float | None:
    """The largest p-value of a study that lists only its small ones."""
    is_truncated = Flag.of(estimate({name: p}).flags) & Flag.TRUNCATED
    return float(np.nanmax(p)) if is_truncated else None


def _with_unlisted(p: np.ndarray, threshold: float | None) -> np.ndarray:
    """An unlisted p-value lies above the threshold, so it stands in evenly there, as nulls do."""
    if threshold is not None:
        count = int(np.count_nonzero(unlisted := np.isnan(p)))
        p[unlisted] = threshold + (1 - threshold) * (np.arange(count) + 0.5) / max(count, 1)
    return p


def _discoveries(name: Hashable, study: Numbered, method: Method, fdr: float) -> np.ndarray:
    return study.ids[np.asarray(qvalues({name: study.p}, method)[name]) <= fdr]


def _batches(found: list[np.ndarray]) -> Iterator[list[np.ndarray]]:
    size = max(_VALUES_AT_ONCE // max([1, *map(len, found)]), 1)
    return (found[start : start + size] for start in range(0, len(found), size))


def _look_ups(
    table: np.ndarray, threshold: float | None, found: list[np.ndarray]
) -> Iterator[tuple[list[np.ndarray], np.ndarray]]:
    """For some studies at a time, their discoveries in one target, and how many are unlisted."""
    for batch in _batches(found):
        p = [table[ids] for ids in batch]
        unlisted = np.array([0 if threshold is None else np.isnan(values).sum() for values in p])
        yield [_with_unlisted(values, threshold) for values in p], unlisted


def _replicated(
    p: list[np.ndarray], unlisted: np.ndarray, method: Method, level: float
) -> tuple[np.ndarray, ...]:
    """The fields of `Replication` from `n` to `unlisted`."""
    fit = estimate(p, method, level=level)
    flags = fit.flags | np.where(unlisted > 0, Flag.TRUNCATED, 0)
    fields = (fit.n, 1 - fit.pi0, 1 - fit.upper, 1 - fit.lower, flags, unlisted)
    return tuple(map(np.asarray, fields))


def check_fdr(fdr: float) -> None:
    check_option("fdr", fdr, lambda alpha: 0 < alpha < 1, "between 0 and 1")


def replicate_numbered(
    studies: Mapping[Hashable, Numbered],
    lookup: Mapping[Hashable, Numbered] | None,
    id_of: Callable[[int], Hashable],
    method: Method,
    fdr: float,
    level: float,
) -> Replication:
    """As `replicate`. One target is done at a time, which bounds the memory."""
    targets = studies if lookup is None else lookup
    if not studies or not targets or len({*studies, *targets}) < 2:
        count = len({*studies, *targets})
        raise ValueError(f"replication needs at least two studies, got {count}")
    size = 1 + max(int(s.ids.max(initial=0)) for s in (*studies.values(), *targets.values()))
    for name, study in studies.items():
        _by_number(name, study, size, id_of, strict=True)
    # A method that sees the batch has two: the studies, and the look-ups of all pairs.
    discovering = taught_by_summaries(
        method, (summarize({name: study.p}, method) for name, study in studies.items())
    )
    found = {name: _discoveries(name, study, discovering, fdr) for name, study in studies.items()}

    def look_ups(
        name: Hashable, ids: list[np.ndarray]
    ) -> Iterator[tuple[list[np.ndarray], np.ndarray]]:
        table = _by_number(name, targets[name], size, id_of, strict=False)
        return _look_ups(table, _threshold(name, targets[name].p), ids)

    pairs = (
        summarize(p, method)
        for name in targets
        for p, _ in look_ups(name, [ids for study, ids in found.items() if study != name])
    )
    replicating, columns = taught_by_summaries(method, pairs), []
    for name in targets:
        parts = [
            _replicated(*part, replicating, level) for part in look_ups(name, [*found.values()])
        ]
        n, pi1, lower, upper, flags, unlisted = map(np.concatenate, zip(*parts, strict=True))
        other = np.array([study != name for study in studies])
        shares = (np.where(other, share, np.nan) for share in (pi1, lower, upper))
        columns.append((n, *shares, flags * other, unlisted))
    n, pi1, lower, upper, flags, unlisted = (np.column_stack(c) for c in zip(*columns, strict=True))
    counts = np.array([len(ids) for ids in found.values()])
    return Replication(tuple(studies), counts, n, pi1, lower, upper, flags, unlisted, (*targets,))


def _by_name(studies: Any) -> Mapping[Hashable, Any]:
    if frames.is_frame(studies):
        return frames.frame_columns(studies)
    return studies if isinstance(studies, Mapping) else dict(enumerate(studies))


def replicate(
    studies: Any,
    method: Method = "auto",
    *,
    lookup: Mapping[Hashable, Any] | None = None,
    null: NullOption = None,
    fdr: float = 0.05,
    level: float = 0.95,
) -> Replication:
    """The π1 = 1 − π0 matrix: each study's discoveries, looked up by id in each other study.

    A discovery that the other study lacks is left out, as untested. But if that study lists only
    its small p-values (`Flag.TRUNCATED`), the discovery failed to replicate.

    Args:
        studies: a dict whose values are pandas Series indexed by id, dicts from id to p-value,
            or pairs (ids, p). Or tests that are already aligned: a data frame with a column per
            study, or a dict or array of vectors.
        method: for the q-values that define discoveries, and for π1. "pooled" learns from all
            the studies for the first, and from all pairs of them for the second.
        lookup: a dict of studies to look the discoveries up in, instead of `studies`. For eQTLs,
            `studies` has each lead pair's permutation p-value, and this every pair's nominal one.
            A name that is in both is one study, and is not looked up in itself.
        null: as for `estimate`. Each study has its own, which is fitted to all its p-values.
        fdr: a discovery has a q-value of at most this.
    """
    check_fdr(fdr)
    numbering = _Numbering()

    def numbered(given: Any, may_add: bool) -> dict[Hashable, Numbered]:
        found = {name: numbering.numbered(name, s, may_add) for name, s in _by_name(given).items()}
        if null is None:
            return found
        columns = p_values_under(null, as_rows({name: study.p for name, study in found.items()}))
        return {name: found[name]._replace(p=p) for name, p in zip(found, columns, strict=True)}

    first = numbered(studies, may_add=True)
    second = None if lookup is None else numbered(lookup, may_add=False)
    return replicate_numbered(first, second, numbering.id_of, method, fdr, level)
