"""Further groupings: an effect on the intercept for each level, drawn from N(0, v), with one v a grouping.

A grouping's table has a row for each level, in the user's units: its rows and their weight, and for each linear
model its effect and the precision that rows gave that, the `room`.

A task whose rows all lie in one level has that level for its home. Its summary is not made again when other tasks
move the level, so prediction lets it follow. The tasks' table "homes" has, for each grouping, the home's slot plus
one, or -1; and for each linear model, what the homes' effects summed to when the summary was made.
"""

from typing import Any, Self

import numpy as np

from ..._input.checks import NO_INTEGERS, NO_NUMBERS
from ..._input.design import Design
from ..._input.schema import Schema
from ..._store.index import TaskIndex
from ..._store.layout import SavedArrays, export_ids
from ..._store.tasks import TaskStore
from ..families import Posteriors
from ..kernels.layout import Prior, Scaling
from ..shards import LocalShards, Offsets, Shard, Shards
from .level_system import LevelSystem
from .term import News, Query, Refit, Term

ROWS, WEIGHT, EFFECT, ROOM = range(4)  # the last two repeat for each linear model
_FIRST_VARIANCE, _VARIANCE_RANGE = 0.1, (1e-7, 25.0)  # standardised
_LONGEST_STEP = 2.0  # of a score, where the loss is no quadratic


def _slots(shard: Shard, at: int, count: int) -> np.ndarray:
    return shard.data.rows[:, at : at + count].astype(np.int64)


def _at(values: np.ndarray, slots: np.ndarray, default: float = 0.0) -> np.ndarray:
    return np.where(slots < 0, default, values[np.maximum(slots, 0)]) if len(values) else np.full(len(slots), default)


def _homes(shard: Shard, at: int, earlier: np.ndarray, count: int, has_all_rows: bool) -> np.ndarray:
    slots, starts, before = _slots(shard, at, count), shard.data.starts, earlier[shard.slots, :count]
    homes, has_rows = before.copy(), np.diff(starts) > 0
    if has_rows.any():
        low, high = (extreme.reduceat(slots, starts[:-1][has_rows]) for extreme in (np.minimum, np.maximum))
        homes[has_rows] = np.where((low == high) & (low >= 0), low + 1, -1)
    return homes if has_all_rows else np.where((before == 0) | (before == homes), homes, -1)


def _is_new(shard: Shard, new_rows: np.ndarray) -> np.ndarray:
    starts = shard.data.starts
    return np.arange(starts[-1]) >= np.repeat(starts[1:] - new_rows, np.diff(starts))


def _counted(shard: Shard, at: int, count: int, earlier: np.ndarray | None, news: News | None) -> np.ndarray:
    """With `earlier` homes, some rows are already in the levels. More rows at home tell of the task and not of it."""
    slots, sizes = _slots(shard, at, count), np.diff(shard.data.starts)
    if earlier is not None:
        before = earlier[shard.slots, :count]
        slots[np.repeat((before > 0) & (before == _homes(shard, at, earlier, count, False)), sizes, axis=0)] = -1
    if news is not None:
        slots[~(_is_new(shard, news.rows) & np.repeat(news.counted, sizes))] = -1
    return slots


def _tally(shard: Shard, at: int, count: int) -> list[tuple[np.ndarray, np.ndarray]]:
    return [np.unique(slots[slots >= 0], return_counts=True) for slots in _slots(shard, at, count).T]


def _attach(
    shard: Shard, at: int, h: int, tables: list[np.ndarray], variances: np.ndarray, homes: np.ndarray, scaling: Scaling
) -> None:
    count, rows, starts = len(tables), shard.data.rows, shard.data.starts
    scores, shares, shifts = np.zeros(len(rows)), np.zeros(len(rows)), NO_NUMBERS
    for table, variance, slots in zip(tables, variances, _slots(shard, at, count).T):
        scores += _at(table[:, EFFECT + 2 * h], slots)
        informed = variance * _at(table[:, ROOM + 2 * h], slots)
        shares += informed / (1 + informed) / np.maximum(_at(table[:, WEIGHT], slots), rows[:, -1])
    if shard.stand_ins:
        shifts = _home_effects(tables, homes[shard.slots], h) - homes[shard.slots, count + h]
    spent = np.diff(np.append(0, np.cumsum(shares * rows[:, -1]))[starts])
    shard.set_offsets("levels", h, Offsets(scores, spent, shifts), scaling)


def _home_effects(tables: list[np.ndarray], homes: np.ndarray, h: int) -> np.ndarray:
    return np.sum(
        [_at(table[:, EFFECT + 2 * h], homes[:, g].astype(np.int64) - 1) for g, table in enumerate(tables)], 0
    )


class Levels(Term):
    needs_every_task = needs_follows = True

    def __init__(self, stores: list[TaskStore], wide: int, variances: np.ndarray, doubt: np.ndarray) -> None:
        self.stores, self.wide = stores, wide  # the last `wide` are categories, in which a gap is a level
        self.variances = variances  # by linear model and grouping
        self.doubt = doubt  # without kept rows: what levels add to the covariance of m, flat, or no rows if unknown

    @classmethod
    def empty(cls, schema: Schema, heads: int) -> Self:
        stores = [TaskStore(NO_NUMBERS, {"levels": 2 + 2 * heads}, None) for _ in (*schema.groups, *schema.wide)]
        for store in stores:
            store.index = TaskIndex(are_levels=True)
        return cls(stores, len(schema.wide), np.zeros((heads, len(stores))), np.zeros((0, 0)))

    def copy(self, schema: Schema) -> Self:
        return type(self)([store.copy() for store in self.stores], self.wide, self.variances.copy(), self.doubt)

    @property
    def tables(self) -> list[np.ndarray]:
        return [store.table("levels") for store in self.stores]

    def present(self, design: Design) -> list[tuple[list[Any], list[Any], np.ndarray]]:
        """For each grouping, the ids and keys of the levels that count, and their positions among all in the call."""
        found = []
        for g, groups in enumerate(design.groupings):
            counts = np.ones(len(groups.keys), bool)
            if len(design.weights) and not design.weights.all():
                counts = np.bincount(groups.spread(np.arange(len(counts))), design.weights) > 0
            if g < len(self.stores) - self.wide and None in groups.keys:
                counts[groups.keys.index(None)] = False
            kept = np.flatnonzero(counts)
            ids, keys = (names if counts.all() else [names[at] for at in kept] for names in (groups.ids, groups.keys))
            found.append((ids, keys, kept))
        return found

    def columns(self, design: Design, store: TaskStore, tasks: np.ndarray) -> np.ndarray:
        columns = np.empty((len(design.y), len(self.stores)))
        for g, (groups, (ids, keys, kept)) in enumerate(zip(design.groupings, self.present(design))):
            slots = np.full(len(groups.keys), -1.0)
            slots[kept] = store.enlist(self.stores[g], ids, keys)
            columns[:, g] = groups.spread(slots)
        return columns

    def merge(self, other: Self) -> None:
        for own, theirs in zip(self.stores, other.stores):
            own.admit(theirs.index.ids, list(theirs.index.slots))

    def attach(self, shards: Shards, at: int, store: TaskStore, scaling: Scaling, only: int | None = None) -> None:
        for h in range(len(self.variances)) if only is None else [only]:
            list(shards.map(_attach, at, h, self.tables, self.variances[h], store.table("homes"), scaling))

    def read(self, keys: np.ndarray, column: int) -> np.ndarray:
        slots, groupings, values = *np.divmod(keys, len(self.stores)), np.empty(len(keys))
        for g, table in enumerate(self.tables):
            values[groupings == g] = table[slots[groupings == g], column]
        return values

    def write(self, keys: np.ndarray, column: int, values: np.ndarray) -> None:
        slots, groupings = np.divmod(keys, len(self.stores))
        for g, table in enumerate(self.tables):
            table[slots[groupings == g], column] = values[groupings == g]

    def posteriors(self, g: int, h: int) -> tuple[np.ndarray, np.ndarray]:
        """The effect of each level of a grouping, and its standard error."""
        table = self.stores[g].table("levels")
        return table[:, EFFECT + 2 * h].copy(), (table[:, ROOM + 2 * h] + 1 / self.variances[h, g]) ** -0.5

    def all_keys(self) -> np.ndarray:
        return np.concatenate([np.arange(len(store)) * len(self.stores) + g for g, store in enumerate(self.stores)])

    def refit(self, shards: Shards, at: int, store: TaskStore, priors: list[Prior], has_all_rows: bool) -> Refit:
        for table in self.tables if has_all_rows else ():
            table[:] = 0.0
        if has_all_rows:
            self.variances[:] = _FIRST_VARIANCE * priors[0].scaling.unit ** 2
        earlier = None if has_all_rows else store.table("homes")
        system = LevelSystem(shards, self.all_keys(), _counted, at, len(self.stores), earlier, None)
        return LevelFit(self, system, at, store, priors[0].scaling, has_all_rows)

    def follow(self, shard: Shard, at: int, store: TaskStore, priors: list[Prior], news: News) -> None:
        shards, count = _one(shard), len(self.stores)
        for table, slots in zip(self.tables, _slots(shard, at, count)[_is_new(shard, news.rows)].T):
            np.add.at(table[:, ROWS], slots[slots >= 0], 1.0)
        system = LevelSystem(shards, NO_INTEGERS, _counted, at, count, store.table("homes"), news)
        fit = LevelFit(self, system, at, store, priors[0].scaling, False, news.faded)
        for _ in range(8 if len(system.keys) else 0):
            longest = max([fit.solve(h, prior)[1] for h, prior in enumerate(priors)])
            shard.notes = shard.notes | {"fits": shard.settle(priors)}
            if priors[0].traits.is_quadratic or longest < 0.05:
                break

    def note_fits(self, shards: Shards, at: int, store: TaskStore, has_all_rows: bool) -> None:
        table, count = store.table("homes"), len(self.stores)
        for slots, homes in zip(shards.slots, list(shards.map(_homes, at, table, count, has_all_rows))):
            anchors = [_home_effects(self.tables, homes, h) for h in range(len(self.variances))]
            table[slots] = np.column_stack([homes, *anchors])

    def add_to(self, scores: list[Posteriors], query: Query) -> list[Posteriors]:
        table, tables, known = query.store.table("homes"), self.tables, query.slots >= 0
        homes = np.zeros((len(known), table.shape[1]))
        homes[known] = table[query.slots[known]]
        levels = [
            groups.spread(own.index.find_keys(groups.keys)) for own, groups in zip(self.stores, query.table.groupings)
        ]
        summed = []
        for h, (score, follows) in enumerate(zip(scores, query.follows)):
            risen = _home_effects(tables, homes, h) - homes[:, len(tables) + h]
            means, variances, unseen = score.means - (1 - follows) * risen, score.variances, score.unseen
            for g, (own, slots, variance) in enumerate(zip(tables, levels, self.variances[h])):
                means = means + _at(own[:, EFFECT + 2 * h], slots)
                if len(variances):
                    home = homes[:, g].astype(np.int64) - 1
                    here, there = (1 / (_at(own[:, ROOM + 2 * h], at) + 1 / variance) for at in (slots, home))
                    away = here + (home >= 0) * (1 - follows) ** 2 * there
                    variances = variances + np.where((home >= 0) & (home == slots), follows**2 * here, away)
                    unseen = unseen | (slots < 0)
            summed.append(score._replace(means=means, variances=variances, unseen=unseen))
        return summed

    def export(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        listed, arrays = {}, {"groups/variances": self.variances, "groups/doubt": self.doubt}
        for g, store in enumerate(self.stores):
            arrays[f"groups{g}/levels"] = store.table("levels")
            if isinstance(ids := export_ids(store.index), np.ndarray):
                arrays[f"groups{g}/ids"] = ids
            else:
                listed[f"groups{g}"] = ids
        return listed, arrays

    def restore(self, details: dict[str, Any], saved: SavedArrays, store: TaskStore, at: int, d: int) -> None:
        self.variances, self.doubt = (
            saved.take("groups/variances", self.variances.shape),
            saved.take("groups/doubt", (None, None)),
        )
        valid = (self.variances > 0).all() and self.doubt.shape in ((0, 0), (len(self.variances), d * d))
        for g, own in enumerate(self.stores):
            name = f"groups{g}"
            own.index = TaskIndex.of_saved(
                details[name] if name in details else saved.take(f"{name}/ids", (None,), np.int64), True
            )
            own.replace(levels=saved.take(f"{name}/levels", (len(own), own.table("levels").shape[1])))
            slots, homes = store.arena.array[: store.used, at + g], store.table("homes")[:, g]
            valid &= (own.table("levels")[:, ROOM::2] >= 0).all() and ((slots >= -1) & (slots < len(own))).all()
            valid &= ((homes >= -1) & (homes <= len(own))).all()
        if not valid:
            raise ValueError("its groupings are invalid")


def _one(shard: Shard) -> Shards:
    return LocalShards([shard], 1)


class LevelFit(Refit):
    """The levels of a system, in standardised units, from the rows at hand and from what earlier rows left."""

    def __init__(
        self,
        levels: Levels,
        system: LevelSystem,
        at: int,
        store: TaskStore,
        scaling: Scaling,
        has_all_rows: bool,
        faded: float = 0.0,
    ) -> None:
        self.levels, self.system, self.at, self.store, self.scaling = levels, system, at, store, scaling
        self.has_all_rows, self.faded, keys, unit = has_all_rows, faded, system.keys, scaling.unit
        self.groupings, self.changes = keys % len(levels.stores), np.ones(len(levels.variances))
        self.effects, self.earlier_room, self.earlier_pull = [], [], []
        for h, variances in enumerate(levels.variances):
            self.effects.append(levels.read(keys, EFFECT + 2 * h) / unit)
            self.earlier_room.append(levels.read(keys, ROOM + 2 * h) * unit**2)
            self.earlier_pull.append((self.earlier_room[h] + unit**2 / variances[self.groupings]) * self.effects[h])
        levels.write(keys, WEIGHT, np.maximum(levels.read(keys, WEIGHT) - faded * system.weights, 0) + system.weights)

    @property
    def is_settled(self) -> bool:  # type: ignore[override]
        return bool(self.changes.max() < 0.01)

    def _precisions(self, h: int) -> np.ndarray:
        return (self.scaling.unit**2 / self.levels.variances[h])[self.groupings]

    def solve(self, h: int, prior: Prior) -> tuple[Prior, float]:
        """One Newton step. Returns the prior with its new m, and the longest move of a level."""
        system, d, unit, own = self.system, len(prior.psi), self.scaling.unit, self._precisions(h)
        totals, earlier = system.linearise(h, prior), self.earlier_room[h]
        kept = np.maximum(earlier - self.faded * totals.room, 0)
        ridge, pull = kept + own, self.earlier_pull[h] * ((kept + own) / (earlier + own) if self.faded else 1.0)
        targets = np.append(
            -totals.mean_gradient - prior.ridge[0] * prior.basis[0], pull - ridge * self.effects[h] - totals.gradient
        )
        step = system.solve(targets[None], prior.ridge[0] if self.has_all_rows else None, ridge, 0.03, 12)[0]
        if (longest := np.abs(step).max()) > _LONGEST_STEP and not prior.traits.is_quadratic:
            step = np.append(
                step[:d] * min(1, _LONGEST_STEP / np.abs(step[:d]).max(initial=1)),
                np.clip(step[d:], -_LONGEST_STEP, _LONGEST_STEP),
            )
        system.move_tasks(step)
        self.effects[h], self.room = self.effects[h] + step[d:], kept + totals.room
        self.levels.write(system.keys, EFFECT + 2 * h, self.effects[h] * unit)
        self.levels.write(system.keys, ROOM + 2 * h, self.room / unit**2)
        self.levels.attach(system.shards, self.at, self.store, self.scaling, only=h)
        return prior._replace(basis=np.vstack([prior.basis[0] + step[:d], prior.basis[1:]])), float(longest)

    def step(self, h: int, prior: Prior) -> tuple[Prior, float]:
        prior, count, unit = self.solve(h, prior)[0], len(self.levels.stores), self.scaling.unit
        doubts = 1 / (self.room + self._precisions(h))
        informed = self.room * doubts
        power, seen, squares = (
            np.bincount(self.groupings, x, count) for x in (self.effects[h] ** 2, informed, informed**2)
        )
        seen -= squares / (seen + 1e-300)  # as in REML: the levels' mean went into m
        variances = np.clip((power + 1e-3 * _FIRST_VARIANCE / 10) / (seen + 1e-3), *_VARIANCE_RANGE)
        earlier = self.levels.variances[h] / unit**2
        # In standard errors, roughly, so that a variance on its way to zero counts as settled.
        self.changes[h] = (np.abs(np.log(variances / earlier)) * np.sqrt(np.minimum(squares, 4))).max()
        self.levels.variances[h] = variances * unit**2
        return prior, float(prior.psi[-1] * (doubts @ self.system.totals.sway))

    def finish(self, priors: list[Prior]) -> None:
        levels, store = self.levels, self.store
        for part in self.system.shards.map(_tally, self.at, len(levels.stores)):
            for table, (slots, rows) in zip(levels.tables, part):
                table[slots, ROWS] += rows
        levels.doubt = np.zeros((0, 0))
        if self.has_all_rows and "stand_ins0" in store.tables:  # these rows will be gone when somebody asks
            levels.doubt = np.array(
                [added_doubt(levels, self.system, h, prior).ravel() for h, prior in enumerate(priors)]
            )


def added_doubt(levels: Levels, system: LevelSystem, h: int, prior: Prior) -> np.ndarray:
    """What integrating the levels out adds to the covariance of an unshrunk m. The system must hold all rows."""
    d, size, flat = len(prior.psi), len(system.keys), np.full(len(prior.psi), prior.traits.intercept_ridge)
    ridge = (prior.scaling.unit**2 / levels.variances[h])[system.keys % len(levels.stores)]
    system.linearise(h, prior)
    columns = []
    for part in np.array_split(np.eye(d), min(1 + d * size // 2**22, d)):
        columns.append(system.solve(np.hstack([part, np.zeros((len(part), size))]), flat, ridge, 3e-3, 200)[:, :d])
    covariance = np.vstack(columns)
    return (covariance + covariance.T) / 2 - np.linalg.inv(system.precision + np.diag(flat))


def system_of_all_rows(levels: Levels, shards: Shards, at: int) -> LevelSystem:
    return LevelSystem(shards, levels.all_keys(), _counted, at, len(levels.stores), None, None)
