"""All that an ELLA model has learned. The methods that change it run inside `store.atomically`."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from .._facade.candidates import CandidateFit
from .._facade.inspection import CoefficientReport
from .._input.checks import NO_INTEGERS
from .._input.design import Design, raise_for
from .._input.schema import Schema
from .._jit.kernel import specialize
from .._linalg.dense import unpack
from .._linalg.scores import pad_basis, score_codes
from .._linalg.solvers import fastest_solver
from .._store.records import FITTED, GIVEN, MOMENTS, ROWS, WEIGHT
from .._store.tasks import NO_EXTENTS
from .basis import Basis
from .kernels import step
from .kernels.state import PENDING, TASKS, UPDATES
from .refine import refine_codes
from .settings import Settings
from .summarizer import Summarizer


class EllaModel:
    def __init__(
        self, settings: Settings, columns: Schema, classes: np.ndarray | None, seed: int, solver: str | None = None
    ) -> None:
        self.settings, self.columns, self.classes, self.seed = settings, columns, classes, seed
        d, k = columns.features + settings.fit_intercept, settings.k
        solver = solver or (fastest_solver(d, k) if settings.solver == "auto" else settings.solver)
        self.basis = Basis(d, k, solver, settings.for_kernels(columns.features, seed))
        self.summarizer = Summarizer(settings, columns)
        self.store = self.summarizer.new_store(np.zeros(self.basis.size), codes=k)
        self.drops_rows = self.store.has_rows and not settings.keep_rows
        self._step = specialize(step.step, summarize=self.summarizer.kernel, learn=self.basis.learn)
        self._learn_tasks = specialize(step.learn_tasks, learn=self.basis.learn)
        self._read: tuple[float, np.ndarray | None] = (-1.0, None)

    def learn_one(
        self, X: np.ndarray, y: np.ndarray, weights: np.ndarray, task: Any, key: Any, decay: float, clock: np.ndarray
    ) -> None:
        """The hot path: one task of a built-in learner, in one call into compiled code."""
        store, basis = self.store, self.basis
        slot = store.open_one(task, key)
        tables = store.tables
        place, extents = (store.place_one(slot, len(y)), store.extents) if store.has_rows else (0, NO_EXTENTS)
        code = self._step(
            X, y, weights, decay, slot, store.shared, basis.numbers, tables["records"].array,
            tables["codes"].array, store.arena.array, extents, place, clock, basis.work,
        )  # fmt: skip
        if code:
            raise_for(code, task, {"X": X, "y": y}, self.columns.names)
        if self.drops_rows:
            store.drop_rows(slot)

    def learn_rows(self, rows: Design, decay: float, threads: int, clock: np.ndarray) -> None:
        slots = self.store.open_many(rows.groups.ids, rows.groups.keys)
        stream = self.summarizer.stream(self.store, slots, rows, decay, threads, clock)
        with contextlib.closing(stream):
            self._learn_staged(stream, slots, rows.groups.ids, clock)
        if self.drops_rows:
            self.store.drop_rows(slots)

    def learn_records(self, records: np.ndarray, ids: list[Any], keys: list[Any]) -> None:
        """Learn finished records. They replace any earlier ones, and those tasks' rows."""
        slots = self.store.open_many(ids, keys)
        if self.store.has_rows:
            self.store.release_rows(slots)
        self._learn_staged([(slice(0, len(ids)), records)], slots, ids, NO_INTEGERS)

    def _learn_staged(
        self, stream: Iterable[tuple[slice, np.ndarray]], slots: np.ndarray, ids: list[Any], clock: np.ndarray
    ) -> None:
        store, basis = self.store, self.basis
        records, codes = store.table("records"), store.table("codes")
        for part, staged in stream:
            code, t = self._learn_tasks(
                staged, slots[part], store.shared, basis.numbers, records, codes, clock, basis.work
            )
            if code:
                raise_for(code, ids[part.start + t], {})

    def L(self) -> np.ndarray:
        """The up-to-date basis, a component a row. With updates pending, it is solved for on a copy."""
        shared = self.store.shared
        updates, L = self._read
        if L is None or updates != shared[UPDATES]:
            L = self.basis.solve(shared.copy()) if shared[PENDING] else self.basis.view(shared).L
            self._read = shared[UPDATES], L.copy()
        return L

    def thetas(self) -> np.ndarray:
        return self.store.table("codes") @ self.L()

    def scorer(self) -> Callable[..., bool]:
        return functools.partial(score_codes, self.store.table("codes"), pad_basis(self.L(), self.columns.features))

    def rows_seen(self) -> np.ndarray:
        return self.store.table("records")[:, ROWS].astype(np.int64)

    def facts(self) -> list[CoefficientReport]:
        records, thetas = self.store.table("records"), self.thetas()
        misfits = records[:, WEIGHT] * self.summarizer.distances(records, thetas)
        return [
            CoefficientReport(None, thetas, None, self.store.table("codes").copy(), misfits, None, self.L().T.copy())
        ]

    def score_gaps(self, slot: int) -> np.ndarray:
        """Each task's mean squared difference from one task's scores, under the mean of the tasks' 2D."""
        d, thetas = self.basis.d, self.thetas()
        pooled = Basis(d, 1, "cholesky", dataclasses.replace(self.settings, k=1).for_kernels(self.columns.features))
        shared, D, gaps = np.zeros(pooled.size), np.empty((d, d)), thetas - thetas[slot]
        pooled.sum_afresh(shared, self.store.table("records"), np.ones((len(thetas), 1)))
        unpack(pooled.view(shared).blocks[0], D)
        return 2 * ((gaps @ D) * gaps).sum(axis=1) / len(thetas)

    def try_out(self, rows: Design) -> list[CandidateFit]:
        records, L = self.summarizer.summarize(rows).table("records"), self.L()
        codes, ridge = self.basis.encode(L, records)[0], np.full(L.shape, (len(self.store) + 1) * self.settings.lam)
        curvatures, blocks = (
            np.array([*map(self.summarizer.curvature, records)]),
            self.basis.view(self.store.shared).blocks,
        )
        return [CandidateFit(curvatures, codes, self.summarizer.distances(records, codes @ L), blocks, ridge)]

    def _blank(self) -> "EllaModel":
        return EllaModel(self.settings, self.columns, self.classes, self.seed, self.basis.solver)

    def _rebuild(self) -> None:
        """Derive the shared state from the records and codes alone. Only counts carry over."""
        view = self.basis.view(self.store.shared)
        view.L[:] = 0.0
        view.memory[self.basis.solver == "eigen" :] = 0.0  # its first number counts repairs
        view.counters[UPDATES] += 1
        self.basis.rebuild(self.store.shared, self.store.table("records"), self.store.table("codes"))

    def with_columns(self, columns: Schema) -> "EllaModel":
        engine = EllaModel(self.settings, columns, self.classes, self.seed, self.basis.solver)
        engine.store = self.store.copy()
        return engine

    def without(self, slot: int) -> "EllaModel":
        engine = self._blank()
        engine.store = self.store.without(slot)
        engine._rebuild()
        return engine

    def refine(self) -> None:
        if len(self.store):
            codes = refine_codes(self.summarizer, self.store.table("records"), self.L())
            self.store.open_many([], [])
            self.store.replace(codes=codes)
            self._rebuild()

    def describe(self) -> dict[str, Any]:
        return {"solver": self.basis.solver, "seed": self.seed}

    def check_restored(self) -> None:
        """Refuse a state that no sequence of calls could have led to."""
        if (2 if self.settings.learner == "logistic" else 0) != (0 if self.classes is None else len(self.classes)):
            raise ValueError("its classes do not match its learner")
        records, view = self.store.table("records"), self.basis.view(self.store.shared)
        fitted = MOMENTS if self.settings.learner == "linear" else FITTED
        kinds, weights = records[:, : WEIGHT + 1].copy().T  # one pass over the wide rows
        if not (((kinds == fitted) | (kinds == GIVEN)) & (weights > 0)).all():
            raise ValueError("a task's record is invalid")
        users = np.einsum("ti->i", self.store.table("codes") != 0, dtype=np.int64)
        counts_hold = view.counters[TASKS] == len(records) and ((view.counters >= 0) & (view.counters < 2**53)).all()
        if not (counts_hold and np.array_equal(view.users, users)):
            raise ValueError("its counts do not match its tasks")
