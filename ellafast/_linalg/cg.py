"""The basis by preconditioned conjugate gradients, started from the last one: d²k² an iteration."""

from .._jit.interrupt import CHECK_EVERY, check_interrupt
from .._jit.kernel import Matrix, MatrixIn, Vector, kernel
from .._jit.workspace import flat, take_matrix
from .block_product import OwnTasks, lay_out, multiply_product, product_size
from .cholesky import solve_cholesky
from .dense import add_scaled, copy, dot, fill, padded
from .preconditioner import DUE, ITERATIONS, RESTING, STRIP, precondition, prepare

TOLERANCE = 7e-9
CG_FROM = 150  # unknowns, from which CG is usually quicker than Cholesky; see `python -m bench solvers`


def work_size(d: int, k: int) -> int:
    return product_size(d, k) + (2 * k * k + 20 * k + 5 * d + 64) * (d + 8)


@kernel
def iterate(
    tasks: OwnTasks, blocks: MatrixIn, b: MatrixIn, ridge: MatrixIn, L: Matrix, memory: Vector, work: Vector
) -> bool:
    """Improve L until the residual is small. False, with L as it was, if that takes too long.

    The residual must be small both plainly and through the preconditioner: plainly, it overlooks
    features of small scale.
    """
    k, d = b.shape
    width = padded(d)
    F, work = take_matrix(work, len(blocks), width)
    Q, work = take_matrix(work, (d + STRIP - 1) // STRIP * d, STRIP)
    Qt, work = take_matrix(work, (d + STRIP - 1) // STRIP * d, STRIP)
    vectors, work = take_matrix(work, 7 * k, width)
    fill(flat(vectors), 0.0)
    x, target, shift, residual = vectors[:k], vectors[k : 2 * k], vectors[2 * k : 3 * k], vectors[3 * k : 4 * k]
    z, direction, image = vectors[4 * k : 5 * k], vectors[5 * k : 6 * k], vectors[6 * k :]
    for i in range(k):
        copy(L[i], x[i])
        copy(b[i], target[i])
        copy(ridge[i], shift[i])
    prepare(blocks, ridge, memory, Q, Qt, F, work)
    product, work = lay_out(tasks, blocks, ridge, work)
    r, p, q = flat(residual), flat(direction), flat(image)
    size = dot(flat(target), flat(target))
    copy(flat(x), p)
    energy = 0.0
    for iteration in range(60 + d * k // 8):
        memory[ITERATIONS] += 1.0
        multiply_product(product, d, direction, image, iteration & 1 == 0, work)
        for a in range(len(q)):
            q[a] += flat(shift)[a] * p[a]
        if iteration == 0:
            copy(flat(target), r)
            add_scaled(-1.0, q, r)
            if not dot(r, r) < size:  # the last basis is worse than none
                copy(flat(target), r)
                fill(flat(x), 0.0)
        else:
            curvature = dot(p, q)
            if not curvature > 0.0:
                return False
            add_scaled(energy / curvature, p, flat(x))
            add_scaled(-energy / curvature, q, r)
        precondition(Q, Qt, F, d, residual, z, work)
        earlier, energy = energy, dot(r, flat(z))
        if dot(r, r) <= TOLERANCE**2 * size < 1e280 and energy <= 50.0 * TOLERANCE**2 * dot(flat(x), flat(target)):
            for i in range(k):
                copy(x[i, :d], L[i])
            return True
        keep = energy / earlier if iteration else 0.0
        for a in range(len(p)):
            p[a] = flat(z)[a] + keep * p[a] if iteration else flat(z)[a]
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
