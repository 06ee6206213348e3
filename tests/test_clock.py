"""Time as people keep it."""

import datetime
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from ellafast import ELLARegressor
from ellafast._input.clock import Clock
from tests.naive_time import model_for, panel


def fitted_on(times, tasks=3, **settings):
    X = pd.DataFrame({"task": np.arange(tasks).repeat(len(times)), "time": np.tile(np.arange(len(times)), tasks)})
    X["time"] = pd.Series(times).iloc[X.time].array
    return ELLARegressor("task", time_column="time", **settings).fit(X, np.random.default_rng(0).normal(size=len(X)))


@given(st.integers(-700_000, 2_900_000))
def test_a_date_s_month_is_numpy_s(day):
    (step,) = Clock(None, by_month=True).steps(np.array([[day + 0.5]]), 0)
    assert step == np.datetime64(day, "D").astype("M8[M]").astype(int)


@pytest.mark.parametrize(
    ("frequency", "step", "seasons"),
    [
        ("15min", np.timedelta64(15, "m"), (96, 672)),
        ("h", np.timedelta64(1, "h"), (24, 168)),
        ("D", np.timedelta64(1, "D"), (7, 365.25)),
        ("B", np.timedelta64(1, "D"), (7, 365.25)),
        ("W-FRI", np.timedelta64(7, "D"), (365.25 / 7,)),
        ("28D", np.timedelta64(28, "D"), (365.25 / 28,)),
        *((months, np.timedelta64(1, "M"), (12,)) for months in ("MS", "ME", "BME", "BMS")),
        ("QE", np.timedelta64(3, "M"), (4,)),
        ("YS-APR", np.timedelta64(12, "M"), ()),
        ("YE", np.timedelta64(12, "M"), ()),
    ],
)
def test_the_step_the_seasons_and_the_next_times_follow_the_dates(frequency, step, seasons):
    times = pd.date_range("1990-01-01", periods=52, freq=frequency)
    model = fitted_on(times[:40].delete([7, 20, 21]))
    assert model.time_step_ == step
    assert model.season_lengths_ == pytest.approx(seasons)
    assert_array_equal(model.forecast(12)["time"][:12], times[40:].to_numpy())


@pytest.mark.parametrize(
    ("times", "step"),
    [(np.arange(1990, 2025), 1), (1_700_000_000 + 3600 * np.arange(35), 3600), (0.1 * np.arange(35), 0.1)],
)
def test_numbers_have_a_step_and_no_season(times, step):
    model = fitted_on(times[:30])
    assert (model.time_step_, model.season_lengths_) == (step, ())
    ahead = model.forecast(5)["time"][:5]
    assert ahead.dtype == times.dtype
    assert_allclose(ahead, times[30:], rtol=1e-12)


def test_times_that_jitter_keep_their_step():
    hours = pd.date_range("2024-01-01", periods=200, freq="h")
    model = fitted_on(hours + pd.to_timedelta(np.random.default_rng(0).uniform(-90, 90, 200), "s"))
    assert model.time_step_ == np.timedelta64(1, "h")
    assert model.forecast(1)["time"][0] == hours[-1] + pd.Timedelta(hours=1)


def test_zoned_hours_follow_the_wall_clock():
    hours = pd.date_range("2024-03-10", "2024-04-10", freq="h", tz="Europe/Berlin")
    X, y = pd.DataFrame({"time": hours}), 5.0 * (hours.hour == 9) + np.random.default_rng(0).normal(0, 0.1, len(hours))
    model = ELLARegressor(time_column="time").fit(X, y)
    found = pd.DataFrame(model.forecast(24))
    assert str(found.time.dt.tz) == "Europe/Berlin"
    assert found.time[found.prediction.idxmax()].hour == 9
    assert found.prediction.max() == pytest.approx(5, abs=0.2)
    assert_allclose(model.predict(pd.DataFrame({"time": found.time.dt.tz_convert("UTC")})), found.prediction)


def test_a_forecast_skips_the_hour_that_the_clocks_do():
    hours = pd.date_range("2024-03-28", "2024-03-31 06:00", freq="h", tz="Europe/Berlin")
    assert list(fitted_on(hours[:-8], 1).forecast(8)["time"]) == list(hours[-8:])


SPELLINGS = {
    "seconds": lambda X: X.assign(time=X.time.astype("M8[s]")),
    "nanoseconds": lambda X: X.assign(time=X.time.astype("M8[ns]")),
    "periods": lambda X: X.assign(time=X.time.dt.to_period("M")),
    "month ends": lambda X: X.assign(time=X.time + pd.offsets.MonthEnd()),
    "dates": lambda X: X.assign(time=X.time.dt.date),
    "a zone": lambda X: X.assign(time=X.time.dt.tz_localize("Australia/Sydney")),
    "columns reversed": lambda X: X[X.columns[::-1]],
    "polars": lambda X: pl.DataFrame(X.to_dict("list")).with_columns(pl.col("time").cast(pl.Date)),
    "arrow": pa.Table.from_pandas,
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_another_spelling_of_the_table_gives_the_same_model(spelling):
    (X, y, _), spell = panel(steps=30), SPELLINGS[spelling]
    clean, model = model_for().fit(X[:300], y[:300]), model_for().fit(spell(X[:300]), y[:300])
    assert_allclose(model.predict(spell(X)), clean.predict(X), atol=1e-7)


def test_rows_may_come_in_any_order():
    X, y, _ = panel(steps=30)
    order = np.random.default_rng(0).permutation(len(X))
    assert_allclose(model_for().fit(X.iloc[order], y[order]).predict(X), model_for().fit(X, y).predict(X), atol=1e-6)


FAULTS = {
    "row 3: the time is missing": lambda time: time.mask(time.index == 3),
    "row 0: the column holds numbers": lambda time: time.dt.year,
    "row 0: the column holds dates with a time zone": lambda time: time.dt.tz_localize("UTC"),
    "row 0 holds '2015-01-01' as text": lambda time: time.dt.strftime("%Y-%m-%d"),
    "row 0: the column holds durations": lambda time: time - time[0],
    "row 5 holds 2016 among dates": lambda time: time.astype(object).mask(time.index == 5, 2016),
    "row 2 is not one of the dates with no time zone": lambda time: time.astype(object).mask(
        time.index == 2, datetime.datetime(2015, 1, 1, tzinfo=datetime.UTC)
    ),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_bad_time_is_refused_by_column_and_row_and_changes_nothing(fault):
    X, y, _ = panel(steps=20)
    model, bad = model_for(missing="learn").fit(X, y), X.assign(time=FAULTS[fault](X.time))
    before = model.predict(X)
    for call in (model.predict, lambda rows: model.partial_fit(rows, y)):
        with pytest.raises(ValueError, match=f"column 'time', {fault}"):
            call(bad)
    with pytest.raises(ValueError, match="column 'time', row 0"):
        model.learn_one(bad.iloc[int(fault[4])].to_dict(), 1.0)
    assert_array_equal(model.predict(X), before)


@pytest.mark.parametrize("lengths", [1, 0, -7, "12", [12, np.nan], True, range(2, 9)])
def test_a_bad_season_length_is_refused(lengths):
    with pytest.raises(ValueError, match="season_length must be"):
        fitted_on(np.arange(9), season_length=lengths)


def test_seasons_need_a_clock_and_cannot_change():
    X, y, _ = panel(steps=6, dates=False)
    with pytest.raises(ValueError, match="needs a time_column"):
        model_for(time_column=None, season_length=12).fit(X, y)
    with pytest.raises(ValueError, match=r"season_length.*cannot change"):
        model_for().fit(X, y).set_params(season_length=12).partial_fit(X, y)


@pytest.mark.parametrize("keep_rows", [True, False])
@pytest.mark.parametrize(("year", "in_stream"), [(2081, False), (2081, True), (9018, True), (1018, False)])
def test_one_mistyped_year_moves_nothing(year, in_stream, keep_rows):
    X, y, _ = panel(steps=60)
    X, wrong = X.assign(time=X.time.astype("M8[s]")), 500 if in_stream else 200
    typed, kept = X.copy(), np.arange(len(X)) != wrong
    typed.loc[wrong, "time"] = np.datetime64(f"{year}-06-01")

    def learned(X, y):
        model = model_for(keep_rows=keep_rows).fit(X.loc[:479], y.loc[:479])
        return model.partial_fit(X.loc[480:539], y.loc[480:539]).partial_fit(X.loc[540:599], y.loc[540:599])

    with pytest.warns(UserWarning, match=f"column 'time': the time {year}-06-01.* is far from all others"):
        model = learned(typed, pd.Series(y))
    ours, clean = (each.forecast(10, X[600:]) for each in (model, learned(X[kept], pd.Series(y)[kept])))
    assert_array_equal(ours["time"], clean["time"])
    assert_allclose(ours["prediction"], clean["prediction"], atol=0.01)


def test_a_stream_resumes_after_a_long_gap():
    X, y, _ = panel(steps=60)
    X.loc[600:, "time"] += pd.DateOffset(years=10)
    model = model_for().fit(X[:600], y[:600])
    with warnings.catch_warnings(record=True, action="always") as caught:
        for row, value in zip(X[600:708].to_dict("records"), y[600:]):
            model.learn_one(row, value)
    assert len(caught) == 1
    found = model.forecast(1, X[708:])
    assert np.sqrt(np.mean((found["prediction"] - y[708:]) ** 2)) < 0.35
