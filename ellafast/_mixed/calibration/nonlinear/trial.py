"""A mixed model of some rows that is calibrated as trees are added to it, with other rows held out beside it."""

import copy
from typing import Any, NamedTuple

import numpy as np

from ...._linalg.solvers import task_work_size
from ...._runtime.memory import scratch
from ...._store.records import WEIGHT
from ...families import Family, LogLink, Setting
from ...layout import BLUR, THETA, Prior, Scaling
from ...plan import DataPlan
from ...tasks.kernels.rows import set_scores
from ...tasks.prior import as_certain
from ...tasks.shards import LocalShards, Offsets, Shard, log_totals
from ...terms.curves.kernels import find_gains, follow_offsets
from ..parameters import parameter_fits
from ..passes import Passes
from ..rebuild import Draft, screen
from .rows import TaskRows

TINY = 1e-300  # keeps a divisor from zero
_PASSES = 9  # of a trial's calibration: enough to compare trials, and the model's own comes later
_FIRST_CALIBRATION = 10  # rounds. A pass costs several trees, and later trees change less, so the gaps then widen.
_NOISY = 6.0  # past this many times the typical noise, a task counts for less, lest the trees chase it alone
_LEAST_SHARE = 5e-4  # of the deviance's half: on many rows a smaller gain may be real, but is not worth the trees
_BULK = (0.8, 0.85, 0.9, 0.95)  # quantiles of the squared residuals, about where intervals end
_MOST_SURPRISE = 6.0  # half a count's deviance over the dispersion, at 3.5 standard deviations


class Outcomes(NamedTuple):
    """Some rows' y, and how to score them. Scores are standardised, as (linear models, rows)."""

    family: Family
    scaling: Scaling
    y: np.ndarray
    exposures: np.ndarray
    weights: np.ndarray

    @classmethod
    def of(cls, plan: DataPlan, prior: Prior, rows: np.ndarray) -> "Outcomes":
        exposures = rows[:, plan.exposure_at].copy() if plan.exposure_at >= 0 else np.ones(len(rows))
        return cls(
            plan.family.given(prior.parameters), prior.scaling, rows[:, -2].copy(), exposures, rows[:, -1].copy()
        )

    def given(self, prior: Prior) -> "Outcomes":
        return self._replace(family=self.family.given(prior.parameters))

    def derivatives(self, scores: np.ndarray, stretches: Any = 1.0) -> tuple[float, np.ndarray, np.ndarray]:
        """The summed loss in units of the noise, and its slope and curvature in each score once that is stretched."""
        scores = stretches * scores
        if self.family.couples_classes:
            logs, own = scores - log_totals(scores), (self.y.astype(np.intp), np.arange(len(self.y)))
            slopes = np.exp(logs)
            curvatures = self.weights * slopes * (1 - slopes)
            slopes[own] -= 1
            return -float(self.weights @ logs[own]), self.weights * slopes, curvatures
        origin, unit, noise_unit = self.scaling[3:]
        slopes, curvatures = origin + unit * scores, self.weights[None].copy()
        exposures = (stretches * np.ones_like(scores))[0] if self.family.of_classes else self.exposures
        loss = self.family.link(Setting(1.0, self.family.parameters), slopes[0], self.y, exposures, curvatures[0])
        return loss / noise_unit, slopes * (unit / noise_unit), curvatures * (unit * unit / noise_unit)

    def tempered_loss(self, scores: np.ndarray, noise: float, stretches: Any = 1.0) -> float:
        """To compare models by. One count's loss could outweigh all the others', so past a limit it grows slowly."""
        if not isinstance(self.family, LogLink):
            return self.derivatives(scores, stretches)[0]
        origin, unit, noise_unit = self.scaling[3:]
        limit = _MOST_SURPRISE * noise
        means = self.exposures * np.exp(np.clip(origin + unit * scores[0], -100, 100))
        losses = self.family.surprises(self.y, means) / noise_unit
        return float(self.weights @ (np.minimum(losses, limit) + limit * np.log(np.maximum(losses / limit, 1))))

    def least_gain(self, scores: np.ndarray, stretches: Any = 1.0) -> float:
        """A worthwhile gain in loss: what fitting two numbers to these rows would give, or a share of it."""
        _, slopes, curvatures = self.derivatives(scores, stretches)
        dispersion = (slopes**2 / self.weights).sum() / (curvatures.sum() + TINY)
        return float(dispersion * max(1.0, _LEAST_SHARE * self.weights.sum()))


class Trial:
    """An objective for trees: what the tasks leave unexplained. They follow each tree, and are calibrated now and then.

    `trees` and `scores` are standardised, as (linear models, rows); those of the held-out rows follow the others.
    """

    def __init__(
        self, draft: Draft, most: int, held: TaskRows | None = None, earlier: list[Prior] | None = None
    ) -> None:
        """`held` has the draft's tasks, in order. From `earlier` priors, one pass is enough."""
        plan, store, first = draft.plan, draft.data, screen(draft.plan, draft.data)[0]
        self.draft, self.scaling, self.due = draft, first[0].scaling, _FIRST_CALIBRATION
        self.shard = plan.shard(store, np.arange(len(store), dtype=np.int64))
        self.held = held.beside(plan, self.shard) if held else None
        self.own, shards = len(self.shard.data.rows), LocalShards([self.shard], 1)
        parts = [shard.data.rows for shard in (self.shard, self.held) if shard]
        self.outcomes = [Outcomes.of(plan, first[0], rows) for rows in parts]
        self.trees, self.work = np.zeros((len(first), sum(map(len, parts)))), scratch(task_work_size(plan.d, 0))
        found = (term.refit(shards, plan.at[name], store, first, True) for name, term in draft.terms.items())
        refits = [refit for refit in found if refit]
        self.attach(self.shard)
        warm = (earlier, _PASSES - 1) if earlier and not refits else None
        refits += parameter_fits(shards, plan.family, warm[0] if warm else first)
        self.passes = Passes(shards, plan.family, first, refits, most, warm)
        self.passes.run(_PASSES - self.passes.done)
        self._linearise()
        self.yardstick = self.passes.priors[0]  # trials that are compared must share its noise and its dispersions
        self.optimisms = {0: self._optimism()} if held else {}  # by round

    def attach(self, shard: Shard) -> None:
        for name, term in self.draft.terms.items():
            term.attach(LocalShards([shard], 1), self.draft.plan.at[name], self.draft.data, self.scaling)

    def fork(self) -> "Trial":
        """One to go on with, which leaves this one as it is. What is large, and nobody writes to, is shared."""
        shared = [self.draft.plan, self.draft.data.arena, self.work, *self.gains]
        shared += [part for outcomes in self.outcomes for part in outcomes]
        shared += [part for shard in (self.shard, self.held) if shard for part in (shard.data, *shard.data)]
        shared += [part for loss in self.losses for part in (loss.covariances, loss.slopes, loss.curvatures)]
        return copy.deepcopy(self, {id(part): part for part in shared})

    def other_terms(self, shard: Shard, h: int) -> np.ndarray | float:
        own = [offsets.scores for (name, head), offsets in shard.offsets.items() if head == h and name != "trees"]
        return sum(own) / self.scaling.unit

    def _linearise(self) -> None:
        """Fix each task's covariance, noise and blur, until the next time."""
        shard, priors, d = self.shard, self.passes.priors, self.draft.plan.d
        self.outcomes = [own.given(priors[0]) for own in self.outcomes]
        self.losses = [shard.linearise(h, as_certain(prior))[0] for h, prior in enumerate(priors)]
        self.gains = [np.empty((self.own * (2 * self.own < d * len(shard.slots)), d)) for _ in priors]
        for loss, gains in zip(self.losses, self.gains):
            if len(gains):
                find_gains(loss, self.scaling, gains, self.work)
        self.scores = self.scores_of(shard, self.trees[:, : self.own])
        noises, counts = shard.notes["noises"], np.diff(shard.data.starts)
        typical = np.exp(np.average(np.log(noises), weights=shard.data.records[:, WEIGHT]))
        self.trust = np.repeat(np.minimum(_NOISY * typical / noises, 1), counts)
        self.stretches = [shard.family.flattening(shard.states[h][:, BLUR]) for h in range(len(priors))]
        self.row_stretches = np.repeat(self.stretches, counts, axis=1)
        if self.held:
            self.attach(self.held)

    def _recalibrate(self) -> None:
        """One pass, with the trees so far as offsets."""
        for h, loss in enumerate(self.losses):
            states = self.shard.states[h].copy()
            states[:, THETA:] = loss.thetas
            self.shard.set_states(h, states, self.scaling)
            self.shard.set_offsets("trees", h, Offsets(self.trees[h, : self.own] * self.scaling.unit), self.scaling)
        self.passes.run()
        self._linearise()

    def step(self, trees: np.ndarray, rounds: int) -> tuple[np.ndarray, np.ndarray]:
        """The learned rows' slopes and curvatures, once their tasks have followed these scores of the forest."""
        for h, (loss, change) in enumerate(zip(self.losses, trees - self.trees[:, : self.own])):
            follow_offsets(loss, self.gains[h], self.scaling, change, self.scores[h], self.work)
        self.trees[:, : self.own] = trees
        if rounds >= self.due:
            if self.held:
                self.optimisms[rounds] = self._optimism()
            self._recalibrate()
            self.due += max(_FIRST_CALIBRATION, rounds // 2)
        _, slopes, curvatures = self.outcomes[0].derivatives(self.scores, self.row_stretches)
        return slopes * self.trust, curvatures * self.trust * self.row_stretches

    def scores_of(self, shard: Shard, trees: np.ndarray) -> np.ndarray:
        """Of rows of these tasks, which are attached and have these scores from the trees. Not yet stretched."""
        scores = np.empty(trees.shape)
        for h, loss in enumerate(self.losses):
            set_scores(shard.data.rows, shard.data.starts, self.scaling, loss.thetas, scores[h])
            scores[h] += trees[h] + self.other_terms(shard, h)
        return scores

    def held_scores(self) -> tuple[np.ndarray, np.ndarray]:
        """And their stretches."""
        assert self.held is not None
        stretches = np.repeat(self.stretches, np.diff(self.held.data.starts), axis=1)
        return self.scores_of(self.held, self.trees[:, self.own :]), stretches

    def held_loss(self, trees: np.ndarray | None = None) -> float:
        """Given the forest's scores of the held-out rows."""
        if trees is not None:
            self.trees[:, self.own :] = trees
        outcomes, (scores, stretches) = self.outcomes[1], self.held_scores()
        outcomes = outcomes if outcomes.family.of_classes else outcomes.given(self.yardstick)
        return outcomes.tempered_loss(scores, self.yardstick.typical_noise, stretches)

    def widening(self, rounds: int, grown: int) -> float:
        """How much too small the first `rounds` of those `grown` make the noise seem."""
        optimisms = self.optimisms | {grown: self._optimism()}
        # Trees may overfit the quiet tasks or the noisy ones. Intervals allow for whichever is worse.
        ratios = np.array(list(optimisms.values())) / optimisms[0]
        return max(1.0, *(float(np.interp(rounds, list(optimisms), own)) for own in ratios.T))

    def _optimism(self) -> np.ndarray:
        """The bulk of the held-out squared residuals over that of the learned ones: plain, and over their tasks' noise.

        For classes, both are the ratio of the log losses.
        """
        assert self.held is not None
        sizes, both = [], ((self.scores, self.row_stretches), self.held_scores())
        for outcomes, scores, shard in zip(self.outcomes, both, (self.shard, self.held)):
            loss, slopes, curvatures = outcomes.derivatives(*scores)
            squares = slopes[0] ** 2 / np.maximum(curvatures[0] * outcomes.weights, TINY)
            scaled = squares / np.repeat(self.shard.notes["noises"], np.diff(shard.data.starts))
            bulk = np.quantile([squares, scaled], _BULK, axis=1).mean(axis=0)
            sizes.append((np.full(2, loss / outcomes.weights.sum()) if outcomes.family.of_classes else bulk) + TINY)
        return sizes[1] / sizes[0]
