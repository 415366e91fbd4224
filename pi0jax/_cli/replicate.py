"""pi0jax replicate"""

from dataclasses import replace
from typing import Annotated

from pi0jax._cli import options
from pi0jax._cli.console import remark
lazy import pi0jax.plot as plots
lazy from pi0jax._api.replicate import Replication, check_fdr, replicate_numbered
lazy from pi0jax._cli.files import FileRun, check_output
lazy from pi0jax._cli.fitting import checked_settings
lazy from pi0jax._cli.matching import read_studies
lazy from pi0jax._cli.records import check_text_output, write_records
lazy from pi0jax._cli.whole import checked_null
lazy from pi0jax._files.request import Request
lazy from pi0jax._flags import Flag


def _tell(result: Replication) -> None:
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
            plots.save(plots.replication(result, ax=plots.new_axes()), plot)
