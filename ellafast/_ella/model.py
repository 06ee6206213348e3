"""All that an ELLA model has learned. The methods that change it run inside `store.atomically`."""

import contextlib
import functools
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from .._input.checks import FLOAT, NO_INTEGERS, NO_NUMBERS
from .._input.design import Design, raise_for
from .._input.ids import PLAIN_IDS, key_of
from .._input.labels import encode_by_pair, encode_labels, numeric_pair
from .._input.schema import Schema
from .._jit.kernel import unchecked
from .._jit.shelf import SHELF
from .._linalg.scores import pad_basis, score_codes
from .._linalg.solvers import fastest_solver
from .._runtime.status import NOT_A_LABEL
from .._store.tasks import TaskStore
from .basis import Basis
from .kernels import journal, step
from .kernels.state import PENDING, UPDATES
from .kernels.turns import list_turns
from .refine import refine_codes
from .settings import Settings
from .summarizer import Summarizer

_ARRAY = np.ndarray


def _restore(basis: Basis, marks: np.ndarray, store: TaskStore, change: int) -> None:
    if marks[journal.CHANGE] == change:  # or else the step never came to the shared state
        tables = store.table("records"), store.table("codes")
        journal.restore(store.shared, basis.numbers, store.backup, marks, *tables, basis.work)


class EllaModel:
    def __init__(
        self, settings: Settings, schema: Schema, classes: np.ndarray | None, seed: int, solver: str | None = None
    ) -> None:
        self.settings, self.schema, self.classes, self.seed = settings, schema, classes, seed
        d, k = schema.features + settings.fit_intercept, settings.k
        solver = solver or (fastest_solver(d, k) if settings.solver == "auto" else settings.solver)
        self.basis = Basis(d, k, solver, settings.for_kernels(schema.features, seed))
        self.summarizer = Summarizer(settings, schema)
        self.store = self.summarizer.new_store(np.zeros(self.basis.size), codes=k)
        self.drops_rows = self.store.has_rows and not settings.keep_rows
        self._marks, self._recodes = np.zeros(journal.MARKS, np.int64), settings.recode > 0
        self._restore = functools.partial(_restore, self.basis, self._marks)
        self._pair = numeric_pair(classes)
        self._takes_y = classes is None or self._pair == [0.0, 1.0]  # as it is; the kernel checks labels
        self._plain_width = schema.count if self.summarizer.built_in and schema.is_plain else -1
        self._shelf, self._lease = np.empty(SHELF), list[bool]()
        self._step: Any = None  # this, and whose tables are on the shelf
        self._tables: Any = None
        self._arena: Any = None
        self._learn_tasks = step.learning_stage(self.basis.learn)
        self._read: tuple[float, np.ndarray | None] = (-1.0, None)
        self.look_at = 16.0  # after how many steps `crushed.diagnose` is next due

    def _shelve(self) -> None:
        store, basis, lease = self.store, self.basis, self._lease
        lease.clear()
        lent = {name: table.lend(lease) for name, table in store.tables.items()}
        tables = lent["records"], lent["codes"], store.arena.lend(lease), store.extents
        unchecked(step.shelve)(
            self._shelf, (store.shared, basis.numbers, *tables, store.backup, self._marks, basis.work)
        )
        self._step = self._step or unchecked(step.fused_step(self.summarizer.kernel, basis.learn))
        self._tables, self._arena = store.tables, store.arena
        lease.append(True)

    def _open(self, ids: list[Any], keys: list[Any]) -> np.ndarray:
        """These tasks' slots. The change that it begins also covers the tasks that their steps will encode again."""
        store, known = self.store, len(self.store)
        if not (self.settings.recode and known):
            return store.open_many(ids, keys)
        slots, updates = store.index.find_keys(keys), int(store.shared.item(UPDATES))
        turns = np.empty(min(len(slots) * self.settings.recode, known), np.int64)
        if len(turns) == known:
            others = set(range(known))
        else:
            others = set(turns[: list_turns(slots, updates, known, self.settings.recode, turns)].tolist())
        more = [store.index.ids[slot] for slot in others.difference(slots.tolist())]
        return store.open_many([*ids, *more], [*keys, *map(key_of, more)])[: len(ids)]

    def learn_as_is(self, X: Any, y: Any, task: Any, clock: np.ndarray) -> bool:
        """`learn_one` as a whole change, for arguments that need no reading. False for any others."""
        store = self.store
        if not (
            type(X) is type(y) is _ARRAY
            and type(task) in PLAIN_IDS
            and X.shape == (y.size or -1, self._plain_width)
            and X.dtype is FLOAT
            and X.flags.carray
            and y.ndim == 1
            and store.undo is None
        ):
            return False
        if not (self._takes_y and y.dtype is FLOAT and y.flags.carray) and not (
            self._pair and (y := encode_by_pair(y, self._pair)) is not None
        ):
            return False
        store.atomically(self.learn_one, X, y, NO_NUMBERS, task, task, 1.0, clock)
        return True

    def learn_one(
        self, X: np.ndarray, y: np.ndarray, weights: np.ndarray, task: Any, key: Any, decay: float, clock: np.ndarray
    ) -> None:
        """The hot path: one task of a built-in learner, in one call into compiled code."""
        store = self.store
        slot = self._open([task], [key]).item() if self._recodes else store.open_one(task, key, self._restore)
        place = store.place_one(slot, len(y), decay) if store.has_rows else 0
        if not (self._lease and self._tables is store.tables and self._arena is store.arena):
            self._shelve()
        if code := self._step(X, y, weights, decay, slot, place, store.changes, clock, self._shelf):
            if code == NOT_A_LABEL and self.classes is not None:
                encode_labels(y, self.classes, len(y), weights)  # raises, with the row
            raise_for(code, task, {"X": X, "y": y}, self.schema.names)
        if self.drops_rows:
            store.drop_rows(slot)

    def learn_rows(self, rows: Design, decay: float, threads: int, clock: np.ndarray) -> None:
        slots = self._open(rows.groups.ids, rows.groups.keys)
        stream = self.summarizer.stream(self.store, slots, rows, decay, threads, clock)
        with contextlib.closing(stream):
            self._learn_staged(stream, slots, rows.groups.ids, clock)
        if self.drops_rows:
            self.store.drop_rows(slots)

    def learn_records(self, records: np.ndarray, ids: list[Any], keys: list[Any]) -> None:
        """Learn finished records. They replace any earlier ones, and those tasks' rows."""
        slots = self._open(ids, keys)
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
        return functools.partial(score_codes, self.store.table("codes"), pad_basis(self.L(), self.schema.features))

    def blank(self, schema: Schema) -> "EllaModel":
        model = EllaModel(self.settings, schema, self.classes, self.seed, self.basis.solver)
        model.look_at = self.look_at
        return model

    def _rebuild(self) -> None:
        """Derive the shared state from the records and codes alone. Only counts carry over."""
        view = self.basis.view(self.store.shared)
        view.L[:] = 0.0
        view.memory[self.basis.solver == "eigen" :] = 0.0  # its first number counts repairs
        view.counters[UPDATES] += 1
        self.basis.rebuild(self.store.shared, self.store.table("records"), self.store.table("codes"))

    def with_schema(self, schema: Schema) -> "EllaModel":
        model = self.blank(schema)
        model.store = self.store.copy()
        return model

    def without(self, slot: int) -> "EllaModel":
        model = self.blank(self.schema)
        model.store = self.store.copy(without=slot)
        model._rebuild()
        return model

    def refine(self) -> None:
        """For a copy that nobody else sees yet."""
        if len(self.store):
            codes = refine_codes(self.summarizer, self.store.table("records"), self.L())
            self.store.replace(codes=codes)
            self._rebuild()
