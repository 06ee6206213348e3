"""Task ids: what counts as one id, when two are the same, and which rows belong to which."""

import datetime
import numbers
from collections.abc import Iterator, ValuesView
from typing import Any, NamedTuple

import numpy as np

from .._runtime.errors import InputTypeError
from .._runtime.memory import zeros
from . import id_kernels as kernels
from .checks import NO_INTEGERS, is_missing

PLAIN_IDS = {int, str}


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
    if type(task) in PLAIN_IDS:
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
    if type(task) in PLAIN_IDS:
        return True
    return not (isinstance(task, list | range) or (hasattr(task, "__array__") and getattr(task, "shape", None) != ()))


def as_column(task: Any, rows: int, name: str) -> Any:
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


def equality_codes(column: Any, name: str) -> np.ndarray:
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


def hash_table(entries: int) -> np.ndarray:
    return zeros((2 << (entries + entries // 2 + 1).bit_length(),), np.int64)  # on huge pages, if large


def group_codes(codes: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each group's first row, then `starts` and `order` as in `Groups`."""
    runs = kernels.count_runs(codes)
    room, found = min(runs, max(1024, len(codes) // 32)), -1
    while found < 0:
        table, firsts, counts = hash_table(room), np.empty(room, np.int64), np.empty(room, np.int64)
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
    column = as_column(task, rows, name)
    if rows == 0:
        return Groups([], [], np.zeros(1, np.int64), NO_INTEGERS)
    codes = equality_codes(column, name)
    firsts, starts, order = group_codes(codes)
    if isinstance(column, list):
        given = [column[row] for row in firsts.tolist()]
    elif column.dtype.kind in "mM":  # a frame's own values, which NumPy would turn into its own types
        own = column if isinstance(task, np.ndarray) else getattr(task, "iloc", task)
        given = [own[row] for row in firsts.tolist()]
    else:
        given = column[firsts].tolist()
    if set(map(type, given)) <= PLAIN_IDS:
        return Groups(given, given, starts, order)
    ids, keys = map(list, zip(*(one_id(task, row, name) for task, row in zip(given, firsts.tolist()))))
    groups = Groups(ids, keys, starts, order)
    if len(set(keys)) < len(keys):  # one id in two spellings
        merged = equality_codes(keys, name)
        kept = np.unique(merged, return_index=True)[1]
        return Groups([ids[t] for t in kept], [keys[t] for t in kept], *group_codes(groups.spread(merged))[1:])
    return groups
