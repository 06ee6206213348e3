"""A family's distribution where its mean is lognormal: the distribution function, and its inverse."""

import functools
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy.special import ndtri

if TYPE_CHECKING:
    from .dispersed import Dispersed

# So many nodes, for up to this variance of the score over the family's own, or this in all.
_RULES = (1, 0.03, 0.01), (3, 0.5, 0.2), (11, np.inf, np.inf)
_OVERLAP = 0.3  # of the score's variance: parts that are as wide blend into a smooth whole
_CELLS = 1 << 14  # rows times nodes, at once
_MOST_ROUNDS, _TOLERANCE = 60, 1e-7


@functools.cache
def hermite(count: int) -> tuple[np.ndarray, np.ndarray]:
    """Nodes and shares that stand for a standard normal."""
    nodes, shares = np.polynomial.hermite_e.hermegauss(count)
    return nodes, shares / shares.sum()


class Mixture(NamedTuple):
    """One for each row."""

    family: "Dispersed"
    means: np.ndarray
    variances: np.ndarray  # of the score
    widenings: np.ndarray  # factors on the family's own variance

    def below(self, y: np.ndarray, rows: np.ndarray) -> np.ndarray:
        means, variances, out = self.means[rows], self.variances[rows], np.empty(len(rows))
        own, is_due = np.log1p(self.family.variance(means, 1.0) / means / means), np.ones(len(rows), bool)
        for count, most_ratio, most in _RULES:
            chosen = np.flatnonzero(is_due & (variances <= np.minimum(most_ratio * own, most)))
            is_due[chosen], (nodes, shares) = False, hermite(count)
            for start in range(0, len(chosen), _CELLS // count):
                at = chosen[start : start + _CELLS // count]
                taken = variances[at] if count == 1 else np.maximum(_OVERLAP * variances[at] - own[at], 0.0)
                left = variances[at] - taken
                parts = np.maximum(means[at] * np.exp(nodes[:, None] * np.sqrt(left) - left / 2), 1e-100)
                spreads = self.family.variance(parts, 1.0) / parts / parts * np.maximum(self.widenings[rows[at]], 1.0)
                spreads += (1 + spreads) * np.expm1(np.minimum(taken, 50.0))
                found = self.family.below(np.tile(y[at], count), parts.ravel(), spreads.ravel())
                out[at] = shares @ found.reshape(count, -1)
        return np.minimum(out, 1.0)

    def invert(self, level: float, rows: np.ndarray, logs: np.ndarray) -> np.ndarray:
        """By secants between log y and the probit, from these guesses. One that leaves its bracket is a bisection."""
        means, target, out = self.means[rows], ndtri(level), np.empty(len(rows))
        reach = np.sqrt(np.log1p(self.family.variance(means, 1.0) / means / means) + self.variances[rows])
        low, high, live = np.full(len(rows), -np.inf), np.full(len(rows), np.inf), np.arange(len(rows))
        earlier, earlier_miss = logs, np.full(len(rows), np.nan)
        for _ in range(_MOST_ROUNDS):
            miss = np.clip(ndtri(self.below(np.exp(logs), rows[live])), -40, 40) - target
            low, high = np.where(miss < 0, logs, low), np.where(miss < 0, high, logs)
            with np.errstate(divide="ignore", invalid="ignore"):
                secant = (logs - earlier) / (miss - earlier_miss)
                reach = np.where((secant > 0) & (secant < np.inf), secant, 2 * reach)
                later = np.clip(logs - np.clip(miss * reach, -5, 5), -600, 340)
                later = np.where((low <= later) & (later <= high), later, (low + high) / 2)
            out[live], goes_on = later, np.abs(later - logs) > _TOLERANCE
            if not goes_on.any():
                break
            state = live, logs, miss, later, low, high, reach
            live, earlier, earlier_miss, logs, low, high, reach = (part[goes_on] for part in state)
        return np.exp(out)
