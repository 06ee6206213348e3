"""The basis by Cholesky: solve (A + diag ridge) vec L = b in d³k³/3 operations."""

import numpy as np

from .._jit.kernel import Matrix, MatrixIn, Vector, kernel
from .._jit.lapack import call
from .._jit.simd import LANES, load_first, store_first
from .._jit.workspace import flat, take_matrix
from .dense import copy, padded, triangle
from .factor import JITTERS, cholesky, solve_factored, solve_upper

LAPACK_FROM = 512  # below this order the register-tiled factorisation is quicker


def memory_size(d: int, k: int) -> int:
    return 0


def work_size(d: int, k: int) -> int:
    return d * k * (d * k + 24)


@kernel
def assemble(blocks: MatrixIn, k: int, d: int, M: Matrix) -> None:
    """Write out A on and above the diagonal."""
    for j in range(k):
        for i in range(j + 1):
            packed, corner, width = blocks[triangle(j) + i], flat(M)[i * d * M.shape[1] + j * d :], M.shape[1]
            for a in range(d):
                row = packed[triangle(a) : triangle(a + 1)]
                if i < j:  # zeros spill to the right, where later columns overwrite them
                    for b in range(0, a + 1, LANES):
                        store_first(corner, a * width + b, load_first(row, b, a + 1 - b), d - b)
                for b in range(a + 1):
                    corner[np.uint64(b * width + a)] = row[b]


@kernel
def solve_cholesky(blocks: MatrixIn, b: MatrixIn, ridge: MatrixIn, L: Matrix, memory: Vector, work: Vector) -> bool:
    """Set L. A system that is singular to rounding gets the least jitter that lets it factor."""
    k, d = b.shape
    n, x = k * d, flat(L)
    # An odd number of cache lines a row keeps a column from landing in few cache sets.
    M, work = take_matrix(work, n, padded(n + 1) | 8)
    for jitter in JITTERS:
        assemble(blocks, k, d, M)
        for a in range(n):
            diagonal = M[a, a] + flat(ridge)[a]
            M[a, a] = diagonal * (1.0 + jitter) if diagonal > 0.0 else 1.0
            M[a, n] = flat(b)[a]
        if n >= LAPACK_FROM:
            if call("dpotrf", "L", n, M, M.shape[1]) == 0:
                copy(flat(b), x)
                solve_factored(M, x)
                return True
        elif cholesky(M, n, n + 1):
            for a in range(n):
                x[a] = M[a, n]
            solve_upper(M, x)
            return True
    return False
