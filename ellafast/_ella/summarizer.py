"""From rows to records, with a built-in learner or the user's own. It knows nothing of the basis."""

from collections.abc import Generator
from typing import Any

import numpy as np

from .._input.checks import NO_INTEGERS, NO_NUMBERS, as_array, as_floats
from .._input.design import Design, raise_for
from .._input.schema import Schema
from .._jit.clock import CHECKS, python_lap
from .._linalg.dense import unpack
from .._linalg.solvers import task_work_size
from .._runtime.memory import scratch
from .._runtime.status import NOT_FINITE, SUMMARY_ONLY
from .._runtime.threads import chunks, in_order
from .._store.records import FITTED, GIVEN, KIND, ROWS, WEIGHT, record_width
from .._store.rows import store_rows
from .._store.tasks import TaskStore
from .kernels.linear import summarize_linear
from .kernels.logistic import summarize_logistic
from .kernels.step import summarizing_stage
from .kernels.summary import distances, quadratic, single_task_fit, single_task_fits, take_summary
from .settings import Settings

_IDENTITY = np.zeros((0, 0))


class Summarizer:
    def __init__(self, settings: Settings, schema: Schema) -> None:
        self.settings, self.schema = settings, schema
        self.features = schema.features
        self.d = self.features + settings.fit_intercept
        self.numbers = settings.for_kernels(self.features)
        self.built_in = isinstance(settings.learner, str)
        self.kernel = summarize_linear if settings.learner == "linear" else summarize_logistic
        self.work = scratch(task_work_size(self.d, settings.k))

    def new_store(self, shared: np.ndarray = NO_NUMBERS, **widths: int) -> TaskStore:
        row_width = None if self.settings.learner == "linear" else self.features + 2
        return TaskStore(shared, {"records": record_width(self.features), **widths}, row_width)

    def stream(
        self,
        store: TaskStore,
        slots: np.ndarray,
        rows: Design,
        decay: float,
        threads: int,
        clock: np.ndarray = NO_INTEGERS,
    ) -> Generator[tuple[slice, np.ndarray], None, None]:
        """The tasks' new records, a chunk at a time. Of an open store, only the stored rows change."""
        places = store.place_many(slots, rows.groups, decay)
        records, arena, extents = store.table("records"), store.arena.array, store.extents
        starts = rows.groups.starts

        def summarize(part: slice, work: np.ndarray) -> tuple[slice, np.ndarray]:
            staged = records[slots[part]]
            if not self.built_in:
                for t, record in enumerate(staged, part.start):
                    self._ask_learner(record, store, slots[t], places[t], rows, t, decay)
                return part, staged
            code, t = summarizing_stage(self.kernel)(
                rows.batch, starts[part.start :], slots[part], decay, self.numbers, staged,
                arena, extents, places[part], work,
            )  # fmt: skip
            if code:
                raise_for(code, rows.groups.ids[part.start + t], {"X": rows.X, "y": rows.y}, self.schema.names)
            return part, staged

        sizes = np.diff(starts) + (4 * np.diff(places, append=store.used) if store.has_rows else 0)
        parts = chunks((sizes + 20.0) * (self.d + 4) ** 2)
        python_lap(clock, CHECKS)
        return in_order(summarize, parts, threads if self.built_in else 1, self.work)

    def summarize(self, rows: Design, threads: int = 1) -> TaskStore:
        """A store that holds the records, and any stored rows, of these rows alone."""
        store = self.new_store()
        slots = store.admit(rows.groups.ids, rows.groups.keys)
        for part, staged in self.stream(store, slots, rows, 1.0, threads):
            store.table("records")[part] = staged
        return store

    def _ask_learner(
        self, record: np.ndarray, store: TaskStore, slot: int, place: int, rows: Design, t: int, decay: float
    ) -> None:
        task, (first, last) = rows.groups.ids[t], rows.groups.starts[t : t + 2]
        added = store_rows(store.arena.array, store.extents[slot], place, rows.batch, first, last, decay)
        if record[KIND] == GIVEN or not np.isfinite(added):
            code = SUMMARY_ONLY if record[KIND] == GIVEN else NOT_FINITE
            raise_for(code, task, {"X": rows.X, "y": rows.y}, self.schema.names)
        stored = store.rows_of(slot)
        X = np.ones((len(stored), self.d))
        X[:, : self.features] = stored[:, :-2]
        summary = self.settings.learner.summarize(X, stored[:, -2].copy(), stored[:, -1].copy())
        if not isinstance(summary, tuple | list) or len(summary) != 2:
            raise TypeError(f"task {task!r}: the learner's summarize must return (theta, D)")
        new, earlier = self.record_of(summary[0], summary[1], task, "the learner's "), decay * record[WEIGHT]
        if earlier and not self.settings.keep_rows:
            (old_theta, old_D), (theta, D) = self.summary(record), self.summary(new)
            share = added / (earlier + added)
            merged = (1 - share) * old_D + share * D
            new = self.record_of(
                old_theta + np.linalg.lstsq(merged, share * D @ (theta - old_theta), None)[0], merged, task
            )
        new[[KIND, WEIGHT, ROWS]] = FITTED, earlier + added, record[ROWS] + last - first
        record[:] = new

    def record_of(self, theta: Any, D: Any, task: Any, owner: str = "") -> np.ndarray:
        """A checked record of a summary. D=None is the identity."""
        names = f"task {task!r}: {owner}theta", f"task {task!r}: {owner}D"
        theta = as_floats(as_array(theta, names[0]), names[0])
        if theta.shape != (self.d,):
            intercept = ", the intercept last" if self.settings.fit_intercept else ""
            raise ValueError(f"{names[0]} has shape {theta.shape}, but needs length {self.d}{intercept}")
        matrix = _IDENTITY if D is None else as_floats(as_array(D, names[1]), names[1])
        if D is not None and matrix.shape != (self.d, self.d):
            raise ValueError(f"{names[1]} has shape {matrix.shape}, but needs {(self.d, self.d)}")
        record = np.zeros(record_width(self.features))
        if code := take_summary(theta, matrix, self.numbers, record, self.work):
            raise_for(code, task, dict(zip(names, (theta, matrix))))
        return record

    def check_unique(self, records: np.ndarray, ids: list[Any]) -> None:
        """For moments that were merged elsewhere, what a linear fit would have refused."""
        theta = np.empty(self.d)
        for task, record in zip(ids, records) if self.settings.ridge == 0 else ():
            if code := single_task_fit(record, self.numbers, theta, self.work):
                raise_for(code, task, {})

    def curvature(self, record: np.ndarray) -> np.ndarray:
        """Packed D."""
        packed = np.empty(self.d * (self.d + 1) // 2)
        quadratic(record, self.numbers, packed, np.empty(self.d))
        return packed

    def thetas(self, records: np.ndarray) -> np.ndarray:
        """The single-task fits."""
        thetas = np.empty((len(records), self.d))
        single_task_fits(records, self.numbers, thetas, self.work)
        return thetas

    def distances(self, records: np.ndarray, thetas: np.ndarray) -> np.ndarray:
        """‖θ - thetas‖²_D for each record."""
        out = np.empty(len(records))
        distances(records, self.numbers, thetas, out, self.work)
        return out

    def summary(self, record: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        D = np.empty((self.d, self.d))
        unpack(self.curvature(record), D)
        return self.thetas(record[None])[0], D
