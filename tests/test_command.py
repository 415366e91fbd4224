import csv
import io
import json
import os
import subprocess
import sys

import numpy as np
import pytest

import pi0jax
from tests.helpers import GOLUB, ROOT


def process(*arguments, **options):
    return subprocess.Popen(
        [sys.executable, "-m", "pi0jax", *map(str, arguments)],
        cwd=ROOT,
        **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options,
    )


def test_the_three_formats_agree_with_the_library(run):
    fit = pi0jax.estimate(np.loadtxt(GOLUB, skiprows=1), "celisse_robin")
    command = ("estimate", GOLUB, "--method", "celisse_robin")
    expected = {"n": 3051, "pi0": fit.pi0, "lower": None, "upper": None, "flags": []}
    assert json.loads(run(*command, "--format", "json").out) == [
        {"dataset": str(GOLUB), **expected}
    ]
    (row,) = csv.DictReader(io.StringIO(run(*command, "--format", "csv").out))
    assert float(row["pi0"]) == fit.pi0
    outcome = run(*command)
    assert f"{fit.pi0:.4f}" in outcome.out
    assert "using column 'p'" in outcome.err


def test_one_bad_file_does_not_stop_the_others(run):
    outcome = run("estimate", "absent.csv", GOLUB, ".", "--format", "json")
    assert outcome.status == 1
    assert "absent.csv: no such file" in outcome.err
    assert [record["n"] for record in json.loads(outcome.out)] == [3051]


def test_labels_cannot_become_formulas_or_terminal_codes(run, tmp_path):
    (tmp_path / "f").write_text("g,p\n=1+1,0.1\n-3,0.1\n\x1b[2J,0.1\n")
    assert run("estimate", "f", "--by", "g", "-o", "out.csv").status == 0
    rows = list(csv.DictReader(io.StringIO((tmp_path / "out.csv").read_text())))
    assert [row["dataset"] for row in rows[:2]] == ["'=1+1", "-3"]
    assert "\x1b" not in run("estimate", "f", "--by", "g").out


def test_invalid_groups_can_be_flagged(run, tmp_path):
    (tmp_path / "f").write_text("g,p\na,0.1\nb,7\n")
    outcome = run("estimate", "f", "--by", "g", "--on-invalid", "flag", "-f", "json")
    assert [record["flags"] for record in json.loads(outcome.out)] == [["FEW_VALUES"], ["INVALID"]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--method", "story"], "did you mean 'storey'"),
        (["--column", "pval"], "no column 'pval'"),
        (["--level", "95"], "between 0 and 1"),
        (["--format", "xml"], "xml"),
        (["-o", "f.csv"], "would overwrite the input"),
        (["-o", "absent/out.csv"], "does not exist"),
    ],
)
def test_mistakes_are_explained_and_harm_nothing(run, tmp_path, options, message):
    (tmp_path / "f.csv").write_text("p\n0.1\n")
    outcome = run("estimate", "f.csv", *options)
    assert outcome.status != 0
    assert message in outcome.err
    assert [path.read_text() for path in tmp_path.iterdir()] == ["p\n0.1\n"]


def test_a_failed_write_keeps_the_old_output(run, tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    (tmp_path / "out").write_text("old")
    monkeypatch.setattr(os, "fsync", full)
    outcome = run("estimate", GOLUB, "-o", "out")
    assert outcome.status == 1
    assert "out: no space left" in outcome.err
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_standard_input_and_a_closed_pipe():
    child = process("estimate", "-", "-m", "storey", stdin=subprocess.PIPE)
    child.stdout.close()
    child.stdin.write(GOLUB.read_bytes())
    child.stdin.close()
    assert child.stderr.read().decode().splitlines() == ["pi0jax: -: using column 'p'"]
    assert child.wait() == 1  # the results went nowhere


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_a_full_standard_output():
    with open("/dev/full", "wb") as full:
        child = process("estimate", GOLUB, "-m", "storey", stdout=full)
        assert child.stderr.read().decode().endswith("error: no space left on device\n")
    assert child.wait() == 1


def test_help_does_not_import_jax():
    code = "import sys, pi0jax._cli; assert not {'jax', 'numpy', 'pyarrow'} & set(sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], cwd=ROOT).returncode == 0
