"""Growing the forests for tasks and levels never seen, on top of a trial. Whole held-out ones stop them."""

from typing import Any, NamedTuple

import numpy as np

from ...._forest.forest import Forest
from ...._forest.grower import Grower
from ...._linalg.solvers import task_work_size
from ...._runtime.memory import scratch
from ...layout import BLUR, NOTHING, summary_width
from ...tasks.kernels.read import RowGroups, RowScores, predict_scores
from ...tasks.shards import Shard
from ...terms.trees.trees import NewLevels
from ..fences import open_fences
from .trial import Outcomes, Trial

_LEAST_UNITS = 10  # tasks or levels, for a fold to have more than one
_FOLDS, _ENOUGH_UNITS = 4, 40  # one odd unit in a fold of fewer would stop the trees at once, so then each fold votes
_PROGRESS = 0.5  # least gains that a spell of rounds must bring; held-out units are noisier than held-out rows
# What tells units apart is often a joint effect, as of two coordinates, which takes deeper trees.
_SETTINGS = {"num_leaves": 63, "feature_fraction": 1.0}
_Part = tuple[Outcomes, np.ndarray, np.ndarray]  # some rows, their fixed scores and their stretches


class _OnFixedScores(NamedTuple):
    """An objective for trees that add to fixed scores. The sum is then stretched."""

    learned: _Part
    held: _Part

    def step(self, scores: np.ndarray, rounds: int) -> tuple[np.ndarray, np.ndarray]:
        outcomes, base, stretch = self.learned
        _, slopes, curvatures = outcomes.derivatives(base + scores, stretch)
        return slopes * stretch, curvatures * stretch**2

    def held_loss(self, scores: np.ndarray) -> float:
        outcomes, base, stretch = self.held
        return outcomes.derivatives(base + scores, stretch)[0]


def _grown(trial: Trial, rows: np.ndarray, grower: Grower, ids: np.ndarray, base: Any, blurs: np.ndarray) -> Forest:
    """Trees on top of the `base` scores, which have the variances `blurs`. `ids` has each row's task or level."""
    plan, units = trial.draft.plan, np.unique(ids, return_inverse=True)[1]
    count, stretch = units.max() + 1, plan.family.flattening(blurs)

    def part(marks: Any) -> _Part:
        return Outcomes.of(plan, trial.passes.priors[0], rows[marks]), base[:, marks], stretch[:, marks]

    def best_rounds(is_held: np.ndarray) -> int:
        outcomes, scores, stretches = held = part(is_held)
        booster = grower.booster(_OnFixedScores(part(~is_held), held), _SETTINGS, is_held)
        return booster.best_rounds(outcomes.least_gain(scores, stretches), _PROGRESS)

    folds = (np.random.default_rng(grower.seed).permutation(count) * _FOLDS // count)[units]
    voters = range(_FOLDS if count < _FOLDS * _ENOUGH_UNITS else 1)
    if count < _LEAST_UNITS or not (rounds := sorted(best_rounds(folds == fold) for fold in voters)[len(voters) // 2]):
        return Forest.empty(len(base))
    everything = part(slice(None))
    return grower.booster(_OnFixedScores(everything, everything), _SETTINGS).forest(rounds, trial.scaling.unit)


def for_new_tasks(trial: Trial, shard: Shard, grower: Grower, forest: Forest) -> Forest:
    """The `shard` has all rows, and is attached to the trial's terms."""
    plan, rows = trial.draft.plan, shard.data.rows
    base, blurs = np.zeros((2, len(plan.labels), len(rows)))
    unseen = RowGroups(np.array([-1], np.int64), np.array([0, len(rows)], np.int64), np.zeros(0, np.int64))
    for h, prior in enumerate(trial.passes.priors):
        k = len(prior.basis) - 1
        out = RowScores(base[h], blurs[h, : len(rows) * plan.family.needs_variances], np.empty(0), NOTHING)
        summaries, work = np.empty((0, summary_width(plan.d, k))), scratch(task_work_size(plan.d, k))
        predict_scores(plan.features(rows), unseen, summaries, prior, open_fences(np.zeros(plan.d)), out, work)
        base[h] += trial.other_terms(shard, h)
    base += forest.score(grower.inputs.of(rows, 0.0)).T / trial.scaling.unit
    return _grown(trial, rows, grower, grower.codes, base, blurs)


def for_new_levels(trial: Trial, shard: Shard, grower: Grower, forest: Forest) -> list[NewLevels]:
    """The same for each grouping where trees help."""
    plan, rows, unit, found = trial.draft.plan, shard.data.rows, trial.scaling.unit, []
    for g in range(plan.groupings):
        levels: Any = trial.draft.terms["levels"]
        slots = rows[:, plan.at["levels"] + g].astype(np.int64)
        base = trial.scores_of(shard, forest.score(grower.inputs.of(rows, grower.codes)).T / unit)
        base -= [levels.contributions(g, h, rows, slots)[0] / unit for h in range(len(base))]
        unseen = np.array([levels.contributions(g, h, rows, np.full(len(rows), -1))[1] for h in range(len(base))])
        blurs = np.repeat([states[:, BLUR] for states in trial.shard.states.values()], np.diff(shard.data.starts), 1)
        if own := _grown(trial, rows, grower, slots, base, blurs + unseen / unit**2):
            found.append(NewLevels(g, len(levels.stores[g]), own))
    return found
