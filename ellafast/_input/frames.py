"""X as it came, an array or a frame, behind one face."""

import collections
import copy
import functools
from typing import Any

import numpy as np

from .._runtime.errors import InputTypeError
from .checks import FLOAT, as_array, as_floats, check_room, where
from .libraries import PANDAS, Kind, Library, frame_library, kinds_of, refuse_nested

_SOME_ROWS = 4096  # up to here, one copy of all columns is quicker than a copy of each that is needed
_NUMBERS = {Kind.PLAIN, Kind.NUMBER}
_PLAIN_IDS = ({int}, {str})


class Cells:
    """A 2-D array."""

    names: list[Any] | None = None

    def __init__(self, data: Any) -> None:
        self.data = data
        self.rows, self.count = data.shape
        self.levels: dict[int, Any] = {}  # by position: a category's groups of rows, which training reads twice

    def column(self, position: int) -> Any:
        return self.data[:, position]

    def ids(self, position: int) -> Any:
        """A column in the form that is quickest to group."""
        return self.column(position)

    def is_categorical(self, position: int) -> bool:
        """By its dtype."""
        return False

    def is_numeric(self, position: int) -> bool:
        """By its dtype."""
        return self.data.dtype.kind in "fiub"

    def floats(self, positions: list[int]) -> np.ndarray | None:
        """These columns as contiguous doubles, maybe in X's own memory. None if they must be read one by one."""
        return _columns_of(self.data, positions) if self.is_numeric(0) else None

    def unmasked(self, learns_missing: bool, advises: bool) -> "Cells":
        """With masked cells as gaps of the usual kind."""
        if not isinstance(self.data, np.ma.MaskedArray):
            return self
        mask, data = np.ma.getmaskarray(self.data), np.asarray(self.data)
        if not learns_missing:
            advice = ', or set missing="learn", which reads it as NaN' if advises else ""
            raise ValueError(f"{where('X', np.argwhere(mask)[0])} is masked: drop or fill it{advice}")
        data = data.copy() if data.dtype.kind in "fmM" else data.astype(object)
        data[mask] = None
        return Cells(data)


class FrameCells(Cells):
    def __init__(self, data: Any, library: Library) -> None:
        super().__init__(data)
        self.library, self.names = library, library.names(data)
        if len(set(self.names)) < self.count:
            twice = [name for name, count in collections.Counter(self.names).items() if count > 1]
            raise ValueError(f"X has more than one column named {twice[0]!r}")
        self._dtypes = library.dtypes(data)
        self.kinds = kinds_of(data, library, self._dtypes)
        if Kind.NESTED in self.kinds:
            raise refuse_nested(f"X, column {self.names[self.kinds.index(Kind.NESTED)]!r}")
        self._is_short = self.rows <= library.few_rows
        self._is_plain = library is PANDAS and self.kinds.count(Kind.PLAIN) == self.count
        self._columns: dict[int, Any] = {}

    def column(self, position: int) -> Any:
        if position not in self._columns:
            self._columns[position] = self.library.column(self.data, position)
        return self._columns[position]

    def padded(self, names: list[Any]) -> "FrameCells":
        """With further columns of ids, which are all alike."""
        twin = copy.copy(self)
        twin.names, twin.count = [*(self.names or ()), *names], self.count + len(names)
        return twin

    @functools.cached_property
    def _whole(self) -> np.ndarray:
        """Of a pandas frame. If it is short, that is as quick as taking one column."""
        return self.data.to_numpy(None if self._is_plain else object)

    def ids(self, position: int) -> Any:
        if position >= len(self.kinds):
            return [0] * self.rows
        if self._is_short and self.kinds[position] is not Kind.TIME:
            if self.library is not PANDAS:
                listed = self.library.to_list(self.column(position))
            else:
                listed = self._whole[:, position].tolist()
                if self._is_plain and self._dtypes[position].kind in "iu":  # beside floats, they have become floats
                    is_exact = max(map(abs, listed), default=0) < 2**53
                    listed = list(map(int, listed)) if is_exact else self.column(position).tolist()
            if set(map(type, listed)) in _PLAIN_IDS:
                return listed
        return self.column(position)

    def is_categorical(self, position: int) -> bool:
        return self.kinds[position] is Kind.CATEGORY

    def is_numeric(self, position: int) -> bool:
        return self.kinds[position] in _NUMBERS

    def floats(self, positions: list[int]) -> np.ndarray | None:
        if self._is_plain and self.rows <= _SOME_ROWS:
            return _columns_of(self._whole, positions)
        if self._is_plain and len(positions) == self.count:
            check_room(self.rows * self.count, "X")
            return _columns_of(self.data.to_numpy(), positions)
        if not self._is_short or not _NUMBERS.issuperset(map(self.kinds.__getitem__, positions)):
            return None
        try:
            if self.library is PANDAS:
                return self._whole.take(positions, axis=1).astype(FLOAT, "C")
            columns = np.array([self.library.to_list(self.column(position)) for position in positions], FLOAT)
        except TypeError:  # pandas.NA
            return None
        return np.ascontiguousarray(columns.reshape(len(positions), self.rows).T)


def _columns_of(array: np.ndarray, positions: list[int]) -> np.ndarray:
    if positions != list(range(array.shape[1])):
        check_room(len(array) * len(positions), "X")
        array = array.take(positions, axis=1)
    return as_floats(array, "X")


def listed_width(X: Any) -> int:
    """The columns of a list of rows, without converting it. Zero for anything else."""
    is_rows = isinstance(X, list | tuple) and len(X) > 0 and isinstance(X[0], list | tuple | np.ndarray)
    return len(X[0]) if is_rows and getattr(X[0], "shape", None) != () else 0


def _may_be_coerced(array: np.ndarray) -> bool:
    """In a list, NumPy rounds large integers beside floats, and takes integers beside durations for durations."""
    return array.dtype.kind in "mM" or (array.dtype is FLOAT and bool((np.abs(array) >= 2.0**53).any()))


def read_cells(X: Any) -> Cells:
    """Whatever takes X also takes the result, so that a call need look at a frame or convert a list only once."""
    if isinstance(X, Cells):
        return X
    if library := frame_library(X):
        return FrameCells(X, library)
    if hasattr(type(X), "collect"):
        raise InputTypeError("X is a lazy frame: collect it first")
    if hasattr(X, "columns") and not all(isinstance(size, int) for size in getattr(X, "shape", ())):
        raise InputTypeError("X is a lazy frame: compute it first, or use ellafast.dask")
    if hasattr(X, "columns"):
        raise InputTypeError(f"X is a {type(X).__name__}: convert it to a pandas, Polars or PyArrow table")
    if width := listed_width(X):
        check_room(len(X) * width, "X")
    is_masked = isinstance(X, np.ma.MaskedArray) and np.ma.is_masked(X)
    array = as_array(X.data if is_masked else X, "X")
    if array.ndim != 2:
        raise ValueError(
            f"X must be 2-D, rows by features, but has shape {array.shape}. Reshape your data: X.reshape(1, -1) "
            "for one row, X.reshape(-1, 1) for one feature"
        )
    if width and not isinstance(X[0], np.ndarray) and _may_be_coerced(array):
        array = np.array(X, object)
    return Cells(X if is_masked else array)


def count_rows(X: Any) -> int:
    if type(X) is np.ndarray and X.ndim == 2:
        shape = X.shape
    elif listed_width(X):
        return len(X)
    else:
        shape = (X if frame_library(X) else read_cells(X).data).shape
    if shape[0] == 0:
        raise ValueError(f"X has no rows (shape={shape}); at least one is required")
    return int(shape[0])
