"""The rules that call for a calibration or a solve. Each counts what a call brings, and returns whether one is due."""

import math

from ..._jit.kernel import MatrixIn, Vector, VectorIn, kernel

# The counters. "Then" is the last calibration. SIGNS_THEN has both signs; SIGNS has fading sums of the change in
# each, to the powers 0, 1 and 2.
SEEN, SEEN_THEN, TASKS_THEN, WEIGHT_THEN, WILD_SINCE, TASKS_SINCE, SIGNS_THEN = range(7)
SIGNS = SIGNS_THEN + 2
UNSOLVED, GROWTH_DUE = SIGNS + 6, SIGNS + 7

_STRAIN = 4.0  # calibrate if one task alone adds this many times a column's pooled variance
_STALE = 0.25  # fences are old after this many times the rows held
_TURNOVER, _LEAST_TURNOVER = 4.0, 500.0  # under decay, after this many times the rows held, and this many rows
_MOST_UNSOLVED = 0.01  # of the weight; the basis then lags by a tenth of its standard error
_SHIFTS, _ERRORS = (0.2, 0.1), 4.0  # a sign must move this far, and by this many standard errors


@kernel
def note_growth(counters: Vector, weight: float, tasks: int, auto_refine: bool) -> bool:
    counters[SEEN] += weight
    then, seen_then = counters[TASKS_THEN], counters[SEEN_THEN]
    due = min(counters[GROWTH_DUE] * seen_then, max(_TURNOVER * counters[WEIGHT_THEN], _LEAST_TURNOVER))
    return then == 0 or (auto_refine and (counters[SEEN] - seen_then >= due or tasks >= 2 * then))


@kernel
def note_strain(counters: Vector, strain: float, newly_wild: int, most_wild: int, auto_refine: bool) -> bool:
    counters[WILD_SINCE] += newly_wild
    weight, crowded = counters[WEIGHT_THEN], newly_wild > 0 and counters[WILD_SINCE] > most_wild
    # A column with a trend walks out of its fences, so old ones are drawn again before they accuse a task.
    stale = newly_wild > 0 and counters[SEEN] - counters[SEEN_THEN] >= _STALE * weight
    return strain == math.inf or (auto_refine and (crowded or stale or strain > _STRAIN * weight))


@kernel
def note_signs(counters: Vector, signs: MatrixIn, novelty: VectorIn, auto_refine: bool) -> bool:
    """`novelty` is the share of each task's rows that is new, and so how far it counts as a fresh witness."""
    count, tasks, is_due = 0.0, counters[TASKS_THEN], False
    for t in range(len(novelty)):
        count += novelty[t]
    counters[TASKS_SINCE] += count
    kept = math.exp(-count / max(tasks / 4, 32.0))
    for j in range(2):
        weight = kept * counters[SIGNS + j] + count
        total, squares = kept * counters[SIGNS + 2 + j], kept * counters[SIGNS + 4 + j]
        for t in range(len(novelty)):
            change = min(max(signs[t, j], -2.0), 10.0) - counters[SIGNS_THEN + j]
            total, squares = total + novelty[t] * change, squares + novelty[t] * change * change
        counters[SIGNS + j], counters[SIGNS + 2 + j], counters[SIGNS + 4 + j] = weight, total, squares
        is_due |= abs(total) > _SHIFTS[j] * weight and total * total > _ERRORS * _ERRORS * (
            squares - total * total / weight
        )
    return auto_refine and counters[TASKS_SINCE] >= max(tasks / 8, 16.0) and is_due


@kernel
def note_unsolved(counters: Vector, weight: float) -> bool:
    """Solving for the basis costs more than all else that one row does, so single rows take turns at it."""
    counters[UNSOLVED] += weight
    is_due = counters[UNSOLVED] > _MOST_UNSOLVED * counters[WEIGHT_THEN]
    counters[UNSOLVED] = 0.0 if is_due else counters[UNSOLVED]
    return is_due
