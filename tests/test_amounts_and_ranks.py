"""The losses with parameters of their own, and the mean over unseen tasks."""

import pickle

import numpy as np
import pandas as pd
import pytest

import ellafast
from ellafast import ELLAClassifier, ELLARegressor
from tests.models import same
from tests.tables import AROUND, DISPERSION, POWER, THETA, THRESHOLDS, TRUTH, World

TRUE = {
    "negative_binomial": {"theta": THETA},
    "tweedie": {"dispersion": DISPERSION, "power": POWER},
    "ordered": dict(zip(["threshold[0|1]", "threshold[1|2]", "threshold[2|3]"], THRESHOLDS - TRUTH[0])),
}
for_targets = pytest.mark.parametrize("target", TRUE)


def assert_near_the_truth(model, target, slack=1.0):
    table = model.population_table()
    found = dict(zip(table["term"], table["estimate"]))
    for term, value in TRUE[target].items():
        assert found[term] == pytest.approx(value, abs=slack * {"power": 0.04}.get(term, 0.3))


@for_targets
@pytest.mark.parametrize(("tasks", "rows"), [(60, 50), (600, 4)])
def test_the_parameters_are_found_and_predictions_add_up(target, tasks, rows):
    world = World(target, (), tasks)
    X, y = world.draw(rows)
    assert_near_the_truth(model := world.new().fit(X, y), target)
    same(world.output(model, X).mean(axis=0) / (np.bincount(y) / len(y) if world.has_classes else y.mean()), 1, 0.03)


@for_targets
@pytest.mark.parametrize("keep_rows", [True, False])
def test_single_events_from_the_first_end_near_one_fit_and_are_saved(target, keep_rows, tmp_path):
    world = World(target, (), 30)
    (X, y), held, model = world.draw(50), world.draw(), world.new(keep_rows=keep_rows)
    events = list(zip(X.to_dict("records"), y.tolist()))
    for row, value in events[:-20]:
        model.learn_one(row, value)
    assert_near_the_truth(model, target, 2.0)
    assert world.loss(model, *held) < 1.04 * world.loss(world.new().fit(X, y), *held)
    twins = (
        model,
        ellafast.load(model.save(tmp_path / "model") and tmp_path / "model"),
        pickle.loads(pickle.dumps(model)),
    )
    for twin in twins:
        for row, value in events[-20:]:
            twin.learn_one(row, value)
        np.testing.assert_array_equal(world.output(twin.refine(), X), world.output(model, X))


@for_targets
@pytest.mark.parametrize("keep_rows", [True, False])
def test_under_a_clock(target, keep_rows):
    world = World(target, (), 40)
    X, y = world.draw(60)
    X = X.assign(day=X.groupby("task").cumcount())
    model = world.new(time_column="day", keep_rows=keep_rows).fit(X[X.day < 40], y[X.day < 40])
    for day in range(40, 50):
        model.partial_fit(X[X.day == day], y[X.day == day])
    assert_near_the_truth(model.refine(), target, 2.0)
    plain, past, later = world.new(), X.day < 50, X.day >= 50
    plain.fit(X[past].drop(columns="day"), y[past])
    assert world.loss(model, X[later], y[later]) < 1.06 * world.loss(plain, X[later].drop(columns="day"), y[later])


@for_targets
def test_with_trees(target):
    pytest.importorskip("lightgbm")
    world = World(target, (), 20)

    def draw():
        X = world.draw(100)[0]
        return X, world.observe(X, (1.2 * np.sign(X.a * X.c) + world.thetas[X.task, 0, 0]).to_numpy()[:, None])

    rows, held = draw(), draw()
    assert world.loss(world.new(nonlinear=True).fit(*rows), *held) < 0.92 * world.loss(world.new().fit(*rows), *held)


@for_targets
def test_on_dask_and_threads(target):
    frames, world = pytest.importorskip("dask.dataframe"), World(target)
    X, y = world.draw()
    local, labels = world.new(keep_rows=False, n_jobs=2).fit(X, y), y
    if world.has_classes:
        labels = pd.Categorical.from_codes(y, ["low", "fair", "good", "best"], ordered=True)
    with pytest.importorskip("dask").config.set(scheduler="synchronous"):
        model = ellafast.dask.fit(
            world.new(keep_rows=False), frames.from_pandas(X.assign(y=labels), 3), y="y", task="task"
        )
    same(world.output(model, X), world.output(local, X), 1e-3)


@for_targets
def test_decay_and_forget(target):
    world = World(target, ("week",), 12)
    (X, y), (new, z) = world.draw(), world.draw(30)
    fresh, model = world.new().fit(new, z), world.new().fit(X, y[::-1]).partial_fit(new, z, decay=0).refine()
    same(world.output(model, new), world.output(fresh, new), 0.02)
    same(
        world.output(fresh.forget(3), new),
        world.output(world.new().fit(new[new.task != 3], z[new.task != 3]), new),
        1e-3,
    )


def test_tweedie_has_its_mass_at_zero_and_does_not_mind_the_unit():
    world = World("tweedie", (), 60)
    (X, y), (new, z) = world.draw(30), world.draw(60)
    model = world.new().fit(X, y)
    assert model.predict_cdf(new, y=0).mean() == pytest.approx((z == 0).mean(), abs=0.02)
    for level, bounds in zip([0.5, 0.9, 0.99], model.predict_quantiles(new, quantiles=[0.5, 0.9, 0.99]).T):
        assert (z < bounds).mean() - 0.02 < level < (z <= bounds).mean() + 0.02
    same(world.new().fit(X, 1e6 * y).predict_interval(new) / 1e6, model.predict_interval(new), 1e-4)
    assert world.new(power=1.7).fit(X, y).population_table()["estimate"][-1] == 1.7


@pytest.mark.parametrize("loss", ["negative_binomial", "tweedie"])
@pytest.mark.parametrize("y", [[0] * 12, [3] * 12, [0] * 11 + [5]])
def test_a_y_that_hardly_varies(loss, y):
    model = ELLARegressor(loss=loss).fit(X := np.arange(12.0)[:, None] % 4, y, task := np.arange(12) % 3)
    assert model.predict(X, task).mean() == pytest.approx(np.mean(y), abs=0.1)
    assert np.isfinite(model.predict_interval(X, task)).all() and np.isfinite(model.sample(X, task, n_draws=9)).all()


@pytest.mark.parametrize(
    ("settings", "bad", "message"),
    [
        ({"loss": "negative_binomial"}, 1.5, "row 2 is 1.5.*'tweedie'"),
        ({"loss": "negative_binomial"}, -1, "row 2 is negative.*'squared_error'"),
        ({"loss": "tweedie"}, -1, "row 2 is negative.*'squared_error'"),
        ({"loss": "tweedie"}, np.inf, "row 2"),
    ],
)
def test_a_y_that_the_loss_cannot_have_changes_nothing(settings, bad, message):
    model = ELLARegressor(**settings).fit(X := np.arange(9.0)[:, None], np.arange(9) % 4)
    before = pickle.dumps(model)
    with pytest.raises(ValueError, match=message):
        model.partial_fit(X[:3], [1, 2, bad])
    assert pickle.dumps(model) == before


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"loss": "tweedie", "power": 2}, "power.*'gamma'"),
        ({"loss": "tweedie", "power": "1.5"}, "power"),
        ({"power": 1.5}, "needs loss='tweedie'"),
    ],
)
def test_a_bad_power_is_named(settings, message):
    with pytest.raises(ValueError, match=message):
        ELLARegressor(**settings).fit([[0.0], [1.0]], [1, 2])


@pytest.mark.parametrize("target", AROUND)
def test_a_row_with_no_exposure_is_left_out(target):
    world = World(target, ())
    X, y = world.draw()
    X.loc[0, "size"], y[0] = 0.0, 0
    same(world.new().fit(X, y).predict(X), world.new().fit(X[1:], y[1:]).predict(X))


def test_the_power_and_the_order_cannot_change_in_a_stream():
    X, y = np.arange(9.0)[:, None], np.arange(9) % 3
    for model, change in [(ELLARegressor(loss="tweedie"), {"power": 1.2}), (ELLAClassifier(), {"ordered": True})]:
        with pytest.raises(ValueError, match=f"{next(iter(change))}.*call fit"):
            model.fit(X, y).set_params(**change).partial_fit(X, y)


WORDS = ["poor", "fair", "good", "best"]


@pytest.mark.parametrize("way", ["pandas", "polars", "classes", "backwards"])
def test_the_order_is_the_categorys_or_that_of_classes(way):
    world = World("ordered", ())
    X, y = world.draw()
    expected, words = world.new().fit(X, y).predict_proba(X), np.array(WORDS)[y]
    if way == "polars":
        polars = pytest.importorskip("polars")
        words = polars.Series(words, dtype=polars.Enum(WORDS))
    words = pd.Series(pd.Categorical(words, WORDS, ordered=True)) if way == "pandas" else words
    order = WORDS[:: -1 if way == "backwards" else 1]
    model = world.new().fit(X, words, classes=order if way in ("classes", "backwards") else None)
    assert model.classes_.tolist() == order and f"threshold[{order[0]}|{order[1]}]" in model.population_table()["term"]
    same(model.predict_proba(X), expected[:, :: -1 if way == "backwards" else 1], 1e-4)


@pytest.mark.parametrize("keep_rows", [True, False])
@pytest.mark.parametrize("late", [0, 2, 3])
def test_a_class_that_comes_late_takes_its_place(late, keep_rows):
    world = World("ordered", ("week",))
    (X, y), (more, z), held = world.draw(3), world.draw(60), world.draw(40)
    model = world.new(keep_rows=keep_rows).fit(X[y != late], y[y != late])
    for part in np.array_split(np.arange(len(z)), 30):
        model.partial_fit(more.iloc[part], z[part])
    assert model.classes_.tolist() == [0, 1, 2, 3]
    assert world.loss(model, *held) < 1.03 * world.loss(world.new().fit(more, z), *held)


def test_a_new_label_with_no_place_is_refused():
    model = ELLAClassifier(ordered=True).fit(X := np.arange(6.0)[:, None], WORDS[:3] * 2, classes=WORDS[:3])
    with pytest.raises(ValueError, match=r"'best'.*classes="):
        model.partial_fit(X[:1], ["best"])
    with pytest.raises(ValueError, match="order"):
        model.partial_fit(X[:1], ["poor"], classes=WORDS[::-1])
    assert model.partial_fit(X[:1], ["best"], classes=WORDS).predict_proba(X).shape == (6, 4)


def test_two_ordered_classes_are_a_logistic_model():
    world = World("two")
    X, y = world.draw(40)
    same(world.new().set_params(ordered=True).fit(X, y).predict_proba(X), world.new().fit(X, y).predict_proba(X), 0.01)


def test_a_backtest_keeps_a_categorys_order():
    world = World("ordered", ())
    X, y = world.draw()
    X, model = X.assign(day=X.groupby("task").cumcount()), world.new(time_column="day")
    words, plain = (
        pd.Series(pd.Categorical.from_codes(y, WORDS, ordered=True)),
        ellafast.backtest(model, X, y, horizon=2),
    )
    same(ellafast.backtest(model, X, words, horizon=2)["probability"], plain["probability"])


@pytest.mark.parametrize("target", AROUND)
@pytest.mark.parametrize("groups", [(), ("week", "region")], ids="+".join)
def test_unseen_tasks_and_levels_get_the_mean_over_the_known(target, groups):
    world = World(target, groups, 150, weeks=40)
    X, y = world.draw()
    new, model = X.assign(**{name: X[name] + 1000 for name in ("task", *groups)}), world.new().fit(X, y)
    assert model.predict(new).sum() < 0.85 * y.sum()
    known, averaged = model.predict(X), model.set_params(unknown_task="average").predict(new)
    assert averaged.sum() == pytest.approx(y.sum(), rel=0.12 if groups else 0.06)
    same(model.predict_one(new.to_dict("records")[0]), averaged[0])
    np.testing.assert_array_equal(model.predict(X), known)


def test_the_warning_points_to_the_average_only_under_a_log_link():
    X, y, task = np.arange(12.0)[:, None], np.arange(12) % 5, np.arange(12) % 3
    with pytest.warns(UserWarning, match="unknown_task='average'"):
        ELLARegressor(loss="poisson").fit(X, y, task).predict(X, 9)
    with pytest.warns(UserWarning, match="population's model$"):
        plain = ELLARegressor().fit(X, y, task).predict(X, 9)
    same(ELLARegressor(unknown_task="average").fit(X, y, task).predict(X, 9), plain)
