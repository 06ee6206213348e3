"""The groups of rows that totals are taken over."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from .checks import NO_INTEGERS
from .frames import Cells, FrameCells, read_cells
from .ids import Groups, group_codes, group_rows
from .libraries import without_columns
from .roles import find_column
from .schema import Schema

_RESULTS = "prediction", "lower", "upper"


def _position(cells: Cells, column: Any) -> int:
    if (position := find_column(column, cells.names, cells.count)) is not None:
        return position
    known = "positions in X" if cells.names is None else f"some of X's columns {cells.names[:20]}"
    shown = repr(column) if np.ndim(column) == 0 else f"a {type(column).__name__}"
    raise ValueError(f"by must name {known}, not {shown}. For other labels pass a dict, as in by={{'store': ids}}")


def read_by(schema: Schema, X: Any, by: Any) -> tuple[Cells, Groups, dict[Any, list[Any]]]:
    """X without the columns that only `by` uses; its groups, in order of first appearance; and their labels."""
    cells = read_cells(X)
    if isinstance(by, Mapping):
        columns = dict(by)
    else:
        positions = [
            _position(cells, column) for column in (by if isinstance(by, list) else [] if by is None else [by])
        ]
        columns = {cells.names[c] if cells.names else f"x{c}": cells.ids(c) for c in positions}
    if taken := [name for name in columns if name in _RESULTS]:
        raise ValueError(f"by names the column {taken[0]!r}, which the result has too: rename it")
    parts = {name: group_rows(values, cells.rows, f"by, column {name!r}") for name, values in columns.items()}
    groups, firsts, codes = Groups([], [], np.array([0, cells.rows], np.int64), NO_INTEGERS), NO_INTEGERS, {}
    for name, part in parts.items():
        codes[name] = part.spread(np.arange(len(part.ids)))
        firsts, *runs = group_codes(groups.spread(np.arange(len(groups.starts) - 1)) * len(part.ids) + codes[name])
        groups = Groups([], [], *runs)
    labels = {name: [part.ids[code] for code in codes[name][firsts].tolist()] for name, part in parts.items()}
    if isinstance(cells, FrameCells) and schema.names and not isinstance(by, Mapping):
        extra = [name for name in columns if name not in schema.names]
        cells = read_cells(without_columns(cells.data, extra)) if extra else cells
    return cells, groups, labels
