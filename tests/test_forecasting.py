"""Models with a clock, as their users meet them."""

import copy
import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ellafast
from ellafast import ELLARegressor, backtest, plot
from ellafast._mixed.calibration import passes
from tests.naive_time import LOSSES, error, model_for, output, panel

PAST, LATER = slice(0, 432), slice(432, 564)  # of twelve tasks: three years, and the months up to the last
LAST = slice(564, None)


def streamed(model, X, y, rows=LATER, size=12, **options):
    for first in range(rows.start, rows.stop, size):
        model.partial_fit(X[first : first + size], y[first : first + size], **options)
    return model


def one_step_errors(model, X, y, first, size=12):
    errors = []
    for start in range(first, len(X), size):
        rows = slice(start, start + size)
        errors.append(error(model, X[rows], y[rows]))
        model.partial_fit(X[rows], y[rows])
    return np.mean(errors)


@pytest.mark.parametrize("loss", LOSSES)
def test_a_clock_forecasts_better_than_none_and_as_well_without_its_rows(loss):
    X, y, _ = panel(loss, 30, 66)
    kept, unkept, without = (
        one_step_errors(model_for(loss, **settings).fit(X[:1260], y[:1260]), X, y, 1260, 30)
        for settings in ({}, {"keep_rows": False}, {"time_column": None})
    )
    assert kept < (0.9 if "classes" in loss else 0.6) * without
    assert unkept == pytest.approx(kept, rel=0.03)


@pytest.mark.parametrize("loss", LOSSES)
def test_events_batches_and_a_refit_agree(loss):
    X, y, _ = panel(loss)
    first = model_for(loss).fit(X[PAST], y[PAST])
    events, whole = copy.deepcopy(first), copy.deepcopy(first).partial_fit(X[LATER], y[LATER])
    for row, value in zip(X[LATER].to_dict("records"), y[LATER]):
        events.learn_one(row, value)
    monthly = output(streamed(copy.deepcopy(first), X, y), X[LAST])
    moved = np.abs(monthly - output(first, X[LAST])).mean()
    assert np.abs(output(events, X[LAST]) - monthly).mean() < 0.15 * moved
    assert np.abs(output(whole, X[LAST]) - monthly).mean() < 0.25 * moved
    assert np.abs(output(whole.refine(), X[LAST]) - monthly).mean() < 0.6 * moved
    for at in (570, 100):
        row, one = X.iloc[at].to_dict(), getattr(events, "predict_proba_one", events.predict_one)
        found = one(row)
        assert_allclose(list(found.values()) if "classes" in loss else found, output(events, X[at : at + 1])[0])


@pytest.mark.parametrize("keep_rows", [True, False])
@pytest.mark.parametrize("loss", ["squared_error", "poisson", "two classes"])
def test_a_stream_may_start_from_one_row(loss, keep_rows):
    X, y, _ = panel(loss, steps=100)
    model, classes = model_for(loss, keep_rows=keep_rows), {"classes": ["no", "yes"]} if "classes" in loss else {}
    model.learn_one(X.iloc[0].to_dict(), y[0], **classes)
    for row, value in zip(X[1:1000].to_dict("records"), y[1:]):
        model.learn_one(row, value)
    streamed(model, X, y, slice(1000, 1008), 8)
    assert (model.time_step_, model._state.store.used > 0) == (np.timedelta64(1, "M"), keep_rows)
    refitted = model_for(loss).fit(X[:1008], y[:1008])
    assert one_step_errors(model, X, y, 1008) < 1.25 * one_step_errors(refitted, X, y, 1008)


@pytest.mark.parametrize("keep_rows", [True, False])
def test_late_rows_count_and_do_not_turn_the_clock_back(keep_rows):
    X, y, _ = panel()
    is_late = (X.task == "s3").to_numpy() & (X.index >= 440) & (X.index < 550)
    in_order = streamed(model_for(keep_rows=keep_rows).fit(X[PAST], y[PAST]), X, y)
    model = model_for(keep_rows=keep_rows).fit(X[PAST], y[PAST])
    model.partial_fit(X[LATER][~is_late[LATER]], y[LATER][~is_late[LATER]])
    wanted, before = in_order.predict(X[LAST])[3], model.predict(X[LAST])[3]
    after = model.partial_fit(X[is_late], y[is_late]).forecast(1, X[LAST])["prediction"][3]
    assert abs(after - wanted) < (0.5 * abs(before - wanted) + 0.01 if keep_rows else 0.15)


@pytest.mark.parametrize("loss", ["squared_error", "poisson", "three classes"])
def test_a_task_may_arrive_with_its_history(loss):
    X, y, _ = panel(loss, 30, 60)
    is_new, is_past = X.task.isin(["s1", "s2", "s3"]).to_numpy(), X.index < 30 * 57
    model = model_for(loss).fit(X[is_past & ~is_new], y[is_past & ~is_new])
    model.partial_fit(X[is_past & is_new], y[is_past & is_new])
    ours, refit = (output(each, X[is_new & ~is_past]) for each in (model, model_for(loss).fit(X[is_past], y[is_past])))
    assert np.abs(ours - refit).mean() < 0.25 * refit.std()


def test_a_young_task_takes_its_season_from_the_basis():
    rng, t = np.random.default_rng(0), np.arange(60)
    shapes = np.array([3.0 * (t % 12 == 11) + np.sin(np.pi * t / 6), np.cos(np.pi * t / 3) + np.cos(np.pi * t / 6)])
    Y = rng.normal(size=(80, 2)) @ shapes + rng.normal(0, 0.1, (80, 60))
    X = pd.DataFrame({"task": np.arange(80).repeat(60), "time": np.tile(t, 80)})
    is_known, is_asked = (X.time < 48) & ((X.task >= 16) | (X.time >= 42)), (X.time >= 48) & (X.task < 16)
    with_basis, without = (
        error(
            ELLARegressor("task", time_column="time", season_length=12, max_components=k).fit(
                X[is_known], Y.ravel()[is_known]
            ),
            X[is_asked],
            Y.ravel()[is_asked],
        )
        for k in (10, 0)
    )
    assert with_basis < min(0.1, 0.25 * without)


def test_tasks_get_sharp_seasons_only_if_they_have_their_own():
    rng, t = np.random.default_rng(0), np.arange(208)
    X = pd.DataFrame({"task": np.arange(10).repeat(208), "time": np.tile(t, 10)})
    for heights, features in ((np.full(10, 3.0), 12), (rng.normal(3, 2, 10), 51)):
        y = (np.outer(heights, t % 52 >= 50) + rng.normal(0, 0.15, (10, 208))).ravel()
        model = ELLARegressor("task", time_column="time", season_length=52).fit(X[X.time < 156], y[X.time < 156])
        assert model._state.plan.clock.features == features
        assert error(model, X[X.time >= 156], y[X.time >= 156]) < 0.05


def test_behind_the_data_the_path_is_smoothed():
    X, y, score = panel()
    is_gap = np.random.default_rng(0).random(len(X)) < 0.1
    model = model_for().fit(X[~is_gap], y[~is_gap])
    assert np.sqrt(np.mean((model.predict(X) - 10 - score) ** 2)) < 0.12
    assert_allclose(model.predict(X[::7]), model.predict(X)[::7], atol=1e-9)
    widths = np.diff(model.predict_interval(X))[:, 0]
    assert widths[is_gap].mean() > widths[~is_gap].mean()


def test_a_forecast_is_predict_on_the_next_steps_and_widens():
    X, y, _ = panel("poisson")
    model = model_for("poisson").fit(X[PAST], y[PAST])
    future = X[432:].sample(frac=1, random_state=0)
    found = pd.DataFrame(model.forecast(6, future, coverage=0.8))
    assert list(found) == ["task", "time", "prediction", "lower", "upper"]
    assert (len(found), found.time.min()) == (72, X.time[432])
    rows = found[["task", "time"]].merge(future)
    assert_allclose(found.prediction, model.predict(rows))
    assert_allclose(found[["lower", "upper"]], model.predict_interval(rows, coverage=0.8))
    assert_allclose(model.forecast(6, future.drop(columns="region"))["prediction"], found.prediction)
    X, y, _ = panel()
    bare = model_for().fit(X.drop(columns="price")[PAST], y[PAST])
    found = pd.DataFrame(bare.forecast(36))
    assert_allclose(found.prediction, bare.predict(found[["task", "time"]].merge(X[["task", "region"]][:12])))
    widths = (found.upper - found.lower).to_numpy().reshape(12, 36)
    assert (widths[:, 12:] > widths[:, :-12]).all()


def test_a_forecast_names_what_it_lacks():
    X, y, _ = panel("poisson")
    has_ended = (X.task == "s5") & (X.index > 300)
    model = model_for("poisson").fit(X[PAST][~has_ended[PAST]], y[PAST][~has_ended[PAST]])
    assert len(model.forecast(2, X[~has_ended])["task"]) == 22
    for future, message in (
        (None, r"columns \['price', 'size'\]"),
        (X.drop(columns="price"), r"missing \['price'\]"),
        (X.drop(index=445), "no row for task 's1' at the time 2018-02-01"),
        (X[X.task != "s2"], "no row for task 's2'"),
        (pd.concat([X, X[433:434]]), "2 rows for task 's1'"),
    ):
        with pytest.raises(ValueError, match=message):
            model.forecast(2, future)
    with pytest.raises(ValueError, match="horizon"):
        model.forecast(0, X)
    with pytest.raises(MemoryError, match="a forecast of"):
        model.forecast(10**12, X)
    with pytest.raises(ValueError, match="time_column"):
        model_for(time_column=None).fit(X.drop(columns="time"), y).forecast(1)


def test_a_backtest_is_a_fit_and_a_partial_fit_a_window(capsys):
    X, y, _ = panel()
    given = model_for(verbose=True)
    found = pd.DataFrame(backtest(given, X, y, horizon=4, coverage=0.8))
    assert "backtesting" in capsys.readouterr().err
    assert not hasattr(given, "tasks_")
    assert list(found) == ["task", "time", "cutoff", "y", "prediction", "lower", "upper"]
    model = model_for().fit(X[PAST], y[PAST])
    for first, (cutoff, window) in zip(range(432, 576, 48), found.groupby("cutoff")):
        rows = slice(first, first + 48)
        assert (cutoff, list(window.task), list(window.time)) == (
            X.time[first - 1],
            list(X.task[rows]),
            list(X.time[rows]),
        )
        wanted = np.column_stack([y[rows], model.predict(X[rows]), model.predict_interval(X[rows], coverage=0.8)])
        assert_allclose(window[["y", "prediction", "lower", "upper"]], wanted)
        model.partial_fit(X[rows], y[rows])
    with pytest.raises(ValueError, match="48 distinct times"):
        backtest(given, X, y, horizon=16)
    with pytest.raises(ValueError, match="time_column"):
        backtest(model_for(time_column=None), X, y, horizon=1)


def test_a_classifier_can_be_backtested():
    X, y, _ = panel("two classes")
    found = backtest(model_for("two classes"), X, y, horizon=2)
    assert_array_equal(found["probability"] > 0.5, found["prediction"] == found["y"])
    assert np.mean(found["prediction"] == found["y"]) > 0.7


def test_the_plot_shows_rows_fit_and_forecast_under_the_user_s_names():
    X, y, _ = panel()
    X = X.assign(task=X.task.replace("s1", "_$a^$"))
    model = model_for().fit(X[PAST], y[PAST])
    ax = plot.forecast(model, ["_$a^$", "s2"], 6, X)
    dots, fit, ahead = (line.get_ydata() for line in ax.lines[:3])
    assert_allclose(dots, y[PAST][1::12])
    assert_allclose(np.append(fit, ahead), model.predict(X[1:504:12]))
    assert [text.get_text() for text in ax.get_legend().get_texts()][:3] == ["_$a^$", "s2", "90% interval"]
    ax.figure.canvas.draw()
    assert len(plot.forecast(model_for(keep_rows=False).fit(X[PAST], y[PAST]), "s2", 1, X).lines[0].get_ydata()) == 0


@pytest.mark.parametrize("loss", ["squared_error", "poisson"])
def test_a_weight_of_two_is_the_row_twice(loss):
    X, y, _ = panel(loss)
    weights = np.random.default_rng(0).integers(0, 3, 432)
    rows = np.arange(432).repeat(weights)
    weighted, repeated = (
        model_for(loss).fit(X[PAST], y[PAST], sample_weight=weights),
        model_for(loss).fit(X.iloc[rows], y[rows]),
    )
    assert_allclose(weighted.predict(X[LATER]), repeated.predict(X[LATER]), rtol=0.07 if loss == "poisson" else 2e-3)


@pytest.mark.parametrize("keep_rows", [True, False])
def test_gaps_and_new_categories_may_come_in_a_stream(keep_rows):
    X, y, _ = panel(steps=72)
    X = X.assign(
        kind=np.where((X.index > 500) & (X.index % 5 == 0), "sale", "usual"), region=X.region.where(X.index % 9 > 0)
    )
    X.loc[(X.index > 520) & (X.index % 11 == 0), "price"], y = np.nan, y + 2 * (X.kind == "sale").to_numpy()
    model = streamed(model_for(missing="learn", keep_rows=keep_rows).fit(X[PAST], y[PAST]), X, y, slice(432, 756))
    refitted = model_for(missing="learn").fit(X[:756], y[:756])
    assert sorted(model.feature_names_) == ["kind=sale", "kind=usual", "price", "price=(missing)"]
    assert one_step_errors(model, X, y, 756) < 1.3 * one_step_errors(refitted, X, y, 756)


@pytest.mark.parametrize("keep_rows", [True, False])
def test_decay_lets_a_slope_change_and_zero_starts_a_task_afresh(keep_rows):
    X, y, _ = panel(steps=80)
    y = y + 1.0 * X.price.to_numpy() * (X.index >= 432)
    steady, fading = (
        streamed(model_for(keep_rows=keep_rows).fit(X[PAST], y[PAST]), X, y, slice(432, 792), decay=decay)
        for decay in (1, 0.92)
    )
    assert fading.coef_.mean() > 0.25 > steady.coef_.mean()
    own = np.flatnonzero((X.task == "s0") & (X.index >= 720))[:6]
    steady.partial_fit(X.iloc[own], y[own] + 3, decay=0)
    assert steady.predict(X[792:793]) == pytest.approx(y[792] + 3, abs=0.8)


@pytest.mark.parametrize("settings", [{}, {"auto_refine": False}, {"keep_rows": False}])
def test_forgetting_a_region_s_tasks_leaves_the_others_their_paths(settings):
    X, y, _ = panel()
    model, stay = model_for(**settings).fit(X[PAST], y[PAST]), X[432:468][X.region[432:468] > 0]
    before = model.predict(stay)
    for task in X.task[:12][X.region[:12] == 0]:
        model.forget(task)
    assert np.abs(model.predict(stay) - before).max() < (0.25 if not settings else 0.1)
    assert len(model.forecast(3, stay)["task"]) == 24
    assert (0 in model.group_table("region")["level"]) == ("keep_rows" in settings)
    if not settings:
        kept = (X.region > 0) & (X.index < 432)
        assert_allclose(model.predict(stay), model_for().fit(X[kept], y[kept]).predict(stay), atol=1e-6)


@pytest.mark.parametrize("keep_rows", [True, False])
@pytest.mark.parametrize("loss", ["squared_error", "poisson", "three classes"])
def test_a_saved_model_goes_on_exactly(loss, keep_rows, tmp_path):
    X, y, _ = panel(loss)
    model = streamed(model_for(loss, keep_rows=keep_rows).fit(X[PAST], y[PAST]), X, y, slice(432, 474), 7)
    twins = ellafast.load(model.save(tmp_path / "m.ella") and tmp_path / "m.ella"), pickle.loads(pickle.dumps(model))
    wanted = output(streamed(model, X, y, slice(474, 558), 7), X)
    for twin in twins:
        assert_array_equal(output(streamed(twin, X, y, slice(474, 558), 7), X), wanted)


def test_a_refused_step_leaves_the_shared_paths_as_they_were():
    X, y, _ = panel()
    model = model_for().fit(X[PAST], y[PAST])
    before, late = model._export()[1], pd.concat([X[LATER], X[:1].assign(time=pd.Timestamp("2100"))])
    before = {name: array.copy() for name, array in before.items()}
    with pytest.raises(UserWarning), warnings.catch_warnings(action="error"):
        model.partial_fit(late, np.append(y[LATER], 10))
    for name, array in model._export()[1].items():
        assert_array_equal(array, before[name], name)


@pytest.mark.parametrize("loss", ["squared_error", "poisson"])
def test_a_sample_of_tasks_and_threads_change_little_and_nothing(loss, monkeypatch):
    X, y, _ = panel(loss, 700, 40)
    X, past = X.drop(columns="region"), slice(0, 700 * 38)
    whole = model_for(loss, group_columns=None).fit(X[past], y[past])
    monkeypatch.setattr(passes, "SAMPLE", 200)
    one, two = (model_for(loss, group_columns=None, n_jobs=jobs).fit(X[past], y[past]) for jobs in (1, 2))
    assert_array_equal(one.predict(X[-9000:]), two.predict(X[-9000:]))
    assert error(one, X[past.stop :], y[past.stop :]) < 1.05 * error(whole, X[past.stop :], y[past.stop :])


@pytest.mark.parametrize("loss", ["squared_error", "poisson"])
def test_trees_learn_a_bend_in_a_feature_that_all_tasks_share(loss):
    X, y, score = panel(loss, 20, 150)
    heat = np.random.default_rng(1).normal(size=150).repeat(20)
    X, score, rng = X.assign(heat=heat), score + 0.8 * np.abs(heat), np.random.default_rng(2)
    y = rng.normal(score, 0.15) if loss == "squared_error" else rng.poisson(X["size"] * np.exp(score))
    linear, bent = (
        one_step_errors(model_for(loss, nonlinear=trees).fit(X[:2400], y[:2400]), X, y, 2400, 20)
        for trees in (False, True)
    )
    assert bent < 0.5 * linear


def test_no_trees_grow_where_the_latest_times_do_not_bear_them_out():
    X, y, _ = panel(tasks=20, steps=60)
    assert_allclose(model_for(nonlinear=True).fit(X, y).predict(X), model_for().fit(X, y).predict(X))


def test_a_timetable_gets_narrow_intervals():
    days = pd.date_range("2024-01-01", periods=70)
    X = pd.DataFrame({"task": np.arange(8).repeat(70), "time": np.tile(days, 8)})
    y = np.where(X.time.dt.day_of_week < 5, 100, 60) + 10 * X.task + np.random.default_rng(0).integers(0, 2, 560)
    found = ELLARegressor("task", loss="poisson", time_column="time").fit(X, y).forecast(7)
    assert (found["upper"] - found["lower"]).max() <= 4


@pytest.mark.parametrize("rate", [0.05, 0.5])
def test_forecasts_of_sparse_counts_add_up(rate):
    rng = np.random.default_rng(0)
    means = rate * np.exp(rng.normal(0, 0.7, (400, 1)) + np.cumsum(rng.normal(0, 0.1, (400, 60)), axis=1))
    X = pd.DataFrame({"task": np.arange(400).repeat(60), "time": np.tile(np.arange(60), 400)})
    y = rng.poisson(rng.gamma(means, 1.0)).ravel()
    found = backtest(ELLARegressor("task", loss="poisson", time_column="time"), X, y, horizon=4)
    assert found["prediction"].sum() == pytest.approx(means[:, -12:].sum(), rel=0.12)


def test_reports_leave_the_clock_out_and_allow_for_what_tasks_share():
    X, y, _ = panel(tasks=30)
    shocks = np.random.default_rng(1).normal(size=(2, 48)).repeat(30, axis=1)
    X, y = X.assign(heat=shocks[0]), y + 0.3 * shocks[1]
    model = model_for().fit(X, y)
    table = pd.DataFrame(model.population_table()).set_index("term")
    assert list(table.index) == ["intercept", "price", "heat", "group[region]", "noise"]
    assert table.lower["price"] < -0.4 < table.upper["price"]
    assert table.se["heat"] == pytest.approx(0.3 / 48**0.5, rel=0.5)
    assert (model.coef_.shape, model.basis_.shape[0], len(model.feature_importances_)) == ((30, 2), 3, 5)
    assert list(model.group_table("region")["rows"]) == [480] * 3
    assert np.diff(model.effect("price", "s1")["prediction"]).max() < 0
    assert len(ellafast.rank_tasks(model, {"new": (X[X.task == "s1"].drop(columns="task"), y[X.task == "s1"])})) == 1
    assert plot.task(model, "s1", X, y).get_xlabel() == "time"
    assert "price" in model._repr_html_()


@pytest.mark.parametrize("loss", ["squared_error", "poisson", "gamma"])
@pytest.mark.parametrize("spread", [0, 1])
def test_predictions_of_a_skewed_y_add_up(loss, spread):
    rng, X = np.random.default_rng(0), pd.DataFrame({"task": np.arange(4000) % 100, "time": np.arange(4000) // 100})
    y = rng.lognormal(3, spread, 100)[X.task] * rng.exponential(size=4000)
    y *= loss == "gamma" or rng.random(4000) < 0.2
    model = ELLARegressor("task", loss=loss, time_column="time").fit(X, y)
    assert model.predict(X).mean() == pytest.approx(y.mean(), rel=0.04)
    assert (ahead := model.forecast(1)["prediction"]).mean() == pytest.approx(y.mean(), rel=0.1)
    assert pickle.loads(pickle.dumps(model)).predict_one({"task": 0, "time": 40}) == pytest.approx(ahead[0])


@pytest.mark.parametrize("spelling", ["%Y%m", "%Y%m%d"])
def test_dates_spelled_as_numbers_warn(spelling):
    X, y, _ = panel()
    with pytest.warns(UserWarning, match="column 'time' seems to spell dates"):
        model_for().fit(X.assign(time=X.time.dt.strftime(spelling).astype(int)), y)
    with warnings.catch_warnings(action="error"):
        model_for().fit(X.assign(time=200_001 + 5 * (X.index // 12)), y)


@pytest.mark.parametrize("keep_rows", [True, False])
def test_a_model_that_has_forgotten_every_task_starts_afresh(keep_rows):
    X, y, _ = panel()
    model = model_for(keep_rows=keep_rows).fit(X, y)
    for task in model.tasks_:
        model.forget(task)
    with pytest.raises(ValueError, match="forgotten all its tasks"):
        model.forecast(1, X)
    again, fresh = model.partial_fit(X[PAST], y[PAST] + 5), model_for().fit(X[PAST], y[PAST] + 5)
    assert_allclose(again.forecast(2, X)["prediction"], fresh.forecast(2, X)["prediction"], atol=1e-6)


@pytest.mark.parametrize(("loss", "value"), [("squared_error", 7), ("squared_error", 0), ("poisson", 0), ("gamma", 2)])
@pytest.mark.parametrize("rows", [12, 432])
def test_a_constant_y_is_forecast_even_from_a_single_time(loss, value, rows):
    X = panel()[0][["task", "time"]][:rows]
    found = ELLARegressor("task", loss=loss, time_column="time").fit(X, np.full(rows, value)).forecast(2)
    assert_allclose(found["prediction"], value, atol=0.1)
    assert ((found["lower"] <= value) & (value <= found["upper"])).all()


def test_a_task_whose_only_row_strayed_is_forecast_as_a_new_one():
    X, y, _ = panel()
    X = X[["task", "time"]]
    model = ELLARegressor("task", time_column="time", unknown_task="population").fit(X, y)
    wanted = model.predict(pd.DataFrame({"task": ["odd"], "time": [pd.Timestamp("2019")]}))
    with pytest.warns(UserWarning, match="far from all others"):
        model.learn_one({"task": "odd", "time": pd.Timestamp("2105")}, 12.0)
    assert_allclose(model.forecast(1)["prediction"][-1], wanted, atol=0.01)
    assert_allclose(model.refine().forecast(1)["prediction"][-1], wanted, atol=0.01)


def test_plain_arrays_forecast_as_a_frame_does():
    X, y, _ = panel(dates=False)
    A = X.assign(task=X.index % 12).to_numpy(float)
    plain = ELLARegressor(0, time_column=1, group_columns=[2], season_length=12).fit(A[PAST], y[PAST])
    wanted = model_for(season_length=12).fit(X[PAST], y[PAST]).forecast(3, X)
    assert_allclose(plain.forecast(3, A)["prediction"], wanted["prediction"])
    with pytest.raises(ValueError, match="needs a task_column"):
        ELLARegressor(time_column=0).fit(A[PAST, 1:], y[PAST], A[PAST, 0]).forecast(3, A[:, 1:])


def test_a_young_task_takes_its_season_from_its_level():
    rng, t = np.random.default_rng(0), np.arange(72)
    X = pd.DataFrame({"task": np.arange(100).repeat(72), "time": np.tile(t, 100)}).assign(kind=lambda X: X.task % 10)
    y = rng.normal(0, 2, 10)[X.kind] * (X.time % 12 == 11) + rng.normal(0, 0.03, (100, 72)).cumsum(axis=1).ravel()
    y += rng.normal(0, 0.1, 7200)
    is_known, is_asked = (X.time < 66) & ((X.task >= 20) | (X.time >= 60)), (X.time == 71) & (X.task < 20)
    model = ELLARegressor("task", time_column="time", season_length=12, group_columns=["kind"])
    assert error(model.fit(X[is_known], y[is_known]), X[is_asked], y[is_asked]) < 0.05
