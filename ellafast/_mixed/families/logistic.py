"""Classes."""

import math
from typing import Any

import numpy as np
from scipy.special import log_expit

from ..._jit.kernel import Vector, VectorIn, kernel
from ..._linalg.glm import logistic_link
from ..layout import Traits
from .family import Family, Posteriors, Setting

# The blur is that of the probit approximation to a sigmoid.
SIGMOID = Traits(1.0, 1.0, intercept_ridge=0.16, blur=math.pi / 8)
CLASSES = SIGMOID._replace(of_classes=True)


@kernel
def class_link(setting: Setting, scores: Vector, targets: VectorIn, stretches: VectorIn, weights: Vector) -> float:
    return logistic_link(setting.label, scores, targets, stretches, weights)


@kernel
def log_odds(slope: float, curvature: float) -> float:
    """At a score of zero, the trials are 4 * curvature and the successes exceed half of them by -slope."""
    return math.log((max(2.0 * curvature - slope, 0.0) + 0.5) / (max(2.0 * curvature + slope, 0.0) + 0.5))


def softmax(scores: np.ndarray) -> np.ndarray:
    """Of each row. SciPy's takes longer than the rest of a prediction of one."""
    odds = np.exp(scores - scores.max(axis=1, keepdims=True))
    return odds / odds.sum(axis=1, keepdims=True)


class Logistic(Family):
    name = "logistic"
    traits = CLASSES
    link, first_level = staticmethod(class_link), staticmethod(log_odds)

    @property
    def settings(self) -> dict[str, Any]:
        return {"family": Logistic.name}

    def decisions(self, scores: list[Posteriors]) -> np.ndarray:
        """Scores as (rows, classes), averaged over each task's posterior."""
        odds = [score.means * self.flattening(score.blurs) for score in scores]
        return np.column_stack(odds if len(odds) > 1 else [-odds[0], odds[0]])

    def expected(self, scores: list[Posteriors]) -> np.ndarray:
        return softmax(log_expit(self.decisions(scores)))

    def draw(self, rng: np.random.Generator, means: np.ndarray, exposures: Any, noises: Any) -> np.ndarray:
        """The positions of classes."""
        return (means.cumsum(axis=1)[:, :-1] < rng.random((len(means), 1))).sum(axis=1).astype(float)

    def expected_one(self, mean: float, variance: float, exposure: float) -> list[float]:
        odds = math.exp(-abs(mean) * self.flattening(variance))
        likely, unlikely = 1 / (1 + odds), odds / (1 + odds)
        return [unlikely, likely] if mean > 0 else [likely, unlikely]

    def chances_of_one(self, scores: list[tuple[float, float]]) -> list[float]:
        """`expected` for one row, from the mean and variance of each of three or more classes."""
        odds = [mean * self.flattening(variance) for mean, variance in scores]
        if not self.couples_classes:
            odds = log_expit(odds).tolist()
        top = max(odds)
        summed = sum(odds := [math.exp(own - top) for own in odds])
        return [own / summed for own in odds]


class Softmax(Logistic):
    """Three or more classes. `Logistic` with as many is each class against the rest, as files of format 1 have it."""

    name = "softmax"
    couples_classes = True

    def expected(self, scores: list[Posteriors]) -> np.ndarray:
        return softmax(self.decisions(scores))
