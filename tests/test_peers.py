"""The estimators that other packages have, against R's values or a plain definition."""

from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats

import pi0jax
from pi0jax import Flag, Smoother
from tests.helpers import ROOT, mixture

R_PI0 = pd.read_csv(ROOT / "tests/data/r_pi0.csv", index_col=0).sort_index()
R_VALUES = pd.read_csv(ROOT / "tests/data/r_per_value.csv.gz", converters={"p": float})
WITH_OPTIONS = {
    "smoother_log": Smoother(log=True),
    "smoother_df5": Smoother(np.arange(10) / 10, df=5),
    "smoother_fine": Smoother(np.arange(1, 91) / 100),
}


@pytest.mark.parametrize("name", R_PI0.columns)
def test_estimates_match_r(name):
    fit = pi0jax.estimate_groups(R_VALUES.p, R_VALUES.set, WITH_OPTIONS.get(name, name))
    np.testing.assert_allclose(fit.pi0, R_PI0[name], atol=0.01 if name == "convex" else 1e-9)


def test_qvalues_and_local_fdr_match_r():
    options = {"pi0": "smoother", "groups": R_VALUES.set}
    np.testing.assert_allclose(pi0jax.qvalues(R_VALUES.p, **options), R_VALUES.q, rtol=1e-9)
    np.testing.assert_allclose(
        pi0jax.qvalues(R_VALUES.p, pfdr=True, **options), R_VALUES.pfdr, rtol=1e-6
    )
    np.testing.assert_allclose(pi0jax.local_fdr(R_VALUES.p, **options), R_VALUES.lfdr, atol=0.003)


@pytest.mark.parametrize("method", ["smoother", "bootstrap"])
def test_where_r_stops_there_is_a_value_and_a_flag(rng, method):
    fit = pi0jax.estimate([0.94 * rng.random(100), [0.2, 0.99]], method)
    assert np.isfinite(fit.pi0).all()
    assert fit.flags[0] & Flag.TRUNCATED
    assert fit.flags[1] & Flag.FEW_VALUES


def lowest_slope(p):
    m = len(p)
    slopes = [(1 - x) / (m - i) for i, x in enumerate(p)]
    i = next((i for i in range(1, m) if slopes[i] < slopes[i - 1]), m - 1)
    return min(np.floor(1 / slopes[i]) + 1, m) / m


def right_boundary(p):
    curve = [np.mean(p >= t) / (1 - t) for t in np.arange(20) / 20]
    return next((b for a, b in pairwise(curve) if b >= a - 1e-12), curve[-1])


def grenander(p):
    gaps = np.diff(p, prepend=0)
    return optimize.isotonic_regression(1 / (len(p) * gaps), weights=gaps, increasing=False).x[-1]


def bum(p):
    def loss(logits):
        weight, shape = special.expit(logits)
        return -np.log(weight + (1 - weight) * shape * p ** (shape - 1)).sum()

    start = optimize.brute(loss, [(-5, 5)] * 2, Ns=40, finish=None)
    weight, shape = special.expit(optimize.minimize(loss, start, method="Nelder-Mead", tol=1e-9).x)
    return weight + (1 - weight) * shape


DEFINITIONS = {
    "lowest_slope": lowest_slope,
    "right_boundary": right_boundary,
    "grenander": grenander,
    "bum": bum,
    "two_stage": lambda p: np.mean(stats.false_discovery_control(p) > 0.05 / 1.05),
    "storey_plus_one": lambda p: 2 * (np.sum(p >= 0.5) + 1) / len(p),
    "neuvial": lambda p: np.mean(p >= 1 - len(p) ** (-1 / 3)) * len(p) ** (1 / 3),
}


@pytest.mark.parametrize("method", DEFINITIONS)
def test_estimates_match_their_definitions(rng, method):
    sets = [np.sort(mixture(rng, n, pi0)) for n in (20, 150, 250) for pi0 in (0.3, 0.9)]
    expected = [min(DEFINITIONS[method](p), 1) for p in sets]
    np.testing.assert_allclose(
        pi0jax.estimate(sets, method).pi0, expected, atol=5e-4 if method == "bum" else 1e-12
    )


@pytest.mark.parametrize(("n", "pi0"), [(30, 0.5), (3000, 0.0), (3000, 0.8), (3000, 1.0)])
def test_convex_reaches_the_greatest_likelihood(rng, n, pi0):
    p = (np.floor(mixture(rng, n, pi0) * 3200) + 0.5) / 3200
    fit, ends = pi0jax.estimate(p, "convex"), np.arange(1, 101) / 100
    components = np.column_stack([np.ones(n), 2 * np.maximum(ends - p[:, None], 0) / ends**2])
    # At the maximum, moving weight to any component cannot raise the likelihood.
    slopes = (components / (components @ fit.details.weights)[:, None]).mean(0)
    assert fit.details.converged
    assert slopes.max() < 1 + 1e-8
    assert fit.pi0 == fit.details.weights[0]


def test_compare_gives_what_separate_calls_give(rng):
    sets = {"a": mixture(rng, 300), "b": [], "c": [2.0], "d": 0.5 * mixture(rng, 300)}
    methods = ["storey", "mean", pi0jax.Storey(0.3), pi0jax.Storey(0.7), "smoother"]
    result = pi0jax.compare(sets, methods, on_invalid="flag")
    assert list(result) == ["storey", "mean", "Storey", "Storey_4", "smoother"]
    for method, fit in zip(methods, result.values(), strict=True):
        expected = pi0jax.estimate(sets, method, on_invalid="flag").to_pandas()
        pd.testing.assert_frame_equal(fit.to_pandas(), expected)
    assert result.to_pandas().loc["a", "mean"] == result["mean"].pi0[0]
    assert "smoother" in repr(result)
