"""Name a program and the machine that it is compiled for, in a way that other processes share."""

import hashlib
import os
import platform
import sys
from contextlib import suppress
from dataclasses import fields, is_dataclass
from functools import cache
from pathlib import Path
from types import FunctionType
from typing import Any

import equinox
import jax
import jaxlib
import numpy as np

_PACKAGE = Path(__file__).parent.parent
_PROCESSOR_FIELDS = (
    *("vendor_id", "cpu family", "model", "model name", "stepping", "flags"),
    *("CPU implementer", "CPU part", "Features", "cpu", "isa"),
)


class ForeignError(Exception):
    """The value involves code from outside pi0jax, which may change without notice."""


def _own_name(code: Any) -> str:
    module, name = code.__module__ or "", code.__qualname__
    if module.partition(".")[0] != "pi0jax" or "<" in name:  # a closure has hidden state
        raise ForeignError(name)
    return f"{module}.{name}"


def spelled_out(value: Any) -> str:
    """Text that determines the value, given pi0jax's source. Arrays count by shape and type."""
    if value is None or type(value) in (bool, int, float, str) or isinstance(value, np.dtype):
        return repr(value)
    if isinstance(value, np.ndarray | np.generic | jax.Array):
        return f"{value.dtype}{value.shape}{getattr(value, 'weak_type', False)}"
    if isinstance(value, type | FunctionType):
        return _own_name(value)
    if isinstance(value, tuple | list):
        kind = type(value).__name__ if type(value) in (tuple, list) else _own_name(type(value))
        return f"{kind}({','.join(map(spelled_out, value))})"
    if is_dataclass(value):
        parts = [getattr(value, field.name) for field in fields(value)]
        return _own_name(type(value)) + spelled_out(parts)
    raise ForeignError(type(value).__name__)


def source_digest() -> str:
    digest = hashlib.sha256()
    for folder, _, names in sorted(os.walk(_PACKAGE)):
        for name in sorted(name for name in names if name.endswith((".py", ".json"))):
            with open(os.path.join(folder, name), "rb") as file:
                digest.update(name.encode() + file.read())
    return digest.hexdigest()


SOURCE_AT_IMPORT = source_digest()


@cache
def _processor() -> list[str]:
    """Its model and features; or, where those are not known, the name of this very machine."""
    with suppress(OSError), open("/proc/cpuinfo", encoding="utf-8") as file:
        first = file.read(2**14).partition("\n\n")[0].splitlines()
        if known := [line for line in first if line.partition(":")[0].strip() in _PROCESSOR_FIELDS]:
            return known
    return [platform.processor(), platform.node()]


def environment(device: Any) -> str:
    """All else that shapes an executable for this device."""
    versions = [library.__version__ for library in (jax, jaxlib, np, equinox)]
    options = {**jax.config.values, "jax_default_device": None}
    hardware = (device.id, device.device_kind, device.client.platform_version, _processor())
    system = (sys.version, sys.platform, platform.machine(), os.environ.get("XLA_FLAGS"))
    return repr((SOURCE_AT_IMPORT, versions, sorted(options.items()), hardware, system))
