"""Random sequences of every public call, on two models that must stay equal and hold the rows of a plain ledger.

One is read from another thread, in the middle of its changes, and is now and then replaced by its pickle or file.
If it calibrates in the background, the other does so in its calls, and they must be equal whenever it has caught up.
ELLAFAST_SEQUENCES is the number of sequences for each kind of model.
"""

import copy
import os
import pickle
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

import ellafast
from ellafast import ELLA, ELLAClassifier, ELLARegressor
from ellafast._mixed import schedule
from tests.streams import fingerprint

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

SEQUENCES = int(os.environ.get("ELLAFAST_SEQUENCES", "3"))
GROUPED = {"group_columns": ["week", "region"]}
TIMED = {"time_column": "time", "season_length": 4}
BESIDE = {"auto_refine": "background"}
# The model, and its number of classes; or 0 for numbers and 1 for counts.
KINDS = {
    "squared": (ELLARegressor(), 0),
    "squared_by_hand": (ELLARegressor(auto_refine=False), 0),
    "squared_grouped": (ELLARegressor(**GROUPED), 0),
    "squared_grouped_no_rows": (ELLARegressor(keep_rows=False, **GROUPED), 0),
    "counts_grouped": (ELLARegressor(loss="poisson", **GROUPED), 1),
    "counts_no_rows": (ELLARegressor(loss="poisson", keep_rows=False), 1),
    "two_no_rows": (ELLAClassifier(keep_rows=False), 2),
    "three": (ELLAClassifier(), 3),
    "squared_timed": (ELLARegressor(**TIMED, **GROUPED), 0),
    "counts_timed_no_rows": (ELLARegressor(loss="poisson", keep_rows=False, **TIMED), 1),
    "three_timed": (ELLAClassifier(**TIMED), 3),
    "squared_beside": (ELLARegressor(**BESIDE), 0),
    "counts_grouped_beside": (ELLARegressor(loss="poisson", **GROUPED, **BESIDE), 1),
    "timed_no_rows_beside": (ELLARegressor(keep_rows=False, **TIMED, **BESIDE), 0),
    "ella": (ELLA(k=2), 0),
    "ella_two": (ELLA(k=2, learner="logistic"), 2),
}

# Each gets a model, some rows and a task. One that a kind of model lacks, or that comes too early, gives its error.
READS = {
    "tasks": lambda model, X, task: model.tasks_,
    "repr": lambda model, X, task: repr(model).partition(" <")[2],
    "predict": lambda model, X, task: model.predict(X, task),
    "predict_one": lambda model, X, task: model.predict_one(X.iloc[0].to_dict(), task),
    "predict_proba": lambda model, X, task: model.predict_proba(X, task),
    "predict_interval": lambda model, X, task: model.predict_interval(X, task),
    "score": lambda model, X, task: model.score(X, np.arange(len(X)) % 2, task),
    "coef": lambda model, X, task: model.coef_,
    "codes": lambda model, X, task: model.codes_,
    "basis": lambda model, X, task: model.basis_,
    "importances": lambda model, X, task: model.feature_importances_,
    "recent_error": lambda model, X, task: model.recent_error_,
    "task_table": lambda model, X, task: model.task_table(),
    "population_table": lambda model, X, task: model.population_table(label=_label(model)),
    "group_table": lambda model, X, task: model.group_table("week", label=_label(model)),
    "effect": lambda model, X, task: model.effect("a", task, label=_label(model)),
    "similar_tasks": lambda model, X, task: model.similar_tasks(task),
    "summary": lambda model, X, task: model.summary(task),
}
FAULTS = ("gap in X", "gap in y", "short y", "lost column", "weight", "decay", "overflow", "event", "unknown task")

tasks, reads = st.integers(0, 29), st.sampled_from(list(READS))
decays = st.sampled_from([1.0, 1.0, 0.95, 0.5, 0.0])
# A read, and the points of a change at which it comes.
glances = st.tuples(reads, st.sets(st.integers(0, 12) | st.integers(0, 400), min_size=1, max_size=2))


def _label(model):
    return 1 if isinstance(model, ELLAClassifier) else None


def interleaved(change, model, points, glance):
    """Run a change, and `glance` at these of its function calls, counting those at which a reader need not wait."""
    count, last = -1, max(points)

    def pause(frame, event, _):
        nonlocal count
        if event == "call" and not model._lock._is_owned() and (count := count + 1) in points:
            glance()
        if count >= last:
            sys.setprofile(None)

    sys.setprofile(pause)
    try:
        change(model)
    finally:
        sys.setprofile(None)


class Twins(RuleBasedStateMachine):
    def __init__(self, model, classes, reader, path):
        super().__init__()
        self.blank, self.plain, self.watched = model, copy.deepcopy(model), copy.deepcopy(model)
        self.classes, self.reader, self.path = classes, reader, path
        self.is_beside = getattr(model, "auto_refine", None) == "background"
        if self.is_beside:
            self.plain.auto_refine = True
        self.groups = getattr(model, "group_columns", None) or []
        self.is_timed, self.now = getattr(model, "time_column", None) is not None, 0
        self.told = {"classes": list(range(classes))} if classes > 1 else {}
        self.seen, self.held = Counter(), []  # each task's count of rows; the rows that were not replaced
        self.knows_levels = True  # without kept rows, a model can only guess where those that go had lain

    def draw(self, owners):
        rng, task = self.rng, np.array(owners)
        X = pd.DataFrame(rng.normal(size=(len(task), 2)), columns=["a", "b"])
        score = X.a * np.cos(task) + np.sin(task) + rng.normal(size=len(task))
        if self.groups:
            X = X.assign(week=rng.geometric(0.4, len(task)), region=task // 4)
            score += np.cos(X.week)
        if self.is_timed:  # a call's rows span some steps, and may lie behind their tasks' latest
            X["time"], self.now = (
                self.now + rng.integers(-2, 2 + len(task) // 6, len(task)),
                self.now + 1 + len(task) // 6,
            )
            score += np.sin(np.pi * X.time / 2)
        if self.classes > 1:
            return X, np.digitize(score, [0] if self.classes == 2 else [-0.5, 0.5]), task
        return X, rng.poisson(np.exp(1 + score / 3)) if self.classes else score.to_numpy(), task

    def enter(self, X, y, task, decay, weights=None):
        weights = np.ones(len(y)) if weights is None else weights
        for row in self.held:
            row["weight"] *= decay if row["task"] in task else 1
        self.drop(lambda row: not row["weight"])
        self.held += X.assign(y=y, task=task, weight=weights).to_dict("records")
        self.seen.update(task.tolist())

    def drop(self, goes):
        self.knows_levels &= self.blank.keep_rows or not any(map(goes, self.held))
        self.held = [row for row in self.held if not goes(row)]

    def look(self, model, name):
        try:
            return pickle.loads(pickle.dumps(READS[name](model, self.probe, 1)))
        except (AttributeError, KeyError, ValueError) as error:
            is_lacking = isinstance(error, AttributeError) and (error.obj is model or name == "predict_proba")
            assert is_lacking or 1 not in self.known(model) or name == "group_table", error
            return type(error).__name__

    def known(self, model):
        return [] if model._state is None else model.tasks_

    def change(self, call, glance):
        """What the other thread reads must be the model before the call or after it."""
        (name, points), found = glance, []
        before = self.look(self.plain, name)
        call(self.plain)
        interleaved(
            call,
            self.watched,
            points,
            lambda: found.append(self.reader.submit(self.look, self.watched, name).result(60)),
        )
        if self.is_beside:  # what was read came from a stand-in, or may have
            return self.check_tasks()
        for result in found:
            try:
                np.testing.assert_equal(result, before)
            except (AssertionError, ValueError):
                np.testing.assert_equal(result, self.look(self.plain, name))

    def check_tasks(self):
        assert self.known(self.watched) == self.known(self.plain)

    def check_equal(self):
        ours, theirs = (fingerprint(model) for model in (self.watched, self.plain))
        assert (ours[0].replace("'background'", "True"), ours[1]) == theirs

    @initialize(seed=st.integers(0, 1000), count=st.sampled_from([24, 24, 3, 0]))
    def start(self, seed, count):
        self.rng = np.random.default_rng(seed)
        self.probe = self.draw([1] * 4)[0]
        if count:
            self.fit(count, ("tasks", {0}))

    @precondition(lambda self: len(self.seen) < 3)
    @rule(count=st.integers(1, 24), glance=glances)
    def fit(self, count, glance):
        rows = self.draw(np.tile(np.arange(count), 6))
        self.change(lambda model: model.fit(*rows, **self.told), glance)
        self.seen, self.held, self.knows_levels = Counter(), [], True
        self.enter(*rows, 1.0)

    @rule(owners=st.lists(tasks, min_size=1, max_size=4), decay=decays, is_weighted=st.booleans(), glance=glances)
    def partial_fit(self, owners, decay, is_weighted, glance):
        rows = self.draw(owners * 4)
        weights = self.rng.uniform(0.5, 2, 4 * len(owners)) if is_weighted else None
        self.change(lambda model: model.partial_fit(*rows, sample_weight=weights, decay=decay, **self.told), glance)
        self.enter(*rows, decay, weights)

    @rule(task=tasks, decay=decays, glance=glances)
    def learn_one(self, task, decay, glance):
        (X, y, owners), told = self.draw([task]), {} if self.seen else self.told
        if isinstance(self.blank, ELLA):
            self.change(lambda model: model.partial_fit(X, y, task, decay=decay, **told), glance)
        else:
            [row] = X.to_dict("records")
            self.change(lambda model: model.learn_one(row, y.item(), task, decay=decay, **told), glance)
        self.enter(X, y, owners, decay)

    @precondition(lambda self: self.seen)
    @rule(at=tasks, glance=glances)
    def forget(self, at, glance):
        task = list(self.seen)[at % len(self.seen)]
        self.change(lambda model: model.forget(task), glance)
        del self.seen[task]
        self.drop(lambda row: row["task"] == task)

    @precondition(lambda self: self.seen)
    @rule(at=tasks, task=tasks, name=reads, point=st.integers(2, 10))
    def forget_between_events(self, at, task, name, point):
        """The reader finds a vacant slot, while the writer goes on with what it kept from the first event."""
        self.learn_one(task, 1.0, (name, {0}))
        self.forget(at, (name, {0}))
        self.learn_one(task, 1.0, ("tasks", {point}))

    @precondition(lambda self: self.seen)
    @rule(glance=glances)
    def refine(self, glance):
        self.change(lambda model: model.refine(), glance)

    @rule(names=st.lists(reads, min_size=3, max_size=3))
    def read(self, names):
        if self.is_beside:
            self.check_equal()
        for name in names:
            np.testing.assert_equal(
                self.reader.submit(self.look, self.watched, name).result(60), self.look(self.plain, name)
            )

    @rule(way=st.sampled_from(["pickle", "file", "copy"]))
    def resume(self, way):
        if way == "file":
            self.reader.submit(self.watched.save, self.path).result(60)
            self.watched = ellafast.load(self.path)
        else:
            self.watched = copy.deepcopy(self.watched) if way == "copy" else pickle.loads(pickle.dumps(self.watched))
        self.check_equal()

    @precondition(lambda self: self.seen)
    @rule(fault=st.sampled_from(FAULTS), task=tasks, decay=decays)
    def bad_input(self, fault, task, decay):
        """Only one model gets it. The fault is in the last row, after those of a new task."""
        (X, y, owners), model, weights = self.draw([99, 99, task, task]), self.watched, None
        is_last = np.arange(4) == 3
        X = X.assign(b=np.where(is_last, {"gap in X": np.nan, "event": np.inf, "overflow": 1e300}.get(fault, 0), X.b))
        X = X.drop(columns="b") if fault == "lost column" else X
        y = np.where(is_last, np.nan, y) if fault == "gap in y" else y[: 3 if fault == "short y" else 4]
        weights, decay = 1 - 2.0 * is_last if fault == "weight" else None, 2.0 if fault == "decay" else decay
        with pytest.raises((ValueError, KeyError)):
            if fault == "unknown task":
                model.forget(99)
            elif fault == "event" and hasattr(model, "learn_one"):
                model.learn_one(X.to_dict("records")[3], y[3].item(), task, decay=decay)
            else:
                model.partial_fit(X, y, owners, sample_weight=weights, decay=decay)

    def check_ledger(self, model):
        assert self.known(model) == list(self.seen)
        if self.seen:
            table = model.task_table()
            assert dict(zip(table["task"], table["rows"])) == self.seen
        for name in self.groups if self.seen and self.knows_levels else ():
            table = model.group_table(name)
            assert dict(zip(table["level"], table["rows"])) == Counter(row[name] for row in self.held)

    @invariant()
    def holds_the_ledger(self):
        self.check_ledger(self.watched if self.is_beside else self.plain)

    def teardown(self):
        if sys.exception() is not None or not hasattr(self, "rng"):
            return
        self.check_ledger(self.watched)
        self.check_equal()
        if self.seen and self.blank.keep_rows:
            self.check_values()

    def check_values(self):
        """Counts could be right and rows wrong, so compare with one fit to the ledger."""
        rows = pd.DataFrame(sorted(self.held, key=lambda row: list(self.seen).index(row["task"])))
        X, fresh = rows[self.probe.columns], copy.deepcopy(self.blank)
        fresh.fit(X, rows.y, rows.task, sample_weight=rows.weight, **self.told)
        if isinstance(fresh, ELLA):
            ours, theirs = ([model.summary(task)[0] for task in self.seen] for model in (self.watched, fresh))
        else:
            method = "predict_proba" if self.told else "predict"
            ours, theirs = (getattr(model, method)(X, rows.task) for model in (self.watched.refine(), fresh))
        np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=1e-3)


@pytest.fixture(params=KINDS)
def new_twins(request, monkeypatch, tmp_path):
    monkeypatch.setattr(schedule, "_MATTERS", 0.1)  # so that ten tasks are enough to forget one in place
    with ThreadPoolExecutor(1) as reader:
        yield lambda: Twins(*KINDS[request.param], reader, tmp_path / "model")


def test_any_sequence_of_calls(new_twins):
    options = settings(max_examples=SEQUENCES, stateful_step_count=20, phases=[Phase.generate])
    run_state_machine_as_test(new_twins, settings=options)


def test_a_sequence_with_every_call(new_twins):
    """A few random ones may each leave some out."""
    twins = new_twins()
    twins.start(seed=0, count=30)
    for point in range(2, 8):
        twins.forget_between_events(at=point, task=0, name="repr", point=point)
        twins.check_ledger(twins.watched)
    for decay, way in ((0.0, "pickle"), (0.5, "file"), (0.95, "copy")):
        twins.partial_fit([0, 1, 2], decay, is_weighted=decay > 0, glance=("predict", {5, 50}))
        twins.learn_one(8, decay, ("coef", {5, 50}))
        twins.holds_the_ledger()
        twins.resume(way)
    for fault in FAULTS:
        twins.bad_input(fault, task=1, decay=0.0)
    twins.read(READS)
    twins.teardown()
