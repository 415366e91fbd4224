"""Every function through every interface, at many shapes and on awkward input."""

import tracemalloc

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

import pi0jax
from benchmarks.harness import best, loop, optional, p_values, table, timed
from benchmarks.main import one_read

SHAPES = [(1, 3000), (100_000, 200), (4096, 10_000), (1, 10**8), (777, 4321)]
HEADER = ["", "first call, s", "ns a value", "reads", "× peer", "NumPy MB"]


def _peers():
    """The fastest library that offers each job, as a function of one data set."""
    peers = {"storey": lambda p: 2 * np.count_nonzero(p >= 0.5) / len(p)}  # a plain NumPy loop
    if qvalue := optional("py_qvalue"):
        peers |= dict.fromkeys(("auto", "smoother"), qvalue.pi0est)
        peers["bootstrap"] = lambda p: qvalue.pi0est(p, pi0_method="bootstrap")
    if multitest := optional("statsmodels.stats.multitest"):
        peers |= dict.fromkeys(("qvalues", "two_stage"), multitest.fdrcorrection)
    if kdepy := optional("KDEpy"):
        peers["density.fit"] = lambda p: kdepy.FFTKDE(bw="silverman").fit(p).evaluate()
    return peers


def _peer_time(function, p):
    """One long row is timed on its first ten million values, which favours the peer."""
    if function is None:
        return np.nan
    part = p[:, : 10**7]

    def call(row):
        try:
            function(row)
        except ValueError:  # py-qvalue refuses some small data sets
            return 0
        return 1

    return loop(call, part, 200)[0] * p.size / part.size


def _row(name, call, p, read, peer):
    first, warm, _ = timed(call, 0.3)
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1] / 1e6
    tracemalloc.stop()
    return name, first, warm / p.size * 1e9, warm / read, peer / warm, round(peak)


def _functions(p, peers):
    calls = {name: lambda m=name: pi0jax.estimate(p, m) for name in pi0jax.METHODS}
    calls |= {
        f.__name__: lambda f=f: f(p)
        for f in (
            pi0jax.summarize,
            pi0jax.upper_bound,
            pi0jax.risk_table,
            pi0jax.compare,
            pi0jax.qvalues,
            pi0jax.local_fdr,
        )
    }
    calls["density.fit"] = lambda: pi0jax.density.fit(p, support=(0, 1))
    read = one_read(p)
    for name, call in calls.items():
        yield _row(name, call, p, read, _peer_time(peers.get(name), p))


def _interfaces(p, peers):
    rng, flat, groups = (
        np.random.default_rng(0),
        p.ravel(),
        np.repeat(np.arange(len(p)), p.shape[1]),
    )
    shuffled, single, columns = rng.permutation(groups), jnp.asarray(p), np.ascontiguousarray(p.T)
    inputs = {
        "JAX float32": single,
        "ragged list": np.split(flat, np.sort(rng.integers(flat.size, size=len(p) - 1))),
        "pandas frame": pd.DataFrame(columns),
        "sorted": np.sort(p),
        "heavily tied": np.ceil(p * 20) / 20,
        "half missing": np.where(rng.random(p.shape) < 0.5, np.nan, p),
    }
    read = one_read(p)
    for name, function, grouped in [
        ("auto", pi0jax.estimate, pi0jax.estimate_groups),
        ("qvalues", pi0jax.qvalues, lambda x, g: pi0jax.qvalues(x, groups=g)),
    ]:
        traced, peer = jax.jit(function), _peer_time(peers.get(name), p)
        calls = {form: lambda x=x, f=function: f(x) for form, x in inputs.items()}
        calls |= {
            "under jit": lambda f=traced: f(single),
            "axis=0": lambda f=function: f(columns, axis=0),
            "groups in runs": lambda f=grouped: f(flat, groups),
            "groups shuffled": lambda f=grouped: f(flat, shuffled),
        }
        for form, call in calls.items():
            yield _row(f"{name}, {form}", call, p, read, peer)


def _scaling():
    for name, call in {"auto": pi0jax.estimate, "qvalues": pi0jax.qvalues}.items():
        shapes = [(400, 10_000), (4000, 10_000), (400, 100_000)]
        base, *larger = (best(lambda p=p_values(shape), f=call: f(p)) for shape in shapes)  # noqa: B008
        yield name, *(time / base for time in larger)


def run():
    peers = _peers()
    for shape in SHAPES:
        table(
            f"NumPy float64, {shape[0]:,} × {shape[1]:,}",
            HEADER,
            _functions(p_values(shape), peers),
        )
    for shape in (SHAPES[0], (2000, 4321)):
        table(
            f"Interfaces, {shape[0]:,} × {shape[1]:,}", HEADER, _interfaces(p_values(shape), peers)
        )
    table("Time for ten times 400 × 10,000", ["", "in rows", "in length"], _scaling())
