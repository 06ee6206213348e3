"""The streaming step under a clock. Its stages are those of `step`, with the paths' filters before the fit."""

from typing import NamedTuple

from ...._jit.clock import ACCUMULATE, CHECKS, FIT, lap
from ...._jit.kernel import Integers, IntegersIn, Matrix, MatrixIn, Vector, VectorIn, kernel
from ...._jit.shelf import shelving
from ...._jit.workspace import take_matrix
from ...._store.rows import COUNT, START
from ...layout import THETA, TaskData, TaskFits
from ...tasks.kernels.read import RowGroups
from ...tasks.kernels.sweep import SETTLE, sweep_whitened
from ...terms.paths.kernels.absorb import HAS_STRAYS, IS_LATE, Arrivals, Columns, absorb, fade_filters
from ...terms.paths.kernels.read import Timelines, score_in_time
from ...terms.phases import TIME
from .forecasts import JUDGED, Forecasts, Record, judge
from .frames import Now, as_of, back_up
from .step import CALIBRATE, FAILED, OVERFLOW, Head, Step, close_step, commit, open_step

# The stages to run, as a sum. With the last, a call for a calibration does not stop the step.
FORESEE, OPEN, ABSORB, REFIT, CLOSE, INSIST = (1 << bit for bit in range(6))
REPLAY, STRAYED = 2 * OVERFLOW, 4 * OVERFLOW  # further things left for the caller


class Agenda(NamedTuple):
    """A call's rows in order of time, and room for what `absorb` notes of them and their tasks."""

    owners: IntegersIn
    from_end: IntegersIn  # each one's place among its task's stored rows, counted back from their end
    places: Integers
    levels: MatrixIn  # in the call's own order
    rivals: VectorIn
    notes: Matrix
    beliefs: Matrix
    late: Vector


# All that `step_in_time` reads, for one linear model. The third ends in how far is too far, whether a late row calls
# for a replay, and the model's share of the signs.
Setup = tuple[Step, Head, tuple[Timelines, Columns, float, bool, float], Agenda, tuple[Forecasts, Record]]
_put_setup, _setup_on = shelving(Setup)


@kernel
def shelve_setup(shelf: Vector, setup: Setup) -> None:
    _put_setup(shelf, setup)


@kernel
def _refit(step: Step, head: Head, whitened: Matrix, share: float, clock: Integers, work: Vector) -> int:
    state, work = take_matrix(work, 1, THETA + len(head.prior.psi))
    summary, work = take_matrix(work, 1, head.summaries.shape[1])
    left, fits = 0, TaskFits(state, summary, state[:0], state[:0])
    for t in range(len(step.call.slots)):
        slot = step.call.slots[t]
        data = TaskData(whitened[slot : slot + 1], state[:0], step.call.slots[:0], state[:0], work[:0], work[:0], -1)
        if sweep_whitened(SETTLE, data, head.prior, fits, clock, work) >= 0:
            step.ledger[t, FAILED] = 1.0
            return OVERFLOW
        lap(clock, FIT)
        left |= commit(step, head, t, fits, share, work)
        lap(clock, ACCUMULATE)
    return left


@kernel
def step_in_time(
    stages: int, shelf: Vector, now: Now, shelves: Matrix, left: int, clock: Integers, work: Vector
) -> int:
    """Returns what is `left`, with more. The `shelves` of `frames` are read only to back up a change."""
    (put, head, (lines, at, far, replays, share), rows, (made, record)), change = _setup_on(shelf), now[3]
    step = as_of(now, put.call, put.tables, put.ledger, put.fences, put.counters)[0]
    call, tables, prior = step.call, step.tables, head.prior
    if change:
        back_up(shelves, call, change)
    lap(clock, CHECKS)
    if stages & FORESEE:
        groups, X, scores = RowGroups(call.slots, call.starts, call.batch.order, JUDGED), call.batch.X, made.scores
        score_in_time(
            (X, rows.levels, X[:0]), groups, head.summaries, prior, step.fences, lines, scores, rows.beliefs, work
        )
        for i in range(len(X) if at.offset >= 0 else 0):
            scores.means[i] += call.stored[i, at.offset] / prior.scaling.unit
        lap(clock, TIME)
    if stages & OPEN:
        refusal = open_step(step, prior, work)
        if refusal and not (refusal == CALIBRATE and stages & INSIST):
            return refusal
        judge(call, made, prior, tables.wild, record, work)
        lap(clock, FIT)
    if stages & ABSORB:
        for r in range(len(rows.owners)):
            extent = tables.extents[call.slots[rows.owners[r]]]
            rows.places[r] = extent[START] + extent[COUNT] - rows.from_end[r]
        fade_filters(lines, call.slots, call.decay)
        new = Arrivals(
            tables.arena,
            rows.places,
            rows.owners,
            call.slots,
            rows.beliefs,
            tables.wild,
            rows.rivals,
            rows.notes,
            rows.late,
        )
        found = absorb(lines, new, at, prior, far, work)
        lap(clock, TIME)
        left |= STRAYED if found & HAS_STRAYS else 0
        if replays and found & IS_LATE:
            return left | REPLAY
    if stages & REFIT:
        found = _refit(step, head, lines.whitened, share, clock, work)
        if found == OVERFLOW:
            return found
        left |= found
    return close_step(step, left) if stages & CLOSE else left
