"""From the id of a known task to its slot."""

import dataclasses
import functools
from typing import Any

import numpy as np

from .._input import id_kernels as kernels
from .._input.checks import NO_INTEGERS
from .._input.ids import PLAIN_IDS, as_column, equality_codes, group_column, hash_table, is_one_id, key_of, one_id
from .._runtime.errors import UnknownTaskError
from .._runtime.memory import zeros

_FEW_ROWS = 8  # up to here, a look-up for each row is quicker than grouping them
_MOST_COMPARED = 1000  # unknown ids; a change of type or spelling shows among the first


@dataclasses.dataclass(frozen=True)
class _Shadowed:
    key: Any
    slot: int


def _level_key(level: Any) -> Any:
    return level if level is None or (type(level) is float and level == level) else key_of(level)


def _loosely(task: Any) -> str:
    text = str(task).strip().casefold().removesuffix(" 00:00:00").removesuffix(".0")
    return text.lstrip("0") if text.isdigit() else text


class TaskIndex:
    """The known ids, in order of arrival. An id's slot is its row in every per-task table."""

    def __init__(self, ids: list[Any] | None = None, are_levels: bool = False) -> None:
        """Levels, unlike tasks, may also be fractions or None."""
        self.ids, self._key_of = ids or [], _level_key if are_levels else key_of
        self.are_levels = are_levels
        self.vacant: set[int] = set()  # slots of forgotten tasks
        self._drop_lookups()

    @classmethod
    def of_saved(cls, ids: Any, are_levels: bool = False) -> "TaskIndex":
        """From a list of ids, or an array of integer ones, checked to be distinct."""
        is_array = isinstance(ids, np.ndarray) and ids.dtype.kind == "i" and ids.ndim == 1
        index = cls(ids.tolist() if is_array else list(ids), are_levels)
        rising = is_array and (ids[1:] > ids[:-1]).all()
        if not (rising or (np.diff(np.sort(ids)).all() if is_array else index._are_distinct())):
            raise ValueError("a task appears twice")
        return index

    @functools.cached_property
    def slots(self) -> dict[Any, int]:
        """By key. Built on first use, since prediction on an array of integer ids never needs it."""
        keys = self.ids if set(map(type, self.ids)) <= PLAIN_IDS else map(self._key_of, self.ids)
        slots = dict(zip(keys, range(len(self.ids))))
        if len(slots) < len(self.ids):
            # An old file may hold one instant twice, in two zones. The first answers to it; the other keeps its slot.
            slots = {}
            for slot, key in enumerate(map(self._key_of, self.ids)):
                slots[_Shadowed(key, slot) if key in slots else key] = slot
        return slots

    def _are_distinct(self) -> bool:
        twins = [(self.slots[key.key], key.slot) for key in self.slots if type(key) is _Shadowed]
        return all(self.ids[first] != self.ids[second] for first, second in twins)

    def _drop_lookups(self) -> None:
        # Built on demand, and each brought up to date from the slot where it stopped.
        self._entered, self._direct, self._table = 0, True, NO_INTEGERS.copy()
        self._spelt = 0
        self._spellings: dict[str, Any] = {}

    def admit(self, ids: list[Any], keys: list[Any], slots: np.ndarray) -> None:
        """Give the next slots to those distinct ids whose entry in `slots` is -1."""
        count = len(self.ids)
        new = (slots < 0).nonzero()[0]
        slots[new] = np.arange(count, count + len(new))
        if len(new) < len(keys):
            ids, keys = [ids[t] for t in new], [keys[t] for t in new]
        self.slots.update(zip(keys, range(count, count + len(new))))
        self.ids += ids

    def truncate(self, count: int) -> None:
        while len(self.slots) > count:
            self.slots.popitem()
        del self.ids[count:]
        if max(self._entered, self._spelt) > count:
            self._drop_lookups()

    def find_keys(self, keys: list[Any]) -> np.ndarray:
        """Slots, with -1 for the unknown."""
        if not self.slots:
            return np.full(len(keys), -1, np.int64)
        return np.fromiter(map(self.slots.get, keys, [-1] * len(keys)), np.int64, len(keys))

    def find(self, task: Any, rows: int, name: str = "task") -> tuple[np.ndarray, list[Any]]:
        """One slot a row, or one for all, with -1 for the unknown; and the unknown ids."""
        if is_one_id(task):
            given, key = one_id(task, name=name)
            slot = self.slots.get(key, -1)
            return np.array([slot], np.int64), [given] if slot < 0 else []
        column, source = as_column(task, rows, name)
        if isinstance(column, list):
            if rows <= _FEW_ROWS and set(map(type, column)) <= PLAIN_IDS and None not in map(self.slots.get, column):
                return np.array([self.slots[key] for key in column], np.int64), []
        elif column.dtype.kind == "i":
            slots = np.empty(rows, np.int64)
            missing = self._find_integers(equality_codes(column, name), slots)
            return slots, list(dict.fromkeys(column[slots < 0].tolist())) if missing else []
        groups = group_column(column, source, name)
        slots = self.find_keys(groups.keys)
        return groups.spread(slots), [groups.ids[t] for t in np.flatnonzero(slots < 0)]

    def slot_of(self, task: Any) -> int:
        given, key = one_id(task)
        if key not in self.slots:
            raise UnknownTaskError(self.describe_unknown([given]))
        return self.slots[key]

    def near_misses(self, unknown: list[Any]) -> list[Any]:
        """Those that differ from a known id only in type, case or spaces."""
        fresh = self.ids[self._spelt :]
        self._spellings.update(zip(map(_loosely, fresh), fresh))
        self._spelt = len(self.ids)
        return [task for task in unknown[:_MOST_COMPARED] if _loosely(task) in self._spellings]

    def describe_unknown(self, unknown: list[Any]) -> str:
        near, noun = self.near_misses(unknown), "level" if self.are_levels else "task"
        text = f"unknown {noun} {(near or unknown)[0]!r}" + (f" and {len(unknown) - 1:,} more" if unknown[1:] else "")
        if near:
            match = self._spellings[_loosely(near[0])]
            text += f" (did you mean {match!r}, of type {type(match).__name__}?)"
        return text

    def _find_integers(self, keys: np.ndarray, slots: np.ndarray) -> int:
        if self._entered < len(self.ids):
            self._enter_integers()
        return (kernels.find_small_keys if self._direct else kernels.find_keys)(self._table, keys, slots)

    def _enter_integers(self) -> None:
        """Ids that count up from near zero, as most do, index the table directly. Others are hashed."""
        count, (keys, slots) = len(self.ids), self._integers_from(self._entered)
        fits = ((keys >= 0) & (keys < len(self._table))).all() if self._direct else 3 * count <= len(self._table)
        if not fits:
            keys, slots = self._integers_from(0) if self._entered else (keys, slots)
            most = int(keys.max(initial=0))
            direct = bool(keys.min(initial=0) >= 0 and most < 4 * count)
            table = zeros((2 * most + 2,), np.int64) if direct else hash_table(count)
            self._entered, self._direct, self._table = 0, direct, table
        if self._direct:
            self._table[keys] = slots + 1
        else:
            kernels.insert_keys(self._table, keys, slots)
        self._entered = count

    def _integers_from(self, first: int) -> tuple[np.ndarray, np.ndarray]:
        """The ids from this slot on that are 64-bit integers, and their slots."""
        keys, slots = self.ids[first:], np.arange(first, len(self.ids), dtype=np.int64)
        if set(map(type, keys)) != {int} or not -(2**63) <= min(keys) <= max(keys) < 2**63:
            keys = list(map(self._key_of, keys))
            fits = [t for t, key in enumerate(keys) if type(key) is int and -(2**63) <= key < 2**63]
            keys, slots = [keys[t] for t in fits], slots[fits]
        return np.array(keys, np.int64), slots


class Vacancy:
    """The removal of an id that leaves the other slots as they are."""

    def __init__(self, index: TaskIndex, slot: int) -> None:
        self.index, self.slot, self.given = index, slot, index.ids[slot]
        self.key, self.filler = index._key_of(self.given), _Shadowed(None, slot)

    def _name(self, given: Any, key: Any, earlier: Any) -> None:
        self.index.slots[key], self.index.ids[self.slot] = self.slot, given
        self.index.slots.pop(earlier, None)
        self.index._drop_lookups()

    def open(self) -> None:
        self._name("", self.filler, self.key)
        self.index.vacant.add(self.slot)

    def _roll_back(self) -> None:
        self._name(self.given, self.key, self.filler)
        self.index.vacant.discard(self.slot)
