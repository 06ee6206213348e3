"""Counts with a log link, and the variance μ + μ²/θ. The one parameter is 1/θ."""

import math
from typing import Any, Self

import numpy as np
from scipy.special import betainc, betaln, xlogy

from ..._jit.elementary import exp, log1p
from ..._jit.kernel import Number, Vector, VectorIn, inline_kernel, kernel
from ..._jit.simd import LANES, load_first, splat, store_first, total
from ..._linalg import lanes
from ..layout import Prior, Scaling, Traits
from .dispersed import Dispersed
from .family import Setting, Spread, Target

_FIRST = 0.05, 5.0  # where 1/θ starts, at the least and the most


@kernel
def negative_binomial_link(
    setting: Setting, scores: Vector, targets: VectorIn, exposures: VectorIn, weights: Vector
) -> float:
    loss, excess = splat(0.0), setting.parameters[0]
    for r in range(0, len(scores), LANES):
        count = len(scores) - r
        score, y, w = load_first(scores, r, count), load_first(targets, r, count), load_first(weights, r, count)
        mean = load_first(exposures, r, count) * exp(min(score, 300.0))
        more = excess * mean
        damping = 1.0 / (1.0 + more)
        loss += w * ((y + 1.0 / excess) * log1p(more) - y * score)
        store_first(scores, r, w * (mean - y) * damping, count)
        store_first(weights, r, w * (mean * damping) * ((1.0 + excess * y) * damping), count)
    return total(loss)


@inline_kernel
def _row_spread(
    setting: Setting, score: Number, exposure: Number, weight: Number, bend: Number, noise: float
) -> Spread:
    mean = exposure * lanes.exp(min(max(score, -200.0), 300.0))
    gain = 1.0 + setting.parameters[0] * mean
    return weight * mean / gain, gain, 1.0


class NegativeBinomial(Dispersed):
    name = "negative_binomial"
    traits = Traits(1.0, 1.0, kurtosis=1.0, least_variance=0.03, variance_slope=1.0, mode_bias=1.0, turns_straight=True)
    link, row_spread = staticmethod(negative_binomial_link), staticmethod(_row_spread)
    bounds = math.log(1e-7), math.log(1e4)

    def takes_one(self, y: float, exposure: float) -> bool:
        return y >= 0 and not y % 1

    def check_target(self, y: np.ndarray, exposures: np.ndarray, column: Any) -> None:
        super().check_target(y, exposures, column)
        if (is_broken := np.floor(y) < y).any():
            row = int(is_broken.argmax())
            raise ValueError(
                f"y, row {row} is {y[row]:.15g}, but loss='negative_binomial' needs whole counts: loss='tweedie' takes "
                "any amount from zero up"
            )

    def with_units(self, scaling: Scaling, target: Target) -> tuple[Scaling, float]:
        self.check_reach(mean := target.mean + 0.5 / target.weight, target.exposure)
        return scaling._replace(origin=math.log(mean / target.exposure)), 1.0

    def first_parameters(self, target: Target) -> np.ndarray:
        return np.clip([(target.within - target.mean) / (target.mean**2 or 1.0)], *_FIRST)

    def are_valid(self, parameters: np.ndarray, classes: int) -> bool:
        return len(parameters) == 1 and 1e-8 < parameters[0] < 1e5

    def coordinates(self) -> np.ndarray:
        return np.log(self.parameters)

    def at(self, coordinates: np.ndarray) -> Self:
        return self.given(np.exp(coordinates))

    def figures(self, prior: Prior) -> dict[str, float]:
        return {"theta": 1 / self.parameters.item()}

    def mode_bias(self, means: np.ndarray) -> Any:
        """From Poisson's to the gamma's, as counts grow past θ."""
        return 2 / (1 + self.parameters[0] * means) - 1

    def variance(self, means: Any, exposures: Any) -> Any:
        return means * (1 + self.parameters[0] * means)

    def draw(self, rng: np.random.Generator, means: np.ndarray, exposures: Any, noises: Any) -> np.ndarray:
        excess = np.maximum(noises * (1 + self.parameters[0] * means) - 1, 1e-9)
        return rng.poisson(np.minimum(rng.gamma(means / excess, excess), 1e18)).astype(float)

    def surprises(self, y: np.ndarray, means: np.ndarray) -> np.ndarray:
        theta = 1 / self.parameters[0]
        return y * np.log(np.maximum(y, 1.0) / means) + (y + theta) * np.log((means + theta) / (y + theta))

    def saturated(self, y: np.ndarray) -> np.ndarray:
        distinct, codes = np.unique(y, return_inverse=True)
        return log_chances(distinct, distinct, self.parameters[0] * distinct, 1 / self.parameters[0])[codes]

    def below(self, y: np.ndarray, means: np.ndarray, spreads: np.ndarray) -> np.ndarray:
        excess = np.maximum(spreads * means - 1, 1e-7)
        return betainc(means / excess, y + 1, 1 / (1 + excess))


def log_chances(y: np.ndarray, means: np.ndarray, excess: Any, shapes: Any = None) -> np.ndarray:
    """Of counts whose variance is their mean times 1 + `excess`."""
    shapes = means / excess if shapes is None else shapes
    return xlogy(y, excess) - (y + shapes) * np.log1p(excess) - betaln(shapes, y + 1) - np.log(y + shapes)
