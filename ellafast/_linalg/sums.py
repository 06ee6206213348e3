"""The sums A = Σ E[ssᵀ] ⊗ D and b = Σ s ⊗ g, with no Kronecker product.

A is held as `blocks`: row `triangle(i) + j` is the packed symmetric block (i, j). That is a quarter
of the full matrix, and a task adds an outer product to it. b and the basis have one component a row.
"""

import math

from .._jit.kernel import Matrix, MatrixIn, Vector, VectorIn, kernel
from .dense import add_scaled, largest, triangle

# How far the rounding left behind by earlier, larger sums may exceed that of a fresh sum.
_TOLERATED_LOSS = 1e5


@kernel
def accumulate(blocks: Matrix, b: Matrix, s: VectorIn, spread: VectorIn, D: VectorIn, g: VectorIn, sign: float) -> None:
    """Add one task, or with sign -1 remove it. `spread` is the packed covariance of s, or empty."""
    for i in range(len(s)):
        if s[i] != 0.0:
            add_scaled(sign * s[i], g, b[i])
        for j in range(i + 1):
            pair = triangle(i) + j
            moment = s[i] * s[j] + (spread[pair] if len(spread) else 0.0)
            if moment != 0.0:
                add_scaled(sign * moment, D, blocks[pair])


@kernel
def note_peaks(blocks: MatrixIn, b: MatrixIn, peaks: Matrix) -> None:
    """Before a subtraction, remember the size of A's diagonal and, in the last column, of b."""
    k, d = b.shape
    for i in range(k):
        for a in range(d):
            peaks[i, a] = max(peaks[i, a], blocks[triangle(i) + i, triangle(a) + a])
        peaks[i, d] = max(peaks[i, d], largest(b[i]))


@kernel
def has_lost_digits(blocks: MatrixIn, b: MatrixIn, peaks: MatrixIn, ridge: float, subtractions: float) -> bool:
    """Whether A and b should be summed afresh. Rounding errors add up like a random walk."""
    k, d = b.shape
    allowed = _TOLERATED_LOSS / math.sqrt(1.0 + subtractions)
    lost = False
    for i in range(k):
        for a in range(d):
            lost |= peaks[i, a] > allowed * (blocks[triangle(i) + i, triangle(a) + a] + ridge)
        lost |= peaks[i, d] > allowed * largest(b[i])
    return lost


@kernel
def is_finite(blocks: MatrixIn, b: Vector, k: int, d: int) -> bool:
    """For a semidefinite A the diagonal decides. The margin leaves room for the solvers' products."""
    size = 0.0
    for i in range(k):
        for a in range(d):
            size += abs(blocks[triangle(i) + i, triangle(a) + a]) + abs(b[i * d + a])
    return size < 1e305
