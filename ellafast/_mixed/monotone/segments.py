"""Along a constrained column a task's own score is piecewise linear. These are its pieces."""

from typing import NamedTuple

import numpy as np

from ..._jit.kernel import IntegersIn, MatrixIn, VectorIn
from ..layout import Scaling
from ..plan import DataPlan


class Segments(NamedTuple):
    """Column after column. One with no curves has a single segment, and one that has had only gaps has none."""

    features: IntegersIn  # of each column's own numbers
    signs: VectorIn
    starts: IntegersIn  # column c has the segments starts[c] to starts[c + 1]
    edges: MatrixIn  # each segment's low and high end, in the user's units
    rises: MatrixIn  # times θ, each one's slope in the allowed direction: standardised score per user's unit


def _pieces(plan: DataPlan, c: int, line: int) -> tuple[np.ndarray, np.ndarray]:
    """The knots between a column's segments, and in each the slope of every feature."""
    curves = plan.curves
    if curves is None or not len(own := np.flatnonzero(curves.columns == c)):
        return np.zeros(0), 1.0 * (np.arange(plan.d) == line)[None]
    knots, at = np.unique(curves.knots[own[0]], return_index=True)
    slopes = np.zeros((len(knots) + 1, plan.d))
    slopes[:, line] = 1.0
    slopes[1:-1, plan.schema.features + own] = (np.diff(curves.values[own][:, at]) / np.diff(knots)).T
    return knots, slopes


def segments_of(plan: DataPlan, scaling: Scaling) -> Segments:
    measures = plan.schema.encoding.measures
    features, signs, starts, edges, rises = [], [], [0], [np.zeros((0, 2))], [np.zeros((0, plan.d))]
    for c, sign in plan.schema.monotone:
        if c in measures:
            knots, slopes = _pieces(plan, c, measures[c].at)
            features.append(measures[c].at)
            signs.append(float(sign))
            starts.append(starts[-1] + len(slopes))
            edges.append(np.column_stack([np.append(-np.inf, knots), np.append(knots, np.inf)]))
            rises.append(sign * slopes * scaling.scale)
    return Segments(
        np.array(features, np.int64), np.array(signs), np.array(starts, np.int64), np.vstack(edges), np.vstack(rises)
    )
