"""Which rows and files make up a study: --where, --together, --n-tests, and many files."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import pi0jax
from pi0jax._cli import gathering, streaming
from tests.helpers import mixture, storey
from tests.test_files import estimates, failure


@pytest.fixture
def table(rng):
    columns = {"chr": rng.choice(["1", "2", "X"], 600), "tissue": rng.choice(["a", "b c"], 600)}
    maf = np.where(rng.random(600) < 0.1, np.nan, rng.integers(1, 10, 600) / 100)
    return pd.DataFrame(columns | {"maf": maf, "Pr(>|t|)": mixture(rng, 600)})


def expected(rows):
    return len(rows), pytest.approx(storey(rows["Pr(>|t|)"]))


@pytest.mark.parametrize("name", ["f.csv", "f.parquet"])
@pytest.mark.parametrize(
    ("conditions", "query"),
    [
        (["maf >= 0.05"], "maf >= 0.05"),
        (["maf<.05", "chr != X"], "maf < 0.05 and chr != 'X'"),
        (["chr == 1.0", "tissue == 'b c'"], "chr == '1' and tissue == 'b c'"),
        (["maf != NA", "maf != 0.03"], "maf == maf and maf != 0.03"),
        (["Pr(>|t|) > 1e-2"], "`Pr(>|t|)` > 0.01"),
    ],
)
def test_where_keeps_the_rows_that_pandas_keeps(run, tmp_path, table, name, conditions, query):
    (table.to_csv if name == "f.csv" else table.to_parquet)(tmp_path / name, index=False)
    options = [word for condition in conditions for word in ("--where", condition)]
    assert estimates(run, name, *options) == {name: expected(table.query(query))}


@pytest.mark.parametrize(
    ("condition", "message"),
    [
        ("n = 1", "COLUMN OP VALUE"),
        ("n > __import__('os')", "needs a number"),
        ("g == a and n > 1", "repeat it"),
        ("g == A", "no row meets 'g == A'; 'g' holds 'a', 'b'"),
        ("g > 1", "line 2: 'a' in column 'g' is not a plain number"),
        ("n > 100", "line 3: '12,345'"),
    ],
)
def test_mistakes_in_where(run, tmp_path, condition, message):
    (tmp_path / "f").write_text("g\tn\tp\na\t900\t0.1\nb\t12,345\t0.2\n")
    assert message in failure(run, "f", "--where", condition)


def test_rows_that_are_left_out_are_not_checked(run, tmp_path):
    (tmp_path / "f").write_text("ok,p\nno,failed\nyes,0.6\nno,7\nyes,0.1\nyes,oops\n")
    assert "line 6: 'oops'" in failure(run, "f", "--where", "ok == yes")
    assert estimates(run, "f", "--where", "ok == yes", "--where", "p != oops") == {"f": (2, 1)}


def test_together_equals_one_file(run, tmp_path, table):
    parts = dict(list(table.groupby("chr")))
    parts["1"].to_csv(tmp_path / "1.csv.gz", index=False)
    parts["2"].iloc[:, ::-1].to_parquet(tmp_path / "2.parquet", index=False)
    logs = parts["X"].assign(LOG10P=-np.log10(parts["X"]["Pr(>|t|)"]))
    logs[["tissue", "LOG10P"]].to_csv(tmp_path / "X.tsv", sep="\t", index=False)
    (tmp_path / "Y.csv").write_text("tissue,p\n")
    files = ["1.csv.gz", "2.parquet", "X.tsv", "Y.csv", "--together"]
    assert estimates(run, *files) == {"1.csv.gz and 3 more": expected(table)}
    by_tissue = {tissue: expected(rows) for tissue, rows in table.groupby("tissue")}
    assert estimates(run, *files, "--by", "tissue") == by_tissue
    assert "absent: no such file" in failure(run, *files, "absent")
    assert "given twice" in failure(run, *files, "./X.tsv")

    assert run("qvalues", *files, "--by", "tissue", "--pi0", 1, "-o", "out").status == 0
    q = pi0jax.qvalues(table["Pr(>|t|)"], 1, groups=table.tissue)
    np.testing.assert_allclose(pd.read_csv(tmp_path / "out/1.csv.gz").q, q[table.chr == "1"])
    np.testing.assert_allclose(pd.read_parquet(tmp_path / "out/2.parquet").q, q[table.chr == "2"])
    np.testing.assert_allclose(pd.read_table(tmp_path / "out/X.tsv").q, q[table.chr == "X"])
    assert (tmp_path / "out/Y.csv").read_text().startswith("tissue,p,q,lfdr")


def test_together_matches_columns_by_name(run, tmp_path):
    for name, content in {"1": "a,b\n0.1,0.9\n", "2": "b,a\n0.9,0.1\n", "3": "a,c\n0,0\n"}.items():
        (tmp_path / name).write_text(content)
    assert estimates(run, 1, 2, "--wide", "--together") == {"a": (2, 0), "b": (2, 1)}
    assert "3: it has the columns 'a', 'c'" in failure(run, 1, 3, "--wide", "--together")


def test_a_parquet_folder_with_partitions(run, tmp_path, table):
    table.to_parquet(tmp_path / "d", partition_cols=["tissue"], index=False)
    (tmp_path / "d/_SUCCESS").touch()
    assert estimates(run, "d", "--together") == {"d": expected(table)}
    by_tissue = {tissue: expected(rows) for tissue, rows in table.groupby("tissue")}
    assert estimates(run, "d", "--by", "tissue") == by_tissue
    assert "each row twice" in run("qvalues", "d", "-o", "d/q").err
    assert run("qvalues", "d", "--together", "--pi0", 1, "-o", "out").status == 0
    result = pd.read_parquet(tmp_path / "out")
    assert len(result) == len(table)
    np.testing.assert_allclose(result.q, pi0jax.qvalues(result["Pr(>|t|)"], 1))
    (tmp_path / "d/cut.parquet").write_bytes(b"")
    assert "cut.parquet" in failure(run, "d")


def test_n_tests(run, tmp_path, rng):
    p = np.concatenate([rng.random(30_000), rng.random(10_000) * 1e-6])
    np.savetxt(tmp_path / "f", kept := p[p < 0.05])
    (record,) = json.loads(run("estimate", "f", "--n-tests", len(p), "-f", "json").out)
    assert (record["n"], record["pi0"]) == (len(kept), pytest.approx(storey(p, 0.05), abs=1e-3))
    assert run("qvalues", "f", "--n-tests", len(p), "--pi0", 1, "-o", "out").status == 0
    q = np.loadtxt(tmp_path / "out", delimiter=",")[:, 1]
    np.testing.assert_allclose(q[q < 0.05], pi0jax.qvalues(p, 1)[p < 0.05][q < 0.05])
    assert "--n-tests is 10, but" in run("estimate", "f", "--n-tests", 10).err
    assert "needs all the p-values" in failure(run, "f", "--n-tests", len(p))


def test_groups_in_many_blocks_and_parts(run, tmp_path, rng, monkeypatch):
    monkeypatch.setattr(gathering, "GROUPS_PER_BLOCK", 4)
    monkeypatch.setattr(streaming, "_VALUES_PER_SUMMARY", 500)
    monkeypatch.setattr("pi0jax._files.text.CHUNK_BYTES", 2**15)
    table = pd.DataFrame({"g": rng.integers(0, 11, 6000), "a": mixture(rng, 6000), "b": 0.25})
    table.to_csv(tmp_path / "f", index=False)
    found = estimates(run, "f", "--by", "g", "--wide")
    assert list(found.items()) == [
        (f"{column}/{group}", (len(rows), pytest.approx(storey(rows[column]))))
        for column in "ab"
        for group, rows in table.groupby("g", sort=False)
    ]
    assert run("qvalues", "f", "--by", "g", "-c", "a", "-m", "storey", "-o", "f").status == 0
    q = table.groupby("g").a.transform(lambda p: storey(p) * stats.false_discovery_control(p))
    np.testing.assert_allclose(pd.read_csv(tmp_path / "f").q, q)


def test_remarks_on_many_files_are_summarised_and_errors_come_last(run, tmp_path):
    for i in range(40):
        (tmp_path / f"f{i}").write_text("p\n0.1\n" if i % 20 != 3 else f"p\n0.1\n{i}\n")
    outcome = run("estimate", *(f"f{i}" for i in range(40)), "-m", "storey", "-f", "json")
    assert (outcome.status, len(json.loads(outcome.out))) == (1, 38)
    first, *_, one, other, total = lines = outcome.err.splitlines()
    assert len(lines) < 8
    assert first == "pi0jax: 40 files (f0, …): using column 'p'"
    assert "error: f3: line 3" in one
    assert "error: f23: line 3" in other
    assert total == "pi0jax: error: 2 of 40 files could not be read"


def test_the_report_lists_the_files_that_failed(run, tmp_path):
    (tmp_path / "good").write_text("p\nNA\n")
    (tmp_path / "bad").write_text("p\n0.1\n<b>\n")
    assert run("report", "good", "bad", "-m", "storey").status == 1
    assert "<li>bad: line 3: &#x27;&lt;b&gt;&#x27;" in (tmp_path / "report.html").read_text("utf-8")
