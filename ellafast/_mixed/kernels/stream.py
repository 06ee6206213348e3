"""Taking in rows, and moving tasks' summaries in and out of A and b."""

import math
from typing import NamedTuple

from ..._input.batch import Batch
from ..._jit.interrupt import CHECK_EVERY, check_interrupt
from ..._jit.kernel import IntegersIn, Matrix, MatrixIn, Vector, kernel
from ..._linalg.dense import triangle
from ..._linalg.sums import Sums, add_task, clear_sums, has_lost_digits, withdraw_task
from ..._store.moments import add_rows
from ..._store.records import WEIGHT, fields
from ..._store.rows import Extents, store_rows
from .layout import CONSTANT, Scaling, open_summary

# What `update_sums` does with summaries.
ADD, WITHDRAW, SUM_AFRESH = range(3)


class Arrivals(NamedTuple):
    """Task t of a call has the batch's rows `starts[t]` to `starts[t + 1]`, which go to `places[t]` in the arena."""

    starts: IntegersIn
    slots: IntegersIn
    places: IntegersIn
    decay: float


class Tables(NamedTuple):
    records: Matrix
    arena: Matrix  # this and the extents are empty if no rows are stored
    extents: Extents


@kernel
def take_in(
    batch: Batch, stored: MatrixIn, arrivals: Arrivals, tables: Tables, scaling: Scaling, work: Vector
) -> tuple[int, float]:
    """Add each task's rows to its moments and to the arena, which gets `stored` in place of the batch's X.

    Returns the first task with a value that is not finite, or -1; and the largest sum of squares of any
    task's column under `scaling`, which is infinite if a column that was constant no longer is.
    """
    starts, slots, places, decay = arrivals
    centre, scale, p, strain = scaling.centre, scaling.scale, batch.X.shape[1], 0.0
    to_store = Batch(stored, batch.y, batch.weights, batch.order)
    for t in range(len(slots)):
        record = tables.records[slots[t]]
        record[WEIGHT] *= decay
        if not add_rows(record, batch, starts[t], starts[t + 1], work):
            return t, strain
        if len(tables.extents):
            store_rows(tables.arena, tables.extents[slots[t]], places[t], to_store, starts[t], starts[t + 1], decay)
        mean, covariance = fields(record, p, p + 1)
        for a in range(p if len(tables.extents) else p + 1):
            squares = (mean[a] - centre[a]) ** 2 + covariance[triangle(a) + a]
            if scale[a]:
                strain = max(strain, record[WEIGHT] * squares * scale[a] * scale[a])
            elif squares > max((1e3 * CONSTANT * centre[a]) ** 2, 1e-290):
                strain = math.inf
    return -1, strain


@kernel
def update_sums(sums: Sums, summaries: Matrix, action: int, ridge: float) -> bool:
    """Returns whether the sums have lost digits beside this ridge. A row of zeros is no task."""
    k, d = len(sums.b) - 1, sums.b.shape[1]
    between_checks = 1 + int(CHECK_EVERY / (sums.blocks.size + 1000))
    if action == SUM_AFRESH:
        clear_sums(sums)
    for t in range(len(summaries)):
        g, D, code, spread = open_summary(summaries[t], d, k)
        if action != WITHDRAW:
            add_task(sums, code, spread, D, g)
        elif code[0] != 0.0:
            withdraw_task(sums, code, spread, D, g)
        if (t + 1) % between_checks == 0:
            check_interrupt()
    return has_lost_digits(sums, ridge)
