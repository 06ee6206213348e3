"""Newton's method with a line search, for logistic regression."""

import math
from typing import NamedTuple

from ..._jit.kernel import MatrixIn, Vector, VectorIn, kernel
from ..._jit.workspace import take, take_matrix
from ..._linalg.columns import expand_by_columns, take_columns
from ..._linalg.dense import add_scaled, copy, dot, largest, multiply_packed, padded, triangle
from ..._linalg.factor import SINGULAR_PIVOT, factor_packed, solve_factored
from ..._runtime.status import NO_UNIQUE_FIT, NOT_CONVERGED, NOT_FINITE, OK

_TOLERANCE = 1e-17  # of the objective, for the gain of the next step; leaves θ good to about 1e-8
_REUSE_FROM = 24  # coefficients; with fewer, a Hessian costs little more than a gradient
_MOST_REUSES = 12


class Penalty(NamedTuple):
    """ridge·θᵀθ/2 + θᵀPθ/2 - qᵀθ."""

    ridge: float
    P: VectorIn  # packed, or empty
    q: VectorIn


@kernel
def _corrected_step(R: MatrixIn, moves: MatrixIn, turns: MatrixIn, step: Vector, work: Vector) -> None:
    """Turn a gradient into a step by an older Hessian's factor, with BFGS corrections for the moves since.

    A turn is the change of the gradient over its move.
    """
    shares, work = take(work, len(moves))
    for m in range(len(moves) - 1, -1, -1):
        shares[m] = dot(moves[m], step) / dot(moves[m], turns[m])
        add_scaled(-shares[m], turns[m], step)
    solve_factored(R, step)
    for m in range(len(moves)):
        add_scaled(shares[m] - dot(turns[m], step) / dot(moves[m], turns[m]), moves[m], step)


@kernel
def _still_moves(rows: MatrixIn, theta: VectorIn, step: VectorIn) -> bool:
    """Whether a step changes some row's score. Unlike its length, that does not depend on the columns' units."""
    p = rows.shape[1] - 2
    for r in range(len(rows)):
        change, score = dot(step[:p], rows[r]), dot(theta[:p], rows[r])
        if len(theta) > p:
            change, score = change + step[p], score + theta[p]
        if abs(change) > 1e-3 * (1.0 + abs(score)):
            return True
    return False


@kernel
def newton(rows: MatrixIn, penalty: Penalty, theta: Vector, H: Vector, most_steps: int, work: Vector) -> int:
    """Minimise the rows' log loss and the penalty from θ, and leave the packed Hessian there in H.

    NO_UNIQUE_FIT still leaves one of the best θ.
    """
    d, (ridge, P, q) = len(theta), penalty
    columns, work = take_columns(work, rows)
    R, work = take_matrix(work, d, padded(d))
    moves, work = take_matrix(work, _MOST_REUSES + 1, d)
    turns, work = take_matrix(work, _MOST_REUSES + 1, d)
    vectors, work = take_matrix(work, 5, d)
    gradient, last_gradient, pull, step, trial = vectors[0], vectors[1], vectors[2], vectors[3], vectors[4]
    copy(theta, trial)
    objective, gain, length, pivot = math.inf, math.inf, 1.0, 1.0
    refactor, finished, reuses, steps = True, False, 0, 0
    for turn in range(most_steps):
        loss = expand_by_columns(
            rows, columns, turn == 0, trial, gradient[: 0 if finished else d], H if refactor else H[:0], work
        )
        if refactor:
            add_scaled(1.0, P, H)
            for a in range(d):
                H[triangle(a) + a] += ridge
        if finished:
            break
        if len(P):
            multiply_packed(P, trial, pull)
        for a in range(d):
            pull[a] = ridge * trial[a] + (pull[a] if len(P) else 0.0)
        square, linear = 0.5 * dot(trial, pull), dot(trial, q)
        value, size = loss + square - linear, abs(loss) + abs(square) + abs(linear)
        if objective == math.inf:
            if not math.isfinite(value):
                return NOT_FINITE
        elif not (value <= objective - 1e-4 * length * gain + 1e-13 * size and math.isfinite(value)):
            length *= 0.5 if value < objective + 10.0 * length * gain else 0.1
            finished, refactor = length < 1e-30, True
            copy(theta, trial)
            add_scaled(0.0 if finished else -length, step, trial)
            continue

        for a in range(d):
            gradient[a] += pull[a] - q[a]
            moves[reuses, a], turns[reuses, a] = trial[a] - theta[a], gradient[a] - last_gradient[a]
            theta[a], last_gradient[a], step[a] = trial[a], gradient[a], gradient[a]
        if refactor:
            pivot, reuses = factor_packed(H, R), 0
            if pivot == -math.inf:
                return NOT_FINITE
        elif dot(moves[reuses], turns[reuses]) > 0.0:
            reuses += 1
        _corrected_step(R, moves[:reuses], turns[:reuses], step, work)
        earlier, gain = gain, dot(gradient, step)
        if refactor and (gain <= _TOLERANCE * size or 0.9 * earlier < gain < 1e-12 * size):
            finished = True
            break

        rate = min(gain / earlier, 1.0) if earlier < math.inf and length == 1.0 else 1.0
        finished = gain * rate * (rate if refactor else 1.0) <= _TOLERANCE * size and gain <= 1e-8 * size
        steps += 1
        # The curvature changes most over the first two steps, so a Hessian taken after them lasts.
        slow = steps == 2 or reuses == _MOST_REUSES or (rate > 0.5 and not refactor)
        refactor, objective, length = finished or slow or (d < _REUSE_FROM and gain > 1e-5 * size), value, 1.0
        if earlier == math.inf and largest(theta) == 0.0 and not finished:
            # The first step is least squares. Discriminant analysis lengthens it by 1 / (1 - R²).
            length = 1.0 / max(1.0 - gain * math.log(2.0) / value, 0.35)
        add_scaled(-length, step, trial)
        if finished:
            copy(trial, theta)
    else:  # also if the last step arrived, since H is not yet taken there
        return NOT_CONVERGED
    # With no penalty, along a direction that separates the classes the gain vanishes but the steps do not shrink.
    if pivot < SINGULAR_PIVOT or (ridge == 0.0 and largest(P[:1]) == 0.0 and _still_moves(rows, theta, step)):
        return NO_UNIQUE_FIT
    return OK
