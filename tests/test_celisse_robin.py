from itertools import combinations, product

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import pi0jax
from pi0jax import CelisseRobin
from tests import leave_p_out_oracle as oracle
from tests.helpers import mixture

SMALL = np.array([0.0, 0.02, 0.1, 0.1, 0.25, 0.4, 0.5, 0.93, 1.0])  # both ends, ties, edges
LEVEL = np.array([0.11, 0.14, 0.17, 0.18, 0.24, 0.3, 0.33, 0.5, 0.81, 0.81, 0.82, 0.98])  # p̂ > 1


def columns(table):
    return enumerate(zip(table.bins, table.start, table.stop, strict=True))


def chosen(fit):
    return np.stack([fit.details.bins, fit.details.start, fit.details.stop], -1)


@pytest.mark.parametrize("family", ["tail", "interval"])
@pytest.mark.parametrize("p", [SMALL, LEVEL], ids=["edges", "level"])
def test_risk_is_the_mean_over_every_held_out_subset(family, p):
    table = pi0jax.risk_table(p, CelisseRobin(family=family, bins=[3, 4, 5]))
    assert sorted(c for _, c in columns(table)) == sorted(oracle.partitions([3, 4, 5], family))
    for i, partition in columns(table):
        edges, held_out = oracle.edges(*partition), table.held_out[i]

        def loss(split, edges=edges):
            density, _ = np.histogram(np.delete(p, split), edges, density=True)
            unseen, _ = np.histogram(p[list(split)], edges)
            return density**2 @ np.diff(edges) - 2 * density @ unseen / len(split)

        expected = np.mean([loss(split) for split in combinations(range(p.size), held_out)])
        np.testing.assert_allclose(table.risk[i], expected, rtol=1e-12)


def test_held_out_minimises_the_error_over_the_enumerated_multinomial():
    table = pi0jax.risk_table(LEVEL, CelisseRobin(family="interval", bins=[4, 5]))
    n = LEVEL.size
    assert table.held_out.max() > 1
    for i, partition in columns(table):
        edges = oracle.edges(*partition)
        widths, shares = np.diff(edges), np.histogram(LEVEL, edges)[0] / n
        if len(widths) == 1:
            continue
        outcomes = np.array([c for c in product(range(n + 1), repeat=len(widths)) if sum(c) == n])
        chance = stats.multinomial.pmf(outcomes, n, shares)
        truth = ((shares * (1 - shares) / n - shares**2) / widths).sum()
        errors = [chance @ (oracle.risk(outcomes, widths, p) - truth) ** 2 for p in range(1, n)]
        assert table.held_out[i] == 1 + np.argmin(errors)


@pytest.mark.parametrize("n", [2, 3, 30, 700])
def test_held_out_equals_an_exhaustive_search(rng, n):
    p = mixture(rng, n)
    table = pi0jax.risk_table(p, CelisseRobin(2, 4, "interval"))
    for i, partition in columns(table):
        edges = oracle.edges(*partition)
        counts = np.histogram(p, edges)[0].astype(float)
        errors = oracle.mean_squared_error(counts, np.diff(edges), np.arange(1, n))
        assert errors[table.held_out[i] - 1] <= errors.min() + 1e-12


def random_histograms(rng, n, rows=300):
    """Uniform, decreasing with and without a flat tail, and with two plateaus."""
    x = (np.arange(32) + 0.5) / 32
    shapes = np.array(
        [x**0, x**-0.8, np.maximum(0.6 - x, 0) ** 3, 1 - x, 1 / np.clip(x, 0.1, 0.5) ** 2]
    )
    shapes /= shapes.sum(1, keepdims=True)
    theta = rng.uniform(0.3, 1, (rows, 1))
    return rng.multinomial(n, theta / 32 + (1 - theta) * shapes[np.arange(rows) % len(shapes)])


@pytest.mark.parametrize("family", ["tail", "interval"])
@pytest.mark.parametrize("n", [30, 300, 5000, 100_000, 2_000_000, 100_000_000])
def test_the_choice_matches_the_oracle_in_both_precisions(rng, family, n):
    counts, method = random_histograms(rng, n), CelisseRobin(family=family)
    expected = oracle.choose(counts, [4, 8, 16, 32], family)
    double = pi0jax.estimate_counts(counts, method)
    single = jax.jit(pi0jax.estimate_counts)(jnp.asarray(counts), method)
    assert single.pi0.dtype == jnp.float32
    assert (chosen(double) == expected).all(-1).mean() >= 0.995
    assert (chosen(single) == expected).all(-1).mean() >= 0.99


@pytest.mark.parametrize(
    ("method", "sizes", "finest"),
    [
        (CelisseRobin(), [4, 8, 16, 32], 32),
        (CelisseRobin(1, 9), [2**m for m in range(1, 10)], 512),
        (CelisseRobin(bins=[20, 6, 15], family="interval"), [6, 15, 20], 60),
        (CelisseRobin(bins=range(3, 11)), range(3, 11), 2520),
    ],
)
def test_the_estimate_is_the_height_of_the_chosen_bin(rng, method, sizes, finest):
    p = mixture(rng, (20, 3000))
    counts = np.array([np.histogram(row, finest, (0, 1))[0] for row in p])
    fit, table = pi0jax.estimate(p, method), pi0jax.risk_table(p, method)
    np.testing.assert_array_equal(chosen(fit), oracle.choose(counts, sizes, method.family))
    low, high = (chosen(fit)[:, 1:] / chosen(fit)[:, :1]).T
    height = ((p >= low[:, None]) & (p < high[:, None])).mean(1) / (high - low)
    np.testing.assert_allclose(fit.pi0, np.minimum(height, 1))
    np.testing.assert_allclose(fit.details.risk, table.risk.min(1))
    assert np.isnan(fit.lower).all()


def test_ties_go_to_the_widest_bin():
    fit = pi0jax.estimate(np.full(50, 1e-9), CelisseRobin(family="interval"))
    assert tuple(chosen(fit)) == (32, 1, 32)
    assert fit.details.held_out == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"min_level": 4, "max_level": 3}, "min_level <= max_level"),
        ({"min_level": 1, "max_level": 1}, "at least 3 bins"),
        ({"family": "tails"}, "'tail' or 'interval'"),
        ({"bins": [0, 4]}, "bins must be from 1"),
        ({"max_level": 14, "family": "interval"}, "too many partitions"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        CelisseRobin(**options)
