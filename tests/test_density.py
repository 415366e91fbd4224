import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import integrate, optimize, stats

from pi0jax import density
from tests.helpers import GOLUB

plug_in = pytest.mark.parametrize("method", ["kernel", "series", "logspline", "projected"])
TRUTH = stats.skewnorm(3, loc=10, scale=2)


def gap(fit, x):
    """√n sup |F̂ − F_n|."""
    x, step = np.sort(x), max(len(x) // 20_000, 1)
    return (
        np.abs(fit.cdf(x[::step]) - (np.arange(len(x))[::step] + 0.5) / len(x)).max()
        * len(x) ** 0.5
    )


@plug_in
@pytest.mark.slow
def test_the_cdf_stays_near_the_empirical_one(rng, method):
    sets = [TRUTH.rvs(n, random_state=rng) for n in (1000, 1000, 100_000, 1_000_000)]
    fit = density.fit(sets, method)
    gaps = [gap(fit[i], x) for i, x in enumerate(sets)]
    assert fit.converged.all()
    assert gaps[2] <= 0.5
    assert gaps[3] <= np.mean(gaps[:2])


def test_projection_mends_the_ordinary_kernel(rng):
    x = TRUTH.rvs(1_000_000, random_state=rng)
    assert gap(density.fit(x, density.Projected(density.Gaussian())), x) < 0.35


def test_the_ordinary_kernel_drifts_away(rng):
    small, large = (TRUTH.rvs(n, random_state=rng) for n in (1000, 1_000_000))
    assert gap(density.fit(large, "gaussian"), large) > 1.3 * gap(
        density.fit(small, "gaussian"), small
    )


@plug_in
@pytest.mark.slow
def test_the_density_and_its_functionals_are_accurate(rng, method):
    x, points = TRUTH.rvs((8, 20_000), random_state=rng), np.linspace(7, 18, 200)
    fit, truth = density.fit(x, method), TRUTH.pdf(points)
    rival = np.array([stats.gaussian_kde(row)(points) for row in x])
    assert np.mean((fit.pdf(points) - truth) ** 2) <= 1.2 * np.mean((rival - truth) ** 2)
    error = x.std() / np.sqrt(20_000)
    np.testing.assert_allclose(fit.expect(lambda t: t), x.mean(1), atol=0.3 * error)
    np.testing.assert_allclose(
        fit.quantile([0.25, 0.75]), np.quantile(x, [0.25, 0.75], axis=1).T, atol=error
    )


@plug_in
@pytest.mark.slow
def test_pdf_cdf_quantile_and_expect_are_one_distribution(rng, method):
    fit = density.fit(np.append(3 * rng.beta(1, 4, 300) - 1, np.nan), method, support=(-1, 2))
    points, levels = np.linspace(-1, 2, 20_001), np.array([0.01, 0.5, 0.9])
    integral = integrate.cumulative_trapezoid(fit.pdf(points), points, initial=0)
    np.testing.assert_allclose(fit.cdf(points), integral, atol=1e-6)
    np.testing.assert_allclose(fit.cdf(fit.quantile(levels)), levels, atol=1e-10)
    assert fit.expect(lambda t: t**2) == pytest.approx(
        np.trapezoid(points**2 * fit.pdf(points), points), abs=1e-6
    )
    assert (fit.n, *fit.cdf([-5, 5]), *fit.pdf([-5, 5])) == (300, 0, 1, 0, 0)
    positive = fit.nonnegative()
    assert positive.pdf(points).min() >= 0
    assert np.abs(positive.cdf(points) - integral).max() < 0.01


@plug_in
@pytest.mark.slow
def test_the_ends_are_right(rng, method):
    truth = stats.truncexpon(2)
    fit = density.fit(truth.rvs(300_000, random_state=rng), method, support=(0, 2))
    np.testing.assert_allclose(fit.pdf([0, 2]), truth.pdf([0, 2]), atol=0.05)


@plug_in
def test_real_p_values_with_their_pole(method):
    p = np.loadtxt(GOLUB, skiprows=1)
    fit = density.fit(p, method, support=(0, 1))
    assert gap(fit, p) < 0.6
    assert fit.pdf(0.7) == pytest.approx(0.5, abs=0.1)


@plug_in
@pytest.mark.slow
def test_jit_and_grad(rng, method):
    x = rng.normal(size=(2, 5000)).astype(np.float32)
    x[1, ::2] = np.nan

    def centre(shift):
        fit = density.fit(x + shift, method, support=(-6, 6), bins=256)
        return fit.expect(lambda t: t), fit.quantile(0.5)

    slope, median = jax.jit(jax.jacrev(centre, has_aux=True))(0.0)
    np.testing.assert_allclose(median, centre(np.float32(0))[1], atol=2e-3)
    assert np.isfinite(slope).all()
    if method != "projected":  # where an interval binds, it is as rough as the empirical CDF
        np.testing.assert_allclose(slope, 1, atol=0.05)


def test_the_gradient_of_a_projection_matches_finite_differences(rng):
    (points, weights), intervals = density.grid((0, 1), 40), density.intervals([0.2, 0.5, 0.7])

    def mean(share):
        estimates = jnp.array([share, 0.6, 0.9])
        fit = density.project(
            np.ones(40), intervals, estimates, 0.01, points=points, weights=weights, total=1
        )
        return fit.integral(lambda t: t)

    with jax.enable_x64():
        both = jax.jit(jax.value_and_grad(mean))
        slope = float(both(0.401)[0] - both(0.399)[0]) / 0.002
        assert slope < -0.01
        assert float(both(0.4)[1]) == pytest.approx(slope, rel=1e-4)


def test_a_fit_is_a_pytree(rng):
    fit = density.fit({"a": rng.random(500), "empty": [], "one": [3.0]})
    slope = jax.jit(jax.grad(lambda t, f: f.cdf(t)))(0.4, fit["a"])
    assert slope == pytest.approx(fit["a"].pdf(0.4), rel=1e-4)
    assert np.isnan(fit.quantile(0.5)[1])
    assert fit.quantile(0.5)[2] == pytest.approx(3, abs=0.01)
    assert fit.converged.tolist() == [True, False, True]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"x": [[0.5], [0.2, 7]], "support": (0, 1)}, "position 1 of data set 1 lies outside"),
        ({"x": [0.5, np.inf]}, "position 1 is infinite"),
        ({"x": [0.5], "support": (1, 0)}, "low < high"),
        ({"x": [0.5], "method": "spline"}, "unknown density method"),
    ],
)
def test_mistakes_are_explained(options, message):
    with pytest.raises(ValueError, match=message):
        density.fit(**options)


@pytest.mark.parametrize("tolerance", [0, 0.01, 1])
@pytest.mark.parametrize(
    "functionals", [density.moments(3), density.fourier(2), density.intervals([0.2, 0.5, 0.7])]
)
def test_project_solves_the_quadratic_programme(rng, functionals, tolerance):
    (points, weights), x = density.grid((0, 1), 40), rng.beta(2, 3, 500)
    with jax.enable_x64():
        rows, estimates = (
            np.asarray(functionals(jnp.asarray(points))),
            np.asarray(functionals(jnp.asarray(x))).mean(1),
        )
    fit = density.project(
        np.ones(40), functionals, estimates, tolerance, points=points, weights=weights, total=1
    )
    constraints = [
        optimize.LinearConstraint(rows * weights, estimates - tolerance, estimates + tolerance),
        optimize.LinearConstraint(weights, 1, 1),
    ]
    best = optimize.minimize(
        lambda f: ((f - 1) ** 2).sum(), np.ones(40), constraints=constraints, tol=1e-12
    )
    assert fit.converged
    np.testing.assert_allclose(fit.values, best.x, atol=1e-3)


def test_rectangles_in_two_dimensions(rng):
    x, (points, weights) = rng.beta(2, 4, (5000, 2)), density.grid([(0, 1), (0, 1)], 32)
    corners = np.arange(1, 8) / 8
    shares = [np.mean((x[:, 0] <= s) & (x[:, 1] <= t)) for s in corners for t in corners]
    functionals, pilot = density.rectangles(corners, corners), stats.gaussian_kde(x.T)(points.T)
    fit = density.project(pilot, functionals, shares, 1e-3, points=points, weights=weights, total=1)
    assert fit.converged
    np.testing.assert_allclose(fit.integral(functionals), shares, atol=1.01e-3)
    truth = stats.beta.pdf(points, 2, 4).prod(1)
    before, after = (weights @ (x - truth) ** 2 for x in (pilot, fit.values))
    assert after < min(before, 0.01 * (weights @ truth**2))


def test_conditions_that_contradict_each_other_are_reported():
    points, weights = density.grid((0, 1), 40)
    assert not density.project(
        np.ones(40), np.ones((2, 40)), [1, 2], 0.1, points=points, weights=weights
    ).converged


POINTS = np.linspace(0.1, 0.9, 9)


def test_a_biased_sample(rng):
    # Beta(3, 3), sampled in proportion to x in one stratum and to 1 − x in the other.
    x, strata = (
        np.append(rng.beta(4, 3, 30_000), rng.beta(3, 4, 10_000)),
        np.repeat([0, 1], [30_000, 10_000]),
    )
    fit = density.biased_sample(x, [lambda t: t, lambda t: 1 - t], strata=strata, support=(0, 1))
    assert fit.converged
    np.testing.assert_allclose(fit(POINTS), stats.beta.pdf(POINTS, 3, 3), atol=0.08)
    np.testing.assert_allclose(fit.cumulative(POINTS), stats.beta.cdf(POINTS, 3, 3), atol=0.008)


def test_the_cox_baseline_hazard(rng):
    z, beta = rng.normal(size=(40_000, 2)), np.array([0.5, -0.3])
    death, censoring = (
        np.sqrt(rng.exponential(size=40_000) / np.exp(z @ beta)),
        rng.uniform(0, 3, 40_000),
    )
    fit = density.cox_hazard(np.minimum(death, censoring), death <= censoring, z, beta, until=1)
    assert fit.converged
    np.testing.assert_allclose(fit(POINTS), 2 * POINTS, atol=0.12)
    np.testing.assert_allclose(fit.cumulative(POINTS), POINTS**2, atol=0.015)


def test_a_regression_function(rng):
    x = rng.beta(1.5, 1.5, 40_000)
    y = 5 + np.sin(6 * x) + rng.normal(size=40_000)
    fit, below = density.regression(x, y, support=(0, 1)), density.intervals([0.25, 0.5])
    assert fit.converged
    np.testing.assert_allclose(fit(POINTS), 5 + np.sin(6 * POINTS), atol=0.1)
    np.testing.assert_allclose(
        fit.integral(below), [np.mean(y * (x <= t)) for t in (0.25, 0.5)], atol=0.5 / 200
    )
