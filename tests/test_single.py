"""One vector takes a path of its own, which must give what a batch gives."""

from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest

import pi0jax
from pi0jax._engine.single import _LONGEST
from tests.helpers import assert_same, entry, mixture, storey


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_any_length_agrees_with_a_batch_whatever_the_buffer_held_before(rng, dtype):
    for n in (_LONGEST + 1, _LONGEST, 3841, 3840, 241, 240, 1, 0):
        p = mixture(rng, n).astype(dtype)
        batch = entry(pi0jax.estimate([p, p], "storey"), 0)
        assert_same(pi0jax.estimate(p, "storey"), batch, 1e-6)
        assert batch.n == n


@pytest.mark.parametrize("method", ["mean", "grenander"])
@pytest.mark.parametrize(("dtype", "scale"), [(np.float32, "p"), (np.float64, "z")])
def test_so_does_a_method_that_reads_the_values(rng, method, dtype, scale):
    for n in (256, 100, 0):
        p = mixture(rng, n).astype(dtype)
        p[::7] = np.nan
        given = p.copy()
        batch = entry(pi0jax.estimate([p, p], method, scale=scale), 0)
        assert_same(pi0jax.estimate(p, method, scale=scale), batch, 1e-5)
        np.testing.assert_array_equal(p, given)


def test_a_result_outlives_later_calls_and_keeps_its_batch_shape(rng):
    p = mixture(rng, (2, 1, 1, 500))
    first, second = (pi0jax.estimate(x, "storey").pi0 for x in p)
    assert first.shape == (1, 1)
    assert [first.item(), second.item()] == pytest.approx([storey(x.ravel(), 0.5) for x in p])


def test_threads_do_not_share_a_buffer(rng):
    sets = [mixture(rng, n) for n in rng.integers(1000, 50_000, 200)]
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda p: pi0jax.estimate(p, "storey").pi0, sets))
    assert found == pytest.approx([storey(p, 0.5) for p in sets])


@pytest.mark.parametrize("shape", [500, (3, 500)])
@pytest.mark.parametrize("setting", [jax.disable_jit, jax.debug_nans])
def test_debugging_settings_change_nothing(rng, setting, shape):
    p = mixture(rng, shape)
    with setting(True):
        fit = pi0jax.estimate(p, "storey")
    np.testing.assert_allclose(fit.pi0, 2 * (p >= 0.5).mean(-1))


def test_a_concrete_vector_inside_jit_is_a_constant(rng):
    p = mixture(rng, 500)
    found = jax.jit(lambda x: x * pi0jax.estimate(p, "storey", level=0.123).pi0)(1.0)
    assert found == pytest.approx(storey(p, 0.5))
