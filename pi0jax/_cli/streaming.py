"""Estimate π0 for each data set of a study, keeping only counts where the method allows."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

import pi0jax
from pi0jax._api.pooling import taught_by_summaries
from pi0jax._cli.console import progress
from pi0jax._cli.files import FileRun
from pi0jax._cli.fitting import (
    Settings,
    among_all_tests,
    as_reported,
    check_test_count,
    concatenated,
    fit_summary,
    fit_values,
    picked,
)
from pi0jax._cli.gathering import Gathered, as_p_values, blocks_of_groups, gather, joined
from pi0jax._files.problem import FileProblem
from pi0jax._files.study import Study
from pi0jax._files.table import step_of
from pi0jax._kernels.threads import one_ahead
from pi0jax._summary.learner import sees_batch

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


def _counted(study: Study, settings: Settings) -> list[_Block]:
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
            # Compiles the estimator for about this many data sets meanwhile.
            if not blocks and not sees_batch(method):
                count = min(max(len(study.groups), 1) * len(part.p), _DATA_SETS_TO_COMPILE_FOR)
                background.submit(fit_summary, empty(count), settings)
            add(part)
    if settings.n_tests is not None:
        check_test_count(np.concatenate([b.summary().n for b in blocks]), settings.n_tests)
    return blocks


def _from_counts(study: Study, blocks: list[_Block], settings: Settings) -> pi0jax.Estimate:
    fit = concatenated([as_reported(fit_summary(b.summary(), settings)) for b in blocks])
    fit = picked(fit, np.arange(np.size(fit.n)).reshape(-1, len(study.columns)).T.ravel())
    return fit if settings.n_tests is None else among_all_tests(fit, settings.n_tests)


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
    """An entry for each of `Study.labels`. The estimator must judge each data set alone."""
    if settings.estimator.needs.values:
        return _from_values(study, settings)
    return _from_counts(study, _counted(study, settings), settings)


def _taught(settings: Settings, blocks: Iterable[_Block]) -> Settings:
    summaries = (block.summary() for block in blocks)
    return settings._replace(estimator=taught_by_summaries(settings.estimator, summaries))


def estimate_studies(run: FileRun, settings: Settings) -> Iterator[tuple[Study, pi0jax.Estimate]]:
    """`estimate_study` for each that can be read. All their data sets are one batch."""
    if not sees_batch(settings.estimator):
        yield from run.each(partial(estimate_study, settings=settings))
        return
    counted = list(run.each(partial(_counted, settings=settings)))
    settings = _taught(settings, (block for _, blocks in counted for block in blocks))
    for study, blocks in counted:
        yield study, _from_counts(study, blocks, settings)


def taught_by_files(run: FileRun, settings: Settings) -> Settings:
    """Settings that judge each data set alone. Learning reads the files an extra time."""

    def blocks() -> Iterator[_Block]:
        with progress("learning") as advance:
            for done, (name, sources) in enumerate(run.studies.items()):
                step = step_of(advance, done, len(run.studies))
                with suppress(FileProblem, OSError):  # the next reading reports it
                    yield from _counted(Study(name, sources, run.request, advance=step), settings)

    return _taught(settings, blocks())
