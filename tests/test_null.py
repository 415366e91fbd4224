import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import pi0jax
from pi0jax import Flag, NormalNull
from pi0jax._inputs.scales import Scale
from pi0jax._math.numerics import stable_numerics
from pi0jax._nulls import mixture


def scores(rng, shape, theta=0.9, mean=0.0, sd=1.0, upward=0.5):
    null = rng.random(shape) < theta
    effects = rng.normal(3.5, 0.8, shape) * np.where(rng.random(shape) < upward, 1, -1)
    return mean + sd * (rng.normal(size=shape) + ~null * effects), null


def fitted(z, method="auto", **options):
    return pi0jax.estimate(z, method, **{"scale": "z", "null": "empirical"} | options)


def test_the_written_derivatives_are_those_of_the_density(rng):
    x, z = rng.normal(0, 0.4, 10), np.linspace(-7, 7, 30)
    with jax.enable_x64(True), stable_numerics():
        density = jax.jit(lambda x: mixture._density(x, z, 0.3 + 0 * z))
        assert_allclose(density(x)[1].T, jax.jacfwd(density)(x)[0], 1e-9, 1e-12)


@pytest.mark.parametrize("name", ["ln", "-log10", "p", "chi2"])
def test_scores_come_back_from_every_scale(name):
    z = np.array([0, 0.1, 2, 8, 30] + [36, 40, 500] * (name != "p"))
    log_p = stats.norm.logsf(z) + np.log(2)
    given = {"ln": log_p, "-log10": log_p / -np.log(10), "p": np.exp(log_p), "chi2": z**2}[name]
    assert_allclose(Scale(name).to_score(given), z, 1e-9, 1e-12)


@pytest.mark.parametrize(
    ("theta", "mean", "sd", "upward"),
    [(1, 0, 1.2, 0.5), (0.9, 0.5, 0.8, 1), (0.7, -0.2, 1.1, 0.3), (0.9, 1, 2.5, 0.5)],
)
def test_the_null_its_errors_and_the_fdr_are_right(rng, theta, mean, sd, upward):
    z, null = scores(rng, (150, 4000), theta, mean, sd, upward)
    fit = fitted(z)
    assert not fit.all_flags
    for found, error, truth in zip(fit.null[:2], fit.null[3:], (mean, sd), strict=True):
        assert 0.6 < np.mean(((found - truth) / error) ** 2) ** 0.5 < 1.4
    assert np.mean((fit.pi0 - theta) ** 2) ** 0.5 < 0.015
    assert np.mean((fit.lower <= theta) & (theta <= fit.upper)) > 0.9
    found = pi0jax.qvalues(z, scale="z", null="empirical") <= 0.2
    rate = ((found & null).sum(1) / np.maximum(found.sum(1), 1)).mean()
    assert 0.14 < rate < (0.22 if theta < 1 else 0.28)


@pytest.mark.slow
def test_values_without_a_sign_give_the_width(rng):
    z, _ = scores(rng, 20_000, sd=1.3)
    p = special.erfc(abs(z) / 2**0.5)
    fits = [fitted(p, scale="p"), fitted(z**2, scale="chi2"), fitted(np.log(p), scale="ln")]
    for fit in fits:
        assert_allclose([fit.null.mean, fit.null.sd, fit.pi0], [0, 1.3, 0.9], atol=0.03)
        assert_allclose(fit.pi0, fits[0].pi0, 1e-5)
    assert_allclose(pi0jax.qvalues(p, fits[0]), pi0jax.qvalues(z**2, fits[0], scale="chi2"), 1e-7)


def test_a_known_null_is_the_same_as_standardizing(rng):
    z, _ = scores(rng, (2, 1000))
    sd, p = np.array([1.1, 2.0]), special.erfc(abs(z) / 2**0.5)
    wide, null = z * sd[:, None], NormalNull(0.3, sd)
    fit = pi0jax.estimate(wide + 0.3, scale="z", null=null)
    assert_allclose(fit.pi0, pi0jax.estimate(p).pi0, 1e-6)
    assert_allclose([fit.null.sd, fit.null.sd_se], [sd, [0, 0]])
    for rates in (pi0jax.qvalues, pi0jax.local_fdr):
        assert_allclose(rates(wide + 0.3, scale="z", null=null), rates(p), 1e-5)
        assert_allclose(rates(wide + 0.3, fit, scale="z"), rates(p), 1e-5)
    by_label = {"a": special.erfc(abs(wide[0]) / 2**0.5), "b": p[1]}
    q = pi0jax.qvalues(by_label, "storey", null=NormalNull(sd={"b": 1, "a": 1.1}))
    assert_allclose([q["a"], q["b"]], pi0jax.qvalues(p, "storey"), 1e-8)


@pytest.mark.slow
def test_a_named_method_runs_under_the_fitted_null(rng):
    z, _ = scores(rng, 5000, mean=0.3, sd=1.4)
    fit = fitted(z, "storey")
    p = 2 * special.ndtr(-abs(z - fit.null.mean) / fit.null.sd)
    assert_allclose(fit.pi0, 2 * np.mean(p >= 0.5))
    assert_allclose(
        pi0jax.qvalues(z, "storey", scale="z", null="empirical"), pi0jax.qvalues(p, "storey")
    )
    assert_allclose(pi0jax.qvalues(z, 1, scale="z", null="empirical"), pi0jax.qvalues(p, 1))
    groups = np.arange(5000) % 2
    assert_allclose(fitted(z, "storey", groups=groups).pi0[1], fitted(z[1::2], "storey").pi0)


@pytest.mark.slow
def test_it_combines_with_covariates(rng):
    x = rng.random(10_000)
    z, null = scores(rng, 10_000, 1 - 0.4 * x**3, sd=1.4)
    p = special.erfc(abs(z) / 2**0.5)
    found = pi0jax.qvalues(p, null="empirical", covariates=x) <= 0.1
    assert found.sum() > 1.03 * (pi0jax.qvalues(p, null="empirical") <= 0.1).sum()
    assert null[found].mean() < 0.12


def test_outliers_rounding_and_untested_features_leave_the_null(rng):
    z, _ = scores(rng, 20_000, mean=0.2, sd=1.2)
    changed = {
        Flag(0): np.append(z, rng.choice([-np.inf, -99, 40, 1e30], 1000)),
        Flag.DISCRETE: z.round(1),
        Flag.SPIKE_AT_ONE: np.append(z, np.zeros(9000)),
    }
    for flag, values in changed.items():
        fit = fitted(values)
        assert fit.all_flags == flag
        assert_allclose(fit.null[:2], fitted(z).null[:2], atol=0.015)


def test_a_null_that_cannot_be_seen_gives_a_flag_and_a_safe_answer(rng):
    noise = rng.normal(size=4000)
    cases = [
        noise[:40],
        noise[:1],
        noise.round(),
        np.full(4000, 2.0),
        np.zeros(4000),
        np.where(np.arange(4000) < 1500, 0.7, noise),
        scores(rng, 4000, theta=0.25)[0],
        scores(rng, 4000, theta=0.3, upward=1)[0],
    ]
    fit = fitted(cases)
    assert (fit.flags & Flag.NULL_UNCLEAR).all()
    assert (fit.pi0 == 1).all()
    assert (fit.null.sd >= 1).all()
    assert min(map(np.min, pi0jax.qvalues(cases, fit, scale="z"))) > 0.05


def test_empty_and_invalid_data_sets_are_told_apart(rng):
    squares = rng.normal(size=(3, 500)) ** 2
    squares[0], squares[1, 7] = np.nan, -2
    fit = fitted(squares, scale="chi2", on_invalid="flag")
    assert fit.flags.tolist() == [Flag.EMPTY, Flag.INVALID, 0]
    q = pi0jax.qvalues(squares, scale="chi2", null="empirical", on_invalid="flag")
    assert np.isnan(q).all(1).tolist() == [True, True, False]
    for null in ("empirical", NormalNull(sd=1.1)):
        with pytest.raises(pi0jax.InvalidPValueError, match=r"\[0, 1\].*1\.5 at position 2"):
            pi0jax.qvalues([0.1, 0.2, 1.5], null=null)


@pytest.mark.slow
@pytest.mark.parametrize("scale", ["z", "p"])
def test_jit_agrees_and_the_gradient_matches_finite_differences(rng, scale):
    z, _ = scores(rng, 3000, sd=1.2)
    x = z if scale == "z" else special.erfc(abs(z) / 2**0.5)
    x[0] = np.nan
    assert_allclose(
        jax.jit(lambda x: fitted(x, scale=scale).pi0)(x), fitted(x, scale=scale).pi0, 1e-3
    )
    q = jax.jit(lambda x: pi0jax.qvalues(x, scale=scale, null="empirical"))(x)
    assert_allclose(q, pi0jax.qvalues(x, scale=scale, null="empirical"), 0.02, 1e-12)

    def total(x):
        fit = fitted(x, scale=scale, differentiable=True)
        return fit.pi0 + fit.null.sd

    direction = np.nan_to_num(x * (1 - x if scale == "p" else 1))
    with jax.enable_x64(True):
        gradient = np.asarray(jax.jit(jax.grad(total))(jnp.asarray(x)))
    slope = (total(x + 1e-5 * direction) - total(x - 1e-5 * direction)) / 2e-5
    assert_allclose(gradient @ direction, slope, 1e-3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"null": "theoretical"}, 'None, "empirical" or a NormalNull'),
        ({"null": NormalNull(sd=0)}, "positive, finite sd"),
        ({"null": NormalNull(mean=0.1)}, 'needs signed values, with scale="z"'),
        ({"null": "empirical", "n_tests": 900}, "needs all the tests"),
    ],
)
def test_bad_nulls_are_refused_by_cause(rng, options, message):
    with pytest.raises(ValueError, match=message):
        pi0jax.qvalues(rng.random(300), **options)


@pytest.mark.slow
def test_every_verb_with_a_method_takes_the_null(rng):
    z, _ = scores(rng, 6000, mean=0.2, sd=1.3)
    for null in ("empirical", NormalNull(0.2, 1.3)):
        fit, options = fitted(z, null=null), {"scale": "z", "null": null}
        total = sum(pi0jax.summarize(piece, **options) for piece in np.split(z, 3))
        both = pi0jax.compare(z, ["auto", "storey"], **options)
        wider = pi0jax.block_bootstrap(z, np.arange(6000) // 200, resamples=30, **options)
        for other in (pi0jax.estimate_summary(total), both["auto"], wider):
            assert_allclose([other.pi0, *other.null[:2]], [fit.pi0, *fit.null[:2]], 1e-9)
        assert wider.lower <= fit.lower < 0.9 < fit.upper <= wider.upper < fit.upper + 0.1
        assert_allclose(both["storey"].pi0, fitted(z, "storey", null=null).pi0)
    with pytest.raises(ValueError, match="different nulls"):
        total + pi0jax.summarize(z, scale="z")
    with pytest.raises(ValueError, match="need the values again"):
        pi0jax.summarize(z, "storey", scale="z", null="empirical")


def test_counts_of_p_values_give_the_width(rng):
    p = special.erfc(abs(scores(rng, 50_000, 0.95, sd=1.2)[0]) / 2**0.5)
    fit = pi0jax.estimate_counts(np.histogram(p, 200, (0, 1))[0], null="empirical")
    assert_allclose([fit.null.sd, fit.pi0], [1.2, 0.95], atol=0.04)


def test_replication_is_judged_under_each_studys_null(rng):
    real = np.arange(5000) < 500
    z = rng.normal(size=(2, 5000)) + 4 * np.stack([real, np.roll(real, 500)])
    p = special.erfc(abs(z * [[1], [1.5]]) / 2**0.5)
    assert pi0jax.replicate(p).pi1[0, 1] > 0.2
    for null in ("empirical", NormalNull(sd=[1, 1.5])):
        assert pi0jax.replicate(p, null=null).pi1[0, 1] < 0.12
