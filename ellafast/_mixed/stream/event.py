"""An event as a call whose arrays stay where they are. Its design is the same each time, with new numbers in it."""

import itertools
from typing import Any

import numpy as np

from ..._input.design import Design
from ..._input.one_row import ONE_ROW
from ..model import MixedModel
from ..plan import DataPlan


class Event:
    def __init__(self, plan: DataPlan) -> None:
        self.design: Any = None  # the one that is on a shelf, if any
        self.keys: list[Any] = []  # its one task
        self.slots, self.places = np.zeros(1, np.int64), np.zeros(1, np.int64)
        self.stored = np.zeros((1, plan.row_width - 2))
        # A memoryview takes a number in a third of the time.
        self.slot: Any = self.slots.data
        self.place: Any = self.places.data
        self.cells: Any = self.stored[0].data
        self.features = self.stored[:, : plan.d - 1]
        self.copies: list[tuple[slice, Any]] = []  # what the stored row takes from the design, unless that is all
        self.lookups: list[tuple[int, list[Any], dict[Any, int]]] = []  # columns of levels, their keys, and slots

    def call_for(self, model: MixedModel, design: Design) -> Any:
        """The fields of `Call`. Set `design` once they are on the shelf."""
        self.design, (X, y, weights, groups, groupings, exposures), plan = None, design, model.plan
        self.keys = groups.keys
        self.copies = [(slice(0, X.size), X[0].data)] if self.stored.size > X.size else []
        self.copies += [(slice(plan.exposure_at, plan.exposure_at + 1), exposures.data)] * len(exposures)
        indexes = [store.index.slots for store in model.level_stores]
        self.lookups = list(zip(itertools.count(plan.at["levels"]), [own.keys for own in groupings], indexes))
        features, stored = (self.features, self.stored) if self.copies else (X, X)
        return (features, y, weights, groups.order), stored, exposures, ONE_ROW, self.slots, self.places, 1.0

    def fill(self, model: MixedModel) -> None:
        """The stored row, for a task that is open."""
        cells = self.cells
        for columns, source in self.copies:
            cells[columns] = source
        for at, keys, slots in self.lookups:
            if keys[0] not in slots:
                model.learners["levels"].admit(self.design, model.store)
            cells[at] = slots[keys[0]]
