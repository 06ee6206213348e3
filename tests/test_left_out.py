"""`leave_one_out`, `task_covariance_`, and the picture of residuals."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm

from ellafast import ELLARegressor
from tests.models import same
from tests.naive_terms import DenseModel
from tests.tables import CLASSES, SPREAD, TARGETS, World


def sorted_rows(world, rows):
    X, y = world.draw(rows)
    return X.iloc[order := np.argsort(X.task.to_numpy(), kind="stable")], y[order]


def dense_without(row, model, world, X, y, weights):
    """The mean and variance of its score, under the model's variances."""
    weights, sizes = (
        np.where(np.arange(len(y)) == row, 0.0, weights),
        X["size"].to_numpy() if "size" in X else np.ones(len(y)),
    )
    rows = X[[*"abc"]].to_numpy(), y, X.task, [X[name] for name in world.groups], sizes, weights
    dense = DenseModel(model._state.family.name, model._export()[1], *rows)
    a = dense.design[row]
    return dense.origin + a @ dense.unknowns[0], a @ np.linalg.solve(dense.curvature, a)


@pytest.mark.parametrize(("tasks", "rows"), [(6, 5), (70, 3)])
def test_squared_error_equals_a_refit_at_fixed_variances(tasks, rows):
    world = World(groups=(), tasks=tasks)
    X, y = sorted_rows(world, rows)
    model = world.new().fit(X, y, sample_weight=(weights := world.rng.uniform(0.5, 1.5, len(y))))
    found, noises = (
        model.leave_one_out(X, y, sample_weight=weights),
        model._state.summaries(0)[X.task, 0] * model._state.scaling.noise_unit,
    )
    for row in range(0, len(y), len(y) // 5):
        mean, variance = dense_without(row, model, world, X, y, weights)
        deviation = np.sqrt(variance + noises[row])
        same(
            [own[row] for own in found.values()],
            [mean, (y[row] - mean) / deviation, norm.logpdf(y[row], mean, deviation)],
            1e-5,
        )


@pytest.mark.parametrize("target", [target for target in TARGETS if target != "three"])
@pytest.mark.parametrize("groups", [(), ("week", "region")], ids="+".join)
def test_it_is_close_to_a_refit_elsewhere(target, groups):
    world = World(target, groups, tasks=12)
    X, y = sorted_rows(world, 12)
    model, rows = world.new().fit(X, y), np.arange(0, len(y), 12)
    family, found = model._state.family, model._leave_out(X, y, None, None)[0].expected[rows]
    scores = model._scores(X.iloc[rows], None, True)[0][0]
    means, variances = np.transpose([dense_without(row, model, world, X, y, np.ones(len(y))) for row in rows])
    expected = family.expected([scores._replace(means=means, variances=variances)])
    assert np.abs(found - expected).sum() < 0.2 * np.abs(family.expected([scores]) - expected).sum()


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("keep_rows", [True, False])
def test_its_loss_is_that_of_new_rows(target, keep_rows):
    world = World(target, tasks=90)
    (X, y), new = world.draw(8), world.draw(40)
    model = world.new(keep_rows=keep_rows).fit(X, y)
    found = model.leave_one_out(X, y)
    assert np.sqrt(np.mean(found["residual"] ** 2)) == pytest.approx(
        2**0.5 if target == "three" else 1, abs=0.25 if target == "gamma" else 0.15
    )
    if target in CLASSES:
        assert -found["log_density"].mean() == pytest.approx(world.loss(model, *new), rel=0.06)
        assert set(found["prediction"]) <= set(model.classes_)
    else:
        (scores,), state = model._scores(new[0], None, True)
        assert found["log_density"].mean() == pytest.approx(
            state.family.log_density(scores, 1.0 * new[1]).mean(), abs=0.15
        )


def test_it_picks_the_right_loss_and_finds_a_wrong_row():
    world = World("tweedie", (), tasks=40)
    X, y = world.draw()
    right, plain = world.new().fit(X, y), ELLARegressor("task").fit(X, y)
    assert right.leave_one_out(X, y)["log_density"].sum() > plain.leave_one_out(X, y)["log_density"].sum() + 100
    y[7] = 40 * right.predict(X)[7]
    assert np.argmax(right.fit(X, y).leave_one_out(X, y)["residual"]) == 7


def test_under_a_clock():
    rng, (task, week) = np.random.default_rng(0), np.divmod(np.arange(1200), 40)
    X, y = (
        pd.DataFrame({"task": task, "week": week}),
        rng.normal(rng.normal(0, 0.5, (30, 40)).cumsum(axis=1).ravel(), 0.5),
    )
    model, rows = ELLARegressor("task", time_column="week").fit(X, y), np.arange(0, 1200, 41)
    refit = ELLARegressor("task", time_column="week").fit(X.drop(rows), np.delete(y, rows)).predict(X.iloc[rows])
    found = model.leave_one_out(X, y)
    assert np.abs(found["prediction"][rows] - refit).sum() < 0.2 * np.abs(model.predict(X.iloc[rows]) - refit).sum()
    assert found["residual"].std() == pytest.approx(1, abs=0.1)
    with pytest.raises(ValueError, match=r"keep_rows=True.*backtest"):
        model.set_params(keep_rows=False).fit(X, y).leave_one_out(X, y)


@pytest.mark.parametrize("roles", [{"missing": "learn"}, {"time_column": "day"}])
def test_gaps_in_a_grouping_and_a_clocks_sites_give_a_row_its_true_leverage(roles):
    world = World("poisson", tasks=15)
    X, y = world.draw(14)
    X = X.assign(day=X.groupby("task").cumcount(), week=X.week.mask((X.index % 5 == 0) & ("missing" in roles)))
    found = (model := world.new(**roles).fit(X, y)).leave_one_out(X, y)
    assert np.abs(np.log(found["prediction"] / model.predict(X))).max() < 2.5


def test_trees_do_not_flatter_it():
    pytest.importorskip("lightgbm")
    world = World(groups=(), tasks=20)
    (X, y), (new, z) = ((X, y + 2 * np.sign(X.a * X.c).to_numpy()) for X, y in (world.draw(60), world.draw(200)))
    model = world.new(nonlinear=True).fit(X, y)
    (scores,), state = model._scores(new, None, True)
    assert model.leave_one_out(X, y)["log_density"].mean() == pytest.approx(
        state.family.log_density(scores, z).mean(), abs=0.1
    )


def test_rows_that_cannot_have_been_learned_are_refused():
    world = World("poisson", ())
    X, y = world.draw()
    model = world.new().fit(X, y)
    for rows, bad, message in [
        (X.assign(task=99), y, "unknown task 99"),
        (X, -1 - y, "row 0 is negative"),
        (X, y * np.nan, "row 0"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.leave_one_out(rows, bad)


def test_the_tasks_covariance_is_in_the_users_units_with_the_intercept_first():
    rng, task = np.random.default_rng(0), np.arange(12_000) % 400
    truth, X = np.array([[4.0, -0.12, 0], [-0.12, 0.01, 0], [0, 0, 1.0]]), rng.normal([20, 0], [10, 1], (len(task), 2))
    y = rng.normal((np.c_[np.ones(len(task)), X] * rng.multivariate_normal([1, 0.5, 0], truth, 400)[task]).sum(axis=1))
    model, sizes = ELLARegressor().fit(X, y, task), np.sqrt(np.diag(truth))
    same(model.task_covariance_ / np.outer(sizes, sizes), truth / np.outer(sizes, sizes), 0.15)


@pytest.mark.parametrize("target", ["poisson", "three", "ordered"])
def test_its_diagonal_is_the_tables(target):
    world = World(target)
    X, y = world.draw()
    model = world.new(shared_columns=["c"]).fit(X.assign(kind=np.where(X.a > 0, "up", "down")), y)
    first = model.task_covariance_[0] if target == "three" else model.task_covariance_
    same(np.sqrt(np.diag(first)), model.population_table(label=0)["sd"][: len(SPREAD) + 2], 1e-6)
    assert np.linalg.eigvalsh(first).min() > -1e-12


@pytest.mark.parametrize("target", ["gamma", "two", "three", "ordered"])
def test_the_picture_shows_the_residuals(target):
    plot, world = pytest.importorskip("ellafast.plot"), World(target)
    X, y = world.draw()
    ax = plot.residuals(model := world.new().fit(X, y), X, y)
    same(ax.lines[0].get_ydata(), model.leave_one_out(X, y)["residual"])
    ax.figure.canvas.draw()
    pytest.importorskip("matplotlib.pyplot").close(ax.figure)
