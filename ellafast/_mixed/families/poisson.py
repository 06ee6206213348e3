"""Counts and amounts, with a log link and a dispersion."""

import math
from typing import Any

import numpy as np
from scipy.special import gammaincinv, kl_div, ndtr, ndtri

from ..._jit.elementary import exp
from ..._jit.kernel import Vector, VectorIn, kernel
from ..._jit.simd import LANES, load_first, splat, store_first, total
from ..._runtime.imports import imported
from ..layout import DOF, RATE, RSS, SHRINK, TELLING, Prior, Scaling, Traits
from .family import Posteriors, Setting, Target
from .log_link import LogLink, rates
from .negative_binomial import log_chances

_POWERS = np.linspace(0, 1, 6)  # of the rate, that the dispersion may grow with
_COST = 6 * np.sqrt(_POWERS)  # the deviance that each must save
_STEADIEST = 1e-3  # dispersion
_BISECTIONS = 3.0 * 0.5 ** np.arange(20)  # steps of a probit
_STRAINED = 0.3, 0.5  # tilts from which the power may not rise, and must fall, since it is what unbalances the total


@kernel
def log_link(setting: Setting, scores: Vector, targets: VectorIn, exposures: VectorIn, weights: Vector) -> float:
    loss = splat(0.0)
    for r in range(0, len(scores), LANES):
        count = len(scores) - r
        score, y, w = load_first(scores, r, count), load_first(targets, r, count), load_first(weights, r, count)
        mean = load_first(exposures, r, count) * exp(score)
        loss += w * (mean - y * score)
        store_first(scores, r, w * (mean - y), count)
        store_first(weights, r, w * mean, count)
    return total(loss)


class Poisson(LogLink):
    name = "poisson"
    traits = Traits(1.0, kurtosis=1.0, least_variance=0.03, variance_slope=1.0, mode_bias=1.0)
    link = staticmethod(log_link)

    def with_units(self, scaling: Scaling, target: Target) -> tuple[Scaling, float]:
        """Nothing depends on the unit of y or of the exposure: one event is the grain, and a score of zero the mean."""
        spread = target.within / self.variance(target.mean, 1.0) if target.mean else 0.0
        grain = max(target.grain, 1e-6 * (spread or target.mean)) or 1.0
        origin = math.log((target.mean + 0.5 * grain / target.weight) / target.exposure)
        # A dispersion that starts too low lets the slopes chase single rows, and is then confirmed by them.
        return scaling._replace(origin=origin, noise_unit=grain), max(spread / grain, 1.0)

    def traits_in_time(self, traits: Traits, is_sparse: bool) -> Traits:
        """Counts may be far steadier than Poisson's, as a timetable's are, unless they are too sparse to show it."""
        return traits._replace(is_sparse=True) if is_sparse else traits._replace(least_noise=_STEADIEST)

    def renew_noise_law(self, prior: Prior, states: np.ndarray) -> tuple[Prior, np.ndarray]:
        """Whether larger counts are also more dispersed, as under a negative binomial."""
        (rss, dof, telling), logs = states[:, [RSS, DOF, TELLING]].T, np.log(np.maximum(states[:, RATE], 1e-100))
        shares = telling / (telling @ dof + 1e-100)
        middle = (shares * dof) @ logs
        factors = np.exp(np.clip(_POWERS[:, None] * (logs - middle), -50, 50))
        noises = np.maximum(factors * ((rss / factors) @ shares)[:, None], 1.0)
        # A lucky large count raises both a task's rate and its residuals. Only rates that stand alone are evidence.
        worth = prior.skew.telling * telling * (1 - states[:, SHRINK].mean()) ** 2
        costs, tilt = (dof * np.log(noises) + rss / noises) @ worth + _COST, abs(prior.skew.tilt)
        most = 1.0 if tilt < _STRAINED[0] else prior.rate_power - _POWERS[1] * (tilt > _STRAINED[1])
        if best := np.argmin(costs[max(most, 0.0) + 1e-9 > _POWERS]):
            states = states.copy()
            states[:, RSS] /= np.maximum(factors[best], 1 / prior.typical_noise)
        return prior._replace(typical_rate=float(np.exp(middle)), rate_power=float(_POWERS[best])), states

    def variance(self, means: Any, exposures: Any) -> Any:
        return means

    def draw(self, rng: np.random.Generator, means: np.ndarray, exposures: Any, noises: Any) -> np.ndarray:
        excess, means = np.maximum(noises - 1, 1e-9), np.minimum(means, 1e15)
        found = rng.poisson(np.minimum(rng.gamma(means / excess, excess), 1e18))
        if np.any(is_steady := noises < 1 - 1e-3):  # as `_of_counts` has them
            trials = np.maximum(np.ceil(means / np.maximum(1 - noises, 1e-3)), 1)
            found = np.where(is_steady, rng.binomial(trials.astype(np.int64), means / trials), found)
        return found.astype(float)

    def observe(self, rng: np.random.Generator, means: np.ndarray, exposures: Any, noises: Any, unit: float) -> Any:
        return unit * self.draw(rng, means / unit, exposures, noises)

    def surprises(self, y: np.ndarray, means: np.ndarray) -> np.ndarray:
        return kl_div(y, means)

    def _in_grains(self, scores: Posteriors, levels: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        """The means of negative binomials, and their variances over those, less one. Given its counts, a task's rate
        is nearly gamma, with shape 1 / variance.

        An unseen task's rate is log-normal, with a far longer upper tail. Each level takes the gamma that meets it.
        """
        logs, variances, unseen = scores.means[:, None], scores.variances[:, None].copy(), scores.unseen
        if levels is not None:
            logs, prior = np.repeat(logs, levels.shape[-1], axis=1), variances[unseen]
            variances[unseen] = clipped = np.clip(prior, 1e-8, 1.0)
            logs[unseen] += ndtri(levels) * np.sqrt(prior) - np.log(clipped * gammaincinv(1 / clipped, levels))
        means = np.maximum(rates(logs) * np.reshape(scores.exposures, (-1, 1)) / scores.noise_unit, 1e-100)
        return means, scores.groups.spread(scores.noises)[:, None] - 1 + means * variances

    def quantiles(self, scores: Posteriors, levels: np.ndarray) -> np.ndarray:
        return scores.noise_unit * _of_counts("ppf", levels, *self._in_grains(scores, levels))

    def cdf(self, scores: Posteriors, y: np.ndarray) -> np.ndarray:
        """For an unseen task, the level is sought at which the gamma that meets it gives that level back."""
        counts, probits = np.floor(y / scores.noise_unit + 1e-9)[:, None], np.zeros((scores.unseen.sum(), 1))
        for reach in _BISECTIONS if len(probits) else _BISECTIONS[:1]:
            means, excess = self._in_grains(scores, ndtr(probits))
            rows = scores.unseen
            probits += reach * np.sign(_of_counts("cdf", counts[rows], means[rows], excess[rows]) - ndtr(probits))
        return _of_counts("cdf", counts, means, excess)[:, 0]

    def log_density(self, scores: Posteriors, y: np.ndarray) -> np.ndarray:
        """Spread over a grain, where that is not one. Counts steadier than Poisson's get a normal's."""
        (means, excess), counts = (part[:, 0] for part in self._in_grains(scores)), y / scores.noise_unit
        variances = means * (1 + excess)
        steady = -0.5 * ((counts - means) ** 2 / variances + np.log(np.maximum(2 * math.pi * variances, 1.0)))
        logs = np.where(excess < -1e-3, steady, log_chances(counts, means, np.maximum(excess, 1e-6)))
        return logs - (y > 0) * math.log(scores.noise_unit)


def _of_counts(method: str, at: np.ndarray, means: np.ndarray, excess: np.ndarray) -> np.ndarray:
    """Of negative binomials; or where the excess is negative, of binomials with at least that variance."""
    stats = imported("scipy.stats")  # which takes longer than all other imports together
    found = getattr(stats.nbinom, method)(at, means / np.maximum(excess, 1e-6), 1 / (1 + np.maximum(excess, 1e-6)))
    if (is_steady := excess < -1e-3).any():
        trials = np.ceil(means / np.maximum(-excess, 1e-3))
        found = np.where(is_steady, getattr(stats.binom, method)(at, trials, means / trials), found)
    return found
