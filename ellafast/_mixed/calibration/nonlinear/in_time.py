"""Growing the trees of a model with a clock. The latest times make every choice.

The tasks' paths follow each tree, so a tree is fitted to what a row's neighbours in time cannot tell of it. The shared
paths stand still, and go without their quick parts, which would take what a feature does to all tasks at once.
"""

import contextlib
import copy
import dataclasses
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from ...._forest.booster import CHANCE
from ...._forest.forest import Forest
from ...._forest.grower import Grower
from ...families.log_link import lifts_of
from ...options import Options
from ...plan import DataPlan
from ...tasks.kernels.sweep import SETTLE
from ...terms.curves.curves import NO_CURVES
from ...terms.paths import own
from ...terms.paths.kernels.sites import FIRMNESS, TARGET
from ...terms.term import Term
from ...terms.trees.trees import Trees
from ..rebuild import Draft, calibrated
from .rows import TaskRows
from .search import LEAST_HELD, LEAST_ROWS, MORE_ROUNDS, PROGRESS, RACE, ROWS_FOR_ID, SETTINGS, Bends
from .trial import TINY, Outcomes

_HELD = 0.15  # of the rows
_MOST_WIDENING = 2.0
_RENEWED_AFTER = 10  # rounds, for the sites


class TimedTrial:
    """An objective for trees, on rows of which some are held out."""

    def __init__(
        self, rows: TaskRows, is_held: np.ndarray, terms: dict[str, Term], seed: int, options: Options
    ) -> None:
        old, learned, held = rows.plan, rows.take_rows(~is_held), rows.take_rows(is_held)
        plan = DataPlan(
            old.schema,
            old.classes,
            old.family,
            True,
            None,
            old.clock and dataclasses.replace(old.clock, is_fixed=False),
        )
        paths: Any = plan.new_term("paths")
        paths.is_calm, levels = True, {"levels": terms["levels"].copy(plan.schema)} if plan.groupings else {}
        store = learned.stored(plan, np.zeros((len(learned.rows), 0)))
        model = calibrated(Draft(plan, seed, store, levels | {"paths": paths}), options)
        self.priors, self.scaling, self.banks = (
            model.certain_priors,
            model.scaling,
            [lines.own for lines in paths.lines],
        )
        self.shard = plan.shard(model.store, np.arange(len(store), dtype=np.int64))
        asked = np.hstack([held.rows[:, : old.at["trees"]], held.rows[:, -2:]])
        self.places, self.count = (
            own.open_with(self.shard, paths, self.priors[0], asked, held.counts),
            len(learned.rows),
        )
        self.rows, self.is_held = self.shard.notes["rows"], self.places >= self.count
        self.commons = [
            lines.common(self.rows.levels, self.rows.steps)
            + own.sloped_part(self.shard, h, self.priors[h], paths.slope_scores())
            for h, lines in enumerate(paths.lines)
        ]
        self.rows.offsets, self.outcomes = (
            np.zeros((len(self.priors), len(self.places))),
            Outcomes.of(plan, self.priors[0], asked),
        )
        self.scores, self.misfit = np.zeros((len(self.priors), len(asked))), 1.0
        self.optimisms: list[float] = []  # by round: the held-out rows' squared residuals over the others'
        self._refilter()
        self.step(np.zeros((len(self.priors), self.count)), 0)

    def _refilter(self) -> None:
        for h, (prior, bank, common) in enumerate(zip(self.priors, self.banks, self.commons)):
            own.refilter(self.shard, h, bank, prior, common)
            own.form_beliefs(self.shard, h, prior, SETTLE)

    def step(self, trees: np.ndarray, rounds: int) -> tuple[np.ndarray, np.ndarray]:
        """The learned rows' slopes and curvatures, once the paths have followed these scores of the forest."""
        rows, (origin, unit, _), is_held = self.rows, self.scaling[3:], self.is_held
        offsets, out = unit * trees[:, np.minimum(self.places, self.count - 1)] * ~is_held, np.zeros((2, *trees.shape))
        for head, change in zip(self.shard.notes["heads"], offsets - rows.offsets):
            head.sites[TARGET] -= change
        rows.offsets = offsets
        if rounds % _RENEWED_AFTER == 2 and not self.priors[0].traits.is_quadratic:
            self._renew_sites()
        for h, (prior, common, head) in enumerate(zip(self.priors, self.commons, self.shard.notes["heads"])):
            residuals, variances, _ = rows.smooth(head, prior, common)
            noises, firm = head.beliefs[rows.owners, 0], rows.weights * head.sites[FIRMNESS]
            own.set_head(self.shard, h, head._replace(scores=head.sites[TARGET] - residuals))
            pulls, bends = (
                unit * firm * residuals / noises,
                unit**2 * firm * np.maximum(1 - firm * variances, 1e-6) / noises,
            )
            out[:, h, self.places[~is_held]] = -pulls[~is_held], bends[~is_held]
            lift = lifts_of(variances * noises) * (prior.traits.mode_bias != 0)
            self.scores[h, self.places[is_held] - self.count] = (head.sites[TARGET] - residuals + lift - origin)[
                is_held
            ] / unit
        self.misfit = (out[0] ** 2 / (out[1] + TINY)).sum() + TINY
        return out[0], out[1]

    def _renew_sites(self) -> None:
        for h, (prior, common) in enumerate(zip(self.priors, self.commons)):
            own.resmooth(self.shard, h, prior, common)
            self.shard.notes["heads"][h].sites[:, self.is_held] = 0.0
        self._refilter()

    def held_loss(self, trees: np.ndarray) -> float:
        _, slopes, curvatures = self.outcomes.derivatives(self.scores + trees)
        self.optimisms.append(((slopes**2).sum() + TINY) / (curvatures.sum() + TINY) / self.misfit)
        return self.outcomes.tempered_loss(self.scores + trees, self.priors[0].typical_noise)


def _latest(rows: TaskRows) -> np.ndarray:
    """Marks the rows to hold out. A task keeps its first row, so that none is left with no rows."""
    assert rows.plan.clock is not None
    steps = rows.plan.clock.steps(rows.rows, rows.plan.schema.shown)
    steps[~rows.plan.clock.spans(steps)] = -np.inf
    firsts = np.minimum.reduceat(np.where(steps > -np.inf, steps, np.inf), rows.starts[:-1])
    return (steps >= np.quantile(steps, 1 - _HELD, method="higher")) & (steps > np.repeat(firsts, rows.counts))


def find_trees(
    rows: TaskRows, terms: dict[str, Term], seed: int, most: int, threads: int, tick: Callable[[float], Any]
) -> Bends:
    """As `find_bends`. There are no curves, and no forests for newcomers."""
    schema, heads = rows.plan.schema, len(rows.plan.labels)
    trees, has_inputs = Trees.empty(schema, heads), schema.shown > 0 or schema.time_kind == "date"
    if len(rows.rows) < LEAST_ROWS or not has_inputs or (is_held := _latest(rows)).sum() < LEAST_HELD:
        return Bends(NO_CURVES, trees)
    grower, racers = Grower(schema, rows.rows, rows.counts, heads, seed, threads), []
    options = Options(most, False, threads, lambda: contextlib.nullcontext(float), operator.call)
    first = TimedTrial(rows, is_held, terms, seed, options)
    least = first.outcomes.least_gain(first.scores)
    for with_id in (False, True)[: 1 + (len(rows.counts) > 1 and rows.counts.mean() >= ROWS_FOR_ID)]:
        booster = grower.booster(copy.deepcopy(first), SETTINGS, is_held, with_id)
        booster.grow_while_it_helps(PROGRESS * least, RACE)
        racers.append((booster.prospect + with_id * CHANCE * least, with_id, booster))
    _, with_id, booster = min(racers)
    rounds = booster.best_rounds(least, PROGRESS)
    tick(0.6)
    if rounds:
        optimisms, whole = (
            booster.objective.optimisms,
            TimedTrial(rows, np.zeros(len(is_held), bool), terms, seed, options),
        )
        forest = grower.booster(whole, SETTINGS, None, with_id).forest(round(MORE_ROUNDS * rounds), whole.scaling.unit)
        trees = Trees(
            grower.inputs,
            forest,
            Forest.empty(heads),
            [],
            min(max(optimisms[rounds] / optimisms[0], 1.0), _MOST_WIDENING),
        )
    tick(0.4)
    return Bends(NO_CURVES, trees)
