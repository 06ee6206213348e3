"""The levels in a calibration: Newton steps on their system, and each grouping's covariance."""

import numpy as np

from ...._jit.kernel import unchecked
from ...._store.rows import COUNT
from ...._store.tasks import TaskStore
from ...layout import NOTHING, Prior, Scaling
from ...tasks.shards import Shards
from ..term import Refit
from . import spread
from .blocks import applied, inverses, times
from .system import LevelSystem
from .system_kernels import MOST_ITERATIONS, TOLERANCE, shorten
from .table_kernels import ROWS, WEIGHT
from .tables import LevelTables, keys_of, summed

_SETTLED = 0.01  # standard errors that a pass may still move a variance by
_LEAST_LEFT = 0.1  # of the tasks' evidence on a variance, as for their intercepts


def start_afresh(levels: LevelTables, scaling: Scaling) -> None:
    levels.table[:], levels.slopes = 0.0, levels.slopes.under(scaling)
    first = spread.first_covariances(levels.slopes.varying) * scaling.unit**2
    levels.set_covariances(np.repeat(first[None], len(levels.covariances), axis=0))


def _restandardise(levels: LevelTables, homes: np.ndarray, scaling: Scaling) -> np.ndarray:
    """Put all but the effects in a new scaling. Returns the matrix that does so to a pull."""
    old, new, unit = levels.slopes, levels.slopes.under(scaling), scaling.unit
    rooms, on_pulls, on_effects = levels.split(levels.table)[1], new.turn_from(old), old.turn_from(new).T
    rooms[:], levels.slopes = on_pulls @ rooms @ on_pulls.T, new
    homes[:, levels.count :] = (homes[:, levels.count :].reshape(-1, levels.width) @ on_effects.T).reshape(
        len(homes), -1
    )
    carried = spread.carried_over(levels.covariances / unit**2, on_effects, old.varying, new.varying)
    levels.set_covariances(carried * unit**2)
    return on_pulls


def discount_slopes(evidence: np.ndarray, features: np.ndarray, taken: np.ndarray) -> None:
    """Of what the tasks seem to tell of these slopes' variances, the levels have `taken` so much."""
    for a, own in zip(features + evidence.shape[1] // 2, taken):
        evidence[:, a] *= max(1 - own / (evidence[:, a].sum() + 1e-300), _LEAST_LEFT)


class LevelFit(Refit):
    """Of all levels, in standardised units, from the rows at hand and from what earlier rows left."""

    def __init__(
        self, levels: LevelTables, shards: Shards, at: int, store: TaskStore, scaling: Scaling, has_all_rows: bool
    ) -> None:
        self.levels, self.at, self.store, self.scaling, self.has_all_rows = levels, at, store, scaling, has_all_rows
        if has_all_rows:
            start_afresh(levels, scaling)
        keys, homes = levels.all_keys(), None if has_all_rows else store.table("homes")
        self.groupings, self.changes = keys % levels.count, np.ones(len(levels.covariances))
        effects, rooms = levels.split(levels.table[keys])
        self.pulls = applied(rooms + levels.precisions.swapaxes(0, 1)[self.groupings], effects)
        if homes is not None and levels.width > 1:
            self.pulls = self.pulls @ _restandardise(levels, homes, scaling).T
            effects, rooms = levels.split(levels.table)
            effects[keys] = applied(
                inverses(rooms[keys] + levels.precisions.swapaxes(0, 1)[self.groupings]), self.pulls
            )
        self.system, self.earlier = LevelSystem(levels, shards, at, keys, homes), levels.table[keys]
        self.taken = np.zeros(levels.width)  # as `step` returns it, for each loading

    @property
    def is_settled(self) -> bool:
        return bool(self.changes.max() < _SETTLED)

    def _precisions(self, h: int) -> np.ndarray:
        return (self.scaling.unit**2 * self.levels.precisions[h])[self.groupings]

    def _solve(self, h: int, prior: Prior) -> Prior:
        """One Newton step. Returns the prior with its new m."""
        system, levels, d, unit = self.system, self.levels, len(prior.psi), self.scaling.unit
        totals, kept = system.linearise(h, prior), levels.split(self.earlier)[1][:, h] * unit**2
        ridges, effects = kept + self._precisions(h), levels.split(levels.table)[0][system.keys, h] / unit
        targets = -np.append(
            totals.mean_gradient + prior.ridge[0] * prior.basis[0],
            totals.gradient + applied(ridges, effects) - self.pulls[:, h] * unit,
        )
        mean_ridge = prior.ridge[0] if self.has_all_rows else None
        step = system.solve(targets[None], mean_ridge, ridges, TOLERANCE, MOST_ITERATIONS)[0]
        reach, steps = prior.traits.longest_step, step[d:].reshape(effects.shape)
        step[:d] /= max(np.abs(step[:d]).max() / reach, 1.0)
        unchecked(shorten)(steps, reach)
        system.move_tasks(step)
        self.effects, self.room = effects + steps, kept + totals.room
        levels.table[system.keys, WEIGHT] = self.earlier[:, WEIGHT] + totals.weight
        return prior._replace(basis=np.vstack([prior.basis[0] + step[:d], prior.basis[1:]]))

    def _keep(self, h: int, effects: np.ndarray) -> None:
        (all_effects, rooms), keys, unit = self.levels.split(self.levels.table), self.system.keys, self.scaling.unit
        all_effects[keys, h], rooms[keys, h] = effects * unit, self.room / unit**2
        self.levels.attach(self.system.shards, self.at, self.store, self.scaling, only=h)

    def step(self, h: int, prior: Prior) -> tuple[Prior, float]:
        prior, levels, unit = self._solve(h, prior), self.levels, self.scaling.unit
        whole, covariances = self.room + self._precisions(h), levels.covariances.copy()
        doubts, leaning = (
            inverses(whole),
            spread.LEANING if self.has_all_rows or levels.width == 1 else spread.FIRM_LEANING,
        )
        new, self.changes[h] = spread.renewed(
            covariances[h] / unit**2,
            levels.slopes.varying,
            self.groupings,
            self.effects,
            times(self.room, doubts),
            leaning,
        )
        covariances[h] = new * unit**2
        if levels.width == 1:
            self._keep(h, self.effects)
        levels.set_covariances(covariances)
        if levels.width > 1:
            # A level's rows may say nothing of some mix of its effects. If that lagged behind the prior, the lag would
            # later pass for a pull of rows that are gone, which no room holds back.
            self._keep(h, applied(inverses(self.room + self._precisions(h)), applied(whole, self.effects)))
        sways = np.einsum("lab,lqab->q", doubts, self.system.totals.sway)
        self.taken = prior.psi[levels.slopes.places(len(prior.psi))] * sways
        return prior, float(self.taken[0])

    def discount(self, evidence: np.ndarray) -> None:
        discount_slopes(evidence, self.levels.slopes.features, self.taken[1:])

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
    flat = np.full(len(prior.psi), prior.traits.intercept_ridge)
    ridges = (prior.scaling.unit**2 * levels.precisions[h])[system.keys % levels.count]
    if sum(map(len, system.shards.slots)) == 1:  # the task is the population, so nothing lies between them
        prior = prior._replace(psi=0 * prior.psi, basis=prior.basis[:1], ridge=prior.ridge[:1])
    system.linearise(h, prior)
    return system.doubt_of_mean(flat, ridges) - np.linalg.inv(system.precision + np.diag(flat))


def system_of_all_rows(levels: LevelTables, shards: Shards, at: int) -> LevelSystem:
    return LevelSystem(levels, shards, at, levels.all_keys())
