"""All use of JAX's internals. A version that lacks one is slower, and as right."""

from contextlib import AbstractContextManager, nullcontext, suppress
from functools import cache
from typing import Any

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
    """Each constant table would otherwise be one more argument of a call."""
    with suppress(*_CHANGED):
        from jax._src import config

        return config.embedded_constants_max_bytes(2**20)
    return nullcontext()


def has_started() -> bool:
    """Whether JAX has started its threads in this process."""
    with suppress(*_CHANGED):
        from jax._src import xla_bridge

        return bool(xla_bridge._backends)
    return False
