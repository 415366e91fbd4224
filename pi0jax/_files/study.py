"""Read one or more files as one table of tests."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from pi0jax._files.cells import is_missing, mostly_numbers
from pi0jax._files.filtering import RowFilter
from pi0jax._files.labels import Labels
from pi0jax._files.opening import open_table
from pi0jax._files.problem import FileProblem, listed, quoted
from pi0jax._files.reading import RunningTotal, Values, only_rows, read_side, read_values
from pi0jax._files.request import Request
from pi0jax._files.selection import Selection, Tests, select
from pi0jax._files.sources import Source
from pi0jax._files.table import Advance, Batch, Table, step_of

_LOOKALIKES_SHOWN = 5


class Note(NamedTuple):
    """Something to tell the user about a file. With `rows`, it says why so many were left out."""

    path: str
    text: str
    rows: int = 0


class Part(NamedTuple):
    """Some tests: the values of each column, and each row's numbers in `groups` and `ids`.

    `side` has each covariate or the weights. Categories are numbered by `Study.categories`.
    """

    columns: list[Values]
    groups: np.ndarray | None
    ids: np.ndarray | None
    side: list[np.ndarray]


class FileRead(NamedTuple):
    """What was read of a file.

    Attributes:
        ending: as in `Table`.
        columns: those of the tests.
        kept: for each row, whether it is a test.
    """

    source: Source
    ending: str | None
    columns: list[int]
    kept: np.ndarray


def _holds_text(cells: list[str]) -> bool:
    return not mostly_numbers(cells) and not all(map(is_missing, cells))


def _examples_of_values(table: Table, selection: Selection) -> str:
    examples = ""
    for column, condition in selection.where:
        values = list(dict.fromkeys(table.sampled(column)))
        examples += f"; {quoted(condition.column)} holds {listed(values, 5)}"
    return examples


class Study:
    """The files of one study. Its attributes fill as `parts` reads them.

    Attributes:
        columns: the names of the columns of tests.
        categories: for each covariate that holds text, by its position among them, the labels.
        files: what was read of each, if `remember_rows` is set.
    """

    def __init__(
        self,
        name: str,
        sources: Sequence[Source],
        request: Request,
        tell: Callable[[Note], None] = lambda note: None,
        advance: Advance = lambda share: None,
    ) -> None:
        self.name, self.sources, self.request = name, sources, request
        self._tell, self._advance = tell, advance
        self.groups, self.ids = Labels(), Labels()
        self.categories: dict[int, Labels] = {}
        self.columns: list[str] = []
        self.files: list[FileRead] = []
        self.remember_rows = False
        self._rows = 0
        self._example = ""

    def _in_common_order(self, table: Table, tests: list[Tests]) -> list[Tests]:
        """Files may order their columns differently, and name a single one differently."""
        names = [table.names[test.column] for test in tests]
        self.columns = self.columns or names
        if names == self.columns or (len(names) == len(self.columns) == 1 and not self.by_column):
            return tests
        if sorted(names) != sorted(self.columns) or len(set(names)) < len(names):
            raise FileProblem(
                f"it has the columns {listed(names)}, "
                f"but {self.sources[0].path} has {listed(self.columns)}"
            )
        return [tests[names.index(name)] for name in self.columns]

    def _side(self, table: Table, batch: Batch, position: int, column: int) -> np.ndarray:
        if position in self.categories:
            return self.categories[position].number([batch.columns[column]])
        return read_side(table, batch, column, self.request)

    def side_columns(self, parts: Sequence[np.ndarray]) -> dict[str, np.ndarray]:
        """The joined `Part.side` by name, with categories as text, or None if missing."""
        columns = list(parts)
        for position, labels in self.categories.items():
            texts = [None if is_missing(text) else text for text in labels.texts()]
            columns[position] = np.array(texts, object)[parts[position]]
        return dict(zip(self.request.side, columns, strict=True))

    def _file_parts(self, source: Source, table: Table, selection: Selection) -> Iterator[Part]:
        tests, rows = self._in_common_order(table, selection.tests), RowFilter(table, selection)
        columns = [test.column for test in tests]
        numbers = columns + [test.errors for test in tests if test.errors is not None]
        by, ids, all_kept = selection.by, selection.ids, [np.empty(0, bool)]
        total = RunningTotal()
        if not self.files and not self.request.weights:
            side = enumerate(selection.side)
            self.categories = {i: Labels() for i, c in side if _holds_text(table.sampled(c))}
        texts = [column for i, column in enumerate(selection.side) if i in self.categories]
        numbers += [column for column in selection.side if column not in texts]
        for batch in table.batches(numbers + rows.numbers, by + ids + texts + rows.labels):
            if not batch.height:
                continue
            self._rows += batch.height
            kept = rows.kept(batch)
            if self.remember_rows:
                all_kept.append(np.ones(batch.height, bool) if kept is None else kept)
            batch = batch if kept is None else only_rows(batch, np.flatnonzero(kept))
            if batch.height:
                values = [read_values(table, batch, test, self.request) for test in tests]
                if table.ends_with_total is not None:
                    total.add(values[0].values)
                yield Part(
                    values,
                    self.groups.number([batch.columns[c] for c in by]) if by else None,
                    self.ids.number([batch.columns[c] for c in ids]) if ids else None,
                    [self._side(table, batch, *place) for place in enumerate(selection.side)],
                )
        if table.ends_with_total and total.ends_with_its_sum:
            raise FileProblem("the last row is the total of the others, and no test; remove it")
        for left_out in rows.finish():
            self._tell(Note(source.path, left_out.reason, left_out.rows))
        self.files.append(FileRead(source, table.ending, columns, np.concatenate(all_kept)))

    def _no_tests(self) -> FileProblem:
        if not self._rows:
            return FileProblem("the table has no rows")
        conditions = " and ".join(quoted(str(condition)) for condition in self.request.where)
        return FileProblem(f"no row meets {conditions}{self._example}")

    def _tell_of_lookalikes(self) -> None:
        if alike := self.groups.lookalikes():
            # Escapes show the difference between two forms of one accent.
            sets = [" and ".join(map(ascii, labels)) for labels in alike[:_LOOKALIKES_SHOWN]]
            more = f"; and {len(alike) - len(sets)} more" if len(alike) > len(sets) else ""
            text = "groups that differ only in letter case or Unicode form are kept apart: "
            self._tell(Note(self.name, text + "; ".join(sets) + more))

    def parts(self) -> Iterator[Part]:
        """Reads the files, which can be done once."""
        any_tests = False
        for index, source in enumerate(self.sources):
            advance = step_of(self._advance, index, len(self.sources))
            with open_table(source, self.request, advance) as table:
                selection = select(table, self.request)
                self._tell(Note(source.path, selection.remark))
                if not any_tests:
                    self._example = _examples_of_values(table, selection)
                for part in self._file_parts(source, table, selection):
                    any_tests = True
                    yield part
        if not any_tests:
            raise self._no_tests()
        self._tell_of_lookalikes()

    @property
    def by_column(self) -> bool:
        return len(self.columns) > 1 or self.request.wide

    def labels(self) -> Sequence[str | None]:
        """A label for each data set: column by column, and within each, group by group.

        It is None if the whole study is one data set.
        """
        if not self.request.by:
            return self.columns if self.by_column else [None]
        groups = self.groups.texts()
        return [f"{c}/{g}" for c in self.columns for g in groups] if self.by_column else groups

    def real_data_sets(self, n: np.ndarray) -> np.ndarray:
        """The positions of all but the group that a spreadsheet's blank rows form."""
        if not self.request.by:
            return np.arange(len(n))
        labelled = np.fromiter(map(bool, self.groups.texts()), bool, len(self.groups))
        return np.flatnonzero(np.tile(labelled, len(self.columns)) | (n > 0))
