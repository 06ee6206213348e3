"""Growing trees with LightGBM, on the gradient of a loss that is ours."""

from typing import Any, ClassVar, Protocol

import numpy as np

from ..._runtime.errors import missing_extra
from ..._runtime.imports import IMPORTING
from ..terms.forest import Forest
from .trial import Outcomes, Trial

MOST_ROUNDS = 2000  # bounds the time of a fit and of a prediction
# A tree sees a sample of the columns, and may find no split in it. One useful column escapes this many trees in a row
# less than once in 10,000 times.
_TRIES = 20
# Rounds without gain that end a search. Gains come more slowly as a forest grows, so its patience grows with it.
_LEAST_PATIENCE, _MOST_PATIENCE, _ROUNDS_PER_PATIENCE = 12, 50, 4
_RECENT, _AHEAD = 8, 3  # a young forest may expect the gain of its recent rounds this many times over
_FIRST_CALIBRATION = 10  # rounds. A pass costs several trees, and later trees change less, so the gaps then widen.
_SETTINGS = {
    "objective": "none",
    "learning_rate": 0.1,  # this and the leaves are LightGBM's defaults
    "num_leaves": 31,
    "lambda_l2": 1.0,  # a leaf's prior is worth a row, or an event
    "max_delta_step": 3.0,  # Newton's step has no bound where a class or an event is rare
    "metric": "none",
    "verbose": -1,
    "deterministic": True,
    "force_col_wise": True,
    "feature_pre_filter": False,
}


def lightgbm() -> Any:
    try:
        with IMPORTING:
            import lightgbm
    except ImportError as error:
        raise missing_extra("nonlinear", error, "nonlinear=True") from error
    return lightgbm


class Objective(Protocol):
    """Scores are as (linear models, rows)."""

    settings: ClassVar[dict[str, Any]]

    def step(self, scores: np.ndarray, rounds: int) -> tuple[np.ndarray, np.ndarray]:
        """Slopes and curvatures of the learned rows, which have these scores after so many rounds."""

    def held_loss(self, scores: np.ndarray) -> float: ...


class WithTasks:
    """Trees on what the tasks leave unexplained. The tasks follow each tree, and are calibrated now and then."""

    # Without these, a few greedy early splits make the result swing by several percent from seed to seed.
    settings: ClassVar[dict[str, Any]] = {"feature_fraction_bynode": 0.6, "path_smooth": 10.0}

    def __init__(self, trial: Trial) -> None:
        self.trial, self.due = trial, _FIRST_CALIBRATION
        self.optimisms: dict[int, np.ndarray] = {}

    def step(self, scores: np.ndarray, rounds: int) -> tuple[np.ndarray, np.ndarray]:
        self.trial.set_trees(scores)
        if rounds >= self.due:
            if self.trial.held is not None:
                self.optimisms[rounds] = self.trial.optimism()
            self.trial.recalibrate()
            self.due += max(_FIRST_CALIBRATION, rounds // 2)
        return self.trial.derivatives()

    def held_loss(self, scores: np.ndarray) -> float:
        return self.trial.held_loss(scores)


class WithoutTasks:
    """Trees on top of fixed scores, which are then stretched."""

    # What tells tasks apart is often a joint effect, as of two coordinates, which takes deeper trees.
    settings: ClassVar[dict[str, Any]] = {"num_leaves": 63, "feature_fraction": 1.0}

    def __init__(self, parts: list[tuple[Outcomes, np.ndarray, np.ndarray]]) -> None:
        self.parts = parts  # of the learned rows and any held-out ones

    def _derivatives(self, part: int, scores: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        outcomes, base, stretch = self.parts[part]
        loss, slopes, curvatures = outcomes.derivatives(stretch * (base + scores))
        return loss, slopes * stretch, curvatures * stretch**2

    def step(self, scores: np.ndarray, rounds: int) -> tuple[np.ndarray, np.ndarray]:
        return self._derivatives(0, scores)[1:]

    def held_loss(self, scores: np.ndarray) -> float:
        return self._derivatives(1, scores)[0]


class Booster:
    """One forest as it grows. With held-out rows, `losses` has theirs before the first round and after each."""

    def __init__(self, objective: Objective, data: Any, held: Any, heads: int, settings: dict[str, Any]) -> None:
        self.objective, self.heads, self.rounds, self.is_stuck = objective, heads, 0, False
        self.booster = lightgbm().Booster(_SETTINGS | {"num_class": heads} | settings, data)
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
            return [
                part.T.squeeze(1) if self.heads == 1 else part.T
                for part in self.objective.step(self._by_head(scores), self.rounds)
            ]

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
    def best(self) -> int:
        return int(np.nanargmin(self.losses))

    @property
    def prospect(self) -> float:
        """The held-out loss to be expected if the recent gains go on for a while."""
        return min(self.losses) - _AHEAD * (min(self.losses[:-_RECENT], default=self.losses[0]) - min(self.losses))

    def grow_while_it_helps(self, least_gain: float, most: int = MOST_ROUNDS) -> None:
        """Until the last rounds, more of them the longer it has gone on, have gained under `least_gain`."""
        while not self.is_stuck and self.rounds < most:
            patience = min(_LEAST_PATIENCE + self.rounds // _ROUNDS_PER_PATIENCE, _MOST_PATIENCE)
            if self.rounds > patience and not min(self.losses[:-patience]) - min(self.losses[-patience:]) > least_gain:
                break
            self.grow()

    def forest(self, rounds: int, unit: float) -> Forest:
        while self.rounds < rounds and not self.is_stuck:
            self.grow()
        return Forest.of_dump(self.booster.dump_model(), unit)
