"""An array that grows by rows without ever holding two copies of itself."""

import contextlib
import math
import mmap
import sys
from typing import Any

import numpy as np

from ._limits import check_memory

_MAP_FROM = 1 << 18  # bytes
_HUGE_PAGE = 1 << 21  # a mapping of whole ones is aligned to them, and takes one page fault for each


class _Mapping(mmap.mmap):
    """Private zeroed pages. They count as memory only once written, and Linux remaps them to grow."""


def zeros(shape: tuple[int, ...], dtype: Any = np.float64) -> np.ndarray:
    """Zeros that a `Table` can take over and grow in place."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if size < _MAP_FROM or sys.platform != "linux":
        return np.zeros(shape, dtype)
    try:
        mapping = _Mapping(-1, _whole_pages(size), flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
    except OSError as error:
        raise MemoryError(f"cannot allocate {size:,} bytes") from error
    with contextlib.suppress(OSError):
        mapping.madvise(mmap.MADV_HUGEPAGE)
    return _over(mapping, shape[1:], dtype)[: shape[0]]


def _whole_pages(size: int) -> int:
    return -(-size // _HUGE_PAGE) * _HUGE_PAGE


def _over(mapping: _Mapping, row: tuple[int, ...], dtype: Any) -> np.ndarray:
    """As many rows as fit. Unlike the ndarray constructor, frombuffer pins the mapping under a live view."""
    numbers = np.frombuffer(mapping, dtype)
    return numbers[: len(numbers) - len(numbers) % math.prod(row)].reshape(-1, *row)


def _mapping_of(array: Any) -> _Mapping | None:
    while isinstance(array, np.ndarray):
        array = array.base
    return array.obj if isinstance(array, memoryview) and isinstance(array.obj, _Mapping) else None


def scratch(size: int) -> np.ndarray:
    """Uninitialised doubles that start on a cache line."""
    buffer = np.empty(size + 8)
    start = -buffer.ctypes.data % 64 // 8
    return buffer[start : start + size]


def split_flat(flat: np.ndarray, shapes: list[tuple[int, ...]]) -> list[np.ndarray]:
    """Views of consecutive stretches of a vector."""
    parts, at = [], 0
    for shape in shapes:
        parts.append(flat[at : at + math.prod(shape)].reshape(shape))
        at += parts[-1].size
    return parts


class Table:
    """Rows of zeros until written. The owner keeps count of those in use, and zeroes what it gives up."""

    __slots__ = ("_growing", "array")

    def __init__(self, array: np.ndarray) -> None:
        self.array = array
        self._growing: _Mapping | None = None  # holds the rows while no view of them may exist

    def reopen(self) -> None:
        """View the rows again after they have grown, or after an interrupt in the middle of that."""
        if self._growing is not None:
            self.array = _over(self._growing, self.array.shape[1:], self.array.dtype)
            self._growing = None

    def clear(self, first: int, last: int) -> None:
        """Zero these rows. Whole mapped pages are handed back instead, which is quick even for gigabytes."""
        rows, mapping = self.array[first:last], _mapping_of(self.array)
        if mapping is not None and rows.nbytes > 2 * _HUGE_PAGE:
            start = first * rows.strides[0]
            low, high = _whole_pages(start), (start + rows.nbytes) // _HUGE_PAGE * _HUGE_PAGE
            with contextlib.suppress(OSError):  # as when the process has locked its memory
                mapping.madvise(mmap.MADV_DONTNEED, low, high - low)
                edges = rows.reshape(-1).view(np.uint8)
                edges[: low - start] = edges[high - start :] = 0
                return
        rows[...] = 0

    def reserve(self, rows: int) -> None:
        if rows <= len(self.array):
            return
        (capacity, width), dtype = self.array.shape, self.array.dtype
        if rows * width * 8 > _MAP_FROM:
            check_memory(rows * width, f"storage for {rows:,} tasks or rows", "use fewer features or keep_rows=False")
        shape = (max(rows, capacity + capacity // 2, 16), width)
        self._growing = _mapping_of(self.array)
        if self._growing is not None:
            self.array = np.zeros((0, width), dtype)
            with contextlib.suppress(BufferError, OSError):  # a view is still alive: copy instead
                self._growing.resize(_whole_pages(shape[0] * width * dtype.itemsize))
            self.reopen()
        if rows > len(self.array):
            larger = zeros(shape, dtype)
            larger[: len(self.array)] = self.array
            mapping = _mapping_of(larger)
            self.array = larger if mapping is None else _over(mapping, (width,), dtype)
