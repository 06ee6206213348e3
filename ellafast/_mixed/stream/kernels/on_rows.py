"""The parts of `whole_step` for a model that reads its rows: other terms' offsets, a softmax, and the levels' step."""

import math
from typing import NamedTuple

from ...._jit.clock import ACCUMULATE, FIT, lap
from ...._jit.kernel import Integers, Matrix, MatrixIn, Vector, VectorIn, inline_kernel, kernel
from ...._jit.workspace import take, take_integers, take_matrix
from ...._linalg.dense import add_scaled, copy, dot
from ...._store.records import WEIGHT
from ...._store.rows import COUNT, START
from ...layout import BLUR, DOF, THETA, Prior, TaskData, TaskFits, flattening
from ...tasks.kernels.intake import Call
from ...tasks.kernels.laplace import firmness_of, resume_rows
from ...tasks.kernels.likelihood import Expansion, Task, clear_state
from ...tasks.kernels.read import RowScores
from ...tasks.kernels.rows import score_class, subtract_rivals
from ...tasks.kernels.skew import is_lopsided
from ...tasks.kernels.sweep import FOLLOW, SETTLE, sweep_rows
from ...terms.levels.row_kernels import (
    Site,
    count_row,
    find_sways,
    foresee_levels,
    move_levels,
    note_homes,
    shift_stand_in,
)
from ...terms.levels.table_kernels import add_offsets
from ...terms.phases import GROUPINGS
from .forecasts import sum_up_classes
from .frames import frame_on
from .leads import ITS_NOISE, SURENESS, TAKEN, VARIANCE, derive_row, find_mode, open_lead, share_taken
from .step import ADDED, DIGESTS, FADED, FAILED, IS_WILD, OVERFLOW, SKIPPED, WAS_WILD, Step, commit

_TURNS, _WILD_TURNS = 3, 8  # over a softmax's classes: for the mode of one row, and for a fit that has no lead
_USUAL_CURVATURE = 0.15  # of a row of classes, for a first guess at the blur
_FAR = 2.0  # a score that moves further is no start for a loss that grows as fast as exp
_SURPRISING = 4.0  # a squared residual, in variances, from which a row raises its task's noise before levels follow it
# What is noted of a row's score for each linear model, in the user's units.
_MEAN, _SPREAD, _PULL, _CURVATURE = range(_NOTED := 4)


class Bench(NamedTuple):
    """One task's rows and scratch, with a row of each matrix for each linear model."""

    slot: int
    rows: MatrixIn
    bounds: Integers
    states: Matrix
    offsets: Matrix  # from other terms; no columns if there is neither one nor a softmax
    spent: Matrix
    stand_ins: Matrix  # or empty
    scores: Matrix  # of a softmax, or empty
    rivalled: Vector  # the offsets of the class in hand


@kernel
def complete_forecast(
    shelves: Matrix, call: Call, leads: Matrix, scores: Matrix, verdicts: Matrix, work: Vector
) -> None:
    """Of a single row. `scores` has each linear model's mean and variance; the first becomes that of all classes."""
    for h in range(len(leads)):
        frame = frame_on(shelves[1 + h])
        if len(frame.levels.precisions):
            out, head = RowScores(scores[h, :1], scores[h, 1:], work[:0], scores[:0]), frame.head
            theta = open_lead(leads[h])[1]
            foresee_levels(frame.levels, call.stored, call.slots, head.summaries, head.prior, theta, out, work)
    if len(leads) > 1:
        sum_up_classes(scores, call.batch.y[0], frame_on(shelves[1]).head.prior.traits, True, verdicts)


@inline_kernel
def _data_of(shelves: Matrix, h: int, bench: Bench, offsets: Vector) -> tuple[TaskData]:
    frame, slot = frame_on(shelves[1 + h]), bench.slot
    record, stand_in = frame.tables.records[slot : slot + 1], bench.stand_ins[h : h + 1]
    return (TaskData(record, bench.rows, bench.bounds, stand_in, offsets, bench.spent[h], frame.exposure_at),)


@kernel
def _attach(shelves: Matrix, h: int, bench: Bench, work: Vector) -> None:
    """Set the other terms' offsets, and the digest as they see it."""
    frame, rows, offsets = frame_on(shelves[1 + h]), bench.rows, bench.offsets[h]
    levels, bench.spent[h, 0] = frame.levels, 0.0
    for r in range(len(offsets)):
        offsets[r] = rows[r, frame.trees_at] if frame.trees_at >= 0 else 0.0
    if len(bench.stand_ins):
        copy(frame.head.digests[bench.slot], bench.stand_ins[h])
    if len(levels.precisions):
        table, precisions = levels.table, levels.precisions
        add_offsets(rows, bench.bounds, levels.at, table, h, precisions, levels.frame, offsets, bench.spent[h], work)
        if len(bench.stand_ins):
            shift_stand_in(levels, bench.slot, len(frame.head.prior.psi) - 1, bench.stand_ins[h : h + 1], work)


@kernel
def _rescore(shelves: Matrix, h: int, bench: Bench) -> None:
    if len(bench.scores):
        (data,), prior = _data_of(shelves, h, bench, bench.offsets[h]), frame_on(shelves[1 + h]).head.prior
        score_class(data, prior.traits, prior.scaling, bench.states[h : h + 1], bench.scores[h])


@kernel
def _seen_by(shelves: Matrix, h: int, bench: Bench) -> tuple[TaskData]:
    """As `Shard.data_of`."""
    if not len(bench.scores):
        return _data_of(shelves, h, bench, bench.offsets[h])
    copy(bench.offsets[h], bench.rivalled)
    traits = frame_on(shelves[1 + h]).head.prior.traits
    subtract_rivals(bench.scores, h, bench.bounds, traits, bench.states[h : h + 1], bench.rivalled)
    return _data_of(shelves, h, bench, bench.rivalled)


@kernel
def _find_blurs(shelves: Matrix, bench: Bench, leads: Matrix, work: Vector) -> None:
    """A summary does not hold its blur. This is one step toward the one that goes with θ."""
    for h in range(len(leads)):
        (data,), prior, state = _seen_by(shelves, h, bench), frame_on(shelves[1 + h]).head.prior, bench.states[h]
        earlier = flattening(prior.traits, state[BLUR])
        state[BLUR] = leads[h, TAKEN] * leads[h, ITS_NOISE] / (firmness_of(data, prior, state, work) + 1e-12)
        factor = flattening(prior.traits, state[BLUR]) / earlier
        for r in range(len(bench.rows) if len(bench.scores) else 0):
            bench.scores[h, r] *= factor


@kernel
def _rivalry(noted: MatrixIn, h: int, bench: Bench, prior: Prior) -> float:
    """What the other classes take off the row's score, as far as they have followed their pulls."""
    top, summed = -math.inf, 0.0
    for c in range(len(noted)):
        if c != h:
            score = noted[c, _MEAN] + noted[c, _PULL] * noted[c, _SPREAD]
            score *= flattening(prior.traits, bench.states[c, BLUR])
            top, summed = max(top, score), summed * math.exp(min(top - score, 0.0)) + math.exp(min(score - top, 0.0))
    return (top + math.log(summed)) / flattening(prior.traits, bench.states[h, BLUR]) if len(noted) > 1 else 0.0


@kernel
def _follow_row(shelves: Matrix, bench: Bench, leads: Matrix, faded: float, work: Vector) -> float:
    """Move θ and the levels to the mode of the last row's score. Returns the longest move of a score."""
    first, heads, rows, slot = frame_on(shelves[1]), len(leads), bench.rows, bench.slot
    count, row, unit = len(first.levels.precisions), rows[len(rows) - 1], first.head.prior.scaling.unit
    noted, work = take_matrix(work, heads, _NOTED)
    sways, work = take_matrix(work, heads * count, len(first.levels.rises))
    for h in range(heads):
        z, theta, _ = open_lead(leads[h])
        offset = bench.offsets[h, len(rows) - 1] if bench.offsets.shape[1] else 0.0
        noted[h, _MEAN] = first.head.prior.scaling.origin + unit * dot(z, theta) + offset
        noted[h, _SPREAD], noted[h, _PULL] = unit * unit * leads[h, VARIANCE], 0.0
    for turn in range(_TURNS if heads > 1 else 1):
        for h in range(heads):
            frame, own, noise = frame_on(shelves[1 + h]), unit * unit * leads[h, VARIANCE], leads[h, ITS_NOISE]
            prior, at = frame.head.prior, frame.exposure_at
            mean = noted[h, _MEAN] - _rivalry(noted, h, bench, prior)
            stretch = flattening(prior.traits, bench.states[h, BLUR])
            if count and not turn:
                curvature = derive_row(row, at, prior, mean, stretch, noise, work)[1] if faded else 0.0
                site = Site(0.0, curvature / (1.0 + curvature * own), faded)
                noted[h, _SPREAD] += find_sways(frame.levels, rows, slot, site, sways[h * count :][:count], work)
            spread = noted[h, _SPREAD]
            pull, curvature = find_mode(row, at, prior, (mean, spread), stretch, noise, work)
            square = pull * pull * (spread + 1.0 / curvature) if count and curvature > 0.0 else 0.0
            if square > _SURPRISING and prior.traits.least_noise < prior.traits.most_noise:
                noise *= 1.0 + (square - 1.0) / (leads[h, SURENESS] + 1.0)
                pull, curvature = find_mode(row, at, prior, (mean, spread), stretch, noise, work)
            noted[h, _PULL], noted[h, _CURVATURE] = pull, curvature
    longest = 0.0
    for h in range(heads):
        pull, curvature, own = noted[h, _PULL], noted[h, _CURVATURE], unit * unit * leads[h, VARIANCE]
        if not math.isfinite(pull + curvature):
            return math.inf
        longest = max(longest, abs(pull) * noted[h, _SPREAD] / unit)
        add_scaled(unit * pull, open_lead(leads[h])[2], bench.states[h, THETA:])
        if count:
            site = Site(pull, curvature / (1.0 + curvature * own), faded)
            move_levels(frame_on(shelves[1 + h]).levels, rows, slot, site, sways[h * count :][:count])
            _attach(shelves, h, bench, work)
    return longest


@kernel
def _approach(shelves: Matrix, bench: Bench, leads: Matrix, facts: VectorIn, clock: Integers, work: Vector) -> bool:
    """Take the levels' step, and set the states from the leads. Returns whether a fit may trust them."""
    first = frame_on(shelves[1])
    traits, record = first.head.prior.traits, first.tables.records[bench.slot]
    count_row(first.levels, bench.rows)
    for h in range(len(leads)):
        (data,), prior = _data_of(shelves, h, bench, bench.offsets[h]), frame_on(shelves[1 + h]).head.prior
        state, lead = bench.states[h], leads[h]
        clear_state(data, 0, prior, Task(record, state, Expansion(work[:0], work[:0])), work)
        copy(open_lead(lead)[1], state[THETA:])
        more = share_taken(facts[ADDED] * (_USUAL_CURVATURE if traits.blur else 1.0) / lead[ITS_NOISE], lead[VARIANCE])
        state[DOF] = max(record[WEIGHT] - lead[TAKEN] - more, 0.0)
        lead[TAKEN] = max(lead[TAKEN] - bench.spent[h, 0], 0.0) + more
        state[BLUR] = lead[TAKEN] / (_USUAL_CURVATURE * record[WEIGHT]) if traits.blur else 0.0
        _rescore(shelves, h, bench)
    if facts[IS_WILD]:
        return False
    if traits.blur:
        _find_blurs(shelves, bench, leads, work)
    lap(clock, FIT)
    moved = _follow_row(shelves, bench, leads, facts[FADED] / facts[ADDED], work)
    lap(clock, GROUPINGS if len(first.levels.precisions) else FIT)
    for h in range(len(leads)):
        _rescore(shelves, h, bench)
    if facts[WAS_WILD] or is_lopsided(first.head.prior) or not (moved < _FAR or traits.is_quadratic or traits.blur):
        return False
    if traits.blur:
        _find_blurs(shelves, bench, leads, work)
    if not traits.of_classes:
        resume_rows(_seen_by(shelves, 0, bench)[0], first.head.prior, bench.states[0], leads[0, TAKEN], work)
    return True


@kernel
def refit_on_rows(step: Step, shelves: Matrix, t: int, leads: Matrix, clock: Integers, work: Vector) -> int:
    """Fit and commit a task of the call. Without `leads` there are no levels, and there is one linear model."""
    first, facts, slot = frame_on(shelves[1]), step.ledger[t], step.call.slots[t]
    heads, start, has_digest = first.heads, step.tables.extents[slot, START], int(facts[DIGESTS])
    rows = step.tables.arena[start + int(facts[SKIPPED]) : start + step.tables.extents[slot, COUNT]]
    has_levels, width = len(first.levels.precisions) > 0, first.head.digests.shape[1]
    bounds, work = take_integers(work, 2)
    states, work = take_matrix(work, heads, THETA + len(first.head.prior.psi))
    offsets, work = take_matrix(work, heads, len(rows) if heads > 1 or has_levels or first.trees_at >= 0 else 0)
    spent, work = take_matrix(work, heads, 1)
    stand_ins, work = take_matrix(work, heads * has_digest, width)
    scores, work = take_matrix(work, heads if heads > 1 else 0, len(rows))
    rivalled, work = take(work, len(rows) if heads > 1 else 0)
    digest, work = take_matrix(work, has_digest, max(width - (first.head.least_rows > 0), 0))
    bounds[0], bounds[1] = 0, len(rows)
    bench, left = Bench(slot, rows, bounds, states, offsets, spent, stand_ins, scores, rivalled), 0
    lap(clock, FIT)
    for h in range(heads):
        _attach(shelves, h, bench, work)
    lap(clock, GROUPINGS if has_levels else FIT)
    is_near = len(leads) > 0 and _approach(shelves, bench, leads, facts, clock, work)
    mode, turns = FOLLOW if is_near or heads > 1 else SETTLE, 1 if is_near or heads == 1 else _WILD_TURNS
    for turn in range(turns):
        for h in range(heads):
            head = frame_on(shelves[1 + h]).head
            summary, spare = take_matrix(work, 1, head.summaries.shape[1])
            fits = TaskFits(states[h : h + 1], summary, summary[:0], digest)
            if sweep_rows(mode, _seen_by(shelves, h, bench)[0], head.prior, fits, clock, spare) >= 0:
                facts[FAILED] = 1.0
                return OVERFLOW
            _rescore(shelves, h, bench)
            lap(clock, FIT)
            if turn == turns - 1:
                left |= commit(step, head, t, fits, 1.0 / heads, spare)
                lap(clock, ACCUMULATE)
    if has_levels:
        note_homes(first.levels, rows, bounds, slot, first.head.least_rows > 0 and not facts[SKIPPED])
        lap(clock, GROUPINGS)
    return left
