"""pi0jax replicate"""

from dataclasses import replace
from typing import TYPE_CHECKING, Annotated

from pi0jax._cli import options
from pi0jax._cli.console import remark

if TYPE_CHECKING:
    from pi0jax._api.replicate import Replication
    from pi0jax._files.request import Request


def _tell(result: "Replication") -> None:
    from pi0jax._flags import Flag

    pairs = result.to_records()
    if unlisted := [pair for pair in pairs if pair["unlisted"]]:
        remark(
            f"{len(unlisted)} of the look-ups are in a study that lists only its small p-values, "
            f"such as {unlisted[0]['replication']}; a discovery that it lacks failed to replicate"
        )
    remark(Flag.of(result.flags).advice)
    if result.discoveries.any() and all(pair["n"] == pair["unlisted"] for pair in pairs):
        remark("no discovery was found in another study; do the studies use the same ids?")


@options.reads_files
def command(
    files: options.Files,
    request: "Request",
    ids: Annotated[
        list[str] | None,
        options.option(
            "--id", "The column that identifies a test across studies. Repeatable.", "NAME"
        ),
    ] = None,
    lookup: Annotated[
        list[str] | None,
        options.option("--lookup", "Look the discoveries up only here. Repeatable.", "FILE"),
    ] = None,
    lookup_column: Annotated[
        str | None, options.option("--lookup-column", "The column to look them up in.", "NAME")
    ] = None,
    fdr: options.Fdr = 0.05,
    method: options.MethodName = "auto",
    null: options.NullText = None,
    level: options.Level = 0.95,
    form: options.FormatOption = None,
    output: options.Output = None,
    plot: Annotated[
        str | None, options.option("--plot", "Also draw the heat map.", "IMAGE")
    ] = None,
) -> None:
    """Estimate π1 among each study's discoveries in each other study.

    A study is a file, a group or a column.
    """
    from pi0jax._api.replicate import check_fdr, replicate_numbered
    from pi0jax._cli.files import FileRun, check_output
    from pi0jax._cli.fitting import checked_settings
    from pi0jax._cli.matching import read_studies
    from pi0jax._cli.records import check_text_output, write_records
    from pi0jax._cli.whole import checked_null

    settings = checked_settings(method, level)
    estimator, under = settings.estimator, checked_null(null, settings)
    check_fdr(fdr)
    if request.together and lookup:
        raise ValueError("--together would join the files of --lookup with the others")
    with FileRun([*files, *(lookup or ())], replace(request, ids=tuple(ids or ()))) as run:
        for target in (output, plot):
            check_output(target, run.sources)
        check_text_output(output)
        studies, targets, known = read_studies(run, files, lookup or [], lookup_column, under)
        result = replicate_numbered(
            studies, targets, lambda number: known.texts()[number], estimator, fdr, level
        )
        write_records(result.to_records(), form, output)
        _tell(result)
        if plot:
            from pi0jax import plot as plots

            plots.save(plots.replication(result, ax=plots.new_axes()), plot)
