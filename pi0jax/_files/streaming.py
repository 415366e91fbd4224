"""Estimate π0 for each data set of a file, keeping only counts where the method allows."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from pi0jax._estimate import estimate, estimate_summary, summarize
from pi0jax._estimators.names import Method, as_estimator
from pi0jax._files.reading import Part, Reader
from pi0jax._result import Estimate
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


def _summary(reader: Reader, method: Method) -> Summary:
    """One row per column and group, in the order of `Reader.labels`."""
    empty = summarize(np.empty((len(reader.columns), 1, 0)), method)
    counters, largest = np.array(empty.counters), np.array(empty.largest)
    for values, groups in _in_large_parts(reader.parts()):
        if (lacking := len(reader.groups) - largest.shape[1]) > 0:
            grow = max(lacking, largest.shape[1] // 2)
            counters = np.pad(counters, [(0, 0), (0, grow), (0, 0)])
            largest = np.pad(largest, [(0, 0), (0, grow)])
        found: list[tuple[Any, Summary]] = []
        if groups is None:
            found.append(((slice(None), 0), summarize(values, method, on_invalid="flag")))
        else:
            for column, p in enumerate(values):
                summary = summarize(p, method, groups=groups, on_invalid="flag")
                found.append(((column, np.array(summary.labels)), summary))
        for where, summary in found:
            counters[where] += summary.counters
            largest[where] = np.maximum(largest[where], summary.largest)
    used = len(reader.groups) if reader.selection.by else 1
    counters, largest = (
        counters[:, :used].reshape(-1, counters.shape[-1]),
        largest[:, :used].ravel(),
    )
    return replace(empty, counters=counters, largest=largest)


def data_sets(whole: Part) -> list[np.ndarray]:
    """The p-values of each data set, in the order of `Reader.labels`."""
    if whole.groups is None:
        return whole.values
    order, ends = np.argsort(whole.groups, kind="stable"), np.cumsum(np.bincount(whole.groups))
    return [p for column in whole.values for p in np.split(column[order], ends[:-1])]


def is_blank(reader: Reader, n: Any) -> np.ndarray:
    """For each data set, whether it is only the group that a spreadsheet's blank rows form."""
    unlabelled = [not any(group) for group in reader.groups] * len(reader.columns) or [False]
    return np.array(unlabelled) & np.equal(n, 0)


def estimate_file(reader: Reader, method: Method, level: float) -> Estimate:
    """Data sets come in the order of the file. A file that is one data set has the label None."""
    if as_estimator(method).needs.values:
        fit = estimate(data_sets(joined(reader.parts())), method, level=level, on_invalid="flag")
    else:
        fit = estimate_summary(_summary(reader, method), method, level=level)
    labels, kept = reader.labels(), np.flatnonzero(~is_blank(reader, fit.n))
    return replace(jax.tree.map(lambda x: x[kept], fit), labels=tuple(labels[i] for i in kept))
