"""A streaming step on the levels of a call's new rows. Keys are those of `level_system`."""

import math
from typing import NamedTuple

from ..._jit.interrupt import CHECK_EVERY, check_interrupt
from ..._jit.kernel import IntegerMatrix, Integers, IntegersIn, Matrix, MatrixIn, Vector, VectorIn, kernel
from ..._jit.workspace import flat, take, take_integers, take_matrix
from ..._linalg.dense import add_scaled, dot, fill, largest
from .layout import THETA, Scaling, TaskData
from .level_tables import EFFECT, ROOM, ROWS, WEIGHT, home_of
from .levels import LONGEST_STEP, MOST_ITERATIONS, TOLERANCE, LevelTotals, multiply_levels, sum_levels
from .rows import Linearised


class Touched(NamedTuple):
    """The levels that new rows count toward."""

    codes: IntegerMatrix  # for each row and grouping, a position among them, or -1
    keys: Integers
    earlier: Matrix  # their rows in the tables, before the call
    now: Matrix
    faded: float  # the weight that decay took, over the weight that came


@kernel
def count_new_rows(
    data: TaskData,
    at: int,
    g: int,
    homes: MatrixIn,
    news: tuple[IntegersIn, IntegersIn],
    table: Matrix,
    keys: IntegerMatrix,
) -> None:
    """Tally one grouping's new rows, and set their keys. `news` is each task's new rows, and whether it has a say.

    Other rows get -1, as do more rows at home, which tell of the task and not of the level.
    """
    for t in range(len(homes)):
        first, last = data.starts[t], data.starts[t + 1]
        is_home = homes[t, g] > 0.0 and home_of(data.rows[first:last], at + g, homes[t, g]) > 0.0
        for r in range(first, last):
            level, keys[r, g] = int(data.rows[r, at + g]), -1
            if level >= 0 and r >= last - news[0][t]:
                table[level, ROWS] += 1.0
                if news[1][t] and not is_home:
                    keys[r, g] = level * keys.shape[1] + g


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


@kernel
def exchange_levels(levels: Touched, g: int, table: Matrix, writes: bool) -> None:
    """Read one grouping's levels from its table, or write them back."""
    count = levels.codes.shape[1]
    for i in range(len(levels.keys)):
        for a in range(table.shape[1] if levels.keys[i] % count == g else 0):
            if writes:
                table[levels.keys[i] // count, a] = levels.now[i, a]
            else:
                levels.earlier[i, a] = levels.now[i, a] = table[levels.keys[i] // count, a]


@kernel
def _weigh(rows: MatrixIn, levels: Touched, work: Vector) -> None:
    weights, work = take(work, len(levels.keys))
    fill(weights, 0.0)
    for r in range(len(rows)):
        for code in levels.codes[r]:
            if code >= 0:
                weights[code] += rows[r, rows.shape[1] - 1]
    for i in range(len(weights)):
        levels.now[i, WEIGHT] = max(levels.earlier[i, WEIGHT] - levels.faded * weights[i], 0.0) + weights[i]


def work_size(d: int, tasks: int, levels: int) -> int:
    return (tasks + levels + 8) * (d + 1) + 12 * levels + 256


@kernel
def step_levels(
    loss: Linearised,
    scaling: Scaling,
    levels: Touched,
    h: int,
    variances: VectorIn,
    is_quadratic: bool,
    states: Matrix,
    work: Vector,
) -> float:
    """One Newton step by conjugate gradients, with m fixed. The tasks' `states` follow. Returns the longest move."""
    d, count, unit = len(scaling.centre), len(levels.keys), scaling.unit
    _weigh(loss.rows, levels, work)
    parts, work = take_matrix(work, 7, count)
    gradient, room, sway, residual = parts[0], parts[1], parts[2], parts[3]
    ridge, guess, step = parts[4], parts[5], parts[6]
    direction, work = take(work, d + count)
    image, work = take(work, d + count)
    marks, work = take_integers(work, count)
    cells, work = take_matrix(work, count, d + 1)
    moves, work = take_matrix(work, len(states), d)
    fill(flat(parts), 0.0)
    fill(direction, 0.0)
    fill(image, 0.0)
    for i in range(count):
        marks[i] = 0
    sum_levels(loss, levels.codes, scaling, LevelTotals(gradient, room, sway, image[:d]), marks, cells, work)
    for i in range(count):
        kept = max(levels.earlier[i, ROOM + 2 * h] * unit * unit - levels.faded * room[i], 0.0)
        ridge[i] = kept + unit * unit / variances[levels.keys[i] % len(variances)]
        moved = (levels.now[i, EFFECT + 2 * h] - levels.earlier[i, EFFECT + 2 * h]) / unit
        residual[i] = -ridge[i] * moved - gradient[i]
        levels.now[i, ROOM + 2 * h] = (kept + room[i]) / (unit * unit)
    energy = first = 1.0
    for done in range(MOST_ITERATIONS):
        for i in range(count):
            guess[i] = residual[i] / (room[i] + ridge[i])
        earlier, energy = energy, dot(residual, guess)
        first = first if done else energy
        if energy <= TOLERANCE * TOLERANCE * first:
            break
        for i in range(count):
            direction[d + i] = guess[i] + energy / earlier * direction[d + i]
            image[d + i] = ridge[i] * direction[d + i]
        multiply_levels(loss, levels.codes, scaling, direction, image, moves, work)
        bend = dot(direction[d:], image[d:])
        add_scaled(energy / bend if bend > 0.0 else 0.0, direction[d:], step)
        add_scaled(-energy / bend if bend > 0.0 else 0.0, image[d:], residual)
        if 100 * d * len(loss.rows) > CHECK_EVERY:
            check_interrupt()
    reach = math.inf if is_quadratic else LONGEST_STEP
    for i in range(count):
        direction[d + i] = min(max(step[i], -reach), reach)
        levels.now[i, EFFECT + 2 * h] += unit * direction[d + i]
    multiply_levels(loss, levels.codes, scaling, direction, image, moves, work)
    for t in range(len(states)):
        add_scaled(1.0, moves[t], states[t, THETA:])
    return largest(step)
