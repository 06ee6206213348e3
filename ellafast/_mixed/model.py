"""All that an estimator has learned. Each method that changes it does so whole or not at all."""

import contextlib
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from .._facade.candidates import CandidateFit
from .._facade.inspection import CoefficientReport
from .._input.checks import NO_INTEGERS
from .._input.design import Design, raise_for
from .._input.schema import Schema
from .._jit import clock as phase
from .._jit.clock import python_lap
from .._linalg.solvers import fastest_solver, find_solver, task_work_size
from .._runtime.limits import check_sizes
from .._runtime.memory import scratch, zeros
from .._runtime.status import NOT_FINITE
from .._runtime.threads import chunks, in_order, run_all
from .._store.records import KIND, MOMENTS, ROWS, WEIGHT, record_width
from .._store.rows import COUNT
from .._store.tasks import TaskStore
from .calibrate import Tasks, calibrate
from .kernels import layout
from .kernels.layout import GAUSSIAN, stand_in_width, terms_width
from .kernels.stream import take_in
from .kernels.sweep import SETTLE
from .local import LocalTasks, cut_tasks
from .prior import Prior, Scaling, pooled_moments
from .shards import NOTHING, Overflow, Shard, TaskFits
from .task_effects import TaskEffects, head_size
from .widen import widen

# The shared array opens with these counters, then the scaling, then each head's k and solver, then the heads.
SEEN, SEEN_THEN, TASKS_THEN, WEIGHT_THEN = range(4)  # "then" is at the last calibration
_SOLVERS = ("cholesky", "cg")
_STRAIN = 4.0  # calibrate if one task alone adds this many times a column's pooled variance


class Options(NamedTuple):
    """The settings that a user may change between calls."""

    max_components: int
    auto_refine: bool
    threads: int
    progress: Callable[[], contextlib.AbstractContextManager[Callable[[float], Any]]]
    clock: np.ndarray = NO_INTEGERS


class MixedModel:
    def __init__(self, columns: Schema, classes: np.ndarray | None, family: int, keep_rows: bool, seed: int) -> None:
        self.columns, self.classes, self.family, self.keep_rows, self.seed = columns, classes, family, keep_rows, seed
        self.d = columns.features + 1
        self.positives = [1.0] if classes is None or len(classes) == 2 else [*map(float, range(len(classes)))]
        self.has_stand_ins = family != GAUSSIAN and not keep_rows
        self.check_sizes(0)
        widths = {"records": record_width(self.d - 1)}
        if self.has_stand_ins:
            widths |= {f"stand_ins{h}": stand_in_width(self.d - 1) for h in range(len(self.positives))}
        self.opening = 4 + 2 * self.d + 2 * len(self.positives)
        self.store = TaskStore(np.zeros(self.opening), widths, None if family == GAUSSIAN else self.d + 1)
        self.work = scratch(task_work_size(self.d, 0))
        self._opened: tuple[np.ndarray | None, list[TaskEffects]] = None, []

    def check_sizes(self, max_components: int) -> None:
        d, k = self.d, min(max_components, self.d)
        each = 6 * head_size(d, k, "cg") + find_solver("cg").work_size(d, k + 1) + task_work_size(d, k)
        check_sizes(d, k + 1, len(self.positives) * each, "max_components + 1")

    def _scaling(self, shared: np.ndarray) -> Scaling:
        return Scaling(shared[4 : 4 + self.d], shared[4 + self.d : 4 + 2 * self.d])

    def _layout(self, shared: np.ndarray) -> list[tuple[int, str]]:
        return [(int(k), _SOLVERS[int(solver)]) for k, solver in shared[4 + 2 * self.d : self.opening].reshape(-1, 2)]

    @property
    def heads(self) -> list[TaskEffects]:
        shared = self.store.shared
        if self._opened[0] is not shared:
            heads, at = [], self.opening
            for k, solver in self._layout(shared):
                heads.append(TaskEffects(shared[at:], self._scaling(shared), k, solver))
                at += head_size(self.d, k, solver)
            self._opened = shared, heads
        return self._opened[1]

    def data(self, h: int) -> layout.Data:
        store = self.store
        stand_ins = store.tables[f"stand_ins{h}"].array if self.has_stand_ins else NOTHING
        return store.tables["records"].array, store.arena.array, store.extents, stand_ins

    def terms(self, h: int) -> np.ndarray:
        return self.store.table(f"terms{h}")

    def change(self, ids: list[Any], keys: list[Any], action: Callable[[np.ndarray], Any]) -> Any:
        """`action(slots)` on these tasks, whole or not at all."""

        def run() -> Any:
            slots = self.store.open_many(ids, keys)
            try:
                result = action(slots)
            except Overflow as error:
                raise_for(NOT_FINITE, self.store.index.ids[error.args[0]], {})
            if self.has_stand_ins:
                self.store.drop_rows(slots)
            return result

        return self.store.atomically(run)

    def learn(self, rows: Design, decay: float, options: Options) -> None:
        """Take in rows, and then either calibrate or make one ELLA step."""
        store, clock = self.store, options.clock
        earlier = len(store)

        def learn_tasks(slots: np.ndarray) -> None:
            python_lap(clock, phase.CHECKS)
            strain, counters = self.take_in(rows, slots, decay, options.threads), store.shared
            python_lap(clock, phase.FIT)
            doubled = counters[SEEN] >= 2 * counters[SEEN_THEN] or len(store) >= 2 * counters[TASKS_THEN]
            strained = strain > _STRAIN * counters[WEIGHT_THEN]
            if not counters[TASKS_THEN] or strain == math.inf or (options.auto_refine and (doubled or strained)):
                self.calibrate(options)
                python_lap(clock, phase.CALIBRATE)
            else:
                for h in range(len(self.positives)):
                    self._step(h, slots, earlier, options)

        self.change(rows.groups.ids, rows.groups.keys, learn_tasks)

    def take_in(self, rows: Design, slots: np.ndarray, decay: float, threads: int) -> float:
        """Returns how far the rows strain the scaling."""
        store, starts = self.store, rows.groups.starts
        places = store.place_many(slots, rows.groups)
        data, scaling = self.data(0), self._scaling(store.shared)[:]

        def take_part(part: slice, work: np.ndarray) -> float:
            t, strain = take_in(rows.batch, starts[part.start :], slots[part], places[part], decay, data, scaling, work)
            if t >= 0:
                names = self.columns.source_names()
                raise_for(NOT_FINITE, rows.groups.ids[part.start + t], {"X": rows.X, "y": rows.y}, names)
            return strain

        parts = [slice(0, 1)] if len(slots) == 1 else chunks((np.diff(starts) + 20.0) * (self.d + 4) ** 2)
        strain = max(run_all(take_part, parts, threads, self.work))
        store.shared[SEEN] += rows.weights.sum() if len(rows.weights) else len(rows.y)
        if self.has_stand_ins and decay != 1.0:
            for h in range(len(self.positives)):
                self.data(h)[3][slots] *= np.r_[
                    decay, np.ones(2 * self.d - 2), np.full(self.d * (self.d + 3) // 2, decay)
                ]
        return strain

    def settle(
        self, h: int, slots: np.ndarray, threads: int, clock: np.ndarray
    ) -> Iterator[tuple[np.ndarray, TaskFits]]:
        """Fit tasks under a head's prior as it stands."""
        head, data = self.heads[h], self.data(h)
        parts = [slots] if len(slots) == 1 else cut_tasks(data, slots, self.d)
        clock = clock if len(parts) == 1 else NO_INTEGERS

        def fit(part: np.ndarray, work: np.ndarray) -> tuple[np.ndarray, TaskFits]:
            return part, Shard(data, part).run(SETTLE, head.for_learning, None, work, clock)

        return in_order(fit, parts, threads, head.work)

    def _step(self, h: int, slots: np.ndarray, earlier: int, options: Options) -> None:
        head, terms, clock, revisited = self.heads[h], self.terms(h), options.clock, False
        for part, swept in list(self.settle(h, slots, options.threads, clock)):
            python_lap(clock, phase.FIT)
            if min(part.tolist()) < earlier:
                head.withdraw(terms[part])
                revisited = True
            head.add(swept.terms)
            terms[part] = swept.terms
            if self.has_stand_ins:
                self.data(h)[3][part] = swept.stand_ins
        if revisited and head.has_lost_digits():
            head.sum_afresh(terms)
        python_lap(clock, phase.ACCUMULATE)
        head.solve()
        python_lap(clock, phase.SOLVE)

    def calibrate(self, options: Options, remote: Tasks | None = None) -> None:
        """Replace all but the tasks' data. The store must be open. `remote` holds the rows, if they are not here."""
        self.check_sizes(options.max_components)
        store, count, d = self.store, len(self.store), self.d
        scaling, priors = Scaling.of(store.table("records"), d - 1), []
        tables: dict[str, np.ndarray] = {}
        with options.progress() as tick:

            def tick_one(share: float) -> None:
                tick(share / len(self.positives))

            for h, positive in enumerate(self.positives):
                tasks = remote or LocalTasks(self.data(h), np.arange(count), d, options.threads)
                first = Prior.first(self.family, positive, scaling)
                prior, parts = calibrate(tasks, first, options.max_components, self.seed, tick_one)
                priors.append(prior)
                tables |= self._gather(h, prior.k, parts, all_have_rows=remote is not None)
        plan = [(prior.k, fastest_solver(d, prior.k + 1)) for prior in priors]
        shared, seen = np.zeros(self.opening + sum(head_size(d, *head) for head in plan)), store.shared[SEEN]
        counters = seen, seen, count, store.table("records")[:, WEIGHT].sum()
        shared[: self.opening] = np.concatenate([counters, *scaling, *[(k, _SOLVERS.index(name)) for k, name in plan]])
        store.shared = shared
        store.replace(**tables)
        for h, (head, prior) in enumerate(zip(self.heads, priors)):
            head.set_prior(prior)
            head.sum_afresh(self.terms(h))
            head.solve()

    def _gather(
        self, h: int, k: int, parts: Iterator[tuple[np.ndarray, TaskFits]], all_have_rows: bool
    ) -> dict[str, np.ndarray]:
        tables = {f"terms{h}": zeros((len(self.store), terms_width(self.d, k)))}
        if self.has_stand_ins:
            tables[f"stand_ins{h}"] = self.store.table(f"stand_ins{h}").copy()
        for slots, swept in parts:
            tables[f"terms{h}"][slots] = swept.terms
            if self.has_stand_ins:  # one without new rows stays in its own units, so no later scaling can blur it
                fresh = all_have_rows | (self.store.extents[slots, COUNT] > 0)
                tables[f"stand_ins{h}"][slots[fresh]] = swept.stand_ins[fresh]
        return tables

    def refine(self, options: Options) -> None:
        if len(self.store):
            self.change([], [], lambda _: self.calibrate(options))

    def blank(self, columns: Schema | None = None) -> "MixedModel":
        return MixedModel(columns or self.columns, self.classes, self.family, self.keep_rows, self.seed)

    def with_columns(self, columns: Schema) -> "MixedModel":
        state = self.blank(columns)
        state.store = self.store.copy()
        return state

    def widened(self, columns: Schema) -> "MixedModel":
        """A copy of the tasks' data for columns with more levels. It has no heads until it learns."""
        state, now = self.blank(columns), {source: at for at, source in enumerate(columns.sources())}
        moved = np.array([now[source] for source in self.columns.sources()], np.int64)
        arrays = {name: array for name, array in self.store.export().items() if not name.startswith("terms")}
        arrays = {name: widen(name, array, moved, columns.features) for name, array in arrays.items()}
        state.store.shared[SEEN] = self.store.shared[SEEN]
        state.store.restore(self.store.index.ids, arrays | {"shared": state.store.shared})
        return state

    def without(self, slot: int) -> "MixedModel":
        state = self.blank()
        state.store = self.store.without(slot)
        # A task of huge weight would otherwise put off every later calibration.
        counters, weight = state.store.shared[:4], state.store.table("records")[:, WEIGHT].sum()
        counters[:] = np.minimum(counters, [weight, weight, len(state.store), weight])
        for h, head in enumerate(state.heads):
            head.sum_afresh(state.terms(h))
            head.solve()
        return state

    def rows_seen(self) -> np.ndarray:
        return self.store.table("records")[:, ROWS].astype(np.int64)

    def facts(self) -> list[CoefficientReport]:
        labels = [None] if self.classes is None or len(self.classes) == 2 else self.classes.tolist()
        return [head.facts(self.terms(h), label) for h, (head, label) in enumerate(zip(self.heads, labels))]

    def score_gaps(self, slot: int) -> np.ndarray:
        """Each task's mean squared difference from one task's scores, over the rows of all tasks."""
        moments, gaps = pooled_moments(self.store.table("records"), self.heads[0].scaling), np.zeros(len(self.store))
        for h, head in enumerate(self.heads):
            thetas = head.target_units()[1] * head.describe(self.terms(h))[0]
            gaps += (((thetas - thetas[slot]) @ moments) * (thetas - thetas[slot])).sum(axis=1)
        return gaps

    def try_out(self, rows: Design) -> list[CandidateFit]:
        trial = self.blank()
        trial.store.shared = self.store.shared.copy()

        def fit(slots: np.ndarray) -> list[list[np.ndarray]]:
            trial.take_in(rows, slots, 1.0, 1)
            return [
                [swept.terms for _, swept in trial.settle(h, slots, 1, NO_INTEGERS)] for h in range(len(self.heads))
            ]

        fits = trial.change(rows.groups.ids, rows.groups.keys, fit)
        return [head.trial(np.vstack(terms)) for head, terms in zip(self.heads, fits)]

    def describe(self) -> dict[str, Any]:
        return {"family": self.family, "keep_rows": self.keep_rows, "seed": self.seed}

    def expect(self, shared: np.ndarray) -> None:
        """Lay out this empty state for a saved shared array."""
        plan = self._layout(shared)
        if not all(0 <= k <= self.d for k, _ in plan) or len(plan) != len(self.positives):
            raise ValueError("its number of components is invalid")
        if self.opening + sum(head_size(self.d, *head) for head in plan) != len(shared):
            raise ValueError("its sizes do not match its arrays")
        self.check_sizes(max(k for k, _ in plan))
        self.store.shared = shared
        self.store.replace(**{f"terms{h}": np.zeros((0, terms_width(self.d, k))) for h, (k, _) in enumerate(plan)})

    def check_restored(self) -> None:
        records = self.store.table("records")
        if not ((records[:, KIND] == MOMENTS).all() and (records[:, WEIGHT] > 0).all()):
            raise ValueError("a task's record is invalid")
        for h, head in enumerate(self.heads):
            scalars, noise_and_tau = head.scalars, self.terms(h)[:, : layout.FREEDOM]
            positive = head.psi, head.ridge, noise_and_tau, scalars[[layout.TYPICAL, layout.TRUST]]
            if scalars[layout.FAMILY] != self.family or not all((numbers > 0).all() for numbers in positive):
                raise ValueError("its prior is invalid")
