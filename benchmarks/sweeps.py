"""Sweeps, beside a loop in R and beside vectorised NumPy that also draws counts."""

import numpy as np

from benchmarks.harness import check, in_fresh_process, r_loop, table, timed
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


def _whole_runs():
    setup = "from pi0jax.simulate import *"
    yield "the paper's study", *in_fresh_process(setup, "reproduce()")[::2]
    for replicates in (100_000, 3_000_000):
        statement = f"sweep(PAPER['1a'], sizes=10**6, replicates={replicates})"
        yield (
            f"auto, {replicates:,} replicates at n = 10⁶",
            *in_fresh_process(setup, statement)[::2],
        )


def run():
    header = ["", "first call, s", "µs a replicate", "× R", "× NumPy"]
    table("Model 2a, n = 5000, 100,000 replicates", header, _speed())
    table("In a new process, compilation included", ["", "seconds", "peak MB"], _whole_runs())
