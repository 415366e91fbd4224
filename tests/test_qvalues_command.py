import bz2
import gzip
import json
import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet
from scipy import stats

import pi0jax
from pi0jax._files import text
from tests.helpers import mixture, storey
from tests.test_files import LAYOUTS, estimates, workbook
from tests.test_round_trips import PACKERS
from tests.test_tools import TABLES, P, vcf


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_other_byte_stays_and_the_new_column_lines_up(run, tmp_path, layout):
    (tmp_path / "in").write_bytes(LAYOUTS[layout].encode())
    assert run("qvalues", "in", "--pi0", 1, "-o", "out").status == 0
    written = (tmp_path / "out").read_bytes().decode()
    before, after = (re.split(r"(\r|\n)", t) for t in (LAYOUTS[layout], written))
    assert all(b.startswith(a) for a, b in zip(before, after, strict=True))
    column = "2" if layout.startswith("bare") else "q"
    if layout != "bare list with commas":
        check = run("estimate", "out", "--column", column, "-m", "mean", "-f", "csv")
        p = (
            10 ** -np.array([2, 0.2, 0, 893.2, 0.7, 0.52])
            if layout == "minus log10"
            else [0.01, 0.6, 1, 0, 0.2, 0.3]
        )
        assert f",6,{pi0jax.estimate(pi0jax.qvalues(p, 1), 'mean').pi0:.12f}"[:-2] in check.out, (
            written
        )


def test_groups_in_place_and_compressed(run, tmp_path, rng, monkeypatch):
    monkeypatch.setattr(text, "CHUNK_BYTES", 2000)
    table = pd.DataFrame({"set": rng.choice(["007", "b"], 700), "q": "old", "p": mixture(rng, 700)})
    table.to_csv(tmp_path / "f.tsv.gz", sep="\t", index=False)
    assert run("qvalues", "f.tsv.gz", "--by", "set", "-o", "f.tsv.gz").status == 0
    result = pd.read_csv(gzip.open(tmp_path / "f.tsv.gz"), sep="\t")  # noqa: SIM115
    pd.testing.assert_frame_equal(result[["set", "q", "p"]], table)
    np.testing.assert_allclose(result.q_pi0jax, pi0jax.qvalues(table.p, groups=table.set))
    np.testing.assert_allclose(result.lfdr, pi0jax.local_fdr(table.p, groups=table.set))


def test_parquet_stays_parquet(run, tmp_path):
    table = pa.table({"id": [[1], [2], None], "a": [0.01, None, 0.5], "b": [0.2, 0.1, 0.3]})
    parquet.write_table(table, tmp_path / "f.parquet")
    assert "ends in .parquet" in run("qvalues", "f.parquet", "--wide", "-o", "out.csv").err
    assert run("qvalues", "f.parquet", "--wide", "--pi0", 1, "-o", "out.parquet").status == 0
    result = parquet.read_table(tmp_path / "out.parquet")
    assert result.column_names == ["id", "a", "b", "a_q", "a_lfdr", "b_q", "b_lfdr"]
    assert result.select([0, 1, 2]).equals(table)
    assert result["a_q"].to_pylist() == [0.02, None, 0.5]


def test_a_bad_cell_leaves_the_output_alone(run, tmp_path):
    (tmp_path / "f").write_text("p\n0.1\nwhoops\n0.2\n")
    (tmp_path / "out").write_text("old")
    assert run("qvalues", "f", "-o", "out").status == 1
    assert (tmp_path / "out").read_text() == "old"


@pytest.mark.parametrize("packer", PACKERS)
def test_in_place_keeps_the_compression(run, tmp_path, packer):
    pack, ending = PACKERS[packer]
    before = pack(b"p\n0.25\n0.5\n") + ending
    (tmp_path / "f.gz").write_bytes(before)
    assert run("qvalues", "f.gz", "--pi0", 1, "-o", "f.gz").status == 0
    after = (tmp_path / "f.gz").read_bytes()
    assert after.endswith(ending)
    assert after[:1] == before[:1]
    assert estimates(run, "f.gz", "--column", "q") == {"f.gz": (2, 1)}


def test_a_damaged_input_is_not_replaced(run, tmp_path):
    content = bz2.compress(b"p\n0.1\n") + b"??" + bz2.compress(b"0.2\n")[2:]
    (tmp_path / "f.bz2").write_bytes(content)
    assert run("qvalues", "f.bz2", "-o", "f.bz2").status == 1
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [content]


@pytest.mark.parametrize("codec", ["ZSTD", "NONE", "LZ4", {"id": "GZIP", "p": "ZSTD"}])
def test_parquet_keeps_its_codec(run, tmp_path, codec):
    def codecs():
        group = parquet.read_metadata(tmp_path / "f").row_group(0)
        return [group.column(i).compression for i in range(group.num_columns)]

    parquet.write_table(pa.table({"id": ["a"], "p": [0.1]}), tmp_path / "f", compression=codec)
    before = codecs()
    assert run("qvalues", "f", "--pi0", 1, "-o", "f").status == 0
    assert codecs() == before + before[1:] * 2


def test_rows_that_are_not_tests_stay_without_a_q_value(run, tmp_path):
    (tmp_path / "f").write_text(TABLES["PLINK 1.9"])
    assert run("qvalues", "f", "--pi0", 1, "-o", "f").status == 0
    result = pd.read_csv(tmp_path / "f", sep=" ")
    assert result.q.isna().tolist() == [False, True, True] * 60
    np.testing.assert_allclose(result.q.dropna(), stats.false_discovery_control(P))


def test_a_vcf_gains_fields_and_perseus_gains_types(run, tmp_path):
    (tmp_path / "v").write_text(vcf("a", "b"))
    (tmp_path / "p").write_text(TABLES["Perseus"])
    assert run("qvalues", "v", "p", "--wide", "--pi0", 1, "-o", "out").status == 0
    lines = [line.split("\t") for line in (tmp_path / "out/v").read_text().splitlines()]
    rows = [row for row in lines if row[0] == "1"]
    q = [dict(zip(row[8].split(":"), row[10].split(":"), strict=True))["Q"] for row in rows]
    np.testing.assert_allclose(np.array(q[:-1], float), stats.false_discovery_control(P))
    assert (q[-1], {len(row) for row in rows}) == (".", {11})
    assert lines[1][0].startswith("##FORMAT=<ID=Q,")
    assert (tmp_path / "out/p").read_text().splitlines()[1] == "#!{Type}T" + "\tN" * 5


def test_a_sheet_becomes_text_that_runs_no_formula(run, tmp_path):
    workbook(tmp_path / "f.xlsx", {"S": [["id", "fc", "p"], ["@a, b", -1e-5, 0.25]]})
    assert "new .csv" in run("qvalues", "f.xlsx", "-o", "f.xlsx").err
    lines = run("qvalues", "f.xlsx", "--pi0", 1).out.splitlines()
    assert lines[0] == "id,fc,p,q,lfdr"
    assert lines[1].startswith('"\'@a, b",-1e-05,0.25,0.25,')


def test_many_files_each_by_itself(run, tmp_path):
    for folder, p in {"a": "0.1\n0.4", "b": "0.2", "c": "0.1\noops"}.items():
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "f").write_text(f"p\n{p}\n")
    assert "name a folder" in run("qvalues", "a/f", "b/f").err
    assert run("qvalues", "c/f", "a/f", "b/f", "--pi0", 1, "-o", "out").status == 1
    written = {f.parent.name: pd.read_csv(f).q.tolist() for f in tmp_path.glob("out/*/f")}
    assert written == {"a": [0.2, 0.4], "b": [0.2]}
    assert "would overwrite the input" in run("qvalues", "a/f", "b/f", "out/a/f", "-o", "out").err


def test_each_data_set_has_its_pi0_and_cut_off_reported(run, tmp_path, rng):
    table = pd.DataFrame({"set": ["a"] * 500 + ["b"], "p": [*mixture(rng, 500), 0.9]})
    table.to_csv(tmp_path / "f", index=False)
    outcome = run(
        "qvalues", "f", "--by", "set", "-m", "storey", "--fdr", 0.1, "--summary", "s.json"
    )
    p = table.p[:500]
    found = p[storey(p) * stats.false_discovery_control(p) <= 0.1]
    assert (
        f"a: π0 = {storey(p):.4f} from 500 p-values; {len(found)} have q ≤ 0.1, "
        f"at the cut-off p ≤ {found.max()}\n"
    ) in outcome.err
    records = json.loads((tmp_path / "s.json").read_text())
    assert [(r["dataset"], r["cutoff"]) for r in records] == [("a", found.max()), ("b", None)]
