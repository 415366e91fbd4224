"""Remarks and progress, which go to standard error."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

lazy from rich.console import Console
lazy from rich.markup import escape
lazy from rich.progress import Progress

_QUIET_SECONDS = 1.5
_SECONDS_BETWEEN_LOG_LINES = 10


def remark(text: str) -> None:
    for line in text.splitlines():
        print(f"pi0jax: {line}", file=sys.stderr)


def describe(error: BaseException) -> str:
    if isinstance(error, OSError) and error.strerror:
        where = f"{error.filename}: " if error.filename else ""
        return where + error.strerror.lower()
    path = getattr(error, "path", None) if isinstance(error, ValueError) else None
    return (f"{path}: " if path else "") + (str(error) or type(error).__name__)


@contextmanager
def progress(title: str) -> Iterator[Callable[[float], None]]:
    """A function to call with the share done. Short runs show nothing, and logs get plain lines."""
    due, bar = time.monotonic() + _QUIET_SECONDS, None

    def advance(share: float) -> None:
        nonlocal due, bar
        if time.monotonic() < due:
            return
        if not sys.stderr.isatty():
            remark(f"{title}: {share:.0%}")
            due = time.monotonic() + _SECONDS_BETWEEN_LOG_LINES
            return
        if bar is None:
            bar = stack.enter_context(_progress_bar(title))
        bar.update(bar.task_ids[0], completed=share)

    with ExitStack() as stack:
        yield advance


def _progress_bar(title: str) -> Progress:
    bar = Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)
    bar.add_task(escape(title), total=1)
    return bar
