"""pi0jax estimate"""

import itertools
from dataclasses import replace
from functools import partial

lazy import numpy as np

from pi0jax._cli import options
from pi0jax._cli.console import remark
lazy from pi0jax._cli.files import FileRun, check_output
lazy from pi0jax._cli.fitting import advice_on_all, checked_settings, picked, records_of
lazy from pi0jax._cli.records import check_text_output, write_records
lazy from pi0jax._cli.streaming import estimate_studies
lazy from pi0jax._cli.whole import checked_null, estimate_under
lazy from pi0jax._files.request import Request


@options.reads_files
def command(
    files: options.Files,
    request: "Request",
    method: options.MethodName = "auto",
    null: options.NullText = None,
    level: options.Level = 0.95,
    n_tests: options.TestCount = None,
    on_invalid: options.OnInvalid = options.Invalid.stop,
    form: options.FormatOption = None,
    output: options.Output = None,
) -> None:
    """Estimate π0 for each file, group or column."""
    settings, fits, records = checked_settings(method, level, n_tests), [], []
    under = checked_null(null, settings)
    with FileRun(files, replace(request, flag_invalid=on_invalid is options.Invalid.flag)) as run:
        check_output(output, run.sources)
        check_text_output(output)
        estimates = estimate_studies(run, settings)
        if under is not None:
            estimates = run.each(partial(estimate_under, under, settings))
        for study, fit in estimates:
            rows, labels = study.real_data_sets(np.asarray(fit.n)), study.labels()
            fits.append(picked(fit, rows))
            records.append(records_of(fits[-1], [run.label(study, labels[row]) for row in rows]))
        if records:
            write_records(itertools.chain(*records), form, output)
        remark(advice_on_all(fits))
