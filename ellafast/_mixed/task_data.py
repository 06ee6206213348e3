"""What an estimator keeps of each task's rows: its moments and, where those do not suffice, the rows or a stand-in."""

import itertools
from typing import Any, NoReturn

import numpy as np

from .._input.checks import NO_INTEGERS, NO_NUMBERS, check_finite
from .._input.design import Design, gather_rows, raise_for
from .._input.ids import key_of
from .._input.schema import Schema, Source, Table
from .._linalg.solvers import task_work_size
from .._runtime.memory import own_scratch, scratch, zeros
from .._runtime.status import NOT_FINITE
from .._runtime.threads import CHUNK_EFFORT, chunks, run_all
from .._store.merge import merge_records
from .._store.records import record_width
from .._store.rows import COUNT, START, compact_rows
from .._store.tasks import TaskStore
from .curves import Curves
from .families import FAMILIES, Family
from .kernels.layout import Fences, Scaling, TaskData, TaskFits, stand_in_width
from .kernels.ranges import merge_amounts
from .kernels.stand_ins import fade_stand_ins
from .kernels.stream import Arrivals, Stored, Tables, take_in
from .scaling import NOTHING, plain_scaling
from .shards import LocalShards, Shard
from .terms.levels import Levels
from .terms.term import STRONG_DECAY, Term, learning
from .terms.trees import Trees
from .wild import open_fences


class DataPlan:
    """Which tables a model's store has for its tasks' data, and how they are filled and read."""

    def __init__(
        self, schema: Schema, classes: np.ndarray | None, family: Family, keep_rows: bool, curves: Curves | None = None
    ) -> None:
        """A plan with `curves`, even none at all, is nonlinear and has trees too."""
        self.schema, self.classes, self.family, self.keep_rows, self.curves = schema, classes, family, keep_rows, curves
        self._curved = NO_INTEGERS if curves is None else curves.positions(schema)
        self.d = schema.features + len(self._curved) + 1
        # The class that each linear model scores.
        self.labels = [1.0] if classes is None or len(classes) == 2 else [*map(float, range(len(classes)))]
        self.groupings = len(schema.groups) + len(schema.wide)
        self.needs_rows = family.on_moments is None or self.groupings > 0 or curves is not None
        # A stored row is the features, these columns, the target and the weight.
        self.extras = {"exposure": int(schema.exposure is not None), "levels": self.groupings}
        self.extras["trees"] = 0 if curves is None else len(self.labels)
        self.at = dict(zip(self.extras, itertools.accumulate(self.extras.values(), initial=self.d - 1)))
        self.row_width = self.d + 1 + sum(self.extras.values())
        self.exposure_at = self.at["exposure"] if self.extras["exposure"] else -1
        self.stand_ins = [f"stand_ins{h}" for h in range(len(self.labels))] if self.needs_rows and not keep_rows else []
        self.widths = {"records": record_width(self.d - 1), "ranges": 2 * self.d, "wild": 1}
        self.widths |= {"amounts": 2} if family.has_grain else {}
        self.term_tables = {"homes": self.groupings + len(self.labels)} if self.groupings else {}
        self.term_tables |= {} if curves is None else {"tree_codes": 1}
        self.widths |= self.term_tables
        self.widths |= dict.fromkeys(self.stand_ins, stand_in_width(self.d - 1))

    def with_schema(self, schema: Schema) -> "DataPlan":
        return DataPlan(schema, self.classes, self.family, self.keep_rows, self.curves)

    def with_curves(self, curves: Curves) -> "DataPlan":
        return DataPlan(self.schema, self.classes, self.family, self.keep_rows, curves)

    def sources(self) -> list[Source]:
        """Of all features: the schema's, and then the curves."""
        return self.schema.sources() + ([] if self.curves is None else self.curves.sources())

    def shared_features(self) -> np.ndarray:
        return np.array([source.column in self.schema.shared for source in self.sources()], bool)

    def features(self, X: np.ndarray) -> np.ndarray:
        """From the schema's, with which X starts."""
        if self.curves is None or not len(self._curved):
            return X if X.shape[1] == self.d - 1 else X[:, : self.d - 1].copy()
        return self.curves.beside(X, self._curved, self.schema.features)

    def design(self, table: Table, y: np.ndarray, weights: np.ndarray) -> Design:
        """A call's rows, checked for the family. A row with no exposure says nothing, so it gets no weight."""
        schema, exposures = self.schema, table.exposures
        self.family.check_target(y, exposures, None if schema.exposure is None else schema.name(schema.exposure))
        if len(exposures) and not exposures.all():
            weights = (weights if len(weights) else 1.0) * (exposures > 0)
            if not weights.any():
                raise ValueError(f"X, column {schema.name(schema.exposure or 0)!r}: every exposure is zero")
        design = gather_rows(table.features, y, weights, table.task, schema.source_names() if len(weights) else None)
        return (
            design._replace(groupings=table.groupings, exposures=exposures)
            if table.groupings or len(exposures)
            else design
        )

    def renewed(self) -> "DataPlan":
        """For a calibration, which makes a softmax of an old file's classes if it has their rows."""
        if len(self.labels) == 1 or self.family.couples_classes or self.stand_ins:
            return self
        return DataPlan(self.schema, self.classes, FAMILIES["softmax"], self.keep_rows)

    def new_store(self, with_rows: bool = True) -> TaskStore:
        return TaskStore(NO_NUMBERS, self.widths, self.row_width if self.needs_rows and with_rows else None)

    def new_terms(self) -> dict[str, Term]:
        """Each under the name of its columns."""
        kinds: dict[str, Any] = {"levels": Levels, "trees": Trees}
        return {name: kind.empty(self.schema, len(self.labels)) for name, kind in kinds.items() if self.extras[name]}

    def take_in(
        self,
        store: TaskStore,
        design: Design,
        slots: np.ndarray,
        decay: float,
        threads: int,
        terms: dict[str, Term],
        against: tuple[Scaling, Fences] | None = None,
    ) -> float:
        """Add rows to these open tasks. Returns how far they strain the scaling that they are held `against`."""
        for term in learning(terms).values() if self.stand_ins and decay <= STRONG_DECAY else ():
            term.fade_unkept(design, store, slots, decay)
        extras = [design.exposures[:, None]] if len(design.exposures) else []
        extras += [term.columns(design, store, slots) for term in terms.values()]
        return self.store_rows(
            store, design._replace(X=self.features(design.X)), extras, slots, decay, threads, against
        )

    def store_rows(
        self,
        store: TaskStore,
        design: Design,
        extras: list[np.ndarray],
        slots: np.ndarray,
        decay: float,
        threads: int,
        against: tuple[Scaling, Fences] | None = None,
    ) -> float:
        """`take_in`, for a design with all features, whose other columns are at hand."""
        starts, places, batch = design.groups.starts, store.place_many(slots, design.groups, decay), design.batch
        own = (store.tables[name].array if name in self.widths else NOTHING for name in Tables._fields[:4])
        tables, zero = Tables._make([*own, store.arena.array, store.extents]), np.zeros(self.d)
        scaling, fences = against or (plain_scaling(zero, zero), open_fences(zero))
        stored = Stored(np.hstack([design.X, *extras]) if extras else design.X, self.exposure_at)

        def take_part(part: slice, work: np.ndarray) -> float:
            arrivals = Arrivals(starts[part.start :], slots[part], places[part], decay, self.family.traits.is_quadratic)
            t, strain = take_in(batch, stored, arrivals, tables, scaling, fences, work)
            if t >= 0:
                self.refuse(design, part.start + t)
            return strain

        parts, each = [slice(0, len(slots))], (self.d + 4) ** 2
        if len(slots) > 1 and (len(design.y) + 20 * len(slots)) * each >= CHUNK_EFFORT:
            parts = chunks((np.diff(starts) + 20.0) * each)
        strain = max(run_all(take_part, parts, threads, own_scratch(task_work_size(self.d, 0))))
        for name in self.stand_ins if decay != 1.0 else ():
            store.table(name)[slots] *= fade_stand_ins(self.d, decay)
        return strain

    def refuse(self, design: Design, t: int) -> NoReturn:
        """For a task that could not be taken in."""
        check_finite(design.X[:, : self.schema.features], "X", self.schema.source_names(), advice=True)
        raise_for(NOT_FINITE, design.groups.ids[t], {"y": design.y})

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

    def shard(self, store: TaskStore, slots: np.ndarray, skipped: np.ndarray | None = None) -> Shard:
        """On views of the store, where the tasks already stand side by side. Each may have its first rows `skipped`."""
        together = len(slots) == 1 or (slots[1:] - slots[:-1] == 1).all()
        own = slice(slots[0], slots[-1] + 1) if together else slots
        rows, starts = NOTHING, NO_INTEGERS
        if store.has_rows:
            extents, starts = store.extents[slots], np.zeros(len(slots) + 1, np.int64)
            if skipped is not None:
                extents += skipped[:, None] * [1, -1]
            np.cumsum(extents[:, COUNT], out=starts[1:])
            first = extents[0, START]
            rows = store.arena.array[first : first + starts[-1]]
            if len(slots) > 1 and not np.array_equal(extents[:, START], first + starts[:-1]):
                rows = zeros((int(starts[-1]), rows.shape[1]))
                compact_rows(store.arena.array, extents, rows)
        data = TaskData(store.table("records")[own], rows, starts, NOTHING, NO_NUMBERS, NO_NUMBERS, self.exposure_at)
        return Shard(self.family, slots, data, [store.table(name)[own] for name in self.stand_ins])

    def shards(self, store: TaskStore, slots: np.ndarray, threads: int) -> LocalShards:
        if not store.has_rows and len(slots) * (self.d + 8.0) ** 2 * 6 * self.d < CHUNK_EFFORT:
            return LocalShards([self.shard(store, slots)], threads)
        rows = store.extents[slots, COUNT] if store.has_rows else np.zeros(len(slots))
        effort = (self.d + 8.0) ** 2 * (6 * self.d + 2 * rows)
        # A shard has its own copy of A, which is worth making only for several tasks.
        return LocalShards([self.shard(store, slots[part]) for part in chunks(np.minimum(effort, 5e6))], threads)
