"""Ids, levels and labels in the types that a tensor can hold."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .._input.times import TIMES, ExactTime, exactly, time_key
from .graph import ML, Value

NAT = -(2**63)
DTYPES: dict[str, Any] = {"text": object, "numbers": np.float64, "booleans": bool}
DTYPES |= dict.fromkeys(("integers", "dates", "durations"), np.int64)


class Keys(NamedTuple):
    holds: str  # one of DTYPES
    values: np.ndarray

    def free_value(self) -> Any:
        """To stand for a gap, which a tensor of text or integers cannot hold."""
        if self.holds == "numbers":
            return np.nan
        taken = set(self.values.tolist())
        texts = ("(missing)" * count for count in itertools.count())
        return next(value for value in (texts if self.holds == "text" else itertools.count(NAT)) if value not in taken)


def _as_times(keys: Sequence[Any]) -> Keys | None:
    """In microseconds, if all are on one clock and none is finer."""
    times = [key if isinstance(key, ExactTime) else exactly(time_key(key)) for key in keys]
    clocks, ticks = {time.clock for time in times}, [time.nanoseconds // 1000 for time in times]
    if len(clocks) > 1 or any(time.nanoseconds % 1000 for time in times) or max(map(abs, ticks)) >= -NAT:
        return None
    return Keys("durations" if clocks == {"duration"} else "dates", np.array(ticks, np.int64))


def _has_own_text(key: Any) -> bool:
    """One that a client can write again. A time or a set has many spellings, and a plain object shows its address."""
    if isinstance(key, tuple):
        return all(map(_has_own_text, key))
    kind: Any = type(key)
    is_nameless = kind.__str__ is object.__str__ and kind.__repr__ is object.__repr__
    return not (is_nameless or isinstance(key, (*TIMES, ExactTime, frozenset)))


def _as_text(keys: Sequence[Any], place: str) -> Keys:
    seen: dict[str, Any] = {}
    for key in keys:
        if type(key) is not str and not _has_own_text(key):
            raise ValueError(
                f"{place}: a graph cannot hold {key!r}; use integers, text, or times of one kind in whole microseconds"
            )
        if (text := str(key)) in seen:
            raise ValueError(f"{place}: a graph cannot tell {seen[text]!r} from {key!r}; give them one type")
        if not text.isascii() and text.encode(errors="replace").decode() != text:
            raise ValueError(f"{place}: a graph cannot hold {key!r}, which is not valid Unicode")
        seen[text] = key
    return Keys("text", np.array(list(seen), object))


def typed(keys: Sequence[Any], place: str) -> Keys:
    """In the one type that holds them all. Failing that, as the text that `str` gives."""
    kinds = set(map(type, keys))
    if kinds == {bool}:
        return Keys("booleans", np.array(keys))
    if kinds == {int} and NAT <= min(keys) <= max(keys) < -NAT:
        return Keys("integers", np.array(keys, np.int64))
    if float in kinds and kinds <= {int, float} and all(type(key) is float or abs(key) <= 2**53 for key in keys):
        return Keys("numbers", np.array(keys, np.float64))
    are_times = kinds and all(issubclass(kind, (*TIMES, ExactTime)) for kind in kinds)
    if are_times and (times := _as_times(keys)):
        return times
    return _as_text(keys, place)


def look_up(given: Value, keys: Keys, slots: np.ndarray) -> Value:
    """Each row's slot, or -1."""
    if not len(slots):
        return given.graph.each_row(-1)
    tables: Any = {"keys_tensor": keys.values, "values_tensor": slots, "default_tensor": np.array([-1], np.int64)}
    return given.graph.op("LabelEncoder", given, domain=ML, **tables)
