"""What a stream can work out once for a model and its settings: the checked options, and the short way for one row."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from .._input.checks import NO_INTEGERS, NO_NUMBERS
from .._input.design import Design
from .._input.ids import Groups
from .._input.one_row import ONE_ROW, RowReader
from .._mixed.families import LogLink
from .._mixed.model import MixedModel
from .._mixed.options import Options
from .._mixed.predict.one_row import predictor_of
from .._mixed.stream.track_record import widening
from ._background import PACES

_NUMBERS = frozenset({float, int, bool})


def _plain(y: Any) -> Any:
    return y.item() if isinstance(y, np.number | np.bool_) and not isinstance(y, np.timedelta64) else y


class _Readers:
    """One for each type of row, with its task's column or without."""

    def __init__(self, model: MixedModel) -> None:
        self.schema, self.X = model.schema, np.zeros((1, model.schema.features))
        self.known: dict[tuple[type, bool], RowReader | None] = {}

    def find(self, row: Any, has_id: bool) -> RowReader | None:
        """None where the long way must read it."""
        kind, schema = type(row), self.schema
        if (kind, has_id) not in self.known:
            is_readable = kind in (list, tuple, np.ndarray) or (kind is dict and schema.names is not None)
            suits = RowReader.suits(schema) and is_readable and (schema.task is not None or not has_id)
            self.known[kind, has_id] = RowReader(schema, row, has_id, self.X) if suits else None
        return self.known[kind, has_id]


def near_misses(model: MixedModel, groupings: list[Groups]) -> Iterator[str]:
    """A warning for each grouping whose new levels look like known ones in another type or spelling."""
    for c, groups, store in zip(model.schema.groups, groupings, model.level_stores):
        index, known = store.index, store.index.slots
        unknown = [level for level, key in zip(groups.ids, groups.keys) if key not in known and key is not None]
        if unknown and index.near_misses(unknown):
            yield f"X, column {model.schema.name(c)!r}: {index.describe_unknown(unknown)}: using an effect of zero"


class Events:
    """Each method returns None for a row that must go the long way, which also raises and warns."""

    def __init__(self, model: MixedModel, options: Options, unknown_task: str) -> None:
        self.model, self.options, self.may_learn = model, options, False
        self.paced = {pace: pace.applied(options) for pace in PACES}
        self.step: Any = None  # once it may learn, as `learn.bare_step` has it
        self.lifts_unseen = unknown_task == "average" and isinstance(model.family, LogLink)
        self.is_quiet = unknown_task in ("population", "average")
        self.accepts_unseen = self.is_quiet and not self.lifts_unseen
        # Readers and the writer hold different locks, so each has its own buffers.
        self.readers, self.writer = _Readers(model), _Readers(model)
        self.predictor: Any = None
        self.sampler: Any = None
        self.levels = model.level_stores[: None if self.lifts_unseen else len(model.schema.groups)]
        self.store, self.slots, self.family, schema = model.store, model.store.index.slots, model.family, model.schema
        self.takes_one = model.family.takes_one if model.family.takes_exposure else None
        self.labels = labels = [] if model.classes is None else model.classes.tolist()
        self.codes = {(type(label), label): float(code) for code, label in enumerate(labels)}
        self.kinds = _NUMBERS | {str} if labels else _NUMBERS
        self.task, y, exposures = [None], np.zeros(1), np.zeros(1)
        self.y: Any = y.data  # a memoryview takes a number in a third of the time
        self.exposure: Any = exposures.data
        self.latest: RowReader | None = None
        groups = Groups(self.task, self.task, ONE_ROW, NO_INTEGERS)
        self.one_row = Design(
            self.writer.X, y, NO_NUMBERS, groups, (), NO_NUMBERS if schema.exposure is None else exposures
        )

    def _needs_a_word(self, reader: RowReader) -> bool:
        """Whether a new level calls for a warning or a lift."""
        for groups, store in zip(reader.groupings, self.levels):
            if groups.keys[0] not in store.index.slots and (self.lifts_unseen or store.index.near_misses(groups.keys)):
                return True
        return False

    def drawn(self, row: Any, task: Any, rng: np.random.Generator) -> Any:
        reader = self.readers.known.get((type(row), task is None)) or self.readers.find(row, task is None)
        if reader is None or (task := reader.read(row, task)) is None:
            return None
        slot = self.slots.get(task, -1)
        if (slot < 0 and not self.is_quiet) or (reader.groupings and self._needs_a_word(reader)):
            return None
        if (sampler := self.sampler) is None:
            sampler = self.sampler = predictor_of(self.model, draws=True)
        if (scores := sampler.posterior(reader, slot)) is None:
            return None
        if len(scores) > 1:
            drawn = [np.array([mean + variance**0.5 * rng.standard_normal()]) for mean, variance, _, _ in scores]
            return self.family.means_at(drawn, 1.0)[0].tolist()
        ((mean, variance, freedom, is_unseen),), factor = scores, float(widening(self.model, slot))
        return self.family.draw_mean(rng, (mean, factor * variance, freedom, is_unseen), reader.exposure)

    def expected(self, row: Any, task: Any) -> Any:
        reader = self.readers.known.get((type(row), task is None)) or self.readers.find(row, task is None)
        if reader is None or (task := reader.read(row, task)) is None:
            return None
        if (slot := self.slots.get(task, -1)) < 0 and not self.accepts_unseen:
            return None
        if reader.groupings and self._needs_a_word(reader):
            return None
        if (predictor := self.predictor) is None:
            predictor = self.predictor = predictor_of(self.model)
        return predictor.expected(reader, slot)

    def design(self, row: Any, y: Any, task: Any) -> Design | None:
        """It holds until the next call."""
        reader = self.writer.known.get((type(row), task is None)) or self.writer.find(row, task is None)
        if reader is None or (task := reader.read(row, task)) is None:
            return None
        if type(y) not in _NUMBERS and type(y := _plain(y)) not in self.kinds:
            return None
        if (y := self.codes.get((type(y), y)) if self.codes else y) is None or not -1e300 < y < 1e300:
            return None
        if self.takes_one is not None:
            if not self.takes_one(y, reader.exposure):
                return None
            self.exposure[0] = reader.exposure
        self.y[0], self.task[0] = y, task
        if reader is not self.latest:
            self.one_row, self.latest = self.one_row._replace(groupings=reader.groupings), reader
        return self.one_row
