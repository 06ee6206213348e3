"""One task at a time, with as little Python as can be: the same kernels as in `step` and `predict`, entered directly.

It serves a model with one linear model and no other term.
"""

import functools
import math

import numpy as np

from .._input.checks import NO_INTEGERS, NO_NUMBERS
from .._input.design import Design, raise_for
from .._jit import clock as phase
from .._jit.clock import python_lap
from .._jit.kernel import unchecked
from .._linalg.solvers import fastest_solver, find_solver
from .._runtime.status import NOT_FINITE
from .._store.records import WEIGHT
from .._store.tasks import NO_EXTENTS
from .kernels.forecasts import JUDGED, judging
from .kernels.layout import FREEDOM, NOISE, SURPRISE, THETA, TaskFits, stand_in_width, summary_width
from .kernels.read import predict_scores
from .kernels.stand_ins import fade_stand_ins
from .kernels.stream import ADD, WITHDRAW, take_in, update_sums
from .kernels.sweep import SETTLE, sweeping
from .long_tasks import LongTasks, least_rows
from .model import MixedModel
from .options import Options
from .scaling import NOTHING

_entry = functools.cache(unchecked)  # so that later models never wait for the compiler's lock


def serves(model: MixedModel) -> bool:
    return len(model.effects) == 1 and not model.terms


class SinglePredictor:
    """Its buffers make it no more thread-safe than its model."""

    def __init__(self, model: MixedModel) -> None:
        self.store, self.effects, self.fences, self.work = model.store, model.effects[0], model.fences, model.work
        self.origin, self.unit = model.scaling.origin, model.scaling.unit
        self.slots, self.starts = np.zeros(1, np.int64), np.zeros(2, np.int64)
        self.means, self.variances, self.prior = np.zeros(JUDGED), np.zeros(JUDGED), self.effects.prior
        self.groups = self.slots, self.starts, NO_INTEGERS
        self.outs = (self.means, NO_NUMBERS, NO_NUMBERS), (self.means, self.variances, NO_NUMBERS)
        self.kernel = _entry(predict_scores)

    def score(self, X: np.ndarray, slot: int, in_full: bool) -> bool:
        """Set the standardised `means`, and maybe `variances`, of a few rows. False if one leaves the fences."""
        self.slots[0], self.starts[1] = slot, len(X)
        summaries = self.store.tables["summaries0"].array
        return self.kernel(X, self.groups, summaries, self.prior, self.fences, self.outs[in_full], self.work)


class SingleLearner(SinglePredictor):
    def __init__(self, model: MixedModel) -> None:
        super().__init__(model)
        plan, family, d = model.plan, model.family, model.plan.d
        self.plan, self.schedule, self.errors, self.traits = plan, model.schedule, model.errors, family.traits
        self.long_from = least_rows(plan)
        self.places, self.noise, self.freedom = np.zeros(1, np.int64), np.zeros(1), np.zeros(1)
        self.signs, self.novelty, self.bounds = np.zeros((1, 2)), np.zeros(1), np.zeros(2, np.int64)
        self.judged = self.slots, self.starts, NO_INTEGERS, self.noise, self.freedom, model.scaling.noise_unit
        widths = THETA + d, summary_width(d, self.effects.k), 0, stand_in_width(d - 1)
        self.with_stand_in = TaskFits(*(np.zeros((min(width, 1), width)) for width in widths))
        self.fits = self.with_stand_in._replace(stand_ins=NOTHING)
        sweep = sweeping(family.on_rows if model.store.has_rows else family.on_moments)
        effects, solver = self.effects, find_solver(fastest_solver(d, self.effects.k + 1))
        self.solver = _entry(solver.solve) if (self.prior.psi > 0).all() else None  # else some entries are held at zero
        self.system = effects.sums.blocks, effects.sums.b, self.prior.ridge, effects.basis, effects.memory, self.work
        self.basis = effects.basis.reshape(-1)
        self.take_in, self.judge, self.sweep, self.update_sums = map(
            _entry, (take_in, judging(family.link), sweep, update_sums)
        )

    def _foresee(self, design: Design, slot: int) -> tuple:
        """`track_record.foresee`."""
        X, y, weights, _, _, exposures = design
        if len(y) > JUDGED:
            X, y, weights, exposures = X[-JUDGED:], y[-JUDGED:], weights[-JUDGED:], exposures[-JUDGED:]
        self.score(X, slot, True)
        prior, summaries = self.prior, self.store.tables["summaries0"].array
        if slot < 0:
            self.noise[0], self.freedom[0] = prior.typical_noise, 0.0
        else:
            self.noise[0] = summaries.item(slot, NOISE)
            self.freedom[0] = max(min(summaries.item(slot, FREEDOM) + prior.trust / 2, prior.pooled_dof + 1), 2)
        return self.origin, self.unit, self.means, self.variances, y, weights, exposures, NO_NUMBERS

    def _take_in(self, design: Design, slot: int, decay: float) -> float:
        """`DataPlan.take_in`."""
        (X, y, weights, groups, _, exposures), store, plan = design, self.store, self.plan
        tables, extents, columns = store.tables, NO_EXTENTS, X
        if store.has_rows:
            self.places[0], extents = store.place_one(slot, len(y), decay), tables["extents"].array
            columns = np.ascontiguousarray(np.column_stack([X, exposures])) if len(exposures) else X
        amounts = tables["amounts"].array if "amounts" in tables else NOTHING
        failed, strain = self.take_in(
            (X, y, weights, NO_INTEGERS),
            (columns, plan.exposure_at),
            (groups.starts, self.slots, self.places, decay, self.traits.is_quadratic),
            (
                tables["records"].array,
                tables["ranges"].array,
                tables["wild"].array,
                amounts,
                store.arena.array,
                extents,
            ),
            self.prior.scaling,
            self.fences,
            self.work,
        )
        if failed >= 0:
            plan.refuse(design, 0)
        return strain

    def _settle(self, slot: int, rows: int, added: float, decay: float, clock: np.ndarray) -> None:
        """`step.settle`, into `fits`."""
        store, plan, long, own = self.store, self.plan, None, slice(slot, slot + 1)
        stored, starts, stand_ins = NOTHING, NO_INTEGERS, NOTHING
        if store.has_rows:
            stored, starts = store.rows_of(slot), self.bounds
            if plan.stand_ins:
                stand_ins = store.tables[plan.stand_ins[0]].array[own]
                if decay != 1.0:
                    stand_ins *= fade_stand_ins(plan.d, decay)
            elif (len(stored) >= self.long_from or decay != 1.0) and LongTasks.are_among(plan, store, self.slots):
                long = LongTasks(plan, store, self.slots, np.array([rows]), np.array([added]), decay)
                stored, stand_ins = stored[long.skipped.item() :], long.stand_ins[0]
            starts[1] = len(stored)
        fits = self.with_stand_in if len(stand_ins) else self.fits
        data = store.tables["records"].array[own], stored, starts, stand_ins, NO_NUMBERS, NO_NUMBERS, plan.exposure_at
        if self.sweep(SETTLE, data, self.effects.for_learning, fits, clock, self.work) >= 0:
            raise_for(NOT_FINITE, store.index.ids[slot], {})
        if long:
            long.keep([fits])
        elif len(stand_ins):
            stand_ins[:] = fits.stand_ins

    def step(self, design: Design, decay: float, options: Options) -> tuple[np.ndarray, bool, np.ndarray]:
        """`step.step_many`, for one task whose rows all have weight."""
        store, schedule, effects, groups, clock = self.store, self.schedule, self.effects, design.groups, options.clock
        known, rows, auto_refine = store.index.slots.get(groups.keys[0], -1), len(design.y), options.auto_refine
        forecasts, added = self._foresee(design, known), design.weights.sum() if len(design.weights) else rows
        self.slots[0] = slot = store.open_one(groups.ids[0], groups.keys[0])
        schedule.note_growth(float(added), len(store.index.ids), auto_refine)
        python_lap(clock, phase.CHECKS)
        tables = store.tables
        marks, own = tables["wild"].array, tables["summaries0"].array[slot : slot + 1]
        was_wild, strain = marks.item(slot), self._take_in(design, slot, decay)
        is_wild, fits = marks.item(slot), self.fits
        schedule.note_strain(strain, int(is_wild > was_wild), auto_refine)
        self.judge(forecasts, self.judged, self.traits, marks, tables["errors"].array, self.errors, self.work)
        self._settle(slot, rows, added, decay, clock)
        python_lap(clock, phase.FIT)
        if was_counted := known >= 0 and not was_wild:
            self.update_sums(effects.sums, own, WITHDRAW, 0.0)
        own[:] = fits.summaries
        if (
            self.update_sums(effects.sums, own[:0] if is_wild else own, ADD, self.traits.intercept_ridge)
            and was_counted
        ):
            effects.sum_afresh(store.table("summaries0"), store.table("wild")[:, 0] == 0)
        self.signs[0, 0] = fits.states.item(SURPRISE)
        self.signs[0, 1] = math.log(own.item(NOISE) / self.prior.typical_noise)
        self.novelty[0] = 0.0 if is_wild else added / tables["records"].array.item(slot, WEIGHT)
        schedule.note_signs(self.signs, self.novelty, auto_refine)
        python_lap(clock, phase.ACCUMULATE)
        if not (self.solver and self.solver(*self.system) and math.isfinite(self.basis.dot(self.basis))):
            effects.solve()
        python_lap(clock, phase.SOLVE)
        return self.slots, is_wild > 0, self.slots if is_wild > was_wild else NO_INTEGERS
