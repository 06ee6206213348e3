"""Further groupings: each level has a constant and perhaps slopes, drawn from N(0, V), with one V a grouping."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from ...._input.checks import NO_INTEGERS, NO_NUMBERS
from ...._input.design import Design
from ...._input.ids import Groups
from ...._input.schema import Schema
from ...._jit.kernel import unchecked
from ...._linalg.solvers import task_work_size
from ...._runtime.memory import own_scratch
from ...._store.index import TaskIndex
from ...._store.layout import SavedArrays, export_ids
from ...._store.records import ROWS as ROWS_SEEN
from ...._store.tasks import TaskStore
from ...layout import Prior
from ...tasks.kernels.read import RowScores
from ...tasks.shards import LocalShards, Shard, Shards
from ..term import LearningTerm, Leaving, News, Part, Refit, Scored
from . import stream
from .blocks import diagonals, spectra
from .fit import LevelFit
from .home_kernels import find_absorbed, follow_homes
from .row_kernels import LevelView
from .slopes import Slopes
from .table_kernels import CENTRE, EFFECTS, ROWS, SCALE, WEIGHT, add_levels, add_sloped_levels
from .tables import LevelTables, keys_of, risen_at_home, summed


def _are_within(slots: np.ndarray, last: int) -> bool:
    return bool(((slots >= -1) & (slots <= last) & (slots == np.floor(slots))).all())


def _are_covariances(blocks: np.ndarray) -> bool:
    if not (np.isfinite(blocks).all() and (diagonals(blocks) > 0).all()):
        return False
    sizes = np.sqrt(diagonals(blocks))
    correlations = blocks / sizes[..., None] / sizes[..., None, :]
    return np.allclose(correlations, correlations.swapaxes(-1, -2)) and bool((spectra(correlations)[0] > 1e-12).all())


class RowLevels(NamedTuple):
    """The slots of some rows' levels, and of their tasks, which may be one for all."""

    levels: LevelTables
    columns: np.ndarray
    tasks: np.ndarray
    store: TaskStore

    @property
    def unseen(self) -> np.ndarray:
        return self.columns.min(axis=1) < 0

    def add_to(self, out: RowScores, scored: Scored, h: int) -> None:
        prior, levels, homes = scored[1], self.levels, self.store.tables["homes"].array
        if levels.width == 1:
            precisions, unit = levels.flat_precisions[h], prior.scaling.unit
            unchecked(add_levels)(levels.table, self.columns, self.tasks, homes, h, precisions, unit, out)
            return
        self.add_with_slopes(out, scored, h, self.absorbed(scored, h))

    def absorbed(self, scored: Scored, h: int) -> np.ndarray:
        """By row and effect: how much of a rise in its task's home the task would take back."""
        (X, prior), levels, homes = scored, self.levels, self.store.tables["homes"].array
        order = np.argsort(self.tasks, kind="stable").astype(np.int64) if len(self.tasks) > 1 else NO_INTEGERS
        absorbed, summaries = np.zeros((len(X), levels.width)), self.store.tables[f"summaries{h}"].array
        work = own_scratch(task_work_size(len(prior.psi), len(prior.basis)))
        given = X, (self.tasks, order), (homes, levels.count), summaries, prior, levels.slopes.rises(prior)
        unchecked(find_absorbed)(*given, absorbed, work)
        return absorbed

    def add_with_slopes(self, out: RowScores, scored: Scored, h: int, absorbed: np.ndarray) -> None:
        levels, homes, unit = self.levels, self.store.tables["homes"].array, scored[1].scaling.unit
        rows, prior = (scored[0], self.columns, absorbed), (levels.flat_precisions[h], levels.slopes.frame)
        work = own_scratch((levels.width + 4) ** 2)
        unchecked(add_sloped_levels)(levels.table, rows, self.tasks, homes, h, prior, unit, out, work)


def _ids_only(index: TaskIndex) -> TaskStore:
    store = TaskStore(NO_NUMBERS, {}, None)
    store.index = index
    return store


class Levels(LevelTables, LearningTerm):
    _part = RowLevels

    @property
    def needs_follows(self) -> bool:  # type: ignore[override]
        return self.width == 1

    @classmethod
    def empty(cls, schema: Schema, heads: int) -> Self:
        stores = [_ids_only(TaskIndex(are_levels=True)) for _ in (*schema.groups, *schema.wide)]
        width = 1 + len((slopes := Slopes.of(schema)).columns)
        table, shape = np.zeros((0, EFFECTS + heads * width * (width + 1))), (heads, len(stores), 1, 1)
        return cls(stores, len(schema.wide), slopes, table, np.tile(np.eye(width), shape))

    def copy(self, schema: Schema) -> Self:
        stores, slopes = [store.copy() for store in self.stores], self.slopes.among(schema)
        twin = type(self)(stores, self.wide, slopes, self.table.copy(), self.covariances)
        twin.doubt = self.doubt
        return twin

    def _admit(self, g: int, ids: list[Any], keys: list[Any], store: TaskStore) -> None:
        """These levels may now change as part of the store's change."""
        slots = store.enlist(self.stores[g].index, ids, keys)
        if (size := self.count * len(self.stores[g])) > len(self.table):
            store.guard(self.storage, NO_INTEGERS)  # against an interrupt while it grows
            self.storage.reserve(size)
        store.guard(self.storage, slots * self.count + g)

    def admit(self, design: Design, store: TaskStore) -> None:
        """A gap in a grouping is no level, and nor is one whose rows have no weight."""
        has_weightless = len(design.weights) and not design.weights.all()
        for g, groups in enumerate(design.groupings):
            ids, keys, has_gaps = groups.ids, groups.keys, g < self.count - self.wide and None in groups.keys
            if has_weightless or has_gaps:
                counts = np.array([key is not None or not has_gaps for key in keys])
                if has_weightless:
                    counts &= np.bincount(groups.spread(np.arange(len(keys))), design.weights) > 0
                ids, keys = (list(itertools.compress(names, counts)) for names in (ids, keys))
            self._admit(g, ids, keys, store)

    def read(
        self, X: np.ndarray, groupings: Sequence[Groups], tasks: np.ndarray, store: TaskStore, threads: int = 1
    ) -> Part:
        columns = np.empty((len(X), self.count))
        for g, groups in enumerate(groupings):
            index, keys = self.stores[g].index, groups.keys
            columns[:, g] = index.slots.get(keys[0], -1) if len(keys) == 1 else groups.spread(index.find_keys(keys))
        return self._part(self, columns, tasks, store)

    def view(self, h: int, at: int, homes: np.ndarray, prior: Prior, lease: list[bool]) -> LevelView:
        """For the step of a single row, for as long as the lease holds."""
        own = self.flat_precisions[h], self.slopes.frame, self.slopes.rises(prior)
        return LevelView(self.storage.lend(lease), homes, *own, at, h)

    def merge(self, other: Self) -> None:
        for g, theirs in enumerate(other.stores):
            self._admit(g, theirs.index.ids, list(theirs.index.slots), theirs)

    def refit(self, shards: Shards, at: int, store: TaskStore, priors: list[Prior], has_all_rows: bool) -> Refit | None:
        return LevelFit(self, shards, at, store, priors[0].scaling, has_all_rows)

    def follow(self, shard: Shard, at: int, store: TaskStore, priors: list[Prior], news: News) -> None:
        stream.follow(self, shard, at, store, priors, news)
        self.note_homes(LocalShards([shard], 1), at, store, news.has_all_rows)

    def withdraw(self, leaving: Leaving, at: int, store: TaskStore, priors: list[Prior]) -> bool:
        keys, rows = summed(keys_of(leaving.rows, at, self.count))
        store.guard(self.storage, keys)
        self.take_from(ROWS, keys, rows)
        if leaving.settled:
            stream.give_back(self, leaving.settled(), at, store.table("homes"), priors, leaving.decay)
        if not leaving.decay:
            store.table("homes")[leaving.tasks] = 0.0
        # Rows that have faded away may have lain in a level of their own too.
        is_whole = len(leaving.rows) == store.table("records")[leaving.tasks, ROWS_SEEN].sum()
        return bool(is_whole and self.table[keys, ROWS].all())

    def fade_unkept(self, design: Design, store: TaskStore, tasks: np.ndarray, decay: float) -> None:
        if not decay and len(tasks) == store.count:
            store.guard(self.storage, self.all_keys())
            self.table[:] = 0.0
        slots = self.read(design.X, design.groupings, tasks, store).columns
        stream.fade_unkept(self, slots, design, store, tasks, decay)
        if not decay:
            store.table("homes")[tasks] = 0.0

    def forget(self, rows: np.ndarray, at: int, store: TaskStore) -> None:
        """A level with no rows left goes too, unless it is a category's."""
        others, keys = store.arena.array[: store.used], keys_of(rows, at, self.count)
        self.take_from(ROWS, *summed(keys))
        self.take_from(WEIGHT, *summed(keys, rows[:, -1]))
        for g, table in enumerate(self.tables):
            left, homes = others[:, at + g].astype(np.int64), store.table("homes")[:, g]
            kept, at_home = np.append(table[:, ROWS] > 0, True), homes[homes > 0].astype(np.int64) - 1
            kept[keys[:, g] // self.count] = False
            kept[left] = kept[at_home] = True
            table[~kept[:-1]] = 0.0
            if g < self.count - self.wide and not kept[:-1].all():
                moved = np.append(np.where(kept[:-1], np.cumsum(kept[:-1]) - 1, -1), -1)
                others[:, at + g], homes[homes > 0] = moved[left], moved[at_home] + 1
                self.stores[g].index = TaskIndex(list(itertools.compress(self.stores[g].index.ids, kept)), True)
                table[:] = table[np.argsort(~kept[:-1], kind="stable")]
                self._renumber(g, moved, store)

    def _renumber(self, g: int, moved: np.ndarray, store: TaskStore) -> None:
        """Each level of the grouping has moved to this slot, or to -1."""

    def adjust(self, thetas: np.ndarray, h: int, store: TaskStore, prior: Prior, work: np.ndarray) -> None:
        risen = risen_at_home(self.table, store.table("homes"), self.count, h, self.width) / prior.scaling.unit
        if risen.any():
            follow_homes(store.table(f"summaries{h}"), prior, self.slopes.rises(prior), risen, thetas, work)

    def export(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        covariances = self.covariances.reshape(len(self.covariances), -1)
        listed, arrays = {}, {"groups/variances": covariances, "groups/doubt": self.doubt}
        arrays |= {"groups/scaling": self.slopes.frame[CENTRE:]} if self.width > 1 else {}
        for g, (store, table) in enumerate(zip(self.stores, self.tables)):
            arrays[f"groups{g}/levels"] = table.copy()
            if isinstance(ids := export_ids(store.index), np.ndarray):
                arrays[f"groups{g}/ids"] = ids
            else:
                listed[f"groups{g}"] = ids
        return listed, arrays

    def restore(self, details: dict[str, Any], saved: SavedArrays, store: TaskStore, at: int, d: int) -> None:
        shape, frame = self.covariances.shape, self.slopes.frame
        covariances = saved.take("groups/variances", (shape[0], self.covariances[0].size)).reshape(shape)
        frame[CENTRE:] = saved.take("groups/scaling", frame[CENTRE:].shape) if self.width > 1 else 0.0
        self.doubt = saved.take("groups/doubt", (None, None))
        valid = _are_covariances(covariances) and np.isfinite(frame).all() and np.isfinite(self.doubt).all()
        valid &= self.doubt.shape in ((0, 0), (len(covariances), d * d)) and (frame[SCALE] >= 0).all()
        for g, own in enumerate(self.stores):
            ids = details[name] if (name := f"groups{g}") in details else saved.take(f"{name}/ids", (None,), np.int64)
            own.index = TaskIndex.of_saved(ids, True)
            self.storage.reserve(self.count * len(own))
            self.tables[g][:] = table = saved.take(f"{name}/levels", (len(own), self.table.shape[1]))
            slots, homes = store.arena.array[: store.used, at + g], store.table("homes")[:, g]
            valid &= np.isfinite(table).all() and (table[:, :EFFECTS] >= 0).all()
            valid &= (diagonals(self.split(table)[1]) >= 0).all()
            valid &= _are_within(slots, len(own) - 1) and _are_within(homes, len(own))
        if not (valid and np.isfinite(store.table("homes")).all()):
            raise ValueError("its groupings are invalid")
        self.set_covariances(covariances)
