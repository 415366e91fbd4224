"""Files as programs write them and as people save them again."""

import bz2
import gzip
import json
import lzma

import numpy as np
import openpyxl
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
    "blanks and decimal commas": table("gene pvalue", "g{i} {p}", COMMAS),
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
    "short rows": table("term\tsize\tp\tgenes\tnote", "t{i}\t9\t{p}").replace(
        "0.6\n", "0.6\tA,B\tx\n"
    ),
    "short row without its p": table("gene\tp", "g{i}\t{p}").replace("\tNA", ""),
    "lists in cells": table('"text","genes","p-value"', '"made by {i}","1|2|{i}|4","{p}"'),
    "many lines of metadata": "##contig=<ID=1>\n" * 3000 + CLEAN,
    "a test called total": CLEAN.replace("g6", "Total"),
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
        (b"g,p,x\na,0.1,u\nb,0.2", "line 3 is incomplete"),
        (b"g,p\na,0.1\nb,", "cut short"),
        (b'g,p\n"a","0.1"\n"b","0.2', "cut short"),
        (b"g p x\na 0.1 u\nb 0.2\nc 0.3 v\nd 0.3 v\n", "not clear which are left out"),
        (b"g\tp\na\t0.1\nb,0.2\nc\t0.3\nd\t0.3\n", "line 3 has 1 cell,"),
        (b"g,z\na,2.5\nb,-1\nTotal,1.5\n\n", "the last row is the total"),
        (b'p,g\n0.1,a\n0.2,b\n0.3,"c\n', "line 4 has a quotation mark"),
        (b"g,p\na,0.1\ng,p\nb,0.1\n", "a second header"),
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


def failure(run, *arguments):
    outcome = run("estimate", *arguments, "--method", "storey")
    assert (outcome.status, outcome.out) == (1, ""), outcome.err
    return outcome.err


@pytest.mark.parametrize("separator", ["\t", ","])
@pytest.mark.parametrize("distance", [1, 5, 2000])
@pytest.mark.parametrize("columns", [("text", "p"), ("p", "text"), ("id", "text", "p", "id")])
def test_stray_quotes_swallow_no_rows(run, tmp_path, separator, distance, columns):
    rows = [{"id": f"g{i}", "text": "x", "p": str(i % 4 / 4)} for i in range(2400)]
    rows[7]["text"], rows[7 + distance]["text"] = '"5 prime', 'end"'
    lines = [columns, *([row[name] for name in columns] for row in rows)]
    (tmp_path / "f").write_text("".join(separator.join(line) + "\n" for line in lines))
    if separator == "\t":
        assert estimates(run, "f") == {"f": (2400, 1)}
    else:
        assert "line 9 has a quotation mark" in failure(run, "f")


def test_the_limit_on_a_line_is_the_stated_one(run, tmp_path, monkeypatch):
    (tmp_path / "f").write_text(f'g,p\n"{"1" * 300_000}x",0.1\n\n# note\nb,0.2\n')
    assert estimates(run, "f") == {"f": (2, 0)}
    monkeypatch.setattr(text, "LONGEST_LINE", 2**17)
    monkeypatch.setattr(text, "CHUNK_BYTES", 2**12)
    assert "a line is longer than" in failure(run, "f")


def test_values_a_rounding_error_above_one_count_as_one(run, tmp_path):
    (tmp_path / "f").write_text("p,log10p\n1.000000001,-1e-12\n0.1,1\n0.2,1\n0.3,1\n")
    assert estimates(run, "f") == estimates(run, "f", "-c", "log10p") == {"f": (4, 0.5)}
    (tmp_path / "f").write_text("p\n1.00000001\n")
    assert "outside [0, 1]" in failure(run, "f")


def test_the_advice_for_a_bound_keeps_its_rows(run, tmp_path):
    (tmp_path / "f").write_text("g,p\na,< 0.001\nb,0.7\n")
    assert "Keep such rows" in (message := failure(run, "f"))
    assert "remove the '<'" in message


def test_groups_that_look_alike_are_named(run, tmp_path):
    (tmp_path / "f").write_text(
        "g,p\nLiver,0.1\nliver,0.2\né,0.1\ne\u0301,0.1\nlung,0.1\n", "utf-8"
    )
    outcome = run("estimate", "f", "--by", "g", "-m", "storey")
    assert "apart: 'Liver' and 'liver'; '\\xe9' and 'e\\u0301'\n" in outcome.err


def workbook(path, sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)


def test_workbooks(run, tmp_path):
    rows = [[None, "Table S1"], [], [None, "gene", "P value"]]
    rows += [[None, "a\nb", 0.01], [None, 7, "0.6"], [None, "c", "#N/A"], [None, "d", 0.2]]
    workbook(tmp_path / "one.xlsx", {"Notes": [["About"], ["Version", 2]], "S1": rows, "Empty": []})
    assert estimates(run, "one.xlsx") == {"one.xlsx": (3, pytest.approx(2 / 3))}
    assert list(estimates(run, "one.xlsx", "--by", "gene")) == ["a b", "7", "c", "d"]

    workbook(tmp_path / "two.xlsx", {"Liver": rows, "Lung": [*rows, [None, "e", "#DIV/0!"]]})
    assert "one of the sheets 'Liver', 'Lung' with --sheet" in failure(run, "two.xlsx")
    assert estimates(run, "two.xlsx", "--sheet", "liver")["two.xlsx"][0] == 3
    assert "row 8: '#DIV/0!'" in failure(run, "two.xlsx", "--sheet", "2")
    assert "no sheet 'Skin'" in failure(run, "two.xlsx", "--sheet", "Skin")

    (tmp_path / "cut.xlsx").write_bytes((tmp_path / "one.xlsx").read_bytes()[:-40])
    assert "damaged or cut short" in failure(run, "cut.xlsx")
