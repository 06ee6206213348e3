"""A graph's inputs: one for each column, read and checked as `_input/table.py` does."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .._input.checks import LARGEST, LEARN_GAPS
from .._input.columns import HOLDINGS
from .._mixed.model import MixedModel
from .._store.index import TaskIndex, _Shadowed
from .graph import Graph, Value
from .keys import DTYPES, NAT, look_up, typed
from .names import input_names
from .times import are_dates, as_days


class Ids(NamedTuple):
    slots: Value  # -1 for one never seen
    gaps: Value | None  # None where there can be none


class Measured(NamedTuple):
    values: Value  # with gaps filled, and times in days
    gaps: Value | None  # None unless a feature marks them


def _takes_task(model: MixedModel) -> bool:
    """Beside the columns. A model that was given no ids has the one task 0."""
    return model.schema.task is None and model.store.index.ids != [0]


def _reachable(index: TaskIndex) -> dict[Any, int]:
    return {key: slot for key, slot in index.slots.items() if type(key) is not _Shadowed}


class Columns:
    """Each value has one entry a row. Dicts go by the columns' positions."""

    def __init__(self, model: MixedModel, outputs: Sequence[str], refuses_unknown: bool) -> None:
        schema, plan = model.schema, model.schema.encoding
        columns = schema.names or [f"x{c}" for c in range(schema.count)]
        self._model, self._notes = model, list[dict[str, Any]]()
        self._names = input_names([*columns, *["task"] * _takes_task(model)], outputs)
        self._places = [*plan.places, "task"]
        self.graph = Graph(self._names)
        self.measures: dict[int, Measured] = {}
        self.categories: dict[int, Value] = {}
        self.exposures: Value | None = None
        stores, groupings, tasks = dict(zip(plan.groupings, model.level_stores)), {}, None
        for c in range(len(self._names)):
            if c in (schema.task, schema.count):
                tasks = self._ids(c, _reachable(model.store.index), False).slots
                if refuses_unknown:
                    self.graph.require(tasks >= 0, f"{self._places[c]}: unknown task")
            elif c in stores:
                groupings[c] = self._ids(c, _reachable(stores[c].index), schema.learns_missing)
            elif c in plan.categories:
                places = {level: at for at, level in enumerate(schema.levels[c])}
                self.categories[c] = self._ids(c, places, schema.learns_missing).slots
            elif c in plan.measures:
                self.measures[c] = self._measure(c)
            elif c == schema.exposure:
                self.exposures = given = self._input(c, "numbers")
                fault = f"{self._places[c]}: exposure_column needs finite numbers of at least 0"
                self.graph.require((given >= 0.0) & (given < LARGEST), fault)
            else:  # it has had only gaps, so its values count for nothing
                self._numbers(c)
        self.tasks = self.graph.each_row(0) if tasks is None else tasks
        self.groupings = [groupings[c] for c in plan.groupings]
        self.graph.note("inputs", self._notes)

    def _input(self, c: int, holds: str, gap: Any = None) -> Value:
        column = c if c < self._model.schema.count else None
        self._notes.append({"name": self._names[c], "column": column, "holds": holds, "gap": gap})
        return self.graph.input(self._names[c], DTYPES[holds])

    def _ids(self, c: int, known: dict[Any, int], takes_gaps: bool) -> Ids:
        """`known` has each key's slot. None is the level of gaps."""
        slots = np.array([slot for key, slot in known.items() if key is not None], np.int64)
        keys = typed([key for key in known if key is not None], self._places[c])
        gap = keys.free_value()
        given = self._input(c, keys.holds, gap if takes_gaps and keys.holds != "numbers" else None)
        found = look_up(given, keys, slots)
        if keys.holds == "numbers":
            gaps = given.op("IsNaN")
        else:
            gaps = look_up(given, keys._replace(values=np.array([gap], keys.values.dtype)), np.zeros(1, np.int64)) >= 0
        if takes_gaps:
            return Ids(gaps.where(known[None], found) if None in known else found, gaps)
        if keys.holds != "text":  # any text may be an id
            self.graph.require(~gaps, f"{self._places[c]}: a value is missing")
        return Ids(found, None)

    def _numbers(self, c: int) -> tuple[Value, Value]:
        """With their gaps."""
        given = self._input(c, "numbers")
        sizes, fault = given.op("Abs"), f"{self._places[c]}: a value is infinite or too large"
        if self._model.schema.learns_missing:
            self.graph.require(~(sizes >= LARGEST), fault)
        else:
            self.graph.require(sizes < LARGEST, f"{fault}, or NaN{LEARN_GAPS}")
        return given, given.op("IsNaN")

    def _times(self, c: int, holding: str) -> tuple[Value, Value]:
        takes_gaps = self._model.schema.learns_missing
        given = self._input(c, HOLDINGS[holding], NAT if takes_gaps else None)
        days = as_days((gaps := given.equals(NAT)).where(0, given))
        if holding == "date":  # which also stops nanoseconds that pass for microseconds
            fault = "a date is outside the years 1 to 9999; pass microseconds since 1970"
            self.graph.require(are_dates(days), f"{self._places[c]}: {fault}")
        if not takes_gaps:
            self.graph.require(~gaps, f"{self._places[c]}: a value is missing{LEARN_GAPS}")
        return days, gaps

    def _measure(self, c: int) -> Measured:
        measure = self._model.schema.encoding.measures[c]
        values, gaps = self._numbers(c) if measure.holding == "number" else self._times(c, measure.holding)
        if measure.fill is not None:
            return Measured(gaps.where(float(measure.fill), values), gaps)
        if self._model.schema.learns_missing:
            values = gaps.where(self._model.scaling.centre[measure.at], values)
        return Measured(values, None)
