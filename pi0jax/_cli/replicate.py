"""pi0jax replicate"""

from typing import TYPE_CHECKING, Annotated, Any

from pi0jax._cli import options
from pi0jax._cli.console import remark
from pi0jax._cli.files import FileRun, check_output
from pi0jax._cli.records import write_records
from pi0jax._flags import Flag

if TYPE_CHECKING:
    from pi0jax._files.reading import Reader


def _studies(reader: "Reader") -> dict[str | None, tuple[Any, Any]]:
    """The ids and p-values of each study in a file. The reader's groups end with the ids."""
    import numpy as np

    from pi0jax._files.streaming import joined
    from pi0jax._inputs.groups import factorize

    (values, codes), split = joined(reader.parts()), len(reader.request.by)
    groups, group = factorize(np.fromiter((key[:split] for key in reader.groups), object))
    ids = np.fromiter(("\t".join(key[split:]) for key in reader.groups), object)[codes]
    members = {key: group[codes] == number for number, key in enumerate(groups)}
    return {
        reader.label(column, key): (ids[rows], p[rows])
        for column, p in zip(reader.columns, values, strict=True)
        for key, rows in members.items()
        if any(key) or not np.isnan(p[rows]).all()
    }


def command(
    files: options.Files,
    ids: Annotated[
        list[str] | None,
        options.option(
            "--id", "The column that identifies a test across studies. Repeatable.", "NAME"
        ),
    ] = None,
    column: options.Columns = None,
    by: options.By = None,
    wide: options.Wide = False,
    fdr: Annotated[float, options.option("--fdr", "The q-value that makes a discovery.")] = 0.05,
    method: options.MethodName = "auto",
    level: options.Level = 0.95,
    scale: options.ScaleOption = None,
    form: options.FormatOption = None,
    output: options.Output = None,
    plot: Annotated[
        str | None, options.option("--plot", "Also draw the heat map.", "IMAGE")
    ] = None,
) -> None:
    """Estimate π1 among each study's discoveries in each other study.

    A study is a file, a group or a column.
    """
    from pi0jax._api.replicate import replicate
    from pi0jax._estimators.names import as_estimator

    for target in (output, plot):
        check_output(target, files)
    estimator = as_estimator(method)
    run = FileRun(files, options.request(column, by, wide, scale, ids=tuple(ids or ())))
    studies = {
        run.label(path, k): v for path, found in run.each(_studies) for k, v in found.items()
    }
    result = replicate(studies, estimator, fdr=fdr, level=level)
    write_records(result.to_records(), form, output)
    remark(Flag.of(result.flags).advice)
    if 0 < result.discoveries.sum() == result.n.sum():
        remark("no discovery was found in another study; do the studies use the same ids?")
    if plot:
        from pi0jax import plot as plots

        plots.save(plots.replication(result, ax=plots.new_axes()), plot)
    run.finish()
