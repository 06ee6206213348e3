"""The points that a search has tried, and the choice among them."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .grid import AXES
from .search import Point
from .validation import Validation

Values = tuple[Any, ...]  # of AXES

_FINALISTS = 5
_FINAL_ORDERS = 8
# As shares of the score:
_WIDEST_TIE = 0.005
_COLLAPSE = 0.1  # how far one order may fall under the others of its split
_PRICE_OF_SAFETY = 0.02  # the most that is given up to avoid a collapse


class Trials:
    def __init__(self, validation: Validation, tick: Callable[[], Any]) -> None:
        self.validation, self.tick = validation, tick
        self.scores: dict[Values, np.ndarray] = {}  # as (splits, orders), with no orders where a fit failed
        self.errors: list[ValueError] = []

    def _run(self, values: Values, orders: range) -> None:
        settings = dataclasses.replace(self.validation.settings, **dict(zip(AXES, values)))
        none = np.zeros((len(self.validation.splits), 0))
        try:
            self.scores[values] = np.hstack([self.scores.get(values, none), self.validation.scores(settings, orders)])
        except ValueError as error:  # other penalties may still do
            self.errors.append(error)
            self.scores[values] = none
        self.tick()

    def _mean(self, values: Values) -> float:
        return float(self.scores[values].mean()) if self.scores[values].size else -math.inf

    def _ranked(self) -> list[Values]:
        return sorted(self.scores, key=lambda values: (self.scores[values].size, self._mean(values)), reverse=True)

    def score(self, point: Point) -> float:
        values = tuple(point[name] for name in AXES)
        if values not in self.scores:
            self._run(values, range(1))
        return self._mean(values)

    def _leaders(self, axes: slice, count: int) -> list[Values]:
        """The best points that differ on these axes."""
        firsts: dict[Values, Values] = {}
        for values in self._ranked():
            if self.scores[values].size:
                firsts.setdefault(values[axes], values)
        return list(firsts.values())[:count]

    def _ties_with(self, best: Values, other: Values) -> bool:
        """Of the same k, and within two standard errors, split by split."""
        if other[0] != best[0]:
            return False
        gaps = (self.scores[best] - self.scores[other]).mean(axis=1)
        error = gaps.std() / math.sqrt(max(len(gaps) - 1, 1))
        return bool(gaps.mean() <= min(2 * error, _WIDEST_TIE * abs(self._mean(best))))

    def _collapses(self, values: Values) -> bool:
        usual = np.median(self.scores[values], axis=1, keepdims=True)
        return bool((self.scores[values] < usual - _COLLAPSE * np.abs(usual)).any())

    def choose(self) -> Point:
        """The leaders meet more orders of the tasks, since one order a split can hide a rare and costly failure."""
        # Points that differ only in a tiny μ are nearly one point. And a risk may lie in k itself.
        finalists = self._leaders(slice(3), _FINALISTS) + self._leaders(slice(1), 2) + self._leaders(slice(2, 3), 4)
        for values in dict.fromkeys(finalists):
            self._run(values, range(1, _FINAL_ORDERS))
        best, *_ = ranked = self._ranked()
        if not self.scores[best].size:
            raise self.errors[0]
        ranked = [values for values in ranked if self.scores[values].size == self.scores[best].size]
        floor = self._mean(best) - _PRICE_OF_SAFETY * abs(self._mean(best))
        ranked = [values for values in ranked if self._mean(values) >= floor and not self._collapses(values)] or ranked
        # The model will have twice the rows, which want less of a ridge, so a tie goes to the weaker one.
        tied = [values for values in ranked if self._ties_with(ranked[0], values)]
        return dict(zip(AXES, self._with_weakest_mu(min(tied, key=lambda values: values[2]))))

    def _with_weakest_mu(self, chosen: Values) -> Values:
        """Of those that tie. A μ that does no good can still starve a component of users in a rare order."""
        for mu in sorted({values[3] for values in self.scores if values[3] < chosen[3]}):
            other = (*chosen[:3], mu)
            if (done := self.scores[other].shape[1] if other in self.scores else 0) < _FINAL_ORDERS:
                self._run(other, range(done, _FINAL_ORDERS))
            if self.scores[other].size and self._ties_with(chosen, other) and not self._collapses(other):
                return other
        return chosen

    def table(self, chosen: Point) -> dict[str, np.ndarray]:
        ranked = sorted(self._ranked(), key=lambda values: dict(zip(AXES, values)) != chosen)
        found = [self.scores[values] for values in ranked]
        return {name: np.array(column) for name, column in zip(AXES, zip(*ranked))} | {
            "score": np.array([scores.mean() if scores.size else np.nan for scores in found]),
            "worst": np.array([scores.min() if scores.size else np.nan for scores in found]),
            "runs": np.array([scores.size for scores in found]),
        }
