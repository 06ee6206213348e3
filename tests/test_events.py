"""The step of a single row beside the general one, its shelves and its journal; and rows that owe their decay."""

import copy
import decimal
import json
import pickle
import sys

import numpy as np
import pandas as pd
import pytest

from ellafast import ELLAClassifier, ELLARegressor
from ellafast._mixed.stream.kernels.frames import LAG
from ellafast._store.rows import START
from tests.models import same
from tests.streams import fingerprint
from tests.tables import TARGETS, World
from tests.test_interrupts import interrupt_at
from tests.test_serving import in_stages

BOTH = ("week", "region")
SETTINGS = [(target, (), {}, 1.0) for target in TARGETS]
SETTINGS += [(target, BOTH, {}, 1.0) for target in ("squared_error", "poisson", "two", "three")]
SETTINGS += [
    ("squared_error", BOTH, {"group_slopes": {"week": ["a"], "region": ["b"]}}, 1.0),
    ("two", BOTH, {"group_slopes": {"week": ["a"], "region": ["b"]}, "keep_rows": False}, 1.0),
    ("squared_error", ("week",), {}, 0.97),
    ("poisson", BOTH, {"keep_rows": False}, 0.97),
    ("three", (), {"keep_rows": False}, 1.0),
]


def learn_each(model, X, y, decay=1.0):
    for row, target in zip(X.to_dict("records"), y.tolist()):
        model.learn_one(row, target, decay=decay)
    return model


@pytest.mark.parametrize(("target", "groups", "options", "decay"), SETTINGS)
def test_events_end_where_the_general_step_does(target, groups, options, decay):
    """Some of the tasks and levels are new. The two differ by a small part of what the events have taught."""
    world = World(target, groups, tasks=12)
    (X, y), new, (held, _) = world.draw(16), world.draw(8), world.draw(10)
    known = (X["task"] < 10) & (X.get("week", 0) < 10)
    before = world.new(auto_refine=False, **options).fit(X[known], y[known])
    quick, general = (
        learn_each(model, *new, decay) for model in (copy.deepcopy(before), in_stages(copy.deepcopy(before)))
    )
    old, found, expected = (world.output(model, held) for model in (before, quick, general))
    assert np.linalg.norm(found - expected) < 0.08 * np.linalg.norm(old - expected)
    assert quick.recent_error_ == pytest.approx(general.recent_error_, rel=0.02)
    for name, term in quick._state.learners.items():
        other = general._state.terms[name]
        np.testing.assert_allclose(term.table[:, :2], other.table[:, :2])
        np.testing.assert_allclose(term.split(term.table)[1], other.split(other.table)[1], rtol=0.1, atol=0.3)
        same(*(model._state.store.table("homes")[:, : len(groups)] for model in (quick, general)), 0)


@pytest.mark.parametrize("target", ["squared_error", "three"])
def test_an_event_is_judged_by_the_forecast_that_a_batch_gets(target):
    world = World(target, tasks=9)
    model, (X, y) = world.new(auto_refine=False).fit(*world.draw(12)), world.draw(3)
    learn_each(model, X[1:], y[1:])
    quick, general = (learn_each(own, X[:1], y[:1]) for own in (copy.deepcopy(model), in_stages(model)))
    same(quick._state.store.table("errors"), general._state.store.table("errors"), 1e-9)


def test_a_count_far_above_its_forecast_is_fitted_as_from_scratch():
    world = World("poisson", (), tasks=8)
    X, y = world.draw(10)
    y = np.where(X["task"] == 0, 0, y)
    model, row = world.new(auto_refine=False).fit(X, y), X[X["task"] == 0][:1]
    quick, general = (learn_each(own, row, np.array([60])) for own in (copy.deepcopy(model), in_stages(model)))
    assert quick.predict(row) == pytest.approx(general.predict(row), rel=0.02)


def timed(tasks=4, steps=40):
    rng, task = np.random.default_rng(0), np.tile(np.arange(tasks), steps)
    X = pd.DataFrame({"a": rng.normal(size=len(task)), "time": np.arange(len(task)) // tasks, "task": task})
    return X, rng.normal(X["a"] + np.sin(X["time"] / 3) + task)


def case(kind):
    """A model that has had events, further rows, and a decay."""
    if kind == "clock":
        X, y = timed()
        model = ELLARegressor("task", time_column="time", season_length=7, auto_refine=False).fit(X[:100], y[:100])
        return learn_each(model, X[100:110], y[100:110]), X[110:], y[110:], 1.0
    world = World("two", (), tasks=2) if kind == "fading" else World("three", tasks=6)
    model, (X, y) = world.new(auto_refine=False).fit(*world.draw(300 if kind == "fading" else 10)), world.draw(30)
    learn_each(model, X[:10], y[:10], decay := 0.99 if kind == "fading" else 1.0)
    return model, X[10:].assign(week=99) if kind == "new level" else X[10:], y[10:], decay


@pytest.mark.parametrize("kind", ["levels", "new level", "clock", "fading"])
def test_an_interrupted_event_leaves_no_trace(kind):
    model, X, y, decay = case(kind)
    row, before = X[:1].to_dict("records")[0], fingerprint(model)
    after = learn_each(copy.deepcopy(model), X[:1], y[:1], decay)
    for line in range(1, 2000, 2):
        interrupt_at(line, lambda: model.learn_one(row, y[0].item(), decay=decay))
        if fingerprint(model) != before:
            break
    assert line > 60
    for name, array in model._export()[1].items():
        np.testing.assert_allclose(array, after._export()[1][name], rtol=1e-9, atol=1e-12, err_msg=name)


@pytest.mark.parametrize("kind", ["levels", "clock"])
def test_events_follow_tables_that_move(kind):
    """New tasks and levels make every table grow, and batches come between. A copy has fresh shelves each time."""
    model, X, y, _ = case(kind)
    X = X[:45].assign(task=np.arange(45), **({"week": np.arange(45)} if kind == "levels" else {}))
    twin = copy.deepcopy(model)
    for i in range(0, 45, 3):
        learn_each(model, X[i : i + 2], y[i : i + 2]).partial_fit(X[i + 2 : i + 3], y[i + 2 : i + 3])
        for j in range(i, i + 3):
            twin = copy.deepcopy(twin).partial_fit(X[j : j + 1], y[j : j + 1])
    for name, array in model._export()[1].items():
        np.testing.assert_allclose(array, twin._export()[1][name], rtol=1e-9, atol=1e-12, err_msg=name)


def long_tasks(rows):
    rng, task = np.random.default_rng(0), np.tile([0, 1], rows)
    X = rng.normal(size=(len(task), 2))
    return X, rng.logistic(X[:, 0] + task) > 0, task


@pytest.mark.parametrize("each", [1, 2])
def test_rows_that_owe_a_decay_are_read_and_saved_with_it(each):
    X, y, task = long_tasks(1500)
    model, weights = ELLAClassifier(auto_refine=False).fit(X[:2000], y[:2000], task[:2000]), np.ones(len(y))
    store, moves = model._state.store, 0
    for i in range(2000, 3000, each):
        decay, own, start = (0.999, 0.99, 1.0)[i % 3], slice(i, i + each), store.extents[0, START]
        if each == 1:
            model.learn_one(X[i], y[i], task[i], decay=decay)
        else:
            model.partial_fit(X[own], y[own], task[own], decay=decay)
        weights[:i][np.isin(task[:i], task[own])] *= decay
        moves += store.extents[0, START] != start
    expected = np.concatenate([weights[task == t] for t in (0, 1)])
    assert store.fading and moves < 50
    np.testing.assert_allclose(model._export()[1]["rows"][:, -1], expected, rtol=1e-11)
    np.testing.assert_allclose(store.rows_of(1)[:, -1], expected[1500:], rtol=1e-11)
    np.testing.assert_allclose(store.rows_at(store.extents[:, START])[:, -1], expected[[0, 1500]], rtol=1e-11)
    loaded = pickle.loads(pickle.dumps(model))
    for own in (model, loaded):
        for i in range(200):
            own.learn_one(X[i], y[i], task[i], decay=0.99)
    same(model.coef_, loaded.coef_, 1e-9)
    exact = copy.deepcopy(model).partial_fit(X[:2], y[:2], [0, 1], sample_weight=[1e-6, 1e-6], decay=0.9)
    same(model.predict_proba(X[:50], task[:50]), exact.predict_proba(X[:50], task[:50]), 0.02)
    same(model.refine().coef_, loaded.refine().coef_, 1e-6)


def test_rows_that_owe_a_decay_are_still_dropped_under_a_clock():
    X, y = timed(1, 1500)
    model = ELLARegressor("task", time_column="time", auto_refine=False).fit(X[:300], y[:300])
    weights = learn_each(model, X[300:], y[300:], 0.92)._export()[1]["rows"][:, -1]
    assert 490 < len(weights) < 700
    np.testing.assert_allclose(weights, 0.92 ** np.arange(len(weights))[::-1], rtol=1e-11)


def a_run_of_events(target, count):
    """With tasks that come again, a new one, and one that turns wild."""
    world = World(target, tasks=6)
    (X, y), (more, targets) = world.draw(20), world.draw(10)
    model = world.new(auto_refine=False, unknown_task="population").fit(X[X["task"] < 5], y[X["task"] < 5])
    rows = more[:count].to_dict("records")
    rows[7]["a"] = 1e9
    return model, list(zip(rows, targets.tolist()))


@pytest.mark.filterwarnings("ignore:.*far outside")
@pytest.mark.parametrize("target", ["squared_error", "poisson", "three"])
def test_an_event_is_undone_to_the_bit_however_old_the_copy_of_a(target, monkeypatch):
    def fail(*arguments):
        raise MemoryError

    for count in range(8, 40, 3):
        model, events = a_run_of_events(target, count + 1)
        for event in events[:-1]:
            model.learn_one(*event)
        before, stepper = fingerprint(model), model._state.stepper
        step = stepper.whole_step
        with monkeypatch.context() as patch, pytest.raises(MemoryError):
            patch.setattr(stepper, "whole_step", lambda *arguments, step=step: fail(step(*arguments)))
            model.learn_one(*events[-1])
        assert stepper.shelves.journal.marks[LAG] == count % 16
        assert fingerprint(model) == before


@pytest.mark.filterwarnings("ignore:.*far outside")
@pytest.mark.parametrize("target", ["squared_error", "poisson", "two"])
def test_what_is_learned_does_not_depend_on_what_was_asked_before(target):
    (asked, events), (quiet, _) = a_run_of_events(target, 50), a_run_of_events(target, 50)
    for i, (row, y) in enumerate(events):
        for ask in [[asked.predict_one], [asked.sample_one], [asked.predict_one, asked.sample_one]][i % 3]:
            ask(row if i % 4 else events[i - 1][0])
        for model in (asked, quiet):
            if i % 5 == 0:  # between the question and its event
                model.learn_one(row, events[0][1])
            model.learn_one(row, y)
    assert fingerprint(asked) == fingerprint(quiet)


def test_a_dict_is_read_whatever_its_order_and_keeps_its_references():
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 3)), columns=["price", "size", "rain"])
    model, row = (
        ELLARegressor().fit(X, X @ [1.0, 2.0, 4.0], np.arange(60) % 3),
        {"price": 0.5, "size": -1.0, "rain": 1.0},
    )
    expected = model.predict(pd.DataFrame([row]), 0)[0]
    twins = dict(reversed(row.items())), json.loads(json.dumps(row)), row | {"size": -1, "rain": True}
    for twin in (row, *twins, row | {"price": np.float32(0.5)}):
        assert model._find_events().expected(twin, 0) == pytest.approx(expected)
    for odd in ("0.5", None, np.nan, 10**400, decimal.Decimal(1), np.timedelta64(1, "D"), [0.5]):
        assert model._find_events().expected(row | {"price": odd}, 0) is None
    assert model._find_events().expected({"price": 0.5, "size": -1.0, "snow": 1.0}, 0) is None
    twin = {"rain": (cell := float("1.25")), "size": 0.0, "price": 0.0}
    references = sys.getrefcount(cell)
    for _ in range(100):
        model.predict_one(twin, 0)
    assert sys.getrefcount(cell) == references
