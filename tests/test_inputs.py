import tracemalloc

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import pi0jax
from pi0jax import Flag, InvalidPValueError
from tests.helpers import assert_same, entry, mixture, storey

pytestmark = pytest.mark.usefixtures("general_path")


@pytest.mark.parametrize("axis", [0, 1, 2, -1])
@pytest.mark.parametrize("order", ["C", "F"])
def test_any_batch_shape_axis_and_layout(rng, axis, order):
    p = np.asarray(mixture(rng, (5, 300, 7)), order=order)
    fit = pi0jax.estimate(p, "storey", axis=axis)
    np.testing.assert_allclose(fit.pi0, np.apply_along_axis(storey, axis, p))


def test_large_strided_arrays_are_cut_both_ways(rng):
    p = mixture(rng, (2100, 1100))
    assert_same(pi0jax.estimate(p, axis=0), pi0jax.estimate(p.T.copy()))
    assert_same(pi0jax.estimate(p[::2, ::-3]), pi0jax.estimate(p[::2, ::-3].copy()))


@pytest.mark.parametrize(
    "form",
    [
        lambda p: p.tolist(),
        lambda p: [None, *p],
        lambda p: iter(p),
        lambda p: p.astype(">f8"),
        lambda p: p.astype(np.longdouble),
        lambda p: p.astype(np.float16),
        lambda p: jnp.asarray(p, jnp.bfloat16),
        lambda p: np.ma.masked_greater(np.append(p, 7), 1),
        lambda p: pd.Series([*p, pd.NA], dtype="Float64"),
    ],
)
def test_every_form_of_a_vector(form):
    fit = pi0jax.estimate(form(np.array([0, 0.125, 0.25, 0.375, 0.75])), "storey")
    assert (fit.n, fit.pi0) == (5, pytest.approx(0.4))


def test_types_follow_the_input(rng):
    p = mixture(rng, (2, 300))
    for given, kind, dtype in [
        (p, np.ndarray, np.float64),
        (p.astype(np.float32), np.ndarray, np.float32),
        (p > 0.5, np.ndarray, np.float64),
        (jnp.asarray(p), jax.Array, np.float32),
        (list(jnp.asarray(p)), jax.Array, np.float32),
    ]:
        fit = pi0jax.estimate(given)
        assert all(isinstance(leaf, kind) for leaf in jax.tree.leaves(fit))
        assert fit.pi0.dtype == dtype


def test_ragged_lists_and_dicts(rng):
    sets = {name: mixture(rng, n) for name, n in [("z", 20), ("a", 0), (3, 3000), ("c", 241)]}
    fit = pi0jax.estimate(sets)
    assert fit.labels == ("z", "a", 3, "c")
    assert_same(fit, pi0jax.estimate(list(sets.values())))
    for row, p in enumerate(sets.values()):
        assert_same(entry(fit, row), pi0jax.estimate(p))
    assert fit.flags[1] == Flag.EMPTY


@pytest.mark.parametrize("empty", [{}, np.empty((0, 5)), np.empty((3, 0, 5)), jnp.empty((0, 5))])
def test_no_data_sets(empty):
    fit = pi0jax.estimate(empty)
    assert fit.pi0.size == 0
    assert "no data sets" in repr(fit)


@pytest.mark.parametrize(
    "names",
    [
        np.array([7, 2, 5]),
        np.array([-7, 2**40, 5]),
        np.array([0.5, -1, 3]),
        np.array(["é", "b", "a"]),
        np.array(["z", "b", "a"], object),
    ],
)
@pytest.mark.parametrize("arrangement", ["runs", "repeated runs", "shuffled"])
def test_groups(rng, names, arrangement):
    codes = np.repeat([0, 1, 2, 1] if arrangement == "repeated runs" else [0, 1, 2], 200)
    codes = rng.permutation(codes) if arrangement == "shuffled" else codes
    p, groups = mixture(rng, len(codes)), names[codes]
    fit = pi0jax.estimate_groups(p, groups)
    assert fit.labels == tuple(sorted(names))
    assert_same(fit, pi0jax.estimate([p[groups == name] for name in fit.labels]))
    p[333] = 1.5
    with pytest.raises(InvalidPValueError) as caught:
        pi0jax.estimate_groups(p, groups)
    assert (caught.value.dataset, caught.value.position) == (groups[333], 333)


def test_mixed_and_tuple_labels_stay_distinct():
    fit = pi0jax.estimate_groups([0.1, 0.2, 0.3, 0.4], [1, "1", ("a", 2), 1])
    assert dict(zip(fit.labels, fit.n, strict=True)) == {1: 2, "1": 1, ("a", 2): 1}


@pytest.mark.parametrize("groups", [["a", None], np.array([1, np.nan]), pd.Series(["a", None])])
def test_a_missing_group_label_is_an_error(groups):
    with pytest.raises(ValueError, match="label at position 1 is missing"):
        pi0jax.estimate_groups([0.1, 0.2], groups)


def test_an_invalid_value_is_named(rng):
    p = mixture(rng, (2, 3, 50))
    p[1, 2, 17] = 3.25
    with pytest.raises(InvalidPValueError, match=r"data set \(1, 2\) has 3.25 at position 17"):
        pi0jax.estimate(p)
    with pytest.raises(InvalidPValueError, match=r"data set 'b' has 3.25 at position 17"):
        pi0jax.estimate({"a": p[0, 0], "b": jnp.asarray(p[1, 2])})


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: pi0jax.estimate(0.3), ValueError, "single number"),
        (lambda: pi0jax.estimate("p.csv"), TypeError, "not a path"),
        (lambda: pi0jax.estimate(["0.1"]), TypeError, "got text"),
        (lambda: pi0jax.estimate([1j]), TypeError, "complex"),
        (lambda: pi0jax.estimate({"a": [[0.1]]}), ValueError, "'a' must be one-dimensional"),
        (lambda: pi0jax.estimate([[0.1], [0.1, 0.2]], axis=0), ValueError, "unequal length"),
        (lambda: pi0jax.estimate([0.1], axis=1), ValueError, "axis 1 is out of bounds"),
        (lambda: pi0jax.estimate([0.1], "story"), ValueError, "did you mean 'storey'"),
        (lambda: pi0jax.estimate([0.1], pi0jax.Storey), TypeError, "an instance"),
        (lambda: pi0jax.estimate([0.1], level=95), ValueError, "between 0 and 1"),
        (lambda: pi0jax.estimate([0.1], on_invalid="drop"), ValueError, "on_invalid"),
        (lambda: pi0jax.estimate_groups([0.1], [1, 2]), ValueError, "same length"),
        (lambda: pi0jax.estimate_counts([1] * 20, "celisse_robin"), ValueError, "multiple of 32"),
        (lambda: pi0jax.estimate_counts([1, -1], "storey"), ValueError, "bin 1 has -1"),
    ],
)
def test_mistakes_are_explained(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize(
    ("shape", "axis"), [((400, 100_000), -1), ((100_000, 400), 0), ((40_000_000,), 0)]
)
def test_a_memory_map_is_never_loaded_whole(tmp_path, monkeypatch, shape, axis):
    monkeypatch.setattr("pi0jax._kernels.threads.thread_count", lambda: 3)
    with open(tmp_path / "sparse", "wb") as file:
        file.truncate(8 * 40_000_000)
    p = np.memmap(tmp_path / "sparse", np.float64, "r", shape=shape)
    tracemalloc.start()
    fit = pi0jax.estimate(p, "storey", axis=axis)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert fit.n.sum() == p.size
    assert peak < p.nbytes / 3


def test_summaries_of_chunks_add_up(rng):
    p, method = mixture(rng, (3, 1000)), pi0jax.Storey(0.3)
    total = sum(pi0jax.summarize(chunk, method) for chunk in np.split(p, [1, 400], axis=1))
    assert_same(pi0jax.estimate_summary(total, method), pi0jax.estimate(p, method))
    with pytest.raises(ValueError, match="different methods"):
        total + pi0jax.summarize(p)
    with pytest.raises(ValueError, match="same method"):
        pi0jax.estimate_summary(total, pi0jax.Storey(0.4))


def test_summaries_are_matched_by_label(rng):
    p, groups = mixture(rng, 900), np.repeat(["a", "b", "c"], 300)
    total = pi0jax.summarize(p[:400], groups=groups[:400]) + pi0jax.summarize(
        p[400:], groups=groups[400:]
    )
    fit = pi0jax.estimate_summary(total)
    assert fit.labels == ("a", "b", "c")
    assert_same(fit, pi0jax.estimate_groups(p, groups))


def test_counts_beyond_32_bits():
    fit = pi0jax.estimate_counts(np.array([3 * 2**40 + 1, 2**40]), "storey")
    assert (fit.n, fit.pi0) == (2**42 + 1, pytest.approx(0.5))
