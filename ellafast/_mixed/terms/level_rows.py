"""Which levels a shard's rows lie in. Their slots are `count` columns of the stored rows, from `at` on.

A task whose rows all lie in one level has that level for its home. Its summary is not made again when other tasks
move the level, so prediction lets it follow. The tasks' table "homes" has, for each grouping, the home's slot plus
one, or -1; and for each linear model, what the homes' effects summed to when the summary was made.
"""

import numpy as np

from ..shards import Shard
from .term import News


def slots_of(shard: Shard, at: int, count: int) -> np.ndarray:
    return shard.data.rows[:, at : at + count].astype(np.int64)


def find_homes(shard: Shard, at: int, earlier: np.ndarray, count: int, has_all_rows: bool) -> np.ndarray:
    slots, starts, before = slots_of(shard, at, count), shard.data.starts, earlier[shard.slots, :count]
    homes, has_rows = before.copy(), np.diff(starts) > 0
    if has_rows.any():
        low, high = (extreme.reduceat(slots, starts[:-1][has_rows]) for extreme in (np.minimum, np.maximum))
        homes[has_rows] = np.where((low == high) & (low >= 0), low + 1, -1)
    return homes if has_all_rows else np.where((before == 0) | (before == homes), homes, -1)


def is_new(shard: Shard, new_rows: np.ndarray) -> np.ndarray:
    starts = shard.data.starts
    return np.arange(starts[-1]) >= np.repeat(starts[1:] - new_rows, np.diff(starts))


def counted_slots(shard: Shard, at: int, count: int, earlier: np.ndarray | None, news: News | None) -> np.ndarray:
    """With `earlier` homes, some rows are already in the levels. More rows at home tell of the task and not of it."""
    slots, sizes = slots_of(shard, at, count), np.diff(shard.data.starts)
    if earlier is not None:
        before = earlier[shard.slots, :count]
        slots[np.repeat((before > 0) & (before == find_homes(shard, at, earlier, count, False)), sizes, axis=0)] = -1
    if news is not None:
        slots[~(is_new(shard, news.rows) & np.repeat(news.counted, sizes))] = -1
    return slots


def tally(shard: Shard, at: int, count: int) -> list[tuple[np.ndarray, np.ndarray]]:
    return [np.unique(slots[slots >= 0], return_counts=True) for slots in slots_of(shard, at, count).T]
