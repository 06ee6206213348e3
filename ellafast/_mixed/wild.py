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
_LEAST_GAP = 5.0
_TAIL = 20  # tasks that the tail's index is estimated from
_TAIL_GAPS = 7.0  # an honest gap exceeds this many times the index, in logs, once in a few hundred
_LEAST_ROWS = 20


def most_wild(tasks: int) -> int:
    """More than this are a population of their own."""
    return max(1, tasks // 10)


def open_fences(slack: np.ndarray) -> Fences:
    return Fences(np.full(len(slack), -FARTHEST), np.full(len(slack), FARTHEST), slack)


def find_fences(records: np.ndarray, ranges: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The lowest and highest value of each column of (x, y) that is not wild."""
    count, size = len(records), ranges.shape[1] // 2
    if records[:, ROWS].sum() < _LEAST_ROWS:
        return np.full(size, -FARTHEST), np.full(size, FARTHEST)
    some = records[:: 1 + count // 10_000, HEADER : HEADER + size]
    centre, sides = np.tile(np.partition(some, len(some) // 2, axis=0)[len(some) // 2], 2), np.repeat([-1.0, 1.0], size)
    most = min(most_wild(count), count - 1)
    depth, ranks = min(most + 1 + _TAIL, count), np.arange(most + 1)
    ranked = np.empty((depth, 2 * size))
    for part in np.array_split(np.arange(2 * size), min(1 + ranges.size // 2**21, 2 * size)):  # bounds the copies
        nearness = np.ascontiguousarray(((centre[part] - ranges[:, part]) * sides[part]).T)
        ranked[:, part] = -np.sort(np.partition(nearness, depth - 1)[:, :depth]).T
    rounding = 1e-12 * np.abs(centre) + 1e-150
    reaching = (ranked > rounding).sum(axis=0)

    # Row j of these takes the first j tasks to be wild. A side with no reach of its own borrows from the other.
    reach = np.maximum(ranked[: most + 1], 0.3 * np.roll(ranked[most], size))
    varies = ranked[: most + 1] + np.roll(ranked[: most + 1], size, axis=1) > rounding
    logs, ends = (
        np.log(np.maximum(ranked, rounding)),
        np.clip(np.minimum(ranks[:, None] + _TAIL, reaching - 1), 0, None),
    )
    sums, spans = np.vstack([np.zeros(2 * size), np.cumsum(logs, axis=0)]), np.maximum(ends - ranks[:, None], 0)
    excess = np.take_along_axis(sums, ends, 0) - sums[: most + 1] - spans * np.take_along_axis(logs, ends, 0)
    index = np.where(spans >= _TAIL // 2, excess / np.maximum(spans, 1), 0.0)  # Hill's estimate
    witnesses = np.maximum(np.maximum(reaching, np.roll(reaching, size)) - ranks[:, None], 1)
    gaps = np.maximum(np.maximum(1000 / witnesses**1.5, _LEAST_GAP), np.exp(np.minimum(_TAIL_GAPS * index, 7)))
    limits = np.where(varies & (reach > rounding), gaps * reach, FARTHEST)
    beyond = np.vstack([np.ones(2 * size, bool), ranked[:most] > limits[1:]])
    chosen = np.take_along_axis(limits, most - beyond[::-1].argmax(axis=0)[None], 0)[0]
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
