"""Work through the files that a command was given."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from typing import Self

import typer

from pi0jax._cli.console import describe, progress, remark
from pi0jax._cli.remarks import Remarks, report_failures
from pi0jax._files.problem import FileProblem, listed
from pi0jax._files.request import Request
from pi0jax._files.sources import Source, parquet_folder
from pi0jax._files.study import Study
from pi0jax._files.table import step_of


def identity(path: str) -> tuple[int, int] | None:
    """Equal for any two names of one file. None if there is no such file."""
    if not os.path.isfile(path):
        return None
    status = os.stat(path)
    return status.st_dev, status.st_ino


def check_output(output: str | None, inputs: Sequence[Source]) -> None:
    """Refuse, before any work, an output that cannot be written or would replace an input."""
    if output is None or output == "-":
        return
    if os.path.isdir(output):
        raise ValueError(f"{output} is a folder; give a file name")
    if not os.path.isdir(os.path.dirname(output) or "."):
        raise ValueError(f"the folder of {output} does not exist")
    if target := identity(output):
        for source in inputs:
            if identity(source.path) == target:
                raise ValueError(f"the output would overwrite the input {source.path}")


def _check_distinct(sources: Sequence[Source]) -> None:
    seen = set()
    for source in sources:
        if (key := identity(source.path) or source.path) in seen:
            raise ValueError(f"{source.path} is given twice, so its tests would count twice")
        seen.add(key)


class FileRun:
    """Works through studies. If one cannot be read, the rest are still done.

    The errors are reported on leaving its `with` block, and the exit status is then 1.

    Attributes:
        studies: the files of each, by its name.
        failed: the cause, by file.
    """

    def __init__(self, paths: Sequence[str], request: Request) -> None:
        self.request, self._copies = request, ExitStack()
        self.studies: dict[str, list[Source]] = {}
        self.failed: dict[str, str] = {}
        found = [(path, self._sources(path)) for path in paths]
        self._files = sum(max(len(sources), 1) for _, sources in found)
        self._labels_name_file = len(paths) > 1 and not request.together
        if not request.together:
            self.studies = {path: sources for path, sources in found if sources}
        elif not self.failed:
            name = f"{paths[0]} and {len(paths) - 1} more" if len(paths) > 1 else paths[0]
            self.studies = {name: [source for _, sources in found for source in sources]}
        for sources in self.studies.values():
            _check_distinct(sources)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._copies.close()
        report_failures(self.failed, self._files)
        if self.failed and error is None:
            raise typer.Exit(1)

    def _sources(self, path: str) -> list[Source]:
        if not os.path.isdir(path):
            return [Source(path)]
        try:
            sources, others = parquet_folder(path)
        except (FileProblem, OSError) as error:
            self._fail(path, error)
            return []
        left_out = f", without {listed(others, 5)}" if others else ""
        remark(f"{path}: reading its {len(sources)} Parquet files as one study{left_out}")
        return sources

    def _fail(self, name: str, error: FileProblem | OSError) -> None:
        if isinstance(error, FileProblem):
            self.failed[error.path or name] = str(error)
        else:
            self.failed[error.filename or name] = (error.strerror or describe(error)).lower()

    @property
    def sources(self) -> list[Source]:
        return [source for sources in self.studies.values() for source in sources]

    def keep_pipes(self) -> None:
        """For a command that reads its files twice."""
        for source in self.sources:
            source.keep(self._copies)

    def each[T](
        self,
        work: Callable[[Study], T],
        names: Sequence[str] | None = None,
        request: Request | None = None,
    ) -> Iterator[tuple[Study, T]]:
        """The result of `work` for each study, or for those with these names, that can be read."""
        remarks, names = Remarks(self._files), list(self.studies) if names is None else names
        title = names[0] if len(names) == 1 else f"{len(names)} files"
        with progress(title) as advance:
            for done, name in enumerate(names):
                study = Study(
                    name,
                    self.studies[name],
                    request or self.request,
                    lambda note: remarks.add(*note),
                    step_of(advance, done, len(names)),
                )
                try:
                    result = work(study)
                except (FileProblem, OSError) as error:
                    self._fail(name, error)
                else:
                    yield study, result
        remarks.summarise()

    def label(self, study: Study, within: str | None) -> str:
        """The name of a data set: its study, its label in the study, or both if need be."""
        if within is None:
            return study.name
        return f"{study.name}:{within}" if self._labels_name_file else within
