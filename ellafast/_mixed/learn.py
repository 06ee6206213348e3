"""The ways in which an estimator learns. Each returns the model that results, and a failure changes nothing."""

from collections.abc import Iterable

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
from .nonlinear.bend import bent
from .options import Options
from .rebuild import Draft, calibrated
from .schedule import signs_of
from .shards import LocalShards, Overflow, Shard
from .task_data import DataPlan
from .terms.term import News
from .widen import widened


class _CalibrationDue(Exception):
    """Undoes a streaming step."""


def _weights_of(design: Design) -> np.ndarray:
    """Of each task's rows in a call."""
    starts, order, weights = design.groups.starts, design.groups.order, design.weights
    if not len(weights):
        return starts[1:] - starts[:-1]
    return np.add.reduceat(weights[order] if len(order) else weights, starts[:-1])


def add_rows(draft: Draft, design: Design, decay: float, threads: int) -> np.ndarray:
    """Returns the tasks' slots."""
    slots = draft.data.admit(design.groups.ids, design.groups.keys)
    draft.plan.take_in(draft.data, design, slots, decay, threads, draft.terms)
    return slots


def warn_of_wild(
    model: MixedModel, newly: np.ndarray, design: Design | None = None, slots: np.ndarray = NO_INTEGERS
) -> None:
    """Of the first wild value in a call's rows, whose tasks have these slots; or else of a `newly` wild task."""
    ids, names, marks = model.store.index.ids, model.schema.source_names(), model.store.table("wild")[:, 0]
    for t in np.flatnonzero(marks[slots]).tolist():
        if design is not None and (
            found := wild.find_in_rows(model.plan.features(design.X), design.y, design.groups, t, model.fences, names)
        ):
            return wild.warn_of_task(ids[slots[t]], *found, int((newly != slots[t]).sum()))
    if len(newly):
        found = wild.find_in_range(model.store.table("ranges")[newly[0]], model.fences, names)
        wild.warn_of_task(ids[newly[0]], *found, len(newly) - 1)


def _calibrate(draft: Draft, options: Options, design: Design | None = None, decay: float = 1.0) -> MixedModel:
    python_lap(options.clock, phase.CHECKS)
    was_wild, slots = np.flatnonzero(draft.data.table("wild")), NO_INTEGERS
    if design is not None:
        slots, draft = (
            add_rows(draft, design, decay, options.threads),
            draft._replace(seen=draft.seen + _weights_of(design).sum()),
        )
    python_lap(options.clock, phase.FIT)
    if draft.plan.curves is not None and draft.has_all_rows:
        draft = bent(draft, options)
    model = calibrated(draft, options)
    if len(now_wild := np.flatnonzero(model.store.table("wild"))):
        warn_of_wild(model, np.setdiff1d(now_wild, was_wild), design, slots)
    python_lap(options.clock, phase.CALIBRATE)
    return model


def _draft(model: MixedModel, plan: DataPlan, data: TaskStore) -> Draft:
    seen, has_all_rows = model.schedule.seen.item(), not (plan.stand_ins and len(model.store))
    return Draft(plan.renewed(), model.seed, data, model.copied_terms(plan), seen, has_all_rows)


def fit(plan: DataPlan, seed: int, design: Design, options: Options) -> MixedModel:
    return _calibrate(Draft(plan, seed, plan.new_store(), plan.new_terms()), options, design)


def refine(model: MixedModel, options: Options) -> MixedModel:
    return _calibrate(_draft(model, model.plan, model.store), options) if len(model.store) else model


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
    model = _calibrate(_draft(model, plan, data), options, design, decay)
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


def settled_shard(model: MixedModel, store: TaskStore, slots: np.ndarray, clock: np.ndarray = NO_INTEGERS) -> Shard:
    """Tasks of a store, fitted under the model as it stands. The fits are in its notes."""
    shard, priors = model.plan.shard(store, slots), [effects.for_learning for effects in model.effects]
    for name, term in model.terms.items():
        term.attach(LocalShards([shard], 1), model.plan.at[name], store, model.scaling)
    if model.family.couples_classes and store is model.store:  # classes settle slowly, so start where they were
        shard.start_from(priors, [effects.thetas(model.summaries(h)[slots]) for h, effects in enumerate(model.effects)])
    shard.notes = {"fits": shard.settle(priors, model.work, clock)}
    return shard


def settle(
    model: MixedModel,
    store: TaskStore,
    slots: np.ndarray,
    threads: int,
    clock: np.ndarray = NO_INTEGERS,
    news: News | None = None,
) -> Iterable[tuple[np.ndarray, list[TaskFits]]]:
    """Fit tasks of a store under the model's priors. Given the `news`, other terms learn from them too."""
    priors = [effects.for_learning for effects in model.effects]
    try:
        if len(slots) > 1 and not model.terms and not model.family.couples_classes:
            shards = model.plan.shards(store, slots, threads)
            fits = list(shards.map(Shard.settle, priors, None, clock if len(shards.slots) == 1 else NO_INTEGERS))
            return zip(shards.slots, fits)
        shard = settled_shard(model, store, slots, clock)
        if news is not None:
            for name, term in model.terms.items():
                term.follow(shard, model.plan.at[name], store, priors, news)
                term.note_fits(LocalShards([shard], 1), model.plan.at[name], store, news.has_all_rows)
        return [(slots, shard.notes["fits"])]
    except Overflow as error:
        raise_for(NOT_FINITE, store.index.ids[error.args[0]], {})


def _step(model: MixedModel, design: Design, decay: float, options: Options, run: np.ndarray | None) -> None:
    store, plan, schedule, clock, earlier = model.store, model.plan, model.schedule, options.clock, len(model.store)
    # While every y is zero the rate has no unit, and a stand-in for the first event would be expanded far too low.
    if model.family.has_grain and not model.scaling.centre[-1] and design.y.any():
        raise _CalibrationDue
    slots, added = store.open_many(design.groups.ids, design.groups.keys), _weights_of(design)
    if schedule.note_growth(float(added.sum()), len(store), options.auto_refine):
        raise _CalibrationDue
    python_lap(clock, phase.CHECKS)
    marks = store.table("wild")[:, 0]
    was_tame = marks[slots] == 0
    faded = (1 - decay) * store.table("records")[slots, WEIGHT].sum() / added.sum() if decay != 1.0 else 0.0
    strain = plan.take_in(store, design, slots, decay, options.threads, model.terms, (model.scaling, model.fences))
    is_tame = marks[slots] == 0
    newly_wild = slots[was_tame & ~is_tame]
    if schedule.note_strain(strain, len(newly_wild), options.auto_refine):
        raise _CalibrationDue
    python_lap(clock, phase.FIT)
    worn, signs, counted, at = set(), [], was_tame & (slots < earlier), 0
    news = News(np.diff(design.groups.starts), is_tame, faded, not plan.stand_ins) if model.terms else None
    for part, fits in settle(model, store, slots, options.threads, clock, news):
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
    earlier, model = model.store, model.on(model.store.copy(without=slot))
    for name, term in model.terms.items():
        term.forget(earlier.rows_of(slot), model.plan.at[name], model.store)
    model.schedule.shrink_to(len(model.store), model.store.table("records")[:, WEIGHT].sum())
    model.sum_afresh()
    # Forgetting visits every task anyway, and this clears the scaling of it too.
    return refine(model, options) if options.auto_refine else model
