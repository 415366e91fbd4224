"""The default is accurate on clean data and safe on every kind of awkward data."""

import jax
import numpy as np
import pytest
from scipy.special import ndtr

import pi0jax
from benchmarks.accuracy.suite import SIZES, SUITE
from pi0jax import Flag, simulate
from tests.helpers import z_tests

SHAPE_FLAGS = Flag.TRUNCATED | Flag.DISCRETE | Flag.U_SHAPED | Flag.SPIKE_AT_ONE


def changed(p, where, value):
    p[..., where] = value
    return p


def kept_below(rng, pi0, cut, n):
    p, _ = z_tests(rng, (40, int(2 * n / cut)), pi0)
    return np.array([row[row < cut][:n] for row in p])


def one_sided(rng, n):
    return ndtr(rng.normal(size=(40, n)) + rng.choice([0, 0, 2.5, -2.5], (40, n)))


# What makes 40 data sets of the kind, the range of safe answers, and the flag.
KINDS = {
    "top tenth missing": (lambda r: kept_below(r, 0.8, 0.9, 400), 0.5, 1, Flag.TRUNCATED),
    "only small values kept": (lambda r: kept_below(r, 0.95, 0.05, 300), 0.3, 1, Flag.TRUNCATED),
    "genome-wide cut": (lambda r: 5e-8 * r.random((40, 300)), 0.8, 1, Flag.TRUNCATED),
    "eight values": (lambda r: 0.8 * r.random((40, 8)), 0.4, 1, Flag.FEW_VALUES),
    "everything replicates": (lambda r: z_tests(r, (40, 200), 0, 7)[0], 0, 0.25, Flag.TRUNCATED),
    "all at the permutation floor": (
        lambda r: np.full((40, 200), 1 / 1001),
        0,
        0.05,
        Flag.TRUNCATED,
    ),
    "scattered missing": (
        lambda r: changed(z_tests(r, (40, 400), 0.8)[0], slice(100), np.nan),
        0.55,
        1,
        0,
    ),
    "nineteen permutations": (
        lambda r: np.ceil(z_tests(r, (40, 400), 0.75)[0] * 20) / 20,
        0.5,
        1,
        Flag.DISCRETE,
    ),
    "rounded": (lambda r: z_tests(r, (40, 5000), 0.7)[0].round(2), 0.65, 0.8, Flag.DISCRETE),
    "untestable set to one": (
        lambda r: changed(z_tests(r, (40, 400), 0.6)[0], slice(100), 1),
        0.4,
        1,
        Flag.SPIKE_AT_ONE,
    ),
    "one-sided, both directions": (lambda r: one_sided(r, 400), 0.3, 1, Flag.U_SHAPED),
    "conservative nulls": (lambda r: r.random((40, 1000)) ** 0.6, 0.97, 1, Flag.U_SHAPED),
    "hump in the middle": (lambda r: r.beta(2, 2, (40, 2000)), 0.97, 1, Flag.U_SHAPED),
    "below float32": (
        lambda r: changed(r.random((40, 400)), slice(120), 10 ** -r.uniform(50, 300, 120)),
        0.45,
        0.95,
        0,
    ),
    "just above one": (
        lambda r: changed(z_tests(r, (40, 300), 0.8)[0], slice(2), 1 + 9e-16),
        0.55,
        1,
        0,
    ),
}


@pytest.mark.parametrize("kind", KINDS)
def test_awkward_data_gets_a_safe_answer_and_its_flag(rng, kind):
    make, low, high, flag = KINDS[kind]
    fit = pi0jax.estimate(make(rng))
    assert low <= fit.pi0.min() <= fit.pi0.max() <= high
    assert ((fit.lower <= fit.pi0) & (fit.pi0 <= fit.upper)).all()
    if flag:
        assert (fit.flags & flag == flag).all()
        assert flag.advice in repr(fit)
    else:
        assert np.mean(fit.flags & (SHAPE_FLAGS | Flag.SPIKE_AT_ZERO) != 0) <= 0.05


def test_all_missing_and_minus_log10(rng):
    assert pi0jax.estimate([None] * 30).flags == Flag.EMPTY
    with pytest.raises(ValueError, match="log10"):
        pi0jax.estimate(-np.log10(rng.random(200)))


# With many effects and fewer values, some are missed; docs/flags.md gives the rates.
@pytest.mark.parametrize(("pi0", "n"), [(0.5, 5000), (0.9, 1000), (1.0, 1000)])
def test_adjusted_p_values_trip_a_flag(rng, pi0, n):
    p, _ = z_tests(rng, (40, n), pi0)
    for adjusted in (pi0jax.qvalues(p, 1), pi0jax.qvalues(p), np.minimum(n * p, 1)):
        assert (pi0jax.estimate(adjusted).flags & SHAPE_FLAGS).all()


@pytest.mark.parametrize("n", [30, 300, 5000])
def test_clean_data_is_rarely_flagged(rng, n):
    p, _ = z_tests(rng, (2000, n), rng.uniform(0.2, 1.2, (2000, 1)), 2.0)
    assert np.mean(pi0jax.estimate(p).flags & SHAPE_FLAGS != 0) <= 0.01


def assert_controls_fdr(p, null):
    q = pi0jax.qvalues(p)
    for alpha in (0.05, 0.1):
        false_share = ((q <= alpha) & null).sum(1) / np.maximum((q <= alpha).sum(1), 1)
        assert false_share.mean() <= 1.1 * alpha


@pytest.mark.parametrize("n", [1, 3, 10, 25, 60, 150])
def test_fdr_under_the_global_null(rng, n):
    assert_controls_fdr(*z_tests(rng, (60_000, n), 1.0))


@pytest.mark.parametrize("cut", [0.9, 0.5, 0.05, 0.001])
def test_fdr_of_truncated_sets(rng, cut):
    u, null = rng.random((2000, 100)), rng.random((2000, 100)) < 0.7
    assert_controls_fdr(cut * np.where(null, u, u**8), null)


@pytest.mark.parametrize("levels", [20, 100, 1000])
def test_fdr_of_discrete_sets(rng, levels):
    p, null = z_tests(rng, (500, 2000), 0.6)
    assert_controls_fdr(np.ceil(p * levels) / levels, null)


def test_only_auto_rescales_a_truncated_set(rng):
    p = 0.05 * rng.random(300)
    assert pi0jax.qvalues(p).min() > 0.05
    assert pi0jax.qvalues(p, "storey").max() <= 0.05
    assert pi0jax.qvalues(p, pi0jax.estimate(p).pi0).max() <= 0.05
    np.testing.assert_array_equal(pi0jax.qvalues(p, pi0jax.estimate(p)), pi0jax.qvalues(p))


@pytest.mark.slow
def test_accuracy_and_coverage_on_the_suite():
    methods = ["auto", "smoother", "hist"]
    table = simulate.sweep(SUITE, sizes=SIZES, methods=methods, replicates=256).columns()
    auto, smoother, hist = np.exp(np.log(table["mse"]).mean((0, 1)))
    assert auto <= min(0.18 * smoother, 0.7 * hist)
    assert np.mean(table["coverage"][..., 0] >= 0.9) >= 0.9


@pytest.mark.slow
def test_the_error_keeps_falling():
    models = [SUITE[name] for name in ("1a", "2c", "2d", "beta 0.3, 1")]
    mse = simulate.sweep(models, sizes=[10**k for k in range(4, 9)], replicates=256).columns()[
        "mse"
    ]
    assert (np.diff(mse, axis=1) < 0).all()


@pytest.mark.parametrize("bins", [10, 20, 100])
def test_counts_in_any_bins(rng, bins):
    p, _ = z_tests(rng, 20_000, 0.7)
    assert pi0jax.estimate_counts(np.histogram(p, bins, (0, 1))[0]).pi0 == pytest.approx(
        0.7, abs=0.03
    )
    truncated = pi0jax.estimate_counts(np.histogram(0.43 * rng.random(5000), bins, (0, 1))[0])
    assert (truncated.flags, truncated.pi0 > 0.9) == (Flag.TRUNCATED, True)


@pytest.mark.parametrize("n", [5, 200, 5000])
@pytest.mark.parametrize("pi0", [0.1, 0.8])
def test_the_upper_bound_holds_where_it_is_tightest(rng, n, pi0):
    p = np.where(rng.random((2000, n)) < pi0, rng.random((2000, n)), 0)
    bound = pi0jax.upper_bound(p, level=0.9)
    assert np.mean(bound >= pi0) >= 0.9
    dkw = (np.mean(p >= 1 / 32, 1) + np.sqrt(np.log(20) / (2 * n))) / (
        31 / 32
    )  # at the first edge alone
    truncated = pi0jax.estimate(p, "storey").flags & Flag.TRUNCATED != 0
    assert (bound[truncated] == 1).all()
    assert (bound <= np.minimum(dkw, 1) + 1e-12)[~truncated].all()


@pytest.mark.slow
def test_the_block_bootstrap_restores_coverage():
    model = simulate.BlockCorrelated(simulate.NormalShift(theta=0.8, mu=3), size=50, rho=0.8)
    p = np.asarray(model.sample(jax.random.key(0), (100, 5000)))
    narrow = pi0jax.Auto(exact_null=True)
    plain, blocked = (
        pi0jax.estimate(p, narrow),
        pi0jax.block_bootstrap(p, np.arange(5000) // 50, narrow, resamples=200),
    )
    coverage = [np.mean((f.lower <= model.pi0) & (model.pi0 <= f.upper)) for f in (plain, blocked)]
    assert coverage[0] < 0.8
    assert coverage[1] >= 0.9
    with pytest.raises(ValueError, match="at least 5 blocks"):
        pi0jax.block_bootstrap(p[0], np.arange(5000) % 2)


def test_the_grid_of_float32_uniforms_is_not_taken_for_discrete_data():
    p = np.asarray(jax.random.uniform(jax.random.key(0), (40_000_000,)))  # five ties a value
    fit = pi0jax.estimate(p)
    assert (p == 0).any()
    assert (fit.flags, fit.n) == (0, p.size)
    assert fit.pi0 > 0.999


def test_the_upper_bound_works_in_both_precisions_in_one_process(rng):
    p = rng.random((3, 777)) ** 2
    traced = jax.jit(pi0jax.upper_bound).lower(p)
    np.testing.assert_allclose(pi0jax.upper_bound(p, level=0.9501), traced.compile()(p), atol=1e-3)
