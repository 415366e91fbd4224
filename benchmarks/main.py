"""The main job: π0 for 4096 data sets of 10,000 values, on the CPU."""

import jax
import numpy as np

import pi0jax
from benchmarks.harness import (
    best,
    check,
    in_fresh_process,
    loop,
    optional,
    p_values,
    r_loop,
    table,
    timed,
)
from pi0jax._kernels.threads import in_parallel, thread_count

SHAPE = (4096, 10_000)
_IMPORTS = """
import os, numpy as np, pi0jax
os.environ["PI0JAX_CACHE"], _, rng = "off", pi0jax.estimate, np.random.default_rng(0)
"""


def one_read(array):
    """Seconds to take the maximum, on all cores."""
    parts = np.array_split(array.reshape(-1), thread_count() if array.size > 2**20 else 1)
    return min(
        best(array.max, 0.2), best(lambda: list(in_parallel(part.max for part in parts)), 0.2)
    )


def _speed():
    double = p_values(SHAPE)
    single, per_value = double.astype(np.float32), 1e9 / double.size
    on_cpu = jax.device_put(single, jax.devices("cpu")[0])
    reads = {8: one_read(double), 4: one_read(single)}
    smoother = pi0jax.estimate(double[:100], "smoother").pi0
    r, answers = r_loop("pi0est(p)$pi0", double)
    check(smoother, answers, 1e-9)
    python = np.nan
    if peer := optional("py_qvalue"):
        python, answers = loop(lambda p: peer.pi0est(p)["pi0"], double)
        check(smoother, answers, 0.1)  # its spline is not R's
    counting, counts = loop(
        lambda p: np.bincount((p * 32).astype(np.intp), minlength=33), single, 1000
    )
    check(pi0jax.summarize(on_cpu).counters[:, :32], counts[:, :32], 0)

    def row(name, first, warm, itemsize):
        return (
            name,
            first,
            warm * per_value,
            warm / reads[itemsize],
            r / warm,
            python / warm,
            counting / warm,
        )

    for method in ("auto", "celisse_robin"):
        traced = jax.jit(lambda x, m=method: pi0jax.estimate(x, m))
        for name, call, itemsize in [
            ("NumPy float64", lambda m=method: pi0jax.estimate(double, m), 8),
            ("JAX float32", lambda m=method: pi0jax.estimate(on_cpu, m), 4),
            ("under jit", lambda f=traced: f(on_cpu), 4),
        ]:
            first, warm, fit = timed(call)
            check([fit.pi0.mean()], [0.85], 0.04)
            yield row(f"{method}, {name}", first, warm, itemsize)
    for name, time in [
        ("R qvalue::pi0est", r),
        ("py-qvalue", python),
        ("NumPy bincount loop", counting),
    ]:
        yield name, np.nan, time * per_value, *[np.nan] * 4
    for itemsize, time in reads.items():
        yield f"one read, float{8 * itemsize}", np.nan, time * per_value, 1, *[np.nan] * 3


def _first_calls():
    ragged = "p = [rng.random(n) for n in [*rng.integers(20, 3001, 2000), 3_000_000]]"
    lengths = "p = [rng.random(n) for n in rng.integers(20, 100_000, 200)]"
    for name, setup, statement in [
        ("4096 × 10,000", "p = rng.random((4096, 10_000))", "pi0jax.estimate(p)"),
        ("40,960 × 10,000", "p = rng.random((40_960, 10_000))", "pi0jax.estimate(p)"),
        ("2000 ragged sets and one of 3 million", ragged, "pi0jax.estimate(p)"),
        ("200 calls, each of a new length", lengths, "for x in p: pi0jax.estimate(x)"),
    ]:
        yield name, *in_fresh_process(_IMPORTS + setup, statement)[:2]


def run():
    header = ["", "first call, s", "ns a value", "reads", "× R", "× py-qvalue", "× bincount"]
    table("π0 for 4096 × 10,000", header, _speed())
    table("In a new process, compilation included", ["", "seconds", "extra MB"], _first_calls())
