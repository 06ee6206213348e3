"""The scores of rows that have been learned, each as if it had not been.

A row's loss is a quadratic in its score, exactly so for squared error. Taking that out of the score's posterior leaves
what the other rows say.
"""

import numpy as np

from ..families import Family, Posteriors
from ..tasks.shards import log_totals

_LEAST_LEFT = 1e-12  # of a score's precision
_MOST_STEPS = 2.0  # of the longest that a quadratic is trusted for


def slopes_at(family: Family, scores: list[Posteriors], y: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    """By linear model, the slope and the curvature of each row's loss in its score."""
    stretches = [np.broadcast_to(family.flattening(own.variances), len(y)) for own in scores]
    odds, found = np.array([own.means for own in scores]) * stretches, []
    for h, (own, stretch) in enumerate(zip(scores, stretches)):
        rivals = log_totals(np.delete(odds, h, axis=0)) if family.couples_classes else 0.0
        exposures = np.broadcast_to(stretch if family.of_classes else own.exposures, len(y)).astype(float)
        slopes, curvatures = family.derivatives(odds[h] - rivals, y, exposures, float(h) if len(scores) > 1 else 1.0)
        found.append((slopes, stretch * curvatures))
    return found


def left_out(
    family: Family, scores: list[Posteriors], y: np.ndarray, worth: np.ndarray, most: list[np.ndarray] | None = None
) -> list[Posteriors]:
    """`worth` is each row's weight over its noise. No variance will gain over the `most`."""
    found, reach = [], _MOST_STEPS * family.traits.longest_step
    for h, (own, (slopes, curvatures)) in enumerate(zip(scores, slopes_at(family, scores, y))):
        variances = own.variances / np.maximum(1 - worth * curvatures * own.variances, _LEAST_LEFT)
        variances = np.minimum(variances, most[h] + own.variances) if most else variances
        moves = np.clip(worth * slopes * variances, -reach, reach)
        found.append(own._replace(means=own.means + moves, variances=variances))
    return found
