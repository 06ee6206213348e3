"""The setting `monotone`."""

import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import lsq_linear
from sklearn.base import clone

import ellafast
from ellafast import ELLAClassifier, ELLARegressor
from ellafast._forest.booster import lightgbm
from ellafast._forest.forest import Forest
from ellafast._forest.signs import with_signs
from ellafast._mixed.monotone.projection import project, projection_work
from tests.priced import FALLS, PricedWorld
from tests.simulations.monotone import ORDERED
from tests.test_onnx import check as check_export

PRICES = np.array([-1e12, -1e4, -50, -6, *np.linspace(-3, 3, 25), 6, 50, 1e4, 1e12])
BOTH = ("week", "region")
SLOPED = {"groups": BOTH, "sloped": BOTH}


def along(X, column="price", values=PRICES):
    return X.iloc[np.tile(np.arange(len(X)), len(values))].assign(**{column: np.repeat(values, len(X))})


def with_strangers(X):
    """Some rows, as they are and with each id unseen; with a clock, also far ahead."""
    X = X.iloc[:: len(X) // 12]
    others = [X.assign(**{name: X[name] + 1000}) for name in ("task", *BOTH) if name in X]
    others += [X.assign(time=X["time"] + 60)] if "time" in X else []
    others += [X.assign(region=X["region"].to_numpy()[::-1])] if "region" in X else []
    return pd.concat([X, *others])


def assert_falls(world, model, X, column="price", values=PRICES, sign=-1):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*far outside all")
        found = world.levels(model, along(X, column, values)).reshape(len(values), len(X), -1)
    assert np.isfinite(found).all()
    assert (sign * np.diff(found, axis=0) >= -1e-14 * world.has_classes).all()  # chances of ranks are sums


def rises(world, model, X):
    return np.diff(world.levels(model, along(X, values=PRICES[4:-4])).reshape(25, -1), axis=0).max() > 1e-3


def one(world, model, row):
    return list(model.predict_proba_one(row).values()) if world.has_classes else model.predict_one(row)


@pytest.mark.parametrize("seed", range(20))
def test_the_projection_is_the_nearest_point_that_obeys(seed):
    rng = np.random.default_rng(seed)
    d, count = rng.integers(1, 9), rng.integers(1, 20)  # often more constraints than coefficients
    root, G = rng.normal(size=(d, d)) + 2 * np.eye(d), rng.normal(size=(count, d)) * 10.0 ** rng.normal(size=(count, 1))
    theta, offsets = 3 * rng.normal(size=d), rng.uniform(0, 1, count) * (seed % 2)
    # Lawson and Hanson's least distance, on whitened coefficients.
    E, f = np.vstack([(G @ root).T, -(G @ theta + offsets)]), np.eye(d + 1)[-1]
    residual = E @ lsq_linear(E, f, (0, np.inf), "bvls", tol=1e-14).x - f
    expected = theta - root @ residual[:-1] / residual[-1]
    project(G, offsets, root @ root.T, theta, np.empty(projection_work(count, d)))
    np.testing.assert_allclose(theta, expected, atol=1e-4)


@pytest.mark.filterwarnings("ignore:.*far outside all")
@pytest.mark.parametrize(
    "seed", [seed if seed < 16 or seed == 139 else pytest.param(seed, marks=pytest.mark.slow) for seed in range(160)]
)
def test_nothing_rises_at_any_moment_of_a_stream(seed, tmp_path):
    rng = np.random.default_rng(seed)
    timed, nonlinear, has_gaps, shares, drops_rows = rng.random(5) < [0.3, 0.4, 0.5, 0.2, 0.3]
    groups = BOTH[: rng.integers(3)]
    kind = {"sloped": groups[rng.integers(2) :], "timed": timed, "bends": True}
    world = PricedWorld(ORDERED[seed % 8], groups, 15, seed, shape=rng.choice(["wave", "rise", "steps"]), **kind)
    settings = {"nonlinear": bool(nonlinear), "keep_rows": not drops_rows, "shared_columns": ["price"] * int(shares)}
    model = world.new(missing="learn", unknown_task=["population", "average"][rng.integers(2)], **settings)
    for rows, decay in ((30, 1.0), (1, 1.0), (2, 0.5), (35, 1.0), (1, 0.97)):
        X, y = world.draw(rows)
        X[["price", "a"]] = X[["price", "a"]].mask(has_gaps & (rng.random((len(X), 2)) < 0.1 * (rows != 30)))
        known = X["task"] < (12 if rows == 30 else 15)
        world.feed(model, X[known], y[known], decay=decay)
        assert_falls(world, model, asked := with_strangers(X))
        world.output(model, asked), one(world, model, row := X.iloc[[0]].to_dict("records")[0])
        model.learn_one(row, y[0].item())
        singly = [one(world, model, row) for row in asked[::5].to_dict("records")]
        np.testing.assert_allclose(singly, world.output(model, asked[::5]), rtol=1e-9, atol=1e-12)
    assert_falls(world, model.forget(3), asked)
    model.save(tmp_path / "model")
    for twin in (ellafast.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        np.testing.assert_allclose(world.output(twin, asked), world.output(model, asked), rtol=1e-9, atol=1e-12)
        assert_falls(world, twin, asked)


@pytest.mark.parametrize("timed", [False, True])
@pytest.mark.parametrize("target", ["squared_error", "poisson", "gamma", "two", "ordered"])
def test_rows_that_say_otherwise_are_overruled_and_still_add_up(target, timed):
    world = PricedWorld(target, tasks=30, shape="rise", timed=timed)
    (X, y), (ahead, _) = world.draw(40), world.draw(60)
    free, model = world.new(monotone=None).fit(X, y), world.new().fit(X, y)
    assert rises(world, free, X[:30]) and not rises(world, model, X[:30])
    for rows in (X, ahead)[: 1 + timed]:
        assert world.levels(model, rows).mean() == pytest.approx(world.levels(free, rows).mean(), rel=0.06, abs=0.02)
    if target == "squared_error" and not timed:
        np.testing.assert_allclose(np.bincount(X.task, model.predict(X)), np.bincount(X.task, free.predict(X)))


@pytest.mark.parametrize("shared", [[], ["price"]])
@pytest.mark.parametrize("twin", [False, True], ids=["correlated", "collinear"])
def test_other_slopes_make_up_as_in_least_squares(shared, twin):
    world = PricedWorld(tasks=5)
    X, _ = world.draw(2000)
    X["a"] = X["price"] + 0.01 * X["a"] if twin else X["a"]
    y = world.rng.normal(X["price"] + (1 + 0.3 * X["task"]) * X["b"] + X["task"], 0.02 if twin else 0.5)
    model = world.new(shared_columns=shared).fit(X, y)
    assert bool(len(model._state.scaling.mixing)) == twin
    assert np.abs(model.coef_[:, 0]).max() < 1e-6 and (model.coef_[:, 0] <= 0).all()
    for task, rows in X.groupby("task"):
        without = np.linalg.lstsq(rows[["a", "b"]].assign(one=1), y[rows.index], None)[0]
        np.testing.assert_allclose([*model.coef_[task, 1:], model.intercept_[task]], without, atol=0.03)


@pytest.mark.parametrize("settings", [{}, SLOPED, {"timed": True}, SLOPED | {"timed": True}])
def test_a_model_that_obeys_already_is_left_as_it_is(settings):
    world = PricedWorld(**settings)
    X, y = world.draw()
    y = y - 5 * X["price"]
    free, model = world.new(monotone=None).fit(X, y), world.new(monotone=FALLS | {"a": 0}).fit(X, y)
    for own in (free, model):  # which moves the homes under the other tasks
        own.partial_fit(X[X.task == 0], y[X.task == 0] + 1)
    np.testing.assert_allclose(model.predict(X), free.predict(X), atol=0.05)  # a smoother refits the slopes a little
    X = with_strangers(world.draw(2)[0])
    np.testing.assert_allclose(model.predict(X), free.predict(X), atol=1e-6)
    np.testing.assert_allclose(model.predict_interval(X), free.predict_interval(X), atol=1e-6)
    np.testing.assert_allclose(model.coef_, free.coef_, atol=1e-9)


def test_coefficients_are_those_that_predict():
    world = PricedWorld(shape="wave")
    X, y = world.draw()
    model = world.new(monotone={"price": -1, "b": 1}).fit(X, y)
    coef, table, features = model.coef_, model.task_table(), X[["price", "a", "b"]].to_numpy()
    assert (coef[:, 0] <= 0).all() and (coef[:, 2] >= 0).all() and (coef[:, 0] < -0.01).any()
    np.testing.assert_array_equal(table["coef[price]"], coef[:, 0])
    np.testing.assert_allclose((coef[X.task] * features).sum(axis=1) + model.intercept_[X.task], model.predict(X))
    unseen = features @ model.population_coef_ + model.population_intercept_
    np.testing.assert_allclose(unseen, model.predict(X.assign(task=-1)))
    assert model.population_table()["estimate"][3] < -0.3  # the evidence against the constraint stays in sight
    assert_falls(world, model, with_strangers(X), "b", sign=1)
    assert (np.diff(model.effect("b")["prediction"]) >= 0).all()
    assert (np.diff(model.effect("price", 3)["prediction"]) <= 0).all()


@pytest.mark.parametrize("settings", [{}, {"groups": BOTH}, {"timed": True}])
def test_doubt_lies_around_the_constrained_prediction(settings):
    world = PricedWorld(shape="rise", **settings)
    X, y = world.draw(40)
    free, model = world.new(monotone=None).fit(X, y), world.new().fit(X, y)
    asked = world.draw(1)[0][:6].assign(price=3.0)
    expected, bounds = model.predict(asked), model.predict_interval(asked, noise=False)
    assert (free.predict(asked) - expected).mean() > 0.5
    np.testing.assert_allclose(bounds.mean(axis=1), expected)
    np.testing.assert_allclose(np.diff(bounds), np.diff(free.predict_interval(asked, noise=False)))
    total = model.predict_total(asked)
    np.testing.assert_allclose([total["prediction"], (total["lower"] + total["upper"]) / 2], expected.sum())
    draws = model.sample(asked, n_draws=4000, noise=False, random_state=0)
    np.testing.assert_allclose(draws.mean(axis=0), expected, atol=0.04)
    row = asked.to_dict("records")[0]
    singly = [model.sample_one(row, random_state=world.rng) for _ in range(1500)]
    assert np.mean(singly) == pytest.approx(expected[0], abs=0.05)
    assert np.std(singly) == pytest.approx(draws[:, 0].std(), rel=0.15)
    left_out = model.leave_one_out(X, y)["prediction"]
    assert np.std(left_out - model.predict(X)) < 0.6 * np.std(left_out - free.predict(X))


@pytest.mark.parametrize("target", ["binomial", "two", "ordered"])
def test_every_call_flattens_chances_alike(target):
    world = PricedWorld(target, BOTH)
    X, y = world.draw(6)
    model, X = world.new().fit(X, y), with_strangers(X).assign(price=4.0)
    found, label = world.output(model, X), {"label": 1} if world.has_classes else {}
    totals = model.predict_total(X, by={"row": np.arange(len(X))}, **label)
    np.testing.assert_allclose(totals["prediction"], found[:, 1] if world.has_classes else found)


@pytest.mark.parametrize("target", ["squared_error", "poisson"])
def test_forecasts(target):
    world = PricedWorld(target, shape="wave", timed=True)
    model, (ahead, _) = world.new(nonlinear=True).fit(*world.draw(40)), world.draw(3)
    found = [model.forecast(3, ahead.assign(price=price))["prediction"] for price in PRICES[3:-3]]
    assert (np.diff(found, axis=0) <= 0).all() and (found[0] > found[-1]).any()


def test_newcomers_get_the_mean_over_tasks():
    world = PricedWorld("poisson", ("week",), tasks=200, weeks=200, sloped=("week",))
    X, y = world.draw()
    free, model = (world.new(unknown_task="average", monotone=signs).fit(X, y) for signs in (None, FALLS))
    for stranger in ({"task": -1}, {"week": -1}):
        asked = X.assign(**stranger)
        assert model.predict(asked).sum() == pytest.approx(free.predict(asked).sum(), rel=0.02)


def described(unit):
    """Counts with a long tail in `size`, and a `place` that describes whole tasks or levels."""
    rng = np.random.default_rng(0)
    site, place = np.arange(1800) % 120, rng.uniform(-2, 2, 120)
    X = pd.DataFrame({"site": site, "place": place[site], "size": np.floor(rng.lognormal(1, 1, len(site)))})
    X["other"] = rng.uniform(-2, 2, 120)[site]
    scores = (
        2.0 * (X.place > 0.5) * (X.other > 0)
        + np.sin(3 * X.place) / 3
        + np.log1p(X["size"])
        + rng.normal(0, 0.3, 120)[site]
    )
    roles = {"task_column": "site"} if unit == "task" else {"group_columns": ["site"]}
    settings = {"nonlinear": True, "unknown_task": "average", "monotone": {"place": 1, "size": 1}}
    y = rng.poisson(np.exp(scores))
    return ELLARegressor(loss="poisson", **roles, **settings).fit(X, y), X, y


@pytest.mark.parametrize("unit", ["task", "level"])
def test_forests_for_newcomers_and_long_tails(unit):
    (model, X, y), world = described(unit), PricedWorld("poisson")
    trees = model._state.terms["trees"]
    assert (trees.newcomers if unit == "task" else trees.new_levels) and model._state.plan.curves.replaces_line.any()
    model.partial_fit(X[:20].assign(site=X.site[:20] + 500), y[:20])  # from whom those forests have begun to fade
    asked = pd.concat([X[:20].assign(site=X.site[:20] + more) for more in (0, 500, 1000)])
    assert_falls(world, model, asked, "place", sign=1)
    assert_falls(world, model, asked, "size", np.append(-5, np.geomspace(0.1, 1e9, 80)), 1)
    check_export(model, asked)


def test_a_date_has_no_calendar_and_no_wall_clock():
    rng, start = np.random.default_rng(0), pd.Timestamp("2024-10-20", tz="Europe/Berlin")
    X = pd.DataFrame({"when": start + pd.to_timedelta(rng.integers(14 * 24 * 6, size=3000) * 10, "min")})
    y = rng.normal(3.0 * (X.when.dt.day_of_week > 4) + 2.0 * (X.when.dt.hour > 12) + 3.0 * (X.when.dt.day > 26))
    model = ELLARegressor(nonlinear=True, monotone={"when": 1}).fit(X, y)
    found = model.predict(pd.DataFrame({"when": pd.date_range(start, periods=3000, freq="10min")}))
    assert (np.diff(found) >= 0).all() and found[-1] > found[0]


def test_a_column_of_gaps_is_bound_once_it_has_numbers():
    world = PricedWorld(shape="rise")
    X, y = world.draw()
    model = world.new(missing="learn").fit(X.assign(price=np.nan), y)
    assert_falls(world, model, X[:5])
    assert_falls(world, model.partial_fit(*world.draw()), X[:5])
    assert (model.coef_[:, 0] <= 0).all()


def test_positions_and_booleans():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"a": rng.normal(size=200), "dear": rng.random(200) < 0.5})
    y = rng.normal(X.a + X.dear)
    for given, signs in ((X, {"dear": -1.0}), (X.to_numpy(float), {-1: np.int64(-1)})):
        model = clone(ELLARegressor(monotone=signs)).fit(given, y)
        assert model.coef_[0] == pytest.approx([1, 0], abs=0.2) and model.coef_[0, 1] <= 0


@pytest.mark.parametrize("seed", range(5))
def test_any_trees_can_be_given_signs(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(500, 3))
    y = np.sin(3 * X[:, 0]) - X[:, 1] * X[:, 2] + X[:, 0]
    booster = lightgbm().train({"verbose": -1, "num_threads": 1}, lightgbm().Dataset(X, y), 10)
    bound = with_signs(free := Forest.of_dump(booster.dump_model(), 1.0), [1, -1, 0])
    for c, sign in ((0, 1), (1, -1)):
        rows = along(pd.DataFrame(X[:50]).rename(columns={c: "price"})).to_numpy().copy()
        steps = [sign * np.diff(forest.score(rows).reshape(len(PRICES), -1), axis=0) for forest in (free, bound)]
        assert steps[0].min() < 0 <= steps[1].min() < steps[1].max()
    np.testing.assert_array_equal(with_signs(bound, [1, -1, 0]).leaves, bound.leaves)


@pytest.mark.parametrize("seed", range(8))
def test_exported_graphs_predict_the_same(seed):
    groups = BOTH[: seed % 3]
    world = PricedWorld(ORDERED[seed], groups, shape="wave", bends=True, sloped=groups[seed // 4 :])
    X, y = world.draw(30)
    X["price"] = X["price"].mask(X.index % 9 == 0)
    settings = {"missing": "learn", "unknown_task": "average", "nonlinear": seed % 4 < 2}
    model = world.new(monotone={"price": -1, "b": 1}, **settings).fit(X[20:], y[20:]).partial_fit(X[:20], y[:20])
    check_export(model, pd.concat([asked := with_strangers(X), asked.assign(price=asked.price * 4)]))


@pytest.mark.parametrize(
    ("monotone", "message"),
    [
        ({"cost": -1}, "monotone: 'cost' is not a column of X"),
        ({"colour": 1}, "monotone: 'colour' holds categories"),
        ({"task": 1}, "monotone: 'task' is in task_column"),
        ({"week": 1}, "monotone: 'week' is in group_columns"),
        ({"size": 1}, "monotone: 'size' is in exposure_column"),
        ({"time": 1}, "monotone: 'time' is in time_column"),
        ({"price": 1, 0: -1}, "monotone lists the column 'price' twice"),
        *(({"price": sign}, r"monotone\['price'\] must be -1") for sign in (2, -0.5, True, "down", None, np.nan, [1])),
        *((given, "monotone must be a dict") for given in ("price", ["price"], [-1, 0, 0], -1)),
    ],
)
def test_bad_settings_are_named_and_change_nothing(monotone, message):
    world = PricedWorld("poisson", ("week",), tasks=4, timed=True)
    X, y = world.draw(8)
    X["colour"] = np.where(X.a > 0, "red", "blue")
    before = (model := world.new().fit(X, y)).predict(X)
    with pytest.raises(ValueError, match=message):
        model.set_params(monotone=monotone).fit(X, y)
    with pytest.raises(ValueError, match="monotone"):
        model.partial_fit(X, y)
    np.testing.assert_array_equal(model.predict(X), before)


@pytest.mark.parametrize(("first", "then"), [(FALLS, None), (None, FALLS), (FALLS, {"price": 1})])
def test_it_cannot_change_in_a_stream(first, then):
    world = PricedWorld()
    X, y = world.draw()
    before = (model := world.new(monotone=first).fit(X, y)).predict(X)
    model.set_params(monotone=then)
    for learn in (lambda: model.partial_fit(X, y), lambda: model.learn_one(X.to_dict("records")[0], 1.0)):
        with pytest.raises(ValueError, match=r"monotone, .* cannot change"):
            learn()
    np.testing.assert_array_equal(model.predict(X), before)


def test_a_softmax_is_refused():
    X, y = PricedWorld("ordered").draw()
    with pytest.raises(ValueError, match="monotone needs classes in an order"):
        ELLAClassifier("task", monotone=FALLS).fit(X, y)


@pytest.mark.parametrize("groups", [(), BOTH])
def test_bad_values_in_the_column_are_still_caught(groups):
    world = PricedWorld(groups=groups)
    X, y = world.draw()
    model, row = world.new().fit(X, y), X.to_dict("records")[0]
    for predict in (
        lambda price: model.predict(X.assign(price=price)),
        lambda price: model.predict_one(row | {"price": price}),
    ):
        for price in (np.nan, np.inf):
            with pytest.raises(ValueError, match="price"):
                predict(price)
        with pytest.warns(UserWarning, match="'price' is 1e\\+09, far outside"):
            predict(1e9)
    for task in range(world.tasks):
        model.forget(task)
    assert_falls(world, model, X[:3])


def test_equal_rows_behind_their_task_get_equal_predictions():
    world = PricedWorld("squared_error", (), 15, 0, timed=True)
    X, y = world.draw(30)
    found = world.new().fit(X, y).predict(X.iloc[np.tile(np.arange(len(X)), 9)]).reshape(9, -1)
    assert (found == found[0]).all()
