"""pi0jax qvalues"""

import os
import shutil
import sys
import tempfile
from contextlib import ExitStack
from typing import TYPE_CHECKING, Annotated, Any

import typer

from pi0jax._cli import options
from pi0jax._cli.console import remark
from pi0jax._cli.files import FileRun, check_output

if TYPE_CHECKING:
    from pi0jax._files.reading import Reader


def _rereadable(path: str, stack: ExitStack) -> str:
    """A pipe is copied, as the table is read once for π0 and once to write it out."""
    if path != "-" and (os.path.isfile(path) or os.path.isdir(path) or not os.path.exists(path)):
        return path
    copy = os.path.join(stack.enter_context(tempfile.TemporaryDirectory()), "input")
    with open(copy, "wb") as target, sys.stdin.buffer if path == "-" else open(path, "rb") as pipe:
        shutil.copyfileobj(pipe, target)
    return copy


def _check_ending(output: str | None, ending: str | None) -> None:
    binary = [e for e in (".parquet", ".npy") if (output or "").lower().endswith(e)]
    if binary != [ending] * (ending is not None):
        wanted = f"pass -o with a name that ends in {ending}" if ending else "it will be text"
        raise ValueError(f"the output keeps the format of the input; {wanted}")


def command(
    file: Annotated[str, typer.Argument(metavar="FILE", help="A table, as for estimate.")],
    column: options.Columns = None,
    by: options.By = None,
    wide: options.Wide = False,
    method: options.MethodName = "auto",
    pi0: Annotated[
        float | None, options.option("--pi0", "Use this π0; 1 gives Benjamini–Hochberg.")
    ] = None,
    scale: options.ScaleOption = None,
    on_invalid: options.OnInvalid = options.Invalid.stop,
    output: options.Output = None,
) -> None:
    """Add the columns q and lfdr to a table."""
    from pi0jax._api.estimate import estimate_rows
    from pi0jax._engine.chunks import just_once
    from pi0jax._estimators.names import as_estimator
    from pi0jax._fdr.local import local_fdr_of_rows
    from pi0jax._fdr.null_share import null_share, share_from
    from pi0jax._fdr.qvalues import qvalues_of_rows
    from pi0jax._files.appending import unused_name, write_with_columns
    from pi0jax._files.opening import open_table
    from pi0jax._files.streaming import joined
    from pi0jax._files.writing import atomic_output, compressed_as
    from pi0jax._inputs.convert import rows_or_groups

    check_output(output, [])  # replacing the input loses nothing
    estimator = as_estimator(method)

    def new_columns(reader: "Reader") -> tuple[int, dict[str, Any]]:
        _check_ending(output, reader.table.ending)
        (values, groups), columns = joined(reader.parts()), {}
        for name, p in zip(reader.columns, values, strict=True):
            rows, prefix = rows_or_groups(p, -1, None, groups), f"{name}_" * reader.by_column
            if pi0 is not None:
                share = null_share(rows, pi0, "flag")
            else:
                with just_once():
                    fit = estimate_rows(rows, estimator, 0.95, "flag")
                share = share_from(fit)
                if groups is None:
                    remark(f"{name}: π0 = {fit.pi0:.4f} from {fit.n} p-values")
                remark(fit.all_flags.advice)
            columns[unused_name(prefix + "q", reader.table)] = qvalues_of_rows(rows, share)
            columns[unused_name(prefix + "lfdr", reader.table)] = local_fdr_of_rows(rows, share)
        return reader.selection.columns[0], columns

    run = FileRun([file], options.request(column, by, wide, scale, on_invalid))
    with ExitStack() as stack:
        source = run.opened[file] = _rereadable(file, stack)
        for _, (p_column, columns) in run.each(new_columns):
            with (
                atomic_output(output) as raw,
                compressed_as(output, raw) as stream,
                open_table(source, run.request.names) as table,
            ):
                write_with_columns(table, p_column, columns, stream)
    run.finish()
