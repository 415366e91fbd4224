"""What holds for every method in the table of names."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import pi0jax
from pi0jax import Flag
from pi0jax._summary.learner import sees_batch
from tests.helpers import assert_same, entry, mixture

pytestmark = pytest.mark.parametrize("method", list(pi0jax.METHODS))


def test_the_estimate_is_near_the_truth(rng, method):
    fit = pi0jax.estimate(mixture(rng, (4, 3000), pi0=0.7, a=0.05), method)
    assert (0.1 if method == "grenander" else 0.6) < fit.pi0.mean() < 0.82  # see its docstring
    assert not fit.flags.any()
    assert np.isnan(fit.upper).all() or ((fit.lower <= fit.pi0) & (fit.pi0 <= fit.upper)).all()


@pytest.mark.slow
def test_padding_and_neighbours_change_nothing(rng, method):
    if sees_batch(pi0jax.METHODS[method]):
        method = pi0jax.pool(mixture(rng, (40, 3000)), method)
    p = mixture(rng, 3000)
    padded = np.full(5000, np.nan)
    padded[np.sort(rng.choice(5000, 3000, replace=False))] = p
    company = [np.array([2.0]), padded, [], *mixture(rng, (40, 3000))]
    fit = pi0jax.estimate(company, method, on_invalid="flag")
    assert_same(entry(fit, 1), pi0jax.estimate(p, method), 1e-12)
    assert fit.flags[[0, 2]].tolist() == [Flag.INVALID, Flag.EMPTY]
    assert np.isnan(fit.pi0[[0, 2]]).all()


def test_order_changes_nothing(rng, method):
    p = mixture(rng, 3000)
    assert_same(pi0jax.estimate(np.sort(p), method), pi0jax.estimate(p, method), 1e-12)


def test_degenerate_data_never_raises(method):
    sets = [[0.0], [1.0], [0.3], [0, 1], [0.0] * 200, [1.0] * 200, [0.5] * 200, [1e-300] * 3]
    fit = pi0jax.estimate(sets, method)
    assert ((fit.pi0 >= 0) & (fit.pi0 <= 1)).all()
    np.testing.assert_array_equal(fit.flags & Flag.FEW_VALUES != 0, fit.n < 100)


@pytest.mark.slow
def test_float32_under_jit_agrees_with_float64(rng, method):
    # n (n − 1) and squared counts would wrap in 32-bit integers here.
    p = mixture(rng, (3, 100_000)).astype(np.float32)
    p[2, 5] = -1
    fit = jax.jit(lambda x: pi0jax.estimate(x, method))(p)
    expected = pi0jax.estimate(p.astype(float), method, on_invalid="flag")
    assert fit.pi0.dtype == jnp.float32
    np.testing.assert_allclose(fit.pi0, expected.pi0, atol=1e-3)
    np.testing.assert_array_equal(fit.flags, expected.flags)


def test_it_lowers_for_cuda_without_a_host_callback(method):
    traced = jax.jit(lambda x: pi0jax.estimate(x, method)).trace(jnp.zeros((8, 1000)))
    assert "callback" not in traced.lower(lowering_platforms=("cuda",)).as_text()


@pytest.mark.slow
def test_counts_give_what_the_values_give(rng, method):
    p = mixture(rng, 3000)
    counts = np.histogram(p, 3200, (0, 1))[0]
    if pi0jax.METHODS[method].needs.values:
        with pytest.raises(ValueError, match="needs the p-values themselves"):
            pi0jax.estimate_counts(counts, method)
    else:
        assert pi0jax.estimate_counts(counts, method).pi0 == pytest.approx(
            pi0jax.estimate(p, method).pi0
        )


@pytest.mark.slow
def test_gradients_match_finite_differences_and_stay_finite(rng, method):
    def pi0(p):
        return pi0jax.estimate(p, method, differentiable=True).pi0

    p = np.stack([mixture(rng, 400), np.resize([0, 1, np.nan, 0.2], 400), np.full(400, np.nan)])
    if not pi0jax.METHODS[method].smooth:
        with pytest.raises(ValueError, match="no smooth form"):
            pi0(p)
        return
    with jax.enable_x64():
        both = jax.jit(jax.value_and_grad(lambda x: (jnp.nansum(pi0(x)), pi0(x)[0]), has_aux=True))
        gradient = np.asarray(both(p)[1])
        direction = np.zeros_like(p)
        direction[0] = rng.normal(size=400) * p[0] * (1 - p[0]) * (p[0] < p[0].max())
        step = 1e-7
        ahead, behind = (float(both(p + h * direction)[0][1]) for h in (step, -step))
    assert np.isfinite(gradient).all()
    assert (gradient * direction).sum() != 0
    assert (ahead - behind) / (2 * step) == pytest.approx((gradient * direction).sum(), rel=2e-3)
