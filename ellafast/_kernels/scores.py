"""Linear scores of rows that belong to many tasks. Each returns False if a square is not finite."""

import math

import numpy as np

from .jit import IntegersIn, MatrixIn, Vector, kernel
from .simd import LANES, broadcast, load_first, prefetch, splat, total

_AHEAD = 16  # rows between asking for a task's numbers and needing them
_ONES = np.ones(LANES)


@kernel
def score_codes(codes: MatrixIn, L: MatrixIn, X: MatrixIn, slots: IntegersIn, scores: Vector) -> bool:
    """x · Ls for each row. `slots` has one entry a row, or one for all."""
    (n, p), (k, d), last = X.shape, L.shape, len(slots) - 1
    squares = splat(0.0)
    for b in range(0, d, 2 * LANES):
        left, right = p - b, p - b - LANES
        # 1 from the intercept's lane on; past it, L reads as zero.
        left_ones, right_ones = 1.0 - load_first(_ONES, 0, left), 1.0 - load_first(_ONES, 0, right)
        for i in range(n):
            ahead, slot = slots[min(i + _AHEAD, last)], slots[min(i, last)]
            prefetch(codes, (ahead, 0))
            prefetch(codes, (ahead, k - 1))
            prefetch(X, (i + _AHEAD, b))
            prefetch(X, (i + _AHEAD, b + LANES))
            low = high = splat(0.0)
            for j in range(k):
                low += broadcast(codes, (slot, j)) * load_first(L, (j, b), d - b)
                high += broadcast(codes, (slot, j)) * load_first(L, (j, b + LANES), d - b - LANES)
            u, v = load_first(X, (i, b), left), load_first(X, (i, b + LANES), right)
            squares += u * u + v * v
            scores[i] = total(low * (u + left_ones) + high * (v + right_ones)) + (scores[i] if b else 0.0)
    return math.isfinite(total(squares))


@kernel
def score_coefficients(thetas: MatrixIn, X: MatrixIn, slots: IntegersIn, scores: Vector) -> bool:
    """x · θ for each row."""
    (n, p), last = X.shape, len(slots) - 1
    squares = splat(0.0)
    for i in range(n):
        slot, score = slots[min(i, last)], splat(0.0)
        for b in range(0, p, LANES):
            x = load_first(X, (i, b), p - b)
            score += x * load_first(thetas, (slot, b), p - b)
            squares += x * x
        scores[i] = total(score) + (thetas[slot, p] if thetas.shape[1] > p else 0.0)
    return math.isfinite(total(squares))
