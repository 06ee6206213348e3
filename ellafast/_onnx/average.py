"""`unknown_task="average"` in a graph, as `predict/average.py` has it."""

from typing import Any

import numpy as np

from .._mixed.model import MixedModel
from .._mixed.predict.average import MOST_HALF, new_level_lift
from .._mixed.tasks.prior import spread_roots
from .columns import Columns
from .graph import Value
from .levels import loadings_of
from .tasks import Scores


def _half_variances(rows: Value, covariance: np.ndarray) -> Value:
    return (rows.op("MatMul", covariance / 2) * rows).sum(1).op("Min", MOST_HALF)


def add_lifts(model: MixedModel, columns: Columns, features: Value, z: Value, scores: Scores) -> None:
    if "newcomer_lift" not in model.views:
        return
    levels: Any = model.terms.get("levels")
    roots = spread_roots(model.priors[0])
    lifts = (columns.tasks < 0).where(_half_variances(z, roots.T @ roots) + model.views["newcomer_lift"].item(), 0.0)
    for g, (slots, gaps) in enumerate(columns.groupings):
        if lift := new_level_lift(model, g):
            loadings = loadings_of(levels.slopes, features)
            own = (loadings * lift.effects).sum(1) + _half_variances(loadings, lift.covariance)
            lifts += ((slots < 0) & ~gaps if gaps else slots < 0).where(own, 0.0)
    scores.means += lifts.expand(1)
