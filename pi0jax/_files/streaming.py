"""Estimate π0 for each data set of a file, keeping only counts where the method allows."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from pi0jax._api.estimate import estimate, estimate_summary, summarize
from pi0jax._api.result import Estimate
from pi0jax._engine.chunks import just_once
from pi0jax._estimators.names import Method, as_estimator
from pi0jax._files.reading import Part, Reader
from pi0jax._kernels.host_sort import in_group_order
from pi0jax._kernels.threads import one_ahead
from pi0jax._summary.summary import Summary

_VALUES_PER_SUMMARY = 2**21


def joined(parts: Iterable[Part]) -> Part:
    values, groups = zip(*parts, strict=True)
    columns = [np.concatenate(column) for column in zip(*values, strict=True)]
    return Part(columns, None if groups[0] is None else np.concatenate(groups))


def _in_large_parts(parts: Iterable[Part]) -> Iterator[Part]:
    waiting, size = [], 0
    for part in parts:
        waiting.append(part)
        size += len(part.values) * len(part.values[0])
        if size >= _VALUES_PER_SUMMARY:
            yield joined(waiting)
            waiting, size = [], 0
    if waiting:
        yield joined(waiting)


def _add_part(total: Summary, part: Part, method: Method) -> Summary:
    """`total` has a row per column and group. It is changed in place, unless it must grow."""
    if part.groups is None:
        found: list[tuple[Any, Summary]] = [
            ((slice(None), 0), summarize(part.values, method, on_invalid="flag"))
        ]
    else:
        columns = (summarize(p, method, groups=part.groups, on_invalid="flag") for p in part.values)
        found = [((i, np.array(summary.labels)), summary) for i, summary in enumerate(columns)]
        if (lacking := int(part.groups.max()) + 1 - total.largest.shape[1]) > 0:
            extra = [(0, 0), (0, max(lacking, total.largest.shape[1] // 2)), (0, 0)]
            total = jax.tree.map(lambda x: np.pad(x, extra[: x.ndim]), total)
    for where, summary in found:
        total.counters[where] += summary.counters  # type: ignore[index]
        total.largest[where] = np.maximum(total.largest[where], summary.largest)  # type: ignore[index]
    return total


def _from_counts(reader: Reader, method: Method, level: float) -> Estimate:
    """One entry per column and group, in the order of `Reader.labels`."""

    @just_once()
    def finish(total: Summary) -> Estimate:
        used = max(len(reader.groups), 1)
        return estimate_summary(
            jax.tree.map(lambda x: np.concatenate(x[:, :used]), total), method, level=level
        )

    def nothing(groups: int) -> Summary:
        return summarize(np.empty((len(reader.columns), max(groups, 1), 0)), method)

    total = nothing(1)
    with ThreadPoolExecutor(1) as background:
        for index, part in enumerate(one_ahead(_in_large_parts(reader.parts()))):
            if index == 0:  # compiles the estimator for about this many data sets meanwhile
                background.submit(finish, nothing(min(len(reader.groups), 100)))
            total = _add_part(total, part, method)
    return finish(total)


def data_sets(whole: Part) -> list[np.ndarray]:
    """The p-values of each data set, in the order of `Reader.labels`."""
    if whole.groups is None:
        return whole.values
    order, bounds = in_group_order(whole.groups, int(whole.groups.max()) + 1)
    return [p for column in whole.values for p in np.split(column[order], bounds[1:-1])]


def is_blank(reader: Reader, n: Any) -> np.ndarray:
    """For each data set, whether it is only the group that a spreadsheet's blank rows form."""
    unlabelled = [not any(group) for group in reader.groups] * len(reader.columns) or [False]
    return np.array(unlabelled) & np.equal(n, 0)


def estimate_file(reader: Reader, method: Method, level: float) -> Estimate:
    """Data sets come in the order of the file. A file that is one data set has the label None."""
    if as_estimator(method).needs.values:
        fit = estimate(data_sets(joined(reader.parts())), method, level=level, on_invalid="flag")
    else:
        fit = _from_counts(reader, method, level)
    labels, kept = reader.labels(), np.flatnonzero(~is_blank(reader, fit.n))
    return replace(jax.tree.map(lambda x: x[kept], fit), labels=tuple(labels[i] for i in kept))
