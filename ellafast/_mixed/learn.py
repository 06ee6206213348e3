"""The ways in which an estimator learns. Each returns the model that results, and a failure changes nothing."""

from collections.abc import Iterator

import numpy as np

from .._input.checks import NO_INTEGERS
from .._input.design import Design, raise_for
from .._jit import clock as phase
from .._jit.clock import python_lap
from .._runtime.status import NOT_FINITE
from .._store.records import HEADER, WEIGHT
from .._store.tasks import TaskStore
from . import sorted_stream, wild
from .kernels.layout import TaskFits
from .model import MixedModel
from .options import Options
from .rebuild import calibrated
from .schedule import signs_of
from .shards import Overflow, Shard
from .task_data import DataPlan
from .widen import widened


class _CalibrationDue(Exception):
    """Undoes a streaming step."""


def _weights_of(design: Design) -> np.ndarray:
    """Of each task's rows in a call."""
    starts, order, weights = design.groups.starts, design.groups.order, design.weights
    if not len(weights):
        return starts[1:] - starts[:-1]
    return np.add.reduceat(weights[order] if len(order) else weights, starts[:-1])


def add_rows(plan: DataPlan, data: TaskStore, design: Design, decay: float, threads: int) -> np.ndarray:
    """To a store that no model has yet. Returns the tasks' slots."""
    slots = data.admit(design.groups.ids, design.groups.keys)
    plan.take_in(data, design, slots, decay, threads)
    return slots


def warn_of_wild(
    model: MixedModel, newly: np.ndarray, design: Design | None = None, slots: np.ndarray = NO_INTEGERS
) -> None:
    """Of the first wild value in a call's rows, whose tasks have these slots; or else of a `newly` wild task."""
    ids, names, marks = model.store.index.ids, model.schema.source_names(), model.store.table("wild")[:, 0]
    for t in np.flatnonzero(marks[slots]).tolist():
        if design is not None and (
            found := wild.find_in_rows(design.X, design.y, design.groups, t, model.fences, names)
        ):
            return wild.warn_of_task(ids[slots[t]], *found, int((newly != slots[t]).sum()))
    if len(newly):
        found = wild.find_in_range(model.store.table("ranges")[newly[0]], model.fences, names)
        wild.warn_of_task(ids[newly[0]], *found, len(newly) - 1)


def _calibrate(
    plan: DataPlan, seed: int, data: TaskStore, seen: float, options: Options, design: Design | None, decay: float = 1.0
) -> MixedModel:
    python_lap(options.clock, phase.CHECKS)
    was_wild = np.flatnonzero(data.table("wild"))
    slots = NO_INTEGERS if design is None else add_rows(plan, data, design, decay, options.threads)
    python_lap(options.clock, phase.FIT)
    model = calibrated(plan, seed, data, seen + (0.0 if design is None else _weights_of(design).sum()), options)
    if len(now_wild := np.flatnonzero(model.store.table("wild"))):
        warn_of_wild(model, np.setdiff1d(now_wild, was_wild), design, slots)
    python_lap(options.clock, phase.CALIBRATE)
    return model


def fit(plan: DataPlan, seed: int, design: Design, options: Options) -> MixedModel:
    return _calibrate(plan, seed, plan.new_store(), 0.0, options, design)


def refine(model: MixedModel, options: Options) -> MixedModel:
    if not len(model.store):
        return model
    return _calibrate(model.plan, model.seed, model.store, model.schedule.seen.item(), options, None)


def partial_fit(model: MixedModel, plan: DataPlan, design: Design, decay: float, options: Options) -> MixedModel:
    """One ELLA step in place, or a calibration of a copy. `plan` may have more features or names than the model's."""
    run = _watch_classes(model, design) if plan.stand_ins and plan.family.of_classes else None
    if plan is model.plan or plan.schema.sources() == model.schema.sources():
        model = model if plan is model.plan else model.on(model.store.copy(), plan)
        try:
            model.store.atomically(_step, model, design, decay, options, run)
            return model
        except _CalibrationDue:
            data = model.store.copy(plan.widths)
    else:
        data = widened(model.store, model.plan, plan)
    model = _calibrate(plan, model.seed, data, model.schedule.seen.item(), options, design, decay)
    model.views["schedule/run"][:] = 0.0 if run is None else run
    return model


def _watch_classes(model: MixedModel, design: Design) -> np.ndarray:
    run, slots = model.views["schedule/run"].copy(), model.store.index.find_keys(design.groups.keys)
    earlier = np.zeros((len(slots), 3))
    earlier[slots >= 0] = model.store.table("records")[
        np.ix_(slots[slots >= 0], np.array([WEIGHT, HEADER + model.plan.d - 1, -1]))
    ]
    sorted_stream.watch(run, design.y, np.diff(design.groups.starts), earlier)
    return run


def settle(
    model: MixedModel, store: TaskStore, slots: np.ndarray, threads: int, clock: np.ndarray = NO_INTEGERS
) -> Iterator[tuple[np.ndarray, list[TaskFits]]]:
    """Fit tasks of a store under the model's priors as they stand."""
    priors = [effects.for_learning for effects in model.effects]
    try:
        if len(slots) == 1:
            return iter([(slots, model.plan.shard(store, slots).finish(priors, model.work, clock))])
        shards = model.plan.shards(store, slots, threads)
        return zip(
            shards.slots, list(shards.map(Shard.finish, priors, None, clock if len(shards.slots) == 1 else NO_INTEGERS))
        )
    except Overflow as error:
        raise_for(NOT_FINITE, store.index.ids[error.args[0]], {})


def _step(model: MixedModel, design: Design, decay: float, options: Options, run: np.ndarray | None) -> None:
    store, plan, schedule, clock, earlier = model.store, model.plan, model.schedule, options.clock, len(model.store)
    slots, added = store.open_many(design.groups.ids, design.groups.keys), _weights_of(design)
    if schedule.note_growth(float(added.sum()), len(store), options.auto_refine):
        raise _CalibrationDue
    python_lap(clock, phase.CHECKS)
    marks = store.table("wild")[:, 0]
    was_tame = marks[slots] == 0
    strain = plan.take_in(store, design, slots, decay, options.threads, (model.scaling, model.fences))
    is_tame = marks[slots] == 0
    newly_wild = slots[was_tame & ~is_tame]
    if schedule.note_strain(strain, len(newly_wild), options.auto_refine):
        raise _CalibrationDue
    python_lap(clock, phase.FIT)
    worn, signs, counted, at = set(), [], was_tame & (slots < earlier), 0
    for part, fits in settle(model, store, slots, options.threads, clock):
        python_lap(clock, phase.FIT)
        own, at = slice(at, at + len(part)), at + len(part)
        for h, (effects, fit) in enumerate(zip(model.effects, fits)):
            if effects.exchange(model.summaries(h)[part[counted[own]]], fit.summaries[is_tame[own]]):
                worn.add(h)
        plan.keep_fits(store, part, fits)
        signs.append(signs_of(fits, model.priors))
    novelty = is_tame * added / store.table("records")[slots, WEIGHT]
    if schedule.note_signs(np.concatenate(signs), novelty, options.auto_refine):
        raise _CalibrationDue
    for h, effects in enumerate(model.effects):
        if h in worn:
            effects.sum_afresh(model.summaries(h), model.tame())
        python_lap(clock, phase.ACCUMULATE)
        effects.solve()
        python_lap(clock, phase.SOLVE)
    if not is_tame.all():
        warn_of_wild(model, newly_wild, design, slots)
    if run is not None:
        model.views["schedule/run"][:] = run
    if plan.stand_ins:
        store.drop_rows(slots)


def forget(model: MixedModel, slot: int, options: Options) -> MixedModel:
    model = model.on(model.store.copy(without=slot))
    model.schedule.shrink_to(len(model.store), model.store.table("records")[:, WEIGHT].sum())
    model.sum_afresh()
    # Forgetting visits every task anyway, and this clears the scaling of it too.
    return refine(model, options) if options.auto_refine else model
