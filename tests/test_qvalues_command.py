import gzip
import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet

import pi0jax
from pi0jax._files import text
from tests.helpers import mixture
from tests.test_files import LAYOUTS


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
