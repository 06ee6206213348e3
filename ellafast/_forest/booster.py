"""Growing trees with LightGBM, on the gradient of a loss that is ours."""

from typing import Any

import numpy as np

from .._runtime.imports import of_extra
from .forest import Forest
from .signs import with_signs

CHANCE = 4.0  # trees on pure noise gain this many least gains once in e⁴ searches
_MOST_ROUNDS = 2000  # bounds the time of a fit and of a prediction
# A tree sees a sample of the columns, and may find no split in it. One useful column escapes this many trees in a row
# less than once in 10,000 times.
_TRIES = 20
# Rounds without gain that end a search. Gains come more slowly as a forest grows, so its patience grows with it.
_LEAST_PATIENCE, _MOST_PATIENCE, _ROUNDS_PER_PATIENCE = 12, 50, 4
_RECENT, _AHEAD = 8, 3  # a young forest may expect the gain of its recent rounds this many times over


def lightgbm() -> Any:
    return of_extra("lightgbm", "nonlinear", "nonlinear=True")


class Booster:
    """One forest as it grows. With held-out rows, `losses` has theirs before the first round and after each.

    The objective is given the forest's scores, as (linear models, rows). Its `step(scores, rounds)` returns the slopes
    and curvatures of the learned rows, and its `held_loss(scores)` the loss of the others.
    """

    def __init__(self, objective: Any, data: Any, held: Any, settings: dict[str, Any]) -> None:
        self.objective, self.heads, self.rounds, self.is_stuck = objective, settings["num_class"], 0, False
        self.booster, self.signs = lightgbm().Booster(settings, data), settings.get("monotone_constraints")
        self.losses: list[float] = []
        if held is not None:
            self.booster.add_valid(held, "held")
            self._measure()

    def _by_head(self, scores: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(scores.reshape(-1, self.heads).T)

    def _measure(self) -> None:
        def loss(scores: np.ndarray, _: Any) -> tuple[str, float, bool]:
            self.losses.append(self.objective.held_loss(self._by_head(scores)))
            return "loss", self.losses[-1], False

        self.booster.eval_valid(loss)

    def grow(self) -> None:
        def derivatives(scores: np.ndarray, _: Any) -> list[np.ndarray]:
            parts = self.objective.step(self._by_head(scores), self.rounds)
            return [part[0] if self.heads == 1 else part.T for part in parts]

        # Not what `update` returns: a first tree is kept even if it has no split.
        for _ in range(_TRIES):
            self.booster.update(fobj=derivatives)
            if self.booster.current_iteration() > self.rounds:
                self.rounds += 1
                if self.losses:
                    self._measure()
                return
        self.is_stuck = True

    @property
    def prospect(self) -> float:
        """The held-out loss to be expected if the recent gains go on for a while."""
        return min(self.losses) - _AHEAD * (min(self.losses[:-_RECENT], default=self.losses[0]) - min(self.losses))

    def grow_while_it_helps(self, least_gain: float, most: int = _MOST_ROUNDS) -> None:
        """Until the last rounds, more of them the longer it has gone on, have gained under `least_gain`."""
        while not self.is_stuck and self.rounds < most:
            patience = min(_LEAST_PATIENCE + self.rounds // _ROUNDS_PER_PATIENCE, _MOST_PATIENCE)
            if self.rounds > patience and not min(self.losses[:-patience]) - min(self.losses[-patience:]) > least_gain:
                break
            self.grow()

    def best_rounds(self, least_gain: float, progress: float) -> int:
        """Grow while spells of rounds bring this share of the least gain. Zero if chance could explain all of it."""
        self.grow_while_it_helps(progress * least_gain)
        best = int(np.nanargmin(self.losses))
        return best if self.losses[0] - self.losses[best] > CHANCE * least_gain else 0

    def forest(self, rounds: int, unit: float) -> Forest:
        while self.rounds < rounds and not self.is_stuck:
            self.grow()
        forest = Forest.of_dump(self.booster.dump_model(), unit)
        return with_signs(forest, self.signs) if self.signs else forest
