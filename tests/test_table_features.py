"""Shared columns, gaps, dates, exposures and wide categories on the estimators."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks

import ellafast.plot
from ellafast import ELLAClassifier, ELLARegressor
from tests.models import same
from tests.streams import fingerprint
from tests.tables import TARGETS, World


@parametrize_with_checks([ELLARegressor(missing="learn", shared_columns=[0])])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_the_tag_for_gaps():
    for new in (ELLARegressor, ELLAClassifier):
        assert [new(missing=way).__sklearn_tags__().input_tags.allow_nan for way in ("error", "learn")] == [False, True]


@pytest.mark.parametrize("target", TARGETS)
def test_a_shared_column_has_one_coefficient(target):
    world = World(target, tasks=12)
    model = world.new(shared_columns=["b"]).fit(*world.draw(30)).partial_fit(*world.draw(2))
    assert np.ptp(model.coef_[..., 1], axis=0).max() < 1e-9 < np.ptp(model.coef_[..., 0], axis=0).min()
    assert model.population_table(label=0)["sd"][2] == 0


@pytest.mark.parametrize("target", ["squared_error", "poisson"])
@pytest.mark.parametrize("keep_rows", [True, False])
def test_first_gaps_may_come_late(target, keep_rows):
    world = World(target)

    def draw(rows, gaps):
        X, y = world.draw(rows)
        lost = gaps * (world.rng.random((3, len(y))) < 0.2)
        return X.assign(c=X.c.mask(lost[0]), week=X.week.mask(lost[1]), kind=np.where(lost[2], None, "plain")), y

    parts, test = [draw(15, False), draw(5, True), draw(5, True)], draw(100, True)
    model = world.new(missing="learn", keep_rows=keep_rows).fit(*parts[0])
    assert np.isfinite(model.predict(test[0])).all()
    for part in parts[1:]:
        model = copy.deepcopy(model.partial_fit(*part))
    whole = world.new(missing="learn").fit(pd.concat([X for X, _ in parts]), np.concatenate([y for _, y in parts]))
    assert model.feature_names_ == ["a", "b", "c", "c=(missing)", "kind=plain", "kind=(missing)"]
    assert world.loss(model, *test) < 1.05 * world.loss(whole, *test)


def test_a_date_is_the_same_in_any_unit_and_zone():
    world = World(groups=())
    X, y = world.draw()
    days = (10 * X.a).round()
    dates = pd.Timestamp("2020-01-01", tz="UTC") + pd.to_timedelta(days, "D")
    model = world.new().fit(X.assign(a=dates), y)
    elsewhere = X.assign(a=dates.dt.tz_convert("Asia/Tokyo").dt.as_unit("s"))
    same(model.predict(elsewhere), world.new().fit(X.assign(a=days), y).predict(X.assign(a=days)))


def test_predictions_follow_the_exposure_in_any_unit():
    world = World("poisson")
    X, y = world.draw()
    model, hours = world.new().fit(X, y), X.assign(size=24 * X["size"])
    same(model.predict(hours), 24 * model.predict(X))
    same(world.new().fit(hours, y).predict(hours), model.predict(X))
    assert not model.predict_interval(X.assign(size=0.0)).any()


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("groups", [(), ("week",)])
def test_a_table_with_no_feature(target, groups):
    world = World(target, groups, tasks=9)
    X, y = world.draw()
    X = X.drop(columns=[*"abc"])
    model = copy.deepcopy(world.new().fit(X, y).partial_fit(X[:5], y[:5]))
    assert model.coef_.shape[-1] == 0 and np.isfinite(world.output(model, X)).all()
    own = {"gamma": ["dispersion"], "negative_binomial": ["theta"], "tweedie": ["dispersion", "power"]}
    own["ordered"] = ["threshold[0|1]", "threshold[1|2]", "threshold[2|3]"]
    terms = ["intercept", *(f"group[{name}]" for name in groups), "noise", *own.get(target, ())]
    assert model.population_table(label=0)["term"] == terms
    assert len(model.task_table()["task"]) == 9 and len(model.feature_importances_) == X.shape[1]


@pytest.mark.parametrize("keep_rows", [True, False])
def test_a_category_of_300_levels_keeps_its_shapes(keep_rows):
    world = World(groups=("week",), weeks=300)
    X, y = world.draw(200)
    X = X.assign(week=X.week.map("w{:03}".format))[["a", "week", "b", "c", "task"]]
    late = (X.week == "w299").to_numpy()
    model = ELLARegressor("task", keep_rows=keep_rows).fit(X[~late], y[~late]).partial_fit(X[late], y[late])
    model, names = pickle.loads(pickle.dumps(model)), ["a", *(f"week=w{at:03}" for at in range(300)), "b", "c"]
    assert model.feature_names_ == names == model.population_table()["term"][1:-1]
    assert model._state.plan.d == 4 and model.basis_.shape[0] == 304
    encoded, at = pd.get_dummies(X, prefix_sep="=")[names].to_numpy(float), pd.Index(model.tasks_).get_indexer(X.task)
    same((encoded * model.coef_[at]).sum(axis=1) + model.intercept_[at], model.predict(X), 1e-9)
    assert np.std(model.population_coef_[1:301] - world.effects["week"][:300, 0]) < 0.27
    assert ellafast.plot.coefficient(model, "week=w007") is not None
    with pytest.warns(UserWarning, match="not seen in training"):
        model.predict(X[:1].assign(week="new"))


def test_a_category_that_cannot_fit_points_to_group_columns():
    with pytest.raises(ValueError, match="group_columns"):
        ELLARegressor().fit(pd.DataFrame({"pupil": [f"p{at}" for at in range(9000)]}), np.arange(9000))


@pytest.mark.parametrize(
    ("target", "column", "value", "message"),
    [
        ("poisson", "size", 0, "row 2, column 'size'"),
        ("poisson", "size", -1, "row 2.*'size'|'size'.*row 2"),
        ("poisson", "size", np.nan, "row 2.*'size'|'size'.*row 2"),
        ("poisson", "size", np.inf, "row 2.*'size'|'size'.*row 2"),
        ("binomial", "size", 0.5, "row 2 has more successes.*'size'"),
        ("binomial", "week", np.nan, "row 2.*'week'|'week'.*row 2"),
        ("binomial", "b", np.nan, "row 2, column 'b'.*missing=.learn"),
        ("binomial", "task", np.nan, "row 2"),
    ],
)
def test_a_wrong_cell_is_named_and_changes_nothing(target, column, value, message):
    world = World(target, tasks=6)
    model, (X, y) = world.new().fit(*world.draw()), world.draw(2)
    before, X = fingerprint(model), X.assign(week=X.week + 6).astype(float)
    X.loc[2, column], y[2] = value, 1
    for learn in (model.partial_fit, model.fit):
        with pytest.raises(ValueError, match=message):
            learn(X, y)
        assert fingerprint(model) == before


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"group_columns": ["month"]}, "'month' is not a column"),
        ({"shared_columns": ["week"]}, "'week' is in both"),
        ({"group_columns": ["task"]}, "'task' is in both"),
        ({"exposure_column": "b"}, "exposure_column='b' needs"),
        ({"missing": "drop"}, "missing must be"),
    ],
)
def test_a_wrong_setting_is_named_and_changes_nothing(settings, message):
    world = World(tasks=6)
    X, y = world.draw()
    expected = (model := world.new().fit(X, y)).predict(X)
    with pytest.raises(ValueError, match=message):
        model.set_params(**settings).fit(X, y)
    with pytest.raises(ValueError, match=f"{message}|cannot change"):
        model.partial_fit(X, y)
    assert np.array_equal(model.predict(X), expected)
