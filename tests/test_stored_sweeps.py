"""A sweep's folder: resuming, extending, damage, full disks, locks and several processes."""

import errno
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time

import jax
import numpy as np
import pandas as pd
import pytest

from pi0jax import Storey, simulate
from pi0jax.simulate import PAPER, grid, load, sweep
from tests.helpers import ROOT

VERSION_1 = ROOT / "tests" / "data" / "sweep_v1"
AS_VERSION_1 = {
    "models": {"1a": PAPER["1a"]},
    "sizes": [100, 1000],
    "methods": "storey",
    "replicates": 20,
    "fdr": 0.1,
    "keep_estimates": True,
}
CONFIG = """
models = ["1a", { type = "Ramp", theta = 0.8, s = 2, name = "=ramp" }]
sizes = [100, 1e6]
methods = ["storey"]
replicates = REPLICATES
keep_estimates = true
"""


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.glob("[!.]*")}


def assert_same_results(one, other):
    pd.testing.assert_frame_equal(one.to_pandas(), other.to_pandas(), check_exact=True)
    np.testing.assert_array_equal(one.estimates, other.estimates)


@pytest.fixture(params=[1, 2], ids=["version 1", "version 2"])
def folder(request, tmp_path):
    if request.param == 1:
        return shutil.copytree(VERSION_1, tmp_path / "out")
    sweep(**AS_VERSION_1, output=tmp_path / "out")
    return tmp_path / "out"


@pytest.mark.slow
def test_more_replicates_give_what_one_run_would(tmp_path):
    options = AS_VERSION_1 | {"models": grid(PAPER["1a"], mu=[1, 2]), "fdr": [0.1]}
    for replicates in (20, 20, 777, 3000):
        extended = sweep(**options | {"replicates": replicates}, output=tmp_path)
    whole = sweep(**options | {"replicates": 3000})
    assert_same_results(extended, whole)
    assert_same_results(load(tmp_path), whole)
    assert pd.read_csv(tmp_path / "results.csv").mu.tolist() == [1, 1, 2, 2]
    with pytest.raises(ValueError, match="already holds 3000 replicates"):
        sweep(**options, output=tmp_path)


def test_a_different_configuration_is_refused(folder):
    before = contents(folder)
    for change in ({"seed": 1}, {"methods": {"storey": Storey(0.6)}}, {"sizes": 101}, {"fdr": 0.2}):
        with pytest.raises(ValueError, match=f"{next(iter(change))} differs"):
            sweep(**AS_VERSION_1 | change, output=folder)
    assert contents(folder) == before
    (folder / "sweep.json").unlink()
    with pytest.raises(ValueError, match="holds other files"):
        sweep(**AS_VERSION_1, output=folder)


def test_version_1_opens_whole_and_is_left_as_it_is(tmp_path):
    result, table = load(VERSION_1), pd.read_csv(VERSION_1 / "results.csv")
    pd.testing.assert_frame_equal(result.to_pandas()[table.columns], table, check_dtype=False)
    np.testing.assert_array_equal(result.estimates, np.load(VERSION_1 / "estimates.npy"))
    errors = result.estimates[0, :, 0] - result.pi0[0]
    np.testing.assert_allclose(result.to_pandas().bias_se, errors.std(1, ddof=1) / 20**0.5)
    assert result.to_pandas()[["width", "flagged", "fdp_90", "power_se"]].isna().all(axis=None)
    folder = shutil.copytree(VERSION_1, tmp_path / "out")
    assert_same_results(sweep(**AS_VERSION_1, output=folder), result)
    with pytest.raises(ValueError, match=r"begun by pi0jax 0\.1\.0"):
        sweep(**AS_VERSION_1 | {"replicates": 21}, output=folder)
    assert contents(folder) == contents(VERSION_1)


def edit(folder, change):
    state = json.loads((folder / "sweep.json").read_text())
    change(state)
    (folder / "sweep.json").write_text(json.dumps(state))


def test_version_1_opens_without_an_fdr_or_a_newer_option(tmp_path):
    def older(state):
        state["configuration"]["fdr"] = None
        del state["configuration"]["methods"]["storey"]["plus_one"]

    folder, options = shutil.copytree(VERSION_1, tmp_path / "out"), AS_VERSION_1 | {"fdr": None}
    edit(folder, older)
    table = sweep(**options, output=folder).to_pandas()
    np.testing.assert_array_equal(table.mse, load(VERSION_1).to_pandas().mse)
    assert "fdr" not in table
    with pytest.raises(ValueError, match="methods differs"):
        sweep(**options | {"methods": {"storey": Storey(plus_one=True)}}, output=folder)


def test_a_later_version_is_refused(folder):
    (folder / "sweep.json").write_text(json.dumps({"format_version": 3}))
    with pytest.raises(ValueError, match="needs a newer pi0jax"):
        load(folder)


def assert_refused_by_name(folder, name):
    before = contents(folder)
    for call in (lambda: load(folder), lambda: sweep(**AS_VERSION_1, output=folder)):
        with pytest.raises(ValueError, match=f"{name} is damaged"):
            call()
    assert contents(folder) == before


@pytest.mark.parametrize("name", ["sweep.json", "estimates.npy"])
def test_a_file_that_is_cut_or_blanked_anywhere_is_refused(folder, name, rng):
    whole = (folder / name).read_bytes()
    for place in [0, 5, 60, len(whole) - 8, *rng.integers(0, len(whole) - 8, 10)]:
        for damaged in (whole[:place], whole[:place] + bytes(8) + whole[place + 8 :]):
            (folder / name).write_bytes(damaged)
            assert_refused_by_name(folder, name)


def test_estimates_that_are_missing_or_of_another_sweep_are_refused(folder):
    stored = np.load(folder / "estimates.npy")
    for other in (stored[..., :-1], stored[:, ::-1], stored.astype(np.float32), stored[0]):
        np.save(folder / "estimates.npy", other)
        assert_refused_by_name(folder, "estimates.npy")
    (folder / "estimates.npy").unlink()
    assert_refused_by_name(folder, "estimates.npy")


@pytest.mark.parametrize(
    "change",
    [
        lambda state: state.pop("done"),
        lambda state: state["totals"].pop("covered"),
        lambda state: state["totals"]["error"][0].pop(),
        lambda state: state.update(done=[[21, 20]]),
        lambda state: state.update(pi0="high"),
        lambda state: state.update(format_version="1"),
        lambda state: state["configuration"].pop("keep_estimates"),
        lambda state: state["configuration"].update(sizes=[100]),
    ],
)
def test_a_record_that_does_not_hold_together_is_refused(folder, change):
    edit(folder, change)
    assert_refused_by_name(folder, "sweep.json")


def test_any_changed_digit_of_the_results_is_refused(tmp_path, rng):
    sweep(**AS_VERSION_1, output=tmp_path)
    text = (tmp_path / "sweep.json").read_text()
    # The first digit of each number: a change in the last may round to the same float.
    places = [i for i in range(text.index('"pi0"'), len(text)) if text[i - 1] in " ["]
    for i in rng.choice([i for i in places if text[i].isdigit()], 30):
        (tmp_path / "sweep.json").write_text(f"{text[:i]}{(int(text[i]) + 1) % 10}{text[i + 1 :]}")
        with pytest.raises(ValueError, match=r"sweep\.json is damaged"):
            load(tmp_path)


def test_other_random_numbers_are_not_mixed_in(tmp_path):
    sweep(**AS_VERSION_1, output=tmp_path)
    with jax.threefry_partitionable(False):
        assert sweep(**AS_VERSION_1, output=tmp_path).done.min() == 20
        with pytest.raises(ValueError, match="jax_threefry_partitionable set to True"):
            sweep(**AS_VERSION_1 | {"replicates": 21}, output=tmp_path)


@pytest.mark.slow
def test_a_setting_of_the_random_numbers_reaches_every_thread():
    options = AS_VERSION_1 | {"devices": jax.devices("cpu")[:1]}
    with jax.threefry_partitionable(False):
        one, many = sweep(**options | {"sizes": 100}), sweep(**options)
    np.testing.assert_array_equal(one.estimates[0, 0], many.estimates[0, 0])


def test_estimates_that_the_disk_cannot_hold_are_refused_at_once(tmp_path, monkeypatch):
    usage = shutil.disk_usage(tmp_path)._replace(free=100)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    with pytest.raises(OSError, match=r"more than the disk has free.*estimates\.npy"):
        sweep(**AS_VERSION_1, output=tmp_path)


@pytest.mark.parametrize("failing", range(6))
def test_a_disk_that_fills_at_any_write_leaves_a_sweep_to_resume(tmp_path, monkeypatch, failing):
    options, calls = AS_VERSION_1 | {"replicates": 50}, iter(range(100))
    sweep(**AS_VERSION_1, output=tmp_path)

    def fsync(_):
        if next(calls) >= failing:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fsync)
        with pytest.raises(OSError, match=f"No space left on device.*{tmp_path.name}"):
            sweep(**options, output=tmp_path)
    assert load(tmp_path).done.min() >= 20
    assert_same_results(sweep(**options, output=tmp_path), sweep(**options))


@pytest.mark.parametrize("code", [None, errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP])
def test_a_second_sweep_is_kept_out_with_or_without_locks(tmp_path, monkeypatch, code):
    def refuse(*_):
        raise OSError(code, os.strerror(code))

    def second(_):
        with pytest.raises(ValueError, match="without locks" if code else "another sweep is run"):
            sweep(**AS_VERSION_1, output=tmp_path)

    if code:
        monkeypatch.setattr(pytest.importorskip("fcntl"), "flock", refuse)
    sweep(**AS_VERSION_1, output=tmp_path, progress=second)
    assert sweep(**AS_VERSION_1, output=tmp_path).done.min() == 20


def start(folder, *options):
    command = [
        sys.executable,
        "-m",
        "pi0jax",
        "sweep",
        folder / "config.toml",
        "-o",
        folder / "out",
    ]
    return subprocess.Popen(
        list(map(str, [*command, *options])),
        cwd=ROOT,
        env=os.environ | {"XLA_FLAGS": "", "JAX_PLATFORMS": "cpu"},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
    )


def ended(child):
    error = child.communicate(timeout=200)[1]
    return child.returncode, error


def wait_for_progress(folder):
    deadline = time.monotonic() + 200
    while not ((folder / "out" / "sweep.json").exists() and load(folder / "out").done.any()):
        assert time.monotonic() < deadline
        time.sleep(0.02)


def assert_as_if_run_here(folder):
    here = sweep(**simulate.read_config(folder / "config.toml"), devices=jax.devices("cpu"))
    assert_same_results(load(folder / "out"), here)
    table = pd.read_csv(folder / "out" / "results.csv")
    np.testing.assert_allclose(table.mse, here.to_pandas().mse)
    assert table.model.iloc[-1] == "'=ramp"


@pytest.mark.slow
def test_a_killed_run_resumes(tmp_path):
    (tmp_path / "config.toml").write_text(CONFIG.replace("REPLICATES", "2_000_000"))
    child = start(tmp_path, "--chunk-size", "1")
    wait_for_progress(tmp_path)
    child.kill()
    ended(child)
    assert load(tmp_path / "out").done.min() < 2_000_000
    assert ended(start(tmp_path))[0] == 0
    assert_as_if_run_here(tmp_path)


@pytest.fixture
def two_processes(tmp_path):
    children = []

    def both(config):
        (tmp_path / "config.toml").write_text(config)
        with socket.create_server(("127.0.0.1", 0)) as probe:
            options = ("--coordinator", f"127.0.0.1:{probe.getsockname()[1]}", "--processes", 2)
        children.extend(start(tmp_path, *options, "--process", i) for i in (0, 1))
        return children[-2:]

    yield both
    for child in children:
        child.kill()


@pytest.mark.slow
def test_two_processes_extend_a_sweep_and_refuse_a_folder_together(tmp_path, two_processes):
    (tmp_path / "config.toml").write_text(CONFIG.replace("REPLICATES", "100"))
    sweep(**simulate.read_config(tmp_path / "config.toml"), output=tmp_path / "out")
    config = CONFIG.replace("REPLICATES", "5000")
    assert [ended(child)[0] for child in two_processes(config)] == [0, 0]
    assert_as_if_run_here(tmp_path)
    for status, error in map(ended, two_processes(config + "seed = 1")):
        assert (status, "seed differs" in error, "Traceback" in error) == (1, True, False), error


@pytest.mark.slow
def test_sigterm_ends_both_processes(tmp_path, two_processes):
    config = CONFIG.replace("REPLICATES", "2_000_000_000").replace("true", "false")
    first, second = two_processes(config)
    wait_for_progress(tmp_path)
    second.terminate()
    assert ended(second)[0] == -signal.SIGTERM
    status, error = ended(first)
    assert (status, "has stopped" in error, "Traceback" in error) == (1, True, False), error
    assert load(tmp_path / "out").done.any()


@pytest.mark.parametrize(
    ("host", "address", "joins"),
    [
        ("127.0.0.1", "127.0.0.1", True),
        ("localhost", "127.0.0.1", True),
        ("node0", "192.0.2.1", True),
        ("node0", "127.0.1.1", False),
    ],
)
def test_the_coordinator_listens_where_it_is_told_and_can_be_reached(
    run, monkeypatch, host, address, joins
):
    seen = {}
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_: [(0, 0, 0, "", (address, 0))])
    monkeypatch.setattr(jax.config, "update", lambda *_: None)
    monkeypatch.setattr(jax.distributed, "initialize", lambda *_, **options: seen.update(options))
    outcome = run("sweep", "absent.toml", "-o", "out", "--coordinator", f"{host}:7777")
    assert seen == ({"coordinator_bind_address": f"{host}:7777"} if joins else {})
    assert ("other machines cannot reach" in outcome.err) != joins
