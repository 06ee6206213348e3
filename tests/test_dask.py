"""On a real cluster of worker processes on loopback, reading Parquet."""

import os
import signal
import warnings

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from sklearn.base import clone

import ellafast
import ellafast.dask
from bench import tables as raw_tables
from ellafast import ELLA, ELLAClassifier, ELLARegressor
from ellafast._cluster import remote, resident
from ellafast._mixed.tasks.shards import Shard
from tests import naive_time
from tests.models import KINDS, for_kinds, same
from tests.priced import PricedWorld
from tests.sloped import SlopedWorld
from tests.streams import fingerprint
from tests.tables import World

TOLERANCE = 1e-6


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "scheduler_port": 0, "dashboard_address": None, "silence_logs": 60}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster, Client(cluster) as client:
        yield client


def tables(kind, folder, tasks=12, rows=30, partitions=4):
    """The same rows in pandas and in Dask, shuffled so that each task spans the partitions."""
    X, y, task = kind.data(tasks=tasks, calls=tasks, rows=rows)
    table = pd.DataFrame(X, columns=[*"abcd"]).assign(store=[f"s{t}" for t in task], y=y)
    table = table.sample(frac=1, random_state=0).reset_index(drop=True)
    if not kind.is_ella:
        table["region"] = np.where(table.index > len(table) - 20, "late", np.where(table.index % 2, "odd", "even"))
    dd.from_pandas(table, partitions).to_parquet(folder)
    return table, dd.read_parquet(folder)


def compare(kind, model, table):
    X = table.drop(columns=["store", "y"])
    local = kind.new(keep_rows=False).fit(X, table.y, table.store)
    assert model.tasks_ == local.tasks_
    same(kind.output(model, X, table.store), kind.output(local, X, table.store), TOLERANCE)
    return X, local


def fit_with_kernels_ready(kind, table, frame):
    """A local fit first fills the cache, so that the workers do not each compile."""
    kind.new(keep_rows=False).fit(table.drop(columns=["store", "y"]), table.y, table.store)
    return ellafast.dask.fit(kind.new(keep_rows=False), frame, y="y", task="store")


@for_kinds(lambda kind: kind.name not in ("eigen", "logistic"), slow=["three_classes_no_rows"])
def test_it_matches_the_local_fit_and_trains_on(kind, client, tmp_path):
    table, frame = tables(kind, tmp_path / "data")
    model = fit_with_kernels_ready(kind, table, frame)
    X, local = compare(kind, model, table)
    predicted = ellafast.dask.predict(model, frame, task="store").compute()
    same(predicted.loc[table.index], model.predict(X, table.store))
    model.save(tmp_path / "model")
    model = ellafast.load(tmp_path / "model", learner=getattr(model, "learner", None))
    for each in (model, local):
        each.partial_fit(X[:40], table.y[:40], table.store[:40])
    same(kind.output(model, X, "s0"), kind.output(local, X, "s0"), 10 * TOLERANCE)


def test_a_sample_of_remote_tasks_and_empty_partitions(client, tmp_path, monkeypatch):
    monkeypatch.setattr("ellafast._mixed.calibration.passes.SAMPLE", 70)
    table, frame = tables(KINDS[8], tmp_path, tasks=90, rows=8)
    compare(KINDS[8], fit_with_kernels_ready(KINDS[8], table, dd.concat([frame[frame.a > 99], frame])), table)


def test_a_task_column_stays_a_column(client, tmp_path):
    table, frame = tables(KINDS[6], tmp_path)
    model, X = ellafast.dask.fit(ELLARegressor("store"), frame, y="y", task="store"), table.drop(columns="y")
    same(ellafast.dask.predict(model, frame, task="store").compute(), ELLARegressor("store").fit(X, table.y).predict(X))


@for_kinds(lambda kind: kind.name in ("cholesky", "regressor", "poisson"))
def test_integer_names_weights_and_ids_in_two_units(kind, client):
    X, y, task = kind.data()
    days, weights = pd.Series(task.astype("M8[D]")), np.random.default_rng(0).integers(3, size=len(y))
    table = pd.DataFrame(np.c_[X, y, weights])
    table[6] = days
    halves = [table[half::2].astype({6: f"M8[{unit}]"}) for half, unit in enumerate(["us", "ns"])]
    frame = dd.from_delayed(list(map(dask.delayed, halves)), meta=halves[0][:0], verify_meta=False)
    local = kind.new(keep_rows=False)
    table = pd.concat(halves)
    local.fit(table[[0, 1, 2, 3]], table[4], table[6], sample_weight=table[5])
    model = ellafast.dask.fit(kind.new(keep_rows=False), frame, y=4, task=6, sample_weight=5)
    assert model.tasks_ == local.tasks_ and len(model.tasks_) == 6
    same(ellafast.dask.predict(model, frame, task=6).compute(), local.predict(table[[0, 1, 2, 3]], table[6]))


@for_kinds(lambda kind: kind.name in ("regressor", "classifier"))
def test_a_wild_value_and_survey_weights_warn(kind, client, tmp_path):
    table, _ = tables(kind, tmp_path)
    table.loc[200, "b"], wild = -9999.0, table.store[200]
    with pytest.warns(UserWarning, match=f"task '{wild}' .*column 'b' in one of its rows is -9999"):
        model = ellafast.dask.fit(kind.new(keep_rows=False), dd.from_pandas(table, 3), y="y", task="store")
    assert model.task_table()["odd"][model.tasks_.index(wild)]
    others = table[table.store != wild]
    X = others.drop(columns=["store", "y"])
    same(kind.output(model, X, others.store), kind.result(X, others.y, others.store), 0.02)
    with pytest.raises(UserWarning, match="divide them by their mean"), warnings.catch_warnings(action="error"):
        ellafast.dask.fit(model, dd.from_pandas(others.assign(w=20), 3), y="y", task="store", sample_weight="w")
    assert wild in model.tasks_


def test_refusals(client, tmp_path):
    _, frame = tables(KINDS[0], tmp_path)
    for model, data, y, message in [
        (ELLAClassifier(), frame, "y", "keep_rows=False"),
        (ELLA(learner="logistic"), frame, "y", "keep_rows=False"),
        (ELLA(), frame, "sales", "y='sales' is not a column"),
        (ELLA(), frame.assign(b=np.nan), "y", "column 'b' is NaN"),
        (ELLA(ridge=0.0), frame.assign(b=frame.a), "y", "no unique fit"),
    ]:
        before = fingerprint(model)
        with pytest.raises(ValueError, match=message):
            ellafast.dask.fit(model, data, y=y, task="store")
        assert fingerprint(model) == before


def test_whether_text_is_numbers_is_judged_on_all_partitions(client):
    table = pd.DataFrame({"size": ["10"] * 30 + ["S", "M", "XL"] * 30, "y": np.arange(120.0), "store": [0, 1] * 60})
    model = ellafast.dask.fit(ELLARegressor(), dd.from_pandas(table, 4), y="y", task="store")
    assert model.feature_names_ == ["size=10", "size=M", "size=S", "size=XL"]
    with pytest.raises(ValueError, match="numbers as text"):
        ellafast.dask.fit(model, dd.from_pandas(table.assign(size=table.y.astype(str)), 4), y="y", task="store")


@pytest.mark.slow
@pytest.mark.parametrize("shards", [resident.ResidentShards, remote.RemoteShards])
def test_it_survives_the_loss_of_a_worker_in_mid_calibration(shards, client, tmp_path, monkeypatch):
    kind, passes, original = KINDS[8], [], shards.map
    table, frame = tables(kind, tmp_path)
    client.wait_for_workers(2)
    if shards is remote.RemoteShards:
        monkeypatch.setattr(resident, "_COPIES", 1e15)

    def map_and_kill(tasks, *arguments):
        passes.append(None)
        if len(passes) == 5:
            holder = max(client.has_what().items(), key=lambda item: len(item[1]))[0]
            os.kill(client.run(os.getpid, workers=[holder])[holder], signal.SIGKILL)
        return original(tasks, *arguments)

    monkeypatch.setattr(shards, "map", map_and_kill)
    compare(kind, fit_with_kernels_ready(kind, table, frame), table)
    assert len(passes) >= 5


@pytest.mark.parametrize("fits_in_memory", [True, False])
def test_passes_need_no_graph_unless_the_rows_may_have_to_spill(fits_in_memory, client, tmp_path, monkeypatch):
    (table, frame), graphs, original = tables(KINDS[8], tmp_path), [], remote.RemoteShards.map
    monkeypatch.setattr(remote.RemoteShards, "map", lambda *given: graphs.append(None) or original(*given))
    monkeypatch.setattr(resident, "_COPIES", 8 if fits_in_memory else 1e15)
    compare(KINDS[8], fit_with_kernels_ready(KINDS[8], table, frame), table)
    assert bool(graphs) != fits_in_memory


def test_an_error_in_a_pass_reaches_the_caller_as_itself(client, tmp_path, monkeypatch):
    original = resident.ResidentShards.map
    monkeypatch.setattr(resident.ResidentShards, "map", lambda shards, *_: original(shards, Shard.data_of))
    with pytest.raises(TypeError, match="data_of"):
        ellafast.dask.fit(KINDS[8].new(keep_rows=False), tables(KINDS[8], tmp_path)[1], y="y", task="store")


@pytest.mark.parametrize(("target", "tasks"), [("three", 12), ("ordered", 12), ("negative_binomial", 1)])
def test_groupings_with_slopes_match_the_local_fit(target, tasks, client):
    world = World(target, ("week",), tasks=tasks)
    X, y = world.draw(480 // tasks)
    local = world.new(keep_rows=False, group_slopes={"week": ["a"]}).fit(X, y)
    model = ellafast.dask.fit(clone(local), dd.from_pandas(X.assign(y=y), 3), y="y", task="task")
    same(world.output(model, X), world.output(local, X), 1e-5)


@pytest.mark.parametrize(("target", "has_levels"), [("squared_error", True), ("binomial", False)])
def test_a_raw_table_matches_the_local_fit_and_trains_on(target, has_levels, client):
    world = World(target, ("week",) * has_levels, tasks=12)
    X, y = world.draw(40)
    X = X.assign(
        c=X.c.mask(X.index > 450),
        day=pd.Timestamp("2020-01-01") + pd.to_timedelta(X.index % 9, "D"),
    )
    if has_levels:
        X = X.assign(week=X.week.mask(X.index % 50 == 0), shop=[f"s{row % 120}" for row in X.index])
    local = world.new(keep_rows=False, missing="learn", shared_columns=["b"]).fit(X, y)
    frame = dd.from_pandas(X.assign(y=y), 2)
    model = ellafast.dask.fit(clone(local), frame, y="y", task="task")
    assert model.feature_names_ == local.feature_names_ and not len(model.__getstate__()["arrays"]["rows"])
    same(ellafast.dask.predict(model, frame, task="task").compute(), local.predict(X), TOLERANCE)
    same(model.population_table()["se"][:4], local.population_table()["se"][:4], 1e-4)
    same(*(one.partial_fit(X[:9], y[:9]).predict_interval(X) for one in (model, local)), 1e-5)


@pytest.mark.parametrize("nonlinear", [False, True])
def test_monotone(nonlinear):
    world = PricedWorld(tasks=12, shape="wave", bends=True)
    X, y = world.draw(40)
    local, frame = world.new(keep_rows=False, nonlinear=nonlinear).fit(X, y), dd.from_pandas(X.assign(y=y), 2)
    model = fit_in_process(local, frame)
    same(model.predict(X), local.predict(X), 1e-4)
    dearer = ellafast.dask.predict(model, frame.assign(price=frame.price + 0.3), task="task")
    assert (dearer.compute(scheduler="synchronous") <= model.predict(X)).all()


def fit_in_process(model, frame):
    """With no cluster, and so through Dask's shuffle and a graph for each call."""
    with dask.config.set({"scheduler": "synchronous", "dataframe.shuffle.method": "tasks"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Running on a single-machine scheduler")
        return ellafast.dask.fit(clone(model), frame, y="y", task="task")


@pytest.mark.parametrize(
    ("loss", "settings", "on_cluster"),
    [
        ("squared_error", {}, True),
        ("poisson", {"group_columns": None}, False),
        ("gamma", {"nonlinear": True}, False),
        ("squared_error", {"group_slopes": {"region": "price"}}, False),
        pytest.param("poisson", {"group_slopes": {"region": "price"}}, True, marks=pytest.mark.slow),
        pytest.param("three classes", {}, True, marks=pytest.mark.slow),
        pytest.param("poisson", {}, True, marks=pytest.mark.slow),
    ],
)
def test_a_clock_matches_the_local_fit_and_trains_on(loss, settings, on_cluster, client):
    X, y, _ = naive_time.panel(loss)
    table = X.assign(y=y * (1 + 3 * (X.price.abs() > 1)) if "nonlinear" in settings else y)
    past, later = table[:480].sample(frac=1, random_state=0), table[480:]
    local = naive_time.model_for(loss, keep_rows=False, **settings).fit(past[X.columns], past.y)
    frame = dd.from_pandas(past.reset_index(drop=True), 2)
    model = ellafast.dask.fit(clone(local), frame, y="y", task="task") if on_cluster else fit_in_process(local, frame)
    assert (model.time_step_, model.season_lengths_) == (np.timedelta64(1, "M"), (12,))
    assert "nonlinear" not in settings or len(model._state.terms["trees"].forest)
    same(naive_time.output(model, X), naive_time.output(local, X), 1e-5)
    same(ellafast.dask.predict(model, dd.from_pandas(later, 2), task="task").compute(), model.predict(X[480:]))
    same(*(naive_time.output(one.partial_fit(X[480:540], later.y[:60]), X) for one in (model, local)), 1e-5)


@pytest.mark.parametrize("target", ["squared_error", "poisson"])
def test_slopes_by_level_match_the_local_fit_and_train_on(target, client):
    world = SlopedWorld(target)
    (X, y), (more, z) = world.draw(), world.draw(2)
    local = world.new(keep_rows=False).fit(X, y)
    model = ellafast.dask.fit(clone(local), dd.from_pandas(X.assign(y=y), 3), y="y", task="task")
    same(model.population_table()["se"][:4], local.population_table()["se"][:4], 1e-4)
    same(*(one.partial_fit(more, z).predict_interval(X, noise=False) for one in (model, local)), 1e-5)


def test_a_clock_is_fixed_at_once_and_leaves_a_stray_time_out(client, monkeypatch):
    monkeypatch.setattr("ellafast._mixed.calibration.passes.SAMPLE", 8)
    X, y, _ = naive_time.panel(steps=20)
    table, blank = X.drop(columns="region").assign(y=y), naive_time.model_for(group_columns=None)
    stray = table[:1].assign(time=pd.Timestamp("2105-01-01"), task="odd")
    with pytest.warns(UserWarning, match="column 'time': in 1 rows the time is far"):
        model = fit_in_process(blank, dd.from_pandas(pd.concat([table[:228], stray], ignore_index=True), 2))
    future = table[228:].drop(columns="y")
    wanted = blank.fit(table[:228].drop(columns="y"), y[:228]).predict(future)
    assert np.abs(model.forecast(1, future)["prediction"] - wanted).max() < 0.3
    assert not len(model.partial_fit(future, y[228:]).refine().__getstate__()["arrays"]["rows"])


def test_curves_and_trees_match_the_local_fit_and_train_on(client):
    table = raw_tables.synthetic("counts", 1000, 12, 3)
    local = raw_tables.estimator(table, True).set_params(keep_rows=False, group_columns=None).fit(table.X, table.y)
    model = ellafast.dask.fit(clone(local), dd.from_pandas(table.frame, 2), y="y", task="task")
    assert len(model._state.plan.curves.columns) and len(model._state.terms["trees"].forest)
    assert not len(model.__getstate__()["arrays"]["rows"])
    same(model.predict(table.X), local.predict(table.X), 1e-4)
    same(*(one.partial_fit(table.X[:9], table.y[:9]).predict(table.X) for one in (model, local)), 1e-4)


def test_trees_grown_on_a_sample_of_remote_tasks_serve_all(client, monkeypatch):
    monkeypatch.setattr("ellafast._mixed.calibration.nonlinear.bend.SAMPLE_ROWS", 1000)
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.uniform(-2, 2, (3000, 3)), columns=[*"abc"]).assign(store=np.arange(3000) % 150)
    y = rng.normal(X.a**2 + 2 * (X.b > 0) * (X.c > 0), 0.1)
    frame = dd.from_pandas(X.assign(y=y), 2)
    model = ellafast.dask.fit(ELLARegressor("store", nonlinear=True), frame, y="y", task="store")
    assert np.count_nonzero(model._state.store.table("tree_codes")) == 100
    assert model.score(X, y) > 0.97
