"""What the baselines share: fixed settings, a `fit` that is all or nothing, and the form of its result."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from .._ella.summarizer import Summarizer
from .._facade.model import locked
from .._facade.predictor import Predictor
from .._input.checks import NO_NUMBERS, check_finite
from .._input.description import describe_schema, restored_schema
from .._input.design import Design, gather_rows, raise_for
from .._input.ids import Groups
from .._input.schema import Schema
from .._linalg.scores import score_coefficients
from .._runtime.status import NOT_FINITE
from .._store.index import TaskIndex
from .._store.rows import store_rows
from .._store.tasks import TaskStore
from ._old_pickles import upgrade_fit


@dataclasses.dataclass
class Fit:
    schema: Schema
    classes: np.ndarray | None
    index: TaskIndex
    coefficients: np.ndarray

    def __post_init__(self) -> None:
        self.store = TaskStore(NO_NUMBERS, {}, None)
        self.store.index = self.index

    def __getstate__(self) -> dict[str, Any]:
        """Only lists and arrays beside the settings, so that a pickle names no private class but this one."""
        fields = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        return fields | {"schema": describe_schema(self.schema), "index": self.index.ids}

    def __setstate__(self, fields: dict[str, Any]) -> None:
        if "columns" in fields:
            fields = upgrade_fit(fields)
        else:
            fields = fields | {"schema": restored_schema(fields["schema"]), "index": TaskIndex(list(fields["index"]))}
        vars(self).update(fields)
        self.__post_init__()

    def thetas(self) -> np.ndarray:
        return self.coefficients

    def scorer(self) -> Callable[..., bool]:
        return functools.partial(score_coefficients, self.coefficients)


def index_of(groups: Groups) -> TaskIndex:
    index = TaskIndex()
    index.admit(groups.ids, groups.keys, np.full(len(groups.ids), -1, np.int64))
    return index


def single_task_fits(summarizer: Summarizer, store: TaskStore) -> np.ndarray:
    thetas = summarizer.thetas(store.table("records"))
    usable = np.abs(thetas) < 1e150
    if not usable.all():
        raise_for(NOT_FINITE, store.index.ids[usable.all(axis=1).argmin()], {})
    return thetas


def stored_rows(rows: Design, schema: Schema) -> np.ndarray:
    """Features, target and weight side by side, task after task."""
    count = int(rows.groups.starts[-1])
    stored = np.empty((count, schema.features + 2))
    if math.isnan(store_rows(stored, np.zeros(2, np.int64), 0, rows.batch, 0, count, 1.0)):
        check_finite(rows.X, "X", schema.names)
        raise ValueError("the values of X are so large that their sums overflow: rescale them")
    return stored


class Baseline(Predictor):
    """A subclass keeps each argument of its constructor, checked, under the same name."""

    @locked
    def fit(self, X: Any, y: Any, task: Any, *, sample_weight: Any = None, classes: Any = None) -> Self:
        """Learn these tasks, in place of any earlier ones. A call that fails changes nothing.

        `task` is one id, or one a row. `classes` names both labels, where y does not show them.
        """
        schema, pair = self._describe_data(X, y, sample_weight, classes)
        read = self._read(schema, pair, X, y, sample_weight, classes)
        self._state = self._fit(gather_rows(*read, task, schema.names), schema, pair)
        return self

    def _fit(self, rows: Design, schema: Schema, classes: np.ndarray | None) -> Fit:
        raise NotImplementedError

    def __setattr__(self, name: str, value: Any) -> None:
        if name in vars(self) and name in self._defaults():
            raise AttributeError(
                f"{name} is fixed when {type(self).__name__} is made: make a new one, or call set_params"
            )
        super().__setattr__(name, value)

    def __repr__(self) -> str:
        values = self.get_params(deep=False)
        changed = [f"{name}={value!r}" for name, value in values.items() if value != self._defaults()[name]]
        return f"{type(self).__name__}({', '.join(changed)}){self._summary_of_state()}"
