"""What each column adds to one linear model's scores.

Parts are a matrix with a row for each of the table's. It has the columns of X, and a last one for the base, which also
stands in for the task's column if X has none.
"""

from typing import Any

import numpy as np

from ..._input.checks import NO_INTEGERS
from ..._input.ids import group_codes
from ..._input.schema import Schema, Table
from ..model import MixedModel
from ..predict.rows import score_bound
from ..tasks.kernels.read import RowGroups
from .kernels import add_lines
from .reference import reference_of


def task_place(schema: Schema) -> int:
    return schema.count if schema.task is None else schema.task


def grouping_places(schema: Schema) -> list[int]:
    return [*schema.groups, *schema.wide]


def linear_parts(model: MixedModel, table: Table, slots: np.ndarray, h: int) -> np.ndarray:
    """Of the tasks, the features and the levels. A slope's part goes to its feature, whoever has that slope."""
    (centre, _, tasks, groupings, base, _), schema = reference_of(model, h), model.schema
    X, columns = model.plan.features(table.features), np.array([own.column for own in model.plan.sources()], np.int64)
    parts, owners = np.zeros((len(X), schema.count + 1)), np.broadcast_to(slots, len(X)) % len(tasks.heights)
    parts[:, -1] = base
    parts[:, task_place(schema)] += tasks.heights[owners]
    add_lines(X, centre, tasks.slopes, owners, columns, parts)
    levels: Any = model.terms.get("levels")
    for c, members, groups, store in zip(grouping_places(schema), groupings, table.groupings, model.level_stores):
        owners, at = groups.spread(store.index.find_keys(groups.keys)) % len(members.heights), levels.slopes.features
        parts[:, c] += members.heights[owners]
        add_lines(X.take(at, axis=1), centre[at], members.slopes, owners, columns[at], parts)
    if model.constraint and len(model.constraint.of_levels):
        _flatten(parts, model, table, slots, centre)
    return parts


def _flatten(parts: np.ndarray, model: MixedModel, table: Table, slots: np.ndarray, centre: np.ndarray) -> None:
    """Where a row's levels would turn its slope against a constraint, it has none."""
    constraint: Any = model.constraint
    (tasks, owners), segments = np.unique(slots, return_inverse=True), constraint.segments
    slopes, sources = constraint.bind(tasks).slopes, model.schema.sources()
    sloped = constraint.level_slopes(
        model.terms["levels"].read(table.features, table.groupings, slots, model.store).columns
    )
    for c, (a, sign) in enumerate(zip(segments.features, segments.signs)):
        for j in range(segments.starts[c], segments.starts[c + 1]):
            way = table.features[:, a].clip(*segments.edges[j]) - centre[a].clip(*segments.edges[j])
            lack = np.maximum(-slopes[owners, j] - sign * sloped[:, c], 0.0)
            parts[:, sources[a].column] += model.scaling.unit * sign * lack * way


def _follows(model: MixedModel, table: Table, slots: np.ndarray, h: int) -> np.ndarray:
    """How far each row's score follows the population."""
    groups = RowGroups(slots, np.array([0, len(table.features)], np.int64), NO_INTEGERS)
    if len(slots) > 1:
        firsts, starts, order = group_codes(slots)
        groups = RowGroups(slots[firsts], starts, order)
    parts = (
        [levels.read(table.features, table.groupings, slots, model.store)]
        if (levels := model.terms.get("levels"))
        else []
    )
    return score_bound(model, table.features, (slots, groups), parts, False)[0][h].follows.clip(0.0, 1.0)


def add_trees(parts: np.ndarray, model: MixedModel, table: Table, slots: np.ndarray, h: int, threads: int) -> None:
    """The mean of a newcomers' forest goes to the id that is new."""
    trees: Any = model.terms.get("trees")
    if not (forests := reference_of(model, h).forests):
        return
    places, codes = trees.inputs.columns(of_task := task_place(model.schema)), trees.codes_of(slots, model.store)
    inputs, follows = trees.inputs.of(table.features, codes), None
    if trees.forest:
        forests[trees.forest].add_to(parts, inputs, h, places, threads)
    tasks, is_new = (np.broadcast_to(own, len(parts)) for own in (slots, codes == 0))
    for g, forest, rows, divisors, fades in trees.uses(table.groupings, tasks, is_new, model.store):
        own, shapley = np.zeros((len(rows), parts.shape[1])), forests[forest]
        own[:, [*grouping_places(model.schema), of_task][g]] = shapley.means[h]
        shapley.add_to(own, inputs[rows], h, places, threads)
        follows = _follows(model, table, slots, h) if follows is None else follows
        own *= (np.where(fades, follows[rows], 1.0) / divisors[:, h])[:, None]
        parts[rows] += own


def add_rest(parts: np.ndarray, schema: Schema, scores: np.ndarray) -> None:
    """What the parts lack of these scores. With a clock it is the paths, and else hardly more than rounding."""
    parts[:, task_place(schema) if schema.time is None else schema.time] += scores - parts.sum(axis=1)
