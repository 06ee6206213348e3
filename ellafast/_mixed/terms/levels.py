"""Further groupings: an effect on the intercept for each level, drawn from N(0, v), with one v a grouping."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from ..._input.checks import NO_NUMBERS
from ..._input.design import Design
from ..._input.ids import Groups
from ..._input.schema import Schema
from ..._jit.kernel import unchecked
from ..._store.index import TaskIndex
from ..._store.layout import SavedArrays, export_ids
from ..._store.records import ROWS as ROWS_SEEN
from ..._store.tasks import TaskStore
from ..families import Posteriors
from ..kernels.layout import Prior
from ..kernels.level_tables import EFFECT, ROOM, ROWS, WEIGHT, add_levels
from ..kernels.levels import follow_homes
from ..kernels.read import RowScores
from ..shards import Shard, Shards
from . import level_stream
from .level_fit import FIRST_VARIANCE, LevelFit
from .level_rows import counted_slots, find_homes, slots_of
from .level_system import LevelSystem
from .level_tables import LevelTables, home_effects
from .term import News, Query, Refit, TaskPart, Term


def _are_within(slots: np.ndarray, last: int) -> bool:
    return bool(((slots >= -1) & (slots <= last) & (slots == np.floor(slots))).all())


def _spread(groups: Groups, slots: np.ndarray) -> np.ndarray:
    return slots if len(slots) == 1 else groups.spread(slots)


class _RowLevels(NamedTuple):
    """Rows to predict: their levels' slots, and their tasks', which may be one for all."""

    levels: LevelTables
    columns: np.ndarray
    tasks: np.ndarray
    store: TaskStore
    widening: float = 1.0

    def add_to(self, out: RowScores, count: int, unit: float, h: int) -> None:
        last, homes, add = self.columns[-count:], self.store.tables["homes"].array, unchecked(add_levels)
        for g, own in enumerate(self.levels.stores):
            variance = self.levels.variances.item(h, g)
            add(own.tables["levels"].array, last, self.tasks, homes, (g, h), variance, unit, out)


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
        if not (len(design.weights) or any(None in groups.keys for groups in design.groupings)):
            for g, groups in enumerate(design.groupings):
                columns[:, g] = _spread(groups, store.enlist(self.stores[g], groups.ids, groups.keys))
            return columns
        for g, (groups, (ids, keys, kept)) in enumerate(zip(design.groupings, self.present(design))):
            slots = np.full(len(groups.keys), -1.0)
            slots[kept] = store.enlist(self.stores[g], ids, keys)
            columns[:, g] = groups.spread(slots)
        return columns

    def _find(self, groupings: Sequence[Groups], rows: int) -> np.ndarray:
        columns = np.empty((rows, len(self.stores)))
        for g, groups in enumerate(groupings):
            index, keys = self.stores[g].index, groups.keys
            columns[:, g] = index.slots.get(keys[0], -1) if len(keys) == 1 else groups.spread(index.find_keys(keys))
        return columns

    def read_task(self, X: np.ndarray, groupings: Sequence[Groups], slots: np.ndarray, store: TaskStore) -> TaskPart:
        return _RowLevels(self, self._find(groupings, len(X)), slots, store)

    def open_task(self, design: Design, slots: np.ndarray, store: TaskStore) -> TaskPart:
        return _RowLevels(self, self.columns(design, store, slots), slots, store)

    def merge(self, other: Self) -> None:
        for own, theirs in zip(self.stores, other.stores):
            own.admit(theirs.index.ids, list(theirs.index.slots))

    def refit(self, shards: Shards, at: int, store: TaskStore, priors: list[Prior], has_all_rows: bool) -> Refit:
        for table in self.tables if has_all_rows else ():
            table[:] = 0.0
        if has_all_rows:
            self.variances[:] = FIRST_VARIANCE * priors[0].scaling.unit ** 2
        earlier = None if has_all_rows else store.table("homes")
        system = LevelSystem(shards, self.all_keys(), counted_slots, at, len(self.stores), earlier)
        return LevelFit(self, system, at, store, priors[0].scaling, has_all_rows)

    def follow(self, shard: Shard, at: int, store: TaskStore, priors: list[Prior], news: News) -> None:
        level_stream.follow(self, shard, at, store, priors, news)

    def note_fits(self, shards: Shards, at: int, store: TaskStore, has_all_rows: bool) -> None:
        table, count = store.table("homes"), len(self.stores)
        for slots, homes in zip(shards.slots, list(shards.map(find_homes, at, table, count, has_all_rows))):
            for h in range(len(self.variances)):
                homes[:, count + h] = home_effects(self.tables, homes, h)
            table[slots] = homes

    def can_spare(self, slot: int, at: int, store: TaskStore) -> bool:
        """Unless it may be the only one in some level, whose id would have to go."""
        rows = store.rows_of(slot)
        if len(rows) not in (0, store.table("records")[slot, ROWS_SEEN]):  # some have faded away
            return False
        for g, table in enumerate(self.tables):
            slots, counts = np.unique(rows[rows[:, at + g] >= 0, at + g].astype(np.int64), return_counts=True)
            if (table[slots, ROWS] <= counts).any():
                return False
        return True

    def withdraw(
        self, settled: Callable[[], Shard], has_say: bool, at: int, store: TaskStore, priors: list[Prior]
    ) -> None:
        shard = settled()
        for own, slots in zip(self.stores, slots_of(shard, at, len(self.stores)).T):
            store.enlist_slots(own, np.unique(slots[slots >= 0]))
        self._uncount(shard.data.rows, at)
        if has_say:
            level_stream.give_back(self, shard, at, priors)

    def _uncount(self, rows: np.ndarray, at: int) -> None:
        for g, table in enumerate(self.tables):
            own = rows[rows[:, at + g] >= 0]
            slots, codes = np.unique(own[:, at + g].astype(np.int64), return_inverse=True)
            for column, amounts in ((ROWS, None), (WEIGHT, own[:, -1])):
                table[slots, column] = np.maximum(table[slots, column] - np.bincount(codes, amounts), 0)

    def forget(self, rows: np.ndarray, at: int, store: TaskStore) -> None:
        """A level that only these rows had goes too, unless it is a category's."""
        others = store.arena.array[: store.used]
        self._uncount(rows, at)
        for g, own in enumerate(self.stores):
            slots, table = rows[rows[:, at + g] >= 0, at + g].astype(np.int64), own.table("levels")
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
        rows = _RowLevels(self, self._find(query.table.groupings, len(query.slots)), query.slots, query.store)
        for h, (score, follows) in enumerate(zip(scores, query.follows)):
            rows.add_to(RowScores(score.means, score.variances, follows), len(follows), 1.0, h)
        if not len(scores[0].variances):
            return scores
        return [score._replace(unseen=score.unseen | (rows.columns < 0).any(axis=1)) for score in scores]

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
