"""`group_slopes`, beside a dense optimum and with everything else. Any warning that a test does not expect fails it."""

import copy
import functools
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.base import clone

import ellafast
from ellafast import ELLARegressor
from tests.models import same
from tests.sloped import SLOPES, DenseSlopes, SlopedWorld
from tests.streams import fingerprint, rmse
from tests.tables import TARGETS
from tests.test_interrupts import interrupt_at
from tests.test_oracles import FAMILIES, TASKS, agree

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
for_targets = pytest.mark.parametrize("target", TARGETS)
with_and_without_rows = pytest.mark.parametrize("keep_rows", [True, False])
FEATURES = [*"abc"]


def levels_of(model, name, label=0):
    return pd.DataFrame(model.group_table(name, label=label)).set_index("level").sort_index()


def population_of(model):
    return pd.DataFrame(model.population_table(label=0)).set_index("term")


def added_up(model, X, slopes=SLOPES, features=FEATURES):
    """The prediction, from the tables."""
    at = pd.Index(model.tasks_).get_indexer(X.task)
    summed = model.intercept_[at] + (model.coef_[at] * X[features].to_numpy()).sum(axis=1)
    for name, columns in slopes.items():
        own = levels_of(model, name).loc[X[name]]
        summed += own.effect.to_numpy() + sum(own[f"coef[{c}]"].to_numpy() * X[c].to_numpy() for c in columns)
    return summed


# Beside the oracle


@functools.cache
def both_fits(target):
    world = SlopedWorld(target, tasks=TASKS)
    X, y = world.draw(12)
    order = np.argsort(X.task.to_numpy(), kind="stable")
    X, y, weights = X.iloc[order], y[order], world.rng.uniform(0.5, 1.5, len(y))
    model = world.new().fit(X, y, sample_weight=weights)
    sizes = X["size"].to_numpy() if "size" in X else np.ones(len(y))
    rows = X[FEATURES].to_numpy(), y, X.task, [X.week, X.region], sizes, weights
    return model, DenseSlopes(FAMILIES.get(target, target), model.__getstate__()["arrays"], *rows, [[0, 1], [1]]), X


@for_targets
def test_levels_and_their_errors(target):
    model, dense, _ = both_fits(target)
    for g, (name, columns) in enumerate(SLOPES.items()):
        tables = [levels_of(model, name, h) for h in dense.models]
        expected, errors = zip(*(dense.level_coefficients(h, g) for h in dense.models))
        agree([table[["effect", *(f"coef[{c}]" for c in columns)]] for table in tables], expected, errors)
        np.testing.assert_allclose([table[["se", *(f"se[{c}]" for c in columns)]] for table in tables], errors, 0.01)


@for_targets
def test_tasks_and_the_population(target):
    model, dense, _ = both_fits(target)
    thetas = np.dstack([model.intercept_.reshape(TASKS, -1), model.coef_.reshape(TASKS, -1, 3)]).swapaxes(0, 1)
    agree(thetas, *zip(*map(dense.task_coefficients, dense.models)))
    expected, errors = zip(*map(dense.population, dense.models))
    agree(np.c_[model.population_intercept_, np.atleast_2d(model.population_coef_)], expected, errors)
    found = [model.population_table(label=h)["se"][:4] for h in dense.models]
    first, is_plain = int(target == "ordered"), target in ("squared_error", "binomial", "two")
    np.testing.assert_allclose(np.array(found)[:, first:], np.array(errors)[:, first:], rtol=0.01 if is_plain else 0.25)


def test_a_rows_doubt_is_that_of_its_task_and_its_home_together():
    model, dense, X = both_fits("squared_error")
    variances = model._scores(X.assign(week=99), None, in_full=True)[0][0].variances
    curvature, expected = dense.own_curvatures[0], []
    for row, region, z in zip(dense.design, X.region, dense.Z / dense.unit):
        own = np.r_[dense.of_tasks[3 * region : 3 * region + 3].ravel(), dense.of_levels[1][region]]
        unseen = z[[-1, 0, 1]] @ dense.covariance(0, 0) @ z[[-1, 0, 1]]
        expected.append(row[own] @ np.linalg.solve(curvature[np.ix_(own, own)], row[own]) + unseen)
    np.testing.assert_allclose(variances, expected, rtol=0.01)


def test_the_covariances_are_learned():
    world = SlopedWorld(tasks=600, weeks=150)
    model = world.new().fit(*world.draw(30))
    found, drawn = population_of(model).sd, {"week": slice(150), "region": slice(200)}
    for (name, column), own in world.slopes.items():
        assert found[f"group[{name}]"] == pytest.approx(world.effects[name][drawn[name]].std(), rel=0.12)
        assert found[f"group[{name}][{column}]"] == pytest.approx(own[drawn[name]].std(), rel=0.12)
    np.testing.assert_allclose(found[["intercept", "a", "c"]], world.thetas.std(axis=0)[0, [0, 1, 3]], 0.1)
    assert list(found.index[4:]) == [
        *("group[week]", "group[week][a]", "group[week][b]", "group[region]", "group[region][b]", "noise")
    ]
    assert list(levels_of(model, "region")) == ["rows", "effect", "se", "lower", "upper", "coef[b]", "se[b]"]
    X, y = world.draw(10)
    for rows in (X, X.assign(week=X.week + 150)):
        lower, upper = model.predict_interval(rows).T
        assert np.mean((lower < y) & (y < upper)) == pytest.approx(0.9, abs=0.02)


@for_targets
def test_slopes_predict_better_than_none(target):
    world = SlopedWorld(target)
    train, test = world.draw(60), world.draw(200)
    assert world.loss(world.new().fit(*train), *test) < world.loss(world.new(group_slopes=None).fit(*train), *test)


def test_the_units_and_the_origin_of_a_column_change_nothing():
    world = SlopedWorld()
    X, y = world.draw()
    moved = X.assign(a=1e9 + 1e4 * X.a, b=1e-8 * X.b)
    plain, model = world.new().fit(X, y), world.new().fit(moved, 1e-20 * y)
    same(1e20 * model.predict_interval(moved), plain.predict_interval(X), 1e-6)
    same(1e12 * levels_of(model, "region")["coef[b]"], levels_of(plain, "region")["coef[b]"], 1e-6)


def test_one_task_with_slopes_by_level_is_a_plain_mixed_model():
    world = SlopedWorld(groups=("week",), tasks=1, weeks=40)
    X, y = world.draw(2000)
    model = ELLARegressor(group_columns="week", group_slopes={"week": ["a", "b"]}).fit(X.drop(columns="task"), y)
    slopes, found = world.slopes["week", "a"][:40, 0], population_of(model)
    assert np.corrcoef(levels_of(model, "week")["coef[a]"], slopes)[0, 1] > 0.8
    assert found.se["a"] == pytest.approx(np.sqrt((found.sd["group[week][a]"] ** 2 + 1 / 50) / 40), rel=0.1)


# Streams


@for_targets
@with_and_without_rows
def test_a_stream_with_late_levels_ends_near_one_fit(target, keep_rows):
    world = SlopedWorld(target)
    (X, y), test, model = world.draw(40), world.draw(100), world.new(keep_rows=keep_rows)
    order = np.argsort(X.week.to_numpy() + 4 * world.rng.random(len(X)))
    for rows in [*np.array_split(order[:-10], 12), *order[-10:, None]]:
        world.feed(model, X.iloc[rows], y[rows])
    assert world.loss(model, *test) < (1.04 if keep_rows else 1.15) * world.loss(world.new().fit(X, y), *test)
    assert np.isfinite(population_of(model).se[1:4]).all()


@with_and_without_rows
def test_single_events_from_the_first(keep_rows):
    world = SlopedWorld(tasks=12)
    (X, y), (more, z), model = world.draw(40), world.draw(100), world.new(keep_rows=keep_rows)
    for row, value in zip(X.to_dict("records"), y):
        model.learn_one(row, value)
    assert world.loss(model, more, z) < 1.15 * world.loss(world.new().fit(X, y), more, z)
    more = more[:40].assign(week=more.week + 3, task=more.task + 2)
    same([model.predict_one(row) for row in more.to_dict("records")], model.predict(more), 1e-10)


@with_and_without_rows
@pytest.mark.parametrize("is_collinear", [False, True])
def test_tasks_give_way_as_newcomers_move_their_home(keep_rows, is_collinear):
    world = SlopedWorld(groups=("region",))
    (X, y), (more, z) = world.draw(), world.draw(60)
    X, more = (own.assign(c=own.b + own.c / 100) if is_collinear else own for own in (X, more))
    old, new = (X.task % 3 > 0).to_numpy(), (more.task % 3 == 0).to_numpy()
    model = world.new(keep_rows=keep_rows, auto_refine=False).fit(X[old], y[old] + X.b[old] * (X.region[old] % 2))
    assert bool(len(model._state.scaling.mixing)) == is_collinear
    before = model.predict(X[old])
    model.partial_fit(more[new], z[new] - more.b[new] * (more.region[new] % 2))
    same(added_up(model, X, {"region": ["b"]}), model.predict(X), 1e-9)
    # A row of next to no weight has each task fitted anew, on its rows or on their stand-in.
    rows = X[old].drop_duplicates("task")
    refitted = copy.deepcopy(model).partial_fit(rows, model.predict(rows), sample_weight=np.full(len(rows), 1e-6))
    moved = rmse(before, refitted.predict(X[old]))
    assert moved > 0.02 and rmse(model.predict(X[old]), refitted.predict(X[old])) < 0.5 * moved


@with_and_without_rows
def test_decay_follows_slopes_that_have_changed(keep_rows):
    world = SlopedWorld(groups=("week",))
    model = world.new(keep_rows=keep_rows).fit(*world.draw(40))
    world.slopes["week", "a"] *= -2
    for _ in range(10):
        model.partial_fit(*world.draw(20), decay=0.6)
    truth = world.slopes["week", "a"][:12, 0]
    assert np.std(levels_of(model, "week")["coef[a]"] - truth) < 0.4 * np.std(truth)


def test_a_decay_of_zero_takes_earlier_rows_out_of_the_slopes():
    world = SlopedWorld(tasks=12)
    X, y = world.draw(80)
    again = (X.task < 3).to_numpy()
    model = world.new(auto_refine=False).fit(X, y + 2 * again * (X.a * (X.week % 2)).to_numpy())
    before, after = levels_of(model, "week"), levels_of(model.partial_fit(X[again], y[again], decay=0), "week")
    expected = levels_of(model.refine(), "week")
    assert np.std((after - expected)["coef[a]"]) < 0.4 * np.std((before - expected)["coef[a]"])
    assert np.median((after / expected)["se[a]"]) == pytest.approx(1, 0.2)


@pytest.mark.parametrize("first", ["constant", "gaps", "narrow"])
@with_and_without_rows
def test_a_column_that_changes_after_the_first_call(first, keep_rows):
    """A category before it grows too, which moves its feature."""
    world = SlopedWorld(groups=("week",))
    (X, y), (more, z), (test, truth) = world.draw(5), world.draw(60), world.draw(60)
    own = world.thetas[X.task, 0, 1] + world.slopes["week", "a"][X.week, 0]
    kept = 0.1 * X.a if first == "narrow" else 0 * X.a
    y, X = y + own * (kept - X.a), X.assign(a=np.nan if first == "gaps" else kept)
    for frame, kinds in ((X, 1), (more, 3), (test, 3)):
        frame.insert(0, "kind", [f"k{row % kinds}" for row in range(len(frame))])
    model = world.new(keep_rows=keep_rows, missing="learn").fit(X, y)
    assert np.isnan(population_of(model).sd["group[week][a]"]) == (first != "narrow")
    model = pickle.loads(pickle.dumps(model)).partial_fit(more, z)
    assert world.loss(model, test, truth) < 1.04 * world.loss(world.new().fit(more, z), test, truth)


def test_a_new_scaling_keeps_what_rows_that_are_gone_have_told():
    world = SlopedWorld()
    X, y = world.draw(60)
    model, far = world.new(keep_rows=False, auto_refine=False).fit(X, y), world.draw(30)[0]
    far = far[far.task < 3].assign(task=99, week=99, region=99, a=4 + 3 * far.a, b=-3 + 2 * far.b)
    before = levels_of(model, "week")
    after = levels_of(model.partial_fit(far, model.predict(far) + world.rng.normal(size=len(far))).refine(), "week")
    for name, error in (("effect", "se"), ("coef[a]", "se[a]"), ("coef[b]", "se[b]")):
        assert np.abs((after[name] - before[name]) / before[error]).max() < 0.5
        np.testing.assert_allclose(after[error][:12], before[error], 0.1)


# With the rest


@for_targets
def test_a_weight_of_two_is_the_row_twice(target):
    world = SlopedWorld(target, tasks=9)
    X, y = world.draw()
    weights = np.where(X.week == 3, 0, world.rng.integers(1, 3, len(y)))
    rows = np.repeat(np.arange(len(y)), weights)
    weighted, repeated = world.new().fit(X, y, sample_weight=weights), world.new().fit(X.iloc[rows], y[rows])
    same(world.output(weighted, X), world.output(repeated, X), 1e-4)


def test_forget_leaves_the_model_of_the_other_rows():
    world = SlopedWorld()
    X, y = world.draw()
    gone = (X.task == X.task[0]).to_numpy()
    X["region"] = np.where(gone, "secret", "r" + X.region.astype(str))
    model = world.new().fit(X, y).forget(X.task[0])
    assert b"secret" not in pickle.dumps(model)
    same(model.predict(X), world.new().fit(X[~gone], y[~gone]).predict(X))


def test_forget_in_place_gives_back_a_tasks_pull_on_the_slopes_and_threads_change_nothing():
    world = SlopedWorld(tasks=1500, weeks=400)
    X, y = world.draw(10)
    y, left, weeks = y + 4 * ((X.task == 5) * X.a * (-1) ** X.week).to_numpy(), X.task != 5, X.week[X.task == 5]
    model, threaded = (world.new(auto_refine=False, n_jobs=jobs).fit(X, y) for jobs in (1, 3))
    assert np.array_equal(model.predict_interval(X), threaded.predict_interval(X))
    state = model._state
    assert model.forget(5)._state is state
    fits = threaded, model, world.new().fit(X[left], y[left])
    before, after, expected = (levels_of(one, "week")["coef[a]"][weeks] for one in fits)
    assert np.std(after - expected) < 0.25 * np.std(before - expected)


def test_gaps_and_shared_columns_and_wide_categories():
    world = SlopedWorld()
    X, y = world.draw(60)
    X = X.assign(a=X.a.mask(X.index % 10 == 0), week=X.week.mask(X.index % 7 == 0), kind=(X.index % 120).astype(str))
    model = world.new(missing="learn", shared_columns=["b"]).fit(X.assign(kind="k" + X.kind), y)
    assert np.corrcoef(levels_of(model, "week")["coef[b]"], world.slopes["week", "b"][:12, 0])[0, 1] > 0.8
    found = population_of(model)
    assert found.sd["b"] == 0 and found.sd["group[region][b]"] > 0.1 and (found.se[found.estimate.notna()] > 0).all()
    assert "group[region][b]" in model._repr_html_() and "group[week]" in model._repr_html_()


@pytest.mark.parametrize("target", ["squared_error", "poisson"])
def test_trees_and_curves_beside_slopes(target):
    pytest.importorskip("lightgbm")
    world = SlopedWorld(target, weeks=30)
    (X, y), (more, z) = world.draw(80), world.draw(80)
    if target == "poisson":  # a long tail, for which a curve would replace the line
        X.loc[0, "a"] = 9.0
    X["c"], more["c"] = (np.where(world.rng.random(len(own)) < 0.5, -own.c, own.c) for own in (X, more))
    y, z = (own * (1 + 2 * (np.abs(frame.c) > 1).to_numpy()) for frame, own in ((X, y), (more, z)))
    both, trees = (world.new(nonlinear=True, **more).fit(X, y) for more in ({}, {"group_slopes": None}))
    assert world.loss(both, more, z) < min(world.loss(one, more, z) for one in (trees, world.new().fit(X, y)))
    assert np.corrcoef(levels_of(both, "week")["coef[a]"], world.slopes["week", "a"][:30, 0])[0, 1] > 0.6
    both.partial_fit(more[:50].assign(week=more.week + 20), z[:50])
    same([both.predict_one(row) for row in more[:20].to_dict("records")], both.predict(more[:20]), 1e-9)


def test_an_effect_and_an_importance_take_in_the_slopes_of_a_tasks_home():
    world = SlopedWorld(groups=("region",))
    X, y = world.draw(40)
    model = world.new(shared_columns=["b"]).fit(X, y + 0.4 * X.b + 2 * X.b * (-1) ** X.region)
    found = model.effect("b", 4)
    expected = model.population_coef_[1] + levels_of(model, "region")["coef[b]"][1]
    same(np.diff(found["prediction"]) / np.diff(found["value"]), np.full(49, expected), 1e-8)
    assert model.feature_importances_[1] == pytest.approx(2, rel=0.25)


@for_targets
@with_and_without_rows
def test_a_saved_model_goes_on_bit_for_bit(target, keep_rows, tmp_path):
    world = SlopedWorld(target, tasks=9)
    (X, y), (more, z) = world.draw(), world.draw(3)
    more["week"] += 5
    model = world.new(keep_rows=keep_rows).fit(X, y).partial_fit(more[:9], z[:9]).save(tmp_path / "model")
    twins = [ellafast.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))]
    for one in (model, *twins):
        one.partial_fit(more[9:], z[9:]).refine()
    assert {fingerprint(twin) for twin in twins} == {fingerprint(model)}


@pytest.mark.parametrize(("name", "at", "damage"), [
    ("groups/variances", 1, 1e3), ("groups/variances", 4, 0.0), ("groups/scaling", 0, np.nan),
    ("groups/scaling", 2, -1.0), ("groups0/levels", 9, -1.0),
])  # fmt: skip
def test_damaged_arrays_are_refused(name, at, damage):
    world = SlopedWorld(tasks=6)
    state = world.new().fit(*world.draw()).__getstate__()
    state["arrays"][name].flat[at] = damage
    with pytest.raises(ValueError, match="invalid"):
        world.new().__setstate__(state)


@pytest.mark.parametrize("slopes", [[(4, 3)], [(0, 1)], [(4, 9)], [(4, 1), (4, 1)], [(4,)], [4]])
def test_damaged_slopes_are_refused(slopes):
    world = SlopedWorld(tasks=6)
    state = world.new().fit(*world.draw()).__getstate__()
    state["model"]["learned"]["columns"]["slopes"] = slopes
    with pytest.raises(ValueError, match="columns are invalid"):
        world.new().__setstate__(state)


@with_and_without_rows
def test_an_interrupt_leaves_the_model_before_the_call_or_after(keep_rows):
    world = SlopedWorld(tasks=6)
    start, (X, y) = world.new(auto_refine=False, keep_rows=keep_rows).fit(*world.draw(8)), world.draw(2)
    X, done = X.assign(week=X.week + 6, task=X.task + 2), copy.deepcopy(start)
    count = interrupt_at(0, lambda: done.partial_fit(X, y, decay=0.9))
    for line in np.random.default_rng(0).permutation(count)[:60] + 1:
        model = copy.deepcopy(start)
        interrupt_at(line, lambda model=model: model.partial_fit(X, y, decay=0.9))
        assert fingerprint(model) in (fingerprint(start), fingerprint(done)), line


# The setting


def test_names_positions_and_frames_agree(tmp_path):
    world = SlopedWorld(tasks=9)
    X, y = world.draw()
    expected, turned = world.new().fit(X, y).predict(X), X[X.columns[::-1]]
    same(world.new(group_slopes={"region": "b", "week": ("b", "a")}).fit(pl.from_pandas(X), y).predict(X), expected)
    same(world.new().fit(turned, y).predict(X), expected, 1e-6)
    model = clone(ELLARegressor(3, group_columns=[4, 5], group_slopes={4: [0, 1], -1: 1})).fit(X.to_numpy(), y)
    model = ellafast.load(model.save(tmp_path / "model") and tmp_path / "model")
    same(model.predict(X.to_numpy()), expected, 1e-9)
    assert model.group_slopes == {4: [0, 1], -1: 1} and "coef[x1]" in model.group_table(5)
    assert "group[4][x0]" in model.partial_fit(X.to_numpy(), y).population_table()["term"]
    plain = world.new(group_slopes=None).fit(X, y).predict(X)
    assert all(np.array_equal(world.new(group_slopes=no).fit(X, y).predict(X), plain) for no in ({}, {"week": []}))


@pytest.mark.parametrize(
    ("slopes", "message"),
    [
        ({"week": ["price"]}, r"group_slopes\['week'\]: 'price' is not a column of X"),
        ({"brand": ["a"]}, "group_slopes: 'brand' is not a column of X"),
        ({"c": ["a"]}, r"'c' is not in group_columns, which has \['week', 'region'\]: add it there"),
        ({"task": ["a"]}, "'task' is not in group_columns.*tasks have every slope already"),
        ({"week": ["region"]}, r"group_slopes\['week'\]: 'region' is in group_columns"),
        ({"week": ["size"]}, "'size' is in exposure_column"),
        ({"week": ["a", 0]}, "lists the column 'a' twice"),
        ({"week": ["kind"]}, "'kind' holds categories.*group_columns"),
        (["a"], "group_slopes must be a dict"),
    ],
)
def test_a_bad_setting_is_named_and_changes_nothing(slopes, message):
    world = SlopedWorld("poisson", tasks=6)
    X, y = world.draw()
    X["kind"] = np.where(X.c > 0, "high", "low")
    model = world.new().fit(X, y)
    before = model.predict(X)
    with pytest.raises(ValueError, match=message):
        model.set_params(group_slopes=slopes).fit(X, y)
    assert np.array_equal(model.predict(X), before)


def test_the_slopes_cannot_change_in_a_stream_or_turn_into_categories():
    world = SlopedWorld(tasks=6)
    X, y = world.draw()
    model = world.new(missing="learn").fit(X.assign(a=None), y)
    before = fingerprint(model)
    with pytest.raises(ValueError, match="'a' holds categories"):
        model.partial_fit(X.assign(a="text"), y)
    assert fingerprint(model) == before
    with pytest.raises(ValueError, match=r"group_slopes.*cannot change"):
        model.set_params(group_slopes={"week": ["a"]}).partial_fit(X, y)
