"""A flat cost for tasks that keep many rows.

A step fits such a task on its new rows and a stand-in for the others. All its rows are read again only once an eighth
of its weight has come or faded since they last were, so the stand-in is never far from where it was expanded.

The tables "digests0", ... appear with the first long task. A row is a stand-in, and then the weight that may still
come or fade before a full fit; all zeros where there is none.
"""

import numpy as np

from .._runtime.memory import zeros
from .._store.layout import SavedArrays
from .._store.records import WEIGHT
from .._store.rows import COUNT
from .._store.tasks import TaskStore
from .kernels.layout import TaskFits, stand_in_width
from .kernels.stand_ins import fade_stand_ins
from .task_data import DataPlan

_RENEWED_AFTER = 1 / 8


def names(plan: DataPlan) -> list[str]:
    """None where no rows are kept."""
    return [f"digests{h}" for h in range(len(plan.labels))] if plan.needs_rows and plan.keep_rows else []


def least_rows(plan: DataPlan) -> int:
    return max(256, 16 * plan.d)


class LongTasks:
    """Those among the tasks of one step, whose new rows are in the store."""

    def __init__(
        self, plan: DataPlan, store: TaskStore, slots: np.ndarray, rows: np.ndarray, added: np.ndarray, decay: float
    ) -> None:
        """`rows` and `added` are the number and the weight of each task's new rows."""
        self.store, self.slots, self.names, width = store, slots, names(plan), stand_in_width(plan.d - 1)
        if self.names[0] not in store.tables:
            store.replace(**{name: zeros((len(store), width + 1)) for name in self.names})
        counts, weights = store.extents[slots, COUNT], store.table("records")[slots, WEIGHT]
        faded = (weights - added) * (1 / decay - 1) if decay else np.inf
        left = store.table(self.names[0])[slots, -1] - added - faded
        self.is_long, uses = counts >= least_rows(plan), left > 0
        self.left = np.where(uses, left, _RENEWED_AFTER * weights)
        self.skipped = (counts - rows) * uses  # the first rows of each task, which its stand-in covers
        self.stand_ins = [store.table(name)[slots, :-1] * uses[:, None] for name in self.names]
        for stand_ins in self.stand_ins if decay != 1.0 else ():
            stand_ins *= fade_stand_ins(plan.d, decay)

    @staticmethod
    def are_among(plan: DataPlan, store: TaskStore, slots: np.ndarray) -> bool:
        if not (own := names(plan)):
            return False
        was_long = own[0] in store.tables and store.table(own[0])[slots, -1].any()
        return was_long or store.extents[slots, COUNT].max() >= least_rows(plan)

    def keep(self, fits: list[TaskFits]) -> None:
        for name, fit in zip(self.names, fits):
            self.store.table(name)[self.slots] = np.column_stack([fit.stand_ins, self.left]) * self.is_long[:, None]


def drop_digests(plan: DataPlan, store: TaskStore, slots: np.ndarray) -> None:
    """Have the next step of these open tasks read all their rows."""
    for name in store.tables.keys() & names(plan):
        store.table(name)[slots] = 0.0


def packed(plan: DataPlan, arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """A model's arrays, with only the long tasks' digests."""
    tables = {name: arrays.pop(f"tasks/{name}") for name in names(plan) if f"tasks/{name}" in arrays}
    if not tables:
        return arrays
    slots = np.flatnonzero(tables["digests0"][:, -1]).astype(np.int64)
    return arrays | {"long/slots": slots} | {f"long/{name}": table[slots] for name, table in tables.items()}


def restore(plan: DataPlan, store: TaskStore, saved: SavedArrays) -> None:
    if "long/slots" not in saved or not names(plan):
        return
    slots, width = saved.take("long/slots", (None,), np.int64), stand_in_width(plan.d - 1) + 1
    if not ((slots >= 0) & (slots < len(store))).all():
        raise ValueError("its long tasks are invalid")
    for name in names(plan):
        store.replace(**{name: zeros((len(store), width))})
        store.table(name)[slots] = saved.take(f"long/{name}", (len(slots), width))
