"""A mean must be a mean, however y is skewed."""

import numpy as np
import pandas as pd
import pytest

import ellafast
from ellafast import ELLARegressor

TASKS, ROWS = 100, 20


def mostly_zero(rng, count):
    return (rng.random(count) < 0.1) * rng.exponential(2000, count)


def sizes(rng, count):
    return np.resize(rng.lognormal(0, 0.7, TASKS), count)


AMOUNTS = {
    "mostly zero": mostly_zero,
    "overdispersed": lambda rng, count: rng.negative_binomial(0.3, 0.1, count),
    "lognormal, of different sizes": lambda rng, count: sizes(rng, count) * rng.lognormal(0, 1, count),
    "mostly zero, of different sizes": lambda rng, count: sizes(rng, count) * mostly_zero(rng, count),
}
losses = pytest.mark.parametrize("loss", ["squared_error", "poisson"])


def table(amounts, count=TASKS * ROWS):
    rng = np.random.default_rng(0)
    return pd.DataFrame({"task": np.arange(count) % TASKS, "x": rng.normal(size=count)}), amounts(rng, count)


def total(model, X, y):
    return model.predict(X).sum() / y.sum()


@losses
@pytest.mark.parametrize("rows", [3, ROWS])
@pytest.mark.parametrize("kind", AMOUNTS)
def test_predictions_add_up(loss, kind, rows):
    X, y = table(AMOUNTS[kind], TASKS * rows)
    assert total(ELLARegressor("task", loss=loss).fit(X, y), X, y) == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize("turn", [np.negative, lambda y: y + 1e6])
def test_the_tail_may_point_down_or_start_far_from_zero(turn):
    X, y = table(mostly_zero)
    missed = ELLARegressor("task").fit(X, turn(y)).predict(X).sum() - turn(y).sum()
    assert abs(missed) < 0.02 * y.sum()


@losses
def test_predictions_add_up_beside_a_grouping(loss):
    X, y = table(AMOUNTS["mostly zero, of different sizes"])
    X["shop"] = np.arange(len(y)) % 7
    assert total(ELLARegressor("task", loss=loss, group_columns=["shop"]).fit(X, y), X, y) == pytest.approx(1, abs=0.02)


def test_overdispersed_successes_add_up():
    X, y = table(lambda rng, count: rng.binomial(50, rng.beta(0.1, 3, count)))
    model = ELLARegressor("task", loss="binomial", exposure_column="trials").fit(X := X.assign(trials=50), y)
    assert total(model, X, y) == pytest.approx(1, abs=0.02)


@losses
@pytest.mark.parametrize("keep_rows", [True, False])
def test_a_stream_that_starts_with_one_row_a_task_adds_up(loss, keep_rows):
    (X, y), model = table(mostly_zero), ELLARegressor("task", loss=loss, keep_rows=keep_rows)
    for start in range(0, len(y), TASKS):
        model.partial_fit(X[start : start + TASKS], y[start : start + TASKS])
    assert total(model, X, y) == pytest.approx(1, abs=0.06)


def test_an_unseen_task_is_expected_to_be_average_also_after_a_load(tmp_path):
    X, y = table(AMOUNTS["lognormal, of different sizes"])
    ELLARegressor("task", unknown_task="population").fit(X, y).save(tmp_path / "model.ella")
    model = ellafast.load(tmp_path / "model.ella")
    assert total(model, X.assign(task=-1), y) == pytest.approx(1, abs=0.02)
    assert model.predict_one({"task": -1, "x": X.x[0]}) == pytest.approx(model.predict(X[:1].assign(task=-1))[0])


def test_small_tasks_keep_narrow_intervals_beside_large_ones():
    rng, task = np.random.default_rng(0), np.arange(TASKS * ROWS) % TASKS
    size, X = np.where(task % 2, 1.0, 100.0), rng.normal(size=(len(task), 1))
    model = ELLARegressor().fit(X, size * rng.lognormal(0, 0.5, len(task)), task)
    widths = np.diff(model.predict_interval(X, task)).ravel() / size
    assert widths[size == 1].mean() < 2 * widths[size > 1].mean()


def test_one_bad_cell_among_skewed_amounts_moves_no_other_task():
    X, y = table(AMOUNTS["lognormal, of different sizes"])
    clean, others = ELLARegressor("task").fit(X, y), X[X.task > 0]
    with pytest.warns(UserWarning, match="far outside"):
        spoiled = ELLARegressor("task").fit(X, np.r_[1e9, y[1:]])
    np.testing.assert_allclose(spoiled.predict(others), clean.predict(others), rtol=0.05, atol=0.05)


def spread_out(tasks, rows, shape, spread=0.5, seed=0):
    """Gamma amounts, of tasks whose log sizes have this spread."""
    rng, task = np.random.default_rng(seed), np.arange(tasks * rows) % tasks
    X = pd.DataFrame({"task": task, "x": rng.normal(size=len(task))})
    return rng, X, rng.gamma(shape, 100 / shape * np.exp(rng.normal(0, spread, tasks)[task] + 0.3 * X.x))


@pytest.mark.parametrize("rows", [1, 4, 10])
@pytest.mark.parametrize("seed", range(3))
def test_short_tasks_of_very_different_sizes_add_up(rows, seed):
    rng, X, y = spread_out(1000, rows, 1, 1, seed)
    y *= rng.random(len(y)) < 0.1
    assert total(ELLARegressor("task").fit(X, y), X, y) == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize("factor", [0.05, 0.01, 0.001])
def test_a_step_follows_a_task_that_is_far_smaller_than_the_others(factor):
    _, X, y = spread_out(20, 30, 0.5)
    model, own = ELLARegressor("task", auto_refine=False).fit(X, y), (X.task == 0).to_numpy()
    before = model.predict(X[~own])
    model.partial_fit(X[own], factor * y[own], decay=0)
    assert total(model, X[own], factor * y[own]) == pytest.approx(1, abs=0.15)
    assert model.predict(X[~own]).sum() == pytest.approx(before.sum(), rel=0.05)


@pytest.mark.parametrize("loss", ["squared_error", "poisson", "gamma"])
def test_one_y_far_beyond_a_long_tail_warns_and_moves_no_other_task(loss):
    _, X, y = spread_out(20, 30, 1)
    clean, others = ELLARegressor("task", loss=loss).fit(X, y), X[X.task > 0]
    with pytest.warns(UserWarning, match="y, row 0"):
        spoiled = ELLARegressor("task", loss=loss).fit(X, np.r_[15 * y.max(), y[1:]])
    assert np.median(spoiled.predict(others) / clean.predict(others)) == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize("with_task", [False, True])
def test_gamma_adds_up_beside_many_small_levels(with_task):
    _, X, y = spread_out(500, 4, 0.5, 1)
    X = X.assign(shop=np.arange(len(y)) % 7) if with_task else X
    model = ELLARegressor("shop" if with_task else None, loss="gamma", group_columns=["task"]).fit(X, y)
    assert total(model, X, y) == pytest.approx(1, abs=0.02)


def test_a_flag_that_returns_under_decay_is_no_wild_value(recwarn):
    rng, model = np.random.default_rng(0), ELLARegressor()
    for step in range(120):
        X = np.c_[rng.normal(size=20), np.full(20, step in (0, 1, 119))]
        model.partial_fit(X, X.sum(axis=1) + rng.normal(size=20), np.arange(20), decay=0.8)
    assert not recwarn.list
    assert not model.task_table()["odd"].any()
