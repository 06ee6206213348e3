"""Named arrays: as stretches of one flat vector, and as they come from a file."""

import itertools
import math
from typing import Any

import numpy as np

from .index import TaskIndex

OPTIONAL = "solver/"  # a name with this in it is a cache, which a reader may ignore


def export_ids(index: TaskIndex) -> np.ndarray | list[Any]:
    """An array if all are 64-bit integers, which is far quicker to write and read."""
    ids = index.ids
    fit = ids and set(map(type, ids)) == {int} and -(2**63) <= min(ids) <= max(ids) < 2**63
    return np.array(ids, np.int64) if fit else list(ids)


class Layout:
    """State that changes in a stream is one vector, which is quick to copy and to hand to a kernel."""

    def __init__(self, shapes: dict[str, tuple[int, ...]]) -> None:
        edges = [0, *itertools.accumulate(map(math.prod, shapes.values()))]
        self.shapes, self.size, self.spans = shapes, edges[-1], dict(zip(shapes, map(slice, edges, edges[1:])))

    def views(self, flat: np.ndarray) -> dict[str, np.ndarray]:
        return {name: flat[self.spans[name]].reshape(shape) for name, shape in self.shapes.items()}


class SavedArrays:
    """Hands each array out once, in the shape that its reader expects. In a shape, None is any length."""

    def __init__(self, arrays: dict[str, np.ndarray]) -> None:
        self._left = dict(arrays)

    def __contains__(self, name: str) -> bool:
        return name in self._left

    def check(self, name: str, shape: tuple[int | None, ...], dtype: Any = np.float64) -> np.ndarray:
        if (array := self._left.get(name)) is None:
            raise ValueError(f"it lacks the array {name!r}")
        fits = array.ndim == len(shape) and all(size in (None, found) for size, found in zip(shape, array.shape))
        if not fits or array.dtype != dtype:
            raise ValueError(f"its array {name!r} has the wrong shape or type: {array.shape}, {array.dtype}")
        return array

    def take(self, name: str, shape: tuple[int | None, ...], dtype: Any = np.float64) -> np.ndarray:
        self.check(name, shape, dtype)
        return self._left.pop(name)

    def put(self, name: str, array: np.ndarray) -> None:
        self._left[name] = array

    def fill(self, views: dict[str, np.ndarray]) -> bool:
        """Copy arrays into these views. False if a solver's memory was absent, or of another release's size."""
        complete = True
        for name, view in views.items():
            if OPTIONAL in name and getattr(self._left.get(name), "shape", None) != view.shape:
                complete = False
            else:
                view[...] = self.take(name, view.shape)
        return complete

    def check_all_taken(self) -> None:
        """An unknown array may be a term, without which predictions would be silently wrong."""
        if unknown := [name for name in self._left if OPTIONAL not in name]:
            raise ValueError(f"it has arrays that this release does not know, {unknown[:5]}: upgrade ellafast")
