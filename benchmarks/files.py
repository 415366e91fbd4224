"""The command: start-up, a long table, one study in many files, and scales."""

import gzip
import json
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv, parquet
from scipy.special import ndtri

from benchmarks.harness import check, in_fresh_process, optional, p_values, table

GROUPS, PER_GROUP, GROUPS_AT_ONCE = 20_000, 2500, 400
CHROMOSOMES, VARIANTS = 22, 1_000_000

_COMMAND = """
import sys
from pi0jax._cli import main
sys.argv = ["pi0jax", *{arguments!r}]
try:
    main()
except SystemExit as stop:
    assert not stop.code"""
_READ = {
    "parquet": "from pyarrow import parquet; parquet.read_table({path!r}, columns=['gene', 'p'])",
    "tsv.gz": "from pyarrow import csv; csv.read_csv({path!r}, None, "
    "csv.ParseOptions(delimiter='\\t'), "
    "csv.ConvertOptions(include_columns=['gene', 'p']))",
}
_PANDAS = {
    "parquet": "pd.read_parquet({path!r}, columns=['gene', 'p'])",
    "tsv.gz": "pd.read_csv({path!r}, sep='\\t', usecols=['gene', 'p'])",
}
# The peer adds no local FDR, as its cost for that is quadratic.
_PEER_TOGETHER = {
    "estimate": """
import pandas as pd, py_qvalue
p = pd.concat([pd.read_csv(path, sep="\\t", usecols=["P"]).P for path in {paths!r}])
open({out!r}, "w").write(str(py_qvalue.pi0est(p.to_numpy())["pi0"]))""",
    "qvalues": """
import os, pandas as pd, py_qvalue
tables = [pd.read_csv(path, sep="\\t") for path in {paths!r}]
result, done = py_qvalue.qvalue(pd.concat([t.P for t in tables]).to_numpy(), lfdr_out=False), 0
for path, t in zip({paths!r}, tables):
    rows = slice(done, done := done + len(t))
    t = t.assign(q=result["qvalues"][rows])
    t.to_csv(os.path.join({out!r}, os.path.basename(path)), sep="\\t", index=False)""",
}


def command_statement(path):
    """Python code that runs the command on a long table."""
    return _COMMAND.format(arguments=["estimate", path, "--by", "gene", "-o", f"{path}.json"])


def _write(folder):
    schema = pa.schema({"gene": pa.string(), "variant": pa.int64(), "p": pa.float64()})
    with (
        parquet.ParquetWriter(folder / "long.parquet", schema) as columns,
        gzip.open(folder / "long.tsv.gz", "wb", 1) as raw,
        csv.CSVWriter(
            raw, schema, write_options=csv.WriteOptions(delimiter="\t", quoting_style="none")
        ) as text,
    ):
        for start in range(0, GROUPS, GROUPS_AT_ONCE):
            genes = pa.array([f"ENSG{g:011}" for g in range(start, start + GROUPS_AT_ONCE)])
            rows = np.arange(GROUPS_AT_ONCE * PER_GROUP)
            part = pa.table(
                [genes.take(rows // PER_GROUP), rows, p_values(len(rows), start).round(7)],
                schema=schema,
            )
            columns.write_table(part)
            text.write_table(part)


def _long_table():
    with tempfile.TemporaryDirectory() as folder:
        _write(Path(folder))
        for ending in _READ:
            path = f"{folder}/long.{ending}"
            ours, _, memory = in_fresh_process("", command_statement(path))
            records = json.loads(Path(path + ".json").read_text())
            check(
                [len(records), np.mean([record["pi0"] for record in records])], [GROUPS, 0.85], 0.02
            )
            read, peer = in_fresh_process("", _READ[ending].format(path=path))[0], np.nan
            if optional("py_qvalue"):
                grouped = f"{_PANDAS[ending].format(path=path)}.groupby('gene').p"
                each = "lambda p: py_qvalue.pi0est(p.to_numpy())['pi0']"
                code = f"import pandas as pd, py_qvalue; {grouped}.apply({each})"
                peer = in_fresh_process("", code)[0]
            yield ending, ours, memory, peer / ours, ours / read


def _write_chromosomes(folder):
    options = csv.WriteOptions(delimiter="\t", quoting_style="none")
    position = np.arange(VARIANTS) * 100
    ids = pc.binary_join_element_wise("rs", pa.array(position).cast(pa.string()), "")
    for number in range(1, CHROMOSOMES + 1):
        p = p_values(VARIANTS, number)
        z = -ndtri(p / 2) * np.resize([1, -1], VARIANTS)
        columns = {"CHR": np.full(VARIANTS, number), "BP": position, "SNP": ids, "Z": z.round(5)}
        columns |= {"P": p.astype(np.float32), "LOG10P": -np.log10(p).round(6)}
        csv.write_csv(pa.table(columns), path := f"{folder}/chr{number}.tsv", options)
        yield path


def _together():
    def ours(*arguments):
        code = _COMMAND.format(arguments=[*arguments, *paths, "--together"])
        seconds, _, memory = in_fresh_process("", code)
        return seconds, memory

    def peer(command, out):
        code = _PEER_TOGETHER[command].format(paths=paths, out=out)
        return in_fresh_process("", code)[0] if optional("py_qvalue") else np.nan

    def first_q(folder):
        options = csv.ParseOptions(delimiter="\t")
        return csv.read_csv(f"{folder}/chr1.tsv", parse_options=options)["q"].to_numpy()

    with tempfile.TemporaryDirectory() as folder:
        paths, out = list(_write_chromosomes(folder)), Path(folder, "pi0.json")
        theirs, times = peer("estimate", f"{folder}/peer"), {}
        # The first call on a machine also compiles, which would flatter the other scales.
        yield "estimate, P, first call", *ours("estimate", "-o", str(out)), np.nan, np.nan
        for column in ("P", "LOG10P", "Z"):
            times[column], memory = ours("estimate", "--column", column, "-o", str(out))
            check([json.loads(out.read_text())[0]["pi0"]], [0.85], 0.02)
            speed = theirs / times[column] if column == "P" else np.nan
            yield f"estimate, {column}", times[column], memory, speed, times[column] / times["P"]
        seconds, memory = ours("qvalues", "-o", f"{folder}/q")
        q, theirs = first_q(f"{folder}/q"), peer("qvalues", f"{folder}/q")
        check(q, first_q(f"{folder}/q"), 0.03)
        yield "qvalues, P", seconds, memory, theirs / seconds, np.nan


def run():
    header = ["", "seconds", "peak MB", "× pandas and py-qvalue", "time over Arrow's read"]
    table("50 million rows in 20,000 groups, imports included", header, _long_table())
    header = ["", "seconds", "peak MB", "× pandas and py-qvalue", "time over that for P"]
    table("--together on 22 files of a million rows, imports included", header, _together())
