"""The intercepts' part of CG's preconditioner, which is exact.

Tasks differ most in their features' means, which no one typical curvature can stand for. A's columns for the last
coefficient hold those means. So its k unknowns are solved for first, and each step then has them follow the others.
That is the deflation A-DEF2 of Tang, Nabben, Vuik and Erlangga (2009).
"""

from typing import NamedTuple

from .._jit.kernel import Matrix, MatrixIn, Vector, kernel
from .._jit.simd import LANES, broadcast, load, load_first, splat, store, total
from .._jit.workspace import flat, take, take_matrix
from .dense import fill, multiply_vector, padded, triangle
from .factor import invert

_FROM = 12  # coefficients; with fewer, the steps saved do not repay it, and all here is empty


class Intercepts(NamedTuple):
    edges: Matrix  # each block's last row short of its corner, and halved in a diagonal block
    inverse: Matrix  # of the corners, with the ridge


@kernel
def find_intercepts(blocks: MatrixIn, ridge: MatrixIn, work: Vector) -> tuple[Intercepts, Vector]:
    k, last = len(ridge) if ridge.shape[1] >= _FROM else 0, ridge.shape[1] - 1
    edges, work = take_matrix(work, triangle(k), padded(last + 1))
    inverse, work = take_matrix(work, k, k)
    for i in range(k):
        for j in range(i + 1):
            pair, share = triangle(i) + j, 1.0 if j < i else 0.5
            for b in range(0, last + 1, LANES):
                store(edges, (pair, b), share * load_first(blocks, (pair, triangle(last) + b), last - b))
            inverse[i, j] = inverse[j, i] = blocks[pair, triangle(last) + last]
        inverse[i, i] = (inverse[i, i] + ridge[i, last]) or 1.0
    invert(inverse, work)
    return Intercepts(edges, inverse), work


@kernel
def solve_intercepts(intercepts: Intercepts, d: int, residual: Matrix, x: Matrix, work: Vector) -> None:
    """Move the intercepts of x until they leave no residual of their own."""
    k, width, edges = len(intercepts.inverse), residual.shape[1], intercepts.edges
    pulls, work = take(work, k)
    moves, work = take(work, k)
    for i in range(k):
        pulls[i] = residual[i, d - 1]
    multiply_vector(intercepts.inverse, pulls, moves)
    for i in range(k):
        own = broadcast(moves, i)
        for j in range(i + 1):
            other, pair = broadcast(moves, j), triangle(i) + j
            for b in range(0, width, LANES):
                edge = load(edges, (pair, b))
                store(residual, (j, b), load(residual, (j, b)) - own * edge)
                store(residual, (i, b), load(residual, (i, b)) - other * edge)
    for i in range(k):
        x[i, d - 1], residual[i, d - 1] = x[i, d - 1] + moves[i], 0.0


@kernel
def follow_others(intercepts: Intercepts, d: int, residual: MatrixIn, x: Matrix, work: Vector) -> None:
    """Set the intercepts of a step x for this residual, given the rest of it."""
    k, width, edges = len(intercepts.inverse), residual.shape[1], intercepts.edges
    sums, work = take_matrix(work, k, LANES)
    pulls, work = take(work, k)
    moves, work = take(work, k)
    fill(flat(sums), 0.0)
    for i in range(k):
        own = splat(0.0)
        for j in range(i + 1):
            first, second, pair = splat(0.0), load(sums, (j, 0)), triangle(i) + j
            for b in range(0, width, LANES):
                edge = load(edges, (pair, b))
                first, second = first + edge * load(x, (j, b)), second + edge * load(x, (i, b))
            store(sums, (j, 0), second)
            own += first
        store(sums, (i, 0), load(sums, (i, 0)) + own)
    for i in range(k):
        pulls[i] = residual[i, d - 1] - total(load(sums, (i, 0)))
    multiply_vector(intercepts.inverse, pulls, moves)
    for i in range(k):
        x[i, d - 1] = moves[i]
