"""All use of JAX's internals. A version that lacks one is slower or says less, and is as right."""

import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import cache
from typing import Any

import jax

_FATAL = 3
_CHANGED = (ImportError, AttributeError, TypeError)


@cache
def inline_device() -> Any:
    """A CPU that computes in the calling thread, or None. Waking another costs up to 70 µs."""
    with suppress(*_CHANGED):
        from jaxlib import xla_client

        client: Any = xla_client.make_cpu_client(asynchronous=False)
        return client.local_devices()[0]
    return None


def embedding_constants() -> AbstractContextManager[Any]:
    """From JAX 0.12 on, each constant table would otherwise be one more argument of a call."""
    with suppress(*_CHANGED):
        from jax._src import config

        return config.embedded_constants_max_bytes(2**20)  # type: ignore[attr-defined]
    return nullcontext()


@contextmanager
def without_xla_logs() -> Iterator[None]:
    """On loading an executable, JAX 0.10 takes tuning hints for features that the CPU lacks."""
    set_level: Callable[[int], object] = int
    with suppress(*_CHANGED):
        from jaxlib import utils

        if jax.__version_info__ < (0, 12) and jax.config.jax_logging_level in (None, "NOTSET"):  # type: ignore[attr-defined]
            set_level = utils.absl_set_min_log_level
    usual = int(os.environ.get("TF_CPP_MIN_LOG_LEVEL", "1"))
    set_level(_FATAL)
    try:
        yield
    finally:
        set_level(usual)


def has_started() -> bool:
    """Whether JAX has started its threads in this process."""
    with suppress(*_CHANGED):
        from jax._src import xla_bridge

        return bool(xla_bridge._backends)
    return False
