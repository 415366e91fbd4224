"""Which rows are tests: those that meet --where, and that test a variant, not a covariate."""

import operator
from collections import Counter
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from pi0jax._files import cells
from pi0jax._files.problem import FileProblem, as_option, listed, quoted
from pi0jax._files.request import Condition
from pi0jax._files.selection import Selection
from pi0jax._files.table import Batch, Table
from pi0jax._files.tools import is_variant_term

_ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_EXACT_WHOLE_NUMBERS = 2**53


class LeftOut(NamedTuple):
    rows: int
    reason: str


def _equal(column: pa.Array, value: str) -> np.ndarray:
    """As text, or as numbers if both are. A missing value equals any other."""
    labels, codes = cells.coded(column)
    if cells.is_missing(value) and value.strip(".-") == value:  # not a strand
        return np.array(list(map(cells.is_missing, cells.texts(labels))))[codes]
    if cells.is_number(value) and abs(number := cells.to_number(value)) < _EXACT_WHOLE_NUMBERS:
        with suppress(cells.NotANumber):
            return (cells.numbers(labels) == number)[codes]
        same = [cells.is_number(t) and cells.to_number(t) == number for t in cells.texts(labels)]
    elif pa.types.is_boolean(labels.type):
        same = [text.lower() == value.lower() for text in cells.texts(labels)]
    else:
        same = [text == value for text in cells.texts(labels)]
    return np.array(same)[codes]


class RowFilter:
    """Picks the rows of each batch, and counts the others.

    Attributes:
        numbers, labels: the columns that it needs.
    """

    def __init__(self, table: Table, selection: Selection) -> None:
        self._table, self._where, self._terms = table, selection.where, selection.terms
        self.numbers = [column for column, condition in self._where if condition.orders]
        self.labels = [column for column, condition in self._where if not condition.orders]
        self._unmet = 0
        self._rows_of_term: Counter[str] = Counter()
        if self._terms is not None:
            self.labels.append(self._terms)
            self._has_variant_terms = any(map(is_variant_term, table.sampled(self._terms)))
        # Beside decimal points, 1,234 is more likely to be a thousand.
        sample = (cell for row in table.sample for cell in row) if self.numbers else ()
        self._decimal_commas = not any("." in cell and cells.is_number(cell) for cell in sample)

    def _meets(self, batch: Batch, column: int, condition: Condition) -> np.ndarray:
        if not condition.orders:
            return _equal(batch.columns[column], condition.value) == (condition.operator == "==")
        try:
            values = cells.numbers(batch.columns[column], self._decimal_commas)
        except cells.NotANumber as error:
            complaint = f"is not a plain number, which {as_option('--where', str(condition))} needs"
            raise self._table.cell_problem(batch, column, error.row, complaint) from None
        return _ORDERS[condition.operator](values, cells.to_number(condition.value))

    def _is_tested(self, term: str) -> bool:
        return is_variant_term(term) or not self._has_variant_terms

    def _of_variants(self, column: pa.Array, kept: np.ndarray) -> np.ndarray:
        labels, codes = cells.coded(column)
        terms, counts = cells.texts(labels), np.bincount(codes[kept], minlength=len(labels))
        for term, count in zip(terms, counts.tolist(), strict=True):
            if count and not cells.is_missing(term):
                self._rows_of_term[term] += count
        # A row without a term may be a test, and so is not dropped unseen.
        return np.array([self._is_tested(t) or cells.is_missing(t) for t in terms])[codes]

    def kept(self, batch: Batch) -> np.ndarray | None:
        """For each row, whether it is a test. None if all are."""
        if not self.numbers and not self.labels:
            return None
        kept = np.ones(batch.height, bool)
        for column, condition in self._where:
            kept &= self._meets(batch, column, condition)
        self._unmet += len(kept) - int(np.count_nonzero(kept))
        if self._terms is not None:
            kept &= self._of_variants(batch.columns[self._terms], kept)
        return None if kept.all() else kept

    def finish(self) -> list[LeftOut]:
        """What was left out. Raises `FileProblem` if the rows that were kept mix several tests."""
        unmet = " and ".join(quoted(str(condition)) for _, condition in self._where)
        left_out = [LeftOut(self._unmet, f"that do not meet {unmet}")]
        if self._terms is not None:
            name, terms = self._table.names[self._terms], list(self._rows_of_term)
            tested = list(filter(self._is_tested, terms))
            if len({term.casefold() for term in tested}) > 1:
                example = f"{name} == {max(tested, key=is_variant_term)}"
                raise FileProblem(
                    f"the rows hold several tests, which column {quoted(name)} calls "
                    f"{listed(terms)}; keep one, as with {as_option('--where', example)}, "
                    f"or take each by itself with {as_option('--by', name)}"
                )
            others = [term for term in terms if term not in tested]
            rows = sum(self._rows_of_term[term] for term in others)
            reason = f"of covariates ({listed(others, 8)}), keeping {name} {listed(tested)}"
            left_out.append(LeftOut(rows, reason))
        return [part for part in left_out if part.rows]
