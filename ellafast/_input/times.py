"""Dates and durations on one clock, whatever their unit, zone and library."""

import bisect
import contextlib
import dataclasses
import datetime
import functools
import zoneinfo
from fractions import Fraction
from typing import Any

import numpy as np

TIMES = (datetime.date, datetime.timedelta, np.datetime64, np.timedelta64)
_DAY_SECONDS = 86_400
_DAY = _DAY_SECONDS * 10**9
_FIRST_SECOND, _LAST_SECOND = -719_000 * _DAY_SECONDS, 2_932_000 * _DAY_SECONDS  # just within Python's years
_MOST_DAYS = 1e8  # beyond it, a double no longer holds milliseconds
_FEW_DAYS = 16  # up to here, a loop is quicker than NumPy
_NANOSECONDS: dict[str, Any] = {
    "W": 7 * _DAY,
    "D": _DAY,
    "h": _DAY // 24,
    "m": 60 * 10**9,
    "s": 10**9,
    "ms": 10**6,
    "us": 10**3,
    "ns": 1,
    "ps": Fraction(1, 10**3),
    "fs": Fraction(1, 10**6),
    "as": Fraction(1, 10**9),
}
_MICROSECOND = datetime.timedelta(microseconds=1)
_ORIGINS: dict[str, Any] = {
    "naive": datetime.datetime(1970, 1, 1),
    "utc": datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC),
    "duration": datetime.timedelta(0),
}


@dataclasses.dataclass(frozen=True, slots=True)
class ExactTime:
    """A time that Python's own types cannot hold. Dates count from 1970."""

    clock: str  # "naive", "utc" or "duration"
    nanoseconds: int

    def __post_init__(self) -> None:
        if self.clock not in _ORIGINS:
            raise ValueError(f"{self.clock!r} is not a clock")


def _in_even_units(times: Any) -> Any:
    """Months and years differ in length."""
    if np.datetime_data(times.dtype)[0] in _NANOSECONDS:
        return times
    return times.astype("M8[D]" if times.dtype.kind == "M" else "m8[us]")


def _numpy_key(time: Any, clock: str) -> Any:
    time = _in_even_units(time)
    unit, step = np.datetime_data(time.dtype)
    nanoseconds = int(time.view(np.int64)) * step * _NANOSECONDS[unit]
    if nanoseconds % 1000 == 0:
        try:
            return _ORIGINS[clock] + _MICROSECOND * (nanoseconds // 1000)
        except OverflowError:
            pass
    return ExactTime(clock, nanoseconds if nanoseconds % 1 else int(nanoseconds))


def time_key(time: Any) -> Any:
    """One of `TIMES` as a datetime, a timedelta or an ExactTime, which is equal just where the times are."""
    if isinstance(time, np.generic):
        return _numpy_key(time, "naive" if isinstance(time, np.datetime64) else "duration")
    if isinstance(time, datetime.timedelta):
        return _numpy_key(time.to_timedelta64(), "duration") if hasattr(time, "to_timedelta64") else time
    if not isinstance(time, datetime.datetime):
        return datetime.datetime(time.year, time.month, time.day)
    offset, own = time.utcoffset(), time
    if hasattr(time, "to_datetime64"):
        stamp: Any = time
        if stamp.nanosecond or not datetime.MINYEAR <= stamp.year <= datetime.MAXYEAR:
            return _numpy_key(stamp.to_datetime64(), "naive" if offset is None else "utc")
        own = stamp.to_pydatetime()
    # Within a named zone Python compares wall clocks, so the hour that repeats in autumn would equal itself.
    return own if offset is None else own.replace(tzinfo=datetime.timezone(offset), fold=0)


def exactly(key: Any) -> ExactTime:
    """Any `time_key` in one form."""
    if isinstance(key, ExactTime):
        return key
    clock = "duration" if isinstance(key, datetime.timedelta) else "naive" if key.utcoffset() is None else "utc"
    return ExactTime(clock, (key - _ORIGINS[clock]) // _MICROSECOND * 1000)


def days_of(time: ExactTime) -> float:
    whole, rest = divmod(time.nanoseconds, _DAY)
    return float(whole + rest / _DAY)


def as_days(times: np.ndarray) -> np.ndarray:
    """Days since 1970, or of a duration, with NaN for NaT. Whole days are split off, so every unit rounds alike."""
    times = _in_even_units(times)
    unit = np.datetime_data(times.dtype)[0]
    unit = "D" if unit == "W" else "ns" if _NANOSECONDS[unit] < 1 else unit
    ticks = _DAY // _NANOSECONDS[unit]
    whole, rest = np.divmod(times.astype(f"{times.dtype.kind}8[{unit}]", copy=False).view(np.int64), np.int64(ticks))
    return np.where(np.isnat(times), np.nan, whole + rest / float(ticks))


@functools.lru_cache(64)
def zone_named(zone: str) -> datetime.tzinfo:
    """From an IANA name, or an offset such as "+05:30"."""
    if zone == "UTC":  # which needs no database
        return datetime.UTC
    if zone.startswith(("+", "-")):
        return datetime.timezone(datetime.datetime.strptime(zone, "%z").utcoffset() or datetime.timedelta(0))
    try:
        return zoneinfo.ZoneInfo(zone)
    except (LookupError, OSError, ValueError):
        raise ValueError(f"the time zone {zone!r} is not known on this computer: install or update tzdata") from None


def name_of_zone(zone: Any, days: float) -> str:
    """For `zone_named`, from any library's form of a zone. One with no name gives its offset at that time."""
    name = zone if isinstance(zone, str) else getattr(zone, "key", None) or getattr(zone, "zone", None)
    name = name or str(getattr(zone, "_filename", "")).rpartition("zoneinfo/")[2]  # dateutil keeps only a path
    with contextlib.suppress(ValueError):
        zone_named(name)
        return name
    offset = 0 if isinstance(zone, str) else _offset(zone, int(days * _DAY_SECONDS))
    return datetime.timezone(datetime.timedelta(seconds=offset)).tzname(None).removeprefix("UTC") or "UTC"


def _offset(zone: datetime.tzinfo, second: int) -> int:
    instant = _ORIGINS["utc"] + datetime.timedelta(seconds=min(max(second, _FIRST_SECOND), _LAST_SECOND))
    return int(instant.astimezone(zone).utcoffset().total_seconds())


@functools.lru_cache(1 << 15)  # ninety years
def _offsets_on(zone: str, day: int) -> tuple[int, int, int]:
    """In seconds: the offset as a UTC day begins, when it changes, and the offset from then on."""
    offset, seconds = functools.partial(_offset, zone_named(zone)), range(day * _DAY_SECONDS, (day + 1) * _DAY_SECONDS)
    before, after = offset(seconds.start), offset(seconds.stop)
    unchanged = 0 if before == after else bisect.bisect_left(seconds, True, key=lambda at: offset(at) != before)
    return before, seconds.start + unchanged, after


def wall_clock(days: Any, zone: str) -> Any:
    """UTC days since 1970, one number or an array, as the clocks of a zone show them. NaN stays NaN.

    To the millisecond, so that the zone's midnight is a whole number.
    """
    if isinstance(days, float):
        if not abs(days) < _MOST_DAYS:
            return days
        seconds = round(days * _DAY_SECONDS * 1000) / 1000
        before, change, after = _offsets_on(zone, int(seconds // _DAY_SECONDS))
        return (seconds + (before if seconds < change else after)) / _DAY_SECONDS
    local = np.array(days, float)
    if local.size <= _FEW_DAYS:
        return np.array([wall_clock(day, zone) for day in local.ravel().tolist()]).reshape(local.shape)
    usable = np.abs(local) < _MOST_DAYS
    seconds = np.rint(local[usable] * _DAY_SECONDS * 1000) / 1000
    whole = np.floor(seconds / _DAY_SECONDS).astype(np.int64)
    distinct = np.unique(whole)
    before, change, after = np.array([_offsets_on(zone, day) for day in distinct.tolist()]).reshape(-1, 3).T
    at = np.searchsorted(distinct, whole)
    local[usable] = (seconds + np.where(seconds < change[at], before[at], after[at])) / _DAY_SECONDS
    return local
