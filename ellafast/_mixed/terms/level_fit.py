"""Newton steps on the level effects, and the fixed point for each grouping's variance."""

import numpy as np

from ..._store.tasks import TaskStore
from ..kernels.layout import Prior, Scaling
from ..kernels.level_tables import EFFECT, ROOM, ROWS, WEIGHT
from ..kernels.levels import LONGEST_STEP, MOST_ITERATIONS, TOLERANCE
from ..shards import Shards
from .level_rows import counted_slots, tally
from .level_system import LevelSystem
from .level_tables import LevelTables
from .term import Refit

FIRST_VARIANCE, _VARIANCE_RANGE = 0.1, (1e-7, 25.0)  # standardised


class LevelFit(Refit):
    """The levels of a system, in standardised units, from the rows at hand and from what earlier rows left."""

    learns = True

    def __init__(
        self,
        levels: LevelTables,
        system: LevelSystem,
        at: int,
        store: TaskStore,
        scaling: Scaling,
        has_all_rows: bool,
    ) -> None:
        self.levels, self.system, self.at, self.store, self.scaling = levels, system, at, store, scaling
        self.has_all_rows, keys, unit = has_all_rows, system.keys, scaling.unit
        self.groupings, self.changes = keys % len(levels.stores), np.ones(len(levels.variances))
        self.effects, self.earlier_room, self.earlier_pull = [], [], []
        for h, variances in enumerate(levels.variances):
            self.effects.append(levels.read(keys, EFFECT + 2 * h) / unit)
            self.earlier_room.append(levels.read(keys, ROOM + 2 * h) * unit**2)
            self.earlier_pull.append((self.earlier_room[h] + unit**2 / variances[self.groupings]) * self.effects[h])
        levels.write(keys, WEIGHT, levels.read(keys, WEIGHT) + system.weights)

    @property
    def is_settled(self) -> bool:  # type: ignore[override]
        return bool(self.changes.max() < 0.01)

    def _precisions(self, h: int) -> np.ndarray:
        return (self.scaling.unit**2 / self.levels.variances[h])[self.groupings]

    def _solve(self, h: int, prior: Prior) -> Prior:
        """One Newton step. Returns the prior with its new m."""
        system, d, unit, own = self.system, len(prior.psi), self.scaling.unit, self._precisions(h)
        totals, kept = system.linearise(h, prior), self.earlier_room[h]
        ridge, pull = kept + own, self.earlier_pull[h]
        targets = np.append(
            -totals.mean_gradient - prior.ridge[0] * prior.basis[0], pull - ridge * self.effects[h] - totals.gradient
        )
        mean_ridge = prior.ridge[0] if self.has_all_rows else None
        step = system.solve(targets[None], mean_ridge, ridge, TOLERANCE, MOST_ITERATIONS)[0]
        if np.abs(step).max() > LONGEST_STEP and not prior.traits.is_quadratic:
            step = np.append(
                step[:d] * min(1, LONGEST_STEP / np.abs(step[:d]).max(initial=1)),
                np.clip(step[d:], -LONGEST_STEP, LONGEST_STEP),
            )
        system.move_tasks(step)
        self.effects[h], self.room = self.effects[h] + step[d:], kept + totals.room
        self.levels.write(system.keys, EFFECT + 2 * h, self.effects[h] * unit)
        self.levels.write(system.keys, ROOM + 2 * h, self.room / unit**2)
        self.levels.attach(system.shards, self.at, self.store, self.scaling, only=h)
        return prior._replace(basis=np.vstack([prior.basis[0] + step[:d], prior.basis[1:]]))

    def step(self, h: int, prior: Prior) -> tuple[Prior, float]:
        prior, count, unit = self._solve(h, prior), len(self.levels.stores), self.scaling.unit
        doubts = 1 / (self.room + self._precisions(h))
        informed = self.room * doubts
        power, seen, squares = (
            np.bincount(self.groupings, x, count) for x in (self.effects[h] ** 2, informed, informed**2)
        )
        seen -= squares / (seen + 1e-300)  # as in REML: the levels' mean went into m
        variances = np.clip((power + 1e-3 * FIRST_VARIANCE / 10) / (seen + 1e-3), *_VARIANCE_RANGE)
        earlier = self.levels.variances[h] / unit**2
        # In standard errors, roughly, so that a variance on its way to zero counts as settled.
        self.changes[h] = (np.abs(np.log(variances / earlier)) * np.sqrt(np.minimum(squares, 4))).max()
        self.levels.variances[h] = variances * unit**2
        return prior, float(prior.psi[-1] * (doubts @ self.system.totals.sway))

    def finish(self, priors: list[Prior]) -> None:
        levels, store = self.levels, self.store
        for part in self.system.shards.map(tally, self.at, len(levels.stores)):
            for table, (slots, rows) in zip(levels.tables, part):
                table[slots, ROWS] += rows
        levels.doubt = np.zeros((0, 0))
        if self.has_all_rows and "stand_ins0" in store.tables:  # these rows will be gone when somebody asks
            levels.doubt = np.array(
                [added_doubt(levels, self.system, h, prior).ravel() for h, prior in enumerate(priors)]
            )


def added_doubt(levels: LevelTables, system: LevelSystem, h: int, prior: Prior) -> np.ndarray:
    """What integrating the levels out adds to the covariance of an unshrunk m. The system must hold all rows."""
    d, size, flat = len(prior.psi), len(system.keys), np.full(len(prior.psi), prior.traits.intercept_ridge)
    ridge = (prior.scaling.unit**2 / levels.variances[h])[system.keys % len(levels.stores)]
    system.linearise(h, prior)
    columns = []
    for part in np.array_split(np.eye(d), min(1 + d * size // 2**22, d)):
        columns.append(system.solve(np.hstack([part, np.zeros((len(part), size))]), flat, ridge, 3e-3, 200)[:, :d])
    covariance = np.vstack(columns)
    return (covariance + covariance.T) / 2 - np.linalg.inv(system.precision + np.diag(flat))


def system_of_all_rows(levels: LevelTables, shards: Shards, at: int) -> LevelSystem:
    return LevelSystem(shards, levels.all_keys(), counted_slots, at, len(levels.stores), None)
