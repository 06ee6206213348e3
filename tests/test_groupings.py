"""`group_columns` with everything else. Any warning that a test does not expect fails it."""

import copy
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import ellafast
from tests.models import same
from tests.streams import fingerprint
from tests.tables import TARGETS, World
from tests.test_interrupts import interrupt_at

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
for_targets = pytest.mark.parametrize("target", TARGETS)
with_and_without_rows = pytest.mark.parametrize("keep_rows", [True, False])


@for_targets
@with_and_without_rows
def test_a_stream_with_late_levels_ends_near_one_fit(target, keep_rows):
    world = World(target)
    (X, y), test, model = world.draw(), world.draw(100), world.new(keep_rows=keep_rows)
    order = np.argsort(X.week.to_numpy() + 4 * world.rng.random(len(X)))
    for rows in [*np.array_split(order[:-10], 12), *order[-10:, None]]:
        world.feed(model, X.iloc[rows], y[rows])
    assert world.loss(model, *test) < (1.04 if keep_rows else 1.1) * world.loss(world.new().fit(X, y), *test)
    table = model.group_table("week", label=0)
    assert dict(zip(table["level"], table["rows"])) == X.week.value_counts().to_dict()
    assert np.isfinite(model.population_table(label=0)["se"][:4]).all()


@with_and_without_rows
def test_a_row_at_a_time_from_the_first(keep_rows):
    world = World(tasks=12)
    (X, y), test, model = world.draw(15), world.draw(100), world.new(keep_rows=keep_rows)
    for row in range(len(y)):
        model.partial_fit(X[row : row + 1], y[row : row + 1])
    assert world.loss(model, *test) < 1.15 * world.loss(world.new().fit(X, y), *test)


@with_and_without_rows
def test_coefficients_and_levels_add_up_to_the_prediction_in_a_stream(keep_rows):
    world = World()
    (X, y), (more, z) = world.draw(), world.draw()
    model = world.new(keep_rows=keep_rows, auto_refine=False).fit(X[X.task % 3 > 0], y[X.task % 3 > 0])
    model.partial_fit(more[more.task % 3 == 0], z[more.task % 3 == 0] + 1)
    at = pd.Index(model.tasks_).get_indexer(X.task)
    summed = model.intercept_[at] + (model.coef_[at] * X[[*"abc"]].to_numpy()).sum(axis=1)
    for name in world.groups:
        summed += pd.DataFrame(model.group_table(name)).set_index("level").effect[X[name]].to_numpy()
    same(summed, model.predict(X), 1e-9)


@with_and_without_rows
def test_decay_follows_levels_that_have_changed(keep_rows):
    world = World(groups=("week",))
    model = world.new(keep_rows=keep_rows).fit(*world.draw(40))
    world.effects["week"] *= -2
    for _ in range(10):
        model.partial_fit(*world.draw(10), decay=0.6)
    table = model.group_table("week")
    assert np.std(table["effect"] - world.effects["week"][table["level"], 0]) < 0.25


@for_targets
def test_a_weight_of_two_is_the_row_twice(target):
    world = World(target, tasks=9)
    X, y = world.draw()
    weights = np.where(X.week == 3, 0, world.rng.integers(1, 3, len(y)))
    rows = np.repeat(np.arange(len(y)), weights)
    weighted, repeated = world.new().fit(X, y, sample_weight=weights), world.new().fit(X.iloc[rows], y[rows])
    same(world.output(weighted, X), world.output(repeated, X), 1e-5)
    assert 3 not in weighted.group_table("week", label=0)["level"]


@pytest.mark.parametrize("auto_refine", [True, False])
def test_forget_takes_a_tasks_own_levels_with_it(auto_refine):
    world = World()
    X, y = world.draw()
    gone = (X.task == X.task[0]).to_numpy()
    X["region"] = np.where(gone, "secret", "r" + X.region.astype(str))
    model = world.new(auto_refine=auto_refine).fit(X, y).forget(X.task[0])
    assert b"secret" not in pickle.dumps(model) and model.group_table("week")["rows"].sum() == (~gone).sum()
    expected = world.new().fit(X[~gone], y[~gone]).predict(X)
    assert np.std(model.predict(X)[~gone] - expected[~gone]) < 0.05
    same(model.refine().predict(X), expected)


@with_and_without_rows
def test_all_tasks_can_be_forgotten(keep_rows):
    world = World(tasks=2)
    X, y = world.draw()
    model = copy.deepcopy(world.new(keep_rows=keep_rows).fit(X, y).forget(0).forget(1))
    assert model.tasks_ == [] and np.isfinite(model.predict(X)).all()
    assert np.std(model.partial_fit(X, y).predict(X) - y) < 1.2


@for_targets
@with_and_without_rows
def test_a_saved_model_goes_on_bit_for_bit(target, keep_rows, tmp_path):
    world = World(target, tasks=9)
    (X, y), (more, z) = world.draw(), world.draw(3)
    X["region"], more["region"], more["week"] = X.region.astype(str), more.region.astype(str), more.week + 5
    model = world.new(keep_rows=keep_rows).fit(X, y).partial_fit(more[:9], z[:9]).save(tmp_path / "model")
    twins = [ellafast.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))]
    for one in (model, *twins):
        one.partial_fit(more[9:], z[9:]).refine()
    assert {fingerprint(twin) for twin in twins} == {fingerprint(model)}


@pytest.mark.parametrize("name", ["rows/levels", "tasks/homes", "groups0/levels", "groups/variances", "rows/exposure"])
def test_damaged_arrays_are_refused(name):
    world = World("poisson", tasks=6)
    good = world.new().fit(*world.draw()).__getstate__()
    damages = [np.nan, -2.0] + [np.inf, 1e6, 0.5] * (name in ("rows/levels", "tasks/homes"))
    for damage in [*damages, None]:
        array = good["arrays"][name][: -1 if damage is None else None].copy()
        array.flat[: damage is not None] = damage
        with pytest.raises(ValueError, match=r"invalid|wrong shape"):
            world.new().__setstate__(good | {"arrays": good["arrays"] | {name: array}})


@pytest.mark.parametrize("name", ["new levels", "refused", "forget"])
@with_and_without_rows
def test_an_interrupt_leaves_the_model_before_the_call_or_after(name, keep_rows):
    world = World(tasks=6)
    start, (X, y) = world.new(auto_refine=False, keep_rows=keep_rows).fit(*world.draw(8)), world.draw(2)
    X, y = X.assign(week=X.week + 6, task=X.task + 2), np.r_[y[:-1], np.nan if name == "refused" else 0]

    def call(model):
        return model.forget(2) if name == "forget" else model.partial_fit(X, y, decay=0.9)

    interrupt_at(0, lambda: call(copy.deepcopy(start)))  # compiles
    done = copy.deepcopy(start)
    count = interrupt_at(0, lambda: call(done))
    assert (fingerprint(done) == fingerprint(start)) == (name == "refused")
    for line in np.random.default_rng(0).permutation(count)[:120] + 1:
        model = copy.deepcopy(start)
        interrupt_at(line, lambda model=model: call(model))
        assert fingerprint(model) in (fingerprint(start), fingerprint(done)), line


def test_threads_change_nothing():
    world = World(tasks=1500, weeks=400)
    X, y = world.draw(10)
    assert np.array_equal(*(world.new(n_jobs=jobs).fit(X, y).predict_interval(X) for jobs in (1, 3)))


def test_pandas_polars_arrow_and_arrays_agree():
    world = World("binomial", tasks=9)
    X, y = world.draw()
    expected, named = world.new().fit(X, y).predict(X), X.assign(week="w" + X.week.astype(str))
    for frame in (named, pl.from_pandas(named), pa.Table.from_pandas(named)):
        same(world.new().fit(frame, y).predict(frame), expected, 1e-9)
    model = ellafast.ELLARegressor(3, loss="binomial", group_columns=[4, 5], exposure_column=-1).fit(X.to_numpy(), y)
    same(model.predict(X.to_numpy()), expected, 1e-9)


def test_an_unseen_level_or_a_gap_has_no_effect_and_a_wider_interval():
    world = World(groups=("week",))
    X, y = world.draw()
    model = world.new(missing="learn").fit(X, y)
    effects = pd.DataFrame(model.group_table("week")).set_index("level").effect[X.week].to_numpy()
    for unseen in (X.assign(week=99), X.assign(week=np.nan)):
        same(model.predict(unseen), model.predict(X) - effects, 1e-9)
        assert (np.diff(model.predict_interval(unseen)) > np.diff(model.predict_interval(X))).all()


@for_targets
def test_the_tools_take_groupings(target):
    world = World(target, tasks=9)
    (X, y), (more, z) = world.draw(), world.draw(30)
    model, own = world.new().fit(X, y), (more.task == 0).to_numpy()
    before, usual = fingerprint(model), more[own].assign(week=more.week + 3)
    candidates = {"usual": (usual, z[own]), "odd": (usual.assign(a=-usual.a / 9).drop(columns="task"), z[own])}
    for strategy in ("diversity", "infomax"):
        scores = ellafast.rank_tasks(model, candidates, strategy)
        alone = ellafast.rank_tasks(model, {"odd": candidates["odd"]}, strategy)
        assert scores["odd"] == pytest.approx(alone["odd"], rel=0.05)
    assert fingerprint(model) == before and len(pd.DataFrame(model.task_table())) == 9
    assert len(ellafast.profile(world.new(), X, y).latencies) == 9
