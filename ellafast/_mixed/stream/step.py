"""The streaming step from outside: a call's rows go into the model in place. Its kernels tell how."""

import math
from typing import Any

import numpy as np

from ..._input.checks import NO_NUMBERS
from ..._input.design import Design, raise_for
from ..._input.one_row import ONE_ROW
from ..._jit import clock as phase
from ..._jit.clock import python_lap
from ..._jit.kernel import unchecked
from ..._runtime.memory import scratch
from ..._runtime.status import NOT_FINITE
from ..._store.records import WEIGHT
from ..._store.rows import COUNT
from ..._store.tasks import TaskStore
from ..layout import NOTHING, STRONG_DECAY
from ..model import MixedModel
from ..options import Options
from ..tasks.keeping import most_rows
from ..tasks.kernels.read import RowScores
from ..terms.term import News
from ..wild_warnings import warn_of_wild
from . import track_record
from .event import Event
from .kernels import step as kernels
from .kernels import whole
from .kernels.forecasts import Forecasts, judge
from .kernels.step import ADDED, DIGESTS, FADED, FAILED, IS_WILD, SKIPPED, WAS_WILD
from .settle import settle, withdraw_from_terms
from .shelves import Shelves, heads_of

_FEW = 32  # tasks; more are worth Python's time, to go abreast or on threads
_FORECAST_INSIDE = 256  # rows that the kernel has room for
_NOT_MADE = Forecasts(RowScores(NO_NUMBERS, NO_NUMBERS, NO_NUMBERS, NOTHING), NOTHING)


class CalibrationDue(Exception):
    """Undoes a step."""


def _unread(store: TaskStore, design: Design, slots: np.ndarray, digests: Any, decay: float) -> list[int]:
    """Marks the open tasks whose digests will stand in for their earlier rows, if any decay could wait for that."""
    if decay <= STRONG_DECAY or not (digests and (decay < 1.0 or store.fading)):
        return []
    rows, marks = (design.groups.starts, design.groups.order, design.weights), np.empty(len(slots), np.int64)
    unchecked(kernels.mark_digested)(
        slots, rows, (store.tables["records"].array, store.extents, digests[0]), decay, marks
    )
    return marks.tolist()


class Stepper:
    """What a model's steps can work out once. Its buffers make it no more thread-safe than the model."""

    def __init__(self, model: MixedModel) -> None:
        family, plan, heads = model.family, model.plan, len(model.effects)
        self.counters, self.ledger = model.schedule.counters, np.zeros((_FEW, kernels.FACTS))
        self.shelves, self.event = Shelves(model, self.ledger), Event(plan)
        self.slots, self.vacant = model.store.index.slots, model.store.index.vacant
        self.kernel = whole.step_on_rows if plan.keeping.has_rows else whole.step_on_moments
        self.whole_step: Any = None  # its entry, once there has been an event
        # What `whole_step` takes. Classes that each stand against the rest go in stages.
        self.takes_several, self.takes_single = heads == 1 and not model.learners, heads == 1 or family.couples_classes
        held = len(model.store.shared) + self.shelves.journal.entries.shape[1]
        self.least_work = len(model.work) + 2 * held + 3 * _FORECAST_INSIDE + 64 * heads * (plan.d + 8)
        self.work_a_row = 2 * heads + 1 if heads > 1 else int(bool(model.terms))
        self.work, self.most_rows = scratch(self.least_work), 0 if self.work_a_row else math.inf
        self.least_rows, self.drops_rows = plan.keeping.least_rows or math.inf, plan.keeping.drops_rows
        self.plain_rows = min(self.most_rows, self.least_rows)  # a task with fewer needs no more scratch, and no digest
        # While every y is zero a rate has no unit, and a stand-in for the first event would be expanded far too low.
        self.awaits_event = family.has_amounts and not model.scaling.centre[-1]
        self.shelves_events = self.takes_single and plan.curves is None and not self.awaits_event

    def _make_room(self, rows: int) -> None:
        if rows > self.most_rows:
            self.work, self.most_rows = scratch(self.least_work + self.work_a_row * (2 * rows + 256)), 2 * rows + 256
            self.plain_rows = min(self.most_rows, self.least_rows)

    def _place(self, model: MixedModel, design: Design, slot: int, decay: float) -> int:
        """Of an event's row."""
        store, slots = model.store, self.event.slots
        self._make_room(rows := store.tables["extents"].array.item(slot, COUNT) + 1)
        is_unread = rows >= self.least_rows and any(
            _unread(store, design, slots, model.plan.keeping.digests(store, slots, ONE_ROW), decay)
        )
        return store.place_one(slot, 1, decay, is_unread)

    def step(self, model: MixedModel, design: Design, decay: float, options: Options) -> None:
        """Inside the store's `atomically`. An event differs from any other call only in how little it hands over."""
        store, shelves, event = model.store, self.shelves, self.event
        if design is not event.design or decay <= STRONG_DECAY:
            if not (self.shelves_events and design.groups.starts is ONE_ROW and decay > STRONG_DECAY):
                return self._step_any(model, design, decay, options)
            self.whole_step = unchecked(self.kernel)
            shelves.put_call(event.call_for(model, design), _NOT_MADE)
            event.design = design
        if (slot := self.slots.get(task := event.keys[0])) is None:
            slot = store.open_one(task, task, shelves.restore, False)
        else:
            store.open_slots(slot, shelves.restore, False)
        event.slot[0] = slot
        if store.has_rows:
            if event.copies:
                event.fill(model)
            place = store.spare_place(slot, self.plain_rows) if decay == 1.0 and not store.fading else -1
            event.place[0] = place if place >= 0 else self._place(model, design, slot, decay)
        if not shelves.hold_for(store):
            shelves.put_frames(model)
        now = decay, len(self.slots) - len(self.vacant), options.auto_refine, store.changes
        if left := self.whole_step(shelves.array, True, now, options.clock, self.work):
            finish(model, left, design, event.slots, self.ledger[:1], options.clock)
        if self.drops_rows or store.fading:
            model.plan.keeping.let_go(store, event.slots)

    def _step_any(self, model: MixedModel, design: Design, decay: float, options: Options) -> None:
        if self.awaits_event and design.y.any():
            raise CalibrationDue
        store, plan, (ids, keys, starts, _), shelves = model.store, model.plan, design.groups, self.shelves
        is_single = self.takes_single and len(design.y) == 1 and decay > STRONG_DECAY
        is_whole, ledger, forecasts, change = is_single or self.takes_several, self.ledger, _NOT_MADE, 0
        if len(ids) == 1:
            restore = None if store.has_rows else shelves.restore
            slots, self.event.slot[0] = self.event.slots, store.open_one(ids[0], keys[0], restore, not restore)
            change = store.changes if restore else 0
        else:
            slots = store.open_many(ids, keys)
            if len(ids) > _FEW:
                is_whole, ledger = False, np.empty((len(ids), kernels.FACTS))
        parts = plan.read_terms(model.terms, design, store, slots, clock=options.clock) if model.terms else []
        if plan.curves is not None or not is_whole or len(design.y) > _FORECAST_INSIDE:
            forecasts = track_record.foresee(model, design, slots, parts)
        if decay <= STRONG_DECAY and model.learners:
            withdraw_from_terms(model, slots[store.table("records")[slots, WEIGHT] > 0], decay)
            plan.fade_unkept(model.terms, design, store, slots, decay)
        if is_whole and self.work_a_row:
            self._make_room(most_rows(store, slots, starts))
        digests = plan.keeping.digests(store, slots, starts) if store.has_rows else ()
        unread = [] if self.drops_rows else _unread(store, design, slots, digests, decay)
        call, tables = plan.arrival(store, design, [part.columns for part in parts], slots, decay, unread)
        if is_whole:
            if not shelves.hold_for(store):
                shelves.put_frames(model)
            self.event.design = None
            shelves.put_call(call, forecasts)
            now = decay, store.count, options.auto_refine, change
            left = unchecked(self.kernel)(shelves.array, is_single, now, options.clock, self.work)
        else:
            step = kernels.Step(call, tables, ledger, model.fences, self.counters, store.count, options.auto_refine)
            record = store.tables["errors"].array, model.errors
            left = _in_stages(model, step, heads_of(model, digests), (forecasts, record), options)
        if left:
            finish(model, left, design, slots, ledger[: len(ids)], options.clock)
        if store.has_rows:
            plan.keeping.let_go(store, slots)


def _in_stages(
    model: MixedModel,
    step: kernels.Step,
    heads: list[Any],
    judged: tuple[Forecasts, tuple[np.ndarray, np.ndarray]],
    options: Options,
) -> int:
    """`whole_step`, with the fit made here."""
    (call, tables, ledger, *_), (forecasts, record), prior, clock = step, judged, model.effects[0].prior, options.clock
    *_, starts, slots, _, decay = call
    python_lap(clock, phase.CHECKS)
    if refusal := unchecked(kernels.open_step)(step, prior, model.work):
        return refusal
    unchecked(judge)(call, forecasts, prior, tables[2], record, model.work)
    ledger = ledger[: len(slots)]
    for head in heads if model.store.has_rows else ():
        unchecked(kernels.recall)(step, head)
    totals, news, left, first = ledger.sum(axis=0).tolist(), None, 0, 0
    skipped = ledger[:, SKIPPED].astype(np.int64) if totals[DIGESTS] else None
    if model.learners:
        faded = totals[FADED] / totals[ADDED] if decay > STRONG_DECAY else 0.0
        has_all_rows = not (model.plan.keeping.drops_rows or totals[SKIPPED])
        news = News(starts[1:] - starts[:-1], ledger[:, IS_WILD] == 0, decay <= STRONG_DECAY, faded, has_all_rows)
    runs = settle(model, model.store, slots, options.threads, skipped, clock, news)
    python_lap(clock, phase.FIT)
    for fits in runs:
        for head, own in zip(heads, fits):
            left |= unchecked(kernels.commit)(step, head, first, own, 1 / len(heads), model.work)
        first += len(fits[0].states)
    python_lap(clock, phase.ACCUMULATE)
    return unchecked(kernels.close_step)(step, left)


def finish(
    model: MixedModel, left: int, design: Design, slots: np.ndarray, ledger: np.ndarray, clock: np.ndarray
) -> None:
    """Do what the kernels have left."""
    if left == kernels.CALIBRATE:
        raise CalibrationDue
    if left == kernels.REFUSE:
        model.plan.refuse(design, int(ledger[:, FAILED].argmax()))
    if left == kernels.OVERFLOW:
        raise_for(NOT_FINITE, design.groups.ids[ledger[:, FAILED].argmax()], {})
    for effects in model.effects:
        if left & kernels.SUM_AFRESH:
            effects.sum_afresh(model.store)
        effects.solve()
    if len(clock):
        python_lap(clock, phase.SOLVE)
    if left & kernels.WARN:
        warn_of_wild(model, slots[ledger[:, IS_WILD] > ledger[:, WAS_WILD]], design, slots)
