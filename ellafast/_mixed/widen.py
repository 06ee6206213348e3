"""Making room for the new levels of categorical columns, which are zero in all earlier rows."""

import numpy as np

from .._runtime.memory import zeros
from .._store.index import TaskIndex
from .._store.records import HEADER
from .._store.rows import COUNT
from .._store.tasks import TaskStore
from .task_data import DataPlan


def _packed_positions(moved: np.ndarray) -> np.ndarray:
    a, b = (moved[side] for side in np.tril_indices(len(moved)))
    return a * (a + 1) // 2 + b


def _spread(array: np.ndarray, width: int, *positions: np.ndarray) -> np.ndarray:
    wider = zeros((len(array), width))
    wider[:, np.concatenate(positions)] = array
    return wider


def widened(store: TaskStore, old: DataPlan, new: DataPlan) -> TaskStore:
    """A copy of the tasks' data under a plan with more features."""
    now, features = {source: at for at, source in enumerate(new.sources())}, new.d - 1
    moved = np.array([now[source] for source in old.sources()], np.int64)
    with_last = np.append(moved, features)
    quadratic = np.concatenate([with_last, features + 1 + _packed_positions(with_last)])
    places = {"records": [np.arange(HEADER), HEADER + quadratic], "ranges": [with_last, features + 1 + with_last]}
    places |= {
        name: [np.arange(new.widths[name])] for name in ("wild", "amounts", *new.term_tables) if name in new.widths
    }
    frame = [np.array([0]), 1 + moved, 1 + features + moved]
    places |= {name: [*frame, 1 + 2 * features + quadratic] for name in new.stand_ins}
    wider = new.new_store()
    wider.index = TaskIndex(list(store.index.ids))
    wider.replace(**{name: _spread(store.table(name), width, *places[name]) for name, width in new.widths.items()})
    if store.has_rows:
        rows, extents = store.packed_rows()
        width = wider.arena.array.shape[1]
        wider.take_rows(_spread(rows, width, moved, np.arange(features, width)), extents[:, COUNT])
    old_sources = set(old.sources())
    for source, a in now.items():
        if source.kind == "number" and source not in old_sources:  # a column that has had only gaps so far
            _set_constant(wider, new, a, new.schema.fills[source.column])
    return wider


def _set_constant(store: TaskStore, plan: DataPlan, a: int, value: float) -> None:
    """Give a new feature this value, in place of zero, in all rows so far."""
    store.table("records")[:, HEADER + a] = store.table("ranges")[:, a] = store.table("ranges")[:, plan.d + a] = value
    for name in plan.stand_ins:
        store.table(name)[:, 1 + a] = value  # its centre
    if store.has_rows:
        store.arena.array[:, a] = value
