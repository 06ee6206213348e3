"""Scoring settings on held-out rows, with the single-task fits shared between them."""

import dataclasses
import itertools
from typing import NamedTuple

import numpy as np

from ..._ella.basis import Basis
from ..._ella.kernels.state import PENDING
from ..._ella.kernels.step import learning_stage
from ..._ella.settings import Settings
from ..._ella.summarizer import Summarizer
from ..._input.checks import NO_INTEGERS, NO_NUMBERS, read_numbers
from ..._input.design import Design, raise_for
from ..._input.ids import Groups
from ..._input.schema import Schema
from ..._linalg.scores import pad_basis, score_codes
from ..._linalg.solvers import fastest_solver
from ..._runtime.limits import check_memory
from ..._runtime.threads import run_all
from ..._store.records import record_width
from .auc import mean_auc


class Split(NamedTuple):
    train: Design
    held: np.ndarray  # the other rows
    seed: int  # of its orders


def first_tasks(rows: Design, count: int | None) -> Design:
    """Only these tasks' rows, task after task, with a weight each."""
    groups = rows.groups
    starts = groups.starts[: count and count + 1]
    kept = groups.order[: starts[-1]] if len(groups.order) else slice(starts[-1])
    weights = rows.weights[kept] if len(rows.weights) else np.ones(starts[-1])
    # Neither fits nor scores depend on the scale of the weights, and products of two must not overflow.
    weights = np.maximum(weights / weights.max(), 1e-150)
    return Design(
        rows.X[kept], rows.y[kept], weights, Groups(groups.ids[:count], groups.keys[:count], starts, NO_INTEGERS)
    )


class Validation:
    """Threads share out the splits."""

    def __init__(
        self, rows: Design, schema: Schema, settings: Settings, n_splits: int, seed: int, threads: int
    ) -> None:
        self.rows, self.schema, self.settings, self.count = rows, schema, settings, len(rows.groups.ids)
        self.of_classes = settings.learner == "logistic"
        self.threads = threads if isinstance(settings.learner, str) else 1  # an own learner may not be safe on them
        self.slots = rows.groups.spread(np.arange(self.count, dtype=np.int64))
        strata, rng = 2 * self.slots + (rows.y.astype(np.int64) if self.of_classes else 0), np.random.default_rng(seed)
        self.splits = [self._halve(strata, rng) for _ in range(n_splits)]
        self._records: dict[float | None, list[np.ndarray]] = {}
        can_hold = np.bincount(strata, minlength=2 * self.count).reshape(-1, 2) > 1
        if self.of_classes and not can_hold.all(axis=1).any():
            raise ValueError("no task has two rows of each class of y, so there is no AUC to tune by")
        if not can_hold.any():
            raise ValueError("no task has two rows, so none can be held out to tune by")

    def _halve(self, strata: np.ndarray, rng: np.random.Generator) -> Split:
        """Hold out a random half of each task, or of each class in it. An odd row is learned from."""
        shuffled, sizes = rng.permutation(len(strata)).astype(np.int64), np.bincount(strata)
        shuffled = shuffled[np.argsort(strata[shuffled], kind="stable")]
        is_held = (np.arange(len(strata)) - np.repeat(np.cumsum(sizes) - sizes, sizes)) % 2 == 1
        learned = np.sort(shuffled[~is_held])
        starts = np.searchsorted(self.slots[learned], np.arange(self.count + 1)).astype(np.int64)
        train = self.rows._replace(groups=self.rows.groups._replace(starts=starts, order=learned))
        return Split(train, np.sort(shuffled[is_held]), int(rng.integers(2**32)))

    def _summaries(self, ridge: float) -> list[np.ndarray]:
        """Each split's records. A linear task's moments serve every ridge, and an own learner is told of none."""
        settings, key = dataclasses.replace(self.settings, k=1, ridge=ridge), ridge if self.of_classes else None

        def summarize(split: Split, _: np.ndarray) -> np.ndarray:
            return Summarizer(settings, self.schema).summarize(split.train).table("records").copy()

        if key not in self._records:
            size = len(self.splits) * self.count * record_width(self.schema.features)
            check_memory((len(self._records) + 1) * size, "tune's single-task fits", "lower max_tasks or n_splits")
            self._records[key] = run_all(summarize, self.splits, self.threads, NO_NUMBERS)
        if ridge == 0 and settings.learner == "linear":
            for records in self._records[key]:
                Summarizer(settings, self.schema).check_unique(records, self.rows.groups.ids)
        return self._records[key]

    def scores(self, settings: Settings, orders: range) -> np.ndarray:
        """As (splits, orders); higher is better. An order's number fixes it, so all settings meet the same ones."""
        features, k, count = self.schema.features, settings.k, self.count
        d, places = features + settings.fit_intercept, np.arange(count, dtype=np.int64)
        # The solvers all give the same basis, so the quickest stands in.
        basis = Basis(d, k, fastest_solver(d, k), settings.for_kernels(features))
        learn = learning_stage(basis.learn)

        def run(job: tuple[tuple[Split, np.ndarray], int], work: np.ndarray) -> float:
            (split, staged), order = job
            sequence = np.random.default_rng([split.seed, order]).permutation(count)
            shared, codes, records = np.zeros(basis.size), np.zeros((count, k)), np.zeros_like(staged)
            numbers = settings.for_kernels(features, split.seed + order)
            code, t = learn(staged[sequence], places, shared, numbers, records, codes, NO_INTEGERS, work)
            if code:
                raise_for(code, self.rows.groups.ids[sequence[t]], {})
            L, scores = (
                basis.solve(shared, work) if shared[PENDING] else basis.view(shared).L,
                np.empty(len(self.slots)),
            )
            # Scoring all rows is cheaper than gathering half of them.
            score_codes(codes[np.argsort(sequence)], pad_basis(L, features), self.rows.X, self.slots, scores)
            return self._score(scores[split.held], split.held)

        jobs = itertools.product(zip(self.splits, self._summaries(settings.ridge)), orders)
        found = np.array(run_all(run, jobs, self.threads, basis.work))
        if not np.isfinite(found).all():
            raise ValueError("the errors on held-out rows are not finite: rescale X and y")
        return found.reshape(-1, len(orders))

    def _score(self, scores: np.ndarray, held: np.ndarray) -> float:
        y, weights, learner = self.rows.y[held], self.rows.weights[held], self.settings.learner
        if self.of_classes:
            return mean_auc(scores, y, weights, self.slots[held], self.count)
        predicted = scores if isinstance(learner, str) else read_numbers(learner.predict(scores), "predict", len(y))
        with np.errstate(over="ignore", invalid="ignore"):
            return -float(np.sqrt((weights * (y - predicted) ** 2).sum() / weights.sum()))
