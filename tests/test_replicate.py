import json

import numpy as np
import pandas as pd
import pytest
from scipy.special import ndtr

import pi0jax


@pytest.fixture
def studies(rng):
    """b has half of a's effects, in another order and with some tests lacking; c has none."""
    ids = [f"g{i}" for i in range(6000)]

    def study(effects):
        return pd.Series(
            2 * ndtr(-np.abs(rng.normal(size=6000) + 5 * (np.arange(6000) < effects))), ids
        )

    return {"a": study(2000), "b": study(1000).sample(5000, random_state=0), "c": study(0)}


def test_each_cell_is_one_minus_pi0_of_the_looked_up_values(studies):
    result = pi0jax.replicate(studies, "storey")
    found = studies["a"].index[pi0jax.qvalues(studies["a"], "storey") <= 0.05]
    fit = pi0jax.estimate(studies["b"].reindex(found), "storey")
    row = result.to_pandas().iloc[0]
    assert (row.discovery, row.replication, row.discoveries, row.n) == ("a", "b", len(found), fit.n)
    assert (row.pi1, row.lower, row.upper) == (1 - fit.pi0, 1 - fit.upper, 1 - fit.lower)


def test_the_default_never_fails(studies):
    result = pi0jax.replicate(pd.DataFrame(studies))
    np.testing.assert_allclose(result.pi1[:2], [[np.nan, 0.48, 0], [0.95, np.nan, 0]], atol=0.06)
    assert result.discoveries[2] == 0
    assert result.flags[2, 0] == pi0jax.Flag.EMPTY


def test_a_repeated_id_is_refused():
    with pytest.raises(ValueError, match="study 'b' has the id 'x' more than once"):
        pi0jax.replicate({"a": {"x": 0.1}, "b": (["x", "x"], [0.1, 0.2])})


def test_files_groups_and_columns_give_the_same_matrix(run, tmp_path, studies):
    for name, p in studies.items():
        p.rename("pvalue").to_csv(tmp_path / name)
    pd.DataFrame(studies).rename_axis("gene").to_csv(tmp_path / "wide")
    pd.concat(studies, names=["study", "test"]).rename("p").to_csv(tmp_path / "long")
    expected = pi0jax.replicate(studies).to_pandas()
    for arguments in (
        ["a", "b", "c"],
        ["wide", "--wide"],
        ["long", "--by", "study", "--id", "test"],
    ):
        records = json.loads(run("replicate", *arguments, "-f", "json").out)
        assert [(r["discovery"], r["n"]) for r in records] == list(
            zip(expected.discovery, expected.n, strict=True)
        )
        np.testing.assert_allclose(np.array([r["pi1"] for r in records], float), expected.pi1)
