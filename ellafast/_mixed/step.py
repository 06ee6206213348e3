"""The streaming step: a call's rows go into the model in place, under the priors as they stand."""

import functools
from collections.abc import Iterable

import numpy as np

from .._input.checks import NO_INTEGERS
from .._input.design import Design, raise_for
from .._jit import clock as phase
from .._jit.clock import python_lap
from .._runtime.status import NOT_FINITE
from .._store.records import WEIGHT
from .._store.tasks import TaskStore
from . import long_tasks, track_record, wild
from .kernels.layout import TaskFits
from .long_tasks import LongTasks
from .model import MixedModel
from .options import Options
from .schedule import signs_of
from .shards import LocalShards, Overflow, Shard
from .task_effects import TaskEffects
from .terms.term import STRONG_DECAY, Leaving, News


def weights_of(design: Design) -> np.ndarray:
    """Of each task's rows in a call."""
    starts, order, weights = design.groups.starts, design.groups.order, design.weights
    if not len(weights):
        return starts[1:] - starts[:-1]
    return np.add.reduceat(weights[order] if len(order) else weights, starts[:-1])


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


def sum_afresh(effects: TaskEffects, h: int, store: TaskStore) -> None:
    effects.sum_afresh(store.filled(f"summaries{h}"), store.filled("wild")[:, 0] == 0)


def settled_shard(
    model: MixedModel,
    store: TaskStore,
    slots: np.ndarray,
    clock: np.ndarray = NO_INTEGERS,
    long: LongTasks | None = None,
) -> Shard:
    """Tasks of a store, fitted under the model as it stands. The fits are in its notes."""
    shard = model.plan.shard(store, slots, long.skipped if long else None)
    shard.stand_ins, priors = long.stand_ins if long else shard.stand_ins, [own.for_learning for own in model.effects]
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
    long: LongTasks | None = None,
) -> Iterable[tuple[np.ndarray, list[TaskFits]]]:
    """Fit tasks of a store under the model's priors. Given the `news`, other terms learn from them too."""
    priors = [effects.for_learning for effects in model.effects]
    try:
        if len(slots) > 1 and not (model.terms or model.family.couples_classes or long):
            shards = model.plan.shards(store, slots, threads)
            fits = list(shards.map(Shard.settle, priors, None, clock if len(shards.slots) == 1 else NO_INTEGERS))
            return zip(shards.slots, fits)
        shard = settled_shard(model, store, slots, clock, long)
        if news is not None:
            news = news._replace(has_all_rows=not (model.plan.stand_ins or (long and long.skipped.any())))
            for name, term in model.learners.items():
                term.follow(shard, model.plan.at[name], store, priors, news)
        if long:
            long.keep(shard.notes["fits"])
        return [(slots, shard.notes["fits"])]
    except Overflow as error:
        raise_for(NOT_FINITE, store.index.ids[error.args[0]], {})


def withdraw_from_terms(model: MixedModel, slots: np.ndarray, decay: float) -> bool:
    """Before the kept rows of these open tasks decay. Returns what `LearningTerm.withdraw` does."""
    store, plan = model.store, model.plan
    if plan.stand_ins or not (len(slots) and model.learners):
        return True
    tame, priors = slots[store.table("wild")[slots, 0] == 0], [effects.for_learning for effects in model.effects]
    settled = functools.partial(settled_shard, model, store, tame) if len(tame) else None
    leaving = Leaving(slots, plan.shard(store, slots).data.rows, settled, decay)
    are_out = [term.withdraw(leaving, plan.at[name], store, priors) for name, term in model.learners.items()]
    long_tasks.drop_digests(plan, store, slots)
    return all(are_out)


def step_many(model: MixedModel, design: Design, decay: float, options: Options) -> tuple[np.ndarray, bool, np.ndarray]:
    """Returns the tasks' slots, whether any is wild, and the slots of those that were not before."""
    store, plan, schedule, clock, earlier = model.store, model.plan, model.schedule, options.clock, len(model.store)
    foreseen, rows = track_record.foresee(model, model.schema, design), np.diff(design.groups.starts)
    slots, added = store.open_many(design.groups.ids, design.groups.keys), weights_of(design)
    schedule.note_growth(float(added.sum()), store.count, options.auto_refine)
    python_lap(clock, phase.CHECKS)
    marks = store.table("wild")[:, 0]
    was_tame = marks[slots] == 0
    faded = (1 - decay) * store.table("records")[slots, WEIGHT].sum() / added.sum() if STRONG_DECAY < decay < 1 else 0
    if recounts := decay <= STRONG_DECAY:
        withdraw_from_terms(model, slots[slots < earlier], decay)
    strain = plan.take_in(store, design, slots, decay, options.threads, model.terms, (model.scaling, model.fences))
    is_tame = marks[slots] == 0
    newly_wild = slots[was_tame & ~is_tame]
    schedule.note_strain(strain, len(newly_wild), options.auto_refine)
    track_record.record(model, *foreseen, slots)
    python_lap(clock, phase.FIT)
    worn, signs, counted, at = set(), [], was_tame & (slots < earlier), 0
    news = News(rows, is_tame, recounts, float(faded)) if model.learners else None
    long = LongTasks(plan, store, slots, rows, added, decay) if LongTasks.are_among(plan, store, slots) else None
    for part, fits in settle(model, store, slots, options.threads, clock, news, long):
        python_lap(clock, phase.FIT)
        own, at = slice(at, at + len(part)), at + len(part)
        for h, (effects, fit) in enumerate(zip(model.effects, fits)):
            if effects.exchange(model.summaries(h)[part[counted[own]]], fit.summaries[is_tame[own]]):
                worn.add(h)
        plan.keep_fits(store, part, fits)
        signs.append(signs_of(fits, model.priors))
    novelty = is_tame * added / store.table("records")[slots, WEIGHT]
    schedule.note_signs(np.concatenate(signs), novelty, options.auto_refine)
    may_wait = len(design.y) == 1 and was_tame[0] and is_tame[0] and not worn
    if may_wait and not schedule.note_unsolved(float(added[0] * (1 + faded))):
        return slots, not is_tame.all(), newly_wild
    for h, effects in enumerate(model.effects):
        if h in worn:
            sum_afresh(effects, h, store)
        python_lap(clock, phase.ACCUMULATE)
        effects.solve()
        python_lap(clock, phase.SOLVE)
    return slots, not is_tame.all(), newly_wild
