"""The task store: ids, per-task tables, stored rows and shared state, changed all or nothing."""

import functools
import itertools
import operator
import sys
import traceback
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from .._input.checks import NO_INTEGERS
from .._input.ids import Groups
from .._runtime.memory import zeros
from .index import TaskIndex, Vacancy
from .layout import SavedArrays
from .rows import COUNT, NEGLIGIBLE, START, compact_rows
from .table import Table

LEAST_GARBAGE = 1024
NO_ROWS = np.zeros((0, 2))
NO_EXTENTS = np.zeros((0, 2), np.int64)
_LONG_CALL = 10_000  # rows
_LONG, _FEW = 256, 8  # a task gets room to spare from so many rows, or from so many times those of the call
_LEAST_OWED = 1e-60
_NO_ROOM = -1, -1

Result = TypeVar("Result")
Restore = Callable[["TaskStore", int], None]  # is told the number of the change


class _Undo(NamedTuple):
    tasks: int
    used: int
    garbage: int
    tables: dict[str, Table]
    arena: Table
    known: Any  # indexes the existing tasks that may change
    saved: Any  # their rows in each table
    change: int
    restore: Restore | None
    companions: list[Any]  # other things to roll back


class _Guarded(NamedTuple):
    table: Table
    slots: np.ndarray
    rows: np.ndarray

    def _roll_back(self) -> None:
        self.table.reopen()
        self.table.array[self.slots] = self.rows


class _Enlisted(NamedTuple):
    within: TaskIndex
    earlier: int

    def _roll_back(self) -> None:
        self.within.truncate(self.earlier)


class _Refaded(NamedTuple):
    """A task's extent and its entry in `fading`, before they changed. It may have moved `to` another start."""

    extents: Table
    slot: int
    start: int
    rows: int
    fading: dict[int, float]
    factor: float
    to: int

    def _roll_back(self) -> None:
        self.extents.reopen()
        self.extents.array[self.slot] = self.start, self.rows
        self.fading.pop(self.to, None)
        if self.factor != 1.0:
            self.fading[self.start] = self.factor


class TaskStore:
    """All changes go through `atomically`. Inside it, after `open_one` or `open_many`, a caller may write to `shared`,
    to the table rows of the tasks that it opened, and past the used rows of the arena. It may also replace whole
    tables.

    Stored rows are described in `rows`; their extents are the table "extents". A long task's rows may owe a decay,
    which `fading` has. So their weights are read through `rows_of`, `rows_at` or `gather`, and never from the arena.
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
        self._room: dict[int, tuple[int, int]] = {}  # by slot: where a long task starts, and how far it may grow
        self.fading: dict[int, float] = {}  # by a task's start: what its stored weights are to be multiplied by
        self._unfaded: list[tuple[slice, float]] = []  # new rows of such tasks, which have their true weights so far
        self.undo: tuple[Any, ...] | None = None  # a plain tuple of `_Undo`'s fields, which is quicker to make
        self._measured: Any = None
        self._capacity = 0  # the tasks that the measured tables have room for
        self.changes = 0  # begun or undone, so that whatever was derived from the store can tell that it is stale
        self.backup = np.empty_like(shared)
        self._closed_up: TaskStore | None = None
        self.least_garbage: float = LEAST_GARBAGE  # rows, up to which no change starts with a compaction
        self.before_opening: Callable[[Any], None] | None = None  # is told of known tasks that may change

    def __len__(self) -> int:
        """The slots, vacant ones included."""
        return len(self.index.ids)

    @property
    def count(self) -> int:
        """The tasks. What is learned must not depend on vacant slots, since a saved model has none."""
        return len(self.index.ids) - len(self.index.vacant)

    def filled(self, name: str) -> np.ndarray:
        """A table without its vacant rows."""
        return np.delete(self.table(name), list(self.index.vacant), axis=0) if self.index.vacant else self.table(name)

    def table(self, name: str) -> np.ndarray:
        """The rows in use."""
        return self.tables[name].array[: len(self.index.ids)]

    @property
    def extents(self) -> np.ndarray:
        return self.tables["extents"].array if self.has_rows else NO_EXTENTS

    def rows_of(self, slot: int) -> np.ndarray:
        start, count = self.extents[slot]
        rows = self.arena.array[start : start + count]
        if count and start in self.fading:
            rows = rows.copy()
            rows[:, -1] *= self.fading[start]
        return rows

    def rows_at(self, places: np.ndarray) -> np.ndarray:
        """A copy of these rows of the arena."""
        rows, extents = self.arena.array[places], self.table("extents")
        for start, count in extents[np.isin(extents[:, START], list(self.fading))].tolist():
            rows[(places >= start) & (places < start + count), -1] *= self.fading[start]
        return rows

    def gather(self, extents: np.ndarray, target: np.ndarray) -> None:
        """Copy the rows of these extents to `target`, in order and without gaps, and point the extents at them."""
        factors = [self.fading.get(start) for start in extents[:, START].tolist()] if self.fading else []
        compact_rows(self.arena.array, extents, target)
        for (start, count), factor in itertools.compress(zip(extents, factors), factors):
            target[start : start + count, -1] *= factor

    def is_small_beside(self, tasks: int, rows: int) -> bool:
        """Whether a call is so long that it had better run on a copy, where readers need not wait for it."""
        return rows >= _LONG_CALL and 16 * tasks >= len(self) and 16 * rows >= self.used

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

    def open_slots(self, known: Any, restore: Restore | None = None, saves_rows: bool = True) -> None:
        """Begin a change to one known task, to an array of them, or to None.

        With a way to `restore` the shared state, the caller backs it up itself, and may see to the tasks' rows too.
        """
        self.changes = change = self.changes + 1
        self._closed_up = None
        if self.before_opening is not None and known is not None:
            self.before_opening(known)
        if self.garbage > self.least_garbage and 2 * self.garbage > self.used:
            self.compact()
        if restore is None:
            if len(self.backup) != len(self.shared):
                self.backup = np.empty_like(self.shared)
            self.backup[...] = self.shared
        saved = self._copy_rows(known) if saves_rows else ()
        self.undo = (
            len(self.index.ids),
            self.used,
            self.garbage,
            self.tables,
            self.arena,
            known,
            saved,
            change,
            restore,
            [],
        )

    def _copy_rows(self, known: Any) -> list[np.ndarray]:
        return [table.array[known].copy() for table in self.tables.values()]

    def _roll_back(self) -> None:
        """Each step may be repeated, so this may itself be interrupted."""
        if self.undo is None:
            return
        undo = _Undo._make(self.undo)
        self.changes += 1
        for companion in reversed(undo.companions):
            companion._roll_back()
        for table in (*undo.tables.values(), undo.arena):
            table.reopen()
        undo.arena.clear(undo.used, self.used)
        for table in undo.tables.values():
            table.clear(undo.tasks, len(self.index.ids))
        for table, rows in zip(undo.tables.values(), undo.saved):
            table.array[undo.known] = rows
        self.index.truncate(undo.tasks)
        self._room, self._unfaded = {}, []
        self.used, self.garbage, self.tables, self.arena = undo.used, undo.garbage, undo.tables, undo.arena
        if undo.restore is None:
            self.shared[...] = self.backup
        else:
            undo.restore(self, undo.change)
        for companion in undo.companions:  # a journal is younger than these
            if isinstance(companion, _Refaded):
                companion._roll_back()
        self.undo = None

    def open_one(self, given: Any, key: Any, restore: Restore | None = None, saves_rows: bool = True) -> int:
        """`open_slots` for one task, known or new. Returns its slot."""
        slots = self.index.slots
        slot = slots.get(key)
        self.open_slots(slot, restore, saves_rows and slot is not None)
        if slot is not None:
            return slot
        if (slot := len(ids := self.index.ids)) >= self._capacity or self._measured is not self.tables:
            for table in self.tables.values():
                table.reserve(slot + 1)
            self._capacity, self._measured = min(len(table.array) for table in self.tables.values()), self.tables
        ids.append(given)
        slots[key] = slot
        return slot

    def open_many(self, ids: list[Any], keys: list[Any]) -> np.ndarray:
        """Begin a change to distinct tasks, known or new, and return their slots."""
        if len(keys) == 1:
            return np.array([self.open_one(ids[0], keys[0])], np.int64)
        slots = self.index.find_keys(keys)
        self.open_slots(known := slots[slots >= 0])
        return slots if len(known) == len(slots) else self.admit(ids, keys, slots)

    def enlist(self, index: TaskIndex, ids: list[Any], keys: list[Any]) -> np.ndarray:
        """The slots of distinct ids in another index. New ones enter it as part of this store's change, if any."""
        if -1 in (slots := index.find_keys(keys)).tolist():
            if self.undo is not None:
                _Undo._make(self.undo).companions.append(_Enlisted(index, len(index.ids)))
            index.admit(ids, keys, slots)
        return slots

    def guard(self, table: Table, slots: np.ndarray) -> None:
        """Have these rows of a table from elsewhere rolled back with this store's change, if one is open."""
        if self.undo is not None:
            self.undo[-1].append(_Guarded(table, slots, table.array.take(slots, axis=0)))

    def admit(self, ids: list[Any], keys: list[Any], slots: np.ndarray | None = None) -> np.ndarray:
        """`open_many` with no way back, for a store that nobody else sees yet."""
        slots = self.index.find_keys(keys) if slots is None else slots
        self.index.admit(ids, keys, slots)
        for table in self.tables.values():
            table.reserve(len(self))
        return slots

    def replace(self, **arrays: np.ndarray) -> None:
        """Swap in whole tables, leaving the old ones to `_roll_back`."""
        self.tables = self.tables | {name: Table(array) for name, array in arrays.items()}

    def spare_place(self, slot: int, below: float) -> int:
        """`place_one` of a row with no decay, if its task has room to spare and stays below so many rows. Else -1."""
        (start, end), extents = self._room.get(slot, _NO_ROOM), self.tables["extents"].array
        rows = extents.item(slot, COUNT) + 1
        return start if start + rows <= end and rows < below and start == extents.item(slot, START) else -1

    def place_one(self, slot: int, rows: int, decay: float, may_wait: bool = False) -> int:
        """Make room for a task's earlier rows and new ones: at the end of the arena, or in its spare room.

        The decay of rows that this change will not read `may_wait`. Call `fade_new_rows` after the fit.
        """
        extents, place = self.tables["extents"].array, self.used
        earlier = extents.item(slot, COUNT)
        if earlier >= _LONG and (may_wait or extents.item(slot, START) in self.fading):
            return self._place_fading(slot, rows, decay, may_wait)
        size = earlier + rows
        if (earlier >= _LONG or earlier >= _FEW * rows) and decay == 1.0:
            start, end = self._room.get(slot, _NO_ROOM)
            if start == extents.item(slot, START) and start + size <= end:
                return start
            size += size // 4
            self._room[slot] = place, place + size
        if place + size > len(self.arena.array):
            self.arena.reserve(place + size)
        self.used, self.garbage = place + size, self.garbage + earlier
        return place

    def _place_fading(self, slot: int, rows: int, decay: float, may_wait: bool) -> int:
        """The earlier rows are in their place on return, so the kernel that stores the new ones leaves them alone."""
        table, fading, arena = self.tables["extents"], self.fading, self.arena
        start, earlier = table.array[slot].tolist()
        owed, least = fading.get(start, 1.0), NEGLIGIBLE * arena.array.item(start + earlier - 1, -1)
        factor, (first, end) = owed * decay, self._room.get(slot, _NO_ROOM)
        # Until a quarter of the rows can be dropped, and no longer than leaves the new weights in range.
        waits = may_wait and factor > _LEAST_OWED and arena.array.item(start + earlier // 4, -1) > least
        place = start if waits and first == start and start + earlier + rows <= end else self.used
        if self.undo is not None:
            self.undo[-1].append(_Refaded(table, slot, start, earlier, fading, owed, place))
        if place != start:
            size = (earlier + rows) * 5 // 4
            arena.reserve(place + size)
            self.used, self.garbage, self._room[slot] = place + size, self.garbage + earlier, (place, place + size)
            kept = arena.array[start : start + earlier]
            if not waits and not (are_kept := decay * kept[:, -1] > least * (decay < 1.0)).all():
                kept = kept[are_kept]
            table.array[slot] = place, (earlier := len(kept))
            arena.array[place : place + earlier] = kept
            fading.pop(start, None)
        if not waits:
            arena.array[place : place + earlier, -1] *= factor
        elif factor != 1.0:
            fading[place] = factor
            self._unfaded.append((slice(place + earlier, place + earlier + rows), factor))
        return place

    def fade_new_rows(self) -> None:
        """Have them owe what their tasks' earlier rows do."""
        while self._unfaded:
            rows, factor = self._unfaded.pop()
            self.arena.array[rows, -1] /= factor

    def place_many(self, slots: np.ndarray, groups: Groups, decay: float, may_wait: Sequence[Any] = ()) -> np.ndarray:
        """`may_wait` is empty, or marks some of the tasks."""
        if not self.has_rows:
            return NO_INTEGERS
        if len(slots) == 1:
            return np.array([self.place_one(slots.item(), groups.starts.item(1), decay, any(may_wait))], np.int64)
        earlier, added = self.extents[slots, COUNT], np.diff(groups.starts)
        is_short = earlier < _LONG
        sizes = (earlier + added) * is_short
        ends = self.used + np.cumsum(sizes)
        if ends[-1] > len(self.arena.array):
            self.arena.reserve(int(ends[-1]))
        self.used, self.garbage = int(ends[-1]), self.garbage + int(earlier @ is_short)
        places = ends - sizes
        for t in np.flatnonzero(~is_short).tolist():
            places[t] = self.place_one(slots.item(t), added.item(t), decay, bool(may_wait and may_wait[t]))
        return places

    def vacate(self, slot: int) -> None:
        """Empty the slot of a task that is open. Only a copy closes the gap, which costs a pass over all tasks."""
        assert self.undo is not None
        _Undo._make(self.undo).companions.append(vacancy := Vacancy(self.index, slot))
        vacancy.open()
        self.garbage += self.extents.item(slot, COUNT) if self.has_rows else 0
        for table in self.tables.values():
            table.array[slot] = 0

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
        self.used, self.garbage, self._room = 0, 0, {}

    def packed_rows(self) -> tuple[np.ndarray, np.ndarray]:
        """The stored rows without gaps, in the order of the tasks, and their extents."""
        extents = self.table("extents").copy()
        rows = zeros((int(extents[:, COUNT].sum()), self.arena.array.shape[1]))
        self.gather(extents, rows)
        return rows, extents

    def compact(self) -> None:
        rows, extents = self.packed_rows()
        tables = self.tables | {"extents": Table(extents)}
        self.arena, self.tables, self.used, self.garbage = Table(rows), tables, len(rows), 0
        self._room, self.fading = {}, {}

    def _stretches(self, without: int | None = None) -> list[slice]:
        """The runs of slots that are neither vacant nor that one."""
        gaps = sorted(self.index.vacant | ({without} if without is not None else set()))
        return [slice(gap + 1, end) for gap, end in zip([-1, *gaps], [*gaps, len(self)])]

    def ids(self, without: int | None = None) -> list[Any]:
        """Of the tasks, in the order of their slots."""
        return functools.reduce(operator.iadd, (self.index.ids[own] for own in self._stretches(without)))

    def _copy_tables(self, names: Iterable[str], without: int | None) -> "TaskStore":
        """A store on the same arena."""
        store, stretches = TaskStore(self.shared.copy(), {}, None), self._stretches(without)
        store.index = TaskIndex(self.ids(without), self.index.are_levels)
        for name in names:
            old = self.table(name)
            new = zeros((len(store), old.shape[1]), old.dtype)
            np.concatenate([old[stretch] for stretch in stretches], out=new)
            store.tables[name] = Table(new)
        store.has_rows, store.arena, store.used, store.fading = self.has_rows, self.arena, self.used, dict(self.fading)
        return store

    def copy(self, names: Iterable[str] | None = None, without: int | None = None) -> "TaskStore":
        """A copy of the stored rows and these tables, or all, without vacant slots or that one. Later tasks move up."""
        store = self._copy_tables(self.tables if names is None else [*names, *["extents"] * self.has_rows], without)
        if self.has_rows:
            store.compact()
        return store

    def closed_up(self) -> "TaskStore":
        """This store without vacant slots, only to read, and only until the next change. No row is copied."""
        if self.index.vacant and self._closed_up is None:
            self._closed_up = self._copy_tables(self.tables, None)
        return self if self._closed_up is None else self._closed_up

    def alias(self) -> "TaskStore":
        """A store on the same tables, to replace some and then take this one's place."""
        store = TaskStore(self.shared, {}, None)
        store.index, store.tables, store.arena, store.has_rows = (
            self.index,
            dict(self.tables),
            self.arena,
            self.has_rows,
        )
        store.used, store.garbage, store.fading = self.used, self.garbage, dict(self.fading)
        return store

    def export(self) -> dict[str, np.ndarray]:
        """Views of the tables, and the stored rows."""
        arrays = {f"tasks/{name}": self.table(name) for name in self.tables if name != "extents"}
        if self.has_rows:
            arrays["rows"], extents = self.packed_rows()
            arrays["tasks/row_counts"] = extents[:, COUNT].copy()
        return arrays

    def restore(self, index: TaskIndex, saved: SavedArrays) -> None:
        """Take over exported arrays, which are checked against this empty store's tables."""
        count, names = len(index.ids), [name for name in self.tables if name != "extents"]
        self.replace(**{name: saved.take(f"tasks/{name}", (count, self.table(name).shape[1])) for name in names})
        if self.has_rows:
            rows = saved.take("rows", (None, self.arena.array.shape[1]))
            counts = saved.take("tasks/row_counts", (count,), np.int64)
            within = ((counts >= 0) & (counts <= len(rows))).all() and counts.sum() == len(rows)
            if not (within and (rows[:, -1] > 0).all()):
                raise ValueError("its stored rows do not match their counts")
            self.take_rows(rows, counts)
        self.index = index

    def take_rows(self, rows: np.ndarray, counts: np.ndarray) -> None:
        """Swap in all stored rows, task after task."""
        self.replace(extents=np.column_stack([np.cumsum(counts) - counts, counts]))
        self.arena, self.used, self.garbage, self._room, self.fading = Table(rows), len(rows), 0, {}, {}
