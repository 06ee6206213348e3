"""Inputs that users have brought: zones, gaps in a stream, ids of another type, and weights that are trials."""

import datetime
import zoneinfo

import numpy as np
import pytest

from ellafast._input.checks import NO_NUMBERS
from ellafast._input.one_row import row_cells
from ellafast._input.schema import Roles, Schema
from ellafast._input.times import wall_clock, zone_named

pd = pytest.importorskip("pandas")


def schema_of(X, learns_missing=False, whole=True):
    first = Schema.first(X, Roles(learns_missing=learns_missing), categories=True, whole=whole)
    return first.grown_by(X, None, NO_NUMBERS, "the model")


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
    other = frame.assign(when=naive.tz_localize("dateutil/Asia/Tokyo"))
    for X in (frame, backed, other, frame.astype(object), pl.from_pandas(frame), pa.table(frame), row_cells(row)):
        schema = schema_of(X, learns_missing)
        assert schema.zones == Schema.restored(schema.describe()).zones == {1: "Asia/Tokyo"}
    fixed = frame.assign(when=naive.tz_localize(datetime.timezone(datetime.timedelta(hours=5.5))))
    assert schema.grown_by(fixed, None, NO_NUMBERS, "the model").zones == {1: "Asia/Tokyo"}
    assert schema_of(fixed).zones == schema_of(pa.table(fixed)).zones == {1: "+05:30"}
    assert Schema.merged([schema_of(frame, learns_missing, whole=False)] * 2).zones == {1: "Asia/Tokyo"}
    blank = schema_of(frame.assign(when=None), learns_missing=True)
    assert not blank.zones and blank.grown_by(frame, None, NO_NUMBERS, "the model").zones == {1: "Asia/Tokyo"}
