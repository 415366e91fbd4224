"""Run tasks on all cores."""

import itertools
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import TypeVar

_MOST_CORES = 16

T = TypeVar("T")


def core_count() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, _MOST_CORES)


def thread_count() -> int:
    return core_count() + 1  # one more hides the hand-over to XLA's threads


def in_parallel(tasks: Iterable[Callable[[], T]], threads: int | None = None) -> Iterator[T]:
    """The results of the tasks, in order. Only a few run ahead, which bounds memory."""
    tasks, threads = iter(tasks), threads or thread_count()
    first = list(itertools.islice(tasks, 2))
    if len(first) < 2 or threads == 1:
        yield from (task() for task in itertools.chain(first, tasks))
        return
    with ThreadPoolExecutor(threads) as pool:
        waiting: deque[Future[T]] = deque()
        for task in itertools.chain(first, tasks):
            waiting.append(pool.submit(task))
            if len(waiting) > 2 * threads:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()


def for_each(function: Callable[[T], object], items: Sequence[T]) -> None:
    """Call `function` on each item, on all cores."""
    if len(items) == 1:
        function(items[0])
    else:
        deque(in_parallel((partial(function, item) for item in items), core_count()), maxlen=0)


def one_ahead(items: Iterator[T]) -> Iterator[T]:
    """The same items, with the next being made in a thread while this one is used."""
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = pool.submit(next, items, None)
            yield item
