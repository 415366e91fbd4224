"""pi0jax report"""

from typing import TYPE_CHECKING, Annotated, Any

from pi0jax._cli import options
from pi0jax._cli.console import remark
from pi0jax._cli.files import FileRun, check_output

if TYPE_CHECKING:
    from pi0jax._files.reading import Reader


def _data_sets(reader: "Reader") -> dict[str | None, Any]:
    from pi0jax._files.streaming import data_sets, is_blank, joined

    sets = data_sets(joined(reader.parts()))
    blank = is_blank(reader, [(p == p).sum() for p in sets])
    return {
        label: p for label, p, drop in zip(reader.labels(), sets, blank, strict=True) if not drop
    }


def command(
    files: options.Files,
    column: options.Columns = None,
    by: options.By = None,
    wide: options.Wide = False,
    method: options.MethodName = "auto",
    level: options.Level = 0.95,
    scale: options.ScaleOption = None,
    on_invalid: options.OnInvalid = options.Invalid.stop,
    output: Annotated[
        str | None, options.option("--output -o", "By default a new report.html.", "OUT")
    ] = None,
) -> None:
    """Write one self-contained HTML page with estimates, advice and pictures."""
    import os

    from pi0jax._estimators.names import as_estimator
    from pi0jax._files.writing import atomic_output
    from pi0jax.plot import html_report

    if output is None and os.path.exists("report.html"):
        raise ValueError("report.html exists; name the output with -o, which may replace it")
    output = output or "report.html"
    check_output(output, files)
    as_estimator(method)
    run = FileRun(files, options.request(column, by, wide, scale, on_invalid))
    sets = {run.label(path, k): p for path, found in run.each(_data_sets) for k, p in found.items()}
    if sets:
        page = html_report(sets, method, level=level)
        with atomic_output(output) as stream:
            stream.write(page.encode(errors="backslashreplace"))
        remark(f"wrote {output}")
    run.finish()
