"""Input that people really bring, for every model. After any error the model is exactly as it was."""

import contextlib
import datetime
import multiprocessing
import pickle

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
from numba.core import event
from sklearn.feature_selection import SelectFromModel

from ellafast import ELLA, ELLAClassifier, ELLARegressor, load
from tests.models import for_kinds, same
from tests.streams import fingerprint, rmse, train

every_kind, with_classes = for_kinds(), for_kinds(lambda kind: kind.has_classes)
NAMES = ["a", "b", "c", "d"]


@contextlib.contextmanager
def refused(model, message, error=ValueError):
    before = fingerprint(model)
    with pytest.raises(error, match=message):
        yield
    assert fingerprint(model) == before


def fitted(kind):
    X, y, task = kind.data()
    return kind.new().fit(X, y, task), X, y, task


# Task ids


@every_kind
def test_ids_of_any_type_in_any_container(kind):
    X, y, task = kind.data()
    expected, day = kind.result(X, y, task), datetime.date(2020, 1, 1)
    for ids in (
        [*"fedcba"],
        [9, -1, 5, 2**53, 2**53 + 1, 2**62],
        [(1, str(t)) for t in range(6)],
        [day.replace(day=t + 1) for t in range(6)],
    ):
        column = [ids[t] for t in task]
        series = pd.Series(column)
        for given in (column, series.to_numpy(), series, series.astype("category")):
            model = kind.new().fit(X, y, given)
            assert model.tasks_ == ids and list(map(type, model.tasks_)) == list(map(type, ids))
            same(kind.output(model, X, given), expected)
            same(kind.output(model, X[:3], ids[0]), expected[:3])
    dates = pd.Series(pd.to_datetime(column))
    for given in (dates, dates.to_numpy(), pl.Series(column)):
        same(kind.output(model, X, given), expected)
    assert kind.new().fit(X, y, dates).tasks_ == list(dates.unique())
    same(kind.result(X, y, task.astype(np.uint64) + np.uint64(2**63)), expected)


@every_kind
def test_equal_numbers_are_one_task(kind):
    model, X, y, task = fitted(kind)
    for seven in (7, np.int32(7), 7.0, np.array(7), np.full(len(y), 7.0), [7, 7.0] * (len(y) // 2)):
        model.partial_fit(X, y, seven)
    assert model.tasks_ == [*range(6), 7]
    same(kind.output(model, X, task.astype(np.float32)), kind.output(model, X, task))


@every_kind
def test_an_unknown_task_is_named_with_its_near_match(kind):
    model, X, y, _ = fitted(kind)
    model.partial_fit(X, y, "North")
    for asked, message in [
        ("3", "'3'.*did you mean 3,"),
        ("north ", "'north '.*'North'"),
        (np.full(len(y), 99), "task 99"),
    ]:
        with refused(model, message):
            model.predict(X, asked)


@every_kind
def test_categorical_ids_are_matched_by_value(kind):
    X, y, task = kind.data()
    model = kind.new().fit(X, y, pd.Categorical(task, categories=range(6)))
    same(kind.output(model, X, pd.Categorical(task, categories=range(9, -1, -1))), kind.result(X, y, task))


@every_kind
def test_missing_and_fractional_ids(kind):
    model, X, y, task = fitted(kind)
    for bad in (None, np.nan, pd.NA, 7.5):
        ids = task.tolist()
        ids[41] = ids[90] = bad
        for given in (ids, pd.Series(ids)):
            with refused(model, "task, row 41"):
                model.partial_fit(X, y, given)
            with refused(model, "task, row 41"):
                model.predict(X, given)


@every_kind
def test_interleaved_rows(kind):
    X, y, task = kind.data()
    mixed = np.arange(len(y)).reshape(6, -1).T.ravel()
    same(kind.result(X[mixed], y[mixed], task[mixed]), kind.result(X, y, task)[mixed])


@every_kind
def test_a_string_or_a_tuple_is_one_id(kind):
    model, X, y, _ = fitted(kind)
    assert model.partial_fit(X[:3], y[:3], "abc").partial_fit(X[:3], y[:3], (1, 2, 3)).tasks_[6:] == ["abc", (1, 2, 3)]


# Tasks


@every_kind
@pytest.mark.parametrize("first", [True, False])
def test_degenerate_tasks(kind, first):
    X, y, task = kind.data()
    labels = {"classes": np.unique(y)} if kind.has_classes else {}
    degenerate = {
        "one row": (X[:1], y[:1]),
        "wide": (X[:3], y[:3]),
        "columns": (np.c_[X[:20, 0], X[:20, 0], np.full(20, 3.0), np.zeros(20)], y[:20]),
        "constant y": (X[:20], np.ones(20)),
        "separable": (X[:20], 1.0 * (X[:20, 0] > np.median(X[:20, 0]))),
    }
    for name, (rows, target) in degenerate.items():
        model = kind.new() if first else kind.new().fit(X, y, task)
        output = kind.output(model.partial_fit(rows, target, name, **labels), rows, name)
        assert np.isfinite(kind.output(model, X, name)).all()
        if kind.has_classes:
            assert ((output > 0) & (output < 1)).all()
        else:
            assert np.abs(output - target).max() < 2 * np.abs(y).max()
        if name == "constant y" and not kind.has_classes and first:
            same(output, target, 0.1)


@pytest.mark.parametrize("learner", ["linear", "logistic"])
def test_no_unique_fit_without_a_ridge(learner):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(60, 3)), 1.0 * rng.integers(2, size=60)
    model = ELLA(2, ridge=0.0, learner=learner).fit(X, y, "fine")
    cases = [(X[:2], y[:2]), (X[:, [0, 0, 1]], y), (X * [1, 1, 0] + 0.1, y)]
    if learner == "logistic":
        cases += [(X, np.ones(60)), (X, 1.0 * (X[:, 0] > 0)), (np.c_[X[:, :2], y * (X[:, 2] > 1)], y)]
    for rows, target in cases:
        with refused(model, "'bad'.*ridge"):
            model.partial_fit(rows, target, "bad")


@for_kinds(lambda kind: kind.target == "linear")
def test_an_all_zero_first_task_does_no_harm(kind):
    X, y, task = kind.data(tasks=30, calls=30)
    learn = np.arange(len(y)) % 3 > 0
    batches = [(X[learn & (task == t)], y[learn & (task == t)], t) for t in range(30)]
    plain, troubled = train(kind.new(), batches), train(kind.new(), [(X[:20], np.zeros(20), "zero"), *batches])
    assert rmse(y[~learn], troubled.predict(X[~learn], task[~learn])) < 1.05 * rmse(
        y[~learn], plain.predict(X[~learn], task[~learn])
    )


@for_kinds(lambda kind: not kind.is_ella)
def test_one_wild_cell_leaves_the_other_tasks_as_without_its_task(kind):
    X, y, task = kind.data(tasks=12, calls=12)
    X[40, 3], others = -9999, task != 1
    with pytest.warns(UserWarning, match="task 1 .*X, row 40, column 'd' is -9999"):
        model = kind.new().fit(frame := pd.DataFrame(X, columns=NAMES), y, task)
    assert model.task_table()["odd"][1]
    same(kind.output(model, frame[others], task[others]), kind.result(X[others], y[others], task[others]), 0.02)


@every_kind
def test_no_rows(kind):
    model, X, y, _ = fitted(kind)
    for learn in (model.fit, model.partial_fit):
        with refused(model, "no rows"):
            learn(X[:0], y[:0], "empty")


def test_a_row_at_a_time_gives_the_summary_of_one_batch():
    rng = np.random.default_rng(0)
    X, model = rng.normal(size=(100_000, 2)) + 100, ELLA(1)
    y = X @ [1, -1] + rng.normal(size=len(X))
    for row in range(len(y)):
        model.partial_fit(X[row : row + 1], y[row : row + 1], 0)
    for got, expected in zip(model.summary(0), ELLA(1).fit(X, y, 0).summary(0)):
        same(got, expected, 1e-7)


# Arrays and frames


@every_kind
@pytest.mark.filterwarnings("ignore:A column-vector y")
def test_array_forms_give_the_same_result_and_compile_nothing(kind):
    X, y, task = kind.data()
    X = 1.0 * (X > 0)

    def frozen(array):
        array = array.copy()
        array.flags.writeable = False
        return array

    def learned(X, y, task):
        return kind.output(kind.new().fit(X, y, task).partial_fit(X[:9], y[:9], 0), X, task)

    expected = learned(X, y, task)
    forms = [X.astype(dtype) for dtype in (int, bool, np.uint8, np.float32, object, ">f8")]
    with event.install_recorder("numba:compile") as compiled:
        for given in (X.tolist(), *forms, np.asfortranarray(X), np.repeat(X, 2, axis=1)[:, ::2], np.ma.array(X)):
            same(learned(given, y, task), expected)
        for given in (y.tolist(), y[:, None], np.repeat(y, 2)[::2], pd.Series(y)):
            same(learned(X, given, task), expected)
        same(learned(frozen(X), frozen(y), frozen(task)), expected)
    assert not compiled.buffer


@every_kind
def test_the_callers_arrays_are_neither_kept_nor_changed(kind):
    arrays = [*kind.data(), np.linspace(1, 2, 180)]
    copies = [array.copy() for array in arrays]
    model = kind.new().fit(*arrays[:3], sample_weight=arrays[3])
    before = fingerprint(model)
    for array, original in zip(arrays, copies):
        assert np.array_equal(array, original)
        array[...] = 0
    assert fingerprint(model) == before


@every_kind
@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_frames_are_matched_by_name(kind, frame):
    X, y, task = kind.data()
    table = frame(dict(zip(NAMES, X.T)))
    model = kind.new().fit(table, y, task)
    same(kind.output(model, table[NAMES[::-1]], task), kind.result(X, y, task))
    for other, message in [
        (table[NAMES[1:]], r"missing \['a'\]"),
        (frame(dict(zip(NAMES, X.T), e=y)), r"extra \['e'\]"),
        (frame(dict(zip(NAMES, X.T), c=X[:, 2].astype(str))), "column 'c'"),
        (frame(dict(zip(NAMES, X.T), b=np.where(np.arange(180) == 7, np.nan, 1))), "row 7, column 'b' is NaN"),
    ]:
        with refused(model, message):
            model.partial_fit(other, y, task)
        with refused(model, message):
            model.predict(other, task)
    with refused(model, "column 'c'"):
        model.fit(frame(dict(zip(NAMES, X.T), c=X[:, 2].astype(str))), y, task)


@every_kind
def test_wrong_shapes(kind):
    model, X, y, task = fitted(kind)
    for arguments, message in [
        ((X[:, :3], y, task), "3 features.*4"),
        ((X, y[1:], task), "179.*180"),
        ((X, y, task[1:]), "179.*180"),
        ((X[:, 0], y, task), "2-D"),
        ((X, np.c_[y, y], task), r"\(180, 2\)"),
        ((scipy.sparse.csr_array(X), y, task), "toarray"),
        ((X.astype(str), y, task), "row 0, column 0 holds the text"),
        ((X + 0j, y, task), "Complex"),
    ]:
        with refused(model, message):
            model.partial_fit(*arguments)


@every_kind
@pytest.mark.parametrize("value", [np.nan, np.inf, -1e200, np.ma.masked])
def test_a_bad_cell_in_the_last_of_many_tasks(kind, value):
    model, X, y, task = fitted(kind)
    bad_X, bad_y = (np.ma.array(part, copy=True) if value is np.ma.masked else part.copy() for part in (X, y))
    bad_X[177, 2] = bad_y[177] = value
    for ids in (task + 3, 0, "new"):
        for learn in (model.fit, model.partial_fit):
            with refused(model, "X, row 177, column 2"):
                learn(bad_X, y, ids)
        with refused(model, "y, row 177"):
            model.partial_fit(X, bad_y, ids)
    with refused(model, "X, row 177, column 2"):
        model.predict(bad_X, task)


@every_kind
@pytest.mark.parametrize("size", [1e-160, 1e60, 1e150])
def test_extreme_values_are_learned_or_refused(kind, size):
    model, X, y, task = fitted(kind)
    before = fingerprint(model)
    is_wild = not kind.is_ella and size == 1e60
    try:
        with pytest.warns(UserWarning, match="'extreme' holds a value far") if is_wild else contextlib.nullcontext():
            model.partial_fit(X * size, y if kind.has_classes else y * size, "extreme")
    except ValueError as error:
        assert "overflow" in str(error) and fingerprint(model) == before
    assert np.isfinite(kind.output(model, X, task)).all()


@for_kinds(lambda kind: not kind.is_ella)
def test_estimators_do_not_mind_scales_or_offsets(kind):
    stream = list(kind.stream())
    moved = [(X * [1e-6, 1e6, 1, 1] + [0, 0, 1e9, -1e9], y, task) for X, y, task in stream]
    same(
        kind.output(train(kind.new(), moved), moved[-1][0], 3),
        kind.output(train(kind.new(), stream), stream[-1][0], 3),
        1e-4,
    )


@for_kinds(lambda kind: not kind.is_ella)
def test_select_from_model_with_a_task_column_and_categories(kind):
    rng, count = np.random.default_rng(0), 600
    frame = pd.DataFrame({"store": np.arange(count) % 10, "colour": rng.choice([*"rgb"], count)})
    frame = frame.assign(idle=1e-3 * rng.normal(size=count), price=1e3 * rng.normal(size=count))
    frame["region"] = rng.choice(["north", "south"], count)
    score = frame.price / 1e3 + 2 * (frame.region == "north") + rng.logistic(size=count) / 2
    y = np.digitize(score, [1] if kind.target == "logistic" else [0, 2])
    select = SelectFromModel(
        kind.new(task_column="store"), importance_getter="feature_importances_", threshold="median"
    )
    assert select.fit(frame, y).get_feature_names_out().tolist() == ["store", "price", "region"]


# Labels and weights


@for_kinds(lambda kind: kind.target == "logistic")
def test_labels_of_any_type(kind):
    X, y, task = kind.data()
    plain = kind.new().fit(X, y, task)
    for pair in ([0, 1], [-1, 1], [1, 2], [False, True], np.uint8([0, 1]), ["clutter", "mine"]):
        labels = np.array(pair)[y.astype(int)]
        model = kind.new().fit(X, labels, task)
        same(model.predict_proba(X, task), plain.predict_proba(X, task))
        predicted = model.predict(X, task)
        assert predicted.dtype == labels.dtype
        assert np.array_equal(predicted, np.array(pair)[plain.predict(X, task).astype(int)])


@with_classes
def test_labels_that_leave_the_classes_open_or_fall_outside_them(kind):
    model, X, y, _ = fitted(kind)
    for label in (1, "mine"):
        with refused(model, "classes="):
            model.fit(X[:2], [label] * 2, 0)
    with refused(model, "row 1: the label 7 "):
        model.partial_fit(X[:2], [1, 7], 0)
    with refused(model, "differs"):
        model.partial_fit(X, y, 0, classes=[1, 5])
    assert model.fit(X[:2], [0, 0], 0).classes_.tolist() == [0, 1]


@with_classes
def test_score_takes_the_labels_of_cut(kind):
    X, y, task = kind.data()
    labels = pd.cut(pd.Series(y), np.arange(y.max() + 2) - 0.5)
    expected = np.mean(kind.result(X, y, task).argmax(axis=1) == y)
    if kind.is_ella:
        assert np.mean(kind.new().fit(X, labels, task).predict(X, task) == labels) == expected
    else:
        assert kind.new().fit(X, labels, task).score(X, labels, task) == expected


@every_kind
def test_a_weight_is_a_number_of_rows(kind):
    X, y, task = kind.data()
    weights = np.random.default_rng(0).integers(3, size=len(y)) * (task != 2)
    weighted = kind.new().fit(X, y, task, sample_weight=weights)
    repeated = kind.new().fit(*(np.repeat(part, weights, axis=0) for part in (X, y, task)))
    assert weighted.tasks_ == repeated.tasks_ == [0, 1, 3, 4, 5]
    weighted.partial_fit(X[:30], y[:30], 1, sample_weight=weights[:30])
    repeated.partial_fit(*(np.repeat(part[:30], weights[:30], axis=0) for part in (X, y)), 1)
    same(kind.output(weighted, X, 1), kind.output(repeated, X, 1))


@every_kind
def test_bad_weights_and_decay(kind):
    model, X, y, task = fitted(kind)
    for weights in (np.r_[-1, np.ones(179)], np.r_[np.nan, np.ones(179)], np.zeros(180), np.ones(3)):
        with refused(model, "sample_weight"):
            model.partial_fit(X, y, task, sample_weight=weights)
    for decay in (-0.1, 1.5, np.nan, "0.5"):
        with refused(model, "decay must be a number from 0 to 1"):
            model.partial_fit(X, y, task, decay=decay)


# Settings and surroundings


@pytest.mark.parametrize(
    ("factory", "settings", "message"),
    [
        (ELLA, {"k": 0}, "k must be an integer of at least 1"),
        (ELLA, {"mu": -1}, "mu must be a finite non-negative"),
        (ELLA, {"lam": np.nan}, "lam must be"),
        (ELLA, {"solver": "colesky"}, "'auto', 'cholesky', 'cg', 'eigen'"),
        (ELLA, {"learner": "logit"}, "'linear', 'logistic'"),
        (ELLA, {"n_jobs": 0}, "n_jobs"),
        (ELLARegressor, {"loss": "mse"}, "'squared_error', 'poisson'"),
        (ELLARegressor, {"max_components": -1}, "max_components"),
        (ELLARegressor, {"task_column": "store"}, "task_column='store'"),
        (ELLAClassifier, {"unknown_task": "ignore"}, "'warn', 'population', 'average', 'error'"),
    ],
)
def test_bad_settings(factory, settings, message):
    with pytest.raises(ValueError, match=message):
        factory(**settings).fit([[0.0], [1.0]], [0, 1], 0)


@every_kind
def test_more_components_than_features_or_tasks(kind):
    X, y, task = kind.data(tasks=20, calls=20)
    model = kind.new(**{"k" if kind.is_ella else "max_components": 9})
    for tasks in (3, 20):
        rows = task < tasks
        output = kind.output(model.fit(X[rows], y[rows], task[rows]), X[rows], task[rows])
        if kind.has_classes:
            assert np.mean(output.argmax(axis=1) == y[rows]) > 0.6
        else:
            assert rmse(y[rows], output) < 0.95 * y[rows].std()


@every_kind
def test_sizes_that_would_not_fit(kind, monkeypatch):
    with pytest.raises(ValueError, match=r"GB of memory; reduce \w+.* or the number of features"):
        kind.new().fit(np.ones((2, 100_000)), [0, 1], 0)
    monkeypatch.setattr("ellafast._runtime.limits.memory_limit", lambda: 1e7)
    with pytest.raises(MemoryError, match="the limit here is"):
        kind.new().fit(np.ones((2, 500)), [0, 1], 0)


@every_kind
@pytest.mark.filterwarnings("ignore:.*use of fork")
def test_a_forked_child_trains_on(kind):
    stream = list(kind.stream())
    model, context = train(kind.new(n_jobs=2), stream[:12]), multiprocessing.get_context("fork")
    expected = fingerprint(train(pickle.loads(pickle.dumps(model)), stream[12:]))
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=lambda: sender.send(fingerprint(train(model, stream[12:]))[1] == expected[1]))
    child.start()
    assert receiver.poll(120) and receiver.recv()
    child.join()


def test_models_pickled_to_another_process_train_on_as_if_never_stopped():
    from tests.models import KINDS

    streams = [list(kind.stream()) for kind in KINDS]
    models = [train(kind.new(), stream[:12]) for kind, stream in zip(KINDS, streams)]
    here = [fingerprint(train(kind.new(), stream)) for kind, stream in zip(KINDS, streams)]
    there = joblib.Parallel(2, max_nbytes=100)(
        joblib.delayed(train)(model, stream[12:]) for model, stream in zip(models, streams)
    )
    assert [fingerprint(model) for model in there] == here


# Slips


@every_kind
def test_a_model_that_began_with_arrays_takes_the_names_of_its_first_frame(kind):
    model, X, y, task = fitted(kind)
    frame = pd.DataFrame(X, columns=NAMES)
    with refused(model, "rows"):
        model.partial_fit(frame, y[1:], task)
    model.partial_fit(frame, y, task)
    same(kind.output(model, frame[NAMES[::-1]], task), kind.output(model, X, task))


@every_kind
def test_ids_and_frames_that_would_be_misread(kind):
    model, X, y, task = fitted(kind)
    for ids in (map(str, task), dict(enumerate(task)).values()):
        with refused(model, "cannot be an id"):
            model.partial_fit(X, y, ids)
    with refused(model, "lazy frame"):
        model.partial_fit(pl.DataFrame(X).lazy(), y, task)
    with pytest.warns(UserWarning, match="task='a' puts all rows in one task"):
        kind.new().fit(pd.DataFrame(X, columns=NAMES), y, task="a")


@for_kinds(lambda kind: kind.name in ("cholesky", "regressor"))
def test_times_as_ids(kind, tmp_path):
    X, y, task = kind.data()
    expected, days = kind.result(X, y, task), task.astype("M8[D]")
    for ids in (task.astype("m8[ns]"), pd.Series(task.astype("m8[ns]")), pd.DataFrame({"day": days}), days[:, None]):
        same(kind.result(X, y, ids), expected)
    kind.new().fit(X, y, task.astype("M8[15m]")).save(tmp_path / "model")
    same(kind.output(load(tmp_path / "model"), X, task.astype("M8[15m]")), expected)


@with_classes
def test_classes_as_a_set(kind):
    X, y, task = kind.data()
    same(kind.result(X, y, task, classes=set(y.tolist())), kind.result(X, y, task))


def test_a_setting_that_would_not_load_is_not_saved(tmp_path):
    model = ELLA(1).fit([[1.0]], [1.0], 0).save(tmp_path / "model")
    model.n_jobs = 0
    with pytest.raises(ValueError, match="n_jobs"):
        model.save(tmp_path / "model")
    assert load(tmp_path / "model").n_jobs is None


@for_kinds(lambda kind: not kind.is_ella)
@pytest.mark.parametrize("position", [0, 2, 4])
def test_an_array_and_an_id_after_a_fit_with_a_task_column(kind, position):
    X, y, task = kind.data()
    frame = pd.DataFrame(X, columns=NAMES)
    frame.insert(position, "store", task)
    for table, column in [(frame, "store"), (frame.to_numpy(), position)]:
        model, twin = (kind.new(task_column=column).fit(table, y) for _ in range(2))
        for given in (X[:30], X[:30].astype(object), X[:30].tolist()):
            same(kind.output(model, given, 0), kind.output(model, table[:30], None), 1e-12)
        assert fingerprint(model.partial_fit(X[:30], y[:30], 0)) == fingerprint(twin.partial_fit(table[:30], y[:30]))
