"""From the parts of a linear model's score to those of the score that a user sees."""

import numpy as np

from ..._runtime.limits import check_memory
from ..families import LogLink
from ..model import MixedModel
from ..predict.average import as_anchored, level_lifts
from ..predict.joint import Query
from ..report.summary import ordered_origin
from .parts import add_rest, add_trees, grouping_places, linear_parts, task_place
from .reference import reference_of


def check_size(model: MixedModel, rows: int) -> None:
    each = (5 if "trees" in model.terms else 2) * (model.schema.count + 4) + 2 * model.plan.d + 4 * len(model.priors)
    advice = "pass fewer rows at a time, or for the columns' overall shares read feature_importances_"
    check_memory(rows * each + 3 * len(model.store) * model.plan.d, f"explaining {rows:,} rows", advice)


def _add_log_link(parts: np.ndarray, query: Query) -> None:
    """The exposure, and under "average" the lifts of new levels and tasks."""
    model, table, _, (scores,) = query
    if model.schema.exposure is not None:
        mean = np.log(reference_of(model, 0).exposure)
        with np.errstate(divide="ignore"):
            parts[:, model.schema.exposure] += np.log(table.exposures) - mean
        parts[:, -1] += mean
    if np.any(left := scores.lifts):
        table = table._replace(features=as_anchored(model, table.features))
        for g, c in enumerate(grouping_places(model.schema)):
            parts[:, c] += (lifts := level_lifts(model, table, g))
            left = left - lifts
        parts[:, task_place(model.schema)] += left


def explained(query: Query, label: int | None, threads: int) -> np.ndarray:
    """A row for each column of X, and one for the base. `label` is a class's position, or None for a rank's score."""
    (model, table, slots, scores), family = query, query.model.family
    h = label if label and len(scores) > 1 else 0
    add_trees(parts := linear_parts(model, table, slots, h), model, table, slots, h, threads)
    add_rest(parts, model.schema, scores[h].means)
    if isinstance(family, LogLink):
        _add_log_link(parts, query)
    if family.is_ordered:
        parts[:, -1] -= ordered_origin(model) if label is None else family.parameters[max(label - 1, 0)]
    if family.needs_variances and label is not None:
        sign = -1.0 if label == 0 and len(scores) == 1 else 1.0
        parts *= sign * family.flattening(scores[h].blurs)[:, None]
    return parts.T.copy()
