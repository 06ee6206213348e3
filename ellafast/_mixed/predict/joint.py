"""All doubts about some rows' scores, with what the rows share: their tasks, m, their levels and their paths."""

from typing import Any, NamedTuple

import numpy as np

from ..._input.checks import NO_INTEGERS
from ..._input.ids import Groups, group_rows
from ..._input.schema import Table
from ..families import Posteriors
from ..layout import NOISE
from ..model import MixedModel
from ..tasks.doubts import Doubt, Factors, doubt_of_mean, task_factors
from ..tasks.kernels.read import RowGroups
from ..terms.levels.doubts import level_factors, level_labels
from ..terms.paths.doubts import steps_ahead, walks_ahead, walks_behind
from ..terms.paths.kernels.doubts import Walk
from ..terms.paths.kernels.shared import Tier


class Query(NamedTuple):
    """Some rows, with their scores in full."""

    model: MixedModel
    table: Table
    slots: np.ndarray  # one a row, or one for all
    scores: list[Posteriors]

    def tasks(self) -> Groups:
        """Its keys are slots. Tasks never seen stand apart, which in the scores' groups they do not."""
        if -1 not in (groups := self.scores[0].groups).keys or len(self.slots) == 1:
            return groups
        groups = group_rows(self.table.task, len(self.slots))
        return groups._replace(keys=self.model.store.index.find_keys(groups.keys).tolist())

    def noises(self, h: int) -> np.ndarray:
        """Each row's, as its task's own fit has it."""
        prior, slots = self.model.priors[h], np.broadcast_to(self.slots, len(self.table.features))
        noises = np.full(len(slots), prior.typical_noise * prior.skew.loudness)
        noises[slots >= 0] = self.model.summaries(h)[slots[slots >= 0], NOISE]
        return noises * prior.scaling.noise_unit


class Joint(NamedTuple):
    """Of one linear model."""

    own: list[Doubt]  # the first is that of the tasks' coefficients and m
    shared: list[Doubt]
    root: np.ndarray  # of the doubt of m


def variances_of(doubts: list[Doubt], rows: int) -> np.ndarray:
    out, runs = np.zeros(rows), (np.arange(rows + 1, dtype=np.int64), NO_INTEGERS)
    for doubt in doubts:
        doubt.add_variances(np.ones(rows), runs, out)
    return out


def _of_levels(query: Query, X: np.ndarray, h: int) -> list[Doubt]:
    model, table, slots, _ = query
    levels: Any = model.terms["levels"]
    part = levels.read(table.features, table.groupings, slots, model.store)
    rows, homes = (levels.slopes.loadings(X), part.absorbed((X, model.priors[h]), h)), np.zeros((len(X), levels.count))
    homes[np.broadcast_to(slots >= 0, len(X))] = model.store.table("homes")[slots[slots >= 0], : levels.count]
    places = np.array([part.columns.T, np.maximum(homes.T - 1, -1)], np.int64)
    varied = np.flatnonzero(levels.slopes.varying.any(axis=1)).tolist()
    return [level_factors(levels, g, h, table.groupings[g], (*rows, *places[:, g])) for g in varied]


def _of_paths(query: Query, X: np.ndarray, tasks: Groups, own: Factors, h: int) -> tuple[list[Doubt], list[Doubt]]:
    model, table, slots, scores = query
    clock, lines, rows = model.paths.clock, model.paths.timelines(h, model.store), len(table.features)
    steps, noises = clock.steps(table.features, model.schema.shown), query.noises(h)
    waves, zeros = clock.loadings(steps, len(clock.dial.waves)), np.zeros(rows, np.int64)

    def walk(tier: Tier, columns: int, g: int, paths: np.ndarray, places: np.ndarray, scales: np.ndarray) -> Walk:
        return Walk(tier, columns, g, paths, places, steps_ahead(tier, paths, places, steps), waves, scales)

    codes = tasks.spread(np.arange(len(tasks.keys), dtype=np.int64))
    ahead = walk(lines.own, model.plan.d + 2, 0, codes, zeros + slots, np.sqrt(noises))
    is_ahead, ones = 1.0 * (ahead.steps >= 0), np.ones(rows)
    walks = [walk(lines.shared.everyone, 1, 0, zeros, zeros, ones)]
    for g, (groups, store) in enumerate(zip(table.groupings, model.level_stores)):
        known = groups.spread(store.index.find_keys(groups.keys))
        places = known * len(table.groupings) + g + 1
        places[(known < 0) | (places >= len(lines.shared.levels.table))] = -1
        walks.append(walk(lines.shared.levels, 1, g, level_labels(known, groups, len(store)), places, ones))
    shared: list[Doubt] = [*map(walks_ahead, walks), *(_of_levels(query, X, h) if model.paths.sloped else ())]
    doubts: list[Doubt] = [own, walks_ahead(ahead)]
    if not is_ahead.all():  # the smoother has the variance of each such row, and what θ leaves of that is the path's
        variances = np.maximum(scores[h].variances - variances_of(shared, rows), 0.0)
        of_theta = (own.loadings**2).sum(axis=1) + 1e-300
        own.loadings[:] *= np.where(is_ahead, 1.0, np.minimum(variances / of_theta, 1.0) ** 0.5)[:, None]
        left = np.maximum(variances - of_theta, 0.0) * (1 - is_ahead)
        doubts.append(walks_behind(codes, steps, np.sqrt(left), variances * model.family.firmness(scores[h]) / noises))
    return doubts, shared


def joint_of(query: Query, h: int, doubt_of_m: np.ndarray | None = None) -> Joint:
    model, table, slots, _ = query
    prior, tasks, X = model.certain_priors[h], query.tasks(), model.plan.features(table.features)
    if model.paths:
        Z = model.paths.news(X, slots, prior, h, model.store)
    else:
        Z = np.ones((len(X), model.plan.d))
        Z[:, :-1] = (X - prior.scaling.centre[:-1]) * prior.scaling.scale[:-1]
    doubt = doubt_of_mean(model.effects[h], model.store.count) if doubt_of_m is None else doubt_of_m
    groups = RowGroups(np.array(tasks.keys, np.int64), tasks.starts, tasks.order)
    own, root = task_factors(Z, groups, model.summaries(h), prior, doubt, model.work)
    if model.paths:
        return Joint(*_of_paths(query, X, tasks, own, h), root)
    return Joint([own], _of_levels(query, X, h) if table.groupings else [], root)
