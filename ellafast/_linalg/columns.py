"""The logistic loss of stored rows that are read many times, as in Newton's method.

The rows are first turned into columns. Every sum then runs along a register, however few the features are.
"""

import math

from .._jit.interrupt import CHECK_EVERY, check_interrupt
from .._jit.kernel import Matrix, MatrixIn, Vector, VectorIn, inline_kernel, kernel
from .._jit.shuffles import transpose
from .._jit.simd import LANES, broadcast, load, splat, store, total
from .._jit.workspace import take, take_matrix
from .dense import add_scaled, copy, fill, largest, multiply_vector, padded, triangle
from .glm import logistic_link

MOST_ROWS = 512  # that are turned at a time


@inline_kernel
def take_columns(work: Vector, rows: MatrixIn) -> tuple[Matrix, Vector]:
    """The features, a row of ones, the targets and the weights. An odd number of cache lines a row spreads them."""
    return take_matrix(work, rows.shape[1] + 1, (min(len(rows), MOST_ROWS) + 15) & -16 | 8)


@kernel
def _turn(rows: MatrixIn, columns: Matrix) -> None:
    """The padding gets no weight."""
    count, width = rows.shape
    whole = count & -LANES if width >= LANES else 0
    for r in range(0, whole, LANES):
        for a in range(0, width, LANES):
            transpose(rows, (r, min(a, width - LANES)), columns, (min(a, width - LANES), r))
    for r in range(whole, padded(count)):
        for a in range(width):
            columns[a, r] = rows[r, a] if r < count else 0.0
    for r in range(0, count, LANES):
        store(columns, (width, r), load(columns, (width - 1, r)))
        store(columns, (width - 1, r), load(columns, (width - 2, r)))
        store(columns, (width - 2, r), splat(1.0))


@kernel
def _score(columns: MatrixIn, theta: VectorIn, scores: Vector) -> None:
    last = len(scores) - LANES
    for r0 in range(0, len(scores), 4 * LANES):
        r1, r2, r3 = min(r0 + LANES, last), min(r0 + 2 * LANES, last), min(r0 + 3 * LANES, last)
        p0 = p1 = p2 = p3 = splat(0.0)
        for a in range(len(theta)):
            own = broadcast(theta, a)
            p0, p1 = p0 + own * load(columns, (a, r0)), p1 + own * load(columns, (a, r1))
            p2, p3 = p2 + own * load(columns, (a, r2)), p3 + own * load(columns, (a, r3))
        store(scores, r0, p0)
        store(scores, r1, p1)
        store(scores, r2, p2)
        store(scores, r3, p3)


@kernel
def _link_at_zero(targets: VectorIn, weights: VectorIn, slopes: Vector, curvatures: Vector) -> float:
    summed = splat(0.0)
    for r in range(0, len(slopes), LANES):
        summed += load(weights, r)
        store(slopes, r, load(weights, r) * (0.5 - load(targets, r)))
        store(curvatures, r, 0.25 * load(weights, r))
    return math.log(2.0) * total(summed)


@kernel
def _add_products(columns: MatrixIn, d: int, weights: VectorIn, packed: Vector, weighted: Matrix, part: Vector) -> None:
    """Add the weighted products of the first d columns, in tiles of 3 by 3."""
    for a0 in range(0, d, 3):
        count = min(3, d - a0)
        for i in range(count):
            for r in range(0, len(weights), LANES):
                store(weighted, (i, r), load(weights, r) * load(columns, (a0 + i, r)))
        for a in range(a0, d if count < 3 else a0):
            multiply_vector(columns[: a + 1], weighted[a - a0, : len(weights)], part)
            add_scaled(1.0, part[: a + 1], packed[triangle(a) :])
        for b in range(0, a0 + 1 if count == 3 else 0, 3):
            p0 = p1 = p2 = q0 = q1 = q2 = s0 = s1 = s2 = splat(0.0)
            for r in range(0, len(weights), LANES):
                u, v, w = load(weighted, (0, r)), load(weighted, (1, r)), load(weighted, (2, r))
                x, y, z = load(columns, (b, r)), load(columns, (b + 1, r)), load(columns, (b + 2, r))
                p0, q0, s0 = p0 + u * x, q0 + v * x, s0 + w * x
                p1, q1, s1 = p1 + u * y, q1 + v * y, s1 + w * y
                p2, q2, s2 = p2 + u * z, q2 + v * z, s2 + w * z
            for a in range(a0, a0 + 3):
                at = triangle(a) + b
                packed[at] += total(p0)
                if b + 1 <= a:
                    packed[at + 1] += total(p1)
                if b + 2 <= a:
                    packed[at + 2] += total(p2)
                p0, p1, p2, q0, q1, q2 = q0, q1, q2, s0, s1, s2


@kernel
def expand_by_columns(
    rows: MatrixIn, columns: Matrix, is_first: bool, theta: VectorIn, gradient: Vector, hessian: Vector, work: Vector
) -> float:
    """As `glm.expand_logistic`. `columns` is from `take_columns`, and keeps few rows from one call to the next."""
    d, p = len(theta), rows.shape[1] - 2
    vectors, work = take_matrix(work, 5, columns.shape[1])
    part, work = take(work, d)
    fill(gradient, 0.0)
    fill(hessian, 0.0)
    loss, effort = 0.0, 0.0
    for start in range(0, len(rows), MOST_ROWS):
        own = rows[start : start + MOST_ROWS]
        if is_first or len(rows) > MOST_ROWS:
            _turn(own, columns)
        slopes, weights = vectors[3, : padded(len(own))], vectors[4, : padded(len(own))]
        if is_first and largest(theta) == 0.0:
            loss += _link_at_zero(columns[p + 1], columns[p + 2], slopes, weights)
        else:
            _score(columns, theta, slopes)
            copy(columns[p + 2, : len(weights)], weights)
            loss += logistic_link(1.0, slopes, columns[p + 1], weights, weights)
        if len(gradient):
            multiply_vector(columns[:d], slopes, part)
            add_scaled(1.0, part, gradient)
        if len(hessian):
            _add_products(columns, d, weights, hessian, vectors, part)
        effort += len(own) * (d + 4) * (d + 20)
        if effort > CHECK_EVERY:
            effort = 0.0
            check_interrupt()
    if 10 * effort > CHECK_EVERY:
        check_interrupt()
    return loss
