"""The levels' linear system over shards.

Backfitting crawls where groupings are nested, since a school's effect and its pupils' intercepts trade places a
little at a time. So does m against the levels' mean. Here all of them move together, with every task integrated out.
"""

from collections.abc import Iterator

import numpy as np

from ...._jit.kernel import unchecked
from ...._linalg.dense import BLOCK
from ...._linalg.solvers import task_work_size
from ...._runtime.memory import scratch
from ...layout import NOTHING, THETA, Prior, Scaling
from ...tasks.kernels.rows import Linearised
from ...tasks.shards import Shard, Shards
from ...tasks.units import unmixed
from . import system_kernels as kernels
from .blocks import inverses
from .home_kernels import follow_homes
from .system_kernels import LevelTotals, multiply_levels, sum_levels
from .tables import LevelTables, find_homes, keys_of


def _open(shard: Shard, keys: np.ndarray, at: int, count: int, homes: np.ndarray | None) -> tuple[np.ndarray, ...]:
    """The places of the shard's levels among the `keys`, and their rows. Its notes get the kernels' codes for them."""
    each = keys_of(shard.data.rows, at, count)
    own, codes, rows = np.unique(np.append(each, -1), return_inverse=True, return_counts=True)
    codes, places = codes[:-1].astype(np.int64).reshape(each.shape) - 1, np.searchsorted(keys, own[1:])
    if homes is not None:
        stays = np.minimum(homes[shard.slots], find_homes(shard, at, homes, count, False))[:, :count] > 0
        codes[np.repeat(stays, np.diff(shard.data.starts), axis=0)] = -1
    shard.notes = shard.notes | {"levels": (codes, places)}
    return places, rows[1:]


def no_totals(levels: int, width: int, d: int) -> LevelTotals:
    return LevelTotals._make(
        [*(np.zeros((levels, width**power)) for power in (1, 2, 3)), np.zeros(levels), np.zeros(d)]
    )


def _with_slopes_followed(loss: Linearised, summaries: np.ndarray, prior: Prior, features: np.ndarray) -> Linearised:
    """With how each θ follows these of the prior's coefficients too."""
    follows, ones, d = [loss.follows], np.ones((len(summaries), 1)), len(prior.psi)
    for rise in np.eye(d)[features, None]:
        follows.append(ones * unmixed(rise, prior.scaling))
        follow_homes(summaries, prior, rise, ones, follows[-1], scratch(task_work_size(d, len(prior.basis))))
    return loss._replace(follows=np.hstack(follows))


def _linearise(shard: Shard, h: int, prior: Prior, loadings: np.ndarray) -> tuple[LevelTotals, np.ndarray]:
    (codes, places), (loss, precision), d = shard.notes["levels"], shard.linearise(h, prior), len(prior.psi)
    totals, marks, width = no_totals(len(places), len(loadings), d), np.zeros(len(places), np.int64), len(loadings)
    cells = np.empty((min(np.diff(loss.starts).max() * codes.shape[1], len(places)), width * d + 1))
    whole = _with_slopes_followed(loss, shard.notes["summaries"], prior, loadings[1:]) if width > 1 else loss
    sum_levels(whole, codes, loadings.copy(), prior.scaling, totals, marks, cells, scratch(3 * d + width**2 + 64))
    shard.notes = shard.notes | {"loss": loss, "loadings": loadings.copy()}
    return totals, precision


def _multiply(shard: Shard, means: np.ndarray, effects: np.ndarray, scaling: Scaling) -> np.ndarray:
    (codes, places), loss, loadings = (shard.notes[name] for name in ("levels", "loss", "loadings"))
    vectors = np.hstack([means, effects.take(places, axis=1).reshape(len(means), -1)])
    images, moves, work = np.zeros_like(vectors), np.empty_like(loss.thetas), scratch(BLOCK + means.shape[1] + 16)
    for vector, image in zip(vectors, images):
        multiply_levels(loss, codes, loadings, scaling, vector, image, moves, work)
    shard.notes = shard.notes | {"moves": moves}
    return images


def _follow(shard: Shard, h: int, means: np.ndarray, effects: np.ndarray, scaling: Scaling) -> None:
    _multiply(shard, means, effects, scaling)
    states = shard.states[h].copy()
    states[:, THETA:] += shard.notes["moves"]
    shard.set_states(h, states, scaling)
    shard.notes = {name: note for name, note in shard.notes.items() if name not in ("loss", "moves", "summaries")}


class LevelSystem:
    """Its vectors are rows: a change of m, in the prior's coordinates, and then of each level in `keys`."""

    def __init__(
        self, levels: LevelTables, shards: Shards, at: int, keys: np.ndarray, homes: np.ndarray | None = None
    ) -> None:
        """With earlier `homes`, the levels hold some rows already. More at home tell of the task and not of those."""
        self.shards, self.keys, self.slopes, self.width = shards, keys, levels.slopes, levels.width
        self.places, self.rows = zip(*shards.map(_open, keys, at, levels.count, homes))
        # Of each shard's effects in a vector.
        self.entries = [(own[:, None] * self.width + np.arange(self.width)).ravel() for own in self.places]

    def _linearised(self, h: int, prior: Prior) -> Iterator[tuple[LevelTotals, np.ndarray]]:
        """Each shard's totals, and its precision of m."""
        return self.shards.map(_linearise, h, prior, self.slopes.places(len(prior.psi)))

    def _multiplied(self, means: np.ndarray, effects: np.ndarray) -> Iterator[np.ndarray]:
        """Each shard's images of some vectors, whose change of m is on the standardised features."""
        return self.shards.map(_multiply, means, effects, self.scaling)

    def linearise(self, h: int, prior: Prior) -> LevelTotals:
        """Around the shards' states. Later calls are about this linear model."""
        d, self.h, self.scaling, width = len(prior.psi), h, prior.scaling, self.width
        self.mixing = prior.scaling.mixing if len(prior.scaling.mixing) else np.eye(d)
        (*sums, mean_gradient), self.precision = no_totals(len(self.keys), width, d), np.zeros((d, d))
        for places, (totals, precision) in zip(self.places, self._linearised(h, prior)):
            for total, own in zip(sums, totals):
                total[places] += own
            mean_gradient, self.precision = mean_gradient + totals.mean_gradient, self.precision + precision
        gradient, room, sway, weight = sums
        room, sway = room.reshape(-1, width, width), sway.reshape(-1, width, width, width)
        self.totals = LevelTotals(gradient, room, sway, weight, self.mixing @ mean_gradient)
        return self.totals

    def _parts(self, vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        d = len(self.mixing)
        return vectors[:, :d] @ self.mixing, vectors[:, d:].reshape(len(vectors), len(self.keys), self.width)

    def _times(self, vectors: np.ndarray) -> np.ndarray:
        d, images = len(self.mixing), np.zeros_like(vectors)
        for entries, part in zip(self.entries, self._multiplied(*self._parts(vectors))):
            images[:, :d] += part[:, :d] @ self.mixing.T
            for image, own in zip(images[:, d:], part[:, d:]):
                image[entries] += own
        return images

    def solve(
        self, targets: np.ndarray, mean_ridge: np.ndarray | None, ridges: np.ndarray, tolerance: float, most: int
    ) -> np.ndarray:
        """With a ridge added for m, and a block for each level. With no ridge for m, it stays where it is."""
        on_mean = NOTHING, np.zeros(len(self.mixing))
        on_levels = inverses(self.totals.room + ridges).ravel(), ridges.ravel(), self.width
        if mean_ridge is not None:
            values, directions = np.linalg.eigh(self.precision + np.diag(mean_ridge))
            on_mean = directions / np.maximum(values, mean_ridge.min()) @ directions.T, mean_ridge

        searches, energies = np.zeros((len(targets), kernels.SEARCH, targets.shape[1])), np.zeros((len(targets), 2))
        searches[:, kernels.RESIDUAL], advance = targets, unchecked(kernels.advance_search)
        for done in range(most + 1):
            are_solved = [advance(*own, on_mean, on_levels, tolerance) for own in zip(searches, energies)]
            if all(are_solved) or done == most:
                break
            searches[:, kernels.IMAGE] += self._times(searches[:, kernels.DIRECTION])
        return searches[:, kernels.SOLUTION]

    def move_tasks(self, step: np.ndarray) -> None:
        """Have the states follow a step."""
        list(self.shards.map(_follow, self.h, *self._parts(step[None]), self.scaling))

    def doubt_of_mean(self, mean_ridge: np.ndarray, ridges: np.ndarray) -> np.ndarray:
        """The covariance of m, with the levels integrated out."""
        d, size, columns = len(self.mixing), self.totals.gradient.size, []
        for part in np.array_split(np.eye(d), min(1 + d * size // 2**22, d)):
            targets = np.hstack([part, np.zeros((len(part), size))])
            columns.append(self.solve(targets, mean_ridge, ridges, 3e-3, 200)[:, :d])
        covariance = np.vstack(columns)
        return (covariance + covariance.T) / 2
