"""Work through the files that a command was given."""

import os
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, TypeVar

import typer

from pi0jax._cli.console import describe, progress, remark

if TYPE_CHECKING:
    from pi0jax._files.reading import Reader
    from pi0jax._files.selection import Request

T = TypeVar("T")


def check_output(output: str | None, inputs: Sequence[str]) -> None:
    """Refuse, before any work, an output that cannot be written or would replace an input."""
    if output is None or output == "-":
        return
    if os.path.isdir(output):
        raise ValueError(f"{output} is a folder; give a file name")
    if not os.path.isdir(os.path.dirname(output) or "."):
        raise ValueError(f"the folder of {output} does not exist")
    if os.path.isfile(output):
        for path in filter(os.path.exists, inputs):
            if os.path.samefile(path, output):
                raise ValueError(f"the output would overwrite the input {path}")


class FileRun:
    """Works through files. One that cannot be read is reported, and the rest are still done."""

    def __init__(self, paths: Sequence[str], request: "Request") -> None:
        self.paths, self.request, self.failed = paths, request, False
        self.opened: dict[str, str] = {}  # copies of inputs that can be read just once

    def each(self, work: Callable[["Reader"], T]) -> Iterator[tuple[str, T]]:
        from pi0jax._files.opening import open_table
        from pi0jax._files.problem import FileProblem
        from pi0jax._files.reading import Reader

        for path in self.paths:
            try:
                with (
                    progress(path) as advance,
                    open_table(self.opened.get(path, path), self.request.names, advance) as table,
                ):
                    reader = Reader(table, self.request)
                    remark(f"{path}: {reader.selection.remark}")
                    result = work(reader)
            except (FileProblem, OSError) as error:
                remark(f"error: {path}: {describe(error)}")
                self.failed = True
            else:
                yield path, result

    def label(self, path: str, within: object) -> str:
        """The name of a data set: its file, its label in the file, or both if need be."""
        if within is None:
            return path
        return str(within) if len(self.paths) == 1 else f"{path}:{within}"

    def finish(self) -> None:
        if self.failed:
            raise typer.Exit(1)
