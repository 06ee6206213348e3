"""Exported graphs, in onnxruntime, against the models that they came from."""

import datetime
import decimal
import pickle
import subprocess
import sys
import threading
import uuid
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import NotFittedError

import ellafast
from ellafast import ELLAClassifier, ELLARegressor
from ellafast._forest.forest import Forest
from ellafast._forest.walk import CATEGORY
from ellafast._input.times import as_days, wall_clock
from ellafast._mixed.terms.levels.tables import risen_at_home
from ellafast._onnx import export, size, times
from ellafast._onnx.forest import forest_scores
from ellafast._onnx.graph import Graph
from ellafast._runtime import limits
from ellafast._store.index import Vacancy
from tests import exported
from tests.exported import inputs_of, notes, outputs_of, streamed, with_strangers
from tests.saved_models import path_of
from tests.serve_exported import assert_same, session_of
from tests.tables import TARGETS, World


def check(model, X, task=None):
    graph = model.to_onnx()
    assert graph.ByteSize() <= size.most_bytes(model._all_tasks())
    session, inputs, expected = session_of(graph), inputs_of(graph, X, task), outputs_of(model, X, task)
    assert_same(session.run(None, inputs), expected)
    assert_same(session.run(None, {name: own[:1] for name, own in inputs.items()}), [own[:1] for own in expected])
    nothing = session.run(None, {name: own[:0] for name, own in inputs.items()})
    assert [own.shape for own in nothing] == [own[:0].shape for own in expected]
    return graph


def run(model, **inputs):
    return session_of(model.to_onnx()).run(None, {name: np.asarray(own) for name, own in inputs.items()})


def computed(function, *arrays):
    """By a graph of one function."""
    graph = Graph(names := [f"x{at}" for at in range(len(arrays))])
    result = function(*(graph.input(name, array.dtype) for name, array in zip(names, arrays)))
    graph.output("result", result.op("Reshape", [-1]), float)
    return session_of(graph.finished()).run(None, dict(zip(names, arrays)))[0]


def small(rows=60, tasks=3):
    rng, task = np.random.default_rng(0), np.arange(rows) % tasks
    X = pd.DataFrame({"id": task, "a": rng.normal(size=rows)})
    return X, 2 * task + X.a.to_numpy() + rng.normal(size=rows)


@pytest.mark.parametrize("slopes", [None, {"region": ["a", "b"], "week": ["b"]}], ids=["constants", "slopes"])
@pytest.mark.parametrize("target", TARGETS)
def test_every_loss_with_groupings_homes_and_strangers(target, slopes):
    model, X, _ = streamed(target, group_slopes=slopes)
    levels = model._state.terms["levels"]
    assert risen_at_home(levels.table, model._state.store.table("homes"), levels.count, 0, levels.width).any()
    for rule in ("population", "average"):
        check(model.set_params(unknown_task=rule), X)


def test_graphs_of_each_kind_are_served_without_ellafast(tmp_path):
    count, script = exported.write_all(tmp_path, ["ordered"]), Path(__file__).with_name("serve_exported.py")
    hide = "import runpy, sys; sys.modules.update(dict.fromkeys(['ellafast', 'numba', 'lightgbm']))"
    code = f"{hide}; runpy.run_path({str(script)!r}, run_name='__main__')"
    done = subprocess.run([sys.executable, "-c", code, tmp_path], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout.startswith(f"{count} graphs"), done.stderr


def test_classes_of_format_1_stay_one_against_the_rest():
    model, X, task = exported.one_against_rest()
    assert len(model.classes_) > 2 and not model._state.family.couples_classes
    check(model, X, task)
    check(model, 1e4 * X, task)


@pytest.mark.parametrize("target", ["two", "three", "ordered", "binomial", "poisson"])
def test_rows_far_out(target):
    model, X, _ = streamed(target, unknown_task="average")
    check(model, X.assign(a=X.a * 1e3, b=X.b * 1e5))


def test_many_collinear_features():
    rng, task = np.random.default_rng(0), np.arange(600) % 10
    X = rng.normal(size=(600, 3)) @ rng.normal(size=(3, 20)) + 0.05 * rng.normal(size=(600, 20))
    model = ELLAClassifier().fit(X, X[:, 0] + rng.logistic(size=600) > task / 5, task)
    assert len(model._state.scaling.mixing)
    check(model, X, task + 2)


@pytest.mark.parametrize("unit", [1e-60, 1 + 2e-8, 1e60])
def test_any_unit_of_y_keeps_its_digits(unit):
    X, y = small()
    model = ELLARegressor("id").fit(X, y)
    check(model.fit(X, y * unit / model._state.scaling.unit), X)


def test_a_model_of_ids_alone():
    X, y = small()
    check(ELLAClassifier("id", group_columns=["a"]).fit(X := X.assign(a=X.index % 7), y > 2), with_strangers(X, X))


def messy(rows=1000):
    rng = np.random.default_rng(1)
    X = pd.DataFrame({"store": rng.integers(12, size=rows), "x": rng.normal(size=rows), "whole": rng.normal(size=rows)})
    X["when"] = pd.Timestamp("2023-01-01", tz="Europe/Berlin") + pd.to_timedelta(rng.integers(12_000, size=rows), "h")
    X["wait"], X["blank"] = pd.to_timedelta(rng.integers(-(10**9), 10**10, rows), "us"), np.nan
    X["colour"], X["grade"] = rng.choice(["red", "", "blue"], rows), pd.Categorical(rng.choice([0.5, 1, 2], rows))
    X["item"], X["week"] = [f"item {n}" for n in rng.integers(130, size=rows)], rng.integers(9, size=rows)
    y = 3 * (X.when.dt.hour > 11) + 2 * (X.when.dt.day_of_week > 4) + 3 * np.sin(2 * X.x) + X.item.str.len()
    y += 3 * ((X.colour == "red") ^ (X.whole > 0)) + 4 * (X.store % 2) * (np.abs(X.whole) < 0.5) + X.week / 4
    X["week"] = X.week.astype("Int64")
    for name in ("x", "when", "wait", "colour", "grade", "item", "week"):
        X[name] = X[name].mask(rng.random(rows) < 0.05)
    return X, y.to_numpy() + 0.2 * rng.normal(size=rows)


@pytest.mark.parametrize("kind", ["poisson", pytest.param("classes", marks=pytest.mark.slow)])
def test_gaps_dates_categories_curves_and_trees(kind):
    X, y = messy()
    options = {"group_columns": ["week"], "missing": "learn", "nonlinear": True, "unknown_task": "average"}
    if kind == "classes":
        model = ELLAClassifier("store", **options).fit(X, np.digitize(y, np.quantile(y, [0.3, 0.7])))
    else:
        model = ELLARegressor("store", loss=kind, **options).fit(X, np.exp(y / 4))
    state = model._state
    assert state.schema.wide and state.schema.blank and state.terms["trees"].inputs.dates
    assert len(state.plan.curves.columns) or kind == "classes"
    assert (state.terms["trees"].forest.rules == CATEGORY).any()
    rows = with_strangers(X, ["store", "colour", "item", "week"])
    graph = check(model, rows.assign(whole=X.whole.mask(X.index % 9 == 0), blank=1.0, x=2 * X.x))
    holds = ["integers", "numbers", "numbers", "dates", "durations", "numbers", "text", "numbers", "text", "integers"]
    assert [own["holds"] for own in notes(graph)] == holds

    forest = state.terms["trees"].forest
    for c in (1, 2):
        on = forest.thresholds[(forest.columns == c) & (np.abs(forest.thresholds) < 1e100)]
        values = np.concatenate([on, np.nextafter(on, np.inf), np.nextafter(on, -np.inf)])
        check(model, X.iloc[np.arange(len(values)) % len(X)].assign(**{X.columns[c]: values}))


@pytest.mark.parametrize("slopes", [None, {"site": ["x"]}], ids=["constants", "slopes"])
def test_forests_for_newcomers_and_new_levels_fade(slopes):
    rng, task = np.random.default_rng(0), np.arange(3000) % 300
    place, floor = rng.uniform(-2, 2, 100)[task // 3], rng.uniform(-2, 2, 300)[task]
    X = pd.DataFrame({"id": task, "site": task // 3, "place": place, "floor": floor, "x": rng.normal(size=len(task))})
    y = rng.poisson(np.exp(1 + 1.5 * (np.sin(3 * place) > 0) + (np.sin(4 * floor) > 0) + 0.1 * X.x))
    model = ELLARegressor("id", loss="poisson", group_columns=["site"], group_slopes=slopes, nonlinear=True)
    model.set_params(auto_refine=False).fit(X[task < 270], y[task < 270])
    assert model._state.terms["trees"].newcomers and model._state.terms["trees"].new_levels
    later = (task >= 270) & (task < 290) & (X.index < 600)
    model.partial_fit(X[later], y[later])
    for rule in ("warn", "average"):
        check(model.set_params(unknown_task=rule), with_strangers(X, ["id", "site"]))
    check(model.forget(0).forget(1).forget(2), X)


def random_forest(rng, trees, outputs, most_splits):
    """Columns 0 and 1 hold numbers, and 2 categories."""
    sizes, children = rng.integers(most_splits + 1, size=(trees, outputs)), []
    for count in sizes.ravel():
        own, places = np.zeros((count, 2), np.int64), [(0, 0), (0, 1)] if count else []
        for split in range(1, count):
            own[places.pop(rng.integers(len(places)))] = split
            places += [(split, 0), (split, 1)]
        for leaf, place in enumerate(places):
            own[place] = ~leaf
        children.append(own)
    columns = rng.integers(3, size=sizes.sum())
    rules = np.where(columns == 2, CATEGORY, rng.integers(2, size=len(columns)))
    counts = (columns == 2) * rng.integers(1, 33, len(columns))
    categories = np.array([code for count in counts for code in rng.permutation(70)[:count]], np.int64)
    thresholds, leaves = rng.integers(-3, 4, len(columns)) / 10, rng.normal(size=sizes.sum() + sizes.size)
    return Forest(sizes, columns, rules, thresholds, np.concatenate(children), counts, categories, leaves)._checked(3)


@pytest.mark.parametrize(("trees", "outputs", "most_splits"), [(1, 1, 0), (20, 3, 60), (2000, 1, 2)])
def test_a_forest_keeps_double_precision(trees, outputs, most_splits):
    forest = random_forest(rng := np.random.default_rng(0), trees, outputs, most_splits)
    on = np.arange(-3, 4) / 10
    numbers = rng.choice([*on, *np.nextafter(on, 1), *np.nextafter(on, -1), -0.0, np.nan], (2, 400))
    columns = [*numbers, rng.choice([*range(75), np.nan], 400)]
    scores = computed(lambda *given: forest_scores(forest, given), *columns)
    np.testing.assert_allclose(scores, forest.score(np.column_stack(columns)).ravel(), rtol=0, atol=1e-12)


@pytest.mark.parametrize("zone", ["UTC", "-03:30", "Europe/Berlin", "Australia/Lord_Howe"])
def test_wall_clocks_are_the_same_to_the_bit(zone):
    rng, changes = np.random.default_rng(0), np.array(times._changes(zone)[0][1:], np.int64) * 10**6
    years = np.array(["0001-01-02", "1900", "2100", "9999-12-31"], "M8[us]").view(np.int64)
    ticks = [*(rng.integers(*years[at : at + 2], 500) for at in range(3)), years, changes, changes - 1000, changes - 1]
    ticks = np.concatenate([*ticks, changes + times._CYCLE * 10**6, changes + times._CYCLE * 10**6 - 1000])
    days = as_days(ticks.view("M8[us]"))
    np.testing.assert_array_equal(computed(times.as_days, ticks), days)
    np.testing.assert_array_equal(computed(lambda given: times.wall_clock(given, zone), days), wall_clock(days, zone))
    calendar = np.c_[np.floor(days + 3) % 7, days % 365.2425, np.rint(days % 1 * 24 * 1e6) / 1e6]
    found = computed(lambda given: given.graph.beside([own.expand(1) for own in times.calendar(given)]), days)
    np.testing.assert_array_equal(found, calendar.ravel())


IDS = {
    "integers": [2**63 - 1, 2**63 - 2, -(2**63), 0],
    "text": ["", "a\0", "a", "a\0b", "'\"\\\n", "店 🛒", "None", "(missing)", "7"],
    "dates": [datetime.date(2024, 1, 31), pd.Timestamp("1969-02-01 03:00"), datetime.datetime(2024, 1, 1, 1, 1, 1, 1)],
    "durations": [datetime.timedelta(days=-2), datetime.timedelta(hours=1), datetime.timedelta(0)],
}
WRITTEN = [[1, "b", 3], [2**64 - 1, 2**64 - 2, 1], [(1, "a"), (1, "b"), (2, "a")], [uuid.UUID(int=n) for n in range(3)]]
WRITTEN += [[decimal.Decimal("1.5"), b"x", pd.Period("2024-01")]]


@pytest.mark.parametrize(("holds", "ids"), [*IDS.items(), *(("text", ids) for ids in WRITTEN)])
def test_ids_of_many_types(holds, ids):
    X, y = small(90, len(ids))
    task, known = pd.Series([ids[t] for t in X.id], dtype=object), X.id < len(ids) - 1
    model = ELLARegressor().fit(X[["a"]][known], y[known], task[known].tolist())
    graph = model.to_onnx()
    assert [(own["name"], own["holds"]) for own in notes(graph)] == [("a", "numbers"), ("task", holds)]
    task = pd.to_timedelta(task) if holds == "durations" else task
    check(model, X[["a"]], task)


@pytest.mark.parametrize("holds", ["integers", "text"])
def test_a_gap_is_never_a_known_level(holds):
    X, y = small(200)
    levels = [*IDS[holds], None]
    X["g"] = pd.Series([levels[row % len(levels)] for row in X.index], dtype=object)
    model = ELLARegressor("id", group_columns=["g"], missing="learn").fit(X, y + X.index % len(levels))
    assert notes(check(model, X))[2]["gap"] not in levels


@pytest.mark.parametrize(
    ("ids", "message"),
    [
        ([7, "7", 8], "cannot tell 7 from '7'"),
        (["a", "\ud800", "b"], "not valid Unicode"),
        ([(1, datetime.date(2024, 1, n)) for n in (1, 2, 3)], r"cannot hold \(1, datetime"),
        ([object(), 1, 2], "cannot hold <object"),
        ([np.datetime64(n, "ns") for n in range(3)], "whole microseconds"),
    ],
)
def test_ids_that_no_tensor_can_hold_are_refused(ids, message):
    X, y = small()
    model = ELLARegressor().fit(X[["a"]], y, [ids[t] for t in X.id])
    with pytest.raises(ValueError, match=f"task: .*{message}"):
        model.to_onnx()


def test_column_names_stay_text():
    names = ["", "_", "_0", "_1", "prediction", "prediction_", "task", "rows", "a\0b", "a_b", "'\"\\\n", "价格", 1, "1"]
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(90, len(names))), columns=pd.Index(names, dtype=object))
    model = ELLARegressor().fit(X, X.to_numpy() @ np.arange(len(names)), task := np.arange(90) % 3)
    changed = {"": "__", "prediction": "prediction__", "a\0b": "a_b_", 1: "1_"}
    assert [own.name for own in check(model, X, task).graph.input] == [*(changed.get(n, n) for n in names), "task_"]


def test_a_model_with_no_ids_takes_none():
    X, y = small()
    assert [own.name for own in check(ELLARegressor().fit(X.to_numpy(), y), X.to_numpy()).graph.input] == ["x0", "x1"]
    model = ELLARegressor().fit(X, y, task="north")
    check(model, X, ["north", "south"] * 30)


@pytest.mark.parametrize("labels", [[False, True], [-1, 5], [1.0, 2.0], ["", "né\0e"], ["a", "b", "c"]])
def test_labels_keep_their_type(labels):
    X, y = small()
    X, y = X.rename(columns={"a": "label"}), [labels[int(value) % len(labels)] for value in y]
    graph = check(ELLAClassifier("id").fit(X, y), X)
    assert repr(notes(graph, "classes")) == repr(labels)
    assert [own.name for own in (*graph.graph.input, *graph.graph.output)] == ["id", "label_", "label", "probabilities"]


def test_ordered_classes_keep_their_order_and_may_be_one():
    X, y = small()
    ranks = pd.Categorical.from_codes(np.digitize(y, [1, 3]), ["low", "middle", "high"], ordered=True)
    assert notes(check(ELLAClassifier("id", ordered=True).fit(X, ranks), X), "classes") == ["low", "middle", "high"]
    check(ELLAClassifier("id", ordered=True).fit(X, [3] * len(X)), X)


def test_a_run_fails_where_predict_would():
    X, y = small()
    X = X.assign(size=1.0, day=pd.Timestamp("2024-01-01") + pd.to_timedelta(X.index, "D"), g=X.index % 4)
    model = ELLARegressor("id", loss="poisson", exposure_column="size", group_columns=["g"], unknown_task="error")
    session = session_of(graph := check(model.fit(X, np.abs(y)), X))
    good = inputs_of(graph, X[:2])
    faults = [("id", 3, "unknown task"), ("a", np.nan, "NaN"), ("a", -np.inf, "infinite"), ("a", 1e200, "too large")]
    faults += [("size", -1, "at least 0"), ("size", np.nan, "at least 0"), ("g", -(2**63), "missing")]
    faults += [("day", -(2**63), "missing"), ("day", good["day"][0] * 1000, "pass microseconds")]
    for name, value, cause in faults:
        with pytest.raises(Exception, match=f"X, column '{name}': .*{cause}"):
            session.run(None, good | {name: np.array([good[name][0], value], good[name].dtype)})
    with pytest.raises(Exception, match="column 'a': a value is infinite"):
        run(ELLARegressor("id", missing="learn").fit(X[["id", "a"]], y), id=[0], a=[np.inf])


@pytest.mark.parametrize("keep_rows", [True, False])
def test_after_events_forgetting_and_a_pickle(keep_rows):
    world = World("two", groups=(), tasks=1100)
    X, y = world.draw(3)
    model = world.new(keep_rows=keep_rows, auto_refine=False, shared_columns=["c"]).fit(X, y)
    for row, label in zip(X[:20].to_dict("records"), y):
        model.learn_one(row, label, decay=0.9)
    before = model.forget(3).predict_proba(X)
    assert model._state.store.index.vacant
    assert check(model, X) == pickle.loads(pickle.dumps(model)).to_onnx()
    np.testing.assert_array_equal(model.predict_proba(X), before)


def test_after_a_forget_that_was_undone():
    X, y = small()
    model = ELLARegressor("id").fit(X, y)
    (vacancy := Vacancy(model._state.store.index, 0)).open()
    vacancy._roll_back()  # which leaves the ids in another order than their slots
    check(model, X)


def test_dates_with_zones_as_ids_and_labels():
    X, y = small()
    days = pd.Series(pd.date_range("2024-10-27 01:00", periods=3, freq="h", tz="Europe/Berlin"))  # one hour repeats
    X = X.assign(id=days[X.id].array)
    labels = np.array(["2020-01-01", "2021-01-01"], "M8[D]")[1 * (y > 2)]
    graph = (model := ELLAClassifier("id").fit(X, labels)).to_onnx()
    expected = model.predict(X).astype("M8[us]").view(np.int64), model.predict_proba(X)
    assert_same(session_of(graph).run(None, inputs_of(graph, X)), expected)


def test_readers_go_on_during_an_export(monkeypatch):
    X, y = small()
    model, answers = ELLARegressor("id").fit(X, y), []

    def meanwhile(_):
        (reader := threading.Thread(target=lambda: answers.append(model.predict(X)))).start()
        reader.join(30)
        assert answers

    monkeypatch.setattr(export, "check_size", meanwhile)
    model.to_onnx()
    assert answers


def test_a_graph_too_large_is_refused_before_it_is_begun(monkeypatch):
    X, y, task = ellafast.datasets.make_synthetic(1500, 4, 12, 2, random_state=0)
    model = ELLAClassifier().fit(X, y > 0, task)
    actual = model.to_onnx().ByteSize()
    assert actual <= size.most_bytes(model._state) < 1.1 * actual
    monkeypatch.setattr(export, "Columns", None)
    monkeypatch.setattr(limits, "memory_limit", lambda: 2 * actual)
    with pytest.raises(MemoryError, match=r"graph of 1,500 tasks .* of memory.*fewer tasks"):
        model.to_onnx()
    monkeypatch.setattr(size, "MOST_BYTES", actual - 1)
    with pytest.raises(MemoryError, match="protobuf holds"):
        model.to_onnx()


def test_what_cannot_be_exported_says_why(monkeypatch):
    with pytest.raises(NotFittedError):
        ELLARegressor().to_onnx()
    with pytest.raises(ValueError, match="time_column='day'"):
        ellafast.load(path_of("clock")).to_onnx()
    model = ELLARegressor("id").fit(*small())
    with pytest.raises(ValueError, match="unknown_task"):
        model.set_params(unknown_task="mean").to_onnx()
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(ImportError, match=r"to_onnx\(\) needs the 'onnx' extra"):
        model.set_params(unknown_task="warn").to_onnx()
