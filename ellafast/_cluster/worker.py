"""What runs on Dask's workers. All but `Resident` are pure functions, so that lost work can simply be redone."""

import copy
import pickle
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .._ella.settings import Settings
from .._ella.summarizer import Summarizer
from .._input.checks import read_numbers, read_weights
from .._input.clock import Timing
from .._input.design import Design
from .._input.hashes import stable_hashes
from .._input.labels import encode_labels
from .._input.schema import Schema
from .._input.survey import Finding, first_findings
from .._input.table import read_table
from .._input.weights import WeightSurvey
from .._mixed.calibration.reclock import timing_of
from .._mixed.plan import DataPlan
from .._mixed.tasks.shards import LocalShards, Shard
from .._mixed.terms.term import learning
from .._runtime.memory import zeros
from .._store.index import TaskIndex
from .._store.rows import COUNT, compact_rows
from .._store.tasks import TaskStore

PROTOCOL = 4  # of pickles: later ones can give read-only arrays, which kernels refuse


class Summaries(NamedTuple):
    """Of some rows, with a row in each table for each of their tasks."""

    ids: list[Any]
    tables: dict[str, np.ndarray]
    weights: list[WeightSurvey]
    terms: dict[str, Any]


class Reader(NamedTuple):
    """How a partition becomes rows."""

    plan: DataPlan
    y: Any
    task: Any
    sample_weight: Any

    def design(self, partition: Any) -> Design | None:
        """None if it has no rows that count."""
        if (weights := _weights_in(partition, self.sample_weight)) is None:
            return None
        schema, classes, count = self.plan.schema, self.plan.classes, len(partition)
        task = partition[self.task] if schema.task is None else None
        table = read_table(schema, partition[schema.names], task, "the model", warns=False)
        y = (
            read_numbers(partition[self.y], "y", count)
            if classes is None
            else encode_labels(partition[self.y], classes, count, weights)
        )
        if len(table.exposures) and not (table.exposures * (weights if len(weights) else 1)).any() and not y.any():
            return None
        return self.plan.design(table, y, weights)


def _weights_in(partition: Any, column: Any) -> np.ndarray | None:
    if not len(partition) or (
        column is not None and not read_numbers(partition[column], "sample_weight", len(partition)).any()
    ):
        return None
    return read_weights(None if column is None else partition[column], len(partition))


def with_task_hashes(partition: Any, task: Any, name: str) -> Any:
    """Under text names, as a shuffle needs. Dask's own hash would tell equal ids apart by their dtype or unit."""
    return partition.set_axis([f"c{c}" for c in range(partition.shape[1])], axis=1).assign(
        **{name: stable_hashes(partition[task])}
    )


def with_names(partition: Any, names: Any) -> Any:
    return partition.iloc[:, : len(names)].set_axis(names, axis=1)


def survey(
    partition: Any, schema: Schema, categories: bool, y: Any, sample_weight: Any
) -> tuple[dict[int, Finding], Any] | None:
    """What a partition shows of its columns and, if `y` is given, its distinct labels."""
    if (weights := _weights_in(partition, sample_weight)) is None:
        return None
    findings = first_findings(schema, partition[schema.names], weights, is_partition=True) if categories else {}
    counted = partition[weights > 0] if len(weights) else partition
    return findings, None if y is None else np.asarray(counted[y].drop_duplicates())


def time_rows(partition: Any, reader: Reader, among: int) -> Timing | None:
    """What a partition, of a frame with so many rows, shows of the clock."""
    if (design := reader.design(partition)) is None:
        return None
    firsts = design.groups.starts[:-1]
    hashes = stable_hashes(
        partition[reader.task].iloc[design.groups.order[firsts] if len(design.groups.order) else firsts]
    )
    return timing_of(reader.plan, design, (hashes % 2**52).astype(np.int64), among)


def _summaries(store: TaskStore, weights: list[WeightSurvey], terms: dict[str, Any]) -> Summaries:
    return Summaries(store.index.ids, {name: store.table(name).copy() for name in store.tables}, weights, terms)


def summarize(partition: Any, reader: Reader) -> Summaries | None:
    """What can be merged: moments, ranges and amounts, and the levels."""
    if (design := reader.design(partition)) is None:
        return None
    store, terms = reader.plan.new_store(with_rows=False), reader.plan.new_terms()
    reader.plan.take_in(store, design, terms)
    weights = [] if reader.sample_weight is None else [WeightSurvey.of(design, reader.plan.family.name)]
    return _summaries(store, weights, terms)


def merge(plan: DataPlan, *parts: Summaries | None) -> Summaries | None:
    """In order of first appearance."""
    store, terms, present = plan.new_store(with_rows=False), plan.new_terms(), list(filter(None, parts))
    for part in present:
        plan.merge(store, part.ids, part.tables)
        for name, term in learning(terms).items():
            term.merge(part.terms[name])
    return _summaries(store, [survey for part in present for survey in part.weights], terms) if present else None


def fit_tasks(partition: Any, reader: Reader, settings: Settings) -> Summaries | None:
    """ELLA's single-task fits, for a partition of whole tasks."""
    if (design := reader.design(partition)) is None:
        return None
    return _summaries(Summarizer(settings, reader.plan.schema).summarize(design), [], {})


def load_shard(partition: Any, reader: Reader, index: TaskIndex, terms: dict[str, Any]) -> Shard | None:
    """A partition of whole tasks, which have their slots from `index`. The terms know all their levels already."""
    if (design := reader.design(partition)) is None:
        return None
    store = reader.plan.new_store()
    shard = reader.plan.shard(store, reader.plan.take_in(store, design, terms))
    shard.slots = index.find_keys(design.groups.keys)
    return shard


class Piece(NamedTuple):
    """Some tasks' stored rows from one partition."""

    places: np.ndarray  # of the tasks, among those of their worker
    counts: np.ndarray
    rows: np.ndarray


def cut_rows(partition: Any, shared: tuple[Reader, TaskIndex, dict[str, Any], list[np.ndarray]]) -> list[Piece | None]:
    """A piece for each worker, given the slots of its tasks. The terms know all their levels already."""
    reader, index, terms, hands = shared
    if (design := reader.design(partition)) is None:
        return [None] * len(hands)
    store, own = reader.plan.new_store(), np.full(len(index.ids), -1)
    own[index.find_keys(design.groups.keys)] = reader.plan.take_in(store, design, terms)
    pieces: list[Piece | None] = []
    for slots in hands:
        places = np.flatnonzero(own[slots] >= 0)
        extents = store.extents[own[slots[places]]]
        compact_rows(store.arena.array, extents, rows := zeros((int(extents[:, COUNT].sum()), reader.plan.row_width)))
        pieces.append(Piece(places, extents[:, COUNT].copy(), rows))
    return pieces


def _joined(pieces: list[Piece], tasks: int, width: int) -> tuple[np.ndarray, np.ndarray]:
    """The rows task after task, each in the order of the partitions, and their counts."""
    counts = np.zeros(tasks, np.int64)
    for piece in pieces:
        counts[piece.places] += piece.counts
    rows, ends = zeros((int(counts.sum()), width)), np.cumsum(counts) - counts
    for places, own, more in pieces:
        ends[places] += own
        rows[np.repeat(ends[places] - np.cumsum(own), own) + np.arange(len(more))] = more
    return rows, counts


class Resident:
    """The actor that holds one worker's shards, in named sets. The first, 0, has all its tasks."""

    trips = 0

    def __init__(self, tasks: bytes, *pieces: Piece | None) -> None:
        plan, hands, records = pickle.loads(tasks)
        store, own = plan.new_store(), list(range(len(records)))
        store.admit(own, own)
        store.replace(records=records)
        store.take_rows(*_joined(list(filter(None, pieces)), len(records), plan.row_width))
        shards = []
        for slots, end in zip(hands, np.cumsum(list(map(len, hands)))):
            shards.append(plan.shard(store, np.arange(end - len(slots), end)))
            shards[-1].slots = slots
        self.sets = {0: LocalShards(shards, len(shards))}

    def select(self, name: int, new: int, chosen: np.ndarray) -> list[Any]:
        self.sets[new] = self.sets[name].select(chosen)
        return []

    def map(self, name: int, method: Callable[..., Any], shared: tuple[Any, ...]) -> list[Any]:
        return list(self.sets[name].map(method, *shared))

    def answer(self, trip: int, message: bytes) -> bytes:
        """Make some calls. Returns the last one's result, or an error."""
        if trip != self.trips + 1:
            raise RuntimeError("this actor was made anew, and lacks the earlier calls")
        self.trips = trip
        try:
            results = [method(self, *rest) for method, *rest in map(pickle.loads, pickle.loads(message))]
        except Exception as error:
            return pickle.dumps(error, PROTOCOL)
        return pickle.dumps(results[-1], PROTOCOL)


def slots_of(shard: Shard | None) -> np.ndarray:
    return np.zeros(0, np.int64) if shard is None else shard.slots


def run_on_shard(shard: Shard, call: tuple[Callable[..., Any], tuple[Any, ...]]) -> tuple[Shard, Any]:
    (method, shared), shard = call, copy.copy(shard)
    return shard, method(shard, *shared)


def predict(partition: Any, call: tuple[Any, list[Any], Any, Any]) -> Any:
    model, names, task, empty = call
    if not len(partition):
        return empty
    values = model.predict(partition[names], None if task in names else partition[task])
    return type(empty)(values, index=partition.index, name=empty.name, dtype=empty.dtype)
