"""--covariate, --weights and --null give what the library gives."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import erfc

import pi0jax


@pytest.fixture
def genes(rng, run):
    depth, kind = rng.lognormal(3, 2, 3000), rng.choice(["coding", "other", "NA"], 3000)
    z = 1.3 * (rng.normal(size=3000) + 3.5 * (rng.random(3000) < 0.2 * (depth > 20)))
    table = pd.DataFrame({"baseMean": depth, "kind": kind, "half": np.arange(3000) % 2, "stat": z})
    table["pvalue"] = erfc(abs(z / 1.3) / 2**0.5)
    table.loc[5, "baseMean"] = table.loc[9, "pvalue"] = np.nan
    table.to_csv("genes.csv", index=False)
    return pd.read_csv("genes.csv")


def test_a_covariate_is_suggested_used_and_adds_pi0(run, genes):
    assert "--covariate baseMean may find more" in run("qvalues", "genes.csv").err
    assert "may find more" not in run("estimate", "genes.csv").err
    outcome = run("qvalues", "genes.csv", "--covariate", "baseMean", "--by", "half", "-o", "q.csv")
    assert (outcome.status, "may find" in outcome.err, "cut-off" in outcome.err) == (
        0,
        False,
        False,
    )
    added = pd.read_csv("q.csv")
    for name, verb in {
        "q": pi0jax.qvalues,
        "lfdr": pi0jax.local_fdr,
        "pi0": pi0jax.local_pi0,
    }.items():
        expected = verb(genes.pvalue, covariates=genes.baseMean, groups=genes.half)
        assert_allclose(added[name], expected, 1e-9)


@pytest.mark.slow
def test_categories_signs_and_a_null_combine(run, genes):
    options = "-c stat --scale z --null empirical --covariate kind --covariate baseMean -o q.csv"
    assert "under the null N(" in run("qvalues", "genes.csv", *options.split()).err
    covariates = genes[["kind", "baseMean"]]
    expected = pi0jax.qvalues(genes.stat, scale="z", null="empirical", covariates=covariates)
    assert_allclose(pd.read_csv("q.csv").q, expected, 1e-6)


def test_a_dependent_covariate_is_named(run, genes):
    outcome = run("qvalues", "genes.csv", "--covariate", "stat", "-o", "q.csv")
    assert "genes.csv: the covariate 'stat' was not used" in outcome.err
    assert_allclose(pd.read_csv("q.csv").q, pi0jax.qvalues(genes.pvalue), 1e-9)


def test_weights(run, genes):
    assert (
        run("qvalues", "genes.csv", "--weights", "half", "-m", "storey", "-o", "q.csv").status == 0
    )
    added = pd.read_csv("q.csv")
    assert_allclose(added.q, pi0jax.qvalues(genes.pvalue, "storey", weights=genes.half), 1e-9)
    assert_allclose(added.pi0[0], pi0jax.estimate(genes.pvalue, "storey").pi0)


def test_estimates_and_reports_give_the_null(run, genes, tmp_path):
    read = ("genes.csv", "-c", "stat", "--scale", "z", "--by", "half")
    for text, null in {"empirical": "empirical", "0.1,1.3": pi0jax.NormalNull(0.1, 1.3)}.items():
        found = pd.DataFrame(json.loads(run("estimate", *read, "--null", text, "-f", "json").out))
        fit = pi0jax.estimate(genes.stat, scale="z", groups=genes.half, null=null)
        assert_allclose(found[["pi0", "null_mean", "null_sd"]].T, [fit.pi0, *fit.null[:2]])
    assert run("report", *read, "--null", "empirical").status == 0
    page = (tmp_path / "report.html").read_text("utf-8")
    assert ("<th>null_sd</th>" in page, page.count("QQ plot")) == (True, 2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--covariate depth", "depth"),
        ("--weights kind", "in column 'kind' is neither a number"),
        ("--weights stat", "cannot be a weight"),
        ("--weights baseMean", "wherever there is a p-value"),
        ("--weights half --covariate kind", "only one of"),
        ("--null 1.05", "MEAN,SD"),
        ("--null 0.5,1", "needs signed values"),
        ("--null empirical --n-tests 9000", "needs all the tests"),
    ],
)
def test_mistakes_are_named(run, genes, options, message):
    outcome = run("qvalues", "genes.csv", *options.split())
    assert (outcome.status, outcome.out) == (1, "")
    assert message in outcome.err
