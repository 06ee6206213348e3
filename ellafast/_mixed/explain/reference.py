"""What explanations are measured from: the mean row, the mean task and the mean level. All is in the user's units.

Finding that visits every task, so it is kept until the model next changes.
"""

from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from ..._forest.forest import Forest
from ..._forest.shapley import Shapley, counted
from ..._store.ranges import EXPOSURE
from ..._store.records import HEADER, ROWS, WEIGHT
from ..model import MixedModel
from ..report import sample
from ..report.summary import MixedReport
from ..terms.levels import table_kernels
from ..terms.levels.table_kernels import SCALE

_SURVEY = 5000  # rows to count leaves with, for trees from a file that has no counts


class Members(NamedTuple):
    """The tasks, or a grouping's levels. The last row is for one never seen."""

    heights: np.ndarray  # what each adds to the score of the mean row, less the `mean` of that
    slopes: np.ndarray
    mean: float  # these two are over the training rows
    variance: float


class Reference(NamedTuple):
    """Of one linear model."""

    centre: np.ndarray  # of the features
    exposure: float  # the mean
    tasks: Members
    groupings: list[Members]
    base: float  # the score of all means together, without the exposure
    forests: dict[Forest, Shapley]


_LATEST: WeakKeyDictionary[MixedModel, tuple[int, dict[int, Reference]]] = WeakKeyDictionary()
_FORESTS: WeakKeyDictionary[MixedModel, dict[Forest, Shapley]] = WeakKeyDictionary()


def _members(heights: np.ndarray, slopes: np.ndarray, weights: np.ndarray, whole: float) -> Members:
    """Of the `whole` weight, what no member has is as one never seen."""
    weights = np.append(weights, max(whole - weights.sum(), 0.0 if weights.any() else 1.0))
    present = np.flatnonzero(weights)
    mean = float(np.average(heights[present], weights=weights[present]))
    return Members(heights - mean, slopes, mean, np.average((heights[present] - mean) ** 2, weights=weights[present]))


def _of_tasks(model: MixedModel, h: int, centre: np.ndarray, weights: np.ndarray) -> Members:
    report, scaling = MixedReport(model), model.scaling
    thetas = scaling.unit * np.vstack([report.standardised_thetas(h), report.standardised_population(h)])
    slopes = thetas[:, :-1] * scaling.scale[:-1]
    return _members(scaling.origin + thetas[:, -1] + slopes @ (centre - scaling.centre[:-1]), slopes, weights, 0.0)


def _of_grouping(model: MixedModel, g: int, h: int, centre: np.ndarray) -> Members:
    """Under a clock, a level's constant is the mean of its path."""
    levels: Any = model.terms["levels"]
    table, records = levels.tables[g], model.store.table("records")
    effects = np.vstack([levels.split(table)[0][:, h], np.zeros(levels.width)])
    heights, slopes = effects @ levels.slopes.loadings(centre[None])[0], effects[:, 1:] * levels.slopes.frame[SCALE]
    if model.paths:
        heights[:-1] += model.paths.lines[h].means(g, len(table))
        return _members(heights, slopes, table[:, table_kernels.ROWS], records[:, ROWS].sum())
    return _members(heights, slopes, table[:, table_kernels.WEIGHT], records[model.tame(), WEIGHT].sum())


def _forests(model: MixedModel) -> dict[Forest, Shapley]:
    trees: Any = model.terms.get("trees")
    forests = (
        [own for own in (trees.forest, trees.newcomers, *(new.forest for new in trees.new_levels)) if own]
        if trees
        else []
    )
    inputs = np.zeros((0, 1))
    if model.store.count and not all(len(forest.counts) for forest in forests):
        table, slots, _ = sample.whole_rows(model, _SURVEY)
        inputs = trees.inputs.of(table.features, trees.codes_of(slots, model.store))
    return {own: Shapley(own, own.counts if len(own.counts) else counted(own, inputs)) for own in forests}


def _found(model: MixedModel, h: int) -> Reference:
    records, centre, exposure = model.store.table("records"), model.scaling.centre[:-1], 1.0
    weights = records[:, WEIGHT] * sample.counted(model)
    if len(present := np.flatnonzero(weights)):
        centre = centre + np.average(records[present, HEADER : HEADER + len(centre)] - centre, 0, weights[present])
        exposure = (
            model.store.table("amounts")[present, EXPOSURE].sum() / weights.sum() if model.family.has_amounts else 1.0
        )
    if model not in _FORESTS:
        _FORESTS[model] = _forests(model)
    trees: Any = model.terms.get("trees")
    tasks, groupings = (
        _of_tasks(model, h, centre, weights),
        [_of_grouping(model, g, h, centre) for g in range(model.plan.groupings)],
    )
    base = sum(own.mean for own in (tasks, *groupings))
    base += _FORESTS[model][trees.forest].means[h] if trees and trees.forest else 0.0
    base += model.paths.lines[h].means(-1, 1).item() if model.paths else 0.0
    return Reference(centre, exposure, tasks, groupings, base, _FORESTS[model])


def reference_of(model: MixedModel, h: int) -> Reference:
    if model not in _LATEST or _LATEST[model][0] != model.store.changes:
        _LATEST[model] = model.store.changes, {}
    if h not in (found := _LATEST[model][1]):
        found[h] = _found(model, h)
    return found[h]
