"""Positive amounts, with a log link. Their standard deviation grows in proportion to their mean."""

import math
from typing import Any

import numpy as np
from scipy.special import betaln, digamma, fdtr, fdtri

from ..._jit.elementary import exp
from ..._jit.kernel import Number, Vector, VectorIn, inline_kernel, kernel
from ..._jit.simd import LANES, load_first, splat, store_first, total, where_less
from ..._linalg import lanes
from ..layout import Prior, Scaling, Traits
from .family import Posteriors, Setting, Spread, Target
from .log_link import LogLink, rates

_LEAST_DISPERSION = 1e-10
_FIRST_DISPERSION = 0.01, 10.0  # where it starts, at the least and the most


@kernel
def gamma_link(setting: Setting, scores: Vector, targets: VectorIn, exposures: VectorIn, weights: Vector) -> float:
    loss = splat(0.0)
    for r in range(0, len(scores), LANES):
        count = len(scores) - r
        score, y, w = load_first(scores, r, count), load_first(targets, r, count), load_first(weights, r, count)
        ratio = y * exp(0.0 - score) / max(load_first(exposures, r, count), 1e-300)  # of y to its mean
        loss += w * (ratio + score)
        store_first(scores, r, w * (1.0 - ratio), count)
        store_first(weights, r, w * ratio, count)
    return total(loss)


@inline_kernel
def _row_spread(
    setting: Setting, score: Number, exposure: Number, weight: Number, curvature: Number, noise: float
) -> Spread:
    """The dispersion comes from the deviance, as a fit hides most of the few large residuals that Pearson's rests on.

    A row's deviance has the mean noise · (6 + 2 noise) / (6 + noise), to within 2%.
    """
    ratio = max(curvature / weight, 1e-100)
    miss = ratio - 1.0
    over_pearson = where_less(1e-10, miss * miss, 2.0 * (miss - lanes.log(ratio)) / (miss * miss), 1.0)
    return weight, exposure * lanes.exp(min(score, 300.0)), over_pearson * (6.0 + noise) / (6.0 + 2.0 * noise)


class Gamma(LogLink):
    name = "gamma"
    traits = Traits(_LEAST_DISPERSION, is_discrete=False, kurtosis=6.0, mode_bias=-1.0, turns_straight=True)
    link, row_spread = staticmethod(gamma_link), staticmethod(_row_spread)
    least_error, psi_kept, takes_zero = 0.7, 0.25, False

    def takes_one(self, y: float, exposure: float) -> bool:
        return y > 0

    def check_target(self, y: np.ndarray, exposures: np.ndarray, column: Any) -> None:
        if (is_refused := (y < 0) | ((y == 0) & (exposures > 0 if len(exposures) else True))).any():
            row = int(is_refused.argmax())
            other = "'tweedie' takes zeros" if y[row] == 0 else "'squared_error' takes any number"
            raise ValueError(f"y, row {row} is {y[row]:g}, but loss='gamma' needs amounts above zero: loss={other}")
        super().check_target(y, exposures, column)

    def with_units(self, scaling: Scaling, target: Target) -> tuple[Scaling, float]:
        self.check_reach(target.mean, target.exposure)
        dispersion = float(np.clip(target.within / self.variance(target.mean, 1.0), *_FIRST_DISPERSION))
        return scaling._replace(origin=math.log(target.mean / target.exposure)), dispersion

    def figures(self, prior: Prior) -> dict[str, float]:
        return {"dispersion": prior.typical_noise}

    def variance(self, means: Any, exposures: Any) -> Any:
        return means * means

    def draw(self, rng: np.random.Generator, means: np.ndarray, exposures: Any, noises: Any) -> np.ndarray:
        return np.maximum(rng.gamma(1 / noises, noises * means), 1e-300)

    def surprises(self, y: np.ndarray, means: np.ndarray) -> np.ndarray:
        return y / means - 1 - np.log(y / means)

    def _fisher(self, scores: Posteriors) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """A task's mean is taken as inverse gamma, with its score's two moments. A new y is then a scale times F.

        Returns that scale, and half of each of F's degrees of freedom.
        """
        dispersions = scores.groups.spread(scores.noises * (1 + 1 / scores.freedom))  # which allows for their own error
        shapes = 1 / np.maximum(scores.variances, 1e-9) + 0.5
        return scores.exposures * rates(scores.means + digamma(shapes) - np.log(shapes)), 1 / dispersions, shapes

    def quantiles(self, scores: Posteriors, levels: np.ndarray) -> np.ndarray:
        scales, a, b = (part[:, None] for part in self._fisher(scores))
        return scales * fdtri(2 * a, 2 * b, levels)

    def cdf(self, scores: Posteriors, y: np.ndarray) -> np.ndarray:
        scales, a, b = self._fisher(scores)
        return np.where(scales > 0, fdtr(2 * a, 2 * b, np.clip(y, 0, 1e100) / np.maximum(scales, 1e-150)), y >= 0)

    def log_density(self, scores: Posteriors, y: np.ndarray) -> np.ndarray:
        scales, a, b = self._fisher(scores)
        ratios = a * y / (b * scales)
        return a * np.log(ratios) - (a + b) * np.log1p(ratios) - betaln(a, b) - np.log(y)
