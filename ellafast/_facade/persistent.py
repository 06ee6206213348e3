"""What a model needs to live for years: one versioned state for files and pickles, and `forget`."""

from typing import Any, ClassVar, Self

import numpy as np

from .._input.checks import check_integer
from .._input.schema import Schema
from .._runtime.memory import zeros
from .._store.file import FORMAT, check_format, write_file
from .._store.values import decode, encode
from .model import Model, locked

OWN_LEARNER = "own"


class Persistent(Model):
    """A state here also has `classes`, `describe()`, `check_restored()` and `without(slot)`."""

    _kind: ClassVar[str]  # the name in a file, which a subclass inherits

    def _parameters(self) -> dict[str, Any]:
        """The keywords that make this model anew."""
        raise NotImplementedError

    def _blank_state(
        self, columns: Schema, classes: np.ndarray | None, details: dict[str, Any], shared: np.ndarray
    ) -> Any:
        """A state with no tasks, as `describe()` told. `shared` is the array that it must be able to take."""
        raise NotImplementedError

    def _export(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        state, parameters = self._current(), self._parameters()
        description = {"kind": self._kind, "parameters": parameters}
        if state is None:
            return description, {}
        columns = state.columns
        learned = {
            "columns": {
                "count": columns.count,
                "names": columns.names,
                "task": columns.task,
                "levels": list(columns.levels.items()),
            },
            "classes": state.classes,
            "details": state.describe(),
            "tasks": list(state.store.index.ids),
        }
        return description | {"learned": learned}, state.store.export()

    def _restore(self, description: dict[str, Any], arrays: dict[str, np.ndarray]) -> None:
        self._from_parameters(description["parameters"])
        if (learned := description.get("learned")) is None:
            return
        classes = learned["classes"]
        if classes is not None and not (classes.ndim == 1 and len(set(classes.tolist())) == len(classes) > 1):
            raise ValueError("its classes are invalid")
        state = self._blank_state(_checked_columns(**learned["columns"]), classes, learned["details"], arrays["shared"])
        state.store.restore(learned["tasks"], arrays)
        state.check_restored()
        self._state = state

    def _from_parameters(self, parameters: dict[str, Any]) -> None:
        raise NotImplementedError

    @locked
    def save(self, path: Any) -> Self:
        """Write the model to one file, atomically, for `ellafast.load`. The file holds no pickle."""
        description, arrays = self._export()
        try:  # what `load` would refuse must not replace a good file
            type(self).__new__(type(self))._restore(description, arrays)
        except ValueError as error:
            raise ValueError(f"cannot save the model: {error}") from None
        parameters = description["parameters"]
        if not isinstance(parameters.get("learner", ""), str):
            parameters["learner"] = OWN_LEARNER
        if isinstance(parameters["random_state"], np.random.Generator | np.random.RandomState):
            parameters["random_state"] = None  # the seed that it gave is saved
        tasks = description.get("learned", {}).get("tasks")
        if tasks and set(map(type, tasks)) == {int} and -(2**63) <= min(tasks) <= max(tasks) < 2**63:
            arrays["tasks"] = np.array(description["learned"].pop("tasks"), np.int64)
        encoded = encode(description)
        decode(encoded)  # as with a time zone that has a name but is in no database
        write_file(path, encoded, arrays)
        return self

    @locked
    def forget(self, task: Any) -> Self:
        """Remove a task's terms, summary and rows. Other tasks' codes keep their past until `refine`."""
        state = self._learned()
        self._state = self._without(state, state.store.index.slot_of(task))
        return self

    def _without(self, state: Any, slot: int) -> Any:
        return state.without(slot)

    @locked
    def __getstate__(self) -> dict[str, Any]:
        description, arrays = self._export()
        own = {*description["parameters"], "_lock", "_state", "_clock", "_settings"}
        others = {name: value for name, value in vars(self).items() if name not in own}
        copies = {name: array.copy() for name, array in arrays.items()}
        return {"format": FORMAT, "model": description, "arrays": copies, "attributes": others}

    def __setstate__(self, state: dict[str, Any]) -> None:
        check_format(state["format"])
        arrays = {name: zeros(array.shape, array.dtype.type) for name, array in state["arrays"].items()}
        for name, array in arrays.items():  # a copy, because joblib hands over read-only maps
            array[...] = state["arrays"][name]
        vars(self).update(state["attributes"])
        self._restore(state["model"], arrays)


def _checked_columns(count: Any, names: Any, task: Any, levels: Any) -> Schema:
    columns = Schema(check_integer("the number of columns", count, 1), names, task, dict(levels))
    positions = [*columns.levels, *([] if task is None else [task])]
    placed = all(type(c) is int and 0 <= c < count for c in positions) and len(set(positions)) == len(positions)
    named = names is None or (type(names) is list and len(set(names)) == len(names) == count)
    if not (
        placed and named and all(type(row) is list and len(set(row)) == len(row) for row in columns.levels.values())
    ):
        raise ValueError("its columns are invalid")
    return columns
