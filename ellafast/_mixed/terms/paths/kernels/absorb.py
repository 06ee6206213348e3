"""A stream's rows go into the paths, step by step.

The rows of a step first teach the shared paths, by passing messages until those agree on who explains what. Then each
goes into its task's filter, less the shared paths.
"""

from typing import NamedTuple

from ....._input.clock_kernels import step_at
from ....._jit.interrupt import check_interrupt
from ....._jit.kernel import IntegersIn, Matrix, MatrixIn, Vector, VectorIn, inline_kernel, kernel
from ....._jit.workspace import take_matrix
from ....._linalg.dense import add_scaled, copy, dot, fill, triangle
from ....._store.records import HEADER, ROWS, WEIGHT
from ....layout import Prior
from ....tasks.kernels.whitened import FIRMNESSES
from .read import ROOM, SEEN, SPARE, Timelines, doubt_of, own_at, risen_since
from .series import open_belief
from .shared import (
    HAS_STRAYED,
    PRIOR_MEAN,
    PRIOR_VARIANCE,
    PULLED,
    STRAY,
    TAUGHT,
    Shared,
    marks_of,
    path_at,
    pick,
    shared_at,
    teach,
)
from .sites import FIRMNESS, TARGET, Outcome, find_site
from .state import DISPERSION, GAP, STARTED, STEP, VALUE, learn, lined, open_filter

IS_LATE, HAS_STRAYS = 1, 2  # what `absorb` returns, as a sum
# A row's notes: its task's part; the shared paths without this row; and then for each, what the row tells it.
OWN_MEAN, OWN_VARIANCE, MEAN, VARIANCE = range(TOLD := 4)
NOTES = TOLD + 2  # and two for each grouping
_ROUNDS = 5


class Columns(NamedTuple):
    """Of the stored rows. An exposure or an offset that there is none of is at -1."""

    exposure: int
    levels: int
    groupings: int
    site: int
    offset: int


class Arrivals(NamedTuple):
    """A call's rows in order of time, and its tasks."""

    arena: Matrix
    places: IntegersIn
    owners: IntegersIn  # positions among the following
    slots: IntegersIn
    beliefs: Matrix
    wild: MatrixIn  # by slot
    rivals: VectorIn  # each row's offset from the other classes, or empty
    notes: Matrix
    late: Vector  # gets a 1 for each task with a row behind its latest


@inline_kernel
def _outcome(lines: Timelines, new: Arrivals, at: Columns, r: int) -> Outcome:
    row = new.arena[new.places[r]]
    offset = (row[at.offset] if at.offset >= 0 else 0.0) + (new.rivals[r] if len(new.rivals) else 0.0)
    exposure = row[at.exposure] if at.exposure >= 0 else 1.0
    noise, dispersion = new.beliefs[new.owners[r], 0], lines.own.table[new.slots[new.owners[r]], DISPERSION]
    return Outcome(row[len(row) - 2], exposure, row[len(row) - 1], offset, noise, dispersion or lines.dispersion)


@kernel
def fade_filters(lines: Timelines, slots: IntegersIn, decay: float) -> None:
    """A path forgets by itself, so short of zero this is only about θ and the noise."""
    for slot in slots if decay != 1.0 else slots[:0]:
        whitened, rows = lines.whitened[slot], lines.whitened[slot, ROWS]
        for a in range(len(whitened)):
            whitened[a] *= decay
        whitened[ROWS] = rows if decay else 0.0
        if not decay:
            fill(lines.own.table[slot], 0.0)


@kernel
def _catch_up(lines: Timelines, slot: int, d: int, risen: float, leaves: bool) -> None:
    """Take off what the shared paths have `risen` by at the task's latest step. If it `leaves` that, drop the mark."""
    stored, moments, n = lines.own.table[slot], lines.whitened[slot, HEADER:], len(lines.own.bank.rates)
    M, of_y, of_mark = open_filter(stored, n, d + 2)[0], moments[triangle(d) :], moments[triangle(d + 1) :]
    for i in range(n):
        M[i, n + d] -= risen * M[i, n + d + 1]
        M[i, n + d + 1] *= not leaves
    of_y[d] -= risen * of_mark[d]
    of_mark[d] -= risen * of_mark[d + 1]
    add_scaled(-risen, of_mark[: d + 1], of_y)
    stored[VALUE] += risen
    if leaves:
        fill(of_mark, 0.0)


@kernel
def _foresee(
    lines: Timelines, new: Arrivals, at: Columns, prior: Prior, r: int, step: float, room: Matrix, work: Vector
) -> tuple[float, float, float]:
    """Note the task's part of row r. Returns what `own_at` does."""
    t, d, n = new.owners[r], len(prior.psi), len(lines.own.bank.rates)
    stored, belief, news = lines.own.table[new.slots[t]], new.beliefs[t], room[SEEN, n : n + d]
    _catch_up(lines, new.slots[t], d, risen_since(lines, stored, d, at.groupings, work), step > stored[STEP])
    mean, spread, more = own_at(lines, stored, new.arena[new.places[r]], step, prior, 0.0, room)
    new.notes[r, OWN_MEAN] = mean + dot(news, belief[1:])
    new.notes[r, OWN_VARIANCE] = belief[0] * (spread + more) + doubt_of(belief, news, room[SPARE])
    return mean, spread, more


@kernel
def _site_of(lines: Timelines, new: Arrivals, at: Columns, prior: Prior, r: int, work: Vector) -> tuple[float, float]:
    notes, origin = new.notes[r], prior.scaling.origin
    mean, variance = origin + notes[OWN_MEAN] + notes[MEAN], notes[OWN_VARIANCE] + notes[VARIANCE]
    return find_site(prior, _outcome(lines, new, at, r), mean, variance, (mean, variance), work)


@kernel
def _pass_messages(
    lines: Timelines, new: Arrivals, at: Columns, prior: Prior, r: int, step: float, work: Vector
) -> None:
    """Row r takes back what it told its paths, and tells them anew. One that is past its step only gets read."""
    notes, levels = new.notes[r], new.arena[new.places[r], at.levels : at.levels + at.groupings]
    shared = lines.shared
    without, work = take_matrix(work, at.groupings + 1, 2)
    notes[MEAN], notes[VARIANCE], is_tame = 0.0, 0.0, not new.wild[new.slots[new.owners[r]], 0]
    for g in range(-1, at.groupings):
        (bank, path, learns), told = pick(shared, levels, g), notes[TOLD + 2 * g + 2 :]
        if learns and is_tame and (step >= path[STEP] or not path[STARTED]):
            if not path[PRIOR_VARIANCE]:
                mean, variance = path_at(bank, g, path, shared, step, True, work)
                path[PRIOR_MEAN], path[PRIOR_VARIANCE] = mean, max(variance, 1e-200)
            path[TAUGHT], path[PULLED] = max(path[TAUGHT] - told[0], 0.0), path[PULLED] - told[1]
            over = 1.0 / (1.0 + path[PRIOR_VARIANCE] * path[TAUGHT])
            mean, variance = (
                over * (path[PRIOR_MEAN] + path[PRIOR_VARIANCE] * path[PULLED]),
                over * path[PRIOR_VARIANCE],
            )
            without[g + 1, 0], without[g + 1, 1] = mean, variance
        else:
            (mean, variance), without[g + 1, 1] = path_at(bank, g, path, shared, step, False, work), -1.0
        notes[MEAN], notes[VARIANCE] = notes[MEAN] + mean, notes[VARIANCE] + variance
    (target, firmness), row = _site_of(lines, new, at, prior, r, work), _outcome(lines, new, at, r)
    miss = target - prior.scaling.origin - notes[OWN_MEAN] - notes[MEAN]
    for g in range(-1, at.groupings):
        if without[g + 1, 1] >= 0.0:
            path, told = pick(shared, levels, g)[1], notes[TOLD + 2 * g + 2 :]
            others = notes[OWN_VARIANCE] + max(notes[VARIANCE] - without[g + 1, 1], 0.0)
            told[0] = 1.0 / (row.noise / (firmness * row.weight) + others)
            told[1] = told[0] * (miss + without[g + 1, 0])
            path[TAUGHT], path[PULLED] = path[TAUGHT] + told[0], path[PULLED] + told[1]


@kernel
def _close_paths(shared: Shared, levels: VectorIn, step: float, work: Vector) -> None:
    for g in range(-1, len(levels)):
        bank, path, _ = pick(shared, levels, g)
        if path[TAUGHT] > 0.0:
            teach(bank, g, path, shared, step, (path[TAUGHT], path[PULLED]), work)
        path[PRIOR_MEAN] = path[PRIOR_VARIANCE] = path[TAUGHT] = path[PULLED] = 0.0


@kernel
def _take(
    lines: Timelines, new: Arrivals, at: Columns, prior: Prior, r: int, step: float, room: Matrix, work: Vector
) -> bool:
    """Into its task's filter, moments and belief. Returns whether the row is behind the task."""
    t, d, n, row = new.owners[r], len(prior.psi), len(lines.own.bank.rates), new.arena[new.places[r]]
    stored, whitened, belief = lines.own.table[new.slots[t]], lines.whitened[new.slots[t]], new.beliefs[t]
    _, spread, more = _foresee(lines, new, at, prior, r, step, room, work)
    (target, firmness), levels = _site_of(lines, new, at, prior, r, work), row[at.levels : at.levels + at.groupings]
    row[at.site + TARGET], row[at.site + FIRMNESS], weight = target, firmness, row[len(row) - 1]
    common, u = shared_at(lines.shared, levels, step, False, work)[0], room[SEEN]
    is_late, (M, its_levels) = stored[STARTED] > 0.0 and step < stored[STEP], open_filter(stored, n, d + 2)
    if not is_late:
        stored[STARTED], stored[STEP], stored[VALUE] = 1.0, step, common
        copy(levels, its_levels)
    u[n + d] += target - prior.scaling.origin - common
    u[n + d + 1] += not is_late
    variance = 1.0 / (firmness * weight) + spread + more
    learn(M, room[:GAP], u, 1.0 / variance)
    for a in range(d + 2):
        add_scaled(u[n + a] / variance, u[n : n + a + 1], whitened[HEADER + triangle(a) :])
    whitened[FIRMNESSES] += firmness * weight
    whitened[WEIGHT], whitened[ROWS] = whitened[WEIGHT] + weight, whitened[ROWS] + 1.0
    (theta, covariance), news, pull = open_belief(belief, d), u[n : n + d], room[SPARE, :d]
    precision = 1.0 / (belief[0] * variance + max(dot(news, pull), 0.0))
    add_scaled(precision * (u[n + d] - dot(news, theta)), pull, theta)
    for a in range(d if r + 1 < len(new.places) else 0):
        add_scaled(-precision * pull[a], pull, covariance[a])
    return is_late


@kernel
def _strays(shared: Shared, step: float, far: float, are_few: bool) -> bool:
    """Whether rows so far ahead are taken for a mistake. They are not, if the very next call's are there too."""
    (marks,), everyone = marks_of(shared), shared.everyone.table[0]
    is_second = marks[HAS_STRAYED] > 0.0 and abs(step - marks[STRAY]) <= far
    strays = everyone[STARTED] > 0.0 and step - everyone[STEP] > far and are_few and not is_second
    marks[HAS_STRAYED], marks[STRAY] = strays, step * strays
    return strays


@kernel
def absorb(lines: Timelines, new: Arrivals, at: Columns, prior: Prior, far: float, work: Vector) -> int:
    """Also sets the rows' sites. A stray's has no firmness."""
    d, shared, count, found = len(prior.psi), lines.shared, len(new.places), 0
    room, work = take_matrix(work, ROOM, lined(len(lines.own.bank.rates) + d + 2))
    first, stamp = 0, d - 2 - prior.traits.waves
    while first < count:
        step, last = step_at(shared.dial, new.arena[new.places[first], stamp]), first + 1
        while last < count and step_at(shared.dial, new.arena[new.places[last], stamp]) == step:
            last += 1
        if _strays(shared, step, far, count - first <= max(1, count // 1000)):
            return found | HAS_STRAYS
        for r in range(first, last):
            fill(new.notes[r], 0.0)
            _foresee(lines, new, at, prior, r, step, room, work)
        is_exact = last - first == 1 or (prior.traits.is_quadratic and not at.groupings)
        for _ in range(1 if is_exact else _ROUNDS):
            for r in range(first, last):
                _pass_messages(lines, new, at, prior, r, step, work)
        for r in range(first, last):
            _close_paths(shared, new.arena[new.places[r], at.levels : at.levels + at.groupings], step, work)
        for r in range(first, last):
            if _take(lines, new, at, prior, r, step, room, work):
                found, new.late[new.owners[r]] = found | IS_LATE, 1.0
        if last >> 12 != first >> 12:
            check_interrupt()
        first = last
    return found
