"""A learner sees the whole batch, on every path through the engine."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType

import pi0jax
from pi0jax._summary.learner import Learner, sees_batch
from tests.helpers import storey

HALVES = pi0jax.Bins.regular(2)


class MeanOfAll(pi0jax.Estimator, Learner):
    """Gives every data set the panel's mean share of values from 1/2 up."""

    mean: np.ndarray | None = None

    @property
    def needs(self):
        return pi0jax.Needs((HALVES,))

    @property
    def is_taught(self):
        return self.mean is not None

    def note(self, sample):
        return sample.counts(HALVES)[1] / jnp.maximum(sample.n, 1)

    rank = note

    def learn(self, notes, seated):
        return notes.sum() / seated.sum()

    def taught(self, learned):
        return replace(self, mean=learned)

    def __call__(self, sample, level):
        return pi0jax.Fit(self.mean)


METHOD = MeanOfAll()


def mean_of_all(sets):
    return np.mean([np.mean(np.asarray(p) >= 0.5) for p in sets])


@pytest.fixture
def p(rng):
    """More rows than a chunk has, and sorted, so that no chunk stands for the batch."""
    return rng.random((700, 12)) ** np.linspace(1, 4, 700)[:, None]


def estimate(p, **options):
    return pi0jax.estimate(p, METHOD, **options).pi0


def in_two_parts(p):
    summary = pi0jax.summarize(p[:, :5], METHOD) + pi0jax.summarize(p[:, 5:], METHOD)
    return pi0jax.estimate_summary(summary, METHOD).pi0


def from_counts(p):
    return pi0jax.estimate_counts(
        p.__array_namespace__().stack([(p < 0.5).sum(1), (p >= 0.5).sum(1)], 1), METHOD
    ).pi0


PATHS = {
    "matrix": estimate,
    "more axes": lambda p: estimate(p.reshape(7, 100, 12)),
    "groups": lambda p: estimate(p.T.ravel(), groups=np.tile(np.arange(700), 12)),
    "summaries": in_two_parts,
    "counts": from_counts,
    "beside values": lambda p: pi0jax.compare(p, [METHOD, "mean"])["MeanOfAll"].pi0,
    "taught first": lambda p: pi0jax.estimate(p[:3], pi0jax.pool(p, METHOD)).pi0,
}


@pytest.mark.parametrize("path", PATHS)
def test_the_host_shows_it_every_row(p, path):
    np.testing.assert_allclose(PATHS[path](p), mean_of_all(p), rtol=1e-12)


@pytest.mark.slow
@pytest.mark.parametrize("path", PATHS)
def test_traced_code_shows_it_every_row(p, path):
    np.testing.assert_allclose(jax.jit(PATHS[path])(p), mean_of_all(p), rtol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("transform", [lambda f: f, jax.jit], ids=["host", "jit"])
@pytest.mark.parametrize("differentiable", [False, pi0jax.Soft(1e-9)], ids=["hard", "soft"])
def test_rows_of_unlike_lengths_are_one_batch(rng, transform, differentiable):
    sets = [rng.random(n) ** power for n, power in [(5, 1), (3000, 4), (40, 2), (7, 1)]]
    found = transform(lambda sets: estimate(sets, differentiable=differentiable))(sets)
    np.testing.assert_allclose(found, mean_of_all(sets), rtol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("axis_type", [AxisType.Auto, AxisType.Explicit])
@pytest.mark.parametrize("path", ["matrix", "taught first"])
def test_shards_are_one_batch(p, axis_type, path):
    mesh = jax.make_mesh((4,), ("sets",), (axis_type,), devices=jax.devices("cpu"))
    sharded = jax.device_put(p, jax.NamedSharding(mesh, jax.P("sets")))
    method = METHOD if path == "matrix" else pi0jax.pool(sharded, METHOD)
    np.testing.assert_allclose(pi0jax.estimate(sharded, method).pi0, mean_of_all(p), rtol=1e-5)


def test_empty_and_invalid_rows_take_no_seat(p):
    found = estimate([[], *p, [0.9, 2.0]], on_invalid="flag")
    np.testing.assert_allclose(found[1:-1], mean_of_all(p), rtol=1e-12)
    assert np.isnan(found[[0, -1]]).all()
    assert estimate(np.empty((0, 5))).shape == (0,)


def test_the_panel_stands_for_a_large_batch_in_any_order(rng):
    p = rng.random((20_000, 12)) ** np.linspace(1, 4, 20_000)[:, None]
    # A random choice of as many rows would be off by about 0.005.
    assert estimate(p)[0] == pytest.approx(mean_of_all(p), abs=5e-4)
    assert estimate(rng.permutation(p))[0] == estimate(p)[0]


def test_counts_beyond_a_byte_survive_being_kept(rng):
    sets = [rng.random(n) ** 2 for n in (10, 70_000 * 32)]
    fits = pi0jax.compare(sets, [METHOD, "storey"])
    np.testing.assert_allclose(fits["storey"].pi0, list(map(storey, sets)), rtol=1e-12)


def test_a_learner_is_found_inside_another_estimator():
    assert sees_batch(pi0jax.OneStep(pilot="pooled"))
    assert not sees_batch(pi0jax.OneStep())
    assert not sees_batch(METHOD.taught(np.array(0.5)))
