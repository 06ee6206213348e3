"""The groupings of a model with a clock. Their levels' effects are the paths', so here they are named and counted."""

from typing import Any

import numpy as np

from ...._input.design import Design
from ...._store.tasks import TaskStore
from ...layout import Prior, Scaling
from ...tasks.kernels.read import RowScores
from ...tasks.shards import Shard, Shards
from ..term import Leaving, Refit, Scored
from .levels import Levels, RowLevels
from .table_kernels import EFFECTS, ROWS, WEIGHT
from .tables import keys_of, summed


class _Named(RowLevels):
    def add_to(self, out: RowScores, scored: Scored, h: int) -> None:
        pass


def _count(shard: Shard, at: int, count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    keys = keys_of(shard.data.rows, at, count)
    return *summed(keys), summed(keys, shard.data.rows[:, -1])[1]


class _Count(Refit):
    def __init__(self, rosters: "Rosters", at: int, store: TaskStore) -> None:
        self.rosters, self.at, self.store = rosters, at, store

    def note_fits(self, everyone: Shards) -> None:
        rosters = self.rosters
        rosters.table[:, :EFFECTS] = 0.0
        for keys, rows, weights in everyone.map(_count, self.at, rosters.count):
            rosters.table[keys, ROWS] += rows
            rosters.table[keys, WEIGHT] += weights * (rosters.width > 1)  # only slopes fade by it
        rosters.note_homes(everyone, self.at, self.store, True)


class Rosters(Levels):
    needs_follows = False
    _part: type[RowLevels] = _Named
    paths: Any

    def join(self, terms: dict[str, Any]) -> None:
        self.paths = terms["paths"]
        if self.paths.lines:
            self.set_covariances(np.array([lines.level_variances() for lines in self.paths.lines])[..., None, None])

    def admit(self, design: Design, store: TaskStore) -> None:
        super().admit(design, store)
        slots = self.read(design.X, design.groupings, design.y, store).columns
        keys = keys_of(slots[design.weights > 0] if len(design.weights) else slots, 0, self.count)
        np.add.at(self.table[:, ROWS], keys[keys >= 0], 1.0)

    def attach(self, shards: Shards, at: int, store: TaskStore, scaling: Scaling, only: int | None = None) -> None:
        pass

    def refit(self, shards: Shards, at: int, store: TaskStore, priors: list[Prior], has_all_rows: bool) -> Refit | None:
        return _Count(self, at, store) if has_all_rows else None

    def withdraw(self, leaving: Leaving, at: int, store: TaskStore, priors: list[Prior]) -> bool:
        return super().withdraw(leaving._replace(settled=None), at, store, priors)

    def coefficients(self, g: int, h: int) -> tuple[np.ndarray, np.ndarray]:
        effects, errors = self.paths.lines[h].level_posteriors(g, len(self.stores[g]))
        return effects[:, None], errors[:, None]

    def _renumber(self, g: int, moved: np.ndarray, store: TaskStore) -> None:
        self.paths.renumber(g, moved, store)
