"""A copy of a store as it was at one moment, made bit by bit while the store goes on changing."""

import collections
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .._runtime.memory import zeros
from .index import TaskIndex
from .rows import COUNT, START
from .tasks import NO_ROWS, TaskStore

_AT_ONCE = 1 << 14  # numbers: tens of microseconds, for which the store's users wait


class _Piece(NamedTuple):
    slots: np.ndarray
    tables: list[np.ndarray]
    rows: np.ndarray


class Snapshot:
    """Until it is closed, the store has it `keep` each task that a change is about to open. None may be vacated."""

    def __init__(self, store: TaskStore) -> None:
        """Call with the store's lock held."""
        self.store, self.shared, self.vacant = store, store.shared.copy(), set(store.index.vacant)
        self.names, self.are_kept = list(store.tables), np.zeros(len(store), bool)
        self.counts = store.table("extents")[:, COUNT].copy() if store.has_rows else np.zeros(len(store), np.int64)
        self.kinds = [(table.array.shape[1], table.array.dtype) for table in store.tables.values()]
        self.row_width = store.arena.array.shape[1]
        self.pieces: collections.deque[_Piece] = collections.deque()
        store.before_opening = self.keep

    def keep(self, slots: Any) -> None:
        """Call with the store's lock held."""
        store, slots = self.store, np.atleast_1d(slots)
        slots = slots[slots < len(self.are_kept)]
        if len(slots := slots[~self.are_kept[slots]]):
            rows = NO_ROWS
            if store.has_rows:
                rows = np.empty((self.counts[slots].sum(), self.row_width))
                store.gather(store.extents[slots], rows)
            self.pieces.append(_Piece(slots, [store.tables[name].array[slots] for name in self.names], rows))
            self.are_kept[slots] = True

    def close(self) -> None:
        if self.store.before_opening == self.keep:
            self.store.before_opening = None

    def _place(self, copy: TaskStore, starts: np.ndarray) -> None:
        slots, tables, rows = self.pieces.popleft()
        for name, own in zip(self.names, tables):
            copy.tables[name].array[slots] = own
        if len(rows):
            counts = self.counts[slots]
            copy.arena.array[np.repeat(starts[slots] + counts - np.cumsum(counts), counts) + np.arange(len(rows))] = (
                rows
            )

    def completed(self, in_turn: Callable[..., Any]) -> TaskStore:
        """The copy, without vacant slots. `in_turn(function, *arguments)` calls a function under the store's lock."""
        copy, count, starts = TaskStore(self.shared, {}, None), len(self.counts), np.cumsum(self.counts) - self.counts
        copy.replace(**{name: zeros((count, width), dtype) for name, (width, dtype) in zip(self.names, self.kinds)})
        if self.store.has_rows:
            copy.has_rows = True
            copy.take_rows(zeros((int(self.counts.sum()), self.row_width)), self.counts)
        sizes = self.counts * self.row_width + sum(width for width, _ in self.kinds)
        for slots in np.split(np.arange(count), np.flatnonzero(np.diff(np.cumsum(sizes) // _AT_ONCE)) + 1):
            in_turn(self.keep, slots)
            while self.pieces:
                self._place(copy, starts)
        self.close()
        if copy.has_rows:
            copy.extents[:, START] = starts
        copy.index = TaskIndex(self.store.index.ids[:count])
        copy.index.vacant = self.vacant
        return copy.copy() if self.vacant else copy
