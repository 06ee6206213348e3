"""The trees' part in rows' scores, as `terms/trees/trees.py` adds it."""

from typing import Any

import numpy as np

from .._forest.inputs import TreeInputs
from .._mixed.model import MixedModel
from .columns import Columns
from .forest import forest_scores
from .graph import Value
from .levels import homes_of
from .tasks import Scores
from .times import calendar, wall_clock


def _inputs(plan: TreeInputs, columns: Columns, codes: Value) -> list[Value]:
    """`TreeInputs.of`, column by column."""
    inputs, zones = [columns.graph.each_row(np.nan)] * plan.schema.count, plan.schema.zones
    for c, slots in columns.categories.items():
        inputs[c] = (slots < 0).where(np.nan, slots.cast(float))
    for c, (values, gaps) in columns.measures.items():
        values = wall_clock(values, zones[c]) if c in plan.dates and c in zones else values
        inputs[c] = gaps.where(np.nan, values) if gaps else values
    dates = [part for c in plan.dates for part in calendar(inputs[c])]
    return [*inputs, (codes > 0.0).where(codes - 1.0, np.nan), *dates]


def _shares_left(levels: Any, g: int, known: int) -> np.ndarray:
    """By slot and linear model: how much of the forest for new levels still counts."""
    shares = 1 / (1 + levels.variances[:, g] * levels.split(levels.tables[g])[1][..., 0, 0])
    shares[:known] = 0.0
    return np.pad(shares, [(0, 1), (0, 0)], constant_values=1.0)


def add_trees(model: MixedModel, columns: Columns, scores: Scores) -> None:
    trees: Any = model.terms["trees"]
    codes = columns.tasks.pick(np.append(model.store.table("tree_codes")[:, 0], 0.0))
    inputs = _inputs(trees.inputs, columns, codes)
    if trees.forest:
        scores.means += forest_scores(trees.forest, inputs)
    if scores.follows is None:
        return
    follows = scores.follows.clip(0, 1)
    if trees.newcomers:
        scores.means += forest_scores(trees.newcomers, inputs) * follows * codes.equals(0.0).cast(float).expand(1)
    for g, known, forest in trees.new_levels:
        slots = columns.groupings[g].slots
        at_home = (slots >= 0) & homes_of(model, g, columns.tasks).equals(slots)
        shares = slots.pick(_shares_left(model.terms["levels"], g, known)) * at_home.expand(1).where(follows, 1.0)
        scores.means += forest_scores(forest, inputs) * shares
