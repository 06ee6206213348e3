"""Reading one grouping's table: its part in scores, and the tasks' homes.

A table has a row for each level, in the user's units: its rows and their weight, and for each linear model its effect
and the precision that rows gave that, the room. A stored row has its level's slot, or -1. `level_rows` tells of homes.
"""

from ..._jit.kernel import IntegersIn, Matrix, MatrixIn, Vector, inline_kernel, kernel
from .read import RowScores

ROWS, WEIGHT, EFFECT, ROOM = range(4)  # the last two repeat for each linear model


@inline_kernel
def _cell(table: MatrixIn, level: int, column: int) -> float:
    return table[level, column] if level >= 0 else 0.0


@kernel
def add_offsets(
    rows: MatrixIn, starts: IntegersIn, at: int, table: MatrixIn, h: int, variance: float, scores: Vector, spent: Vector
) -> None:
    """Add the effects to the rows' scores, and to each task its share of the levels' degrees of freedom."""
    for t in range(len(spent)):
        for r in range(starts[t], starts[t + 1]):
            level, weight = int(rows[r, at]), rows[r, rows.shape[1] - 1]
            if level >= 0:
                informed = variance * table[level, ROOM + 2 * h]
                scores[r] += table[level, EFFECT + 2 * h]
                spent[t] += informed * weight / ((1.0 + informed) * max(table[level, WEIGHT], weight))


@kernel
def add_home_effects(table: MatrixIn, homes: MatrixIn, g: int, h: int, out: Vector) -> None:
    for t in range(len(out)):
        out[t] += _cell(table, int(homes[t, g]) - 1, EFFECT + 2 * h)


@kernel
def add_levels(
    table: MatrixIn,
    levels: MatrixIn,
    tasks: IntegersIn,
    homes: MatrixIn,
    which: tuple[int, int],
    variance: float,
    unit: float,
    out: RowScores,
) -> None:
    """To predictions in this unit. `which` is the grouping and the linear model.

    `levels` has a column for each grouping. `tasks` has one slot a row, or one for all.
    """
    g, h = which
    for r in range(len(levels)):
        task, level, follows = tasks[min(r, len(tasks) - 1)], int(levels[r, g]), out.follows[r]
        home = int(_cell(homes, task, g)) - 1
        risen = _cell(table, home, EFFECT + 2 * h) - (0.0 if g else _cell(homes, task, levels.shape[1] + h))
        out.means[r] += (_cell(table, level, EFFECT + 2 * h) - (1.0 - follows) * risen) / unit
        if len(out.variances):
            doubt = 1.0 / (_cell(table, level, ROOM + 2 * h) + 1.0 / variance)
            if home >= 0 and home == level:
                doubt *= follows * follows
            elif home >= 0:
                doubt += (1.0 - follows) * (1.0 - follows) / (table[home, ROOM + 2 * h] + 1.0 / variance)
            out.variances[r] += doubt / (unit * unit)


@kernel
def home_of(rows: MatrixIn, at: int, before: float) -> float:
    """Of a task with these rows, whose other rows have the home `before`; that is zero if there are none."""
    home = before
    for r in range(len(rows)):
        if rows[r, at] < 0.0 or (home != 0.0 and home != rows[r, at] + 1.0):
            return -1.0
        home = rows[r, at] + 1.0
    return home


@kernel
def renew_homes(rows: MatrixIn, starts: IntegersIn, at: int, count: int, has_all_rows: bool, homes: Matrix) -> None:
    for t in range(len(homes)):
        own = rows[starts[t] : starts[t + 1]]
        for g in range(count if len(own) else 0):
            homes[t, g] = home_of(own, at + g, 0.0 if has_all_rows else homes[t, g])
