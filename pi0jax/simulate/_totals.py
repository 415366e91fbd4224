"""What is added up over the replicates of a cell."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from pi0jax._flags import Flag
from pi0jax._math.numerics import AnyArray

FLAGS = {f"flag_{str(flag.name).lower()}": flag for flag in Flag if flag != Flag.INVALID}


def _with_batches(*terms: str) -> tuple[str, ...]:
    """Each term, and then for each the squares of its sums over a batch."""
    return (*terms, *(f"batch_{term}" for term in terms))


TOTALS = _with_batches(
    *("error", "error_2", "error_3", "error_4"),
    *("intervals", "covered", "width", "width_2"),
    *("flagged", *FLAGS),
)
"""For each method."""
FDR_TOTALS = _with_batches("fdp", "fdp_2", "power", "power_2", "discoveries", "discoveries_2")
"""For each method and FDR level."""

_PROPORTION_DIGITS = 3


class Replicates(NamedTuple):
    """What some replicates gave. They run along the last axis.

    Attributes:
        pi0, lower, upper, flags: for each method. `flags` is None if the draws cannot tell them.
        false, true: the discoveries of each kind, for each method and FDR level.
        effects: how many tests were not null.
        truth: each one's own π0, if the model's varies.
    """

    pi0: AnyArray
    lower: AnyArray
    upper: AnyArray
    flags: AnyArray
    false: AnyArray = None
    true: AnyArray = None
    effects: AnyArray = None
    truth: AnyArray = None

    def terms(self, pi0: float) -> list[np.ndarray]:
        """Each has the shape [methods, replicates]."""
        truth = pi0 if self.truth is None else self.truth
        error, has_interval = self.pi0 - truth, ~np.isnan(self.upper)
        square, width = error**2, np.where(has_interval, self.upper - self.lower, 0)
        covered = (self.lower <= truth) & (truth <= self.upper)
        flags = [
            np.full(error.shape, np.nan) if self.flags is None else self.flags & bits != 0
            for bits in (-1, *map(int, FLAGS.values()))
        ]
        powers = (error, square, square * error, square**2)
        return [*powers, has_interval, covered, width, width**2, *flags]

    @property
    def proportions(self) -> np.ndarray:
        """Of the discoveries that are false."""
        return self.false / np.maximum(self.false + self.true, 1)

    def fdr_terms(self) -> list[np.ndarray]:
        """Each has the shape [methods, levels, replicates]."""
        figures = self.proportions, self.true / np.maximum(self.effects, 1), self.false + self.true
        return [figure.astype(float) ** power for figure in figures for power in (1, 2)]


def _in_turn(total: np.ndarray, term: np.ndarray) -> np.ndarray:
    """One entry at a time, so that the rounding does not depend on chunks or on restarts."""
    if term.dtype == bool:
        return total + term.sum(-1)
    running = np.concatenate([total[..., None], term], -1)
    return np.cumsum(running, -1, out=running)[..., -1]


def added(totals: np.ndarray, terms: list[np.ndarray], batch: int | None) -> np.ndarray:
    """`terms` must hold whole batches."""
    if batch is not None:
        terms = terms + [x.reshape(*x.shape[:-1], -1, batch).sum(-1) ** 2 for x in terms]
    result = np.full_like(totals, np.nan)
    for place, term in enumerate(terms):
        result[..., place] = _in_turn(totals[..., place], term)
    return result


def tallied(proportions: np.ndarray) -> Counter[float]:
    """How often each value occurs, to three digits. That bounds the memory, and gives quantiles."""
    exponent = np.floor(np.log10(np.where(proportions > 0, proportions, 1)))
    unit = 10 ** (_PROPORTION_DIGITS - 1 - exponent)
    values, counts = np.unique(np.rint(proportions * unit) / unit, return_counts=True)
    return Counter(dict(zip(values.tolist(), counts.tolist(), strict=True)))


def quantile_and_error(tally: Counter[float], level: float) -> tuple[float, float]:
    """The standard error comes from the order statistics two standard errors to each side."""
    if not (count := tally.total()):
        return np.nan, np.nan
    values = sorted(tally)
    reached = np.cumsum([tally[value] for value in values])
    ranks = count * level + 2 * (count * level * (1 - level)) ** 0.5 * np.array([-1, 0, 1])
    low, middle, high = np.take(values, reached.searchsorted(ranks - 1e-9), mode="clip")
    return middle, (high - low) / 4 if count > 1 else np.nan
