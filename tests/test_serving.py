"""A model in a service: one row at a time, its track record, long tasks, `forget` in place, and readers."""

import concurrent.futures
import copy
import threading
import warnings

import numpy as np
import pandas as pd
import pytest

import ellafast
from ellafast import ELLAClassifier, ELLARegressor
from ellafast._ella.model import EllaModel
from ellafast._facade import persistent
from ellafast._mixed import learn
from ellafast._mixed.predict import one_row
from ellafast._mixed.schedule import Schedule
from ellafast._mixed.stream import step
from ellafast._mixed.stream.kernels.forecasts import WIDENING
from ellafast._mixed.stream.kernels.step import SKIPPED
from tests.drift import World, coverage, flagged, outcomes
from tests.models import same
from tests.streams import fingerprint
from tests.test_interrupts import interrupt_at

LOSSES = ["squared_error", "poisson", "binomial", "two", "three"]


def new(loss, *arguments, **options):
    if loss in ("two", "three"):
        return ELLAClassifier(*arguments, **options)
    return ELLARegressor(*arguments, loss=loss, **({"exposure_column": "n"} if loss == "binomial" else {}) | options)


def table(loss, each=12, tasks=8):
    X, y, task = World(loss, tasks).rows(each)
    X = pd.DataFrame(X, columns=[*"abc"])
    return X.assign(n=5.0) if loss == "binomial" else X, y, task


def output(model, X, task=None):
    return getattr(model, "predict_proba", model.predict)(X, task)


def output_one(model, row, task=None):
    if hasattr(model, "predict_proba"):
        return list(model.predict_proba_one(row, task).values())
    return model.predict_one(row, task)


def check_events_equal_batches(model, X, y, task, shape=dict, events=10, decay=1.0):
    """Fit all but the last rows, then give those to one copy as events and to another as frames."""
    cut, ids = len(y) - events, lambda rows: None if task is None else task[rows]
    twin = copy.deepcopy(model.fit(X[:cut], y[:cut], ids(slice(cut))))
    for i, row in enumerate(X[cut:].to_dict("records"), cut):
        same(output_one(model, shape(row), ids(i)), output(twin, X[i : i + 1], ids(i))[0], 1e-9)
        assert model.predict_one(shape(row), ids(i)) == pytest.approx(twin.predict(X[i : i + 1], ids(i))[0])
        assert model.learn_one(shape(row), y[i], ids(i), decay=decay) is model
        twin.partial_fit(X[i : i + 1], y[i : i + 1], ids(i), decay=decay)
    same(output(model, X, task), output(twin, X, task), 1e-9)
    same(model.recent_error_, twin.recent_error_, 1e-9)


SHAPES = {
    "dict": dict,
    "reversed": lambda row: dict(reversed(row.items())),
    "numpy scalars": lambda row: {name: np.float64(value) for name, value in row.items()},
    "list": lambda row: list(row.values()),
    "tuple": lambda row: tuple(row.values()),
    "array": lambda row: np.array(list(row.values())),
    "series": pd.Series,
}


@pytest.mark.parametrize("loss", LOSSES)
def test_events_equal_batches_for_every_loss(loss):
    X, y, task = table(loss)
    task[-3] = 99
    check_events_equal_batches(new(loss, unknown_task="population"), X, y, task, decay=0.9)


@pytest.mark.parametrize("shape", SHAPES)
def test_every_shape_of_row(shape):
    check_events_equal_batches(ELLARegressor(), *table("squared_error"), SHAPES[shape], events=3)


COLUMNS = {
    "id": ({}, lambda i: i % 3),
    "category": ({}, lambda i: np.where(i == i[-3], "new", np.array([*"xyz"])[i % 3])),
    "flag": ({}, lambda i: i % 3 == 0),
    "date": ({}, lambda i: pd.Timestamp("2024-01-01") + pd.to_timedelta(i, "D")),
    "gaps": ({"missing": "learn"}, lambda i: np.where(i % 3, np.sin(i), np.nan)),
    "first gap": ({"missing": "learn"}, lambda i: np.where(i == i[-3], np.nan, np.sin(i))),
    "gap in a category": ({"missing": "learn"}, lambda i: np.array(["x", "y", None])[i % 3]),
    "shared": ({"shared_columns": ["extra"]}, np.sin),
    "grouping": ({"group_columns": ["extra"]}, lambda i: i % 5),
    "new level": ({"group_columns": ["extra"]}, lambda i: np.where(i == i[-3], "new", np.array([*"xyz"])[i % 3])),
    "gap in a grouping": (
        {"group_columns": ["extra"], "missing": "learn"},
        lambda i: np.array(["x", "y", None])[i % 3],
    ),
    "zoned dates": ({}, lambda i: pd.Timestamp("2024-03-30", tz="Europe/Paris") + pd.to_timedelta(7 * i, "h")),
    "gaps in dates": ({"missing": "learn"}, lambda i: pd.to_datetime(np.where(i % 3, i, np.nan), unit="D")),
    "durations": ({}, lambda i: pd.to_timedelta(i % 7, "h")),
    "exposure": ({"loss": "poisson", "exposure_column": "extra"}, lambda i: 1 + i % 3),
}


@pytest.mark.filterwarnings("ignore:.*level")
@pytest.mark.parametrize("name", COLUMNS)
def test_every_kind_of_column(name):
    (options, make), (X, y, task) = COLUMNS[name], table("poisson")
    X.insert(1, "store", [f"s{t}" for t in task])
    X.insert(2, "extra", make(np.arange(len(y))))
    for shape in ("reversed", "list"):
        check_events_equal_batches(ELLARegressor("store", **options), X, y, None, SHAPES[shape], events=5)


def test_a_wide_category_with_known_and_unknown_levels():
    X, y, task = table("poisson", 40)
    X["item"] = [f"i{i % 110}" if i != len(y) - 3 else "new" for i in range(len(y))]
    with pytest.warns(UserWarning, match="'new'"):
        check_events_equal_batches(ELLARegressor(), X, y, task, events=5)


@pytest.mark.parametrize("cell", [1.5, 7, "2024-01-01", pd.Timedelta(1, "D"), pd.NaT, None, np.inf, [1], np.zeros(2)])
def test_what_is_no_date_is_refused_in_an_event(cell):
    X, y, task = table("squared_error")
    model = ELLARegressor().fit(X.assign(day=pd.date_range("2024", periods=len(y))), y, task)
    assert outcome(lambda: model.predict_one(GOOD | {"day": cell}, 0))[0] == "error"
    assert outcome(lambda: model.learn_one(GOOD | {"day": cell}, 1.0, 0))[0] == "error"


def test_trees_and_groupings_of_three_classes():
    pytest.importorskip("lightgbm")
    X, _, task = table("squared_error", 100)
    X["week"], task[-2] = np.arange(len(X)) % 7, 99
    model = ELLAClassifier(nonlinear=True, group_columns=["week"], unknown_task="population")
    check_events_equal_batches(model, X, np.digitize(X.a * X.b + X.week / 7, [0.2, 0.7]), task, events=3)
    assert len(model._state.terms["trees"].forest)


def test_curves_and_trees():
    pytest.importorskip("lightgbm")
    X, y, task = table("squared_error", 150)
    y += 3 * np.sign(X.a * X.b).to_numpy() + X.c.to_numpy() ** 2
    check_events_equal_batches(model := ELLARegressor(nonlinear=True), X, y, task, events=3)
    assert "trees" in model._state.terms


@pytest.mark.parametrize("loss", ["squared_error", "two"])
def test_a_stream_of_events_from_nothing(loss):
    (X, y, task), model, twin = table(loss, 5, 4), new(loss), new(loss)
    for i, row in enumerate(X.to_dict("records")):
        model.learn_one(row, y[i], task[i])
        twin.partial_fit(X[i : i + 1], y[i : i + 1], task[i], **{"classes": [0, 1]} if loss == "two" else {})
    same(output(model, X, task), output(twin, X, task), 1e-9)


def outcome(call):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            call()
        except (ValueError, TypeError) as error:
            return "error", isinstance(error, ValueError)
    return "warnings", [str(warning.message) for warning in caught]


GOOD = {"a": 0.1, "b": 0.2, "c": 0.3}
CELLS = [np.nan, np.inf, -np.inf, None, "text", 1e200, 1e9, 1j, np.complex128(1j), pd.NA, np.ma.masked, [1.0]]


@pytest.mark.parametrize("loss", ["squared_error", "poisson", "two"])
def test_the_same_errors_and_warnings(loss):
    fitted, errors = new(loss).fit(*table(loss)), 0
    rows = [GOOD | {"b": cell} for cell in CELLS] + [{"a": 0.1, "b": 0.2}, GOOD | {"d": 1}, {"a": 1, "b": 1, "d": 1}]
    events = [(row, 1, 0) for row in rows] + [(GOOD, 1, task) for task in (77, "0", None, np.nan, 0.5)]
    for row, y, task in events + [(GOOD, y, 0) for y in (np.nan, np.inf, None, "text", -1, 0.5, 1e9, 1e200)]:
        model, twin = copy.deepcopy(fitted), copy.deepcopy(fitted)
        X, before = pd.DataFrame({name: [cell] for name, cell in row.items()}), fingerprint(model)
        assert outcome(lambda: model.predict_one(row, task)) == outcome(lambda: twin.predict(X, task)), (row, task)  # noqa: B023
        result = outcome(lambda: model.learn_one(row, y, task))  # noqa: B023
        assert result == outcome(lambda: twin.partial_fit(X, [y], task)), (row, y, task)  # noqa: B023
        errors += result[0] == "error"
        assert (fingerprint(model) == before) == (result[0] == "error")
    assert errors >= 20


def test_what_is_not_one_row():
    model = ELLARegressor().fit(*table("squared_error"))
    for row in ("abc", 1.0, None, np.zeros((1, 3)), [1.0, 2.0], [[1.0, 2.0, 3.0]], {1.0, 2.0, 3.0}, {}):
        assert outcome(lambda row=row: model.predict_one(row, 0))[0] == "error", row
    with pytest.raises(ValueError, match="one value"):
        model.learn_one(GOOD, [1.0, 2.0], 0)
    with pytest.raises(ValueError, match="decay"):
        model.learn_one(GOOD, 1.0, 0, decay=2)
    with pytest.raises(ValueError, match="learned no task"):
        ELLARegressor().predict_one(GOOD)


def test_settings_that_change_between_events():
    model = ELLARegressor(unknown_task="population").fit(*table("poisson"))
    model.learn_one(GOOD, 1.0, 0).predict_one(GOOD, "new")
    with pytest.raises(KeyError):
        model.set_params(unknown_task="error").predict_one(GOOD, "new")
    with pytest.raises(ValueError, match="cannot change"):
        model.set_params(loss="poisson").learn_one(GOOD, 1.0, 0)
    model.set_params(loss="squared_error").partial_fit([list(GOOD.values())], [1.0], 0)
    for name, bad, message in [("loss", "poisson", "cannot change"), ("max_components", -1, "max_components")]:
        for _ in range(2):
            with pytest.raises(ValueError, match=message):
                model.set_params(**{name: bad}).partial_fit(*table("poisson"))
    model.max_components = 10
    X, y, task = table("poisson", 20)
    same(model.fit(X, y, task).predict_one(X.iloc[0].to_dict(), 0), model.predict(X[:1], 0)[0], 1e-12)


def from_scratch(model):
    """A single row is then fitted as several are."""
    stepper = model._state.stepper = step.Stepper(model._state)
    assert stepper.takes_single
    stepper.takes_single = stepper.shelves_events = False
    return model


def in_stages(model):
    stepper = from_scratch(model)._state.stepper
    stepper.takes_several, stepper.shelves.restore = False, None
    return model


@pytest.mark.parametrize("keep_rows", [True, False])
@pytest.mark.parametrize("loss", LOSSES[:4])
def test_a_step_in_one_call_equals_one_in_stages(loss, keep_rows):
    X, y, task = table(loss, 70)
    model = new(loss, keep_rows=keep_rows, auto_refine=False).fit(X[:160], y[:160], task[:160])
    calls = [(1, 0, 1.0), (3, 1, 0.7), (2, "new", 1.0), (300, 2, 1.0), (1, 2, 1.0), (2, 2, 0.99), (1, 2, 0.0)]
    calls += [(300, 2, 1.0), (6, [2, 0, "newer", 0, 2, 3], 0.9)]

    def stream(model):
        for rows, task, decay in calls:
            weights = None if rows == 1 else np.linspace(0.5, 2, rows)
            model.partial_fit(X[-rows:], y[-rows:], task, sample_weight=weights, decay=decay)
        return model._export()[1]

    arrays, expected = stream(from_scratch(copy.deepcopy(model))), stream(in_stages(model))
    assert arrays.keys() == expected.keys()
    for name, array in arrays.items():
        np.testing.assert_allclose(array, expected[name], rtol=1e-7, atol=1e-9, err_msg=name)


@pytest.mark.parametrize("loss", LOSSES)
def test_recent_error_against_numpy(loss):
    (X, y, task), model = table(loss, 12, 4), new(loss)
    assert np.isnan(model.fit(X[:16], y[:16], task[:16]).recent_error_)
    assert np.isnan(model.task_table()["recent_error"]).all()
    errors = []
    for i in range(16, 48):  # past a calibration
        said = output(model, X[i : i + 1], task[i])[0]
        errors.append(-np.log(said[y[i]]) if np.ndim(said) else (said - y[i]) ** 2)
        model.partial_fit(X[i : i + 1], y[i : i + 1], task[i])

    def faded(values, memory):
        return np.average(values, weights=np.exp(np.arange(len(values)) / memory)) ** (1 if np.ndim(said) else 0.5)

    same(model.recent_error_, faded(errors, 1000))
    same(model.refine().task_table()["recent_error"], [faded(errors[t::4], 20) for t in range(4)])


@pytest.mark.parametrize(
    ("loss", "by_row", "least"), [("squared_error", True, 0.9), ("two", False, 0.9), ("poisson", False, 0.8)]
)
def test_drifting_marks_changed_tasks(loss, by_row, least):
    changed, steady = flagged(new(loss), loss, by_row)
    assert changed >= least
    assert steady < 0.01


@pytest.mark.parametrize("speed", [0.0, 0.15, 0.6])
@pytest.mark.parametrize(("decay", "by_row"), [(1.0, False), (0.8, False), (0.5, False), (1.0, True), (0.8, True)])
def test_intervals_for_the_next_period(speed, decay, by_row):
    assert 0.87 <= coverage(ELLARegressor(), speed, decay, by_row, tasks=30 if by_row else 60) <= 0.93


def with_a_long_task(loss, rows=2000):
    world = World(loss, 10)
    model = new(loss, auto_refine=False).fit(*world.rows(40))
    world.thetas = world.thetas[:1]
    return model.partial_fit(*world.rows(rows)), world


@pytest.mark.parametrize(("loss", "decay"), [("two", 1.0), ("poisson", 1.0), ("three", 1.0), ("two", 0.999)])
def test_a_long_task_reads_few_rows_and_stays_near_its_refit(loss, decay, monkeypatch):
    (model, world), read = with_a_long_task(loss), []
    exact, (X, y, _) = copy.deepcopy(model), world.rows(300)
    for event in zip(X, y):
        state = model.learn_one(*event, 0, decay=decay)._state
        read.append(state.store.extents[0, 1] - state.stepper.ledger[0, SKIPPED])
    assert len(read) == 300 and np.median(read) == 1 and max(read) > 2000 and np.mean(read) < 30
    monkeypatch.setattr(exact._state.plan.keeping, "digests", lambda *_: [])
    weights = decay ** np.arange(300.0)[::-1]
    exact.partial_fit(X, y, 0, sample_weight=weights, decay=decay**300)
    same(output(model, X, 0), output(exact, X, 0), 5e-3 if loss == "three" else 2e-3)


@pytest.mark.parametrize("loss", ["two", "three"])
def test_a_long_task_survives_saving_and_a_failed_call(loss, tmp_path):
    model, world = with_a_long_task(loss, 400)
    X, y, _ = world.rows(6)
    model.learn_one(X[0], y[0], 0).save(tmp_path / "model")
    loaded, before = ellafast.load(tmp_path / "model"), fingerprint(model)
    with pytest.raises(ValueError, match=r"NaN|nan"):
        model.partial_fit(np.r_[X[:5], np.full((1, 3), np.nan)], y, 0)
    assert fingerprint(model) == before
    for each in (model, loaded):
        each.partial_fit(X, y, 0).partial_fit(X, y, [0, 1] * 3)
    assert fingerprint(model) == fingerprint(loaded)


@pytest.fixture(scope="module", params=["squared_error", "three"])
def large(request):
    X, y, task = World(request.param, 1100, 2).rows(6)
    return new(request.param, auto_refine=False, unknown_task="error").fit(X, y, task), X, y, task


def test_forget_in_place_equals_the_copying_way(large, tmp_path, monkeypatch):
    fitted, X, y, task = large
    model, twin, left = copy.deepcopy(fitted), copy.deepcopy(fitted), ~np.isin(task, [0, 5, 1099])
    state = model._state
    model.predict(X, task), model.predict_one(X[5], 5)  # which build their look-ups
    model.forget(5).forget(0).forget(1099)
    monkeypatch.setattr(Schedule, "can_spare", lambda *_: False)
    twin.forget(5).forget(0).forget(1099)
    same(output(model, X[left], task[left]), output(twin, X[left], task[left]), 1e-8)
    for call in (lambda: model.predict(X, task), lambda: model.predict_one(X[5], 5), lambda: model.forget(5)):
        with pytest.raises(KeyError):
            call()
    for each in (model, twin):
        each.learn_one(X[5], y[5], 5).partial_fit(X[:9], y[:9], task[:9])
    left = task < 1099
    same(output(model, X[left], task[left]), output(twin, X[left], task[left]), 1e-8)
    assert model._state is state and "tasks: 1,099" in repr(model)
    loaded = ellafast.load(model.save(tmp_path / "model") and tmp_path / "model")
    assert model.tasks_ == twin.tasks_ == loaded.tasks_
    same(loaded.coef_, twin.coef_, 1e-8)
    monkeypatch.undo()
    same(loaded.forget(7).refine().coef_, twin.forget(7).refine().coef_, 1e-5)


def test_an_interrupted_forget_is_whole_or_undone(large):
    fitted, X, _, task = large
    states = {str(fingerprint(fitted)), str(fingerprint(copy.deepcopy(fitted).forget(5)))}
    lines, seen = interrupt_at(0, lambda model=copy.deepcopy(fitted): model.forget(5)), set()  # noqa: B008
    for line in [*range(1, lines, 3), 0]:
        model = copy.deepcopy(fitted)
        model.predict(X[:20], task[:20])
        interrupt_at(line, lambda model=model: model.forget(5))
        assert (outcome(lambda model=model: model.predict(X[:20], task[:20]))[0] == "error") == (5 not in model.tasks_)
        seen.add(str(fingerprint(model)))
    assert seen == states


@pytest.mark.parametrize("name", ["fit", "refine", "calibrating step", "long step", "forget", "save"])
def test_a_reader_is_answered_while_another_thread_works(name, tmp_path, monkeypatch):
    world = World()
    model = ELLARegressor(auto_refine=name != "long step").fit(*world.rows(10))
    rows = world.rows(400 if name == "long step" else 30)
    owner, slow, call = {
        "fit": (learn, "calibrated", lambda: model.fit(*rows)),
        "refine": (learn, "calibrated", model.refine),
        "calibrating step": (learn, "calibrated", lambda: model.partial_fit(*rows)),
        "long step": (step, "finish", lambda: model.partial_fit(*rows)),
        "forget": (learn, "calibrated", lambda: model.forget(3)),
        "save": (persistent, "write_file", lambda: model.save(tmp_path / "model")),
    }[name]

    def read():
        return [model.predict_one([1.0, 2.0, 3.0], 3), *model.predict(*rows[::2]), *model.coef_.ravel()]

    check_read_meanwhile(owner, slow, call, read, monkeypatch)


@pytest.mark.parametrize("loss", ["squared_error", "three"])
def test_every_read_holds_the_lock_and_keeps_no_view(loss, monkeypatch):
    X, y, task = table(loss)
    X["g"] = np.arange(len(X)) % 3
    model = new(loss, group_columns="g").fit(X, y, task)
    label, row, store = {"label": model.classes_[0]} if loss == "three" else {}, X.iloc[0].to_dict(), model._state.store
    model._state.errors[WIDENING] = 1.0  # so that intervals read the tasks' records
    calls = dict.fromkeys(("predict", "predict_interval", "predict_proba", "decision_function"), (X, task))
    calls |= {"predict_one": (row, 0), "predict_proba_one": (row, 0), "score": (X, y, task)}
    calls |= {"task_table": (), "similar_tasks": (0,), "__repr__": (), "_repr_html_": ()}
    labelled, held = {"population_table": (), "group_table": ("g",), "effect": ("a", 0)}, set()

    def watched(store, name):
        held.add(model._lock._is_owned())
        return object.__getattribute__(store, name)

    monkeypatch.setattr(type(store), "__getattribute__", watched)
    answers = [getattr(model, name) for name in dir(model) if name.endswith("_") and not name.startswith("_")]
    answers += [getattr(model, name)(*given) for name, given in calls.items() if hasattr(model, name)]
    answers += [getattr(model, name)(*given, **label) for name, given in labelled.items()]
    answers.append(ellafast.rank_tasks(model, {"new": (X, y)}))
    monkeypatch.undo()
    assert held == {True}
    parts = [own.values() if type(own) is dict else own if type(own) is list else [own] for own in answers]
    arrays = [array for part in parts for array in part if isinstance(array, np.ndarray)]
    stored = [store.shared, *(own.array for own in store.tables.values())]
    assert len(arrays) > 20 and not any(np.shares_memory(array, own) for array in arrays for own in stored)


def check_read_meanwhile(owner, slow, call, read, monkeypatch):
    """`call` is held up at the end of a `slow` function."""
    work, inside, answered = getattr(owner, slow), threading.Event(), threading.Event()

    def held(*arguments):
        result = work(*arguments)
        inside.set()
        assert answered.wait(60), "the reader had to wait"
        return result

    before = read()
    monkeypatch.setattr(owner, slow, held)
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        writer = pool.submit(call)
        assert inside.wait(60)
        during = read()
        answered.set()
        writer.result()
    assert during == before


@pytest.mark.parametrize("name", ["fit", "refine", "long step", "forget", "save"])
def test_a_reader_of_ella_is_answered_too(name, tmp_path, monkeypatch):
    world = World()
    model, rows = ellafast.ELLA(2).fit(*world.rows(10)), world.rows(400)
    owner, slow, call = {
        "fit": (EllaModel, "learn_rows", lambda: model.fit(*rows)),
        "refine": (EllaModel, "refine", model.refine),
        "long step": (EllaModel, "learn_rows", lambda: model.partial_fit(*rows)),
        "forget": (EllaModel, "without", lambda: model.forget(3)),
        "save": (persistent, "write_file", lambda: model.save(tmp_path / "model")),
    }[name]
    check_read_meanwhile(owner, slow, call, lambda: model.predict(*rows[::2]).tolist(), monkeypatch)


def test_single_rows_take_turns_at_solving_and_the_basis_hardly_lags():
    world = World(tasks=50)
    model = ELLARegressor(auto_refine=False).fit(*world.rows(40))
    effects, (X, y, task), solves = model._state.effects[0], world.rows(10), 0
    for event in zip(X, y, task):
        before = effects.basis.copy()
        model.learn_one(*event)
        solves += not np.array_equal(before, effects.basis)
    assert solves == len(y) // 21
    lagging = model.predict(X, task)
    effects.solve()
    assert 0 < np.abs(model.predict(X, task) - lagging).max() < 0.005


def test_predict_one_keeps_no_stale_coefficients(monkeypatch):
    monkeypatch.setattr(one_row, "_KEPT_NUMBERS", 16)  # so that tasks share places
    world = World(tasks=9)
    model = ELLARegressor(unknown_task="population", auto_refine=False).fit(*world.rows(12))
    X, y, task = world.rows(2)

    def refused():
        with pytest.raises(ValueError, match="overflow"):
            model.learn_one(1e200 * X[0], 1.0, 0)

    for change in (refused, lambda: model.learn_one(X[0], 5.0, 0), lambda: model.partial_fit(X, y, task + 1), refused):
        change()
        same([model.predict_one(*event) for event in 2 * [*zip(X, task + 1)]], 2 * [*model.predict(X, task + 1)], 1e-12)


@pytest.mark.parametrize("loss", ["squared_error", "poisson", "two"])
def test_a_step_in_one_call_equals_one_in_stages_beside_trees(loss):
    pytest.importorskip("lightgbm")
    rng, task = np.random.default_rng(0), np.arange(3600) % 30
    X = np.c_[rng.normal(size=(3600, 2)), rng.normal(size=30)[task]]
    y = outcomes(loss, 2 * np.sign(X[:, 0] * X[:, 1]) + X[:, 0] ** 2 + 3 * np.sign(X[:, 2]), rng)
    model = new(loss, nonlinear=True, auto_refine=False, unknown_task="population").fit(X, y, task)
    trees = model._state.terms["trees"]
    trees.newcomers, trees.needs_follows = trees.forest, True
    assert len(trees.newcomers)

    def stream(model):
        for rows, own in [(1, 0), (90, "new"), (1, "new"), (3, 1)]:
            model.partial_fit(X[-rows:], y[-rows:], own)
        return [model.predict_one(X[0], own) for own in (0, "new", "unseen")], model._export()[1]

    model._state.needs_follows = True
    (said, arrays), (expected, others) = stream(from_scratch(copy.deepcopy(model))), stream(in_stages(model))
    assert said == pytest.approx(expected)
    for name, array in arrays.items():
        np.testing.assert_allclose(array, others[name], rtol=1e-7, atol=1e-9, err_msg=name)
