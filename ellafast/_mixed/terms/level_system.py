"""The level effects' linear system over shards, with every task integrated out, by conjugate gradients.

Backfitting crawls where groupings are nested, since a school's effect and its pupils' intercepts trade places a
little at a time. So does m against the levels' mean. Here all of them move together.

A level is known by its key: its slot times the number of groupings, plus its grouping's position.
"""

from typing import Any, NamedTuple

import numpy as np

from ..._runtime.memory import scratch
from ..kernels.layout import THETA, Prior, Scaling
from ..kernels.levels import LevelTotals, multiply_levels, sum_levels
from ..shards import Shard, Shards


class Cells(NamedTuple):
    """The rows of a shard that count toward levels."""

    codes: np.ndarray  # for each row and grouping, a position among the shard's own levels, or -1
    places: np.ndarray  # of those levels, in the system


def _open(shard: Shard, counted: Any, *arguments: Any) -> tuple[np.ndarray, np.ndarray]:
    """The keys of the shard's levels, and the weight of each."""
    slots = counted(shard, *arguments)
    keys = np.where(slots < 0, -1, slots * slots.shape[1] + np.arange(slots.shape[1]))
    own, codes = np.unique(np.append(keys, -1), return_inverse=True)
    codes = codes[:-1].astype(np.int64).reshape(keys.shape)
    shard.notes = shard.notes | {"cells": Cells(codes - 1, own[1:])}
    return own[1:], np.bincount(codes.ravel(), np.repeat(shard.data.rows[:, -1], keys.shape[1]), len(own))[1:]


def _place(shard: Shard, keys: np.ndarray) -> np.ndarray:
    codes, own = shard.notes["cells"]
    shard.notes = shard.notes | {"cells": Cells(codes, np.searchsorted(keys, own))}
    return shard.notes["cells"].places


def _linearise(shard: Shard, h: int, prior: Prior) -> tuple[LevelTotals, np.ndarray]:
    (codes, places), (loss, precision), d = shard.notes["cells"], shard.linearise(h, prior), len(prior.psi)
    totals, most = (
        LevelTotals._make([*np.zeros((3, len(places))), np.zeros(d)]),
        np.diff(loss.starts).max() * codes.shape[1],
    )
    cells, marks = np.empty((min(most, len(places)), d + 1)), np.zeros(len(places), np.int64)
    sum_levels(loss, codes, prior.scaling, totals, marks, cells, scratch(2 * d + 16))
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

    def __init__(self, shards: Shards, all_keys: np.ndarray, counted: Any, *arguments: Any) -> None:
        """`counted(shard, *arguments)` gives the slots of its rows' levels, with -1 where a row does not count.

        If `all_keys` is empty, the system has just the levels of those rows.
        """
        keys, weights = zip(*shards.map(_open, counted, *arguments))
        self.shards, self.keys = shards, np.sort(all_keys) if len(all_keys) else np.unique(np.concatenate(keys))
        self.places, self.weights = list(shards.map(_place, self.keys)), np.zeros(len(self.keys))
        for places, own in zip(self.places, weights):
            self.weights[places] += own

    def linearise(self, h: int, prior: Prior) -> LevelTotals:
        """Around the shards' states. Later calls are about this linear model."""
        d, self.h, self.scaling = len(prior.psi), h, prior.scaling
        self.mixing = prior.scaling.mixing if len(prior.scaling.mixing) else np.eye(d)
        sums, mean_gradient, self.precision = np.zeros((3, len(self.keys))), np.zeros(d), np.zeros((d, d))
        for places, (totals, precision) in zip(self.places, self.shards.map(_linearise, h, prior)):
            for summed, own in zip(sums, totals):
                summed[places] += own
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
        on_mean, ridges = np.zeros((d, d)), np.append(np.zeros(d) if mean_ridge is None else mean_ridge, ridge)
        if mean_ridge is not None:
            values, directions = np.linalg.eigh(self.precision + np.diag(mean_ridge))
            on_mean = directions / np.maximum(values, mean_ridge.min()) @ directions.T

        def energies(left: np.ndarray, right: np.ndarray) -> np.ndarray:
            return np.einsum("ra,ra->r", left, right)[:, None]

        solution, residual, direction = np.zeros_like(targets), targets.copy(), np.zeros_like(targets)
        energy = first = np.ones((len(targets), 1))
        for done in range(most):
            guess = np.hstack([residual[:, :d] @ on_mean, residual[:, d:] / diagonal])
            earlier, energy = energy, energies(residual, guess)
            first = first if done else energy
            if (energy <= tolerance**2 * first).all():
                break
            direction = guess + energy / np.maximum(earlier, 1e-300) * direction
            image = self._times(direction) + ridges * direction
            bend = energies(direction, image)
            length = np.divide(energy, bend, out=np.zeros_like(bend), where=bend > 0)
            solution += length * direction
            residual -= length * image
        return solution

    def move_tasks(self, step: np.ndarray) -> None:
        """Have the states follow a step."""
        d = len(self.mixing)
        list(self.shards.map(_follow, self.h, step[None, :d] @ self.mixing, step[None, d:], self.scaling))
