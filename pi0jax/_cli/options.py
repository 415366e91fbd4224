"""Options that several commands share."""

from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from pi0jax._files.selection import Request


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


def option(flag: str, text: str, metavar: str | None = None) -> typer.models.OptionInfo:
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
    option("--column -c", "The p-value column, if it has no usual name. Repeatable.", "NAME"),
]
By = Annotated[
    list[str] | None, option("--by", "One data set per value of this column. Repeatable.", "NAME")
]
Wide = Annotated[bool, option("--wide", "One data set per column.")]
ScaleOption = Annotated[
    ScaleName | None, option("--scale", "What the column holds, if its name does not tell.")
]
MethodName = Annotated[
    str, option("--method -m", "The estimator, such as auto, storey or celisse_robin.", "NAME")
]
Level = Annotated[float, option("--level", "The confidence of the interval.")]
OnInvalid = Annotated[
    Invalid, option("--on-invalid", "Stop at a value outside [0, 1], or flag its data set.")
]
FormatOption = Annotated[
    Format | None, option("--format -f", "By default a table, or what the ending of OUT suggests.")
]
Output = Annotated[
    str | None, option("--output -o", "Write here instead of to standard output.", "OUT")
]


def request(
    columns: list[str] | None,
    by: list[str] | None,
    wide: bool,
    scale: ScaleName | None,
    on_invalid: Invalid = Invalid.stop,
    ids: tuple[str, ...] | None = None,
) -> "Request":
    from pi0jax._files.selection import Request

    return Request(
        tuple(columns or ()),
        tuple(by or ()),
        wide,
        scale.value if scale else None,  # type: ignore[arg-type]
        on_invalid is Invalid.flag,
        ids,
    )
