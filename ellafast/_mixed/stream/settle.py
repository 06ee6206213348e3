"""Fitting some tasks under a model as it stands."""

import functools

import numpy as np

from ..._input.checks import NO_INTEGERS
from ..._input.design import raise_for
from ..._jit.clock import FIT, python_lap
from ..._runtime.status import NOT_FINITE
from ..._store.tasks import TaskStore
from ..layout import TaskFits
from ..model import MixedModel
from ..tasks.shards import LocalShards, Overflow, Shard
from ..terms.paths.own import fit_under
from ..terms.phases import OF_TERM
from ..terms.term import Leaving, News


def attached_shard(model: MixedModel, store: TaskStore, slots: np.ndarray, skipped: np.ndarray | None = None) -> Shard:
    """Tasks of a store, with the offsets of the model's terms."""
    shard = model.plan.shard(store, slots, skipped)
    if model.paths and store is not model.store:
        fit_under(
            shard, model.paths, model.certain_priors, model.paths.slope_scores(), np.ones(len(shard.data.rows), bool)
        )
    for name, term in model.terms.items():
        term.attach(LocalShards([shard], 1), model.plan.at[name], store, model.scaling)
    return shard


def settled_shard(
    model: MixedModel,
    store: TaskStore,
    slots: np.ndarray,
    skipped: np.ndarray | None = None,
    clock: np.ndarray = NO_INTEGERS,
) -> Shard:
    """The same, fitted. The fits are in its notes."""
    shard, priors = attached_shard(model, store, slots, skipped), model.certain_priors
    if model.family.couples_classes and store is model.store:  # classes settle slowly, so start where they were
        shard.start_from(priors, [effects.thetas(model.summaries(h)[slots]) for h, effects in enumerate(model.effects)])
    shard.notes = {"fits": shard.settle(priors, model.work, clock)}
    return shard


def settle(
    model: MixedModel,
    store: TaskStore,
    slots: np.ndarray,
    threads: int = 1,
    skipped: np.ndarray | None = None,
    clock: np.ndarray = NO_INTEGERS,
    news: News | None = None,
) -> list[list[TaskFits]]:
    """For runs of the tasks, the fits of each linear model. Given the `news`, other terms learn from them too."""
    try:
        if not (model.terms or model.family.couples_classes):
            shards = model.plan.shards(store, slots, threads, skipped)
            clock = clock if len(shards.slots) == 1 else NO_INTEGERS
            return list(shards.map(Shard.settle, model.certain_priors, None, clock))
        shard = settled_shard(model, store, slots, skipped, clock)
        if news:
            for name, term in model.learners.items():
                python_lap(clock, FIT)
                term.follow(shard, model.plan.at[name], store, model.certain_priors, news)
                python_lap(clock, OF_TERM[name])
        return [shard.notes["fits"]]
    except Overflow as error:
        raise_for(NOT_FINITE, store.index.ids[error.args[0]], {})


def withdraw_from_terms(model: MixedModel, slots: np.ndarray, decay: float) -> bool:
    """Before the kept rows of these open tasks decay. Returns what `LearningTerm.withdraw` does."""
    store, plan = model.store, model.plan
    if plan.keeping.drops_rows or not (len(slots) and model.learners):
        return True
    tame = slots[store.table("wild")[slots, 0] == 0]
    settled = functools.partial(settled_shard, model, store, tame) if len(tame) else None
    leaving = Leaving(slots, plan.shard(store, slots).data.rows, settled, decay)
    are_out = [
        term.withdraw(leaving, plan.at[name], store, model.certain_priors) for name, term in model.learners.items()
    ]
    plan.keeping.expire(store, slots)
    return all(are_out)
