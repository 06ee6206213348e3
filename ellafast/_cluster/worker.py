"""What runs on Dask's workers. Each is a pure function, so that lost work can simply be redone."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .._ella.settings import Settings
from .._ella.summarizer import Summarizer
from .._input.checks import NO_NUMBERS, read_target
from .._input.design import Design, gather_rows
from .._input.ids import key_of
from .._input.labels import encode_labels
from .._input.schema import Schema, read_cells
from .._mixed.model import MixedModel
from .._mixed.shards import Shard
from .._runtime.memory import scratch
from .._store.index import TaskIndex
from .._store.merge import merge_records
from .._store.rows import COUNT, compact_rows


class Summaries(NamedTuple):
    ids: list[Any]
    records: np.ndarray


class Reader(NamedTuple):
    """How a partition becomes rows."""

    columns: Schema
    classes: np.ndarray | None
    y: Any
    task: Any
    counts: bool

    def rows(self, partition: Any) -> Design:
        X, y, count = self.columns.read(partition[self.columns.names], "the model"), partition[self.y], len(partition)
        y = (
            read_target(y, count, self.counts)
            if self.classes is None
            else encode_labels(y, self.classes, count, NO_NUMBERS)
        )
        return gather_rows(X, y, NO_NUMBERS, partition[self.task])


def survey(partition: Any, names: list[Any], task: int | None, categories: bool, y: Any) -> tuple[Any, Any] | None:
    """A partition's columns with their levels and, if `y` is given, its distinct labels."""
    if not len(partition):
        return None
    cells = read_cells(partition[names])
    columns = Schema.of(cells, task, categories, whole=False).with_levels_of(cells, list(range(len(names))))
    return columns, None if y is None else np.asarray(partition[y].drop_duplicates())


def summarize(partition: Any, reader: Reader, settings: Settings) -> Summaries | None:
    if not len(partition):
        return None
    store = Summarizer(settings, reader.columns).summarize(reader.rows(partition))
    return Summaries(store.index.ids, store.table("records").copy())


def merge(*parts: Summaries | None) -> Summaries | None:
    """Moments of the same tasks, merged, in order of first appearance."""
    index, slots, present = TaskIndex(), [], [part for part in parts if part is not None]
    if not present:
        return None
    for ids, _ in present:
        keys = list(map(key_of, ids))
        slots.append(index.find_keys(keys))
        index.admit(ids, keys, slots[-1])
    records = np.zeros((len(index.ids), present[0].records.shape[1]))
    for part, places in zip(present, slots):
        merge_records(records, places, _own(part.records), scratch(records.shape[1] + 8))
    return Summaries(index.ids, records)


def load_shard(partition: Any, reader: Reader, family: int) -> tuple[Any, ...]:
    """The ids, moments, rows and extents of whole tasks. A plain tuple, so that Dask can size and spill it."""
    state = MixedModel(reader.columns, reader.classes, family, True, 0)
    if len(partition):
        rows = reader.rows(partition)
        state.change(rows.groups.ids, rows.groups.keys, lambda slots: state.take_in(rows, slots, 1.0, 1))
    return state.store.index.ids, state.store.table("records").copy(), *state.store.packed_rows()


def select(shard: tuple[Any, ...], chosen: np.ndarray) -> tuple[Any, ...]:
    ids, records, arena, extents = shard
    extents = extents[chosen]
    rows = np.empty((extents[:, COUNT].sum(), arena.shape[1]))
    compact_rows(_own(arena), extents, rows)
    return [ids[t] for t in chosen], records[chosen], rows, extents


def run_on_shard(shard: tuple[Any, ...], width: int, function: Callable[..., Any], *arguments: Any) -> Any:
    """The tasks have no earlier rows, so their stand-ins, of this width, are zeros."""
    records, arena, extents = map(_own, shard[1:])
    return function(
        Shard((records, arena, extents, np.zeros((len(records), width))), np.arange(len(records))), *arguments
    )


def predict(partition: Any, model: Any, names: list[Any], task: Any, empty: Any) -> Any:
    if not len(partition):
        return empty
    values = model.predict(partition[names], None if task in names else partition[task])
    return type(empty)(values, index=partition.index, name=empty.name, dtype=empty.dtype)


def _own(array: np.ndarray) -> np.ndarray:
    """What came over the wire or from disk may be read-only or unaligned."""
    return np.require(array, requirements=["C", "A", "W"])
