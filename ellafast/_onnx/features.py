"""From columns to the features that tasks have coefficients for."""

import numpy as np

from .._mixed.model import MixedModel
from .columns import Columns
from .graph import Value


def _curves(x: Value, knots: np.ndarray, values: np.ndarray) -> Value:
    """Of one column, whose curves share their knots."""
    x, widths = x.clip(knots[0], knots[-1]), np.diff(knots)
    at = (x.expand(1) > knots[1:-1]).cast(np.int64).sum(1)
    shares = (x - at.pick(knots)) / at.pick(np.where(widths > 0, widths, np.inf))
    return at.pick(values.T) + shares.expand(1) * at.pick(np.diff(values).T)


def features_of(model: MixedModel, columns: Columns, anchors: dict[int, Value]) -> Value:
    """As `DataPlan.features` gives them, and then a 1 for the intercept. `anchors` stand in for some columns."""
    measures = columns.measures | {c: columns.measures[c]._replace(values=own) for c, own in anchors.items()}
    plan, curves, blocks = model.schema.encoding, model.plan.curves, []
    ones = columns.graph.each_row(1.0).expand(1)
    for c in plan.columns:
        if c in plan.blanks:
            blocks.append(ones)
        elif c in plan.measures:
            values, gaps = measures[c]
            blocks += [values.expand(1)] if gaps is None else [values.expand(1), gaps.cast(float).expand(1)]
        elif plan.categories.get(c):
            blocks.append(columns.categories[c].expand(1).equals(np.arange(len(plan.categories[c]))).cast(float))
    if curves is not None:
        for c in np.unique(curves.columns).tolist():
            own = curves.select(curves.columns == c)
            blocks.append(_curves(measures[c].values, own.knots[0], own.values))
    return columns.graph.beside([*blocks, ones])


def standardised(model: MixedModel, features: Value) -> Value:
    return (features - np.append(model.scaling.centre[:-1], 0.0)) * np.append(model.scaling.scale[:-1], 1.0)
