"""Further groupings: an effect on the intercept for each level, drawn from N(0, v), with one v a grouping."""

import itertools
from typing import Any, Self

import numpy as np

from ..._input.checks import NO_INTEGERS, NO_NUMBERS
from ..._input.design import Design
from ..._input.schema import Schema
from ..._store.index import TaskIndex
from ..._store.layout import SavedArrays, export_ids
from ..._store.tasks import TaskStore
from ..families import Posteriors
from ..kernels.layout import Prior
from ..kernels.levels import follow_homes
from ..shards import LocalShards, Shard, Shards
from .level_fit import FIRST_VARIANCE, LevelFit
from .level_rows import counted_slots, find_homes, is_new, slots_of
from .level_system import LevelSystem
from .level_tables import EFFECT, ROOM, ROWS, WEIGHT, LevelTables, home_effects, look_up
from .term import News, Query, Refit, Term


def _are_within(slots: np.ndarray, last: int) -> bool:
    return bool(((slots >= -1) & (slots <= last) & (slots == np.floor(slots))).all())


class Levels(LevelTables, Term):
    needs_every_task = needs_follows = True

    @classmethod
    def empty(cls, schema: Schema, heads: int) -> Self:
        stores = [TaskStore(NO_NUMBERS, {"levels": 2 + 2 * heads}, None) for _ in (*schema.groups, *schema.wide)]
        for store in stores:
            store.index = TaskIndex(are_levels=True)
        return cls(stores, len(schema.wide), np.zeros((heads, len(stores))), np.zeros((0, 0)))

    def copy(self, schema: Schema) -> Self:
        return type(self)([store.copy() for store in self.stores], self.wide, self.variances.copy(), self.doubt)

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

    def refit(self, shards: Shards, at: int, store: TaskStore, priors: list[Prior], has_all_rows: bool) -> Refit:
        for table in self.tables if has_all_rows else ():
            table[:] = 0.0
        if has_all_rows:
            self.variances[:] = FIRST_VARIANCE * priors[0].scaling.unit ** 2
        earlier = None if has_all_rows else store.table("homes")
        system = LevelSystem(shards, self.all_keys(), counted_slots, at, len(self.stores), earlier, None)
        return LevelFit(self, system, at, store, priors[0].scaling, has_all_rows)

    def follow(self, shard: Shard, at: int, store: TaskStore, priors: list[Prior], news: News) -> None:
        shards, count = LocalShards([shard], 1), len(self.stores)
        for table, slots in zip(self.tables, slots_of(shard, at, count)[is_new(shard, news.rows)].T):
            np.add.at(table[:, ROWS], slots[slots >= 0], 1.0)
        system = LevelSystem(shards, NO_INTEGERS, counted_slots, at, count, store.table("homes"), news)
        fit = LevelFit(self, system, at, store, priors[0].scaling, False, news.faded)
        for _ in range(8 if len(system.keys) else 0):
            longest = max([fit.solve(h, prior)[1] for h, prior in enumerate(priors)])
            shard.notes = shard.notes | {"fits": shard.settle(priors)}
            if priors[0].traits.is_quadratic or longest < 0.05:
                break

    def note_fits(self, shards: Shards, at: int, store: TaskStore, has_all_rows: bool) -> None:
        table, count = store.table("homes"), len(self.stores)
        for slots, homes in zip(shards.slots, list(shards.map(find_homes, at, table, count, has_all_rows))):
            anchors = [home_effects(self.tables, homes, h) for h in range(len(self.variances))]
            table[slots] = np.column_stack([homes, *anchors])

    def forget(self, rows: np.ndarray, at: int, store: TaskStore) -> None:
        """A level that only these rows had goes too, unless it is a category's."""
        others = store.arena.array[: store.used]
        for g, own in enumerate(self.stores):
            slots, table = rows[:, at + g].astype(np.int64), own.table("levels")
            slots, weights = slots[slots >= 0], rows[slots >= 0, -1]
            for column, amounts in ((ROWS, None), (WEIGHT, weights)):
                table[:, column] = np.maximum(table[:, column] - np.bincount(slots, amounts, len(own)), 0)
            left, kept = others[:, at + g].astype(np.int64), np.ones(len(own) + 1, bool)
            kept[slots] = False
            kept[left] = True
            table[~kept[:-1]] = 0.0
            if g < len(self.stores) - self.wide and not kept[:-1].all():
                moved, homes = np.append(np.cumsum(kept[:-1]) - 1, -1), store.table("homes")[:, g]
                others[:, at + g], homes[homes > 0] = moved[left], moved[homes[homes > 0].astype(np.int64) - 1] + 1
                own.index = TaskIndex(list(itertools.compress(own.index.ids, kept)), are_levels=True)
                own.replace(levels=table[kept[:-1]])

    def adjust(self, thetas: np.ndarray, h: int, store: TaskStore, prior: Prior, work: np.ndarray) -> None:
        homes = store.table("homes")
        risen = home_effects(self.tables, homes, h) - homes[:, len(self.stores) + h]
        if risen.any():
            follow_homes(store.table(f"summaries{h}"), prior, risen / prior.scaling.unit, thetas, work)

    def add_to(self, scores: list[Posteriors], query: Query) -> list[Posteriors]:
        table, tables, known = query.store.table("homes"), self.tables, query.slots >= 0
        homes = np.zeros((len(known), table.shape[1]))
        homes[known] = table[query.slots[known]]
        levels = [
            groups.spread(own.index.find_keys(groups.keys)) for own, groups in zip(self.stores, query.table.groupings)
        ]
        summed = []
        for h, (score, follows) in enumerate(zip(scores, query.follows)):
            risen = home_effects(tables, homes, h) - homes[:, len(tables) + h]
            means, variances, unseen = score.means - (1 - follows) * risen, score.variances, score.unseen
            for g, (own, slots, variance) in enumerate(zip(tables, levels, self.variances[h])):
                means = means + look_up(own[:, EFFECT + 2 * h], slots)
                if len(variances):
                    home = homes[:, g].astype(np.int64) - 1
                    here, there = (1 / (look_up(own[:, ROOM + 2 * h], at) + 1 / variance) for at in (slots, home))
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
        valid = (self.variances > 0).all() and np.isfinite(self.variances).all() and np.isfinite(self.doubt).all()
        valid &= self.doubt.shape in ((0, 0), (len(self.variances), d * d))
        for g, own in enumerate(self.stores):
            name = f"groups{g}"
            own.index = TaskIndex.of_saved(
                details[name] if name in details else saved.take(f"{name}/ids", (None,), np.int64), True
            )
            own.replace(levels=saved.take(f"{name}/levels", (len(own), own.table("levels").shape[1])))
            slots, homes = store.arena.array[: store.used, at + g], store.table("homes")[:, g]
            valid &= np.isfinite(table := own.table("levels")).all() and (table[:, ROOM::2] >= 0).all()
            valid &= (table[:, :EFFECT] >= 0).all()
            valid &= _are_within(slots, len(own) - 1) and _are_within(homes, len(own))
        if not (valid and np.isfinite(store.table("homes")).all()):
            raise ValueError("its groupings are invalid")
