"""The preconditioner S ⊗ D̄ + ridge, for a typical curvature D̄ and the codes' weighted moments S.

In the eigenvectors Q of D̄ it falls apart into one k×k system an eigenvalue. D̄ drifts slowly, so Q
is kept in the solver's memory and renewed now and then. The small systems are factored at every
solve, side by side in the lanes of a register.
"""

from .dense import add_scaled, combine_rows, dot, fill, multiply, triangle, unpack
from .jit import Matrix, MatrixIn, Vector, kernel
from .lapack import decompose
from .simd import LANES, load, load_first, splat, store, where_less
from .workspace import cut, cut_matrix, take, take_matrix

SOLVES, DUE, ITERATIONS, RESTING = range(4)  # the counters that open the memory
_LONGEST_WAIT = 250


def memory_size(d: int, k: int) -> int:
    return 4 + 2 * d + d * d


@kernel
def _renew(
    blocks: MatrixIn, diagonals: MatrixIn, k: int, Q: Matrix, values: Vector, weights: Vector, work: Vector
) -> None:
    d = len(Q)
    typical, work = take(work, triangle(d))
    fill(typical, 0.0)
    for i in range(k):
        trace = 0.0
        for a in range(d):
            trace += diagonals[triangle(i) + i, a]
        if trace > 1e-300:
            add_scaled(1.0 / trace, blocks[triangle(i) + i], typical)
    unpack(typical, Q)
    for a in range(d):
        weights[a] = 1.0 / (d * Q[a, a]) if Q[a, a] > 1e-300 else 0.0
    decompose(Q, values, work)
    for a in range(d):
        values[a] = max(values[a], 1e-16 * values[d - 1])


@kernel
def prepare(
    blocks: MatrixIn,
    diagonals: MatrixIn,
    ridge: MatrixIn,
    memory: Vector,
    Q: Matrix,
    Qt: Matrix,
    F: Matrix,
    work: Vector,
) -> None:
    """Fill Q (an eigenvector a row), its transpose, and the packed LDLᵀ factors F, with D inverted."""
    k, d = ridge.shape
    counters, memory = cut(memory, 4)
    values, memory = cut(memory, d)
    weights, memory = cut(memory, d)
    vectors, memory = cut_matrix(memory, d, d)
    if counters[SOLVES] >= counters[DUE]:
        _renew(blocks, diagonals, k, vectors, values, weights, work)
        counters[DUE] = counters[SOLVES] + min(counters[SOLVES] / 2.0, _LONGEST_WAIT)
    counters[SOLVES] += 1.0
    for a in range(d):
        for b in range(0, d, LANES):
            store(Q, (a, b), load_first(vectors, (a, b), d - b))
        for b in range(Qt.shape[1]):
            Qt[a, b] = vectors[b, a] if b < d else 0.0
    scaled, work = take_matrix(work, k, F.shape[1])
    for i in range(k):
        for j in range(i + 1):
            moment = dot(weights, diagonals[triangle(i) + j])
            for a in range(0, d, LANES):
                start = moment * load_first(values, a, d - a) + (ridge[i, 0] if i == j else 0.0)
                entry = start
                for m in range(j):
                    entry -= load(scaled, (m, a)) * load(F, (triangle(j) + m, a))
                if j < i:
                    store(scaled, (j, a), entry)
                    store(F, (triangle(i) + j, a), entry * load(F, (triangle(j) + j, a)))
                else:
                    pivot = where_less(entry, 1e-14 * start, 1e-14 * start, entry)
                    store(F, (triangle(i) + i, a), where_less(pivot, 1e-300, splat(0.0), 1.0 / pivot))


@kernel
def _rotate(x: MatrixIn, Q: MatrixIn, out: Matrix) -> None:
    """out = x @ Q. A last row on its own is not worth a tile of four."""
    tiled, d = len(x) - (len(x) & 3 == 1), len(Q)
    multiply(x[:tiled, :d], Q, out[:tiled])
    if tiled < len(x):
        combine_rows(x[tiled, :d], Q, out[tiled])


@kernel
def precondition(Q: MatrixIn, Qt: MatrixIn, F: MatrixIn, residual: MatrixIn, out: Matrix, work: Vector) -> None:
    k, width = residual.shape
    z, work = take_matrix(work, k, width)
    _rotate(residual, Qt, z)
    for i in range(k):
        for a in range(0, width, LANES):
            entry = load(z, (i, a))
            for j in range(i):
                entry -= load(F, (triangle(i) + j, a)) * load(z, (j, a))
            store(z, (i, a), entry)
    for i in range(k - 1, -1, -1):
        for a in range(0, width, LANES):
            entry = load(z, (i, a)) * load(F, (triangle(i) + i, a))
            for j in range(k - 1, i, -1):
                entry -= load(F, (triangle(j) + i, a)) * load(z, (j, a))
            store(z, (i, a), entry)
    _rotate(z, Q, out)
