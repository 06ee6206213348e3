"""The time column's cells as numbers. Dates are days since 1970, on the wall clock of the model's zone."""

import datetime
import math
from typing import Any

import numpy as np

from .._runtime.errors import InputTypeError
from .columns import HOLDINGS, days_of_cell, holding_of, read_measures, values_of, zone_of
from .frames import Cells
from .times import wall_clock, zone_named

_MOST = 1e100
_EPOCH, _DAY = datetime.datetime(1970, 1, 1), datetime.timedelta(1)


def _refuse_gap(place: str, row: int) -> ValueError:
    return ValueError(f"{place}, row {row}: the time is missing or not finite. Drop the row, or give it its time")


def find_kind(cells: Cells, position: int, place: str) -> tuple[str, str | None]:
    """What the column holds, as one of `HOLDINGS`, and its zone."""
    if (kind := holding_of(cells, position, place)) is None:
        raise _refuse_gap(place, 0)
    if kind == "category":
        values = values_of(cells.column(position), place).tolist()
        row = next((row for row, cell in enumerate(values) if isinstance(cell, str)), 0)
        raise InputTypeError(
            f"{place}, row {row} holds {values[row]!r} as text or a category, but time_column needs dates, periods or "
            "numbers: convert it, as pandas.to_datetime does"
        )
    return kind, zone_of(cells, position, place) if kind == "date" else None


def _in_words(kind: str, zone: str | None) -> str:
    return HOLDINGS[kind] + ("" if kind != "date" else " with a time zone" if zone else " with no time zone")


def read_stamps(cells: Cells, position: int, place: str, kind: str, zone: str | None) -> np.ndarray:
    """Refuses gaps, and times of another kind than this."""
    found, its_zone = find_kind(cells, position, place)
    if found != kind or (its_zone is None) != (zone is None):
        raise InputTypeError(
            f"{place}, row 0: the column holds {_in_words(found, its_zone)}, but the model's times are "
            f"{_in_words(kind, zone)}"
        )
    stamps = read_measures(cells, position, place, kind, learns_missing=True)
    if not (usable := np.abs(stamps) < _MOST).all():
        raise _refuse_gap(place, int(usable.argmin()))
    values = values_of(cells.column(position), place)
    if kind == "date" and values.dtype.kind == "O":
        is_odd = [(getattr(cell, "tzinfo", None) is None) != (zone is None) for cell in values.tolist()]
        if any(is_odd):
            raise InputTypeError(f"{place}, row {is_odd.index(True)} is not one of the {_in_words(kind, zone)}")
    return stamps if zone is None else wall_clock(stamps, zone)


def stamp_of(cell: Any, kind: str, zone: str | None) -> float:
    """One ordinary cell, quickly. NaN for any that `read_stamps` must judge."""
    if kind == "number":
        return float(cell) if isinstance(cell, int | float | np.int64) and -_MOST < cell < _MOST else math.nan
    if (getattr(cell, "tzinfo", None) is None) != (zone is None):
        return math.nan
    if kind == "date" and zone is None and isinstance(cell, datetime.datetime) and cell == cell:
        return datetime.datetime.__sub__(cell, _EPOCH) / _DAY  # a subclass's own is far slower
    days = days_of_cell(cell, kind)
    return days if zone is None else wall_clock(days, zone)


def as_times(stamps: np.ndarray, kind: str, zone: str | None) -> np.ndarray:
    """Back to what a user passes. NumPy has no zones, so dates with one are Python's."""
    if kind == "number":
        return stamps.astype(np.int64) if not (stamps % 1).any() and (np.abs(stamps) < 2**63).all() else stamps
    milliseconds = np.rint(stamps * 86_400e3).astype(np.int64)
    times = (1000 * milliseconds).view("M8[us]" if kind == "date" else "m8[us]")
    if zone is None:
        return times
    distinct, codes = np.unique(times, return_inverse=True)
    return np.array([time.replace(tzinfo=zone_named(zone)) for time in distinct.tolist()], object)[codes]


def are_shown(stamps: np.ndarray, zone: str) -> np.ndarray:
    """Marks the times that a zone's clocks do not skip."""
    instants = np.array([time.timestamp() for time in as_times(stamps, "date", zone)]) / 86_400
    return np.abs(wall_clock(instants, zone) - stamps) < 1e-6
