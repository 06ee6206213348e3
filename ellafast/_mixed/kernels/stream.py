"""Taking in rows, and moving tasks' summaries in and out of A and b."""

import math
from typing import NamedTuple

from ..._input.batch import Batch, row_at
from ..._jit.interrupt import CHECK_EVERY, check_interrupt
from ..._jit.kernel import IntegersIn, Matrix, MatrixIn, Vector, kernel
from ..._linalg.dense import triangle
from ..._linalg.sums import Sums, add_task, has_lost_digits, withdraw_task
from ..._store.moments import add_rows
from ..._store.records import WEIGHT, fields
from ..._store.rows import Extents, store_rows
from .layout import Fences, Scaling, open_summary
from .ranges import EXPOSURE, GRAIN, common_grain, extend_range, fade_range

# What `update_sums` does with summaries.
ADD, WITHDRAW = range(2)


class Arrivals(NamedTuple):
    """Task t of a call has the batch's rows `starts[t]` to `starts[t + 1]`, which go to `places[t]` in the arena."""

    starts: IntegersIn
    slots: IntegersIn
    places: IntegersIn
    decay: float
    scales_y: bool  # whether the model works on a standardised y


class Tables(NamedTuple):
    """The last three may be empty."""

    records: Matrix
    ranges: Matrix
    wild: Matrix  # one column: 1 for a task with a value beyond the fences
    amounts: Matrix
    arena: Matrix
    extents: Extents


class Stored(NamedTuple):
    """What the arena gets in place of a batch's X."""

    columns: MatrixIn
    exposure_at: int


@kernel
def _add_amounts(own: Vector, batch: Batch, stored: Stored, first: int, last: int, decay: float) -> None:
    grain, exposure = own[GRAIN] if decay else 0.0, decay * own[EXPOSURE]
    for position in range(first, last):
        i = row_at(batch.order, position)
        if grain != 1.0 or batch.y[i] != math.floor(batch.y[i]):
            grain = common_grain(grain, batch.y[i])
        weight = batch.weights[i] if len(batch.weights) else 1.0
        exposure += weight * (stored.columns[i, stored.exposure_at] if stored.exposure_at >= 0 else 1.0)
    own[GRAIN], own[EXPOSURE] = grain, exposure


@kernel
def take_in(
    batch: Batch, stored: Stored, arrivals: Arrivals, tables: Tables, scaling: Scaling, fences: Fences, work: Vector
) -> tuple[int, float]:
    """Add each task's rows to all its tables.

    Returns the first task with a value that is not finite, or -1; and the largest sum of squares of a column under
    `scaling` in any task that is not wild, which is infinite if a column that was constant no longer is.
    """
    starts, slots, places, decay, scales_y = arrivals
    centre, scale, p, strain = scaling.centre, scaling.scale, batch.X.shape[1], 0.0
    to_store = Batch(stored.columns, batch.y, batch.weights, batch.order)
    for t in range(len(slots)):
        slot, first, last = slots[t], starts[t], starts[t + 1]
        record, span = tables.records[slot], tables.ranges[slot]
        mean, covariance = fields(record, p, p + 1)
        record[WEIGHT] *= decay
        if decay != 1.0 and tables.wild[slot, 0]:  # an honest value may come back, however long ago it was seen
            fade_range(span, mean, decay)
        extend_range(span, record[WEIGHT] == 0.0, batch, first, last)
        if not add_rows(record, batch, first, last, work):
            return t, strain
        if len(tables.amounts):
            _add_amounts(tables.amounts[slot], batch, stored, first, last, decay)
        if len(tables.extents):
            store_rows(tables.arena, tables.extents[slot], places[t], to_store, first, last, decay)
        is_wild, own_strain = False, 0.0
        for a in range(p + 1):
            is_wild |= span[a] < fences.low[a] or span[p + 1 + a] > fences.high[a]
        for a in range(p + 1 if scales_y else p):
            if scale[a]:
                squares = (mean[a] - centre[a]) * (mean[a] - centre[a]) + covariance[triangle(a) + a]
                own_strain = max(own_strain, record[WEIGHT] * squares * scale[a] * scale[a])
            elif max(centre[a] - span[a], span[p + 1 + a] - centre[a]) > fences.slack[a]:
                own_strain = math.inf
        tables.wild[slot, 0] = is_wild
        strain = max(strain, 0.0 if is_wild else own_strain)
    return -1, strain


@kernel
def update_sums(sums: Sums, summaries: Matrix, action: int, ridge: float) -> bool:
    """Returns whether the sums have lost digits beside this ridge. A row of zeros is no task."""
    k, d = len(sums.b) - 1, sums.b.shape[1]
    between_checks = 1 + int(CHECK_EVERY / (sums.blocks.size + 1000))
    for t in range(len(summaries)):
        g, D, code, spread = open_summary(summaries[t], d, k)
        if action != WITHDRAW:
            add_task(sums, code, spread, D, g)
        elif code[0] != 0.0:
            withdraw_task(sums, code, spread, D, g)
        if (t + 1) % between_checks == 0:
            check_interrupt()
    return has_lost_digits(sums, ridge)
