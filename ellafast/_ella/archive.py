"""An ELLA model as named arrays, and back. docs/file-format.md gives their meanings."""

from typing import Any

import numpy as np

from .._input.checks import check_choice, check_integer
from .._input.schema import Schema
from .._linalg.sums import sums_shapes
from .._store.index import TaskIndex
from .._store.layout import SavedArrays
from .._store.records import FITTED, GIVEN, MOMENTS, WEIGHT
from .kernels.state import TASKS
from .model import EllaModel
from .settings import Settings


def export(model: EllaModel) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    arrays = model.basis.layout.views(model.store.shared) | model.store.export()
    return {"solver": model.basis.solver, "seed": model.seed}, arrays


def restore(
    settings: Settings, schema: Schema, classes: Any, index: TaskIndex, details: dict[str, Any], saved: SavedArrays
) -> EllaModel:
    """Refuses a state that no sequence of calls could have led to."""
    if schema != Schema(schema.count, schema.names):
        raise ValueError("its columns are not all plain features")
    if (2 if settings.learner == "logistic" else 0) != (0 if classes is None else len(classes)):
        raise ValueError("its classes do not match its learner")
    saved.check("A", sums_shapes(schema.count + settings.fit_intercept, settings.k)["A"])  # before any allocation
    solver = check_choice("solver", details["solver"], ("cholesky", "cg", "eigen"))
    model = EllaModel(settings, schema, classes, check_integer("seed", details["seed"], 0), solver)
    store = model.store
    if not saved.fill(model.basis.layout.views(store.shared)):
        model.basis.forget_memory(store.shared)
    store.restore(index, saved)

    view, fitted = model.basis.view(store.shared), MOMENTS if settings.learner == "linear" else FITTED
    kinds, weights = store.table("records")[:, : WEIGHT + 1].copy().T  # one pass over the wide rows
    if not (((kinds == fitted) | (kinds == GIVEN)) & (weights > 0)).all():
        raise ValueError("a task's record is invalid")
    users, counts = np.einsum("ti->i", store.table("codes") != 0, dtype=np.int64), view.counters
    counts_hold = counts[TASKS] == len(store) and ((counts >= 0) & (counts < 2**53)).all()
    if not (counts_hold and view.sums.subtractions >= 0 and np.array_equal(view.users, users)):
        raise ValueError("its counts do not match its tasks")
    return model
