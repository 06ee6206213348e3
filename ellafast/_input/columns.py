"""One column of X: what it holds, and its cells as numbers or as levels."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from .._runtime.errors import InputTypeError
from .checks import LARGEST, LEARN_GAPS, as_array, as_floats, is_missing
from .frames import Cells
from .ids import Groups, as_column, group_column, one_id
from .libraries import refuse_nested, to_numpy, unpacked
from .times import TIMES, ExactTime, as_days, days_of, exactly, name_of_zone, time_key

CLOCKS = {"M": "date", "m": "duration"}
HOLDINGS = {"number": "numbers", "date": "dates", "duration": "durations", "category": "categories"}


def values_of(column: Any, name: str) -> np.ndarray:
    values = as_array(to_numpy(unpacked(column, name)), name)
    if values.ndim != 1:  # an extension type over structs
        raise refuse_nested(name)
    return values


def _gaps_in(values: np.ndarray) -> np.ndarray:
    if values.dtype.kind in "OT":
        return np.fromiter(map(is_missing, values.tolist()), bool, len(values))
    return values != values


def _as_time(cell: Any) -> Any:
    """The cell's `time_key`, or None if it is no time."""
    if type(cell).__name__ == "Period":
        cell = cell.start_time
    return time_key(cell) if isinstance(cell, TIMES) else cell if isinstance(cell, ExactTime) else None


def _holding_of_cell(cell: Any) -> str:
    if (time := _as_time(cell)) is None:
        return "number"
    return "duration" if exactly(time).clock == "duration" else "date"


def _holding_of_values(values: np.ndarray) -> str | None:
    if values.dtype.kind in "OT":
        first = next((cell for cell in values if not is_missing(cell)), None)
        return None if first is None else _holding_of_cell(first)
    is_blank = not len(values) or (values[0] != values[0] and (values != values).all())
    return None if is_blank else CLOCKS.get(values.dtype.kind, "number")


def holding_of(cells: Cells, position: int, name: str) -> str | None:
    """One of `HOLDINGS`, or None if all cells are missing."""
    values = values_of(cells.column(position), name)
    holding = _holding_of_values(values)
    is_text = values.dtype.kind in "OUT" and any(issubclass(kind, str) for kind in set(map(type, values.tolist())))
    return "category" if holding and (is_text or cells.is_categorical(position)) else holding


def zone_of(cells: Cells, position: int, name: str) -> str | None:
    """Of a column of dates: its dtype's zone, or its first date's."""
    column = cells.column(position)
    dtype = column.dtype if hasattr(column, "dtype") else column.type
    dtype = getattr(dtype, "pyarrow_dtype", dtype)
    first = next((cell for cell in values_of(column, name) if not is_missing(cell)), None)
    zone = getattr(dtype, "tz", None) or getattr(dtype, "time_zone", None) or getattr(first, "tzinfo", None)
    return None if zone is None or first is None else name_of_zone(zone, days_of_cell(first, "date"))


def _reads_as_number(text: Any) -> bool:
    try:
        float(str(text).replace(",", "").strip("$€£% "))
    except ValueError:
        return False
    return True


def check_not_numbers(texts: Iterable[Any], name: Any) -> None:
    distinct = dict.fromkeys(str(text) for text in texts if text is not None)
    numeric = [value for value in distinct if _reads_as_number(value)]
    if numeric and 2 * len(numeric) >= len(distinct):
        raise InputTypeError(
            f"X, column {name!r} holds numbers as text, such as {numeric[0]!r}: convert it to numbers, "
            "or to a categorical dtype if they are categories"
        )


def sorted_levels(levels: Iterable[Any]) -> list[Any]:
    """A gap's level, None, comes last."""

    def rank(level: Any) -> tuple[bool, str, Any]:
        return level is None, type(level).__name__, level if isinstance(level, int | float) else str(level)

    return sorted(levels, key=rank)


def _one_level(cell: Any, row: int | None, name: str, keeps_floats: bool) -> tuple[Any, Any]:
    is_float = isinstance(cell, float | np.floating) and math.isfinite(cell)
    if is_float and (keeps_floats or cell % 1):  # such as 0.5, which no id may be
        return float(cell), float(cell)
    key = one_id(cell, row, name)[1]
    level = str(cell) if type(cell).__name__ in ("Interval", "Period") else key
    return level, level


def read_groups(column: Any, rows: int, name: str, learns_missing: bool, levels: bool = False) -> Groups:
    """The rows of each id in a grouping, or of each of a category's `levels`. Gaps are one group, None."""
    column, source = as_column(column, rows, name)
    are_floats = isinstance(column, np.ndarray) and column.dtype.kind == "f"

    def identify(cell: Any, row: int | None, name: str) -> tuple[Any, Any]:
        if not is_missing(cell):
            return _one_level(cell, row, name, are_floats) if levels else one_id(cell, row, name)
        if learns_missing:
            return None, None
        raise ValueError(f"{name}, row {row}: the value is missing ({cell!r}); NaN is not supported{LEARN_GAPS}")

    return group_column(column, source, name, identify)


def read_levels(cells: Cells, position: int, name: str, learns_missing: bool) -> Groups:
    if position not in cells.levels:
        cells.levels[position] = read_groups(cells.ids(position), cells.rows, name, learns_missing, levels=True)
    return cells.levels[position]


def days_of_cell(cell: Any, clock: str) -> float:
    if cell != cell or _holding_of_cell(cell) != clock:
        raise InputTypeError(f"{cell!r} is not one of the {HOLDINGS[clock]}")
    return days_of(exactly(_as_time(cell)))


def _objects_as_days(values: np.ndarray, clock: str, name: str) -> np.ndarray:
    def identify(cell: Any, row: int | None, name: str) -> tuple[Any, Any]:
        if is_missing(cell):
            return math.nan, None
        if _holding_of_cell(cell) != clock:
            raise InputTypeError(f"{name}, row {row} holds {cell!r} among {HOLDINGS[clock]}")
        days = days_of(exactly(_as_time(cell)))
        return days, days

    groups = group_column(values, values, name, identify)
    if plain := [(t, cell) for t, cell in enumerate(groups.ids) if type(cell) is not float]:
        identify(plain[0][1], int(groups.rows_of(plain[0][0])[0]), name)  # an integer or text, which is its own id
    return groups.spread(np.array(groups.ids))


def read_plain_numbers(cells: Cells, position: int, name: str) -> np.ndarray:
    """For a column that takes neither gaps nor times."""
    if cells.is_categorical(position):
        raise InputTypeError(f"{name} is categorical, but the model takes numbers there")
    return as_floats(values_of(cells.column(position), name), name)


def read_measures(cells: Cells, position: int, name: str, holding: str, learns_missing: bool) -> np.ndarray:
    """A column of numbers, dates or durations as doubles, with NaN for gaps."""
    values = values_of(cells.column(position), name)
    found = _holding_of_values(values)
    if found is None and (learns_missing or holding != "number" or values.dtype.kind != "O"):
        return np.full(len(values), np.nan)
    if cells.is_categorical(position):
        raise InputTypeError(f"{name} is categorical, but the model takes {HOLDINGS[holding]} there")
    if found is not None and found != holding:
        first = values[int(np.argmin(_gaps_in(values)))]
        held = "text" if isinstance(first, str) else HOLDINGS[found]
        raise InputTypeError(f"{name} holds {held}, but the model takes {HOLDINGS[holding]} there")
    if holding != "number":
        return as_days(values) if values.dtype.kind in CLOCKS else _objects_as_days(values, holding, name)
    is_mixed = values.dtype.kind == "O" and not set(map(type, values)) <= {int, float}
    if learns_missing and is_mixed:
        values = np.where(_gaps_in(values), np.nan, values)
    return as_floats(values, name, advice=True)


def read_exposures(cells: Cells, position: int, name: str) -> np.ndarray:
    exposures = read_plain_numbers(cells, position, name)
    if len(exposures) and not (exposures.min() >= 0 and exposures.max() < LARGEST):
        row = int(np.argmin((exposures >= 0) & (exposures < LARGEST)))
        shown = "NaN" if np.isnan(exposures[row]) else exposures[row]
        raise ValueError(f"{name}, row {row} is {shown}, but exposure_column needs finite numbers of at least 0")
    return exposures
