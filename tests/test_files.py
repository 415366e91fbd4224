"""Files as programs write them and as people save them again."""

import bz2
import gzip
import json
import lzma

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet

from pi0jax._files import text

P = ["0.01", "0.6", "NA", "1", "7e-894", "0.2", "0.3"]  # n = 6, Storey = 2/3


def table(header, row, p=P):
    return "\n".join([header, *(row.format(i=i, p=value) for i, value in enumerate(p))]) + "\n"


CLEAN = table("gene,stat,pvalue,padj", "g{i},1.5,{p},0.9")
COMMAS = [value.replace(".", ",") for value in P]
LOGS = ["2", "0.2", "NA", "0", "893.2", "0.7", "0.52"]

LAYOUTS = {
    "clean": CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "doubled cr": CLEAN.replace("\n", "\r\r\n"),
    "no last break": CLEAN.rstrip(),
    "byte-order mark": "\ufeff" + table("p,gene", "{p},g{i}"),
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "spaces after commas": CLEAN.replace(",", ", "),
    "decimal commas": table('"id";"text";"p.value"', '"g{i}";"a, b; c";{p}', COMMAS),
    "quoted decimal commas": table("id,P-Value", 'g{i},"{p}"', COMMAS),
    "title": "My p-values, January 2027\n\n" + CLEAN,
    "padded title": "P values,,,\nExported,2027,,\n,,,\n" + CLEAN,
    "comments": "##source=x\n# p\n" + CLEAN + "# end\n",
    "blank rows": CLEAN.replace("\ng3", "\n\n,,,\n  \ng3") + "\n\n",
    "line break in a cell": table("gene,p", '"g\n{i}",{p}'),
    "stray quote": table("gene\tp", 'g{i} 5"\t{p}'),
    "trailing separator": table("gene,p", "g{i},{p},"),
    "trailing separator and row names": table(",t,p", "g{i},3,{p},"),
    "row names": table('"t"\t"P.Value"\t"adj.P.Val"', '"g{i}"\t3\t{p}\t1'),
    "unnamed row names": table("\tPValue\tFDR", "g{i}\t{p}\t1"),
    "aligned": table(" CHR    SNP       P     OR ", "   1  rs{i} {p:>9}   1.5 "),
    "hash header": table("#CHROM\tID\tP\tERRCODE", "1\trs{i}\t{p}\t."),
    "minus log10": table("ID CHISQ LOG10P EXTRA", "rs{i} 3 {p} NA", LOGS),
    "qualified name": table("SNP,P_BOLT_LMM,FDR_p", "rs{i},{p},1"),
    "bare list": "\n".join(P),
    "bare list with commas": "\n".join(COMMAS),
    "one column": table("values", "{p}"),
    "one column with commas": table("p", "{p}", COMMAS),
    **{
        f"missing as {m!r}": CLEAN.replace("NA", m)
        for m in ["", "nan", "#N/A", ".", " n/a", "NULL"]
    },
}


def estimates(run, *arguments):
    outcome = run("estimate", *arguments, "--method", "storey", "--format", "json")
    assert outcome.status == 0, outcome.err
    return {r["dataset"]: (r["n"], r["pi0"]) for r in json.loads(outcome.out)}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_result(run, tmp_path, layout):
    (tmp_path / "f").write_bytes(LAYOUTS[layout].encode())
    assert estimates(run, "f") == {"f": (6, pytest.approx(2 / 3))}


@pytest.mark.parametrize(
    "layout", ["clean", "crlf", "line break in a cell", "aligned", "blank rows"]
)
def test_chunk_boundaries_change_nothing(run, tmp_path, monkeypatch, layout):
    header, body = LAYOUTS[layout].split("\n", 1)
    (tmp_path / "f").write_bytes((header + "\n" + body * 50).encode())
    monkeypatch.setattr(text, "CHUNK_BYTES", 101)
    assert estimates(run, "f") == {"f": (300, pytest.approx(2 / 3))}


@pytest.mark.parametrize("compress", [gzip.compress, bz2.compress, lzma.compress])
def test_compressed_files_in_several_members(run, tmp_path, compress):
    (tmp_path / "f").write_bytes(compress(CLEAN[:50].encode()) + compress(CLEAN[50:].encode()))
    assert estimates(run, "f") == {"f": (6, pytest.approx(2 / 3))}


def test_parquet_and_npy(run, tmp_path):
    p = [0.1, None, 0.7, 0.2, 0.3]
    columns = {"gene": ["a", "a", None, "b", "b"], "pval": pa.array(p, pa.float32())}
    parquet.write_table(pa.table(columns), tmp_path / "f.parquet", row_group_size=2)
    np.save(tmp_path / "v.npy", np.array(p, float))
    np.save(tmp_path / "m.npy", np.array([p, p], ">f4").T)
    assert set(estimates(run, "f.parquet", "v.npy").values()) == {(4, 0.5)}
    assert estimates(run, "f.parquet", "--by", "gene") == {"a": (1, 0), "": (1, 1), "b": (2, 0)}
    assert estimates(run, "m.npy", "--wide") == {"1": (4, 0.5), "2": (4, 0.5)}


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_groups_keep_their_text_and_their_order(run, tmp_path, encoding):
    rows = "set,k,p\nNA,x,0.1\né,x,0.9\n,,\n007,x,0.2\nè,y,0.3\nNA,y,0.1\n7,y,NA\n"
    (tmp_path / "f").write_bytes(rows.encode(encoding))
    found = estimates(run, "f", "--by", "SET")
    acute, grave = ("é", "è") if encoding == "utf-8" else ("\\xe9", "\\xe8")
    assert list(found) == ["NA", acute, "007", grave, "7"]
    assert found["NA"] == (2, 0)
    assert estimates(run, "f", "--by", "set", "--by", "k")["NA/y"] == (1, 0)


@pytest.mark.parametrize(
    ("header", "row", "names"),
    [
        ("gene\tA\tB", "g{i}\t{p}\t0.1", ["A", "B"]),
        ("A\tB", "g{i}\t{p}\t0.1", ["A", "B"]),
        ("entrez,A,B", "10{i},{p},0.1", ["A", "B"]),
        ("gene,6,12", "g{i},{p},0.1", ["6", "12"]),
        (",0,1", "{i},{p},0.1", ["0", "1"]),
        ("Contrasts;;\ngene;A;B", "g{i};{p};0,1", ["A", "B"]),
    ],
)
def test_wide_tables(run, tmp_path, header, row, names):
    (tmp_path / "f").write_text(table(header, row))
    assert estimates(run, "f", "--wide") == {names[0]: (6, pytest.approx(2 / 3)), names[1]: (7, 0)}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "the file is empty"),
        (b"gene,p\n", "no rows"),
        (b"p\n0.1\n\n<0.001\n", "line 4: '<0.001' in column 'p' is neither"),
        (b"0.O5\n0.1\n0.2\n", "line 1: '0.O5'"),
        (b'g,p\n"a\nb",0.1\nc,oops\nd,0.2\n', "line 4: 'oops'"),
        (b"g,p\na,0.1\nb,3.5\n", "line 3: '3.5' in column 'p' is outside [0, 1]"),
        (b"g,p\na,0.1\nb,-1e-300\n", "line 3: '-1e-300'"),
        (b"g,log10p\na,-3\n", "wrong sign"),
        (b"g,p,x\na,0.1,1\nb,0.2\nc,0.3,1\nd,0.3,1\n", "line 3 has 2 cells"),
        (b'p,g\n0.1,a\n0.1,a\n0.1,a\n0.2,"b\n0.3,c\n', "line 5 has a quotation mark"),
        (
            b"g,p_wald,p_lrt\na,0.1,0.2\n",
            "several columns could hold the p-values: 'p_wald', 'p_lrt'",
        ),
        (b"my gene p\na 0.1\nb 0.2\n", "the header on line 1 has 3 names, but the rows have 2"),
        (b"g,padj\na,0.1\n", "only adjusted"),
        (b"g,x\na,0.1\n", "no column is named like p-values: 'g', 'x'"),
        (CLEAN.encode("utf-16"), "UTF-16"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-12], "damaged or cut short"),
        (b"PAR1\x15 and no more", "damaged or cut short"),
    ],
)
def test_a_bad_file_is_explained(run, tmp_path, content, message):
    (tmp_path / "bad.csv").write_bytes(content)
    outcome = run("estimate", "bad.csv")
    assert (outcome.status, outcome.out) == (1, "")
    assert "error: bad.csv: " in outcome.err
    assert message in outcome.err


def test_a_late_fraction_after_many_whole_numbers(run, tmp_path):
    (tmp_path / "f").write_text("p\n" + "0\n" * 40_000 + "0.6\n")
    assert estimates(run, "f") == {"f": (40_001, pytest.approx(2 / 40_001))}
