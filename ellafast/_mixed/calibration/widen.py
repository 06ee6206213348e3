"""The tasks' data under new columns: with room for new levels and gaps, or with other values in the gaps."""

import dataclasses

import numpy as np

from ..._runtime.memory import zeros
from ..._store.index import TaskIndex
from ..._store.records import HEADER, WEIGHT
from ..._store.rows import COUNT
from ..._store.tasks import TaskStore
from ..model import MixedModel
from ..plan import DataPlan

_STRAY = 0.25  # standard deviations of its column; a fill this far from the mean adds 3% to a gap's error
_REACH = 3.0  # standard deviations from a task's mean, beyond which its range was only the old fill's


def _packed_positions(moved: np.ndarray) -> np.ndarray:
    a, b = (moved[side] for side in np.tril_indices(len(moved)))
    return a * (a + 1) // 2 + b


def _spread(array: np.ndarray, width: int, *positions: np.ndarray) -> np.ndarray:
    wider = zeros((len(array), width))
    wider[:, np.concatenate(positions)] = array
    return wider


def widened(store: TaskStore, old: DataPlan, new: DataPlan) -> TaskStore:
    """A copy of the tasks' data under a plan with more features."""
    now, features = {source: at for at, source in enumerate(new.sources())}, new.d - 1
    moved = np.array([now[source] for source in old.sources()], np.int64)
    with_last = np.append(moved, features)
    quadratic = np.concatenate([with_last, features + 1 + _packed_positions(with_last)])
    places = {"records": [np.arange(HEADER), HEADER + quadratic], "ranges": [with_last, features + 1 + with_last]}
    places |= {
        name: [np.arange(new.widths[name])] for name in ("wild", "amounts", *new.term_tables) if name in new.widths
    }
    frame = [np.array([0]), 1 + moved, 1 + features + moved]
    places |= {name: [*frame, 1 + 2 * features + quadratic] for name in new.keeping.lasting}
    wider = new.new_store()
    wider.index = TaskIndex(list(store.index.ids))
    wider.replace(**{name: _spread(store.table(name), width, *places[name]) for name, width in new.widths.items()})
    if store.has_rows:
        rows, extents = store.packed_rows()
        width = wider.arena.array.shape[1]
        wider.take_rows(_spread(rows, width, moved, np.arange(features, width)), extents[:, COUNT])
    old_sources = set(old.sources())
    for source, a in now.items():
        if source.kind == "number" and source not in old_sources:  # a column that has had only gaps so far
            _set_constant(wider, new, a, new.schema.fills[source.column])
    return wider


def _set_constant(store: TaskStore, plan: DataPlan, a: int, value: float) -> None:
    """Give a new feature this value, in place of zero, in all rows so far."""
    store.table("records")[:, HEADER + a] = store.table("ranges")[:, a] = store.table("ranges")[:, plan.d + a] = value
    for name in plan.keeping.lasting:
        store.table(name)[:, 1 + a] = value  # its centre
    if store.has_rows:
        store.arena.array[:, a] = value


def _packed_row(a: int, size: int) -> np.ndarray:
    high = np.maximum(a, np.arange(size))
    return high * (high + 1) // 2 + np.minimum(a, np.arange(size))


def _add_multiple(moments: np.ndarray, size: int, a: int, gap: int, factors: np.ndarray) -> None:
    """To feature a, of `gap`, in each task's vector and packed matrix."""
    own = size + _packed_row(a, size)
    row = moments[:, own] + factors[:, None] * moments[:, size + _packed_row(gap, size)]
    row[:, a] = np.maximum(row[:, a] + factors * row[:, gap], 0.0)
    moments[:, own] = row
    moments[:, a] += factors * moments[:, gap]


def _present(records: np.ndarray, d: int, a: int, gap: int, fill: float) -> np.ndarray:
    """Each task's weight of rows without a gap, and their sums of feature a and its square, taken from the fill."""
    beyond, variance = records[:, HEADER + a] - fill, records[:, HEADER + d + a * (a + 3) // 2]
    return records[:, WEIGHT] * np.array([1 - records[:, HEADER + gap], beyond, variance + beyond**2])


def _mean_and_spread(sums: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    mean, square = sums[1:] / np.where(sums[0] > 0, sums[0], np.inf)
    return mean, np.sqrt(np.maximum(square - mean**2, 0.0))


def _move_gaps(store: TaskStore, plan: DataPlan, a: int, gap: int, old: float, new: float) -> None:
    """Give feature a the new value in all rows so far that have this gap."""
    records, ranges, d = store.table("records"), store.table("ranges"), plan.d
    mean, spread = _mean_and_spread(_present(records, d, a, gap, old))
    has_gaps, has_values = ranges[:, d + gap] > 0, ranges[:, gap] == 0
    for end, side, outer in ((ranges[:, a], -1, np.minimum), (ranges[:, d + a], 1, np.maximum)):
        inner = np.where(end == old, old + side * np.minimum(side * mean + _REACH * spread, 0.0), end)
        end[has_gaps] = np.where(has_values, outer(inner, new), new)[has_gaps]
    _add_multiple(records[:, HEADER:], d, a, gap, np.full(len(records), new - old))
    for table in map(store.table, plan.keeping.lasting):
        centres, scales = table[:, 1:d], table[:, d : 2 * d - 1]
        scales[(scales[:, a] == 0) & (scales[:, gap] > 0), a] = 1 / abs(new - old)  # constant so far, so any will do
        factors = (new - old) * scales[:, a] / np.where(scales[:, gap] > 0, scales[:, gap], np.inf)
        _add_multiple(table[:, 2 * d - 1 :], d, a, gap, factors)
        centres[:, a] += (new - old) * centres[:, gap]
    if store.has_rows:
        store.arena.array[store.arena.array[:, gap] == 1, a] = new


def refilled(model: MixedModel) -> MixedModel | None:
    """To be calibrated, if a fill has strayed from its column's mean, as one from a stream's first rows will."""
    if model.paths and model.plan.keeping.drops_rows:  # its filters have taken the fills in
        return None
    plan, fills, records = model.plan, {}, model.store.table("records")[model.tame()]
    at = {(source.column, source.kind): a for a, source in enumerate(model.schema.sources())}
    for c, fill in model.schema.fills.items():
        sums = _present(records, plan.d, at[c, "number"], at[c, "gap"], fill).sum(axis=1)
        mean, spread = _mean_and_spread(sums)
        if sums[0] > 1e-9 * records[:, WEIGHT].sum() and abs(mean) > max(_STRAY * spread, 1e-9 * abs(fill)):
            fills[c] = fill + float(mean)
    if not fills:
        return None
    store, rows = model.store.copy(), np.zeros((2, model.schema.features))
    for c, fill in fills.items():
        rows[:, at[c, "number"]] = model.schema.fills[c], fill
    for a, (source, old, new) in enumerate(zip(plan.sources(), *plan.features(rows))):  # curves move with it
        if old != new:
            _move_gaps(store, plan, a, at[source.column, "gap"], old, new)
    return model.on(store, plan.with_schema(dataclasses.replace(model.schema, fills=model.schema.fills | fills)))
