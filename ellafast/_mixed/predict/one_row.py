"""What `predict` expects of one row, with as little Python as can be."""

import math
from typing import Any

import numpy as np

from ..._input.checks import NO_INTEGERS
from ..._input.one_row import ONE_ROW, RowReader
from ..._jit.kernel import unchecked
from ..families import Posteriors
from ..layout import NOTHING
from ..model import MixedModel
from ..tasks.kernels.read import RowGroups, RowScores, predict_scores
from ..terms.paths.kernels.read import score_in_time
from ..terms.paths.kernels.state import STEP
from ..terms.term import Part
from . import kernels

_KEPT_NUMBERS = 1 << 15  # of tasks' θ, between changes of the model
_NOT_KEPT = math.inf


class SinglePredictor:
    """Its buffers make it no more thread-safe than its model."""

    def __init__(self, model: MixedModel) -> None:
        self.store, self.plan, self.fences, self.work = model.store, model.plan, model.fences, model.work
        self.origin, self.unit, self.family = model.scaling.origin, model.scaling.unit, model.family
        self.terms, self.slots = list(model.terms.values()), np.zeros(1, np.int64)
        self.groups, self.heads = RowGroups(self.slots, ONE_ROW, NO_INTEGERS), []
        for h, effects in enumerate(model.effects):
            out = RowScores(np.zeros(1), np.zeros(1), np.zeros(1 if model.needs_follows else 0), NOTHING)
            self.heads.append((h, effects.name, effects.prior, out))

    def _score(self, X: np.ndarray, parts: list[Part], h: int, given: tuple[Any, ...], out: RowScores) -> bool:
        return unchecked(predict_scores)(X, *given, out, self.work)

    def expected(self, row: RowReader, slot: int) -> Any:
        """None if the row leaves the fences, or needs the smoother."""
        store, X, self.slots[0] = self.store, self.plan.features(row.X), slot
        parts = [term.read(row.X, row.groupings, self.slots, store) for term in self.terms]
        for h, summaries, prior, out in self.heads:
            if not self._score(X, parts, h, (self.groups, store.tables[summaries].array, prior, self.fences), out):
                return None
            for part in parts:
                part.add_to(out, (X, prior), h)
        if len(self.heads) == 1:
            score = self.origin + self.unit * out.means.item()
            return self.family.expected_one(score, out.variances.item(), row.exposure)
        return self.family.expected([Posteriors(out.means, out.variances) for *_, out in self.heads])[0].tolist()


class _PlainPredictor(SinglePredictor):
    """For a score that is linear in the row. It keeps tasks' θ until the model next changes."""

    def __init__(self, model: MixedModel) -> None:
        super().__init__(model)
        d, scaling, self.prior = self.plan.d, model.scaling, model.priors[0]
        self.kept = np.zeros((kernels.KEPT_FROM + 2 ** (_KEPT_NUMBERS // (d + 2) or 1).bit_length(), d + 2))
        self.kept[: kernels.KEPT_FROM, :d] = scaling.centre, scaling.scale, self.fences.low, self.fences.high
        self.kept[0, d:] = self.origin, self.unit
        self.as_kept, self.anew = unchecked(kernels.score_kept), unchecked(kernels.score_anew)

    def expected(self, row: RowReader, slot: int) -> Any:
        stamp = self.store.changes + 1
        if (score := self.as_kept(row.X, slot, stamp, self.kept)) == _NOT_KEPT:
            summaries = self.store.tables["summaries0"].array
            score = self.anew(row.X, slot, stamp, self.kept, summaries, self.prior, self.work)
        return self.family.expected_one(score, 0.0, row.exposure) if score == score else None


class _TimedPredictor(SinglePredictor):
    def __init__(self, model: MixedModel) -> None:
        super().__init__(model)
        self.paths, self.no_levels = model.paths, np.zeros((1, 0))
        self.terms = [term for term in self.terms if term is not model.paths]

    def _score(self, X: np.ndarray, parts: list[Part], h: int, given: tuple[Any, ...], out: RowScores) -> bool:
        lines, slot = self.paths.timelines(h, self.store), self.slots.item()
        if slot >= 0 and self.paths.clock.steps(X, self.plan.schema.shown).item() < lines.own.table.item(slot, STEP):
            return False
        rows = X, parts[0].columns if self.plan.groupings else self.no_levels, NOTHING
        return unchecked(score_in_time)(rows, *given, lines, out, NOTHING, self.work)


def predictor_of(model: MixedModel) -> SinglePredictor:
    if model.paths:
        return _TimedPredictor(model)
    return (SinglePredictor if model.terms or model.family.needs_variances else _PlainPredictor)(model)
