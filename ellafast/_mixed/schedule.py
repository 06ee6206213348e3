"""When a stream calibrates: as it grows, and on evidence that the prior no longer fits.

Each rule counts what a call brings, and returns whether a calibration is due. It waits for work in proportion to the
model's size, so the cost per task is constant, amortised.
"""

import math

import numpy as np

from .._jit.kernel import MatrixIn, Vector, inline_kernel, kernel

# The counters. "Then" is the last calibration. SIGNS_THEN has both signs; SIGNS has fading sums of the change in
# each, to the powers 0, 1 and 2.
SEEN, SEEN_THEN, TASKS_THEN, WEIGHT_THEN, WILD_SINCE, TASKS_SINCE, SIGNS_THEN = range(7)
SIGNS = SIGNS_THEN + 2
UNSOLVED, GROWTH_DUE = SIGNS + 6, SIGNS + 7
# As a file names them. "run" follows the counters, and is that of `sorted_classes`.
_NUMBERS = ("weight_seen", "weight_seen_then", "tasks_then", "weight_then", "wild_since", "tasks_since")
SHAPES: dict[str, tuple[int, ...]] = dict.fromkeys(_NUMBERS, (1,)) | {"signs_then": (2,), "signs": (3, 2)}
SHAPES |= {"unsolved": (1,), "growth_due": (1,), "run": (3,)}

# What a task shows after a step. The two signs are its surprise and its log noise over the typical one. The novelty
# is the share of its rows that is new, and so how far it counts as a fresh witness.
SURPRISED, LOUDER, NOVELTY = range(SHOWN := 3)
SIGN_RANGE = -2.0, 10.0

_STRAIN = 4.0  # calibrate if one task alone adds this many times a column's pooled variance
_STALE = 0.25  # fences are old after this many times the rows held
_TURNOVER, _LEAST_TURNOVER = 4.0, 500.0  # under decay, after this many times the rows held, and this many rows
_MOST_UNSOLVED = 0.01  # of the weight; the basis then lags by a tenth of its standard error
_SHIFTS, _ERRORS = (0.2, 0.1), 4.0  # a sign must move this far, and by this many standard errors
_MATTERS, _SHRUNK = 1e-3, 0.75  # shares of the tasks or the rows


@inline_kernel
def most_wild(tasks: int) -> int:
    """More than this are a population of their own."""
    return max(1, tasks // 10)


@kernel
def note_growth(counters: Vector, weight: float, tasks: int, auto_refine: bool) -> bool:
    counters[SEEN] += weight
    then, seen_then = counters[TASKS_THEN], counters[SEEN_THEN]
    due = min(counters[GROWTH_DUE] * seen_then, max(_TURNOVER * counters[WEIGHT_THEN], _LEAST_TURNOVER))
    return then == 0 or (auto_refine and (counters[SEEN] - seen_then >= due or tasks >= 2 * then))


@kernel
def note_strain(counters: Vector, strain: float, newly_wild: int, auto_refine: bool) -> bool:
    counters[WILD_SINCE] += newly_wild
    weight = counters[WEIGHT_THEN]
    crowded = newly_wild > 0 and counters[WILD_SINCE] > most_wild(int(counters[TASKS_THEN]))
    # A column with a trend walks out of its fences, so old ones are drawn again before they accuse a task.
    stale = newly_wild > 0 and counters[SEEN] - counters[SEEN_THEN] >= _STALE * weight
    return strain == math.inf or (auto_refine and (crowded or stale or strain > _STRAIN * weight))


@kernel
def note_signs(counters: Vector, shown: MatrixIn, auto_refine: bool) -> bool:
    count, tasks, is_due = 0.0, counters[TASKS_THEN], False
    for t in range(len(shown)):
        count += shown[t, NOVELTY]
    counters[TASKS_SINCE] += count
    kept = math.exp(-count / max(tasks / 4, 32.0))
    for j in range(2):
        weight = kept * counters[SIGNS + j] + count
        total, squares = kept * counters[SIGNS + 2 + j], kept * counters[SIGNS + 4 + j]
        for t in range(len(shown)):
            change = min(max(shown[t, j], SIGN_RANGE[0]), SIGN_RANGE[1]) - counters[SIGNS_THEN + j]
            total, squares = total + shown[t, NOVELTY] * change, squares + shown[t, NOVELTY] * change * change
        counters[SIGNS + j], counters[SIGNS + 2 + j], counters[SIGNS + 4 + j] = weight, total, squares
        scatter = squares - total * total / weight
        is_due |= abs(total) > _SHIFTS[j] * weight and total * total > _ERRORS * _ERRORS * scatter
    return auto_refine and counters[TASKS_SINCE] >= max(tasks / 8, 16.0) and is_due


@kernel
def note_unsolved(counters: Vector, weight: float) -> bool:
    """Solving for the basis costs more than all else that one row does, so single rows take turns at it."""
    counters[UNSOLVED] += weight
    is_due = counters[UNSOLVED] > _MOST_UNSOLVED * counters[WEIGHT_THEN]
    counters[UNSOLVED] = 0.0 if is_due else counters[UNSOLVED]
    return is_due


class Schedule:
    """The counters, at the start of the store's shared array."""

    def __init__(self, shared: np.ndarray) -> None:
        self.counters = shared[: GROWTH_DUE + 1]

    def restart(self, seen: float, tasks: int, weight: float, signs: np.ndarray, growth_due: float) -> None:
        self.counters[:WILD_SINCE], self.counters[GROWTH_DUE] = (seen, seen, tasks, weight), growth_due
        self.counters[SIGNS_THEN:SIGNS] = signs

    def shrink_to(self, tasks: int, weight: float) -> None:
        """After `forget`. A task of huge weight would otherwise put off every later calibration."""
        self.counters[:WILD_SINCE] = np.minimum(self.counters[:WILD_SINCE], [weight, weight, tasks, weight])

    def can_spare(self, weight: float, tasks_left: int) -> bool:
        """Whether a task of this weight had so little say in the last calibration that it may go without another."""
        tasks, total = self.counters[[TASKS_THEN, WEIGHT_THEN]].tolist()
        return _MATTERS * tasks_left >= 1 and weight <= 10 * _MATTERS * total and tasks_left >= _SHRUNK * tasks
