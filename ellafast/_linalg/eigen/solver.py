"""The basis from a decomposition A = UΣUᵀ that follows each change of A (the paper's Appendix A.1)."""

from ..._jit.kernel import Matrix, MatrixIn, Vector, VectorIn, inline_kernel, kernel
from ..._jit.lapack import decompose
from ..._jit.workspace import cut, cut_matrix, flat, take, take_matrix
from ..block_product import lay_out, multiply_product
from ..cholesky import assemble, solve_cholesky
from ..dense import add_scaled, copy, fill, padded, triangle
from .solve import orthogonality_error, solve_shifted
from .update import MULTIPOLE_FROM, update_task

REPAIRS, CONDITION, SOLVES = range(3)  # the counters that open the memory
BLANK, SOUND, BROKEN = range(3)  # a blank memory stands for A = 0
_COUNTERS = 8

_RESIDUAL = 1e-10
_ORTHOGONALITY = 1e-9
_REFINEMENTS = 4


def memory_size(d: int, k: int) -> int:
    return _COUNTERS + d * k * (d * k + 1)


@inline_kernel
def _open(memory: Vector, n: int) -> tuple[Vector, Matrix, Vector]:
    counters, memory = cut(memory, _COUNTERS)
    vectors, memory = cut_matrix(memory, n, n)
    if counters[CONDITION] == BLANK:
        for row in range(n):
            vectors[row, row] = 1.0
        counters[CONDITION] = SOUND
    return counters, vectors, memory


@kernel
def track_eigen(memory: Vector, s: VectorIn, D: VectorIn, d: int, sign: float, work: Vector) -> None:
    counters, vectors, values = _open(memory, len(s) * d)
    if counters[CONDITION] == SOUND and not update_task(vectors, values, s, D, sign, MULTIPOLE_FROM, work):
        counters[CONDITION] = BROKEN


@kernel
def _solve_and_probe(
    blocks: MatrixIn, b: MatrixIn, ridge: MatrixIn, vectors: MatrixIn, values: VectorIn, L: Matrix, work: Vector
) -> bool:
    """Eqs. 11 and 12, refined against A itself. False if the residual stays large.

    The residual is judged both plainly and relative to A's diagonal, so that features of small scale count.
    """
    k, d = b.shape
    shift = ridge[0, 0]
    product, work = lay_out((blocks[:0], blocks[:0]), blocks, ridge, False, work)
    x, work = take_matrix(work, k, padded(d))
    image, work = take_matrix(work, k, padded(d))
    residual, work = take(work, k * d)
    fill(flat(x), 0.0)
    fill(flat(L), 0.0)
    copy(flat(b), residual)
    for _ in range(_REFINEMENTS):
        solve_shifted(vectors, values, residual, shift, residual, work)
        add_scaled(1.0, residual, flat(L))
        for i in range(k):
            copy(L[i], x[i])
        multiply_product(product, d, x, image, False, False, work)
        plain = scaled = plain_size = scaled_size = 0.0
        for i in range(k):
            for a in range(d):
                r = residual[i * d + a] = b[i, a] - image[i, a] - shift * L[i, a]
                weight = 1.0 / max(blocks[triangle(i) + i, triangle(a) + a] + shift, 1e-300)
                plain, plain_size = plain + r * r, plain_size + b[i, a] ** 2
                scaled, scaled_size = scaled + weight * r * r, scaled_size + weight * b[i, a] ** 2
        if plain <= _RESIDUAL**2 * plain_size < 1e280 and scaled <= _RESIDUAL**2 * scaled_size:
            return True
    return False


@kernel
def solve_eigen(blocks: MatrixIn, b: MatrixIn, ridge: MatrixIn, L: Matrix, memory: Vector, work: Vector) -> bool:
    """Set L, for a ridge that is the same everywhere. A decomposition that fails its probes is repaired."""
    k, d = b.shape
    counters, vectors, values = _open(memory, k * d)
    counters[SOLVES] += 1.0
    sound = counters[CONDITION] == SOUND and orthogonality_error(vectors, int(counters[SOLVES]), work) < _ORTHOGONALITY
    if sound and _solve_and_probe(blocks, b, ridge, vectors, values, L, work):
        return True
    assemble(blocks, k, d, vectors)
    for row in range(k * d):
        for column in range(row):
            vectors[row, column] = vectors[column, row]
    counters[REPAIRS] += 1.0
    sound = decompose(vectors, values, work)
    counters[CONDITION] = SOUND if sound else BROKEN
    if sound and _solve_and_probe(blocks, b, ridge, vectors, values, L, work):
        return True
    # Eigenvalues are accurate only relative to the largest. Cholesky does not mind a spread of scales.
    return solve_cholesky(blocks, b, ridge, L, memory, work)
