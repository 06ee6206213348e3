"""Small dense algebra on plain numbers, or on registers that hold a problem in each lane.

A narrow model's matrices are too small to fill a register on their own, so `LANES` tasks go abreast. Code that uses
only these kernels and single entries runs either way. With plain numbers, each is its namesake in `dense` or `factor`.
"""

import math

from .._jit import elementary
from .._jit.kernel import (
    Grid,
    GridIn,
    Matrix,
    MatrixIn,
    Number,
    Numbers,
    NumbersIn,
    Vector,
    abreast,
    inline_kernel,
)
from .._jit.shuffles import gather, scatter, transpose
from .._jit.simd import LANES, where_less
from .._jit.workspace import take, unstacked
from . import dense, factor


@inline_kernel
def _one(work: Vector) -> int:
    return 1


@abreast(_one, inline=True)
def width(work: Numbers) -> int:
    """How many problems go at a time."""
    return LANES


@inline_kernel
def _exp(x: float) -> float:
    return math.exp(x)


@abreast(_exp, inline=True)
def exp(x: Number) -> Number:
    return elementary.exp(x)


@inline_kernel
def _log(x: float) -> float:
    return math.log(max(x, 1e-300))


@abreast(_log, inline=True)
def log(x: Number) -> Number:
    return elementary.log(x)


@inline_kernel
def _read_row(table: MatrixIn, t: int, row: Vector) -> None:
    dense.copy(table[t], row)


@abreast(_read_row)
def read_row(table: MatrixIn, t: int, row: Numbers) -> None:
    """Row t, and those after it in the other lanes. Past the last row, it is repeated."""
    if t + LANES <= len(table) and len(row) >= LANES:
        for a in range(0, len(row), LANES):
            transpose(table, (t, min(a, len(row) - LANES)), unstacked(row), (min(a, len(row) - LANES), 0))
    else:
        for a in range(len(row)):
            row[a] = gather(table, t, a)


@inline_kernel
def _write_row(row: Vector, table: Matrix, t: int) -> None:
    dense.copy(row, table[t])


@abreast(_write_row)
def write_row(row: Numbers, table: Matrix, t: int) -> None:
    if t + LANES <= len(table) and len(row) >= LANES:
        for a in range(0, len(row), LANES):
            transpose(unstacked(row), (min(a, len(row) - LANES), 0), table, (t, min(a, len(row) - LANES)))
    else:
        for a in range(len(row)):
            scatter(table, t, a, row[a])


@abreast(dense.fill, inline=True)
def fill(x: Numbers, value: float) -> None:
    for a in range(len(x)):
        x[a] = value


@abreast(dense.copy, inline=True)
def copy(source: NumbersIn, target: Numbers) -> None:
    for a in range(len(source)):
        target[a] = source[a]


@abreast(dense.dot, inline=True)
def dot(x: NumbersIn, y: NumbersIn) -> Number:
    summed = 0.0
    for a in range(len(x)):
        summed += x[a] * y[a]
    return summed


@abreast(dense.add_scaled, inline=True)
def add_scaled(scale: Number, x: NumbersIn, y: Numbers) -> None:
    for a in range(len(x)):
        y[a] += scale * x[a]


@abreast(dense.multiply_vector, inline=True)
def multiply_vector(M: GridIn, x: NumbersIn, out: Numbers) -> None:
    for a in range(len(M)):
        summed = 0.0
        for b in range(len(x)):
            summed += M[a, b] * x[b]
        out[a] = summed


@abreast(dense.combine_rows, inline=True)
def combine_rows(weights: NumbersIn, M: GridIn, out: Numbers) -> None:
    multiply_vector(M[:, : len(out)].T, weights, out)


@abreast(dense.multiply_packed)
def multiply_packed(packed: NumbersIn, x: NumbersIn, out: Numbers) -> None:
    for a in range(len(out)):
        at = dense.triangle(a)
        summed = packed[at + a] * x[a]
        for b in range(a):
            summed, out[b] = summed + packed[at + b] * x[b], out[b] + packed[at + b] * x[a]
        out[a] = summed


@abreast(dense.multiply)
def multiply(A: GridIn, B: GridIn, C: Grid) -> None:
    """In tiles of 2 by 3. Past the last row or column, it is repeated."""
    for i0 in range(0, len(C), 2):
        i1 = i0 + (i0 + 1 < len(C))
        for j0 in range(0, C.shape[1], 3):
            j1 = j0 + (j0 + 1 < C.shape[1])
            j2 = j1 + (j0 + 2 < C.shape[1])
            p0 = p1 = p2 = q0 = q1 = q2 = 0.0
            for r in range(A.shape[1]):
                u, v = A[i0, r], A[i1, r]
                x, y, z = B[r, j0], B[r, j1], B[r, j2]
                p0, p1, p2, q0, q1, q2 = p0 + u * x, p1 + u * y, p2 + u * z, q0 + v * x, q1 + v * y, q2 + v * z
            C[i0, j0], C[i0, j1], C[i0, j2], C[i1, j0], C[i1, j1], C[i1, j2] = p0, p1, p2, q0, q1, q2


@abreast(dense.unpack, inline=True)
def unpack(packed: NumbersIn, full: Grid) -> None:
    for a in range(len(full)):
        for b in range(a + 1):
            full[a, b] = full[b, a] = packed[dense.triangle(a) + b]


@abreast(factor.invert)
def invert(M: Grid, work: Numbers) -> None:
    """By symmetric Gauss-Jordan steps on the lower triangle. A lane whose pivots lose their digits gets NaN."""
    n = len(M)
    column, work = take(work, n)
    least, work = take(work, n)
    for a in range(n):
        least[a] = 1e-6 * M[a, a]
    for a in range(n):
        inverse = where_less(least[a], M[a, a], 1.0 / M[a, a], math.nan)
        for b in range(a):
            column[b], M[a, b] = M[a, b], 0.0
        for b in range(a, n):
            column[b], M[b, a] = M[b, a], 0.0
        column[a] = -1.0
        for i in range(0, n, 2):  # two rows at a time; what lands above the diagonal is overwritten
            u = inverse * column[i]
            if i + 1 < n:
                v = inverse * column[i + 1]
                for j in range(i + 2):
                    M[i, j], M[i + 1, j] = M[i, j] - u * column[j], M[i + 1, j] - v * column[j]
            else:
                for j in range(n):
                    M[i, j] -= u * column[j]
    for a in range(n):
        for b in range(a + 1):
            M[a, b] = M[b, a] = 0.0 - M[a, b]
