"""Noting a call's rows for the family's parameters, in a model that will not keep them."""

import numpy as np

from ..._input.design import Design
from ..families import Cases, Posteriors
from ..model import MixedModel
from ..predict.left_out import left_out, pulls_of
from ..predict.rows import score_groups
from ..tasks.kernels.read import RowGroups

_MOST_VARIANCE = 25.0


def cases_of(model: MixedModel, design: Design, are_learned: bool) -> Cases:
    """Rows of wild tasks get no weight."""
    slots, (_, _, starts, order), count = model.store.index.find_keys(design.groups.keys), design.groups, len(design.y)
    parts = model.plan.read_terms(model.terms, design, model.store, slots, admits=False)
    (out,), _ = score_groups(model, model.plan.features(design.X), RowGroups(slots, starts, order), parts, True)
    exposures, weights = (own if len(own) else np.ones(count) for own in (design.exposures, design.weights))
    scores, counts = Posteriors(model.scaling.origin + out.means, out.variances, exposures), np.zeros(count)
    if are_learned:
        scores = left_out(model.family, scores, pulls_of(model.family, [scores], design.y, np.minimum(weights, 1.0))[0])
    is_tame = (model.store.tables["wild"].array[slots, 0] == 0) | (slots < 0)
    counts[order if len(order) else slice(None)] = np.repeat(is_tame, np.diff(starts))
    counts *= scores.variances < _MOST_VARIANCE
    return Cases(scores.means, scores.variances, design.y, exposures, weights * counts)
