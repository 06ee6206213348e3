"""Squared error."""

import math
from typing import Any

import numpy as np
from scipy.special import stdtr, stdtrit

from ..._jit.kernel import Vector, VectorIn, kernel
from ..layout import Prior, Scaling, Traits
from .family import Family, Posteriors, Setting, Target

_LEAST_NOISE = 1e-10  # of the variance of y


@kernel
def identity_link(setting: Setting, scores: Vector, targets: VectorIn, exposures: VectorIn, weights: Vector) -> float:
    loss = 0.0
    for r in range(len(scores)):
        residual = scores[r] - targets[r]
        scores[r] = weights[r] * residual
        loss += 0.5 * scores[r] * residual
    return loss


@kernel
def _no_level(slope: float, curvature: float) -> float:
    return 0.0


class Gaussian(Family):
    name = "squared_error"
    traits = Traits(_LEAST_NOISE, is_quadratic=True, longest_step=math.inf, is_discrete=False)
    link, first_level = staticmethod(identity_link), staticmethod(_no_level)
    # Counted both in ψ and in a new L, the scatter would starve weak components. Other families' ψ is still growing.
    first_coupling, psi_kept = 0.5, 0.25

    def with_units(self, scaling: Scaling, target: Target) -> tuple[Scaling, float]:
        origin, scale = float(scaling.centre[-1]), float(scaling.scale[-1])
        unit = 1 / scale if scale else abs(origin) or 1.0  # a constant y has no spread, so its own size stands in
        return scaling._replace(origin=origin, unit=unit, noise_unit=unit * unit), 0.5

    def pool_noise(self, rss: float, dof: float, prior: Prior) -> float:
        # Holds the noise off zero while the rows can be interpolated, yet fades with it, so it sets no floor.
        nudge = 0.1 * prior.typical_noise
        return (rss + nudge) / (dof + 2 * nudge)

    def variance(self, means: np.ndarray, exposures: Any) -> float:
        return 1.0

    def draw(self, rng: np.random.Generator, means: np.ndarray, exposures: Any, noises: Any) -> np.ndarray:
        return rng.normal(means, np.sqrt(noises))

    def expected(self, scores: list[Posteriors]) -> np.ndarray:
        return scores[0].means

    def expected_one(self, mean: float, variance: float, exposure: float) -> float:
        return mean

    def draw_loudness(self, rng: np.random.Generator, freedom: np.ndarray, count: int) -> np.ndarray:
        return freedom[:, None] / rng.chisquare(freedom[:, None], (len(freedom), count))

    def draw_mean(self, rng: np.random.Generator, score: tuple[float, float, float, bool], exposure: float) -> float:
        return score[0] + score[1] ** 0.5 * rng.standard_t(score[2])

    def mean_quantiles(self, scores: Posteriors, levels: np.ndarray) -> np.ndarray:
        return self.quantiles(scores._replace(noise_unit=0.0), levels)

    def _deviations(self, scores: Posteriors) -> np.ndarray:
        return np.sqrt(scores.groups.spread(scores.noise_unit * scores.noises) + scores.variances)

    def quantiles(self, scores: Posteriors, levels: np.ndarray) -> np.ndarray:
        """Student's t."""
        reaches = [scores.groups.spread(stdtrit(scores.freedom, level)) for level in levels.tolist()]
        return scores.means[:, None] + self._deviations(scores)[:, None] * np.column_stack(reaches)

    def cdf(self, scores: Posteriors, y: np.ndarray) -> np.ndarray:
        return stdtr(scores.groups.spread(scores.freedom), (y - scores.means) / self._deviations(scores))

    def log_density(self, scores: Posteriors, y: np.ndarray) -> np.ndarray:
        """Normal, with the noise taken as known."""
        deviations = self._deviations(scores)
        return -0.5 * ((y - scores.means) / deviations) ** 2 - np.log(math.sqrt(2 * math.pi) * deviations)
