"""A times a vector, with A written as a short sum of eeᵀ ⊗ M, so that each M multiplies one vector.

While the tasks are few, those terms are their own. Otherwise there is one for each block. Block B = (i, j)
would multiply both x[i] and x[j]. Instead w = B @ (x[j] + r x[i]) is added to y[i], and w / r to y[j], and the
diagonal blocks take back what that adds too much. That halves the work. With r the ratio of the two
components' sizes, it loses no more digits than the plain product.
"""

import math
from typing import NamedTuple

from .._jit.kernel import Matrix, MatrixIn, Vector, kernel
from .._jit.simd import LANES, broadcast, load, store
from .._jit.workspace import flat, take, take_matrix
from .dense import add_scaled, copy, fill, multiply, padded, triangle
from .stack import interleave, multiply_stack

# The codes and packed curvatures of all the tasks that A is the sum of, or two empty matrices.
OwnTasks = tuple[MatrixIn, MatrixIn]


class Product(NamedTuple):
    stack: Matrix
    codes: MatrixIn  # empty if the stack holds blocks
    ratios: Matrix  # (k, k), zero on the diagonal


def product_size(d: int, k: int) -> int:
    return (k * (k + 1) // 2 + 16) * (d * (d + 3) // 2 + 16) + k * k + k + 16 * d + 256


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
def lay_out(tasks: OwnTasks, blocks: MatrixIn, ridge: MatrixIn, work: Vector) -> tuple[Product, Vector]:
    """A in the form that `multiply_product` takes, and what is left of `work`."""
    codes, curvatures = tasks
    k, size = len(ridge), blocks.shape[1]
    matrices = curvatures if len(codes) else blocks
    stack, work = take_matrix(work, padded(len(matrices)) // LANES, padded(size) * LANES)
    ratios, work = take_matrix(work, k, k)
    _find_ratios(blocks, ridge, ratios, work)
    staged = take_matrix(work, LANES, padded(size))[0]
    i = j = 0
    for t in range(len(stack) * LANES):
        row = staged[t & (LANES - 1)]
        fill(row[size if t < len(matrices) else 0 :], 0.0)
        if t < len(matrices):
            copy(matrices[t], row)
            for other in range(k if i == j and not len(codes) else 0):
                if other != i:
                    add_scaled(-ratios[i, other], blocks[triangle(max(i, other)) + min(i, other)], row)
            i, j = (i + 1, 0) if i == j else (i, j + 1)
        if (t + 1) & (LANES - 1) == 0:
            interleave(staged, stack[t // LANES])
    return Product(stack, codes, ratios), work


@kernel
def multiply_product(product: Product, d: int, x: Matrix, y: Matrix, backward: bool, work: Vector) -> None:
    """y = A @ x. Both have one component a row, padded with zeros to whole registers."""
    (stack, codes, ratios), (k, width) = product, x.shape
    vectors, work = take_matrix(work, len(stack) * LANES, width)
    fill(flat(vectors[len(codes) or triangle(k) :]), 0.0)
    if len(codes):
        multiply(codes, x, vectors[: len(codes)])
        multiply_stack(stack, d, vectors, backward, work)
        multiply(codes.T, vectors[: len(codes)], y)
        return
    for i in range(k):
        for j in range(i + 1):
            ratio = broadcast(ratios, (i, j))
            for b in range(0, width, LANES):
                store(vectors, (triangle(i) + j, b), load(x, (j, b)) + ratio * load(x, (i, b)))
    multiply_stack(stack, d, vectors, backward, work)
    for i in range(k):
        copy(vectors[triangle(i) + i], y[i])
        for j in range(i):
            ratio = broadcast(ratios, (j, i))
            for b in range(0, width, LANES):
                w = load(vectors, (triangle(i) + j, b))
                store(y, (i, b), load(y, (i, b)) + w)
                store(y, (j, b), load(y, (j, b)) + ratio * w)
