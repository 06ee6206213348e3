"""Correcting a model, and keeping it whole under failures, interrupts and threads."""

import concurrent.futures
import copy
import os
import signal
import tempfile
import threading
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule
from sklearn.metrics import log_loss

import ellafast
from ellafast import ELLA, ELLAClassifier, ELLARegressor, datasets
from ellafast._ella.kernels.state import REBUILDS
from tests import naive
from tests.models import KINDS, for_kinds, same
from tests.streams import RidgeLearner, fingerprint, make_stream, rmse, stacked, train


class Lifetime(RuleBasedStateMachine):
    """Whatever happens, the summaries are those of the rows, and the basis is that of the summaries."""

    kinds = KINDS[:4]

    @initialize(data=st.data())
    def begin(self, data):
        self.kind = data.draw(st.sampled_from(self.kinds))
        self.model, self.rows = self.kind.new(), {}

    @rule(
        tasks=st.lists(st.sampled_from([0, 1, "two", (3,), 4]), min_size=1, max_size=3),
        seed=st.integers(0, 99),
        decay=st.sampled_from([1.0, 0.5, 0.0]),
    )
    def add_or_revisit(self, tasks, seed, decay):
        X, y, _ = next(self.kind.stream(rows=6 * len(tasks), seed=seed))
        labels = {"classes": [0, 1]} if self.kind.has_classes else {}
        self.model.partial_fit(X, y, tasks * 6 if len(tasks) > 1 else tasks[0], decay=decay, **labels)
        for task in dict.fromkeys(tasks):
            new = np.c_[X, y, np.ones(len(y))][[task == other for other in tasks * 6]]
            self.rows[task] = np.vstack([self.rows.get(task, new[:0]) * [1, 1, 1, 1, 1, decay], new])

    @precondition(lambda self: self.rows)
    @rule(position=st.integers(0, 9))
    def forget(self, position):
        task = list(self.rows)[position % len(self.rows)]
        self.model.forget(task)
        del self.rows[task]

    @rule()
    def save_and_load(self):
        with tempfile.TemporaryDirectory() as folder:
            self.model.save(Path(folder, "model"))
            self.model = ellafast.load(Path(folder, "model"))

    @rule(last=st.sampled_from([0, "new"]))
    def bad_call(self, last):
        before = fingerprint(self.model)
        with pytest.raises(ValueError, match="NaN"):
            self.model.partial_fit([[1.0] * 4, [np.nan] * 4], [0, 1], [1, last])
        assert fingerprint(self.model) == before

    @invariant()
    def agrees_with_its_rows(self):
        if not self.rows:
            return
        assert self.model.tasks_ == list(self.rows)
        for task, rows in self.rows.items():
            expected = naive.summarize(naive.with_constant(rows[:, :4]), *rows[:, 4:].T, 1e-2, self.model.learner)
            for got, wanted in zip(self.model.summary(task), expected):
                same(got, wanted)
        assert naive.basis_residual(self.model) < 1e-8


class EstimatorLifetime(Lifetime):
    """Whatever happens, the sums are those of the summaries, and `refine` gives what a fit on the rows gives."""

    kinds = KINDS[6:9]

    @invariant()
    def agrees_with_its_rows(self):
        if not self.rows:
            return
        assert self.model.tasks_ == list(self.rows)
        afresh = copy.deepcopy(self.model)
        afresh._state.sum_afresh()
        X = np.vstack(list(self.rows.values()))[:, :4]
        task = [task for task, rows in self.rows.items() for _ in rows]
        same(self.kind.output(self.model, X, task), self.kind.output(afresh, X, task))

    @precondition(lambda self: self.rows)
    @rule()
    def refine(self):
        table = np.vstack(list(self.rows.values()))
        X, y, weights = table[:, :4], *table[:, 4:].T
        task = [task for task, rows in self.rows.items() for _ in rows]
        labels = {"classes": [0, 1]} if self.kind.has_classes else {}
        fitted = self.kind.new().fit(X, y, task, sample_weight=weights, **labels)
        same(self.kind.output(self.model.refine(), X, task), self.kind.output(fitted, X, task), 1e-4)


TestLifetime, TestEstimatorLifetime = Lifetime.TestCase, EstimatorLifetime.TestCase
TestLifetime.settings = TestEstimatorLifetime.settings = settings(max_examples=30, stateful_step_count=20)


@for_kinds(lambda kind: kind.target == "linear")
@pytest.mark.parametrize("position", [0, 30])
@pytest.mark.parametrize("huge", ["X and y", "y"])
def test_a_huge_mistaken_task_can_be_undone(kind, position, huge):
    (X, y, task), test = datasets.split_tasks(*datasets.make_synthetic(60, 40, 5, 3, random_state=0), random_state=0)
    batches = [(X[task == t], y[task == t], t) for t in range(60)]
    mistake = (X[:20] * (1e8 if huge == "X and y" else 1), 1e8 * y[20:40], "mistake")
    model = train(kind.new(), [*batches[:position], mistake, *batches[position:]])
    if kind.is_ella:
        assert naive.basis_residual(copy.deepcopy(model).partial_fit(*batches[0][:2], "mistake", decay=0.0)) < 1e-7
    model.forget("mistake")
    assert not kind.is_ella or naive.basis_residual(model) < 1e-7
    errors = [rmse(test[1], each.refine().predict(*test[::2])) for each in (model, train(kind.new(), batches))]
    assert errors[0] < 1.02 * errors[1]


def test_a_forgotten_task_of_huge_weight_does_not_put_off_calibration():
    X, y, task = stacked(make_stream())
    model = ELLARegressor().fit(X, y, task).partial_fit(X, y, "mistake", sample_weight=np.full(len(y), 1e9))
    assert fingerprint(model.forget("mistake")) == fingerprint(ELLARegressor().fit(X, y, task))


def test_stand_ins_survive_a_huge_mistaken_task():
    X, y, task = stacked(make_stream("logistic"))
    model = ELLAClassifier(keep_rows=False).fit(X, y, task)
    expected = copy.deepcopy(model).refine().predict_proba(X, task)
    same(model.partial_fit(1e8 * X, y, "mistake").forget("mistake").predict_proba(X, task), expected)


def test_many_revisits_lose_neither_digits_nor_memory():
    """`make test-long` raises the count to a million."""
    X, y, task = datasets.make_synthetic(100, 50, 5, 3, random_state=0)
    model, rng = ELLA(3).fit(X, y, task), np.random.default_rng(0)
    size = len(fingerprint(model)[1])
    for _ in range(int(os.environ.get("ELLAFAST_REVISITS", 50_000)) // 100):
        rows = 50 * rng.permutation(100) + rng.integers(50, size=100)
        model.partial_fit(X[rows], y[rows], task[rows])
    assert naive.basis_residual(model) < 1e-7
    assert len(fingerprint(model)[1]) == size and model._state.store.shared[REBUILDS] == 0


def test_stored_rows_stay_bounded_under_decay_and_without_rows():
    X, y, _ = next(make_stream("logistic"))
    for options, decay, most in [({}, 0.5, 61 * 30 * 4), ({"keep_rows": False}, 1.0, 50)]:
        model = ELLA(2, learner="logistic", **options)
        for _ in range(300):
            model.partial_fit(X, y, 0, decay=decay)
        assert len(model._state.store.arena.array) <= 1.5 * most


def test_refine_reaches_a_joint_optimum():
    model = train(ELLA(3, mu=1e-2, lam=1e-2), make_stream(tasks=30, calls=40))
    before = naive.objective(model)
    assert naive.objective(model.refine()) < before
    assert naive.basis_residual(model) < 1e-8
    for task, code in zip(model.tasks_, model.codes_):
        assert naive.lasso_violation(model.basis_, *model.summary(task), model.mu, code) < 0.02


@for_kinds()
def test_decay_tracks_a_drift_where_the_default_does_not(kind):
    X, y, task = kind.data(rows=100)
    losses = []
    for decay in (0.3, 1.0):
        model = kind.new()
        for sign in [1] * 6 + [-1] * 4:
            model.partial_fit(sign * X, y, task, decay=decay)
        output = kind.output(model, -X, task)
        losses.append(log_loss(y, output) if kind.has_classes else rmse(y, output))
    assert losses[0] < 0.9 * losses[1]


@for_kinds(lambda kind: kind.name in ("logistic", "poisson", "classifier"))
def test_a_quadratic_stands_in_for_rows_at_little_cost(kind):
    batches = list(kind.stream(tasks=20, calls=200, rows=15))
    X, y, task = stacked(batches[150:])
    outputs = [kind.output(train(kind.new(keep_rows=keep), batches[:150]), X, task) for keep in (False, True)]
    losses = [log_loss(y, output) if kind.has_classes else rmse(y, output) for output in outputs]
    assert losses[0] < 1.04 * losses[1]


@for_kinds()
def test_forgetting_every_task_and_starting_again(kind):
    X, y, task = kind.data()
    model = kind.new().fit(X, y, task)
    with pytest.raises(ValueError, match="unknown task 9"):
        model.forget(9)
    assert model.forget(2).tasks_ == [0, 1, 3, 4, 5]
    for known in model.tasks_:
        model.forget(known)
    model = copy.deepcopy(model.refine()).partial_fit(X, y, task)
    if kind.options.get("init") != "random":
        same(kind.output(model, X, task), kind.result(X, y, task))
        return
    # Its random components are now other draws, so it is a new model's equal and not its twin.
    assert naive.basis_residual(model) < 1e-8
    same(naive.objective(model.refine()), naive.objective(kind.new().fit(X, y, task).refine()), 1e-4)


def test_a_learner_that_raises_or_calls_back_changes_nothing():
    class Moody(RidgeLearner):
        def summarize(self, X, y, sample_weight):
            return self.fail() if len(y) == 1 else super().summarize(X, y, sample_weight)

    X, y, task = stacked(make_stream())
    model = ELLA(3, learner=Moody()).fit(X, y, task)
    before = fingerprint(model)
    for fail, error in [(lambda: 1 / 0, ZeroDivisionError), (lambda: model.predict(X, 0), RuntimeError)]:
        model.learner.fail = fail
        with pytest.raises(error):
            model.partial_fit(X, y, [*task[:-1], "last"])
        assert fingerprint(model) == before


@for_kinds(lambda kind: kind.name != "own_learner")
@pytest.mark.parametrize("n_jobs", [1, 2])
def test_an_interrupt_leaves_the_model_as_it_was(kind, n_jobs, monkeypatch):
    X, y, task = kind.data()
    model = kind.new(n_jobs=n_jobs).fit(X, y, task).partial_fit(X, y, task)
    before, rows = fingerprint(model), np.arange(600_000) % len(y)
    # Python drops an interrupt that lands in a finaliser, such as a finished thread's. A user would press again.
    monkeypatch.setattr("sys.unraisablehook", lambda _: signal.setitimer(signal.ITIMER_REAL, 0.001))
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        for delay in (0.002, 0.03, 0.08):
            with pytest.raises(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_REAL, delay)
                model.partial_fit(X[rows], y[rows], np.arange(len(rows)) // 3)
            assert fingerprint(model) == before
    finally:
        monkeypatch.undo()  # an alarm set after the handler has gone would end the process
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)


@for_kinds(lambda kind: kind.name in ("cg", "logistic", "regressor"))
def test_threads_see_only_models_that_some_call_left(kind, tmp_path):
    first, *stream = kind.stream(calls=100)
    twin, model, done = kind.new().partial_fit(*first), kind.new().partial_fit(*first), threading.Event()

    def look(model):
        return kind.output(model, first[0], 0).tobytes()

    allowed = {look(twin)} | {look(twin.partial_fit(*batch)) for batch in stream}

    def watch(read):
        seen = {look(read())}
        while not done.is_set():
            seen.add(look(read()))
        return seen

    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        readers = [lambda: model, lambda: model.save(tmp_path / "model") and ellafast.load(tmp_path / "model")]
        watchers = [pool.submit(watch, read) for read in readers]
        try:
            train(model, stream)
        finally:
            done.set()
    assert all(watcher.result() <= allowed for watcher in watchers)
    assert fingerprint(model) == fingerprint(twin)


@for_kinds(lambda kind: kind.name in ("cholesky", "logistic", "regressor", "classifier"))
def test_results_do_not_depend_on_the_threads(kind):
    X, y, task = kind.data(tasks=400, calls=400, rows=200, features=14)
    one, two = (kind.new(n_jobs=n_jobs).fit(X, y, task).partial_fit(X[::3], y[::3], task[::3]) for n_jobs in (1, 2))
    assert fingerprint(one)[1] == fingerprint(two)[1]
    assert np.array_equal(kind.output(one, X, task), kind.output(two, X, task))


def test_tables_grow_in_place_and_keep_their_rows():
    X, y, task = datasets.make_synthetic(6000, 3, random_state=0)
    whole, pieces = ELLA(2, refresh=0.1).fit(X, y, task), ELLA(2, refresh=0.1)
    for rows in np.split(np.arange(len(y)), 20):
        pieces.partial_fit(X[rows], y[rows], task[rows]).predict(X[rows], task[rows])
    assert fingerprint(pieces) == fingerprint(whole)
    assert (
        ELLARegressor(auto_refine=False).fit(X[:90], y[:90], task[:90]).partial_fit(X, y, task).tasks_ == whole.tasks_
    )
