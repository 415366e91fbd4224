import json
import os
import shutil
import socket
import subprocess
import sys
import time

import jax
import numpy as np
import pandas as pd
import pytest

from pi0jax import Auto, Storey, simulate
from pi0jax.simulate import PAPER, BlockCorrelated, NormalShift, sweep
from tests.helpers import ROOT

CONFIG = """
models = ["1a", { type = "Ramp", theta = 0.8, s = 2, name = "=ramp" }]
sizes = [100, 1e6]
methods = ["storey"]
replicates = REPLICATES
keep_estimates = true
"""


def test_storeys_error_matches_its_exact_value():
    model, sizes = simulate.Ramp(theta=0.4, s=2, end=0.8), [100, 10**4, 10**6, 10**8]
    methods = {"biased": Storey(0.5), "unbiased": Storey(0.8)}
    table = sweep(model, sizes=sizes, methods=methods, replicates=20_000).to_pandas()
    threshold = table.method.map({"biased": 0.5, "unbiased": 0.8}).to_numpy(float)
    share = 1 - model.cdf(threshold)
    exact = (share / (1 - threshold) - 0.4) ** 2 + share * (1 - share) / (
        table.n * (1 - threshold) ** 2
    )
    assert (abs(table.mse - exact) < 3.5 * table.mse_se).all()
    unbiased = table[table.method == "unbiased"]
    np.testing.assert_allclose(unbiased[["n_mse_over_bound", "slope"]], [[1, -1]] * 4, atol=0.04)
    np.testing.assert_allclose(unbiased.coverage[unbiased.n > 100], 0.95, atol=0.005)


@pytest.mark.parametrize(
    "model", [PAPER["2a"], BlockCorrelated(NormalShift(theta=0.8, mu=2), 10, 0.5)]
)
@pytest.mark.slow
def test_chunks_and_devices_change_nothing(model):
    options = {
        "sizes": 200,
        "methods": ["storey", Storey()],
        "replicates": 3001,
        "keep_estimates": True,
    }
    cpus = jax.devices("cpu")
    whole = sweep(model, devices=cpus[:1], **options)
    for other in (
        sweep(model, devices=cpus[:1], chunk_size=1, **options),
        sweep(model, devices=cpus, **options),
    ):
        np.testing.assert_array_equal(other.estimates, whole.estimates)
        np.testing.assert_array_equal(other.totals, whole.totals)
    first, second = whole.estimates[0, 0]
    np.testing.assert_array_equal(first, second)
    assert whole.to_pandas().mse[0] == pytest.approx(np.mean((first - model.pi0) ** 2))


def test_fdr_and_power_agree_with_qvalues():
    from pi0jax import qvalues

    model = NormalShift(theta=0.7, mu=3)
    row = sweep(model, sizes=500, methods="storey", replicates=1000, fdr=0.1).to_records()[0]
    p, null = map(np.asarray, model.sample(0, (1000, 500), return_null=True))
    found = qvalues(p, "storey") <= 0.1
    assert row["fdr"] == pytest.approx(
        np.mean((found & null).sum(1) / found.sum(1)), abs=5 * row["fdr_se"]
    )
    assert row["power"] == pytest.approx(found[~null].mean(), abs=0.01)


def start(folder, *options):
    command = [
        sys.executable,
        "-m",
        "pi0jax",
        "sweep",
        folder / "config.toml",
        "-o",
        folder / "out",
        *options,
    ]
    environment = os.environ | {"XLA_FLAGS": "", "JAX_PLATFORMS": "cpu"}
    return subprocess.Popen(
        list(map(str, command)), cwd=ROOT, env=environment, stdout=subprocess.DEVNULL
    )


def assert_as_if_run_here(folder):
    stored = simulate.load(folder / "out")
    here = sweep(**simulate.read_config(folder / "config.toml"), devices=jax.devices("cpu"))
    np.testing.assert_array_equal(stored.estimates, here.estimates)
    np.testing.assert_array_equal(stored.totals, here.totals)
    table = pd.read_csv(folder / "out" / "results.csv")
    np.testing.assert_allclose(table.mse, here.to_pandas().mse)
    assert table.model.iloc[-1] == "'=ramp"


@pytest.mark.slow
def test_a_killed_run_resumes(tmp_path):
    (tmp_path / "config.toml").write_text(CONFIG.replace("REPLICATES", "2_000_000"))
    child, deadline = start(tmp_path, "--chunk-size", "1"), time.monotonic() + 200
    while not (
        (tmp_path / "out" / "sweep.json").exists() and simulate.load(tmp_path / "out").done.any()
    ):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    child.kill()
    child.wait()
    assert simulate.load(tmp_path / "out").done.min() < 2_000_000
    assert start(tmp_path).wait(200) == 0
    assert_as_if_run_here(tmp_path)


@pytest.mark.slow
def test_two_processes_over_loopback(tmp_path):
    (tmp_path / "config.toml").write_text(CONFIG.replace("REPLICATES", "5000"))
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    children = [
        start(tmp_path, "--coordinator", address, "--processes", 2, "--process", i) for i in (0, 1)
    ]
    try:
        assert [child.wait(200) for child in children] == [0, 0]
    finally:
        for child in children:
            child.kill()
    assert_as_if_run_here(tmp_path)


def test_a_different_configuration_is_refused(tmp_path):
    options = {
        "models": PAPER["1a"],
        "sizes": 100,
        "methods": {"s": Storey()},
        "replicates": 10,
        "output": tmp_path,
    }
    sweep(**options)
    before = {path.name: path.read_bytes() for path in tmp_path.iterdir()}
    for change in (
        {"seed": 1},
        {"methods": {"s": Storey(0.6)}},
        {"replicates": 11},
        {"sizes": 101},
    ):
        with pytest.raises(ValueError, match=f"{next(iter(change))} differs"):
            sweep(**options | change)
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == before
    (tmp_path / "sweep.json").unlink()
    with pytest.raises(ValueError, match="holds other files"):
        sweep(**options)


def test_format_version_1_opens(tmp_path):
    stored = ROOT / "tests" / "data" / "sweep_v1"
    result = simulate.load(stored)
    pd.testing.assert_frame_equal(
        result.to_pandas(), pd.read_csv(stored / "results.csv"), check_dtype=False
    )
    assert np.mean((result.estimates[0, 0, 0] - result.pi0[0]) ** 2) == pytest.approx(
        result.to_pandas().mse[0]
    )
    shutil.copytree(stored, tmp_path / "later")
    (tmp_path / "later" / "sweep.json").write_text(json.dumps({"format_version": 2}))
    with pytest.raises(ValueError, match="needs a newer pi0jax"):
        simulate.load(tmp_path / "later")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("models = [", "config.toml: "),
        ('model = "1a"', "each key must be one of"),
        ('models = "1a"', "`sizes` is missing"),
        ('models = "3z"\nsizes = 10', "must be one of 1a"),
        ('models = { type = "Ramp", end = 1 }\nsizes = 10', "Ramp: missing 1 required"),
        ('models = { type = "Ramp", s = 0 }\nsizes = 10', "s must be 1 or more"),
        ('models = "1a"\nsizes = "many"', "whole number"),
        ('models = "1a"\nsizes = 1e11\nmethods = "mean"', "at most 200,000,000"),
    ],
)
def test_a_bad_configuration_is_explained(run, tmp_path, text, message):
    (tmp_path / "config.toml").write_text(text)
    outcome = run("sweep", "config.toml", "-o", "out")
    assert (outcome.status, message in outcome.err) == (1, True), outcome.err
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
def test_the_papers_study(run, tmp_path):
    assert run("reproduce", "-o", "study", "--replicates", 300).status == 0
    assert len(list((tmp_path / "study").glob("figure?.png"))) == 4
    table = (
        pd.read_csv(tmp_path / "study" / "results.csv")
        .query("n == 5000")
        .set_index(["method", "model"])
    )
    relative = table.mse.unstack() / table.mse["tail: leave-p-out"]
    assert (relative.loc["tail: paper's one-step", ["1a", "1b", "2b"]] > 1.5).all()
    assert (relative.loc["interval: leave-p-out", ["2b", "2c"]] > 5).all()


def test_the_coordinator_listens_only_where_it_is_told(run, monkeypatch):
    seen = {}
    monkeypatch.setattr(jax.distributed, "initialize", lambda *_, **options: seen.update(options))
    run("sweep", "absent.toml", "-o", "out", "--coordinator", "127.0.0.1:7777")
    assert seen == {"coordinator_bind_address": "127.0.0.1:7777"}


def test_a_stored_sweep_need_not_know_a_newer_option_that_is_off(tmp_path):
    def run(method):
        model = simulate.PAPER["1a"]
        return sweep(model, sizes=300, methods={"m": method}, replicates=8, output=tmp_path)

    first = run(Auto())
    state = json.loads((tmp_path / "sweep.json").read_text())
    del state["configuration"]["methods"]["m"]["exact_null"]  # as 0.1.0 wrote it
    (tmp_path / "sweep.json").write_text(json.dumps(state | {"pi0jax": "0.1.0"}))
    np.testing.assert_array_equal(run(Auto()).totals, first.totals)
    with pytest.raises(ValueError, match="different configuration"):
        run(Auto(exact_null=True))


def test_a_subclass_is_simulated_by_its_own_draw():
    class Halved(simulate.Ramp):
        def draw(self, key, shape):
            p, null = super().draw(key, shape)
            return p / 2.001, null

    result = sweep(Halved(theta=0.8, s=2), sizes=300, methods="storey", replicates=8)
    assert result.columns()["bias"].item() == pytest.approx(-0.8)
