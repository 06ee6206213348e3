"""The groupings' part in rows' scores, as `terms/levels/table_kernels.py` adds it."""

from typing import Any

import numpy as np

from .._mixed.model import MixedModel
from .._mixed.terms.levels.home_kernels import follow_homes
from .._mixed.terms.levels.slopes import Slopes
from .._mixed.terms.levels.table_kernels import CENTRE, SCALE
from .._mixed.terms.levels.tables import risen_at_home
from .._runtime.memory import scratch
from .columns import Columns
from .graph import Value
from .tasks import Scores


def loadings_of(slopes: Slopes, features: Value) -> Value:
    """`Slopes.loadings`."""
    own = features.op("Gather", np.append(-1, slopes.features), axis=1)
    return (own - np.append(0.0, slopes.frame[CENTRE])) * np.append(1.0, slopes.frame[SCALE])


def homes_of(model: MixedModel, g: int, tasks: Value) -> Value:
    """The slot of the level that holds all rows of each one's task, or -1."""
    return tasks.pick(np.append(np.maximum(model.store.table("homes")[:, g] - 1, -1), -1).astype(np.int64))


def _absorbed(model: MixedModel, levels: Any, tasks: Value, z: Value, follows: Value | None) -> Value:
    """`RowLevels.absorbed`, as (rows, linear models, effects)."""
    if levels.width == 1 and follows:
        return (1.0 - follows).expand(2)
    has_home = (model.store.table("homes")[:, : levels.count] > 0).any(axis=1)
    moves, work = (
        np.zeros((len(model.priors), levels.width, len(model.store) + 1, model.plan.d)),
        scratch(len(model.work)),
    )
    for h, prior in enumerate(model.priors):
        for q, fall in enumerate(-np.eye(levels.width)):
            risen = np.outer(has_home, fall)
            follow_homes(model.summaries(h), prior, levels.slopes.rises(prior), risen, moves[h, q, :-1], work)
    return (tasks.pick(moves.transpose(2, 0, 1, 3)) * z.expand(1, 2)).sum(3)


def _variance_along(doubts: Value, along: Value) -> Value:
    return ((doubts * along.expand(2)).sum(3) * along).sum(2).op("Max", 0.0)


def add_levels(model: MixedModel, columns: Columns, features: Value, z: Value, scores: Scores) -> None:
    levels: Any = model.terms["levels"]
    heads, tasks, homes = range(len(model.priors)), columns.tasks, model.store.table("homes")
    loadings, absorbed = (
        loadings_of(levels.slopes, features).expand(1),
        _absorbed(model, levels, tasks, z, scores.follows),
    )
    risen = np.stack([risen_at_home(levels.table, homes, levels.count, h, levels.width) for h in heads], axis=1)
    if risen.any():
        scores.means -= (tasks.pick(np.pad(risen, [(0, 1), (0, 0), (0, 0)])) * absorbed).sum(2)
    for g, (slots, _) in enumerate(columns.groupings):
        every = np.append(np.arange(len(levels.stores[g])), -1)
        effects, doubts = (np.stack(own, axis=1) for own in zip(*(levels.beliefs(g, h, every) for h in heads)))
        scores.means += (slots.pick(effects) * loadings).sum(2)
        if scores.variances:
            home, table = homes_of(model, g, tasks), columns.graph.constant(doubts)
            has_home, is_same = home >= 0, home.equals(slots)
            at_home, away = ((has_home & marks).cast(float).expand(1, 2) for marks in (is_same, ~is_same))
            scores.variances += _variance_along(slots.pick(table), loadings - at_home * absorbed)
            scores.variances += _variance_along(home.pick(table), away * absorbed)
