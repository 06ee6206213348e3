"""A times a vector, with A written as a short sum of eeᵀ ⊗ M, so that each M multiplies one vector.

While the tasks are few, those terms are their own. Otherwise there is one for each block. Block B = (i, j)
would multiply both x[i] and x[j]. Instead w = B @ (x[j] + r x[i]) is added to y[i], and w / r to y[j], and the
diagonal blocks take back what that adds too much. That halves the work. With r the ratio of the two
components' sizes, it loses no more digits than the plain product.
"""

import math
from typing import NamedTuple

import numpy as np

from .._jit.kernel import Matrix, MatrixIn, Vector, kernel
from .._jit.simd import LANES, broadcast, load, store
from .._jit.workspace import flat, take, take_matrix
from .dense import add_scaled, copy, fill, multiply, padded, triangle
from .stack import interleave, multiply_stack, roughen

_ROUGH_FROM = 1 << 16  # numbers: half a megabyte, past which a stack outgrows most second-level caches

# The codes and packed curvatures of all the tasks that A is the sum of, or two empty matrices.
OwnTasks = tuple[MatrixIn, MatrixIn]


class Product(NamedTuple):
    stack: Matrix
    rough: Matrix  # empty if the stack is small
    codes: MatrixIn  # empty if the stack holds blocks
    ratios: Matrix  # (k, k), zero on the diagonal


def product_size(d: int, k: int) -> int:
    return 3 * (k * (k + 1) // 4 + 9) * (d * (d + 3) // 2 + 16) + k * k + k + 16 * d + 256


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
def _take_back(blocks: MatrixIn, ratios: MatrixIn, i: int, lane: Vector, work: Vector) -> None:
    """From diagonal block i, in its lane of the stack, what the other blocks add too much."""
    size, own = blocks.shape[1], blocks[triangle(i) + i]
    left, work = take(work, size)
    whole = size & -4 * LANES
    for at in range(0, whole, 4 * LANES):
        p0, p1, p2, p3 = load(own, at), load(own, at + LANES), load(own, at + 2 * LANES), load(own, at + 3 * LANES)
        for j in range(len(ratios)):
            ratio, row = broadcast(ratios, (i, j)), triangle(max(i, j)) + min(i, j)
            p0, p1 = p0 - ratio * load(blocks, (row, at)), p1 - ratio * load(blocks, (row, at + LANES))
            p2 -= ratio * load(blocks, (row, at + 2 * LANES))
            p3 -= ratio * load(blocks, (row, at + 3 * LANES))
        store(left, at, p0)
        store(left, at + LANES, p1)
        store(left, at + 2 * LANES, p2)
        store(left, at + 3 * LANES, p3)
    copy(own[whole:], left[whole:])
    for j in range(len(ratios)):
        add_scaled(-ratios[i, j], blocks[triangle(max(i, j)) + min(i, j), whole:], left[whole:])
    for at in range(size):
        lane[np.uint64(at * LANES)] = left[at]


@kernel
def lay_out(tasks: OwnTasks, blocks: MatrixIn, ridge: MatrixIn, work: Vector) -> tuple[Product, Vector]:
    """A in the form that `multiply_product` takes, and what is left of `work`."""
    codes, curvatures = tasks
    k, size = len(ridge), blocks.shape[1]
    matrices = curvatures if len(codes) else blocks
    stack, work = take_matrix(work, padded(len(matrices)) // LANES, padded(size) * LANES)
    rough, work = take_matrix(work, len(stack) if stack.size > _ROUGH_FROM else 0, stack.shape[1] // 2)
    ratios, work = take_matrix(work, k, k)
    _find_ratios(blocks, ridge, ratios, work)
    i = k if len(codes) else 0
    for group in range(len(stack)):
        interleave(matrices[group * LANES : (group + 1) * LANES], stack[group])
        while i < k and triangle(i) + i < (group + 1) * LANES:
            _take_back(blocks, ratios, i, stack[group, triangle(i) + i - group * LANES :], work)
            i += 1
        if len(rough):
            roughen(stack[group], rough[group])
    return Product(stack, rough, codes, ratios), work


@kernel
def multiply_product(
    product: Product, d: int, x: Matrix, y: Matrix, backward: bool, roughly: bool, work: Vector
) -> None:
    """y = A @ x. Both have one component a row, padded with zeros to whole registers."""
    (k, width), stack, codes, ratios = (
        x.shape,
        product.rough if roughly else product.stack,
        product.codes,
        product.ratios,
    )
    vectors, work = take_matrix(work, len(stack) * LANES, width)
    fill(flat(vectors[len(codes) or triangle(k) :]), 0.0)
    if len(codes):
        multiply(codes, x, vectors[: len(codes)])
        multiply_stack(stack, d, vectors, backward, roughly, work)
        multiply(codes.T, vectors[: len(codes)], y)
        return
    for i in range(k):
        for j in range(i + 1):
            ratio = broadcast(ratios, (i, j))
            for b in range(0, width, LANES):
                store(vectors, (triangle(i) + j, b), load(x, (j, b)) + ratio * load(x, (i, b)))
    multiply_stack(stack, d, vectors, backward, roughly, work)
    for i in range(k):
        for b in range(0, width, LANES):
            summed = load(vectors, (triangle(i) + i, b))
            for j in range(i):
                summed += load(vectors, (triangle(i) + j, b))
            for j in range(i + 1, k):
                summed += broadcast(ratios, (i, j)) * load(vectors, (triangle(j) + i, b))
            store(y, (i, b), summed)
