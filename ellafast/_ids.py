"""Task ids: what counts as one id, when two are the same, and which rows belong to which."""

import datetime
import functools
import numbers
from collections.abc import Iterator, ValuesView
from typing import Any, NamedTuple

import numpy as np

from ._errors import InputTypeError, UnknownTaskError
from ._kernels import ids as kernels
from ._table import zeros
from ._validation import NO_INTEGERS, is_missing

_PLAIN = {int, str}


class Groups(NamedTuple):
    """Tasks in order of first appearance. Task t has the rows `order[starts[t] : starts[t + 1]]`."""

    ids: list[Any]
    keys: list[Any]
    starts: np.ndarray
    order: np.ndarray  # empty if each task's rows already stand together

    def rows_of(self, t: int) -> np.ndarray:
        first, last = self.starts[t : t + 2]
        return self.order[first:last] if len(self.order) else np.arange(first, last)

    def spread(self, values: np.ndarray) -> np.ndarray:
        """One value a task, as one value a row."""
        repeated = np.repeat(values, np.diff(self.starts))
        if len(self.order):
            repeated[self.order] = repeated.copy()
        return repeated


def key_of(task: Any) -> Any:
    """The value by which an id is matched: 7, np.int32(7) and 7.0 share one, as do equal dates."""
    if type(task) in _PLAIN:
        return task
    if isinstance(task, np.ndarray) and task.ndim == 0:
        return key_of(task[()])
    if isinstance(task, tuple):
        return tuple(key_of(item) for item in task)
    if is_missing(task):
        raise ValueError(f"the value is missing ({task!r})")
    if isinstance(task, Iterator | ValuesView):
        raise InputTypeError(f"a {type(task).__name__} cannot be an id: for one id a row, pass a list of it")
    if getattr(task, "nanoseconds", 0) and hasattr(task, "to_timedelta64"):
        task = task.to_timedelta64()
    if isinstance(task, np.timedelta64):
        span = task.astype("m8[us]")
        finer = np.datetime_data(task.dtype)[0] in ("ns", "ps", "fs", "as") and span != task
        return (np.timedelta64, int(task.astype("m8[ns]").astype(np.int64))) if finer else span.item()
    if isinstance(task, numbers.Integral | np.bool_):
        return int(task)
    if isinstance(task, float | np.floating):
        if not float(task).is_integer():
            raise ValueError(f"{float(task)} is not a whole number, so it cannot be an id")
        if abs(task) > 2 ** (np.finfo(type(task)).nmant + 1):
            raise ValueError(f"{float(task)} is too large for a float to keep ids apart; pass integers or text")
        return int(task)
    if isinstance(task, str):
        return str.__str__(task)
    if getattr(task, "nanosecond", 0) and task.tzinfo is None:
        task = task.to_datetime64()
    if isinstance(task, np.datetime64):
        coarse = task.astype("M8[us]")
        return coarse.item() if coarse == task else (np.datetime64, int(task.astype("M8[ns]").astype(np.int64)))
    if type(task) is datetime.date:
        return datetime.datetime(task.year, task.month, task.day)
    try:
        hash(task)
    except TypeError:
        raise InputTypeError(f"a {type(task).__name__} cannot be an id, because it is not hashable") from None
    return task


def one_id(task: Any, row: int | None = None, name: str = "task") -> tuple[Any, Any]:
    """An id as `tasks_` gives it back, and its key."""
    try:
        key = key_of(task)
    except ValueError as error:
        raise type(error)(f"{name}{'' if row is None else f', row {row}'}: {error}") from None
    if isinstance(task, np.ndarray):
        task = task[()]
    plain = isinstance(task, np.generic) and not isinstance(task, np.datetime64 | np.timedelta64)
    return task.item() if plain else task, key


def is_one_id(task: Any) -> bool:
    if type(task) in _PLAIN:
        return True
    return not (isinstance(task, list | range) or (hasattr(task, "__array__") and getattr(task, "shape", None) != ()))


def _as_column(task: Any, rows: int, name: str) -> Any:
    """Ids a row, as a list or a 1-D array."""
    if isinstance(task, np.ma.MaskedArray) and np.ma.is_masked(task):
        raise ValueError(f"{name}, row {np.argwhere(task.mask)[0, 0]}: the id is masked")
    if not isinstance(task, list):
        task = np.asarray(task)
        if task.ndim == 2 and task.shape[1] == 1:
            task = task[:, 0]
        if task.ndim != 1:
            raise ValueError(f"{name} must be one id or one id a row, but has shape {task.shape}")
    if len(task) != rows:
        raise ValueError(f"{name} has {len(task)} ids, but X has {rows} rows")
    return task


def _equality_codes(column: Any, name: str) -> np.ndarray:
    """Integers that are equal where the ids are."""
    if isinstance(column, np.ndarray):
        if column.dtype.kind in "iub":
            return np.ascontiguousarray(column, dtype=np.int64)
        if column.dtype.kind in "mM":
            return np.ascontiguousarray(column).view(np.int64)
        if column.dtype.kind == "f":
            return (column.astype(np.float64) + 0.0).view(np.int64)
        column = column.tolist()
    try:
        distinct = dict.fromkeys(column)
    except TypeError:
        for row, task in enumerate(column):
            one_id(task, row, name)
        raise
    code_of = dict(zip(distinct, range(len(distinct))))
    return np.fromiter(map(code_of.__getitem__, column), np.int64, len(column))


def _hash_table(entries: int) -> np.ndarray:
    return zeros((2 << (entries + entries // 2 + 1).bit_length(),), np.int64)  # on huge pages, if large


def group_codes(codes: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each group's first row, then `starts` and `order` as in `Groups`."""
    runs = kernels.count_runs(codes)
    room, found = min(runs, max(1024, len(codes) // 32)), -1
    while found < 0:
        table, firsts, counts = _hash_table(room), np.empty(room, np.int64), np.empty(room, np.int64)
        found, room = kernels.number_keys(table, codes, firsts, counts), min(runs, 8 * room)
    starts = np.zeros(found + 1, np.int64)
    np.cumsum(counts[:found], out=starts[1:])
    if found == runs:
        return firsts[:found], starts, NO_INTEGERS
    order = np.empty(len(codes), np.int64)
    kernels.order_rows(table, codes, starts[:-1].copy(), order)
    return firsts[:found], starts, order


def group_rows(task: Any, rows: int, name: str = "task") -> Groups:
    if is_one_id(task):
        given, key = one_id(task, name=name)
        return Groups([given], [key], np.array([0, rows]), NO_INTEGERS)
    if hasattr(task, "columns") and task.shape[1] == 1:
        task = task.iloc[:, 0] if hasattr(task, "iloc") else task[:, 0]
    column = _as_column(task, rows, name)
    if rows == 0:
        return Groups([], [], np.zeros(1, np.int64), NO_INTEGERS)
    codes = _equality_codes(column, name)
    firsts, starts, order = group_codes(codes)
    if isinstance(column, list):
        given = [column[row] for row in firsts.tolist()]
    elif column.dtype.kind in "mM":  # a frame's own values, which NumPy would turn into its own types
        own = column if isinstance(task, np.ndarray) else getattr(task, "iloc", task)
        given = [own[row] for row in firsts.tolist()]
    else:
        given = column[firsts].tolist()
    if set(map(type, given)) <= _PLAIN:
        return Groups(given, given, starts, order)
    ids, keys = map(list, zip(*(one_id(task, row, name) for task, row in zip(given, firsts.tolist()))))
    groups = Groups(ids, keys, starts, order)
    if len(set(keys)) < len(keys):  # one id in two spellings
        merged = _equality_codes(keys, name)
        kept = np.unique(merged, return_index=True)[1]
        return Groups([ids[t] for t in kept], [keys[t] for t in kept], *group_codes(groups.spread(merged))[1:])
    return groups


def _loosely(task: Any) -> str:
    text = str(task).strip().casefold().removesuffix(" 00:00:00").removesuffix(".0")
    return text.lstrip("0") if text.isdigit() else text


class TaskIndex:
    """The known ids, in order of arrival. An id's slot is its row in every per-task table."""

    def __init__(self, ids: list[Any] | None = None) -> None:
        self.ids = ids or []
        self._drop_lookups()

    @classmethod
    def of_saved(cls, ids: Any) -> "TaskIndex":
        """From a list of ids, or an array of integer ones, checked to be distinct."""
        is_array = isinstance(ids, np.ndarray) and ids.dtype.kind == "i" and ids.ndim == 1
        index = cls(ids.tolist() if is_array else list(ids))
        rising = is_array and (ids[1:] > ids[:-1]).all()
        if not (rising or (np.diff(np.sort(ids)).all() if is_array else len(index.slots) == len(ids))):
            raise ValueError("a task appears twice")
        return index

    @functools.cached_property
    def slots(self) -> dict[Any, int]:
        """By key. Built on first use, since prediction on an array of integer ids never needs it."""
        keys = self.ids if set(map(type, self.ids)) <= _PLAIN else map(key_of, self.ids)
        return dict(zip(keys, range(len(self.ids))))

    def _drop_lookups(self) -> None:
        # Built on demand, and each brought up to date from the slot where it stopped.
        self._hashed, self._table = 0, _hash_table(0)
        self._spelt = 0
        self._spellings: dict[str, Any] = {}

    def admit(self, ids: list[Any], keys: list[Any], slots: np.ndarray) -> None:
        """Give the next slots to those distinct ids whose entry in `slots` is -1."""
        count = len(self.ids)
        new = np.flatnonzero(slots < 0)
        slots[new] = np.arange(count, count + len(new))
        if len(new) < len(keys):
            ids, keys = [ids[t] for t in new], [keys[t] for t in new]
        self.slots.update(zip(keys, range(count, count + len(new))))
        self.ids += ids

    def truncate(self, count: int) -> None:
        while len(self.slots) > count:
            self.slots.popitem()
        del self.ids[count:]
        if max(self._hashed, self._spelt) > count:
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
            return np.array([slot]), [given] if slot < 0 else []
        if getattr(getattr(task, "dtype", None), "kind", "") == "i":
            column = _as_column(task, rows, name)
            if column.dtype.kind == "i":
                slots = np.empty(rows, np.int64)
                missing = kernels.find_keys(self._integer_table(), _equality_codes(column, name), slots)
                return slots, list(dict.fromkeys(column[slots < 0].tolist())) if missing else []
        groups = group_rows(task, rows, name)
        slots = self.find_keys(groups.keys)
        return groups.spread(slots), [groups.ids[t] for t in np.flatnonzero(slots < 0)]

    def slot_of(self, task: Any) -> int:
        given, key = one_id(task)
        if key not in self.slots:
            raise UnknownTaskError(self.describe_unknown([given]))
        return self.slots[key]

    def describe_unknown(self, unknown: list[Any]) -> str:
        fresh = self.ids[self._spelt :]
        self._spellings.update(zip(map(_loosely, fresh), fresh))
        self._spelt = len(self.ids)
        near = [task for task in unknown[:1000] if _loosely(task) in self._spellings]
        text = f"unknown task {(near or unknown)[0]!r}" + (f" and {len(unknown) - 1:,} more" if unknown[1:] else "")
        if near:
            match = self._spellings[_loosely(near[0])]
            text += f" (did you mean {match!r}, of type {type(match).__name__}?)"
        return text

    def _integer_table(self) -> np.ndarray:
        count = len(self.ids)
        if self._hashed < count:
            if 3 * count > len(self._table):
                self._hashed, self._table = 0, _hash_table(count)
            keys, slots = self.ids[self._hashed :], np.arange(self._hashed, count)
            if set(map(type, keys)) != {int} or not -(2**63) <= min(keys) <= max(keys) < 2**63:
                keys = list(map(key_of, keys))
                fits = [t for t, key in enumerate(keys) if type(key) is int and -(2**63) <= key < 2**63]
                keys, slots = [keys[t] for t in fits], slots[fits]
            kernels.insert_keys(self._table, np.array(keys, np.int64), slots)
            self._hashed = count
        return self._table
