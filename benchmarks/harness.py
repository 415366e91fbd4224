"""Timing, peers and tables."""

import importlib
import json
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import jax
import numpy as np

ROOT = Path(__file__).parent.parent


def p_values(shape, seed=0):
    """80% nulls, and Beta(0.25, 1) alternatives, so that π0 is 0.85."""
    rng = np.random.default_rng(seed)
    p = rng.random(shape)
    np.power(p, 4, out=p, where=rng.random(shape, np.float32) < 0.2)
    return p


def seconds(call):
    start = time.perf_counter()
    result = jax.block_until_ready(call())
    return time.perf_counter() - start, result


def timed(call, budget=1.0):
    """The first call's time, the best of the later ones within the budget, and the result."""
    first, result = seconds(call)
    warm = [seconds(call)[0]]
    while sum(warm) < budget and len(warm) < 300:
        warm.append(seconds(call)[0])
    return first, min(warm), result


def best(call, budget=1.0):
    return timed(call, budget)[1]


def loop(function, rows, most=100):
    """Seconds for a loop over all rows, scaled from the first few, and those rows' results."""
    some = rows[:most]
    _, warm, results = timed(lambda: [function(row) for row in some], 0.5)
    return warm * len(rows) / len(some), np.array(results)


def optional(module):
    try:
        return importlib.import_module(module)
    except ImportError:
        print(f"({module} is not installed)")
        return None


def r_loop(expression, rows, most=100):
    """Like `loop`, for an R expression in `p` that gives a number. NaN without R's packages."""
    some, nothing = np.asarray(rows[:most], float), (np.nan, np.empty(0))
    if not shutil.which("Rscript"):
        return nothing
    with tempfile.TemporaryDirectory() as folder:
        some.tofile(f"{folder}/p")
        script = f"""
            suppressMessages({{library(qvalue); library(limma)}})
            x <- matrix(readBin("p", "double", {some.size}), ncol = {len(some)})
            f <- function(p) {expression}
            times <- numeric()
            for (i in 1:3) times[i] <- system.time(r <- apply(x, 2, f))[[3]]
            cat(format(c(min(times), r), digits = 17))"""
        done = subprocess.run(["Rscript", "-e", script], cwd=folder, capture_output=True, text=True)
    if done.returncode:
        return nothing
    elapsed, *results = map(float, done.stdout.split())
    return elapsed * len(rows) / len(some), np.array(results)


def check(ours, theirs, tolerance):
    """A timing counts only if the answers agree, on the rows that the peer ran."""
    np.testing.assert_allclose(np.asarray(ours)[: len(theirs)], theirs, rtol=0, atol=tolerance)


_MEASURE = """
import json, time
from benchmarks.memory import megabytes, peak_memory
{setup}
start = time.perf_counter()
_, added = peak_memory(lambda: exec({statement!r}, globals()))
print(json.dumps([time.perf_counter() - start, added, megabytes("VmHWM")]))
"""


def in_fresh_process(setup, statement):
    """Seconds, MB added at the peak, and MB in all, for a statement in a new Python."""
    code = _MEASURE.format(setup=setup, statement=statement)
    output = subprocess.run(
        [sys.executable, "-c", code], cwd=ROOT, check=True, stdout=subprocess.PIPE
    ).stdout
    return json.loads(output.splitlines()[-1])


def _cell(value):
    if isinstance(value, str):
        return value
    if not np.isfinite(value):
        return "–"
    return f"{value:,.0f}" if abs(value) >= 100 or isinstance(value, int) else f"{value:.3g}"


def table(title, header, rows):
    """Print in Markdown, a row as soon as it is measured."""
    print(f"\n{title}\n\n| {' | '.join(header)} |\n|{'---|' * len(header)}")
    for row in rows:
        print(f"| {' | '.join(map(_cell, row))} |", flush=True)
