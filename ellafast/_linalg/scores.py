"""Linear scores of rows that belong to many tasks. Each returns False if a square is not finite."""

import math

import numpy as np

from .._jit.kernel import IntegersIn, MatrixIn, Vector, kernel
from .._jit.simd import LANES, broadcast, load, load_first, prefetch, splat, total

_AHEAD = 32  # rows between asking for a task's numbers and needing them


def pad_basis(L: np.ndarray, features: int) -> np.ndarray:
    """L in whole pairs of registers, and under it a row that is 1 at the intercept."""
    k, d = L.shape
    padded = np.zeros((k + 1, d + -d % (2 * LANES)))
    padded[:k, :d], padded[k, features:d] = L, 1.0
    return padded


@kernel
def score_codes(codes: MatrixIn, L: MatrixIn, X: MatrixIn, slots: IntegersIn, scores: Vector) -> bool:
    """x · Ls for each row, with L from `pad_basis`. `slots` has one entry a row, or one for all."""
    (n, p), k, last = X.shape, len(L) - 1, len(slots) - 1
    squares = splat(0.0)
    for i in range(n):
        ahead, slot, score = slots[min(i + _AHEAD, last)], slots[min(i, last)], splat(0.0)
        prefetch(codes, (ahead, 0))
        prefetch(codes, (ahead, k - 1))
        for b in range(0, L.shape[1], 2 * LANES):
            for line in range(0, 2 * LANES, 8):
                prefetch(X, (i + _AHEAD, b + line))
            low = high = splat(0.0)
            for j in range(k):
                low += broadcast(codes, (slot, j)) * load(L, (j, b))
                high += broadcast(codes, (slot, j)) * load(L, (j, b + LANES))
            u, v = load_first(X, (i, b), p - b), load_first(X, (i, b + LANES), p - b - LANES)
            squares += u * u + v * v
            score += low * (u + load(L, (k, b))) + high * (v + load(L, (k, b + LANES)))
        scores[i] = total(score)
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
