"""Estimate π0 for each data set of a study, keeping only counts where the method allows."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np

import pi0jax
from pi0jax._cli.fitting import (
    Settings,
    among_all_tests,
    as_reported,
    concatenated,
    fit_summary,
    fit_values,
    picked,
)
from pi0jax._cli.gathering import Gathered, as_p_values, blocks_of_groups, gather, joined
from pi0jax._files.study import Study
from pi0jax._kernels.threads import one_ahead

_VALUES_PER_SUMMARY = 2**21
_DATA_SETS_TO_COMPILE_FOR = 100


def _in_large_parts(parts: Iterable[Gathered]) -> Iterator[Gathered]:
    waiting, size = [], 0
    for part in parts:
        waiting.append(part)
        size += len(part.p) * len(part.p[0])
        if size >= _VALUES_PER_SUMMARY:
            yield joined(waiting)
            waiting, size = [], 0
    if waiting:
        yield joined(waiting)


class _Block:
    """The summaries of some groups, with a row per column and group.

    Counts are kept in the narrowest type that holds them. A million small groups then take a
    byte for each count, not eight.
    """

    def __init__(self, empty: pi0jax.Summary) -> None:
        self._empty = empty
        self._counters = np.zeros(empty.counters.shape, np.uint8)
        self._largest = np.array(empty.largest)

    def add(self, where: tuple[int | slice, np.ndarray | int], summary: pi0jax.Summary) -> None:
        if (lacking := int(np.max(where[1])) + 1 - self._largest.shape[1]) > 0:
            self._counters = np.pad(self._counters, [(0, 0), (0, lacking), (0, 0)])
            self._largest = np.pad(self._largest, [(0, 0), (0, lacking)])
        sums = self._counters[where].astype(np.int64) + summary.counters
        wide_enough = np.promote_types(self._counters.dtype, np.min_scalar_type(sums.max()))
        self._counters = self._counters.astype(wide_enough, copy=False)
        self._counters[where] = sums
        self._largest[where] = np.maximum(self._largest[where], summary.largest)

    def summary(self) -> pi0jax.Summary:
        """Group by group, and within each, column by column."""
        counters = self._counters.swapaxes(0, 1).reshape(self._largest.size, -1)
        return replace(
            self._empty,
            counters=counters.astype(self._empty.counters.dtype),
            largest=self._largest.T.ravel(),
        )


def _from_counts(study: Study, settings: Settings) -> pi0jax.Estimate:
    method, blocks = settings.estimator, list[_Block]()

    def empty(*shape: int) -> pi0jax.Summary:
        return pi0jax.summarize(np.empty((*shape, 0)), method)

    def block(number: int) -> _Block:
        while len(blocks) <= number:
            blocks.append(_Block(empty(len(study.columns), 1)))
        return blocks[number]

    def add(part: Gathered) -> None:
        for number, rows, groups in blocks_of_groups(part.groups):
            if groups is None:
                block(0).add((slice(None), 0), pi0jax.summarize(part.p, method, on_invalid="flag"))
                continue
            for column, p in enumerate(part.p):
                summary = pi0jax.summarize(p[rows], method, groups=groups, on_invalid="flag")
                block(number).add((column, np.array(summary.labels)), summary)

    with ThreadPoolExecutor(1) as background:
        for part in one_ahead(_in_large_parts(map(as_p_values, study.parts()))):
            if not blocks:  # compiles the estimator for about this many data sets meanwhile
                count = min(max(len(study.groups), 1) * len(part.p), _DATA_SETS_TO_COMPILE_FOR)
                background.submit(fit_summary, empty(count), settings)
            add(part)
    fit = concatenated([as_reported(fit_summary(b.summary(), settings)) for b in blocks])
    return picked(fit, np.arange(np.size(fit.n)).reshape(-1, len(study.columns)).T.ravel())


def _from_values(study: Study, settings: Settings) -> pi0jax.Estimate:
    whole = gather(study)
    if whole.groups is None:
        return as_reported(fit_values(np.stack(whole.p), None, settings))
    fits = (
        fit_values(p[rows], groups, settings)
        for p in whole.p
        for _, rows, groups in blocks_of_groups(whole.groups)
    )
    return concatenated(list(map(as_reported, fits)))


def estimate_study(study: Study, settings: Settings) -> pi0jax.Estimate:
    """An entry for each of `Study.labels`."""
    fit = (_from_values if settings.estimator.needs.values else _from_counts)(study, settings)
    return fit if settings.n_tests is None else among_all_tests(fit, settings.n_tests)
