"""Estimate π0 for the data sets of a study, and list the results."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Protocol

import jax
import numpy as np
from numpy.typing import ArrayLike

import pi0jax
from pi0jax._estimators.names import as_estimator
from pi0jax._files.problem import FileProblem
from pi0jax._files.records import Record
from pi0jax._flags import advice_on

_RECORDS_AT_ONCE = 2**12


class Settings(NamedTuple):
    """How to estimate. `n_tests` is the number of tests in each data set, listed or not."""

    estimator: pi0jax.Estimator
    level: float
    n_tests: int | None


def checked_settings(method: str, level: float = 0.95, n_tests: int | None = None) -> Settings:
    """Mistakes are refused here, before any file is read."""
    estimator = as_estimator(method)
    if not 0 < level < 1:
        raise ValueError(f"--level must be between 0 and 1, as in 0.95, got {level}")
    if n_tests is not None and not isinstance(estimator, pi0jax.Auto | pi0jax.Pooled):
        raise ValueError(f"{method} needs all the p-values; with --n-tests, leave out --method")
    return Settings(estimator, level, n_tests)


def fit_values(p: np.ndarray, groups: np.ndarray | None, settings: Settings) -> pi0jax.Estimate:
    """The result has an entry for each number in `groups`, in rising order."""
    method, level = settings.estimator, settings.level
    if groups is None:
        return pi0jax.estimate(p, method, level=level, on_invalid="flag")
    return pi0jax.estimate_groups(p, groups, method, level=level, on_invalid="flag")


def fit_summary(summary: pi0jax.Summary, settings: Settings) -> pi0jax.Estimate:
    return pi0jax.estimate_summary(summary, settings.estimator, level=settings.level)


def check_test_count(n: np.ndarray, n_tests: int | None) -> None:
    if n_tests is not None and n_tests < n.max():
        raise FileProblem(f"--n-tests is {n_tests:,}, but a data set has {n.max():,} p-values")


def among_all_tests(fit: pi0jax.Estimate, n_tests: int) -> pi0jax.Estimate:
    """Storey's π0 at the largest p-value that is listed. It has no interval."""
    n, reach = np.asarray(fit.n), np.asarray(fit.null.reach)
    with np.errstate(divide="ignore", invalid="ignore"):
        pi0 = np.minimum((1 - n / n_tests) / (1 - reach), 1)
    pi0[np.isnan(np.asarray(fit.pi0))] = np.nan
    among_all: dict[str, np.ndarray | float] = {"pi0": pi0, "lower": np.nan, "upper": np.nan}
    fields: dict[str, Any] = {
        name: np.where(n == n_tests, getattr(fit, name), value) for name, value in among_all.items()
    }
    return replace(fit, **fields)


def as_reported(fit: pi0jax.Estimate) -> pi0jax.Estimate:
    """One row of data sets, without what the command never prints."""
    return jax.tree.map(np.atleast_1d, replace(fit, details=None, step_up=None, labels=None))


def concatenated(fits: Sequence[pi0jax.Estimate]) -> pi0jax.Estimate:
    return jax.tree.map(lambda *parts: np.concatenate(parts), *fits)


def picked(fit: pi0jax.Estimate, rows: np.ndarray) -> pi0jax.Estimate:
    return jax.tree.map(lambda x: x[rows], fit)


class Flagged(Protocol):
    @property
    def flags(self) -> ArrayLike: ...

    @property
    def inflation(self) -> ArrayLike: ...


def advice_on_all(results: Sequence[Flagged]) -> str:
    if not results:
        return ""
    flags = np.concatenate([np.ravel(result.flags) for result in results])
    return advice_on(flags, np.concatenate([np.ravel(result.inflation) for result in results]))


def records_of(fit: pi0jax.Estimate, labels: Sequence[str]) -> Iterator[Record]:
    """A few at a time, as a million dicts would take more memory than everything else."""
    for start in range(0, len(labels), _RECORDS_AT_ONCE):
        rows = np.arange(start, min(start + _RECORDS_AT_ONCE, len(labels)))
        for row, record in zip(rows.tolist(), picked(fit, rows).to_records(), strict=True):
            yield record | {"dataset": labels[row]}
