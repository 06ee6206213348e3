"""From an array or a data frame to a matrix of features. Neither pandas nor Polars is imported."""

import collections
import dataclasses
import numbers
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from .._runtime.errors import InputTypeError, warn
from .._runtime.limits import MAX_D, check_memory
from .checks import FLOAT, NO_NUMBERS, as_array, as_floats
from .ids import Groups, group_rows


class Cells(NamedTuple):
    """X as it came: a 2-D array, or a frame with its column names."""

    data: Any
    names: list[Any] | None

    def column(self, position: int) -> Any:
        if self.names is None:
            return self.data[:, position]
        return self.data.iloc[:, position] if hasattr(self.data, "iloc") else self.data[self.names[position]]


def read_cells(X: Any) -> Cells:
    if hasattr(type(X), "collect"):
        raise InputTypeError("X is a lazy frame: collect it first")
    if hasattr(type(X), "column_names"):
        raise InputTypeError("X is an Arrow table: convert it to a pandas or Polars frame")
    if hasattr(X, "columns") and hasattr(X, "shape"):
        names = list(X.columns)
        if not all(isinstance(size, int) for size in X.shape):
            raise InputTypeError("X is a lazy frame: compute it first, or use ellafast.dask")
        if len(set(names)) < len(names):
            twice = [name for name, count in collections.Counter(names).items() if count > 1]
            raise ValueError(f"X has more than one column named {twice[0]!r}")
        return Cells(X, names)
    array = as_array(X, "X")
    if array.ndim != 2:
        raise ValueError(
            f"X must be 2-D, rows by features, but has shape {array.shape}. Reshape your data: X.reshape(1, -1) "
            "for one row, X.reshape(-1, 1) for one feature"
        )
    return Cells(array, None)


def take_rows(values: Any, rows: np.ndarray) -> Any:
    """Rows of a list, an array, a series or a frame, as the same kind of thing. One id stays itself."""
    if isinstance(values, list | range):
        return [values[row] for row in rows.tolist()]
    if hasattr(values, "iloc"):
        return values.iloc[rows]
    return values[rows] if getattr(values, "shape", ()) else values


def sorted_levels(levels: Iterable[Any]) -> list[Any]:
    return sorted(
        levels, key=lambda level: (type(level).__name__, level if isinstance(level, int | float) else str(level))
    )


def is_declared_categorical(column: Any) -> bool:
    return type(column.dtype).__name__ in ("CategoricalDtype", "Categorical", "Enum")


def _reads_as_number(text: Any) -> bool:
    try:
        float(str(text).replace(",", "").strip("$€£% "))
    except ValueError:
        return False
    return True


def check_not_numbers(texts: Iterable[Any], name: Any) -> None:
    distinct = dict.fromkeys(map(str, texts))
    numeric = [value for value in distinct if _reads_as_number(value)]
    if 2 * len(numeric) >= len(distinct):
        raise InputTypeError(
            f"X, column {name!r} holds numbers as text, such as {numeric[0]!r}: convert it to numbers, "
            "or to a categorical dtype if they are categories"
        )


def _holds_categories(column: Any, name: Any, whole: bool) -> bool:
    if is_declared_categorical(column):
        return True
    values = np.asarray(column)
    if values.dtype.kind not in "OUT" or not any(issubclass(kind, str) for kind in set(map(type, values.tolist()))):
        return False
    if whole:
        check_not_numbers(values.tolist(), name)
    return True


def warn_if_id_names_a_column(task: Any, columns: "Schema") -> None:
    if isinstance(task, str) and task in (columns.names or ()):
        warn(
            f"task={task!r} puts all rows in one task of that name, and the column {task!r} is a feature. If that "
            f"column holds the ids, drop it from X and pass it as task, or give an estimator task_column={task!r}"
        )


class Roles(NamedTuple):
    """The settings that give columns their roles, as the user gave them: by name or by position."""

    task: Any = None
    groups: Any = ()
    shared: Any = ()
    exposure: Any = None
    learns_missing: bool = False


class Table(NamedTuple):
    """X, taken apart by role."""

    features: np.ndarray
    task: Any
    groupings: list[Groups]
    exposures: np.ndarray  # empty if there are none


NO_ROLES = Roles()


def count_rows(X: Any) -> int:
    shape = X.shape if type(X) is np.ndarray and X.ndim == 2 else read_cells(X).data.shape
    if shape[0] == 0:
        raise ValueError(f"X has no rows (shape={shape}); at least one is required")
    return int(shape[0])


def _task_position(column: Any, names: list[Any] | None, count: int) -> int | None:
    if column is None:
        return None
    if names is not None and column in names:
        return names.index(column)
    if isinstance(column, numbers.Integral) and not isinstance(column, bool) and -count <= int(column) < count:
        return int(column) % count
    has = f"{count} columns without names" if names is None else f"the columns {names[:20]}"
    raise ValueError(f"task_column={column!r} is not a column of X, which has {has}")


@dataclasses.dataclass(frozen=True)
class Schema:
    """The columns that a model was trained on. Each is one feature, or one a level, or the task's id."""

    count: int
    names: list[Any] | None
    task: int | None = None  # the position of the id column
    levels: dict[int, list[Any]] = dataclasses.field(default_factory=dict)
    groups: tuple[int, ...] = ()
    shared: tuple[int, ...] = ()
    exposure: int | None = None
    learns_missing: bool = False
    wide: tuple[int, ...] = ()

    @classmethod
    def first(cls, X: Any, roles: Roles = NO_ROLES, categories: bool = False, whole: bool = True) -> "Schema":
        cells = read_cells(X)
        return cls.of(cells, _task_position(roles.task, cells.names, cells.data.shape[1]), categories, whole)

    @classmethod
    def merged(cls, parts: list["Schema"]) -> "Schema":
        levels = {c: sorted_levels({level for part in parts for level in part.levels[c]}) for c in parts[0].levels}
        for c, found in levels.items():
            if all(isinstance(level, str) for level in found):
                check_not_numbers(found, parts[0].name(c))
        return dataclasses.replace(parts[0], levels=levels)

    def describe(self) -> dict[str, Any]:
        return {"count": self.count, "names": self.names, "task": self.task, "levels": list(self.levels.items())}

    @classmethod
    def restored(cls, description: dict[str, Any]) -> "Schema":
        count, names, task = (description[field] for field in ("count", "names", "task"))
        columns = cls(count, names, task, dict(description["levels"]))
        positions = [*columns.levels, *([] if task is None else [task])]
        if not (
            type(count) is int
            and count > 0
            and all(type(c) is int and 0 <= c < count for c in positions)
            and len(set(positions)) == len(positions)
            and (names is None or (type(names) is list and len(set(names)) == len(names) == count))
            and all(type(row) is list and len(set(row)) == len(row) for row in columns.levels.values())
        ):
            raise ValueError("its columns are invalid")
        return columns

    def has_roles(self, roles: Roles) -> bool:
        return _task_position(roles.task, self.names, self.count) == self.task

    def shared_features(self) -> np.ndarray:
        return np.zeros(self.features, bool)

    def _locate(self, cells: Cells, task: Any, model: str) -> list[int]:
        if self.task is None or task is None:
            return self.positions(cells, model)
        if cells.data.shape[1] == self.count:
            raise ValueError("the ids come both from task= and from task_column: leave out task= or that column")
        names = self.names and [name for c, name in enumerate(self.names) if c != self.task]
        positions = Schema(self.count - 1, names).positions(cells, model)
        return [*positions[: self.task], -1, *positions[self.task :]]

    def grown_by(self, X: Any, task: Any, weights: np.ndarray, model_name: str, centres: Any = None) -> "Schema":
        grown = self
        if self.levels:
            cells = read_cells(X)
            rows = np.flatnonzero(weights) if len(weights) else None
            grown = self.with_levels_of(cells, self._locate(cells, task, model_name), rows)
        return grown if type(X) is np.ndarray else grown.named_like(X)

    def read_table(self, X: Any, task: Any, model_name: str, warns: bool = True, centres: Any = None) -> Table:
        if self.task is None and not self.levels:
            return Table(self.read(X, model_name), task, [], NO_NUMBERS)
        cells = read_cells(X)
        positions = self._locate(cells, task, model_name)
        if task is None and self.task is not None:
            task = cells.column(positions[self.task])
        return Table(self.matrix(cells, positions, warns), task, [], NO_NUMBERS)

    @classmethod
    def of(cls, cells: Cells, task: int | None = None, categories: bool = False, whole: bool = True) -> "Schema":
        """The columns of a first X, or unless `whole` of a part of it. Levels come later, from `with_levels_of`."""
        count = cells.data.shape[1]
        if count == 0:
            raise ValueError(f"X has 0 feature(s) (shape={cells.data.shape}) while a minimum of 1 is required.")
        columns = cls(count, cells.names, task)
        if categories and (cells.names is not None or cells.data.dtype.kind in "OUT"):
            for c in range(count):
                if c != task and _holds_categories(cells.column(c), columns.name(c), whole):
                    columns.levels[c] = []
        return columns

    def named_like(self, X: Any) -> "Schema":
        """For a model that began with arrays, these columns under the names of its first frame."""
        if self.names is None and hasattr(X, "columns") and len(X.columns) == self.count:
            return dataclasses.replace(self, names=list(X.columns))
        return self

    def name(self, position: int) -> Any:
        return position if self.names is None else self.names[position]

    def sources(self) -> list[tuple[int, Any]]:
        """For each feature, its column's position and its level, or None."""
        return [(c, level) for c in range(self.count) if c != self.task for level in self.levels.get(c, [None])]

    def feature_names(self) -> list[str]:
        stems = [f"x{c}" for c in range(self.count)] if self.names is None else list(map(str, self.names))
        return [stems[c] if level is None else f"{stems[c]}={level}" for c, level in self.sources()]

    def source_names(self) -> list[Any]:
        """For each feature, what to call its column in an error."""
        return [self.name(c) for c, _ in self.sources()]

    @property
    def features(self) -> int:
        return self.count - (self.task is not None) + sum(len(levels) - 1 for levels in self.levels.values())

    def positions(self, cells: Cells, model: str) -> list[int]:
        """Where each of these columns stands in X."""
        if self.names is not None and cells.names is not None and cells.names != self.names:
            found = dict(zip(cells.names, range(len(cells.names))))
            missing = [name for name in self.names if name not in found]
            extra = [name for name in cells.names if name not in set(self.names)]
            if missing or extra:
                faults = [f"{kind} {names}" for kind, names in (("missing", missing), ("extra", extra)) if names]
                raise ValueError(f"X's columns differ from those that the model learned: {', '.join(faults)}")
            return [found[name] for name in self.names]
        if cells.data.shape[1] != self.count:
            raise ValueError(
                f"X has {cells.data.shape[1]} features, but {model} is expecting {self.count} features as input"
            )
        return list(range(self.count))

    def with_levels_of(self, cells: Cells, positions: list[int], rows: np.ndarray | None = None) -> "Schema":
        """These columns with any new levels in the given rows of X added. Itself if there are none."""
        levels = dict(self.levels)
        for c, known in self.levels.items():
            found, codes = self._levels_in(cells.column(positions[c]), c)
            seen = set(known)
            present = range(len(found)) if rows is None else np.unique(codes[rows]).tolist()
            new = [found[code] for code in present if found[code] not in seen]
            is_text = {isinstance(level, str) for level in known}
            if known and (odd := [level for level in new if isinstance(level, str) not in is_text]):
                raise InputTypeError(
                    f"X, column {self.name(c)!r} holds {odd[0]!r}, but its levels so far are like {known[0]!r}: "
                    "convert it to the same type"
                )
            levels[c] = known + sorted_levels(new)
            if len(levels[c]) > MAX_D:
                raise ValueError(
                    f"X, column {self.name(c)!r} has {len(levels[c]):,} levels, and each is a feature "
                    f"(at most {MAX_D}): if it holds ids, make it the task_column or drop it"
                )
        return self if levels == self.levels else dataclasses.replace(self, levels=levels)

    def _levels_in(self, column: Any, position: int) -> tuple[list[Any], np.ndarray]:
        """A column's distinct values, and each row's position among them."""
        values = np.asarray(column)
        name = f"X, column {self.name(position)!r}"
        if values.dtype.kind == "f" and np.isfinite(values).all():  # categories such as 0.5, which no id may be
            found, codes = np.unique(values, return_inverse=True)
            return found.tolist(), codes
        groups = group_rows(values, len(values), name)
        # As text, the bins of pandas.cut and the like can be saved.
        levels = [str(key) if type(key).__name__ in ("Interval", "Period", "Timedelta") else key for key in groups.keys]
        return levels, groups.spread(np.arange(len(groups.keys)))

    def matrix(self, cells: Cells, positions: list[int], warns: bool = True) -> np.ndarray:
        """The features, as contiguous doubles. A level that is not known contributes nothing."""
        kept = [positions[c] for c in range(self.count) if c != self.task]
        if not self.levels:
            if cells.names is None:
                if self.task is None:
                    return as_floats(cells.data, "X")
                if cells.data.dtype.kind in "fiub":
                    return as_floats(cells.data.take(kept, axis=1), "X")
            elif self.task is None and all(
                isinstance(kind, np.dtype) and kind.kind in "fiu" for kind in cells.data.dtypes
            ):
                whole = np.asarray(cells.data)
                return as_floats(whole if kept == sorted(kept) else whole[:, kept], "X")
        rows, at = cells.data.shape[0], 0
        if self.levels:
            check_memory(rows * self.features, "X with its categories encoded", "pass fewer rows at a time")
        X = np.zeros((rows, self.features))
        for c in range(self.count):
            if c in self.levels:
                self._mark_levels(cells.column(positions[c]), c, X[:, at:], warns)
                at += len(self.levels[c])
            elif c != self.task:
                column, name = cells.column(positions[c]), f"X, column {self.name(c)!r}"
                if is_declared_categorical(column):
                    raise InputTypeError(f"{name} is categorical, but the model takes numbers there")
                X[:, at] = as_floats(as_array(column, name), name)
                at += 1
        return X

    def _mark_levels(self, column: Any, position: int, X: np.ndarray, warns: bool) -> None:
        found, codes = self._levels_in(column, position)
        known = {level: offset for offset, level in enumerate(self.levels[position])}
        offsets = np.array([known.get(level, -1) for level in found], np.int64)[codes]
        rows = np.flatnonzero(offsets >= 0)
        X[rows, offsets[rows]] = 1.0
        if warns and len(rows) < len(codes):
            unseen = [level for level in found if level not in known]
            warn(
                f"X, column {self.name(position)!r}: the levels {unseen[:5]} were not seen in training and "
                "contribute nothing"
            )

    def read(self, X: Any, model: str) -> np.ndarray:
        """The features of X."""
        is_array = type(X) is np.ndarray and X.dtype is FLOAT and X.ndim == 2
        if is_array and X.shape[1] == self.count and X.flags.carray and not self.levels and self.task is None:
            return X
        cells = read_cells(X)
        return self.matrix(cells, self.positions(cells, model))
