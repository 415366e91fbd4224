"""Every public function on the device, against the CPU's answer in float64.

Without a GPU, the CPU is made to take the accelerator's way through the code.
"""

import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import pi0jax
from pi0jax import Flag, density, simulate, theory
from pi0jax._engine import dispatch
from pi0jax._kernels import mosaic, planes, profile
from tests.helpers import ROOT, assert_same, forget_programs, mixture

pytestmark = pytest.mark.device

GROUPS = np.arange(5000) % 3
RISING, KINDS = np.linspace(0, 1, 5000), np.array(["a", "b", "c"])[GROUPS]


@pytest.fixture
def on_device(monkeypatch):
    """A function that calls another on device arrays."""

    def call(function, *arrays):
        with monkeypatch.context() as patch:
            if jax.default_backend() == "cpu":
                patch.setenv("PI0JAX_CACHE", "off")
                patch.setattr(dispatch, "_in_host_memory", lambda x: not isinstance(x, jax.Array))
                patch.setattr(jax.lax, "platform_dependent", lambda *x, default, **_: default(*x))
            forget_programs()
            try:
                first, second = (jax.device_get(function(*map(jnp.asarray, arrays))) for _ in "12")
            finally:
                forget_programs()
        assert_same(first, second)  # bit for bit
        return first

    return call


def numbers(fit):
    return fit.pi0, fit.lower, fit.upper, fit.n, fit.flags


def counts(p):
    return (p[..., None] * 32 // 1 == np.arange(32)[None, None]).sum(-2)


CALLS = {
    **{name: lambda p, name=name: numbers(pi0jax.estimate(p, name)) for name in pi0jax.METHODS},
    "ragged": lambda p: jax.jit(lambda x: pi0jax.estimate([x[0], x[1, :30]], "mean").pi0)(p),
    "groups": lambda p: pi0jax.estimate_groups(p[0], GROUPS, "storey").pi0,
    "z": lambda p: pi0jax.estimate(3 * p - 1, "storey", scale="z").pi0,
    "counts": lambda p: pi0jax.estimate_counts(counts(p), "celisse_robin").pi0,
    "summaries": lambda p: numbers(pi0jax.estimate_summary(sum(map(pi0jax.summarize, p)))),
    "compare": lambda p: pi0jax.compare(p, ["hist", "lfdr_mean"])["hist"].pi0,
    "covariates": lambda p: pi0jax.qvalues(p, covariates={"x": RISING, "kind": KINDS}),
    "local_pi0": lambda p: pi0jax.local_pi0(p, covariates=RISING),
    "weights": lambda p: pi0jax.qvalues(p, weights=1 + RISING),
    "an empirical null": lambda p: pi0jax.estimate(p, null="empirical").null[:2],
    "a known null": lambda p: pi0jax.qvalues(p, null=pi0jax.NormalNull(sd=1.1)),
    "upper_bound": pi0jax.upper_bound,
    "block_bootstrap": lambda p: pi0jax.block_bootstrap(p, np.arange(5000) // 99, "storey").upper,
    "risk_table": lambda p: pi0jax.risk_table(p).risk,
    "qvalues": pi0jax.qvalues,
    "qvalues on a grid": lambda p: pi0jax.qvalues((p * 256).round() / 256),
    "positive FDR": lambda p: pi0jax.qvalues(p, "storey_plus_one", pfdr=True),
    "log10 q": lambda p: pi0jax.qvalues(500 * p**9, 1, scale="-log10", log10=True),
    "local_fdr": pi0jax.local_fdr,
    "empirical_pvalues": lambda p: pi0jax.empirical_pvalues(p[0], p[1:].T),
    "replicate": lambda p: pi0jax.replicate(p[:2], "storey").n,
    "estimate_score": theory.estimate_score,
    "influence": lambda p: theory.empirical_influence(p, "storey").values,
    "soft": lambda p: pi0jax.estimate(p, "storey", differentiable=True).pi0,
    **{
        f"density {name}": lambda p, name=name: density.fit(p, name, support=(0, 1)).quantile(0.5)
        for name in density.METHODS
    },
}


@pytest.mark.parametrize("name", CALLS)
def test_the_device_gives_the_cpus_answer(rng, on_device, name):
    p = mixture(rng, (4, 5000)).astype(np.float32)
    assert_same(on_device(CALLS[name], p), CALLS[name](p.astype(float)), 3e-3)


def test_a_gradient_on_the_device_matches_finite_differences(rng, on_device):
    def total(p):
        return pi0jax.estimate(p, differentiable=True).pi0.sum()

    p = mixture(rng, (2, 2000)).astype(np.float32).astype(float)
    direction = rng.normal(size=p.shape) * p * (1 - p) * (p < p.max(1, keepdims=True))
    slope = (total(p + 1e-7 * direction) - total(p - 1e-7 * direction)) / 2e-7
    gradient = on_device(jax.jit(jax.grad(total)), p)
    assert (gradient * direction).sum() == pytest.approx(slope, rel=0.01)


def test_a_sweep_on_the_device_has_storeys_exact_variance(on_device):
    def variance():
        model = simulate.PAPER["2b"]
        return simulate.sweep(model, sizes=2000, methods="storey", replicates=4000).columns()["mse"]

    assert on_device(variance).item() == pytest.approx(0.86 * (2 - 0.86) / 2000, rel=0.08)


def test_other_processes_give_the_same_bits_from_the_cache_and_without(tmp_path):
    script = """
import jax, pi0jax
p = jax.random.uniform(jax.random.key(0), (2**10, 2**16)) ** 1.25
print(pi0jax.estimate(p, "smoother").pi0.tobytes().hex())
"""
    outputs = {
        subprocess.check_output(
            [sys.executable, "-c", script], env=os.environ | {"PI0JAX_CACHE": cache}, cwd=ROOT
        )
        for cache in (str(tmp_path), str(tmp_path), "off")
    }
    assert len(outputs) == 1
    assert list(tmp_path.glob("*/*.executable"))


@pytest.mark.parametrize(
    ("shape", "dtype"), [((6, 70_001), "f4"), ((6, 4096), "f8"), ((2, 3, 2**21), "f4")]
)
@pytest.mark.parametrize("by_mosaic", [False, True])
def test_the_device_counts_as_the_host(rng, on_device, monkeypatch, shape, dtype, by_mosaic):
    if by_mosaic and not mosaic.is_possible():
        pytest.skip("needs a Hopper GPU")
    used, kernel = [], planes.count_rows
    monkeypatch.setattr(planes, "count_rows", lambda *x, **y: used.append(1) or kernel(*x, **y))
    monkeypatch.setenv("PI0JAX_CACHE", "off")
    monkeypatch.setattr(mosaic, "_WORTH_A_KERNEL", 0 if by_mosaic else np.inf)
    p = mixture(rng, shape).astype(dtype)
    rows, edges = p.reshape(6, -1), np.array(profile.PROFILE_BINS.edges, dtype)
    special = [*edges, *np.nextafter(edges, edges * 0), np.nan, -np.nan, -0.0, 1e-42]
    rows[0, : len(special)], rows[1], rows[2] = special, 0.75, np.nan
    rows[3:, 77] = -1e-42, 1.001, np.inf
    summarize = jax.vmap(pi0jax.summarize) if p.ndim == 3 else pi0jax.summarize
    with jax.enable_x64(dtype == "f8"):
        found = on_device(jax.jit(summarize), p)
    expected = pi0jax.summarize(p, on_invalid="flag")
    assert used
    np.testing.assert_array_equal(found.counters, expected.counters)
    np.testing.assert_array_equal(found.largest, expected.largest)
    flags = pi0jax.estimate_summary(found, "celisse_robin").flags.ravel()
    assert (flags == Flag.INVALID).tolist() == [False] * 3 + [True] * 3
