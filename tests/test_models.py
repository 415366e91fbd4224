import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from pi0jax.simulate import (
    AlleleCounts,
    Autoregressive,
    Beta,
    BlockCorrelated,
    Enrichment,
    ExactBinomial,
    Factor,
    FilteredOnEffect,
    FromCDF,
    FromSampler,
    LaplaceShift,
    Lattice,
    Miscalibrated,
    Mixture,
    NormalShift,
    Ramp,
    Reported,
    TTest,
    WithCovariate,
    _values,
)
from pi0jax.simulate._counts import binomial_quantile, draw_counts
from tests.test_gradients import slopes

P = np.array([1e-9, 1e-4, 0.03, 0.3, 0.5, 0.77, 0.999])


def tails(null, alternative, sides):
    def cdf(p):
        cut = null.isf(p / sides)
        return alternative.sf(cut) + (sides == 2) * np.nan_to_num(alternative.cdf(-cut))

    return cdf


# Each model, and the CDF of its alternatives by SciPy.
MODELS = {
    "laplace": (LaplaceShift(theta=0.7, mu=2), tails(stats.laplace(), stats.laplace(2), 1)),
    "ramp": (Ramp(theta=0.5, s=1.3, end=0.45), stats.beta(1, 1.3, scale=0.45).cdf),
    "z": (NormalShift(theta=0.6, mu=2, spread=1), tails(stats.norm(), stats.norm(2, 2**0.5), 2)),
    "one-sided z": (
        NormalShift(theta=0.6, mu=1, spread=1, sides=1),
        tails(stats.norm(), stats.norm(1, 2**0.5), 1),
    ),
    "t": (TTest(theta=0.5, mu=2, df=3), tails(stats.t(3), stats.nct(3, 2), 2)),
    "one-sided t": (
        TTest(theta=0.5, mu=1, df=60, sides=1),
        tails(stats.t(60), stats.nct(60, 1), 1),
    ),
    "beta": (Beta(theta=0.3, a=0.5, b=0.8), stats.beta(0.5, 0.8).cdf),
    "mixture": (
        Mixture([Beta(a=0.5), Ramp(s=2)], [3, 1], theta=0.2),
        lambda p: 0.75 * p**0.5 + 0.25 * p * (2 - p),
    ),
    "own": (FromCDF(jnp.sqrt, theta=0.4), np.sqrt),
}
each_model = pytest.mark.parametrize(("model", "alternative"), MODELS.values(), ids=MODELS)


@each_model
@pytest.mark.slow
def test_the_cdf_the_density_and_its_infimum(model, alternative):
    def cdf(p):
        return model.theta * p + (1 - model.theta) * alternative(p)

    np.testing.assert_allclose(model.cdf(P), cdf(P), rtol=1e-6)
    np.testing.assert_allclose(
        model.pdf(P), (cdf(P * 1.00001) - cdf(P * 0.99999)) / (2e-5 * P), rtol=2e-4
    )
    np.testing.assert_allclose(model.cdf(np.array([0.0, 1.0])), [0, 1])
    least = model.pdf(np.append(np.linspace(0.01, 0.99, 99), 1 - 1e-15)).min()
    assert least - 1e-3 < model.pi0 <= least + 1e-9


@each_model
@pytest.mark.slow
def test_samples_follow_the_cdf(model, alternative):
    p, null = map(np.asarray, model.sample(3, 20_000, return_null=True))
    assert stats.kstest(p[null], "uniform").pvalue > 1e-3
    assert stats.kstest(p[~null].astype(float), alternative).pvalue > 1e-3
    assert stats.binomtest(int(null.sum()), 20_000, model.theta).pvalue > 1e-3


@pytest.mark.parametrize(
    "build",
    [
        lambda x: LaplaceShift(theta=0.5, mu=x),
        lambda x: Ramp(theta=x / 4, s=x, end=x / 3),
        lambda x: NormalShift(mu=x, spread=x),
        lambda x: TTest(mu=x, df=3 * x),
        lambda x: Beta(a=x / 4, b=x),
        lambda x: Mixture([Ramp(s=2), Beta(a=0.5)], [x, 1]),
    ],
)
@pytest.mark.slow
def test_models_are_differentiable_in_their_parameters(build):
    with jax.enable_x64():
        both = jax.jit(
            jax.value_and_grad(lambda x: build(x).cdf(0.2) + build(x).pdf(0.2) + build(x).pi0)
        )
        slope = (both(2.00001)[0] - both(1.99999)[0]) / 2e-5
        assert float(both(2.0)[1]) == pytest.approx(float(slope), rel=1e-5)


def test_samples_are_differentiable_too():
    slope = jax.grad(lambda a: FromCDF(lambda p: p**a).sample(0, 20_000).mean())(0.5)
    assert slope == pytest.approx(1 / 1.5**2, rel=0.03)


@pytest.mark.parametrize("inner", [NormalShift(theta=0.5, mu=2, sides=1), Ramp(theta=0.5, s=3)])
def test_blocks_are_correlated_and_keep_the_margins(inner):
    p, null = map(
        np.asarray, BlockCorrelated(inner, 3, 0.6).sample(0, (20_000, 4), return_null=True)
    )
    z = stats.norm.ppf(p[null.all(1)])
    np.testing.assert_allclose(np.corrcoef(z.T)[0, 1:], [0.6, 0.6, 0], atol=0.08)
    assert stats.kstest(p[:, 0].astype(float), inner.cdf).pvalue > 1e-3


def test_a_sampler_alone_has_no_cdf():
    model = FromSampler(lambda key, shape: jax.random.uniform(key, shape) / 4, theta=0.6, flat=0.75)
    assert np.mean(model.sample(0, 50_000) > 0.25) == pytest.approx(0.45, abs=0.01)
    assert (model.pi0, model.delta) == (0.6, 0.75)
    with pytest.raises(TypeError, match="no CDF"):
        model.cdf(0.3)


@pytest.mark.parametrize(
    ("n", "chance"),
    [(0, 0.3), (5, 0), (5, 1), (32, 0.5), (33, 0.5), (100, 0.839), (1e6, 1.61e-5), (1e9, 0.3)],
)
def test_the_binomial_has_the_stated_accuracy(n, chance):
    u = (np.arange(500_000) + 0.5) / 500_000
    with jax.enable_x64():
        values, counts = np.unique(
            jax.jit(binomial_quantile)(u, float(n), float(chance)), return_counts=True
        )
    assert np.abs(np.cumsum(counts) / len(u) - stats.binom.cdf(values, n, chance)).max() < 3e-5


def test_drawn_counts_agree_with_binned_samples():
    model, edges, n, draws = MODELS["ramp"][0], np.array([0, 0.01, 0.2, 0.5, 0.6, 1]), 200, 5000
    with jax.enable_x64():
        keys, chances = jax.random.split(jax.random.key(0), draws), np.diff(model.cdf(edges))
        drawn = np.asarray(jax.jit(jax.vmap(draw_counts, (0, None, None)))(keys, n, chances))
    binned = np.array(
        [np.histogram(row, edges)[0] for row in np.asarray(model.sample(1, (draws, n)))]
    )
    assert (drawn.sum(1) == n).all()
    for direction in [*np.eye(5), [1, -1, 0, 2, 0]]:
        assert stats.ks_2samp(drawn @ direction, binned @ direction).pvalue > 1e-3


Z_TESTS = NormalShift(theta=0.5, mu=2, sides=1)
NULLS = NormalShift(theta=1, sides=1)


@pytest.mark.parametrize(
    "build",
    [
        lambda x: LaplaceShift(theta=0.5, mu=x),
        lambda x: Ramp(theta=0.5, s=x, end=x / 3),
        lambda x: NormalShift(mu=x, spread=x),
        lambda x: TTest(mu=x, df=x),
        lambda x: Beta(a=x / 4, b=3 - x),
        lambda x: Mixture([Ramp(s=x), Beta(a=0.5)]),
        lambda x: WithCovariate(theta=[0.9, 0.2], mu=lambda t: x * t),
        lambda x: BlockCorrelated(NormalShift(mu=x), 5, x / 4),
        lambda x: Autoregressive(NormalShift(mu=x), x / 4),
        lambda x: Factor(NormalShift(mu=x), 2, x / 4),
        lambda x: Miscalibrated(Z_TESTS, mean=x / 4, sd=x),
        lambda x: Reported(Z_TESTS, inflation=x),
    ],
)
@pytest.mark.slow
def test_the_gradient_of_a_sample_matches_finite_differences_over_many_draws(build):
    found, expected = slopes(lambda x: build(x).sample(0, (200, 500)).mean(1), 2.0, 0.1)
    error = (found - expected).std() / 200**0.5
    assert abs(found.mean() - expected.mean()) < 4 * error + 0.01 * abs(expected.mean())
    assert abs(expected.mean()) > 4 * error


@pytest.mark.parametrize(
    "build",
    [
        lambda x: NormalShift(theta=x, mu=2),
        lambda x: Mixture([Ramp(s=2), Z_TESTS], [x, 1]),
        lambda x: Mixture([Ramp(s=2)], theta=x),
        lambda x: Autoregressive(Ramp(theta=x, s=2), 0.5),
        lambda x: WithCovariate(theta=[x, 1], mu=2),
        lambda x: WithCovariate(theta=0.5, mu=2, upward=x),
        lambda x: AlleleCounts(cases=50, controls=50, mu=x),
        lambda x: ExactBinomial(depth=x),
        lambda x: Enrichment(genes=50, fold=1 + x),
        lambda x: FilteredOnEffect(least=x),
        lambda x: Lattice(NormalShift(mu=x), 20),
        lambda x: Reported(NormalShift(mu=x), decimals=2),
        lambda x: Reported(NormalShift(mu=x), permutations=20),
    ],
)
def test_a_sample_that_jumps_refuses_a_gradient(build):
    with pytest.raises(TypeError, match="stop_gradient"):
        jax.eval_shape(jax.grad(lambda x: build(x).sample(0, 10).mean()), 0.5)
    jax.eval_shape(jax.grad(lambda x: build(jax.lax.stop_gradient(x)).sample(0, 10).mean()), 0.5)


def scores(p):
    return stats.norm.isf(np.asarray(p, float))


def test_autoregressive_noise_has_its_correlations():
    z = scores(Autoregressive(NULLS, -0.6).sample(0, (20_000, 4)))
    np.testing.assert_allclose(np.cov(z.T)[0], (-0.6) ** np.arange(4), atol=0.04)


def test_factors_explain_their_share_and_keep_the_margins():
    z = scores(Factor(NULLS, 3, 0.6).sample(0, (4000, 500)))
    assert stats.kstest(z[:, 7], "norm").pvalue > 1e-3
    # Given the factors F, a data set has the variance 1 − rho + rho |F|² / 3.
    assert z.var(1).std() == pytest.approx(0.6 * (2 / 3) ** 0.5, rel=0.1)


@pytest.mark.slow
def test_a_correlated_mixture_knows_the_nulls_of_its_components():
    inner = Mixture([NormalShift(theta=0.6, mu=3), Ramp(s=9)], theta=0.2)
    p, null = map(np.asarray, BlockCorrelated(inner, 2, 0.5).sample(0, (9000, 2), return_null=True))
    assert null.mean() == pytest.approx(0.2 + 0.8 * 0.3, abs=0.015)
    assert stats.kstest(p[null[:, 0], 0], "uniform").pvalue > 1e-3
    assert stats.kstest(p[:, 0].astype(float), inner.cdf).pvalue > 1e-3


@pytest.mark.parametrize(
    "model",
    [
        BlockCorrelated(NULLS, 3, 0.6),
        BlockCorrelated(NULLS, 10**9, 0.6),
        Miscalibrated(Autoregressive(NULLS, 0.7), sides=1),
        Factor(NULLS, 1, 0.8),
    ],
    ids=["blocks", "one block", "autoregressive", "factor"],
)
@pytest.mark.slow
def test_a_data_set_drawn_in_pieces_has_the_same_dependence(model, monkeypatch):
    monkeypatch.setattr(_values, "LONGEST_PIECE", 4)
    with jax.enable_x64():
        keys = jax.random.split(jax.random.key(0), 20_000)
        pieces, _ = jax.jit(lambda keys: _values.draw_values(model, keys, 11))(keys)
    assert np.isnan(pieces[:, 11:]).all()
    found, expected = scores(pieces[:, :11]), scores(model.sample(1, (20_000, 11)))
    for f in (np.positive, np.square):
        np.testing.assert_allclose(np.corrcoef(f(found).T), np.corrcoef(f(expected).T), atol=0.06)


def test_a_lattice_keeps_its_nulls_valid_and_a_miscalibrated_model_does_not():
    levels, counts = np.unique(Lattice(NULLS, 8).sample(0, 8000), return_counts=True)
    np.testing.assert_array_equal(levels, np.arange(1, 9) / 8)
    assert stats.chisquare(counts).pvalue > 1e-3
    z = scores(Miscalibrated(NULLS, mean=0.3, sd=0.8, sides=1).sample(0, 8000))
    assert stats.kstest(z, stats.norm(0.3, 0.8).cdf).pvalue > 1e-3
    size = scores(Miscalibrated(NormalShift(theta=1), mean=0.5, sd=1.2).sample(0, 8000) / 2)
    assert stats.kstest(size, stats.foldnorm(0.5 / 1.2, scale=1.2).cdf).pvalue > 1e-3


@pytest.mark.slow
def test_tests_with_a_covariate_follow_their_description():
    model = WithCovariate(theta=lambda x: jnp.where(x < 0.8, 0.9, 0.4), mu=[1, 3], upward=0.9)
    p, z, x, null = map(np.asarray, model.tests(0, 100_000))
    np.testing.assert_array_equal(p, model.sample(0, 100_000))
    np.testing.assert_allclose(p, 2 * stats.norm.sf(np.abs(z)), rtol=1e-4)
    assert (null[x < 0.8].mean(), null[x >= 0.8].mean()) == pytest.approx((0.9, 0.4), abs=0.01)
    assert np.mean(z[~null] / (1 + 2 * x[~null])) == pytest.approx(0.8, abs=0.02)
    assert stats.kstest(p[:5000].astype(float), model.cdf).pvalue > 1e-3
    theta, mu = np.where(x < 0.8, 0.9, 0.4), 1 + 2 * x
    assert model.pi0 == pytest.approx(np.mean(theta + (1 - theta) * np.exp(-(mu**2) / 2)), abs=3e-3)
    effects = 0.9 * stats.norm.pdf(z, mu) + 0.1 * stats.norm.pdf(z, -mu)
    expected = 1 / (1 + (1 - theta) * effects / (theta * stats.norm.pdf(z)))
    np.testing.assert_allclose(model.local_fdr(z, x), expected, rtol=1e-3)
    for wrong in ({"theta": lambda x: 2 * x, "mu": 1}, {"theta": [0.5, 2], "mu": 1}):
        with pytest.raises(ValueError, match=r"theta must be in \[0, 1\]"):
            WithCovariate(**wrong)
