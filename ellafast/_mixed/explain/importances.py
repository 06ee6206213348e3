"""For each column of X, the standard deviation of its part of the score."""

import numpy as np

from ..families import LogLink
from ..model import MixedModel
from ..predict.rows import score_rows
from ..report.sample import whole_rows
from ..report.summary import MixedReport
from .parts import add_rest, add_trees, grouping_places, linear_parts, task_place
from .reference import reference_of

_SAMPLE = 2000


def _variances(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return np.average((values - np.average(values, 0, weights)) ** 2, 0, weights)


def _add_sampled(variances: np.ndarray, model: MixedModel) -> None:
    """What only rows can show: that of the trees, the paths and an exposure."""
    (table, slots, weights), schema = whole_rows(model, _SAMPLE), model.schema
    scores = score_rows(model, table, slots, False, 1) if model.paths else []
    if schema.time is not None:
        variances[schema.time] = 0.0
    for h in range(len(model.priors)):
        before = _variances(parts := linear_parts(model, table, slots, h), weights)
        add_trees(parts, model, table, slots, h, 1)
        if schema.time is not None:
            add_rest(parts, schema, scores[h].means)
            before[schema.time] = 0.0
        variances += _variances(parts, weights) - before
    if schema.exposure is not None and isinstance(model.family, LogLink):
        variances[schema.exposure] = _variances(np.log(table.exposures), weights)


def importances(model: MixedModel) -> np.ndarray:
    """The variances of a softmax's classes are summed."""
    schema = model.schema
    if not len(model.store):
        return np.zeros(schema.count)
    variances = np.append(MixedReport(model).slope_variances(), 0.0)
    for h in range(len(model.priors)):
        reference, places = reference_of(model, h), [task_place(schema), *grouping_places(schema)]
        variances[places] += [members.variance for members in (reference.tasks, *reference.groupings)]
    if reference.forests or model.paths or schema.exposure is not None:
        _add_sampled(variances, model)
    return np.sqrt(np.maximum(variances[:-1], 0.0))
