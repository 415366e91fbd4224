"""The fastest library that offers each job."""

import importlib.util
from contextlib import suppress
from functools import partial

import numpy as np
import pandas as pd

from benchmarks.harness import best, r_loop
from benchmarks.methods import IN_R

_IN_R = IN_R | {
    "auto": IN_R["smoother"],
    "grenander": "min(fdrtool::grenander(ecdf(p))$f.knots)",
    "qvalues": "qvalue(p, lfdr.out = FALSE)$qvalues[1]",
    "an empirical null": "fdrtool::fdrtool(qnorm(p), plot = FALSE, verbose = FALSE)$param[1]",
    "local_fdr": "lfdr(p)[1]",
    "empirical_pvalues": "{k <- seq_len(length(p) %/% 10); empPvals(p[k], p[-k])[1]}",
}
_SMOOTHER = ("py_qvalue", lambda m, p: m.pi0est(p)["pi0"])
_KDE = ("KDEpy", lambda m, p: m.FFTKDE(bw="silverman").fit(p).evaluate())
_IN_PYTHON = {
    "auto": [_SMOOTHER],
    "smoother": [_SMOOTHER],
    "storey": [("py_qvalue", lambda m, p: m.pi0est(p, np.array([0.5]), pi0_method="bootstrap"))],
    "bootstrap": [("py_qvalue", lambda m, p: m.pi0est(p, pi0_method="bootstrap"))],
    "two_stage": [("statsmodels.stats.multitest", lambda m, p: m.fdrcorrection_twostage(p))],
    "qvalues": [("statsmodels.stats.multitest", lambda m, p: m.fdrcorrection(p)[1])],
    "qvalues, a covariate": [("pyihw", lambda m, p: m.ihw(p, np.arange(len(p)), 0.05))],
    "local_fdr": [("py_qvalue", lambda m, p: m.qvalue(p))],
    **{f"density {name}": [_KDE] for name in ("kernel", "series", "gaussian")},
}
_BATCHED = {"qvalues": [("scipy.stats", lambda m, p: m.false_discovery_control(p, axis=1))]}


def has(library):
    return importlib.util.find_spec(library) is not None


def _installed(candidates):
    for module, function in candidates:
        if has(library := module.split(".")[0]):
            yield library.replace("_", "-"), partial(function, importlib.import_module(module))


def _sample(p, values, length):
    """Some rows, or the start of a long one. Both favour the peer, whose data stay in the cache."""
    return p[: max(values // p.shape[1], 1), :length]


def _each_row(function, rows):
    results = []
    for row in rows:
        with suppress(ValueError):  # py-qvalue refuses some small data sets
            results.append(function(row))
    return results


def _python_times(job, p, batched):
    if job == "local_fdr" and p.shape[1] > 1000:  # py-qvalue's cost is quadratic
        return
    some = _sample(p, 400_000, 10**7)
    for library, function in _installed(_IN_PYTHON.get(job, [])):
        yield best(partial(_each_row, function, some), 0.3) * p.size / some.size, library
    some = _sample(p, 4_000_000, 10**7)
    for library, function in _installed(_BATCHED.get(job, []) if batched else []):
        yield best(partial(function, some), 0.3) * p.size / some.size, library


def fastest(job, p, batched=True):
    """The seconds that the fastest peer takes for all rows, and its name.

    Unless `batched`, it gets one row at a time, as it would have to with uneven rows.
    """
    job = job.removesuffix(", pi0=1")
    times = list(_python_times(job, p, batched))
    if job in _IN_R:
        values = 10_000 if job == "convex" else 10**6
        some = _sample(p, values // 2, values)
        some = np.tile(some, (max(values // 4 // some.size, 1), 1))  # R's clock counts milliseconds
        seconds = r_loop(f"tryCatch({_IN_R[job]}, error = function(e) 0)", some, len(some))[0]
        if seconds > 0:
            times.append((seconds * p.size / some.size, "R"))
    return min(times, default=(np.nan, ""))


def grouped(job, values, groups):
    """Like `fastest`, for a peer that pandas hands one group after another."""
    job, table = job.removesuffix(", pi0=1"), pd.DataFrame({"p": values, "group": groups})
    for library, function in _installed(_IN_PYTHON.get(job, [])):

        def work(p, function=function):
            return next(iter(_each_row(function, [p.to_numpy()])), np.nan)

        def call():
            by_group = table.groupby("group").p
            return by_group.transform(work) if job == "qvalues" else by_group.apply(work)

        return best(call, 0), f"pandas, {library}"
    return np.nan, ""
