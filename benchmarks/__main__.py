"""Time pi0jax beside its peers, with the answers checked. Absent peers are skipped."""

import argparse
import importlib
import os
import platform
import tempfile

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # leave room for the peers

import jax

SUITES = (
    "main",
    "gpu",
    "startup",
    "methods",
    "covariates",
    "pooling",
    "nulls",
    "gradients",
    "sweeps",
    "densities",
    "files",
    "matrix",
    "accuracy",
)


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "suites", nargs="*", help=f"any of {', '.join(SUITES)}, or all; default: main, gpu"
    )
    names = parser.parse_args().suites or ["main", "gpu"]
    names = SUITES if names == ["all"] else names
    if unknown := set(names) - set(SUITES):
        parser.error(f"unknown suite {unknown.pop()!r}")
    device = jax.devices()[0].device_kind
    versions = f"Python {platform.python_version()}, JAX {jax.__version__}"
    print(f"{versions}, {os.cpu_count()} cores, {device}")
    for name in names:
        with tempfile.TemporaryDirectory() as cache:
            os.environ["PI0JAX_CACHE"] = cache  # so that a first call compiles
            importlib.import_module(f"benchmarks.{name}").run()


if __name__ == "__main__":
    main()
