"""Successes out of trials, with a logit link and a dispersion."""

import math
from typing import Any

import numpy as np
from scipy.special import betaincinv, expit

from ..._jit.elementary import log1p
from ..._jit.kernel import Matrix, MatrixIn, Vector, VectorIn, kernel
from ..._jit.simd import LANES, load_first, splat, store_first, total, where_less
from ..._linalg.glm import sigmoid_parts
from .family import Family, Posteriors
from .logistic import SIGMOID, log_odds

_MOST_SUMMED = 2000  # trials; past this, the successes are as good as continuous


@kernel
def binomial_link(label: float, scores: Vector, targets: VectorIn, exposures: VectorIn, weights: Vector) -> float:
    loss = splat(0.0)
    for r in range(0, len(scores), LANES):
        count = len(scores) - r
        score, y, w = load_first(scores, r, count), load_first(targets, r, count), load_first(weights, r, count)
        trials = load_first(exposures, r, count)
        tail, likelier, other = sigmoid_parts(score)
        loss += w * (trials * log1p(tail) + where_less(score, 0.0, 0.0 - y, trials - y) * score)
        store_first(scores, r, w * where_less(score, 0.0, trials * other - y, trials - y - trials * other), count)
        store_first(weights, r, w * trials * other * likelier, count)
    return total(loss)


@kernel
def _sum_to_quantiles(shapes: MatrixIn, tail: float, out: Matrix) -> None:
    """Of beta-binomials. A row of `shapes` is the trials and the beta's two parameters."""
    for r in range(len(shapes)):
        n, a, b = shapes[r, 0], shapes[r, 1], shapes[r, 2]
        log_chance, below, k = 0.0, 0.0, 0
        for trial in range(int(n)):
            log_chance += math.log((b + trial) / (a + b + trial))
        for side in range(2):
            while k < n and below + math.exp(log_chance) < (1.0 - tail if side else tail):
                below += math.exp(log_chance)
                log_chance += math.log((n - k) * (a + k) / ((k + 1.0) * (b + n - k - 1.0)))
                k += 1
            out[r, side] = k


class Binomial(Family):
    name = "binomial"
    traits = SIGMOID._replace(most_noise=math.inf, kurtosis=1.0, least_variance=0.03)
    link, first_level = staticmethod(binomial_link), staticmethod(log_odds)
    positive_only = takes_exposure = True

    def check_target(self, y: np.ndarray, exposures: np.ndarray, column: Any) -> None:
        super().check_target(y, exposures, column)
        if (excess := (y > (exposures if len(exposures) else 1)) & np.isfinite(y)).any():
            row = int(excess.argmax())
            trials = (
                f"column {column!r} has {exposures[row]:g}" if len(exposures) else "with no exposure_column there is 1"
            )
            raise ValueError(f"y, row {row} has more successes ({y[row]:g}) than trials: {trials}")

    def variance(self, means: np.ndarray, exposures: Any) -> np.ndarray:
        return means * (1 - means / exposures)

    def draw(self, rng: np.random.Generator, means: np.ndarray, exposures: Any, noises: Any) -> np.ndarray:
        size = 1 / np.clip((noises - 1) / np.maximum(exposures - 1, 1), 1e-9, 0.99) - 1
        chances = np.clip(means / exposures, 1e-12, 1 - 1e-12)
        return rng.binomial(np.rint(exposures).astype(np.int64), rng.beta(chances * size, (1 - chances) * size)) * 1.0

    def _chances(self, scores: Posteriors) -> np.ndarray:
        return expit(scores.means * self.flattening(scores.variances))

    def expected(self, scores: list[Posteriors]) -> np.ndarray:
        return scores[0].exposures * self._chances(scores[0])

    def interval(self, scores: Posteriors, coverage: float) -> np.ndarray:
        """Beta-binomial, with the variance that the dispersion and the score's uncertainty give."""
        chances, tail = np.clip(self._chances(scores), 1e-12, 1 - 1e-12), (1 - coverage) / 2
        trials, doubt = np.broadcast_to(scores.exposures, chances.shape), scores.variances * chances * (1 - chances)
        between = (scores.groups.spread(scores.noises) - 1) / np.maximum(trials - 1, 1) + doubt / (1 + 1.6 * doubt)
        between, out = np.clip(between, 1e-9, 0.99), np.empty((len(trials), 2))
        summed = (trials <= _MOST_SUMMED) & (trials % 1 == 0)
        between = np.where(summed, between, np.minimum(between + (1 - between) / np.maximum(trials, 1), 0.99))
        shapes = np.column_stack([trials, chances * (1 / between - 1), (1 - chances) * (1 / between - 1)])
        _sum_to_quantiles(shapes[summed], tail, bounds := out[summed])
        n, a, b = shapes[~summed].T[:, :, None]
        out[summed], out[~summed] = bounds, n * betaincinv(a, b, np.array([tail, 1 - tail]))
        return out
