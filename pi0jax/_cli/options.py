"""Options that several commands share."""

import inspect
from collections.abc import Callable
from enum import StrEnum
from typing import Annotated, Any

import typer

lazy from pi0jax._files.request import Condition, Request


class Format(StrEnum):
    table = "table"
    csv = "csv"
    json = "json"


class ScaleName(StrEnum):
    p = "p"
    minus_log10 = "-log10"
    log10 = "log10"
    ln = "ln"
    z = "z"
    chi2 = "chi2"


class Alternative(StrEnum):
    two_sided = "two-sided"
    less = "less"
    greater = "greater"


class Invalid(StrEnum):
    stop = "raise"
    flag = "flag"


def option(flag: str, text: str, metavar: str | None = None) -> typer.models.OptionInfo:
    return typer.Option(*flag.split(), help=text, metavar=metavar)


Files = Annotated[
    list[str],
    typer.Argument(
        metavar="FILE...",
        help="Delimited text (plain or compressed), GWAS-VCF, a workbook, .npy, Parquet or a "
        "folder of it; - is standard input.",
    ),
]
Columns = Annotated[
    list[str] | None,
    option("--column -c", "The p-value column, or a pattern such as 'P_*'. Repeatable.", "NAME"),
]
By = Annotated[
    list[str] | None, option("--by", "One data set per value of this column. Repeatable.", "NAME")
]
Wide = Annotated[bool, option("--wide", "One data set per column.")]
Where = Annotated[
    list[str] | None,
    option("--where", "Keep these rows; OP is == != < <= > >=. Repeatable.", "'COLUMN OP VALUE'"),
]
Together = Annotated[bool, option("--together", "All files are one study.")]
AlternativeOption = Annotated[Alternative, option("--alternative", "Which tail of z counts.")]
StandardError = Annotated[
    str | None,
    option("--se", "The column of standard errors; --column is then the effect.", "NAME"),
]
Sheet = Annotated[str | None, option("--sheet", "The sheet of a workbook.", "NAME")]
TestCount = Annotated[
    int | None,
    typer.Option(
        "--n-tests",
        help="How many tests each data set had, if only the smallest p-values are listed.",
        metavar="N",
        min=1,
        max=2**53,
    ),
]
Fdr = Annotated[float, option("--fdr", "The q-value that makes a discovery.")]
ScaleOption = Annotated[
    ScaleName | None, option("--scale", "What the column holds, if its name does not tell.")
]
MethodName = Annotated[
    str, option("--method -m", "The estimator, such as auto, storey or celisse_robin.", "NAME")
]
NullText = Annotated[
    str | None,
    option("--null", "Fit a normal null to the scores, or give one.", "empirical|MEAN,SD"),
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


def _request(
    column: Columns = None,
    by: By = None,
    wide: Wide = False,
    where: Where = None,
    together: Together = False,
    scale: ScaleOption = None,
    alternative: AlternativeOption = Alternative.two_sided,
    se: StandardError = None,
    sheet: Sheet = None,
) -> "Request":
    return Request(
        columns=tuple(column or ()),
        by=tuple(by or ()),
        wide=wide,
        where=tuple(map(Condition.parse, where or ())),
        together=together,
        scale=scale.value if scale else None,
        alternative=alternative.value,
        se=se,
        sheet=sheet,
    )


def reads_files(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the options that say what to read, in place of its parameter `request`.

    Its type is quoted, or reading the signature would import NumPy and Arrow for --help.
    """
    shared = inspect.signature(_request).parameters
    parameters: list[inspect.Parameter] = []
    for parameter in inspect.signature(command).parameters.values():
        parameters += shared.values() if parameter.name == "request" else [parameter]

    def with_options(**values: Any) -> None:
        request = _request(**{name: values.pop(name) for name in shared})
        command(request=request, **values)

    with_options.__doc__ = command.__doc__
    with_options.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    with_options.__annotations__ = {p.name: p.annotation for p in parameters}
    return with_options
