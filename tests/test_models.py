import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from pi0jax.simulate import (
    Beta,
    BlockCorrelated,
    FromCDF,
    FromSampler,
    LaplaceShift,
    Mixture,
    NormalShift,
    Ramp,
    TTest,
)
from pi0jax.simulate._counts import binomial_quantile, draw_counts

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
