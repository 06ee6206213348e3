"""The joint doubt of paths in some rows. Ahead of its latest step, each path goes on from its filter."""

from typing import NamedTuple

import numpy as np

from ...._input.ids import Groups
from ...._runtime.memory import own_scratch
from ...tasks.doubts import Runs
from .kernels.doubts import Walk, draw_walk, sum_walk
from .kernels.shared import Tier
from .kernels.state import KINDS, SETTLED, STARTED, STEP, Bank

# One state that fades in a step, for rows that the smoother has scored.
_FADING = Tier(Bank(np.ones(1), np.zeros(1, np.int64), np.eye(KINDS)[[SETTLED]]), np.zeros((0, 0)))


class Walks(NamedTuple):
    walk: Walk
    order: np.ndarray  # by path and then step
    is_net: bool = False

    @property
    def size(self) -> int:
        return len(self.order)

    def _work(self) -> np.ndarray:
        return own_scratch((len(self.walk.tier.bank.rates) + 24) ** 2)

    def draw(self, rng: np.random.Generator, out: np.ndarray) -> None:
        states = np.empty((len(self.walk.tier.bank.rates), out.shape[1]))
        draw_walk(self.walk, self.order, rng.standard_normal(out.shape), states, out, self._work())

    def add_variances(self, weights: np.ndarray, runs: Runs, out: np.ndarray) -> None:
        owners = Groups([], [], *runs).spread(np.arange(len(out), dtype=np.min_scalar_type(len(out))))
        order = self.order[np.argsort(owners[self.order], kind="stable")]
        sum_walk(self.walk, weights, (runs[0], order), own := np.zeros(len(out)), self._work())
        out += own


def _sorted(walk: Walk) -> Walks:
    return Walks(walk, np.lexsort((walk.steps, walk.paths)).astype(np.int64))


def steps_ahead(tier: Tier, paths: np.ndarray, places: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """Of each row, beyond its path's latest step; or for a path that has not begun, beyond its first row here."""
    np.minimum.at(firsts := np.full(paths.max() + 1, np.inf), paths, steps)
    latest, known = firsts[paths], np.flatnonzero(places >= 0)
    known = known[tier.table[places[known], STARTED] > 0]
    latest[known] = tier.table[places[known], STEP]
    return steps - latest


def walks_ahead(walk: Walk) -> Walks:
    """Rows behind their path's latest step get no part in it."""
    return _sorted(walk._replace(steps=np.maximum(walk.steps, 0.0), scales=walk.scales * (walk.steps >= 0)))


def walks_behind(tasks: np.ndarray, steps: np.ndarray, scales: np.ndarray, leverages: np.ndarray) -> Walks:
    """A smoother's errors last for about as many steps as it averages over, which is one over its rows' leverage."""
    counts = np.maximum(np.bincount(tasks, scales > 0), 1)
    rates = 2 * np.arctanh(np.clip(np.bincount(tasks, leverages * (scales > 0)) / counts, 1e-6, 0.999))
    steps, ones = (steps - steps.min()) * rates[tasks], np.ones((len(tasks), 1))
    return _sorted(Walk(_FADING, 1, 0, tasks, np.full(len(tasks), -1, np.int64), steps, ones, scales))
