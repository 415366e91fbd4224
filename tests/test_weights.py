import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

import pi0jax


def by_definition(p, w, pi0):
    ratio = np.divide(p, w / w.mean(), np.full(len(p), np.inf), where=w > 0)
    rates = np.array([pi0 * len(p) * t / (ratio <= t).sum() for t in ratio])
    return np.array([min(rates[ratio >= t].min(), 1) for t in ratio])


@pytest.fixture
def weighted(rng):
    w = rng.exponential(size=400) * (rng.random(400) > 0.05)
    return rng.random(400) ** np.where(rng.random(400) < w / 4, 6, 1), w


def test_a_number_and_a_named_method_give_the_published_formulas(weighted):
    p, w = weighted
    assert_allclose(pi0jax.qvalues(p, 1, weights=w), by_definition(p, w, 1))
    assert_allclose(pi0jax.qvalues(p, 0.5, weights=9 * w), by_definition(p, w, 0.5))
    storey = w[p >= 0.5].sum() / w.sum() / 0.5
    assert_allclose(pi0jax.qvalues(p, "storey", weights=w), by_definition(p, w, storey))
    assert_allclose(10 ** pi0jax.qvalues(p, 1, weights=w, log10=True), by_definition(p, w, 1))
    # Ramdas and others (2019): the largest weight takes the place of the 1.
    plus_one = (w.max() + w[p > 0.5].sum()) / w.sum() / 0.5
    expected = by_definition(np.where(p > 0.5, np.inf, p), w, plus_one)
    assert_allclose(pi0jax.qvalues(p, "storey_plus_one", weights=w), expected)


def test_equal_weights_change_nothing_and_forms_agree(weighted):
    p, w = weighted
    assert_allclose(pi0jax.qvalues(p, weights=np.full(400, 3)), pi0jax.qvalues(p))
    q, with_gap = pi0jax.qvalues(p, weights=w), np.append(p, np.nan)
    assert_allclose(pi0jax.qvalues(with_gap, weights=np.append(w, np.nan))[:-1], q)
    assert_allclose(pi0jax.qvalues(np.stack([p[::-1], p]), weights=w)[1], q)
    assert_allclose(pi0jax.qvalues([p[:0], p[:9], p], weights=[w[:0], w[:9], w])[2], q)
    groups = np.repeat(["b", "a"], 400)
    both = pi0jax.qvalues(np.append(p, p**2), weights=np.append(w, w[::-1]), groups=groups)
    assert_allclose(both[:400], q)


@pytest.mark.parametrize("helpful", [True, False])
def test_the_default_uses_the_nulls_share_of_the_weight(rng, helpful):
    rich = np.arange(4000) < 2000
    null = rng.random((60, 4000)) < np.where(rich, 0.3, 0.9)
    p = special.ndtr(-rng.normal(size=null.shape) - 3.5 * ~null)
    found = pi0jax.qvalues(p, weights=np.where(rich == helpful, 9, 1)) <= 0.1
    assert 0.085 < ((found & null).sum(1) / found.sum(1)).mean() < 0.11


@pytest.mark.slow
@pytest.mark.parametrize("pi0", [1.0, "storey", "auto"])
def test_the_gradient_in_the_weights_matches_finite_differences(rng, weighted, pi0):
    p, w = weighted
    p[3], w, direction = np.nan, w + 0.1, rng.normal(size=400)
    with jax.enable_x64(True):
        gradient = jax.grad(lambda w: jnp.nansum(pi0jax.qvalues(p, pi0, weights=w) ** 2))(w)
    up, down = (
        np.nansum(pi0jax.qvalues(p, pi0, weights=w + h * direction) ** 2) for h in (1e-7, -1e-7)
    )
    assert_allclose(np.asarray(gradient) @ direction, (up - down) / 2e-7, 1e-3)


@pytest.mark.parametrize("bad", [-1.0, np.nan, np.inf])
def test_bad_weights_are_refused(weighted, bad):
    p, w = weighted
    with pytest.raises(ValueError, match="finite and not negative"):
        pi0jax.qvalues(p, weights=np.append(w[1:], bad))
    with pytest.raises(ValueError, match="not all 0"):
        pi0jax.qvalues(p, weights=0 * w)
    with pytest.raises(ValueError, match="a method that counts"):
        pi0jax.qvalues(p, "mean", weights=w)
