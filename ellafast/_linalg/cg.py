"""The basis by preconditioned conjugate gradients, started from the last one: d²k² an iteration."""

import math

from .._jit.interrupt import CHECK_EVERY, check_interrupt
from .._jit.kernel import Matrix, MatrixIn, Vector, VectorIn, kernel
from .._jit.simd import LANES, load, splat, store, total
from .._jit.workspace import flat, take_matrix
from .block_product import OwnTasks, lay_out, multiply_product, product_size
from .cholesky import solve_cholesky
from .dense import add_scaled, copy, fill, padded
from .preconditioner import DUE, ITERATIONS, RESTING, precondition, prepare

TOLERANCE = 7e-9
_SHORT = 0.01  # of the basis: the rounding of single precision in such steps stays under the tolerance
CG_FROM = 150  # unknowns, from which CG is usually quicker than Cholesky; see `python -m bench solvers`


def work_size(d: int, k: int) -> int:
    return product_size(d, k) + (2 * k * k + 20 * k + 6 * d + 64) * (d + 16) + 4 * (k + 8) ** 2


@kernel
def _inner(x: VectorIn, y: VectorIn) -> float:
    """`dot` for long vectors of whole registers, in four sums that do not wait for each other."""
    p0 = p1 = p2 = p3 = splat(0.0)
    whole = len(x) & -4 * LANES if len(x) >= 16 * LANES else 0
    for a in range(0, whole, 4 * LANES):
        p0, p1 = p0 + load(x, a) * load(y, a), p1 + load(x, a + LANES) * load(y, a + LANES)
        p2 += load(x, a + 2 * LANES) * load(y, a + 2 * LANES)
        p3 += load(x, a + 3 * LANES) * load(y, a + 3 * LANES)
    for a in range(whole, len(x), LANES):
        p0 += load(x, a) * load(y, a)
    return total(p0 + p1 + (p2 + p3))


@kernel
def iterate(
    tasks: OwnTasks, blocks: MatrixIn, b: MatrixIn, ridge: MatrixIn, L: Matrix, memory: Vector, work: Vector
) -> bool:
    """Improve L until the residual is small. False, with L as it was, if that takes too long.

    The residual must be small both plainly and through the preconditioner: plainly, it overlooks
    features of small scale. Once the steps are short, a large A is read in single precision. The residual is then
    taken afresh at the end, and any further iterations are exact.
    """
    k, d = b.shape
    width = padded(d)
    vectors, work = take_matrix(work, 7 * k, width)
    fill(flat(vectors), 0.0)
    x, target, shift, residual = vectors[:k], vectors[k : 2 * k], vectors[2 * k : 3 * k], vectors[3 * k : 4 * k]
    z, direction, image = vectors[4 * k : 5 * k], vectors[5 * k : 6 * k], vectors[6 * k :]
    for i in range(k):
        copy(L[i], x[i])
        copy(b[i], target[i])
        copy(ridge[i], shift[i])
    preconditioner, work = prepare(blocks, ridge, memory, work)
    product, work = lay_out(tasks, blocks, ridge, work)
    r, p, q = flat(residual), flat(direction), flat(image)
    size = _inner(flat(target), flat(target))
    energy, starts, is_rough, may_be_rough = 0.0, True, False, len(product.rough) > 0
    for iteration in range(60 + d * k // 8):
        memory[ITERATIONS] += 1.0
        if starts:
            copy(flat(x), p)
        multiply_product(product, d, direction, image, iteration & 1 == 0, is_rough, work)
        for a in range(0, len(q), LANES):
            store(q, a, load(q, a) + load(flat(shift), a) * load(p, a))
        if starts:
            copy(flat(target), r)
            add_scaled(-1.0, q, r)
            if not _inner(r, r) < size:  # the last basis is worse than none
                copy(flat(target), r)
                fill(flat(x), 0.0)
        else:
            curvature = _inner(p, q)
            if not 0.0 < curvature < math.inf:
                if not is_rough:
                    return False
                starts, is_rough, may_be_rough = True, False, False
                continue
            add_scaled(energy / curvature, p, flat(x))
            add_scaled(-energy / curvature, q, r)
        precondition(preconditioner, d, residual, z, work)
        earlier, energy, whole = energy, _inner(r, flat(z)), _inner(flat(x), flat(target))
        allowed = (0.8 if is_rough else 1.0) * TOLERANCE**2
        if _inner(r, r) <= allowed * size < 1e280 and energy <= 50.0 * allowed * whole:
            if is_rough:
                starts, is_rough, may_be_rough = True, False, False
                continue
            for i in range(k):
                copy(x[i, :d], L[i])
            return True
        if starts:
            fill(p, 0.0)
        kept = 0.0 if starts else energy / earlier
        for a in range(0, len(p), LANES):
            store(p, a, load(flat(z), a) + kept * load(p, a))
        starts, is_rough = False, is_rough or (may_be_rough and energy < _SHORT**2 * whole)
        if 20.0 * blocks.size > CHECK_EVERY:
            check_interrupt()
    return False


@kernel
def solve_cg_on_tasks(
    tasks: OwnTasks, blocks: MatrixIn, b: MatrixIn, ridge: MatrixIn, L: Matrix, memory: Vector, work: Vector
) -> bool:
    """Cholesky steps in if CG stalls, and for a while after CG has cost more than it would have.

    That happens where the tasks' curvatures differ widely, as with features that are constant within a task.
    """
    if memory[RESTING] >= 1.0:
        memory[RESTING] -= 1.0
    else:
        before = memory[ITERATIONS]
        converged = iterate(tasks, blocks, b, ridge, L, memory, work)
        if b.size >= CG_FROM:
            cost = (memory[ITERATIONS] - before) / (b.size / 6.0)  # in factorisations
            memory[RESTING] = min(16.0 * max(cost - 1.0, 0.0), 32.0)
        if converged:
            return True
        memory[DUE] = 0.0
    return solve_cholesky(blocks, b, ridge, L, memory, work)


@kernel
def solve_cg(blocks: MatrixIn, b: MatrixIn, ridge: MatrixIn, L: Matrix, memory: Vector, work: Vector) -> bool:
    return solve_cg_on_tasks((blocks[:0], blocks[:0]), blocks, b, ridge, L, memory, work)
