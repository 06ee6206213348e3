"""Values far outside all others. A task that holds one is fitted like any other, but has no say in what tasks share.

Tasks are ranked by how far they reach from the centre, in each column and to each side. A value is wild past a gap
in that ranking which neither a fixed factor nor the column's own tail can explain.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._input.ids import Groups
from .._runtime.errors import warn
from .._store.records import HEADER, ROWS
from .kernels.layout import Fences

FARTHEST = 1.3e154  # a square overflows beyond this, which is an error and not a warning
_LEAST_GAP, _LEAST_LONE_GAP = 5.0, 20.0
_LEAST_TAIL, _TAIL = 3, 20  # tasks that the tail's index is estimated from
_ODDS = 400.0  # against a power law's own gap being taken for a wild one
_MOST_TAIL_GAP = 300.0
_LEAST_REACH = 2.5  # standard deviations: under decay, a trend's latest values lie close to its mean
_LEAST_ROWS = 20


def most_wild(tasks: int) -> int:
    """More than this are a population of their own."""
    return max(1, tasks // 10)


def open_fences(slack: np.ndarray) -> Fences:
    return Fences(np.full(len(slack), -FARTHEST), np.full(len(slack), FARTHEST), slack)


def _centre(records: np.ndarray, ranges: np.ndarray) -> np.ndarray:
    """The median of the tasks' means. Of two tasks the narrower gives it, since a wild value widens its own."""
    size = ranges.shape[1] // 2
    means = records[:: 1 + len(records) // 10_000, HEADER : HEADER + size]
    if len(means) == 2:
        return means[(ranges[:, size:] - ranges[:, :size]).argmin(axis=0), np.arange(size)]
    return np.partition(means, len(means) // 2, axis=0)[len(means) // 2]


def _variances(records: np.ndarray, size: int) -> np.ndarray:
    return records[:, HEADER + size + np.cumsum(np.arange(1, size + 1)) - 1]


def _typical_spread(records: np.ndarray, size: int) -> np.ndarray:
    """The median of the tasks' standard deviations."""
    variances = _variances(records[:: 1 + len(records) // 1000], size)
    middle = (len(variances) - 1) // 2
    return np.sqrt(np.maximum(np.partition(variances, middle, axis=0)[middle], 0))


def _gap(witnesses: Any) -> Any:
    """The fewer that show how far honest values reach, the farther a wild one must be."""
    return np.maximum(1000 / witnesses**1.5, _LEAST_GAP)


def _lone_limits(
    records: np.ndarray, ranges: np.ndarray, centre: np.ndarray, sides: np.ndarray, rounding: np.ndarray
) -> np.ndarray:
    """For each side of each column, the reach past which a value is wild that is also alone in its own task.

    A few tasks may honestly differ a hundredfold, so they are poor witnesses. Against one stray value, rows can be.
    """
    size, reaches = len(sides) // 2, (ranges - centre) * sides
    first, far, columns = reaches.argmax(axis=0), reaches.max(axis=0), np.arange(2 * size)
    others, rows = np.arange(len(records))[:, None] != first, records[:, ROWS, None]
    with np.errstate(all="ignore"):  # a column that does not vary gives NaN, and so no limit
        # In units of the farthest value, lest squares overflow.
        means = (np.tile(records[:, HEADER : HEADER + size], 2) - centre) * sides / far
        variances = np.tile(_variances(records, size), 2) / far**2
        reach = (others * np.abs(ranges - centre)).max(axis=0)
        reach = np.maximum(reach, np.roll(reach, size) * (first == np.roll(first, size))) / far
        witnesses = (others * rows * (variances + means**2)).sum(axis=0) / reach**2
        # The moments of the value's own task without it. Uneven weights spoil them, which also gives no limit.
        n, mean = rows[first, 0], means[first, columns]
        rest = n / (n - 1) * (variances[first, columns] - (1 - mean) ** 2 / (n - 1))
        own = np.abs(n * mean - 1) / (n - 1) + 3 * np.sqrt(rest + 1e-12)
        limits = np.maximum(_gap(witnesses), _LEAST_LONE_GAP) * np.maximum(reach, own)
        return np.where((n > 3) & (limits < 1) & (reach * far > rounding), limits * far, FARTHEST)


def find_fences(records: np.ndarray, ranges: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The lowest and highest value of each column of (x, y) that is not wild."""
    count, size = len(records), ranges.shape[1] // 2
    if records[:, ROWS].sum() < _LEAST_ROWS:
        return np.full(size, -FARTHEST), np.full(size, FARTHEST)
    centre, sides = np.tile(_centre(records, ranges), 2), np.repeat([-1.0, 1.0], size)
    most = min(most_wild(count), count - 1)
    depth, ranks = min(2 * (most + 1 + _TAIL), count), np.arange(most + 1)
    ranked = np.empty((depth, 2 * size))
    for part in np.array_split(np.arange(2 * size), min(1 + ranges.size // 2**21, 2 * size)):  # bounds the copies
        nearness = np.ascontiguousarray(((centre[part] - ranges[:, part]) * sides[part]).T)
        ranked[:, part] = -np.sort(np.partition(nearness, depth - 1)[:, :depth]).T
    rounding = 1e-12 * np.abs(centre) + 1e-150
    reaching = (ranked > rounding).sum(axis=0)

    # Row j of these takes the first j tasks to be wild. A side with no reach of its own borrows from the other.
    reach = np.maximum(ranked[: most + 1], 0.3 * np.roll(ranked[most], size))
    reach = np.maximum(reach, _LEAST_REACH * np.tile(_typical_spread(records, size), 2))
    varies = ranked[: most + 1] + np.roll(ranked[: most + 1], size, axis=1) > rounding
    # The nearer half is no part of the tail, and the logs of its reaches near zero would make any tail look heavy.
    logs, ends = np.log(np.maximum(ranked, rounding)), np.minimum(ranks[:, None] + _TAIL, reaching // 2)
    sums, spans = np.vstack([np.zeros(2 * size), np.cumsum(logs, axis=0)]), np.maximum(ends - ranks[:, None], 0)
    excess = np.take_along_axis(sums, ends, 0) - sums[: most + 1] - spans * np.take_along_axis(logs, ends, 0)
    # excess / spans is Hill's estimate of the tail's index. This quantile of the next gap allows for its error.
    tail_gaps = np.where(spans >= _LEAST_TAIL, excess * (_ODDS ** (1 / np.maximum(spans, 1)) - 1), 0.0)
    witnesses = np.maximum(np.maximum(reaching, np.roll(reaching, size)) - ranks[:, None], 1)
    # A column that describes whole tasks has only its distinct values to go by, and a few may be close by chance.
    some = ranges[:: 1 + count // 1000]
    if len(of_tasks := np.flatnonzero((some[:, :size] == some[:, size:]).all(axis=0))):
        both, ordered = np.r_[of_tasks, size + of_tasks], np.sort(some[:, of_tasks], axis=0)
        distinct = np.tile((ordered[1:] > ordered[:-1]).sum(axis=0), 2)
        witnesses[:, both] = np.clip(distinct, 1, witnesses[:, both])
        reach[:, both] = np.maximum(reach[:, both], 0.01 * np.abs(centre[both]))
    gaps = np.maximum(_gap(witnesses), np.exp(np.minimum(tail_gaps, np.log(_MOST_TAIL_GAP))))
    limits = np.where(varies & (reach > rounding), gaps * reach, FARTHEST)
    beyond = np.vstack([np.ones(2 * size, bool), ranked[:most] > limits[1:]])
    chosen = np.take_along_axis(limits, most - beyond[::-1].argmax(axis=0)[None], 0)[0]
    if 1 < count <= 2 * _TAIL:
        chosen = np.minimum(chosen, _lone_limits(records, ranges, centre, sides, rounding))
    fences = np.clip(centre + sides * chosen, -FARTHEST, FARTHEST)
    return fences[:size], fences[size:]


def beyond(ranges: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """For each task and column."""
    return (ranges[:, : len(low)] < low) | (ranges[:, len(low) :] > high)


def first_cell(X: np.ndarray, fences: Fences, rows: Any = slice(None)) -> tuple[int, int] | None:
    """The position among `rows` and the feature of the first wild value."""
    outside = (X[rows] < fences.low[:-1]) | (X[rows] > fences.high[:-1])
    return divmod(int(outside.argmax()), X.shape[1]) if outside.any() else None


def warn_of_task(task: Any, place: str, value: float, others: int) -> None:
    more = f" So do {others:,} more tasks." if others else ""
    warn(
        f"task {task!r} holds a value far outside all others: {place} is {value:g}.{more} Such a task is marked odd "
        "and does not move the others. If it is a mistake, forget the task or send its rows again with decay=0"
    )


def find_in_rows(
    X: np.ndarray, y: np.ndarray, groups: Groups, t: int, fences: Fences, names: Sequence[Any]
) -> tuple[str, float] | None:
    """The place and value of the first wild one among task t's rows of a call."""
    rows = groups.rows_of(t)
    if cell := first_cell(X, fences, rows):
        return f"X, row {rows[cell[0]]}, column {names[cell[1]]!r}", X[rows[cell[0]], cell[1]]
    outside = rows[(y[rows] < fences.low[-1]) | (y[rows] > fences.high[-1])]
    return (f"y, row {outside[0]}", y[outside[0]]) if len(outside) else None


def find_in_range(span: np.ndarray, fences: Fences, names: Sequence[Any]) -> tuple[str, float]:
    """The same for a task whose rows are not at hand."""
    size, a = len(fences.low), int(beyond(span[None], fences.low, fences.high).argmax())
    place = f"column {names[a]!r}" if a < len(names) else "y"
    return f"{place} in one of its rows", span[a] if span[a] < fences.low[a] else span[size + a]
