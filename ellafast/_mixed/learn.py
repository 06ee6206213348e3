"""The ways in which an estimator learns. Each returns the model that results, and a failure changes nothing."""

import contextlib

import numpy as np

from .._input.checks import NO_INTEGERS
from .._input.design import Design
from .._jit import clock as phase
from .._jit.clock import python_lap
from .._store.records import HEADER, WEIGHT
from .._store.tasks import TaskStore
from . import single, sorted_stream, track_record
from .model import MixedModel
from .nonlinear.bend import bent
from .options import Options
from .rebuild import Draft, calibrated
from .schedule import CalibrationDue
from .step import step_many, sum_afresh, warn_of_wild, weights_of, withdraw_from_terms
from .task_data import DataPlan
from .terms.term import STRONG_DECAY
from .widen import widened

_MOST_VACANT = 0.25  # slots for each task: closing them then adds a constant to the cost of each forget


def add_rows(draft: Draft, design: Design, decay: float, threads: int) -> np.ndarray:
    """Returns the tasks' slots."""
    slots = draft.data.admit(design.groups.ids, design.groups.keys)
    draft.plan.take_in(draft.data, design, slots, decay, threads, draft.terms)
    return slots


def _calibrate(draft: Draft, options: Options, design: Design | None = None, decay: float = 1.0) -> MixedModel:
    python_lap(options.clock, phase.CHECKS)
    was_wild, slots = draft.data.table("wild").nonzero()[0], NO_INTEGERS
    if design is not None:
        slots, draft = (
            add_rows(draft, design, decay, options.threads),
            draft._replace(seen=draft.seen + weights_of(design).sum()),
        )
    python_lap(options.clock, phase.FIT)
    if draft.plan.curves is not None and draft.has_all_rows:
        draft = bent(draft, options)
    model = calibrated(draft, options)
    if len(now_wild := model.store.table("wild").nonzero()[0]):
        warn_of_wild(model, np.setdiff1d(now_wild, was_wild), design, slots)
    python_lap(options.clock, phase.CALIBRATE)
    return model


def _draft(model: MixedModel, plan: DataPlan, data: TaskStore) -> Draft:
    seen, has_all_rows = model.schedule.seen, not (plan.stand_ins and len(model.store))
    return Draft(plan.renewed(), model.seed, data, model.copied_terms(plan), seen, has_all_rows)


def fit(plan: DataPlan, seed: int, design: Design, options: Options) -> MixedModel:
    return _calibrate(Draft(plan, seed, plan.new_store(), plan.new_terms()), options, design)


def _without_vacancies(model: MixedModel) -> MixedModel:
    return model.on(model.store.copy()) if model.store.index.vacant else model


def refine(model: MixedModel, options: Options) -> MixedModel:
    if not len(model.store):
        return model
    model = _without_vacancies(model)
    refined = _calibrate(_draft(model, model.plan, model.store), options)
    track_record.carry_over(model, model.store.table("errors"), refined)
    return refined


def partial_fit(model: MixedModel, plan: DataPlan, design: Design, decay: float, options: Options) -> MixedModel:
    """One ELLA step in place, or a calibration of a copy. `plan` may have more features or names than the model's."""
    run = options.exclusively(_watch_classes, model, design) if plan.stand_ins and plan.family.of_classes else None
    same_features = plan is model.plan or plan.schema.sources() == model.schema.sources()
    if same_features:
        try:
            if plan is model.plan and not model.store.is_small_beside(len(design.groups.ids), len(design.y)):
                options.exclusively(model.store.atomically, _step, model, design, decay, options, run)
                return model
            copy = model.on(model.store.copy(), plan)
            copy.store.atomically(_step, copy, design, decay, options, run)
            return copy
        except CalibrationDue:
            pass
    foreseen = options.exclusively(track_record.foresee, model, plan.schema, design)
    data = model.store.copy([*model.plan.widths, "errors"])
    errors = data.table("errors").copy()
    data = data if same_features else widened(data, model.plan, plan)
    new = _calibrate(_draft(model, plan, data), options, design, decay)
    track_record.carry_over(model, errors, new)
    track_record.record(new, foreseen[0], foreseen[1], new.store.index.find_keys(design.groups.keys))
    new.views["schedule/run"][:] = 0.0 if run is None else run
    return new


def _watch_classes(model: MixedModel, design: Design) -> np.ndarray:
    run, slots = model.views["schedule/run"].copy(), model.store.index.find_keys(design.groups.keys)
    earlier = np.zeros((len(slots), 3))
    earlier[slots >= 0] = model.store.table("records")[
        np.ix_(slots[slots >= 0], np.array([WEIGHT, HEADER + model.plan.d - 1, -1]))
    ]
    sorted_stream.watch(run, design.y, np.diff(design.groups.starts), earlier)
    return run


def _step(model: MixedModel, design: Design, decay: float, options: Options, run: np.ndarray | None) -> None:
    # While every y is zero the rate has no unit, and a stand-in for the first event would be expanded far too low.
    if model.family.has_grain and not model.scaling.centre[-1] and design.y.any():
        raise CalibrationDue
    is_single = len(design.groups.ids) == 1 and not len(design.groups.order)
    if is_single and (decay > STRONG_DECAY or not model.learners) and (model.single or single.serves(model)):
        model.single = model.single or single.learner_of(model)
        slots, has_wild, newly_wild = model.single.step(design, decay, options)
    else:
        slots, has_wild, newly_wild = step_many(model, design, decay, options)
    if has_wild:
        warn_of_wild(model, newly_wild, design, slots)
    if run is not None:
        model.views["schedule/run"][:] = run
    if model.plan.stand_ins:
        model.store.drop_rows(model.store.index.find_keys(design.groups.keys))


def _withdraw(model: MixedModel, slot: int) -> None:
    summaries = [model.summaries(h)[slot : slot + 1].copy() for h in range(len(model.effects))]
    is_tame = not model.store.table("wild")[slot, 0]
    model.store.open_slots(slots := np.array([slot], np.int64))
    if not withdraw_from_terms(model, slots, 0.0):
        raise CalibrationDue
    model.store.vacate(slot)
    for h, (effects, own) in enumerate(zip(model.effects, summaries) if is_tame else ()):
        if effects.exchange(own, own[:0]):
            sum_afresh(effects, h, model.store)
        effects.solve()


def forget(model: MixedModel, slot: int, options: Options) -> MixedModel:
    """In place for a small part of a large model. Else the others are rebuilt, which clears the scaling of it too."""
    store = model.store
    weight, left = store.table("records").item(slot, WEIGHT), store.count - 1
    if model.schedule.can_spare(weight, left):
        with contextlib.suppress(CalibrationDue):
            options.exclusively(store.atomically, _withdraw, model, slot)
            return _without_vacancies(model) if len(store.index.vacant) > _MOST_VACANT * left else model
    model = model.on(store.copy(without=slot))
    for name, term in model.learners.items():
        term.forget(store.rows_of(slot), model.plan.at[name], model.store)
    model = model.with_terms(model.terms)  # which join again
    model.schedule.shrink_to(len(model.store), model.store.table("records")[:, WEIGHT].sum())
    model.sum_afresh()
    model.errors[:2] = model.store.table("errors")[model.tame(), :2].sum(axis=0)  # what the others have shown
    return refine(model, options) if options.auto_refine else model
