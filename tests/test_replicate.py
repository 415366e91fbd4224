import json

import numpy as np
import pandas as pd
import pytest
from scipy.special import ndtr

import pi0jax
from pi0jax import plot
from tests.helpers import mixture, storey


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


@pytest.mark.parametrize("method", ["auto", "storey"])
@pytest.mark.parametrize("threshold", [0.05, 0.3])
def test_a_discovery_that_a_thresholded_study_lacks_failed(studies, method, threshold):
    second = studies["a"].where(np.arange(6000) < 600, studies["c"])  # π1 is 0.3
    result = pi0jax.replicate({"a": studies["a"], "b": second[second < threshold]}, method)
    assert result.pi1[0, 1] == pytest.approx(0.29, abs=0.04)
    assert result.n[0, 1] == result.discoveries[0] > result.unlisted[0, 1] > 900
    assert result.flags[0, 1] & pi0jax.Flag.TRUNCATED
    legend = plot.replication(result, ax=plot.new_axes()).get_legend()
    assert "TRUNCATED" in [text.get_text() for text in legend.get_texts()]


def test_lead_pairs_are_looked_up_among_all_pairs(run, tmp_path, rng):
    genes = np.arange(400)
    leads = pd.DataFrame({"phenotype_id": genes, "variant_id": [f"v{g % 3}" for g in genes]})
    leads = leads.assign(pval_nominal=1e-6, pval_beta=rng.random(400) ** np.where(genes % 2, 40, 1))
    pairs = pd.DataFrame({"gene_id": genes.repeat(3), "variant_id": ["v0", "v1", "v2"] * 400})
    pairs["pval_nominal"] = mixture(rng, 1200, 0.5)
    leads.to_csv(tmp_path / "leads", index=False)
    pairs.to_csv(tmp_path / "pairs", index=False)

    found = leads[pi0jax.qvalues(leads.pval_beta, "storey") <= 0.05].phenotype_id.to_numpy()
    expected = ("leads", "pairs", len(found), 1 - storey(pairs.pval_nominal[3 * found + found % 3]))

    def summary(records):
        (r,) = records
        return r["discovery"], r["replication"], r["n"], pytest.approx(r["pi1"])

    for name, table in {"leads": leads, "pairs": pairs}.items():
        names = ["g", "v", "other", "chosen"] if name == "leads" else ["g", "v", "looked"]
        table.to_csv(tmp_path / f"{name}.own", index=False, header=names)
    own = "leads.own -c chosen --lookup pairs.own --lookup-column looked --id g --id v"
    for arguments in ("pairs leads", "leads --lookup pairs", own):
        outcome = run("replicate", *arguments.split(), "-m", "storey", "-f", "json")
        assert summary(json.loads(outcome.out.replace(".own", ""))) == expected

    first = leads.set_index(["phenotype_id", "variant_id"]).pval_beta
    second = pairs.set_index(["gene_id", "variant_id"]).pval_nominal
    result = pi0jax.replicate({"leads": first}, "storey", lookup={"pairs": second})
    assert summary(result.to_records()) == expected
