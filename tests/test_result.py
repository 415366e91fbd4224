import pickle

import jax
import numpy as np

import pi0jax
from tests.helpers import assert_same, mixture


def test_the_repr_is_a_short_table_with_advice(rng):
    text = repr(pi0jax.estimate({f"set{i}": mixture(rng, 10 * i) for i in range(500)}, "storey"))
    assert text.startswith("Estimate by storey: 500 data sets, 95% intervals")
    assert "set499" in text
    assert "EMPTY: no p-values" in text
    assert len(text.splitlines()) < 20


def test_the_repr_works_while_tracing():
    seen = []
    jax.jit(lambda x: seen.append(repr(pi0jax.estimate(x, "storey"))))(np.ones(3))
    assert seen[0].startswith("Estimate(storey")


def test_to_pandas_keeps_labels_and_batch_positions(rng):
    table = pi0jax.estimate({"b": [0.9], "a": []}, "storey").to_pandas()
    assert list(table.columns) == ["n", "pi0", "lower", "upper", "flags"]
    assert table["flags"].to_dict() == {"b": "FEW_VALUES", "a": "EMPTY"}
    fit = pi0jax.estimate(mixture(rng, (2, 3, 200)), "storey")
    assert fit.to_pandas().loc[(1, 2), "pi0"] == fit.pi0[1, 2]
    assert len(pi0jax.estimate([0.5]).to_pandas()) == 1


def test_results_can_be_pickled(rng):
    fit = pi0jax.estimate({"a": mixture(rng, 200)})
    copy = pickle.loads(pickle.dumps(fit))
    assert_same(copy, fit)
    assert copy.labels == ("a",)
    assert np.size(copy.pi0) == 1
