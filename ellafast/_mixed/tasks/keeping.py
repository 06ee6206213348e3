"""What is kept of a task's rows beside its moments: nothing, all of them, or a quadratic that stands in for them.

A step may fit a task on its new rows and a *digest* of the others, which is such a stand-in. Each linear model has a
table of them.
"""

import numpy as np

from ..._runtime.memory import zeros
from ..._store.layout import SavedArrays
from ..._store.rows import COUNT
from ..._store.tasks import TaskStore
from ..layout import stand_in_width

_LONG, _LONG_BY_COEFFICIENT = 256, 16  # rows, from which reading them all costs more than the rest of a step


def most_rows(store: TaskStore, slots: np.ndarray, starts: np.ndarray) -> int:
    """That any of these open tasks will keep, with those of the call."""
    if len(slots) == 1:
        return store.extents.item(slots.item(), COUNT) + starts.item(1)
    return (store.extents[slots, COUNT] + np.diff(starts)).max()


class Keeping:
    """Moments alone, where they say all that the rows do."""

    has_rows = drops_rows = False
    least_rows = 0  # of a task that gets a digest, if not every task has one

    def __init__(self, d: int, heads: int) -> None:
        self.width = stand_in_width(d - 1)
        self.lasting: list[str] = []  # the tables of digests that are all that is left of the rows
        self.passing: list[str] = []  # those that only save time, and that a calibration drops

    def digests(self, store: TaskStore, slots: np.ndarray, starts: np.ndarray) -> list[np.ndarray]:
        """The tables for a step that brings these open tasks rows, or none."""
        return [store.tables[name].array for name in self.lasting]

    def stand_ins(self, store: TaskStore, slots: np.ndarray | slice, in_step: bool) -> list[np.ndarray]:
        """What a fit of these tasks takes beside the rows that it reads."""
        return [store.table(name)[slots] for name in self.lasting]

    def expire(self, store: TaskStore, slots: np.ndarray) -> None:
        """Have the next step of these open tasks read all the rows that they keep."""
        for name in store.tables.keys() & self.passing:
            store.table(name)[slots] = 0.0

    def renew(self, store: TaskStore) -> None:
        """For a calibration, whose store shares its tables with a model."""
        store.tables = {name: table for name, table in store.tables.items() if name not in self.passing}
        store.replace(**{name: store.table(name).copy() for name in self.lasting})

    def let_go(self, store: TaskStore, slots: np.ndarray | None = None) -> None:
        """Once these tasks of a step, or all of a calibration, are fitted."""
        store.fade_new_rows()

    def export(self, arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """From the store's arrays."""
        return arrays

    def restore(self, store: TaskStore, saved: SavedArrays) -> None:
        pass


class History(Keeping):
    """All rows, and no digests: a clock's filters keep the cost of a step flat."""

    has_rows = True


class Passing(Keeping):
    """Rows are stored only for the call that brings them."""

    has_rows = drops_rows = True

    def let_go(self, store: TaskStore, slots: np.ndarray | None = None) -> None:
        if slots is None:
            store.take_rows(store.arena.array[:0].copy(), np.zeros(len(store), np.int64))
        else:
            store.drop_rows(slots)


class StandIns(Passing):
    """And a quadratic stands in for them."""

    def __init__(self, d: int, heads: int) -> None:
        super().__init__(d, heads)
        self.lasting = [f"stand_ins{h}" for h in range(heads)]


class Rows(Keeping):
    """All rows. A long task's cost stays flat: they are read again only once an eighth of its weight has come or faded.

    The tables appear with the first long task. A row is a digest, and then the weight that may still come or fade
    before a full fit; all zeros where there is none.
    """

    has_rows = True

    def __init__(self, d: int, heads: int) -> None:
        super().__init__(d, heads)
        self.passing, self.least_rows = [f"digests{h}" for h in range(heads)], max(_LONG, _LONG_BY_COEFFICIENT * d)

    def _add_tables(self, store: TaskStore) -> None:
        store.replace(**{name: zeros((len(store), self.width + 1)) for name in self.passing})

    def digests(self, store: TaskStore, slots: np.ndarray, starts: np.ndarray) -> list[np.ndarray]:
        if self.passing[0] not in store.tables:
            if most_rows(store, slots, starts) < self.least_rows:
                return []
            self._add_tables(store)
        return [store.tables[name].array for name in self.passing]

    def stand_ins(self, store: TaskStore, slots: np.ndarray | slice, in_step: bool) -> list[np.ndarray]:
        return [store.table(name)[slots, :-1].copy() for name in self.passing if in_step]

    def export(self, arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        tables = {name: arrays.pop(f"tasks/{name}") for name in self.passing if f"tasks/{name}" in arrays}
        if not tables:
            return arrays
        slots = np.flatnonzero(tables[self.passing[0]][:, -1]).astype(np.int64)
        return arrays | {"long/slots": slots} | {f"long/{name}": table[slots] for name, table in tables.items()}

    def restore(self, store: TaskStore, saved: SavedArrays) -> None:
        if "long/slots" in saved:
            slots = saved.take("long/slots", (None,), np.int64)
            if not ((slots >= 0) & (slots < len(store))).all():
                raise ValueError("its long tasks are invalid")
            self._add_tables(store)
            for name in self.passing:
                store.table(name)[slots] = saved.take(f"long/{name}", (len(slots), self.width + 1))
