"""All the stages of `step` in one call: for a few tasks of one linear model, and for a single row of any."""

from collections.abc import Callable

from ...._jit.clock import ACCUMULATE, CHECKS, FIT, lap
from ...._jit.kernel import Integers, Matrix, Vector, inline_kernel, kernel
from ...._jit.workspace import flat, take_matrix
from ...._linalg.dense import add_scaled, dot, fetch
from ...._store.records import WEIGHT
from ...._store.rows import COUNT, START
from ...layout import DOF, THETA, TaskData, TaskFits
from ...tasks.kernels.intake import Call
from ...tasks.kernels.likelihood import Expansion, Task, clear_state
from ...tasks.kernels.moments import advance_moments
from ...tasks.kernels.read import TOLD, RowGroups, RowScores, predict_scores
from ...tasks.kernels.skew import is_lopsided
from ...tasks.kernels.sweep import FOLLOW, SETTLE, sweep_moments
from .forecasts import JUDGED, Forecasts, judge
from .frames import Now, as_of, back_up, call_on, frame_on
from .leads import ITS_NOISE, TAKEN, VARIANCE, find_lead, open_lead, share_taken, take_leads
from .on_rows import complete_forecast, refit_on_rows
from .step import ADDED, FAILED, IS_WILD, OVERFLOW, WAS_WILD, Step, close_step, commit, open_step, recall

_FETCHED = 2048  # numbers


@inline_kernel
def _is_complete(shelves: Matrix, call: Call, leads: Matrix, scores: Matrix, verdicts: Matrix, work: Vector) -> None:
    pass


@inline_kernel
def _refit_on_moments(step: Step, shelves: Matrix, t: int, leads: Matrix, clock: Integers, work: Vector) -> int:
    head, facts, slot = frame_on(shelves[1]).head, step.ledger[t], step.call.slots[t]
    prior, record = head.prior, step.tables.records[slot : slot + 1]
    state, work = take_matrix(work, 1, THETA + len(prior.psi))
    summary, work = take_matrix(work, 1, head.summaries.shape[1])
    data = TaskData(record, state[:0], step.call.slots[:0], state[:0], work[:0], work[:0], -1)
    is_near = len(leads) > 0 and not (facts[IS_WILD] or facts[WAS_WILD] or is_lopsided(prior))
    if is_near:
        lead, task = leads[0], Task(record[0], state[0], Expansion(work[:0], work[:0]))
        (z, theta, sway), curvature = open_lead(lead), facts[ADDED] / lead[ITS_NOISE]
        miss = (step.call.batch.y[0] - prior.scaling.origin) / prior.scaling.unit - dot(z, theta)
        add_scaled(miss * curvature / (1.0 + curvature * lead[VARIANCE]), sway, theta)
        clear_state(data, 0, prior, task, work)
        advance_moments(data, 0, prior, task, theta, 0.0, 0.0, 0.0, 0.0, work)
        state[0, DOF] = max(record[0, WEIGHT] - lead[TAKEN] - share_taken(curvature, lead[VARIANCE]), 0.0)
    fits = TaskFits(state, summary, state[:0], state[:0])
    if sweep_moments(FOLLOW if is_near else SETTLE, data, prior, fits, clock, work) >= 0:
        facts[FAILED] = 1.0
        return OVERFLOW
    lap(clock, FIT)
    left = commit(step, head, t, fits, 1.0, work)
    lap(clock, ACCUMULATE)
    return left


def _stepping(complete: Callable[..., None], refit: Callable[..., int]) -> Callable[..., int]:
    @kernel
    def whole_step(shelves: Matrix, is_single: bool, now: Now, clock: Integers, work: Vector) -> int:
        """`frames` tells of the shelves. A single row under a mild decay, or none, has its fit start from a lead."""
        (put, made), frame = call_on(shelves[0]), frame_on(shelves[1])
        step = as_of(now, put, frame.tables, frame.ledger, frame.fences, frame.counters)[0]
        call, prior, change = step.call, frame.head.prior, now[3]
        if change:
            back_up(shelves, call, change)
        if is_single and len(step.tables.extents):  # its latest rows arrive while the lead is found
            start, count = step.tables.extents[call.slots[0], START], step.tables.extents[call.slots[0], COUNT]
            fetch(flat(step.tables.arena[start : start + count + 1])[-_FETCHED:])
        lap(clock, CHECKS)
        is_made, X = len(made.scores.means) > 0, call.batch.X
        leads, work = take_leads(work, frame.heads if is_single else 0, len(prior.psi))
        told, work = take_matrix(work, len(call.slots), TOLD)
        verdicts, work = take_matrix(work, 2 if frame.heads > 1 else 0, 1)
        if is_single:
            own, work = take_matrix(work, len(leads), 2)
            for h in range(len(leads) - 1, -1, -1):
                head, out = frame_on(shelves[1 + h]).head, RowScores(own[h, :1], own[h, 1:], work[:0], told)
                find_lead(X, call.slots[0], change, step.tables.records, head, leads[h], out, work)
            complete(shelves, call, leads, own, verdicts, work)
            scores = RowScores(own[0, :1], own[0, 1:], work[:0], told)
        else:
            own, work = take_matrix(work, 2, 0 if is_made else len(X))
            scores = RowScores(own[0], own[1], work[:0], told)
            groups = RowGroups(call.slots, call.starts, call.batch.order, JUDGED)
            if not is_made:
                predict_scores(X, groups, frame.head.summaries, prior, step.fences, scores, work)
        left = open_step(step, prior, work)
        if left:
            return left
        if is_made:
            judge(call, made, prior, step.tables.wild, frame.record, work)
        else:
            judge(call, Forecasts(scores, verdicts), prior, step.tables.wild, frame.record, work)
        for h in range(frame.heads if len(frame.head.digests) else 0):
            recall(step, frame_on(shelves[1 + h]).head)
        for t in range(len(call.slots)):
            left |= refit(step, shelves, t, leads, clock, work)
            if left & OVERFLOW:
                return OVERFLOW
        return close_step(step, left)

    return whole_step


step_on_moments = _stepping(_is_complete, _refit_on_moments)
step_on_rows = _stepping(complete_forecast, refit_on_rows)
