"""The ways in which an estimator learns. Each returns the model that results, and a failure changes nothing."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from .._input.checks import NO_INTEGERS
from .._input.design import Design, raise_for
from .._jit import clock as phase
from .._jit.clock import python_lap
from .._runtime.limits import check_sizes
from .._runtime.memory import zeros
from .._runtime.status import NOT_FINITE
from .._store.records import WEIGHT
from .._store.rows import COUNT
from .._store.tasks import TaskStore
from . import calibrate
from .kernels.layout import TaskFits, summary_width
from .model import MixedModel, shared_layout
from .prior import as_certain, first_prior
from .scaling import find_scaling, plain_scaling
from .shards import Overflow, Shard, Shards
from .task_data import DataPlan
from .task_effects import numbers_needed
from .widen import widened


class Options(NamedTuple):
    """The settings that a user may change between calls."""

    max_components: int
    auto_refine: bool
    threads: int
    progress: Callable[[], contextlib.AbstractContextManager[Callable[[float], Any]]]
    clock: np.ndarray = NO_INTEGERS


class _CalibrationDue(Exception):
    """Undoes a streaming step."""


def check_plan(plan: DataPlan, max_components: int) -> None:
    k = min(max_components, plan.d)
    check_sizes(plan.d, k + 1, len(plan.labels) * numbers_needed(plan.d, k), "max_components + 1")


def _weight_of(design: Design) -> float:
    return float(design.weights.sum()) if len(design.weights) else float(len(design.y))


def calibrated(
    plan: DataPlan, seed: int, data: TaskStore, seen: float, options: Options, remote: Shards | None = None
) -> MixedModel:
    """A model of the tasks in `data`, which is not written to. `remote` holds their rows, if it does not."""
    check_plan(plan, options.max_components)
    store, count, records = data.alias(), len(data), data.table("records")
    scaling = plan.family.with_units(find_scaling(records, plan.d - 1))
    priors = [first_prior(plan.family, label, scaling) for label in plan.labels]
    everyone, chosen = (
        remote or plan.shards(store, np.arange(count, dtype=np.int64), options.threads),
        calibrate.choose_sample(count, seed),
    )
    sample, last_share = everyone, 0.0
    if chosen is not None:
        sample = remote.select(chosen) if remote else plan.shards(store, np.flatnonzero(chosen), options.threads)
        last_share = 3 * count / (3 * count + calibrate.PASSES * chosen.sum())
    try:
        with options.progress() as tick:
            priors = calibrate.learn_priors(
                sample, plan.family, priors, options.max_components, lambda share: tick(share * (1 - last_share))
            )
            widths = [summary_width(plan.d, len(prior.basis) - 1) for prior in priors]
            store.replace(**{f"summaries{h}": zeros((count, width)) for h, width in enumerate(widths)})
            store.replace(**{name: store.table(name).copy() for name in plan.stand_ins})
            for slots, fits in zip(everyone.slots, everyone.map(Shard.finish, list(map(as_certain, priors)))):
                # A task without new rows keeps its stand-in in its own units.
                _keep_fits(
                    plan, store, slots, fits, None if remote or not plan.stand_ins else store.extents[slots, COUNT] > 0
                )
                tick(last_share * len(slots) / count)
    except Overflow as error:
        raise_for(NOT_FINITE, store.index.ids[error.args[0]], {})
    if plan.stand_ins:
        store.take_rows(np.zeros((0, store.arena.array.shape[1])), np.zeros(count, np.int64))
    store.shared = np.zeros(shared_layout(priors).size)
    model = MixedModel(plan, seed, store, priors)
    for effects, prior in zip(model.effects, priors):
        effects.basis[:] = prior.basis  # where conjugate gradients start
    model.schedule.restart(seen, count, records[:, WEIGHT].sum())
    model.sum_afresh()
    return model


def _keep_fits(plan: DataPlan, store: TaskStore, slots: np.ndarray, fits: list[TaskFits], fresh: Any = None) -> None:
    fresh = slice(None) if fresh is None else fresh
    for h, fit in enumerate(fits):
        store.table(f"summaries{h}")[slots] = fit.summaries
    for name, fit in zip(plan.stand_ins, fits):
        store.table(name)[slots[fresh]] = fit.stand_ins[fresh]


def add_rows(plan: DataPlan, data: TaskStore, design: Design, decay: float, threads: int) -> np.ndarray:
    """To a store that no model has yet. Returns the tasks' slots."""
    slots = data.admit(design.groups.ids, design.groups.keys)
    plan.take_in(data, design, slots, decay, plain_scaling(np.zeros(plan.d), np.zeros(plan.d)), threads)
    return slots


def _add_and_calibrate(
    plan: DataPlan, seed: int, data: TaskStore, seen: float, design: Design, decay: float, options: Options
) -> MixedModel:
    python_lap(options.clock, phase.CHECKS)
    add_rows(plan, data, design, decay, options.threads)
    python_lap(options.clock, phase.FIT)
    model = calibrated(plan, seed, data, seen + _weight_of(design), options)
    python_lap(options.clock, phase.CALIBRATE)
    return model


def fit(plan: DataPlan, seed: int, design: Design, options: Options) -> MixedModel:
    return _add_and_calibrate(plan, seed, plan.new_store(), 0.0, design, 1.0, options)


def partial_fit(model: MixedModel, plan: DataPlan, design: Design, decay: float, options: Options) -> MixedModel:
    """One ELLA step in place, or a calibration of a copy. `plan` may have more features or names than the model's."""
    if plan.schema.features == model.schema.features:
        if plan is not model.plan:
            model = MixedModel(plan, model.seed, model.store.copy(), model.priors)
        try:
            model.store.atomically(_step, model, design, decay, options)
            return model
        except _CalibrationDue:
            data = model.store.copy(plan.widths)
    else:
        data = widened(model.store, model.plan, plan)
    return _add_and_calibrate(plan, model.seed, data, model.schedule.seen.item(), design, decay, options)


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


def _step(model: MixedModel, design: Design, decay: float, options: Options) -> None:
    store, plan, clock, earlier = model.store, model.plan, options.clock, len(model.store)
    slots = store.open_many(design.groups.ids, design.groups.keys)
    if model.schedule.note_growth(_weight_of(design), len(store), options.auto_refine):
        raise _CalibrationDue
    python_lap(clock, phase.CHECKS)
    strain = plan.take_in(store, design, slots, decay, model.scaling, options.threads)
    if model.schedule.is_strained(strain, options.auto_refine):
        raise _CalibrationDue
    python_lap(clock, phase.FIT)
    worn = set()
    for part, fits in settle(model, store, slots, options.threads, clock):
        python_lap(clock, phase.FIT)
        known = part[part < earlier]
        for h, (effects, fit) in enumerate(zip(model.effects, fits)):
            if effects.exchange(model.summaries(h)[known], fit.summaries):
                worn.add(h)
        _keep_fits(plan, store, part, fits)
    for h, effects in enumerate(model.effects):
        if h in worn:
            effects.sum_afresh(model.summaries(h))
        python_lap(clock, phase.ACCUMULATE)
        effects.solve()
        python_lap(clock, phase.SOLVE)
    if plan.stand_ins:
        store.drop_rows(slots)


def refine(model: MixedModel, options: Options) -> MixedModel:
    if not len(model.store):
        return model
    return calibrated(model.plan, model.seed, model.store, model.schedule.seen.item(), options)


def forget(model: MixedModel, slot: int, options: Options) -> MixedModel:
    model = MixedModel(model.plan, model.seed, model.store.copy(without=slot), model.priors)
    model.schedule.shrink_to(len(model.store), model.store.table("records")[:, WEIGHT].sum())
    model.sum_afresh()
    # Forgetting visits every task anyway, and this clears the scaling of it too.
    return refine(model, options) if options.auto_refine else model
