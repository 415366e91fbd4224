"""The columns that `qvalues` adds, and what it reports of each data set."""

import itertools
import warnings
from collections.abc import Iterator
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np

import pi0jax
from pi0jax._api.nulls import NullOption
from pi0jax._cli.console import remark
from pi0jax._cli.files import FileRun
from pi0jax._cli.fitting import Settings, advice_on_all, check_test_count
from pi0jax._cli.gathering import blocks_of_groups
from pi0jax._cli.targets import Targets
from pi0jax._cli.whole import Tests, Whole, fit_tests, read_whole
from pi0jax._files.appending import Added
from pi0jax._files.records import Record
from pi0jax._files.study import Study
from pi0jax._flags import Flag

_DATA_SETS_TOLD = 50
_ORDER = ("q", "lfdr", "log10_q", "pi0")


class Outcome(NamedTuple):
    """An entry per data set.

    `cutoff` is the largest p-value that is a discovery; NaN without one, or if p alone does not
    decide. The null's mean and sd are NaN for the uniform null.
    """

    n: np.ndarray
    pi0: np.ndarray
    discoveries: np.ndarray
    cutoff: np.ndarray
    flags: np.ndarray
    inflation: np.ndarray
    null_mean: np.ndarray
    null_sd: np.ndarray


class Annotated(NamedTuple):
    added: list[Added]
    outcome: Outcome


class Rule(NamedTuple):
    """How q-values are found. A `pi0` is not estimated. `side` says what side columns hold."""

    settings: Settings
    pi0: float | None
    fdr: float
    null: NullOption = None
    side: Literal["covariates", "weights"] | None = None


def _count(chosen: np.ndarray, groups: np.ndarray | None) -> np.ndarray:
    if groups is None:
        return np.array([np.count_nonzero(chosen)])
    return np.bincount(groups[chosen], minlength=groups.max() + 1)


def _largest(p: np.ndarray, chosen: np.ndarray, groups: np.ndarray | None) -> np.ndarray:
    if groups is None:
        return np.array([np.fmax.reduce(p[chosen], initial=np.nan)])
    largest = np.full(groups.max() + 1, -np.inf)
    np.maximum.at(largest, groups[chosen], p[chosen])
    return np.where(largest < 0, np.nan, largest)


def _outcome(
    p: np.ndarray, q: np.ndarray, groups: np.ndarray | None, fit: pi0jax.Estimate | None, rule: Rule
) -> Outcome:
    n, found = _count(~np.isnan(p), groups), q <= rule.fdr
    unknown: np.ndarray = np.full(len(n), np.nan)
    shares: np.ndarray = np.full(len(n), rule.pi0, float)
    flags: np.ndarray = np.zeros(len(n), int)
    inflation = mean = sd = unknown
    if fit is not None and rule.null is not None:
        flags = np.ravel(fit.flags)
        mean = np.ravel(fit.null.mean)
        sd = np.ravel(fit.null.sd)
    if fit is not None and rule.pi0 is None:
        # Among more tests than are listed, q-values take π0 as 1.
        shares = np.where(n < (rule.settings.n_tests or 0), 1, fit.pi0)
        flags, inflation = np.ravel(fit.flags), np.ravel(fit.inflation)
    by_p_alone = (rule.side is None) & ~(np.abs(mean) > 0)
    cutoff = np.where(by_p_alone, _largest(p, found, groups), np.nan)
    return Outcome(n, shares, _count(found, groups), cutoff, flags, inflation, mean, sd)


def _block_columns(
    p: np.ndarray, tests: Tests, side: dict[str, np.ndarray], groups: np.ndarray | None, rule: Rule
) -> tuple[dict[str, np.ndarray], Outcome]:
    """`tests` are `p` again, or on a scale that has more to tell."""
    settings, n_tests = rule.settings, rule.settings.n_tests
    check_test_count(_count(~np.isnan(p), groups), n_tests)
    fit = None
    if rule.pi0 is None or n_tests or rule.null is not None:
        fit = fit_tests(Tests(p, {}) if rule.null is None else tests, groups, settings, rule.null)
    share: Any = fit if rule.pi0 is None else rule.pi0
    null = None if fit is None or rule.null is None else fit.null
    options: dict[str, Any] = {"groups": groups, "null": null, "on_invalid": "flag", **tests.on}
    covariates: dict[str, Any] = {"covariates": side} if rule.side == "covariates" else {}
    qvalues = partial(
        pi0jax.qvalues, tests.values, n_tests=n_tests, log10=bool(tests.on), **options
    )
    if rule.side == "weights":  # a named method must see the weights itself
        method, (weights,) = settings.estimator if rule.pi0 is None else share, side.values()
        q = qvalues(pi0=method, null=rule.null, weights=weights)
    else:
        q = qvalues(pi0=share, **covariates)
    # A local FDR needs the range that the listed p-values have, which only a fit tells.
    of_listed: Any = fit if n_tests else share
    lfdr = pi0jax.local_fdr(tests.values, of_listed, **options | covariates)
    columns = {"q": 10**q, "lfdr": lfdr, "log10_q": q} if tests.on else {"q": q, "lfdr": lfdr}
    outcome = _outcome(p, columns["q"], groups, fit, rule)
    if covariates:
        columns["pi0"] = pi0jax.local_pi0(tests.values, share, **options | covariates)
    elif side:
        columns["pi0"] = np.where(np.isnan(p), np.nan, outcome.pi0[0 if groups is None else groups])
    return columns, outcome


def _new_columns(
    whole: Whole, column: int, rule: Rule
) -> tuple[dict[str, np.ndarray], list[Outcome]]:
    p, (values, on) = whole.gathered.p[column], whole.tests(column)
    columns: dict[str, np.ndarray] = {}
    outcomes = []
    for _, rows, groups in blocks_of_groups(whole.gathered.groups):
        side = {name: x[rows] for name, x in whole.side.items()}
        found, outcome = _block_columns(p[rows], Tests(values[rows], on), side, groups, rule)
        for name, results in found.items():
            columns.setdefault(name, np.empty(len(p), results.dtype))[rows] = results
        outcomes.append(outcome)
    if "log10_q" not in columns and whole.gathered.rescaled:
        with np.errstate(divide="ignore"):
            columns["log10_q"] = np.log10(columns["q"], dtype=np.float64)
    return {name: columns[name] for name in _ORDER if name in columns}, outcomes


def annotate(study: Study, targets: Targets, rule: Rule) -> Annotated:
    study.remember_rows = True
    whole = read_whole(study, with_signs=rule.null is not None or rule.side == "covariates")
    added, outcomes = [], []
    for file in study.files:
        targets.check_format(file)
    with warnings.catch_warnings(record=True, action="always", category=UserWarning) as told:
        for column, name in enumerate(study.columns):
            columns, more = _new_columns(whole, column, rule)
            prefix = f"{name}_" if study.by_column else ""
            added += [Added(kind, prefix, column, values) for kind, values in columns.items()]
            outcomes += more
    for text in dict.fromkeys(str(warning.message) for warning in told):
        remark(f"{study.name}: {text}")
    return Annotated(added, Outcome(*map(np.concatenate, zip(*outcomes, strict=True))))


class Outcomes:
    """Of all data sets of a run.

    Attributes:
        count: how many there are.
    """

    def __init__(self, rule: Rule) -> None:
        self._rule, self.count = rule, 0
        self._parts: list[tuple[list[str], Outcome]] = []

    def add(self, run: FileRun, study: Study, result: Annotated) -> None:
        rows, labels = study.real_data_sets(result.outcome.n), study.labels()
        outcome = Outcome(*(values[rows] for values in result.outcome))
        self._parts.append(([run.label(study, labels[row]) for row in rows], outcome))
        self.count += len(rows)

    def records(self) -> Iterator[Record]:
        for labels, outcome in self._parts:
            for label, *entries in zip(labels, *outcome, strict=True):
                one = Outcome(*entries)
                null = {"null_mean": float(one.null_mean), "null_sd": float(one.null_sd)}
                yield {
                    "dataset": label,
                    "n": int(one.n),
                    "pi0": float(one.pi0),
                    "discoveries": int(one.discoveries),
                    "cutoff": float(one.cutoff),
                    **(null if self._rule.null is not None else {}),
                    "flags": Flag(int(one.flags)).names,
                }

    def tell(self) -> None:
        for record in itertools.islice(self.records(), _DATA_SETS_TOLD):
            label, cutoff = str(record["dataset"]), record["cutoff"]
            found = f"{record['discoveries']:,} have q ≤ {self._rule.fdr:g}"
            found += f", at the cut-off p ≤ {cutoff}" if cutoff == cutoff else ""
            if "null_sd" in record:
                found += f", under the null N({record['null_mean']:.3f}, {record['null_sd']:.3f}²)"
            remark(
                f"{label if label.isprintable() else ascii(label)}: π0 = {record['pi0']:.4f} "
                f"from {record['n']} p-values; {found}"
            )
        if self.count > _DATA_SETS_TOLD:
            remark(f"and {self.count - _DATA_SETS_TOLD:,} more data sets; --summary lists them all")
        remark(advice_on_all([outcome for _, outcome in self._parts]))
