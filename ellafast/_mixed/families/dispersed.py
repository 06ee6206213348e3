"""What the negative binomial and Tweedie's share: a whole distribution for y, averaged over a normal score."""

import abc
import itertools
import math
from typing import Any, Self

import numpy as np
from scipy.special import gammaincinv, ndtri

from .family import Posteriors
from .log_link import LogLink, lifts_of, rates
from .mixtures import Mixture, hermite
from .shaped import Cases, Shaped

_NODES, _ROUNDS = 5, 6  # of the quadrature of a density, and Newton steps to where they are centred
_NUDGE = 0.01  # of a coordinate, for differences
_PRIOR = 0.25  # the precision of a coordinate, about its first value


class Dispersed(LogLink, Shaped):
    least_error = 0.7

    @abc.abstractmethod
    def coordinates(self) -> np.ndarray:
        """The parameters that are learned, each on a scale on which a step of one is long."""

    @abc.abstractmethod
    def at(self, coordinates: np.ndarray) -> Self: ...

    @abc.abstractmethod
    def saturated(self, y: np.ndarray) -> np.ndarray:
        """The log density of each y, if that were its mean."""

    @abc.abstractmethod
    def below(self, y: np.ndarray, means: np.ndarray, spreads: np.ndarray) -> np.ndarray:
        """P(Y ≤ y), continued smoothly between counts. `spreads` are variances over squared means, and at least the
        family's own."""

    def _nodes(self, cases: Cases) -> tuple[np.ndarray, np.ndarray]:
        """Means of y that are likely given both a case's score and its y, and the logs of their shares."""
        variances = np.maximum(cases.variances, 1e-12)
        centres = cases.means - lifts_of(variances)  # a score is the log of the mean
        modes, precisions = centres.copy(), 1 / variances
        for _ in range(_ROUNDS):
            slopes, curvatures = self.derivatives(modes, cases.y, cases.exposures)
            precisions = curvatures + 1 / variances
            modes -= np.clip((slopes + (modes - centres) / variances) / precisions, -2, 2)
        nodes, shares = hermite(_NODES)
        scores = modes + nodes[:, None] / np.sqrt(precisions)
        logs = (np.log(shares) + nodes**2 / 2)[:, None] - (scores - centres) ** 2 / (2 * variances)
        return np.maximum(cases.exposures * rates(scores), 1e-300), logs - np.log(precisions * variances) / 2

    def _log_densities(self, y: np.ndarray, means: np.ndarray, logs: np.ndarray) -> np.ndarray:
        logs = logs - self.surprises(y, means)
        top = logs.max(axis=0)
        return self.saturated(y) + top + np.log(np.exp(logs - top).sum(axis=0))

    def log_density(self, scores: Posteriors, y: np.ndarray) -> np.ndarray:
        exposures = np.broadcast_to(scores.exposures, len(y)).copy()
        return self._log_densities(y, *self._nodes(Cases(scores.means, scores.variances, y, exposures, y)))

    def evidence(self, cases: Cases) -> np.ndarray:
        middle, nodes = self.coordinates(), self._nodes(cases)

        def likelihood(move: Any) -> float:
            return float(cases.weights @ self.at(middle + move)._log_densities(cases.y, *nodes))

        moves, level = _NUDGE * np.eye(len(middle)), likelihood(0.0)
        ahead, behind = (np.array([likelihood(side * move) for move in moves]) for side in (1, -1))
        information = np.diag(2 * level - ahead - behind)
        for a, b in itertools.combinations(range(len(middle)), 2):
            information[a, b] = information[b, a] = ahead[a] + ahead[b] - level - likelihood(moves[a] + moves[b])
        return np.vstack([information / _NUDGE**2, (ahead - behind) / (2 * _NUDGE)])

    def improved(self, evidence: np.ndarray, first: np.ndarray, scores_follow: bool) -> tuple[Self, float]:
        old = self.coordinates()
        gradient = evidence[-1] - _PRIOR * (old - self.given(first).coordinates())
        values, directions = np.linalg.eigh(evidence[:-1])
        values = np.abs(values) + _PRIOR
        step = directions @ (gradient @ directions / values)
        new = self.at(old + step / max(np.abs(step).max(), 1.0))
        bounded = self.at(np.clip(new.coordinates(), *self.bounds))
        return bounded, float(((bounded.coordinates() - old) @ directions) ** 2 @ values)

    bounds: tuple[Any, Any]  # of the coordinates

    def _mixture(self, scores: Posteriors) -> Mixture:
        means = np.maximum(scores.exposures * rates(self.medians(scores) + 0.5 * scores.variances), 1e-100)
        return Mixture(self, means, scores.variances, scores.groups.spread(scores.noises))

    def cdf(self, scores: Posteriors, y: np.ndarray) -> np.ndarray:
        inside = np.clip(np.floor(y) if self.traits.is_discrete else y, 0, 1e150)
        return np.where(y < 0, 0.0, self._mixture(scores).below(inside, np.arange(len(y))))

    def quantiles(self, scores: Posteriors, levels: np.ndarray) -> np.ndarray:
        mixture, out = self._mixture(scores), np.zeros((len(scores.means), len(levels)))
        zeros = mixture.below(out[:, 0].copy(), np.arange(len(out)))
        for q, level in enumerate(levels.tolist()):
            rows = np.flatnonzero((zeros < level) & (scores.exposures > 0))
            out[rows, q] = mixture.invert(level, rows, _guess(mixture, zeros, level, rows))
        return np.ceil(out * (1 - 1e-7)) if self.traits.is_discrete else out


def _guess(mixture: Mixture, zeros: np.ndarray, level: float, rows: np.ndarray) -> np.ndarray:
    """The log of a quantile, as if what is not zero were a gamma times a lognormal."""
    rest, variances, means = 1 - zeros[rows], mixture.variances[rows], mixture.means[rows]
    spreads = np.clip((1 + mixture.family.variance(means, 1.0) / means**2) * rest - 1, 1e-6, 10.0)
    levels = np.clip((level - zeros[rows]) / rest, 1e-9, 1 - 1e-9)
    own = np.log(np.maximum(spreads * gammaincinv(1 / spreads, levels), math.exp(-50)))
    return (
        np.log(means / rest) + own + ndtri(levels) * (np.sqrt(spreads + variances) - np.sqrt(spreads)) - variances / 2
    )
