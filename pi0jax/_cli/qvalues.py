"""pi0jax qvalues"""

from dataclasses import replace
from typing import Annotated

from pi0jax._cli import options
lazy from pi0jax._cli.annotating import Outcomes, Rule, annotate
lazy from pi0jax._cli.files import FileRun, check_output
lazy from pi0jax._cli.fitting import checked_settings
lazy from pi0jax._cli.records import check_text_output, write_records
lazy from pi0jax._cli.streaming import taught_by_files
lazy from pi0jax._cli.targets import Targets
lazy from pi0jax._cli.whole import checked_null
lazy from pi0jax._files.request import Request


@options.reads_files
def command(
    files: options.Files,
    request: "Request",
    method: options.MethodName = "auto",
    pi0: Annotated[
        float | None, options.option("--pi0", "Use this π0; 1 gives Benjamini–Hochberg.")
    ] = None,
    null: options.NullText = None,
    covariates: Annotated[
        list[str] | None,
        options.option(
            "--covariate", "A column that says how likely a discovery is. Repeatable.", "NAME"
        ),
    ] = None,
    weights: Annotated[
        str | None, options.option("--weights", "A column of fixed prior weights.", "NAME")
    ] = None,
    n_tests: options.TestCount = None,
    fdr: options.Fdr = 0.05,
    on_invalid: options.OnInvalid = options.Invalid.stop,
    output: Annotated[
        str | None,
        options.option(
            "--output -o", "Write here instead of to standard output; a folder for many.", "OUT"
        ),
    ] = None,
    summary: Annotated[
        str | None,
        options.option("--summary", "Also write each data set's π0 and cut-off here.", "FILE"),
    ] = None,
) -> None:
    """Add the columns q and lfdr to tables, and pi0 with covariates or weights."""
    if pi0 is not None and not 0 <= pi0 <= 1:
        raise ValueError(f"--pi0 must be between 0 and 1, got {pi0}")
    if not 0 < fdr < 1:
        raise ValueError(f"--fdr must be between 0 and 1, got {fdr}")
    if sum(map(bool, (covariates, weights, n_tests))) > 1:
        raise ValueError("give only one of --covariate, --weights and --n-tests")
    settings = checked_settings(method, n_tests=n_tests)
    rule = Rule(settings, pi0, fdr, checked_null(null, settings))
    rule = rule._replace(side="covariates" if covariates else "weights" if weights else None)
    outcomes = Outcomes(rule)
    request = replace(request, covariates=tuple(dict.fromkeys(covariates or ())), weights=weights)
    request = replace(request, flag_invalid=on_invalid is options.Invalid.flag, tiny=True)
    with FileRun(files, request) as run:
        targets = Targets(files, run.sources, output)
        check_output(summary, run.sources)
        check_text_output(summary)
        targets.check_unused(summary)
        run.keep_pipes()
        if pi0 is None:
            rule = rule._replace(settings=taught_by_files(run, rule.settings))
        for study, result in run.each(lambda study: annotate(study, targets, rule)):
            targets.write(study, result.added)
            outcomes.add(run, study, result)
        outcomes.tell()
        if summary is not None and outcomes.count:
            write_records(outcomes.records(), None, summary, otherwise=options.Format.csv)
