"""A model's clock: its step and its seasons, as the rows' times show them."""

import dataclasses
import functools
import math
import numbers
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from .._jit.kernel import unchecked
from .clock_kernels import Dial, add_waves, find_steps, find_waves

YEAR = 365.25
FEW_HARMONICS, MOST_HARMONICS = 6, 26  # of each season: that every task has, and that the path of all has
_MOST_SEASONS = 4
_CYCLES = 1.25  # a season counts once the rows span so many
_ROUND_STEPS = np.array([1 / 86_400, 1 / 1440, 1 / 288, 1 / 144, 1 / 96, 1 / 48, 1 / 24, 1, 7])  # days
_SAMPLE = 1 << 17  # rows
_RECURRING = 0.1  # a correlation


def check_season_length(given: Any) -> tuple[float, ...] | None:
    if given is None:
        return None
    lengths = list(given) if isinstance(given, Iterable) and not isinstance(given, str | bytes) else [given]
    are_numbers = all(isinstance(length, numbers.Real) and not isinstance(length, bool) for length in lengths)
    if not (are_numbers and len(lengths) <= _MOST_SEASONS and all(2 <= length < 1e12 for length in lengths)):
        raise ValueError(
            f"season_length must be None, a number of steps of at least 2, or up to {_MOST_SEASONS} of them, or () "
            f"for no season, not {given!r}"
        )
    return tuple(sorted(set(map(float, lengths))))


@dataclasses.dataclass(frozen=True)
class Clock:
    """Steps are whole numbers, held as doubles. A time belongs to the nearest."""

    given: tuple[float, ...] | None  # `season_length`
    by_month: bool = False
    origin: float = 0.0
    step: float = 1.0
    lengths: tuple[float, ...] = ()  # of the seasons, in steps
    sharp: tuple[float, ...] = ()  # those of them in which tasks have peaks of their own, and so all the harmonics
    first: float = 0.0  # the steps that the rows spanned, without any that strayed
    last: float = 0.0
    far: float = 1e300  # a row alone that is so many steps past all others is taken for a mistake
    day: float = 0.0  # of the month, from 0, that monthly times fall on; or from its end, below 0
    weekdays: tuple[int, ...] = ()  # that the times keep to, from Monday, if they skip some
    is_fixed: bool = False  # the rows are gone, so it can never be set again

    @functools.cached_property
    def _waves(self) -> list[list[tuple[float, int, int]]]:
        """Every task's, and then the further ones of the path of all."""
        waves: list[list[tuple[float, int, int]]] = [[], []]
        taken: set[float] = set()
        for length in (own for own in self.lengths if self.last - self.first + 1 >= _CYCLES * own):
            fresh = (h for h in range(1, int(length / 2) + 1) if round(h / length, 12) not in taken)
            for rank, h in zip(range(MOST_HARMONICS), fresh):
                taken.add(round(h / length, 12))
                # At two steps a cycle a sine is zero.
                own = [(length, h, is_sine) for is_sine in range(1 + (2 * h < length - 1e-9))]
                waves[rank >= FEW_HARMONICS and length not in self.sharp] += own
        return waves

    @functools.cached_property
    def dial(self) -> Dial:
        own, further = self._waves
        return Dial(self.by_month, self.origin, self.step, np.array(own + further, float).reshape(-1, 3))

    @property
    def features(self) -> int:
        return len(self._waves[0])

    def reads_like(self, other: "Clock") -> bool:
        """Whether rows have the same features under both."""
        return self._waves[0] == other._waves[0] and (not self.features or self.dial[:3] == other.dial[:3])

    def steps(self, X: np.ndarray, at: int) -> np.ndarray:
        unchecked(find_steps)(self.dial, np.ascontiguousarray(X), at, steps := np.empty(len(X)))
        return steps

    def spans(self, steps: np.ndarray) -> np.ndarray:
        return (steps >= self.first) & (steps <= self.last)

    def loadings(self, steps: np.ndarray, waves: int) -> np.ndarray:
        """For each step, a one and then so many waves."""
        unchecked(find_waves)(self.dial, steps, 1, out := np.ones((len(steps), 1 + waves)))
        return out

    def beside(self, X: np.ndarray, width: int) -> np.ndarray:
        """The first `width` features of X, which end in the stamp, and then the waves."""
        unchecked(add_waves)(self.dial, X, width, out := np.empty((len(X), width + self.features)))
        return out

    def stamps(self, steps: np.ndarray) -> np.ndarray:
        if not self.by_month:
            return self.origin + self.step * steps
        months = (self.origin + self.step * steps).astype(np.int64).view("M8[M]")
        starts, ends = (month.astype("M8[D]").astype(float) for month in (months, months + 1))
        days = ends + self.day if self.day < 0 else np.minimum(starts + self.day, ends - 1 + self.day % 1)
        for _ in range(6 if self.weekdays else 0):
            days += ~np.isin(_weekdays(days), self.weekdays) * (-1 if self.day < 0 else 1)
        return days

    def after(self, step: float, count: int) -> np.ndarray:
        """The next so many steps, without those on days of the week that the rows never fall on."""
        if self.by_month or not self.weekdays:
            return step + np.arange(1.0, count + 1)
        steps = step + np.arange(1.0, (count / len(self.weekdays) + 1 / self.step + 1) * 7 + 1)
        return steps[np.isin(_weekdays(self.stamps(steps)), self.weekdays)][:count]

    def describe(self) -> dict[str, Any]:
        """For a file."""
        return {
            name: list(value) if type(value) is tuple else value for name, value in dataclasses.asdict(self).items()
        }

    @classmethod
    def restored(cls, description: Any) -> "Clock":
        try:
            fields: Any = {name: tuple(value) if type(value) is list else value for name, value in description.items()}
            clock = cls(**fields)
            numbers = clock.origin, clock.step, clock.first, clock.last, clock.far, clock.day
            if (
                clock.describe() == description
                and all(type(number) is float and math.isfinite(number) for number in numbers)
                and type(clock.by_month) is type(clock.is_fixed) is bool
                and min(clock.step, clock.far) > 0
                and (clock.given, clock.lengths) == tuple(map(check_season_length, (clock.given, clock.lengths or ())))
                and set(clock.sharp) <= set(clock.lengths)
                and set(clock.weekdays) < set(range(7))
            ):
                return clock
        except (TypeError, ValueError, AttributeError):
            pass
        raise ValueError("its clock is invalid")


def _weekdays(days: np.ndarray) -> np.ndarray:
    return np.floor(days + 3 + 1e-8) % 7


def spell_dates(stamps: np.ndarray) -> bool:
    """Whether these distinct numbers all read as days like 20240131, or as months or weeks like 202401."""
    if len(stamps) < 3 or not 190_001 <= stamps[0] <= stamps[-1] <= 21_001_231 or (stamps % 1).any():
        return False
    heads, last = np.divmod(stamps, 100)
    if stamps[0] >= 19_000_101:
        return bool(((last >= 1) & (last <= 31) & (heads % 100 >= 1) & (heads % 100 <= 12)).all())
    return bool(heads[0] < heads[-1] <= 2100 and ((last >= 1) & (last <= 53)).all())


def _commonest(values: np.ndarray, weights: np.ndarray | None = None) -> tuple[float, float]:
    """The least of the commonest, and its share."""
    distinct, codes = np.unique(values, return_inverse=True)
    counts = np.bincount(codes, weights)
    return float(distinct[counts.argmax()]), float(counts.max() / counts.sum())


def _in_month(days: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each date's month, and its days from that month's start and from its end."""
    months = np.floor(days).astype(np.int64).view("M8[D]").astype("M8[M]")
    starts, ends = (month.astype("M8[D]").astype(float) for month in (months, months + 1))
    return months.astype(float), days - starts, days - ends


def _months_apart(pairs: np.ndarray) -> float:
    """The step in months, if nearly all gaps lead to the same place in another month. Or else zero."""
    if np.median(pairs[1] - pairs[0]) < 27:
        return 0.0
    months, from_start, from_end = _in_month(pairs)
    alike = (np.abs(from_start[1] - from_start[0]) < 1) | (from_start < 4).all(axis=0) | (from_end >= -4).all(axis=0)
    alike &= months[1] > months[0]
    return _commonest((months[1] - months[0])[alike])[0] if alike.mean() >= 0.8 else 0.0


def _even_step(pairs: np.ndarray, in_days: bool) -> float:
    """The commonest gap. Where times jitter or fall at random, none is common, and the median stands in."""
    gaps, grain = pairs[1] - pairs[0], 10.0 ** math.ceil(math.log10(16 * np.spacing(np.abs(pairs).max())))
    gaps = (
        np.maximum(np.rint(gaps * 86_400e3), 1) / 86_400e3 if in_days else np.maximum(np.rint(gaps / grain), 1) * grain
    )
    step, share = _commonest(gaps)
    if share < 0.2:
        step = float(f"{np.median(gaps):.2g}")
    nearest = float(_ROUND_STEPS[np.abs(np.log(_ROUND_STEPS / step)).argmin()])
    if in_days and abs(math.log(nearest / step)) < (0.5 if share < 0.2 else 0.02):
        return nearest
    return step if in_days else float(f"{step:.12g}")


def _default_seasons(days: float, by_month: bool) -> tuple[float, ...]:
    """For a step of so many days."""
    periods = (YEAR,) if by_month or days > 3.5 else (7, YEAR) if days > 0.5 else (1, 7)
    return tuple(length for period in periods if (length := round(period / days, 6)) >= 2)


def _span(steps: np.ndarray, rows: np.ndarray, least: float) -> tuple[float, float, float]:
    """The first and last of these rising steps that did not stray, and how far is too far."""
    gaps, few = np.diff(steps), max(1, rows.sum() // 1000)
    if np.count_nonzero(gaps) < 7:
        return steps[0], steps[-1], 1e300
    before = np.cumsum(rows)[:-1]
    at_start, at_end = before <= few, rows.sum() - before <= few
    far = max(least, 4 * gaps[~(at_start | at_end)].max(initial=1))
    return (
        steps[1:][at_start & (gaps > far)].max(initial=steps[0]),
        steps[:-1][at_end & (gaps > far)].min(initial=steps[-1]),
        far,
    )


class Timing(NamedTuple):
    """What some rows show of a clock."""

    stamps: np.ndarray  # distinct and rising
    rows: np.ndarray  # at each
    sample: np.ndarray  # of the rows, by whole tasks: a row each for their task, their stamp and their y

    @classmethod
    def of(cls, tasks: np.ndarray, stamps: np.ndarray, y: np.ndarray, among: int) -> "Timing":
        """These are some `among` so many rows in all. Tasks are numbered from 0."""
        kept = np.flatnonzero(tasks % (1 + among // _SAMPLE) == 0)[-2 * _SAMPLE :]
        return cls(*np.unique(stamps, return_counts=True), np.array([tasks[kept], stamps[kept], y[kept]]))

    @classmethod
    def merged(cls, parts: list["Timing"]) -> "Timing":
        stamps, rows, sample = (np.hstack(each) for each in zip(*parts))
        distinct, codes = np.unique(stamps, return_inverse=True)
        return cls(distinct, np.bincount(codes, rows), sample)


def find_clock(timing: Timing, kind: str, given: tuple[float, ...] | None) -> Clock:
    """For a time column of this kind."""
    stamps, rows, sample = timing
    tasks, times, y = sample.take(np.lexsort(sample[::-1]), axis=1)
    later = 1 + np.flatnonzero((tasks[1:] == tasks[:-1]) & (times[1:] > times[:-1]))
    pairs = np.array([times[later - 1], times[later]])
    if not pairs.size:  # no task has two times
        pairs = np.array([stamps[:-1], stamps[1:]]) if len(stamps) > 1 else np.array([stamps, stamps + 1])
    months, day, in_days = _months_apart(pairs) if kind == "date" else 0.0, 0.0, kind != "number"
    if months:
        own, from_start, from_end = _in_month(stamps)
        step, origin = months, _commonest(own % months, rows)[0]
        day = (
            from_end.max() if np.average(from_end >= -4, weights=rows) > 0.9 > _commonest(from_start)[1] else -math.inf
        )
        day = day if day > -math.inf else _commonest(from_start, rows)[0]
    else:
        step = _even_step(pairs, in_days)
        phases = np.rint(stamps / step % 1 * 1000) % 1000
        phase, share = _commonest(phases, rows)
        turn = np.angle(rows @ np.exp(2j * np.pi * phases / 1000)) / (2 * np.pi)
        origin = float(stamps[phases == phase][0] % step) if share > 0.2 else step * round(float(turn), 1)
        origin = round(origin * 86_400e3) / 86_400e3 if in_days else origin
    days = step * YEAR / 12 if months else step
    lengths = given if given is not None else _default_seasons(days, bool(months)) if in_days else ()
    clock = Clock(given, bool(months), origin, step, lengths, day=float(day))
    least = max(10.0, min(0.9 * YEAR / days, 100.0)) if in_days else 50.0
    first, last, far = map(float, _span(steps := clock.steps(stamps[:, None], 0), rows, least))
    within, weekdays = stamps[(steps >= first) & (steps <= last)], ()
    if kind == "date" and (len(within) >= 12 if months else step <= 1 and np.ptp(within) >= 14):
        seen = tuple(np.unique(_weekdays(within)).astype(int).tolist())
        weekdays = (seen if len(seen) < 7 else ()) if not months else (0, 1, 2, 3, 4) if max(seen) < 5 else ()
    clock = dataclasses.replace(clock, first=first, last=last, far=far, weekdays=weekdays)
    return _with_sharp_seasons(clock, times, tasks, y)


def _with_sharp_seasons(clock: Clock, stamps: np.ndarray, tasks: np.ndarray, y: np.ndarray) -> Clock:
    """Harmonics cost time, so tasks get the finer ones only if their own jumps from step to step recur each cycle."""
    spanned = clock.dial.waves[clock.features :, 0]
    if not len(spanned):
        return clock
    cells, firsts = np.unique(tasks + 1j * clock.steps(stamps[:, None], 0), return_index=True)
    follows = np.flatnonzero(np.diff(cells) == 1j)
    cells, jumps = cells[follows], np.diff(y[firsts])[follows]
    steps, owners = (np.unique(own, return_inverse=True)[1] for own in (cells.imag, cells.real))
    jumps -= (np.bincount(steps, jumps) / np.bincount(steps))[steps]
    jumps = np.clip(jumps / (np.sqrt(np.bincount(owners, jumps**2) / np.bincount(owners))[owners] + 1e-300), -4, 4)

    def recurs(length: float) -> bool:
        later = np.minimum(np.searchsorted(cells, wanted := cells + 1j * round(length)), len(cells) - 1)
        pairs = np.count_nonzero(is_there := cells[later] == wanted)
        return bool((jumps * is_there) @ jumps[later] > max(_RECURRING * pairs, 5 * math.sqrt(pairs)))

    return dataclasses.replace(clock, sharp=tuple(filter(recurs, np.unique(spanned).tolist())))
