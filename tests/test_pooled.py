"""The method `pooled`: its gain, its guards, and the verbs that use it."""

import io
import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import pi0jax
from pi0jax import Flag
from pi0jax._estimators.pooled import dictionary
from tests.helpers import assert_same, entry, z_tests


def batch(rng, sets, n, low=0.4, high=1.0, mu=3.0):
    """The p-values, the true nulls, and each data set's least density."""
    share = rng.uniform(low, high, sets)
    return *z_tests(rng, (sets, n), share[:, None], mu), share + (1 - share) * np.exp(-(mu**2) / 2)


def mse(pi0, truth):
    return np.mean((pi0 - truth) ** 2)


def two_sided_chances(edges, share, mu):
    z = stats.norm.isf(np.array(edges) / 2)
    effects = np.diff(stats.norm.sf(z - mu) + stats.norm.sf(z + mu))
    return np.outer(share, np.diff(edges)) + np.outer(1 - share, effects)


def test_every_entry_of_the_dictionary_is_a_density_that_falls_to_its_pi0():
    densities = dictionary.densities(dictionary.first_shapes(dictionary.CELLS))
    np.testing.assert_allclose(np.tensordot(dictionary.CELLS.widths, densities, 1), 1, rtol=1e-6)
    assert (np.diff(densities, axis=0) <= 1e-9).all()
    above = densities[-1] - dictionary.PI0[:, None]
    assert above.min() >= -1e-12
    assert np.median(above) < 1e-3


@pytest.mark.slow
def test_it_comes_near_the_bayes_rule_that_knows_the_batch(rng):
    p, _, truth = batch(rng, 1000, 30)
    shares, edges = np.linspace(0.4, 1, 200), np.linspace(0, 1, 201) ** 3
    counts = np.array([np.histogram(row, edges)[0] for row in p])
    likelihood = np.exp(counts @ np.log(two_sided_chances(edges, shares, 3) / np.diff(edges)).T)
    best = likelihood @ (shares + (1 - shares) * np.exp(-4.5)) / likelihood.sum(1)

    fit = pi0jax.estimate(p, "pooled")
    assert mse(fit.pi0, truth) < 1.25 * mse(best, truth)
    assert mse(fit.pi0, truth) < 0.3 * mse(fit.details.alone, truth)
    assert np.mean((fit.lower <= truth) & (truth <= fit.upper)) > 0.93


def test_with_given_weights_it_is_bayes_rule(rng):
    p, shares = batch(rng, 40, 50, mu=2.5)[0], dictionary.PI0
    floor = np.exp(-(2.5**2) / 2)
    chances = two_sided_chances(dictionary.CELLS.edges, (shares - floor) / (1 - floor), 2.5)
    counts = np.array([np.histogram(row, dictionary.CELLS.edges)[0] for row in p])
    likelihood = np.exp(counts @ np.log(chances / dictionary.CELLS.widths).T)

    pooled = pi0jax.pool(p)
    weights = np.zeros_like(pooled.learned.weights)
    weights[:, 5] = 1 / len(shares)  # the two-sided shift of 2.5
    shapes = dictionary.first_shapes(dictionary.CELLS)
    learned = pooled.learned._replace(weights=weights, shapes=shapes, scale=np.array(1.0))
    fit = pi0jax.estimate(p, pooled.taught(learned))
    alone, borrowed, no_signal = fit.details
    expected = alone + borrowed * (likelihood @ shares / likelihood.sum(1) - alone)
    assert np.median(borrowed) > 0.5
    np.testing.assert_allclose(fit.pi0, expected, atol=1e-3)
    np.testing.assert_allclose(no_signal, likelihood[:, 0] / likelihood.sum(1), atol=1e-3)


def test_it_learns_the_spread_and_applies_it_to_new_data_sets(rng):
    p = np.concatenate([batch(rng, 300, 200, 0.5, 0.7)[0], rng.random((700, 200))])
    pooled = pi0jax.pool(p)
    learned = pooled.learned
    assert learned.no_signal == pytest.approx(0.7, abs=0.07)
    assert learned.shares[abs(learned.pi0 - 0.6) < 0.15].sum() == pytest.approx(0.3, abs=0.03)
    assert "no signal in" in repr(learned)
    assert_same(pi0jax.estimate(p, pooled), pi0jax.estimate(p, "pooled"))
    assert_same(pi0jax.pool(pi0jax.summarize(p)), pooled)

    new, _, truth = batch(rng, 100, 25, 0.5, 0.7)
    fit = pi0jax.estimate(new, pooled)
    assert mse(fit.pi0, truth) < 0.2 * mse(fit.details.alone, truth)
    assert_same(pi0jax.estimate(new[7], pooled), entry(fit, 7), 1e-10)


def test_the_order_of_the_data_sets_changes_nothing(rng):
    p, order = batch(rng, 3000, 20)[0], rng.permutation(3000)
    assert_same(
        pi0jax.estimate(p[order], "pooled"), entry(pi0jax.estimate(p, "pooled"), order), 1e-12
    )


def test_bad_data_sets_bend_nothing_and_keep_the_result_of_auto(rng):
    p, u = batch(rng, 100, 200)[0], rng.random(1000)
    bad = [[], [0.5, 2], u / 20, u**0.5, u.round(1), np.minimum(2 * u, 1), u * (u > 0.3)] * 10
    fit = pi0jax.estimate([*p, *bad], "pooled", on_invalid="flag")
    assert_same(fit[:100], pi0jax.estimate(p, "pooled"), 1e-10)
    alone = pi0jax.estimate(bad, on_invalid="flag")
    assert (alone.flags & ~Flag.FEW_VALUES).all()
    for name in ("pi0", "lower", "upper", "flags", "step_up", "null"):
        assert_same(getattr(fit[100:], name), getattr(alone, name), 1e-10)


@pytest.mark.parametrize(("usual", "odd"), [(0.9, 0.3), (0.5, 1), (1, 0.6)])
def test_one_that_is_unlike_the_rest_is_not_pulled_to_them(rng, usual, odd):
    rest, new = batch(rng, 500, 200, usual, usual)[0], batch(rng, 100, 200, odd, odd)[0]
    fit = pi0jax.estimate(new, pi0jax.pool(rest))
    assert abs(fit.pi0 - fit.details.alone).mean() < 0.015
    assert pi0jax.estimate([new[0], *rest], "pooled").pi0[0] == pytest.approx(odd, abs=0.1)


@pytest.mark.parametrize("shape", [(1, 500), (4, 500), (40, 5), (40, 20_000)])
def test_with_few_or_very_large_data_sets_it_is_auto(rng, shape):
    p = batch(rng, *shape)[0]
    fit, alone = pi0jax.estimate(p, "pooled"), pi0jax.estimate(p)
    for name in ("pi0", "lower", "upper", "step_up"):
        assert_same(getattr(fit, name), getattr(alone, name), 1e-2 if shape[1] == 5 else 1e-10)


def test_a_batch_that_was_filtered_is_not_taken_for_signal(rng):
    # Each is too small for its own flag, but their sum shows the cut.
    assert not pi0jax.estimate(0.8 * rng.random((500, 20)), "pooled").details.borrowed.any()


def test_q_values_gain_and_hold_the_fdr_even_of_hidden_null_sets(rng):
    p, null, _ = batch(rng, 4000, 20, 0.4, 0.6)
    hidden = rng.random((8000, 20))
    pooled = pi0jax.pool(p)
    found = pi0jax.qvalues(p, pooled) <= 0.1
    assert np.mean((found & null).sum(1) / np.maximum(found.sum(1), 1)) < 0.11
    assert (found & ~null).sum() > 1.03 * ((pi0jax.qvalues(p) <= 0.1) & ~null).sum()
    assert (pi0jax.qvalues(hidden, pooled) <= 0.1).any(1).mean() < 0.125


def test_misuse_is_named(rng):
    with pytest.raises(ValueError, match="storey has nothing to learn"):
        pi0jax.pool(rng.random((5, 10)), "storey")
    with pytest.raises(ValueError, match="cannot see the batch"):
        pi0jax.Pooled()(pi0jax.Sample.from_counts(jnp.ones(4), pi0jax.Bins.regular(4)), 0.95)


@pytest.mark.slow
@pytest.mark.parametrize("bins", [5, 1000])
def test_it_gains_on_counts_in_any_bins(rng, bins):
    p, _, truth = batch(rng, 500, 40)
    counts = np.array([np.histogram(row, bins, (0, 1))[0] for row in p])
    fit = pi0jax.estimate_counts(counts, "pooled")
    assert mse(fit.pi0, truth) < 0.5 * mse(pi0jax.estimate_counts(counts).pi0, truth)


@pytest.mark.slow
def test_float32_on_shards_under_jit_agrees_with_the_host(rng):
    p = batch(rng, 200, 100)[0].astype(np.float32)
    p[0], p[1, 0], p[2] = np.nan, 2, 0
    mesh = jax.make_mesh((4,), ("sets",), devices=jax.devices("cpu"))
    sharded = jax.device_put(p, jax.NamedSharding(mesh, jax.P("sets")))
    fit = jax.jit(lambda x: pi0jax.estimate(x, "pooled"))(sharded)
    assert fit.pi0.dtype == jnp.float32
    assert np.nanmedian(fit.details.borrowed) > 0.5
    assert_same(fit, pi0jax.estimate(p.astype(float), "pooled", on_invalid="flag"), 2e-3)


@pytest.mark.slow
def test_gradients_pass_between_data_sets_and_match_finite_differences(rng):
    def first(p):
        return pi0jax.estimate(p, "pooled", differentiable=True).pi0[0]

    p = batch(rng, 60, 40)[0]
    p[-1], p[-2] = np.nan, 0
    direction = np.nan_to_num(rng.normal(size=p.shape) * p * (1 - p))
    direction[0] = 0
    with jax.enable_x64():
        both = jax.jit(jax.value_and_grad(first))
        gradient = np.asarray(both(p)[1])
        ahead, behind = (float(both(p + h * direction)[0]) for h in (1e-7, -1e-7))
    assert np.isfinite(gradient).all()
    assert abs((gradient * direction).sum()) > 1e-4
    assert (ahead - behind) / 2e-7 == pytest.approx((gradient * direction).sum(), rel=2e-3)


@pytest.mark.slow
def test_the_bootstrap_does_not_pool_its_resamples(rng):
    p, blocks = batch(rng, 40, 200)[0], np.arange(200) // 20
    fit = pi0jax.block_bootstrap(p, blocks, "pooled", resamples=50)
    assert_same(fit, pi0jax.block_bootstrap(p, blocks, pi0jax.pool(p), resamples=50))


@pytest.mark.slow
def test_replicate_pools_all_pairs(rng):
    effect = rng.random(600) < 0.1
    z = rng.normal(size=(12, 600)) + 4 * (effect & (rng.random((12, 600)) < 0.6))
    p = 2 * stats.norm.sf(abs(z))
    found = pi0jax.qvalues(p, "pooled") <= 0.05
    other = ~np.eye(12, dtype=bool)
    fit = pi0jax.estimate([p[j, found[i]] for i, j in np.argwhere(other)], "pooled")
    result = pi0jax.replicate(p, "pooled")
    np.testing.assert_allclose(result.pi1[other], 1 - fit.pi0, atol=1e-10)
    assert mse(result.pi1[other], 0.58) < 0.3 * mse(pi0jax.replicate(p).pi1[other], 0.58)


@pytest.fixture
def tables(rng, tmp_path):
    """Two files of two columns and 30 groups. The result has a row per data set."""
    p = batch(rng, 120, 30)[0]
    for name, columns in zip("ab", p.reshape(2, 2, -1), strict=True):
        rows = (f"g{i // 30:02},{x!r},{y!r}\n" for i, (x, y) in enumerate(columns.T.tolist()))
        (tmp_path / f"{name}.csv").write_text("set,p1,p2\n" + "".join(rows))
    return p


SPLIT = ("--by", "set", "--column", "p1", "--column", "p2", "--method", "pooled")


def test_the_command_pools_over_files_columns_and_groups(run, tables, monkeypatch):
    monkeypatch.setattr("pi0jax._cli.gathering.GROUPS_PER_BLOCK", 16)
    outcome = run("estimate", "a.csv", "missing.csv", "b.csv", *SPLIT, "--format", "json")
    assert outcome.status == 1
    found = [record["pi0"] for record in json.loads(outcome.out)]
    np.testing.assert_allclose(found, pi0jax.estimate(tables, "pooled").pi0, atol=1e-6)


@pytest.mark.slow
def test_the_command_pools_for_q_values_too(run, tables, tmp_path, monkeypatch):
    monkeypatch.setattr("pi0jax._cli.gathering.GROUPS_PER_BLOCK", 16)
    (tmp_path / "out").mkdir()
    outcome = run("qvalues", "a.csv", "b.csv", *SPLIT, "-o", "out")
    assert outcome.status == 0, outcome.err
    texts = (file.read_text() for file in sorted((tmp_path / "out").iterdir()))
    written = [np.genfromtxt(io.StringIO(text), delimiter=",", names=True) for text in texts]
    found = np.ravel([[table["p1_q"], table["p2_q"]] for table in written])
    np.testing.assert_allclose(found, pi0jax.qvalues(tables, "pooled").ravel(), rtol=1e-4)


def test_the_plot_shows_every_share(rng):
    plot = pytest.importorskip("pi0jax.plot", exc_type=ImportError)
    pooled = pi0jax.pool(np.concatenate([batch(rng, 50, 200)[0], rng.random((50, 200))]))
    spread, bar = plot.learned(pooled, ax=plot.new_axes()).patches
    assert bar.get_height() == pooled.learned.no_signal
    assert spread.get_data().values.sum() + bar.get_height() == pytest.approx(1)
    with pytest.raises(ValueError, match="nothing learned"):
        plot.learned(pi0jax.Pooled())
