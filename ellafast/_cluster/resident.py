"""Shards that stay in the memory of Dask's workers, with an actor on each.

A calibration makes up to thousands of small calls, and a graph for each costs many times what the call does. An actor
needs none. But it cannot spill to disk, and nobody can redo its work: `RemoteShards` serves where either is needed.
"""

import contextlib
import itertools
import operator
import pickle
from collections.abc import Callable, Iterator
from typing import Any

import dask
import distributed
import numpy as np

from .._mixed.calibration.rebuild import Draft
from .._store.records import ROWS
from . import worker
from .remote import literal

_COPIES = 8  # of the rows that the workers' memory must have room for: the frame, its pieces, and the passes' arrays
_MOST_PIECES = 20_000  # partitions times workers; past that, Dask's own shuffle is quicker
_PATIENCE = 1.0  # seconds, between looks at whether a worker is still there


class WorkerLost(Exception):
    pass


class _Crew:
    """The actors. A call that returns nothing travels with the next one."""

    def __init__(self, futures: list[Any]) -> None:
        self.futures, self.actors = futures, [future.result() for future in futures]
        self.unsent: list[bytes] = []
        self.trips, self.names = 0, itertools.count(1)

    def tell(self, *call: Any) -> None:
        self.unsent.append(pickle.dumps(call, worker.PROTOCOL))  # now, since its arrays may change

    def ask(self, *call: Any) -> list[Any]:
        self.tell(*call)
        message, self.unsent, self.trips = pickle.dumps(self.unsent), [], self.trips + 1
        try:
            pending = [actor.answer(self.trips, message) for actor in self.actors]
            answers = list(map(self._awaited, self.futures, self.actors, pending))
        except (OSError, RuntimeError, KeyError) as error:
            raise WorkerLost from error
        results = []
        for answer in map(pickle.loads, answers):
            if isinstance(answer, Exception):
                raise answer
            results += answer
        return results

    def _awaited(self, future: Any, actor: Any, pending: Any) -> bytes:
        while True:
            with contextlib.suppress(TimeoutError):
                return pending.result(_PATIENCE)
            if future.status != "finished" or actor.trips < self.trips - 1:
                raise WorkerLost


class ResidentShards:
    def __init__(self, crew: _Crew, name: int, slots: list[np.ndarray]) -> None:
        self.crew, self.name, self.slots = crew, name, slots

    def select(self, chosen: np.ndarray) -> "ResidentShards":
        self.crew.tell(worker.Resident.select, self.name, name := next(self.crew.names), chosen)
        return ResidentShards(self.crew, name, [own[chosen[own]] for own in self.slots if chosen[own].any()])

    def map(self, method: Callable[..., Any], *shared: Any) -> Iterator[Any]:
        if method.__annotations__.get("return", Any) is None:
            self.crew.tell(worker.Resident.map, self.name, method, shared)
            return iter([None] * len(self.slots))
        return iter(self.crew.ask(worker.Resident.map, self.name, method, shared))


def _dealt(rows: np.ndarray, hands: int) -> list[np.ndarray]:
    """The slots of each hand. Tasks go out by size, back and forth, so that the hands' rows are about equal."""
    turns = np.empty(len(rows), np.int64)
    turns[np.argsort(-rows, kind="stable")] = np.arange(len(rows)) % (2 * hands)
    owners = np.minimum(turns, 2 * hands - 1 - turns)
    return [np.flatnonzero(owners == hand) for hand in range(min(hands, len(rows)))]


def _client() -> Any:
    """The one that is the current scheduler, if any."""
    client = getattr(dask.base.get_scheduler(), "__self__", None)
    return client if isinstance(client, distributed.Client) and not client.asynchronous else None


@contextlib.contextmanager
def resident_shards(partitions: list[Any], reader: worker.Reader, draft: Draft) -> Iterator[ResidentShards | None]:
    """A shard for each of the cluster's threads. None if there is no cluster, or the rows do not suit it."""
    client, records = _client(), draft.data.table("records")
    workers = client.scheduler_info(n_workers=-1)["workers"] if client else {}
    hands = iter(_dealt(records[:, ROWS], sum(own["nthreads"] for own in workers.values())) if workers else ())
    held = {at: slots for at, own in workers.items() if (slots := list(itertools.islice(hands, own["nthreads"])))}
    each_row = _COPIES * 8 * (draft.plan.row_width + 2 * len(draft.plan.labels))
    sizes = {at: each_row * records[np.concatenate(slots), ROWS].sum() for at, slots in held.items()}
    is_too_large = any(size > (workers[at]["memory_limit"] or np.inf) for at, size in sizes.items())
    if is_too_large or not 0 < len(partitions) * len(held) <= _MOST_PIECES:
        yield None
        return
    shared = literal((reader, draft.data.index, draft.terms, list(map(np.concatenate, held.values()))))
    cut = [dask.delayed(worker.cut_rows)(partition, shared) for partition in partitions]
    pieces = client.compute([dask.delayed(operator.getitem)(each, w) for w in range(len(held)) for each in cut])
    futures = [
        client.submit(
            worker.Resident,
            pickle.dumps((draft.plan, slots, records[np.concatenate(slots)]), worker.PROTOCOL),
            *pieces[w * len(cut) : (w + 1) * len(cut)],
            actor=True,
            pure=False,
            workers=[at],
            allow_other_workers=True,
        )
        for w, (at, slots) in enumerate(held.items())
    ]
    del pieces
    try:
        yield ResidentShards(_Crew(futures), 0, [own for slots in held.values() for own in slots])
    finally:
        client.cancel(futures)
