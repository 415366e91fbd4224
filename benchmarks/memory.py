"""This process's resident memory, which includes XLA's and Arrow's. It is NaN outside Linux."""

import ctypes
import re
import sys
from pathlib import Path


def megabytes(field):
    if sys.platform != "linux":
        return float("nan")
    return int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def peak_memory(call):
    """The result of the call, and the MB that it added at its peak."""
    if sys.platform == "linux":
        # Memory that the allocator has kept would hide the call's own.
        getattr(ctypes.CDLL(None), "malloc_trim", int)(0)
        Path("/proc/self/clear_refs").write_text("5")  # forgets the earlier peak
    before = megabytes("VmRSS")
    return call(), max(megabytes("VmHWM") - before, 0)
