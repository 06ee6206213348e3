"""The basis by preconditioned conjugate gradients, started from the last one: d²k² an iteration."""

import math

from .._jit.interrupt import CHECK_EVERY, check_interrupt
from .._jit.kernel import Matrix, MatrixIn, Vector, VectorIn, kernel
from .._jit.simd import LANES, load, splat, store, total
from .._jit.workspace import flat, take_matrix
from .block_product import MOST_SINGLE, OwnTasks, lay_out, multiply_product, product_size
from .cholesky import solve_cholesky
from .dense import add_scaled, copy, fill, padded
from .intercepts import solve_intercepts
from .preconditioner import DUE, ITERATIONS, RESTING, precondition, prepare

TOLERANCE = 7e-9
# Single precision is relied on to take the residual's square down by the first of these, and once it has been seen to
# do so within the second, by the third. Where it falls short of the last, it is of no use.
_FIRST_REACH, _FAITHFUL, _LATER_REACH, _LEAST_REACH = 1e-11, 1.2, 1e-7, 1e-3
_EXACT_SOLVES = 12.0  # that do without single precision after it has fallen short
CG_FROM = 150  # unknowns, from which CG is usually quicker than Cholesky; see `python -m bench solvers`


def work_size(d: int, k: int) -> int:
    return product_size(d, k) + (3 * k * k + 20 * k + 6 * d + 64) * (d + 16) + 5 * (k + 8) ** 2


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
def _add_ridge(shift: VectorIn, p: VectorIn, q: Vector) -> float:
    """Complete the image q of p, and return p·q."""
    one = other = splat(0.0)  # they take turns, so that no sum waits for the one before
    for a in range(0, len(q), LANES):
        image = load(q, a) + load(shift, a) * load(p, a)
        store(q, a, image)
        one, other = other, one + image * load(p, a)
    return total(one + other)


@kernel
def _move(length: float, p: VectorIn, q: VectorIn, x: Vector, r: Vector, target: VectorIn) -> tuple[float, float]:
    """Along p, whose image is q. Returns r·r and x·target."""
    square = whole = splat(0.0)
    for a in range(0, len(x), LANES):
        moved, left = load(x, a) + length * load(p, a), load(r, a) - length * load(q, a)
        store(x, a, moved)
        store(r, a, left)
        square, whole = square + left * left, whole + moved * load(target, a)
    return total(square), total(whole)


@kernel
def iterate(
    tasks: OwnTasks, blocks: MatrixIn, b: MatrixIn, ridge: MatrixIn, L: Matrix, memory: Vector, work: Vector
) -> bool:
    """Improve L until the residual is small. False, with L as it was, if that takes too long.

    The residual must be small both plainly and through the preconditioner: plainly, it overlooks features of small
    scale. Steps read A in single precision, so the residual is taken afresh, exactly, before their rounding can tell.
    """
    k, d = b.shape
    vectors, work = take_matrix(work, 7 * k, padded(d))
    fill(flat(vectors), 0.0)
    solution, targets, shifts, residual = (
        vectors[:k],
        vectors[k : 2 * k],
        vectors[2 * k : 3 * k],
        vectors[3 * k : 4 * k],
    )
    guess, direction, image = vectors[4 * k : 5 * k], vectors[5 * k : 6 * k], vectors[6 * k :]
    for i in range(k):
        copy(L[i], solution[i])
        copy(b[i], targets[i])
        copy(ridge[i], shifts[i])
    preconditioner, work = prepare(blocks, ridge, memory, work)
    size = _inner(flat(targets), flat(targets))
    stacks = memory[RESTING] >= 0.0 and MOST_SINGLE**-2 < size < MOST_SINGLE**2
    memory[RESTING] = min(memory[RESTING] + 1.0, 0.0)
    product, work = lay_out(tasks, blocks, ridge, stacks, work)
    x, target, shift = flat(solution), flat(targets), flat(shifts)
    r, z, p, q = flat(residual), flat(guess), flat(direction), flat(image)
    is_rough, checks, is_vouched = len(product.stack) > 0, True, False
    # The energy is r·z. Rounding is in proportion to the `checked` one, and the direction was made for the `stepped`.
    energy, checked, stepped, reach = 0.0, math.inf, math.inf, _FIRST_REACH
    for iteration in range(60 + d * k // 8):
        memory[ITERATIONS] += 1.0
        roughly = is_rough and not (checks and iteration)
        multiply_product(product, d, solution if checks else direction, image, iteration & 1 == 0, roughly, work)
        curvature = _add_ridge(shift, x if checks else p, q)
        if checks:
            copy(target, r)
            add_scaled(-1.0, q, r)
            if not (iteration or _inner(r, r) < size):  # the last basis is worse than none
                copy(target, r)
                fill(x, 0.0)
            solve_intercepts(preconditioner.intercepts, d, residual, solution, work)
            square, whole = _inner(r, r), _inner(x, target)
        elif 0.0 < curvature < math.inf:
            (square, whole), stepped = _move(energy / curvature, p, q, x, r, target), energy
        elif is_rough:
            fill(p, 0.0)
            is_rough, checks = False, True
            continue
        else:
            return False
        precondition(preconditioner, d, residual, guess, work)
        foreseen, energy = energy, _inner(r, z)
        is_small = square <= TOLERANCE**2 * size < 1e280 and energy <= 50.0 * TOLERANCE**2 * whole
        if checks and iteration:
            is_vouched = energy < _FAITHFUL * foreseen
            if is_vouched:
                reach = max(reach, _LATER_REACH)
            else:
                reach, stepped = max(reach, 100.0 * energy / checked), math.inf
                is_rough &= energy < _LEAST_REACH * checked
                if energy > _LATER_REACH * checked:
                    memory[RESTING] = -_EXACT_SOLVES
        if checks:
            checked = energy if iteration else max(energy, whole)
        checks = roughly and (energy < reach * checked or (is_small and not is_vouched))
        if checks:
            continue
        if is_small:
            for i in range(k):
                copy(solution[i, :d], L[i])
            return True
        for a in range(0, len(p), LANES):
            store(p, a, load(z, a) + energy / stepped * load(p, a))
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
        cost = (memory[ITERATIONS] - before) / (b.size / 6.0)  # in factorisations
        if b.size >= CG_FROM and cost > 1.0:
            memory[RESTING] = min(16.0 * (cost - 1.0), 32.0)
        if converged:
            return True
        memory[DUE] = 0.0
    return solve_cholesky(blocks, b, ridge, L, memory, work)


@kernel
def solve_cg(blocks: MatrixIn, b: MatrixIn, ridge: MatrixIn, L: Matrix, memory: Vector, work: Vector) -> bool:
    return solve_cg_on_tasks((blocks[:0], blocks[:0]), blocks, b, ridge, L, memory, work)
