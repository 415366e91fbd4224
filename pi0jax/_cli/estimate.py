"""pi0jax estimate"""

from pi0jax._cli import options
from pi0jax._cli.console import remark
from pi0jax._cli.files import FileRun, check_output
from pi0jax._cli.records import write_records
from pi0jax._flags import Flag


def command(
    files: options.Files,
    column: options.Columns = None,
    by: options.By = None,
    wide: options.Wide = False,
    method: options.MethodName = "auto",
    level: options.Level = 0.95,
    scale: options.ScaleOption = None,
    on_invalid: options.OnInvalid = options.Invalid.stop,
    form: options.FormatOption = None,
    output: options.Output = None,
) -> None:
    """Estimate π0 for each file, group or column."""
    from pi0jax._api.estimate import checked_level
    from pi0jax._estimators.names import as_estimator
    from pi0jax._files.streaming import estimate_file

    check_output(output, files)
    estimator, level = as_estimator(method), checked_level(level)
    run = FileRun(files, options.request(column, by, wide, scale, on_invalid))
    records, flags = [], Flag(0)
    for path, fit in run.each(lambda reader: estimate_file(reader, estimator, level)):
        records += [r | {"dataset": run.label(path, r["dataset"])} for r in fit.to_records()]
        flags |= fit.all_flags
    if records:
        write_records(records, form, output)
    remark(flags.advice)
    run.finish()
