"""An array that grows by rows without ever holding two copies of itself."""

import contextlib
import mmap

import numpy as np

from .._runtime.limits import check_memory
from .._runtime.memory import HUGE_PAGE, MAP_FROM, Mapping, mapping_of, rows_over, whole_pages, zeros


class Table:
    """Rows of zeros until written. The owner keeps count of those in use, and zeroes what it gives up."""

    __slots__ = ("_growing", "_lease", "array")

    def __init__(self, array: np.ndarray) -> None:
        self.array = array
        self._growing: Mapping | None = None  # holds the rows while no view of them may exist
        self._lease: list[bool] = []

    def lend(self, lease: list[bool]) -> np.ndarray:
        """The rows, to one who keeps only their address. The lease is emptied before they move, or are lent again."""
        if self._lease is not lease:
            self._lease.clear()
            self._lease = lease
        return self.array

    def reopen(self) -> None:
        """View the rows again after they have grown, or after an interrupt in the middle of that."""
        if self._growing is not None:
            self.array = rows_over(self._growing, self.array.shape[1:], self.array.dtype)
            self._growing = None

    def clear(self, first: int, last: int) -> None:
        """Zero these rows. Whole mapped pages are handed back instead, which is quick even for gigabytes."""
        rows, mapping = self.array[first:last], mapping_of(self.array)
        if mapping is not None and rows.nbytes > 2 * HUGE_PAGE:
            start = first * rows.strides[0]
            low, high = whole_pages(start), (start + rows.nbytes) // HUGE_PAGE * HUGE_PAGE
            with contextlib.suppress(OSError):  # as when the process has locked its memory
                mapping.madvise(mmap.MADV_DONTNEED, low, high - low)
                edges = rows.reshape(-1).view(np.uint8)
                edges[: low - start] = edges[high - start :] = 0
                return
        rows[...] = 0

    def reserve(self, rows: int) -> None:
        if rows <= len(self.array):
            return
        self._lease.clear()
        (capacity, width), dtype = self.array.shape, self.array.dtype
        if rows * width * 8 > MAP_FROM:
            check_memory(rows * width, f"storage for {rows:,} tasks or rows", "use fewer features or keep_rows=False")
        # A small table grows by copying into fresh pages, so it does that seldom.
        shape = (max(rows, capacity + capacity // 2, min(4 * capacity, (MAP_FROM - 1) // (8 * width or 1)), 16), width)
        self._growing = mapping_of(self.array)
        if self._growing is not None:
            self.array = np.zeros((0, width), dtype)
            with contextlib.suppress(BufferError, OSError):  # a view is still alive: copy instead
                self._growing.resize(whole_pages(shape[0] * width * dtype.itemsize))
            self.reopen()
        if rows > len(self.array):
            larger = zeros(shape, dtype)
            larger[: len(self.array)] = self.array
            mapping = mapping_of(larger)
            self.array = larger if mapping is None else rows_over(mapping, (width,), dtype)
