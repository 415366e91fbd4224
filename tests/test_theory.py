import jax
import jax.numpy as jnp
import numpy as np
import pytest

import pi0jax
from pi0jax import simulate, theory

RAMP, LAPLACE = simulate.PAPER["2b"], simulate.PAPER["1a"]


def test_the_bounds_of_the_papers_models():
    bounds = [theory.variance_bound(m.pi0, m.delta) for m in simulate.PAPER.values()]
    np.testing.assert_allclose(
        bounds, [0.93, 0.98, 0.91, 0.98, 2.79, 0.82, np.inf, np.inf], atol=0.005
    )
    assert theory.information(0.8, 0.3) * theory.variance_bound(0.8, 0.3) == pytest.approx(1)
    assert jax.grad(theory.variance_bound)(0.8, 0.25) == pytest.approx(2.4)


def test_scores_refer_to_inf_g():
    pi0, x, f = 0.7 + 0.3 * np.exp(-2), np.array([0.1, 0.9, np.nan]), LAPLACE.alternative_pdf
    assert theory.identify(f, 0.7)[:2] == pytest.approx((pi0, 0.5), abs=1e-4)
    np.testing.assert_allclose(
        theory.efficient_score(x, f, 0.7), [-0.5 / (1 - pi0 / 2), 1 / pi0, np.nan], rtol=1e-3
    )
    np.testing.assert_allclose(
        theory.influence_function(x, f, 0.7), [-pi0, 2 - pi0, np.nan], rtol=1e-3
    )
    assert theory.ordinary_score(0.9, f, 0.7) == pytest.approx(1 / pi0)


@pytest.mark.parametrize(
    "f",
    [
        RAMP.alternative_pdf,
        LAPLACE.alternative_pdf,
        lambda x: 0.3 * x**-0.7,
        lambda x: 2 * (1 - x),
        lambda x: jnp.where(jnp.abs(x - 0.5) > 0.25, 2.0, 0.0),
    ],
    ids=["ramp", "laplace", "pole", "no flat set", "flat in the middle"],
)
def test_the_right_scores_pass(f):
    check = theory.check_score(f, 0.8)
    assert check, check


def right(x):
    return jnp.where(x >= 0.45, 1 / 0.86, -0.55 / (1 - 0.86 * 0.55))


def ordinary(x):
    return theory.ordinary_score(x, RAMP.alternative_pdf, 0.86)


@pytest.mark.parametrize(
    ("scores", "failures"),
    [
        ({"efficient": right, "ordinary": ordinary}, []),
        ({"efficient": lambda x: -right(x)}, ["information"]),
        ({"efficient": lambda x: 1.01 * right(x)}, ["information"]),
        ({"efficient": lambda x: 0 * x}, ["information"]),
        ({"efficient": lambda x: right(x) + 0.01}, ["mean"]),
        ({"efficient": ordinary}, ["information", "orthogonality"]),
        ({"ordinary": lambda x: -ordinary(x)}, ["derivative"]),
    ],
)
def test_wrong_scores_are_caught(scores, failures):
    assert theory.check_score(RAMP.alternative_pdf, 0.86, **scores).failures == failures


def test_f_must_be_a_density():
    with pytest.raises(ValueError, match=r"integral 0\.5"):
        theory.check_score(lambda x: 1 - x, 0.8)


def test_the_estimated_score_is_near_the_true_one():
    p = np.array(RAMP.sample(0, (2, 100_000)))
    p[0, 0] = np.nan
    for score in (theory.estimate_score(p.T, axis=0).T, jax.jit(theory.estimate_score)(p)):
        assert np.isnan(score[0, 0])
        assert np.nanmedian(np.abs(score - np.asarray(right(p)))) < 0.25
        assert np.nanmean(np.sign(score) == np.sign(right(p))) > 0.85


def test_the_empirical_influence_of_storey_is_exact(rng):
    p = rng.random(2000) ** 2
    share = np.mean(p >= 0.6)
    influence = theory.empirical_influence(p, pi0jax.Storey(0.6))
    np.testing.assert_allclose(influence.values, np.array([-share, 1 - share]) / 0.4)
    assert influence.standard_error == pytest.approx(np.sqrt(share * (1 - share) / 2000) / 0.4)


def test_the_empirical_influence_predicts_the_effect_of_one_value():
    p = np.array(RAMP.sample(1, 20_000), float)
    influence, before = theory.empirical_influence(p), pi0jax.estimate(p).pi0
    for x in (0.3, 0.9):
        change = pi0jax.estimate(np.append(p, x)).pi0 - before
        assert 20_000 * change == pytest.approx(
            influence.values[influence.edges.searchsorted(x) - 1], rel=0.02
        )
