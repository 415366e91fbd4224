import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import pi0jax
from pi0jax import empirical_pvalues, local_fdr, qvalues
from tests.helpers import mixture

both = pytest.mark.parametrize("function", [qvalues, local_fdr])


@pytest.mark.parametrize("n", [1, 2, 777])
@pytest.mark.parametrize("kind", ["bh", "by"])
def test_pi0_of_one_is_benjamini_hochberg_or_yekutieli(rng, n, kind):
    p = mixture(rng, (3, n)).round(3)
    expected = stats.false_discovery_control(p, axis=1, method=kind) if n > 1 else p
    np.testing.assert_allclose(qvalues(p, 1, yekutieli=kind == "by"), expected, rtol=1e-12)
    traced = jax.jit(lambda x: qvalues(x, 1, yekutieli=kind == "by"))(p)
    np.testing.assert_allclose(traced, expected, rtol=1e-5)


def test_tiny_values_keep_their_digits_and_their_order():
    p = np.array([0.9, 1e-300, -0.0, 5e-320, 1 + 2e-16])
    np.testing.assert_allclose(
        qvalues(p, 1), [1, 5e-300 / 3, 0, 5e-320 * 2.5, 1], rtol=1e-14, atol=1e-323
    )
    close = 0.001 + np.arange(5000.0)[::-1] * 2e-19
    np.testing.assert_allclose(qvalues(close, 1), close.max(), rtol=4e-16)


@both
def test_shape_missing_positions_ties_and_order_are_kept(rng, function):
    p = mixture(rng, (2, 400, 3)).round(4)
    p[0, ::7], p[1, :, 2] = np.nan, np.nan
    p[:, 1] = p[:, 2]
    given = p.copy()
    result = function(p, "storey", axis=1)
    np.testing.assert_array_equal(p, given)
    np.testing.assert_array_equal(np.isnan(result), np.isnan(p))
    np.testing.assert_array_equal(result[:, 1], result[:, 2])
    present = ~np.isnan(p[0, :, 1])
    alone = function(p[0, present, 1], "storey")
    np.testing.assert_allclose(result[0, present, 1], alone, rtol=1e-9)
    assert (np.diff(alone[np.argsort(p[0, present, 1])]) >= 0).all()
    traced = jax.jit(jax.vmap(lambda x: function(x, "storey", axis=0)))(p)
    np.testing.assert_allclose(traced, result, atol=2e-3)


@both
def test_dicts_and_groups(rng, function):
    sets = {"b": mixture(rng, 900), "a": mixture(rng, 40), "c": np.empty(0)}
    pi0 = {"a": 0.5, "b": 0.9, "c": 1}
    result = function(sets, pi0)
    for name, p in sets.items():
        np.testing.assert_allclose(result[name], function(p, pi0[name]), rtol=1e-9)
    order = rng.permutation(940)
    p, groups = (
        np.concatenate([sets["b"], sets["a"]])[order],
        np.repeat(["b", "a"], [900, 40])[order],
    )
    expected = np.concatenate([result["b"], result["a"]])[order]
    np.testing.assert_allclose(function(p, [0.5, 0.9], groups=groups), expected, rtol=1e-9)
    np.testing.assert_allclose(
        jax.jit(lambda x: function(x, pi0, groups=groups))(p), expected, atol=2e-3
    )


@both
def test_invalid_and_degenerate_sets(function):
    with pytest.raises(pi0jax.InvalidPValueError):
        function([0.1, 1.5], 1)
    invalid, *others = function([[0.1, 1.5], [0.3], [0.0] * 9, [1.0] * 9], 1, on_invalid="flag")
    assert np.isnan(invalid).all()
    assert all(((x >= 0) & (x <= 1)).all() for x in others)
    assert isinstance(function(jnp.array([0.1, 0.7]), 1), jax.Array)
    with pytest.raises(ValueError, match="between 0 and 1"):
        function([0.1], 1.2)
    with pytest.raises(ValueError, match="one entry per data set"):
        function(np.ones((3, 2)), [0.5, 0.5])


def test_an_estimate_of_zero_falls_back_to_benjamini_hochberg():
    p = np.linspace(0.001, 0.4, 200)
    assert pi0jax.estimate(p, "storey").pi0 == 0
    np.testing.assert_array_equal(qvalues(p, "storey"), qvalues(p, 1))


def test_n_tests_stands_for_the_values_that_were_dropped(rng):
    p = np.sort(mixture(rng, 20_000))
    kept = p[p < 0.1]
    padded = np.append(kept, np.ones(len(p) - len(kept)))
    np.testing.assert_allclose(
        qvalues(kept, 0.8, n_tests=len(p)), qvalues(padded, 0.8)[: len(kept)]
    )
    factor = qvalues(kept, n_tests=len(p)) / qvalues(kept, 1, n_tests=len(p))
    assert 0.75 < factor.min() <= factor.max() <= 1
    with pytest.raises(ValueError, match="at least the number"):
        qvalues(kept, 1, n_tests=10)
    with pytest.raises(ValueError, match="needs all the p-values"):
        qvalues(kept, "storey", n_tests=len(p))


@pytest.mark.parametrize(("pi0", "dtype"), [("auto", np.float64), (0.8, np.float32)])
def test_a_long_row_gets_the_same_local_fdr_in_spans(rng, monkeypatch, pi0, dtype):
    p = mixture(rng, 400_000).astype(dtype)
    p[::5] = np.nan
    whole = local_fdr(p, pi0)
    monkeypatch.setattr("pi0jax._fdr.local._LONG_ROW", 1000)
    np.testing.assert_allclose(local_fdr(p, pi0), whole, rtol=1e-4)


def test_local_fdr_is_near_the_truth():
    model = pi0jax.simulate.NormalShift(theta=0.8, mu=2.5, sides=1)
    p = np.array(model.sample(0, 50_000), float)
    assert np.abs(local_fdr(p) - 0.8 / model.pdf(p)).mean() < 0.02


@pytest.mark.parametrize("xp", [np, jnp])
def test_empirical_pvalues_count_ties_and_skip_missing(rng, xp):
    observed, permuted = rng.normal(size=(2, 30)).round(1), rng.normal(size=(2, 30, 9)).round(1)
    observed[0, 0] = permuted[1, 3, :4] = np.nan
    own = (permuted >= observed[..., None]).sum(-1) + 0 * observed
    pooled = (permuted[:, None] >= observed[..., None, None]).sum((-1, -2)) + 0 * observed
    totals = (~np.isnan(permuted)).sum(-1)
    arrays = xp.asarray(observed), xp.asarray(permuted)
    np.testing.assert_allclose(
        empirical_pvalues(*arrays, pooled=False), (own + 1) / (totals + 1), rtol=1e-6
    )
    expected = np.maximum(pooled, 1) / totals.sum(1, keepdims=True)
    np.testing.assert_allclose(empirical_pvalues(*arrays, plus_one=False), expected, rtol=1e-6)


def test_with_a_given_pi0_q_values_have_a_gradient():
    p = jnp.array([[0.03, 0.001, np.nan, 0.04]])
    jacobian = jax.jit(jax.jacrev(lambda x: qvalues(x, 0.5)[0, np.array([0, 1, 3])]))(p)[:, 0]
    # The smallest is 0.5 · 3p. The other two both take the largest p-value's 0.5 · p.
    np.testing.assert_allclose(jacobian, [[0, 0, 0, 0.5], [0, 1.5, 0, 0], [0, 0, 0, 0.5]], 1e-6)
    positive = jax.grad(lambda x: jnp.nansum(qvalues(x, 0.5, pfdr=True)))(p.at[0, 0].set(1))
    assert np.isfinite(positive).all()
    by_pi0 = jax.grad(lambda pi0: jnp.nansum(qvalues(p, pi0)))(0.5)
    assert by_pi0 == pytest.approx(0.083)
    by_pi0 = jax.grad(lambda pi0: jnp.nansum(local_fdr(p, pi0)))(0.5)
    assert by_pi0 == pytest.approx(np.nansum(np.asarray(local_fdr(p, 0.5))) / 0.5, rel=1e-3)


@both
def test_sorted_input_gives_the_same_and_is_left_alone(rng, function):
    p = np.sort(mixture(rng, (3, 500)).round(3))
    p[0, 400:], p[1, 0] = np.nan, -0.0
    hidden = p.copy()
    hidden[2, 100:103] = 0.9, np.nan, 0.001  # a fall that no neighbours show
    for table in (p, hidden):
        given, order = table.copy(), rng.permutation(500)
        np.testing.assert_allclose(function(table, 1)[:, order], function(table[:, order], 1), 1e-9)
        np.testing.assert_array_equal(table, given)
