"""pi0jax sweep"""

import os
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from ipaddress import ip_address
from pathlib import Path
from typing import Annotated

import typer
lazy import jax

from pi0jax._cli import options
from pi0jax._cli.console import progress, remark
lazy from pi0jax import plot
lazy from pi0jax.simulate import read_config, sweep
lazy from pi0jax.simulate._processes import failing_together

Folder = Annotated[str, options.option("--output -o", "The folder for the results.", "DIR")]


def _check_reachable(coordinator: str) -> None:
    """Many systems map their own name to a loopback address, which no other machine can reach."""
    host = coordinator.rpartition(":")[0].strip("[]")
    try:
        found = {entry[4][0] for entry in socket.getaddrinfo(host, None)}
    except OSError, UnicodeError:
        raise ValueError(f"--coordinator must be a known HOST:PORT, got {coordinator!r}") from None
    if host not in (*found, "localhost") and all(ip_address(x).is_loopback for x in found):
        raise ValueError(
            f"the name {host} stands for {min(found)} here, which other machines cannot reach. "
            "Give the machine's address, as `hostname -I` shows it; or localhost, on one machine"
        )


def _join(coordinator: str, processes: int | None, process: int | None) -> None:
    _check_reachable(coordinator)
    # That service would catch SIGTERM and let the sweep run on.
    jax.config.update("jax_enable_preemption_service", False)
    # Without a bind address, the coordinator would listen on every interface.
    try:
        jax.distributed.initialize(
            coordinator, processes, process, coordinator_bind_address=coordinator
        )
    except RuntimeError as error:
        raise ValueError(f"could not join the coordinator at {coordinator}: {error}") from None


@contextmanager
def _leaving_at_once() -> Iterator[None]:
    """At exit, JAX would wait for minutes for a process that has gone, and then abort."""
    try:
        yield
    except ConnectionAbortedError as error:
        remark(f"error: {error}")
        sys.stderr.flush()
        os._exit(1)


def command(
    config: Annotated[str, typer.Argument(metavar="CONFIG.toml", help="See docs/sweeps.md.")],
    output: Folder,
    chunk_size: Annotated[
        int | None, options.option("--chunk-size", "Replicates per call; changes no result.")
    ] = None,
    coordinator: Annotated[
        str | None,
        options.option(
            "--coordinator", "Where the first of several processes listens.", "HOST:PORT"
        ),
    ] = None,
    processes: Annotated[
        int | None, options.option("--processes", "How many; Slurm tells it.")
    ] = None,
    process: Annotated[
        int | None, options.option("--process", "Which one this is, from 0.")
    ] = None,
) -> None:
    """Run a simulation sweep. Run it again to resume, or to add replicates."""
    if coordinator:
        _join(coordinator, processes, process)
    elif processes is not None or process is not None:
        raise ValueError("--processes and --process need --coordinator")
    with failing_together():
        settings, first = read_config(config), jax.process_index() == 0
    with _leaving_at_once(), progress("sweep") as advance:
        result = sweep(
            **settings, output=output, chunk_size=chunk_size, progress=advance if first else None
        )
    if first:
        with suppress(ImportError):  # the figure is optional
            plot.save(plot.sweep(result, figure=plot.new_figure()), Path(output) / "mse.png")
        print(result)
        remark(f"results are in {output}")
