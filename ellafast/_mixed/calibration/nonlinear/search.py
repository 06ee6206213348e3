"""Choosing the curves and growing the trees, on a sample of whole tasks. Held-out rows make every choice."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ...._forest.booster import CHANCE, Booster
from ...._forest.forest import Forest
from ...._forest.grower import Grower
from ...layout import Prior
from ...plan import DataPlan
from ...terms.curves.curves import NO_CURVES, Curves
from ...terms.term import Term
from ...terms.trees.trees import Trees
from ..rebuild import Draft
from .curve_choice import supported
from .newcomers import for_new_levels, for_new_tasks
from .rows import TaskRows
from .trial import Trial

_HELD = 0.2  # of the rows: enough to judge by, and the rest still resemble the whole
LEAST_ROWS, LEAST_HELD = 150, 15  # fewer cannot tell a bend from noise
RACE = 25  # rounds, by which a better start of a forest has shown itself
ROWS_FOR_ID = 15  # a task, for trees to be tried with its id; with fewer, its own effects say all that they can
PROGRESS = 0.2  # least gains that a spell of rounds must bring, to be worth its time
MORE_ROUNDS = 1.15  # on all rows, which bear more trees than did those that were not held out
_SHARES = {"curves": 0.2, "rounds": 0.35, "forest": 0.3, "newcomers": 0.15}  # of the time, for the bar
# Without these, a few greedy early splits make the result swing by several percent from seed to seed.
SETTINGS = {"feature_fraction_bynode": 0.6, "path_smooth": 10.0}


class Bends(NamedTuple):
    curves: Curves
    trees: Trees
    # Trees fit their own rows too well for a cold calibration to find again what the tasks had explained beside them.
    priors: list[Prior] | None = None


class Search:
    def __init__(self, rows: TaskRows, terms: dict[str, Term], seed: int, most: int, threads: int) -> None:
        self.rows, self.plan, self.seed, self.most = rows, rows.plan, seed, most
        self.terms = {name: term for name, term in terms.items() if name != "trees"}
        self.grower = Grower(self.plan.schema, rows.rows, rows.counts, len(self.plan.labels), seed, threads)
        # Rows are drawn as the trees read them, so that a zone changes nothing but the clock.
        lots = rows._replace(rows=self.grower.inputs.on_wall_clock(rows.rows)).lots(seed)
        # A task keeps the row of its highest lot, so that none is left with no rows.
        self.is_held = (lots < _HELD) & (lots < np.repeat(np.maximum.reduceat(lots, rows.starts[:-1]), rows.counts))
        self.learned, self.held = rows.take_rows(~self.is_held), rows.take_rows(self.is_held)

    def _draft(self, rows: TaskRows, curves: Curves) -> Draft:
        plan = DataPlan(self.plan.schema, self.plan.classes, self.plan.family, True, curves)
        terms = {name: term.copy(plan.schema) for name, term in self.terms.items()}
        return Draft(plan, self.seed, rows.stored(plan), terms)

    def _trials(self) -> list[Trial]:
        """Those that trees may grow on, the best first."""
        curved = linear = Trial(self._draft(self.learned, NO_CURVES), self.most, self.held)
        curves = Curves.candidates(self.plan.schema, self.rows.rows, self.rows.rows[:, -1], self.plan.family)

        def rival(chosen: np.ndarray) -> Trial:
            trial = Trial(self._draft(self.learned, curves.select(chosen | curves.replaces_line)), self.most, self.held)
            trial.yardstick = linear.yardstick
            return trial

        if curves.replaces_line.any():
            curved = rival(curves.replaces_line)
        if (chosen := supported(curved, curves)).any():
            curved = min(curved, rival(chosen), key=Trial.held_loss)
        if not curved.held_loss() < linear.held_loss():
            return [linear]
        # Beside trees, curves that gain much may gain nothing; in a softmax they then cost each class dearly.
        return [curved, linear] if len(self.plan.labels) > 1 else [curved]

    def _race(self, trials: list[Trial], least: float) -> tuple[Booster, Trial, bool]:
        """The best start of a forest: on a fork of which trial, and whether it sees the task's id."""

        def started(trial: Trial, with_id: bool) -> tuple[Booster, Trial, bool]:
            booster = self.grower.booster(trial.fork(), SETTINGS, self.is_held, with_id)
            booster.grow_while_it_helps(PROGRESS * least, RACE)
            return booster, trial, with_id

        def standing(racer: tuple[Booster, Trial, bool]) -> float:
            return racer[0].prospect + racer[2] * CHANCE * least

        best = min((started(trial, False) for trial in trials), key=standing)
        if len(self.rows.counts) > 1 and self.rows.counts.mean() >= ROWS_FOR_ID:
            best = min(best, started(best[1], True), key=standing)
        return best

    def run(self, tick: Callable[[float], Any]) -> Bends:
        trials = self._trials()
        tick(_SHARES["curves"])
        least = trials[0].outcomes[1].least_gain(*trials[0].held_scores())
        booster, trial, with_id = self._race(trials, least)
        rounds, curves = booster.best_rounds(least, PROGRESS), trial.draft.plan.curves or NO_CURVES
        tick(_SHARES["rounds"])
        forest, widening = Forest.empty(len(self.plan.labels)), 1.0
        if rounds:
            widening = booster.objective.widening(rounds, booster.rounds)
            trial = Trial(self._draft(self.rows, curves), self.most, earlier=trial.passes.priors)
            booster = self.grower.booster(trial, SETTINGS, None, with_id)
            forest = booster.forest(round(MORE_ROUNDS * rounds), trial.scaling.unit)
        tick(_SHARES["forest"])
        trial.attach(shard := self.rows.beside(trial.draft.plan, trial.shard))
        given = trial, shard, self.grower, forest
        trees = Trees(self.grower.inputs, forest, for_new_tasks(*given), for_new_levels(*given), widening)
        tick(_SHARES["newcomers"])
        return Bends(curves, trees, trial.passes.priors if rounds else None)


def find_bends(
    rows: TaskRows, terms: dict[str, Term], seed: int, most: int, threads: int, tick: Callable[[float], Any]
) -> Bends:
    """With at `most` so many components. The trees know the rows' tasks by the codes 1, 2, ..."""
    schema = rows.plan.schema
    if len(rows.rows) >= LEAST_ROWS and schema.features:
        search = Search(rows, terms, seed, most, threads)
        if len(search.held.rows) >= LEAST_HELD:
            return search.run(tick)
    return Bends(NO_CURVES, Trees.empty(schema, len(rows.plan.labels)))
