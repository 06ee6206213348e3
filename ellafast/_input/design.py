"""The rows of a training call, checked and grouped by task, and the errors that kernels report on them."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

from .._runtime import status
from .batch import Batch
from .checks import FLOAT, NO_NUMBERS, check_finite
from .ids import Groups, equality_codes, group_codes, group_rows
from .schema import Schema


class Design(NamedTuple):
    """One checked batch. A row of weight zero is in none of its `groups`."""

    X: np.ndarray
    y: np.ndarray
    weights: np.ndarray  # empty for ones
    groups: Groups
    groupings: Sequence[Groups] = ()  # further ids of the rows
    exposures: np.ndarray = NO_NUMBERS

    @property
    def batch(self) -> Batch:
        return Batch(self.X, self.y, self.weights, self.groups.order)


def has_nan(array: np.ndarray) -> bool:
    return array.size > 0 and math.isnan(array.min())


def is_ready(X: Any, schema: Schema) -> bool:
    """Whether X is the features as the kernels take them, with nothing to read and no gap to learn."""
    is_array = type(X) is np.ndarray and X.dtype is FLOAT and X.ndim == 2 and X.flags.carray
    return is_array and X.shape[1] == schema.count and schema.is_plain and not (schema.learns_missing and has_nan(X))


def check_has_rows(X: np.ndarray) -> int:
    if len(X) == 0:
        raise ValueError(f"X has no rows (shape={X.shape}); at least one is required")
    return len(X)


def gather_rows(
    X: np.ndarray, y: np.ndarray, weights: np.ndarray, task: Any, names: Sequence[Any] | None = None
) -> Design:
    """Group rows by task. Rows of weight zero are checked, and then left out altogether."""
    groups = group_rows(task, len(X))
    if len(weights) and not weights.all():
        check_finite(X, "X", names)
        check_finite(y, "y")
        kept = np.flatnonzero(weights)
        codes = groups.spread(np.arange(len(groups.ids), dtype=np.int64))[kept]
        firsts, starts, order = group_codes(codes)
        left = codes[firsts].tolist()
        order = kept[order] if len(order) else kept
        groups = Groups([groups.ids[t] for t in left], [groups.keys[t] for t in left], starts, order)
    return Design(X, y, weights, groups)


def raise_for(code: int, task: Any, arrays: dict[str, np.ndarray], names: Sequence[Any] | None = None) -> NoReturn:
    """Turn a kernel's status into an error. `arrays` are searched for the cell that is to blame."""
    if code == status.NO_UNIQUE_FIT:
        raise ValueError(
            f"task {task!r} has no unique fit with ridge=0 (too few rows, dependent columns, one class or "
            "separable classes): set ridge > 0"
        )
    if code == status.NOT_CONVERGED:
        raise ValueError(f"task {task!r}: its fit does not converge; standardise X or raise ridge")
    if code == status.SUMMARY_ONLY:
        raise ValueError(f"task {task!r} was given as a summary, so rows cannot be added to it: forget it first")
    if code == status.NOT_SEMIDEFINITE:
        raise ValueError(f"task {task!r}: D must be symmetric and positive semidefinite")
    for name, array in arrays.items():
        check_finite(array, name, names if name == "X" else None)
    raise ValueError(f"task {task!r}: its values are so large that the model's sums overflow; rescale them")


def joined(designs: list[Design], ids: list[Any]) -> Design:
    """Designs of one task each, as one with these ids. Their rows have weights of one or zero."""
    X, y, exposures = (np.concatenate(parts) for parts in zip(*((one.X, one.y, one.exposures) for one in designs)))
    weights = np.concatenate([one.weights if len(one.weights) else np.ones(len(one.y)) for one in designs])
    design = gather_rows(X, y, weights, np.repeat(np.arange(len(ids)), [len(one.y) for one in designs]))
    groupings = []
    for parts in zip(*(one.groupings for one in designs)):
        keys = [groups.keys[at] for groups in parts for at in groups.spread(np.arange(len(groups.keys)))]
        firsts, starts, order = group_codes(equality_codes(keys, "X"))
        groupings.append(Groups(levels := [keys[row] for row in firsts], levels, starts, order))
    return Design(X, y, weights, design.groups._replace(ids=ids), groupings, exposures)
