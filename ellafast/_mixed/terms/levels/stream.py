"""The levels between calibrations: new rows move them, and rows that fade or are forgotten give back their pull."""

import numpy as np

from ...._input.design import Design
from ...._jit.kernel import unchecked
from ...._runtime.memory import own_scratch
from ...._store import records
from ...._store.tasks import TaskStore
from ...layout import Prior
from ...tasks.shards import LocalShards, Shard
from ..term import News
from . import system_kernels as kernels
from .blocks import applied, inverses
from .system import LevelSystem
from .table_kernels import ROWS, WEIGHT
from .tables import LevelTables, keys_of, summed

_MOST_ROUNDS, _SETTLED = 8, 0.05  # Newton steps; the longest move of a score


def _touched(levels: LevelTables, shard: Shard, at: int, store: TaskStore, news: News) -> kernels.Touched:
    codes, homes = np.empty((len(shard.data.rows), levels.count), np.int64), store.table("homes")[shard.slots]
    counts = news.rows.astype(np.int64), news.counted.astype(np.int64), news.recounts
    unchecked(kernels.count_new_rows)(shard.data, at, homes, counts, levels.table, codes)
    (keys := codes.flatten()).sort()
    keys = keys[: unchecked(kernels.number_levels)(keys, codes)]
    return kernels.Touched(codes, keys, levels.table.take(keys, axis=0), news.faded)


def follow(levels: LevelTables, shard: Shard, at: int, store: TaskStore, priors: list[Prior], news: News) -> None:
    scaling, reach, step = priors[0].scaling, priors[0].traits.longest_step, unchecked(kernels.step_levels)
    touched, places = _touched(levels, shard, at, store, news), levels.slopes.places(len(scaling.centre))
    size = kernels.work_size(len(scaling.centre), len(shard.slots), len(touched.keys), levels.width)
    for _ in range(_MOST_ROUNDS if len(touched.keys) else 0):
        longest = 0.0
        for h, (prior, precisions) in enumerate(zip(priors, levels.flat_precisions)):
            loss, states = shard.linearise(h, prior)[0], shard.states[h].copy()
            move = step(loss, scaling, touched, levels.table, h, (precisions, places), reach, states, own_scratch(size))
            longest = max(longest, move)
            shard.set_states(h, states, scaling)
            levels.attach(LocalShards([shard], 1), at, store, scaling, only=h)
        shard.notes = shard.notes | {"fits": shard.settle(priors)}
        if reach == np.inf or longest < _SETTLED:
            break


def give_back(levels: LevelTables, shard: Shard, at: int, homes: np.ndarray, priors: list[Prior], decay: float) -> None:
    """Move each level by a Newton step to where it would be if a settled shard's rows decayed. They are uncounted.

    A task's pull on its home hardly depends on how many rows it has, so that goes only with the last of them.
    """
    table, unit, lost = levels.table, priors[0].scaling.unit, 1 - decay
    keys, _ = summed(keys_of(shard.data.rows, at, levels.count))
    system = LevelSystem(levels, LocalShards([shard], 1), at, keys, homes if decay else None)
    # Where no other rows are left, the step would only magnify how far the stream has strayed from the optimum.
    share, (effects, rooms) = lost * (table[keys, ROWS] > 0), levels.split(table)
    for h, prior in enumerate(priors):
        totals = system.linearise(h, prior)
        levels.take_room(h, keys, share[:, None, None] * totals.room / unit**2)
        doubts = inverses(rooms[keys, h] + levels.precisions[h, keys % levels.count])
        steps = np.ascontiguousarray(applied(doubts, share[:, None] * totals.gradient / unit**2))
        unchecked(kernels.shorten)(steps, prior.traits.longest_step)
        effects[keys, h] += unit * steps
    levels.take_from(WEIGHT, keys, share * totals.weight)
    levels.fade(keys, 1 - (lost - share) * (totals.weight > 0))


def fade_unkept(
    levels: LevelTables, slots: np.ndarray, design: Design, store: TaskStore, tasks: np.ndarray, decay: float
) -> None:
    """Earlier rows lay at their task's home if it has one, and else are taken to have lain as the new `slots` do."""
    order, sizes = design.groups.order if len(design.groups.order) else slice(None), np.diff(design.groups.starts)
    owners, weights = np.repeat(tasks, sizes), design.weights[order] if len(design.weights) else np.ones(len(slots))
    added = np.add.reduceat(weights, design.groups.starts[:-1])
    earlier = np.repeat(store.table("records")[tasks, records.WEIGHT] / added, sizes)  # rows, for each new one
    homes = store.table("homes")[owners, : levels.count]
    keys = keys_of(np.where(homes > 0, -1 if decay else homes - 1, slots[order]), 0, levels.count)
    distinct, weights = summed(keys, earlier * weights * (store.table("wild")[owners, 0] == 0))
    store.guard(levels.storage, distinct)
    levels.fade(distinct, 1 - (1 - decay) * weights / np.maximum(levels.table[distinct, WEIGHT], weights + 1e-300))
    if not decay:
        levels.take_from(ROWS, distinct, summed(keys, earlier)[1].round())
