"""Ids, labels and names as JSON that keeps their types. Decoding only ever builds the types listed here."""

import datetime
import decimal
import math
import operator
import re
import uuid
import zoneinfo
from collections.abc import Callable
from typing import Any

import numpy as np

from .._input.times import ExactTime, exactly
from .._runtime.errors import InputTypeError
from .._runtime.imports import IMPORTING

_AS_IS = {int, str, bool, type(None)}
_LABEL_KINDS = "biufUSOMm"


def _zone_name(moment: datetime.datetime) -> str | None:
    return getattr(moment.tzinfo, "key", None) or getattr(moment.tzinfo, "zone", None)


def _zone(name: str) -> zoneinfo.ZoneInfo:
    try:
        with IMPORTING:  # it may import tzdata
            return zoneinfo.ZoneInfo(name)
    except zoneinfo.ZoneInfoNotFoundError:
        raise ValueError(
            f"the time zone {name!r} is not in this machine's time zone database, or there is none: "
            "install it with pip install tzdata"
        ) from None


def _in_zone(text: str, zone: str | None) -> datetime.datetime:
    moment = datetime.datetime.fromisoformat(text)
    return moment.astimezone(_zone(zone)) if zone else moment


def _timestamp(text: str, zone: str | None) -> Any:
    try:
        with IMPORTING:
            from pandas import Timestamp
    except ImportError:
        moment, digits = _in_zone(text, zone), re.search(r"\.\d{6}(\d{3})", text)
        whole = exactly(moment)
        return ExactTime(whole.clock, whole.nanoseconds + int(digits[1])) if digits else moment
    return Timestamp(text).tz_convert(_zone(zone)) if zone else Timestamp(text)


def _pandas_timedelta(ticks: int, unit: Any) -> Any:
    try:
        with IMPORTING:
            from pandas import Timedelta
    except ImportError:
        return np.timedelta64(ticks, unit)
    return Timedelta(np.timedelta64(ticks, unit))


def _pandas() -> Any:
    try:
        with IMPORTING:
            import pandas
    except ImportError:
        raise ValueError("it holds intervals or periods of pandas, which is not installed") from None
    return pandas


def _ticks(time: Any) -> list[Any]:
    return [int(time.astype(np.int64)), time.dtype.str[4:-1] or "generic"]


def _bound(value: Any) -> Any:
    """The end of an interval, which may be infinite."""
    return str(value) if isinstance(value, float | np.floating) and math.isinf(value) else encode(value)


def _interval(left: Any, right: Any, closed: str) -> Any:
    return _pandas().Interval(*(float(end) if type(end) is str else decode(end) for end in (left, right)), closed)


def _labels(dtype: str, values: list[Any]) -> np.ndarray:
    kind = np.dtype(dtype)
    if kind.kind not in _LABEL_KINDS or kind.itemsize * len(values) > 1 << 26:
        raise ValueError(f"labels cannot have dtype {kind}")
    return np.fromiter(values, kind, len(values))


_ENCODERS: dict[type, Callable[[Any], list[Any]]] = {
    tuple: lambda value: ["tuple", *map(encode, value)],
    list: lambda value: ["list", *map(encode, value)],
    bytes: lambda value: ["bytes", value.hex()],
    datetime.date: lambda value: ["date", value.isoformat()],
    datetime.time: lambda value: ["time", value.isoformat()],
    datetime.datetime: lambda value: ["datetime", value.isoformat(), _zone_name(value)],
    datetime.timedelta: lambda value: ["timedelta", value.days, value.seconds, value.microseconds],
    np.datetime64: lambda value: ["datetime64", *_ticks(value)],
    np.timedelta64: lambda value: ["timedelta64", *_ticks(value)],
    ExactTime: lambda value: ["exact_time", value.clock, encode(value.nanoseconds)],
    np.ndarray: lambda value: ["labels", value.dtype.str, encode(value.tolist())],
    uuid.UUID: lambda value: ["uuid", str(value)],
    decimal.Decimal: lambda value: ["decimal", str(value)],
}
# By name, since pandas need not be installed.
_PANDAS_ENCODERS: dict[str, Callable[[Any], list[Any]]] = {
    "Timestamp": lambda value: ["timestamp", value.isoformat(), _zone_name(value)],
    "Timedelta": lambda value: ["pandas_timedelta", *_ticks(value.to_timedelta64())],
    "Interval": lambda value: ["interval", _bound(value.left), _bound(value.right), value.closed],
    "Period": lambda value: ["period", value.ordinal, value.freqstr],
}
_DECODERS: dict[str, Callable[..., Any]] = {
    "tuple": lambda *items: tuple(map(decode, items)),
    "list": lambda *items: list(map(decode, items)),
    "dict": lambda *items: dict(map(decode, items)),
    "bytes": bytes.fromhex,
    "date": datetime.date.fromisoformat,
    "time": datetime.time.fromisoformat,
    "datetime": _in_zone,
    "timedelta": datetime.timedelta,
    "datetime64": np.datetime64,
    "timedelta64": np.timedelta64,
    "exact_time": lambda clock, nanoseconds: ExactTime(clock, operator.index(nanoseconds)),
    "timestamp": _timestamp,
    "pandas_timedelta": _pandas_timedelta,
    "interval": _interval,
    "period": lambda ordinal, frequency: _pandas().Period(ordinal=ordinal, freq=frequency),
    "labels": lambda dtype, values: _labels(dtype, decode(values)),
    "uuid": uuid.UUID,
    "decimal": decimal.Decimal,
}


def encode(value: Any, place: str = "") -> Any:
    """A JSON array is a tag and its arguments; all else stands for itself."""
    kind = type(value)
    if kind in _AS_IS or (kind is float and math.isfinite(value)):
        return value
    if kind is dict and not place:
        if not all(type(name) is str for name in value):  # JSON would make text of them
            return ["dict", *map(encode, value.items())]
        return {name: encode(item, "" if type(item) is dict else name) for name, item in value.items()}
    if kind in _ENCODERS and (kind is not np.ndarray or value.dtype.kind in _LABEL_KINDS):
        try:
            return _ENCODERS[kind](value)
        except InputTypeError as error:
            raise InputTypeError(f"{place}: {error}" if place else str(error)) from None
    if isinstance(value, np.number | np.bool_ | np.str_) and not isinstance(value, np.timedelta64 | np.longdouble):
        return encode(value.item(), place)
    if kind.__name__ in _PANDAS_ENCODERS and kind.__module__.partition(".")[0] == "pandas":
        return _PANDAS_ENCODERS[kind.__name__](value)
    raise InputTypeError(
        f"{place + ': ' if place else ''}{value!r}, of type {kind.__name__}, cannot be saved: use integers, text, "
        "bytes, dates, UUIDs or tuples of them"
    )


def decode(value: Any) -> Any:
    if type(value) is dict:
        return {name: decode(item) for name, item in value.items()}
    return _DECODERS[value[0]](*value[1:]) if type(value) is list else value
