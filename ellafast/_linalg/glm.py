"""Logistic and Poisson regression on stored rows: the loss and its expansion."""

from .._jit.elementary import exp, log1p
from .._jit.interrupt import CHECK_EVERY, check_interrupt
from .._jit.kernel import MatrixIn, Vector, VectorIn, inline_kernel, kernel
from .._jit.simd import LANES, broadcast, load_first, splat, store, store_first, total, where_less
from .._jit.workspace import flat, take, take_matrix
from .dense import BLOCK, add_product, add_scaled, combine_rows, fill, multiply_vector, pack, padded

POISSON = -1.0  # in place of a positive label


# How stored rows are read: the target that counts as class 1, or POISSON; then a centre and a scale.
# A feature is (x - centre) * scale, or x itself if both are empty.
RowReading = tuple[float, VectorIn, VectorIn]


@kernel
def _link(positive: float, scores: Vector, targets: VectorIn, weights: Vector) -> float:
    """The weighted loss. The scores become its slopes, and the weights its curvatures."""
    loss = splat(0.0)
    for r in range(0, len(scores), LANES):
        count = len(scores) - r
        score, y, w = load_first(scores, r, count), load_first(targets, r, count), load_first(weights, r, count)
        if positive == POISSON:
            rate = exp(score)
            loss += w * (rate - y * score)
            slope, curvature = rate - y, rate
        else:
            against = where_less((y - positive) * (y - positive), 0.25, -1.0, 1.0)
            wrongness = against * score
            tail = exp(where_less(score, 0.0, score, 0.0 - score))
            likelier = 1.0 / (1.0 + tail)
            loss += w * (where_less(wrongness, 0.0, 0.0, wrongness) + log1p(tail))
            slope = against * where_less(wrongness, 0.0, tail * likelier, likelier)
            curvature = tail * likelier * likelier
        store_first(scores, r, w * slope, count)
        store_first(weights, r, w * curvature, count)
    return total(loss)


@inline_kernel
def _sum(x: VectorIn) -> float:
    partial = splat(0.0)
    for i in range(0, len(x), LANES):
        partial += load_first(x, i, len(x) - i)
    return total(partial)


@kernel
def expand(
    rows: MatrixIn, design: RowReading, theta: VectorIn, gradient: Vector, hessian: Vector, work: Vector
) -> float:
    """The weighted sum of the rows' losses at θ, with its gradient and, unless empty, packed Hessian.

    A θ that is one longer than the features ends in an intercept.
    """
    positive, centre, scale = design
    p, d = rows.shape[1] - 2, len(theta)
    width, intercept = padded(p), theta[p] if d > p else 0.0
    standardised, work = take_matrix(work, BLOCK, width)
    weighted, work = take_matrix(work, BLOCK, width)
    sums, work = take_matrix(work, d, padded(d))
    columns, work = take_matrix(work, 3, BLOCK)
    part, work = take(work, p)
    fill(gradient, 0.0)
    if len(hessian):
        fill(flat(sums), 0.0)
    loss, effort = 0.0, 0.0
    for start in range(0, len(rows), BLOCK):
        block = rows[start : start + BLOCK]
        count, Z = len(block), block
        scores, targets, weights = columns[0, :count], columns[1, :count], columns[2, :count]
        if len(scale):
            for b in range(0, p, LANES):
                origin, factor = load_first(centre, b, p - b), load_first(scale, b, p - b)
                for r in range(count):
                    store(standardised, (r, b), (load_first(block, (r, b), p - b) - origin) * factor)
            Z = standardised
        multiply_vector(Z[:count], theta[:p], scores)
        for r in range(count):
            scores[r], targets[r], weights[r] = scores[r] + intercept, block[r, p], block[r, p + 1]
        loss += _link(positive, scores, targets, weights)
        combine_rows(scores, Z, part)
        add_scaled(1.0, part, gradient)
        if d > p:
            gradient[p] += _sum(scores)
        if len(hessian):
            for b in range(0, p, LANES):
                for r in range(count):
                    store(weighted, (r, b), broadcast(weights, r) * load_first(Z, (r, b), p - b))
            add_product(sums[:p, :width], 1.0, Z[:count, :p].T, weighted[:count], True)
            if d > p:
                combine_rows(weights, Z, part)
                add_scaled(1.0, part, sums[p])
                sums[p, p] += _sum(weights)
        effort += BLOCK * (width + 1) * (width + 20)
        if effort > CHECK_EVERY:
            effort = 0.0
            check_interrupt()
    if len(hessian):
        pack(sums, 1.0, hessian)
    if 10 * effort > CHECK_EVERY:
        check_interrupt()
    return loss
