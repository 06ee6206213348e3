"""What a model needs to live for years: one versioned state for files and pickles, and `forget`."""

from typing import Any, ClassVar, Self

import numpy as np

from .._input.description import describe_schema, restored_schema
from .._input.schema import Schema
from .._runtime.memory import zeros
from .._store import migrate_v1
from .._store.file import FORMAT, check_format, write_file
from .._store.index import TaskIndex
from .._store.layout import SavedArrays, export_ids
from .._store.values import decode, encode
from .model import LOCKS, Model, writing

OWN_LEARNER = "own"


class Persistent(Model):
    """A state here also has `classes` and `without(slot)`."""

    _kind: ClassVar[str]  # the name in a file, which a subclass inherits
    _least_classes: ClassVar[int] = 2

    def _parameters(self) -> dict[str, Any]:
        """The keywords that make this model anew."""
        raise NotImplementedError

    def _from_parameters(self, parameters: dict[str, Any]) -> None:
        raise NotImplementedError

    def _export_state(self, state: Any) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """The state's details, for the header, and its arrays."""
        raise NotImplementedError

    def _restore_state(
        self, schema: Schema, classes: Any, index: TaskIndex, details: dict[str, Any], saved: SavedArrays
    ) -> Any:
        raise NotImplementedError

    def _export(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        description = {"kind": self._kind, "parameters": self._parameters()}
        if self._state is None:
            return description, {}
        state = self._exclusively(self._all_tasks)
        details, arrays = self._export_state(state)
        learned = {"columns": describe_schema(state.schema), "classes": state.classes, "details": details}
        if isinstance(ids := export_ids(state.store.index), np.ndarray):
            return description | {"learned": learned}, arrays | {"tasks/ids": ids}
        return description | {"learned": learned | {"tasks": ids}}, arrays

    def _restore(self, version: int, description: dict[str, Any], arrays: dict[str, np.ndarray]) -> None:
        if version == 1:
            description, arrays = migrate_v1.migrate(description, arrays)
        self._from_parameters(description["parameters"])
        saved = SavedArrays(arrays)
        if (learned := description.get("learned")) is not None:
            classes = learned["classes"]
            if classes is not None and not (
                classes.ndim == 1 and len(set(classes.tolist())) == len(classes) >= self._least_classes
            ):
                raise ValueError("its classes are invalid")
            ids = learned["tasks"] if "tasks" in learned else saved.take("tasks/ids", (None,), np.int64)
            schema, index = restored_schema(learned["columns"]), TaskIndex.of_saved(ids)
            self._state = self._restore_state(schema, classes, index, learned["details"], saved)
        saved.check_all_taken()

    @writing
    def save(self, path: Any) -> Self:
        """Write the model to one file, atomically, for `ellafast.load`. The file holds no pickle."""
        description, arrays = self._export()
        parameters = description["parameters"]
        if isinstance(parameters["random_state"], np.random.Generator | np.random.RandomState):
            parameters["random_state"] = None  # the seed that it gave is saved
        learner = {} if isinstance(parameters.get("learner", ""), str) else {"learner": parameters["learner"]}
        encoded = encode(description | {"parameters": parameters | dict.fromkeys(learner, OWN_LEARNER)})
        try:  # what `load` would refuse must not replace a good file
            reread = decode(encoded)
            reread["parameters"] |= learner
            type(self).__new__(type(self))._restore(FORMAT, reread, arrays)
        except ValueError as error:
            raise ValueError(f"cannot save the model: {error}") from None
        write_file(path, encoded, arrays)
        return self

    @writing
    def forget(self, task: Any) -> Self:
        """Remove a task's terms, summary and rows. Other tasks' codes keep their past until `refine`."""
        self._forget(task)
        return self

    def _forget(self, task: Any) -> None:
        state = self._exclusively(self._learned)
        state = state.without(self._exclusively(state.store.index.slot_of, task))
        self._exclusively(setattr, self, "_state", state)

    @writing
    def __getstate__(self) -> dict[str, Any]:
        description, arrays = self._export()
        own = {*description["parameters"], *LOCKS, "_state", "_clock", "_settings", "_events", "_background"}
        others = {name: value for name, value in vars(self).items() if name not in own}
        copies = {name: array.copy() for name, array in arrays.items()}
        return {"format": FORMAT, "model": description, "arrays": copies, "attributes": others}

    def __setstate__(self, state: dict[str, Any]) -> None:
        check_format(state["format"])
        arrays = {name: zeros(array.shape, array.dtype.type) for name, array in state["arrays"].items()}
        for name, array in arrays.items():  # a copy, because joblib hands over read-only maps
            array[...] = state["arrays"][name]
        vars(self).update(state["attributes"])
        self._restore(state["format"], state["model"], arrays)
