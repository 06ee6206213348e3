"""Joint draws, totals and quantiles."""

import functools
import pickle

import numpy as np
import pandas as pd
import pytest

from ellafast import ELLAClassifier, ELLARegressor
from tests.models import same
from tests.naive_terms import DenseModel
from tests.sloped import SlopedWorld
from tests.tables import AROUND, CLASSES, TARGETS, World

NUMBERS = [target for target in TARGETS if target not in CLASSES]


@functools.cache
def fitted(target, groups=("week",), kind=World):
    world = kind(target, groups, tasks=30)
    model = world.new().fit(*world.draw(30))
    return model, world.draw(1)[0].sort_values("task", ignore_index=True)


def covariance_by_totals(model, X, **asked):
    """From the widths of normal intervals for pairs of rows."""

    def variance(weights):
        total = model.predict_total(X, weights=weights, noise=False, coverage=0.2, **asked)
        return ((total["upper"] - total["lower"])[0] / 2 / 0.25335) ** 2

    eye = np.eye(len(X))
    return np.array(
        [[(variance(a + b) - variance(a - b) if (a != b).any() else 4 * variance(a)) / 4 for a in eye] for b in eye]
    )


@pytest.mark.parametrize("groups", [(), ("week",), ("region",)], ids="+".join)
def test_draws_and_totals_have_the_dense_posteriors_mean_and_covariance(groups):
    world = World(groups=groups, tasks=70, weeks=6)
    X, y = world.draw(12)
    X, y = X.iloc[order := np.argsort(X.task.to_numpy(), kind="stable")], y[order]
    model = world.new().fit(X, y)
    rows = X[[*"abc"]].to_numpy(), y, X.task, [X[name] for name in groups], np.ones(len(y)), np.ones(len(y))
    dense, asked = DenseModel("squared_error", model._export()[1], *rows), [0, 1, 2, 12, 13, 24, 36, 500]
    A = dense.design[asked]
    means, covariance = dense.origin + A @ dense.unknowns[0], A @ np.linalg.solve(dense.curvature, A.T)
    deviations, draws = (
        np.sqrt(np.diag(covariance)),
        model.sample(X.iloc[asked], n_draws=40_000, noise=False, random_state=0),
    )
    assert np.abs((draws.mean(axis=0) - means) / deviations).max() < 0.03
    for found in (np.cov(draws.T), covariance_by_totals(model, X.iloc[asked])):
        assert np.abs((found - covariance) / np.outer(deviations, deviations)).max() < 0.15
    whole, total = dense.design.sum(axis=0), model.predict_total(X, noise=False)
    assert (total["upper"] - total["lower"])[0] / 2 / 1.645 == pytest.approx(
        np.sqrt(whole @ np.linalg.solve(dense.curvature, whole)), rel=0.03
    )


@pytest.mark.parametrize("kind", [World, SlopedWorld])
@pytest.mark.parametrize("target", NUMBERS)
def test_draws_intervals_and_totals_agree(target, kind):
    model, X = fitted(target, kind=kind)
    X = X.assign(task=X.task + 100 * (X.task > 24), week=X.week + 100 * (X.task % 7 == 0))
    for noise in (False, True):
        draws = model.sample(X, n_draws=4000, noise=noise, random_state=1)
        total = model.predict_total(X, by={"third": X.task.to_numpy() % 3}, noise=noise)
        sums = draws @ (X[["task"]].to_numpy() % 3 == total["third"])
        for values, (lower, upper) in [
            (draws, model.predict_interval(X, noise=noise).T),
            (sums, (total["lower"], total["upper"])),
        ]:
            assert ((lower <= values) & (values <= upper)).mean() > 0.87
            assert (values < lower).mean() + (values > upper).mean() + 0.01 + 0.08 * noise > 0.05


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("groups", [(), ("week", "region")], ids="+".join)
def test_single_draws_are_those_of_sample(target, groups):
    model, X = fitted(target, groups)
    row, rng = X.to_dict("records")[3], np.random.default_rng(0)
    singles = [model.sample_one(row, random_state=rng) for _ in range(3000)]
    many = model.sample(X[3:4], n_draws=3000, noise=False, random_state=rng)[:, 0]
    if target in CLASSES:
        assert list(singles[0]) == model.classes_.tolist()
        singles, many = [own[1] for own in singles], many[:, 1]
    assert np.mean(singles) == pytest.approx(many.mean(), abs=0.12 * many.std())
    assert np.std(singles) == pytest.approx(many.std(), rel=0.12)
    assert model.sample_one(row, random_state=5) == model.sample_one(row, random_state=5) != model.sample_one(row)


@pytest.mark.parametrize("target", CLASSES)
def test_a_classifier_draws_labels_and_counts_them(target):
    model, X = fitted(target)
    chances, labels = model.predict_proba(X), model.sample(X, n_draws=4000, random_state=0)
    same(model.sample(X, n_draws=4000, noise=False, random_state=0).mean(axis=0), chances, 0.04)
    same((labels[..., None] == model.classes_).mean(axis=0), chances, 0.05)
    total, counts = model.predict_total(X, label=1), (labels == 1).sum(axis=1)
    same(total["prediction"], [chances[:, 1].sum()])
    assert np.abs(np.r_[total["lower"], total["upper"]] - np.quantile(counts, [0.05, 0.95])).max() <= 1
    each = model.predict_total(X, by="task", label=1, noise=False)
    assert ((each["lower"] < chances[:, 1]) & (chances[:, 1] < each["upper"])).mean() > 0.9


def test_quantiles_of_classes_need_an_order():
    model, X = fitted("ordered")
    below = model.predict_proba(X).cumsum(axis=1)
    same(model.predict_cdf(X, y=1), below[:, 1])
    np.testing.assert_array_equal(model.predict_quantiles(X, quantiles=[0.5])[:, 0], (below >= 0.5).argmax(axis=1))
    with pytest.raises(ValueError, match="ordered=True"):
        fitted("three")[0].predict_cdf(X, y=1)


@pytest.mark.parametrize("target", NUMBERS)
def test_quantiles_invert_the_distribution_and_are_the_intervals(target):
    model, X = fitted(target)
    X = X.assign(task=X.task + 100 * (X.task > 24))
    upper, lower = model.predict_quantiles(X, quantiles=[0.95, 0.05]).T
    same(np.c_[lower, upper], model.predict_interval(X), 1e-6)
    assert (model.predict_cdf(X, y=upper) > 0.949).all() and (model.predict_cdf(X, y=0.99 * upper - 0.1) < 0.951).all()
    assert (model.predict_cdf(X, y=np.inf) == 1).all() and not model.predict_cdf(X, y=-np.inf).any()
    if target in AROUND:
        assert not model.predict_cdf(X, y=-1).any()


def test_unseen_tasks_and_levels_share_draws_by_their_ids():
    model, X = fitted("squared_error")
    X = X.iloc[[0] * 4].assign(task=["new", "new", "other", "other"], week=[50, 50, 50, 51])
    correlations = np.corrcoef(model.sample(X, n_draws=5000, noise=False, random_state=0).T)
    assert correlations[0, 1] > 0.9999 and correlations[0, 2] > correlations[0, 3] + 0.1 and correlations[0, 3] < 0.2


@pytest.mark.parametrize("library", ["pandas", "polars", "pyarrow"])
def test_totals_by_any_columns_add_up(library):
    model, X = fitted("poisson")
    table = X.assign(
        town=np.where(X.task < 10, "<b>", "york"), day=pd.Timestamp("2024-01-01") + pd.to_timedelta(X.task % 2, "D")
    )
    convert = {"pandas": lambda t: t, "polars": lambda t: module.from_pandas(t), "pyarrow": lambda t: module.table(t)}
    module = pytest.importorskip(library)
    total = pd.DataFrame(model.predict_total(convert[library](table), by=["town", "day"]))
    expected = table.assign(y=model.predict(X)).groupby(["town", "day"], sort=False).y.sum()
    assert list(total) == ["town", "day", "prediction", "lower", "upper"]
    assert list(zip(total.town, pd.to_datetime(total.day))) == expected.index.tolist()
    same(total.prediction, expected)


def test_weights_scale_and_turn_a_total():
    model, X = fitted("gamma")
    plain, turned = model.predict_total(X), model.predict_total(X, weights=np.full(len(X), -2.0))
    same([turned["upper"], turned["lower"]], [-2 * plain["lower"], -2 * plain["upper"]])
    twice = model.predict_total(X.iloc[[0, 0]], weights=[1, -1], noise=False)
    same([twice["lower"], twice["upper"]], [[0], [0]], 1e-6)


@functools.cache
def in_time(loss="squared_error"):
    rng, (store, week) = np.random.default_rng(0), np.divmod(np.arange(24 * 60), 60)
    X = pd.DataFrame({"store": store, "region": store // 6, "week": week, "price": rng.normal(size=len(week))})
    walks = [rng.normal(0, 0.1, (count, 60)).cumsum(axis=1) for count in (1, 4, 24)]
    scores = (
        2
        + walks[0][0, week]
        + walks[1][store // 6, week]
        + walks[2][store, week]
        - 0.3 * X.price
        + np.sin(week * np.pi / 6) / 3
    )
    y = rng.normal(scores, 0.2) if loss == "squared_error" else rng.poisson(np.exp(scores))
    model = ELLARegressor(
        "store", loss=loss, group_columns=["region"], time_column="week", season_length=12, unknown_task="population"
    )
    return model.fit(X[week < 50], y[week < 50]), X


@pytest.mark.parametrize("loss", ["squared_error", "poisson"])
@pytest.mark.parametrize("weeks", [(50, 60), (40, 55)])
def test_under_a_clock_draws_totals_and_intervals_agree(loss, weeks):
    model, X = in_time(loss)
    X = X[X.week.between(*weeks)].sample(frac=1, random_state=0)
    draws = model.sample(X, n_draws=3000, noise=False, random_state=0)
    same(
        np.ptp(np.quantile(draws, [0.05, 0.95], axis=0), axis=0)
        / np.ptp(model.predict_interval(X, noise=False), axis=1),
        1,
        0.1,
    )
    for by in ("week", "store", "region"):
        total = model.predict_total(X, by=by, noise=False)
        sums = draws @ (X[[by]].to_numpy() == total[by])
        same(np.ptp(np.quantile(sums, [0.05, 0.95], axis=0), axis=0) / (total["upper"] - total["lower"]), 1, 0.1)
        assert total["prediction"].sum() == pytest.approx(model.predict(X).sum())


def test_a_path_ties_a_tasks_steps_together_and_the_shared_one_its_tasks():
    model, X = in_time()
    rows = X[X.store.isin([0, 20]) & X.week.isin([51, 58, 59])]
    correlations = np.corrcoef(model.sample(rows, noise=False, n_draws=4000, random_state=0).T)
    assert correlations[1, 2] > 0.8 > correlations[0, 2] > 0.2 and 0.1 < correlations[2, 5] < 0.7


def test_draws_are_the_same_after_a_load_and_change_nothing():
    for model, X in (fitted("tweedie"), in_time()):
        before = pickle.dumps(model)
        np.testing.assert_array_equal(
            *(own.sample(X[:50], n_draws=3, random_state=1) for own in (model, pickle.loads(before)))
        )
        assert pickle.dumps(model) == before


def test_single_draws_follow_a_stream():
    rng = np.random.default_rng(0)
    model = ELLARegressor().fit(rng.normal(size=(60, 1)), rng.normal(size=60) + np.arange(60) % 20, np.arange(60) % 20)
    before = np.std([model.sample_one([0.0], 3, random_state=rng) for _ in range(300)])
    for _ in range(40):
        model.learn_one([0.0], rng.normal(3), 3)
    assert np.std([model.sample_one([0.0], 3, random_state=rng) for _ in range(300)]) < before / 2


@pytest.mark.parametrize(
    ("method", "asked", "message"),
    [
        ("sample", {"n_draws": 0}, "n_draws"),
        ("sample", {"n_draws": 10**12}, "draws of 30 rows.*predict_total"),
        ("sample", {"noise": "no"}, "noise"),
        ("sample", {"random_state": "a"}, "random_state"),
        ("predict_total", {"by": "nowhere"}, "by must name.*'nowhere'"),
        ("predict_total", {"by": np.arange(30)}, "pass a dict"),
        ("predict_total", {"by": {"lower": range(30)}}, "'lower'.*rename"),
        ("predict_total", {"by": {"town": [1, 2]}}, "'town'.* 2 ids"),
        ("predict_total", {"weights": [1.0]}, "weights"),
        ("predict_total", {"weights": [np.nan] * 30}, "weights, row 0"),
        ("predict_total", {"coverage": 1}, "coverage"),
        ("predict_total", {"label": 1}, "regressor"),
        ("predict_quantiles", {"quantiles": [0.5, 1]}, "strictly between"),
        ("predict_quantiles", {"quantiles": []}, "quantiles"),
        ("predict_cdf", {"y": np.nan}, "y, row 0"),
        ("predict_cdf", {"y": [1, 2]}, "y"),
    ],
)
def test_bad_requests_are_named(method, asked, message):
    model, X = fitted("squared_error")
    with pytest.raises((ValueError, TypeError), match=message):
        getattr(model, method)(X, **asked)


def test_labels_are_drawn_as_they_were_given():
    X, y = np.linspace(-2, 2, 40)[:, None], np.array(["no", "yes"]).repeat(20)
    assert set(ELLAClassifier().fit(X, y).sample(X, n_draws=5).ravel()) == {"no", "yes"}
