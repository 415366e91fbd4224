"""The pi0jax command. Its modules import JAX only once a command runs, so that help is quick."""

import atexit
import gc
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

import typer

from pi0jax import __version__
from pi0jax._cli import estimate, qvalues, replicate, report, reproduce, sweep
from pi0jax._cli.console import describe, remark
from pi0jax._engine import effort

app = typer.Typer(
    help="Estimate π0, the share of true null hypotheses, from p-values.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for module in (estimate, qvalues, replicate, report, sweep, reproduce):
    app.command(module.__name__.rpartition(".")[2])(module.command)


@app.callback(invoke_without_command=True)
def _options(
    version: Annotated[bool, typer.Option("--version", help="Show the version.")] = False,
) -> None:
    if version:
        print(__version__)
        raise typer.Exit


def _discard_output() -> None:
    # Python would try again at exit to write what a full disk has refused.
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


class _WithoutPandas:
    """Arrow imports pandas if it can, in 0.1 s, just to ask whether a value is of its types."""

    def find_spec(self, name: str, *where: object) -> None:
        if name == "pandas":
            raise ModuleNotFoundError("the command does not use pandas", name=name)


@contextmanager
def _prepare_process() -> Iterator[None]:
    """Settings for a process that runs one command and ends."""
    gc.set_threshold(1_000_000)  # importing JAX makes many objects and little garbage
    atexit.register(gc.freeze)  # spares the last collections
    sys.meta_path.insert(0, finder := _WithoutPandas())
    effort.hurried = True
    try:
        yield
    finally:
        effort.hurried = False
        sys.meta_path.remove(finder)


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        with _prepare_process():
            app(prog_name="pi0jax")
    except (OSError, ValueError, ImportError, MemoryError) as error:
        remark(f"error: {describe(error)}")
        _discard_output()
        sys.exit(1)
