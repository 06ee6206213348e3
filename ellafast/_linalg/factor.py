"""Cholesky factors and the solves that use them. R is upper triangular, with RᵀR = M."""

import math

from .._jit.kernel import Matrix, MatrixIn, Vector, VectorIn, inline_kernel, kernel
from .._jit.simd import LANES, Lanes, broadcast, load, load_first, splat, store, store_first, total, where_lane
from .._jit.workspace import flat, take, take_matrix
from .dense import add_product, add_scaled, copy, fill, padded, triangle

# Fractions of the diagonal that are added, in turn, to a matrix that rounding has made indefinite.
JITTERS = (0.0, 1e-14, 1e-12, 1e-10, 1e-8, 1e-5, 1e-2)
_SMALL_ORDER = 20
SINGULAR_PIVOT = 1e-13  # a pivot under this fraction of its diagonal entry is rounding error

Four = tuple[Lanes, Lanes, Lanes, Lanes]


@inline_kernel
def _store_rows(M: Matrix, rows: tuple[int, int, int, int], b: int, values: Four) -> None:
    """The last goes first, so that a repeated row gets its own value."""
    store(M, (rows[3], b), values[3])
    store(M, (rows[2], b), values[2])
    store(M, (rows[1], b), values[1])
    store(M, (rows[0], b), values[0])


@inline_kernel
def _take_off(rows: Four, M: MatrixIn, r: int, i0: int, b: int) -> Four:
    """From a register of the four rows from i0 on, what the finished row r explains."""
    u = load(M, (r, b))
    a0, a1, a2, a3 = (
        broadcast(M, (r, i0)),
        broadcast(M, (r, i0 + 1)),
        broadcast(M, (r, i0 + 2)),
        broadcast(M, (r, i0 + 3)),
    )
    return rows[0] - a0 * u, rows[1] - a1 * u, rows[2] - a2 * u, rows[3] - a3 * u


@kernel
def _factor(M: Matrix, n: int, reach: int, slope: int) -> bool:
    """`cholesky`, where row a is zero from column `reach + slope * (a + 1)` on.

    Four rows are finished at a time, two registers wide. Past the last row, it is repeated.
    """
    for i0 in range(0, n, 4):
        i1, i2, i3 = min(i0 + 1, n - 1), min(i0 + 2, n - 1), min(i0 + 3, n - 1)
        width = reach + slope * (i3 + 1)
        l10 = l20 = l21 = l30 = l31 = l32 = d0 = d1 = d2 = d3 = s0 = s1 = s2 = s3 = 0.0
        for b in range(i0 & -LANES, width, 2 * LANES):
            c = b + LANES if b + LANES < width else b
            p0, q0 = load_first(M, (i0, b), width - b), load_first(M, (i0, c), width - c)
            p1, q1 = load_first(M, (i1, b), width - b), load_first(M, (i1, c), width - c)
            p2, q2 = load_first(M, (i2, b), width - b), load_first(M, (i2, c), width - c)
            p3, q3 = load_first(M, (i3, b), width - b), load_first(M, (i3, c), width - c)
            if c == b:  # a lone register takes the rows in pairs, of which the second half goes to q
                q0 = q1 = q2 = q3 = splat(0.0)
                for r in range(0, i0, 2):
                    p0, p1, p2, p3 = _take_off((p0, p1, p2, p3), M, r, i0, b)
                    q0, q1, q2, q3 = _take_off((q0, q1, q2, q3), M, r + 1, i0, b)
                p0, p1, p2, p3 = p0 + q0, p1 + q1, p2 + q2, p3 + q3
            for r in range(i0 if c > b else 0):
                p0, p1, p2, p3 = _take_off((p0, p1, p2, p3), M, r, i0, b)
                q0, q1, q2, q3 = _take_off((q0, q1, q2, q3), M, r, i0, c)
            if b <= i0:  # the block on the diagonal, as LDLᵀ, so that no division waits for a square root
                _store_rows(M, (i0, i1, i2, i3), b, (p0, p1, p2, p3))
                d0, m1, m2, m3 = M[i0, i0], M[i0, i1], M[i0, i2], M[i0, i3]
                l10, l20, l30 = m1 / d0, m2 / d0, m3 / d0
                d1, n2, n3 = M[i1, i1] - l10 * m1 if i1 > i0 else 1.0, M[i1, i2] - l10 * m2, M[i1, i3] - l10 * m3
                l21, l31 = n2 / d1, n3 / d1
                d2, o3 = M[i2, i2] - l20 * m2 - l21 * n2 if i2 > i1 else 1.0, M[i2, i3] - l20 * m3 - l21 * n3
                l32 = o3 / d2
                d3 = M[i3, i3] - l30 * m3 - l31 * n3 - l32 * o3 if i3 > i2 else 1.0
                if not (d0 > 0.0) & (d1 > 0.0) & (d2 > 0.0) & (d3 > 0.0):
                    return False
                s0, s1, s2, s3 = 1.0 / math.sqrt(d0), 1.0 / math.sqrt(d1), 1.0 / math.sqrt(d2), 1.0 / math.sqrt(d3)
            p1, q1 = p1 - l10 * p0, q1 - l10 * q0
            p2, q2 = p2 - l20 * p0 - l21 * p1, q2 - l20 * q0 - l21 * q1
            p3, q3 = p3 - l30 * p0 - l31 * p1 - l32 * p2, q3 - l30 * q0 - l31 * q1 - l32 * q2
            _store_rows(M, (i0, i1, i2, i3), c, (s0 * q0, s1 * q1, s2 * q2, s3 * q3))
            _store_rows(M, (i0, i1, i2, i3), b, (s0 * p0, s1 * p1, s2 * p2, s3 * p3))
        M[i3, i3], M[i2, i2], M[i1, i1], M[i0, i0] = s3 * d3, s2 * d2, s1 * d1, s0 * d0
    return True


@inline_kernel
def cholesky(M: Matrix, n: int, width: int) -> bool:
    """Overwrite the upper triangle of M[:n, :n] with R. False unless it is positive definite.

    Columns n to `width` become R⁻ᵀ times themselves. Rows must be padded to whole registers; the padding, and all
    below the diagonal, is scratch.
    """
    return _factor(M, n, width, 0)


@kernel
def solve_upper(R: MatrixIn, x: Vector) -> None:
    """x = R⁻¹x, over the length of x."""
    n = len(x)
    for a in range(n - 1, (n & -4) - 1, -1):
        for b in range(a + 1, n):
            x[a] -= R[a, b] * x[b]
        x[a] /= R[a, a]
    for a in range((n & -4) - 4, -1, -4):  # four rows at a time, so that few steps wait for the one before
        p0 = p1 = p2 = p3 = splat(0.0)
        for b in range(a + 4, n, LANES):
            u = load_first(x, b, n - b)
            p0, p1 = p0 + u * load_first(R, (a, b), n - b), p1 + u * load_first(R, (a + 1, b), n - b)
            p2, p3 = p2 + u * load_first(R, (a + 2, b), n - b), p3 + u * load_first(R, (a + 3, b), n - b)
        x3 = (x[a + 3] - total(p3)) * (1.0 / R[a + 3, a + 3])
        x2 = (x[a + 2] - total(p2) - R[a + 2, a + 3] * x3) * (1.0 / R[a + 2, a + 2])
        x1 = (x[a + 1] - total(p1) - R[a + 1, a + 3] * x3 - R[a + 1, a + 2] * x2) * (1.0 / R[a + 1, a + 1])
        x[a] = (x[a] - total(p0) - R[a, a + 3] * x3 - R[a, a + 2] * x2 - R[a, a + 1] * x1) * (1.0 / R[a, a])
        x[a + 1], x[a + 2], x[a + 3] = x1, x2, x3


@kernel
def solve_factored(R: MatrixIn, x: Vector) -> None:
    """x = M⁻¹x, over the length of x."""
    n = len(x)
    for a in range(n):
        x[a] *= 1.0 / R[a, a]
        if n > 16:
            add_scaled(-x[a], R[a, a + 1 : n], x[a + 1 :])
        else:  # a register would wait for the single numbers just stored
            for b in range(a + 1, n):
                x[b] -= x[a] * R[a, b]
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
            fill(R[a, a & -LANES : a], 0.0)  # these share a register with the diagonal
            for b in range(a + 1):
                R[b, a] = packed[triangle(a) + b]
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
def _invert_small(M: Matrix, work: Vector) -> bool:
    """By symmetric Gauss-Jordan steps, which wait for each other less. False, with M as it was, near singularity."""
    n, width = len(M), padded(len(M))
    A, work = take_matrix(work, n, width)
    u, work = take(work, width)
    for b in range(0, n, LANES):
        for a in range(n):
            store(A, (a, b), load_first(M, (a, b), n - b))
    pivot = M[0, 0] if n else 0.0
    for a in range(n):
        if not pivot > 1e-6 * M[a, a]:
            return False
        scale, after = 1.0 / pivot, min(a + 1, n - 1)
        pivot = A[after, after] - A[a, after] * (scale * A[a, after])  # ahead, so that the next division need not wait
        for b in range(0, width, LANES):
            store(u, b, where_lane(a - b, -1.0, load(A, (a, b))))
            store(A, (a, b), splat(0.0))
        for b in range(0, width, 2 * LANES):
            c = min(b + LANES, width - LANES)
            kept, own = where_lane(a - b, 0.0, 1.0), scale * load(u, b)
            also_kept, also_own = where_lane(a - c, 0.0, 1.0), scale * load(u, c)
            for i in range(n):
                left, right, share = kept * load(A, (i, b)), also_kept * load(A, (i, c)), broadcast(u, i)
                store(A, (i, b), left - share * own)
                store(A, (i, c), right - share * also_own)
    for b in range(0, n, LANES):
        for a in range(n):
            store_first(M, (a, b), 0.0 - load(A, (a, b)), n - b)
    return True


@kernel
def invert(M: Matrix, work: Vector) -> None:
    """Overwrite a positive definite matrix with its inverse, or with NaN if no jitter makes it one."""
    n = len(M)
    if n <= _SMALL_ORDER and _invert_small(M, work):
        return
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
