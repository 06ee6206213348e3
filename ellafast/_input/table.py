"""Many rows of X, read by a schema's encoding."""

from typing import Any

import numpy as np

from .._runtime.errors import warn
from .checks import FLOAT, NO_NUMBERS, as_floats, check_finite, check_room
from .columns import read_exposures, read_groups, read_levels, read_measures, read_plain_numbers, values_of
from .design import has_nan, is_ready
from .frames import Cells, read_cells
from .ids import Groups
from .schema import Schema, Table
from .stamps import read_stamps


def _positions(names: list[Any] | None, count: int, cells: Cells, model: str) -> list[int]:
    if names is not None and cells.names is not None and cells.names != names:
        found, known = dict(zip(cells.names, range(cells.count))), set(names)
        missing = [name for name in names if name not in found]
        extra = [name for name in cells.names if name not in known]
        if missing or extra:
            faults = [f"{kind} {names}" for kind, names in (("missing", missing), ("extra", extra)) if names]
            raise ValueError(f"X's columns differ from those that the model learned: {', '.join(faults)}")
        return [found[name] for name in names]
    if cells.count != count:
        raise ValueError(f"X has {cells.count} features, but {model} is expecting {count} features as input")
    return list(range(count))


def locate(schema: Schema, cells: Cells, task: Any, model: str) -> list[int]:
    """Where each of the schema's columns stands in X, which lacks the task's column if `task` is given."""
    if schema.task is None or task is None:
        return _positions(schema.names, schema.count, cells, model)
    if cells.count == schema.count:
        raise ValueError("the ids come both from task= and from task_column: leave out task= or that column")
    names = schema.names and [name for c, name in enumerate(schema.names) if c != schema.task]
    positions = _positions(names, schema.count - 1, cells, model)
    return [*positions[: schema.task], -1, *positions[schema.task :]]


def read_features(schema: Schema, X: Any, model: str) -> np.ndarray:
    """For the models that take only plain numbers."""
    if is_ready(X, schema):
        return X
    if not schema.is_plain:
        return read_table(schema, X, None, model).features
    cells = read_cells(X).unmasked(False, advises=False)
    positions = _positions(schema.names, schema.count, cells, model)
    features = as_floats(cells.data, "X") if cells.names is None else cells.floats(positions)
    if features is None:
        check_room(cells.rows * schema.count, "X")
        features = np.empty((cells.rows, schema.count))
        for c, position in enumerate(positions):
            features[:, c] = read_plain_numbers(cells, position, schema.encoding.places[c])
    return features


def read_table(
    schema: Schema, X: Any, task: Any, model: str, warns: bool = True, centres: np.ndarray | None = None
) -> Table:
    """X by role. Infinity, and NaN unless gaps are learned, pass through for the kernels to find.

    A level that is not known contributes nothing. A gap in a column with no fill of its own gets its
    feature's entry in `centres`, or zero.
    """
    cells, places = read_cells(X).unmasked(schema.learns_missing, advises=True), schema.encoding.places
    positions = locate(schema, cells, task, model)
    if task is None and schema.task is not None:
        task = cells.ids(positions[schema.task])
    groupings = [
        read_groups(cells.ids(positions[c]), cells.rows, places[c], schema.learns_missing)
        if known is None
        else _read_category(schema, cells, positions[c], c, known, warns)
        for c, known in schema.encoding.groupings.items()
    ]
    exposures = NO_NUMBERS
    if schema.exposure is not None:
        exposures = read_exposures(cells, positions[schema.exposure], places[schema.exposure])
    return Table(_encode(schema, cells, positions, warns, centres), task, groupings, exposures)


def _encode(schema: Schema, cells: Cells, positions: list[int], warns: bool, centres: np.ndarray | None) -> np.ndarray:
    plan, learns_missing = schema.encoding, schema.learns_missing
    block = cells.floats([positions[c] for c in plan.numbers])
    if block is None and schema.is_plain and cells.names is None and not learns_missing:
        return as_floats(cells.data, "X", advice=True)
    if block is not None and len(plan.numbers) == schema.features and not (learns_missing and has_nan(block)):
        return block
    check_room(cells.rows * schema.features, "X with its categories encoded" if schema.levels else "X")
    X = np.zeros((cells.rows, schema.features))
    if block is not None:
        X[:, list(plan.numbers.values())] = block
    for c in plan.measures if block is None else schema.clocks:
        measure = plan.measures[c]
        X[:, measure.at] = read_measures(cells, positions[c], plan.places[c], measure.holding, learns_missing)
    if (at := schema.time) is not None:
        X[:, -1] = read_stamps(cells, positions[at], plan.places[at], schema.time_kind, schema.time_zone)
    for c in plan.categories:
        _mark_levels(schema, cells, positions[c], c, X, warns)
    for c, gap_at in plan.blanks.items():  # nothing is known of its values, so they count as gaps
        values = values_of(cells.column(positions[c]), plan.places[c])
        if values.dtype.kind == "f":
            check_finite(np.where(np.isnan(values), 0.0, values.astype(FLOAT)), plan.places[c])
        X[:, gap_at] = 1.0
    if learns_missing and has_nan(X):
        _fill_gaps(schema, X, centres)
    return X


def _fill_gaps(schema: Schema, X: np.ndarray, centres: np.ndarray | None) -> None:
    plan, gaps = schema.encoding, np.isnan(X)
    for a in np.flatnonzero(gaps.any(axis=0)).tolist():
        measure = plan.measures[plan.sources[a].column]
        if measure.fill is None:
            X[gaps[:, a], a] = 0.0 if centres is None else centres[a]
        else:
            X[gaps[:, a], a], X[:, measure.gap_at] = measure.fill, gaps[:, a]


def _read_category(schema: Schema, cells: Cells, position: int, c: int, known: Any, warns: bool) -> Groups:
    groups = read_levels(cells, position, place := schema.encoding.places[c], schema.learns_missing)
    if warns and (unseen := [level for level in groups.keys if level not in known and level is not None]):
        warn(f"{place}: the levels {unseen[:5]} were not seen in training and contribute nothing")
    return groups


def known_levels(cells: Cells, position: int, known: dict[Any, int]) -> list[int] | None:
    """Each row's feature, if the rows are few and all their levels are known. That saves grouping them."""
    is_known = type(ids := cells.ids(position)) is list and known.keys() >= set(ids)
    return [known[level] for level in ids] if is_known else None


def _mark_levels(schema: Schema, cells: Cells, position: int, c: int, X: np.ndarray, warns: bool) -> None:
    known = schema.encoding.categories[c]
    if marked := known_levels(cells, position, known):
        X[np.arange(len(marked)), marked] = 1.0
        return
    groups = _read_category(schema, cells, position, c, known, warns)
    features = groups.spread(np.array([known.get(level, -1) for level in groups.keys], np.int64))
    rows = np.flatnonzero(features >= 0)
    X[rows, features[rows]] = 1.0
