"""Groupings with slopes in a model with a clock. A level's constant is its path's, so the table has only its slopes.

A task's filter has taken the slopes off its rows. Those of its homes stay as they were at its latest call, and its
scores follow what they have gained since.
"""

from typing import Any, NamedTuple

import numpy as np

from ...._input.checks import NO_NUMBERS
from ...._jit.kernel import unchecked
from ...._linalg.solvers import task_work_size
from ...._runtime.memory import own_scratch
from ...._store.tasks import TaskStore
from ...layout import NOTHING, Prior
from ...tasks.kernels.read import RowScores
from ...tasks.shards import Shards
from ..term import Leaving, Refit, Scored
from .blocks import applied, clipped, inverses
from .fit import start_afresh
from .home_kernels import inform_homes
from .levels import RowLevels
from .rosters import Rosters
from .slopes import Slopes
from .table_kernels import add_sloped_levels
from .tables import LevelTables, risen_at_home

_NO_TASK = np.array([-1], np.int64)
_LEAST_ROOM = 1e-6  # over the prior's precision


class SlopeScores(NamedTuple):
    """What the filters take off rows. It is small enough to send to a worker."""

    slopes: Slopes
    table: np.ndarray
    precisions: list[np.ndarray]
    homes: np.ndarray  # or empty, for tasks that are filtered afresh

    def of(self, h: int, X: np.ndarray, levels: np.ndarray, tasks: np.ndarray, centre: Any = None) -> np.ndarray:
        """For rows whose features have lost this centre, and that have these slots."""
        out, frame = RowScores(np.zeros(len(X)), NO_NUMBERS, NO_NUMBERS, NOTHING), self.slopes.frame.copy()
        prior = self.precisions[h].copy(), frame if centre is None else self.slopes.about(centre).frame
        table, tasks = np.require(self.table, requirements=["C", "A"]), tasks if len(self.homes) else _NO_TASK
        work = own_scratch((frame.shape[1] + 5) ** 2)
        unchecked(add_sloped_levels)(table, (X, levels, NOTHING), tasks, self.homes, h, prior, 1.0, out, work)
        return out.means


class _Sloped(RowLevels):
    def add_to(self, out: RowScores, scored: Scored, h: int) -> None:
        levels: Any = self.levels
        matters = len(out.variances) or levels.risen(self.store, self.tasks[self.tasks >= 0], h).any()
        self.add_with_slopes(out, scored, h, self.absorbed(scored, h) if matters else NOTHING)

    def absorbed(self, scored: Scored, h: int) -> np.ndarray:
        """The task's path takes back all but the news in a row, and its θ a part of that."""
        (X, prior), slopes, levels = scored, self.levels.slopes, self.levels
        news = levels.paths.news(X, self.tasks, prior, h, self.store)  # type: ignore[attr-defined]
        return slopes.loadings(X) - news @ slopes.on_standardised(prior.scaling).T + super().absorbed((news, prior), h)


class SlopedRosters(Rosters):
    _part = _Sloped

    def join(self, terms: dict[str, Any]) -> None:
        self.paths = terms["paths"]

    @property
    def variances(self) -> np.ndarray:
        return np.array([lines.level_variances() for lines in self.paths.lines])

    def scores(self, store: TaskStore | None = None) -> SlopeScores:
        """For the tasks of a store, or else for any that start afresh."""
        homes = NOTHING if store is None else store.tables["homes"].array
        return SlopeScores(self.slopes, self.table, self.flat_precisions, homes)

    def refit(self, shards: Shards, at: int, store: TaskStore, priors: list[Prior], has_all_rows: bool) -> Refit | None:
        """The paths' own refit learns the slopes. Without the rows, they stay as they are."""
        if has_all_rows:
            start_afresh(self, priors[0].scaling)
        return super().refit(shards, at, store, priors, has_all_rows)

    def risen(self, store: TaskStore, tasks: np.ndarray, h: int) -> np.ndarray:
        return risen_at_home(self.table, store.tables["homes"].array[tasks], self.count, h, self.width)

    def told_by(self, summaries: np.ndarray, prior: Prior) -> tuple[np.ndarray, np.ndarray]:
        """Each task's pull on a slope that all its rows have, and the room that it gives that."""
        told, unit = np.empty((len(summaries), (self.width + 1) * self.width)), prior.scaling.unit
        work = own_scratch(task_work_size(len(prior.psi), len(prior.basis)))
        unchecked(inform_homes)(summaries, prior, self.slopes.rises(prior), told, work)
        return told[:, : self.width] / unit, told[:, self.width :].reshape(-1, self.width, self.width) / unit**2

    def teach(self, store: TaskStore, g: int, h: int, slots: np.ndarray, pulls: np.ndarray, rooms: np.ndarray) -> None:
        """As part of the store's change, a Newton step of these levels. One may be listed several times."""
        (distinct, codes), varying = np.unique(slots.astype(np.int64), return_inverse=True), self.slopes.varying[g]
        keys, (effects, all_rooms) = distinct * self.count + g, self.split(self.table)
        store.guard(self.storage, keys)
        pull, room = np.zeros((len(keys), self.width)), all_rooms[keys, h]
        np.add.at(pull, codes, pulls * varying)
        np.add.at(room, codes, rooms * np.outer(varying, varying))
        all_rooms[keys, h] = room = clipped(room, 0.0) * np.outer(varying, varying)
        effects[keys, h] += applied(inverses(room + self.precisions[h, g]), pull)

    def teach_homes(
        self, store: TaskStore, h: int, tasks: np.ndarray, homes: np.ndarray, pulls: np.ndarray, rooms: np.ndarray
    ) -> None:
        """With a change of what tasks tell, for each grouping. `homes` is as in their table."""
        for g in np.flatnonzero(self.slopes.varying.any(axis=1) & (homes > 0).any(axis=0)).tolist():
            own = homes[:, g] > 0
            left = pulls[g, own] - applied(rooms[g, own], self.risen(store, tasks[own], h))
            self.teach(store, g, h, homes[own, g] - 1, left, rooms[g, own])

    def release(self, store: TaskStore, tasks: np.ndarray, priors: list[Prior]) -> None:
        """These open tasks take back all that they have told their homes."""
        tame = tasks[store.table("wild")[tasks, 0] == 0]
        for h, prior in enumerate(priors):
            told = self.told_by(store.table(f"summaries{h}")[tame], prior)
            lost = (np.broadcast_to(-own, (self.count, *own.shape)) for own in told)
            self.teach_homes(store, h, tame, store.table("homes")[tame, : self.count], *lost)
        store.table("homes")[tasks] = 0.0

    def withdraw(self, leaving: Leaving, at: int, store: TaskStore, priors: list[Prior]) -> bool:
        if not leaving.decay:
            self.release(store, leaving.tasks, priors)
        return super().withdraw(leaving, at, store, priors)

    def coefficients(self, g: int, h: int) -> tuple[np.ndarray, np.ndarray]:
        (effects, errors), (constants, doubts) = LevelTables.coefficients(self, g, h), super().coefficients(g, h)
        effects[:, :1], errors[:, :1] = effects[:, :1] + constants, np.hypot(errors[:, :1], doubts)
        return effects, errors

    def spreads(self, g: int, h: int) -> np.ndarray:
        spreads = super().spreads(g, h)
        return np.append(np.hypot(spreads[0], self.variances[h, g] ** 0.5), spreads[1:])

    def doubt_of_mean(self, h: int, prior: Prior) -> tuple[np.ndarray, np.ndarray]:
        """What integrating the slopes out adds to the covariance of m, and each slope's degrees of freedom."""
        added, counts = np.zeros((self.count, self.width, self.width)), np.ones((self.count, 1))
        for g in np.flatnonzero(self.slopes.varying.any(axis=1)).tolist():
            used = np.ix_(*[np.flatnonzero(self.slopes.varying[g])] * 2)
            rooms, precision = self.split(self.tables[g])[1][:, h, used[0], used[1]], self.precisions[h, g][used]
            counts[g] = max(int(rooms.any(axis=(1, 2)).sum()) - 1, 1)
            rooms = np.append(rooms, _LEAST_ROOM * precision[None], axis=0)
            told = (rooms @ inverses(rooms + precision)).sum(axis=0) @ precision
            added[g][used] = (
                np.linalg.inv((told + told.T) / 2) - np.linalg.inv(rooms.sum(axis=0))
            ) / prior.scaling.unit**2
        shares, rises = added.diagonal(axis1=1, axis2=2)[:, 1:].clip(1e-100), self.slopes.rises(prior)
        return rises.T @ added.sum(axis=0) @ rises, shares.sum(axis=0) ** 2 / (shares**2 / counts).sum(axis=0)
