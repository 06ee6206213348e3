"""What the families share whose mean is the exposure times exp(score)."""

import abc
import math
from typing import Any

import numpy as np

from ..._jit.kernel import kernel
from .family import Family, Posteriors

MOST_LIFT = 1.5  # from a score's median to the log of the mean, so that a vague one stays a number that means something


@kernel
def _log_ratio(slope: float, curvature: float) -> float:
    """Of the y that was seen to the one expected."""
    return math.log((max(curvature - slope, 0.0) + 0.5) / (curvature + 0.5))


def lifts_of(variances: Any) -> Any:
    return np.clip(0.5 * variances, 0.0, MOST_LIFT)


def rates(scores: np.ndarray) -> np.ndarray:
    return np.exp(np.clip(scores, -230, 100))


class LogLink(Family):
    first_level = staticmethod(_log_ratio)
    positive_only = takes_exposure = has_amounts = True
    takes_zero = True

    def check_target(self, y: np.ndarray, exposures: np.ndarray, column: Any) -> None:
        super().check_target(y, exposures, column)
        if len(exposures) and (impossible := (exposures == 0) & (y > 0)).any():
            row = int(impossible.argmax())
            raise ValueError(f"X, row {row}, column {column!r}: the exposure is zero, but y is {y[row]:g}")

    def check_reach(self, mean: float, exposure: float) -> None:
        if not 1e-80 < mean / exposure < 1e30:  # `rates` would clip them
            raise ValueError(f"y has a mean of {mean:g}, which is out of reach for loss={self.name!r}: rescale it")

    def expected(self, scores: list[Posteriors]) -> np.ndarray:
        return scores[0].exposures * rates(scores[0].means + scores[0].lifts)

    def medians(self, scores: Posteriors) -> np.ndarray:
        """A score is the log of the mean, but where a task or a level is unseen, of the median."""
        return scores.means - np.where(scores.unseen, 0.0, lifts_of(scores.variances))

    def draw_mean(self, rng: np.random.Generator, score: tuple[float, float, float, bool], exposure: float) -> float:
        mean, variance, _, is_unseen = score
        mean -= 0.0 if is_unseen else min(0.5 * variance, MOST_LIFT)
        return self.expected_one(mean + variance**0.5 * rng.standard_normal(), 0.0, exposure)

    def expected_one(self, mean: float, variance: float, exposure: float) -> float:
        return exposure * math.exp(100.0 if mean > 100.0 else -230.0 if mean < -230.0 else mean)

    @abc.abstractmethod
    def surprises(self, y: np.ndarray, means: np.ndarray) -> np.ndarray:
        """Half of each row's deviance."""
