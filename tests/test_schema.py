"""Roles, gaps, dates and wide categories, in every kind of table."""

import datetime as dt
import json
import pickle
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from ellafast._input.checks import check_finite
from ellafast._input.description import describe_schema, restored_schema
from ellafast._input.frames import count_rows
from ellafast._input.schema import Source
from ellafast._input.survey import (
    check_listed_width,
    first_findings,
    first_schema,
    grown_schema,
    merged_schema,
    numeric_schema,
)
from ellafast._input.table import read_features, read_table
from ellafast._store.values import decode, encode

ONES, LEARN = np.zeros(0), {"missing": "learn"}
TABLES = {
    "pandas": lambda columns: pa.table(columns).to_pandas(),
    "nullable": np.errstate(invalid="ignore")(lambda columns: pa.table(columns).to_pandas().convert_dtypes()),
    "arrow in pandas": lambda columns: pa.table(columns).to_pandas(types_mapper=pd.ArrowDtype),
    "objects": lambda columns: pd.DataFrame({n: pa.array(c).to_pylist() for n, c in columns.items()}, dtype=object),
    "polars": lambda columns: pl.from_arrow(pa.table(columns)),
    "arrow": pa.table,
    "batch": pa.RecordBatch.from_pydict,
}
pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.fixture(params=TABLES)
def table(request):
    return lambda **columns: TABLES[request.param](columns)


def settings(task=None, groups=None, shared=None, exposure=None):
    return {"task_column": task, "group_columns": groups, "shared_columns": shared, "exposure_column": exposure}


def checked(schema):
    again = restored_schema(decode(json.loads(json.dumps(encode(describe_schema(schema))))))
    assert again == schema and again.sources() == schema.sources() and len(schema.sources()) == schema.features
    return schema


def grown(schema, X, weights=ONES, centres=None):
    return checked(grown_schema(schema, X, None, np.asarray(weights, float), "the model", centres))


def learned(X, roles=LEARN, weights=ONES):
    check_listed_width(X, roles)
    return checked(first_schema(X, roles, np.asarray(weights, float)))


def read(schema, X, **options):
    return read_table(schema, X, None, "the model", **options)


def features(schema, X, **options):
    return read(schema, X, **options).features.tolist()


def per_row(groups):
    return groups.spread(np.array(groups.keys, object)).tolist()


# Roles


@pytest.mark.parametrize("copies", [1, 150])
def test_a_table_is_taken_apart_by_role(table, copies):
    columns = {"t": [5, 6], "x": [0.5, 2.0], "g": ["u", "v"], "c": ["b", "a"], "e": [0, 3], "flag": [True, False]}
    columns = {name: values * copies for name, values in columns.items()}
    roles = settings("t", "g", ["c"], -2)
    schema = learned(table(**columns), roles)
    assert schema.feature_names() == ["x", "c=a", "c=b", "flag"]
    assert schema.shared == (3,)
    assert (
        schema.has_roles(roles)
        and schema.has_roles(settings(0, [2], (3,), "e"))
        and not schema.has_roles(settings("t"))
    )
    X, task, (groups,), exposures = read(schema, table(**dict(reversed(columns.items()))))
    assert X.tolist() == [[0.5, 0, 1, 1], [2, 1, 0, 0]] * copies and X.flags.c_contiguous
    assert (np.asarray(task).tolist(), per_row(groups), exposures.tolist()) == tuple(columns[c] for c in "tge")
    del columns["t"]
    assert read_table(schema, table(**columns), 5, "the model").features.tolist() == X.tolist()


@pytest.mark.parametrize(
    ("roles", "message"),
    [
        (settings(groups=["z"]), "group_columns: 'z' is not a column"),
        (settings(shared="ab"), "shared_columns: 'ab' is not a column"),
        (settings(exposure=2), "exposure_column=2 is not a column"),
        (settings(groups=["a", 0]), "group_columns lists the column 'a' twice"),
        (settings("a", shared=["a"]), "'a' is in both task_column and shared_columns"),
        (settings(groups="b", exposure="b"), "'b' is in both group_columns and exposure_column"),
    ],
)
def test_bad_roles(roles, message):
    with pytest.raises(ValueError, match=message):
        first_schema(pd.DataFrame({"a": [1], "b": [2]}), roles)


@pytest.mark.parametrize("bad", [-1.0, np.inf, None])
def test_bad_exposures(table, bad):
    X = table(e=[1.0, bad])
    with pytest.raises(ValueError, match="column 'e', row 1 is"):
        read(learned(X, LEARN | settings(exposure="e")), X)


def test_no_features_at_all(table):
    for X in (table(t=[1, 2], g=[3, 3]), np.array([[1, 3], [2, 3]]), table(t=[1] * 300, g=["a"] * 300)):
        schema = learned(X, settings(0, [1]))
        assert schema.features == 0 and read(schema, X).features.shape == (count_rows(X), 0)


@pytest.mark.parametrize("ids", [["a", "b"], [1, 2], [dt.datetime(2020, 1, 1), dt.datetime(2020, 1, 2)]])
def test_gaps_in_a_grouping(table, ids):
    X = table(g=[ids[0], None, ids[1], None])
    groups = read(learned(X, LEARN | settings(groups="g")), X).groupings[0]
    assert groups.ids == [ids[0], None, ids[1]] and per_row(groups) == [ids[0], None, ids[1], None]
    with pytest.raises(ValueError, match=r"""column 'g', row 1.*NaN.*missing="learn\""""):
        read(learned(X, settings(groups="g")), X)


def test_large_integers_beside_a_gap_stay_distinct():
    ids = [2**60, None, 2**60 + 1]
    for X in (pa.table({"g": ids}), pl.DataFrame({"g": ids}), pd.DataFrame({"g": pd.array(ids)})):
        assert per_row(read(learned(X, LEARN | settings(groups="g")), X).groupings[0]) == ids


def test_a_list_of_rows_keeps_each_cell_as_it_is():
    X = [[2**53, 0.5], [2**53 + 1, 1.5]]
    assert per_row(read(learned(X, settings(groups=0)), X).groupings[0]) == [2**53, 2**53 + 1]
    X = [[np.timedelta64(12, "h"), 3]]
    assert features(learned(X), X) == [[0.5, 3]]


def test_levels_keep_their_names():
    X = pd.DataFrame({"f": pd.Categorical([1.0, 0.5]), "m": ["a", 2.0], "d": pd.Categorical(pd.to_timedelta([0, 0]))})
    X = pd.concat([X, X[:1].assign(m="b")])
    assert learned(X).feature_names() == ["f=0.5", "f=1.0", "m=2", "m=a", "m=b", "d=0:00:00"]


# Wide categories


def test_a_wide_category_follows_the_groupings(table):
    levels = [f"n{i}" for i in range(101)]
    X = table(c=levels, x=[1.5] * 101, g=[7] * 101)
    schema = learned(X, settings(groups="g"))
    assert schema.wide == (0,) and schema.sources() == [Source(1, None, "number")]
    assert list(map(per_row, read(schema, X).groupings)) == [[7] * 101, levels]
    narrow = grown(learned(table(c=levels[:100])), table(c=levels))
    assert narrow.wide == () and narrow.features == 101
    with pytest.raises(ValueError, match=r"'c' has 9,000 levels.*group_columns"):
        learned(table(c=[f"n{i}" for i in range(9000)]))


def test_wide_fractions_and_bins():
    halves = np.arange(200) / 2
    X = pd.DataFrame({"h": pd.Categorical(halves), "b": pd.cut(halves, 200)})
    assert list(map(per_row, read(learned(X), X).groupings)) == [halves.tolist(), list(map(str, X["b"]))]


# Gaps


def test_gaps_in_numbers_and_categories(table):
    X = table(x=[1.0, None, 4.0], c=["(missing)", "a", None], n=[1, 2, 3])
    schema = learned(X, weights=[2, 1, 1])
    assert schema.feature_names() == ["x", "x=(missing)", "c='(missing)'", "c=a", "c=(missing)", "n"]
    assert features(schema, X) == [[1, 0, 1, 0, 0, 1], [2, 1, 0, 1, 0, 2], [4, 0, 0, 0, 1, 3]]
    assert grown(schema, X) is schema


def test_gaps_that_come_later(table):
    schema, later = learned(table(x=[1.0], c=["a"])), table(x=[None, 8.0], c=[None, "a"])
    assert features(schema, later, centres=np.array([5.0, 1.0])) == [[5, 0], [8, 1]]
    assert grown(schema, later, weights=[0, 1]) is schema
    assert features(grown(schema, later), later) == [[8, 1, 0, 1], [8, 0, 1, 0]]
    assert features(grown(schema, later, centres=np.array([5.0, 1.0])), later)[0] == [5, 1, 0, 1]


def test_gaps_in_arrays():
    X = np.array([[1.0, 2.0], [np.nan, 3.0]])
    masked = [np.ma.array([[1, 2], [9, 3]], kind, mask=np.isnan(X)) for kind in (int, float)]
    for given in (X, X.tolist(), *masked, *([[1, 2], [gap, 3]] for gap in (None, pd.NA, pd.NaT))):
        assert features(learned(given), given) == [[1, 0, 2], [1, 1, 3]]
        with pytest.raises(ValueError, match=r"""row 1, column 0(?=.*NaN).*missing="learn\""""):
            check_finite(read(learned(given, {}), given).features, "X", advice=True)
        with pytest.raises(ValueError, match="row 1, column 0") as error:
            check_finite(read_features(numeric_schema(given), given, "the model"), "X")
        assert "learn" not in str(error.value)
    assert np.isnan(X[1, 0]) and masked[1].data[1, 0] == 9


def test_infinity_is_no_gap():
    X = np.array([[np.inf], [np.nan], [2.0]])
    assert features(learned(X), X) == [[np.inf, 0], [2, 1], [2, 0]]


@pytest.mark.parametrize("origin", [0, 1e9])
def test_a_wild_value_does_not_move_the_fill(origin):
    x = origin + np.random.default_rng(0).normal(size=20_000)
    assert learned(np.r_[x, origin - 9999, 1e30, np.nan][:, None]).fills[0] == pytest.approx(x.mean(), abs=1e-5, rel=0)


@pytest.mark.parametrize("dtype", [pa.null(), pa.float64(), pa.string(), pa.timestamp("us")])
@pytest.mark.parametrize(
    ("value", "expected"), [(3.0, [[3, 0], [3, 1]]), (dt.date(1970, 1, 3), [[2, 0], [2, 1]]), ("a", [[0, 1], [1, 0]])]
)
def test_a_column_that_is_all_missing_at_first(table, dtype, value, expected):
    first, later = table(c=pa.array([None], dtype)), table(c=[value, None])
    schema = learned(first)
    assert schema.sources() == [Source(0, None, "gap")] and grown(schema, first) is schema
    assert features(schema, first) == [[1]] and features(schema, later) == [[1], [1]]
    schema = grown(schema, later)
    assert features(schema, later) == expected and features(schema, first) == expected[1:]
    assert Source(0, None, "gap") in schema.sources()


def test_values_of_weight_zero_do_not_count(table):
    X = table(x=[None, 7.0], c=[None, "a"])
    assert learned(X, weights=[1, 0]) == learned(table(x=[None], c=[None]))


# Dates and durations


@pytest.mark.parametrize("unit", ["s", "ms", "us", "ns"])
def test_times_are_days_in_any_unit_and_zone(table, unit):
    seconds = [1_761_438_600, 1_761_442_200, -1]  # the first two share a wall clock in Berlin
    kinds = {"naive": pa.timestamp, "zoned": lambda unit: pa.timestamp(unit, "Europe/Berlin"), "span": pa.duration}
    X = table(**{name: pa.array(seconds, kind("s")).cast(kind(unit)) for name, kind in kinds.items()})
    schema = learned(X, {})
    assert schema.clocks == {0: "date", 1: "date", 2: "duration"}
    assert features(schema, X) == [[s // 86400 + s % 86400 / 86400] * 3 for s in seconds]


def test_other_spellings_of_dates():
    months = np.array([["1970-02"]], "M8[M]")
    for X in (months, [[months[0, 0], 1.5]], [[dt.date(1970, 2, 1)]], pd.DataFrame([pd.Period("1970-02", "M")])):
        assert features(learned(X), X)[0][0] == 31


def test_a_column_cannot_change_its_kind(table):
    values = [1.0, dt.date(2020, 1, 1), dt.timedelta(1)]
    for first in values:
        for later in {*values, "text"} - {first}:
            with pytest.raises(ValueError, match=r"column 'c'.* holds"):
                read(learned(table(c=[first])), table(c=[later]))


@pytest.mark.parametrize("odd", [3, 3.5, dt.timedelta(1)])
def test_a_stranger_among_dates(odd):
    X = [[dt.date(2020, 1, 1)], [odd]]
    with pytest.raises(ValueError, match=r"column 0, row 1 holds .* among dates"):
        read(learned(X), X)


def test_plain_models_take_no_dates(table):
    X = table(c=[dt.datetime(2020, 1, 1)])
    with pytest.raises(ValueError, match="column 'c'"):
        read_features(numeric_schema(X), X, "the model")


# Partitions, files and sizes


def merged(parts, roles=LEARN, weights=None):
    schema, weights = numeric_schema(parts[0], roles), weights or [ONES] * len(parts)
    found = [first_findings(schema, X, w, is_partition=True) for X, w in zip(parts, weights)]
    return merged_schema(schema, pickle.loads(pickle.dumps(found)))


def test_partitions_merge_to_the_schema_of_all_rows():
    rng, rows = np.random.default_rng(0), np.arange(30_000)
    X = pd.DataFrame(
        {
            "x": np.where(rows == 5, np.nan, np.sort(rng.standard_cauchy(len(rows)))),
            "wide": [f"n{row // 200}" for row in rows],
            "late": pd.Series([None] * 10_000 + ["1"] * 10_000 + ["a", "b"] * 5000, dtype=object),
            "day": pd.to_datetime(np.where(rows < 10_000, np.nan, rows), unit="D"),
            "never": np.nan,
            "full": 1.0,
        }
    )
    weights, cuts = rng.integers(3, size=len(rows)) * 1.0, np.split(rows, 3)
    whole, joined = learned(X, weights=weights), merged([X.iloc[c] for c in cuts], weights=[weights[c] for c in cuts])
    assert joined.fills == pytest.approx(whole.fills, rel=1e-10) and set(whole.fills) == {0, 3}
    assert describe_schema(joined) | {"fills": 0} == describe_schema(whole) | {"fills": 0} and whole.wide == (1,)


def test_numbers_as_text_are_judged_over_all_partitions():
    parts = [pd.DataFrame({"c": texts}) for texts in (["1", "2"], ["a"])]
    with pytest.raises(ValueError, match="'c' holds numbers as text"):
        merged(parts, {})
    assert merged([part.astype("category") for part in parts], {}).levels == {0: ["1", "2", "a"]}
    with pytest.raises(ValueError, match="'c' holds numbers in one partition and categories in another"):
        merged([pd.DataFrame({"c": [1.0]}), parts[1]], {})


OLD = {"count": 3, "names": ["t", "c", "x"], "task": 0, "levels": [(1, [f"n{i}" for i in range(200)])]}


def test_the_first_formats_columns_restore_unchanged():
    assert describe_schema(restored_schema(OLD)) == OLD and restored_schema(OLD).features == 201


@pytest.mark.parametrize(
    "change",
    [
        {"count": True},
        {"names": ["a", "a", "b"]},
        {"task": 1},
        {"levels": [(1, ["a", "a"])]},
        {"levels": [(1, [None])]},
        {"groups": [3]},
        {"shared": [0]},
        {"wide": [2]},
        {"clocks": [(2, "week")]},
        {"fills": [(2, 1.0)]},
        {"fills": [(1, 1.0)], "learns_missing": True},
        {"zones": [(2, "UTC")]},
        {"unheard_of": 1},
    ],
)
def test_invalid_descriptions(change):
    with pytest.raises(ValueError, match="its columns are invalid"):
        restored_schema(OLD | change)


def test_too_much_is_refused_before_it_is_copied(monkeypatch):
    monkeypatch.setattr("ellafast._runtime.limits.memory_limit", lambda: 1e7)
    wide, long = np.broadcast_to(np.float32(1), (1000, 20_000)), np.broadcast_to(np.float32(1), (10**7, 2))
    for X in (wide, long, [[1.0] * 20_000] * 1000, [[1.0] * 2000] * 10_000):
        tracemalloc.start()
        with pytest.raises(MemoryError, match="GB of memory"):
            count_rows(X), read(learned(X), X)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 1e7
