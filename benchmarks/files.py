"""The command: start-up, and a long table of 50 million rows in 20,000 groups."""

import gzip
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import csv, parquet

from benchmarks.harness import ROOT, best, check, in_fresh_process, optional, p_values, table

GROUPS, PER_GROUP, GROUPS_AT_ONCE = 20_000, 2500, 400

_COMMAND = """
import contextlib, sys
from pi0jax._cli import main
sys.argv = ["pi0jax", "estimate", {path!r}, "--by", "gene", "-o", {path!r} + ".json"]
with contextlib.suppress(SystemExit):
    main()"""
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


def command_statement(path):
    """Python code that runs the command on a long table."""
    return _COMMAND.format(path=path)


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


def _start_up():
    for name, arguments in {
        "import jax": ["-c", "import jax"],
        "pi0jax --help": ["-m", "pi0jax", "--help"],
        "pi0jax estimate, 3051 rows": ["-m", "pi0jax", "estimate", "examples/golub_welch.csv.gz"],
    }.items():
        command = [sys.executable, *arguments]
        yield (
            name,
            best(lambda c=command: subprocess.run(c, cwd=ROOT, check=True, capture_output=True), 4),
        )


def run():
    table("Start-up", ["", "seconds"], _start_up())
    header = ["", "seconds", "peak MB", "× pandas and py-qvalue", "time over Arrow's read"]
    table("50 million rows in 20,000 groups, imports included", header, _long_table())
