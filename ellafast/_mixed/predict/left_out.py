"""The scores of rows that have been learned, each as if it had not been.

A row's loss is a quadratic in its score, exactly so for squared error. Taking that out of the score's posterior leaves
what the other rows say.
"""

import numpy as np

from ..families import Family, Posteriors
from ..tasks.shards import log_totals

_LEAST_LEFT = 1e-12  # of a score's precision
_MOST_STEPS = 2.0  # of the longest that a quadratic is trusted for

Pull = tuple[np.ndarray, np.ndarray]  # the slope of each row's loss in its score, and the precision that it gives that


def pulls_of(family: Family, scores: list[Posteriors], y: np.ndarray, worth: np.ndarray) -> list[Pull]:
    """By linear model. `worth` is each row's weight over its noise."""
    stretches = [np.broadcast_to(family.flattening(own.blurs), len(y)) for own in scores]
    odds, found = np.array([own.means for own in scores]) * stretches, []
    for h, (own, stretch) in enumerate(zip(scores, stretches)):
        rivals = log_totals(np.delete(odds, h, axis=0)) if family.couples_classes else 0.0
        exposures = np.broadcast_to(stretch if family.of_classes else own.exposures, len(y)).astype(float)
        slopes, curvatures = family.derivatives(odds[h] - rivals, y, exposures, float(h) if len(scores) > 1 else 1.0)
        found.append((worth * slopes, worth * stretch * curvatures))
    return found


def left_out(family: Family, scores: Posteriors, pull: Pull, most: np.ndarray | float = np.inf) -> Posteriors:
    """No variance will gain over the `most`."""
    (slopes, firmness), reach = pull, _MOST_STEPS * family.traits.longest_step
    variances = scores.variances / np.maximum(1 - firmness * scores.variances, _LEAST_LEFT)
    variances = np.minimum(variances, most + scores.variances)
    anchored = None if scores.anchored is None else scores.anchored + (variances - scores.variances)
    means = scores.means + np.clip(slopes * variances, -reach, reach)
    return scores._replace(means=means, variances=variances, anchored=anchored)
