"""The posterior of rows' scores: the tasks' own part, and each term's."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..._input.checks import NO_INTEGERS, NO_NUMBERS
from ..._input.ids import Groups, group_codes
from ..._input.schema import Table
from ..._jit.kernel import unchecked
from ..._runtime.threads import CHUNK_EFFORT, chunks, run_all
from ..families import Posteriors
from ..layout import NOTHING
from ..model import MixedModel
from ..tasks.kernels.read import IS_KNOWN, ITS_FREEDOM, ITS_NOISE, TOLD, RowGroups, RowScores, predict_scores
from ..terms.paths.kernels.read import score_in_time
from ..terms.term import Part
from ..wild_warnings import warn_of_query
from .behind import smoothed

_ONE_RUN = 8  # tasks; more are cut into runs, for threads and so that an interrupt need not wait


def score_groups(
    model: MixedModel,
    X: np.ndarray,
    groups: RowGroups,
    parts: Sequence[Part],
    in_full: bool,
    threads: int = 1,
    behind: list[np.ndarray] | None = None,
) -> tuple[list[RowScores], bool]:
    """Standardised, for each linear model; and whether all features lie within the fences."""
    (slots, starts, order, most), d, outs, within = groups, model.plan.d, [], True

    def score(run: slice, work: np.ndarray) -> bool:
        own, part = (slots[run], starts[run.start :], order, most), (*out[:3], out.tasks[run])
        given = own, model.summaries(h), model.priors[h], model.fences
        if not model.paths:
            return unchecked(predict_scores)(X, *given, part, work)
        rows = X, parts[0].columns if model.plan.groupings else np.empty((len(X), 0)), behind[h] if behind else NOTHING
        return unchecked(score_in_time)(rows, *given, model.paths.timelines(h, model.store), part, NOTHING, work)

    each_task, each_row = (d + 8.0) * 20 * d, (d + 8.0) * (d if in_full else 4)
    is_long = len(slots) > _ONE_RUN and each_task * len(slots) + each_row * len(X) >= CHUNK_EFFORT
    runs = chunks(each_task + each_row * np.diff(starts)) if is_long else ()
    sizes: Any = len(X), len(X) * in_full, len(X) * model.needs_follows, (len(slots) * in_full, TOLD)
    for h in range(len(model.priors)):
        outs.append(out := RowScores(*map(np.zeros, sizes)))
        within &= all(run_all(score, runs, threads, model.work)) if runs else score(slice(0, None), model.work)
        for part in parts:
            part.add_to(out, (X, model.priors[h]), h)
    return outs, within


def _behind(model: MixedModel, X: np.ndarray, slots: np.ndarray) -> list[np.ndarray] | None:
    return model.paths and smoothed(model, model.paths, X, np.broadcast_to(slots, len(X)))


def score_bound(
    model: MixedModel,
    X: np.ndarray,
    tasks: tuple[np.ndarray, RowGroups],
    parts: Sequence[Part],
    in_full: bool,
    threads: int = 1,
) -> tuple[list[RowScores], bool]:
    """`score_groups` from the schema's features, under any constraint. The variances are then those at the anchors.

    `tasks` has the slots, one a row or one for all, and the rows by task.
    """
    (slots, groups), constraint = tasks, model.constraint
    anchored, within = constraint.anchored(X, slots) if constraint else (X, True)
    behind = _behind(model, anchored := model.plan.features(anchored), slots)
    outs, others_within = score_groups(model, anchored, groups, parts, in_full, threads, behind)
    if constraint:
        bound = slots, groups, constraint.bind(groups.slots)
        constraint.add_to(outs[0].means, (X, anchored), bound, parts, behind[0] if behind else NOTHING)
    return outs, within and others_within


def score_rows(model: MixedModel, table: Table, slots: np.ndarray, in_full: bool, threads: int) -> list[Posteriors]:
    """One result a linear model. `slots` has one entry a row, or one for all; -1 is a task never seen."""
    X, (origin, unit, noise_unit), tasks = table.features, model.scaling[3:], slots
    starts, order, has_variances = np.array([0, len(X)], np.int64), NO_INTEGERS, in_full or model.family.needs_variances
    if len(slots) > 1:
        firsts, starts, order = group_codes(slots)
        tasks = slots[firsts]
    parts = [term.read(X, table.groupings, slots, model.store, threads) for term in model.terms.values()]
    by_task, anchored = RowGroups(tasks, starts, order), None
    outs, within = score_bound(model, X, (slots, by_task), parts, has_variances, threads)
    if not within:
        warn_of_query(model, model.plan.features(X), np.broadcast_to(slots, len(X)))
    if model.constraint and in_full:  # doubt still grows with a row's distance from what was learned
        behind = _behind(model, features := model.plan.features(X), slots)
        (free,), _ = score_groups(model, features, by_task, parts, True, threads, behind)
        outs, anchored = [outs[0]._replace(variances=free.variances)], unit**2 * outs[0].variances
    exposures, groups = table.exposures if len(table.exposures) else 1.0, Groups([], [], starts, order)
    if not has_variances:
        return [Posteriors(origin + unit * out.means, NO_NUMBERS, exposures) for out in outs]
    unseen = functools.reduce(
        np.logical_or, [part.unseen for part in parts], groups.spread(outs[0].tasks[:, IS_KNOWN] == 0)
    )
    rest = exposures, groups._replace(keys=tasks.tolist()), unseen, noise_unit
    return [
        Posteriors(
            origin + unit * means, unit**2 * variances, *rest, told[:, ITS_NOISE], told[:, ITS_FREEDOM], 0.0, anchored
        )
        for means, variances, _, told in outs
    ]


def pooled_freedom(model: MixedModel) -> float:
    return max(model.priors[0].pooled_dof + 1, 2.0)


def of_means(model: MixedModel, scores: Posteriors) -> Posteriors:
    """For bounds and draws with no noise. A mean's doubt hangs on the noise of all tasks, more than on its own's."""
    return scores._replace(freedom=np.full(len(scores.freedom), pooled_freedom(model)))
