"""The main job and the others on a GPU, beside simpler versions in CuPy and PyTorch."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

import pi0jax
from benchmarks.gpu import peers
from benchmarks.harness import best, check, in_fresh_process, optional, table, timed

SHAPE, SMALLER = (16_384, 65_536), (4096, 10_000)
_SWEEP = {"sizes": 5000, "replicates": 100_000}


def p_values(shape):
    u = jax.random.uniform(jax.random.key(0), shape)
    return jnp.where(jnp.arange(shape[1])[None] % 5 == 0, u**4, u).block_until_ready()


def _first_call():
    """Seconds for the main job in a new process, which has imported pi0jax and made its data."""
    setup = "from benchmarks.gpu import *; p = p_values(SHAPE); estimate = pi0jax.estimate"
    return in_fresh_process(setup, "estimate(p).pi0.block_until_ready()")[0]


def _main_job(p, torch):
    read = min(best(partial(f, p), 0.2) for f in (jax.jit(lambda x: x.sum(1)), jax.jit(jnp.max)))

    def row(name, call, found, expected, tolerance=0):
        _, warm, result = timed(call, 0.3)
        check(found(result), expected, tolerance)
        return name, warm * 1e3, p.nbytes / warm / 1e9, 100 * read / warm

    yield "one read", read * 1e3, p.nbytes / read / 1e9, 100
    sample = np.asarray(p[:64])
    for name in ("auto", "celisse_robin"):
        call, expected = partial(pi0jax.estimate, p, name), pi0jax.estimate(sample, name).pi0
        yield row(f"pi0jax, {name}", call, lambda fit: fit.pi0, expected, 1e-3)
    call, expected = partial(pi0jax.summarize, p), pi0jax.summarize(sample).counters
    yield row("pi0jax, summarize", call, lambda summary: summary.counters, expected)
    expected = np.array([np.histogram(row, 32, (0, 1))[0] for row in sample])
    histograms = dict(peers.cupy_histograms(cupy, p)) if (cupy := optional("cupy")) else {}
    if torch:
        histograms["PyTorch, scatter_add"] = peers.Torch(torch, p, p[0]).histogram
    for name, call in histograms.items():
        yield row(name, call, lambda counts: counts[:64].tolist(), expected)


def _other_jobs(p, torch):
    x = jax.random.normal(jax.random.key(1), p.shape[1:])
    peer = torch and peers.Torch(torch, p, x)
    if peer:
        check(pi0jax.qvalues(np.asarray(p[:8]), "storey"), peer.qvalues()[:8].tolist(), 1e-5)
    soft = jax.jit(jax.grad(lambda x: pi0jax.estimate(x, differentiable=True).pi0.sum()))
    sweep = partial(pi0jax.simulate.sweep, pi0jax.simulate.PAPER["2c"], **_SWEEP)
    for name, ours, theirs in (
        ("auto", partial(pi0jax.estimate, p), lambda: peer.histogram()),
        ("qvalues", partial(pi0jax.qvalues, p), lambda: peer.qvalues()),
        ("qvalues by storey", partial(pi0jax.qvalues, p, "storey"), lambda: peer.qvalues()),
        ("pooled", partial(pi0jax.estimate, p, "pooled"), lambda: peer.pooled()),
        ("a covariate", partial(pi0jax.qvalues, p, covariates=x), lambda: peer.covariates()),
        ("an empirical null", partial(pi0jax.estimate, p, null="empirical"), lambda: peer.null()),
        ("auto with its gradient", partial(soft, p), None),
        ("a sweep of auto", sweep, lambda: peer.sweep(**_SWEEP)),
        ("a sweep of storey", partial(sweep, methods="storey"), lambda: peer.sweep(**_SWEEP)),
    ):
        first, warm, _ = timed(ours, 0.3)
        other = best(theirs, 0.3) if peer and theirs else np.nan
        yield name, first, warm * 1e3, other * 1e3, other / warm


def run():
    if jax.default_backend() != "gpu":
        print("\nNo GPU is present, so the GPU benchmark is skipped.")
        return
    first, cached, torch = _first_call(), _first_call(), optional("torch")
    main = list(_main_job(p_values(SHAPE), torch))
    table("{:,} × {:,} float32".format(*SHAPE), ["", "ms", "GB/s", "% of one read"], main)
    others = list(_other_jobs(p_values(SMALLER), torch))
    header = ["", "first call, s", "ms", "PyTorch, ms", "× PyTorch"]
    table("{:,} × {:,} float32".format(*SMALLER), header, others)
    print("\nA sweep has {replicates:,} replicates at n = {sizes}.".format(**_SWEEP))
    print("The main job's answers agreed with the CPU's.")
    print(f"auto reaches {main[1][-1]:.0f}% of one read's speed; the goal is 60%.")
    print(f"Its first call takes {first:.1f} s, or {cached:.1f} s cached; the goals are 5 and 1.")
    if slow := [name for name, *_, times in others if times < 2]:
        print(f"Not twice as fast as PyTorch: {', '.join(slow)}.")
