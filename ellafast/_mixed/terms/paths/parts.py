"""The parts that a path is a sum of. Each has one variance, which the evidence sets, and most end at zero."""

import functools
from typing import Any, NamedTuple

import numpy as np

from ...._input.clock import FEW_HARMONICS, Clock
from ...._input.clock_kernels import HARMONIC, LENGTH
from .kernels.state import CROSSED, GAINED, INITIAL, KINDS, SETTLED, Bank

_LEVELS, _SLOPES = (1.0, 4.0, 16.0), (10.0, 100.0)  # steps that they fade over
_CYCLES = 5.0  # that a season's drift fades over
_RATES = (0.0, 1e3, *(1 / steps for steps in (*_LEVELS, *_SLOPES)))  # the walk and the shock come first
PLAIN = len(_RATES)  # states. Each wave then has two: a fixed one, and one that drifts.
CONSTANT, WALK, SHOCK = range(3)  # parts
QUICK = slice(SHOCK, SHOCK + 3)  # with the first two fading levels
_SMOOTH = 3  # harmonics
_STEP, _REACH = 0.8, 3.0  # a pass moves a variance by this power of a factor, which is at most so large
_NEGLIGIBLE = 0.05  # degrees of freedom


class Parts(NamedTuple):
    """At a variance of one, they are about equally strong over some tens of steps."""

    shapes: np.ndarray  # by part, kind and state
    rates: np.ndarray  # these two as a `Bank` has them, for every state
    waves: np.ndarray

    @property
    def are_fixed(self) -> np.ndarray:
        """Marks those that never change in time, which a task has in θ instead."""
        return self.shapes[:, [SETTLED, GAINED]].sum(axis=(1, 2)) == 0

    def variances(self, sizes: np.ndarray) -> np.ndarray:
        """By kind and state."""
        return (sizes @ self.shapes.reshape(len(sizes), -1)).reshape(KINDS, -1)

    def bank(self, variances: np.ndarray, states: np.ndarray | None = None) -> Bank:
        """For one path's variances, or several paths'. By default, of the states that they use."""
        states = states_of(variances) if states is None else states
        own = variances.take(states, axis=-1).reshape(-1, KINDS * len(states))
        return Bank(self.rates[states], self.waves[states], own)

    def weigh(self, evidence: np.ndarray, states: np.ndarray) -> np.ndarray:
        """From what `smooth_series` found for these states, the two sums for each part."""
        return evidence.reshape(2, -1) @ self.shapes.take(states, axis=2).reshape(len(self.shapes), -1).T


@functools.lru_cache(32)
def find_parts(clock: Clock, of_all: bool = False) -> Parts:
    """The path of all has every wave, and the others only those that are features."""
    lengths, harmonics = clock.dial.waves[:, LENGTH], clock.dial.waves[:, HARMONIC]
    seasons, slopes, count = np.unique(lengths), PLAIN - len(_SLOPES), len(lengths)
    shapes = np.zeros((1 + PLAIN + 4 * len(seasons), KINDS, PLAIN + 2 * count))
    shapes[CONSTANT, INITIAL, 0], shapes[WALK, GAINED, 0] = 1.0, 1 / 20
    shapes[np.arange(SHOCK, slopes + 1), SETTLED, np.arange(1, slopes)] = 1.0
    # The sum of a fading slope is a walk, less the way that the slope has still to go. That is the slope's state.
    for i, steps in enumerate(_SLOPES, slopes):
        own, ahead = shapes[i + 1], steps**2 / 2000
        own[SETTLED, i], own[CROSSED, i], own[INITIAL, 0], own[GAINED, 0] = ahead, -2 * ahead, ahead, 2 * ahead / steps
    is_coarse = harmonics <= FEW_HARMONICS  # to save time, a finer wave drifts only for all, and in its fixed state
    for own, length in zip(shapes[1 + PLAIN :].reshape(-1, 2, 2, *shapes.shape[1:]), seasons):
        of_season = (lengths == length) & (of_all | (np.arange(count) < clock.features))
        smooth, even = of_season * (harmonics <= _SMOOTH) / harmonics**2, 2 * of_season / of_season.sum()
        for (fixed, drifting), shape in zip(own, (smooth, even)):
            fixed[INITIAL, PLAIN::2], drifting[SETTLED, PLAIN + 1 :: 2] = shape, shape * is_coarse
            drifting[GAINED, PLAIN::2] = shape * (of_all & ~is_coarse) * 2 / (_CYCLES * length)
    rates = np.append(_RATES, np.column_stack([0 * lengths, 1 / (_CYCLES * lengths)]))
    return Parts(shapes, rates, np.append(np.zeros(PLAIN, np.int64), np.arange(1, count + 1, dtype=np.int64).repeat(2)))


def states_of(*variances: np.ndarray) -> np.ndarray:
    """Those that any of these paths has, and always the walk."""
    in_use: Any = np.vstack([own.reshape(-1, own.shape[-1]) for own in variances]).any(axis=0)
    in_use[0] = True
    return in_use.nonzero()[0]


def gained_over(bank: Bank, steps: np.ndarray) -> np.ndarray:
    """The variance that a path gains over so many steps, without its seasons."""
    own, fades = bank.variances.reshape(KINDS, -1) * (bank.waves == 0), np.exp(-steps[:, None] * bank.rates)
    return np.maximum((1 - fades**2) @ own[SETTLED] + steps * own[GAINED].sum() + 2 * (1 - fades) @ own[CROSSED], 0.0)


def factors(seen: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """Toward the fixed point, where the two are equal. A part that the rows cannot see stays as it is."""
    ratios = (np.maximum(seen, 0.0) + 1e-9) / (np.maximum(expected, 0.0) + 1e-9)
    return np.minimum(np.maximum(ratios, 1 / _REACH), _REACH) ** _STEP


def renewed(sizes: np.ndarray, evidence: np.ndarray, beside: float = 1.0) -> tuple[np.ndarray, float]:
    """The parts' variances after one step, over a factor that is `beside` them. And how much is still moving."""
    seen, freedom = sizes * evidence
    steps = factors(seen, freedom)
    fades_out = (freedom < _NEGLIGIBLE) & (steps < 0.95)
    moving = float(np.maximum(freedom, 0.0) @ np.log(steps) ** 2)
    return np.where(fades_out, 0.0, sizes * steps / beside), moving
