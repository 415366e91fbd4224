import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import pi0jax
from pi0jax._fdr.covariates import cells, mixture
from pi0jax._fdr.covariates.layout import Layout, terms_of
from pi0jax._fdr.p_bins import P_BINS, bin_of
from pi0jax._math.linear import interpolated, inverse
from pi0jax._math.numerics import stable_numerics

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def two_sided(z):
    return special.erfc(abs(z) / 2**0.5)


def rising(x):
    return 1 - 0.6 * x**2


def study(rng, shape, nulls=rising, shift=2.5, upward=0.5):
    """z, the covariate, the true nulls, and the true local FDR of a two-sided p-value."""
    x = rng.random(shape)
    null = rng.random(shape) < nulls(x)
    z = rng.normal(size=shape) + ~null * shift * np.where(rng.random(shape) < upward, 1, -1)
    effects = (1 - nulls(x)) * np.cosh(shift * z) * np.exp(-(shift**2) / 2)
    return z, x, null, nulls(x) / (nulls(x) + effects)


def false_share(q, null, level):
    return (((q <= level) & null).sum(-1) / np.maximum((q <= level).sum(-1), 1)).mean()


@pytest.fixture
def small(rng):
    z, x, *_ = study(rng, (3, 1500))
    p = two_sided(z)
    return p, x, pi0jax.qvalues(p, covariates=x)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_quick_bin_of_p_is_that_of_a_search(rng, dtype):
    edges = np.array(P_BINS.edges, dtype)
    p = np.concatenate([edges, np.nextafter(edges[1:], 0), (rng.random(500) ** 9).astype(dtype)])
    assert_array_equal(bin_of(p), np.searchsorted(edges[1:-1], p, "right"))
    assert bin_of(np.array([np.nan], dtype)) == len(P_BINS)


def test_sweeps_invert_a_matrix(rng):
    root = rng.normal(size=(9, 20)) * np.logspace(-2, 3, 9)[:, None]
    with jax.enable_x64(True), stable_numerics():
        assert_allclose(inverse(jnp.asarray(root @ root.T)), np.linalg.inv(root @ root.T), 1e-9)


def test_interpolation_is_numpys_beside_ties_and_beyond_the_ends(rng):
    points, values = np.sort(rng.integers(0, 12, 20)).astype(float), rng.normal(size=20)
    x = rng.uniform(-2, 14, (5, 40))
    for ends in (points, np.r_[points[0], points[:-2], points[-3]]):
        with jax.enable_x64(True), stable_numerics():
            found = interpolated(jnp.asarray(x), jnp.asarray(ends), values)
        assert_allclose(found, np.interp(x, ends, values), atol=1e-12)


def test_discoveries_come_near_those_of_the_true_local_fdr(rng):
    z, x, null, truth = study(rng, (12, 10_000))
    q = pi0jax.qvalues(two_sided(z), covariates=x)
    order = truth.argsort(1)
    running = np.take_along_axis(truth, order, 1).cumsum(1) / np.arange(1, 10_001)
    best = ((running <= 0.05) & ~np.take_along_axis(null, order, 1)).sum()
    assert ((q <= 0.05) & ~null).sum() > 0.95 * best
    assert ((pi0jax.qvalues(two_sided(z)) <= 0.05) & ~null).sum() < 0.85 * best
    for level in (0.02, 0.05, 0.2):
        assert false_share(q, null, level) < 1.1 * level


def test_local_rates_follow_the_truth(rng):
    z, x, _, truth = study(rng, 40_000, shift=3)
    shares = pi0jax.local_pi0(two_sided(z), covariates=x)
    assert np.abs(shares - rising(x)).mean() < 0.03
    rates = pi0jax.local_fdr(two_sided(z), covariates=x)
    assert np.abs(rates - truth)[truth < 0.5].mean() < 0.02


def test_a_useless_covariate_changes_little(rng):
    z, *_ = study(rng, (6, 10_000))
    p, x = two_sided(z), rng.random(10_000)
    found, plain = ((q <= 0.05).sum() for q in (pi0jax.qvalues(p, covariates=x), pi0jax.qvalues(p)))
    assert abs(found / plain - 1) < 0.02
    assert np.abs(pi0jax.local_pi0(p, covariates=x) - pi0jax.estimate(p).pi0[:, None]).mean() < 0.02


@pytest.mark.slow
@pytest.mark.parametrize("nulls", [lambda x: 1 + 0 * x, lambda x: 0.99 + 0 * x, rising])
def test_small_studies_keep_their_fdr(rng, nulls):
    z, x, null, _ = study(rng, (1500, 300), nulls, shift=3.5)
    q = pi0jax.qvalues(two_sided(z), covariates=x)
    assert false_share(q, null, 0.2) < 0.2 * 1.1 + 2 * (0.16 / 1500) ** 0.5


@pytest.mark.slow
def test_one_step_back_is_near_a_fit_without_the_test(rng):
    z, x, *_ = study(rng, (1, 3000))
    layout = Layout.of([None], signed=False)
    counts, terms = (
        cells.count(layout, cells.locate(layout, two_sided(z), [x]))[0],
        terms_of(layout),
    )
    cell, place = next((c, b) for c, b in np.argwhere(counts[:30, :28] > 0)[::-1])
    fewer = counts.copy()
    fewer[cell, place] -= 1
    with jax.enable_x64(True), stable_numerics():
        fit = jax.jit(lambda c: mixture.fit_mixture(c, terms, np.ones(terms.values.shape[1])))
        whole, without = jax.tree.map(np.asarray, (fit(counts), fit(fewer)))
    refitted = (without.odds - whole.odds)[cell, 2] - (without.odds - whole.odds)[-10, 2]
    stepped = whole.held_out[cell, P_BINS.owners(mixture.FIT_BINS)[place], 2]
    assert refitted < 0
    assert 0.7 < stepped / refitted < 2


def test_a_test_cannot_lower_its_own_pi0(small):
    p, x = small[0][0].copy(), small[1][0]
    for test in np.argsort(x)[[0, 400, 1499]]:
        p[test] = 0.9
        before = pi0jax.local_pi0(p, covariates=x)[test]
        p[test] = 1e-9
        assert pi0jax.local_pi0(p, covariates=x)[test] > before - 0.01


def test_order_scale_and_missing_p_values_do_not_matter(rng, small):
    (p, *_), (x, *_), (q, *_) = small
    order = rng.permutation(1500)
    assert_array_equal(pi0jax.qvalues(p[order], covariates=np.exp(9 * x[order])), q[order])
    more = pi0jax.qvalues(np.append(p, [np.nan] * 300), covariates=np.append(x, [0.0] * 300))
    assert_allclose(more, np.append(q, [np.nan] * 300), 1e-9)


def test_with_equal_covariates_q_rises_with_p(small):
    p, tied = small[0][0], np.floor(3 * small[1][0])
    q = pi0jax.qvalues(p, covariates=tied)
    for level in range(3):
        assert (np.diff(q[tied == level][p[tied == level].argsort()]) >= -1e-15).all()


def test_every_form_of_input_gives_the_same(small):
    p, x, q = small
    names = ["a", "b", "c"]

    def check(result, expected=q):
        assert_allclose(np.asarray(result), expected, 1e-7)

    check(pi0jax.qvalues(p[1], covariates={"x": x[1]}), q[1])
    check(pi0jax.qvalues(p[1], covariates=x[1][:, None]), q[1])
    check(pi0jax.qvalues(p.T, covariates=x.T, axis=0).T)
    check(pi0jax.qvalues(list(p), covariates=list(x)))
    by_label = dict(zip(names[::-1], x[::-1], strict=True))
    check(list(pi0jax.qvalues(dict(zip(names, p, strict=True)), covariates=by_label).values()))
    frame, beside = pd.DataFrame(p.T, columns=names), pd.DataFrame(x.T, columns=names)
    check(pi0jax.qvalues(frame, covariates=beside.iloc[::-1, ::-1]).T)
    check(pi0jax.qvalues(frame["b"], covariates=beside[["b"]].iloc[::-1]), q[1])
    groups = np.tile(names, 1500)
    check(pi0jax.qvalues(p.T.ravel(), covariates=x.T.ravel(), groups=groups), q.T.ravel())
    labelled = xr.DataArray(p, dims=("set", "gene"))
    check(pi0jax.qvalues(labelled, covariates=xr.DataArray(x.T, dims=("gene", "set"))))
    together = pi0jax.qvalues(p.ravel(), covariates=x.ravel()).reshape(p.shape)
    check(pi0jax.qvalues(np.asfortranarray(p), covariates=x, axis=None), together)
    shared = pi0jax.qvalues(p, covariates=x[[0, 0, 0]])
    check(pi0jax.qvalues(p, covariates=x[0]), shared)
    check(pi0jax.qvalues(frame, covariates=beside["a"]).T, shared)
    uneven = pi0jax.qvalues([p[0], p[1, :700], p[2, :0]], covariates=[x[0], x[1, :700], x[2, :0]])
    check(uneven[1], pi0jax.qvalues(p[1, :700], covariates=x[1, :700]))


@pytest.mark.slow
def test_traced_calls_match_and_lower_for_a_gpu(small):
    p, x, q = small
    run = jax.jit(lambda p, x: pi0jax.qvalues(p, covariates=x))
    assert_allclose(run(p, x), q, 0.02)
    assert_allclose(pi0jax.qvalues(p.astype(np.float32), covariates=x), q, 0.02)
    assert "callback" not in run.trace(p, x).lower(lowering_platforms=("cuda",)).as_text()
    uneven = jax.jit(lambda a, b: pi0jax.local_pi0([a, b], covariates=[x[0], x[1, :300]]))
    expected = pi0jax.local_pi0(p[1, :300], covariates=x[1, :300])
    assert_allclose(uneven(p[0], p[1, :300])[1], expected, 0.02)


@pytest.mark.slow
def test_categories_gaps_and_several_covariates_all_count(rng):
    kind, noise = rng.choice(["rich", "poor", "unknown"], 8000), rng.random(8000)
    z, x, null, _ = study(rng, 8000, lambda x: 1 - x * np.select([kind == "rich"], [0.8], 0.05))
    p, gaps = two_sided(z), np.where(kind == "rich", np.nan, noise)

    def found(covariates):
        return ((pi0jax.qvalues(p, covariates=covariates) <= 0.05) & ~null).sum()

    plain, by_kind = ((pi0jax.qvalues(p) <= 0.05) & ~null).sum(), found(kind)
    assert by_kind > 1.25 * plain
    assert found(pd.Series(kind, dtype="category")) == found(list(kind)) == by_kind
    assert found([None if k == "rich" else k for k in kind]) > 0.98 * by_kind
    assert found(gaps) > 0.97 * by_kind
    assert found(pd.DataFrame({"kind": kind, "x": x})) > 1.05 * by_kind


@pytest.mark.slow
def test_signs_are_used_where_effects_lean_one_way(rng):
    z, x, null, _ = study(rng, (4, 10_000), upward=0.98)
    signed, folded = (
        pi0jax.qvalues(z, scale="z", covariates=x),
        pi0jax.qvalues(z**2, scale="chi2", covariates=x),
    )
    assert (signed <= 0.05).sum() > 1.15 * (folded <= 0.05).sum()
    assert false_share(signed, null, 0.05) < 0.055
    with pytest.warns(UserWarning, match="sign of z was not used.*shifted"):
        pi0jax.qvalues(rng.normal(0.4, 0.9, 10_000), scale="z", covariates=x[0])


@pytest.mark.parametrize("nulls", [lambda x: 1 + 0 * x, rising])
def test_a_covariate_that_depends_on_p_is_left_out(rng, nulls):
    z, *_ = study(rng, 3000, nulls)
    p, change = two_sided(z), z * rng.lognormal(0, 0.7, 3000)
    for x in (z, p, change, abs(change)):
        with pytest.warns(UserWarning, match="'lfc' was not used: it seems to depend"):
            assert_allclose(pi0jax.qvalues(p, covariates={"lfc": x}), pi0jax.qvalues(p), 1e-9)


@pytest.mark.parametrize("share", [0.08, 0.4])
def test_conservative_nulls_are_not_taken_for_dependence(rng, share):
    z, x, *_ = study(rng, (4, 10_000))
    p = two_sided(np.where(x < share, rng.normal(0, 0.4, x.shape), z))
    assert (pi0jax.qvalues(p, covariates=x) <= 0.05).sum() > 1.15 * (
        pi0jax.qvalues(p) <= 0.05
    ).sum()


def test_linked_tests_do_not_vouch_for_each_other(rng):
    def linked(values):
        return np.repeat(values, 20, axis=1)

    null = linked(rng.random((40, 500)) < 0.97)
    z = 0.9 * linked(rng.normal(size=(40, 500))) + 0.19**0.5 * rng.normal(size=null.shape)
    p, x = two_sided(z + 3 * ~null), linked(rng.random((40, 500)))
    with_covariate, plain = pi0jax.qvalues(p, covariates=x), pi0jax.qvalues(p)
    assert false_share(with_covariate, null, 0.05) < false_share(plain, null, 0.05) + 0.005


def test_the_guards_of_the_default_hold(rng):
    x = rng.random(2000)
    rounded = rng.random((8, 2000)).round(2)
    assert (pi0jax.qvalues(rounded, covariates=x) <= 0.05).sum() == 0
    cut = rng.random(2000) * 0.05
    assert_allclose(pi0jax.qvalues(cut, covariates=x), pi0jax.qvalues(cut), 1e-9)


def test_an_effect_where_none_is_expected_is_still_found(rng):
    z, x, *_ = study(rng, 10_000, lambda x: np.where(x > 0.5, 0.5, 1))
    p = two_sided(z)
    p[x.argmin()] = 1e-7
    assert pi0jax.qvalues(p, covariates=x)[x.argmin()] < 0.01


def test_a_gradient_is_refused(small):
    (p, *_), (x, *_), _ = small
    with pytest.raises(TypeError, match="Make `weights` of them"):
        jax.grad(lambda p: pi0jax.qvalues(p, 1, covariates=x).sum())(p)


def test_log10_stays_exact_where_p_underflows(small):
    (p, *_), (x, *_), _ = small
    scores = -np.log10(p)
    scores[:2] = 900, 1000
    exact = pi0jax.qvalues(scores, scale="-log10", covariates=x, log10=True)
    assert_allclose(10 ** exact[2:], pi0jax.qvalues(scores, scale="-log10", covariates=x)[2:], 1e-9)
    assert_allclose(exact[:2], [-897, -997], atol=3)


def test_odd_data_sets_do_not_disturb_the_others(small):
    p, x, q = small
    p = p.copy()
    p[0], p[1, 5] = np.nan, 7
    with warnings.catch_warnings(action="error"):
        result = pi0jax.qvalues(p, covariates=x, on_invalid="flag")
        assert_allclose(pi0jax.qvalues(p[2, :50], covariates=x[2, :50]), pi0jax.qvalues(p[2, :50]))
        for nothing in (np.ones(1500), np.full(1500, np.nan)):
            assert_allclose(pi0jax.qvalues(p[2], covariates=nothing), pi0jax.qvalues(p[2]), 0.05)
        assert pi0jax.qvalues(np.empty((2, 0)), covariates=np.empty(0)).shape == (2, 0)
    assert np.isnan(result[:2]).all()
    assert_array_equal(result[2], q[2])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"covariates": np.ones(7)}, "shape of p"),
        ({"covariates": {}}, "empty"),
        ({"covariates": [f"gene{i}" for i in range(300)]}, "300 categories, such as 'gene0'"),
        ({"covariates": {k: np.ones(300) for k in range(12)}}, "pass fewer"),
        ({"covariates": np.ones(300), "n_tests": 900}, "only one of"),
        ({"covariates": np.ones(300), "weights": np.ones(300)}, "only one of"),
    ],
)
def test_bad_covariates_are_refused_by_cause(rng, options, message):
    with pytest.raises(ValueError, match=message):
        pi0jax.qvalues(rng.random(300), **options)
