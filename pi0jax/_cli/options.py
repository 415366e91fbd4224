"""Options that several commands share."""

import os
from collections.abc import Callable, Iterator, Sequence
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, TypeVar

import typer

from pi0jax._cli.console import describe, progress, remark

if TYPE_CHECKING:
    from pi0jax._files.reading import Reader
    from pi0jax._files.selection import Request

T = TypeVar("T")


class Format(StrEnum):
    table = "table"
    csv = "csv"
    json = "json"


class ScaleName(StrEnum):
    p = "p"
    minus_log10 = "-log10"
    log10 = "log10"


class Invalid(StrEnum):
    stop = "raise"
    flag = "flag"


def _option(flag: str, text: str, metavar: str | None = None) -> typer.models.OptionInfo:
    return typer.Option(*flag.split(), help=text, metavar=metavar)


Files = Annotated[
    list[str],
    typer.Argument(
        metavar="FILE...",
        help="Delimited text (plain or compressed), Parquet or .npy; - is standard input.",
    ),
]
Columns = Annotated[
    list[str] | None,
    _option("--column -c", "The p-value column, if it has no usual name. Repeatable.", "NAME"),
]
By = Annotated[
    list[str] | None, _option("--by", "One data set per value of this column. Repeatable.", "NAME")
]
Wide = Annotated[bool, _option("--wide", "One data set per column.")]
ScaleOption = Annotated[
    ScaleName | None, _option("--scale", "What the column holds, if its name does not tell.")
]
MethodName = Annotated[
    str, _option("--method -m", "The estimator, such as auto, storey or celisse_robin.", "NAME")
]
Level = Annotated[float, _option("--level", "The confidence of the interval.")]
OnInvalid = Annotated[
    Invalid, _option("--on-invalid", "Stop at a value outside [0, 1], or flag its data set.")
]
FormatOption = Annotated[
    Format | None, _option("--format -f", "By default a table, or what the ending of OUT suggests.")
]
Output = Annotated[
    str | None, _option("--output -o", "Write here instead of to standard output.", "OUT")
]


def request(
    columns: list[str] | None,
    by: list[str] | None,
    wide: bool,
    scale: ScaleName | None,
    on_invalid: Invalid = Invalid.stop,
) -> "Request":
    from pi0jax._files.selection import Request

    return Request(
        tuple(columns or ()),
        tuple(by or ()),
        wide,
        scale.value if scale else None,  # type: ignore[arg-type]
        on_invalid is Invalid.flag,
    )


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

    def each(self, work: Callable[["Reader"], T]) -> Iterator[tuple[str, T]]:
        from pi0jax._files.opening import open_table
        from pi0jax._files.problem import FileProblem
        from pi0jax._files.reading import Reader

        for path in self.paths:
            try:
                with (
                    progress(path) as advance,
                    open_table(path, self.request.names, advance) as table,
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
