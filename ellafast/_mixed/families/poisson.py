"""Counts and amounts, with a log link and a dispersion."""

import math
from typing import Any

import numpy as np
from scipy.special import gammaincinv, ndtri
from scipy.stats import nbinom

from ..._jit.elementary import exp
from ..._jit.kernel import Vector, VectorIn, kernel
from ..._jit.simd import LANES, load_first, splat, store_first, total
from ..kernels.laplace import from_rows
from ..kernels.layout import Scaling, Traits
from .family import Family, Posteriors, Target


@kernel
def log_link(label: float, scores: Vector, targets: VectorIn, exposures: VectorIn, weights: Vector) -> float:
    loss = splat(0.0)
    for r in range(0, len(scores), LANES):
        count = len(scores) - r
        score, y, w = load_first(scores, r, count), load_first(targets, r, count), load_first(weights, r, count)
        mean = load_first(exposures, r, count) * exp(score)
        loss += w * (mean - y * score)
        store_first(scores, r, w * (mean - y), count)
        store_first(weights, r, w * mean, count)
    return total(loss)


@kernel
def _log_ratio(slope: float, curvature: float) -> float:
    """Of the events seen to those expected."""
    return math.log((max(curvature - slope, 0.0) + 0.5) / (curvature + 0.5))


def _rate(scores: np.ndarray) -> np.ndarray:
    return np.exp(np.clip(scores, -230, 100))


class Poisson(Family):
    name = "poisson"
    traits = Traits(1.0, math.inf, 0.03, 1.0, 0.01, is_quadratic=False, blurs=False)
    link = staticmethod(log_link)
    on_rows = from_rows(log_link, _log_ratio)
    positive_only = takes_exposure = has_grain = True

    def with_units(self, scaling: Scaling, target: Target) -> tuple[Scaling, float]:
        """Nothing depends on the unit of y or of the exposure: one event is the grain, and a score of zero the mean."""
        spread = target.within / target.mean if target.mean else 0.0
        grain = max(target.grain, 1e-6 * (spread or target.mean)) or 1.0
        origin = math.log((target.mean + 0.5 * grain / target.weight) / target.exposure)
        # A dispersion that starts too low lets the slopes chase single rows, and is then confirmed by them.
        return scaling._replace(origin=origin, noise_unit=grain), max(spread / grain, 1.0)

    def check_target(self, y: np.ndarray, exposures: np.ndarray, column: Any) -> None:
        super().check_target(y, exposures, column)
        if len(exposures) and (impossible := (exposures == 0) & (y > 0)).any():
            row = int(impossible.argmax())
            raise ValueError(f"X, row {row}, column {column!r}: the exposure is zero, but y is {y[row]:g}")

    def expected(self, scores: list[Posteriors]) -> np.ndarray:
        return scores[0].exposures * _rate(scores[0].means)

    def interval(self, scores: Posteriors, coverage: float) -> np.ndarray:
        """Negative binomial: given its counts, a task's rate is nearly gamma, with shape 1 / variance."""
        tails, unseen = np.array([1 - coverage, 1 + coverage]) / 2, scores.unseen
        logs, variances = np.repeat(scores.means[:, None], 2, axis=1), scores.variances[:, None].copy()
        # An unseen task's rate is log-normal, with a far longer upper tail. Each bound takes the gamma that meets it.
        prior = variances[unseen]
        clipped = np.clip(prior, 1e-8, 1.0)
        logs[unseen] += ndtri(tails) * np.sqrt(prior) - np.log(clipped * gammaincinv(1 / clipped, tails))
        variances[unseen] = clipped
        means, dispersions = (
            np.maximum(_rate(logs) * np.reshape(scores.exposures, (-1, 1)) / scores.noise_unit, 1e-100),
            scores.groups.spread(scores.noises)[:, None],
        )
        excess = np.maximum(dispersions - 1 + means * variances, 1e-6)  # variance over mean, less one
        return scores.noise_unit * nbinom.ppf(tails, means / excess, 1 / (1 + excess))
