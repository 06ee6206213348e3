"""Which levels a shard's rows lie in. Their slots are `count` columns of the stored rows, from `at` on.

A task whose rows all lie in one level has that level for its home. Its summary is not made again when other tasks
move the level, so prediction lets it follow. The tasks' table "homes" has, for each grouping, the home's slot plus
one, or -1; and for each linear model, what the homes' effects summed to when the summary was made.
"""

import numpy as np

from ..._jit.kernel import unchecked
from ..kernels.level_tables import renew_homes
from ..shards import Shard


def slots_of(shard: Shard, at: int, count: int) -> np.ndarray:
    return shard.data.rows[:, at : at + count].astype(np.int64)


def find_homes(shard: Shard, at: int, earlier: np.ndarray, count: int, has_all_rows: bool) -> np.ndarray:
    """The shard's rows of the table, with the `earlier` sums of effects."""
    homes = earlier[shard.slots]
    unchecked(renew_homes)(shard.data.rows, shard.data.starts, at, count, has_all_rows, homes)
    return homes


def counted_slots(shard: Shard, at: int, count: int, earlier: np.ndarray | None) -> np.ndarray:
    """With `earlier` homes, some rows are already in the levels. More rows at home tell of the task and not of it."""
    slots, sizes = slots_of(shard, at, count), np.diff(shard.data.starts)
    if earlier is not None:
        before = earlier[shard.slots, :count]
        now = find_homes(shard, at, earlier, count, False)[:, :count]
        slots[np.repeat((before > 0) & (before == now), sizes, axis=0)] = -1
    return slots


def tally(shard: Shard, at: int, count: int) -> list[tuple[np.ndarray, np.ndarray]]:
    return [np.unique(slots[slots >= 0], return_counts=True) for slots in slots_of(shard, at, count).T]
