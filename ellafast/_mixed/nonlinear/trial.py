"""A mixed model of some rows that is calibrated as trees are added to it, with other rows held out beside it."""

import copy
from typing import NamedTuple

import numpy as np

from ..._linalg.solvers import task_work_size
from ..._runtime.memory import scratch
from ..._store.records import WEIGHT
from ..calibrate import Passes
from ..families import Family
from ..kernels.curves import find_gains, follow_offsets
from ..kernels.layout import BLUR, THETA, Prior, Scaling
from ..kernels.rows import Linearised, add_scores
from ..prior import as_certain
from ..rebuild import Draft
from ..scaling import NOTHING
from ..shards import LocalShards, Offsets, Shard, flattenings, log_totals
from ..terms.term import learning

_NOISY = 6.0  # a task counts for less in the trees past this many times the typical noise


class Outcomes(NamedTuple):
    """Some rows' y, and how to score them. Scores are standardised, as (linear models, rows)."""

    family: Family
    scaling: Scaling
    y: np.ndarray
    exposures: np.ndarray
    weights: np.ndarray

    @classmethod
    def of(cls, family: Family, scaling: Scaling, rows: np.ndarray, exposure_at: int) -> "Outcomes":
        exposures = rows[:, exposure_at].copy() if exposure_at >= 0 else np.ones(len(rows))
        return cls(family, scaling, rows[:, -2].copy(), exposures, rows[:, -1].copy())

    def derivatives(self, scores: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        """The summed loss in units of the noise, and its slope and curvature in each score."""
        if self.family.couples_classes:
            logs, own = scores - log_totals(scores), (self.y.astype(np.intp), np.arange(len(self.y)))
            slopes = np.exp(logs)
            curvatures = self.weights * slopes * (1 - slopes)
            slopes[own] -= 1
            return -float(self.weights @ logs[own]), self.weights * slopes, curvatures
        origin, unit, noise_unit = self.scaling[3:]
        slopes, curvatures = origin + unit * scores, self.weights[None].copy()
        loss = self.family.link(1.0, slopes[0], self.y, self.exposures, curvatures[0])
        return loss / noise_unit, slopes * (unit / noise_unit), curvatures * (unit * unit / noise_unit)


class Trial:
    """`trees` and `scores` are standardised, as (linear models, rows); those of the held-out rows follow the others."""

    def __init__(
        self, draft: Draft, held: Shard | None, first: list[Prior], most: int, passes: int, earlier: list[Prior] | None
    ) -> None:
        """`held` has the draft's tasks, in order. From `earlier` priors, one pass is enough."""
        self.draft, self.held, self.scaling = draft, held, first[0].scaling
        plan, store = draft.plan, draft.data
        self.shard = plan.shard(store, np.arange(len(store), dtype=np.int64))
        self.own, shards = len(self.shard.data.rows), LocalShards([self.shard], 1)
        parts = [self.shard.data.rows] + ([] if held is None else [held.data.rows])
        self.outcomes = [Outcomes.of(plan.family, self.scaling, rows, plan.exposure_at) for rows in parts]
        self.trees, self.work = np.zeros((len(first), sum(map(len, parts)))), scratch(task_work_size(plan.d, 0))
        refits = [term.refit(shards, plan.at[name], store, first, True) for name, term in learning(draft.terms).items()]
        self.attach(self.shard)
        self.passes = Passes(
            shards, plan.family, first, refits, most, (earlier, passes - 1) if earlier and not refits else None
        )
        self.passes.run(passes - self.passes.done)
        self._linearise()

    def attach(self, shard: Shard) -> None:
        for name, term in self.draft.terms.items():
            term.attach(LocalShards([shard], 1), self.draft.plan.at[name], self.draft.data, self.scaling)

    def fork(self) -> "Trial":
        """One to go on with, which leaves this one as it is. What nobody writes to is shared."""
        shared = [
            self.draft.plan,
            self.work,
            self.outcomes,
            self.shard.data,
            self.shard.data.rows,
            self.shard.data.starts,
        ]
        shared += [
            part for loss in self.losses for part in (loss.covariances, loss.slopes, loss.curvatures)
        ] + self.gains
        shared += [] if self.held is None else [self.held.data]
        return copy.deepcopy(self, {id(part): part for part in [*shared, self.draft.data.arena]})

    def other_terms(self, shard: Shard, h: int) -> np.ndarray | float:
        own = [offsets.scores for (name, head), offsets in shard.offsets.items() if head == h and name != "trees"]
        return sum(own) / self.scaling.unit

    def _linearise(self) -> None:
        """Fix each task's covariance, noise and blur, until the next time."""
        shard, priors = self.shard, [as_certain(prior) for prior in self.passes.priors]
        self.losses: list[Linearised] = []
        self.gains, d = [NOTHING] * len(priors), self.draft.plan.d
        self.scores, self.trust, self.stretches = self.trees[:, : self.own].copy(), [], []
        if self.held is not None:
            self.attach(self.held)
        for h, prior in enumerate(priors):
            self.losses.append(shard.linearise(h, prior)[0])
            if 2 * self.own < d * len(shard.slots):
                self.gains[h] = np.empty((self.own, d))
                find_gains(self.losses[h], self.scaling, self.gains[h], self.work)
            self.scores[h] += self.other_terms(shard, h)
            add_scores(
                shard.data.rows, shard.data.starts, self.scaling, self.losses[h].thetas, self.scores[h], self.work
            )
            noises = shard.notes["noises"]
            typical = np.exp(np.average(np.log(noises), weights=shard.data.records[:, WEIGHT]))
            self.trust.append(np.repeat(np.minimum(_NOISY * typical / noises, 1), np.diff(shard.data.starts)))
            self.stretches.append(flattenings(shard.states[h][:, BLUR]))
        self.row_stretches = np.repeat(self.stretches, np.diff(shard.data.starts), axis=1)

    def recalibrate(self) -> None:
        """One pass, with the trees so far as offsets."""
        for h, loss in enumerate(self.losses):
            states = self.shard.states[h].copy()
            states[:, THETA:] = loss.thetas
            self.shard.set_states(h, states, self.scaling)
            self.shard.set_offsets("trees", h, Offsets(self.trees[h, : self.own] * self.scaling.unit), self.scaling)
        self.passes.run()
        self._linearise()

    def derivatives(self) -> tuple[np.ndarray, np.ndarray]:
        """Of the loss of the rows that are learned, with a noisier task counting for less."""
        _, slopes, curvatures = self.outcomes[0].derivatives(self.row_stretches * self.scores)
        return slopes * self.trust, curvatures * self.trust * self.row_stretches

    def set_trees(self, own: np.ndarray) -> None:
        """The forest now gives the learned rows these scores. Their tasks follow."""
        for h, loss in enumerate(self.losses):
            follow_offsets(
                loss, self.gains[h], self.scaling, own[h] - self.trees[h, : self.own], self.scores[h], self.work
            )
        self.trees[:, : self.own] = own

    def held_scores(self) -> np.ndarray:
        assert self.held is not None
        data, scores = self.held.data, self.trees[:, self.own :].copy()
        for h, loss in enumerate(self.losses):
            scores[h] += self.other_terms(self.held, h)
            add_scores(data.rows, data.starts, self.scaling, loss.thetas, scores[h], self.work)
        return scores * np.repeat(self.stretches, np.diff(data.starts), axis=1)

    def held_loss(self, trees: np.ndarray | None = None) -> float:
        """Given the forest's scores of the held-out rows."""
        if trees is not None:
            self.trees[:, self.own :] = trees
        return self.outcomes[1].derivatives(self.held_scores())[0]

    def optimism(self) -> np.ndarray:
        """The bulk of the held-out squared residuals over that of the learned ones: plain, and over their tasks' noise.

        For classes, both are the ratio of the log losses.
        """
        assert self.held is not None
        sizes, both = [], (self.row_stretches * self.scores, self.held_scores())
        for outcomes, scores, shard in zip(self.outcomes, both, (self.shard, self.held)):
            loss, slopes, curvatures = outcomes.derivatives(scores)
            squares = slopes[0] ** 2 / np.maximum(curvatures[0] * outcomes.weights, 1e-300)
            scaled = squares / np.repeat(self.shard.notes["noises"], np.diff(shard.data.starts))
            bulk = np.quantile([squares, scaled], np.linspace(0.8, 0.95, 4), axis=1).mean(axis=0)
            sizes.append((np.full(2, loss / outcomes.weights.sum()) if outcomes.family.of_classes else bulk) + 1e-300)
        return sizes[1] / sizes[0]
