"""pi0jax sweep"""

from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from pi0jax._cli import options
from pi0jax._cli.console import progress, remark

Folder = Annotated[str, options.option("--output -o", "The folder for the results.", "DIR")]


def _join(coordinator: str, processes: int | None, process: int | None) -> None:
    import jax

    # Without a bind address, the coordinator would listen on every interface.
    try:
        jax.distributed.initialize(
            coordinator, processes, process, coordinator_bind_address=coordinator
        )
    except RuntimeError as error:
        raise ValueError(f"could not join the coordinator at {coordinator}: {error}") from None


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
    """Run a simulation sweep. Run it again to resume."""
    if coordinator:
        _join(coordinator, processes, process)
    elif processes is not None or process is not None:
        raise ValueError("--processes and --process need --coordinator")
    import jax

    from pi0jax.simulate import read_config, sweep

    settings, first = read_config(config), jax.process_index() == 0
    with progress("sweep") as advance:
        result = sweep(
            **settings, output=output, chunk_size=chunk_size, progress=advance if first else None
        )
    if first:
        with suppress(ImportError):  # the figure is optional
            from pi0jax import plot

            plot.save(plot.sweep(result, figure=plot.new_figure()), Path(output) / "mse.png")
        print(result)
        remark(f"results are in {output}")
