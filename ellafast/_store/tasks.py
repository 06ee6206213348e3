"""The task store: ids, per-task tables, stored rows and shared state, changed all or nothing."""

import sys
import traceback
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np

from .._input.checks import NO_INTEGERS
from .._input.ids import Groups
from .._runtime.memory import zeros
from .index import TaskIndex
from .rows import COUNT, compact_rows
from .table import Table

NO_ROWS = np.zeros((0, 2))
NO_EXTENTS = np.zeros((0, 2), np.int64)


Result = TypeVar("Result")


class _Undo(NamedTuple):
    tasks: int
    used: int
    garbage: int
    shared: np.ndarray
    tables: dict[str, Table]
    arena: Table
    known: Any  # indexes the existing tasks that may change
    saved: Any  # their rows in each table


class TaskStore:
    """All changes go through `atomically`. Inside it, after `open_one` or `open_many`, a caller may write to `shared`,
    to the table rows of the tasks that it opened, and past the used rows of the arena. It may also replace whole
    tables, or `shared`.

    Stored rows are described in `rows`; their extents are the table "extents".
    """

    def __init__(self, shared: np.ndarray, widths: dict[str, int], row_width: int | None) -> None:
        self.index = TaskIndex()
        self.shared = shared
        self.tables = {name: Table(np.zeros((0, width))) for name, width in widths.items()}
        self.arena = Table(NO_ROWS if row_width is None else np.zeros((0, row_width)))
        self.has_rows = row_width is not None
        if self.has_rows:
            self.tables["extents"] = Table(NO_EXTENTS)
        self.used = self.garbage = 0  # rows of the arena; of those, the ones that no task points at
        self.undo: _Undo | None = None
        self._backup = np.empty_like(shared)

    def __len__(self) -> int:
        return len(self.index.ids)

    def table(self, name: str) -> np.ndarray:
        """The rows in use."""
        return self.tables[name].array[: len(self.index.ids)]

    @property
    def extents(self) -> np.ndarray:
        return self.tables["extents"].array if self.has_rows else NO_EXTENTS

    def rows_of(self, slot: int) -> np.ndarray:
        start, count = self.extents[slot]
        return self.arena.array[start : start + count]

    def atomically(self, change: Callable[..., Result], *arguments: Any) -> Result:
        """The one transaction: `change(*arguments)` takes effect whole, or is undone.

        It is no context manager, because an interrupt can land between a `with` statement and its body.
        """
        try:
            result = change(*arguments)
            self.undo = None
        except BaseException:
            self._roll_back()
            raise
        return result

    def recover(self) -> None:
        """Undo a change that a second interrupt or a fork left open. Call it with the model's lock held."""
        for frame, _ in traceback.walk_stack(sys._getframe()):
            if frame.f_code is TaskStore.atomically.__code__ and frame.f_locals["self"] is self:
                raise RuntimeError("the model was used from inside its own update, by a signal handler or a learner")
        self._roll_back()

    def _begin(self, known: Any) -> None:
        if self.garbage > 1024 and 2 * self.garbage > self.used:
            self.compact()
        if len(self._backup) != len(self.shared):
            self._backup = np.empty_like(self.shared)
        self._backup[...] = self.shared
        saved = () if known is None else [table.array[known].copy() for table in self.tables.values()]
        fields = len(self.index.ids), self.used, self.garbage, self.shared, self.tables, self.arena, known, saved
        self.undo = tuple.__new__(_Undo, fields)  # its own constructor would be a tenth of the facade's time

    def _roll_back(self) -> None:
        """Each step may be repeated, so this may itself be interrupted."""
        if (undo := self.undo) is None:
            return
        for table in (*undo.tables.values(), undo.arena):
            table.reopen()
        undo.arena.clear(undo.used, self.used)
        for table in undo.tables.values():
            table.clear(undo.tasks, len(self.index.ids))
        for table, rows in zip(undo.tables.values(), undo.saved):
            table.array[undo.known] = rows
        self.index.truncate(undo.tasks)
        self.used, self.garbage, self.tables, self.arena = undo.used, undo.garbage, undo.tables, undo.arena
        self.shared = undo.shared
        self.shared[...] = self._backup
        self.undo = None

    def open_one(self, given: Any, key: Any) -> int:
        """Begin a change to one task, known or new, and return its slot."""
        index = self.index
        slot = index.slots.get(key)
        self._begin(slot)
        if slot is None:
            slot = len(index.ids)
            for table in self.tables.values():
                if slot >= len(table.array):
                    table.reserve(slot + 1)
            index.ids.append(given)
            index.slots[key] = slot
        return slot

    def open_many(self, ids: list[Any], keys: list[Any]) -> np.ndarray:
        """Begin a change to distinct tasks, known or new, and return their slots."""
        if len(keys) == 1:
            return np.array([self.open_one(ids[0], keys[0])])
        slots = self.index.find_keys(keys)
        self._begin(slots[slots >= 0])
        self.index.admit(ids, keys, slots)
        for table in self.tables.values():
            table.reserve(len(self))
        return slots

    def replace(self, **arrays: np.ndarray) -> None:
        """Swap in whole tables, leaving the old ones to `rollback`."""
        self.tables = self.tables | {name: Table(array) for name, array in arrays.items()}

    def place_one(self, slot: int, rows: int) -> int:
        """Make room at the end of the arena for a task's earlier rows and new ones."""
        place, earlier = self.used, self.tables["extents"].array.item(slot, COUNT)
        if place + earlier + rows > len(self.arena.array):
            self.arena.reserve(place + earlier + rows)
        self.used, self.garbage = place + earlier + rows, self.garbage + earlier
        return place

    def place_many(self, slots: np.ndarray, groups: Groups) -> np.ndarray:
        if not self.has_rows:
            return NO_INTEGERS
        if len(slots) == 1:
            return np.array([self.place_one(slots.item(), groups.starts.item(1))])
        earlier = self.extents[slots, COUNT]
        sizes = earlier + np.diff(groups.starts)
        ends = self.used + np.cumsum(sizes)
        self.arena.reserve(int(ends[-1]))
        self.used, self.garbage = int(ends[-1]), self.garbage + int(earlier.sum())
        return ends - sizes

    def release_rows(self, slots: np.ndarray) -> None:
        self.garbage += int(self.extents[slots, COUNT].sum())
        self.extents[slots] = 0

    def drop_rows(self, slots: Any) -> None:
        """Let go of the arena, in which only these tasks have rows."""
        self.extents[slots] = 0
        if self.used > 1 << 14:
            self.arena = Table(np.zeros((0, self.arena.array.shape[1])))
        else:
            self.arena.array[: self.used] = 0
        self.used = self.garbage = 0

    def packed_rows(self) -> tuple[np.ndarray, np.ndarray]:
        """The stored rows without gaps, in the order of the tasks, and their extents."""
        extents = self.table("extents").copy()
        rows = zeros((int(extents[:, COUNT].sum()), self.arena.array.shape[1]))
        compact_rows(self.arena.array, extents, rows)
        return rows, extents

    def compact(self) -> None:
        rows, extents = self.packed_rows()
        tables = self.tables | {"extents": Table(extents)}
        self.arena, self.tables, self.used, self.garbage = Table(rows), tables, len(rows), 0

    def without(self, slot: int) -> "TaskStore":
        """A copy with no trace of one task. Later tasks move up a slot."""
        store = TaskStore(self.shared.copy(), {}, None)
        store.index = TaskIndex(self.index.ids[:slot] + self.index.ids[slot + 1 :])
        for name in self.tables:
            old = self.table(name)
            new = zeros((len(old) - 1, old.shape[1]), old.dtype)
            new[:slot], new[slot:] = old[:slot], old[slot + 1 :]
            store.tables[name] = Table(new)
        store.has_rows, store.arena = self.has_rows, self.arena
        if self.has_rows:
            store.compact()
        return store

    def copy(self) -> "TaskStore":
        store = TaskStore(self.shared.copy(), {}, None)
        store.index = TaskIndex(list(self.index.ids))
        for name in self.tables:
            rows = self.table(name)
            store.tables[name] = Table(zeros(rows.shape, rows.dtype))
            store.tables[name].array[...] = rows
        store.has_rows, store.arena = self.has_rows, self.arena
        if self.has_rows:
            store.compact()
        return store

    def export(self) -> dict[str, np.ndarray]:
        """Views of all that must be saved, but for the ids."""
        arrays = {"shared": self.shared} | {name: self.table(name) for name in self.tables}
        if self.has_rows:
            arrays["rows"], arrays["extents"] = self.packed_rows()
        return arrays

    def restore(self, ids: Any, arrays: dict[str, np.ndarray]) -> None:
        """Take over exported arrays, which are checked against this empty store's layout."""
        index = TaskIndex.of_saved(ids)
        empty = self.export()
        if arrays.keys() != empty.keys():
            raise ValueError(f"it has the arrays {sorted(arrays)}, not {sorted(empty)}")
        for name, array in arrays.items():
            length = {"shared": len(self.shared), "rows": len(array)}.get(name, len(ids))
            if array.shape != (length, *empty[name].shape[1:]) or array.dtype != empty[name].dtype:
                raise ValueError(f"its array {name!r} has the wrong shape or type: {array.shape}, {array.dtype}")
        if self.has_rows:
            rows, (starts, counts) = arrays["rows"], arrays["extents"].T
            within = ((counts >= 0) & (counts <= len(rows))).all() and counts.sum() == len(rows)
            if not (within and np.array_equal(starts, np.cumsum(counts) - counts) and (rows[:, -1] > 0).all()):
                raise ValueError("its stored rows do not match their extents")
            self.arena, self.used = Table(rows), len(rows)
        self.index, self.shared = index, arrays["shared"]
        self.tables = {name: Table(arrays[name]) for name in self.tables}
