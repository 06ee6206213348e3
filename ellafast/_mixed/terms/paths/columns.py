"""The tasks' filters on other columns, for a model that has no rows to run them on again."""

import numpy as np

from ...._runtime.memory import zeros
from ...._store.records import HEADER
from .kernels.state import MATRIX
from .series import filter_width, matrices_of


def recolumned(
    filters: np.ndarray, whitened: np.ndarray, states: int, groupings: int, change: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The new columns are the old ones times `change`."""
    (old, new), n = change.shape, states
    moved = zeros((len(filters), filter_width(n, new, groupings)))
    moved[:, :MATRIX] = filters[:, :MATRIX]
    moved[:, filter_width(n, new, 0) :] = filters[:, filter_width(n, old, 0) :]
    before, after = matrices_of(filters, n, old), matrices_of(moved, n, new)
    after[..., :n], after[..., n : n + new] = before[..., :n], before[..., n : n + old] @ change
    sums, lower = np.empty((len(filters), HEADER + new * (new + 1) // 2)), np.tril_indices(new)
    sums[:, :HEADER], (a, b), step = whitened[:, :HEADER], np.tril_indices(old), 1 + 2**20 // new**2
    for part in (slice(first, first + step) for first in range(0, len(sums), step)):
        full = np.empty((len(sums[part]), old, old))
        full[:, a, b] = full[:, b, a] = whitened[part, HEADER:]
        sums[part, HEADER:] = (change.T @ full @ change)[:, *lower]
    return moved, sums
