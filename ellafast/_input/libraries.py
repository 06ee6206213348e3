"""Frames and series of pandas, Polars and PyArrow.

Narwhals says what an object is and what a dtype means. Wrapping an object in it takes longer than a whole
prediction, so it is asked once for each class and dtype, and imported only when the first of them arrives.
"""

import enum
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .._runtime.errors import InputTypeError
from .._runtime.imports import IMPORTING


class Kind(enum.Enum):
    PLAIN = enum.auto()  # numbers that NumPy can take from a frame in one piece
    NUMBER = enum.auto()
    LONG = enum.auto()  # integers wider than NumPy's
    TIME = enum.auto()
    CATEGORY = enum.auto()
    NESTED = enum.auto()
    OBJECT = enum.auto()  # text, and whatever else only the cells can tell

    __hash__ = object.__hash__  # Enum's own runs in Python


class Library(NamedTuple):
    """What is done on every call, in a library's own words."""

    names: Callable[[Any], list[Any]]
    dtypes: Callable[[Any], list[Any]]  # of a frame, without the categories, which may be millions
    dtype: Callable[[Any], Any]  # the same of a series
    column: Callable[[Any, int], Any]
    take: Callable[[Any, np.ndarray], Any]
    to_numpy: Callable[[Any], np.ndarray]
    to_list: Callable[[Any], list[Any]]
    few_rows: int = 8  # up to here, Python's lists are quicker than an array for each column


def _pandas_dtype(dtype: Any) -> Any:
    return dtype if isinstance(dtype, np.dtype) else dtype.name


PANDAS = Library(
    names=lambda frame: frame.columns.tolist(),
    dtypes=lambda frame: list(map(_pandas_dtype, frame.dtypes.tolist())),
    dtype=lambda series: _pandas_dtype(series.dtype),
    column=lambda frame, position: frame.iloc[:, position],
    take=lambda data, rows: data.iloc[rows],
    to_numpy=np.asarray,
    to_list=lambda series: series.tolist(),
    few_rows=256,
)
POLARS = Library(
    names=lambda frame: frame.columns,
    dtypes=lambda frame: list(map(type, frame.dtypes)),
    dtype=lambda series: type(series.dtype),
    column=lambda frame, position: frame.to_series(position),
    take=lambda data, rows: data[rows],
    to_numpy=lambda series: series.to_numpy(),
    to_list=lambda series: series.to_list(),
)
ARROW = Library(
    names=lambda frame: frame.column_names,
    dtypes=lambda frame: [dtype.id for dtype in frame.schema.types],
    dtype=lambda series: series.type.id,
    column=lambda frame, position: frame.column(position),
    take=lambda data, rows: data.take(rows),
    to_numpy=np.asarray,
    to_list=lambda series: series.to_pylist(),
)

_NEITHER = (None, None)
_classes: dict[type, tuple[Library | None, Library | None]] = {np.ndarray: _NEITHER, list: _NEITHER}
_kinds: dict[Any, Kind] = {}


def _classify(data: Any) -> tuple[Library | None, Library | None]:
    """The library of a frame, and that of a series."""
    if not hasattr(data, "__array__") or isinstance(data, np.ndarray | np.generic):
        return _NEITHER
    with IMPORTING:
        from narwhals import dependencies as known

    arrow = known.get_pyarrow()
    tests = [
        (PANDAS, known.is_pandas_like_dataframe(data), known.is_pandas_like_series(data)),
        (POLARS, known.is_polars_dataframe(data), known.is_polars_series(data)),
    ]
    if arrow:
        frames, series = arrow.Table | arrow.RecordBatch, arrow.ChunkedArray | arrow.Array
        tests.append((ARROW, isinstance(data, frames), isinstance(data, series)))
    found = [(library, None) if frame else (None, library) for library, frame, series in tests if frame or series]
    _classes[type(data)] = found[0] if found else _NEITHER
    return _classes[type(data)]


def frame_library(data: Any) -> Library | None:
    return (_classes.get(type(data)) or _classify(data))[0]


def series_library(data: Any) -> Library | None:
    return (_classes.get(type(data)) or _classify(data))[1]


def _wrapped(series: Any) -> Any:
    if series_library(series) is ARROW:
        series = sys.modules["pyarrow"].chunked_array(getattr(series, "chunks", [series]), series.type)
    with IMPORTING:  # Narwhals imports its side of a library on first meeting it
        import narwhals.stable.v2 as nw

        return nw.from_native(series, series_only=True)


def _work_out_kind(series: Any, library: Library) -> Kind:
    with IMPORTING:
        import narwhals.stable.v2 as nw

        dtype = _wrapped(series).dtype
    if dtype.is_nested():
        return Kind.NESTED
    if dtype in (nw.Categorical, nw.Enum):
        return Kind.CATEGORY
    if dtype in (nw.Datetime, nw.Date, nw.Duration):
        return Kind.TIME
    if dtype in (nw.Int128, nw.UInt128):
        return Kind.LONG
    if dtype.is_integer() or dtype.is_float():
        return Kind.NUMBER if library is PANDAS and not isinstance(series.dtype, np.dtype) else Kind.PLAIN
    return Kind.NUMBER if dtype == nw.Boolean else Kind.OBJECT


def kind_of(series: Any, library: Library) -> Kind:
    key = type(dtype := library.dtype(series)), dtype  # NumPy would compare its dtypes with the others' keys
    if key not in _kinds:
        _kinds[key] = _work_out_kind(series, library)
    return _kinds[key]


def kinds_of(frame: Any, library: Library, dtypes: list[Any]) -> list[Kind]:
    return [
        _kinds.get((type(dtype), dtype)) or kind_of(library.column(frame, position), library)
        for position, dtype in enumerate(dtypes)
    ]


def refuse_nested(name: str) -> InputTypeError:
    return InputTypeError(f"{name} is nested (lists or structs): give each of its parts a column, or drop it")


def unpacked(values: Any, name: str) -> Any:
    """A frame of one column as that column, and a series in a form that NumPy reads faithfully."""
    if (library := frame_library(values)) and values.shape[1] == 1:
        values = library.column(values, 0)
    if library := series_library(values):
        kind = kind_of(values, library)
        if kind is Kind.NESTED:
            raise refuse_nested(name)
        if kind is Kind.CATEGORY and library is ARROW:  # as it is, a null would come out as some level
            return unpacked(values.cast(values.type.value_type), name)
    return values


def to_numpy(column: Any) -> np.ndarray:
    """An `unpacked` column. Times with a zone may come out in UTC, and integers with nulls as floats."""
    library = series_library(column)
    if library is None:
        return np.asarray(column)
    kind = kind_of(column, library)
    if kind is Kind.LONG:
        return np.array(library.to_list(column), object)
    if kind is Kind.TIME and library is PANDAS and not isinstance(column.dtype, np.dtype):
        return _wrapped(column).to_numpy()  # without an object a row
    if library is PANDAS and column.dtype.name == "category" and column.dtype.categories.dtype.kind == "O":
        # pandas would make an object for each row. The code of a gap is -1.
        levels, codes = column.dtype.categories, column.array.codes
        return np.append(np.asarray(levels), np.nan)[codes] if len(levels) <= len(codes) else np.asarray(column)
    return library.to_numpy(column)


def ordered_levels(values: Any) -> list[Any] | None:
    """All categories of an ordered one, or None for anything else."""
    if (library := frame_library(values)) and values.shape[1] == 1:
        values = library.column(values, 0)
    if not series_library(values):
        return values.categories.tolist() if getattr(values, "ordered", False) else None  # a bare pandas.Categorical
    with IMPORTING:
        import narwhals.stable.v2 as nw

    return series.cat.get_categories().to_list() if nw.is_ordered_categorical(series := _wrapped(values)) else None


def without_columns(frame: Any, names: list[Any]) -> Any:
    with IMPORTING:
        import narwhals.stable.v2 as nw

    return nw.from_native(frame, eager_only=True).drop(names).to_native()


def has_zone(series: Any) -> bool:
    return getattr(_wrapped(series).dtype, "time_zone", None) is not None


def take_rows(values: Any, rows: np.ndarray) -> Any:
    """Rows of a list, an array, a series or a frame, as the same kind of thing. One id stays itself."""
    if isinstance(values, list | range):
        return [values[row] for row in rows.tolist()]
    if library := frame_library(values) or series_library(values):
        return library.take(values, rows)
    return values[rows] if getattr(values, "shape", ()) else values
