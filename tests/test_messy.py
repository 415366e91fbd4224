"""The default on p-values that are discrete, weighted, correlated or filtered."""

import jax
import numpy as np
import pytest
from scipy import special, stats

import pi0jax
from benchmarks.accuracy import messy
from benchmarks.accuracy.messy import false_rate
from pi0jax import Flag, simulate
from tests.helpers import z_tests


def drawn(model, shape):
    return map(np.asarray, model.sample(1, shape, return_null=True))


def assert_fdr_within(bound, q, null):
    """The Monte Carlo error of so few replicates is allowed for, twice."""
    for alpha in (0.05, 0.1):
        rate, error = false_rate(q, null, alpha)
        assert rate - 2 * error <= bound


@pytest.mark.parametrize("name", messy.LATTICES)
def test_lattices(name):
    model = messy.LATTICES[name]
    p, null = drawn(model, (300, 1500))
    fit, truth = pi0jax.estimate(p), model.pi0
    assert truth == pytest.approx(null.mean(), abs=0.005)
    storey = np.minimum(2 * np.mean(p >= 0.5, 1), 1).mean()
    assert truth - 0.03 <= fit.pi0.mean() <= max(storey, truth) + 0.04
    assert np.quantile(fit.pi0, 0.01) >= truth - 0.12
    assert (fit.pi0 <= pi0jax.upper_bound(p) + 1e-6).all()
    assert_fdr_within(1.25, pi0jax.qvalues(p, fit), null)


@pytest.mark.parametrize("rho", [0.05, 0.2, 0.5])
@pytest.mark.parametrize("sides", [1, 2])
@pytest.mark.parametrize("theta", [1, 0.8])
def test_shared_noise(rng, rho, sides, theta):
    shared = special.ndtri((np.arange(2000) + 0.5) / 2000)[:, None]
    null = rng.random((2000, 1000)) < theta
    z = rho**0.5 * shared + (1 - rho) ** 0.5 * rng.normal(size=null.shape) + 3 * ~null
    q = pi0jax.qvalues(sides * special.ndtr(-abs(z) if sides == 2 else -z))
    assert max(false_rate(q, null, alpha)[0] for alpha in (0.05, 0.1)) <= 1.25


@pytest.mark.parametrize("name", messy.FILTERED)
def test_filtered_tables(name):
    model = messy.FILTERED[name]
    p, null = drawn(model, (300, 1500))
    assert model.pi0 == pytest.approx(null[p == p].mean(), abs=0.01)
    plain = false_rate(pi0jax.qvalues(p, 1), null)[0]
    assert_fdr_within(1.25 * max(plain, 1), pi0jax.qvalues(p), null)
    assert_fdr_within(1.25, pi0jax.qvalues(p, n_tests=1500), null)


@pytest.mark.parametrize("name", messy.shuffled(8))
def test_the_interval_covers_with_shuffled_labels(name):
    model = messy.shuffled(3000)[name]
    p, null = drawn(model, (300, 3000))
    assert np.mean(p[null] < 0.3) == pytest.approx(0.3, abs=0.03)
    wide, narrow = (pi0jax.estimate(p, pi0jax.Auto(exact_null=x)) for x in (False, True))
    coverage = [np.mean((f.lower <= model.pi0) & (model.pi0 <= f.upper)) for f in (wide, narrow)]
    assert coverage[0] >= 0.9 > coverage[1]
    np.testing.assert_array_equal(wide.pi0, narrow.pi0)


def test_the_exact_tests_have_the_distributions_that_scipy_gives():
    p, _ = drawn(simulate.ExactBinomial(theta=1, depth=12), 200_000)
    cases = [(k, m) for m in range(1, 40) for k in range(m + 1)]
    chances = np.array([stats.poisson.pmf(m, 12) * stats.binom.pmf(k, m, 0.5) for k, m in cases])
    exact = np.array([min(2 * stats.binom.cdf(min(k, m - k), m, 0.5), 1) for k, m in cases])
    for level in (0.03, 0.3, 0.9):
        assert np.mean(p < level) == pytest.approx(chances[exact < level].sum(), abs=0.004)


def test_the_interval_reaches_weak_effects_and_stays_narrow_for_clear_ones(rng):
    weak = special.ndtr(-rng.normal(size=(60, 30_000)) - 0.5 * (rng.random((60, 30_000)) > 0.8))
    fit = pi0jax.estimate(weak)
    assert np.mean((fit.lower <= 0.8) & (fit.upper >= 0.8)) >= 0.9
    fit = pi0jax.estimate(z_tests(rng, (60, 20_000), 0.85, 4)[0])
    assert (fit.upper - fit.lower).max() < 0.08
    assert not fit.flags.any()


@pytest.mark.parametrize(("theta", "mu"), [(1, 0), (0.9, 3), (0.6, 2)])
def test_moving_two_values_in_a_hundred_moves_the_estimate_little(rng, theta, mu):
    p = np.sort(z_tests(rng, 20_000, theta, mu)[0])
    moved = []
    for first in (0, 8000, 17_000, 19_000, 19_600):
        for target in [(0, 1e-4), (0.15, 0.5), (0.9, 1), (0.999, 1), (1, 1)]:
            moved.append(p.copy())
            moved[-1][first : first + 400] = rng.uniform(*target, 400)
    fit = pi0jax.estimate(moved)
    assert np.abs(fit.pi0 - pi0jax.estimate(p).pi0).max() <= 0.15
    assert (fit.pi0 <= pi0jax.upper_bound(moved) + 1e-12).all()


def test_an_inflated_null_is_flagged_with_its_factor(rng):
    fit = pi0jax.estimate(2 * special.ndtr(-abs(rng.normal(size=(50, 20_000))) * 1.2**0.5))
    assert np.mean(fit.flags == Flag.INFLATED) >= 0.95
    np.testing.assert_allclose(fit.inflation, 1.2, atol=0.05)
    assert f"inflation factor is {fit.inflation[0]:.2f}" in repr(fit[0])


@pytest.mark.parametrize("traced", [False, True])
@pytest.mark.parametrize("n", [8, 2000])
def test_a_zero_on_a_grid_is_not_one_that_underflowed(rng, n, traced):
    p = rng.random((3, n))
    p[1], p[2] = p[1].round(2), np.round(p[2] * 30) / 30
    p[:, 0] = 0
    q = jax.jit(pi0jax.qvalues)(p) if traced else pi0jax.qvalues(p)
    assert q[0, 0] < 1e-3
    assert (q[1:, 0] > 0.05).all()
    assert (pi0jax.qvalues(p, 1)[:, 0] == 0).all()


def test_many_exact_zeros_are_flagged_but_not_tiny_values(rng):
    p = rng.random((2, 1000))
    p[:, :30] = [[0], [1e-310]]
    assert (pi0jax.estimate(p).flags & Flag.SPIKE_AT_ZERO != 0).tolist() == [True, False]


@pytest.mark.parametrize(("theta", "mu"), [(0.8, 2), (0.2, 2.5), (0.5, 3), (0.95, 4)])
def test_the_guard_costs_clean_data_few_discoveries(rng, theta, mu):
    p, _ = z_tests(rng, (50, 5000), theta, mu)
    fit = pi0jax.estimate(p)
    guarded, plain = (np.sum(pi0jax.qvalues(p, share) <= 0.05) for share in (fit, fit.pi0))
    assert plain >= guarded >= 0.97 * plain


@pytest.mark.parametrize(("theta", "mu"), [(0.5, 8), (0.5, 4), (0.9, 3)])
def test_the_default_local_fdr_is_calibrated(rng, theta, mu):
    z = rng.normal(size=(100, 20_000)) + mu * (rng.random((100, 20_000)) > theta)
    truth = theta / (theta + (1 - theta) * np.exp(-(mu**2) / 2) * np.cosh(mu * z))
    rated = pi0jax.local_fdr(2 * special.ndtr(-abs(z)))
    for low, high in [(0, 0.01), (0.01, 0.2), (0.2, 0.9), (0.9, 1)]:
        chosen = (low <= rated) & (rated <= high)
        assert abs(np.mean(rated[chosen] - truth[chosen])) <= 0.05


@pytest.mark.parametrize("n", [5, 10, 20])
def test_storey_plus_one_holds_the_fdr_that_its_proof_gives(rng, n):
    q = pi0jax.qvalues(rng.random((100_000, n)), "storey_plus_one")
    rate, error = false_rate(q, True, 0.1)
    assert rate == pytest.approx(1 - 0.5**n, abs=3 * error)  # exact under the global null


@pytest.mark.slow
def test_the_one_step_interval_covers():
    models = [model for model in simulate.PAPER.values() if model.delta > 0]
    result = simulate.sweep(models, sizes=[1000, 5000, 10**5], methods="one_step", replicates=512)
    assert result.columns()["coverage"].min() >= 0.93
