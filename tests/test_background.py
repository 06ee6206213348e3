"""Calibrations beside the stream. A gate holds the thread inside its calibration, so that no test depends on timing."""

import copy
import gc
import os
import subprocess
import sys
import threading
import types
import warnings

import numpy as np
import pandas as pd
import pytest

import ellafast
from bench import tables as raw_tables
from ellafast import ELLAClassifier, ELLARegressor
from ellafast._mixed import learn, schedule
from ellafast._store import snapshot
from ellafast._store.tasks import LEAST_GARBAGE, TaskStore
from ellafast.estimators import _background
from tests import naive_time
from tests.streams import fingerprint
from tests.tables import World


class Gate:
    def __init__(self):
        self.opened, self.reached, self.error, self.in_calls = threading.Event(), threading.Event(), None, 0

    def guarding(self, calibrate):
        def guarded(*arguments):
            if threading.current_thread() is threading.main_thread():
                self.in_calls += 1
            else:
                self.reached.set()
                assert self.opened.wait(120)
                if self.error:
                    raise self.error
            return calibrate(*arguments)

        return guarded

    def open(self):
        """And wait for the threads."""
        self.opened.set()
        for thread in threading.enumerate():
            if thread.name == "ellafast-calibration":
                thread.join()


@pytest.fixture
def gate(monkeypatch):
    monkeypatch.setattr(learn, "_calibrate", (gate := Gate()).guarding(learn._calibrate))
    yield gate
    gate.open()


def assert_equal(beside, plain):
    assert fingerprint(copy.deepcopy(beside).set_params(auto_refine=True)) == fingerprint(plain)


def rows_in(model):
    return model.task_table()["rows"].sum()


def feed(model, X, y, **options):
    """Single events from a dict that is used again, and batches that are spoilt afterwards."""
    row, y, middle = {}, np.asarray(y), len(y) // 2
    for values, target in zip(X[:middle].to_dict("records"), y.tolist()):
        row.update(values)
        model.learn_one(row, target, **options)
    for at in range(middle, len(y), 50):
        batch, targets = X[at : at + 50].copy(), y[at : at + 50].copy()
        model.partial_fit(batch, targets, **options)
        batch.iloc[:], targets[:] = batch.iloc[::-1], targets[::-1].copy()
    return model


def in_mid_calibration(gate):
    """A model whose thread is held, its plain twin, and more rows."""
    world = World(groups=())
    plain = world.new().fit(*world.draw(5))
    beside, (X, y) = copy.deepcopy(plain).set_params(auto_refine="background"), world.draw(6)
    feed(plain, X, y), feed(beside, X, y)
    assert gate.reached.wait(120)
    return beside, plain, world.draw(2)


def _world(target, groups=(), **settings):
    world = World(target, groups, tasks=12)
    return world.new(**settings), *world.draw(45)


def _gaps():
    model, X, y = _world("squared_error", missing="learn")
    return model, X.assign(b=(X.b + X.index / 100).mask(X.index % 7 == 0)), y


def _clock(**settings):
    return naive_time.model_for(**settings), *naive_time.panel()[:2]


def _trees():
    table = raw_tables.synthetic("counts", 1000, 12, 3)
    return raw_tables.estimator(table, True).set_params(group_columns=None), table.X, table.y


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("case", "decay"),
    [
        (lambda: _world("squared_error"), 1.0),
        (lambda: _world("two", ("week", "region")), 0.95),
        (lambda: _world("three"), 1.0),
        (lambda: _world("negative_binomial", keep_rows=False), 1.0),
        (lambda: _world("squared_error", ("week",), group_slopes={"week": ["a"]}), 0.5),
        (_gaps, 1.0),
        (_clock, 1.0),
        (lambda: _clock(keep_rows=False), 1.0),
        pytest.param(_trees, 1.0, marks=pytest.mark.slow),
    ],
    ids=["squared", "grouped", "softmax", "no rows", "slopes", "gaps", "clock", "clock, no rows", "trees"],
)
def test_the_stream_goes_on_and_ends_as_if_it_had_waited(case, decay, gate, monkeypatch):
    monkeypatch.setattr(snapshot, "_AT_ONCE", 64)
    plain, X, y = case()
    first = len(y) // 5
    beside = copy.deepcopy(plain.fit(X[:first], y[:first])).set_params(auto_refine="background")
    feed(plain, X[first:], y[first:], decay=decay)
    gate.in_calls = 0
    feed(beside, X[first:], y[first:], decay=decay)
    assert gate.reached.wait(120) and not gate.in_calls and rows_in(beside) == len(y)
    stand_in = beside.coef_
    gate.open()
    assert not np.array_equal(stand_in, plain.coef_)
    np.testing.assert_array_equal(beside.coef_, plain.coef_)  # with no further call
    assert_equal(beside, plain)


def test_an_export_waits_for_the_thread(gate):
    beside, plain, _ = in_mid_calibration(gate)
    expected = plain.to_onnx()
    threading.Timer(0.05, gate.opened.set).start()
    assert beside.to_onnx() == expected


def test_a_snapshot_is_of_its_moment_whatever_comes_between_its_pieces(monkeypatch):
    monkeypatch.setattr(snapshot, "_AT_ONCE", 64)
    monkeypatch.setattr(schedule, "_MATTERS", 0.1)
    world = World("poisson", ())
    model = world.new(auto_refine=False).fit(*world.draw(20)).forget(3)
    store = model._state.store
    wanted, taken = store.copy(), snapshot.Snapshot(store)
    assert store.index.vacant

    def in_turn(function, *arguments):
        X, y = world.draw(1)
        feed(model, X[:4], y[:4], decay=0.5)
        store.compact()
        function(*arguments)

    found = taken.completed(in_turn)
    assert found.ids() == wanted.ids() and store.before_opening is None
    np.testing.assert_equal((found.export(), found.shared), (wanted.export(), wanted.shared))


@pytest.mark.parametrize(
    "call",
    [
        lambda model, path: model.refine(),
        lambda model, path: model.forget(2),
        lambda model, path: ellafast.load(model.save(path) and path),
        lambda model, path: model.set_params(max_components=0, auto_refine=False).refine(),
        lambda model, path: model.learn_one(types.MappingProxyType({"a": 0.0, "b": 0.0, "c": 0.0, "task": 1}), 0.0),
    ],
    ids=["refine", "forget", "save", "settings", "a row that cannot be copied"],
)
def test_other_changes_wait_for_it(call, gate, tmp_path):
    beside, plain, _ = in_mid_calibration(gate)
    threading.Timer(0.02, gate.opened.set).start()
    assert_equal(call(beside, tmp_path / "a"), call(plain, tmp_path / "b").set_params(auto_refine=True))


def test_a_large_store_is_compacted_on_the_thread(gate, monkeypatch):
    monkeypatch.setattr(_background, "_MUCH_GARBAGE", LEAST_GARBAGE)
    world, threads, compact = World("poisson", ()), [], TaskStore.compact
    plain, (X, y) = world.new().fit(*world.draw(50)), world.draw(4)
    beside = copy.deepcopy(plain).set_params(auto_refine="background")
    monkeypatch.setattr(
        TaskStore, "compact", lambda store: threads.append(threading.current_thread()) or compact(store)
    )
    feed(plain, X, y, decay=0.9)
    assert threads
    threads.clear()
    gate.open()
    feed(beside, X, y, decay=0.9)
    assert_equal(beside, plain)
    assert threading.main_thread() not in threads


def test_a_setting_counts_from_its_place_in_the_stream(gate):
    beside, plain, (X, y) = in_mid_calibration(gate)
    for model in (beside, plain):
        feed(model.set_params(max_components=0), pd.concat([X] * 6), np.tile(y, 6))
    gate.open()
    assert_equal(beside, plain)


def test_a_new_coefficient_cannot_wait():
    X, y = World("two", ()).draw(12)
    X = X.assign(c=X.c * (X.index > 200), kind=np.where(X.index % 120 == 119, X.index.astype(str) + "th", "usual"))
    y[250], models = 2, [ELLAClassifier("task", ordered=True, auto_refine=way) for way in ("background", True)]
    for model in models:
        model.fit(X[:50], y[:50])
        for row, label in zip(X[50:].to_dict("records"), y[50:]):
            model.learn_one(row, label)
            assert label in model.classes_ and f"kind={row['kind']}" in [*model.feature_names_, "kind=usual"]
    assert_equal(*models)


def test_a_fit_drops_it_and_bad_input_does_not(gate):
    beside, plain, (X, y) = in_mid_calibration(gate)
    for call in (beside.partial_fit, beside.fit):
        with pytest.raises(ValueError, match="NaN"):
            call(X.assign(b=np.nan), y)
    gate.open()
    assert_equal(beside, plain)
    gate.opened.clear()
    beside, plain, (X, y) = in_mid_calibration(gate)
    beside.fit(X, y)
    gate.open()
    assert_equal(beside, plain.fit(X, y))


def test_its_warnings_come_once_in_a_later_call(gate):
    beside, _, (X, y) = in_mid_calibration(gate)
    with warnings.catch_warnings(action="error"):
        beside.learn_one({"a": 1e6, "b": 0.0, "c": 0.0, "task": 1}, 0.0)
        gate.open()
    with pytest.warns(UserWarning, match="task 1 holds a value far outside") as caught:
        beside.partial_fit(X[X.task == 2], y[X.task == 2])
    assert [warning.filename for warning in caught] == [__file__]


def test_a_failure_loses_no_row_and_the_next_call_calibrates(gate):
    beside, plain, (X, y) = in_mid_calibration(gate)
    gate.error, gate.in_calls = MemoryError("no room"), 0
    gate.open()
    with pytest.warns(RuntimeWarning, match=r"background failed \(MemoryError: no room\)"):
        beside.partial_fit(X, y)
    assert gate.in_calls == 1 and rows_in(beside) == rows_in(plain) + len(y)


def test_an_interrupt_after_the_step_loses_no_row(gate, monkeypatch):
    beside, plain, (X, y) = in_mid_calibration(gate)

    def interrupted(held, function, *arguments):
        function(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(_background, "holding_warnings", interrupted)
        beside.partial_fit(X, y)
    gate.open()
    assert rows_in(copy.deepcopy(beside)) == rows_in(plain) + len(y)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_goes_on_with_every_row(gate):
    beside, plain, (X, y) = in_mid_calibration(gate)
    if not (child := os.fork()):
        status = 1
        try:
            gate.opened = types.SimpleNamespace(wait=bool)
            status = int(rows_in(beside.partial_fit(X, y).refine()) != rows_in(plain) + len(y))
        finally:
            os._exit(status)
    assert os.waitpid(child, 0)[1] == 0
    gate.open()
    assert_equal(beside, plain)


def test_the_thread_does_not_keep_its_model_alive(gate):
    owner = in_mid_calibration(gate)[0]._background.job.owner
    gc.collect()
    assert owner() is None


@pytest.mark.slow
def test_a_process_may_end_in_mid_calibration():
    code = """if True:
        import ellafast
        X, y, task = ellafast.datasets.make_synthetic(3000, 30, kind="classification", random_state=0)
        model = ellafast.ELLAClassifier(auto_refine="background").fit(X[:3000], y[:3000], task[:3000])
        assert model.partial_fit(X, y, task)._background.job.thread.is_alive()
    """
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr) == (0, "")


def test_another_word_is_refused():
    with pytest.raises(ValueError, match="auto_refine must be True, False or 'background', not 'later'"):
        ELLARegressor(auto_refine="later").fit([[0.0], [1.0]], [0.0, 1.0])
