"""pi0jax report"""

import os
from dataclasses import replace
from functools import partial
from typing import Annotated

from pi0jax._cli import options
from pi0jax._cli.console import remark
lazy from pi0jax._cli.files import FileRun, check_output
lazy from pi0jax._cli.fitting import checked_settings
lazy from pi0jax._cli.gathering import rows_of_data_sets
lazy from pi0jax._cli.records import output_stream
lazy from pi0jax._cli.whole import checked_null, read_whole
lazy from pi0jax._files.request import Request
lazy from pi0jax.plot import html_report


@options.reads_files
def command(
    files: options.Files,
    request: "Request",
    method: options.MethodName = "auto",
    null: options.NullText = None,
    level: options.Level = 0.95,
    on_invalid: options.OnInvalid = options.Invalid.stop,
    output: Annotated[
        str | None, options.option("--output -o", "By default a new report.html.", "OUT")
    ] = None,
) -> None:
    """Write one self-contained HTML page with estimates, advice and pictures."""
    if output is None and os.path.exists("report.html"):
        raise ValueError("report.html exists; name the output with -o, which may replace it")
    output = output or "report.html"
    under = checked_null(null, checked_settings(method, level))
    # A missing Matplotlib shows here, before any file is read.
    draw = partial(html_report, method=method, null=under, level=level)
    with FileRun(files, replace(request, flag_invalid=on_invalid is options.Invalid.flag)) as run:
        check_output(output, run.sources)
        studies = list(run.each(partial(read_whole, with_signs=True)))
        signed = all(whole.z is not None for _, whole in studies)
        sets = {}
        for study, whole in studies:
            columns = whole.z if signed and whole.z else whole.gathered.p
            for label, (column, rows) in rows_of_data_sets(study, whole.gathered).items():
                sets[run.label(study, label)] = columns[column][rows]
        if sets:
            on = studies[0][1].tests(0).on if signed else {}
            page = draw(sets, failed=run.failed, **on)
            with output_stream(output) as stream:
                stream.write(page.encode(errors="backslashreplace"))
            remark(f"wrote {output}")
