"""Distinct ids stay distinct and equal ids stay equal, in every container and in a file."""

import datetime as dt
import decimal
import json
import os
import subprocess
import sys
import uuid
import zoneinfo

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from ellafast._input.hashes import stable_hashes
from ellafast._input.ids import group_rows, key_of
from ellafast._input.labels import encode_labels, find_classes, label_positions
from ellafast._store.index import TaskIndex
from ellafast._store.values import decode, encode

BERLIN = zoneinfo.ZoneInfo("Europe/Berlin")
AUTUMN = [dt.datetime(2025, 10, 26, 2, 30, tzinfo=BERLIN, fold=fold) for fold in (0, 1)]
TICKS = 17 * 10**17 + np.arange(3, dtype=np.int64)
DAYS = [dt.date(2020, 1, 1), dt.date(2020, 1, 2)]


def containers(array):
    """An Arrow array in every library, and with its values in a dictionary."""
    series, coded = array.to_pandas(), array.dictionary_encode()
    arrows = [array, pa.chunked_array([array[:1], array[1:]]), coded, pa.table({"id": array})]
    inside = [pd.Series(pd.arrays.ArrowExtensionArray(each)) for each in (array, coded)]
    categorical = pd.Series(pd.Categorical.from_codes(range(len(series)), series))  # pandas 2's astype cuts at "\0"
    others = [categorical, series.to_frame(), pd.Index(series), series.to_numpy(), series.tolist()]
    return [series, *others, *inside, pl.from_arrow(array), *arrows, list(array)]


def in_units(array, make):
    return [held for unit in ("s", "us", "ns") for held in containers(array.cast(make(unit)))]


SPELLINGS = {
    "integers": [
        *containers(pa.array([7, -1])),
        [7.0, np.int8(-1)],
        np.float32([7, -1]),
        [decimal.Decimal("7.0"), -1],
        pl.Series([7, -1], dtype=getattr(pl, "Int128", pl.Int64)),
    ],
    "large": [*containers(pa.array([2**63, 2**63 + 1], pa.uint64()))],
    "text": [*containers(pa.array(["a", "a\0"])), pl.Series(["a", "a\0"], dtype=pl.Categorical)],
    "dates": [*containers(pa.array(DAYS)), *in_units(pa.array(DAYS), pa.timestamp), np.array(DAYS, "M8[D]")],
    "autumn": [
        AUTUMN,
        np.array(AUTUMN),
        *in_units(pa.array(AUTUMN), lambda unit: pa.timestamp(unit, "Europe/Berlin")),
        *containers(pa.array(AUTUMN).cast(pa.timestamp("ms", "Asia/Tokyo"))),
    ],
    "autumn in tuples": [[(1, t) for t in AUTUMN], [(1.0, pd.Timestamp(t).tz_convert("UTC")) for t in AUTUMN]],
    "nanoseconds": containers(pa.array(TICKS, pa.timestamp("ns"))),
    "nanoseconds in a zone": containers(pa.array(TICKS, pa.timestamp("ns", "Europe/Berlin"))),
    "durations": [*in_units(pa.array([0, 5], pa.duration("s")), pa.duration), np.array([0, 5], "m8[s]")],
    "short durations": containers(pa.array([1000, 1001, 1], pa.duration("ns"))),
    "of different kinds": [[5, np.timedelta64(5, "ns"), "5", np.datetime64(5, "ns"), np.datetime64(10**7, "D"), 10**7]],
    "bins": [pd.cut([1, 9], [-np.inf, 5, np.inf]), [pd.Interval(-np.inf, 5), pd.Interval(5, np.inf)]],
    "months": [pd.Series(pd.period_range("2020", periods=2, freq="M"))],
    "uuids": [[uuid.UUID(int=1), uuid.UUID(int=2)]],
}


def saved(value):
    return decode(json.loads(json.dumps(encode(value), allow_nan=False)))


@pytest.mark.parametrize("spellings", SPELLINGS.values(), ids=SPELLINGS)
def test_every_spelling_finds_the_same_tasks(spellings):
    rows, hashes = len(spellings[0]), stable_hashes(spellings[0])
    assert hashes.dtype == np.int64 and len(set(hashes)) >= min(rows, 3)
    for taught in spellings:
        ids = group_rows(taught, rows).ids
        assert len(ids) == rows and stable_hashes(taught).tolist() == hashes.tolist()
        index = TaskIndex.of_saved(saved(ids))
        assert list(map(type, index.ids)) == list(map(type, ids))
        assert [index.slot_of(task) for task in ids] == list(range(rows))
        for asked in (taught, spellings[0], spellings[-1]):
            slots, unknown = index.find(asked, rows)
            assert slots.tolist() == list(range(rows)) and not unknown


def test_a_time_with_a_zone_is_not_one_without():
    assert key_of(dt.datetime(2020, 1, 1)) != key_of(dt.datetime(2020, 1, 1, tzinfo=dt.UTC))


@pytest.mark.parametrize("values", [[2**60, 2**60 + 1, None], [1, 2, None], ["a", "b", None], [*DAYS, None]])
def test_a_null_id_is_named(values):
    array = pa.array(values)
    for held in (array, array.dictionary_encode(), pl.Series(values), pd.Series(pd.arrays.ArrowExtensionArray(array))):
        with pytest.raises(ValueError, match="task, row 2: the value is missing"):
            group_rows(held, 3)


def test_hashes_are_the_same_in_another_process():
    ids = ["north", (1, "a"), b"x", 7]
    code = f"from ellafast._input.hashes import stable_hashes; print(stable_hashes({ids}).tolist())"
    there = subprocess.check_output([sys.executable, "-c", code], env=os.environ | {"PYTHONHASHSEED": "1"}, text=True)
    assert json.loads(there) == stable_hashes(ids).tolist()


def test_hashes_spread_ids_with_a_common_factor():
    assert np.bincount(stable_hashes(np.arange(8000) * 64) % 8).min() > 900


def test_an_old_file_may_hold_one_instant_twice():
    index = TaskIndex.of_saved([AUTUMN[1], AUTUMN[1].astimezone(dt.UTC), "other"])
    assert [index.slot_of(task) for task in index.ids] == [0, 0, 2]
    index.admit(["new"], ["new"], index.find_keys(["new"]))
    index.truncate(3)
    assert index.find(["other", "new"], 2)[0].tolist() == [2, -1]
    with pytest.raises(ValueError, match="appears twice"):
        TaskIndex.of_saved(["a", "b", "a"])


@pytest.mark.parametrize("tag", ["datetime", "timestamp"])
def test_a_missing_time_zone_is_named(tag):
    with pytest.raises(ValueError, match=r"'Mars/Olympus'.*time zone database.*tzdata"):
        decode([tag, "2020-01-01T00:00:00+01:00", "Mars/Olympus"])


def test_times_of_pandas_open_without_it(monkeypatch):
    ids = [pd.Timestamp(TICKS[1]), pd.Timestamp(TICKS[1], tz="Europe/Berlin"), pd.Timedelta(1), pd.Timestamp(0)]
    encoded, keys = encode(ids), list(map(key_of, ids))
    monkeypatch.setitem(sys.modules, "pandas", None)
    assert list(map(key_of, decode(encoded))) == keys


def test_label_positions():
    bins = pd.cut([1, 9, 1], [-np.inf, 5, np.inf])
    classes = saved(find_classes(np.asarray(bins), None))
    assert label_positions(bins, classes, 3).tolist() == [0, 1, 0]
    assert label_positions(pa.array(["b", "z"]).dictionary_encode(), np.array(["a", "b"]), 2).tolist() == [1, -1]
    days = np.array(DAYS, "M8[D]")
    assert encode_labels(days[::-1].astype("M8[ns]"), days, 2, np.zeros(0)).tolist() == [1, 0]
    with pytest.raises(ValueError, match="y, row 1 is missing"):
        label_positions(pa.array(["b", None]).dictionary_encode(), np.array(["a", "b"]), 2)
