"""What `predict` expects of one row, with as little Python as can be."""

from typing import Any, NamedTuple

import numpy as np

from ..._input.checks import NO_INTEGERS
from ..._input.one_row import ONE_ROW, RowReader
from ..._jit.kernel import unchecked
from ..._jit.shelf import SHELF
from ..layout import NOTHING, Prior
from ..model import MixedModel
from ..monotone.kernels import Bound
from ..tasks.kernels.read import RowGroups, RowScores
from ..terms.levels.table_kernels import add_levels
from ..terms.term import Part
from . import kernels, time_kernels
from .kernels import KEPT, SLOT, STAMP
from .rows import pooled_freedom

_KEPT_NUMBERS = 1 << 15  # of tasks' θ, between changes of the model

Score = tuple[float, float, float, bool]  # as `Family.draw_mean` takes it


class _Head(NamedTuple):
    """One linear model."""

    h: int
    summaries: str  # the name of its table
    prior: Prior
    out: RowScores
    shelf: np.ndarray


class SinglePredictor:
    """Its buffers make it no more thread-safe than its model."""

    def __init__(self, model: MixedModel, draws: bool) -> None:
        """One that `draws` may keep what its `posterior` needs."""
        self.store, self.plan, self.fences, self.work = model.store, model.plan, model.fences, model.work
        self.origin, self.unit = model.scaling.origin, model.scaling.unit
        self.family: Any = model.family
        self.freedom = pooled_freedom(model)
        self.terms, self.slots = list(model.terms.values()), np.zeros(1, np.int64)
        self.groups, self.heads = RowGroups(self.slots, ONE_ROW, NO_INTEGERS), []
        scores = np.zeros((len(model.effects), 2))
        for h, (effects, own) in enumerate(zip(model.effects, scores)):
            out, shelf = RowScores(own[:1], own[1:], np.zeros(int(model.needs_follows)), NOTHING), np.empty(SHELF)
            unchecked(kernels.shelve_scoring)(
                shelf, (self.groups, effects.prior, self.fences, out, effects.memo, self.work)
            )
            self.heads.append(_Head(h, effects.name, effects.prior, out, shelf))
        # A memoryview gives or takes a number in a third of the time.
        self.slot: Any = self.slots.data
        self.scores: list[Any] = [own.data for own in scores]  # each linear model's mean and variance

    def _score(self, X: np.ndarray, parts: list[Part], head: _Head) -> bool:
        return unchecked(kernels.score_row)(X, self.store.tables[head.summaries].array, head.shelf)

    def _score_all(self, row: RowReader, slot: int) -> list[Part] | None:
        """None if the row leaves the fences, or needs the smoother."""
        return self._score_at(row, self.plan.features(row.X), slot)

    def _score_at(self, row: RowReader, X: np.ndarray, slot: int) -> list[Part] | None:
        self.slot[0] = slot
        parts = [term.read(row.X, row.groupings, self.slots, self.store) for term in self.terms]
        for head in self.heads:
            if not self._score(X, parts, head):
                return None
            for part in parts:
                part.add_to(head.out, (X, head.prior), head.h)
        return parts

    def _has_unseen(self, parts: list[Part]) -> bool:
        return any(part.unseen for part in parts)

    def posterior(self, row: RowReader, slot: int) -> list[Score] | None:
        """Of each linear model's score."""
        if (parts := self._score_all(row, slot)) is None:
            return None
        is_unseen, origin, unit = slot < 0 or self._has_unseen(parts), self.origin, self.unit
        return [
            (origin + unit * mean, unit * unit * variance, self.freedom, is_unseen) for mean, variance in self.scores
        ]

    def expected(self, row: RowReader, slot: int) -> Any:
        if self._score_all(row, slot) is None:
            return None
        if len(self.scores) == 1:
            own = self.scores[0]
            return self.family.expected_one(self.origin + self.unit * own[0], own[1], row.exposure)
        return self.family.chances_of_one([(own[0], own[1]) for own in self.scores])


class _DirectPredictor(SinglePredictor):
    """For no term but levels without slopes. It makes no `Part`."""

    def __init__(self, model: MixedModel) -> None:
        super().__init__(model, False)
        self.levels: Any = model.terms.get("levels")
        self.columns = np.zeros((1, self.plan.groupings))
        self.indexes = list(enumerate(own.index.slots for own in model.level_stores))
        self.cells: Any = self.columns[0].data
        self.score = unchecked(kernels.score_row)
        self.add_levels: Any = unchecked(add_levels) if self.levels else None

    def _has_unseen(self, parts: list[Part]) -> bool:
        return -1.0 in self.cells

    def _score_all(self, row: RowReader, slot: int) -> Any:
        tables, levels, self.slot[0] = self.store.tables, self.levels, slot
        for g, slots in self.indexes:
            self.cells[g] = slots.get(row.groupings[g].keys[0], -1)
        for h, summaries, _, out, shelf in self.heads:
            if not self.score(row.X, tables[summaries].array, shelf):
                return None
            if levels is not None:
                homes, precisions = tables["homes"].array, levels.flat_precisions[h]
                self.add_levels(levels.table, self.columns, self.slots, homes, h, precisions, self.unit, out)
        return ()


class _PlainPredictor(SinglePredictor):
    """For one linear model alone. Unless its mean needs a variance, it keeps tasks' θ until the model changes."""

    def __init__(self, model: MixedModel, draws: bool) -> None:
        super().__init__(model, draws)
        d, self.shelf, self.score = self.plan.d, self.heads[0].shelf, unchecked(kernels.score_kept)
        tasks = 2 ** (_KEPT_NUMBERS // (d + 2 + draws * d * d // 16) or 1).bit_length()
        tasks, (self.own,) = 0 if self.family.needs_variances else tasks, self.scores
        self.kept = np.zeros((tasks, KEPT + d + draws * d * (d + 1) // 2))

    def posterior(self, row: RowReader, slot: int) -> list[Score] | None:
        store = self.store
        score = self.score(row.X, slot, store.changes + 1, self.kept, store.tables["summaries0"].array, self.shelf)
        return [(score, self.own[1], self.freedom, slot < 0)] if score == score else None

    def expected(self, row: RowReader, slot: int) -> Any:
        store = self.store
        score = self.score(row.X, slot, store.changes + 1, self.kept, store.tables["summaries0"].array, self.shelf)
        return self.family.expected_one(score, self.own[1], row.exposure) if score == score else None


class _TimedPredictor(SinglePredictor):
    def __init__(self, model: MixedModel, draws: bool) -> None:
        super().__init__(model, draws)
        self.terms, self.no_levels = [term for term in self.terms if term is not model.paths], np.zeros((1, 0))
        self.is_alone = not self.terms and self.plan.curves is None and len(self.heads) == 1
        self.score_ahead, self.timed = unchecked(time_kernels.score_ahead), []
        for head, lines in zip(self.heads, model.paths.lines):
            self.timed.append((f"filters{head.h}", lines, shelves := np.array([head.shelf, head.shelf])))
            unchecked(time_kernels.shelve_lines)(shelves[1], model.paths.timelines(head.h, self.store))

    def _score(self, X: np.ndarray, parts: list[Part], head: _Head) -> bool:
        (filters, lines, shelves), own = self.timed[head.h], self.store.tables
        tables = (
            own[head.summaries].array,
            own[filters].array,
            lines.everyone.array,
            lines.levels.array,
            lines.log.array,
        )
        return self.score_ahead(X, parts[0].columns if self.plan.groupings else self.no_levels, tables, shelves)

    def _score_all(self, row: RowReader, slot: int) -> list[Part] | None:
        if not self.is_alone:
            return super()._score_all(row, slot)
        self.slot[0] = slot
        return [] if self._score(row.X, [], self.heads[0]) else None


class _BoundPredictor(SinglePredictor):
    """Under a constraint. It keeps tasks as they are bound until the model next changes."""

    def __init__(self, model: MixedModel, draws: bool) -> None:
        super().__init__(model, draws)
        assert model.constraint
        self.constraint, self.stamp, self.draws = model.constraint, -1, draws
        self.bound: dict[int, Bound] = {}

    def _score_all(self, row: RowReader, slot: int) -> list[Part] | None:
        self.slots[0], out = slot, self.heads[0].out
        anchored, within = self.constraint.anchored(row.X, self.slots)
        if not within or (self.draws and super()._score_all(row, slot) is None):
            return None
        variance = out.variances.item()
        if (parts := self._score_at(row, anchored := self.plan.features(anchored), slot)) is None:
            return None
        if self.stamp != self.store.changes or len(self.bound) * self.plan.d > _KEPT_NUMBERS:
            self.stamp, self.bound = self.store.changes, {}
        if slot not in self.bound:
            self.bound[slot] = self.constraint.bind(self.slots)
        self.constraint.add_to(out.means, (row.X, anchored), (self.slots, self.groups, self.bound[slot]), parts)
        if self.draws:
            out.variances[0] = variance
        return parts


class _BoundTimedPredictor(_BoundPredictor, _TimedPredictor):
    pass


class _BoundPlainPredictor(_PlainPredictor):
    def __init__(self, model: MixedModel, draws: bool) -> None:
        super().__init__(model, draws)
        assert model.constraint
        score, bind = self.score, model.constraint.bind

        def score_bound(X: np.ndarray, slot: int, stamp: int, kept: np.ndarray, *others: Any) -> float:
            own = kept[slot & (len(kept) - 1)]
            if own.item(SLOT) != slot or own.item(STAMP) != stamp:
                (theta,), own[STAMP] = bind(np.array([slot], np.int64)).thetas, 0
                score(X, slot, -1, kept, *others)  # under no stamp, lest an interrupt leave the free θ in use
                own[KEPT : KEPT + len(theta)], own[STAMP] = theta, stamp
            return score(X, slot, stamp, kept, *others)

        self.score = score_bound


def predictor_of(model: MixedModel, draws: bool = False) -> SinglePredictor:
    if model.paths:
        return (_BoundTimedPredictor if model.constraint else _TimedPredictor)(model, draws)
    if model.constraint:
        return (_BoundPredictor if model.terms or model.family.needs_variances else _BoundPlainPredictor)(model, draws)
    if not model.terms and len(model.effects) == 1:
        return _PlainPredictor(model, draws)
    is_direct = model.plan.curves is None and not model.schema.sloped
    return _DirectPredictor(model) if is_direct else SinglePredictor(model, draws)
