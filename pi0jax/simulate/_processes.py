"""Keep several processes in step, so that they start from one state and fail as one."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils

_LONGEST_MESSAGE = 1024  # bytes


def gathered(tree: Any, *, tiled: bool = False) -> Any:
    """The arrays of every process, on every process."""
    try:
        return multihost_utils.process_allgather(tree, tiled=tiled)
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        if "gloo" not in str(error).lower():
            raise
        raise ConnectionAbortedError("another process of this sweep has stopped") from None


def _bytes_of_each(text: str, size: int) -> list[str]:
    own = np.frombuffer(text.encode()[:size].ljust(size), np.uint8)
    return [row.tobytes().decode(errors="ignore").rstrip() for row in gathered(own)]


@contextmanager
def failing_together() -> Iterator[None]:
    """If the block fails in one process, the others say why instead of waiting for it."""
    if jax.process_count() == 1:
        yield
        return
    try:
        yield
    except Exception as error:
        _bytes_of_each(str(error) or type(error).__name__, _LONGEST_MESSAGE)
        raise
    for process, message in enumerate(_bytes_of_each("", _LONGEST_MESSAGE)):
        if message:
            raise ValueError(f"process {process} stopped: {message}")


def from_first(value: Any) -> Any:
    """Every process gets the first one's plain data."""
    text = json.dumps(value if jax.process_index() == 0 else None)
    return json.loads(_bytes_of_each(text, int(gathered(np.array(len(text), np.int32))[0]))[0])
