"""Values far outside all others. A task that holds one is fitted like any other, but has no say in what tasks share.

Tasks are ranked by how far they reach from the centre, in each column and to each side. A value is wild past a gap
in that ranking which neither a fixed factor nor the column's own tail can explain.
"""

import numpy as np

from ..._store.records import HEADER, ROWS
from ..layout import Fences
from ..schedule import most_wild
from .kernels.screen import FARTHEST, TAIL, limit_reaches

_LEAST_LONE_GAP = 20.0
_LEAST_ROWS = 20
_LONE_Y_GAP, _WITNESSES = 10.0, 6  # so far beyond so many tasks, one y would move the mean of all


def open_fences(slack: np.ndarray) -> Fences:
    return Fences(np.full(len(slack), -FARTHEST), np.full(len(slack), FARTHEST), slack)


def _median(rows: np.ndarray, middle: int) -> np.ndarray:
    columns = rows.T.copy()
    columns.partition(middle)
    return columns[:, middle].copy()


def _centre(records: np.ndarray, ranges: np.ndarray) -> np.ndarray:
    """The median of the tasks' means. Of two tasks the narrower gives it, since a wild value widens its own."""
    size = ranges.shape[1] // 2
    means = records[:: 1 + len(records) // 10_000, HEADER : HEADER + size]
    if len(means) == 2:
        return means[(ranges[:, size:] - ranges[:, :size]).argmin(axis=0), np.arange(size)]
    return _median(means, len(means) // 2)


def _variances(records: np.ndarray, size: int) -> np.ndarray:
    return records[:, [HEADER + size + a * (a + 3) // 2 for a in range(size)]]


def _ranked(ranges: np.ndarray, centre: np.ndarray, depth: int) -> np.ndarray:
    size = len(centre)
    ranked, step = np.empty((2 * size, depth)), 1 + 2**21 // len(ranges)  # bounds the copies
    for first in range(0, size, step):
        own = slice(first, min(first + step, size))
        nearness = np.empty((2, own.stop - first, len(ranges)))
        np.subtract(ranges[:, own].T, centre[own, None], out=nearness[0])
        np.subtract(centre[own, None], ranges[:, size:][:, own].T, out=nearness[1])
        if depth < len(ranges) > 1000:
            nearness.partition(depth - 1)
            nearness = nearness[..., :depth]
        nearness.sort()
        np.negative(nearness[..., :depth], out=ranked.reshape(2, size, depth)[:, own])
    return ranked


def _distinct(ranges: np.ndarray) -> np.ndarray:
    """As `limit_reaches` takes it."""
    some, size = ranges[:: 1 + len(ranges) // 1000], ranges.shape[1] // 2
    distinct = np.full(size, np.inf)
    for a in (some[0, :size] == some[0, size:]).nonzero()[0].tolist():
        if (some[:, a] == some[:, size + a]).all():
            distinct[a] = len(set(some[:, a].tolist())) - 1
    return distinct


def _lone_limits(records: np.ndarray, ranges: np.ndarray, centre: np.ndarray, least: float, doubt: float) -> np.ndarray:
    """For each side of each column, the reach past which a value is wild that is also alone in its own task.

    A few tasks may honestly differ a hundredfold, so they are poor witnesses. Against one stray value, rows can be.
    """
    size = len(centre)
    centre, sides = np.concatenate([centre, centre]), np.repeat([-1.0, 1.0], size)
    reaches, rounding = (ranges - centre) * sides, 1e-12 * np.abs(centre) + 1e-150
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
        limits = np.maximum(doubt / witnesses**1.5, least) * np.maximum(reach, own)
        return np.where((n > 3) & (limits < 1) & (reach * far > rounding), limits * far, FARTHEST)


def find_fences(records: np.ndarray, ranges: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The lowest and highest value of each column of (x, y) that is not wild."""
    count, size = len(records), ranges.shape[1] // 2
    if records[:, ROWS].sum() < _LEAST_ROWS:
        return np.full(size, -FARTHEST), np.full(size, FARTHEST)
    centre, most, limits = _centre(records, ranges), min(most_wild(count), count - 1), np.empty(2 * size)
    ranked = _ranked(ranges, centre, min(2 * (most + 1 + TAIL), count))
    variances = _variances(records[:: 1 + count // 1000], size)
    limit_reaches(ranked, centre, _median(variances, (len(variances) - 1) // 2), _distinct(ranges), most, limits)
    if 1 < count <= 2 * TAIL and records[:, ROWS].max() > 3:
        limits = np.minimum(limits, _lone_limits(records, ranges, centre, _LEAST_LONE_GAP, 1000.0))
    for side in (size - 1, 2 * size - 1) if count > _WITNESSES else ():
        if ranked[side, 0] > _LONE_Y_GAP * ranked[side, 1] and ranked[side, _WITNESSES] > 1e-6 * ranked[side, 1] > 0:
            y = [HEADER + size - 1, -1]
            own = _lone_limits(
                records[:, [*range(HEADER), *y]], ranges[:, size - 1 :: size], centre[-1:], _LONE_Y_GAP, 0.0
            )
            limits[side] = min(limits[side], own[side // size])
    return np.maximum(centre - limits[:size], -FARTHEST), np.minimum(centre + limits[size:], FARTHEST)
