"""Tasks whose rows live on Dask's workers, as calibration sees them."""

import operator
import uuid
from collections.abc import Callable, Iterator
from typing import Any

import dask
import numpy as np

from .._mixed.tasks.shards import Shard
from . import worker


def literal(value: Any) -> Any:
    """A value as one node of the graph, which Dask neither hashes nor looks into."""
    sealed = dask.delayed(_Sealed(value), name=f"ellafast-{uuid.uuid4().hex}", traverse=False)
    return dask.delayed(getattr)(sealed, "value")


class _Sealed:
    def __init__(self, value: Any) -> None:
        self.value = value


class RemoteShards:
    """Each `map` gives new shards, so that Dask can redo lost work. A shard's rows are shared with the one before."""

    def __init__(self, shards: list[Any], slots: list[np.ndarray]) -> None:
        self.shards = [shard for shard, own in zip(shards, slots) if len(own)]
        self.slots = [own for own in slots if len(own)]

    def select(self, chosen: np.ndarray) -> "RemoteShards":
        marks = literal(chosen)
        shards = dask.persist(*(dask.delayed(Shard.select)(shard, marks) for shard in self.shards))
        return RemoteShards(list(shards), [own[chosen[own]] for own in self.slots])

    def map(self, method: Callable[..., Any], *shared: Any) -> Iterator[Any]:
        common, part = literal((method, shared)), dask.delayed(operator.getitem)
        pairs = [dask.delayed(worker.run_on_shard)(shard, common) for shard in self.shards]
        both = dask.persist(*(part(pair, side) for side in (0, 1) for pair in pairs))
        self.shards = list(both[: len(pairs)])
        return iter(dask.compute(*both[len(pairs) :]))
