"""`nonlinear=True`, as a user meets it. The forest's kernel is in `kernels/test_forest.py`."""

import copy
import functools
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.base import clone
from sklearn.metrics import log_loss

import ellafast
from bench import tables
from ellafast import ELLAClassifier, ELLARegressor
from ellafast._mixed.calibration.nonlinear import bend
from ellafast._mixed.layout import NOTHING, Scaling
from ellafast._mixed.tasks.kernels.rows import Linearised
from ellafast._mixed.terms.curves.curves import KNOTS, Curves, _bends
from ellafast._mixed.terms.curves.kernels import find_gains, follow_offsets, weigh_curves
from ellafast._runtime.memory import scratch
from tests.test_saving import FIXTURES, rewrite


def trees_of(model):
    return model._state.terms["trees"]


def curved_columns(model):
    return set(model._state.plan.curves.columns.tolist())


def rmse(y, predicted):
    return np.sqrt(np.mean((y - predicted) ** 2))


def world(rows=1500, tasks=15, bent=1.0, seed=0):
    """Own intercepts and slopes, a curve in column 0, and a product of 1 and 2. The tasks are the same for any seed."""
    own, rng = np.random.default_rng(99).normal(0, 0.5, (tasks, 2)), np.random.default_rng(seed)
    X, task = rng.uniform(-2, 2, (rows, 3)), np.arange(rows) % tasks
    bends = X[:, 0] ** 2 + np.sign(X[:, 1] * X[:, 2])
    return X, rng.normal(own[task, 0] + (1 + own[task, 1]) * X[:, 1] + bent * bends, 0.3), task


NEW = world(3000, seed=1)


def error(model):
    return rmse(NEW[1], model.predict(*NEW[::2]))


@functools.cache
def _fitted(keep_rows):
    return ELLARegressor(nonlinear=True, keep_rows=keep_rows, unknown_task="population").fit(*world())


def fitted(keep_rows=True):
    return copy.deepcopy(_fitted(keep_rows))


@functools.cache
def raw(kind):
    """With a grouping, a category, a date, gaps and any exposure: the model, and the rows to learn and test on."""
    train, test = tables.split(tables.synthetic(kind, 2000, 12, 3))
    return tables.estimator(train, True).fit(train.X, train.y), train, test


def output(model, *rows):
    return model.predict_proba(*rows) if isinstance(model, ELLAClassifier) else model.predict(*rows)


# What it learns


@pytest.mark.parametrize("kind", tables.KINDS)
def test_it_beats_the_linear_model_on_a_raw_table_and_survives_a_file(kind, tmp_path):
    model, train, test = raw(kind)
    linear = tables.estimator(train, False).fit(train.X, train.y)
    gain = tables.loss(test, output(model, test.X)) / tables.loss(test, output(linear, test.X))
    assert gain < (0.7 if kind in ("regression", "counts") else 0.98)

    model.save(tmp_path / "model")
    both = [copy.deepcopy(model), ellafast.load(tmp_path / "model")]
    for each in both:
        each.partial_fit(test.X[:30], test.y[:30])
    np.testing.assert_array_equal(*(output(each, test.X) for each in both))


def test_curves_go_only_to_columns_that_bend_and_trees_take_the_product():
    assert curved_columns(fitted()) == {0}
    assert error(fitted()) < 0.5


def test_each_task_has_its_own_curve():
    rng = np.random.default_rng(0)
    X, task = rng.uniform(-2, 2, (1200, 2)), np.arange(1200) % 60
    y = rng.normal((task % 2 * 2 - 1) * np.abs(X[:, 0]), 0.1)
    model = ELLARegressor(nonlinear=True).fit(X, y, task)
    for t, sign in ((0, -1), (1, 1)):
        np.testing.assert_allclose(model.predict([[-1.5, 0], [0.7, 0], [1.5, 0]], t) * sign, [1.5, 0.7, 1.5], atol=0.2)


@pytest.mark.parametrize("classes", [2, 3])
def test_trees_serve_classes_in_a_fit_and_a_step(classes):
    def labelled(X, y, task):
        return X, np.digitize(y, np.quantile(NEW[1], np.arange(1, classes) / classes)), task

    linear, model = (ELLAClassifier(nonlinear=flag).fit(*labelled(*world())) for flag in (False, True))
    assert len(trees_of(model).forest.sizes) > 5
    assert model.score(*labelled(*NEW)) > max(0.75, linear.score(*labelled(*NEW)) + 0.1)
    X, y, _ = (part[::15] for part in labelled(*NEW))
    assert model.partial_fit(X[:50], y[:50], "new").score(X[50:], y[50:], "new") > 0.75


@pytest.mark.parametrize("columns", [[1, 2], [0, 1, 2]])
def test_any_two_columns_can_interact(columns):
    X, _, task = world(1000, 100)
    y = np.random.default_rng(0).normal(np.sign(X[:, 1] * X[:, 2]), 0.1)
    assert ELLARegressor(nonlinear=True).fit(X[:, columns], y, task).score(X[:, columns], y, task) > 0.8


@pytest.mark.parametrize("of_classes", [False, True])
def test_on_linear_tasks_it_is_mostly_the_linear_model_and_loses_under_a_hundredth(of_classes):
    def data(rows, seed):
        X, y, task = world(rows, bent=0, seed=seed)
        return X, np.random.default_rng([seed, 1]).logistic(y) > 0 if of_classes else y, task

    (X, y, task), ratios, trees = data(3000, 0), [], []
    for seed in range(1, 6):
        new = ELLAClassifier if of_classes else ELLARegressor
        models = [new(nonlinear=flag).fit(*data(1500, seed)) for flag in (True, False)]
        ratios.append(np.divide(*((log_loss if of_classes else rmse)(y, output(m, X, task)) for m in models)))
        trees.append(len(trees_of(models[0]).forest))
        assert not curved_columns(models[0])
    assert np.mean(ratios) < 1.01 and np.median(trees) == 0


def test_intervals_cover_on_average():
    """One fit of this size strays by some points, as its noise is widened by what 300 held-out rows say."""
    models = [fitted(), *(ELLARegressor(nonlinear=True).fit(*world(seed=seed)) for seed in range(2, 6))]
    lower, upper = np.transpose([model.predict_interval(*NEW[::2]) for model in models], (2, 0, 1))
    assert 0.87 <= np.mean((lower <= NEW[1]) & (upper >= NEW[1])) <= 0.93


@pytest.mark.filterwarnings("ignore:.*far outside")
def test_beyond_the_range_only_the_straight_line_goes_on():
    at = np.array([3.0, 4.0, 10.0, 40.0])
    slopes = np.diff(fitted().predict(np.column_stack([at, np.ones((4, 2))]), 0)) / np.diff(at)
    np.testing.assert_allclose(slopes, slopes[0], atol=1e-9)
    assert abs(slopes[0]) < 0.3  # the parabola's is 4 at the edge


def test_a_task_never_seen_gets_what_its_columns_say_until_its_own_rows_take_over():
    rng, task = np.random.default_rng(0), np.repeat(np.arange(200), 10)
    places = rng.uniform(-1, 1, (200, 2))
    X = np.column_stack([places[task], rng.normal(size=len(task))])
    y = rng.normal(2 * np.sign(X[:, 0] * X[:, 1]) + X[:, 2] + rng.normal(0, 0.3, 200)[task], 0.2)
    old, new = task < 150, task >= 150
    model = ELLARegressor(nonlinear=True, unknown_task="population", auto_refine=False).fit(X[old], y[old], task[old])
    assert rmse(y[new], model.predict(X[new], task[new])) < 1.2  # without the corners it is over 2
    model.partial_fit(X[new][::2], y[new][::2], task[new][::2])
    assert rmse(y[new][1::2], model.predict(X[new][1::2], task[new][1::2])) < 0.5


@pytest.mark.parametrize("task_column", [None, "task"])
@pytest.mark.parametrize("of_classes", [False, True])
def test_a_level_never_seen_gets_what_its_columns_say_until_its_own_rows_take_over(task_column, of_classes, tmp_path):
    rng, site = np.random.default_rng(0), np.repeat(np.arange(200), 10)
    place = rng.uniform(-1, 1, 200)
    effect = 2 * np.sign(np.sin(9 * place))[site]
    X = pd.DataFrame({"site": site, "place": place[site]} | ({"task": np.arange(2000) % 5} if task_column else {}))
    y, old, new = rng.normal(effect, 0.5), site < 170, site >= 170
    y, truth = (y > 0, 1.0 * (effect > 0)) if of_classes else (y, effect)
    kind = ELLAClassifier if of_classes else ELLARegressor
    model = kind(task_column, group_columns=["site"], nonlinear=True, auto_refine=False).fit(X[old], y[old])

    def expected(model):
        return output(model, X[new]).reshape(300, -1)[:, -1]

    assert rmse(truth[new], expected(model)) < 0.6 * truth.std()
    model.save(tmp_path / "model")
    np.testing.assert_array_equal(expected(ellafast.load(tmp_path / "model")), expected(model))
    model.partial_fit(X[new][:100], y[new][:100]).learn_one(X[new].to_dict("records")[100], y[new][100])
    assert rmse(truth[new][:100], expected(model)[:100]) < 0.2 * truth.std()
    if not of_classes:
        np.testing.assert_allclose([model.predict_one(row) for row in X[new].to_dict("records")], expected(model))


def test_a_level_stays_new_when_earlier_ones_go_with_a_task():
    rng, site = np.random.default_rng(0), np.repeat(np.arange(101), 10)
    X = np.c_[site, np.append(rng.uniform(-1, 1, 100), 0.17)[site]]
    y, task = rng.normal(2 * np.sign(np.sin(9 * X[:, 1])), 0.3), 1 * (site >= 3)
    model = ELLARegressor(group_columns=[0], nonlinear=True, auto_refine=False).fit(X[:1000], y[:1000], task[:1000])
    before = model.partial_fit(X[-1:], [0.0], 1, sample_weight=[1e-3]).predict(X[-1:], 1)
    assert before > 1 and model.forget(0).predict(X[-1:], 1) == pytest.approx(before, abs=0.1)


@pytest.mark.filterwarnings("ignore:.*far outside")
def test_counts_do_not_explode_in_a_columns_long_tail(tmp_path):
    rng, task = np.random.default_rng(0), np.arange(1000) % 5
    X = rng.lognormal(size=(1000, 1))
    model = ELLARegressor(loss="poisson", nonlinear=True).fit(X, rng.poisson(X[:, 0] + 0.1), task)
    model.save(tmp_path / "model")
    for each in (model, ellafast.load(tmp_path / "model").refine()):
        np.testing.assert_allclose(each.predict([[1.0], [4.0], [12.0]], 0), [1.1, 4.1, 12.1], rtol=0.3)
        assert 12 < each.predict([[300.0]], 0) < 600


def test_the_day_of_the_week_is_learned_from_a_date():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"day": pd.Timestamp("2021-01-04") + pd.to_timedelta(rng.integers(700, size=600), "D")})
    model = ELLARegressor(nonlinear=True).fit(X, rng.normal(X.day.dt.day_of_week >= 5, 0.1), np.arange(600) % 4)
    week = model.predict(pd.DataFrame({"day": pd.date_range("2022-12-05", periods=7).as_unit("s")}), 0)
    np.testing.assert_allclose(week, [0, 0, 0, 0, 0, 1, 1], atol=0.2)


def test_a_zoned_date_is_read_on_its_wall_clock():
    rng, hours = np.random.default_rng(0), pd.date_range("2023-04-01", "2023-10-01", freq="h", tz="Europe/Berlin")
    X = pd.DataFrame({"when": hours[rng.integers(len(hours), size=800)]})
    model = ELLARegressor(nonlinear=True).fit(X, rng.normal(X.when.dt.hour >= 8, 0.1))
    winter = pd.date_range("2023-11-01 07:00", periods=2, freq="h", tz="Europe/Berlin")
    for each in (model, pickle.loads(pickle.dumps(model))):
        np.testing.assert_allclose(each.predict(pd.DataFrame({"when": winter.tz_convert("UTC")})), [0, 1], atol=0.2)
    np.testing.assert_allclose([model.predict_one({"when": when}) for when in winter], [0, 1], atol=0.2)


def test_columns_with_no_split_do_not_stop_the_trees():
    X, y, task = world()
    flags = np.arange(1500)[:, None] == np.arange(10)
    model = ELLARegressor(nonlinear=True).fit(np.c_[X, flags], y, task)
    assert rmse(NEW[1], model.predict(np.c_[NEW[0], np.zeros((3000, 10))], NEW[2])) < 0.6


@pytest.mark.parametrize("loss, mean", [("poisson", np.exp), ("binomial", expit)])
def test_trees_learn_rates_beside_an_exposure(loss, mean):
    (X, _, task), rng = world(), np.random.default_rng(0)
    rate, size = mean(np.sign(X[:, 1] * X[:, 2]) - 1), np.ceil(rng.lognormal(1, 1, 1500))
    y = rng.poisson(size * rate) if loss == "poisson" else rng.binomial(size.astype(int), rate)
    model = ELLARegressor(nonlinear=True, loss=loss, exposure_column=0).fit(np.c_[size, X[:, 1:]], y, task)
    assert rmse(rate, model.predict(np.c_[np.ones(1500), X[:, 1:]], task)) < 0.4 * rate.std()


def test_rows_of_little_weight_do_not_shape_the_trees():
    (X, y, task), other = world(), world(bent=-1, seed=2)
    both, weights = [np.concatenate(pair) for pair in zip((X, y, task), other)], np.repeat([1, 1e-3], len(y))
    assert error(ELLARegressor(nonlinear=True).fit(*both, sample_weight=weights)) < 1.25 * error(fitted())


@pytest.mark.parametrize("rows, tasks", [(2, 1), (20, 4), (200, 200), (300, 1)])
def test_few_rows_or_tasks(rows, tasks):
    X, y, task = world(rows, tasks)
    assert np.isfinite(ELLARegressor(nonlinear=True).fit(X, y, task).predict_interval(X, task)).all()


def test_constant_columns_and_a_constant_target():
    X, y, task = world(400, 4)
    X = np.column_stack([X, np.ones(400)])
    np.testing.assert_allclose(ELLARegressor(nonlinear=True).fit(X, 0 * y + 3, task).predict(X, task), 3, atol=1e-6)
    flat = ELLARegressor(nonlinear=True).fit(X[:, 3:], y, task).predict(X[:, 3:], task)
    np.testing.assert_allclose(flat, y.mean(), atol=1)


def test_a_sample_of_tasks_serves_all(monkeypatch):
    monkeypatch.setattr(bend, "SAMPLE_ROWS", 1000)
    (X, y, task), test = world(3000, 300), world(3000, 300, seed=1)
    model = ELLARegressor(nonlinear=True).fit(X[:, [1, 0, 2]], y, task)
    assert np.count_nonzero(model._state.store.table("tree_codes")) == 100
    assert rmse(test[1], model.predict(test[0][:, [1, 0, 2]], test[2])) < 0.7


@pytest.mark.parametrize("counts", [[5, 5], [10, 400, 3000], [700, 700, 700], [1000, 1]])
def test_the_row_cap_is_the_highest_that_fits(counts, monkeypatch):
    monkeypatch.setattr(bend, "SAMPLE_ROWS", 1000)
    best = max(cap for cap in range(1001) if np.minimum(counts, cap).sum() <= 1000)
    assert bend.row_cap(np.array(counts)) == best


# Streams


def test_between_calibrations_trees_are_fixed_and_a_new_task_uses_them():
    model, (X, y, _) = fitted(), (part[::15] for part in world(seed=3))
    forest, curves = trees_of(model).forest, model._state.plan.curves
    model.partial_fit(X[:40], y[:40] + 0.5, "new")
    assert trees_of(model).forest is forest and model._state.plan.curves is curves
    assert rmse(y[40:] + 0.5, model.predict(X[40:], "new")) < 0.6
    assert trees_of(model.refine()).forest is not forest


def test_rows_of_no_weight_are_left_out_of_a_step():
    rows, kept = world(40, seed=3), np.arange(40) % 4 > 0
    both = fitted().partial_fit(*rows, sample_weight=1.0 * kept), fitted().partial_fit(*(part[kept] for part in rows))
    assert error(both[0]) == pytest.approx(error(both[1]))


def test_a_stream_grows_trees_as_its_rows_come():
    (X, y, task), model = world(), ELLARegressor(nonlinear=True)
    for rows in (task == 0, task == 1, task > 1):
        model.partial_fit(X[rows], y[rows], task[rows])
    assert error(model) < 1.3 * error(fitted())


def test_without_kept_rows_the_first_fit_sets_trees_and_knots_for_good(tmp_path):
    model = fitted(keep_rows=False)
    forest, knots, before = trees_of(model).forest, model._state.plan.curves.knots, error(model)
    assert before == pytest.approx(error(fitted()), rel=0.02)
    model.partial_fit(*world(3000, seed=4)).refine().forget(14)
    model.partial_fit(*world(seed=5))
    assert trees_of(model).forest is forest and model._state.plan.curves.knots is knots
    assert error(model) < 1.03 * before
    model.save(tmp_path / "model")
    assert not len(model._state.store.packed_rows()[0])
    assert error(ellafast.load(tmp_path / "model")) == error(model)


@pytest.mark.parametrize("keep_rows", [True, False])
def test_levels_and_gaps_that_arrive_later_leave_the_trees_reading_the_right_columns(keep_rows):
    def frame(rows, seed, colours):
        X, y, task = world(rows, seed=seed)
        colour = np.random.default_rng(seed).choice(colours, rows)
        X = pd.DataFrame({"colour": colour, **dict(zip("abc", X.T))})
        return X, y + 2 * (colour == "red") * (X.a.to_numpy() > 0), task

    model = ELLARegressor(nonlinear=True, missing="learn", keep_rows=keep_rows).fit(*frame(1500, 0, ["green", "red"]))
    X, y, task = frame(1500, 1, ["green", "red"])
    before, later = rmse(y, model.predict(X, task)), frame(300, 2, ["amber", "green", "red", None])
    later[0].loc[:9, ["a", "b"]] = np.nan
    model.partial_fit(*later)
    assert rmse(y, model.predict(X, task)) < 1.15 * before < 0.8
    assert rmse(later[1][10:], model.predict(*later[::2])[10:]) < 0.8


def test_decay_lets_a_task_move():
    model, (X, y, _) = fitted(), (part[::15] for part in world(seed=3))
    model.partial_fit(X, y + 3, 0, decay=0.01)
    for each in (model, copy.deepcopy(model).refine()):
        assert rmse(NEW[1][::15] + 3, each.predict(NEW[0][::15], 0)) < 0.6


@pytest.mark.parametrize("auto_refine", [True, False])
def test_forgetting_a_task(auto_refine):
    model, (X, y, task) = fitted().set_params(auto_refine=auto_refine), world()
    rest, model = NEW[2] > 0, model.forget(0)
    expected = clone(model).fit(X[task > 0], y[task > 0], task[task > 0]) if auto_refine else fitted()
    np.testing.assert_allclose(*(m.predict(NEW[0][rest], NEW[2][rest]) for m in (model, expected)), atol=0.02)


def test_the_switch_cannot_change_in_a_stream():
    with pytest.raises(ValueError, match=r"nonlinear.*cannot change"):
        fitted().set_params(nonlinear=False).partial_fit(*world(30))
    with pytest.raises((TypeError, ValueError), match="nonlinear"):
        ELLARegressor(nonlinear="yes").fit(*world(30))


# Settings


def test_it_is_repeatable_on_any_threads_and_verbose_shows_a_bar(capfd):
    def predictions(**settings):
        return ELLARegressor(nonlinear=True, **settings).fit(*world(450)).predict(*NEW[::2])

    first = predictions(random_state=1)
    assert capfd.readouterr() == ("", "")
    np.testing.assert_array_equal(predictions(random_state=1, n_jobs=2, verbose=True), first)
    assert "100%" in capfd.readouterr().err
    assert not np.array_equal(predictions(random_state=2), first)


def test_without_lightgbm_the_error_gives_the_command(monkeypatch):
    model = fitted()
    before = error(model)
    monkeypatch.setitem(sys.modules, "lightgbm", None)
    for call in (lambda: ELLAClassifier(nonlinear=True).fit([[0.0], [1.0]], [0, 1]), model.refine):
        with pytest.raises(ImportError, match=r'pip install "ellafast\[nonlinear\]"'):
            call()
    assert error(model) == before


# Files


def test_a_file_and_a_pickle_predict_and_learn_a_task_without_lightgbm(tmp_path):
    model = fitted().save(tmp_path / "model") and fitted()
    (tmp_path / "pickle").write_bytes(pickle.dumps((model, NEW, model.predict(*NEW[::2]))))
    code = """
import pickle, sys
sys.modules["lightgbm"] = None
import ellafast
pickled, (X, y, task), expected = pickle.load(open(sys.argv[1] + "/pickle", "rb"))
for model in (pickled, ellafast.load(sys.argv[1] + "/model")):
    assert (model.predict(X, task) == expected).all()
    model.partial_fit(X[:300:15], y[:300:15], "new")
"""
    subprocess.run([sys.executable, "-c", code, str(tmp_path)], check=True, cwd=FIXTURES.parents[1])


@pytest.mark.parametrize(
    "name, value",
    [
        ("trees/children", 0),
        ("trees/children", -1000),
        ("trees/columns", 4),
        ("trees/columns", -1),
        ("trees/sizes", 10**9),
        ("trees/rules", 99),
        ("trees/widening", 0),
        ("curves/columns", 3),
        ("curves/columns", 1),  # no longer in order
        ("curves/knots", 100),
        ("curves/knots", -100),  # no longer those of the column's other curves
        ("tasks/tree_codes", -1),
        ("tasks/tree_codes", 0.5),
    ],
)
def test_a_damaged_tree_or_curve_is_refused(name, value, tmp_path):
    def damage(arrays):
        array = arrays[name].copy()
        array.flat[0] = value
        return arrays | {name: array}

    fitted().save(tmp_path / "model")
    rewrite(tmp_path / "model", damage)
    with pytest.raises(ValueError, match="invalid"):
        ellafast.load(tmp_path / "model")


def test_every_array_has_its_meaning_in_the_docs():
    page = (FIXTURES.parents[1] / "docs/file-format.md").read_text(encoding="utf-8")
    own, linear = (set(model.__getstate__()["arrays"]) for model in (fitted(), ELLARegressor().fit(*world(60))))
    names = [name.replace("newcomers/", "trees/") for name in own - linear]
    assert [name for name in names if f"`{name}`" not in page] == []


# The curves


def test_curves_are_evaluated_as_numpy_interpolates():
    rng, positions = np.random.default_rng(0), np.array([0, 0, 2])
    knots = np.array([[-1, *np.linspace(-1, 1, KNOTS - 2), 1]] * 2 + [np.sort(rng.normal(size=KNOTS))])
    values, X = np.sin(knots * [[1], [2], [3]]), np.vstack([rng.normal(size=(200, 3)), knots.T])
    expected = [np.interp(X[:, a], *curve) for a, *curve in zip(positions, knots, values)]
    out = Curves(positions, knots, values, np.zeros(3, bool)).beside(X, positions, 3)
    np.testing.assert_allclose(out, np.column_stack([X, *expected]), atol=1e-14)


@pytest.mark.parametrize("zeros", [0, 0.9])
def test_curves_are_orthonormal_and_leave_the_line_to_the_column(zeros):
    rng = np.random.default_rng(0)
    x, weights = rng.lognormal(size=500) * (rng.random(500) >= zeros), rng.uniform(0.5, 2, 500)
    knots, values = _bends(x, weights)
    curves = np.array([np.interp(x, knots, own) for own in values])
    products = curves * weights / weights.sum() @ np.column_stack([np.ones(500), x.clip(*knots[[0, -1]]), *curves])
    np.testing.assert_allclose(products, np.eye(KNOTS)[2:], atol=1e-7)


def test_score_tests_and_following_tasks_agree_with_the_marginal_likelihood():
    """With a prior N(0, I) on θ, a task's rows have the covariance ZZᵀ + W⁻¹."""
    rng, starts = np.random.default_rng(0), np.array([0, 2, 9, 20])
    rows, candidates, (slopes, change) = rng.normal(size=(20, 4)), rng.normal(size=(20, 2)), rng.normal(size=(2, 20))
    weights, scaling = rng.uniform(0.5, 2, 20), Scaling(rng.normal(size=3), rng.uniform(0.5, 2, 3), NOTHING, 0, 1, 1)
    Z = np.column_stack([(rows[:, :2] - scaling.centre[:2]) * scaling.scale[:2], np.ones(20)])
    covariances, expected, left = [], 0.0, []
    for own in map(slice, starts[:-1], starts[1:]):
        covariances.append(np.linalg.inv(np.eye(3) + Z[own].T * weights[own] @ Z[own]).ravel())
        precision = np.linalg.inv(Z[own] @ Z[own].T + np.diag(1 / weights[own]))
        s, i = slopes[own] @ candidates[own], np.diag(candidates[own].T @ precision @ candidates[own])
        expected += np.array([s, i, i**2, s**2 - i, (s**2 - i) ** 2, np.minimum((s**2 - i) / (i + 1e-6), 8)])
        left.extend(precision @ change[own] / weights[own])
    loss = Linearised(rows, starts, slopes, weights, np.zeros((3, 3)), np.array(covariances), np.zeros((3, 3)))
    totals, scores = np.zeros((6, 2)), np.zeros(20)
    weigh_curves(loss, candidates, scaling, totals, scratch(200))
    np.testing.assert_allclose(totals, expected)
    find_gains(loss, scaling, gains := np.empty((20, 3)), scratch(200))
    for given in (gains, gains[:0]):
        loss.thetas[:] = scores[:] = 0.0
        follow_offsets(loss, given, scaling, change, scores, scratch(200))
        np.testing.assert_allclose(scores, left)
        np.testing.assert_allclose(change + (Z * np.repeat(loss.thetas, np.diff(starts), axis=0)).sum(axis=1), left)


def test_a_few_straight_tasks_without_noise_do_not_hide_the_others_curves():
    rng, task = np.random.default_rng(0), np.arange(1200) % 30
    X, bends = rng.uniform(-2, 2, (1200, 2)), rng.normal(size=30) * (np.arange(30) >= 5)
    y = rng.normal(task + X[:, 0] + bends[task] * np.abs(X[:, 0]), np.where(task < 5, 1e-4, 0.05))
    assert curved_columns(ELLARegressor(nonlinear=True).fit(X, y, task)) == {0}


def test_a_calibration_from_the_searchs_priors_ends_near_a_cold_one(monkeypatch):
    rng, task = np.random.default_rng(0), np.arange(1500) % 15
    X = rng.normal(size=(1500, 3))
    y = rng.normal(np.sign(X[:, 0] * X[:, 1]) + rng.normal(size=15)[task] * X[:, 2], 0.3)
    warm = ELLARegressor(nonlinear=True).fit(X, y, task)
    monkeypatch.setattr("ellafast._mixed.calibration.passes._fits", lambda *_: False)
    cold = ELLARegressor(nonlinear=True).fit(X, y, task)
    assert 0 < np.abs(warm.coef_ - cold.coef_).max() < 0.05


def test_trees_that_more_rows_would_improve_are_grown_again_before_the_rows_double():
    rng, task = np.random.default_rng(0), np.arange(900) % 5
    X = rng.normal(size=(900, 2))
    for y, is_sooner in [(rng.normal(np.sin(2 * X[:, 0] * X[:, 1]), 0.2), True), (rng.normal(X[:, 0]), False)]:
        model = ELLARegressor(nonlinear=True).fit(X[:600], y[:600], task[:600])
        trees = model._state.terms["trees"]
        assert (model.partial_fit(X[600:], y[600:], task[600:])._state.terms["trees"] is not trees) == is_sooner
