"""What runs on Dask's workers. Each is a pure function, so that lost work can simply be redone."""

import copy
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .._ella.settings import Settings
from .._ella.summarizer import Summarizer
from .._input.checks import NO_NUMBERS, read_numbers
from .._input.design import Design, gather_rows
from .._input.ids import key_of
from .._input.labels import encode_labels
from .._input.schema import Roles, Schema
from .._mixed import learn
from .._mixed.families import Family
from .._mixed.shards import Shard
from .._mixed.task_data import DataPlan
from .._runtime.memory import scratch
from .._store.index import TaskIndex
from .._store.merge import merge_records


class Summaries(NamedTuple):
    ids: list[Any]
    records: np.ndarray


class Reader(NamedTuple):
    """How a partition becomes rows."""

    schema: Schema
    classes: np.ndarray | None
    y: Any
    task: Any
    family: Family | None

    def design(self, partition: Any) -> Design:
        task, count = partition[self.task] if self.schema.task is None else None, len(partition)
        table = self.schema.read_table(partition[self.schema.names], task, "the model")
        if self.classes is None:
            y = read_numbers(partition[self.y], "y", count)
        else:
            y = encode_labels(partition[self.y], self.classes, count, NO_NUMBERS)
        if self.family is not None:
            self.family.check_target(y)
        return gather_rows(table.features, y, NO_NUMBERS, table.task)


def survey(partition: Any, names: list[Any], roles: Roles, categories: bool, y: Any) -> tuple[Schema, Any] | None:
    """A partition's columns with their levels and, if `y` is given, its distinct labels."""
    if not len(partition):
        return None
    X = partition[names]
    schema = Schema.first(X, roles, categories, whole=False).grown_by(X, None, NO_NUMBERS, "the model")
    return schema, None if y is None else np.asarray(partition[y].drop_duplicates())


def summarize(partition: Any, reader: Reader, settings: Settings) -> Summaries | None:
    if not len(partition):
        return None
    store = Summarizer(settings, reader.schema).summarize(reader.design(partition))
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
        merge_records(records, places, np.array(part.records), scratch(records.shape[1] + 8))
    return Summaries(index.ids, records)


def load_shard(partition: Any, reader: Reader, plan: DataPlan, index: TaskIndex) -> Shard | None:
    """A partition of whole tasks, which have their slots from `index`."""
    if not len(partition):
        return None
    store, design = plan.new_store(), reader.design(partition)
    shard = plan.shard(store, learn.add_rows(plan, store, design, 1.0, 1))
    shard.slots = index.find_keys(design.groups.keys)
    return shard


def slots_of(shard: Shard | None) -> np.ndarray:
    return np.zeros(0, np.int64) if shard is None else shard.slots


def run_on_shard(shard: Shard, call: tuple[Callable[..., Any], tuple[Any, ...]]) -> tuple[Shard, Any]:
    (method, shared), shard = call, copy.copy(shard)
    return shard, method(shard, *shared)


def predict(partition: Any, model: Any, names: list[Any], task: Any, empty: Any) -> Any:
    if not len(partition):
        return empty
    values = model.predict(partition[names], None if task in names else partition[task])
    return type(empty)(values, index=partition.index, name=empty.name, dtype=empty.dtype)
