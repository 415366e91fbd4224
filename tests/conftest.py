import os

# Four virtual devices, so that sharding is tested everywhere. Must precede JAX's start.
os.environ["XLA_FLAGS"] = (
    os.environ.get("XLA_FLAGS", "") + " --xla_force_host_platform_device_count=4"
)
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
os.environ.setdefault("MPLBACKEND", "Agg")

import atexit
import shutil
import sys
import tempfile
from contextlib import nullcontext
from typing import NamedTuple

import jax
import numpy as np
import pytest

from pi0jax import _cli

# Workers and subprocesses share their executables, but leave the user's own alone.
if "PYTEST_XDIST_WORKER" not in os.environ:
    os.environ["PI0JAX_CACHE"] = tempfile.mkdtemp(prefix="pi0jax-tests-")
    atexit.register(shutil.rmtree, os.environ["PI0JAX_CACHE"], ignore_errors=True)

# Users may set this, and the library must work under it.
jax.config.update("jax_numpy_rank_promotion", "raise")


@pytest.fixture
def rng():
    return np.random.default_rng(20270102)


@pytest.fixture
def general_path(monkeypatch):
    """Send even a batch of two through the engine that large ones take."""
    monkeypatch.setattr("pi0jax._engine.small.MOST_OF_FEW", 1)


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def run(capfd, monkeypatch, tmp_path):
    """Run the command in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(_cli, "_prepare_process", nullcontext)  # it changes the collector for good

    def invoke(*arguments):
        monkeypatch.setattr(sys, "argv", ["pi0jax", *map(str, arguments)])
        monkeypatch.setattr(_cli, "_discard_output", lambda: None)
        with pytest.raises(SystemExit) as stop:
            _cli.main()
        return Outcome(stop.value.code or 0, *capfd.readouterr())

    return invoke
