"""Keeping a mean a mean when y is skewed.

A task that happened to draw no large value has both a low level and a small noise. Weighed by that, it pulls down all
that tasks share. The filters are left as they are, and every prediction gains what the rows then lack in all.
"""

import math

import numpy as np

from ...families.log_link import lifts_of
from ...layout import Prior
from ...tasks.shards import Shard
from .kernels.sites import TARGET

_SKEWED = 0.5  # a skewness that is sure to be over this counts, and from twice this it counts whole


def may_lean(prior: Prior) -> bool:
    """Under squared error or a log link."""
    return prior.traits.is_quadratic or prior.traits.mode_bias != 0


def measure_balance(shard: Shard, prior: Prior, common: np.ndarray) -> np.ndarray:
    """The sums that `tilt_of` takes, for a head with its beliefs."""
    rows, (head,) = shard.notes["rows"], shard.notes["heads"]
    (residuals, variances, _), noises = rows.smooth(head, prior, common), head.beliefs[rows.owners, 0]
    if prior.traits.is_quadratic:
        z = residuals / (sizes := np.sqrt(noises))
        return np.array([residuals, sizes, np.ones(len(z)), z * z, z * z * z]) @ rows.weights
    scores = head.sites[TARGET] - residuals + rows.offsets.sum(0) + lifts_of(variances * noises)
    return np.array([rows.y, rows.exposures * np.exp(np.minimum(scores, 700.0))]) @ rows.weights


def tilt_of(sums: np.ndarray, prior: Prior) -> float:
    if not prior.traits.is_quadratic:
        return math.log(min(max(sums[0] / sums[1], 0.5), 2.0)) if sums.all() else 0.0
    left, sizes, count, squares, cubes = sums.tolist()
    if squares < 1e-100:
        return 0.0
    skewness = abs(cubes) / count / (squares / count) ** 1.5 - 2 * math.sqrt(6 / count)
    return min(max(left / sizes, -1.0), 1.0) * min(max(skewness / _SKEWED - 1, 0.0), 1.0)
