import csv
import gzip
import io
import json
import os
import signal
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


@pytest.mark.skipif(not os.path.exists("/dev/fd"), reason="needs /dev/fd")
def test_a_name_for_an_open_file_adds_to_it(run, tmp_path):
    (tmp_path / "log").write_text("earlier\n")
    with open(tmp_path / "log", "a") as log:
        (tmp_path / "stdout").symlink_to(f"/dev/fd/{log.fileno()}")  # as /dev/stdout is
        assert run("estimate", GOLUB, "-m", "storey", "-o", "stdout").status == 0
        log.write("later\n")
    lines = (tmp_path / "log").read_text().splitlines()
    assert (lines[0], lines[1].split()[0], lines[-1]) == ("earlier", "dataset", "later")


def test_a_draft_is_private_and_gone_after_sigterm(tmp_path):
    code = f"""
import time
from pi0jax._files.writing import atomic_output
with atomic_output({str(tmp_path / "out")!r}):
    print(flush=True)
    time.sleep(60)"""
    with subprocess.Popen([sys.executable, "-c", code], cwd=ROOT, stdout=subprocess.PIPE) as child:
        child.stdout.readline()
        modes = [path.stat().st_mode & 0o777 for path in tmp_path.iterdir()]
        child.terminate()
    assert (modes, child.returncode, list(tmp_path.iterdir())) == ([0o600], -signal.SIGTERM, [])


def test_an_output_has_the_format_the_compression_and_the_mode_of_its_name(run, tmp_path):
    (tmp_path / "plain").touch()
    (tmp_path / "old.json").touch(0o640)
    for name in ("x.csv.gz", "old.json"):
        assert run("estimate", GOLUB, "-m", "storey", "-o", name).status == 0
    assert gzip.decompress((tmp_path / "x.csv.gz").read_bytes()).startswith(b"dataset,n,pi0,")
    assert (tmp_path / "x.csv.gz").stat().st_mode == (tmp_path / "plain").stat().st_mode
    assert (tmp_path / "old.json").stat().st_mode & 0o777 == 0o640
    assert "cannot write x.xlsx" in run("estimate", GOLUB, "-o", "x.xlsx").err


@pytest.mark.parametrize("arguments", [["reproduce"], ["report", "p.txt"]])
def test_a_missing_matplotlib_is_reported_before_any_work(tmp_path, arguments):
    (tmp_path / "p.txt").write_text("p\n0.5\n")
    code = "import sys, pi0jax._cli; sys.modules['matplotlib'] = None; pi0jax._cli.main()"
    command = [sys.executable, "-c", code, *arguments]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.stderr == "pi0jax: error: plots need Matplotlib: pip install matplotlib\n"
    assert [path.name for path in tmp_path.iterdir()] == ["p.txt"]
