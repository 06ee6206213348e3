"""The preconditioner S ⊗ D̄ + ridge, for a typical curvature D̄ and the codes' weighted moments S.

In the eigenvectors Q of D̄ it falls apart into one k×k system an eigenvalue. D̄ drifts slowly, so Q
is kept in the solver's memory and renewed now and then. The small systems are factored at every
solve, side by side in the lanes of a register.
"""

from .._jit.kernel import Matrix, MatrixIn, Vector, inline_kernel, kernel
from .._jit.lapack import decompose
from .._jit.simd import LANES, Lanes, broadcast, load, load_first, splat, store, where_less
from .._jit.workspace import cut, cut_matrix, flat, take, take_matrix
from .dense import add_scaled, fill, triangle, unpack

SOLVES, DUE, ITERATIONS, RESTING = range(4)  # the counters that open the memory
_LONGEST_WAIT = 250
STRIP = 2 * LANES  # columns of Q that are stored together, so that a rotation reads it straight through


def memory_size(d: int, k: int) -> int:
    return 4 + 2 * d + d * d


@kernel
def _renew(blocks: MatrixIn, k: int, Q: Matrix, values: Vector, weights: Vector, work: Vector) -> None:
    d = len(Q)
    typical, work = take(work, triangle(d))
    fill(typical, 0.0)
    for i in range(k):
        trace = 0.0
        for a in range(d):
            trace += blocks[triangle(i) + i, triangle(a) + a]
        if trace > 1e-300:
            add_scaled(1.0 / trace, blocks[triangle(i) + i], typical)
    unpack(typical, Q)
    for a in range(d):
        weights[a] = 1.0 / (d * Q[a, a]) if Q[a, a] > 1e-300 else 0.0
    decompose(Q, values, work)
    for a in range(d):
        values[a] = max(values[a], 1e-16 * values[d - 1])


@kernel
def prepare(blocks: MatrixIn, ridge: MatrixIn, memory: Vector, Q: Matrix, Qt: Matrix, F: Matrix, work: Vector) -> None:
    """Fill Q (an eigenvector a row) and its transpose, in strips, and the packed LDLᵀ factors F with D inverted."""
    k, d = ridge.shape
    counters, memory = cut(memory, 4)
    values, memory = cut(memory, d)
    weights, memory = cut(memory, d)
    vectors, memory = cut_matrix(memory, d, d)
    if counters[SOLVES] >= counters[DUE]:
        _renew(blocks, k, vectors, values, weights, work)
        counters[DUE] = counters[SOLVES] + min(counters[SOLVES] / 2.0, _LONGEST_WAIT)
    counters[SOLVES] += 1.0
    for first in range(0, d, STRIP):
        top = first // STRIP * d
        for a in range(d):
            for b in range(0, STRIP, LANES):
                store(Q, (top + a, b), load_first(vectors, (a, first + b), d - first - b))
        for b in range(STRIP):
            for a in range(d):
                Qt[top + a, b] = vectors[first + b, a] if first + b < d else 0.0
    scaled, work = take_matrix(work, k, F.shape[1])
    for i in range(k):
        for j in range(i + 1):
            moment = 0.0
            for a in range(d):
                moment += weights[a] * blocks[triangle(i) + j, triangle(a) + a]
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


@inline_kernel
def _add_row(p: Lanes, q: Lanes, u: Lanes, v: Lanes, x: MatrixIn, i: int, a: int) -> tuple[Lanes, Lanes]:
    weight = broadcast(x, (i, a))
    return p + weight * u, q + weight * v


@kernel
def _rotate(x: MatrixIn, d: int, Q: MatrixIn, out: Matrix) -> None:
    """out = x @ Q. The rows are few, so they are shared evenly among tiles of up to six and none is padded."""
    k, width = x.shape
    tiles = (k + 5) // 6
    height = (k + tiles - 1) // tiles
    for first in range(0, width, STRIP):
        strip = flat(Q[first // STRIP * d :])
        for top in range(0, k, height):
            rows = min(height, k - top)
            p0 = p1 = p2 = p3 = p4 = p5 = q0 = q1 = q2 = q3 = q4 = q5 = splat(0.0)
            for a in range(d):
                u, v = load(strip, a * STRIP), load(strip, a * STRIP + LANES)
                p0, q0 = _add_row(p0, q0, u, v, x, top, a)
                if rows > 1:
                    p1, q1 = _add_row(p1, q1, u, v, x, top + 1, a)
                if rows > 2:
                    p2, q2 = _add_row(p2, q2, u, v, x, top + 2, a)
                if rows > 3:
                    p3, q3 = _add_row(p3, q3, u, v, x, top + 3, a)
                if rows > 4:
                    p4, q4 = _add_row(p4, q4, u, v, x, top + 4, a)
                if rows > 5:
                    p5, q5 = _add_row(p5, q5, u, v, x, top + 5, a)
            for i in range(top, top + rows):
                store(out, (i, first), p0)
                if first + LANES < width:
                    store(out, (i, first + LANES), q0)
                p0, p1, p2, p3, p4, q0, q1, q2, q3, q4 = p1, p2, p3, p4, p5, q1, q2, q3, q4, q5


@kernel
def precondition(Q: MatrixIn, Qt: MatrixIn, F: MatrixIn, d: int, residual: MatrixIn, out: Matrix, work: Vector) -> None:
    k, width = residual.shape
    z, work = take_matrix(work, k, width)
    _rotate(residual, d, Qt, z)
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
    _rotate(z, d, Q, out)
