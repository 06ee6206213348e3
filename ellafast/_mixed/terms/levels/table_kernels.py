"""Reading the table of levels: its part in scores, and the tasks' homes, of which its term tells.

A level's row is its key: its slot times the number of groupings, plus its grouping's position. A stored row has each
of its levels' slots or -1, which makes a negative key. The table holds, in the units of the user's scores, a level's
rows and their weight, and for each linear model its effects and the precision that rows gave those, the room.

A level has `width` effects: a constant, and then its slopes. Matrices over them lie flat, as do the `precisions` of
the groupings' priors.
"""

from ...._jit.kernel import IntegersIn, Matrix, MatrixIn, Vector, VectorIn, inline_kernel, kernel
from ...._jit.workspace import take, take_matrix
from ...tasks.kernels.read import RowScores

ROWS, WEIGHT, EFFECTS = range(3)
FEATURE, CENTRE, SCALE = range(3)  # the rows of a `frame`, which has a column for each slope


@inline_kernel
def effects_at(h: int, width: int) -> int:
    """The room follows them."""
    return EFFECTS + h * width * (width + 1)


@inline_kernel
def _cell(table: MatrixIn, row: int, column: int) -> float:
    return table[row, column] if row >= 0 else 0.0


@inline_kernel
def loading(rows: MatrixIn, r: int, frame: MatrixIn, q: int) -> float:
    return (rows[r, int(frame[FEATURE, q - 1])] - frame[CENTRE, q - 1]) * frame[SCALE, q - 1] if q else 1.0


@kernel
def invert_block(M: Vector, width: int) -> None:
    """In place. It is positive definite, and its diagonal may span any range."""
    for a in range(width):
        over, M[a * width + a] = 1.0 / M[a * width + a], 1.0
        for c in range(width):
            M[a * width + c] *= over
        for b in range(width):
            if b != a:
                factor, M[b * width + a] = M[b * width + a], 0.0
                for c in range(width):
                    M[b * width + c] -= factor * M[a * width + c]


@kernel
def _find_doubt(table: MatrixIn, key: int, room_at: int, precision: VectorIn, width: int, out: Vector) -> None:
    """The covariance of a level's effects."""
    for i in range(len(precision)):
        out[i] = _cell(table, key, room_at + i) + precision[i]
    invert_block(out, width)


@kernel
def _freedom_of(table: MatrixIn, key: int, room_at: int, precision: VectorIn, width: int, doubt: Vector) -> float:
    _find_doubt(table, key, room_at, precision, width, doubt)
    freedom = 0.0
    for i in range(len(precision)):
        freedom += doubt[i] * table[key, room_at + i]
    return freedom


@kernel
def add_offsets(
    rows: MatrixIn,
    starts: IntegersIn,
    at: int,
    table: MatrixIn,
    h: int,
    precisions: MatrixIn,
    frame: MatrixIn,
    out: Vector,
    used: Vector,
    work: Vector,
) -> None:
    """Add the effects to the rows' scores, and to each task the degrees of freedom that it has `used` of them."""
    count, width = len(precisions), frame.shape[1] + 1
    first = effects_at(h, width)
    for t in range(len(used)):
        for r in range(starts[t], starts[t + 1]):
            for g in range(count):
                key, weight = int(rows[r, at + g]) * count + g, rows[r, rows.shape[1] - 1]
                if key < 0:
                    continue
                out[r] += table[key, first]
                if width == 1:
                    freedom = table[key, first + 1] / (table[key, first + 1] + precisions[g, 0])
                else:
                    freedom = _freedom_of(table, key, first + width, precisions[g], width, work)
                    for q in range(1, width):
                        out[r] += table[key, first + q] * loading(rows, r, frame, q)
                used[t] += freedom * weight / max(table[key, WEIGHT], weight)


@kernel
def add_home_effects(table: MatrixIn, homes: MatrixIn, count: int, h: int, out: Matrix) -> None:
    width = out.shape[1]
    for t in range(len(out)):
        for g in range(count):
            for q in range(width):
                out[t, q] += _cell(table, (int(homes[t, g]) - 1) * count + g, effects_at(h, width) + q)


@kernel
def _variance_along(table: MatrixIn, key: int, room_at: int, precision: VectorIn, v: VectorIn, doubt: Vector) -> float:
    """Of v times a level's effects."""
    _find_doubt(table, key, room_at, precision, len(v), doubt)
    variance = 0.0
    for a in range(len(v)):
        for b in range(len(v)):
            variance += v[a] * doubt[a * len(v) + b] * v[b]
    return max(variance, 0.0)


@kernel
def add_levels(
    table: MatrixIn,
    slots: MatrixIn,
    tasks: IntegersIn,
    homes: MatrixIn,
    h: int,
    precisions: MatrixIn,
    unit: float,
    out: RowScores,
) -> None:
    """To predictions in this unit, where there are no slopes.

    `slots` has a column for each grouping; `tasks` has one a row, or one for all.
    """
    count, at = len(precisions), effects_at(h, 1)
    for r in range(len(slots)):
        task, follows = tasks[min(r, len(tasks) - 1)], out.follows[r]
        for g in range(count):
            key, home = int(slots[r, g]) * count + g, (int(_cell(homes, task, g)) - 1) * count + g
            risen = _cell(table, home, at) - (0.0 if g else _cell(homes, task, count + h))
            out.means[r] += (_cell(table, key, at) - (1.0 - follows) * risen) / unit
            if len(out.variances):
                doubt = 1.0 / (_cell(table, key, at + 1) + precisions[g, 0])
                if home >= 0 and home == key:
                    doubt *= follows * follows
                elif home >= 0:
                    doubt += (1.0 - follows) * (1.0 - follows) / (table[home, at + 1] + precisions[g, 0])
                out.variances[r] += doubt / (unit * unit)


@kernel
def add_sloped_levels(
    table: MatrixIn,
    rows: tuple[MatrixIn, MatrixIn, MatrixIn],
    tasks: IntegersIn,
    homes: MatrixIn,
    h: int,
    prior: tuple[MatrixIn, MatrixIn],
    unit: float,
    out: RowScores,
    work: Vector,
) -> None:
    """`add_levels`, with slopes.

    `rows` has their features and slots, and for each effect what their task would absorb of a rise in it; or nothing,
    for all of it. `prior` has the precisions and the frame.
    """
    (X, slots, absorbs), (precisions, frame) = rows, prior
    count, width = len(precisions), frame.shape[1] + 1
    vectors, work = take_matrix(work, 3, width)
    doubt, work = take(work, width * width)
    at, loadings, absorbed, left = effects_at(h, width), vectors[0], vectors[1], vectors[2]
    for r in range(len(slots)):
        task, mean, variance = tasks[min(r, len(tasks) - 1)], 0.0, 0.0
        for q in range(width):
            loadings[q] = loading(X, r, frame, q)
            absorbed[q] = absorbs[r, q] if len(absorbs) else loadings[q]
            left[q] = loadings[q] - absorbed[q]
            mean += absorbed[q] * _cell(homes, task, count + h * width + q)
        for g in range(count):
            key, home = int(slots[r, g]) * count + g, (int(_cell(homes, task, g)) - 1) * count + g
            for q in range(width):
                mean += _cell(table, key, at + q) * loadings[q] - _cell(table, home, at + q) * absorbed[q]
            if len(out.variances):
                along = left if home >= 0 and home == key else loadings
                variance += _variance_along(table, key, at + width, precisions[g], along, doubt)
                if home >= 0 and home != key:
                    variance += _variance_along(table, home, at + width, precisions[g], absorbed, doubt)
        out.means[r] += mean / unit
        if len(out.variances):
            out.variances[r] += variance / (unit * unit)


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
