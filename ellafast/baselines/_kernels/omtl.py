"""Perceptrons that share their mistakes through a matrix of task interactions."""

import math

from ..._jit.interrupt import CHECK_EVERY, check_interrupt
from ..._jit.kernel import IntegersIn, Matrix, MatrixIn, Vector, VectorIn, inline_kernel, kernel
from ..._jit.workspace import flat, take, take_matrix
from ..._linalg.dense import add_scaled, combine_rows, copy, dot, largest


@inline_kernel
def _correct(x: VectorIn, moves: VectorIn, rate: float, W: Matrix, gram: Matrix, shares: Matrix, work: Vector) -> None:
    """Add moves[j]·x to task j's weights, and then rate·WᵀW to `shares`.

    `gram` follows WᵀW by a rank-two update, where forming it afresh would cost d times as much.
    """
    seen = len(moves)
    scores, work = take(work, W.shape[1])
    combine_rows(x, W, scores)
    add_scaled(0.5 * dot(x, x), moves, scores)
    for a in range(len(x)):
        add_scaled(x[a], moves, W[a])
    for j in range(seen):
        add_scaled(moves[j], scores[:seen], gram[j])
        add_scaled(scores[j], moves, gram[j])
        add_scaled(rate, gram[j, :seen], shares[j])


@kernel
def train_perceptrons(
    rows: MatrixIn, starts: IntegersIn, passes: int, burn_in: float, rate: float, W: Matrix, work: Vector
) -> bool:
    """Train the zeroed W, a task a column. `work` must be zeroed too. False if the weights overflow."""
    p, (d, tasks) = rows.shape[1] - 2, W.shape
    shares, work = take_matrix(work, tasks, tasks)  # M⁻¹
    gram, work = take_matrix(work, tasks, tasks)
    moves, work = take(work, tasks)
    x, work = take(work, d)
    own, work = take(work, d)  # the current task's column of W, contiguous
    x[d - 1] = 1.0
    shown, effort = 0.0, 0.0
    for t in range(tasks):
        # Tasks yet to come have no weights, so they interact with none.
        shares[t, t] = tasks
        for a in range(d):
            own[a] = 0.0
        for _ in range(passes):
            for r in range(starts[t], starts[t + 1]):
                sign, left = 2.0 * rows[r, p] - 1.0, rows[r, p + 1]
                shown += left
                effort += d + 20
                # A row of weight 2 is shown twice running.
                while left > 0.0 and sign * (dot(rows[r, :p], own) + (own[p] if d > p else 0.0)) <= 0.0:
                    copy(rows[r, :p], x)
                    if dot(x, x) == 0.0:
                        break
                    step = min(left, 1.0)
                    left -= step
                    for j in range(t + 1):
                        moves[j] = sign * step * shares[t, j]
                    _correct(x, moves[: t + 1], step * rate if shown - left > burn_in else 0.0, W, gram, shares, work)
                    add_scaled(moves[t], x, own)
                    if not math.isfinite(shares[t, t]):
                        return False
                    effort += (3 * t + 2 * d) * tasks + 100
                    if effort > CHECK_EVERY:
                        effort = 0.0
                        check_interrupt()
                if effort > CHECK_EVERY:
                    effort = 0.0
                    check_interrupt()
    return largest(flat(W)) < 1e150
