"""What `predict` expects of one row, with as little Python as can be."""

import math
from typing import Any

import numpy as np

from ..._input.checks import NO_INTEGERS
from ..._input.one_row import ONE_ROW, RowReader
from ..._jit.kernel import unchecked
from ..layout import NOTHING
from ..model import MixedModel
from ..monotone.kernels import Bound
from ..tasks.kernels.read import RowGroups, RowScores, predict_scores
from ..terms.levels.table_kernels import add_levels
from ..terms.paths.kernels.read import score_in_time
from ..terms.paths.kernels.state import STEP
from ..terms.term import Part
from . import kernels
from .rows import pooled_freedom

_KEPT_NUMBERS = 1 << 15  # of tasks' θ, between changes of the model
_NOT_KEPT = math.inf

Score = tuple[float, float, float, bool]  # as `Family.draw_mean` takes it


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
        for h, effects in enumerate(model.effects):
            out = RowScores(np.zeros(1), np.zeros(1), np.zeros(int(model.needs_follows)), NOTHING)
            self.heads.append((h, effects.name, effects.prior, out))

    def _score(self, X: np.ndarray, parts: list[Part], h: int, given: tuple[Any, ...], out: RowScores) -> bool:
        return unchecked(predict_scores)(X, *given, out, self.work)

    def _score_all(self, row: RowReader, slot: int) -> list[Part] | None:
        """None if the row leaves the fences, or needs the smoother."""
        return self._score_at(row, self.plan.features(row.X), slot)

    def _score_at(self, row: RowReader, X: np.ndarray, slot: int) -> list[Part] | None:
        store, self.slots[0] = self.store, slot
        parts = [term.read(row.X, row.groupings, self.slots, store) for term in self.terms]
        for h, summaries, prior, out in self.heads:
            if not self._score(X, parts, h, (self.groups, store.tables[summaries].array, prior, self.fences), out):
                return None
            for part in parts:
                part.add_to(out, (X, prior), h)
        return parts

    def _has_unseen(self, parts: list[Part]) -> bool:
        return any(part.unseen for part in parts)

    def posterior(self, row: RowReader, slot: int) -> list[Score] | None:
        """Of each linear model's score."""
        if (parts := self._score_all(row, slot)) is None:
            return None
        is_unseen, origin, unit = slot < 0 or self._has_unseen(parts), self.origin, self.unit
        return [
            (origin + unit * means.item(), unit * unit * variances.item(), self.freedom, is_unseen)
            for *_, (means, variances, _, _) in self.heads
        ]

    def expected(self, row: RowReader, slot: int) -> Any:
        if self._score_all(row, slot) is None:
            return None
        if len(self.heads) == 1:
            score = self.origin + self.unit * (out := self.heads[0][-1]).means.item()
            return self.family.expected_one(score, out.variances.item(), row.exposure)
        return self.family.chances_of_one([(out.means.item(), out.variances.item()) for *_, out in self.heads])


class _DirectPredictor(SinglePredictor):
    """For no term but levels without slopes. It makes no `Part`."""

    def __init__(self, model: MixedModel) -> None:
        super().__init__(model, False)
        self.levels: Any = model.terms.get("levels")
        self.columns, self.indexes = np.zeros((1, self.plan.groupings)), [own.index.slots for own in model.level_stores]
        self.slot: Any = self.slots.data
        self.cells: Any = self.columns[0].data
        self.score = unchecked(predict_scores)
        self.add_levels: Any = unchecked(add_levels) if self.levels else None

    def _has_unseen(self, parts: list[Part]) -> bool:
        return -1.0 in self.cells

    def _score_all(self, row: RowReader, slot: int) -> Any:
        tables, levels, self.slot[0] = self.store.tables, self.levels, slot
        for g, slots in enumerate(self.indexes):
            self.cells[g] = slots.get(row.groupings[g].keys[0], -1)
        for h, summaries, prior, out in self.heads:
            if not self.score(row.X, self.groups, tables[summaries].array, prior, self.fences, out, self.work):
                return None
            if levels:
                homes, precisions = tables["homes"].array, levels.flat_precisions[h]
                self.add_levels(levels.table, self.columns, self.slots, homes, h, precisions, self.unit, out)
        return ()


class _PlainPredictor(SinglePredictor):
    """For a score that is linear in the row. It keeps tasks' θ until the model next changes."""

    def __init__(self, model: MixedModel, draws: bool) -> None:
        super().__init__(model, draws)
        d, scaling, self.prior = self.plan.d, model.scaling, model.priors[0]
        tasks = 2 ** (_KEPT_NUMBERS // (d + 2 + draws * d * d // 16) or 1).bit_length()
        self.kept = np.zeros((kernels.KEPT_FROM + tasks, d + 2))
        self.doubts = np.zeros((tasks * draws, d * (d + 1) // 2))
        self.kept[: kernels.KEPT_FROM, :d] = scaling.centre, scaling.scale, self.fences.low, self.fences.high
        self.kept[0, d:] = self.origin, self.unit
        self.as_kept, self.keep = (
            unchecked(kernels.doubt_kept if draws else kernels.score_kept),
            unchecked(kernels.keep_task),
        )

    def posterior(self, row: RowReader, slot: int) -> list[Score] | None:
        stamp = self.store.changes + 1
        score, variance = self.as_kept(row.X, slot, stamp, self.kept, self.doubts)
        if score == _NOT_KEPT:
            self.keep(slot, stamp, self.kept, self.doubts, self.store.tables["summaries0"].array, self.prior, self.work)
            score, variance = self.as_kept(row.X, slot, stamp, self.kept, self.doubts)
        return [(score, variance, self.freedom, slot < 0)] if score == score else None

    def expected(self, row: RowReader, slot: int) -> Any:
        stamp = self.store.changes + 1
        if (score := self.as_kept(row.X, slot, stamp, self.kept)) == _NOT_KEPT:
            self.keep(slot, stamp, self.kept, self.doubts, self.store.tables["summaries0"].array, self.prior, self.work)
            score = self.as_kept(row.X, slot, stamp, self.kept)
        return self.family.expected_one(score, 0.0, row.exposure) if score == score else None


class _TimedPredictor(SinglePredictor):
    def __init__(self, model: MixedModel, draws: bool) -> None:
        super().__init__(model, draws)
        self.paths, self.no_levels = model.paths, np.zeros((1, 0))
        self.terms = [term for term in self.terms if term is not model.paths]

    def _score(self, X: np.ndarray, parts: list[Part], h: int, given: tuple[Any, ...], out: RowScores) -> bool:
        lines, slot = self.paths.timelines(h, self.store), self.slots.item()
        if slot >= 0 and self.paths.clock.steps(X, self.plan.schema.shown).item() < lines.own.table.item(slot, STEP):
            return False
        rows = X, parts[0].columns if self.plan.groupings else self.no_levels, NOTHING
        return unchecked(score_in_time)(rows, *given, lines, out, NOTHING, self.work)


class _BoundPredictor(SinglePredictor):
    """Under a constraint. It keeps tasks as they are bound until the model next changes."""

    def __init__(self, model: MixedModel, draws: bool) -> None:
        super().__init__(model, draws)
        assert model.constraint
        self.constraint, self.stamp, self.draws = model.constraint, -1, draws
        self.bound: dict[int, Bound] = {}

    def _score_all(self, row: RowReader, slot: int) -> list[Part] | None:
        self.slots[0], out = slot, self.heads[0][-1]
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
        keep, bind = self.keep, model.constraint.bind

        def keep_bound(slot: int, stamp: int, kept: np.ndarray, *others: Any) -> None:
            (theta,) = bind(np.array([slot], np.int64)).thetas
            keep(slot, -1, kept, *others)  # under no stamp, lest an interrupt leave the free θ in use
            own = kept[kernels.KEPT_FROM + (slot & (len(kept) - kernels.KEPT_FROM - 1))]
            own[: len(theta)], own[-1] = theta, stamp

        self.keep = keep_bound


def predictor_of(model: MixedModel, draws: bool = False) -> SinglePredictor:
    if model.paths:
        return (_BoundTimedPredictor if model.constraint else _TimedPredictor)(model, draws)
    if not (model.terms or model.family.needs_variances):
        return (_BoundPlainPredictor if model.constraint else _PlainPredictor)(model, draws)
    if model.constraint:
        return _BoundPredictor(model, draws)
    is_direct = model.plan.curves is None and not model.schema.sloped
    return _DirectPredictor(model) if is_direct else SinglePredictor(model, draws)
