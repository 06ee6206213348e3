"""A store's tasks as shards for this process's threads."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from .._input.checks import NO_NUMBERS
from .._runtime.threads import chunks, in_order
from .._store.rows import COUNT
from .kernels.layout import Data
from .shards import Shard


def cut_tasks(data: Data, slots: np.ndarray, d: int) -> list[np.ndarray]:
    rows = data[2][slots, COUNT] if len(data[2]) else np.zeros(len(slots))
    effort = (d + 8.0) ** 2 * (6 * d + 2 * rows)
    # A shard has its own copy of A, which is worth making only for several tasks.
    return [slots[part] for part in chunks(np.minimum(effort, 5e6))]


class LocalTasks:
    def __init__(self, data: Data, slots: np.ndarray, d: int, threads: int) -> None:
        self.data, self.d, self.threads = data, d, threads
        self.slots = cut_tasks(data, slots, d)

    def subset(self, chosen: np.ndarray) -> "LocalTasks":
        return LocalTasks(self.data, np.flatnonzero(chosen), self.d, self.threads)

    def map(self, function: Callable[..., Any], states: list[Any], *shared: Any) -> Iterator[Any]:
        def run(item: tuple[np.ndarray, Any], _: np.ndarray) -> Any:
            return function(Shard(self.data, item[0]), item[1], *shared)

        return in_order(run, list(zip(self.slots, states)), self.threads, NO_NUMBERS)
