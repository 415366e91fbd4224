"""Sweeps, beside a loop in R and beside vectorised NumPy that also draws counts."""

import os
import subprocess
import sys
import tempfile
from functools import partial

import numpy as np

from benchmarks.harness import ROOT, check, in_fresh_process, r_loop, seconds, table, timed
from pi0jax import simulate

MODEL, N, REPLICATES = simulate.PAPER["2a"], 5000, 100_000


def numpy_leave_p_out(rng, chances, replicates):
    """The tail family with each partition's own p̂, from prefix sums."""
    counts, n, risks, heights = rng.multinomial(N, chances, replicates), N, [], []
    for size in (4, 8, 16, 32):
        a = counts.reshape(replicates, size, -1).sum(-1) / n
        first, second, third = (np.cumsum(x, 1)[:, :-2] for x in (a, a * a, a * a * a))
        b, v = 1 - first, size / (size - np.arange(1, size - 1))
        h = b * v
        s11, s21, s12 = size * first + h, size * second + b * h, size**2 * first + h * v
        s22, s32 = size**2 * second + h * h, size**2 * third + b * h * h
        d, va, c = s11 - s21, (s12 - s11**2) / n, 2 * (s22 - s11 * s21) / n
        vq = (4 * (n - 2) * (s32 - s21**2) + 2 * (s22 - s21**2)) / (n * (n - 1))
        t = np.clip((d * d / n + c - vq) / (d * d + va - 2 * c + vq), 1 / (n - 1), 1)
        risks.append(d * (1 + n / np.rint(1 / t)) / (n - 1) - s21)
        heights.append(h)
    return np.minimum(np.hstack(heights)[np.arange(replicates), np.hstack(risks).argmin(1)], 1)


def _speed():
    rng, chances = np.random.default_rng(0), np.diff(MODEL.cdf(np.linspace(0, 1, 33)))
    _, numpy, estimates = timed(
        lambda: [numpy_leave_p_out(rng, chances, 1000) for _ in range(REPLICATES // 1000)]
    )
    draw = "pi0est(ifelse(runif(5000) < 0.9, runif(5000), 0.75 * (1 - runif(5000)^0.25)))$pi0"
    r = r_loop(draw, np.zeros((REPLICATES, 1)), 300)[0]
    for method in ("celisse_robin", "auto"):
        first, warm, result = timed(
            lambda m=method: simulate.sweep(MODEL, sizes=N, methods=m, replicates=REPLICATES)
        )
        if method == "celisse_robin":
            row = result.to_records()[0]
            check([row["mse"]], [np.mean((np.array(estimates) - 0.9) ** 2)], 6 * row["mse_se"])
        yield method, first, warm / REPLICATES * 1e6, r / warm, numpy / warm
    yield "NumPy, leave-p-out", np.nan, numpy / REPLICATES * 1e6, r / numpy, 1
    yield "R, sampling and pi0est", np.nan, r / REPLICATES * 1e6, 1, np.nan


_R_STUDY = """{{
    null <- runif(5000) < 0.8
    found <- qvalue(2 * pnorm(-abs(rnorm(5000) + 2.5 * !null)){options})$qvalues <= 0.05
    sum(found & null) / max(sum(found), 1)
}}"""


def _fdr_speed():
    """Each row draws, estimates π0, and counts the false discoveries."""
    z_tests, one = simulate.NormalShift(theta=0.8, mu=2.5), np.zeros((300, 1))
    (usual, _), (lean, proportions) = (
        r_loop(_R_STUDY.format(options=options), one, 300) for options in ("", ", lfdr.out = FALSE")
    )
    for name, model, method, replicates in (
        ("independent, smoother", z_tests, "smoother", 20_000),
        ("independent, auto", z_tests, "auto", 20_000),
        ("autoregressive, auto", simulate.Autoregressive(z_tests, 0.5), "auto", 2000),
        ("blocks, auto", simulate.BlockCorrelated(z_tests, 50, 0.5), "auto", 2000),
    ):
        options = {"sizes": N, "methods": method, "replicates": replicates, "fdr": 0.05}
        first, warm, result = timed(partial(simulate.sweep, model, **options))
        if len(proportions):
            check([result.to_records()[0]["fdr"]], [proportions.mean()], 0.004)
        each = warm / replicates
        yield name, first, each * 1e6, usual / len(one) / each, lean / len(one) / each


_COUNTING_COMPILATIONS = """
import jax, numpy as np, pi0jax
from pi0jax.simulate import *
events = []
jax.monitoring.register_event_duration_secs_listener(lambda name, *_, **__: events.append(name))
models = grid(NormalShift, theta=np.linspace(0.5, 0.95, 10), mu=np.linspace(2, 4, {steps}))
sweep(models, sizes=np.geomspace(100, 1e6, {steps}).round(), replicates=256, fdr=0.05).columns()
print(sum(name.endswith("backend_compile_duration") for name in events))
"""


def _grids():
    for steps in (1, 10):
        command = [sys.executable, "-c", _COUNTING_COMPILATIONS.format(steps=steps)]
        environment = os.environ | {
            "PI0JAX_CACHE": tempfile.mkdtemp(dir=os.environ["PI0JAX_CACHE"])
        }
        took, count = seconds(partial(subprocess.check_output, command, cwd=ROOT, env=environment))
        yield 10 * steps**2, int(count), took


def _whole_runs():
    setup = "from pi0jax.simulate import *"
    yield "the paper's study", *in_fresh_process(setup, "reproduce()")[::2]
    for replicates in (100_000, 3_000_000):
        statement = f"sweep(PAPER['1a'], sizes=10**6, replicates={replicates})"
        yield (
            f"auto, {replicates:,} replicates at n = 10⁶",
            *in_fresh_process(setup, statement)[::2],
        )
    z_tests = "NormalShift(theta=0.8, mu=2.5)"
    for name, model in (
        ("independent", z_tests),
        ("blocks", f"BlockCorrelated({z_tests}, 50, 0.5)"),
    ):
        statement = f"sweep({model}, sizes=2 * 10**8, replicates=2, fdr=0.05)"
        yield f"the FDR of auto at n = 2 × 10⁸, {name}", *in_fresh_process(setup, statement)[::2]


def run():
    header = ["", "first call, s", "µs a replicate", "× R", "× NumPy"]
    table("Model 2a, n = 5000, 100,000 replicates", header, _speed())
    header = ["", "first call, s", "µs a replicate", "× qvalue", "× qvalue without its local FDR"]
    table("With the FDR, n = 5000", header, _fdr_speed())
    table("A grid with the FDR, in a new process", ["cells", "compilations", "seconds"], _grids())
    table("In a new process, compilation included", ["", "seconds", "peak MB"], _whole_runs())
