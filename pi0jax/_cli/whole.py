"""A whole study with what p-values alone lack: signs, covariates and weights."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

import pi0jax
from pi0jax._api.estimate import p_values_under
from pi0jax._api.nulls import NullOption
from pi0jax._cli.fitting import (
    Settings,
    among_all_tests,
    as_reported,
    check_test_count,
    concatenated,
)
from pi0jax._cli.gathering import Gathered, as_p_values, blocks_of_groups, joined
from pi0jax._files.study import Study
from pi0jax._inputs.convert import as_rows
from pi0jax._summary.learner import sees_batch


class Tests(NamedTuple):
    """A column of tests, and the arguments that tell the library its scale."""

    values: np.ndarray
    on: dict[str, Any]


class Whole(NamedTuple):
    """`z` has each column's z-scores, if they were wanted and every file has them."""

    gathered: Gathered
    z: list[np.ndarray] | None
    alternative: str
    side: dict[str, np.ndarray]

    def tests(self, column: int) -> Tests:
        """On the scale that loses least."""
        if self.z is not None:
            return Tests(self.z[column], {"scale": "z", "alternative": self.alternative})
        if self.gathered.underflows:
            return Tests(self.gathered.log_p(column), {"scale": "ln"})
        return Tests(self.gathered.p[column], {})


def read_whole(study: Study, with_signs: bool) -> Whole:
    scores, side = [], []

    def parts() -> Iterator[Gathered]:
        for part in study.parts():
            signed = with_signs and all(column.scale.name == "z" for column in part.columns)
            scores.append([column.values for column in part.columns] if signed else None)
            side.append(part.side)
            yield as_p_values(part, study.request.tiny)

    gathered = joined(parts())
    z = None if None in scores else list(map(np.concatenate, zip(*scores, strict=True)))
    columns = study.side_columns(list(map(np.concatenate, zip(*side, strict=True))))
    return Whole(gathered, z, study.request.alternative, columns)


def checked_null(text: str | None, settings: Settings) -> NullOption:
    """What --null asks for."""
    if text is None:
        return None
    if sees_batch(settings.estimator):
        raise ValueError("--null cannot be combined with a method that pools; leave out --method")
    if text.strip().lower() == "empirical":
        if settings.n_tests is not None:
            raise ValueError("--null empirical needs all the tests, and so rules out --n-tests")
        return "empirical"
    try:
        mean, sd = map(float, text.split(","))
    except ValueError:
        mean = sd = np.nan
    if not (np.isfinite(mean + sd) and sd > 0):
        raise ValueError(f"--null must be empirical, or MEAN,SD as in 0,1.05, got {text!r}")
    return pi0jax.NormalNull(mean, sd)


def fit_tests(
    tests: Tests, groups: np.ndarray | None, settings: Settings, null: NullOption
) -> pi0jax.Estimate:
    """The result has an entry for each number in `groups`, in rising order."""
    options: dict[str, Any] = {
        "groups": groups,
        "null": null,
        "level": settings.level,
        "on_invalid": "flag",
    }
    return pi0jax.estimate(tests.values, settings.estimator, **options | tests.on)


def estimate_under(null: NullOption, settings: Settings, study: Study) -> pi0jax.Estimate:
    """An entry for each of `Study.labels`."""
    whole = read_whole(study, with_signs=True)
    fits = (
        fit_tests(Tests(values[rows], on), groups, settings, null)
        for values, on in map(whole.tests, range(len(study.columns)))
        for _, rows, groups in blocks_of_groups(whole.gathered.groups)
    )
    fit = concatenated(list(map(as_reported, fits)))
    if settings.n_tests is None:
        return fit
    check_test_count(np.asarray(fit.n), settings.n_tests)
    return among_all_tests(fit, settings.n_tests)


def gather_under(null: NullOption, study: Study) -> Gathered:
    """All of a study's tests, with the p-values that each data set's null gives."""
    whole = read_whole(study, with_signs=null is not None)
    if null is None:
        return whole.gathered
    groups, columns = whole.gathered.groups, []
    for values, on in map(whole.tests, range(len(study.columns))):
        columns += p_values_under(null, as_rows(values, groups=groups, **on))
    return whole.gathered._replace(p=columns)
