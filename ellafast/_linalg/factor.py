"""Cholesky factors and the solves that use them. R is upper triangular, with RᵀR = M."""

import math

from .._jit.kernel import Matrix, MatrixIn, Vector, VectorIn, inline_kernel, kernel
from .._jit.simd import LANES, broadcast, load_first, store_first
from .._jit.workspace import flat, take_matrix
from .dense import add_product, add_scaled, copy, dot, fill, padded, triangle

# Fractions of the diagonal that are added, in turn, to a matrix that rounding has made indefinite.
JITTERS = (0.0, 1e-14, 1e-12, 1e-10, 1e-8, 1e-5, 1e-2)
SINGULAR_PIVOT = 1e-13  # a pivot under this fraction of its diagonal entry is rounding error


@kernel
def _factor(M: Matrix, n: int, reach: int, slope: int) -> bool:
    """`cholesky`, where row a is zero from column `reach + slope * (a + 1)` on."""
    for first in range(0, n, 4):
        last = min(first + 4, n)
        width = reach + slope * last
        if first:
            aligned = first & -LANES
            panel = M[first:last, aligned:width]
            add_product(panel, -1.0, M[:first, first:last].T, M[:first, aligned:width], False)
        for a in range(first, last):
            pivot = M[a, a]
            for r in range(first, a):
                pivot -= M[r, a] * M[r, a]
            if not pivot > 0.0:
                return False
            scale = 1.0 / math.sqrt(pivot)
            for b in range(a & -LANES, width, LANES):
                row = load_first(M, (a, b), width - b)
                for r in range(first, a):
                    row -= broadcast(M, (r, a)) * load_first(M, (r, b), width - b)
                store_first(M, (a, b), scale * row, width - b)
    return True


@inline_kernel
def cholesky(M: Matrix, n: int, width: int) -> bool:
    """Overwrite the upper triangle of M[:n, :n] with R. False unless it is positive definite.

    Schema n to `width` become R⁻ᵀ times themselves. Below the diagonal, M is scratch.
    """
    return _factor(M, n, width, 0)


@kernel
def solve_upper(R: MatrixIn, x: Vector) -> None:
    """x = R⁻¹x, over the length of x."""
    n = len(x)
    for a in range(n - 1, -1, -1):
        x[a] = (x[a] - dot(x[a + 1 :], R[a, a + 1 : n])) * (1.0 / R[a, a])


@kernel
def solve_factored(R: MatrixIn, x: Vector) -> None:
    """x = M⁻¹x, over the length of x."""
    n = len(x)
    for a in range(n):
        x[a] /= R[a, a]
        add_scaled(-x[a], R[a, a + 1 : n], x[a + 1 :])
    solve_upper(R, x)


@kernel
def factor_packed(packed: VectorIn, R: Matrix) -> float:
    """Factor a packed semidefinite matrix, with as little jitter as it takes.

    Returns the smallest pivot as a fraction of its diagonal entry; minus the jitter if any was
    needed; or -inf if none was enough.
    """
    n = len(R)
    for jitter in JITTERS:
        empty = False
        for a in range(n):
            for b in range(a + 1):
                R[b, a] = packed[triangle(a) + b]
                R[a, b] = R[b, a]
            empty |= R[a, a] == 0.0
            R[a, a] = R[a, a] * (1.0 + jitter) if R[a, a] != 0.0 else 1.0
        if cholesky(R, n, n):
            if jitter or empty:
                return -jitter
            smallest = 1.0
            for a in range(n):
                smallest = min(smallest, R[a, a] * R[a, a] / packed[triangle(a) + a])
            return smallest
    return -math.inf


@kernel
def invert(M: Matrix, work: Vector) -> None:
    """Overwrite a positive definite matrix with its inverse, or with NaN if no jitter makes it one."""
    n = len(M)
    beside = padded(n)
    both, work = take_matrix(work, n, 2 * beside)
    for jitter in JITTERS:
        fill(flat(both), 0.0)
        for a in range(n):
            copy(M[a], both[a])
            both[a, a], both[a, beside + a] = M[a, a] * (1.0 + jitter), 1.0
        if _factor(both, n, beside, 1):
            fill(flat(M), 0.0)
            for b in range(0, n, 2 * LANES):  # R⁻ᵀ is lower triangular, so these columns start at row b
                root = both[b:, beside : beside + n]
                add_product(M[:, b : b + 2 * LANES], 1.0, root.T, root[:, b : b + 2 * LANES], False)
            return
    fill(flat(M), math.nan)
