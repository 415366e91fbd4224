"""Programs are compiled once, kept within bounds, and never trusted when they should not be."""

import functools
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from statistics import NormalDist

import jax
import numpy as np
import pytest

import pi0jax
from pi0jax._engine import cache, compiled, contexts, identity, internals, small
from pi0jax._kernels import threads
from pi0jax._math.numerics import ratio
from tests.helpers import ROOT, assert_same, forget_programs, mixture, storey

posix_only = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs POSIX")


@pytest.fixture
def compilations(monkeypatch, tmp_path):
    """The names of the functions compiled, with an empty memory and an empty folder."""
    names, jitted = [], compiled._jitted

    def counting(function, *others):
        names.append(function.__name__)
        return jitted(function, *others)

    monkeypatch.setenv("PI0JAX_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(compiled, "_jitted", counting)
    forget_programs()
    return names


def entries(tmp_path):
    return sorted(tmp_path.glob("cache/*/*"))


def doubled():
    """A call that is quick to compile, in a process that has forgotten its programs."""
    forget_programs()
    result = compiled.call_compiled(ratio, np.arange(3.0), 0.5)
    np.testing.assert_array_equal(result, [0, 2, 4])


def test_a_second_process_compiles_nothing_and_gives_the_same(tmp_path):
    script = """
import jax, numpy as np, pi0jax
compiles = []
jax.monitoring.register_event_duration_secs_listener(
    lambda event, *_, **__: compiles.append(event) if "backend_compile" in event else None)
before = dict(jax.config.values)
p = np.random.default_rng(0).random((2, 500)) ** 2
print(pi0jax.estimate(p[0]).pi0, pi0jax.estimate(p, "storey").pi0, pi0jax.local_fdr(p, 0.5).sum())
assert dict(jax.config.values) == before
print(len(compiles))
"""
    environment = os.environ | {"PI0JAX_CACHE": str(tmp_path)}
    first, second = (
        subprocess.check_output(
            [sys.executable, "-c", script], env=environment, cwd=ROOT, text=True
        )
        for _ in range(2)
    )
    assert first.splitlines()[0] == second.splitlines()[0]
    assert (int(first.split()[-1]) > 0, second.split()[-1]) == (True, "0")


@pytest.mark.parametrize("damage", ["cut", "flipped", "empty", "writable"])
def test_a_doubtful_entry_is_replaced(compilations, tmp_path, damage):
    doubled()
    doubled()
    assert len(compilations) == 1
    (entry,) = entries(tmp_path)
    content = bytearray(entry.read_bytes())
    content[len(content) // 2] ^= damage == "flipped"
    entry.write_bytes(content[: {"cut": len(content) // 2, "empty": 0}.get(damage)])
    entry.chmod(0o666 if damage == "writable" else 0o600)
    doubled()
    doubled()
    assert len(compilations) == 2


@posix_only
def test_the_folder_is_private_or_unused(compilations, tmp_path):
    doubled()
    (entry,) = entries(tmp_path)
    assert (entry.stat().st_mode | entry.parent.stat().st_mode) & 0o077 == 0
    entry.parent.chmod(0o777)
    doubled()
    assert len(compilations) == 2


@pytest.mark.parametrize("trouble", ["off", "a file", "full"])
def test_without_a_usable_folder_the_answer_is_right(compilations, tmp_path, monkeypatch, trouble):
    def no_space(*paths):
        raise OSError(28, "No space left on device")

    monkeypatch.chdir(tmp_path)
    if trouble == "off":
        monkeypatch.setenv("PI0JAX_CACHE", "off")
    elif trouble == "a file":
        (tmp_path / "cache").touch()
    else:
        monkeypatch.setattr(os, "replace", no_space)
    doubled()
    doubled()
    assert (len(compilations), list(tmp_path.glob("*/*/*"))) == (2, [])


@pytest.mark.parametrize("change", ["source", "processor", "version", "flags", "option"])
def test_an_entry_serves_only_the_setting_that_made_it(compilations, monkeypatch, change):
    doubled()
    if change == "source":
        monkeypatch.setattr(identity, "SOURCE_AT_IMPORT", "another")
    elif change == "processor":
        monkeypatch.setattr(identity, "_processor", lambda: ["flags: sse2"])
    elif change == "version":
        monkeypatch.setattr(jax, "__version__", "9.9")
    elif change == "flags":
        monkeypatch.setenv("XLA_FLAGS", "--xla_cpu_enable_fast_math=false")
    with jax.default_matmul_precision("high" if change == "option" else None):
        doubled()
    assert len(compilations) == 2


def test_nothing_is_stored_once_the_source_has_changed(compilations, tmp_path, monkeypatch):
    monkeypatch.setattr(identity, "source_digest", lambda: "edited")
    doubled()
    assert entries(tmp_path) == []


def test_the_folder_and_the_memory_are_bounded(compilations, tmp_path, monkeypatch):
    doubled()
    limit = 3.5 * entries(tmp_path)[0].stat().st_size
    monkeypatch.setattr(cache, "MOST_BYTES", int(limit))
    monkeypatch.setattr(compiled, "_MOST_IN_MEMORY", 4)
    (other := entries(tmp_path)[0].with_name("notes.txt")).write_text("mine")
    for divisor in range(2, 9):
        compiled.call_compiled(ratio, np.arange(3.0), divisor / 7)
    assert limit / 2 < sum(entry.stat().st_size for entry in entries(tmp_path)) <= limit
    assert (len(compiled._slots), other.read_text()) == (4, "mine")


def test_a_users_estimator_keeps_its_floats_and_is_never_stored(compilations, tmp_path):
    class Mine(pi0jax.Estimator):
        value: float
        needs = pi0jax.Needs()

        def __call__(self, sample, level):
            return pi0jax.Fit(sample.n * 0 + float(self.value), upper=NormalDist().inv_cdf(level))

    fit = pi0jax.estimate(np.linspace(0, 1, 50), Mine(0.25), level=0.8)
    assert (fit.pi0, fit.upper) == (0.25, NormalDist().inv_cdf(0.8))
    assert entries(tmp_path) == []


@pytest.mark.parametrize("shape", [(700,), (40, 700)])
def test_thresholds_and_levels_are_not_reasons_to_compile(rng, compilations, shape):
    p = mixture(rng, shape).round(2)
    pi0jax.estimate(p, pi0jax.Storey(0.11))
    compilations.clear()
    for threshold, level in zip([0.07, 0.35, 0.351, 0.9], [0.5, 0.8, 0.9, 0.99], strict=True):
        fit = pi0jax.estimate(p, pi0jax.Storey(threshold), level=level)
        expected = [storey(row, threshold) for row in np.atleast_2d(p)]
        np.testing.assert_allclose(np.ravel(fit.pi0), expected, rtol=1e-14)
        # Wilson's limit is where the score test of the count reaches the level's multiplier.
        share, limit = np.mean(p >= threshold, -1), fit.lower * (1 - threshold)
        score = (share - limit) / np.sqrt(limit * (1 - limit) / 700)
        np.testing.assert_allclose(score, NormalDist().inv_cdf((1 + level) / 2), rtol=1e-9)
    assert compilations == []


def test_a_summary_serves_the_thresholds_that_it_holds(rng):
    p = mixture(rng, 900)
    summary = pi0jax.summarize(p, pi0jax.Storey(0.3))
    for method in (pi0jax.Storey(0.3), pi0jax.Oracle((0.3, 1))):
        assert pi0jax.estimate_summary(summary, method).pi0 == pytest.approx(storey(p, 0.3))
    with pytest.raises(ValueError, match="does not hold"):
        pi0jax.estimate_summary(summary, pi0jax.Storey(0.31))


def test_threads_that_call_at_once_share_one_compilation(rng, compilations):
    sets = mixture(rng, (6, 300))
    with ThreadPoolExecutor(6) as pool:
        found = list(pool.map(lambda p: pi0jax.estimate(p, "storey").pi0, sets))
    assert found == pytest.approx(list(map(storey, sets)))
    assert len(compilations) == 1


def test_threads_that_start_at_once_share_one_device(monkeypatch):
    def slowly_made():
        time.sleep(0.05)
        return object()

    monkeypatch.setattr(internals, "inline_device", functools.cache(slowly_made))
    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(lambda _: contexts.inline_device(), range(4)))) == 1


def test_without_jaxs_internals_the_answer_is_the_same(rng, monkeypatch):
    p = mixture(rng, 300)
    expected = pi0jax.estimate(p, "storey")
    monkeypatch.setitem(sys.modules, "jaxlib", None)
    monkeypatch.setattr(internals, "inline_device", internals.inline_device.__wrapped__)
    monkeypatch.delattr("jax._src.config.embedded_constants_max_bytes", raising=False)
    assert internals.inline_device() is None
    with internals.embedding_constants():
        monkeypatch.undo()
    monkeypatch.setattr(internals, "inline_device", lambda: None)
    small._prepared.cache_clear()
    assert_same(pi0jax.estimate(p, "storey"), expected)


@posix_only
def test_a_forked_child_is_told_to_use_spawn():
    script = """
import multiprocessing, pi0jax
pi0jax.estimate([0.5], "storey")
with multiprocessing.get_context("fork").Pool(1) as pool:
    for job in ([0.5], [[0.5], [0.1]]):
        try:
            pool.apply_async(pi0jax.estimate, (job, "storey")).get(20)
        except RuntimeError as error:
            print(error)
"""
    output = subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, text=True)
    assert output.count('"spawn"') == 2


def test_the_threads_follow_the_environment_and_the_quota(monkeypatch, tmp_path):
    monkeypatch.setattr(os, "process_cpu_count", lambda: 12)
    monkeypatch.setattr(threads, "_CGROUP", str(tmp_path))
    monkeypatch.setattr(threads, "_quota", threads._quota.__wrapped__)
    for name in ("PI0JAX_NUM_THREADS", "OMP_NUM_THREADS"):
        monkeypatch.delenv(name, raising=False)
    (tmp_path / "cpu.max").write_text("max 100000\n")
    assert threads.core_count() == 12
    (tmp_path / "cpu.max").write_text("550000 100000\n")
    assert threads.core_count() == 6
    (tmp_path / "cpu").mkdir()
    (tmp_path / "cpu/cpu.cfs_quota_us").write_text("400000\n")
    (tmp_path / "cpu/cpu.cfs_period_us").write_text("100000\n")
    assert threads.core_count() == 4
    monkeypatch.setenv("OMP_NUM_THREADS", "3,1")
    assert (threads.core_count(), threads.thread_count()) == (3, 3)
    monkeypatch.setenv("PI0JAX_NUM_THREADS", "1")
    assert threads.thread_count() == 1
    monkeypatch.setenv("PI0JAX_NUM_THREADS", "many")
    with pytest.raises(ValueError, match="PI0JAX_NUM_THREADS"):
        threads.thread_count()


def test_the_default_imports_no_other_method():
    script = "import sys, pi0jax; pi0jax.estimate([0.5]); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, text=True).split()
    unneeded = {"pi0jax._estimators.one_step", "optax", "pandas", "pyarrow", "scipy.special"}
    assert unneeded.isdisjoint(loaded)


def test_a_result_has_the_same_bits_wherever_a_batch_is_cut(rng):
    p = mixture(rng, (1100, 60))
    whole = pi0jax.estimate(p)
    for rows in (33, 128, 129, 257, 1024, 1025):
        np.testing.assert_array_equal(pi0jax.estimate(p[:rows]).pi0, whole.pi0[:rows])
