"""Successes out of trials, with a logit link and a dispersion."""

import math
from typing import Any

import numpy as np
from scipy.special import betainc, betaincinv, betaln, expit

from ..._jit.elementary import log1p
from ..._jit.kernel import Matrix, MatrixIn, Vector, VectorIn, kernel
from ..._jit.simd import LANES, load_first, splat, store_first, total, where_less
from ..._linalg.glm import sigmoid_parts
from .family import Family, Posteriors, Setting
from .logistic import SIGMOID, log_odds

_MOST_SUMMED = 2000  # trials; past this, the successes are as good as continuous


@kernel
def binomial_link(setting: Setting, scores: Vector, targets: VectorIn, exposures: VectorIn, weights: Vector) -> float:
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
def _sum_to_quantiles(shapes: MatrixIn, levels: VectorIn, out: Matrix) -> None:
    """Of beta-binomials. A row of `shapes` is the trials and the beta's two parameters."""
    for r in range(len(shapes)):
        n, a, b = shapes[r, 0], shapes[r, 1], shapes[r, 2]
        log_chance, below, k = 0.0, 0.0, 0
        for trial in range(int(n)):
            log_chance += math.log((b + trial) / (a + b + trial))
        for q in range(len(levels)):
            while k < n and below + math.exp(log_chance) < levels[q]:
                below += math.exp(log_chance)
                log_chance += math.log((n - k) * (a + k) / ((k + 1.0) * (b + n - k - 1.0)))
                k += 1
            out[r, q] = k


@kernel
def _sum_below(shapes: MatrixIn, y: VectorIn, out: Vector) -> None:
    for r in range(len(shapes)):
        n, a, b, log_chance, out[r] = shapes[r, 0], shapes[r, 1], shapes[r, 2], 0.0, 0.0
        for trial in range(int(n)):
            log_chance += math.log((b + trial) / (a + b + trial))
        for k in range(int(min(y[r] + 1.0, n))):
            out[r] += math.exp(log_chance)
            log_chance += math.log((n - k) * (a + k) / ((k + 1.0) * (b + n - k - 1.0)))


class Binomial(Family):
    name = "binomial"
    traits = SIGMOID._replace(most_noise=math.inf, kurtosis=1.0, least_variance=0.03)
    link, first_level = staticmethod(binomial_link), staticmethod(log_odds)
    positive_only = takes_exposure = True

    def takes_one(self, y: float, exposure: float) -> bool:
        return 0 <= y <= exposure

    def check_target(self, y: np.ndarray, exposures: np.ndarray, column: Any) -> None:
        super().check_target(y, exposures, column)
        if (excess := (y > (exposures if len(exposures) else 1)) & np.isfinite(y)).any():
            row = int(excess.argmax())
            trials = (
                f"column {column!r} has {exposures[row]:g}" if len(exposures) else "with no exposure_column there is 1"
            )
            raise ValueError(f"y, row {row} has more successes ({y[row]:g}) than trials: {trials}")

    def variance(self, means: np.ndarray, exposures: Any) -> np.ndarray:
        return means * (1 - means / np.maximum(exposures, 1e-300))

    def draw(self, rng: np.random.Generator, means: np.ndarray, exposures: Any, noises: Any) -> np.ndarray:
        size = 1 / np.clip((noises - 1) / np.maximum(exposures - 1, 1), 1e-9, 0.99) - 1
        chances = np.clip(means / np.maximum(exposures, 1e-300), 1e-12, 1 - 1e-12)
        trials = np.maximum(np.rint(exposures), 1)  # those that are not whole are drawn as whole ones, and scaled
        return rng.binomial(trials.astype(np.int64), rng.beta(chances * size, (1 - chances) * size)) * (
            exposures / trials
        )

    def _chances(self, scores: Posteriors) -> np.ndarray:
        return expit(scores.means * self.flattening(scores.blurs))

    def expected(self, scores: list[Posteriors]) -> np.ndarray:
        return scores[0].exposures * self._chances(scores[0])

    def _shapes(self, scores: Posteriors, all_summed: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """Of a beta-binomial with the variance that the dispersion and the score's uncertainty give, as the kernels
        take them; and which rows are to be summed. The others are a plain beta."""
        chances = np.clip(self._chances(scores), 1e-12, 1 - 1e-12)
        trials, doubt = np.broadcast_to(scores.exposures, chances.shape), scores.variances * chances * (1 - chances)
        between = (scores.groups.spread(scores.noises) - 1) / np.maximum(trials - 1, 1) + doubt / (1 + 1.6 * doubt)
        between, summed = np.clip(between, 1e-9, 0.99), ((trials <= _MOST_SUMMED) & (trials % 1 == 0)) | all_summed
        between = np.where(summed, between, np.minimum(between + (1 - between) / np.maximum(trials, 1), 0.99))
        return np.column_stack([trials, chances * (1 / between - 1), (1 - chances) * (1 / between - 1)]), summed

    def quantiles(self, scores: Posteriors, levels: np.ndarray) -> np.ndarray:
        (shapes, summed), out = self._shapes(scores), np.empty((len(scores.means), len(levels)))
        _sum_to_quantiles(shapes[summed], levels, bounds := out[summed])
        n, a, b = shapes[~summed].T[:, :, None]
        out[summed], out[~summed] = bounds, n * betaincinv(a, b, levels)
        return out

    def cdf(self, scores: Posteriors, y: np.ndarray) -> np.ndarray:
        (shapes, summed), out = self._shapes(scores), np.empty(len(y))
        _sum_below(shapes[summed], np.maximum(np.floor(y[summed]), -1.0), chances := out[summed])
        n, a, b = shapes[~summed].T
        out[summed], out[~summed] = chances, betainc(a, b, np.clip(y[~summed] / n, 0, 1))
        return np.where(y >= shapes[:, 0], 1.0, np.minimum(out, 1.0))

    def log_density(self, scores: Posteriors, y: np.ndarray) -> np.ndarray:
        n, a, b = self._shapes(scores, all_summed=True)[0].T
        return betaln(y + a, n - y + b) - betaln(a, b) - betaln(y + 1, n - y + 1) - np.log1p(n)
