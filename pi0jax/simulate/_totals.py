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

    def terms(self, pi0: float) -> np.ndarray:
        """Shape [methods, terms, replicates]."""
        truth = pi0 if self.truth is None else self.truth
        error, has_interval = self.pi0 - truth, ~np.isnan(self.upper)
        square, width = error**2, np.where(has_interval, self.upper - self.lower, 0)
        covered = (self.lower <= truth) & (truth <= self.upper)
        flags = [
            np.full(error.shape, np.nan) if self.flags is None else self.flags & bits != 0
            for bits in (-1, *map(int, FLAGS.values()))
        ]
        powers = (error, square, square * error, square**2)
        return np.stack([*powers, has_interval, covered, width, width**2, *flags], 1)

    @property
    def proportions(self) -> np.ndarray:
        """Of the discoveries that are false."""
        return self.false / np.maximum(self.false + self.true, 1)

    def fdr_terms(self) -> np.ndarray:
        """Shape [methods, levels, terms, replicates]."""
        figures = self.proportions, self.true / np.maximum(self.effects, 1), self.false + self.true
        return np.stack([figure**power for figure in figures for power in (1, 2)], 2)


def _in_turn(totals: np.ndarray, terms: np.ndarray) -> np.ndarray:
    """One term at a time, so that the rounding does not depend on chunks or on restarts."""
    terms[..., 0] += totals
    return np.cumsum(terms, -1)[..., -1]


def added(totals: np.ndarray, terms: np.ndarray, batch: int | None) -> np.ndarray:
    """`terms` must hold whole batches, and is overwritten."""
    sums, squares = np.split(totals, 2, -1)
    if batch is None:
        squares = np.full_like(squares, np.nan)
    else:
        squares = _in_turn(squares, terms.reshape(*terms.shape[:-1], -1, batch).sum(-1) ** 2)
    return np.concatenate([_in_turn(sums, terms), squares], -1)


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
