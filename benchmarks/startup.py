"""Whole processes, with an empty cache of executables and with a warm one."""

import compileall
import os
import subprocess
import sys
import tempfile
import time

import numpy as np

import pi0jax
from benchmarks.harness import ROOT, optional, p_values, seconds, table

EXAMPLE = "examples/golub_welch.csv.gz"
_OURS = "import numpy as np, pi0jax; pi0jax.estimate(np.load({!r}))"
_PEER = "import numpy as np, py_qvalue; [py_qvalue.pi0est(p) for p in np.load({!r})]"


def _process(arguments, cache):
    start, environment = time.perf_counter(), os.environ | {"PI0JAX_CACHE": cache}
    command = [sys.executable, *arguments]
    subprocess.run(command, cwd=ROOT, env=environment, check=True, capture_output=True)
    return time.perf_counter() - start


def _processes(folder):
    np.save(values := f"{folder}/p.npy", p_values((4096, 10_000)))
    columns = [p_values(20_000), p_values(20_000, 1), np.arange(20_000) // 40]
    np.savetxt(side := f"{folder}/side.tsv", np.transpose(columns), header="p x group", comments="")
    on_groups, with_side = (["-m", "pi0jax", verb, side] for verb in ("estimate", "qvalues"))
    jobs = {
        "`import jax`": ["-c", "import jax"],
        "`pi0jax --help`": ["-m", "pi0jax", "--help"],
        "`pi0jax estimate` on the example": ["-m", "pi0jax", "estimate", EXAMPLE],
        "`pi0jax qvalues` on it": ["-m", "pi0jax", "qvalues", EXAMPLE, "-o", f"{folder}/q.csv"],
        "with `--null empirical`": ["-m", "pi0jax", "estimate", EXAMPLE, "--null", "empirical"],
        "with `--method pooled`, 500 groups": [*on_groups, "--by", "group", "--method", "pooled"],
        "`qvalues --covariate`, 20,000 rows": [*with_side, "--covariate", "x", "-o", f"{folder}/x"],
        "load 4096 × 10,000 and estimate": ["-c", _OURS.format(values)],
    }
    if optional("py_qvalue"):
        jobs["the same by py-qvalue"] = ["-c", _PEER.format(values)]
    # Jobs take turns, so that a slow spell of the machine falls on all of them.
    times = np.array(
        [
            [_process(job, f"{folder}/{min(turn, 1)}-{i}") for i, job in enumerate(jobs.values())]
            for turn in range(9)
        ]
    )
    empty, warm = times[:2].min(0), times[2:].min(0)
    return zip(jobs, empty, warm, warm / warm[0], strict=True)


def _new_options():
    p = p_values((400, 10_000))
    for name, call in {
        "a new threshold": lambda x: pi0jax.estimate(p, pi0jax.Storey(x)),
        "a new level": lambda x: pi0jax.estimate(p, level=x),
    }.items():
        times = [seconds(lambda x=x, f=call: f(x))[0] for x in np.linspace(0.51, 0.93, 21)]
        yield name, max(times[1:]) * 1e3


def run():
    compileall.compile_dir(ROOT / "pi0jax", quiet=1)  # as an installation does
    with tempfile.TemporaryDirectory() as folder:
        header = ["", "empty cache, s", "warm cache, s", "× `import jax`"]
        table("Whole processes", header, _processes(folder))
    table("400 × 10,000, the slowest of 20", ["", "ms"], _new_options())
