"""q-values, local FDR and the estimators that R has, at 400 × 10,000."""

import numpy as np

import pi0jax
from benchmarks.harness import check, loop, optional, p_values, r_loop, table, timed

IN_R = {
    "storey": "pi0est(p, lambda = 0.5)$pi0",
    "smoother": "pi0est(p)$pi0",
    "bootstrap": 'pi0est(p, pi0.method = "bootstrap")$pi0',
    "hist": 'propTrueNull(p, "hist")',
    "mean": 'propTrueNull(p, "mean")',
    "lfdr_mean": 'propTrueNull(p, "lfdr")',
    "convex": "convest(p)",
}


def _rows(p):
    def row(name, call, peer, peer_time):
        first, warm, _ = timed(call)
        return name, first, warm / p.size * 1e9, peer, peer_time / warm

    for method in pi0jax.METHODS:
        time, answers = np.nan, []
        if method in IN_R:
            time, answers = r_loop(IN_R[method], p, 2 if method == "convex" else 200)
        yield row(method, lambda m=method: pi0jax.estimate(p, m), "R" * (method in IN_R), time)
        check(pi0jax.estimate(p, method).pi0, answers, 0.01 if method == "convex" else 1e-9)

    time, answers = r_loop("mean(qvalue(p, lfdr.out = FALSE)$qvalues)", p)
    yield row("qvalues", lambda: pi0jax.qvalues(p), "R", time)
    check(pi0jax.qvalues(p, "smoother").mean(1), answers, 1e-9)
    if multitest := optional("statsmodels.stats.multitest"):
        time, answers = loop(lambda x: multitest.fdrcorrection(x)[1], p, len(p))
        yield row("qvalues", lambda: pi0jax.qvalues(p), "statsmodels", time)
        check(pi0jax.qvalues(p, 1), answers, 1e-12)
    time, answers = r_loop("mean(lfdr(p))", p, 50)
    yield row("local_fdr", lambda: pi0jax.local_fdr(p), "R", time)
    check(pi0jax.local_fdr(p, "smoother").mean(1), answers, 0.002)


def run():
    header = ["", "first call, s", "ns a value", "peer", "× peer"]
    table("NumPy float64, 400 × 10,000", header, _rows(p_values((400, 10_000))))
