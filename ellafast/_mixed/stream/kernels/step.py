"""The streaming step, for one row or many tasks.

It forecasts the rows, takes them in, judges the forecasts, fits their tasks again, and puts the new summaries in place
of the old. `whole` does all that in one call. Where classes or other terms have a say in the fit of several rows, or
threads share it, Python forecasts and fits, and calls the same stages around that.
"""

import math
from typing import NamedTuple

from ...._input.batch import row_at
from ...._jit.interrupt import check_interrupt
from ...._jit.kernel import Integers, IntegersIn, Matrix, MatrixIn, Vector, VectorIn, inline_kernel, kernel
from ...._linalg.dense import copy, fill
from ...._linalg.sums import Sums
from ...._store.records import WEIGHT
from ...._store.rows import COUNT, Extents
from ...layout import NOISE, STRONG_DECAY, SURPRISE, Fences, Prior, TaskFits
from ...schedule import LOUDER, NOVELTY, SHOWN, SURPRISED, note_growth, note_signs, note_strain, note_unsolved
from ...tasks.kernels.intake import Call, Tables, inspect_task, take_in
from ...tasks.kernels.stand_ins import fade_stand_ins
from ...tasks.kernels.sums import exchange

# What is left for the caller to do, as a sum of these.
SOLVE, SUM_AFRESH, WARN, CALIBRATE, REFUSE, OVERFLOW = (1 << bit for bit in range(6))
# The ledger has a row for each task of the call: what the schedule is shown; the weight that came, and that faded;
# whether it was wild, and is; whether it keeps a digest, and how many of its rows that covers; and whether it failed.
ADDED, FADED, WAS_WILD, IS_WILD, DIGESTS, SKIPPED, FAILED = range(SHOWN, FACTS := SHOWN + 7)
_RENEWED_AFTER, _SPENT = 1 / 8, 1e-12  # of a long task's weight
_MOST_READ = 128.0  # earlier rows for each new one, under a mild decay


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
    memo: Vector  # as `recall_task` has it


@inline_kernel
def _added(starts: IntegersIn, order: IntegersIn, weights: VectorIn, t: int) -> float:
    added = 0.0 if len(weights) else starts[t + 1] - starts[t]
    for position in range(starts[t], starts[t + 1] if len(weights) else 0):
        added += weights[row_at(order, position)]
    return added


@kernel
def open_step(step: Step, prior: Prior, work: Vector) -> int:
    """Take in the rows, unless they call for a calibration."""
    call, tables, ledger, fences, counters, tasks, auto_refine = step
    added, strain, newly_wild = 0.0, 0.0, 0
    for t in range(len(call.slots)):
        facts, slot = ledger[t], call.slots[t]
        fill(facts, 0.0)
        facts[ADDED] = _added(call.starts, call.batch.order, call.batch.weights, t)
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


@inline_kernel
def _allowance(digest: Vector, weight: float, added: float, share: float, decay: float) -> float:
    """What a digest has left, once a step has brought the task to this weight, and that share of its rows.

    Fading spoils no digest, so after a mild decay the rows are read only so often that each new one pays for a few.
    """
    left = digest[len(digest) - 1]
    if STRONG_DECAY < decay < 1.0:
        return decay * left - min(added, _RENEWED_AFTER * weight * _MOST_READ * share)
    return left - added - (1.0 - decay) * (weight - added) / decay if decay else 0.0


@kernel
def mark_digested(
    slots: IntegersIn,
    rows: tuple[IntegersIn, IntegersIn, VectorIn],
    tables: tuple[MatrixIn, Extents, Matrix],
    decay: float,
    marks: Integers,
) -> None:
    """Before a step, the tasks whose earlier rows it is sure not to read. `rows` are its starts, order and weights."""
    (starts, order, weights), (records, extents, digests) = rows, tables
    for t in range(len(slots)):
        slot, count, added = slots[t], starts[t + 1] - starts[t], _added(starts, order, weights, t)
        weight, share = decay * records[slot, WEIGHT] + added, count / (extents[slot, COUNT] + count)
        marks[t] = _allowance(digests[slot], weight, added, share, decay) > 2.0 * _SPENT * weight


@kernel
def recall(step: Step, head: Head) -> None:
    """Fade the tasks' digests, and note in the ledger which rows they stand in for."""
    call, tables, last = step.call, step.tables, head.digests.shape[1] - 1
    for t in range(len(call.slots) if len(head.digests) else 0):
        facts, slot = step.ledger[t], call.slots[t]
        digest, count = head.digests[slot], tables.extents[slot, COUNT]
        fade_stand_ins(head.digests, call.slots[t : t + 1], len(head.prior.psi) - 1, call.decay)
        weight, new = tables.records[slot, WEIGHT], call.starts[t + 1] - call.starts[t]
        left = _allowance(digest, weight, facts[ADDED], new / count, call.decay)
        if head.least_rows and left > _SPENT * weight:
            digest[last], facts[SKIPPED] = left, count - new
        elif head.least_rows:
            fill(digest, 0.0)
            digest[last] = _RENEWED_AFTER * weight * (count >= head.least_rows)
        facts[DIGESTS] = not head.least_rows or digest[last] > 0.0


@kernel
def commit(step: Step, head: Head, first: int, fits: TaskFits, share: float, work: Vector) -> int:
    """Keep the fits of the call's tasks from the `first` on. This linear model has that share of their signs."""
    prior, left = head.prior, 0
    for t in range(len(fits.states)):
        facts, slot, new = step.ledger[first + t], step.call.slots[first + t], fits.summaries[t]
        if facts[WAS_WILD]:
            fill(head.summaries[slot], 0.0)
        if exchange(head.sums, head.summaries[slot], new, not facts[IS_WILD], prior.traits.intercept_ridge, work):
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
