"""The standardisation of the features and of y, from the tasks' moments."""

import math

import numpy as np

from ..._linalg.gram_schmidt import own_parts
from ..._store.records import WEIGHT
from ..layout import CONSTANT, NOTHING, Scaling
from ..tasks.units import pooled_moments
from .kernels.screen import CENTRE

_COLLINEAR = 1e-3  # a feature with less of its variance to itself is replaced by that part
_RARE_ROWS, _RARE_REACH = 50.0, 6.0  # a rare feature is constant but for so few rows, so many standard deviations out
_EVEN_STEP = 2.0  # standard deviations between the two values of a feature that has both as often


def _bits(low: float, high: float, most: int) -> bool:
    """Whether both have at most this many significant bits."""
    return math.frexp(low)[0] * 2.0**most % 1 == math.frexp(high)[0] * 2.0**most % 1 == 0


def _varies_by_rounding(low: float, high: float) -> bool:
    size, width = max(abs(low), abs(high)), high - low
    # A difference of larger numbers carries their rounding. Times near 1e12 vary as little, but in whole steps.
    in_doubles = width <= max(CONSTANT * size, min(1e-10 * size, 1e-9), 1e-150)
    in_singles = width <= 5e-7 * size and _bits(low, high, 24) and (low % 1 != 0 or high % 1 != 0)
    # What is left of a difference that should be zero has a few bits. A tiny measurement has them all.
    return in_doubles or in_singles or (size < 2e-6 and _bits(low, high, 12))


def _rare_spread(pooled: list[float], weight: float, lows: np.ndarray, highs: np.ndarray) -> float:
    """Zero unless the feature is rare. By its own spread, its few rows would lie too far out for any prior to hold."""
    middle, spread, _, low, high = pooled
    reach = max(high - middle, middle - low)
    if reach <= _RARE_REACH * spread or (rows := weight * (spread / reach) ** 2) >= _RARE_ROWS:
        return 0.0
    has_two_values = spread >= 0.99 * math.sqrt(max(middle - low, 0.0)) * math.sqrt(max(high - middle, 0.0))
    usual = np.partition(lows, len(lows) // 2)[len(lows) // 2]
    is_rare = has_two_values or 2 * np.count_nonzero((lows == usual) & (highs == usual)) > len(lows)
    return is_rare * reach / _EVEN_STEP * math.sqrt(1 - rows / _RARE_ROWS)


def find_scaling(pooled: np.ndarray, weight: float, ranges: np.ndarray) -> tuple[Scaling, np.ndarray, np.ndarray]:
    """From what `pool_columns` sets and returns. With `Fences.slack`, and each rare feature's rows."""
    size, scale, slack, rare = pooled.shape[1], [], [], []
    for a, column in enumerate(pooled.T.tolist()):
        middle, spread, _, low, high = column
        varies = not _varies_by_rounding(low, high) and spread > max(0.1 * CONSTANT * abs(middle), 1e-150)
        least = _rare_spread(column, weight, ranges[:, a], ranges[:, size + a]) if varies and a < size - 1 else 0.0
        scale.append(1.0 / max(spread, least) if varies else 0.0)
        slack.append(max(16 * (high - low), 100 * CONSTANT * abs(middle), 1e-145))
        rare.append(weight * (spread / max(high - middle, middle - low)) ** 2 if least > spread else 0.0)
    return Scaling(pooled[CENTRE].copy(), np.array(scale), NOTHING, 0.0, 1.0, 1.0), np.array(slack), np.array(rare)


def with_mixing(scaling: Scaling, records: np.ndarray, tame: np.ndarray, last: np.ndarray) -> Scaling:
    """Independent priors would all but forbid the huge, opposed coefficients that a year and its square need.

    Features marked `last` are never mixed into the others.
    """
    d = len(scaling.centre)
    if d < 3 or records[:, WEIGHT] @ tame < 2 * d + 10:  # few rows are nearly collinear by chance
        return scaling
    order = np.argsort(last, kind="stable")
    correlations = pooled_moments(records, scaling, tame)[np.ix_(order, order)]
    parts, variances = np.zeros((d - 1, d - 1)), np.empty(d - 1)
    own_parts(correlations, parts, variances)
    near = (variances > 0) & (variances < _COLLINEAR * correlations.diagonal())
    # Where most are, as in a spectrum or an image, the weak directions are mostly noise and are best left shrunk.
    if not 0 < near.sum() <= max(4, (d - 1) // 2):
        return scaling
    mixing = np.eye(d)
    mixing[np.ix_(order[near], order)] = parts[near]
    return scaling._replace(mixing=mixing)
