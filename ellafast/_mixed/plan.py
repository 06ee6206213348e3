"""The plan of a model's store: its tables and the columns of its rows, and how they are filled and read."""

import itertools
from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np

from .._input.checks import NO_INTEGERS, NO_NUMBERS, check_finite
from .._input.clock import Clock
from .._input.design import Design, gather_rows, raise_for
from .._input.ids import keys_of
from .._input.schema import Schema, Source, Table
from .._jit.clock import CHECKS, python_lap
from .._linalg.solvers import task_work_size
from .._runtime.memory import own_scratch, zeros
from .._runtime.status import NOT_FINITE
from .._runtime.threads import CHUNK_EFFORT, chunks, run_all
from .._store.merge import merge_records
from .._store.ranges import merge_amounts, merge_ranges
from .._store.records import record_width
from .._store.rows import COUNT, START
from .._store.tasks import TaskStore
from .families import FAMILIES, Family
from .layout import NOTHING, STRONG_DECAY, TaskData
from .tasks.keeping import History, Keeping, Passing, Rows, StandIns
from .tasks.kernels.intake import Call, take_in
from .tasks.kernels.stand_ins import fade_stand_ins
from .tasks.shards import LocalShards, Shard
from .terms.curves.curves import Curves
from .terms.levels.levels import Levels
from .terms.levels.rosters import Rosters
from .terms.levels.sloped_rosters import SlopedRosters
from .terms.paths.kernels.absorb import Columns
from .terms.paths.kernels.sites import SITE
from .terms.paths.paths import Paths
from .terms.phases import OF_TERM
from .terms.term import LearningTerm, Part, Term, learning
from .terms.trees.trees import Trees

_TERMS = "levels", "paths", "trees"  # each under the name of its columns


class DataPlan:
    def __init__(
        self,
        schema: Schema,
        classes: np.ndarray | None,
        family: Family,
        keep_rows: bool,
        curves: Curves | None = None,
        clock: Clock | None = None,
    ) -> None:
        """A plan with `curves`, even none at all, is nonlinear and has trees too. With a `clock` it has none."""
        self.schema, self.classes, self.family, self.keep_rows, self.curves = schema, classes, family, keep_rows, curves
        self._curved = NO_INTEGERS if curves is None else curves.positions(schema)
        self.clock, self.d = clock, schema.features + len(self._curved) + (clock.features if clock else 0) + 1
        # The class that each linear model scores.
        has_one_score = classes is None or len(classes) == 2 or family.is_ordered
        self.labels = [1.0] if classes is None or has_one_score else [*map(float, range(len(classes)))]
        self.groupings = len(schema.groups) + len(schema.wide)
        needs_rows = not family.traits.is_quadratic or self.groupings > 0 or curves is not None
        keeping = Keeping if not needs_rows else Rows if keep_rows else StandIns
        self.fitted_as, self.traits = family, family.traits  # as the tasks' own fits see the loss
        if clock:
            keeping, self.traits = Passing if clock.is_fixed else History, family.traits._replace(waves=clock.features)
            self.fitted_as = FAMILIES["logistic"] if family.couples_classes else family  # the sites couple the classes
        self.keeping = keeping(self.d, len(self.labels))
        # A stored row is the features, these columns, the target and the weight.
        self.extras = {"exposure": int(schema.exposure is not None), "levels": self.groupings}
        self.extras["paths"] = SITE * len(self.labels) if clock else 0
        self.extras["trees"] = 0 if curves is None else len(self.labels)
        self.at = dict(zip(self.extras, itertools.accumulate(self.extras.values(), initial=self.d - 1)))
        self.row_width = self.d + 1 + sum(self.extras.values())
        self.exposure_at = self.at["exposure"] if self.extras["exposure"] else -1
        self.widths = {"records": record_width(self.d - 1), "ranges": 2 * self.d, "wild": 1}
        self.widths |= {"amounts": 2} if family.has_amounts else {}
        self.term_tables = (
            {"homes": self.groupings + len(self.labels) * (1 + len(schema.sloped))} if self.groupings else {}
        )
        self.term_tables |= {} if curves is None else {"tree_codes": 1}
        self.widths |= self.term_tables | dict.fromkeys(self.keeping.lasting, self.keeping.width)

    def with_schema(self, schema: Schema) -> "DataPlan":
        return DataPlan(schema, self.classes, self.family, self.keep_rows, self.curves, self.clock)

    def with_classes(self, classes: np.ndarray | None) -> "DataPlan":
        return DataPlan(self.schema, classes, self.family, self.keep_rows, self.curves, self.clock)

    def with_curves(self, curves: Curves) -> "DataPlan":
        return DataPlan(self.schema, self.classes, self.family, self.keep_rows, curves, self.clock)

    def with_clock(self, clock: Clock) -> "DataPlan":
        return DataPlan(self.schema, self.classes, self.family, self.keep_rows, self.curves, clock)

    def sources(self) -> list[Source]:
        """Of all features: the schema's, and then the curves or the seasons' waves."""
        waves = [Source(self.schema.time or 0, j, "wave") for j in range(self.traits.waves)]
        return self.schema.sources() + ([] if self.curves is None else self.curves.sources()) + waves

    def shared_features(self) -> np.ndarray:
        return np.array([source.column in self.schema.shared for source in self.sources()], bool)

    def features(self, X: np.ndarray) -> np.ndarray:
        """From the schema's, with which X starts."""
        if self.traits.waves > 0 and self.clock:
            return self.clock.beside(X, self.schema.features)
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
        has_more = table.groupings or len(exposures)
        return design._replace(groupings=table.groupings, exposures=exposures) if has_more else design

    def renewed(self) -> "DataPlan":
        """For a calibration, which makes a softmax of an old file's classes if it has their rows."""
        if len(self.labels) == 1 or self.family.couples_classes or self.keeping.drops_rows:
            return self
        return DataPlan(self.schema, self.classes, FAMILIES["softmax"], self.keep_rows)

    def new_store(self, with_rows: bool = True) -> TaskStore:
        return TaskStore(NO_NUMBERS, self.widths, self.row_width if self.keeping.has_rows and with_rows else None)

    def new_terms(self) -> dict[str, Term]:
        return {name: self.new_term(name) for name in _TERMS if self.extras[name]}

    def new_term(self, name: str) -> Term:
        if name == "paths" and self.clock:
            at = self.exposure_at, self.at["levels"], self.groupings, self.at["paths"]
            return Paths(self.clock, Columns(*at, self.at["trees"] if self.extras["trees"] else -1), len(self.labels))
        kind: Any = Levels if not self.clock else SlopedRosters if self.schema.slopes else Rosters
        kind = Trees if name == "trees" else kind
        return kind.empty(self.schema, len(self.labels))

    def read_terms(
        self,
        terms: dict[str, Term],
        design: Design,
        store: TaskStore,
        slots: np.ndarray,
        admits: bool = True,
        clock: np.ndarray = NO_INTEGERS,
    ) -> list[Part]:
        """Their parts in a call's rows, whose tasks have these slots."""
        (_, _, starts, order), tasks = design.groups, slots
        if len(slots) > 1 and terms:
            tasks = np.full(len(design.y), -1, np.int64)  # a row of no weight is in no group
            tasks[order if len(order) else slice(None)] = np.repeat(slots, np.diff(starts))
        parts = []
        python_lap(clock, CHECKS)
        for name, term in terms.items():
            if admits and isinstance(term, LearningTerm):
                term.admit(design, store)
            parts.append(term.read(design.X, design.groupings, tasks, store))
            python_lap(clock, OF_TERM[name])
        return parts

    def fade_unkept(
        self, terms: dict[str, Term], design: Design, store: TaskStore, slots: np.ndarray, decay: float
    ) -> None:
        for term in learning(terms).values() if self.keeping.drops_rows and decay <= STRONG_DECAY else ():
            term.fade_unkept(design, store, slots, decay)

    def arrival(
        self,
        store: TaskStore,
        design: Design,
        columns: Sequence[np.ndarray],
        slots: np.ndarray,
        decay: float,
        unread: Sequence[Any] = (),
    ) -> tuple[Any, Any]:
        """Make room for open tasks' rows, with the terms' `columns`. Returns the fields of `Call` and `Tables`.

        `unread` marks the tasks whose earlier rows may wait for their decay, as `place_one` has it.
        """
        X, y, weights, groups, _, exposures = design
        stored, places = X, NO_INTEGERS
        if self.keeping.has_rows:
            stored = X = self.features(X)
            if len(exposures) or columns:
                stored = np.concatenate([X, *[exposures[:, None]] * (len(exposures) > 0), *columns], axis=1)
            places = store.place_many(slots, groups, decay, unread)
        return ((X, y, weights, groups.order), stored, exposures, groups.starts, slots, places, decay), self.tables_of(
            store
        )

    def tables_of(self, store: TaskStore) -> Any:
        """The fields of `Tables`."""
        tables, arena = store.tables, store.arena.array
        amounts = tables["amounts"].array if "amounts" in tables else NOTHING
        return tables["records"].array, tables["ranges"].array, tables["wild"].array, amounts, arena, store.extents

    def take_in(
        self, store: TaskStore, design: Design, terms: dict[str, Term], decay: float = 1.0, threads: int = 1
    ) -> np.ndarray:
        """Add rows to a store that nobody else sees yet, with no fit. Returns their tasks' slots."""
        slots = store.admit(design.groups.ids, design.groups.keys)
        parts = self.read_terms(terms, design, store, slots)
        self.fade_unkept(terms, design, store, slots, decay)
        self.store_rows(store, design, [part.columns for part in parts], slots, decay, threads)
        return slots

    def store_rows(
        self, store: TaskStore, design: Design, columns: list[np.ndarray], slots: np.ndarray, decay: float, threads: int
    ) -> None:
        """`take_in`, where the terms' columns are at hand."""
        fields, tables = self.arrival(store, design, columns, slots, decay)
        call = Call(*fields)

        def take_part(part: slice, work: np.ndarray) -> None:
            own = call._replace(starts=call.starts[part.start :], slots=slots[part], places=call.places[part])
            if (t := take_in(own, tables, work)) >= 0:
                self.refuse(design, part.start + t)

        parts, each = [slice(0, len(slots))], (self.d + 4) ** 2
        if len(slots) > 1 and (len(design.y) + 20 * len(slots)) * each >= CHUNK_EFFORT:
            parts = chunks((np.diff(call.starts) + 20.0) * each)
        run_all(take_part, parts, threads, own_scratch(task_work_size(self.d, 0)))
        for name in self.keeping.lasting:
            fade_stand_ins(store.table(name), slots, self.d - 1, decay)

    def refuse(self, design: Design, t: int) -> NoReturn:
        """For a task that could not be taken in."""
        check_finite(design.X[:, : self.schema.features], "X", self.schema.source_names(), advice=True)
        raise_for(NOT_FINITE, design.groups.ids[t], {"y": design.y})

    def merge(self, store: TaskStore, ids: list[Any], tables: dict[str, np.ndarray]) -> None:
        """Take in the tables of other rows, of tasks that may be known. None may have stored rows or stand-ins."""
        earlier, slots = len(store), store.admit(ids, keys_of(ids))
        merge_records(store.table("records"), slots, np.array(tables["records"]), own_scratch(self.d * self.d + 32))
        merge_ranges(store.table("ranges"), earlier, slots, np.array(tables["ranges"]))
        if self.family.has_amounts:
            merge_amounts(store.table("amounts"), slots, np.array(tables["amounts"]))

    def shard(self, store: TaskStore, slots: np.ndarray, skipped: np.ndarray | None = None) -> Shard:
        """On views of the store, where the tasks stand side by side. In a step, digests may cover `skipped` rows."""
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
            if store.fading or (len(slots) > 1 and not np.array_equal(extents[:, START], first + starts[:-1])):
                rows = zeros((int(starts[-1]), rows.shape[1]))
                store.gather(extents, rows)
        data = TaskData(store.table("records")[own], rows, starts, NOTHING, NO_NUMBERS, NO_NUMBERS, self.exposure_at)
        return Shard(self.fitted_as, slots, data, self.keeping.stand_ins(store, own, skipped is not None))

    def shards(
        self, store: TaskStore, slots: np.ndarray, threads: int, skipped: np.ndarray | None = None
    ) -> LocalShards:
        if not store.has_rows and len(slots) * (self.d + 8.0) ** 2 * 6 * self.d < CHUNK_EFFORT:
            return LocalShards([self.shard(store, slots)], threads)
        rows = store.extents[slots, COUNT] if store.has_rows else np.zeros(len(slots))
        effort = (self.d + 8.0) ** 2 * (6 * self.d + 2 * rows)
        parts = chunks(np.minimum(effort, CHUNK_EFFORT / 4))  # a shard's own copy of A pays only for several tasks
        return LocalShards(
            [self.shard(store, slots[p], None if skipped is None else skipped[p]) for p in parts], threads
        )
