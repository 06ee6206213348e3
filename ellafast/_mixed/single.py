"""A step of one task in one linear model, with as little Python as can be. The results are those of `step`."""

import abc
import functools
import operator
import weakref
from typing import Any

import numpy as np

from .._input.checks import NO_INTEGERS, NO_NUMBERS
from .._input.design import Design, raise_for
from .._jit import clock as phase
from .._jit.clock import python_lap
from .._jit.kernel import unchecked
from .._runtime.status import NOT_FINITE
from .._store.tasks import NO_EXTENTS, TaskStore
from .kernels import single
from .kernels.forecasts import JUDGED, judging
from .kernels.layout import THETA, TaskFits, stand_in_width, summary_width
from .kernels.moments_step import TABLES, Fixed, Journal, step_on_moments
from .kernels.read import RowScores
from .kernels.stand_ins import fade_stand_ins
from .kernels.sweep import SETTLE, sweeping
from .long_tasks import LongTasks, least_rows
from .model import MixedModel
from .options import Options
from .scaling import NOTHING
from .schedule import CalibrationDue
from .step import settle, sum_afresh
from .terms.term import News

_own_tables = operator.itemgetter(*TABLES)

Outcome = tuple[np.ndarray, bool, np.ndarray]  # as of `step.step_many`
_UNEVENTFUL = NO_INTEGERS, False, NO_INTEGERS


def serves(model: MixedModel) -> bool:
    return len(model.effects) == 1


class SingleLearner(abc.ABC):
    """Its buffers make it no more thread-safe than its model."""

    def __init__(self, model: MixedModel) -> None:
        self.store, self.effects, self.fences, self.work = model.store, model.effects[0], model.fences, model.work
        self.plan, self.prior = model.plan, self.effects.prior
        self.origin, self.unit = model.scaling.origin, model.scaling.unit
        self.terms = list(model.terms.values())
        self.slots, self.starts = np.zeros(1, np.int64), np.zeros(2, np.int64)
        self.means, self.variances, self.follows = np.zeros((3, JUDGED))
        self.out = RowScores(self.means, self.variances, self.follows if self.terms else NO_NUMBERS)
        d, self.facts = model.plan.d, np.zeros(single.FACTS)
        widths = THETA + d, summary_width(d, self.effects.k), 0, stand_in_width(d - 1)
        self.with_stand_in = TaskFits(*(np.zeros((min(width, 1), width)) for width in widths))
        self.fits = self.with_stand_in._replace(stand_ins=NOTHING)

    @abc.abstractmethod
    def step(self, design: Design, decay: float, options: Options) -> Outcome:
        """`step.step_many`, for one task whose rows all have weight."""

    def _finish(self, left: int, design: Design, clock: np.ndarray) -> Outcome:
        """Do what the kernels have left."""
        if left == single.CALIBRATE:
            raise CalibrationDue
        if left == single.REFUSE:
            self.plan.refuse(design, 0)
        if left == single.OVERFLOW:
            raise_for(NOT_FINITE, design.groups.ids[0], {})
        if left == single.SUM_AFRESH:
            sum_afresh(self.effects, 0, self.store)
        python_lap(clock, phase.ACCUMULATE)
        if left:
            self.effects.solve()
        python_lap(clock, phase.SOLVE)
        slots = self.store.index.find_keys(design.groups.keys) if self.facts.item(single.IS_WILD) else NO_INTEGERS
        return slots, len(slots) > 0, NO_INTEGERS if self.facts.item(single.WAS_WILD) else slots


def _restore(journal: Journal, store: TaskStore, change: int) -> None:
    (made_for, slot), at = journal.marks.tolist(), 0
    if made_for == change:  # or else the kernel never began
        store.shared[...] = journal.backup
        for table in map(store.table, TABLES) if slot < len(store) else ():
            table[slot], at = journal.rows[at : at + table.shape[1]], at + table.shape[1]


class _OnMoments(SingleLearner):
    def __init__(self, model: MixedModel) -> None:
        super().__init__(model)
        store, schedule = self.store, model.schedule
        rows = np.empty(sum(store.table(name).shape[1] for name in TABLES))
        journal = Journal(store.shared, np.empty_like(store.shared), rows, np.zeros(2, np.int64))
        self.restore, self.kernel = functools.partial(_restore, journal), unchecked(step_on_moments)
        self.fixed = Fixed(
            self.prior, self.fences, schedule.counters, schedule.most_wild, self.out, self.facts, model.errors,
            self.fits, self.effects.sums, NO_EXTENTS, journal,
        )  # fmt: skip

    def step(self, design: Design, decay: float, options: Options) -> Outcome:
        (X, y, weights, groups, _, _), store, clock = design, self.store, options.clock
        slot = store.open_one(groups.ids[0], groups.keys[0], self.restore, False)
        records, ranges, wild, errors, summaries = _own_tables(store.tables)
        left = self.kernel(
            (X, y, weights, NO_INTEGERS), slot, store.count, store.changes, decay, options.auto_refine,
            (records.array, ranges.array, wild.array, errors.array, summaries.array), self.fixed, clock, self.work,
        )  # fmt: skip
        return self._finish(left, design, clock) if left or len(clock) else _UNEVENTFUL


class _OnRows(SingleLearner):
    def __init__(self, model: MixedModel) -> None:
        super().__init__(model)
        family, prior, schedule = model.family, self.prior, model.schedule
        self.errors, self.traits, self.long_from = model.errors, family.traits, least_rows(self.plan)
        noise, freedom = (self.facts[at : at + 1] for at in (single.FORECAST_NOISE, single.FORECAST_FREEDOM))
        self.judged = self.slots, self.starts, NO_INTEGERS, noise, freedom, model.scaling.noise_unit
        self.opening = (prior, self.fences, schedule.counters, schedule.most_wild), (self.out, self.facts)
        ridge, self.bounds = family.traits.intercept_ridge, np.zeros(2, np.int64)
        self.closing = self.fits, self.facts, self.effects.sums, schedule.counters, prior.typical_noise, ridge
        kernels = single.open_step, judging(family.link), sweeping(family.on_rows), single.close_step
        self.open, self.judge, self.sweep, self.close = map(unchecked, kernels)
        self.model: Any = weakref.proxy(model)  # which owns this
        self.are_fixed = not model.learners

    def _settle(self, slot: int, rows: int, decay: float, clock: np.ndarray) -> bool:
        """`step.settle`, into `fits`. False if that overflows."""
        store, plan, long, own = self.store, self.plan, None, slice(slot, slot + 1)
        stored, stand_ins, offsets = store.rows_of(slot), NOTHING, NO_NUMBERS
        if plan.stand_ins:
            stand_ins = store.tables[plan.stand_ins[0]].array[own]
            if decay != 1.0:
                stand_ins *= fade_stand_ins(plan.d, decay)
        elif (len(stored) >= self.long_from or decay != 1.0) and LongTasks.are_among(plan, store, self.slots):
            long = LongTasks(plan, store, self.slots, np.array([rows]), self.facts[[single.ADDED]], decay)
            stored, stand_ins = stored[long.skipped.item() :], long.stand_ins[0]
        if self.terms:
            offsets = stored[:, -2 - len(self.terms) : -2].sum(axis=1)
        self.bounds[1], fits = len(stored), self.with_stand_in if len(stand_ins) else self.fits
        data = store.tables["records"].array[own], stored, self.bounds, stand_ins, offsets, NO_NUMBERS, plan.exposure_at
        failed = self.sweep(SETTLE, data, self.effects.for_learning, fits, clock, self.work)
        if long:
            long.keep([fits])
        elif len(stand_ins):
            stand_ins[:] = fits.stand_ins
        return failed < 0

    def _settle_with_terms(self, slot: int, rows: int, decay: float, clock: np.ndarray) -> bool:
        """The same, where other terms learn from the rows too."""
        store, plan, long, counts, facts = self.store, self.plan, None, np.array([rows]), self.facts
        if plan.stand_ins and decay != 1.0:
            store.table(plan.stand_ins[0])[slot] *= fade_stand_ins(plan.d, decay)
        if LongTasks.are_among(plan, store, self.slots):
            long = LongTasks(plan, store, self.slots, counts, facts[[single.ADDED]], decay)
        news = News(counts, facts[single.IS_WILD :] == 0, False, facts.item(single.FADED) / facts.item(single.ADDED))
        [(_, [fit])] = settle(self.model, store, self.slots, 1, clock, news, long)
        self.fits.states[:], self.fits.summaries[:] = fit.states, fit.summaries
        if plan.stand_ins:
            store.table(plan.stand_ins[0])[slot] = fit.stand_ins
        return True

    def step(self, design: Design, decay: float, options: Options) -> Outcome:
        (X, y, weights, groups, _, exposures), store, work = design, self.store, self.work
        rows, auto_refine, clock, parts = len(y), options.auto_refine, options.clock, []
        self.slots[0] = slot = store.open_one(groups.ids[0], groups.keys[0])
        tables, where = store.tables, (slot, store.place_one(slot, rows, decay), store.count)
        if self.terms:
            for term in self.model.learners.values():
                term.columns(design, store, self.slots)  # admits what is new in the rows
            parts = [term.read_task(X, design.groupings, self.slots, store) for term in self.terms]
            X = self.plan.features(X)
        extras = [exposures] * (len(exposures) > 0) + [part.columns for part in parts]
        stored = np.ascontiguousarray(np.column_stack([X, *extras])) if extras else X, self.plan.exposure_at
        records, ranges, wild, errors, summaries = [table.array for table in _own_tables(tables)]
        amounts = tables["amounts"].array if "amounts" in tables else NOTHING
        own = records, ranges, wild, amounts, store.arena.array, tables["extents"].array
        python_lap(clock, phase.CHECKS)
        batch = X, y, weights, NO_INTEGERS
        if left := self.open(batch, stored, where, decay, auto_refine, own, summaries, *self.opening, work):
            return self._finish(left, design, clock)
        if rows > JUDGED:
            y, weights, exposures = y[-JUDGED:], weights[-JUDGED:], exposures[-JUDGED:]
        for part in parts:
            part.add_to(self.out, len(y), self.unit, 0)
            self.facts[single.FORECAST_NOISE] *= part.widening
        self.starts[1] = len(y)
        forecasts = self.origin, self.unit, self.means, self.variances, y, weights, exposures, NO_NUMBERS
        self.judge(forecasts, self.judged, self.traits, wild, errors, self.errors, work)
        if not (self._settle if self.are_fixed else self._settle_with_terms)(slot, rows, decay, clock):
            return self._finish(single.OVERFLOW, design, clock)
        left = self.close(slot, rows == 1, auto_refine, records, summaries, self.closing, work)
        return self._finish(left, design, clock) if left or len(clock) else _UNEVENTFUL


def learner_of(model: MixedModel) -> SingleLearner:
    return (_OnRows if model.store.has_rows else _OnMoments)(model)
