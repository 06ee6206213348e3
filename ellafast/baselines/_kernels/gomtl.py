"""The two halves of a GO-MTL round for the logistic loss. Each task's weights sum to one."""

import math

from ..._jit.interrupt import CHECK_EVERY, check_interrupt
from ..._jit.kernel import IntegersIn, Matrix, MatrixIn, Vector, VectorIn, kernel
from ..._jit.workspace import take, take_matrix
from ..._linalg.dense import add_product, combine_rows, copy, fill, multiply_packed, triangle, unpack
from ..._linalg.glm import as_stored, expand_logistic
from ..._linalg.lasso import lasso
from ..._linalg.sums import accumulate

_MOST_TRIALS = 200
_LOSS_AT_ZERO = math.log(2.0)


@kernel
def _quadratic_at(rows: MatrixIn, theta: VectorIn, H: Vector, gradient: Vector, pull: Vector, work: Vector) -> float:
    """The loss at θ. Around there it is xᵀHx/2 - pullᵀx and a constant."""
    loss = expand_logistic(rows, as_stored(rows, theta), theta, gradient, H, work)
    multiply_packed(H, theta, pull)
    for a in range(len(theta)):
        pull[a] -= gradient[a]
    return loss


@kernel
def _sparse_fit(rows: MatrixIn, mu: float, tolerance: float, s: Vector, work: Vector) -> float:
    """Lower the loss + μ‖s‖₁ from s by proximal Newton steps, until one promises under `tolerance`. Returns it."""
    k = len(s)
    H, work = take(work, triangle(k))
    G, work = take_matrix(work, k, k)
    vectors, work = take_matrix(work, 4, k)
    gradient, pull, goal, trial = vectors[0], vectors[1], vectors[2], vectors[3]
    copy(s, trial)
    objective, promised, length = math.inf, 0.0, 1.0
    for attempt in range(_MOST_TRIALS):
        value = _quadratic_at(rows, trial, H, gradient, pull, work)
        for i in range(k):
            value += mu * abs(trial[i])
        if attempt == 0 and not value <= _LOSS_AT_ZERO:  # a start worse than none may have no curvature left
            fill(trial, 0.0)
            continue
        if value <= objective - 1e-4 * length * promised:
            copy(trial, s)
            copy(trial, goal)
            unpack(H, G)
            lasso(G, pull, 2.0 * mu, goal, work)
            objective, promised, length = value, 0.0, 1.0
            for i in range(k):
                promised += gradient[i] * (s[i] - goal[i]) + mu * (abs(s[i]) - abs(goal[i]))
        else:
            length *= 0.3
        if not length * promised > tolerance:
            break
        for i in range(k):
            trial[i] = (1.0 - length) * s[i] + length * goal[i]
    return objective


@kernel
def improve_codes(
    rows: MatrixIn, starts: IntegersIn, Lt: MatrixIn, mu: float, tolerance: float, codes: Matrix, work: Vector
) -> float:
    """Refit every code on the basis Lt, a component a column. Returns the sum of loss + μ‖s‖₁."""
    p, (d, k) = rows.shape[1] - 2, Lt.shape
    total, effort = 0.0, 0.0
    for t in range(len(codes)):
        own = rows[starts[t] : starts[t + 1]]
        # Seen through the basis a row has k features, so a Newton step does not depend on d.
        seen, rest = take_matrix(work, len(own), k + 2)
        for r in range(len(own)):
            for i in range(k):
                seen[r, i] = Lt[p, i] if d > p else 0.0
            seen[r, k], seen[r, k + 1] = own[r, p], own[r, p + 1]
        add_product(seen[:, :k], 1.0, own[:, :p], Lt[:p], False)
        total += _sparse_fit(seen, mu, tolerance, codes[t], rest)
        effort += (len(own) + k) * (k + 20) * (d + 5 * k)
        if effort > CHECK_EVERY:
            effort = 0.0
            check_interrupt()
    return total


@kernel
def add_newton_system(
    rows: MatrixIn, starts: IntegersIn, L: MatrixIn, codes: MatrixIn, blocks: Matrix, b: Matrix, work: Vector
) -> None:
    """Add each task's loss, expanded at Ls, to A and b. The basis that solves them is a Newton step from L."""
    d = L.shape[1]
    H, work = take(work, triangle(d))
    vectors, work = take_matrix(work, 3, d)
    theta, gradient, pull = vectors[0], vectors[1], vectors[2]
    effort = 0.0
    for t in range(len(codes)):
        own = rows[starts[t] : starts[t + 1]]
        combine_rows(codes[t], L, theta)
        _quadratic_at(own, theta, H, gradient, pull, work)
        accumulate(blocks, b, codes[t], H, pull, 0.5)  # D is half the Hessian
        effort += len(own) * d * (d + 20) + blocks.size
        if effort > CHECK_EVERY:
            effort = 0.0
            check_interrupt()
