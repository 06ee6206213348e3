"""Growing trees with LightGBM, on the gradient of a loss that is ours."""

from typing import Any

import numpy as np

from ..._runtime.errors import missing_extra
from ..._runtime.imports import IMPORTING
from ..terms.forest import Forest
from ..terms.tree_inputs import TreeInputs
from .rows import TaskRows

CHANCE = 4.0  # trees on pure noise gain this many least gains once in e⁴ searches
_MOST_ROUNDS = 2000  # bounds the time of a fit and of a prediction
# A tree sees a sample of the columns, and may find no split in it. One useful column escapes this many trees in a row
# less than once in 10,000 times.
_TRIES = 20
# Rounds without gain that end a search. Gains come more slowly as a forest grows, so its patience grows with it.
_LEAST_PATIENCE, _MOST_PATIENCE, _ROUNDS_PER_PATIENCE = 12, 50, 4
_RECENT, _AHEAD = 8, 3  # a young forest may expect the gain of its recent rounds this many times over
_COLUMN_SHARE = 0.7  # that a tree sees, so that trees differ
_FEW_COLUMNS = 5  # of no more, a sample would keep some pairs from ever meeting in one tree
_SETTINGS = {
    "objective": "none",
    "learning_rate": 0.1,  # this and the leaves are LightGBM's defaults
    "num_leaves": 31,
    "lambda_l2": 1.0,  # a leaf's prior is worth a row, or an event
    "max_delta_step": 3.0,  # Newton's step has no bound where a class or an event is rare
    "metric": "none",
    "deterministic": True,
    "force_col_wise": True,
}


def lightgbm() -> Any:
    try:
        with IMPORTING:
            import lightgbm
    except ImportError as error:
        raise missing_extra("nonlinear", error, "nonlinear=True") from error
    return lightgbm


class Booster:
    """One forest as it grows. With held-out rows, `losses` has theirs before the first round and after each.

    The objective is given the forest's scores, as (linear models, rows). Its `step(scores, rounds)` returns the slopes
    and curvatures of the learned rows, and its `held_loss(scores)` the loss of the others.
    """

    def __init__(self, objective: Any, data: Any, held: Any, settings: dict[str, Any]) -> None:
        self.objective, self.heads, self.rounds, self.is_stuck = objective, settings["num_class"], 0, False
        self.booster = lightgbm().Booster(settings, data)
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
        return Forest.of_dump(self.booster.dump_model(), unit)


class Grower:
    """Starts forests on some rows, which are binned once for all of them."""

    def __init__(self, rows: TaskRows, seed: int, threads: int) -> None:
        schema, self.rows, self.seed = rows.plan.schema, rows, seed
        self.inputs = TreeInputs(schema, [c for c, clock in schema.clocks.items() if clock == "date"])
        self.codes = np.repeat(np.arange(1.0, len(rows.counts) + 1), rows.counts)
        self.binning = {"seed": seed % 2**31, "num_threads": threads, "verbose": -1, "feature_pre_filter": False}
        share = 1.0 if len({source.column for source in schema.sources()}) <= _FEW_COLUMNS else _COLUMN_SHARE
        self.settings = _SETTINGS | self.binning | {"num_class": len(rows.plan.labels), "feature_fraction": share}
        self._binned: dict[bool, Any] = {}

    def booster(
        self, objective: Any, settings: dict[str, Any], is_held: np.ndarray | None = None, with_id: bool = False
    ) -> Booster:
        if with_id not in self._binned:
            inputs = self.inputs.of(self.rows.rows, self.codes if with_id else 0.0)
            categories, labels = [*self.inputs.categories, self.inputs.task_at], np.zeros(len(inputs))
            data = lightgbm().Dataset(inputs, labels, categorical_feature=categories, params=self.binning)
            self._binned[with_id] = data.construct()
        data, held = self._binned[with_id], None
        if is_held is not None:
            data, held = (data.subset(np.flatnonzero(marks)).construct() for marks in (~is_held, is_held))
            held.reference = data
        return Booster(objective, data, held, self.settings | settings)
