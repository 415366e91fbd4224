"""Run tasks on all cores."""

import itertools
import math
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache, partial
from operator import call
from pathlib import Path

_MOST_CORES = 16
_CGROUP = "/sys/fs/cgroup"


def _read_numbers(*paths: str) -> list[float]:
    return [float(word) for path in paths for word in Path(path).read_text("ascii").split()]


@cache
def _quota() -> float:
    """How many cores' worth of time the control group allows, as in a container."""
    quotas = [math.inf]
    with suppress(OSError, ValueError):  # cgroup version 1
        quota, period = _read_numbers(
            *(f"{_CGROUP}/cpu/cpu.cfs_{x}_us" for x in ("quota", "period"))
        )
        quotas.append(quota / period if quota > 0 else math.inf)
    own = Path("/")
    with suppress(OSError):
        own /= Path("/proc/self/cgroup").read_text("utf-8").rpartition("0::")[2].strip()
    for group in (own, *own.parents):
        with suppress(OSError, ValueError):  # "max" stands for no limit
            quota, period = _read_numbers(f"{_CGROUP}{group}/cpu.max")
            quotas.append(quota / period)
    return min(quotas)


def _limit() -> int | None:
    """The most threads that the environment asks for."""
    for name in ("PI0JAX_NUM_THREADS", "OMP_NUM_THREADS"):
        setting = os.environ.get(name, "").partition(",")[0].strip()  # OpenMP allows a list
        if setting.isdecimal() and int(setting) > 0:
            return int(setting)
        if setting and name == "PI0JAX_NUM_THREADS":
            raise ValueError(f"{name} must be a whole number from 1, got {setting!r}")
    return None


def core_count() -> int:
    return math.ceil(min(os.process_cpu_count() or 1, _quota(), _limit() or _MOST_CORES))


def thread_count() -> int:
    """Unless the number is limited, one more hides the hand-over to XLA's threads."""
    return min(core_count() + 1, _limit() or _MOST_CORES + 1)


def in_parallel[T](tasks: Iterable[Callable[[], T]], threads: int | None = None) -> Iterator[T]:
    """The results of the tasks, in order. Only a few run ahead, which bounds memory."""
    tasks, threads = iter(tasks), threads or thread_count()
    first = list(itertools.islice(tasks, 2))
    if len(first) < 2 or threads == 1:
        yield from (task() for task in itertools.chain(first, tasks))
        return
    with ThreadPoolExecutor(threads) as pool:
        yield from pool.map(call, itertools.chain(first, tasks), buffersize=2 * threads)


def for_each[T](function: Callable[[T], object], items: Sequence[T]) -> None:
    """Call `function` on each item, on all cores."""
    if len(items) <= 1:
        deque(map(function, items), maxlen=0)
    else:
        deque(in_parallel((partial(function, item) for item in items), core_count()), maxlen=0)


def one_ahead[T](items: Iterator[T]) -> Iterator[T]:
    """The same items, with the next being made in a thread while this one is used."""
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = pool.submit(next, items, None)
            yield item
