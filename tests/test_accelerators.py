"""Traced code lowers for a GPU. `test_device.py` runs it."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import pi0jax
from pi0jax import density, simulate, theory
from pi0jax._engine import compiled
from pi0jax._kernels import mosaic, profile
from tests.helpers import mixture

needs_mosaic = pytest.mark.skipif(not mosaic.WORKS_WITH_THIS_JAX, reason="another JAX version")
GROUPS = np.arange(1000) % 3


def soft(method):
    return jax.grad(lambda p: pi0jax.estimate(p, method, differentiable=True).pi0.sum())


TRACED = {
    "ragged": lambda p: pi0jax.estimate([p[0], p[1, :30]], "mean"),
    "groups": lambda p: pi0jax.estimate_groups(p[0], GROUPS, "storey"),
    "counts": lambda p: pi0jax.estimate_counts(p[:, :32], "celisse_robin"),
    "summary": lambda p: pi0jax.estimate_summary(pi0jax.summarize(p), "celisse_robin"),
    "compare": lambda p: pi0jax.compare(p, ["storey", "lfdr_mean"])["storey"],
    "upper_bound": pi0jax.upper_bound,
    "risk_table": pi0jax.risk_table,
    "qvalues": lambda p: pi0jax.qvalues(p, "storey", pfdr=True),
    "qvalues in groups": lambda p: pi0jax.qvalues(p[0], 0.5, groups=GROUPS),
    "gradient of qvalues": jax.grad(lambda p: pi0jax.qvalues(p, 0.5).sum()),
    "local_fdr": lambda p: pi0jax.local_fdr(p, 0.5),
    "empirical_pvalues": lambda p: pi0jax.empirical_pvalues(p[0], p.T),
    "estimate_score": theory.estimate_score,
    "sample": lambda p: simulate.Beta(theta=p[0, 0], a=0.5).sample(jax.random.key(0), 10),
    **{f"gradient of {name}": soft(name) for name in ("auto", "one_step")},
    **{
        f"density {name}": lambda p, name=name: density.fit(p, name).quantile(0.5)
        for name in density.METHODS
    },
}


def for_cuda(function, *shape, dtype=jnp.float32):
    traced = jax.jit(function).trace(jax.ShapeDtypeStruct(shape, dtype))
    return traced.lower(lowering_platforms=("cuda",)).as_text()


@pytest.mark.parametrize("name", TRACED)
@pytest.mark.slow
def test_it_lowers_for_cuda_without_a_host_callback(name):
    assert "callback" not in for_cuda(TRACED[name], 8, 1000)


def test_this_jax_knows_the_options_for_a_gpu():
    doubled = jax.jit(lambda x: 2 * x, compiler_options=compiled._options("gpu", small=False))
    assert doubled(3) == 6


@needs_mosaic
def test_the_mosaic_kernel_is_chosen_for_a_large_input_on_one_device(monkeypatch):
    monkeypatch.setattr(mosaic, "is_possible", lambda: True)
    devices = jax.devices("cpu")
    one, four = (jax.make_mesh((k,), ("rows",), devices=devices[:k]) for k in (1, 4))
    by_hand = jax.shard_map(pi0jax.summarize, mesh=one, in_specs=jax.P(), out_specs=jax.P())
    sharding = jax.NamedSharding(four, jax.P("rows"))
    with jax.default_device(devices[0]):
        assert "mosaic_gpu" in for_cuda(pi0jax.summarize, 4000, 70_001)
        assert "mosaic_gpu" not in for_cuda(pi0jax.summarize, 8, 4000)
        assert "mosaic_gpu" not in for_cuda(by_hand, 4000, 70_001)
        assert not mosaic.suits(jax.ShapeDtypeStruct((4000, 70_001), "f4", sharding=sharding))
    monkeypatch.setattr(jax, "device_count", lambda: 4)
    assert "mosaic_gpu" not in for_cuda(pi0jax.summarize, 4000, 70_001)


@needs_mosaic
def test_the_mosaic_kernel_counts_what_the_cpu_counts(rng, monkeypatch):
    from jax.experimental.pallas import mosaic_gpu

    monkeypatch.setattr(mosaic, "_MOST_STEPS", 2)  # two segments of two steps, and a rest
    p = mixture(rng, (1, 8300)).astype(np.float32)
    p[0, :4000], p[0, 4000:4004] = 0.75, [np.nan, -0.0, 1, 1e-40]
    with (
        jax.default_device(jax.devices("cpu")[0]),
        jax.numpy_rank_promotion("allow"),
        mosaic_gpu.force_gpu_interpret_mode(mosaic_gpu.InterpretGPUParams()),
    ):
        counts, key = mosaic.count_rows(jnp.asarray(p), partial(profile.encode, in_mosaic=True))
    np.testing.assert_array_equal(counts, pi0jax.summarize(p).counters)
    assert key.view(np.float32) == 1
