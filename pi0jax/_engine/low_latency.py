"""Compile a function whose calls are so short that JAX's own work would dominate them.

This is the only use of JAX's internals. A version that lacks either is slower, and no less right.
"""

from collections.abc import Callable
from contextlib import nullcontext
from functools import cache
from typing import Any

import jax
import numpy as np
from jax._src import config
from jaxlib import xla_client

from pi0jax._engine.cpu import cpu_jit, host_device, on_host


@cache
def _inline_device() -> Any:
    """A CPU that computes in the calling thread. Waking another thread costs up to 70 µs."""
    try:
        client: Any = xla_client.make_cpu_client(asynchronous=False)
        return client.local_devices()[0]
    except (AttributeError, TypeError):
        return host_device()


def compile_for(function: Callable[..., Any], example: np.ndarray, optimized: bool) -> Any:
    """The result may be called anywhere, on NumPy arrays like the example of at most 32 bits."""
    # From JAX 0.12 on, each constant table would otherwise be one more argument.
    embedding_up_to = getattr(config, "embedded_constants_max_bytes", nullcontext)
    with on_host(), jax.default_device(_inline_device()), embedding_up_to(2**20):
        return cpu_jit(function, optimized=optimized).lower(example).compile()
