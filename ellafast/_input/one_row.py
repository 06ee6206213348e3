"""One row, as a dict or a sequence."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .._jit.kernel import entry_of
from .._runtime.errors import InputTypeError
from .checks import FLOAT, NO_INTEGERS
from .columns import days_of_cell
from .frames import Cells
from .ids import PLAIN_IDS, Groups
from .row_kernels import read_numbers
from .schema import Schema
from .stamps import stamp_of

_NUMBERS = {float, int, bool, np.float64, np.float32, np.int64, np.int32, np.bool_}
ONE_ROW = np.array([0, 1], np.int64)


class RowCells(Cells):
    """Each cell keeps its own type."""

    def __init__(self, names: list[Any] | None, values: list[Any]) -> None:
        super().__init__(np.fromiter(values, object, len(values))[None])
        self.names, self.values = names, values

    def ids(self, position: int) -> Any:
        value = self.values[position]
        return [value] if type(value) in PLAIN_IDS else self.column(position)

    def is_numeric(self, position: int) -> bool:
        value = self.values[position]
        return type(value) in _NUMBERS and value == value and abs(value) < 1e300

    def floats(self, positions: list[int]) -> np.ndarray | None:
        return np.array([[self.values[c] for c in positions]], FLOAT) if all(map(self.is_numeric, positions)) else None


def _gaps(schema: Schema) -> dict[Any, None]:
    """What a dict is taken to hold under the keys that it may leave out."""
    if schema.names is None or not schema.learns_missing:
        return {}
    return {schema.names[c]: None for c in (*schema.encoding.columns, *schema.groups)}


def row_cells(row: Any, schema: Schema | None = None) -> RowCells:
    """For the readers of a whole X."""
    if schema and isinstance(row, Mapping) and (gaps := _gaps(schema)):
        if extra := [key for key in row if key not in gaps and key not in (schema.names or ())]:
            raise ValueError(
                f"row has the extra keys {extra}, and the model's columns are {(schema.names or [])[:20]}. The first "
                "call fixes them, so give it every key, with None for a gap"
            )
        row = {**gaps, **row}
    if hasattr(row, "_asdict"):
        row = row._asdict()
    if hasattr(row, "items"):  # also a row of a pandas frame
        items = list(row.items())
        names = [name for name, _ in items]
        if len(set(names)) < len(names):
            raise ValueError("row has a name twice")
        return RowCells(names, [value for _, value in items])
    if (isinstance(row, Sequence) and not isinstance(row, str | bytes)) or (type(row) is np.ndarray and row.ndim == 1):
        return RowCells(None, list(row))
    shape = f" of shape {row.shape}" if hasattr(row, "shape") else ""
    raise InputTypeError(f"row must be a dict or a sequence of one row's values, not a {type(row).__name__}{shape}")


class RowReader:
    """Reads ordinary rows into `X`, `exposure` and `groupings`, quickly. It declines any other, and judges none."""

    def __init__(self, schema: Schema, like: Any, has_id: bool, X: np.ndarray) -> None:
        """For rows of this one's type. `has_id`: whether the task's column is in the row."""
        by_name, self._is_array = type(like) is dict, type(like) is np.ndarray
        columns = [c for c in range(schema.count) if has_id or c != schema.task]
        keys = {c: schema.name(c) if by_name else position for position, c in enumerate(columns)}
        plan, self.count, self.X, self.exposure = schema.encoding, len(columns), X, 1.0
        packed = {at: keys[c] for c, at in plan.numbers.items() if c not in schema.fills}  # the rest go one by one
        # The kernel knows keys by their address, so they stay here. A dict's own come first, for later ones share them.
        self._places = dict.fromkeys(like if by_name and len(like) == self.count else (), -1)
        self._places |= {key: at for at, key in packed.items()}
        self._cells = np.array([(id(_NUMBERS), by_name), *zip(map(id, self._places), self._places.values())], np.int64)
        self._read_numbers = entry_of(read_numbers)
        self._flat: Any = X.reshape(-1)
        self._features: Any = self._flat.data  # a memoryview takes a number in a third of the time
        self._measures = [(keys[c], *measure) for c, measure in plan.measures.items() if measure.at not in packed]
        self._levels = [(keys[c], places) for c, places in plan.categories.items()]
        self._groups: list[Any] = [(keys[c], [None], known) for c, known in plan.groupings.items()]
        self.groupings = [Groups(level, level, ONE_ROW, NO_INTEGERS) for _, level, _ in self._groups]
        self._id, self._exposure = ([keys[c]] if c in keys else [] for c in (schema.task, schema.exposure))
        self._gaps = _gaps(schema) if by_name else {}
        self._time = [(keys[c], schema.time_kind, schema.time_zone) for c in [schema.time] if c is not None]
        self._has_more = bool(self._measures or self._levels or self._groups or self._exposure or self._time)
        self._is_plain = not (self._has_more or self._id)

    @staticmethod
    def suits(schema: Schema) -> bool:
        return schema.features > 0 and not schema.blank

    def read(self, row: Any, task: Any) -> Any:
        """Returns the task's id, or None to decline."""
        if self._is_array:
            if row.ndim != 1 or row.dtype.kind != "f":
                return None
            row = row.tolist()
        if len(row) != self.count and not (self._gaps and len(row := self._gaps | row) == self.count):
            return None
        if not self._read_numbers(row, self._cells, self._flat):
            return None
        if self._is_plain and type(task) in PLAIN_IDS:
            return task
        try:
            if self._has_more and not self._read_more(row):
                return None
            if self._id:
                task = row[self._id[0]]
        except (LookupError, TypeError, ValueError, OverflowError):
            return None
        return task if type(task) in PLAIN_IDS else int(task) if type(task) is np.int64 else None

    def _read_more(self, row: Any) -> bool:
        features = self._features
        for key, a, holding, fill, gap_at in self._measures:
            if (cell := row[key]) is None or (type(cell) in _NUMBERS and cell != cell):
                if fill is None:
                    return False
                features[a], features[gap_at] = fill, 1.0
            elif holding != "number":
                features[a] = days_of_cell(cell, holding)
            elif type(cell) in _NUMBERS and abs(cell) < 1e300:
                features[a] = float(cell)
            else:
                return False
        for key, kind, zone in self._time:
            features[-1] = stamp = stamp_of(row[key], kind, zone)
            if stamp != stamp:
                return False
        for key, places in self._levels:
            if type(level := row[key]) not in PLAIN_IDS:
                if not (level is None or (type(level) is float and level != level)):
                    return False
                level = None
            features[places[level]] = 1.0
        for key, own, known in self._groups:
            own[0] = level = int(level) if type(level := row[key]) is np.int64 else level
            if type(level) not in PLAIN_IDS or (known is not None and level not in known):
                return False
        for key in self._exposure:
            self.exposure = row[key] + 0.0
            if not (type(self.exposure) is float and 0 < self.exposure < 1e300):
                return False
        return True
