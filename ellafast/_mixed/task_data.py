"""What an estimator keeps of each task's rows: its moments and, where those do not suffice, the rows or a stand-in."""

from typing import Any

import numpy as np

from .._input.checks import NO_INTEGERS, NO_NUMBERS, check_finite
from .._input.design import Design, raise_for
from .._input.ids import key_of
from .._input.schema import Schema
from .._linalg.solvers import task_work_size
from .._runtime.memory import scratch, zeros
from .._runtime.status import NOT_FINITE
from .._runtime.threads import chunks, run_all
from .._store.merge import merge_records
from .._store.records import record_width
from .._store.rows import COUNT, START, compact_rows
from .._store.tasks import TaskStore
from .families import Family
from .kernels.layout import Fences, Scaling, TaskData, TaskFits, stand_in_width
from .kernels.ranges import merge_amounts
from .kernels.stream import Arrivals, Stored, Tables, take_in
from .scaling import NOTHING, plain_scaling
from .shards import LocalShards, Shard
from .wild import open_fences


class DataPlan:
    """Which tables a model's store has for its tasks' data, and how they are filled and read."""

    def __init__(self, schema: Schema, classes: np.ndarray | None, family: Family, keep_rows: bool) -> None:
        self.schema, self.classes, self.family, self.keep_rows = schema, classes, family, keep_rows
        self.d = schema.features + 1
        # The class that each linear model scores.
        self.labels = [1.0] if classes is None or len(classes) == 2 else [*map(float, range(len(classes)))]
        self.needs_rows = family.on_moments is None
        self.stand_ins = [f"stand_ins{h}" for h in range(len(self.labels))] if self.needs_rows and not keep_rows else []
        self.widths = {"records": record_width(self.d - 1), "ranges": 2 * self.d, "wild": 1}
        self.widths |= {"amounts": 2} if family.has_grain else {}
        self.widths |= dict.fromkeys(self.stand_ins, stand_in_width(self.d - 1))

    def new_store(self, with_rows: bool = True) -> TaskStore:
        return TaskStore(NO_NUMBERS, self.widths, self.d + 1 if self.needs_rows and with_rows else None)

    def take_in(
        self,
        store: TaskStore,
        design: Design,
        slots: np.ndarray,
        decay: float,
        threads: int,
        against: tuple[Scaling, Fences] | None = None,
    ) -> float:
        """Add rows to these open tasks. Returns how far they strain the scaling that they are held `against`."""
        starts, places, batch = design.groups.starts, store.place_many(slots, design.groups), design.batch
        own = (store.tables[name].array if name in self.widths else NOTHING for name in Tables._fields[:4])
        tables, zero = Tables._make([*own, store.arena.array, store.extents]), np.zeros(self.d)
        scaling, fences = against or (plain_scaling(zero, zero), open_fences(zero))

        def take_part(part: slice, work: np.ndarray) -> float:
            arrivals = Arrivals(starts[part.start :], slots[part], places[part], decay, self.family.traits.is_quadratic)
            t, strain = take_in(batch, Stored(design.X, -1), arrivals, tables, scaling, fences, work)
            if t >= 0:
                check_finite(design.X, "X", self.schema.source_names(), advice=True)
                raise_for(NOT_FINITE, design.groups.ids[part.start + t], {"y": design.y})
            return strain

        parts = [slice(0, 1)] if len(slots) == 1 else chunks((np.diff(starts) + 20.0) * (self.d + 4) ** 2)
        strain = max(run_all(take_part, parts, threads, scratch(task_work_size(self.d, 0))))
        for name in self.stand_ins if decay != 1.0 else ():
            fading = np.r_[decay, np.ones(2 * self.d - 2), np.full(self.d * (self.d + 3) // 2, decay)]
            store.table(name)[slots] *= fading
        return strain

    def merge(self, store: TaskStore, ids: list[Any], tables: dict[str, np.ndarray]) -> None:
        """Take in the tables of other rows, of tasks that may be known. None may have stored rows or stand-ins."""
        earlier, slots = len(store), store.admit(ids, list(map(key_of, ids)))
        merge_records(store.table("records"), slots, np.array(tables["records"]), scratch(self.d + 8))
        known, ranges = slots[slots < earlier], store.table("ranges")
        lows, highs = np.hsplit(ranges[known], 2)
        ranges[slots] = tables["ranges"]
        ranges[known] = np.hstack(
            [np.minimum(lows, ranges[known, : self.d]), np.maximum(highs, ranges[known, self.d :])]
        )
        if self.family.has_grain:
            merge_amounts(store.table("amounts"), slots, np.array(tables["amounts"]))

    def keep_fits(self, store: TaskStore, slots: np.ndarray, fits: list[TaskFits], fresh: Any = slice(None)) -> None:
        """Write the summaries of these tasks, and the stand-ins of the `fresh` ones."""
        for h, fit in enumerate(fits):
            store.table(f"summaries{h}")[slots] = fit.summaries
        for name, fit in zip(self.stand_ins, fits):
            store.table(name)[slots[fresh]] = fit.stand_ins[fresh]

    def shard(self, store: TaskStore, slots: np.ndarray) -> Shard:
        """On views of the store, where the tasks already stand side by side."""
        together = len(slots) == 1 or (np.diff(slots) == 1).all()
        own = slice(slots[0], slots[-1] + 1) if together else slots
        rows, starts = NOTHING, NO_INTEGERS
        if store.has_rows:
            extents, starts = store.extents[slots], np.zeros(len(slots) + 1, np.int64)
            np.cumsum(extents[:, COUNT], out=starts[1:])
            first = extents[0, START]
            rows = store.arena.array[first : first + starts[-1]]
            if len(slots) > 1 and not np.array_equal(extents[:, START], first + starts[:-1]):
                rows = zeros((int(starts[-1]), rows.shape[1]))
                compact_rows(store.arena.array, extents, rows)
        data = TaskData(store.table("records")[own], rows, starts, NOTHING, NO_NUMBERS, -1)
        return Shard(self.family, slots, data, [store.table(name)[own] for name in self.stand_ins])

    def shards(self, store: TaskStore, slots: np.ndarray, threads: int) -> LocalShards:
        rows = store.extents[slots, COUNT] if store.has_rows else np.zeros(len(slots))
        effort = (self.d + 8.0) ** 2 * (6 * self.d + 2 * rows)
        # A shard has its own copy of A, which is worth making only for several tasks.
        return LocalShards([self.shard(store, slots[part]) for part in chunks(np.minimum(effort, 5e6))], threads)
