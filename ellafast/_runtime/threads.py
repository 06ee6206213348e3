"""Spreading kernels over threads. Work is cut the same way for any number of them, so results agree."""

import collections
import itertools
import threading
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import numpy as np

from .memory import scratch

Item = TypeVar("Item")
Result = TypeVar("Result")

CHUNK_EFFORT = 2e7  # multiply-adds: a few milliseconds, against tens of microseconds to hand a chunk over


def chunks(effort: np.ndarray) -> list[slice]:
    """Cut tasks, given the multiply-adds of each, into runs of similar cost."""
    ends = np.flatnonzero(np.diff(np.cumsum(effort) // CHUNK_EFFORT)) + 1
    return [slice(*pair) for pair in itertools.pairwise([0, *ends.tolist(), len(effort)]) if pair[0] < pair[1]]


def in_order(
    function: Callable[[Item, np.ndarray], Result], items: list[Item], threads: int, work: np.ndarray
) -> Generator[Result, None, None]:
    """`function(item, work)` for each item. Threads run ahead of the caller, each with scratch of its own.

    Close the iterator before undoing anything: that waits for the threads.
    """
    if threads == 1 or len(items) < 2:
        yield from (function(item, work) for item in items)
        return
    own = threading.local()

    def run(item: Item) -> Result:
        if not hasattr(own, "work"):
            own.work = scratch(len(work))
        return function(item, own.work)

    # A pool for each call leaves no threads behind for a fork to lose.
    pool = ThreadPoolExecutor(threads, "ellafast")
    try:
        waiting: collections.deque[Future[Result]] = collections.deque()
        for item in items:
            waiting.append(pool.submit(run, item))
            if len(waiting) > 4 * threads:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def run_all(
    function: Callable[[Item, np.ndarray], Result], items: Iterable[Item], threads: int, work: np.ndarray
) -> list[Result]:
    if threads == 1:
        return [function(item, work) for item in items]
    return list(in_order(function, list(items), threads, work))


def row_chunks(rows: int, threads: int) -> list[slice]:
    """Slices of rows for prediction. A row's result does not depend on the cut."""
    size = 1 << 20 if threads == 1 else 1 << 16
    return [slice(start, start + size) for start in range(0, rows, size)]
