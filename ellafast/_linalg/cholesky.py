"""The basis by Cholesky: solve (A + diag ridge) vec L = b in d³k³/3 operations."""

from .._jit.kernel import Matrix, MatrixIn, Vector, kernel
from .._jit.lapack import call
from .._jit.workspace import flat, take_matrix
from .dense import copy, padded, triangle, unpack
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
            unpack(blocks[triangle(j) + i], M[i * d : (i + 1) * d, j * d : (j + 1) * d])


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
