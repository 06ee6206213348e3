"""The level effects: their normal equations with m, with every task integrated out.

`codes` has a column for each grouping: the level's position in the vectors here, or -1 for none.
"""

from typing import NamedTuple

from ...._jit.interrupt import CHECK_EVERY, check_interrupt
from ...._jit.kernel import IntegerMatrix, Integers, Matrix, MatrixIn, Vector, VectorIn, inline_kernel, kernel
from ...._jit.workspace import cut_matrix, flat, take, take_integers, take_matrix
from ...._linalg.dense import add_scaled, dot, fill, largest, multiply_vector
from ...layout import THETA, Prior, Scaling, TaskData
from ...tasks.kernels.posterior import find_posterior, follow_intercept, take_posterior
from ...tasks.kernels.rows import Linearised, standardise
from .table_kernels import EFFECT, ROOM, ROWS, WEIGHT, home_of

TOLERANCE, MOST_ITERATIONS = 0.03, 12  # of conjugate gradients in a Newton step

# The rows of a search by conjugate gradients. Each is a change of m and then of the levels.
SOLUTION, RESIDUAL, DIRECTION, IMAGE, GUESS = range(SEARCH := 5)


class LevelTotals(NamedTuple):
    """Sums over rows, one a level but for the last."""

    gradient: Vector
    room: Vector  # the loss's curvature that is left when the tasks have followed
    sway: Vector  # over its tasks, the squared change in their intercepts' pull
    weight: Vector
    mean_gradient: Vector


@kernel
def sum_levels(
    loss: Linearised,
    codes: IntegerMatrix,
    scaling: Scaling,
    out: LevelTotals,
    marks: Integers,
    cells: Matrix,
    work: Vector,
) -> None:
    """A cell is the rows of one task in one level. `marks` is a zero for each level; `cells` has room for a task's."""
    d = len(scaling.centre)
    z, work = take(work, d)
    pull, work = take(work, d)
    for t in range(len(loss.thetas)):
        found = 0
        for r in range(loss.starts[t], loss.starts[t + 1]):
            standardise(loss.rows, r, scaling, z)
            add_scaled(loss.slopes[r], z, out.mean_gradient)
            for g in range(codes.shape[1]):
                level = codes[r, g]
                if level < 0:
                    continue
                if not marks[level]:
                    fill(cells[found], 0.0)
                    cells[found, d], marks[level] = level, found + 1
                    found += 1
                add_scaled(loss.curvatures[r], z, cells[marks[level] - 1])
                out.gradient[level] += loss.slopes[r]
                out.weight[level] += loss.rows[r, loss.rows.shape[1] - 1]
        covariance = cut_matrix(loss.covariances[t], d, d)[0]
        for cell in range(found):
            V, level = cells[cell, :d], int(cells[cell, d])
            multiply_vector(covariance, V, pull)
            out.room[level] += max(V[d - 1] - dot(V, pull), 0.0)
            out.sway[level] += dot(V, loss.follows[t]) ** 2
            marks[level] = 0


@inline_kernel
def _sum_of(codes: IntegerMatrix, r: int, effects: VectorIn) -> float:
    summed = 0.0
    for g in range(codes.shape[1]):
        summed += effects[codes[r, g]] if codes[r, g] >= 0 else 0.0
    return summed


@kernel
def multiply_levels(
    loss: Linearised,
    codes: IntegerMatrix,
    scaling: Scaling,
    vector: VectorIn,
    image: Vector,
    moves: Matrix,
    work: Vector,
) -> None:
    """Add the product with `vector`, which is a change of m and then of the levels. Sets each task's change of θ."""
    d = len(scaling.centre)
    z, work = take(work, d)
    pull, work = take(work, d)
    for t in range(len(moves)):
        fill(pull, 0.0)
        for r in range(loss.starts[t], loss.starts[t + 1]):
            standardise(loss.rows, r, scaling, z)
            add_scaled(loss.curvatures[r] * (dot(z, vector) + _sum_of(codes, r, vector[d:])), z, pull)
        move = moves[t]
        multiply_vector(cut_matrix(loss.covariances[t], d, d)[0], pull, move)
        for a in range(d):
            move[a] = vector[a] - move[a]
        for r in range(loss.starts[t], loss.starts[t + 1]):
            standardise(loss.rows, r, scaling, z)
            left = loss.curvatures[r] * (dot(z, move) + _sum_of(codes, r, vector[d:]))
            add_scaled(left, z, image)
            for g in range(codes.shape[1]):
                if codes[r, g] >= 0:
                    image[d + codes[r, g]] += left


@kernel
def advance_search(
    search: Matrix, energies: Vector, on_mean: MatrixIn, diagonal: VectorIn, ridges: VectorIn, tolerance: float
) -> bool:
    """One step of conjugate gradients. Until it returns True, add the product with DIRECTION to IMAGE and call again.

    All starts at zero but the RESIDUAL. `energies` are the residual's latest and first. The preconditioner is the
    matrix `on_mean`, which is empty if m is to stay, and the inverse of the levels' `diagonal`.
    """
    residual, direction, image, guess = search[RESIDUAL], search[DIRECTION], search[IMAGE], search[GUESS]
    d, earlier, bend = len(guess) - len(diagonal), energies[0], dot(direction, image)
    if bend > 0.0:
        add_scaled(earlier / bend, direction, search[SOLUTION])
        add_scaled(-earlier / bend, image, residual)
    for a in range(len(on_mean)):
        guess[a] = dot(on_mean[a], residual)
    for i in range(len(diagonal)):
        guess[d + i] = residual[d + i] / diagonal[i]
    energy = dot(residual, guess)
    energies[0], energies[1], kept = energy, energies[1] or energy, energy / earlier if earlier > 0.0 else 0.0
    for i in range(len(guess)):
        direction[i] = guess[i] + kept * direction[i]
        image[i] = ridges[i] * direction[i]
    return energy <= tolerance * tolerance * energies[1]


@kernel
def follow_homes(summaries: Matrix, prior: Prior, risen: VectorIn, thetas: Matrix, work: Vector) -> None:
    """Move each θ as it would go if the offsets of all its task's rows had `risen`."""
    d = len(prior.psi)
    post, work = take_posterior(work, d, len(prior.basis) - 1)
    follow, work = take(work, d)
    for t in range(len(thetas)):
        if risen[t]:
            find_posterior(summaries[t], prior, post, True, work)
            follow_intercept(summaries[t], prior, post, follow, work)
            follow[d - 1] -= 1.0
            add_scaled(risen[t], follow, thetas[t])
        if t & 255 == 255:
            check_interrupt()


class Touched(NamedTuple):
    """The levels that new rows count toward."""

    codes: IntegerMatrix
    keys: Integers
    earlier: Matrix  # their rows of the table, before the step
    faded: float  # as in `News`


@kernel
def count_new_rows(
    data: TaskData, at: int, homes: MatrixIn, news: tuple[Integers, Integers, bool], table: Matrix, keys: IntegerMatrix
) -> None:
    """Tally the new rows, and set their keys. `news` is the first three fields of `News`.

    Other rows get -1, as do more rows at home, which tell of the task and not of the level.
    """
    count = keys.shape[1]
    for t in range(len(homes)):
        first, last = data.starts[t], data.starts[t + 1]
        for g in range(count):
            is_home = homes[t, g] > 0.0 and home_of(data.rows[first:last], at + g, homes[t, g]) > 0.0
            for r in range(first, last):
                key, is_new = int(data.rows[r, at + g]) * count + g, r >= last - news[0][t]
                keys[r, g] = key if key >= 0 and is_new and news[1][t] and not is_home else -1
                if key >= 0 and (is_new or news[2]):
                    table[key, ROWS] += 1.0


@kernel
def number_levels(rising: Integers, codes: IntegerMatrix) -> int:
    """Move the distinct keys of `rising` to its front, and count them. The keys in `codes` become positions."""
    count, each = 0, flat(codes)
    for key in rising:
        if key >= 0 and (count == 0 or key != rising[count - 1]):
            rising[count] = key
            count += 1
    for i in range(len(each)):
        low, high = 0, count if each[i] >= 0 else 0
        while low < high:
            middle = (low + high) // 2
            low, high = (middle + 1, high) if rising[middle] < each[i] else (low, middle)
        each[i] = low if each[i] >= 0 else -1
    return count


def work_size(d: int, tasks: int, levels: int) -> int:
    return (tasks + levels + 16) * (d + 1) + 12 * levels + 256


@kernel
def step_levels(
    loss: Linearised,
    scaling: Scaling,
    levels: Touched,
    table: Matrix,
    h: int,
    variances: VectorIn,
    reach: float,
    states: Matrix,
    work: Vector,
) -> float:
    """A stream's Newton step, with m fixed. The tasks' `states` follow. Returns the longest move."""
    d, count, unit = len(scaling.centre), len(levels.keys), scaling.unit
    parts, work = take_matrix(work, 5, d + count)
    search, work = take_matrix(work, SEARCH, d + count)
    marks, work = take_integers(work, count)
    cells, work = take_matrix(work, count, d + 1)
    moves, work = take_matrix(work, len(states), d)
    energies, work = take(work, 2)
    fill(flat(parts), 0.0)
    fill(flat(search), 0.0)
    fill(energies, 0.0)
    for i in range(count):
        marks[i] = 0
    totals, ridges = LevelTotals(parts[0, d:], parts[1, d:], parts[2, d:], parts[3, d:], parts[0, :d]), parts[4]
    sum_levels(loss, levels.codes, scaling, totals, marks, cells, work)
    diagonal, step = totals.room, search[SOLUTION]
    for i in range(count):
        earlier, now = levels.earlier[i], table[levels.keys[i]]
        kept = max(earlier[ROOM + 2 * h] * unit * unit - levels.faded * totals.room[i], 0.0)
        ridges[d + i] = kept + unit * unit / variances[levels.keys[i] % len(variances)]
        moved = (now[EFFECT + 2 * h] - earlier[EFFECT + 2 * h]) / unit
        search[RESIDUAL, d + i] = -ridges[d + i] * moved - totals.gradient[i]
        now[WEIGHT] = max(earlier[WEIGHT] - levels.faded * totals.weight[i], 0.0) + totals.weight[i]
        now[ROOM + 2 * h] = (kept + totals.room[i]) / (unit * unit)
        diagonal[i] += ridges[d + i]
    for done in range(MOST_ITERATIONS + 1):
        if advance_search(search, energies, moves[:0], diagonal, ridges, TOLERANCE) or done == MOST_ITERATIONS:
            break
        multiply_levels(loss, levels.codes, scaling, search[DIRECTION], search[IMAGE], moves, work)
        if 100 * d * len(loss.rows) > CHECK_EVERY:
            check_interrupt()
    longest = largest(step)
    for i in range(count):
        step[d + i] = min(max(step[d + i], -reach), reach)
        table[levels.keys[i], EFFECT + 2 * h] += unit * step[d + i]
    multiply_levels(loss, levels.codes, scaling, step, search[IMAGE], moves, work)
    for t in range(len(states)):
        add_scaled(1.0, moves[t], states[t, THETA:])
    return longest
