import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import integrate, optimize, stats

from pi0jax import density
from tests.helpers import GOLUB
from tests.test_gradients import slopes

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


QUARTILES = np.array([0.25, 0.5, 0.75])


def spoiled(x, count, value):
    x[..., :count] = value
    return x


# Each kind of sample, and the distribution whose density gives its quartiles' standard errors.
AWKWARD = {
    "normal": (stats.norm(), lambda x: x),
    "Cauchy": (stats.cauchy(), lambda x: x),
    "log-normal": (stats.lognorm(1), lambda x: x),
    "wide log-normal": (stats.lognorm(3), lambda x: x),
    "poles at both ends": (stats.beta(0.3, 0.3), lambda x: x),
    "whole numbers": (stats.norm(), np.round),
    "one decimal": (stats.norm(), lambda x: x.round(1)),
    "two decimals": (stats.norm(), lambda x: x.round(2)),
    "censored": (stats.norm(), lambda x: np.maximum(x, 0)),
    "one outlier": (stats.norm(), lambda x: spoiled(x, 1, -9999)),
    "many outliers": (stats.norm(), lambda x: spoiled(x, 100, 1e12)),
    "two far groups": (stats.norm(), lambda x: x + 1e4 * (np.arange(8000) % 5 < 2)),
}


@pytest.mark.parametrize(
    "method",
    [
        "kernel",
        *(pytest.param(m, marks=pytest.mark.slow) for m in ("series", "logspline", "projected")),
    ],
)
def test_quantiles_follow_the_samples_on_awkward_data(rng, method):
    for name, (truth, spoil) in AWKWARD.items():
        x = spoil(truth.rvs((8, 8000), random_state=rng))
        fit = density.fit(x, method)
        error = np.sqrt(QUARTILES * (1 - QUARTILES) / 8000) / truth.pdf(truth.ppf(QUARTILES))
        error /= 0.4 if name == "two far groups" else 1  # the smaller group's share
        miss = fit.quantile(QUARTILES) - np.quantile(x, QUARTILES, axis=1).T
        assert np.abs(miss / error).max() < 1 / 3, name
        # Levels at which nothing holds the fit are near too.
        levels = np.array([0.035, 0.123, 0.667, 0.945])
        below, above = (np.quantile(x, levels + side * 0.011, axis=1).T for side in (-1, 1))
        found = fit.quantile(levels)
        assert ((below - 1e-6 <= found) & (found <= above + 1e-6)).all(), name


@pytest.mark.parametrize("name", ["Cauchy", "log-normal", "two decimals", "one outlier"])
def test_the_density_of_awkward_data_is_smooth_and_right(rng, name):
    truth, spoil = AWKWARD[name]
    points = truth.ppf(np.linspace(0.1, 0.9, 500))
    found = density.fit(spoil(truth.rvs((8, 8000), random_state=rng))).pdf(points)
    assert np.sqrt(np.mean((found / truth.pdf(points) - 1) ** 2)) < 0.05


@pytest.mark.slow
def test_jit_changes_no_fit_of_awkward_data(rng):
    x = np.stack([spoil(truth.rvs(8000, random_state=rng)) for truth, spoil in AWKWARD.values()])
    x[:, ::7] = np.nan
    levels = np.linspace(0.013, 0.987, 30)
    with jax.enable_x64():
        traced = jax.jit(lambda x: density.fit(x).quantile(levels))(x)
    np.testing.assert_allclose(traced, density.fit(x).quantile(levels), rtol=1e-6, atol=1e-6)


@plug_in
@pytest.mark.slow
def test_gradients_in_the_data_match_finite_differences_over_many_draws(rng, method):
    noise = rng.normal(size=(60, 2000))

    def functionals(spread):
        fit = density.fit(noise * jnp.where(noise > 0, spread, 1), method, support=(-8, 8))
        return jnp.stack([fit.quantile(0.83), fit.cdf(1.0), fit.pdf(0.6), fit.expect(jnp.square)])

    found, expected = slopes(functionals, 1.0, 0.05)
    error = (found - expected).std(1) / 60**0.5
    assert (np.abs((found - expected).mean(1)) < 4 * error + 0.02 * np.abs(expected.mean(1))).all()


def test_a_hazard_from_whole_months_is_smooth_and_meets_breslows(rng):
    z = rng.normal(size=5000)
    death, censoring = rng.exponential(20 / np.exp(0.5 * z)), rng.uniform(0, 60, 5000)
    time, event = np.ceil(np.minimum(death, censoring)), death <= censoring
    fit, months = density.cox_hazard(time, event, z, 0.5, until=24.5), np.arange(1, 25)
    assert fit.converged
    np.testing.assert_allclose(fit(np.linspace(0, 24.5, 2000)), 1 / 20, rtol=0.3)
    jumps = [np.sum(event & (time == t)) / np.exp(0.5 * z)[time >= t].sum() for t in months]
    np.testing.assert_allclose(fit.cumulative(months), np.cumsum(jumps), atol=0.01)


@pytest.mark.parametrize("doses", [[0, 1, 2, 3, 4], [0, 0.001, 0.1, 10, 1000]])
def test_a_regression_on_a_few_doses_passes_through_their_means(rng, doses):
    level = rng.integers(0, 5, 2000)
    x, y = np.array(doses)[level], 10 + level**2 + rng.normal(size=2000)
    fit = density.regression(x, y, support=(0, doses[-1]))
    means = [y[level == k].mean() for k in range(5)]
    between = np.linspace(0, doses[-1], 500)
    assert fit.converged
    np.testing.assert_allclose(fit(doses), means, atol=0.05)
    np.testing.assert_allclose(fit(between), np.interp(between, doses, means), atol=0.05)


@pytest.mark.parametrize(("share", "noise"), [(0.5004, 1), (0.4996, 1), (0.3007, 1), (0.3003, 0)])
def test_a_gap_between_two_groups_stays_empty_and_keeps_the_mean(rng, share, noise):
    n = 200_000
    x = noise * rng.normal(size=n) + 1e4 * (np.arange(n) < share * n)
    fit = density.fit(x)
    assert fit.cdf([2000, 8000]) == pytest.approx(1 - share, abs=0.5 / n**0.5)
    assert fit.expect(lambda t: t) == pytest.approx(x.mean(), abs=x.std() / n**0.5)


def test_a_regression_stays_within_its_data_across_gaps(rng):
    x = rng.choice(np.r_[np.linspace(0, 1, 40), np.linspace(5, 6, 40)], 800)
    fit = density.regression(x, np.sin(x) + 0.3 * rng.normal(size=800), support=(-3, 9))
    np.testing.assert_allclose(fit(x), np.sin(x), atol=0.2)
    assert np.abs(fit(np.linspace(-3, 9, 1000))).max() < 1.1


@pytest.mark.parametrize("support", [None, (0, None), (0, np.inf)])
def test_a_length_biased_sample_with_a_long_tail(rng, support):
    truth = stats.lognorm(1)  # weighting by x multiplies its scale by e
    x = np.e * truth.rvs(20_000, random_state=rng)
    fit, points = density.biased_sample(x, lambda t: t, support=support), truth.ppf(POINTS)
    assert fit.converged
    vardi = [np.sum((x <= t) / x) / np.sum(1 / x) for t in points]
    np.testing.assert_allclose(fit.cumulative(points), vardi, atol=0.005)
    np.testing.assert_allclose(fit(points), truth.pdf(points), rtol=0.15)


def test_a_biased_sample_of_whole_numbers_is_no_comb(rng):
    x, points = rng.gamma(4, 4, 20_000).round(), np.linspace(5, 20, 200)
    fit = density.biased_sample(x[x > 0], lambda t: t)
    np.testing.assert_allclose(fit(points), stats.gamma.pdf(points, 3, scale=4), rtol=0.15)


@pytest.mark.slow
def test_values_near_the_largest_float_are_fitted_or_reported(rng):
    x = rng.normal(size=500)
    large = density.fit((1e33 * x).astype(np.float32)).quantile(0.5)
    assert large / 1e33 == pytest.approx(np.median(x), abs=0.05)
    assert not density.fit(np.r_[x, 1e308, -1e308]).converged


@pytest.mark.parametrize(
    "call",
    [
        lambda x: density.biased_sample(x, np.ones_like),
        lambda x: density.cox_hazard(x, x > 0, x, 0.0, until=0.5),
        lambda x: density.regression(x, x),
        lambda x: density.fit_joint(x.reshape(-1, 2)),
    ],
)
def test_what_has_no_gradient_in_the_data_says_so(call):
    with pytest.raises(TypeError, match="does not run under jit, vmap or grad"):
        jax.grad(lambda x: call(x).converged * 1.0)(jnp.linspace(0.1, 1, 10))


@pytest.mark.parametrize("dimensions", [2, 3])
@pytest.mark.slow
def test_a_joint_fit_follows_the_sample_on_half_spaces_and_corners(rng, dimensions):
    truth = stats.multivariate_normal(np.arange(dimensions), 0.5 + 0.5 * np.eye(dimensions))
    x, points = truth.rvs(8000, random_state=rng), truth.rvs(200, random_state=rng)
    fit = density.fit_joint(np.vstack([x, np.full(dimensions, np.nan)]))
    directions = np.vstack([np.eye(dimensions), rng.normal(size=(5, dimensions))])
    offsets = np.quantile(x @ directions.T, QUARTILES, axis=0).T
    halves, shares = density.half_spaces(directions, offsets), np.tile(QUARTILES, len(directions))
    error = np.sqrt(shares * (1 - shares) / 8000)
    assert np.sqrt(np.mean(((fit.expect(halves) - shares) / error) ** 2)) < 0.5
    corners = (x <= points[:, None]).all(-1).mean(1)
    np.testing.assert_allclose(fit.cdf(points), corners, atol=0.6 / 8000**0.5)
    ours, rival = (
        np.mean((pdf - truth.pdf(points)) ** 2)
        for pdf in (fit.pdf(points), stats.gaussian_kde(x.T)(points.T))
    )
    assert ours < 1.2 * rival
    held = density.fit_joint(x, functionals=halves)
    assert held.converged
    assert np.abs((held.expect(halves) - shares) / error).max() < 0.25


@pytest.mark.slow
def test_a_joint_fit_takes_outliers_and_works_under_grad(rng):
    x = spoiled(rng.normal(size=(2, 8000)), 1, -9999).T
    fit = density.fit_joint(x, support=[None, (None, 9)])
    assert fit.cdf([0, 0]) == pytest.approx(np.mean((x <= 0).all(1)), abs=0.004)
    assert fit.pdf([[0, 0], [0, 10]]) == pytest.approx([1 / (2 * np.pi), 0], rel=0.15)
    slope = jax.jit(jax.grad(lambda t, f: f.cdf(jnp.array([t, 9]))))(0.3, fit)
    assert slope == pytest.approx(stats.norm.pdf(0.3), rel=0.1)


def test_half_spaces_and_their_mistakes():
    halves = density.half_spaces([[1, 1], [1, -1]], [0, 1])
    points = np.array([[0.2, 0.3], [2, 0], [-1, 0]])
    np.testing.assert_array_equal(halves(points), [[0, 0, 1], [1, 0, 1], [1, 0, 1], [1, 0, 1]])
    with pytest.raises(ValueError, match="2 coordinates"):
        halves(np.ones((4, 3)))
    with pytest.raises(ValueError, match="a row for each of 2"):
        density.half_spaces([[1, 1], [1, -1]], np.ones((3, 2)))
    with pytest.raises(ValueError, match=r"shape \[n, 2\] or \[n, 3\]"):
        density.fit_joint(np.ones((2, 50)))


def test_a_support_of_jax_constants_serves_under_jit(rng):
    x, ends = rng.random(500).astype(np.float32), (jnp.zeros(()), jnp.ones(()))
    median = jax.jit(lambda x: density.fit(x, support=ends).quantile(0.5))(x)
    assert median == pytest.approx(density.fit(x, support=(0, 1)).quantile(0.5), abs=1e-4)
