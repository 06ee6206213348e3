"""Linear scores of rows that belong to many tasks. Each returns False if a square is not finite."""

import math

from .jit import IntegersIn, MatrixIn, Vector, kernel
from .simd import LANES, broadcast, load_first, prefetch, splat, total

_AHEAD = 16  # rows between asking for a task's numbers and needing them


@kernel
def score_codes(codes: MatrixIn, L: MatrixIn, X: MatrixIn, slots: IntegersIn, scores: Vector) -> bool:
    """x · Ls for each row. `slots` has one entry a row, or one for all."""
    (n, p), (k, d), last = X.shape, L.shape, len(slots) - 1
    squares = splat(0.0)
    for i in range(n):
        ahead, slot = slots[min(i + _AHEAD, last)], slots[min(i, last)]
        prefetch(codes, (ahead, 0))
        prefetch(codes, (ahead, k - 1))
        score, intercept = splat(0.0), 0.0
        for b in range(0, p, 2 * LANES):
            left = right = splat(0.0)
            for j in range(k):
                left += broadcast(codes, (slot, j)) * load_first(L, (j, b), p - b)
                right += broadcast(codes, (slot, j)) * load_first(L, (j, b + LANES), p - b - LANES)
            u, v = load_first(X, (i, b), p - b), load_first(X, (i, b + LANES), p - b - LANES)
            score += left * u + right * v
            squares += u * u + v * v
        if d > p:
            j = 0
            while j < k:
                intercept += codes[slot, j] * L[j, p]
                j += 1
        scores[i] = total(score) + intercept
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
