"""Stored rows, for learners whose loss is not a quadratic.

All tasks share one arena, whose rows are the features, the target and the weight. A task's rows are
contiguous; its extent is their start and count. When it grows it moves to the end of the arena, so
that the rows it had stay intact until the call has succeeded. One that is long, or grows by few rows,
gets room to spare, and then grows where it is.
"""

import math

from .._input.batch import Batch, row_at
from .._jit.kernel import IntegerMatrix, Integers, Matrix, MatrixIn, kernel
from .._jit.simd import LANES, load_first, splat, store_first, total
from .._jit.workspace import flat
from .._linalg.dense import copy

START, COUNT = range(2)
Extents = IntegerMatrix

# Rows whose weight has decayed to under this fraction of a new row's change no digit of a fit.
NEGLIGIBLE = 1e-18


@kernel
def store_rows(arena: Matrix, extent: Integers, place: int, batch: Batch, first: int, last: int, decay: float) -> float:
    """Write a task's earlier rows and then its new ones at `place`.

    Returns the weight of the new rows, or NaN if a value or its square is not finite.
    """
    X, y, weights, order = batch
    p, staying = X.shape[1], extent[COUNT] if place == extent[START] else 0
    end = place + staying
    faded = NEGLIGIBLE * (weights[row_at(order, first)] if len(weights) else 1.0) if decay < 1.0 else 0.0
    for r in range(extent[START] + staying, extent[START] + extent[COUNT]):
        if decay * arena[r, p + 1] > faded:
            copy(arena[r], arena[end])
            arena[end, p + 1] *= decay
            end += 1
    added, squares, target_squares = 0.0, splat(0.0), 0.0
    for position in range(first, last):
        i = row_at(order, position)
        for b in range(0, p, LANES):
            x = load_first(X, (i, b), p - b)
            store_first(arena, (end, b), x, p - b)
            squares += x * x
        weight = weights[i] if len(weights) else 1.0
        arena[end, p], arena[end, p + 1] = y[i], weight
        added += weight
        target_squares += y[i] * y[i]
        end += 1
    extent[START], extent[COUNT] = place, end - place
    return added if math.isfinite(total(squares) + target_squares) else math.nan


@kernel
def compact_rows(arena: MatrixIn, extents: Extents, target: Matrix) -> None:
    """Copy every task's rows to `target`, in order and without gaps, and point `extents` at them."""
    end = 0
    for t in range(len(extents)):
        start, count = extents[t, START], extents[t, COUNT]
        copy(flat(arena[start : start + count]), flat(target[end : end + count]))
        extents[t, START] = end
        end += count
