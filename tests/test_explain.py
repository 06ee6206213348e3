"""`explain`, its waterfall and `feature_importances_`. The trees' kernel is in `kernels/test_forest.py`.

The id, or with a clock the time, takes what the other parts lack of the score. So these tests look at that part too.
"""

import dataclasses
import functools
import pickle

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.special import logit
from sklearn.feature_selection import RFE, SelectFromModel
from sklearn.pipeline import make_pipeline

import ellafast
from bench.figures.explain import with_its_booster
from ellafast import ELLARegressor, plot
from tests import naive_time, saved_models
from tests.priced import PricedWorld
from tests.sloped import IN_TIME, SlopedWorld, sloped_panel
from tests.streams import fingerprint, rmse
from tests.tables import AROUND, TARGETS, World

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
close = functools.partial(np.testing.assert_allclose, rtol=0, atol=1e-9)


def parts_of(model, X, *task, **label):
    return pd.DataFrame(model.explain(X, *task, **label))


def score_of(model, X, *task):
    """And the label that it is for."""
    if hasattr(model, "classes_"):
        label, odds = model.classes_[-1], model.decision_function(X, *task)
        return odds if odds.ndim == 1 else odds[:, -1], label
    mean = model.predict(X, *task)
    if model.loss == "binomial":
        return logit(mean / X["size"]), None
    return mean if model.loss == "squared_error" else np.log(mean), None


def adding_up(model, X, *task):
    score, label = score_of(model, X, *task)
    parts = parts_of(model, X, *task, label=label)
    close(parts.sum(axis=1, skipna=False), score, atol=1e-8)
    return parts


def centred(values):
    return np.asarray(values - np.mean(values))


@pytest.mark.parametrize("target", TARGETS)
def test_each_part_is_what_the_tables_say(target):
    world = SlopedWorld(target)
    (X, y), model = world.draw(), world.new(auto_refine=False)
    model.fit(X[X.task < 20], y[X.task < 20]).partial_fit(X[X.task >= 20], y[X.task >= 20])
    parts, at = adding_up(model, X), pd.Index(model.tasks_).get_indexer(X.task)
    assert list(parts) == ["base", *X]
    flat = model._state.family.flattening(model._scores(X, None, True)[0][-1].variances)
    parts, label = parts.div(flat, axis=0), 2 if target == "three" else None
    coef, intercept = (own[at, -1] if target == "three" else own[at] for own in (model.coef_, model.intercept_))
    means, slopes = X[[*"abc"]].mean(), pd.DataFrame(coef, columns=[*"abc"])
    close(parts.task, centred(intercept + coef @ means))
    for name, columns in model.group_slopes.items():
        own = pd.DataFrame(model.group_table(name, label=label)).set_index("level").loc[X[name]]
        close(centred(parts[name]), centred(own.effect + sum(own[f"coef[{c}]"] * means[c] for c in columns)))
        assert abs(parts[name].mean()) < 0.02
        slopes[columns] += own[[f"coef[{c}]" for c in columns]].to_numpy()
    close(parts[[*"abc"]], slopes * (X[[*"abc"]] - means))
    close(centred(parts.base), 0)
    if "size" in X:
        close(parts["size"], np.log(X["size"] / X["size"].mean()) * (target in AROUND))


def test_labels():
    two, three, ranks = (World(target) for target in ("two", "three", "ordered"))
    model = two.new().fit(*(rows := two.draw()))
    close(parts_of(model, rows[0]), -parts_of(model, rows[0], label=0))
    model = three.new().fit(*(rows := three.draw()))
    close(
        np.transpose([parts_of(model, rows[0], label=c).sum(axis=1) for c in range(3)]),
        model.decision_function(rows[0]),
    )
    with pytest.raises(ValueError, match=r"label must be one of the classes \[0, 1, 2\]"):
        model.explain(rows[0])
    model, X = ranks.new().fit(*(rows := ranks.draw(200))), rows[0][:50]
    close(parts_of(model, X, label=0).sum(axis=1), logit(model.predict_proba(X)[:, 0]))
    close(parts_of(model, X, label=2).sum(axis=1), logit(model.predict_proba(X)[:, 2:].sum(axis=1)))
    table = pd.DataFrame(model.population_table()).set_index("term").estimate
    close(table["threshold[0|1]"] - parts_of(model, X).sum(axis=1), logit(model.predict_proba(X)[:, 0]), atol=0.15)
    with pytest.raises(ValueError, match="a regressor has none"):
        World().new().fit(*rows).explain(X, label=1)


@pytest.mark.parametrize("target", ["poisson", "gamma"])
def test_an_average_newcomers_lift_goes_to_the_id_that_is_new(target):
    world = SlopedWorld(target)
    (X, y), model = world.draw(), world.new()
    model.fit(X, y)
    for name in ("task", "week"):
        rows = X.assign(**{name: 99})
        median, mean = (adding_up(model.set_params(unknown_task=rule), rows) for rule in ("population", "average"))
        assert (mean - median)[name].mean() > 0.05
        close((mean - median).drop(columns=name), 0)
    assert parts_of(model, X[:1].assign(size=0.0))["size"][0] == -np.inf


def test_categories_gaps_dates_and_a_wide_category():
    X, y, _ = saved_models.raw("linear", 100)
    X = X.assign(code=[f"c{i % 120}" for i in range(len(y))])
    y = y + 2 * (X.colour == "red") + 3 * X.b.isna() + (X.index % 120 < 60) + (X.day - X.day.min()).dt.days / 10
    model = ELLARegressor("store", **saved_models.ROLES).fit(X, y)
    parts = adding_up(model, X)
    assert parts.colour.groupby(X.colour == "red").mean().diff()[True] == pytest.approx(2, abs=0.3)
    assert parts.b.groupby(X.b.isna()).mean().diff()[True] == pytest.approx(3, abs=0.3)
    assert np.corrcoef(parts.code, X.index % 120 < 60)[0, 1] > 0.5 and parts.day.corr(X.day.astype(int)) > 0.95
    assert parts.store.groupby(X.store).std().max() < 1e-9 and parts.drop(columns="base").mean().abs().max() < 0.1
    close(parts_of(model, pl.from_pandas(X[X.columns[::-1]])), parts)


@pytest.mark.parametrize("loss", naive_time.LOSSES)
def test_with_a_clock(loss):
    X, y, _ = sloped_panel(loss, tasks=12, steps=40)
    model = naive_time.model_for(loss, unknown_task="average", **IN_TIME).fit(X[:432], y[:432])
    parts = adding_up(model.partial_fit(X[432:456], y[432:456]), X)
    adding_up(model, X.assign(task="new", region=9))
    if loss in ("squared_error", "poisson", "gamma"):
        assert np.polyfit(np.sin(np.pi * X.time / 6), parts.time, 1)[0] == pytest.approx(0.6, abs=0.15)
        assert abs(parts.time[:456].mean()) < 0.1
        assert parts.groupby(X.task)[["task", "region", "base"]].std().max().max() < 1e-9
    if loss == "squared_error":  # a price moves no other part
        close((parts_of(model, X.assign(price=X.price + 1)) - parts).drop(columns="price")[456:], 0, atol=1e-8)
        np.testing.assert_allclose(model.feature_importances_[:4], parts[:456].std()[1:5], rtol=0.2, atol=0.01)


def test_a_level_keeps_its_height_under_a_clock():
    X, y, _ = naive_time.panel(tasks=24)
    parts = parts_of(naive_time.model_for().fit(X, y + 5 * X.region), X)
    close(parts.region.groupby(X.region).mean(), [-5, 0, 5], atol=0.7)
    assert parts.base[0] == pytest.approx(np.mean(y + 5 * X.region), abs=0.1) and parts.time.std() < 1


@functools.cache
def bent():
    pytest.importorskip("lightgbm")
    rng, task = np.random.default_rng(0), np.arange(2400) % 12
    X = pd.DataFrame(rng.normal(size=(2400, 4)), columns=["a", "b", "curved", "idle"])
    X = X.assign(task=task, day=pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(200, size=2400), "D"))
    y = 2 * np.sign(X.a * X.b) + X.curved**2 + 2 * (X.day.dt.day_of_week == 5) + rng.normal(task / 4, 0.5)
    return *with_its_booster(X, y), X


def test_trees_are_split_as_lightgbm_splits_them():
    model, booster, X = bent()
    parts, state = adding_up(model, X), model._state
    table, slots = model._read_query(X, None)[1:]
    inputs = state.terms["trees"].inputs.of(table.features, state.terms["trees"].codes_of(slots, state.store))
    theirs = state.scaling.unit * booster.predict(inputs[:200], pred_contrib=True)
    bare = pickle.loads(pickle.dumps(model))
    bare._state.terms["trees"].forest = type(state.terms["trees"].forest).empty(1)
    ours = (parts - parts_of(bare, X))[:200]
    close(ours[["a", "b", "curved", "idle", "task", "base"]], theirs[:, [0, 1, 2, 3, 6, -1]])
    close(ours.day, theirs[:, [5, 7, 8, 9]].sum(axis=1))
    assert parts.curved.corr(X.curved**2) > 0.95 and parts.day.corr(1.0 * (X.day.dt.day_of_week == 5)) > 0.9
    np.testing.assert_allclose(model.feature_importances_, parts.std()[1:], rtol=0.1, atol=0.02)


@pytest.mark.parametrize("keep_rows", [True, False])
def test_trees_with_no_counts_are_explained_nearly_the_same(keep_rows):
    model, _, X = bent()
    twin = pickle.loads(pickle.dumps(model))
    if not keep_rows:
        twin = model = ELLARegressor("task", nonlinear=True, keep_rows=False).fit(X, model.predict(X))
    expected, twin = parts_of(model, X), pickle.loads(pickle.dumps(twin))
    twin._state.terms["trees"].forest = dataclasses.replace(twin._state.terms["trees"].forest, counts=np.zeros(0))
    assert rmse(adding_up(twin, X).to_numpy(), expected.to_numpy()) < (0.02 if keep_rows else 0.12)


@pytest.mark.parametrize("role", [{"task_column": "site"}, {"group_columns": ["site"]}])
def test_what_a_forest_tells_of_a_newcomer_goes_to_the_columns_that_tell_it(role):
    pytest.importorskip("lightgbm")
    rng, site = np.random.default_rng(0), np.arange(1800) % 200
    X = pd.DataFrame({"site": site, "place": rng.uniform(-2, 2, 200)[site], "other": rng.normal(size=1800)})
    y = rng.normal(3 * np.sign(np.sin(4 * X.place)) + rng.normal(0, 1, 200)[site], 0.3)
    model = ELLARegressor(nonlinear=True, unknown_task="population", auto_refine=False, **role)
    trees = model.fit(X[site < 170], y[site < 170])._state.terms["trees"]
    assert trees.newcomers or trees.new_levels
    new = X[site >= 170]
    parts = adding_up(model, new)
    assert parts.site.std() < 1e-9 and parts.base.std() < 1e-9 and parts.place.std() > 1
    parts = adding_up(model.partial_fit(new, y[site >= 170]), new)
    assert parts.base.std() < 1e-9 and parts.site.std() > 0.3


@pytest.mark.parametrize("target", ["squared_error", "poisson", "two"])
@pytest.mark.parametrize("timed", [False, True])
def test_under_a_constraint_that_binds(target, timed):
    world = PricedWorld(target, ("week",), shape="none", sloped=("week",), timed=timed)
    (X, y), rows = world.draw(30), world.draw(4)[0]
    y = y + X.price * (X.week % 3 - 1) if target == "squared_error" else y
    model, rows = world.new(unknown_task="average").fit(X, y), rows.assign(task=rows.task + 2, week=rows.week + 1)
    cheap, dear = (adding_up(model, rows.assign(price=price)) for price in (-2.0, 3.0))
    assert (dear - cheap).price.max() < 1e-12 and (dear - cheap).price.min() < -1e-3
    close((dear - cheap).drop(columns="price"), 0)


def test_under_a_constraint_with_curves_and_trees():
    pytest.importorskip("lightgbm")
    world = PricedWorld(shape="steps", bends=True)
    X, y = world.draw(100)
    model = world.new(nonlinear=True).fit(X, y)
    parts = adding_up(model, X)
    assert model._state.terms["trees"].forest and parts.price.corr(X.price) < -0.5
    assert parts.task.corr(pd.Series(world.thetas[X.task, 0, 0])) > 0.7


@pytest.mark.parametrize("name", [name for name, case in saved_models.CASES.items() if "ella" not in name])
def test_saved_models_are_explained_and_left_as_they_were(name):
    path, (X, _, task) = saved_models.path_of(name), saved_models.CASES[name].data
    model = ellafast.load(path) if path.suffix == ".ella" else pickle.loads(path.read_bytes())
    before = fingerprint(model)
    adding_up(model, X, task)
    assert (model.feature_importances_ >= 0).all() and fingerprint(model) == before


def test_ids_apart_from_the_table_and_a_column_named_base():
    X, y = World(groups=()).draw()
    inside, apart = ELLARegressor("task").fit(X, y), ELLARegressor().fit(X[[*"abc"]].to_numpy(), y, X.task)
    expected, parts = parts_of(inside, X), adding_up(apart, X[[*"abc"]].to_numpy(), X.task)
    assert list(parts) == ["base", "x0", "x1", "x2"]
    close(parts.base, expected.base + expected.task)
    close(parts_of(inside, X.drop(columns="task"), X.task), expected)
    X = X.rename(columns={"a": "base", "b": "base_"})
    parts = adding_up(ELLARegressor("task").fit(X, y), X)
    assert list(parts) == ["base__", *X]
    close(parts, expected)


def test_it_follows_a_stream_and_a_forgotten_task():
    X, y = World(groups=(), tasks=1500).draw(3)
    model = ELLARegressor("task", auto_refine=False, unknown_task="population").fit(X, y)
    before = parts_of(model, X)
    after = adding_up(model.learn_one({"a": 0, "b": 1, "c": 0, "task": 5}, 4.0), X)
    assert (after - before).task[X.task == 5].min() > 0.1
    left, is_gone = adding_up(model.forget(5), X), X.task == 5
    assert model._state.store.index.vacant and left.task[is_gone].abs().max() < 0.02
    close(left.task.groupby(X.task).std(), 0)
    alone = ELLARegressor("task", unknown_task="population").fit(X[is_gone], y[is_gone]).forget(5)
    assert np.isfinite(adding_up(alone, X)).all().all()


def test_bad_requests(monkeypatch):
    X, y = World().draw()
    model = World().new().fit(X, y)
    with pytest.raises(ValueError, match="column 'a'"):
        model.explain(X.assign(a=np.inf))
    with pytest.raises(ValueError, match="learned no task"):
        ELLARegressor().explain(X)
    monkeypatch.setattr(model, "_read_query", None)
    with pytest.raises(MemoryError, match=r"explaining 10,000,000,000 rows.*fewer rows"):
        model.explain(np.broadcast_to(0.0, (10**10, 6)))


@pytest.mark.parametrize("keep_rows", [True, False])
def test_an_id_gets_its_real_share(keep_rows):
    world = World("poisson", tasks=60)
    X, y = world.draw(40)
    X["idle"] = np.arange(len(y)) % 7
    model = world.new(group_columns=["week", "region", "idle"], keep_rows=keep_rows).fit(X, y)
    found, spreads = pd.Series(model.feature_importances_, X.columns), parts_of(model, X).std()
    np.testing.assert_allclose(found.drop("size"), spreads[X.columns].drop("size"), rtol=0.1)
    assert found["idle"] < 0.03 and found["task"] > 0.3
    assert found["size"] == pytest.approx(spreads["size"], rel=0.1) or not keep_rows


def test_selectors_keep_an_id_that_tells_nothing():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"store": np.arange(600) % 10, "price": rng.normal(size=600), "idle": rng.normal(size=600)})
    model, y = ELLARegressor("store"), rng.normal(3 * X.price + 0.3 * X.idle)
    assert model.fit(X, y).feature_importances_.argmin() == 0
    select = SelectFromModel(model, importance_getter="feature_importances_").set_output(transform="pandas")
    assert make_pipeline(select, ELLARegressor("store")).fit(X, y)[-1].feature_names_in_.tolist() == ["store", "price"]
    select = RFE(ELLARegressor(0), n_features_to_select=2, importance_getter=lambda own: own.feature_importances_)
    assert select.fit(X, y).support_.tolist() == [True, True, False]


def test_the_waterfall_runs_from_the_base_to_the_score():
    X, y = World().draw()
    X = X.assign(
        task="$t_" + X.task.astype(str) + "^$",
        **{f"more{j}": X.a.sample(frac=1, random_state=j).to_numpy() for j in range(9)},
    )
    model = World().new().fit(X, y)
    for row in (X.iloc[3].to_dict(), X.iloc[3], X[3:4], pl.from_pandas(X[3:4]), list(X.iloc[3])):
        ax = plot.explanation(model, row)
        bars, names = ax.patches, [text.get_text() for text in ax.get_yticklabels()]
        close(
            [bars[0].get_x(), bars[-1].get_x() + bars[-1].get_width()],
            [model.explain(X)["base"][3], model.predict(X)[3]],
        )
        assert names[0] == "base" and names[-2] == "4 other columns" and f"task = {X.task[3]}" in names
    ax.figure.canvas.draw()
    plt.close("all")
    with pytest.raises(ValueError, match="one row, but has 480"):
        plot.explanation(model, X)
