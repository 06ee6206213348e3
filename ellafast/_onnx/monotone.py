"""`monotone` in a graph, as `_mixed/monotone/constraint.py` has it."""

from typing import Any

import numpy as np

from .._mixed.model import MixedModel
from .._mixed.monotone.constraint import Constraint
from .columns import Columns
from .graph import Value
from .tasks import Scores


def _every_slot(model: MixedModel) -> np.ndarray:
    return np.append(np.arange(len(model.store)), -1).astype(np.int64)


def anchors_of(model: MixedModel, columns: Columns, are_new: bool = False) -> dict[int, Value]:
    """By constrained column: each row's task's, or those of a task never seen."""
    if not model.constraint:
        return {}
    slots = _every_slot(model)[-1 if are_new else 0 :]
    table = model.constraint.anchored(np.zeros((len(slots), model.schema.features)), slots)[0]
    tasks, sources = columns.graph.each_row(0) if are_new else columns.tasks, model.schema.sources()
    return {sources[a].column: tasks.pick(table[:, a]) for a in model.constraint.segments.features.tolist()}


def add_bound(
    model: MixedModel, constraint: Constraint, columns: Columns, anchors: dict[int, Value], z: Value, scores: Scores
) -> None:
    """`z` is the standardised features, anchored."""
    bound, segments, tasks = constraint.bind(_every_slot(model)), constraint.segments, columns.tasks
    levels: Any = constraint.levels
    gains = (tasks.pick(bound.moves) * z).sum(1)
    for q, (c, anchor) in enumerate(anchors.items()):
        own, sign = slice(*segments.starts[q : q + 2]), segments.signs.item(q)
        slopes, (lows, highs) = tasks.pick(bound.slopes[:, own]), segments.edges[own].T
        for g, (slots, _) in enumerate(columns.groupings if len(constraint.of_levels) else ()):
            effects = levels.beliefs(g, 0, np.append(np.arange(len(levels.stores[g])), -1))[0]
            slopes += slots.pick(sign * effects @ constraint.of_levels[:, [q]])
        end, start = (x.expand(1).op("Max", lows).op("Min", highs) for x in (columns.measures[c].values, anchor))
        gains += (slopes.op("Max", 0.0) * (end - start)).sum(1) * sign
    scores.means += gains.expand(1) * float(model.scaling.unit)
