"""A few short data sets take a path of their own, which must give what the general one gives."""

from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import pi0jax
from pi0jax._engine import small
from tests.helpers import assert_same, mixture, storey


def assert_paths_agree(*arguments, tolerance=1e-6, **options):
    fit = pi0jax.estimate(*arguments, **options)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(small, "MOST_OF_FEW", 0)
        general = pi0jax.estimate(*arguments, **options)
    assert_same(fit, general, tolerance)
    for ours, theirs in zip(*map(jax.tree.leaves, (fit, general)), strict=True):
        assert (type(ours), ours.shape, ours.dtype) == (type(theirs), theirs.shape, theirs.dtype)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_any_lengths_agree_whatever_the_buffer_held_before(rng, dtype):
    most = small._MOST_VALUES
    for n in (most + 1, most, 3841, 3840, 241, 240, 1, 0):
        assert_paths_agree(mixture(rng, n).astype(dtype), "storey")
    for lengths in ([1, 1, most - 3, 1], [0, 0, 0, 0, 0], *rng.integers(0, 900, (5, 31))):
        assert_paths_agree([mixture(rng, n).astype(dtype) for n in lengths], "storey")


def test_any_form_agrees(rng):
    p = mixture(rng, (700, 2, 3))
    p[::9, 0] = np.nan
    assert_paths_agree(p, axis=0)
    assert_paths_agree(pd.DataFrame(p[:, 0], columns=list("cab")))
    assert_paths_agree(p.ravel(), groups=rng.permutation(p.size) % 7)
    assert_paths_agree(jnp.asarray(p[:, 1].T), "storey")


def test_an_invalid_value_is_traced_to_its_data_set(rng):
    p = mixture(rng, (7, 300))
    p[5, 17] = 1.5
    assert_paths_agree(p, "storey", on_invalid="flag")
    with pytest.raises(pi0jax.InvalidPValueError, match=r"data set 5 has 1\.5 at position 17"):
        pi0jax.estimate(p, "storey")


@pytest.mark.parametrize(
    ("method", "dtype", "scale"), [("mean", "f4", "p"), ("grenander", "f8", "z")]
)
def test_a_method_that_reads_the_values_agrees(rng, method, dtype, scale):
    sets = [mixture(rng, n).astype(dtype) for n in (256, 100, 0)]
    sets[0][::7] = np.nan
    given = sets[0].copy()
    for p in (sets, sets[0]):
        assert_paths_agree(p, method, scale=scale, tolerance=1e-5)
    np.testing.assert_array_equal(sets[0], given)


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


@pytest.mark.parametrize("rows", [1, 32, 33])
def test_a_summary_gives_the_same_bits_as_its_values(rng, rows):
    p = mixture(rng, (rows, 900))
    assert_same(pi0jax.estimate_summary(pi0jax.summarize(p)), pi0jax.estimate(p))


def test_a_method_serves_a_trace_in_float32_and_then_the_host(rng):
    p, method = mixture(rng, (40, 900)), pi0jax.Storey(0.37)
    traced = jax.jit(lambda x: pi0jax.estimate(x, method).pi0)
    np.testing.assert_allclose(traced(p), pi0jax.estimate(p, method).pi0, 1e-6)
