"""A shared path as a stream keeps it: a filter at its latest step, and a log of its values before that.

Only the latest step still learns. Tasks have taken the earlier values off their rows, so those stay as they are.
"""

from typing import NamedTuple

from ....._input.clock_kernels import Dial, waves_at
from ....._jit.kernel import IntegersIn, Matrix, MatrixIn, Vector, VectorIn, inline_kernel, kernel
from ....._jit.workspace import take, take_matrix
from ....._linalg.dense import fill
from .state import GAP, START, STARTED, STEP, VALUE, Bank, gained_over, learn, lined, look, open_filter, set_gap

# A path's further numbers: its last entry in the log; and while rows teach it, its belief before them and their sums.
LATEST, PRIOR_MEAN, PRIOR_VARIANCE, TAUGHT, PULLED = range(3, 8)
# An entry of the log. SKIP leads so far back that any entry is found in logarithmic time. Entry 0 stands for none.
WHEN, WHAT, PREVIOUS, SKIP, DEPTH = range(ENTRY := 5)
# After the matrix of the path of all: the log's entries, and a step that one row has strayed to, if any has.
ENTRIES, HAS_STRAYED, STRAY = range(MARKS := 3)


class Tier(NamedTuple):
    bank: Bank
    table: Matrix  # a stored filter a row


class Shared(NamedTuple):
    dial: Dial
    everyone: Tier  # one path
    levels: Tier  # by key plus one. The first row is never started, and stands for any level that is not known.
    log: Matrix


@inline_kernel
def marks_of(shared: Shared) -> tuple[Vector]:
    return (open_filter(shared.everyone.table[0], len(shared.everyone.bank.rates), 1)[1],)


@inline_kernel
def pick(shared: Shared, levels: VectorIn, g: int) -> tuple[Bank, Vector, bool]:
    """For a row in these levels, the path of grouping g, or at -1 that of all. False if there is none to teach."""
    if g < 0:
        return shared.everyone.bank, shared.everyone.table[0], True
    place = int(levels[g]) * len(levels) + g + 1
    is_known = levels[g] >= 0.0 and place < len(shared.levels.table)
    return shared.levels.bank, shared.levels.table[place if is_known else 0], is_known


@kernel
def set_loadings(bank: Bank, dial: Dial, step: float, Z: Vector, work: Vector) -> None:
    waves, work = take(work, bank.waves[len(bank.waves) - 1] + 1)
    waves[0] = 1.0
    waves_at(dial, step, waves[1:])
    fill(Z, 0.0)
    for i in range(len(bank.waves)):
        Z[i] = waves[bank.waves[i]]


@kernel
def _look_ahead(bank: Bank, g: int, path: Vector, dial: Dial, step: float, room: Matrix, work: Vector) -> float:
    """`look`. `room` gets the gap, Z and u."""
    set_gap(bank, max(g, 0), step - path[STEP] if path[STARTED] else START, room[:GAP])
    set_loadings(bank, dial, step, room[GAP], work)
    return look(open_filter(path, len(bank.rates), 1)[0], room[:GAP], room[GAP], room[GAP + 1])


@kernel
def _season_at(bank: Bank, path: Vector, dial: Dial, step: float, Z: Vector, work: Vector) -> float:
    """As the seasons stand now."""
    M, value = open_filter(path, len(bank.rates), 1)[0], 0.0
    set_loadings(bank, dial, step, Z, work)
    for i in range(len(M)):
        value -= Z[i] * M[i, len(M)] if bank.waves[i] else 0.0
    return value


@kernel
def path_at(
    bank: Bank, g: int, path: Vector, shared: Shared, step: float, doubts: bool, work: Vector
) -> tuple[float, float]:
    """Its mean and variance. Between its own steps it runs straight, but for the seasons."""
    n, log, dial = len(bank.rates), shared.log, shared.dial
    room, work = take_matrix(work, GAP + 2, lined(n + 1))
    if path[STARTED] and step == path[STEP] and not doubts:
        return path[VALUE], 0.0
    if not path[STARTED] or step >= path[STEP]:
        variance = _look_ahead(bank, g, path, dial, step, room, work)
        return -room[GAP + 1, n], variance
    entry, later, then = int(path[LATEST]), path[STEP], path[VALUE]
    while entry and log[entry, WHEN] > step:
        skip, later, then = int(log[entry, SKIP]), log[entry, WHEN], log[entry, WHAT]
        entry = skip if skip and log[skip, WHEN] > step else int(log[entry, PREVIOUS])
    if entry and log[entry, WHEN] == step:
        return log[entry, WHAT], 0.0
    value, nearest = then - _season_at(bank, path, dial, later, room[GAP], work), later - step
    if entry:
        earlier = log[entry, WHEN]
        before = log[entry, WHAT] - _season_at(bank, path, dial, earlier, room[GAP], work)
        value += (before - value) * (later - step) / (later - earlier)
        nearest = min(nearest, step - earlier)
    value += _season_at(bank, path, dial, step, room[GAP], work)
    set_gap(bank, max(g, 0), nearest, room[:GAP])
    return value, gained_over(room[:GAP], room[GAP])


@kernel
def shared_at(shared: Shared, levels: VectorIn, step: float, doubts: bool, work: Vector) -> tuple[float, float]:
    """The sum of a row's shared paths."""
    mean = variance = 0.0
    for g in range(-1, len(levels)):
        bank, path, _ = pick(shared, levels, g)
        own = path_at(bank, g, path, shared, step, doubts, work)
        mean, variance = mean + own[0], variance + own[1]
    return mean, variance


@kernel
def read_shared(shared: Shared, levels: MatrixIn, steps: VectorIn, out: Vector, work: Vector) -> None:
    for r in range(len(steps)):
        out[r] = shared_at(shared, levels[r], steps[r], False, work)[0]


@inline_kernel
def _write_down(path: Vector, shared: Shared) -> None:
    (marks,), log, previous = marks_of(shared), shared.log, int(path[LATEST])
    marks[ENTRIES] += 1.0
    entry, skip = log[int(marks[ENTRIES])], int(log[previous, SKIP])
    further = int(log[skip, SKIP])
    is_even = log[previous, DEPTH] - log[skip, DEPTH] == log[skip, DEPTH] - log[further, DEPTH]
    entry[WHEN], entry[WHAT], entry[PREVIOUS] = path[STEP], path[VALUE], previous
    entry[SKIP], entry[DEPTH], path[LATEST] = (
        further if is_even else previous,
        log[previous, DEPTH] + 1.0,
        marks[ENTRIES],
    )


@kernel
def teach(
    bank: Bank, g: int, path: Vector, shared: Shared, step: float, told: tuple[float, float], work: Vector
) -> None:
    """Rows at or after its latest step tell of it with a precision, and that times their mean."""
    n, (precision, pull) = len(bank.rates), told
    room, work = take_matrix(work, GAP + 2, lined(n + 1))
    variance, u = _look_ahead(bank, g, path, shared.dial, step, room, work), room[GAP + 1]
    if path[STARTED] and step > path[STEP]:
        _write_down(path, shared)
    path[STARTED], path[STEP], path[VALUE] = 1.0, step, (variance * pull - u[n]) / (1.0 + variance * precision)
    u[n] += pull / precision
    learn(open_filter(path, n, 1)[0], room[:GAP], u, precision / (1.0 + variance * precision))


@kernel
def retrace(shared: Shared, g: int, places: IntegersIn, cells: MatrixIn, work: Vector) -> None:
    """Fill a tier from a calibration. `cells` has four rows: each one's step, value, precision and pull."""
    tier = shared.everyone if g < 0 else shared.levels
    for c in range(len(places)):
        path = tier.table[places[c]]
        teach(tier.bank, g, path, shared, cells[0, c], (cells[2, c], cells[3, c]), work)
        path[VALUE] = cells[1, c]
