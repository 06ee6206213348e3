"""Reading the table of levels: its part in scores, and the tasks' homes, of which its term tells.

A level's row is its key: its slot times the number of groupings, plus its grouping's position. A stored row has each
of its levels' slots or -1, which makes a negative key. The table holds, in the user's units, a level's rows and their
weight, and for each linear model its effect and the precision that rows gave that, the room.
"""

from ...._jit.kernel import IntegersIn, Matrix, MatrixIn, Vector, VectorIn, inline_kernel, kernel
from ...tasks.kernels.read import RowScores

ROWS, WEIGHT, EFFECT, ROOM = range(4)  # the last two repeat for each linear model


@inline_kernel
def _cell(table: MatrixIn, row: int, column: int) -> float:
    return table[row, column] if row >= 0 else 0.0


@kernel
def add_offsets(
    rows: MatrixIn, starts: IntegersIn, at: int, table: MatrixIn, h: int, variances: VectorIn, out: Vector, used: Vector
) -> None:
    """Add the effects to the rows' scores, and to each task the degrees of freedom that it has `used` of them."""
    for t in range(len(used)):
        for r in range(starts[t], starts[t + 1]):
            for g in range(len(variances)):
                key, weight = int(rows[r, at + g]) * len(variances) + g, rows[r, rows.shape[1] - 1]
                if key >= 0:
                    informed = variances[g] * table[key, ROOM + 2 * h]
                    out[r] += table[key, EFFECT + 2 * h]
                    used[t] += informed * weight / ((1.0 + informed) * max(table[key, WEIGHT], weight))


@kernel
def add_home_effects(table: MatrixIn, homes: MatrixIn, count: int, h: int, out: Vector) -> None:
    for t in range(len(out)):
        for g in range(count):
            out[t] += _cell(table, (int(homes[t, g]) - 1) * count + g, EFFECT + 2 * h)


@kernel
def add_levels(
    table: MatrixIn,
    slots: MatrixIn,
    tasks: IntegersIn,
    homes: MatrixIn,
    h: int,
    variances: VectorIn,
    unit: float,
    out: RowScores,
) -> None:
    """To predictions in this unit. `slots` has a column for each grouping; `tasks` has one a row, or one for all."""
    count = len(variances)
    for r in range(len(slots)):
        task, follows = tasks[min(r, len(tasks) - 1)], out.follows[r]
        for g in range(count):
            key, home = int(slots[r, g]) * count + g, (int(_cell(homes, task, g)) - 1) * count + g
            risen = _cell(table, home, EFFECT + 2 * h) - (0.0 if g else _cell(homes, task, count + h))
            out.means[r] += (_cell(table, key, EFFECT + 2 * h) - (1.0 - follows) * risen) / unit
            if len(out.variances):
                doubt = 1.0 / (_cell(table, key, ROOM + 2 * h) + 1.0 / variances[g])
                if home >= 0 and home == key:
                    doubt *= follows * follows
                elif home >= 0:
                    doubt += (1.0 - follows) * (1.0 - follows) / (table[home, ROOM + 2 * h] + 1.0 / variances[g])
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
