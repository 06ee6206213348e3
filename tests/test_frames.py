"""Tables and columns of pandas, Polars and PyArrow, through the models."""

import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from ellafast import ELLARegressor, load
from ellafast.datasets import split_tasks
from tests.models import for_kinds, same
from tests.test_ids import SPELLINGS

two_kinds = for_kinds(lambda kind: kind.name in ("cholesky", "regressor"))


def in_each_library(table):
    return table, pl.from_arrow(table), table.to_pandas(types_mapper=pd.ArrowDtype)


@two_kinds
def test_arrow_for_every_argument(kind):
    X, y, task = kind.data()
    weights, table = np.linspace(1, 2, len(y)), pa.table(dict(zip("abcd", X.T)))
    expected = kind.result(X, y, task, sample_weight=weights)
    for hold in (pa.array, lambda values: pa.chunked_array([values[:7], values[7:]])):
        same(kind.result(table, hold(y), hold(task), sample_weight=hold(weights)), expected, 1e-12)
    with pytest.raises(ValueError, match="y, row 1 is NaN"):
        kind.new().fit(table[:2], pa.array([1.0, None]).dictionary_encode(), 0)


@two_kinds
def test_few_rows_read_as_many_do(kind):
    X, y, task = kind.data()
    table = pa.table({"a": X[:, 0], "b": X[:, 1].astype(np.float32), "c": X[:, 2] > 0, "d": np.arange(len(y)) % 5})
    for frame in (*in_each_library(table), table.to_pandas()):
        model = kind.new().fit(frame, y, task)
        for rows in (1, 3, 20):
            same(model.predict(frame[:rows], task[:rows]), model.predict(frame, task)[:rows], 1e-12)


@two_kinds
@pytest.mark.parametrize("names", [[3, 2, 1, 0], [("a", 1), ("a", 2), ("b", 1), ("b", 2)], [None, 1.5, "a", 7]])
def test_names_that_are_not_text(kind, names):
    X, y, task = kind.data()
    frame = pd.DataFrame(X, columns=pd.Index(names, dtype=object))
    same(kind.new().fit(frame, y, task).predict(frame.iloc[:, ::-1], task), kind.result(X, y, task))


@two_kinds
@pytest.mark.parametrize("cell", [[1.0, 2.0], {"a": 1.0}])
def test_a_nested_column_is_refused_by_name(kind, cell):
    table = pa.table({"x": [1.0, 2.0], "inner": [cell, cell]})
    for frame in (*in_each_library(table), table.to_pandas()):
        with pytest.raises(ValueError, match="column 'inner'"):
            kind.new().fit(frame, [1.0, 2.0], 0)
    with pytest.raises(ValueError, match="task is nested"):
        kind.new().fit([[1.0], [2.0]], [1.0, 2.0], pl.Series([cell, cell]))


@two_kinds
@pytest.mark.parametrize("ids", ["autumn", "nanoseconds", "nanoseconds in a zone", "short durations"])
def test_times_stay_apart_through_a_file_and_forget(kind, ids, tmp_path):
    spellings = [held for held in SPELLINGS[ids] if isinstance(held, pd.Series | pl.Series | list)][-4:]
    rows = len(spellings[0])
    X, y = np.arange(1.0, rows + 1)[:, None], np.arange(rows) ** 2.0
    for taught in spellings:
        model = kind.new().fit(X, y, taught).save(tmp_path / "model")
        loaded = load(tmp_path / "model")
        same(loaded.predict(X, spellings[0]), kind.result(X, y, np.arange(rows)))
        assert len(loaded.forget(model.tasks_[1]).tasks_) == rows - 1
        with pytest.raises(ValueError, match="unknown task"):
            loaded.predict(X, model.tasks_[1])


def test_the_regressor_takes_a_dictionary_column_as_categories():
    rng = np.random.default_rng(0)
    region = rng.choice([10, 20, 30], 200)
    frame = pd.DataFrame({"region": pd.Categorical(region), "store": np.arange(200) % 5})
    y = 5.0 * (region == 20) + rng.normal(size=200)
    table = pa.Table.from_pandas(frame)
    for given in (table, table.to_pandas(types_mapper=pd.ArrowDtype)):
        model = ELLARegressor("store").fit(given, y)
        assert model.feature_names_ == ["region=10", "region=20", "region=30"]
        same(model.predict(given), ELLARegressor("store").fit(frame, y).predict(frame), 1e-12)


def test_arrow_stays_arrow_in_a_split():
    table = pa.table({"x": np.arange(8.0), "t": np.arange(8) % 2})
    (X, y, task), _ = split_tasks(table, table["x"], table["t"], random_state=0)
    assert len(X) == 4 and X["x"].equals(y) and X["t"].equals(task)


def test_arrays_and_lists_import_no_frame_library():
    code = """
import datetime, sys, numpy as np, ellafast
ellafast.ELLA(1).fit([[1.0]], (1.0,), [datetime.date.today()]).fit(np.ones((1, 1), int), np.ones(1), np.arange(1))
assert not {"narwhals", "pandas", "polars", "pyarrow"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_integer_ids_beside_floats_stay_whole_in_a_short_frame():
    for ids in ([1, 2], [2**53, 2**53 + 1]):
        X = pd.DataFrame({"store": np.repeat(ids, 3), "x": [0.0, 1.0, 2.0] * 2})
        tasks = ELLARegressor("store").fit(X, [1, 2, 3, 5, 6, 8]).tasks_
        assert tasks == ids and set(map(type, tasks)) == {int}
