"""Tasks whose rows live on Dask's workers, as calibration sees them."""

import uuid
from collections.abc import Callable, Iterator
from typing import Any

import dask
import numpy as np

from . import worker


def literal(value: Any) -> Any:
    """A value as one node of the graph, which Dask neither hashes nor looks into."""
    sealed = dask.delayed(_Sealed(value), name=f"ellafast-{uuid.uuid4().hex}", traverse=False)
    return dask.delayed(getattr)(sealed, "value")


class _Sealed:
    def __init__(self, value: Any) -> None:
        self.value = value


class RemoteTasks:
    def __init__(self, shards: list[Any], slots: list[np.ndarray], stand_in_width: int) -> None:
        self.shards = [shard for shard, own in zip(shards, slots) if len(own)]
        self.slots, self.width = [own for own in slots if len(own)], stand_in_width

    def subset(self, chosen: np.ndarray) -> "RemoteTasks":
        picks = [np.flatnonzero(chosen[own]) for own in self.slots]
        shards = dask.persist(*map(dask.delayed(worker.select), self.shards, picks))
        return RemoteTasks(list(shards), [own[pick] for own, pick in zip(self.slots, picks)], self.width)

    def map(self, function: Callable[..., Any], states: list[Any], *shared: Any) -> Iterator[Any]:
        run, common = dask.delayed(worker.run_on_shard), [literal(value) for value in shared]
        return iter(
            dask.compute(*(run(shard, self.width, function, own, *common) for shard, own in zip(self.shards, states)))
        )
