"""The streaming step from outside: a call's rows go into the model in place. Its kernels tell how."""

import functools
from typing import Any

import numpy as np

from ..._input.checks import NO_NUMBERS
from ..._input.design import Design, raise_for
from ..._jit import clock as phase
from ..._jit.clock import python_lap
from ..._jit.kernel import unchecked
from ..._runtime.memory import scratch
from ..._runtime.status import NOT_FINITE
from ..._store.records import WEIGHT
from ..._store.tasks import TaskStore
from ..layout import NOTHING
from ..model import MixedModel
from ..options import Options
from ..tasks.keeping import most_rows
from ..tasks.kernels.read import RowScores
from ..terms.term import STRONG_DECAY, News
from ..wild_warnings import warn_of_wild
from . import track_record
from .kernels import step as kernels
from .kernels.forecasts import Forecasts, judge
from .kernels.step import ADDED, DIGESTS, FADED, FAILED, IS_WILD, SKIPPED, WAS_WILD
from .settle import settle, withdraw_from_terms

_FEW = 32  # tasks; more are worth Python's time, to go abreast or on threads
_FORECAST_INSIDE = 256  # rows that the kernel has room for
_NOT_MADE = Forecasts(RowScores(NO_NUMBERS, NO_NUMBERS, NO_NUMBERS, NOTHING), NOTHING)
_JOURNALED = "records", "ranges", "wild", "errors", "summaries0"


class CalibrationDue(Exception):
    """Undoes a step."""


def _restore(journal: kernels.Journal, store: TaskStore, change: int) -> None:
    (made_for, slot), at = journal.marks.tolist(), len(store.shared)
    if made_for == change:  # or else the kernel never began
        store.shared[...] = journal.backup[:at]
        for table in map(store.table, _JOURNALED) if slot < len(store) else ():
            table[slot], at = journal.backup[at : at + table.shape[1]], at + table.shape[1]


class Stepper:
    """What a model's steps can work out once. Its buffers make it no more thread-safe than the model."""

    def __init__(self, model: MixedModel) -> None:
        store, family, keeping = model.store, model.family, model.plan.keeping
        self.slot, self.ledger = np.zeros(1, np.int64), np.zeros((_FEW, kernels.FACTS))
        self.counters = model.schedule.counters
        self.heads = [(effects.prior, effects.sums, effects.name, keeping.least_rows) for effects in model.effects]
        size = len(store.shared) + sum(store.table(name).shape[1] for name in _JOURNALED)
        self.journal = kernels.Journal(store.shared, np.empty(size), np.zeros(2, np.int64))
        self.restore = None if keeping.has_rows else functools.partial(_restore, self.journal)
        self.work, self.whole_step = scratch(len(model.work) + 2 * size + 3 * _FORECAST_INSIDE), None
        if len(model.effects) == 1 and not model.learners:
            self.whole_step = kernels.step_on_rows if keeping.has_rows else kernels.step_on_moments
        # While every y is zero a rate has no unit, and a stand-in for the first event would be expanded far too low.
        self.awaits_event = family.has_amounts and not model.scaling.centre[-1]

    def step(self, model: MixedModel, design: Design, decay: float, options: Options) -> None:
        """Inside the store's `atomically`."""
        if self.awaits_event and design.y.any():
            raise CalibrationDue
        store, plan, (ids, keys, starts, _), restore = model.store, model.plan, design.groups, self.restore
        whole_step, ledger, forecasts, offsets, change = self.whole_step, self.ledger, _NOT_MADE, NO_NUMBERS, 0
        if len(ids) == 1:
            slots, self.slot[0] = self.slot, store.open_one(ids[0], keys[0], restore, not restore)
            change = store.changes if restore else 0
        else:
            slots = store.open_many(ids, keys)
            if len(ids) > _FEW:
                whole_step, ledger = None, np.empty((len(ids), kernels.FACTS))
        columns: Any = ()
        if model.terms or not whole_step or len(design.y) > _FORECAST_INSIDE:
            parts = plan.read_terms(model.terms, design, store, slots)
            forecasts, columns = track_record.foresee(model, design, slots, parts), [part.columns for part in parts]
            offsets = np.empty(most_rows(store, slots, starts)) if parts and whole_step else offsets
            if decay <= STRONG_DECAY and model.learners:
                withdraw_from_terms(model, slots[store.table("records")[slots, WEIGHT] > 0], decay)
                plan.fade_unkept(model.terms, design, store, slots, decay)
        digests = plan.keeping.digests(store, slots, starts) if store.has_rows else ()
        call, tables = plan.arrival(store, design, columns, slots, decay)
        step = call, tables, ledger, model.fences, self.counters, store.count, options.auto_refine
        record = store.tables["errors"].array, model.errors
        if whole_step:
            prior, sums, name, least_rows = self.heads[0]
            head = prior, sums, store.tables[name].array, digests[0] if digests else NOTHING, least_rows
            in_rows, undo = (plan.exposure_at, offsets), (self.journal, change)
            left = unchecked(whole_step)(step, head, record, forecasts, in_rows, undo, options.clock, self.work)
        else:
            heads = [
                (prior, sums, store.tables[name].array, digests[h] if digests else NOTHING, least_rows)
                for h, (prior, sums, name, least_rows) in enumerate(self.heads)
            ]
            left = _in_stages(model, kernels.Step(*step), heads, (forecasts, record), options)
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
            left |= unchecked(kernels.commit)(step, head, first, own, 1 / len(heads))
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
