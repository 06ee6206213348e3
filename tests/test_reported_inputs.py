"""Inputs that users have brought: zones, gaps in a stream, ids of another type, and weights that are trials."""

import datetime
import pickle
import zoneinfo

import numpy as np
import pytest

from ellafast import ELLAClassifier, ELLARegressor
from ellafast._input.checks import NO_NUMBERS
from ellafast._input.description import describe_schema, restored_schema
from ellafast._input.one_row import row_cells
from ellafast._input.survey import first_findings, first_schema, grown_schema, merged_schema, numeric_schema
from ellafast._input.times import wall_clock, zone_named
from ellafast._mixed.calibration.widen import refilled

pd = pytest.importorskip("pandas")
pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def schema_of(X, learns_missing=False):
    return first_schema(X, {"missing": "learn" if learns_missing else "error"})


@pytest.mark.parametrize("zone", ["Europe/London", "Australia/Lord_Howe", "UTC", "-03:30"])
def test_wall_clock_agrees_with_pandas_across_changes_of_offset(zone):
    times = pd.date_range("2023-01-01", "2024-01-01", freq="30min", tz="UTC")
    local = times.tz_convert(zone_named(zone)).tz_localize(None)
    utc, expected = (np.asarray((t - pd.Timestamp(0)) / pd.Timedelta(days=1)) for t in (times.tz_localize(None), local))
    found = wall_clock(np.append(utc, np.nan), zone)
    np.testing.assert_allclose(found, np.append(expected, np.nan), rtol=0, atol=1e-9)
    np.testing.assert_array_equal(np.floor(found[:-1]), np.floor(expected))
    assert [wall_clock(day, zone) for day in utc.tolist()] == found[:-1].tolist()
    assert (
        np.isnan(wall_clock(np.full(3, np.nan), zone)).all() and np.isnan(wall_clock(np.full(99, np.nan), zone)).all()
    )


@pytest.mark.parametrize("learns_missing", [False, True])
def test_a_date_column_keeps_the_zone_it_first_came_in(learns_missing):
    pl, pa = pytest.importorskip("polars"), pytest.importorskip("pyarrow")
    naive = pd.date_range("2024-03-01", periods=4)
    frame = pd.DataFrame({"naive": naive, "when": naive.tz_localize("Asia/Tokyo")})
    row = {
        "naive": datetime.date(2024, 3, 1),
        "when": datetime.datetime(2024, 3, 1, tzinfo=zoneinfo.ZoneInfo("Asia/Tokyo")),
    }
    backed = pa.table(frame).to_pandas(types_mapper=pd.ArrowDtype)
    zone = "Asia/Tokyo" if pd.__version__.startswith("2.") else "dateutil/Asia/Tokyo"  # pandas 2 fails on new dateutil
    other = frame.assign(when=naive.tz_localize(zone))
    for X in (frame, backed, other, frame.astype(object), pl.from_pandas(frame), pa.table(frame), row_cells(row)):
        schema = schema_of(X, learns_missing)
        assert schema.zones == restored_schema(describe_schema(schema)).zones == {1: "Asia/Tokyo"}
    fixed = frame.assign(when=naive.tz_localize(datetime.timezone(datetime.timedelta(hours=5.5))))
    assert grown_schema(schema, fixed, None, NO_NUMBERS, "the model").zones == {1: "Asia/Tokyo"}
    assert schema_of(fixed).zones == schema_of(pa.table(fixed)).zones == {1: "+05:30"}
    whole = numeric_schema(frame, {"missing": "learn" if learns_missing else "error"})
    assert merged_schema(whole, [first_findings(whole, frame, NO_NUMBERS, is_partition=True)] * 2).zones == {
        1: "Asia/Tokyo"
    }
    blank = schema_of(frame.assign(when=None), learns_missing=True)
    assert not blank.zones and grown_schema(blank, frame, None, NO_NUMBERS, "the model").zones == {1: "Asia/Tokyo"}


# Gaps in a stream


def pressures(rows=600, seed=0):
    """A column far from zero, with a gap in every tenth row, and each row's score."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"s": np.arange(rows) % 7, "x": rng.normal(size=rows), "p": rng.uniform(1000, 1010, rows)})
    score = rng.normal(size=7)[X.s] / 2 + X.x / 2 + (X.p - 1005) * rng.uniform(0, 0.4, 7)[X.s]
    return X.assign(p=X.p.where(np.arange(rows) % 10 > 0)), score.to_numpy(), rng


def new_and_y(loss, score, rng, **settings):
    if loss == "classes":
        return ELLAClassifier("s", missing="learn", **settings), score + rng.logistic(size=len(score)) > 0
    y = rng.poisson(np.exp(score)) if loss == "poisson" else score + rng.normal(0, 0.3, len(score))
    return ELLARegressor("s", loss=loss, missing="learn", **settings), y


def expected(model, X):
    return model.predict_proba(X)[:, 1] if hasattr(model, "classes_") else model.predict(X)


@pytest.mark.parametrize("dated", [False, True])
@pytest.mark.parametrize(
    ("loss", "keep_rows"), [("squared_error", True), ("poisson", True), ("poisson", False), ("classes", True)]
)
def test_a_stream_that_starts_with_gaps_and_an_odd_value_ends_like_one_fit(loss, keep_rows, dated):
    X, score, rng = pressures()
    X.loc[:19, "p"], X.loc[20, "p"] = np.nan, 1010.0
    X = X.assign(p=pd.to_datetime(X.p, unit="D")) if dated else X
    model, y = new_and_y(loss, score, rng, keep_rows=keep_rows)
    for rows in np.split(np.arange(len(X)), [20, 21, *range(30, len(X), 30)]):
        model.partial_fit(X.iloc[rows], y[rows])
    assert model._state.schema.fills[2] == pytest.approx(1005, abs=1)
    gaps = X[X.p.isna()]
    streamed, whole = expected(model.refine(), gaps), expected(model.fit(X, y), gaps)
    assert np.std(streamed - whole) < 0.15 * np.std(whole)


def test_the_first_value_fills_the_gap_before_it():
    model = ELLARegressor(missing="learn", auto_refine=False).learn_one({"p": None}, 1.0).learn_one({"p": 1003.0}, 2.0)
    assert model._state.schema.fills == {0: 1003.0}


@pytest.mark.parametrize(("loss", "keep_rows"), [("squared_error", True), ("poisson", True), ("poisson", False)])
def test_a_moved_fill_leaves_the_data_as_if_it_had_been_there_from_the_start(loss, keep_rows):
    X, score, rng = pressures()
    model, y = new_and_y(loss, score, rng, keep_rows=keep_rows, auto_refine=False)
    first = (X.p > 1008) | X.p.isna()
    model.fit(X[first], y[first]).partial_fit(X[~first], y[~first])
    records = model._state.store.table("records").copy()
    moved = refilled(model._state)
    assert moved.schema.fills[2] == pytest.approx(X.p.mean(), abs=1e-9)
    np.testing.assert_array_equal(model._state.store.table("records"), records)
    whole = new_and_y(loss, score, rng)[0].fit(pd.concat([X[first], X[~first]]), np.r_[y[first], y[~first]])
    for name in ("records", "ranges"):
        np.testing.assert_allclose(moved.store.table(name), whole._state.store.table(name), atol=1e-8)
    np.testing.assert_allclose(model.refine().predict(X), whole.predict(X), rtol=0.01 if keep_rows else 0.1, atol=0.01)


@pytest.mark.parametrize("loss", ["squared_error", "classes"])
def test_an_absent_key_is_a_gap(loss):
    X, score, rng = pressures(100)
    X = X.assign(c=rng.choice(["a", "b", None], 100), g=rng.integers(5, size=100))
    model, y = new_and_y(loss, score, rng, group_columns=["g"])
    twin = pickle.loads(pickle.dumps(model.fit(X, y)))
    full = {"s": 1, "x": 0.5, "p": 1002.0, "c": "a", "g": 2}
    for absent in (["p"], ["c"], ["g"], ["x"], ["x", "p", "c", "g"]):
        short, gapped = {key: full[key] for key in full if key not in absent}, full | dict.fromkeys(absent)
        one, other = (getattr(each, "predict_proba_one", each.predict_one) for each in (model, twin))
        assert one(short) == other(gapped) == one({key: short[key] for key in short if key != "s"}, task=1)
        model.learn_one(short, y[0]), twin.learn_one(gapped, y[0])
        np.testing.assert_array_equal(expected(model, X), expected(twin, X))
    assert model._find_events().expected({"s": 1, "g": 2}, None) is not None  # the short way
    for row in ({"s": 1, "P": 1.0}, {"s": 1, "x": 0.5, "P": 1002.0, "c": "a", "g": 2}, full | {"P": 1.0}):
        for call in (model.predict_one, lambda row: model.learn_one(row, y[0])):
            with pytest.raises(ValueError, match=r"extra keys \['P'\].*first call"):
                call(row)
    with pytest.raises(ValueError, match=r"missing \['s'\]"):
        model.predict_one({"x": 1.0})


def test_an_exposure_may_not_be_absent_nor_any_key_unless_gaps_are_learned():
    X = pd.DataFrame({"e": [1.0, 2.0, 3.0], "x": [0.0, 1.0, 3.0]})
    with pytest.raises(ValueError, match=r"missing \['e'\]"):
        ELLARegressor(loss="poisson", exposure_column="e", missing="learn").fit(X, [1, 2, 2]).predict_one({"x": 1.0})
    with pytest.raises(ValueError, match=r"missing \['e'\]"):
        ELLARegressor().fit(X, [1, 2, 2]).predict_one({"x": 1.0})


# Ids, weights and settings


@pytest.mark.parametrize(("known", "near", "new"), [(7, "7", 99), ("7", 7, "99"), ("North", "north ", "South")])
def test_a_level_that_comes_back_in_another_spelling(known, near, new):
    X, score, _ = pressures(70)
    X = X.assign(g=[known, known * 2] * 35)
    model = ELLARegressor("s", group_columns=["g"], missing="learn").fit(X, score)
    row = {"s": 1, "x": 0.5, "p": 1002.0}
    for call in (lambda g: model.predict(X.assign(g=g)), lambda g: model.predict_one(row | {"g": g})):
        call(known), call(new), call(None)
        with pytest.warns(UserWarning, match=f"column 'g': unknown level {near!r}.*did you mean {known!r}"):
            call(near)


def fit_on_dask(model, X, **columns):
    frames = pytest.importorskip("dask.dataframe")
    import dask

    import ellafast.dask

    with dask.config.set(scheduler="synchronous"):
        weights = {"sample_weight": "w"} if "w" in columns else {}
        return ellafast.dask.fit(model, frames.from_pandas(X.assign(**columns), 2), y="y", task="s", **weights)


@pytest.mark.parametrize("on_dask", [False, True])
def test_trials_as_weights_are_quiet_and_other_weights_are_not(on_dask):
    X, score, rng = pressures(140)
    trials = rng.integers(5, 40, len(X))
    shares = rng.binomial(trials, 1 / (1 + np.exp(-score))) / trials

    def fit(loss, y, w):
        model, own = ELLARegressor("s", loss=loss, keep_rows=False), X[["s", "x"]]
        return fit_on_dask(model, own, y=y, w=w) if on_dask else model.fit(own, y, sample_weight=w)

    fit("binomial", shares.astype(np.float32), trials)
    for y, w in ((shares, rng.permutation(trials)), (shares.round(), trials), (shares, trials + 0.3)):
        with pytest.warns(UserWarning, match="divide them by their mean"):
            fit("binomial", y, w)
    with pytest.warns(UserWarning, match="the weights as exposure_column"):
        fit("poisson", shares, trials)


@pytest.mark.parametrize("groups", [None, ["g"]])
def test_keep_rows_cannot_be_turned_on_later(groups):
    X, y, _ = pressures(70)
    X = X[["s", "x"]].assign(g=np.arange(70) % 3)
    model = ELLARegressor("s", group_columns=groups, keep_rows=False).fit(X, y).set_params(keep_rows=True)
    for each in (model, pickle.loads(pickle.dumps(model))):
        for call in (lambda m: m.partial_fit(X, y), lambda m: m.learn_one({"s": 1, "x": 0.5, "g": 1}, 1.0)):
            with pytest.raises(ValueError, match=r"keep_rows.*cannot change"):
                call(each)


def test_a_model_whose_rows_stayed_on_dask_trains_on():
    X, y, _ = pressures(70)
    X = X[["s", "x"]].assign(g=np.arange(70) % 3)
    model, older = fit_on_dask(ELLARegressor("s", group_columns=["g"]), X, y=y), ELLARegressor()
    state = model.__getstate__()
    del state["model"]["learned"]["details"]["rows_stayed"], state["attributes"]["_rows_stayed"]
    older.__setstate__(state)
    for each in (pickle.loads(pickle.dumps(model)), older, model):
        each.partial_fit(X, y)
    with pytest.raises(ValueError, match="cannot change"):
        model.set_params(keep_rows=False).fit(X, y).set_params(keep_rows=True).partial_fit(X, y)
