"""Where `qvalues` writes each table."""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from pi0jax._cli.files import check_output, identity
from pi0jax._cli.records import ending_of
from pi0jax._files.appending import Added, write_with_columns
from pi0jax._files.compression import Compression, compressing, split_ending
from pi0jax._files.opening import open_table
from pi0jax._files.problem import FileProblem
from pi0jax._files.sources import STANDARD_INPUT, Source
from pi0jax._files.study import FileRead, Study
from pi0jax._files.table import Table
from pi0jax._files.writing import atomic_output

_BINARY = ("parquet", "npy")
_WORKBOOKS = ("xlsx", "xlsm", "xlsb", "xls", "ods")


def _paths_in(folder: str, arguments: Sequence[str], sources: Sequence[Source]) -> dict[str, str]:
    """Each file keeps its name, and as much of its folders as tells it from the others."""
    if STANDARD_INPUT in arguments:
        raise ValueError("standard input has no name to write it under in a folder")
    parents = [
        p if os.path.isdir(p) else os.path.dirname(p) for p in map(os.path.abspath, arguments)
    ]
    root, paths = os.path.commonpath(parents), {}
    names = [os.path.basename(source.path) for source in sources]
    is_flat = len(set(names)) == len(names) and not any(map(os.path.isdir, arguments))
    for source, name in zip(sources, names, strict=True):
        name = name if is_flat else os.path.relpath(source.path, root)
        if ending_of(name) in _WORKBOOKS:
            name += ".csv"
        paths[source.path] = os.path.join(folder, name)
    return paths


def _check_outside(folder: str, arguments: Sequence[str]) -> None:
    for argument in filter(os.path.isdir, arguments):
        if Path(argument).resolve() in Path(folder).resolve().parents:
            raise ValueError(f"{folder} lies in {argument}, which would then hold each row twice")


class Targets:
    """The output of each input. One may replace its own input, but no other."""

    def __init__(
        self, arguments: Sequence[str], sources: Sequence[Source], output: str | None
    ) -> None:
        is_one = len(arguments) == 1 and not os.path.isdir(arguments[0])
        self._in_folder = not is_one or os.path.isdir(output or "") or (output or "").endswith("/")
        if not self._in_folder:
            check_output(output, [])
            self._paths = {arguments[0]: output or "-"}
            return
        if output in (None, "-") or (os.path.exists(output) and not os.path.isdir(output)):
            raise ValueError("each file is written by itself; name a folder for them with -o")
        _check_outside(output, arguments)
        self._paths = _paths_in(output, arguments, sources)
        if len(set(self._paths.values())) < len(self._paths):
            raise ValueError(f"two of the files would have the same name in {output}")
        inputs = {identity(source.path): source.path for source in sources}
        for path, target in self._paths.items():
            if (old := identity(target)) in inputs and old not in (None, identity(path)):
                raise ValueError(f"the output for {path} would overwrite the input {inputs[old]}")

    def check_unused(self, other: str | None) -> None:
        if other and os.path.realpath(other) in map(os.path.realpath, self._paths.values()):
            raise ValueError(f"a table is written to {other} too; give the summary another name")

    def _in_place(self, source: Source) -> bool:
        return source.on_disk and identity(self._paths[source.path]) == identity(source.path)

    def check_format(self, file: FileRead) -> None:
        target, own = self._paths[file.source.path], (file.ending or ".")[1:]
        asked, keeps_name = ending_of(target), self._in_folder or self._in_place(file.source)
        if own in _WORKBOOKS:
            if asked in _WORKBOOKS + _BINARY or self._in_place(file.source):
                raise FileProblem("a sheet is written as text; pass -o with a new .csv or .tsv")
        elif keeps_name:
            return
        elif own in _BINARY and (asked != own or split_ending(target)[1]):
            raise FileProblem(
                f"the output keeps the format of the input; pass -o with a name that ends in .{own}"
            )
        elif not own and asked in _WORKBOOKS + _BINARY:
            raise FileProblem("the output keeps the format of the input; it will be text")

    def _compression(self, source: Source, table: Table) -> Compression | None:
        asked = split_ending(self._paths[source.path])[1]
        stays_bgzip = (asked, table.compression) == ("gzip", "bgzip")  # which tabix needs
        keeps_name = self._in_folder or self._in_place(source)
        return table.compression if keeps_name or stays_bgzip else asked

    def write(self, study: Study, added: Sequence[Added]) -> None:
        """Each of `added` has a value per test, and counts its source among `Study.columns`."""
        done = 0
        for file in study.files:
            tests = slice(done, done + int(np.count_nonzero(file.kept)))
            done = tests.stop
            own = [
                new._replace(
                    source=file.columns[new.source], values=_spread(new.values[tests], file.kept)
                )
                for new in added
            ]
            target = self._paths[file.source.path]
            if self._in_folder:
                os.makedirs(os.path.dirname(target), exist_ok=True)
            with (
                atomic_output(target) as raw,
                open_table(file.source, study.request) as table,
                compressing(raw, self._compression(file.source, table)) as stream,
            ):
                write_with_columns(table, own, stream, "\t" if ending_of(target) == "tsv" else ",")


def _spread(values: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """A row that is not a test gets NaN."""
    if len(values) == len(kept):
        return values
    spread = np.full(len(kept), np.nan, values.dtype)
    spread[kept] = values
    return spread
