"""What the doubt about a score does to the mean of y, row by row."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from ..families import Family, Posteriors
from ..families.mixtures import hermite

_NODES = 7


class Moments(NamedTuple):
    slopes: list[np.ndarray]  # of the mean in each score, over that score's doubt
    bends: np.ndarray  # the variance of the mean that those leave out
    noises: np.ndarray  # the variance of y about its mean

    def variances(self, scores: list[Posteriors]) -> np.ndarray:
        """Of a new observation."""
        return self.bends + self.noises + sum(slope**2 * own.variances for slope, own in zip(self.slopes, scores))


def moments_of(family: Family, scores: list[Posteriors], label: int) -> Moments:
    """For classes, y is whether a row has the one at this position."""
    first, rows = scores[0], len(scores[0].means)
    noises = first.noise_unit * first.groups.spread(first.noises)
    if family.traits.is_quadratic:
        return Moments([np.ones(rows)], np.zeros(rows), noises)
    medians, slopes, bends = list(map(family.medians, scores)), [], np.zeros(rows)
    for h, own in enumerate(scores):
        deviations, (mean, square, slope, scatter) = np.sqrt(own.variances), np.zeros((4, rows))
        for node, share in zip(*hermite(_NODES)):
            means = family.means_at([*medians[:h], medians[h] + node * deviations, *medians[h + 1 :]], first.exposures)
            means = means[:, label] if family.of_classes else means
            mean, square, slope = mean + share * means, square + share * means**2, slope + share * node * means
            scatter += share * (means * (1 - means) if family.of_classes else family.variance(means, first.exposures))
        slopes.append(slope / np.maximum(deviations, 1e-150))
        bends += np.maximum(square - mean**2 - slope**2, 0.0)
    return Moments(slopes, bends, scatter if family.of_classes else noises * scatter)


def chance_bounds(family: Family, scores: list[Posteriors], label: int, coverage: float) -> np.ndarray:
    """Of a class's probability, as its score moves through its interval. Rivals add their doubt, by their share."""
    h, means = label if len(scores) > 1 else 0, [own.means for own in scores]
    variances = scores[h].variances
    if family.couples_classes:
        rivals = np.delete(family.expected(scores), h, axis=1).T + 1e-300
        variances = variances + (
            (rivals / rivals.sum(axis=0)) ** 2 * np.delete([own.variances for own in scores], h, 0)
        ).sum(axis=0)
    bounds = [
        family.means_at([*means[:h], means[h] + reach * np.sqrt(variances), *means[h + 1 :]], 1.0)[:, label]
        for reach in ndtri((1 + coverage) / 2) * np.linspace(-1, 1, 9)  # a middle rank is likeliest inside it
    ]
    return np.column_stack([np.min(bounds, axis=0), np.max(bounds, axis=0)])
