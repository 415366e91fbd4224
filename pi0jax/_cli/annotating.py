"""The columns that `qvalues` adds, and what it reports of each data set."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

import pi0jax
from pi0jax._cli.console import remark
from pi0jax._cli.files import FileRun
from pi0jax._cli.fitting import Settings, advice_on_all, check_test_count, fit_values
from pi0jax._cli.gathering import Gathered, blocks_of_groups, gather
from pi0jax._cli.targets import Targets
from pi0jax._files.appending import Added
from pi0jax._files.records import Record
from pi0jax._files.study import Study
from pi0jax._flags import Flag

_DATA_SETS_TOLD = 50


class Outcome(NamedTuple):
    """An entry per data set. `cutoff` is the largest p-value that is a discovery, or else NaN."""

    n: np.ndarray
    pi0: np.ndarray
    discoveries: np.ndarray
    cutoff: np.ndarray
    flags: np.ndarray
    inflation: np.ndarray


class Annotated(NamedTuple):
    added: list[Added]
    outcome: Outcome


class Rule(NamedTuple):
    """How q-values are found. With `pi0`, nothing is estimated."""

    settings: Settings
    pi0: float | None
    fdr: float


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


def _block_columns(
    p: np.ndarray, log_p: np.ndarray | None, groups: np.ndarray | None, rule: Rule
) -> tuple[dict[str, np.ndarray], Outcome]:
    (settings, pi0, fdr), n_tests = rule, rule.settings.n_tests
    n = _count(~np.isnan(p), groups)
    check_test_count(n, n_tests)
    share: pi0jax.Estimate | float = fit_values(p, groups, settings) if pi0 is None else pi0
    q = pi0jax.qvalues(p, share, groups=groups, n_tests=n_tests, on_invalid="flag")
    # A local FDR needs the range that the listed p-values have, which only a fit tells.
    of_listed = fit_values(p, groups, settings) if n_tests and pi0 is not None else share
    columns = {"q": q, "lfdr": pi0jax.local_fdr(p, of_listed, groups=groups, on_invalid="flag")}
    if isinstance(share, pi0jax.Estimate):
        # Among more tests than are listed, q-values take π0 as 1.
        shares = np.where(n < (n_tests or 0), 1, share.pi0)
        flags, inflation = np.ravel(share.flags), np.ravel(share.inflation)
    else:
        shares, flags, inflation = np.full(len(n), pi0), np.zeros(len(n), int), np.ones(len(n))
    found = q <= fdr
    discoveries, cutoff = _count(found, groups), _largest(p, found, groups)
    return columns, Outcome(n, shares, discoveries, cutoff, flags, inflation)


def _new_columns(
    whole: Gathered, column: int, rule: Rule
) -> tuple[dict[str, np.ndarray], list[Outcome]]:
    p, log_p = whole.p[column], whole.log_p(column) if whole.underflows else None
    columns: dict[str, np.ndarray] = {}
    outcomes = []
    for _, rows, groups in blocks_of_groups(whole.groups):
        found, outcome = _block_columns(
            p[rows], None if log_p is None else log_p[rows], groups, rule
        )
        for name, values in found.items():
            columns.setdefault(name, np.empty(len(p), values.dtype))[rows] = values
        outcomes.append(outcome)
    if "log10_q" not in columns and (whole.rescaled or whole.underflows):
        with np.errstate(divide="ignore"):
            columns["log10_q"] = np.log10(columns["q"], dtype=np.float64)
    return columns, outcomes


def annotate(study: Study, targets: Targets, rule: Rule) -> Annotated:
    study.remember_rows = True
    whole, added, outcomes = gather(study), [], []
    for file in study.files:
        targets.check_format(file)
    for column, name in enumerate(study.columns):
        columns, more = _new_columns(whole, column, rule)
        prefix = f"{name}_" if study.by_column else ""
        added += [Added(kind, prefix, column, values) for kind, values in columns.items()]
        outcomes += more
    return Annotated(added, Outcome(*map(np.concatenate, zip(*outcomes, strict=True))))


class Outcomes:
    """Of all data sets of a run.

    Attributes:
        count: how many there are.
    """

    def __init__(self, fdr: float) -> None:
        self._fdr, self.count = fdr, 0
        self._parts: list[tuple[list[str], Outcome]] = []

    def add(self, run: FileRun, study: Study, result: Annotated) -> None:
        rows, labels = study.real_data_sets(result.outcome.n), study.labels()
        outcome = Outcome(*(values[rows] for values in result.outcome))
        self._parts.append(([run.label(study, labels[row]) for row in rows], outcome))
        self.count += len(rows)

    def records(self) -> Iterator[Record]:
        for labels, outcome in self._parts:
            for label, n, pi0, discoveries, cutoff, flags, _ in zip(labels, *outcome, strict=True):
                yield {
                    "dataset": label,
                    "n": int(n),
                    "pi0": float(pi0),
                    "discoveries": int(discoveries),
                    "cutoff": float(cutoff),
                    "flags": Flag(int(flags)).names,
                }

    def tell(self) -> None:
        for record in itertools.islice(self.records(), _DATA_SETS_TOLD):
            label, cutoff = str(record["dataset"]), record["cutoff"]
            found = f"{record['discoveries']:,} have q ≤ {self._fdr:g}"
            found += f", at the cut-off p ≤ {cutoff}" if record["discoveries"] else ""
            remark(
                f"{label if label.isprintable() else ascii(label)}: π0 = {record['pi0']:.4f} "
                f"from {record['n']} p-values; {found}"
            )
        if self.count > _DATA_SETS_TOLD:
            remark(f"and {self.count - _DATA_SETS_TOLD:,} more data sets; --summary lists them all")
        remark(advice_on_all([outcome for _, outcome in self._parts]))
