"""The short way for one row: what `predict_one` and `learn_one` can work out once for a model and its settings."""

from typing import Any

import numpy as np

from .._input.checks import NO_INTEGERS, NO_NUMBERS
from .._input.design import Design
from .._input.ids import Groups
from .._input.one_row import RowReader
from .._mixed import single
from .._mixed.model import MixedModel
from .._mixed.options import Options

_ONE_ROW = np.array([0, 1], np.int64)


def _readers(model: MixedModel) -> dict[tuple[type, bool], RowReader]:
    """By the type of a row, and whether `task` is left out."""
    schema = model.schema
    readers: dict[tuple[type, bool], RowReader] = {}
    if single.serves(model) and RowReader.suits(schema):
        for has_id in (False, True) if schema.task is not None else (False,):
            readers |= dict.fromkeys([(list, has_id), (tuple, has_id)], RowReader(schema, False, has_id))
            readers |= {} if schema.names is None else {(dict, has_id): RowReader(schema, True, has_id)}
    return readers


class Events:
    """Each method returns None for a row that must go the long way, which also raises and warns."""

    def __init__(self, model: MixedModel, options: Options, accepts_unseen: bool) -> None:
        self.model, self.options, self.accepts_unseen, self.may_learn = model, options, accepts_unseen, False
        # Readers and the writer hold different locks, so each has its own buffers.
        self.readers, self.writer = _readers(model), _readers(model)
        self.predictor = single.SinglePredictor(model) if self.readers else None
        self.slots, self.family, self.blurs = model.store.index.slots, model.family, model.family.traits.blurs
        self.labels = None if model.classes is None else model.classes.tolist()
        self.codes = {(type(label), label): float(code) for code, label in enumerate(self.labels or ())}

    def expected(self, row: Any, task: Any) -> Any:
        if type(row) is np.ndarray and row.ndim == 1 and row.dtype.kind == "f":
            row = row.tolist()
        reader, predictor = self.readers.get((type(row), task is None)), self.predictor
        if reader is None or predictor is None or (task := reader.read(row, task)) is None:
            return None
        slot = self.slots.get(task, -1)
        if not ((slot >= 0 or self.accepts_unseen) and predictor.score(reader.X, slot, self.blurs)):
            return None
        mean = predictor.origin + predictor.unit * predictor.means.item(0)
        return self.family.expected_one(mean, predictor.variances.item(0), reader.exposure)

    def design(self, row: Any, y: Any, task: Any) -> Design | None:
        if type(row) is np.ndarray and row.ndim == 1 and row.dtype.kind == "f":
            row = row.tolist()
        reader = self.writer.get((type(row), task is None))
        if reader is None or (task := reader.read(row, task)) is None:
            return None
        y = y.item() if isinstance(y, np.number | np.bool_) and not isinstance(y, np.timedelta64) else y
        if self.labels is not None:
            y = self.codes.get((type(y), y)) if type(y) in (bool, int, float, str) else None
        if type(y) not in (float, int, bool) or not abs(y) < 1e300:
            return None
        schema, targets, exposures = self.model.schema, np.array([y], float), NO_NUMBERS
        if self.family.takes_exposure:
            exposures = NO_NUMBERS if schema.exposure is None else np.array([reader.exposure])
            self.family.check_target(
                targets, exposures, None if schema.exposure is None else schema.name(schema.exposure)
            )
        return Design(reader.X, targets, NO_NUMBERS, Groups([task], [task], _ONE_ROW, NO_INTEGERS), (), exposures)
