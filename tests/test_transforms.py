"""The same calls under the user's jit, vmap and sharding."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding, PartitionSpec

import pi0jax
from pi0jax import CelisseRobin, Storey
from tests.helpers import assert_same, mixture, storey


@pytest.fixture
def p(rng):
    return jnp.asarray(mixture(rng, (8, 1000)))


def test_vmap_and_axis(p):
    expected = pi0jax.estimate(p, "celisse_robin")
    assert_same(jax.vmap(lambda x: pi0jax.estimate(x, "celisse_robin"), 1)(p.T), expected, 1e-5)
    assert_same(jax.jit(lambda x: pi0jax.estimate(x, "celisse_robin", axis=0))(p.T), expected, 1e-5)


def test_many_rows_run_in_steps(rng):
    p, method = jnp.asarray(mixture(rng, (3, 101, 50))), CelisseRobin(family="interval")
    assert_same(jax.jit(pi0jax.estimate)(p, method).pi0, pi0jax.estimate(p, method).pi0, 1e-6)


def test_ragged_input_and_groups_under_jit(p):
    sets = {"a": p[0], "b": p[1, :30], "c": p[2, :0], "d": p[3, :900]}
    fit = jax.jit(lambda s: pi0jax.estimate(s, "storey"))(sets)
    assert fit.labels == tuple(sets)
    assert_same(fit, pi0jax.estimate(sets, "storey"), 1e-6)
    for groups in (np.arange(1000) % 3, np.repeat([5, 1], [100, 900])):
        grouped = jax.jit(lambda x, g=groups: pi0jax.estimate_groups(x, g, "storey"))(p[0])
        assert_same(grouped, pi0jax.estimate_groups(p[0], groups, "storey"), 1e-6)
    with pytest.raises(TypeError, match="cannot be traced"):
        jax.jit(pi0jax.estimate_groups)(p[0], groups)


def test_summaries_merge_in_a_scan(p):
    def add(total, chunk):
        return total + pi0jax.summarize(chunk), None

    total, _ = jax.lax.scan(add, pi0jax.summarize(p[0]), p[1:])
    assert_same(pi0jax.estimate_summary(total), pi0jax.estimate(p.ravel()))


def test_a_threshold_can_be_swept(p):
    thresholds = jnp.array([0.0, 0.3, 0.9])
    swept = jax.vmap(lambda t: pi0jax.estimate(p[0], Storey(t)).pi0)(thresholds)
    np.testing.assert_allclose(swept, [storey(p[0], t) for t in thresholds.tolist()], rtol=1e-6)


def test_estimators_with_equal_fields_do_not_share_compiled_code(p):
    class Halved(Storey):
        def __call__(self, sample, level):
            return pi0jax.Fit(super().__call__(sample, level).pi0 / 2)

    for call in (pi0jax.estimate, jax.jit(pi0jax.estimate)):
        np.testing.assert_allclose(call(p, Storey()).pi0, 2 * call(p, Halved()).pi0, rtol=1e-6)


@pytest.mark.parametrize("axis_type", [AxisType.Auto, AxisType.Explicit])
@pytest.mark.parametrize("method", ["auto", CelisseRobin(2, 7)], ids=["auto", "fine"])
@pytest.mark.parametrize("spec", [("rows", None), (None, "rows")])
@pytest.mark.slow
def test_sharded_input_gives_the_same_result_and_stays_where_it_is(rng, axis_type, method, spec):
    p = mixture(rng, (64, 10_000)).astype(np.float32)
    mesh = jax.make_mesh((4,), ("rows",), (axis_type,), devices=jax.devices("cpu"))
    sharded = jax.device_put(p, NamedSharding(mesh, PartitionSpec(*spec)))
    expected = pi0jax.estimate(p, method)
    compiled = jax.jit(lambda x: pi0jax.estimate(x, method)).lower(sharded).compile()
    for fit in (pi0jax.estimate(sharded, method), compiled(sharded)):
        assert_same((fit.pi0, fit.n), (expected.pi0, expected.n), 1e-5)
    if spec[0]:
        assert not re.search("all-gather|all-to-all|collective-permute", compiled.as_text())


@pytest.mark.parametrize(
    "function",
    [
        lambda x: pi0jax.estimate(x, "mean").pi0,
        lambda x: pi0jax.qvalues(x, "storey"),
        lambda x: pi0jax.local_fdr(x, 0.5),
    ],
    ids=["mean", "qvalues", "local_fdr"],
)
@pytest.mark.slow
def test_functions_that_sort_run_under_shard_map(p, function):
    mesh, rows = jax.make_mesh((4,), ("rows",), devices=jax.devices("cpu")), PartitionSpec("rows")
    mapped = jax.jit(jax.shard_map(function, mesh=mesh, in_specs=rows, out_specs=rows))
    found = mapped(jax.device_put(p, NamedSharding(mesh, rows)))
    np.testing.assert_allclose(found, function(np.asarray(p)), atol=2e-3)
