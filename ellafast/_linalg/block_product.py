"""A times a vector, with A written as a short sum of eeᵀ ⊗ M, so that each M multiplies one vector.

While the tasks are few, those terms are their own. Otherwise there is one for each block. Block B = (i, j)
would multiply both x[i] and x[j]. Instead w = B @ (x[j] + r x[i]) is added to y[i], and w / r to y[j], and the
diagonal blocks take back what that adds too much. That halves the work. With r the ratio of the two
components' sizes, it loses no more digits than the plain product.
"""

import math
from typing import NamedTuple

from .._jit.kernel import IntegersIn, Matrix, MatrixIn, Vector, VectorIn, inline_kernel, kernel
from .._jit.simd import LANES, broadcast, load, load_first, splat, store
from .._jit.workspace import flat, take, take_integers, take_matrix
from .dense import copy, fill, multiply, multiply_packed, padded, triangle
from .stack import GROUP, interleave, multiply_stack, pair_up

_LEAST_TERMS, _LEAST_NUMBERS = 6, 600  # for a stack: fewer leave too many lanes idle, or do not repay laying it out
MOST_SINGLE = 1e15  # nor may A or b be further from one, lest products leave the range of single precision
_STRETCH = 64  # entries of each matrix that go into the stack at a time, through the first-level cache

# The codes and packed curvatures of all the tasks that A is the sum of, or two empty matrices.
OwnTasks = tuple[MatrixIn, MatrixIn]


class Product(NamedTuple):
    matrices: MatrixIn  # the tasks' curvatures, or the blocks
    diagonal: MatrixIn  # what stands for the diagonal blocks
    places: IntegersIn  # of each term in `diagonal`, or -1
    stack: MatrixIn  # of all terms, or empty
    codes: MatrixIn  # empty if the terms are blocks
    ratios: MatrixIn  # (k, k), zero on the diagonal


def product_size(d: int, k: int) -> int:
    terms = k * (k + 1) // 2 + 16
    return (
        (terms // 2 + k) * (d * (d + 1) // 2 + _STRETCH + 8) + terms * (d + 9) + k * k + k + 24 * d + 8 * _STRETCH + 512
    )


@kernel
def _find_ratios(blocks: MatrixIn, ridge: MatrixIn, ratios: Matrix, work: Vector) -> None:
    k, d = ridge.shape
    sizes, work = take(work, k)
    for i in range(k):
        trace = 0.0
        for a in range(d):
            trace += abs(blocks[triangle(i) + i, triangle(a) + a]) + ridge[i, a]
        sizes[i] = math.sqrt(trace)
    for i in range(k):
        for j in range(k):
            ratios[i, j] = sizes[i] / sizes[j] if min(sizes[i], sizes[j]) > 1e-150 else 1.0
        ratios[i, i] = 0.0


@kernel
def _is_in_range(blocks: MatrixIn, ridge: MatrixIn) -> bool:
    within = True
    for i in range(len(ridge)):
        for a in range(ridge.shape[1]):
            within &= 1.0 / MOST_SINGLE < blocks[triangle(i) + i, triangle(a) + a] + ridge[i, a] < MOST_SINGLE
    return within


@kernel
def _take_back(blocks: MatrixIn, ratios: MatrixIn, first: int, diagonal: Matrix) -> None:
    """A stretch of each diagonal block, less what the other blocks add too much."""
    for a in range(first, min(first + _STRETCH, blocks.shape[1]), 4 * LANES):
        b, c, e, n = a + LANES, a + 2 * LANES, a + 3 * LANES, blocks.shape[1]
        for i in range(len(diagonal)):
            p0 = p1 = p2 = p3 = splat(0.0)
            for j in range(len(diagonal)):
                ratio, row = -1.0 if i == j else ratios[i, j], triangle(max(i, j)) + min(i, j)
                p0, p1 = (
                    p0 - ratio * load_first(blocks, (row, a), n - a),
                    p1 - ratio * load_first(blocks, (row, b), n - b),
                )
                p2, p3 = (
                    p2 - ratio * load_first(blocks, (row, c), n - c),
                    p3 - ratio * load_first(blocks, (row, e), n - e),
                )
            store(diagonal, (i, a), p0)
            store(diagonal, (i, b), p1)
            store(diagonal, (i, c), p2)
            store(diagonal, (i, e), p3)


@inline_kernel
def _term(product: Product, t: int) -> tuple[VectorIn]:
    size = product.matrices.shape[1]
    return (product.matrices[t] if product.places[t] < 0 else product.diagonal[product.places[t], :size],)


@kernel
def lay_out(tasks: OwnTasks, blocks: MatrixIn, ridge: MatrixIn, stacks: bool, work: Vector) -> tuple[Product, Vector]:
    """A in the form that `multiply_product` takes, and what is left of `work`. Only one with a stack can be rough."""
    (codes, curvatures), k, size = tasks, len(ridge), blocks.shape[1]
    matrices = curvatures if len(codes) else blocks
    count = len(matrices)
    diagonal, work = take_matrix(work, 0 if len(codes) else k, size + -size % _STRETCH + 8)
    places, work = take_integers(work, count)
    ratios, work = take_matrix(work, k, k)
    stacks = stacks and count >= _LEAST_TERMS and matrices.size >= _LEAST_NUMBERS and _is_in_range(blocks, ridge)
    stack, work = take_matrix(work, -(-count // GROUP) if stacks else 0, padded(size) * LANES)
    for t in range(count):
        places[t] = -1
    if len(diagonal):
        _find_ratios(blocks, ridge, ratios, work)
    for i in range(len(diagonal)):
        places[triangle(i) + i] = i
    product, pairs = Product(matrices, diagonal, places, stack, codes, ratios), take_matrix(work, LANES, _STRETCH)[0]
    for first in range(0, size, _STRETCH):
        _take_back(blocks, ratios, first, diagonal)
        for group in range(len(stack)):
            for lane in range(LANES):  # past the last term, it is repeated
                t, last = group * GROUP + 2 * lane, first + _STRETCH
                (one,), (other,) = _term(product, min(t, count - 1)), _term(product, min(t + 1, count - 1))
                pair_up(one[first:last], other[first:], pairs[lane])
            interleave(pairs, min(size - first, _STRETCH), stack[group, first * LANES :])
    return product, work


@inline_kernel
def _multiply_terms(product: Product, d: int, vectors: Matrix, backward: bool, roughly: bool, work: Vector) -> None:
    if roughly:
        multiply_stack(product.stack, d, vectors, backward, work)
        return
    own, work = take(work, vectors.shape[1])
    for t in range(len(product.places)):
        copy(vectors[t], own)
        multiply_packed(_term(product, t)[0], own, vectors[t, :d])


@kernel
def multiply_product(
    product: Product, d: int, x: Matrix, y: Matrix, backward: bool, roughly: bool, work: Vector
) -> None:
    """y = A @ x, `roughly` in single precision. Both have one component a row, padded with zeros to whole registers."""
    (k, width), count, codes, ratios = x.shape, len(product.places), product.codes, product.ratios
    vectors, work = take_matrix(work, max(len(product.stack) * GROUP, count), width)
    fill(flat(vectors[count:]), 0.0)
    if len(codes):
        multiply(codes, x, vectors[:count])
        _multiply_terms(product, d, vectors, backward, roughly, work)
        multiply(codes.T, vectors[:count], y)
        return
    for b in range(0, width, 2 * LANES):  # past the last register, it is repeated
        c = min(b + LANES, width - LANES)
        for i in range(k):
            u, v, first = load(x, (i, b)), load(x, (i, c)), triangle(i)
            for j in range(i + 1):
                ratio = broadcast(ratios, (i, j))
                store(vectors, (first + j, b), load(x, (j, b)) + ratio * u)
                store(vectors, (first + j, c), load(x, (j, c)) + ratio * v)
    _multiply_terms(product, d, vectors, backward, roughly, work)
    for b in range(0, width, 2 * LANES):
        c = min(b + LANES, width - LANES)
        for i in range(k):
            first = triangle(i)
            u, v = load(vectors, (first + i, b)), load(vectors, (first + i, c))
            for j in range(i):
                own, also, ratio = load(vectors, (first + j, b)), load(vectors, (first + j, c)), ratios[j, i]
                left, right = load(y, (j, b)) + ratio * own, load(y, (j, c)) + ratio * also
                store(y, (j, b), left)
                store(y, (j, c), right)
                u, v = u + own, v + also
            store(y, (i, b), u)
            store(y, (i, c), v)
