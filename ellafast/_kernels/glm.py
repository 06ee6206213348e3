"""Logistic and Poisson regression on stored rows: the loss, its expansion, and Newton's method."""

import math

from .dense import add_product, add_scaled, combine_rows, copy, dot, fill, largest, multiply_packed, pack, padded
from .elementary import exp, log1p
from .factor import SINGULAR_PIVOT, factor_packed, solve_factored
from .interrupt import CHECK_EVERY, check_interrupt
from .jit import MatrixIn, Vector, VectorIn, kernel
from .moments import BLOCK
from .simd import LANES, broadcast, load, load_first, splat, store, total, where_less
from .status import NO_UNIQUE_FIT, NOT_FINITE, OK
from .workspace import flat, take, take_matrix

POISSON = -1.0  # in place of a positive label

_MOST_STEPS = 200

# How stored rows are read: the target that counts as class 1, or POISSON; then a centre and a scale.
# A feature is (x - centre) * scale, or x itself if both are empty.
Design = tuple[float, VectorIn, VectorIn]


@kernel
def expand(rows: MatrixIn, design: Design, theta: VectorIn, gradient: Vector, hessian: Vector, work: Vector) -> float:
    """The weighted sum of the rows' losses at θ, with its gradient and, unless empty, packed Hessian.

    A θ that is one longer than the features ends in an intercept.
    """
    positive, centre, scale = design
    p, d = rows.shape[1] - 2, len(theta)
    width = padded(d)
    Z, work = take_matrix(work, BLOCK, width)
    weighted, work = take_matrix(work, BLOCK, width)
    sums, work = take_matrix(work, d, width)
    columns, work = take_matrix(work, 3, BLOCK)
    constant, work = take(work, width)
    part, work = take(work, width)
    scores, targets, weights = columns[0], columns[1], columns[2]
    fill(constant, 0.0)
    if d > p:
        constant[p] = 1.0
    fill(gradient, 0.0)
    if len(hessian):
        fill(flat(sums), 0.0)
    loss, effort = splat(0.0), 0.0
    for start in range(0, len(rows), BLOCK):
        count = min(BLOCK, len(rows) - start)
        for r in range(count):
            score = splat(0.0)
            for b in range(0, width, LANES):
                x = load_first(rows, (start + r, b), p - b)
                if len(scale):
                    x = (x - load_first(centre, b, p - b)) * load_first(scale, b, p - b)
                x += load(constant, b)
                store(Z, (r, b), x)
                score += x * load_first(theta, b, d - b)
            target = rows[start + r, p]
            scores[r], weights[r] = total(score), rows[start + r, p + 1]
            targets[r] = target if positive == POISSON else (1.0 if target == positive else -1.0)
        for r in range(0, count, LANES):
            score, y = load_first(scores, r, count - r), load_first(targets, r, count - r)
            w = load_first(weights, r, count - r)
            if positive == POISSON:
                rate = exp(score)
                loss += w * (rate - y * score)
                slope, curvature = rate - y, rate
            else:
                margin = y * score
                wrong = where_less(margin, 0.0, 0.0 - margin, 0.0)
                tail = exp(where_less(margin, 0.0, margin, 0.0 - margin))
                likelier = 1.0 / (1.0 + tail)
                loss += w * (wrong + log1p(tail))
                slope = (0.0 - y) * where_less(margin, 0.0, likelier, tail * likelier)
                curvature = tail * likelier * likelier
            store(scores, r, w * slope)
            store(weights, r, w * curvature)
        combine_rows(scores[:count], Z, part)
        add_scaled(1.0, part[:d], gradient)
        if len(hessian):
            for r in range(count):
                for b in range(0, width, LANES):
                    store(weighted, (r, b), broadcast(weights, r) * load(Z, (r, b)))
            add_product(sums, 1.0, Z[:count, :d].T, weighted[:count], True)
        effort += BLOCK * width * (width + 20)
        if effort > CHECK_EVERY:
            effort = 0.0
            check_interrupt()
    if len(hessian):
        pack(sums, 1.0, hessian)
    if 10 * effort > CHECK_EVERY:
        check_interrupt()
    return total(loss)


@kernel
def newton(
    rows: MatrixIn, design: Design, P: VectorIn, q: VectorIn, theta: Vector, H: Vector, tolerance: float, work: Vector
) -> int:
    """Minimise the rows' loss + θᵀPθ/2 - qᵀθ from θ, and leave the Hessian there in H.

    P and H are packed. It stops when a step would gain under `tolerance` of the objective's size.
    A factored Hessian is reused for as long as each step gains a hundredth of the one before.
    NO_UNIQUE_FIT still leaves the best θ found.
    """
    d = len(theta)
    R, work = take_matrix(work, d, padded(d))
    gradient, work = take(work, d)
    pull, work = take(work, d)
    step, work = take(work, d)
    trial, work = take(work, d)
    copy(theta, trial)
    objective, gain, length, pivot = math.inf, math.inf, 1.0, 1.0
    refactor, finished = True, False
    for _ in range(_MOST_STEPS):
        loss = expand(rows, design, trial, gradient, H if refactor else H[:0], work)
        multiply_packed(P, trial, pull)
        penalty, linear = 0.5 * dot(trial, pull), dot(trial, q)
        value, size = loss + penalty - linear, abs(loss) + abs(penalty) + abs(linear)
        if refactor:
            add_scaled(1.0, P, H)
        if finished:
            break
        if objective == math.inf:
            if not math.isfinite(value):
                return NOT_FINITE
        elif not (value <= objective - 1e-4 * length * gain + 1e-13 * size and math.isfinite(value)):
            length *= 0.5 if value < objective + 10.0 * length * gain else 0.1
            finished, refactor = length < 1e-30, True
            copy(theta, trial)
            add_scaled(0.0 if finished else -length, step, trial)
            continue
        copy(trial, theta)
        add_scaled(1.0, pull, gradient)
        add_scaled(-1.0, q, gradient)
        if refactor:
            pivot = factor_packed(H, R)
            if pivot == -math.inf:
                return NOT_FINITE
        copy(gradient, step)
        solve_factored(R, step)
        earlier, gain = gain, dot(gradient, step)
        stalled = refactor and gain < 1e-12 * size and gain > 0.9 * earlier
        finished = gain <= tolerance * size or stalled
        if finished and refactor:
            break
        refactor = finished or gain > 1e-2 * earlier or earlier == math.inf
        objective, length = value, 1.0
        add_scaled(-1.0, step, trial)
        if finished:
            copy(trial, theta)
    # Along a direction that separates the classes, the gain vanishes but the steps do not shrink.
    if not finished or pivot < SINGULAR_PIVOT or largest(step) > 1e-3 * largest(theta) + 1e-6:
        return NO_UNIQUE_FIT
    return OK
