"""Choosing the curves and growing the trees, on a sample of whole tasks. Held-out rows make every choice."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..._linalg.solvers import task_work_size
from ..._runtime.memory import scratch
from ..curves import NO_CURVES, Curves
from ..kernels.curves import weigh_curves
from ..kernels.layout import Prior, summary_width
from ..kernels.read import RowGroups, RowScores, predict_scores
from ..options import Options
from ..rebuild import Draft, screen
from ..shards import flattenings
from ..task_data import DataPlan
from ..terms.forest import Forest
from ..terms.term import Term
from ..terms.tree_inputs import TreeInputs
from ..terms.trees import Trees
from ..wild import open_fences
from .boost import Booster, WithoutTasks, WithTasks, lightgbm
from .rows import TaskRows
from .trial import Outcomes, Trial

_LEAST_ROWS, _LEAST_TASKS = 150, 10  # for anything to be held out
_HELD, _HELD_TASKS = 0.2, 40
_PASSES = 9
_EVIDENCE = 12.0  # that a column needs for a curve, as a chi-squared over its expectation
_FREE_EFFORT = 3e8  # multiply-adds of a pass that curves may always take
_MORE_EFFORT = 2.0  # or else, times those of the linear model
_CHANCE = 4.0  # trees on pure noise gain this many least gains once in e⁴ searches
_COARSE = 4  # curves a column
_RACE = 25  # rounds after which trees with and without the task's id are compared
_MORE_ROUNDS = 1.15  # on all rows, which bear more trees than did those that were not held out
_ROWS_FOR_ID = 15  # a task, for the id to be tried


class Bends(NamedTuple):
    curves: Curves
    trees: Trees
    # Trees fit their own rows too well for a cold calibration to find again what the tasks had explained beside them.
    priors: list[Prior] | None = None


class Search:
    def __init__(
        self, rows: TaskRows, terms: dict[str, Term], seed: int, options: Options, tick: Callable[[float], Any]
    ) -> None:
        self.rows, self.seed, self.most, self.tick = rows, seed, options.max_components, tick
        self.plan, self.heads = rows.plan, len(rows.plan.labels)
        self.terms = {name: term for name, term in terms.items() if name != "trees"}
        self.settings = {"seed": seed % 2**31, "num_threads": options.threads}
        schema, lots = self.plan.schema, rows.lots(seed)
        self.inputs = TreeInputs(schema, [c for c, clock in schema.clocks.items() if clock == "date"])
        # Of few columns, a sample would keep some pairs from ever meeting in one tree.
        self.sampling = {"feature_fraction": 0.7 if len({source.column for source in schema.sources()}) > 5 else 1.0}
        # A task keeps the row of its highest lot, so that none is left with no rows.
        self.is_held = (lots < _HELD) & (lots < np.repeat(np.maximum.reduceat(lots, rows.starts[:-1]), rows.counts))
        self.learned, self.held = rows.take_rows(~self.is_held), rows.take_rows(self.is_held)
        self._binned: dict[bool, Any] = {}
        self.codes = np.repeat(np.arange(1.0, len(rows.counts) + 1), rows.counts)

    def _trial(self, curves: Curves, holds_out: bool, like: Trial | None = None) -> Trial:
        plan = DataPlan(self.plan.schema, self.plan.classes, self.plan.family, True, curves)
        store = (self.learned if holds_out else self.rows).stored(plan)
        draft = Draft(plan, self.seed, store, {name: term.copy(plan.schema) for name, term in self.terms.items()})
        held = self.held.beside(plan, plan.shard(store, np.arange(len(store), dtype=np.int64))) if holds_out else None
        return Trial(draft, held, screen(plan, store)[0], self.most, _PASSES, like.passes.priors if like else None)

    def _supported_curves(self, linear: Trial) -> Curves:
        """Those of the columns with evidence of a bend, shared or each task's own, as far as their cost allows."""
        schema, rows, d = self.plan.schema, linear.shard.data.rows, linear.draft.plan.d
        curves = Curves.candidates(schema, self.rows.rows, self.rows.rows[:, -1])
        candidates, evidence = curves.beside(rows, curves.positions(schema), 0), np.zeros(len(curves.columns))
        votes = np.zeros(len(evidence))
        for loss in linear.losses if len(evidence) else ():
            totals = np.zeros((6, len(evidence)))
            weigh_curves(loss, candidates, linear.scaling, totals, scratch((len(evidence) + 4) * (d + 16)))
            gradient, information, squared, excess, excess_squared, voted = totals
            votes += np.maximum(voted, 0) ** 2 / (2 * len(loss.thetas)) * ~np.isin(curves.columns, schema.shared) - 0.5
            spread = np.maximum(2 * squared, excess_squared - excess**2 / len(loss.thetas)) + 1e-300
            varying = np.maximum(excess, 0) ** 2 / spread * ~np.isin(curves.columns, schema.shared)
            evidence += (
                np.maximum(
                    gradient**2 / np.maximum(information, information + excess + 1e-300) - 1,
                    gradient**2 / (information + 1e-300) / 4 - 1,
                )
                + varying
                - 0.5
            )
        by_column, enough = np.bincount(curves.columns, evidence, schema.count), _EVIDENCE * np.sqrt(self.heads)
        if by_column.max() <= enough:  # a few straight tasks with next to no noise can drown all the others
            by_column = np.bincount(curves.columns, votes, schema.count)

        def effort(width: int) -> float:
            return self.heads * width**2 * (len(rows) + 4.0 * len(linear.shard.slots) * width)

        # The smoothest curves of each column, the strongest column first; then the finer ones, where they cost little.
        is_fine = np.arange(len(evidence)) - np.searchsorted(curves.columns, curves.columns) >= _COARSE
        supported = np.argsort(-by_column, kind="stable")[: (by_column > enough).sum()]
        chosen, coarse = np.zeros(len(evidence), bool), max(_FREE_EFFORT, _MORE_EFFORT * effort(d))
        for fine, budget in ((False, coarse), (True, _FREE_EFFORT / 10)):
            for column in supported:
                more = chosen | ((curves.columns == column) & (is_fine == fine))
                if effort(d + more.sum()) > budget:
                    break
                chosen = more
        return curves.select(chosen)

    def _data(self, with_id: bool) -> Any:
        """All rows, binned once for every forest."""
        if with_id not in self._binned:
            inputs = self.inputs.of(self.rows.rows, self.codes if with_id else 0.0)
            categories = [*self.inputs.categories, self.inputs.task_at]
            settings = {"verbose": -1, "feature_pre_filter": False} | self.settings
            data = lightgbm().Dataset(inputs, np.zeros(len(inputs)), categorical_feature=categories, params=settings)
            self._binned[with_id] = data.construct()
        return self._binned[with_id]

    def _booster(self, objective: Any, is_held: np.ndarray | None, with_id: bool) -> Booster:
        data, held = self._data(with_id), None
        if is_held is not None:
            data, held = (data.subset(np.flatnonzero(marks)).construct() for marks in (~is_held, is_held))
            held.reference = data
        return Booster(objective, data, held, self.heads, self.settings | self.sampling | objective.settings)

    def _race(self, trials: list[Trial], least: float) -> tuple[Booster, Trial, bool]:
        """The best start of a forest: on which trial, and whether it sees the task's id."""

        def started(trial: Trial, with_id: bool) -> tuple[Booster, Trial, bool]:
            booster = self._booster(WithTasks(trial.fork()), self.is_held, with_id)
            booster.grow_while_it_helps(0.2 * least, _RACE)
            return booster, trial, with_id

        def standing(racer: tuple[Booster, Trial, bool]) -> float:
            return racer[0].prospect + racer[2] * _CHANCE * least

        best = min((started(trial, False) for trial in trials), key=standing)
        if len(self.rows.counts) > 1 and self.rows.counts.mean() >= _ROWS_FOR_ID:
            best = min(best, started(best[1], True), key=standing)
        return best

    def _stopped(self, booster: Any, least: float, start: np.ndarray) -> tuple[int, float]:
        """The number of rounds, and how much too small they make the noise seem, beside the `start` optimism."""
        booster.grow_while_it_helps(0.2 * least)
        if not booster.losses[0] - booster.losses[booster.best] > _CHANCE * least:
            return 0, 1.0
        optimisms = {0: start} | booster.objective.optimisms | {booster.rounds: booster.objective.trial.optimism()}
        # Trees may overfit the quiet tasks or the noisy ones. Intervals allow for whichever is worse.
        ratios = np.array(list(optimisms.values())) / start
        return booster.best, max(1.0, *(float(np.interp(booster.best, list(optimisms), own)) for own in ratios.T))

    def _newcomers(self, trial: Trial, forest: Forest) -> Forest:
        """Trees on top of the model of a task never seen, stopped on held-out tasks."""
        count, rows, plan = len(self.rows.counts), self.rows.rows, trial.draft.plan
        if count < _LEAST_TASKS:
            return Forest.empty(self.heads)
        shard, unit = self.rows.beside(plan, trial.shard), trial.scaling.unit
        trial.attach(shard)
        base, stretch = (np.array(part) for part in zip(*(_unseen(plan, rows, prior) for prior in trial.passes.priors)))
        base += forest.score(self.inputs.of(rows, 0.0)).T / unit + [
            trial.other_terms(shard, h) + np.zeros(len(rows)) for h in range(self.heads)
        ]

        def part(marks: Any) -> tuple[Outcomes, np.ndarray, np.ndarray]:
            return (
                Outcomes.of(plan.family, trial.scaling, shard.data.rows[marks], plan.exposure_at),
                base[:, marks],
                stretch[:, marks],
            )

        def best_rounds(is_held: np.ndarray) -> int:
            outcomes, scores, stretches = held = part(is_held)
            booster = self._booster(WithoutTasks([part(~is_held), held]), is_held, False)
            booster.grow_while_it_helps(0.5 * (least := _least_gain(outcomes, scores * stretches)))
            return booster.best if booster.losses[0] - booster.losses[booster.best] > _CHANCE * least else 0

        # One odd task among a few held-out ones would stop the trees at once, so then each quarter has a vote.
        quarters = np.repeat(np.random.default_rng(self.seed).permutation(count) * 4 // count, self.rows.counts)
        votes = sorted(best_rounds(quarters == quarter) for quarter in range(4 if count < 4 * _HELD_TASKS else 1))
        if not (rounds := votes[len(votes) // 2]):
            return Forest.empty(self.heads)
        return self._booster(WithoutTasks([part(slice(None))]), None, False).forest(rounds, unit)

    def run(self) -> Bends:
        trials = [linear := self._trial(NO_CURVES, True)]
        self.tick(0.1)
        if len((supported := self._supported_curves(linear)).columns):
            curved = self._trial(supported, True)
            if curved.held_loss() < linear.held_loss():
                # Beside trees, curves that gain much may gain nothing; in a softmax they then cost each class dearly.
                trials = [curved, linear] if self.heads > 1 else [curved]
        self.tick(0.1)
        least = _least_gain(trials[0].outcomes[1], trials[0].held_scores())
        booster, trial, with_id = self._race(trials, least)
        curves = trial.draft.plan.curves or NO_CURVES
        rounds, widening = self._stopped(booster, least, trial.optimism())
        self.tick(0.35)
        forest = Forest.empty(self.heads)
        if rounds:
            trial, rounds = self._trial(curves, False, trial), round(_MORE_ROUNDS * rounds)
            forest = self._booster(WithTasks(trial), None, with_id).forest(rounds, trial.scaling.unit)
        self.tick(0.3)
        trees = Trees(self.inputs, forest, self._newcomers(trial, forest), widening)
        self.tick(0.15)
        return Bends(curves, trees, trial.passes.priors if rounds else None)


def _unseen(plan: DataPlan, rows: np.ndarray, prior: Prior) -> tuple[np.ndarray, np.ndarray]:
    """The standardised scores of a task never seen, and what its uncertainty stretches them by."""
    out, k = RowScores(np.empty(len(rows)), np.zeros(len(rows) * prior.traits.blurs), np.empty(0)), len(prior.basis) - 1
    everything = RowGroups(*(np.array(part, np.int64) for part in ([-1], [0, len(rows)], [])))
    summaries, work = np.empty((0, summary_width(plan.d, k))), scratch(task_work_size(plan.d, k))
    predict_scores(plan.features(rows), everything, summaries, prior, open_fences(np.zeros(plan.d)), out, work)
    return out.means, flattenings(out.variances) if prior.traits.blurs else np.ones(len(rows))


def _least_gain(outcomes: Outcomes, scores: np.ndarray) -> float:
    """A worthwhile gain in held-out loss: what fitting two numbers to these rows would give, or a thousandth."""
    _, slopes, curvatures = outcomes.derivatives(scores)
    dispersion = (slopes**2 / outcomes.weights).sum() / (curvatures.sum() + 1e-300)
    return float(dispersion * max(1.0, 5e-4 * outcomes.weights.sum()))


def find_bends(
    rows: TaskRows, terms: dict[str, Term], seed: int, options: Options, tick: Callable[[float], Any]
) -> Bends:
    """The trees know the rows' tasks by the codes 1, 2, ..."""
    schema = rows.plan.schema
    if len(rows.rows) >= _LEAST_ROWS and schema.features:
        search = Search(rows, terms, seed, options, tick)
        if len(search.held.rows) >= 0.1 * _LEAST_ROWS:
            return search.run()
    return Bends(NO_CURVES, Trees.empty(schema, len(rows.plan.labels)))
