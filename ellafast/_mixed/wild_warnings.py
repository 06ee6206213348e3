"""Telling the user which value lies beyond the fences."""

from typing import Any

import numpy as np

from .._input.checks import NO_INTEGERS, check_finite
from .._input.design import Design
from .._input.schema import Schema
from .._input.stamps import as_times
from .._runtime.errors import warn
from .model import MixedModel


def _first_cell(model: MixedModel, X: np.ndarray, rows: np.ndarray) -> tuple[int, str, float] | None:
    """The row, place and value of the first wild feature."""
    outside = (X[rows] < model.fences.low[:-1]) | (X[rows] > model.fences.high[:-1])
    if not outside.any():
        return None
    at, a = divmod(int(outside.argmax()), X.shape[1])
    return rows[at], f"X, row {rows[at]}, column {model.schema.source_names()[a]!r}", X[rows[at], a]


def warn_of_query(model: MixedModel, X: np.ndarray, slots: np.ndarray) -> None:
    check_finite(X[:, : model.schema.features], "X", model.schema.source_names(), advice=True)
    if cell := _first_cell(model, X, np.arange(len(X))):
        row, place, value = cell
        task = f"task {model.store.index.ids[slots[row]]!r}" if slots[row] >= 0 else "a task never seen"
        warn(f"{place} is {value:g}, far outside all that was learned, for {task}")


def _warn_of_task(task: Any, place: str, value: float, others: int) -> None:
    more = f" So do {others:,} more tasks." if others else ""
    warn(
        f"task {task!r} holds a value far outside all others: {place} is {value:g}.{more} Such a task is marked odd "
        "and does not move the others. If it is a mistake, forget the task or send its rows again with decay=0"
    )


def warn_of_wild(
    model: MixedModel, newly: np.ndarray, design: Design | None = None, slots: np.ndarray = NO_INTEGERS
) -> None:
    """Of the first wild value in a call's rows, whose tasks have these slots; or else of a `newly` wild task."""
    ids, names, (low, high, _) = model.store.index.ids, model.schema.source_names(), model.fences
    for t in np.flatnonzero(model.store.table("wild")[slots, 0]).tolist() if design else ():
        assert design is not None
        rows, y, others = design.groups.rows_of(t), design.y, int((newly != slots[t]).sum())
        if cell := _first_cell(model, model.plan.features(design.X), rows):
            return _warn_of_task(ids[slots[t]], *cell[1:], others)
        if len(outside := rows[(y[rows] < low[-1]) | (y[rows] > high[-1])]):
            return _warn_of_task(ids[slots[t]], f"y, row {outside[0]}", y[outside[0]], others)
    if len(newly):
        lowest, highest = model.store.table("ranges")[newly[0]].reshape(2, -1)
        a = int(((lowest < low) | (highest > high)).argmax())
        place = f"column {names[a]!r}" if a < len(names) else "y"
        value = lowest[a] if lowest[a] < low[a] else highest[a]
        _warn_of_task(ids[newly[0]], f"{place} in one of its rows", value, len(newly) - 1)


def warn_of_strays(schema: Schema, design: Design, rows: np.ndarray) -> None:
    """These rows of a call have times far from all others."""
    if len(rows := rows[design.weights[rows] > 0] if len(design.weights) else rows):
        (time,) = as_times(design.X[rows[:1], schema.shown], schema.time_kind, schema.time_zone)
        more = f" So are those of {len(rows) - 1:,} more rows." if len(rows) > 1 else ""
        warn(
            f"X, row {rows[0]}, column {schema.name(schema.time or 0)!r}: the time {time} is far from all others."
            f"{more} Such a row is taken for a mistake, and is left out unless more rows join it"
        )
