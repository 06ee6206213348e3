"""Arrays that can grow in place, and scratch space."""

import contextlib
import ctypes
import math
import mmap
import sys
import threading
from typing import Any

import numpy as np

MAP_FROM = 1 << 18  # bytes
HUGE_PAGE = 1 << 21  # a mapping of whole ones is aligned to them, and takes one page fault for each
_KEPT_SCRATCH = 1 << 18  # numbers; pages that are never touched cost no memory
_threads = threading.local()


class Mapping(mmap.mmap):
    """Private zeroed pages. They count as memory only once written, and Linux remaps them to grow."""


def zeros(shape: tuple[int, ...], dtype: Any = np.float64) -> np.ndarray:
    """Zeros that a `Table` can take over and grow in place."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if size < MAP_FROM or sys.platform != "linux":
        return np.zeros(shape, dtype)
    try:
        mapping = Mapping(-1, whole_pages(size), flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
    except OSError as error:
        raise MemoryError(f"cannot allocate {size:,} bytes") from error
    with contextlib.suppress(OSError):
        mapping.madvise(getattr(_threads, "pages", mmap.MADV_HUGEPAGE))
    return rows_over(mapping, shape[1:], dtype)[: shape[0]]


def prefer_small_pages() -> None:
    """For this thread's `zeros`, also as they grow. Huge ones are quicker in all, but each can take milliseconds."""
    if sys.platform == "linux":
        _threads.pages = mmap.MADV_NOHUGEPAGE


def whole_pages(size: int) -> int:
    return -(-size // HUGE_PAGE) * HUGE_PAGE


def rows_over(mapping: Mapping, row: tuple[int, ...], dtype: Any) -> np.ndarray:
    """As many rows as fit. Unlike the ndarray constructor, frombuffer pins the mapping under a live view."""
    numbers = np.frombuffer(mapping, dtype)
    return numbers[: len(numbers) - len(numbers) % math.prod(row)].reshape(-1, *row)


def mapping_of(array: Any) -> Mapping | None:
    while isinstance(array, np.ndarray):
        array = array.base
    return array.obj if isinstance(array, memoryview) and isinstance(array.obj, Mapping) else None


def scratch(size: int) -> np.ndarray:
    """Uninitialised doubles that start on a cache line."""
    buffer = np.empty(size + 8)
    start = -ctypes.addressof(ctypes.c_char.from_buffer(buffer.data)) % 64 // 8
    return buffer[start : start + size]


def own_scratch(size: int) -> np.ndarray:
    """At least so much `scratch`, for one call of a kernel. Unless it is large, a thread gets the same again."""
    if size > _KEPT_SCRATCH:
        return scratch(size)
    if (kept := getattr(_threads, "scratch", None)) is None:
        kept = _threads.scratch = scratch(_KEPT_SCRATCH)
    return kept
