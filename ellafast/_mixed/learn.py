"""The ways in which an estimator learns. Each returns the model that results, and a failure changes nothing."""

import contextlib
from collections.abc import Callable
from typing import Any

import numpy as np

from .._input.checks import NO_INTEGERS
from .._input.design import Design
from .._jit import clock as phase
from .._jit.clock import python_lap
from .._store.records import WEIGHT
from .._store.tasks import TaskStore
from .calibration.nonlinear.bend import bent
from .calibration.rebuild import Draft, calibrated
from .calibration.reclass import with_classes
from .calibration.reclock import reclocked
from .calibration.widen import widened
from .model import MixedModel
from .options import Options
from .plan import DataPlan
from .schedule import SEEN
from .stream import sorted_classes, track_record
from .stream.cases import cases_of
from .stream.in_time import TimedStepper
from .stream.kernels.forecasts import Forecasts
from .stream.settle import withdraw_from_terms
from .stream.step import CalibrationDue, Stepper
from .wild_warnings import warn_of_wild

_MOST_VACANT = 0.25  # slots for each task: closing them then adds a constant to the cost of each forget


def _calibrate(draft: Draft, options: Options, design: Design | None = None, decay: float = 1.0) -> MixedModel:
    python_lap(options.clock, phase.CHECKS)
    was_wild, slots = draft.data.table("wild").nonzero()[0], NO_INTEGERS
    if draft.plan.clock and draft.has_all_rows:
        draft = reclocked(draft, design, options.threads)
    if design is not None:
        slots = draft.plan.take_in(draft.data, design, draft.terms, decay, options.threads)
        draft = draft._replace(seen=draft.seen + (design.weights.sum() if len(design.weights) else len(design.y)))
    python_lap(options.clock, phase.FIT)
    if draft.plan.curves is not None and draft.has_all_rows:
        draft = bent(draft, options)
    model = calibrated(draft, options)
    if len(now_wild := model.store.table("wild").nonzero()[0]):
        warn_of_wild(model, np.setdiff1d(now_wild, was_wild), design, slots)
    python_lap(options.clock, phase.CALIBRATE)
    return model


def _draft(model: MixedModel, plan: DataPlan, data: TaskStore) -> Draft:
    seen, has_all_rows = model.schedule.counters.item(SEEN), not (plan.keeping.drops_rows and len(model.store))
    past = None if has_all_rows or model.tallies is None else model.grounds.past(model.family.parameters, model.tallies)
    return Draft(plan.renewed(), model.seed, data, model.copied_terms(plan), seen, has_all_rows, None, past)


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


def _has_same_features(model: MixedModel, plan: DataPlan) -> bool:
    return plan is model.plan or plan.schema.sources() == model.schema.sources()


def partial_fit(model: MixedModel, plan: DataPlan, design: Design, decay: float, options: Options) -> MixedModel:
    """One ELLA step in place, or a calibration of a copy. `plan` may have gained features, names or classes."""
    if has_new_classes := plan.classes is not model.classes:
        model = with_classes(model, model.plan.with_classes(plan.classes))
    run = options.exclusively(sorted_classes.watch, model, design) if _may_be_sorted(plan) else None
    if _has_same_features(model, plan) and not has_new_classes:
        try:
            if plan is model.plan and not model.store.is_small_beside(len(design.groups.ids), len(design.y)):
                options.exclusively(model.store.atomically, _step, model, design, decay, options, run)
                return model
            copy = model.on(model.store.copy(), plan)
            copy.store.atomically(_step, copy, design, decay, options, run)
            return copy
        except CalibrationDue:
            pass
    return with_calibration(model, plan, design, decay, options, run)


def with_calibration(
    model: MixedModel, plan: DataPlan, design: Design, decay: float, options: Options, run: np.ndarray | None = None
) -> MixedModel:
    """`partial_fit`, where no step will do."""
    if not options.may_calibrate:
        raise CalibrationDue
    if model.paths and plan.keeping.drops_rows and len(model.store):
        return _step_and_refine(model, plan, design, decay, options, run)
    forecasts = options.exclusively(_foresee, model, plan, design)
    data = model.store.copy([*model.plan.widths, "errors"])
    errors = data.table("errors").copy()
    data = data if _has_same_features(model, plan) else widened(data, model.plan, plan)
    new = _calibrate(_draft(model, plan, data), options, design, decay)
    track_record.carry_over(model, errors, new)
    track_record.record(model, forecasts, design, new)
    new.views["schedule/run"][:] = 0.0 if run is None else run
    return new


def _step_and_refine(
    model: MixedModel, plan: DataPlan, design: Design, decay: float, options: Options, run: np.ndarray | None
) -> MixedModel:
    """With no rows to run filters on again, the new ones go in as a stream's do, and the calibration comes after."""
    if _has_same_features(model, plan):
        new = model.on(model.store.copy(), plan)
    else:
        draft = _draft(model, plan, widened(old := model.store.copy(), model.plan, plan))
        fills, draft.terms["paths"] = plan.schema.fills, plan.new_term("paths")
        values = {source: fills.get(source.column, 0.0) * (source.kind == "number") for source in plan.sources()}
        model.paths.widen(draft.terms["paths"], (old, draft.data), model.plan.sources(), values)
        track_record.carry_over(model, old.table("errors"), new := _calibrate(draft, options))
    new.stepper = TimedStepper(new, new.paths, insists=True)
    new.store.atomically(_step, new, design, decay, options._replace(auto_refine=False), None)
    new = refine(new, options)
    new.views["schedule/run"][:] = 0.0 if run is None else run
    return new


def _stepper(model: MixedModel) -> Any:
    if model.stepper is None:
        model.stepper = TimedStepper(model, model.paths) if model.paths else Stepper(model)
    return model.stepper


def _notes_cases(model: MixedModel) -> bool:
    return model.tallies is not None and model.grounds.has_room(model.tallies)


def _may_be_sorted(plan: DataPlan) -> bool:
    return plan.keeping.drops_rows and plan.family.of_classes


def bare_step(model: MixedModel) -> Callable[[MixedModel, Design, float, Options], None] | None:
    """What `partial_fit` does with a few rows inside the store's `atomically`, if it does nothing else with them."""
    return None if _notes_cases(model) or _may_be_sorted(model.plan) else _stepper(model).step


def _step(model: MixedModel, design: Design, decay: float, options: Options, run: np.ndarray | None) -> None:
    if model.tallies is None or not _notes_cases(model):
        _stepper(model).step(model, design, decay, options)
    else:  # a filter cannot look back at the rows, and a new task's rows say little before it has learned them
        cases = model.paths and cases_of(model, design, are_learned=False)
        _stepper(model).step(model, design, decay, options)
        model.grounds.note(model.tallies, cases or cases_of(model, design, are_learned=True))
    if run is not None:
        model.views["schedule/run"][:] = run


def _foresee(model: MixedModel, plan: DataPlan, design: Design) -> Forecasts:
    """For rows that may have more features than the model."""
    now = {source: a for a, source in enumerate(plan.schema.sources())}
    slots = model.store.index.find_keys(design.groups.keys)
    if len(now) > model.schema.features:
        design = design._replace(X=design.X.take([now[source] for source in model.schema.sources()], axis=1))
    parts = model.plan.read_terms(model.terms, design, model.store, slots, admits=False)
    return track_record.foresee(model, design, slots, parts)


def _withdraw(model: MixedModel, slot: int) -> None:
    summaries = [model.summaries(h)[slot].copy() for h in range(len(model.effects))]
    is_tame = not model.store.table("wild")[slot, 0]
    model.store.open_slots(slots := np.array([slot], np.int64))
    if not withdraw_from_terms(model, slots, 0.0):
        raise CalibrationDue
    model.store.vacate(slot)
    for effects, own in zip(model.effects, summaries) if is_tame else ():
        effects.withdraw(own, model.store)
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
