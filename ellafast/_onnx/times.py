"""Times in a graph, rounded step by step as `_input/times.py` and `_forest/inputs.py` do, since trees split on them."""

import bisect
import datetime
import functools

import numpy as np

from .._input.times import _DAY_SECONDS, _LAST_SECOND, zone_named
from .graph import Value

_TICKS = _DAY_SECONDS * 10**6
_FIRST_DAY, _LAST_DAY = -719_163.0, 2_932_898.0  # the years 1 to 9999, in any zone
# No zone changes before 1800. From 2100 on all follow rules, which repeat with the calendar every 400 years.
_CHANGES_FROM, _RULES_FROM, _CYCLE = (days * _DAY_SECONDS for days in (-62_091, 47_482, 146_097))


def as_days(ticks: Value) -> Value:
    rest = ticks.op("Mod", _TICKS)
    whole = ticks / _TICKS - ((ticks < 0) & (rest > 0)).cast(np.int64)  # integers divide toward zero
    return whole.cast(float) + rest.cast(float) / float(_TICKS)


def are_dates(days: Value) -> Value:
    return (days > _FIRST_DAY) & (days < _LAST_DAY)


def _modulo(values: Value, period: float) -> Value:
    rest = values.op("Mod", period, fmod=1)
    return (rest < 0.0).where(rest + period, rest)


@functools.lru_cache(16)
def _changes(zone: str) -> tuple[list[float], list[float]]:
    """In seconds: when each of a zone's offsets starts to hold, and the offsets."""
    clock, epoch = zone_named(zone), datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC)

    def offset(second: int) -> datetime.timedelta:
        return (epoch + datetime.timedelta(0, second)).astimezone(clock).utcoffset() or datetime.timedelta(0)

    starts, offsets = [-np.inf], [offset(_CHANGES_FROM)]
    last = _CHANGES_FROM if isinstance(clock, datetime.timezone) else _RULES_FROM + _CYCLE
    for end in range(_CHANGES_FROM, last + 1, _DAY_SECONDS):
        if (after := offset(end)) != offsets[-1]:
            day = range(end - _DAY_SECONDS, end)
            starts.append(day.start + bisect.bisect_left(day, True, key=lambda at: offset(at) != offsets[-1]))
            offsets.append(after)
    return starts, [own.total_seconds() for own in offsets]


def _last_reached(starts: list[float], values: Value) -> Value:
    """By bisection."""
    steps, at = (len(starts) - 1).bit_length(), values.graph.each_row(0)
    table = values.graph.constant(np.append(starts, np.full(2**steps - len(starts), np.inf)))
    for step in reversed(range(steps)):
        later = at + 2**step
        at = (values >= later.pick(table)).where(later, at)
    return at


def wall_clock(days: Value, zone: str) -> Value:
    seconds = (days * float(_DAY_SECONDS) * 1000.0).op("Round") / 1000.0
    whole, (starts, offsets) = seconds.op("Floor").op("Min", float(_LAST_SECOND)), _changes(zone)
    rules = float(_RULES_FROM)
    folded = (whole < rules).where(whole, _modulo(whole - rules, float(_CYCLE)) + rules)
    return (seconds + _last_reached(starts, folded).pick(offsets)) / float(_DAY_SECONDS)


def calendar(days: Value) -> list[Value]:
    """The day of the week and of the year, and the hour."""
    hours = (_modulo(days, 1.0) * 24.0 * 1e6).op("Round") / 1e6
    return [_modulo((days + 3.0).op("Floor"), 7.0), _modulo(days, 365.2425), hours]
