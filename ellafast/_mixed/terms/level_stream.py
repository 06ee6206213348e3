"""The levels between calibrations: new rows move them, and a forgotten task gives back its pull."""

import numpy as np

from ..._input.checks import NO_INTEGERS
from ..._jit.kernel import unchecked
from ..._runtime.memory import own_scratch
from ..._store.tasks import TaskStore
from ..kernels import level_stream as kernels
from ..kernels.layout import Prior
from ..kernels.level_tables import EFFECT, ROOM
from ..kernels.levels import LONGEST_STEP
from ..shards import LocalShards, Shard
from .level_rows import counted_slots
from .level_system import LevelSystem
from .level_tables import LevelTables
from .term import News

_MOST_ROUNDS, _SETTLED = 8, 0.05  # Newton steps; the longest move of a score


def _touched(tables: list[np.ndarray], shard: Shard, at: int, store: TaskStore, news: News) -> kernels.Touched:
    codes, homes = np.empty((len(shard.data.rows), len(tables)), np.int64), store.table("homes")[shard.slots]
    counts = news.rows.astype(np.int64), news.counted.astype(np.int64)
    for g, table in enumerate(tables):
        unchecked(kernels.count_new_rows)(shard.data, at, g, homes, counts, table, codes)
    (keys := codes.flatten()).sort()
    keys = keys[: unchecked(kernels.number_levels)(keys, codes)]
    earlier, now = np.empty((2, len(keys), tables[0].shape[1]))
    return kernels.Touched(codes, keys, earlier, now, news.faded)


def _exchange(tables: list[np.ndarray], touched: kernels.Touched, writes: bool) -> None:
    for g, table in enumerate(tables):
        unchecked(kernels.exchange_levels)(touched, g, table, writes)


def follow(levels: LevelTables, shard: Shard, at: int, store: TaskStore, priors: list[Prior], news: News) -> None:
    tables, scaling, is_quadratic = levels.tables, priors[0].scaling, priors[0].traits.is_quadratic
    touched, step = _touched(tables, shard, at, store, news), unchecked(kernels.step_levels)
    _exchange(tables, touched, False)
    size = kernels.work_size(len(scaling.centre), len(shard.slots), len(touched.keys))
    for _ in range(_MOST_ROUNDS if len(touched.keys) else 0):
        longest = 0.0
        for h, prior in enumerate(priors):
            loss, states = shard.linearise(h, prior)[0], shard.states[h].copy()
            move = step(loss, scaling, touched, h, levels.variances[h], is_quadratic, states, own_scratch(size))
            longest = max(longest, move)
            shard.set_states(h, states, scaling)
            _exchange(tables, touched, True)
            levels.attach(LocalShards([shard], 1), at, store, scaling, only=h)
        shard.notes = shard.notes | {"fits": shard.settle(priors)}
        if is_quadratic or longest < _SETTLED:
            break


def give_back(levels: LevelTables, shard: Shard, at: int, priors: list[Prior]) -> None:
    """Move each level by a Newton step to where it would be without a settled shard's rows."""
    count, unit = len(levels.stores), priors[0].scaling.unit
    system = LevelSystem(LocalShards([shard], 1), NO_INTEGERS, counted_slots, at, count, None)
    for h, prior in enumerate(priors if len(keys := system.keys) else ()):
        totals, reach = system.linearise(h, prior), np.inf if prior.traits.is_quadratic else LONGEST_STEP
        room = np.maximum(levels.read(keys, ROOM + 2 * h) - totals.room / unit**2, 0.0)
        step = totals.gradient / unit**2 / (room + 1 / levels.variances[h, keys % count])
        levels.write(keys, EFFECT + 2 * h, levels.read(keys, EFFECT + 2 * h) + unit * np.clip(step, -reach, reach))
        levels.write(keys, ROOM + 2 * h, room)
