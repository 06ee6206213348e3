"""The preconditioner S ⊗ D̄ + ridge, for a typical curvature D̄ and the codes' weighted moments S.

While the ridge is slight it joins S, and the inverse is S⁻¹ ⊗ D̄⁻¹. Otherwise, at twice the cost, the matrix falls
apart in the eigenvectors of D̄ into one k×k system an eigenvalue. Those are factored side by side in the lanes of a
register. D̄ drifts slowly, so its inverse or its eigenvectors are kept in the solver's memory and renewed now and then.
`intercepts` does better for the last coefficient.
"""

import math
from typing import NamedTuple

from .._jit.kernel import Matrix, MatrixIn, Vector, VectorIn, inline_kernel, kernel
from .._jit.lapack import decompose
from .._jit.simd import LANES, Lanes, broadcast, load, load_first, splat, store, where_less
from .._jit.workspace import cut, cut_matrix, flat, take, take_matrix
from .dense import add_scaled, dot, fill, multiply, multiply_vector, padded, triangle, unpack
from .factor import invert
from .intercepts import Intercepts, find_intercepts, follow_others

# The counters that open the memory. The last is of the solves left to Cholesky, or if negative to double precision.
SOLVES, DUE, ITERATIONS, RESTING = range(4)
_LONGEST_WAIT = 250
_INVERSE_FROM = 12  # coefficients; with fewer, the eigenvectors cost next to nothing
_SLIGHT, _NO_LONGER_SLIGHT = 1.0, 3.0  # the ridge, over the least eigenvalue of the rest
STRIP = 2 * LANES  # columns that are stored together, so that a product reads the matrix straight through


class Preconditioner(NamedTuple):
    forth: Matrix  # in strips: D̄⁻¹, or D̄'s eigenvectors as columns
    back: Matrix  # in strips: the eigenvectors as rows; empty beside the inverse
    codes: Matrix  # S⁻¹, or the packed LDLᵀ factors of the small systems with D inverted
    intercepts: Intercepts


class _Typical(NamedTuple):
    values: Vector  # D̄'s eigenvalues; beside the inverse, the first is minus the inverse's largest
    weights: Vector  # which turn a block's diagonal into its entry of S
    matrix: Matrix


def memory_size(d: int, k: int) -> int:
    return 4 + 2 * d + d * d


@kernel
def _renew(blocks: MatrixIn, k: int, typical: _Typical, as_inverse: bool, work: Vector) -> None:
    (values, weights, matrix), d = typical, len(typical.values)
    summed, work = take(work, triangle(d))
    fill(summed, 0.0)
    for i in range(k):
        trace = 0.0
        for a in range(d):
            trace += blocks[triangle(i) + i, triangle(a) + a]
        if trace > 1e-300:
            add_scaled(1.0 / trace, blocks[triangle(i) + i], summed)
    unpack(summed, matrix)
    for a in range(d):
        weights[a] = 1.0 / (d * matrix[a, a]) if matrix[a, a] > 1e-300 else 0.0
    if not as_inverse:
        decompose(matrix, values, work)
        for a in range(d):
            values[a] = max(values[a], 1e-16 * values[d - 1], 0.0)
        return
    invert(matrix, work)
    image, size = summed[:d], 0.0
    for a in range(d):
        values[a] = math.cos(a * a)  # a start for the power method that no feature's direction is orthogonal to
    for _ in range(8):
        multiply_vector(matrix, values, image)
        size = math.sqrt(dot(image, image))
        for a in range(d):
            values[a] = image[a] / size
    if not size < 1e150:
        fill(flat(matrix), 0.0)
    fill(values, -size if size < 1e150 else -1e300)


@kernel
def _weigh_codes(blocks: MatrixIn, weights: VectorIn, S: Matrix) -> None:
    for i in range(len(S)):
        for j in range(i + 1):
            moment = 0.0
            for a in range(len(weights)):
                moment += weights[a] * blocks[triangle(i) + j, triangle(a) + a]
            S[i, j] = S[j, i] = moment


@kernel
def _invert_codes(S: Matrix, ridge: MatrixIn, typical: _Typical, work: Vector) -> float:
    """With the ridge as it weighs at a middling eigenvalue. Returns how much it weighs at the least."""
    (k, d), trace, share = ridge.shape, 0.0, 0.0
    for a in range(d):
        trace += typical.matrix[a, a]
    for i in range(k):
        S[i, i] += ridge[i, 0] * trace / d
    invert(S, work)
    for i in range(k):
        share -= ridge[i, 0] * S[i, i] * typical.values[0]
    return share if trace > 0.0 else math.inf


@kernel
def _factor_codes(S: MatrixIn, ridge: MatrixIn, values: VectorIn, F: Matrix, work: Vector) -> None:
    k, d = ridge.shape
    scaled, work = take_matrix(work, k, F.shape[1])
    for i in range(k):
        for j in range(i + 1):
            for a in range(0, d, LANES):
                start = S[i, j] * load_first(values, a, d - a) + (ridge[i, 0] if i == j else 0.0)
                entry = start
                for m in range(j):
                    entry -= load(scaled, (m, a)) * load(F, (triangle(j) + m, a))
                if j < i:
                    store(scaled, (j, a), entry)
                    store(F, (triangle(i) + j, a), entry * load(F, (triangle(j) + j, a)))
                else:
                    pivot = max(entry, 1e-14 * start)
                    store(F, (triangle(i) + i, a), where_less(pivot, 1e-300, splat(0.0), 1.0 / pivot))


@kernel
def prepare(blocks: MatrixIn, ridge: MatrixIn, memory: Vector, work: Vector) -> tuple[Preconditioner, Vector]:
    """Also returns what is left of `work`."""
    k, d = ridge.shape
    counters, memory = cut(memory, 4)
    values, memory = cut(memory, d)
    weights, memory = cut(memory, d)
    matrix = cut_matrix(memory, d, d)[0]
    typical, is_due = _Typical(values, weights, matrix), counters[SOLVES] >= counters[DUE]
    forth, work = take_matrix(work, (d + STRIP - 1) // STRIP * d, STRIP)
    back, work = take_matrix(work, len(forth), STRIP)
    S, work = take_matrix(work, k, k)
    intercepts, work = find_intercepts(blocks, ridge, work)
    for as_inverse in (d >= _INVERSE_FROM, False):
        if is_due:
            _renew(blocks, k, typical, as_inverse, work)
            counters[DUE] = counters[SOLVES] + min(counters[SOLVES] / (6.0 if as_inverse else 2.0), _LONGEST_WAIT)
        _weigh_codes(blocks, weights, S)
        if not values[0] < 0.0 or _invert_codes(S, ridge, typical, work) < (_SLIGHT if is_due else _NO_LONGER_SLIGHT):
            break
        is_due = True
    counters[SOLVES] += 1.0
    is_inverse = values[0] < 0.0
    for first in range(0, d, STRIP):
        top, rows = first // STRIP * d, forth if is_inverse else back
        for a in range(d):
            for b in range(0, STRIP, LANES):
                store(rows, (top + a, b), load_first(matrix, (a, first + b), d - first - b))
        for b in range(0 if is_inverse else STRIP):
            for a in range(d):
                forth[top + a, b] = matrix[first + b, a] if first + b < d else 0.0
    if is_inverse:
        return Preconditioner(forth, back[:0], S, intercepts), work
    F, work = take_matrix(work, len(blocks), padded(d))
    _factor_codes(S, ridge, values, F, work)
    return Preconditioner(forth, back, F, intercepts), work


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
def _solve_codes(F: MatrixIn, z: Matrix) -> None:
    k, width = z.shape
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


@kernel
def precondition(parts: Preconditioner, d: int, residual: MatrixIn, out: Matrix, work: Vector) -> None:
    z, work = take_matrix(work, len(out), out.shape[1])
    _rotate(residual, d, parts.forth, z)
    if len(parts.back):
        _solve_codes(parts.codes, z)
        _rotate(z, d, parts.back, out)
    else:
        multiply(parts.codes, z, out)
    follow_others(parts.intercepts, d, residual, out, work)
