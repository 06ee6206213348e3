"""Ordered classes: one score, and P(y ≤ j) = expit(threshold j - score). The parameters are the thresholds."""

import math
from typing import Any, Self

import numpy as np
from scipy.special import expit, log_expit

from ..._jit.elementary import exp, log
from ..._jit.kernel import Vector, VectorIn, kernel
from ..._jit.simd import LANES, load_first, splat, store_first, total, where_less
from ..._linalg.glm import sigmoid_parts
from .family import Posteriors, Setting, Target
from .logistic import CLASSES, Logistic
from .shaped import Cases, Shaped

_FAR = 1e4  # the thresholds beyond the first class and the last
_PRIOR_ROWS, _PRIOR_VARIANCE = 0.25, 4.0  # of each class at a vague score, so that one with no rows keeps a place
_LEAST_GAP = 1e-9
_FOLLOWS = 0.7  # how far the scores' scale is trusted to follow the thresholds', in one pass


@kernel
def ordered_link(setting: Setting, scores: Vector, targets: VectorIn, stretches: VectorIn, weights: Vector) -> float:
    """Two logistic losses, for lying under the class's upper threshold and over its lower, and a term for the gap."""
    loss, thresholds = splat(0.0), setting.parameters
    for r in range(0, len(scores), LANES):
        count = len(scores) - r
        score, y, w = load_first(scores, r, count), load_first(targets, r, count), load_first(weights, r, count)
        low, high, stretch = splat(-_FAR), splat(_FAR), max(load_first(stretches, r, count), 1e-6)
        for j in range(len(thresholds)):
            low = where_less(y, j + 0.5, low, stretch * thresholds[j])
            high = min(high, where_less(y, j + 0.5, stretch * thresholds[j], _FAR))
        over, under = score - high, low - score
        tail, likelier, other = sigmoid_parts(over)
        slope, bend, odds = where_less(over, 0.0, other, likelier), other * likelier, 1.0 + tail
        tail, likelier, other = sigmoid_parts(under)
        loss += w * (max(over, 0.0) + max(under, 0.0) + log(odds * (1.0 + tail) / max(1.0 - exp(low - high), 1e-15)))
        store_first(scores, r, w * (slope - where_less(under, 0.0, other, likelier)), count)
        store_first(weights, r, w * (bend + other * likelier), count)
    return total(loss)


@kernel
def _first_level(slope: float, curvature: float) -> float:
    return min(max(-slope / (curvature + 0.5), -3.0), 3.0)


class Ordered(Logistic, Shaped):
    name = "ordered"
    traits = CLASSES._replace(turns_straight=True)
    link, first_level = staticmethod(ordered_link), staticmethod(_first_level)
    is_ordered, most_cases = True, math.inf

    @property
    def settings(self) -> dict[str, Any]:
        return {"family": self.name}

    def first_parameters(self, target: Target) -> np.ndarray:
        """As if the positions of the classes were a logistic number, rounded."""
        return (np.arange(target.classes - 1) + 0.5 - target.mean) * 1.8 / math.sqrt(target.within + 0.25)

    def are_valid(self, parameters: np.ndarray, classes: int) -> Any:
        return len(parameters) == classes - 1 and (np.diff([-_FAR, *parameters, _FAR]) > 0).all()

    def with_classes(self, places: np.ndarray, count: int, weight: float) -> np.ndarray:
        """The thresholds among `count` classes, where the known ones have these places. Rows of this weight had none
        of the others."""
        rarity, old = math.log(4 * weight + 4), self.parameters
        edges = np.concatenate([[old.min(initial=0) - rarity], old, [old.max(initial=0) + rarity]])
        below = np.searchsorted(places, np.arange(count - 1), side="right")  # known classes, under each threshold
        return edges[below] + np.arange(count - 1) * min(math.exp(-rarity), 1e-3)

    def _edges(self, means: np.ndarray, variances: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray, Any]:
        """How far the thresholds on either side of each y lie above its score; and what both were flattened by."""
        edges, flat = np.concatenate([[-np.inf], self.parameters, [np.inf]]), self.flattening(variances)
        return flat * (edges[y] - means), flat * (edges[y + 1] - means), flat

    def _log_chances(self, scores: Posteriors) -> np.ndarray:
        low, high, _ = self._edges(scores.means[:, None], scores.blurs[:, None], np.arange(len(self.parameters) + 1))
        return log_expit(high) + log_expit(-low) + np.log(np.maximum(-np.expm1(low - high), 1e-300))

    def decisions(self, scores: list[Posteriors]) -> np.ndarray:
        """Each class's log odds."""
        logs = np.minimum(self._log_chances(scores[0]), -1e-300)
        return logs - np.log(-np.expm1(logs))

    def expected(self, scores: list[Posteriors]) -> np.ndarray:
        return np.exp(self._log_chances(scores[0]))

    def expected_one(self, mean: float, variance: float, exposure: float) -> list[float]:
        half = 0.5 * self.flattening(variance)
        edges = [-1.0, *[math.tanh(half * (edge - mean)) for edge in self.parameters.tolist()], 1.0]
        return [0.5 * (high - low) for low, high in zip(edges, edges[1:])]  # noqa: RUF007

    def evidence(self, cases: Cases) -> np.ndarray:
        """About the thresholds, and then about a shift of the scores and a factor on them."""
        count, y, means = len(self.parameters), cases.y.astype(np.intp), cases.means
        low, high, flat = self._edges(means, cases.variances, y)
        under, over, gap = expit(low), expit(-high), 1 / np.expm1(np.clip(high - low, 1e-12, 300))
        once, twice = cases.weights * flat, cases.weights * flat * flat
        lower, upper, between = twice * under * (1 - under), twice * over * (1 - over), twice * gap * (1 + gap)

        def by_threshold(as_upper: np.ndarray, as_lower: np.ndarray) -> np.ndarray:
            return np.bincount(y, as_upper, count + 1)[:-1] + np.bincount(y, as_lower, count + 1)[1:]

        out, at, both = np.zeros((count + 3, count + 2)), np.arange(count), lower + upper
        out[at, at] = by_threshold(upper + between, lower + between)
        out[at[1:], at[:-1]] = out[at[:-1], at[1:]] = -np.bincount(y, between, count + 1)[1:-1]
        out[count, at] = out[at, count] = -by_threshold(upper, lower)
        out[count + 1, at] = out[at, count + 1] = -by_threshold(upper * means, lower * means)
        out[count : count + 2, count:] = [[both.sum(), both @ means], [both @ means, both @ means**2]]
        out[-1, at] = by_threshold(once * (over + gap), -once * (under + gap))
        return out

    def with_prior(self, evidence: np.ndarray) -> np.ndarray:
        ones = np.ones(len(self.parameters) + 1)
        return evidence + self.evidence(
            Cases(0 * ones, _PRIOR_VARIANCE * ones, ones.cumsum() - 1, ones, _PRIOR_ROWS * ones)
        )

    def improved(self, evidence: np.ndarray, first: np.ndarray, scores_follow: bool) -> tuple[Self, float]:
        evidence, old, count = self.with_prior(evidence), self.parameters, len(self.parameters)
        information, gradient = evidence[:count, :count] + 1e-6 * np.eye(count), evidence[-1, :count]
        (shift, crossed), (_, scale) = evidence[count:-1, count:]
        with_scale = evidence[count + 1, :count] - crossed / shift * evidence[count, :count]
        followed = _FOLLOWS * scores_follow * np.outer(with_scale, with_scale) / (scale - crossed**2 / shift + 1.0)
        step = np.linalg.solve(information - followed, gradient)
        distance, gaps, shares = float(step @ gradient), np.diff(old), evidence[count, :count] / -shift
        # A class's gap is in proportion to its rows, so it moves by factors.
        new = np.append(0.0, np.cumsum(np.maximum(gaps * np.exp(np.clip(np.diff(step) / gaps, -2, 1)), _LEAST_GAP)))
        return self.given(new + shares @ (old - new) + np.clip(shares @ step, -2, 2)), distance
