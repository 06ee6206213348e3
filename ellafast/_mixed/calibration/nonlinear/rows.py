"""Stored rows apart from any store, to be split and laid out anew."""

from typing import NamedTuple

import numpy as np

from ...._input.checks import NO_INTEGERS
from ...._input.design import Design
from ...._input.ids import Groups
from ...._input.schema import Schema
from ...._store.records import ROWS
from ...._store.rows import COUNT
from ...._store.tasks import TaskStore
from ...plan import DataPlan
from ...tasks.shards import Shard

_MIXERS = np.uint64(0xBF58476D1CE4E5B9), np.uint64(0x94D049BB133111EB)


def _mixed(bits: np.ndarray) -> np.ndarray:
    for mixer in _MIXERS:
        bits = (bits ^ (bits >> np.uint64(29))) * mixer
    return bits ^ (bits >> np.uint64(32))


def in_place_of(old: TaskStore, store: TaskStore, schema: Schema) -> TaskStore:
    """A store of the old one's rows gets what they cannot tell: the ids, how many rows there have been, and how far a
    wild value has faded."""
    store.index, store.table("records")[:, ROWS] = old.index, old.table("records")[:, ROWS]
    own, (ranges, earlier) = np.r_[: schema.features, -1], (each.table("ranges") for each in (store, old))
    ranges.reshape(len(store), 2, -1)[:, :, own] = earlier.reshape(len(old), 2, -1)[:, :, own]
    return store


class TaskRows(NamedTuple):
    """Task after task."""

    plan: DataPlan  # the one that they were stored under
    rows: np.ndarray
    counts: np.ndarray

    @classmethod
    def of(cls, plan: DataPlan, store: TaskStore) -> "TaskRows":
        rows, extents = store.packed_rows()
        return cls(plan, rows, extents[:, COUNT])

    @property
    def starts(self) -> np.ndarray:
        return np.append(0, np.cumsum(self.counts))

    def take_rows(self, marks: np.ndarray) -> "TaskRows":
        starts = np.append(0, np.cumsum(marks, dtype=np.int64))[self.starts]
        return TaskRows(self.plan, self.rows[marks], np.diff(starts))

    def take_tasks(self, marks: np.ndarray) -> "TaskRows":
        rows = self.rows if marks.all() else self.rows[np.repeat(marks, self.counts)]
        return TaskRows(self.plan, rows, self.counts[marks])

    def lots(self, seed: int) -> np.ndarray:
        """A number from 0 to 1 for each row, drawn from its task and its values.

        The order of the rows then does not matter, and a row that is there twice cannot vouch for itself.
        """
        bits = _mixed(np.repeat(np.arange(len(self.counts)), self.counts).astype(np.uint64) + np.uint64(seed + 1 << 31))
        for column in [*range(self.plan.schema.features), *range(self.plan.d - 1, self.plan.at["levels"]), -2]:
            bits = _mixed(bits + (self.rows[:, column] + 0.0).view(np.uint64))
        return bits / 2.0**64

    def stored(self, plan: DataPlan, trees: np.ndarray | None = None, threads: int = 1) -> TaskStore:
        """A store of tasks 0, 1, ... under a plan with other curves or waves. Every task must have a row."""
        store, ids, old = plan.new_store(), list(range(len(self.counts))), self.plan
        trees = np.zeros((len(self.rows), len(plan.labels))) if trees is None else trees
        y, weights = self.rows[:, -2:].T.copy()
        design = Design(plan.features(self.rows), y, weights, Groups(ids, ids, self.starts, NO_INTEGERS))
        extras = [self.rows[:, old.d - 1 : old.at["trees"]], trees]
        plan.store_rows(store, design, extras, store.admit(ids, ids), 1.0, threads)
        return store

    def beside(self, plan: DataPlan, shard: Shard) -> Shard:
        """As a shard of the same tasks as another, for scoring only."""
        rows = np.hstack([plan.features(self.rows), self.rows[:, self.plan.d - 1 :]])
        return Shard(plan.family, shard.slots, shard.data._replace(rows=rows, starts=self.starts), [])
