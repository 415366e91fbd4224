"""The counting kernels against NumPy, and the silent errors that JAX invites."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import pi0jax
from pi0jax import Bins, Flag, Storey
from pi0jax._kernels import lanes, planes, profile

pytestmark = pytest.mark.usefixtures("general_path")


class Counts(pi0jax.Estimator):
    """Reports what an estimator gets to see."""

    bins: Bins = profile.PROFILE_BINS

    @property
    def needs(self):
        return pi0jax.Needs((self.bins,))

    def __call__(self, sample, level):
        return pi0jax.Fit(sample.n * 0, details=(sample.counts(self.bins), sample.marks))


def eager(p, method):
    return pi0jax.estimate(p, method, on_invalid="flag")


def traced(p, method):
    with jax.enable_x64(p.dtype == np.float64):
        return jax.device_get(jax.jit(lambda x: pi0jax.estimate(x, method))(p))


both_drivers = pytest.mark.parametrize("driver", [eager, traced])
both_dtypes = pytest.mark.parametrize("dtype", [np.float32, np.float64])


def around_edges(rng, bins, dtype):
    edges = np.array(bins.edges, dtype)
    tiny = np.finfo(dtype).smallest_subnormal
    near = [edges, np.nextafter(edges, dtype(0)), np.nextafter(edges, dtype(1))]
    others = [rng.random(700), 10 ** rng.uniform(-60, 0, 300), [np.nan, -np.nan, -0.0, tiny]]
    return rng.permutation(np.concatenate(near + others).astype(dtype))


@both_drivers
@both_dtypes
@pytest.mark.parametrize(
    "bins",
    [
        profile.PROFILE_BINS,
        Bins.regular(20, "right"),
        Bins.regular(256),
        Bins.regular(100, "right"),
        Bins.cut_at([*np.linspace(0, 1, 50) ** 4, 0.3, np.nextafter(0.3, 1)]),
    ],
    ids=lambda bins: f"{len(bins)}-{bins.closed}",
)
def test_values_on_and_beside_edges_land_in_the_right_bin(rng, driver, dtype, bins):
    p = around_edges(rng, bins, dtype)
    side = "right" if bins.closed == "left" else "left"
    index = np.searchsorted(np.array(bins.edges[1:-1], dtype), p[~np.isnan(p)], side)
    counts, marks = driver(p, Counts(bins)).details
    np.testing.assert_array_equal(counts, np.bincount(index, minlength=len(bins)))
    assert marks.ones == np.sum(p == 1)


@pytest.mark.parametrize("n", [0, 1, 7, 239, 240, 481, 5000])
def test_the_cpu_and_the_accelerator_kernel_count_every_bit(rng, n):
    words = rng.integers(0, 2**32, (2, n), dtype=np.uint32)
    words[0] = 2**32 - 1 - 2**30  # saturates the counters, and is not a NaN
    words[np.isnan(words.view(np.float32))] = 0

    def encode(x):
        word = jnp.where(jnp.isnan(x), 0, jax.lax.bitcast_convert_type(x, jnp.uint32))
        return [word], word

    expected = (words[..., None] >> np.arange(32) & 1).sum(1)
    for kernel in (lanes.count_rows, planes.count_rows):
        with jax.numpy_rank_promotion("allow"):
            counts, largest = jax.jit(kernel, static_argnums=1)(words.view(np.float32), encode)
        np.testing.assert_array_equal(counts, expected)
        np.testing.assert_array_equal(largest, words.max(1, initial=0))


@both_dtypes
@pytest.mark.parametrize("offset", [0, 1, 7])
def test_rows_counted_in_place_are_exact_at_any_alignment(rng, dtype, offset):
    """One of the offsets comes with enough values for the large window."""
    lengths = [1_200_000, 0, 5, 960, 1500, 700_001, 240, 2_300_000 + 2**22 * (offset == 1)]
    flat = rng.random(sum(lengths) + offset).astype(dtype)[offset:]
    flat[::1000] = np.nan
    groups = np.repeat(np.arange(len(lengths)), lengths)
    counts, marks = pi0jax.estimate_groups(flat, groups, Counts(Bins.regular(32))).details
    rows = [row for row in np.split(flat, np.cumsum(lengths)) if len(row)]
    np.testing.assert_array_equal(counts, [np.histogram(row, 32, (0, 1))[0] for row in rows])
    np.testing.assert_allclose(marks.largest, list(map(np.nanmax, rows)), rtol=2e-7)
    dense = flat[: len(flat) // 10_007 * 10_007].reshape(-1, 10_007)
    counts, _ = pi0jax.estimate(dense, Counts(Bins.regular(32))).details
    np.testing.assert_array_equal(counts, [np.histogram(row, 32, (0, 1))[0] for row in dense])


@both_drivers
def test_counts_are_exact_past_two_to_the_24(driver):
    p = np.full(2**24 + 1001, 0.75, np.float32)
    p[:2] = 0.1
    assert driver(p, "storey").n == 2**24 + 1001
    summarize = pi0jax.summarize if driver is eager else jax.jit(pi0jax.summarize)
    assert summarize(p).counters[24] == 2**24 + 999


@both_drivers
@both_dtypes
def test_every_value_outside_the_unit_interval_is_caught(driver, dtype):
    info = np.finfo(dtype)
    slack = max(16 * info.eps, 1e-9)
    bad = [-info.smallest_subnormal, -info.tiny, -1e-30, -1, 1 + 1.1 * slack, 2, np.inf, -np.inf]
    good = [-0.0, info.smallest_subnormal, 1 + 4 * info.eps, 1 + slack, np.nan]
    p = np.full((len(bad + good), 300), 0.5, dtype)
    p[:, 77] = bad + good
    fit = driver(p, "storey")
    np.testing.assert_array_equal(
        fit.flags & Flag.INVALID, [Flag.INVALID] * len(bad) + [0] * len(good)
    )
    np.testing.assert_array_equal(np.isnan(fit.pi0), fit.flags == Flag.INVALID)


def test_float64_is_honoured_without_x64():
    assert not jax.config.jax_enable_x64
    fit = pi0jax.estimate(np.array([0.5 - 1e-12, 0.5 - 1e-12, 0.5, 1e-60]), "storey")
    assert fit.pi0 == 0.5
    assert fit.pi0.dtype == np.float64
    with pytest.raises(ValueError, match="-1e-60 at position 1"):
        pi0jax.estimate(np.array([0.5, -1e-60]))
    assert not jax.config.jax_enable_x64


def test_float64_constants_keep_their_digits_inside_the_users_jit():
    p = np.array([0.5 - 1e-12, 0.5 - 1e-12, 0.5, 0.1])
    assert jax.jit(lambda x: x * pi0jax.estimate(p, "storey").pi0)(2.0) == 1


def test_the_last_bit_of_a_threshold_decides():
    p = np.array([0.15, 0.15, 0.0, 0.0])
    assert pi0jax.estimate(p, Storey(0.15)).pi0 == 0.5 / 0.85
    assert pi0jax.estimate(p, Storey(0.05 + 0.05 * 2)).pi0 == 0
    assert pi0jax.estimate(np.float32([0.35, 0, 0, 0]), Storey(0.35)).pi0 > 0


def test_ties_are_measured(rng):
    continuous = rng.random((200, 2000))
    rounded = np.ceil(continuous * 50) / 50
    assert eager(continuous, Counts()).details[1].multiplicity.mean() == pytest.approx(1, abs=0.1)
    assert 15 < np.median(eager(rounded, Counts()).details[1].multiplicity) < 100  # truly 41
