"""The streaming step, for one row or many tasks.

It forecasts the rows, takes them in, judges the forecasts, fits their tasks again, and puts the new summaries in place
of the old. `whole_step` does all that in one call. Where classes or other terms have a say in the fit, or threads
share it, Python forecasts and fits, and calls the same stages around that.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

from ...._input.batch import row_at
from ...._jit.clock import ACCUMULATE, CHECKS, FIT, lap
from ...._jit.interrupt import check_interrupt
from ...._jit.kernel import Integers, Matrix, Vector, inline_kernel, kernel
from ...._jit.workspace import take_integers, take_matrix
from ...._linalg.dense import copy, fill
from ...._linalg.sums import Sums
from ...._store.records import WEIGHT
from ...._store.rows import COUNT, START
from ...layout import NOISE, SURPRISE, THETA, Fences, Prior, TaskData, TaskFits
from ...schedule import LOUDER, NOVELTY, SHOWN, SURPRISED, note_growth, note_signs, note_strain, note_unsolved
from ...tasks.kernels.intake import Call, Tables, inspect_task, take_in
from ...tasks.kernels.read import TOLD, RowGroups, RowScores, predict_scores
from ...tasks.kernels.stand_ins import fade_stand_ins
from ...tasks.kernels.sums import exchange
from ...tasks.kernels.sweep import SETTLE, sweep_moments, sweep_rows
from .forecasts import JUDGED, Forecasts, Record, judge

# What is left for the caller to do, as a sum of these.
SOLVE, SUM_AFRESH, WARN, CALIBRATE, REFUSE, OVERFLOW = (1 << bit for bit in range(6))
# The ledger has a row for each task of the call: what the schedule is shown; the weight that came, and that faded;
# whether it was wild, and is; whether it keeps a digest, and how many of its rows that covers; and whether it failed.
ADDED, FADED, WAS_WILD, IS_WILD, DIGESTS, SKIPPED, FAILED = range(SHOWN, FACTS := SHOWN + 7)
_RENEWED_AFTER = 1 / 8  # of a long task's weight


class Step(NamedTuple):
    call: Call
    tables: Tables
    ledger: Matrix
    fences: Fences
    counters: Vector  # the schedule's
    tasks: int  # in the model
    auto_refine: bool


class Head(NamedTuple):
    """One linear model."""

    prior: Prior
    sums: Sums
    summaries: Matrix
    digests: Matrix  # as `keeping` describes them, or empty
    least_rows: int  # of a task that gets one


class Journal(NamedTuple):
    """Where a step of one task on moments backs up what it changes, in far less time than the store would."""

    shared: Vector
    backup: Vector  # of that, and then of the task's rows in the tables
    marks: Integers  # which change of the store this is for, and the task's slot


@kernel
def open_step(step: Step, prior: Prior, work: Vector) -> int:
    """Take in the rows, unless they call for a calibration."""
    call, tables, ledger, fences, counters, tasks, auto_refine = step
    weights, added, strain, newly_wild = call.batch.weights, 0.0, 0.0, 0
    for t in range(len(call.slots)):
        facts, slot = ledger[t], call.slots[t]
        fill(facts, 0.0)
        facts[ADDED] = 0.0 if len(weights) else call.starts[t + 1] - call.starts[t]
        for position in range(call.starts[t], call.starts[t + 1] if len(weights) else 0):
            facts[ADDED] += weights[row_at(call.batch.order, position)]
        facts[FADED], facts[WAS_WILD] = (1.0 - call.decay) * tables.records[slot, WEIGHT], tables.wild[slot, 0]
        added += facts[ADDED]
    if note_growth(counters, added, tasks, auto_refine):
        return CALIBRATE
    failed = take_in(call, tables, work)
    if failed >= 0:
        ledger[failed, FAILED] = 1.0
        return REFUSE
    for t in range(len(call.slots)):
        facts, slot = ledger[t], call.slots[t]
        strain, facts[IS_WILD] = max(strain, inspect_task(slot, tables, prior, fences)), tables.wild[slot, 0]
        facts[NOVELTY] = 0.0 if facts[IS_WILD] else facts[ADDED] / tables.records[slot, WEIGHT]
        newly_wild += facts[IS_WILD] > facts[WAS_WILD]
    return CALIBRATE if note_strain(counters, strain, newly_wild, auto_refine) else 0


@kernel
def recall(step: Step, head: Head) -> None:
    """Fade the tasks' digests, and note in the ledger which rows they stand in for."""
    call, tables, last = step.call, step.tables, head.digests.shape[1] - 1
    for t in range(len(call.slots) if len(head.digests) else 0):
        facts, slot = step.ledger[t], call.slots[t]
        digest, count = head.digests[slot], tables.extents[slot, COUNT]
        fade_stand_ins(head.digests, call.slots[t : t + 1], len(head.prior.psi) - 1, call.decay)
        if head.least_rows and digest[last] > facts[ADDED] + facts[FADED]:
            digest[last] -= facts[ADDED] + facts[FADED]
            facts[SKIPPED] = count - (call.starts[t + 1] - call.starts[t])
        elif head.least_rows:
            fill(digest, 0.0)
            digest[last] = _RENEWED_AFTER * tables.records[slot, WEIGHT] * (count >= head.least_rows)
        facts[DIGESTS] = not head.least_rows or digest[last] > 0.0


@kernel
def commit(step: Step, head: Head, first: int, fits: TaskFits, share: float) -> int:
    """Keep the fits of the call's tasks from the `first` on. This linear model has that share of their signs."""
    prior, left = head.prior, 0
    for t in range(len(fits.states)):
        facts, slot, new = step.ledger[first + t], step.call.slots[first + t], fits.summaries[t]
        if facts[WAS_WILD]:
            fill(head.summaries[slot], 0.0)
        if exchange(head.sums, head.summaries[slot], new, not facts[IS_WILD], prior.traits.intercept_ridge):
            left = SUM_AFRESH
        copy(new, head.summaries[slot])
        if facts[DIGESTS]:
            copy(fits.stand_ins[t], head.digests[slot])
        facts[SURPRISED] += share * fits.states[t, SURPRISE]
        facts[LOUDER] += share * math.log(new[NOISE] / prior.typical_noise)
        if t & 255 == 255:
            check_interrupt()
    return left


@kernel
def close_step(step: Step, left: int) -> int:
    ledger = step.ledger[: len(step.call.slots)]
    if note_signs(step.counters, ledger, step.auto_refine):
        return CALIBRATE
    for t in range(len(ledger)):
        left |= WARN if ledger[t, IS_WILD] else 0
    may_wait = step.call.starts[len(ledger)] == 1 and not (left or ledger[0, WAS_WILD])
    return 0 if may_wait and not note_unsolved(step.counters, ledger[0, ADDED] + ledger[0, FADED]) else left | SOLVE


@inline_kernel
def _back_up(journal: Journal, change: int, step: Step, errors: Matrix, summaries: Matrix) -> None:
    slot, at = step.call.slots[0], len(journal.shared)
    copy(journal.shared, journal.backup)
    for table in (step.tables.records, step.tables.ranges, step.tables.wild, errors, summaries):
        copy(table[slot], journal.backup[at:])
        at += table.shape[1]
    journal.marks[1], journal.marks[0] = slot, change


@inline_kernel
def _data_of(step: Step, head: Head, t: int, exposure_at: int, offsets: Vector, bounds: Integers) -> tuple[TaskData]:
    """If there are `offsets` to fill, the stored rows have the other terms' score before their target."""
    slot, tables, facts, rows = step.call.slots[t], step.tables, step.ledger[t], step.tables.arena[:0]
    if len(tables.extents):
        start = tables.extents[slot, START]
        rows = tables.arena[start + int(facts[SKIPPED]) : start + tables.extents[slot, COUNT]]
    bounds[0], bounds[1], offsets = 0, len(rows), offsets[: len(rows)]
    for r in range(len(offsets)):
        offsets[r] = rows[r, rows.shape[1] - 3]
    digest = head.digests[slot : slot + int(facts[DIGESTS])]
    return (TaskData(tables.records[slot : slot + 1], rows, bounds, digest, offsets, offsets[:0], exposure_at),)


def _stepping(sweep: Callable[..., int]) -> Callable[..., int]:
    @kernel
    def whole_step(
        step: Step,
        head: Head,
        record: Record,
        made: Forecasts,
        columns: tuple[int, Vector],
        undo: tuple[Journal, int],
        clock: Integers,
        work: Vector,
    ) -> int:
        """The forecasts may be `made` already. `columns` are for `_data_of`, and `undo` has a change or zero."""
        (call, prior), (exposure_at, offsets), (journal, change) = (step.call, head.prior), columns, undo
        if change:
            _back_up(journal, change, step, record.tasks, head.summaries)
        lap(clock, CHECKS)
        scores = made.scores
        if not len(scores.means):
            rows, work = take_matrix(work, 2, len(call.batch.y))
            told, work = take_matrix(work, len(call.slots), TOLD)
            scores = RowScores(rows[0], rows[1], rows[0, :0], told)
            groups = RowGroups(call.slots, call.starts, call.batch.order, JUDGED)
            predict_scores(call.batch.X, groups, head.summaries, prior, step.fences, scores, work)
        left = open_step(step, prior, work)
        if left:
            return left
        judge(call, Forecasts(scores, made.verdicts), prior, step.tables.wild, record, work)
        recall(step, head)
        bounds, work = take_integers(work, 2)
        state, work = take_matrix(work, 1, THETA + len(prior.psi))
        summary, work = take_matrix(work, 1, head.summaries.shape[1])
        digest, work = take_matrix(work, 1, max(head.digests.shape[1] - (head.least_rows > 0), 0))
        for t in range(len(call.slots)):
            (data,) = _data_of(step, head, t, exposure_at, offsets, bounds)
            fits = TaskFits(state, summary, state[:0], digest[: len(data.stand_ins)])
            if sweep(SETTLE, data, prior, fits, clock, work) >= 0:
                step.ledger[t, FAILED] = 1.0
                return OVERFLOW
            lap(clock, FIT)
            left |= commit(step, head, t, fits, 1.0)
            lap(clock, ACCUMULATE)
        return close_step(step, left)

    return whole_step


step_on_moments, step_on_rows = _stepping(sweep_moments), _stepping(sweep_rows)
