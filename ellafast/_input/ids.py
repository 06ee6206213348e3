"""Task ids: what counts as one id, when two are the same, and which rows belong to which."""

import datetime
import decimal
import fractions
import math
import numbers
from collections.abc import Callable, Iterator, ValuesView
from typing import Any, NamedTuple

import numpy as np

from .._jit.kernel import Integers, IntegersIn, kernel
from .._runtime.errors import InputTypeError
from .._runtime.memory import zeros
from .checks import NO_INTEGERS, is_missing
from .id_kernels import probe
from .libraries import PANDAS, has_zone, series_library, take_rows, to_numpy, unpacked
from .times import TIMES, ExactTime, time_key

PLAIN_IDS = {int, str}
_FEW_IDS = 1024  # their hash table fits in a few ordinary pages
Identify = Callable[[Any, int | None, str], tuple[Any, Any]]


class Groups(NamedTuple):
    """Tasks in order of first appearance. Task t has the rows `order[starts[t] : starts[t + 1]]`."""

    ids: list[Any]
    keys: list[Any]
    starts: np.ndarray
    order: np.ndarray  # empty if each task's rows already stand together

    def rows_of(self, t: int) -> np.ndarray:
        first, last = self.starts[t : t + 2]
        return self.order[first:last] if len(self.order) else np.arange(first, last, dtype=np.int64)

    def spread(self, values: np.ndarray) -> np.ndarray:
        """One value a task, as one value a row."""
        repeated = np.repeat(values, (self.starts[1:] - self.starts[:-1]).astype(np.intp, copy=False))
        if len(self.order):
            repeated[self.order] = repeated.copy()
        return repeated


def keys_of(ids: list[Any]) -> list[Any]:
    return ids if set(map(type, ids)) <= PLAIN_IDS else list(map(key_of, ids))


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
    if isinstance(task, TIMES):
        return time_key(task)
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
    if isinstance(task, decimal.Decimal | fractions.Fraction) and math.isfinite(task) and task == int(task):
        return int(task)
    if hasattr(task, "as_py"):
        return key_of(task.as_py())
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
    elif hasattr(task, "as_py"):  # a cell of an Arrow column
        task = task.as_py()
    plain = isinstance(task, np.generic) and not isinstance(task, np.datetime64 | np.timedelta64)
    return task.item() if plain else task, key


def is_one_id(task: Any) -> bool:
    if type(task) in PLAIN_IDS:
        return True
    return not (isinstance(task, list | range) or (hasattr(task, "__array__") and getattr(task, "shape", None) != ()))


def as_column(task: Any, rows: int, name: str) -> tuple[Any, Any]:
    """Ids a row, as a list or a 1-D array; and the same in their own container."""
    if isinstance(task, np.ma.MaskedArray) and np.ma.is_masked(task):
        raise ValueError(f"{name}, row {np.argwhere(task.mask)[0, 0]}: the id is masked")
    column = task = unpacked(task, name)
    if not isinstance(task, list):
        column = to_numpy(task)
        if column.ndim == 2 and column.shape[1] == 1:
            column = task = column[:, 0]
        if column.ndim != 1:
            raise ValueError(f"{name} must be one id or one id a row, but has shape {column.shape}")
        library = series_library(task)
        # Integers beside a null come out as floats, which would merge the large ones.
        if library and _has_nan(column) and (np.abs(column, dtype=float) >= 2.0**53).any():
            column = library.to_list(task)
    if len(column) != rows:
        raise ValueError(f"{name} has {len(column)} ids, but X has {rows} rows")
    return column, task


def _has_nan(column: np.ndarray) -> bool:
    return column.dtype.kind == "f" and bool(np.isnan(column).any())


def _overlooked(task: Any) -> Any:
    """What `==` may overlook: which of autumn's two hours it is, and that NumPy's durations are no integers."""
    if isinstance(task, tuple):
        return tuple(map(_overlooked, task))
    return task.fold if isinstance(task, datetime.datetime) else -(type(task) is np.timedelta64)


def _can_mislead(ids: Any) -> bool:
    """Whether any of these ids may be equal to a different one."""
    kinds = set(map(type, ids))
    if any(issubclass(kind, tuple) for kind in kinds):
        return _can_mislead([item for task in ids for item in (task if isinstance(task, tuple) else (task,))])
    has_times = any(issubclass(kind, datetime.datetime) for kind in kinds)
    return np.timedelta64 in kinds or (has_times and any(getattr(task, "tzinfo", None) for task in ids))


def _number(items: list[Any], distinct: dict[Any, None]) -> np.ndarray:
    code_of = dict(zip(distinct, range(len(distinct))))
    return np.fromiter(map(code_of.__getitem__, items), np.int64, len(items))


def equality_codes(column: Any, name: str) -> np.ndarray:
    """Integers that differ where the ids do. Two spellings of one id may differ too."""
    if isinstance(column, np.ndarray):
        if column.dtype.kind in "iub":
            return np.ascontiguousarray(column, dtype=np.int64)
        if column.dtype.kind in "mM":
            return np.ascontiguousarray(column).view(np.int64)
        if column.dtype.kind == "f" and column.itemsize <= 8:
            return (column.astype(np.float64) + 0.0).view(np.int64)
        column = column.tolist()
    try:
        distinct = dict.fromkeys(column)
    except TypeError:
        for row, task in enumerate(column):
            if not isinstance(task, float | None) and not is_missing(task):
                one_id(task, row, name)
        column = [None if is_missing(task) else key_of(task) for task in column]
        distinct = dict.fromkeys(column)
    # Where a duration equals an earlier integer, only the whole column shows it.
    if _can_mislead(column if int in map(type, distinct) else distinct):
        column = list(zip(map(_overlooked, column), column))
        distinct = dict.fromkeys(column)
    return _number(column, distinct)


def hash_table(entries: int) -> np.ndarray:
    shape = (2 << (entries + entries // 2 + 1).bit_length(),)
    return np.zeros(shape, np.int64) if entries <= _FEW_IDS else zeros(shape, np.int64)  # on huge pages


@kernel
def _count_runs(keys: IntegersIn) -> int:
    runs = 1
    for i in range(1, len(keys)):
        runs += keys[i] != keys[i - 1]
    return runs


@kernel
def _number_keys(table: Integers, keys: IntegersIn, firsts: Integers, counts: Integers) -> int:
    """Number the distinct keys in order of first appearance, with the first row and row count of each.

    Returns how many there are, or -1 if `firsts` has too little room.
    """
    found, i = 0, 0
    while i < len(keys):
        start = i
        while i < len(keys) and keys[i] == keys[start]:
            i += 1
        at = probe(table, keys[start])
        if table[at + 1] == 0:
            if found == len(firsts):
                return -1
            firsts[found], counts[found] = start, 0
            found += 1
            table[at], table[at + 1] = keys[start], found
        counts[table[at + 1] - 1] += i - start
    return found


@kernel
def _order_rows(table: IntegersIn, keys: IntegersIn, cursors: Integers, order: Integers) -> None:
    """A stable counting sort. `cursors` comes in as each task's start."""
    for i in range(len(keys)):
        task = table[probe(table, keys[i]) + 1] - 1
        order[cursors[task]] = i
        cursors[task] += 1


def group_codes(codes: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each group's first row, then `starts` and `order` as in `Groups`."""
    codes = codes.astype(np.int64, copy=False)
    runs = _count_runs(codes)
    room, found = min(runs, max(_FEW_IDS, len(codes) // 32)), -1
    while found < 0:
        table, firsts, counts = hash_table(room), np.empty(room, np.int64), np.empty(room, np.int64)
        found, room = _number_keys(table, codes, firsts, counts), min(runs, 8 * room)
    starts = np.zeros(found + 1, np.int64)
    np.add.accumulate(counts[:found], out=starts[1:])
    if found == runs:
        return firsts[:found], starts, NO_INTEGERS
    order = np.empty(len(codes), np.int64)
    _order_rows(table, codes, starts[:-1].copy(), order)
    return firsts[:found], starts, order


def _given_ids(column: Any, source: Any, rows: np.ndarray) -> list[Any]:
    """The ids in these rows as their container gives them, where NumPy would turn them into its own types."""
    if isinstance(column, list):
        return [column[row] for row in rows.tolist()]
    values, library = column[rows], series_library(source)
    if library and _has_nan(values):
        own = library.to_list(take_rows(source, rows))
        return [value if value != value else task for value, task in zip(values.tolist(), own)]
    if values.dtype.kind not in "mM":
        return values.tolist()
    if library is None:
        return [source[row] for row in rows.tolist()]
    if library is PANDAS or np.datetime_data(values.dtype)[0] != "ns":
        return library.to_list(take_rows(source, rows))
    # Python's times, which the other libraries give, would drop the nanoseconds.
    ticks = values.view(np.int64)
    is_fine = (ticks % 1000 != 0) & ~np.isnat(values)
    coarse = iter(library.to_list(take_rows(source, rows[~is_fine])))
    fine = (ExactTime("utc", tick) for tick in ticks[is_fine].tolist()) if has_zone(source) else iter(values[is_fine])
    return [next(fine if flag else coarse) for flag in is_fine.tolist()]


def group_column(column: Any, source: Any, name: str, identify: Identify = one_id) -> Groups:
    """`group_rows` after `as_column`. `identify` stands in for `one_id`; plain integers and text may bypass it."""
    if len(column) == 0:
        return Groups([], [], np.zeros(1, np.int64), NO_INTEGERS)
    if type(column) is list and set(map(type, column)) <= PLAIN_IDS and column.count(column[0]) == len(column):
        return Groups(column[:1], column[:1], np.array([0, len(column)], np.int64), NO_INTEGERS)
    firsts, starts, order = group_codes(equality_codes(column, name))
    given = _given_ids(column, source, firsts)
    if set(map(type, given)) <= PLAIN_IDS:
        return Groups(given, given, starts, order)
    ids, keys = map(list, zip(*(identify(task, row, name) for task, row in zip(given, firsts.tolist()))))
    groups, distinct = Groups(ids, keys, starts, order), dict.fromkeys(keys)
    if len(distinct) < len(keys):  # one id in two spellings
        merged = _number(keys, distinct)
        kept = np.unique(merged, return_index=True)[1]
        return Groups([ids[t] for t in kept], [keys[t] for t in kept], *group_codes(groups.spread(merged))[1:])
    return groups


def group_rows(task: Any, rows: int, name: str = "task") -> Groups:
    if is_one_id(task):
        given, key = one_id(task, name=name)
        return Groups([given], [key], np.array([0, rows], np.int64), NO_INTEGERS)
    return group_column(*as_column(task, rows, name), name)
