"""The level effects: their normal equations with m, with every task integrated out.

`codes` has a column for each grouping: the level's position among those here, or -1 for none. A level's effects lie
side by side in a vector, and `places` has the position of each one's loading among the standardised features.
"""

from typing import NamedTuple

from ...._jit.interrupt import CHECK_EVERY, check_interrupt
from ...._jit.kernel import (
    IntegerMatrix,
    Integers,
    IntegersIn,
    Matrix,
    MatrixIn,
    Vector,
    VectorIn,
    inline_kernel,
    kernel,
)
from ...._jit.workspace import cut_matrix, flat, take, take_integers, take_matrix
from ...._linalg.dense import BLOCK, add_scaled, dot, fill, multiply_vector
from ...._linalg.standardised import add_weighted_rows, score_rows
from ...layout import THETA, Scaling, TaskData, features_of
from ...tasks.kernels.rows import Linearised, standardise
from .table_kernels import ROWS, WEIGHT, effects_at, home_of, invert_block

TOLERANCE, MOST_ITERATIONS = 0.03, 12  # of conjugate gradients in a Newton step
FAR = 2.0  # standard deviations: the move of a score by a slope is judged at a row so far out
_ROUNDING = 1e-13  # of a cell's curvature

# The rows of a search by conjugate gradients. Each is a change of m and then of the levels.
SOLUTION, RESIDUAL, DIRECTION, IMAGE, GUESS = range(SEARCH := 5)


class LevelTotals(NamedTuple):
    """Sums over rows, with a row for each level but in the last."""

    gradient: Matrix
    room: Matrix  # the loss's curvature that is left when the tasks have followed
    sway: Matrix  # for each loading, over its tasks, the outer square of the change in their pull on that; or empty
    weight: Vector
    mean_gradient: Vector


@kernel
def _add_cell(V: MatrixIn, covariance: MatrixIn, places: IntegersIn, room: Vector, work: Vector) -> None:
    """V is the curvature between a level's effects and a task's θ. What rounding has made negative is left out."""
    width = len(V)
    pull, work = take(work, len(covariance))
    left, work = take_matrix(work, width, width)
    for a in range(width):
        multiply_vector(covariance, V[a], pull)
        for b in range(a + 1):
            left[a, b] = left[b, a] = V[a, places[b]] - dot(V[b], pull)
    for a in range(width):
        if left[a, a] > _ROUNDING * V[a, places[a]]:
            for b in range(a, width):
                share = left[a, b] / left[a, a]
                for c in range(a, width):
                    room[b * width + c] += share * left[a, c]
                    left[b, c] -= share * left[a, c] if b > a else 0.0


@kernel
def _add_sway(V: MatrixIn, follows: MatrixIn, sway: Vector, work: Vector) -> None:
    width = len(V)
    change, work = take(work, width)
    for q in range(width):
        multiply_vector(V, follows[q], change)
        for a in range(width):
            for b in range(width):
                sway[(q * width + a) * width + b] += change[a] * change[b]


@kernel
def sum_levels(
    loss: Linearised,
    codes: IntegerMatrix,
    places: IntegersIn,
    scaling: Scaling,
    out: LevelTotals,
    marks: Integers,
    cells: Matrix,
    work: Vector,
) -> None:
    """A cell is the rows of one task in one level. `marks` is a zero for each level; `cells` has room for a task's.

    For the sway, the loss has a task's `follows` for each loading.
    """
    d, width = len(scaling.centre), len(places)
    z, work = take(work, d)
    pull, work = take(work, d)
    for t in range(len(loss.thetas)):
        found, first, last = 0, loss.starts[t], loss.starts[t + 1]
        add_weighted_rows(loss.slopes[first:last], loss.rows[first:], features_of(scaling), out.mean_gradient)
        for r in range(first, last):
            standardise(loss.rows, r, scaling, z)
            for g in range(codes.shape[1]):
                level = codes[r, g]
                if level < 0:
                    continue
                if not marks[level]:
                    fill(cells[found], 0.0)
                    cells[found, width * d], marks[level] = level, found + 1
                    found += 1
                for q in range(width):
                    add_scaled(loss.curvatures[r] * z[places[q]], z, cells[marks[level] - 1, q * d :])
                    out.gradient[level, q] += loss.slopes[r] * z[places[q]]
                out.weight[level] += loss.rows[r, loss.rows.shape[1] - 1]
        covariance = cut_matrix(loss.covariances[t], d, d)[0]
        for cell in range(found):
            V, level = cut_matrix(cells[cell], width, d)[0], int(cells[cell, width * d])
            marks[level] = 0
            if width > 1:
                _add_cell(V, covariance, places, out.room[level], work)
                if len(out.sway):
                    _add_sway(V, cut_matrix(loss.follows[t], width, d)[0], out.sway[level], work)
            else:
                multiply_vector(covariance, V[0], pull)
                out.room[level, 0] += max(V[0, d - 1] - dot(V[0], pull), 0.0)
                if len(out.sway):
                    out.sway[level, 0] += dot(V[0], loss.follows[t]) ** 2


@inline_kernel
def _loading(rows: MatrixIn, r: int, scaling: Scaling, a: int) -> float:
    return (rows[r, a] - scaling.centre[a]) * scaling.scale[a]


@kernel
def _find_pulls(
    loss: Linearised,
    span: tuple[int, int],
    levels: tuple[IntegerMatrix, IntegersIn, VectorIn],
    scaling: Scaling,
    move: VectorIn,
    out: Vector,
) -> None:
    """How these rows' slopes rise if θ moves, and the levels do. Those are the codes, the places and the moves."""
    (first, last), (codes, places, effects) = span, levels
    score_rows(loss.rows[first:last], features_of(scaling), move, out)
    for r in range(first, last):
        rise = out[r - first]
        for g in range(codes.shape[1]):
            if codes[r, g] >= 0:
                at = codes[r, g] * len(places)
                rise += effects[at]
                for q in range(1, len(places)):
                    rise += effects[at + q] * _loading(loss.rows, r, scaling, places[q])
        out[r - first] = loss.curvatures[r] * rise


@kernel
def multiply_levels(
    loss: Linearised,
    codes: IntegerMatrix,
    places: IntegersIn,
    scaling: Scaling,
    vector: VectorIn,
    image: Vector,
    moves: Matrix,
    work: Vector,
) -> None:
    """Add the product with `vector`, which is a change of m and then of the levels. Sets each task's change of θ."""
    d, features = len(scaling.centre), features_of(scaling)
    pulls, work = take(work, BLOCK)
    pull, work = take(work, d)
    levels = codes, places, vector[d:]
    for t in range(len(moves)):
        fill(pull, 0.0)
        for first in range(loss.starts[t], loss.starts[t + 1], BLOCK):
            last = min(first + BLOCK, loss.starts[t + 1])
            _find_pulls(loss, (first, last), levels, scaling, vector[:d], pulls)
            add_weighted_rows(pulls[: last - first], loss.rows[first:], features, pull)
        move = moves[t]
        multiply_vector(cut_matrix(loss.covariances[t], d, d)[0], pull, move)
        for a in range(d):
            move[a] = vector[a] - move[a]
        for first in range(loss.starts[t], loss.starts[t + 1], BLOCK):
            last = min(first + BLOCK, loss.starts[t + 1])
            _find_pulls(loss, (first, last), levels, scaling, move, pulls)
            add_weighted_rows(pulls[: last - first], loss.rows[first:], features, image[:d])
            for r in range(first, last):
                for g in range(codes.shape[1]):
                    if codes[r, g] >= 0:
                        at = d + codes[r, g] * len(places)
                        image[at] += pulls[r - first]
                        for q in range(1, len(places)):
                            image[at + q] += pulls[r - first] * _loading(loss.rows, r, scaling, places[q])


@kernel
def _multiply_blocks(blocks: VectorIn, width: int, x: VectorIn, out: Vector) -> None:
    if width == 1:
        for i in range(len(out)):
            out[i] = blocks[i] * x[i]
        return
    for first in range(0, len(out), width):
        for i in range(first, first + width):
            out[i] = 0.0
            for b in range(width):
                out[i] += blocks[i * width + b] * x[first + b]


@kernel
def advance_search(
    search: Matrix,
    energies: Vector,
    on_mean: tuple[MatrixIn, VectorIn],
    on_levels: tuple[VectorIn, VectorIn, int],
    tolerance: float,
) -> bool:
    """One step of conjugate gradients. Until it returns True, add the product with DIRECTION to IMAGE and call again.

    All starts at zero but the RESIDUAL. `energies` are the residual's latest and first. For m there are a
    preconditioner, which is empty if m is to stay, and a ridge. The levels have a block of each, of the given width.
    """
    residual, direction, image, guess = search[RESIDUAL], search[DIRECTION], search[IMAGE], search[GUESS]
    (mean_doubt, mean_ridge), (doubts, ridges, width) = on_mean, on_levels
    d, earlier, bend = len(mean_ridge), energies[0], dot(direction, image)
    if bend > 0.0:
        add_scaled(earlier / bend, direction, search[SOLUTION])
        add_scaled(-earlier / bend, image, residual)
    for a in range(len(mean_doubt)):
        guess[a] = dot(mean_doubt[a], residual)
    _multiply_blocks(doubts, width, residual[d:], guess[d:])
    energy = dot(residual, guess)
    energies[0], energies[1], kept = energy, energies[1] or energy, energy / earlier if earlier > 0.0 else 0.0
    for i in range(len(guess)):
        direction[i] = guess[i] + kept * direction[i]
    for a in range(d):
        image[a] = mean_ridge[a] * direction[a]
    _multiply_blocks(ridges, width, direction[d:], image[d:])
    return energy <= tolerance * tolerance * energies[1]


@kernel
def shorten(steps: Matrix, reach: float) -> float:
    """So that none of the levels' steps moves a score by more. Returns the longest move that one would have made."""
    longest = 0.0
    for i in range(len(steps)):
        move = 0.0
        for q in range(steps.shape[1]):
            move += abs(steps[i, q]) * (FAR if q else 1.0)
        longest = max(longest, move)
        for q in range(steps.shape[1] if move > reach else 0):
            steps[i, q] = steps[i, q] / move * reach
    return longest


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


def work_size(d: int, tasks: int, levels: int, width: int) -> int:
    return (tasks + width * levels + 16) * (d + 1) + (levels + 1) * (3 * width + 9) * width + BLOCK + 256


@kernel
def step_levels(
    loss: Linearised,
    scaling: Scaling,
    levels: Touched,
    table: Matrix,
    h: int,
    prior: tuple[MatrixIn, IntegersIn],
    reach: float,
    states: Matrix,
    work: Vector,
) -> float:
    """A stream's Newton step, with m fixed. The tasks' `states` follow. Returns the longest move.

    `prior` has the groupings' precisions, and the places.
    """
    (precisions, places), d, count, unit = prior, len(scaling.centre), len(levels.keys), scaling.unit
    width, at = len(places), effects_at(h, len(places))
    search, work = take_matrix(work, SEARCH, d + count * width)
    gradient, work = take_matrix(work, count, width)
    doubts, work = take_matrix(work, count, width * width)
    ridges, work = take_matrix(work, count, width * width)
    weight, work = take(work, count)
    on_mean, work = take_matrix(work, 2, d)
    marks, work = take_integers(work, count)
    cells, work = take_matrix(work, count, width * d + 1)
    moves, work = take_matrix(work, len(states), d)
    energies, work = take(work, 2)
    for part in (flat(search), flat(gradient), flat(doubts), weight, flat(on_mean), energies):
        fill(part, 0.0)
    for i in range(count):
        marks[i] = 0
    totals, step = LevelTotals(gradient, doubts, doubts[:0], weight, on_mean[0]), search[SOLUTION]
    sum_levels(loss, levels.codes, places, scaling, totals, marks, cells, work)
    for i in range(count):
        earlier, now, precision = levels.earlier[i], table[levels.keys[i]], precisions[levels.keys[i] % len(precisions)]
        had = earlier[at + width] * unit * unit
        share = max(1.0 - levels.faded * totals.room[i, 0] / had, 0.0) if had > 0.0 else 0.0
        now[WEIGHT] = max(earlier[WEIGHT] - levels.faded * weight[i], 0.0) + weight[i]
        for a in range(width):
            residual = -gradient[i, a]
            for b in range(width):
                j = a * width + b
                kept = share * earlier[at + width + j] * unit * unit
                ridges[i, j] = kept + unit * unit * precision[j]
                residual -= ridges[i, j] * (now[at + b] - earlier[at + b]) / unit
                now[at + width + j] = (kept + totals.room[i, j]) / (unit * unit)
                doubts[i, j] += ridges[i, j]  # in the room's place
            search[RESIDUAL, d + i * width + a] = residual
        invert_block(doubts[i], width)
    for done in range(MOST_ITERATIONS + 1):
        is_solved = advance_search(
            search, energies, (moves[:0], on_mean[1]), (flat(doubts), flat(ridges), width), TOLERANCE
        )
        if is_solved or done == MOST_ITERATIONS:
            break
        multiply_levels(loss, levels.codes, places, scaling, search[DIRECTION], search[IMAGE], moves, work)
        if 100 * d * len(loss.rows) > CHECK_EVERY:
            check_interrupt()
    steps = cut_matrix(step[d:], count, width)[0]
    longest = shorten(steps, reach)
    for i in range(count):
        for q in range(width):
            table[levels.keys[i], at + q] += unit * steps[i, q]
    multiply_levels(loss, levels.codes, places, scaling, step, search[IMAGE], moves, work)
    for t in range(len(states)):
        add_scaled(1.0, moves[t], states[t, THETA:])
    return longest
