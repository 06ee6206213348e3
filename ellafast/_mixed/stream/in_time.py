"""The streaming step of a model with a clock, from outside."""

from typing import Any

import numpy as np

from ..._input.checks import NO_NUMBERS
from ..._input.clock_kernels import add_waves
from ..._input.design import Design
from ..._input.one_row import ONE_ROW
from ..._jit.kernel import unchecked
from ..._jit.shelf import SHELF
from ..._runtime.memory import scratch
from ..._store.records import ROWS, WEIGHT
from ..._store.rows import COUNT
from ..layout import NOTHING, STRONG_DECAY
from ..model import MixedModel
from ..options import Options
from ..predict.rows import score_groups
from ..schedule import WEIGHT_THEN
from ..tasks.kernels.read import TOLD, RowGroups, RowScores
from ..tasks.shards import log_totals
from ..terms.paths.kernels.absorb import NOTES
from ..terms.paths.paths import Paths
from ..terms.term import Part
from ..wild_warnings import warn_of_strays
from . import track_record
from .event import Event
from .kernels import step as kernels
from .kernels.forecasts import Forecasts
from .kernels.in_time import (
    ABSORB,
    CLOSE,
    FORESEE,
    INSIST,
    OPEN,
    REFIT,
    REPLAY,
    STRAYED,
    Agenda,
    shelve_setup,
    step_in_time,
)
from .settle import withdraw_from_terms
from .shelves import Shelves
from .slopes import SlopeStep
from .step import CalibrationDue, finish

_STOPS = kernels.CALIBRATE | kernels.REFUSE | kernels.OVERFLOW
_ALL_STAGES = FORESEE | OPEN | ABSORB | REFIT | CLOSE
_FIRST_ROW = np.zeros(1, np.int64)
_MUCH = 0.25  # of the model's weight, or of a task's rows


class TimedStepper:
    """As `Stepper`. One that `insists` takes the rows in even where a calibration is due."""

    def __init__(self, model: MixedModel, paths: Paths, insists: bool = False) -> None:
        self.paths, self.insists, self.counters, self.d = paths, INSIST * insists, model.schedule.counters, model.plan.d
        self.work, self.kernel, self.slot = scratch(len(model.work)), unchecked(step_in_time), np.zeros(1, np.int64)
        self.shelf, self.event = np.empty(2 * SHELF), Event(model.plan)
        self.heads = [(effects.prior, effects.sums, effects.name) for effects in model.effects]
        self.one_row = self._room(np.zeros(1, np.int64), np.ones(1, np.int64), 1)
        # While every y is zero a rate has no unit, and one time shows no step.
        self.awaits_event = model.family.has_amounts and not model.scaling.centre[-1] and not insists
        self.awaits_step = paths.clock.first == paths.clock.last and not paths.clock.is_fixed
        self.shelves, self.replays = Shelves(model, self.one_row[2]), not model.plan.keeping.drops_rows
        self.has_waves = paths.clock.features > 0
        is_plain = len(self.heads) == 1 and len(model.terms) == 1 and model.plan.curves is None
        self.shelves_events = is_plain and not (self.awaits_event or self.awaits_step or insists)

    def _room(self, owners: np.ndarray, from_end: np.ndarray, tasks: int) -> tuple[Agenda, Forecasts, np.ndarray]:
        """With the forecasts and the ledger."""
        count, d = len(owners), self.d
        notes, beliefs = np.empty((count, NOTES + 2 * self.paths.at.groupings)), np.empty((tasks, 1 + d + d * d))
        agenda = Agenda(
            owners, from_end, from_end.copy(), np.empty((count, 0)), NO_NUMBERS, notes, beliefs, np.zeros(tasks)
        )
        scores = RowScores(np.zeros(count), np.zeros(count), NO_NUMBERS, np.zeros((tasks, TOLD)))
        return agenda, Forecasts(scores, NOTHING), np.zeros((tasks, kernels.FACTS))

    def _in_order(self, design: Design, at: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """In order of time: the call's rows, and the first two fields of an `Agenda`."""
        (_, _, starts, order), stamps = design.groups, design.X[:, at]
        positions = np.argsort(stamps[order] if len(order) else stamps, kind="stable").astype(np.int64, copy=False)
        owners = np.repeat(np.arange(len(starts) - 1, dtype=np.int64), np.diff(starts))[positions]
        return order[positions] if len(order) else positions, owners, starts[owners + 1] - positions

    def _is_due(self, model: MixedModel, design: Design, slots: np.ndarray, decay: float, options: Options) -> bool:
        """What a strong decay takes from the tasks, only a calibration can take from the shared paths."""
        if self.awaits_event and design.y.any():
            return True
        if (
            self.awaits_step
            and (design.X[:, model.schema.shown] != self.paths.clock.stamps(np.array(self.paths.clock.last))).any()
        ):
            return options.auto_refine
        faded = (1 - decay) * model.store.table("records")[slots, WEIGHT].sum() if decay <= STRONG_DECAY else 0.0
        return options.auto_refine and faded > _MUCH * self.counters.item(WEIGHT_THEN)

    def _shelve(
        self, model: MixedModel, h: int, given: Any, agenda: Agenda, made: Forecasts, ledger: np.ndarray
    ) -> None:
        """`given` are the fields of `Call` and `Tables`."""
        store, paths, (prior, sums, name), self.event.design = model.store, self.paths, self.heads[h], None
        step = *given, ledger, model.fences, self.counters, 0, False
        head, record = (
            (prior, sums, store.tables[name].array, NOTHING, 0, NO_NUMBERS),
            (store.tables["errors"].array, model.errors),
        )
        on_paths = paths.timelines(h, store), paths.columns[h], paths.clock.far, self.replays, 1 / len(self.heads)
        unchecked(shelve_setup)(self.shelf, (step, head, on_paths, agenda, (made, record)))

    def step(self, model: MixedModel, design: Design, decay: float, options: Options) -> None:
        """Inside the store's `atomically`."""
        if not (self.shelves_events and design.groups.starts is ONE_ROW and decay > STRONG_DECAY):
            return self._step_any(model, design, decay, options)
        store, shelves, event, task = model.store, self.shelves, self.event, design.groups.keys[0]
        (lines,), (agenda, _, ledger), clock = self.paths.lines, self.one_row, self.paths.clock
        event.slot[0] = slot = store.open_one(task, task, shelves.restore, False)
        lines.open_to(store, agenda.levels)
        event.place[0] = store.place_one(slot, 1, decay, self.replays and (decay < 1.0 or bool(store.fading)))
        if not (design is event.design and shelves.hold_for(store)):
            call = event.call_for(model, design)
            shelves.put_frames(model)
            for table in (lines.everyone, lines.levels, lines.log):
                table.lend(shelves.lease)
            self._shelve(model, 0, (call, model.plan.tables_of(store)), *self.one_row)
            event.design = design
        event.fill(model)
        if self.has_waves:
            unchecked(add_waves)(clock.dial, design.X, model.schema.features, event.features)
        now = decay, store.count, options.auto_refine, store.changes
        if left := self.kernel(_ALL_STAGES, self.shelf, now, shelves.array, 0, options.clock, self.work):
            if left & REPLAY and not left & _STOPS:
                self._replay(model, design, event.slots, agenda.late, decay)
                now = *now[:3], 0
                left = self.kernel(REFIT | CLOSE, self.shelf, now, NOTHING, left & ~REPLAY, options.clock, self.work)
            self._finish(model, left, design, event.slots, ledger, (_FIRST_ROW, agenda.places), options)
        model.plan.keeping.let_go(store, event.slots)

    def _step_any(self, model: MixedModel, design: Design, decay: float, options: Options) -> None:
        store, plan, paths, (ids, keys, _, _) = model.store, model.plan, self.paths, design.groups
        if len(design.y) == 1:
            slots, self.slot[0] = self.slot, store.open_one(ids[0], keys[0])
            rows, (agenda, forecasts, ledger) = _FIRST_ROW, self.one_row
        else:
            slots, (rows, owners, from_end) = store.open_many(ids, keys), self._in_order(design, plan.schema.shown)
            agenda, forecasts, ledger = self._room(owners, from_end, len(ids))
        may_be_due = self.awaits_event or self.awaits_step or decay <= STRONG_DECAY
        if may_be_due and self._is_due(model, design, slots, decay, options):
            raise CalibrationDue
        slopes = SlopeStep(model, paths.sloped, design, slots, decay) if paths.sloped else None
        if not decay:
            withdraw_from_terms(model, slots, decay)
        parts = plan.read_terms(model.terms, design, store, slots, clock=options.clock)
        agenda = agenda._replace(levels=parts[0].columns) if plan.groupings else agenda
        for lines in paths.lines:
            lines.open_to(store, agenda.levels)
        replays, is_softmax = self.replays, len(self.heads) > 1
        if in_stages := is_softmax or slopes:
            with np.errstate(all="ignore"):  # the step itself refuses a row that is not finite
                forecasts = track_record.foresee(model, design, slots, parts)
                rivals = _rivals(model, design, slots, parts) if is_softmax else []
        unread = [True] * len(ids) if replays and decay > STRONG_DECAY and (decay < 1.0 or store.fading) else []
        given = plan.arrival(store, design, [part.columns for part in parts], slots, decay, unread)
        now = decay, store.count, options.auto_refine, 0

        def run(stages: int, h: int, left: int, own: Agenda = agenda, made: Forecasts = forecasts) -> int:
            self._shelve(model, h, given, own, made, ledger)
            return self.kernel(stages | self.insists, self.shelf, now, NOTHING, left, options.clock, self.work)

        if not in_stages:
            at_once = decay > STRONG_DECAY or not replays
            left = run(FORESEE | OPEN | ABSORB | (REFIT | CLOSE) * at_once, 0, 0) | REPLAY * (not at_once)
        elif not (left := run(OPEN, 0, 0)):
            for h, own in enumerate(slopes.offsets(parts, rivals) if slopes else rivals):
                spare = self._room(agenda.owners, agenda.from_end, len(ids))[1]
                left = run(FORESEE | ABSORB, h, left, agenda._replace(rivals=own[rows]), spare) | REPLAY
            if slopes:
                slopes.restore_sites(rows, agenda.places)
        if left & REPLAY and not left & _STOPS:
            self._replay(model, design, slots, agenda.late, decay)
            if slopes:
                slopes.teach_homes()
            left &= ~REPLAY
            for h in range(len(self.heads)):
                left = left if left & _STOPS else run(REFIT | CLOSE * (h == len(self.heads) - 1), h, left)
        if left:
            self._finish(model, left, design, slots, ledger, (rows, agenda.places), options)
        plan.keeping.let_go(store, slots)

    def _replay(self, model: MixedModel, design: Design, slots: np.ndarray, late: np.ndarray, decay: float) -> None:
        """Filter tasks again from their rows: after a late one or a strong decay, and where classes have moved far."""
        store, added = model.store, np.diff(design.groups.starts)
        store.fade_new_rows()
        held = store.extents[slots, COUNT]
        is_whole = held == store.table("whitened0")[slots, ROWS] if model.plan.keeping.drops_rows else True
        has_moved = (added > np.maximum(_MUCH * held, 1)) & (len(self.heads) > 1)
        if len(chosen := slots[is_whole & ((late > 0) | has_moved | (decay <= STRONG_DECAY))]):
            self.paths.replay(model.plan.shard(store, chosen), store, model.certain_priors)
        late[:] = 0.0

    def _finish(
        self,
        model: MixedModel,
        left: int,
        design: Design,
        slots: np.ndarray,
        ledger: np.ndarray,
        placed: Any,
        options: Options,
    ) -> None:
        if left & STRAYED and not left & _STOPS:
            rows, places = placed
            warn_of_strays(model.schema, design, rows[~self.paths.counted(model.store.arena.array[places])])
        if left := left & _STOPS or left & ~STRAYED:
            finish(model, left, design, slots, ledger, options.clock)


def _rivals(model: MixedModel, design: Design, slots: np.ndarray, parts: list[Part]) -> list[np.ndarray]:
    """For each class, the offset that makes it one of two."""
    groups = RowGroups(slots, design.groups.starts, design.groups.order)
    scores = np.array(
        [out.means for out in score_groups(model, model.plan.features(design.X), groups, parts, False)[0]]
    )
    return [-log_totals(np.delete(scores, h, axis=0)) for h in range(len(scores))]
