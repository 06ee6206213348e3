"""The levels in a calibration: their linear system over shards, Newton steps on it, and each grouping's variance.

Backfitting crawls where groupings are nested, since a school's effect and its pupils' intercepts trade places a
little at a time. So does m against the levels' mean. Here all of them move together, with every task integrated out.
"""

import numpy as np

from ...._jit.kernel import unchecked
from ...._runtime.memory import scratch
from ...._store.rows import COUNT
from ...._store.tasks import TaskStore
from ...layout import NOTHING, THETA, Prior, Scaling
from ...tasks.shards import Shard, Shards
from ..term import Refit
from . import system_kernels as kernels
from .system_kernels import MOST_ITERATIONS, TOLERANCE, LevelTotals, multiply_levels, sum_levels
from .table_kernels import EFFECT, ROOM, ROWS, WEIGHT
from .tables import LevelTables, find_homes, keys_of, summed

FIRST_VARIANCE, _VARIANCE_RANGE = 0.1, (1e-7, 25.0)  # standardised
_SETTLED = 0.01  # standard errors that a pass may still move a variance by


def _open(shard: Shard, keys: np.ndarray, at: int, count: int, homes: np.ndarray | None) -> tuple[np.ndarray, ...]:
    """The places of the shard's levels among the `keys`, and their rows. Its notes get the kernels' codes for them."""
    each = keys_of(shard.data.rows, at, count)
    own, codes, rows = np.unique(np.append(each, -1), return_inverse=True, return_counts=True)
    codes, places = codes[:-1].astype(np.int64).reshape(each.shape) - 1, np.searchsorted(keys, own[1:])
    if homes is not None:
        stays = np.minimum(homes[shard.slots], find_homes(shard, at, homes, count, False))[:, :count] > 0
        codes[np.repeat(stays, np.diff(shard.data.starts), axis=0)] = -1
    shard.notes = shard.notes | {"cells": (codes, places)}
    return places, rows[1:]


def _linearise(shard: Shard, h: int, prior: Prior) -> tuple[LevelTotals, np.ndarray]:
    (codes, places), (loss, precision), d = shard.notes["cells"], shard.linearise(h, prior), len(prior.psi)
    totals = LevelTotals._make([*np.zeros((4, len(places))), np.zeros(d)])
    cells = np.empty((min(np.diff(loss.starts).max() * codes.shape[1], len(places)), d + 1))
    sum_levels(loss, codes, prior.scaling, totals, np.zeros(len(places), np.int64), cells, scratch(2 * d + 16))
    shard.notes = shard.notes | {"loss": loss}
    return totals, precision


def _multiply(shard: Shard, means: np.ndarray, effects: np.ndarray, scaling: Scaling) -> np.ndarray:
    (codes, places), loss = shard.notes["cells"], shard.notes["loss"]
    vectors, moves = np.hstack([means, effects.take(places, axis=1)]), np.empty_like(loss.thetas)
    images, work = np.zeros_like(vectors), scratch(2 * means.shape[1] + 16)
    for vector, image in zip(vectors, images):
        multiply_levels(loss, codes, scaling, vector, image, moves, work)
    shard.notes = shard.notes | {"moves": moves}
    return images


def _follow(shard: Shard, h: int, means: np.ndarray, effects: np.ndarray, scaling: Scaling) -> None:
    _multiply(shard, means, effects, scaling)
    states = shard.states[h].copy()
    states[:, THETA:] += shard.notes["moves"]
    shard.set_states(h, states, scaling)
    shard.notes = {name: note for name, note in shard.notes.items() if name not in ("loss", "moves")}


class LevelSystem:
    """Its vectors are rows: a change of m, in the prior's coordinates, and then of each level in `keys`."""

    def __init__(self, shards: Shards, keys: np.ndarray, at: int, count: int, homes: np.ndarray | None) -> None:
        """With earlier `homes`, the levels hold some rows already. More at home tell of the task and not of those."""
        self.shards, self.keys = shards, keys
        self.places, self.rows = zip(*shards.map(_open, keys, at, count, homes))

    def linearise(self, h: int, prior: Prior) -> LevelTotals:
        """Around the shards' states. Later calls are about this linear model."""
        d, self.h, self.scaling = len(prior.psi), h, prior.scaling
        self.mixing = prior.scaling.mixing if len(prior.scaling.mixing) else np.eye(d)
        sums, mean_gradient, self.precision = np.zeros((4, len(self.keys))), np.zeros(d), np.zeros((d, d))
        for places, (totals, precision) in zip(self.places, self.shards.map(_linearise, h, prior)):
            for total, own in zip(sums, totals):
                total[places] += own
            mean_gradient, self.precision = mean_gradient + totals.mean_gradient, self.precision + precision
        self.totals = LevelTotals._make([*sums, self.mixing @ mean_gradient])
        return self.totals

    def _times(self, vectors: np.ndarray) -> np.ndarray:
        d, images = len(self.mixing), np.zeros_like(vectors)
        parts = self.shards.map(_multiply, vectors[:, :d] @ self.mixing, vectors[:, d:], self.scaling)
        for places, part in zip(self.places, parts):
            images[:, :d] += part[:, :d] @ self.mixing.T
            for image, own in zip(images[:, d:], part[:, d:]):
                image[places] += own
        return images

    def solve(
        self, targets: np.ndarray, mean_ridge: np.ndarray | None, ridge: np.ndarray, tolerance: float, most: int
    ) -> np.ndarray:
        """With these ridges added to the diagonal. With no ridge for m, it stays where it is."""
        d, diagonal = len(self.mixing), self.totals.room + ridge
        on_mean, ridges = NOTHING, np.append(np.zeros(d) if mean_ridge is None else mean_ridge, ridge)
        if mean_ridge is not None:
            values, directions = np.linalg.eigh(self.precision + np.diag(mean_ridge))
            on_mean = directions / np.maximum(values, mean_ridge.min()) @ directions.T

        searches, energies = np.zeros((len(targets), kernels.SEARCH, len(ridges))), np.zeros((len(targets), 2))
        searches[:, kernels.RESIDUAL], advance = targets, unchecked(kernels.advance_search)
        for done in range(most + 1):
            are_solved = [advance(*own, on_mean, diagonal, ridges, tolerance) for own in zip(searches, energies)]
            if all(are_solved) or done == most:
                break
            searches[:, kernels.IMAGE] += self._times(searches[:, kernels.DIRECTION])
        return searches[:, kernels.SOLUTION]

    def move_tasks(self, step: np.ndarray) -> None:
        """Have the states follow a step."""
        d = len(self.mixing)
        list(self.shards.map(_follow, self.h, step[None, :d] @ self.mixing, step[None, d:], self.scaling))


class LevelFit(Refit):
    """Of all levels, in standardised units, from the rows at hand and from what earlier rows left."""

    def __init__(
        self, levels: LevelTables, shards: Shards, at: int, store: TaskStore, scaling: Scaling, has_all_rows: bool
    ) -> None:
        self.levels, self.at, self.store, self.scaling, self.has_all_rows = levels, at, store, scaling, has_all_rows
        if has_all_rows:
            levels.table[:], levels.variances[:] = 0.0, FIRST_VARIANCE * scaling.unit**2
        keys, homes = levels.all_keys(), None if has_all_rows else store.table("homes")
        self.system, self.earlier = LevelSystem(shards, keys, at, levels.count, homes), levels.table[keys]
        self.groupings, self.changes = keys % levels.count, np.ones(len(levels.variances))
        self.pulls = (self.earlier[:, ROOM::2] + 1 / levels.variances.T[self.groupings]) * self.earlier[:, EFFECT::2]

    @property
    def is_settled(self) -> bool:
        return bool(self.changes.max() < _SETTLED)

    def _precisions(self, h: int) -> np.ndarray:
        return (self.scaling.unit**2 / self.levels.variances[h])[self.groupings]

    def _solve(self, h: int, prior: Prior) -> Prior:
        """One Newton step. Returns the prior with its new m."""
        system, table, d, unit = self.system, self.levels.table, len(prior.psi), self.scaling.unit
        totals, kept = system.linearise(h, prior), self.earlier[:, ROOM + 2 * h] * unit**2
        ridge, effects = kept + self._precisions(h), table[system.keys, EFFECT + 2 * h] / unit
        targets = -np.append(
            totals.mean_gradient + prior.ridge[0] * prior.basis[0],
            totals.gradient + ridge * effects - self.pulls[:, h] * unit,
        )
        mean_ridge = prior.ridge[0] if self.has_all_rows else None
        step = system.solve(targets[None], mean_ridge, ridge, TOLERANCE, MOST_ITERATIONS)[0]
        reach = prior.traits.longest_step
        step[:d] /= max(np.abs(step[:d]).max() / reach, 1.0)
        step[d:] = np.clip(step[d:], -reach, reach)
        system.move_tasks(step)
        self.effects, self.room = effects + step[d:], kept + totals.room
        table[system.keys, WEIGHT] = self.earlier[:, WEIGHT] + totals.weight
        table[system.keys, EFFECT + 2 * h], table[system.keys, ROOM + 2 * h] = self.effects * unit, self.room / unit**2
        self.levels.attach(system.shards, self.at, self.store, self.scaling, only=h)
        return prior._replace(basis=np.vstack([prior.basis[0] + step[:d], prior.basis[1:]]))

    def step(self, h: int, prior: Prior) -> tuple[Prior, float]:
        prior, count, unit = self._solve(h, prior), self.levels.count, self.scaling.unit
        doubts = 1 / (self.room + self._precisions(h))
        informed = self.room * doubts
        power, seen, squares = (np.bincount(self.groupings, x, count) for x in (self.effects**2, informed, informed**2))
        seen -= squares / (seen + 1e-300)  # as in REML: the levels' mean went into m
        variances = np.clip((power + 1e-3 * FIRST_VARIANCE / 10) / (seen + 1e-3), *_VARIANCE_RANGE)
        earlier = self.levels.variances[h] / unit**2
        # In standard errors, roughly, so that a variance on its way to zero counts as settled.
        self.changes[h] = (np.abs(np.log(variances / earlier)) * np.sqrt(np.minimum(squares, 4))).max()
        self.levels.variances[h] = variances * unit**2
        return prior, float(prior.psi[-1] * (doubts @ self.system.totals.sway))

    def finish(self, priors: list[Prior]) -> None:
        levels, store, system = self.levels, self.store, self.system
        for places, rows in zip(system.places, system.rows):
            levels.table[system.keys[places], ROWS] += rows
        if store.has_rows and (is_wild := store.table("wild")[:, 0] > 0).any():  # the system has left these out
            rows, extents = store.packed_rows()
            keys, rows = summed(keys_of(rows[np.repeat(is_wild, extents[:, COUNT])], self.at, levels.count))
            levels.table[keys, ROWS] += rows
        levels.doubt = NOTHING
        if self.has_all_rows and "stand_ins0" in store.tables:  # these rows will be gone when somebody asks
            levels.doubt = np.array([added_doubt(levels, system, h, prior).ravel() for h, prior in enumerate(priors)])

    def note_fits(self, everyone: Shards) -> None:
        self.levels.note_homes(everyone, self.at, self.store, self.has_all_rows)


def added_doubt(levels: LevelTables, system: LevelSystem, h: int, prior: Prior) -> np.ndarray:
    """What integrating the levels out adds to the covariance of an unshrunk m. The system must hold all rows."""
    d, size, flat = len(prior.psi), len(system.keys), np.full(len(prior.psi), prior.traits.intercept_ridge)
    ridge = (prior.scaling.unit**2 / levels.variances[h])[system.keys % levels.count]
    if sum(map(len, system.shards.slots)) == 1:  # the task is the population, so nothing lies between them
        prior = prior._replace(psi=0 * prior.psi, basis=prior.basis[:1], ridge=prior.ridge[:1])
    system.linearise(h, prior)
    columns = []
    for part in np.array_split(np.eye(d), min(1 + d * size // 2**22, d)):
        columns.append(system.solve(np.hstack([part, np.zeros((len(part), size))]), flat, ridge, 3e-3, 200)[:, :d])
    covariance = np.vstack(columns)
    return (covariance + covariance.T) / 2 - np.linalg.inv(system.precision + np.diag(flat))


def system_of_all_rows(levels: LevelTables, shards: Shards, at: int) -> LevelSystem:
    return LevelSystem(shards, levels.all_keys(), at, levels.count, None)
