"""From features back to the columns of X, for the tables and pictures that are about one column."""

from typing import Any

import numpy as np

from .schema import Schema


def position_of(schema: Schema, column: Any) -> int:
    """Of a column of X that holds a feature."""
    names = [schema.name(c) for c in range(schema.count)]
    roles = {schema.task: "is the task_column", schema.exposure: "is the exposure_column"}
    roles |= dict.fromkeys(schema.groups, "is in group_columns: see group_table")
    roles |= dict.fromkeys(schema.blank, "has held only gaps")
    is_position = isinstance(column, int | np.integer) and not isinstance(column, bool)
    if schema.names is not None and type(column).__hash__ is not None and column in names:
        c = names.index(column)
    elif is_position and -schema.count <= column < schema.count:
        c = int(column) % schema.count
    elif schema.names is None and isinstance(column, str) and column in (stems := [f"x{c}" for c in names]):
        c = stems.index(column)
    else:
        features = [name for c, name in enumerate(names) if c not in roles]
        raise ValueError(f"column must be one of {features[:20]} or a position in X, not {column!r}")
    if c in roles:
        raise ValueError(f"column must hold a feature, but {names[c]!r} {roles[c]}")
    return c


def features_of(schema: Schema, c: int, kind: str | None = None) -> list[int]:
    kinds = (None, "number") if c == schema.time else (None,)
    return [a for a, source in enumerate(schema.sources()) if source.column == c and kind in (*kinds, source.kind)]


def as_typed(schema: Schema, c: int, values: np.ndarray) -> np.ndarray:
    """A feature's numbers as its column holds them: dates as dates, in UTC if a feature's had a zone."""
    if (holding := schema.time_kind if c == schema.time else schema.clocks.get(c, "number")) == "number":
        return values
    is_date = holding == "date"
    if is_date and not (values[~np.isnan(values)] % 1).any():
        return values.astype("M8[D]")
    return np.round(values * 86_400e6).astype("M8[us]" if is_date else "m8[us]")


def numbers_of(schema: Schema, features: np.ndarray, c: int) -> np.ndarray:
    values = features[:, features_of(schema, c, "number")[0]]
    return np.where(features[:, features_of(schema, c, "gap")].any(axis=1), np.nan, values)


def natural_column(schema: Schema, features: np.ndarray) -> int | None:
    """The time column, or the first date or duration that varies, or else the only number that does."""
    if schema.time is not None:
        return schema.time
    numbers = {s.column: numbers_of(schema, features, s.column) for s in schema.sources() if s.kind == "number"}
    varying = [c for c, values in numbers.items() if len(np.unique(values[~np.isnan(values)])) > 1]
    return next((c for c in varying if c in schema.clocks), varying[0] if len(varying) == 1 else None)
