"""Taking a call's rows into their tasks' tables."""

import math
from typing import NamedTuple

from ...._input.batch import Batch, row_at
from ...._jit.kernel import IntegersIn, Matrix, MatrixIn, Vector, VectorIn, kernel
from ...._linalg.dense import triangle
from ...._store.moments import add_rows
from ...._store.ranges import EXPOSURE, GRAIN, common_grain, extend_range, fade_range
from ...._store.records import WEIGHT, fields
from ...._store.rows import Extents, store_rows
from ...layout import Fences, Prior


class Call(NamedTuple):
    """Task t of a call has the batch's rows `starts[t]` to `starts[t + 1]`, which go to `places[t]` in the arena."""

    batch: Batch
    stored: MatrixIn  # what the arena gets in place of the batch's X
    exposures: VectorIn  # or empty
    starts: IntegersIn
    slots: IntegersIn
    places: IntegersIn
    decay: float


class Tables(NamedTuple):
    """The last three may be empty."""

    records: Matrix
    ranges: Matrix
    wild: Matrix  # one column: 1 for a task with a value beyond the fences
    amounts: Matrix
    arena: Matrix
    extents: Extents


@kernel
def _add_amounts(own: Vector, call: Call, t: int) -> None:
    (_, y, weights, order), exposures = call.batch, call.exposures
    grain, exposure = own[GRAIN] if call.decay else 0.0, call.decay * own[EXPOSURE]
    for position in range(call.starts[t], call.starts[t + 1]):
        i = row_at(order, position)
        if grain != 1.0 or y[i] != math.floor(y[i]):
            grain = common_grain(grain, y[i])
        exposure += (weights[i] if len(weights) else 1.0) * (exposures[i] if len(exposures) else 1.0)
    own[GRAIN], own[EXPOSURE] = grain, exposure


@kernel
def take_in(call: Call, tables: Tables, work: Vector) -> int:
    """Add each task's rows to its tables. Returns the first task with a value that is not finite, or -1."""
    batch, stored, _, starts, slots, places, decay = call
    p, to_store = batch.X.shape[1], Batch(stored, batch.y, batch.weights, batch.order)
    for t in range(len(slots)):
        slot, first, last = slots[t], starts[t], starts[t + 1]
        record, span = tables.records[slot], tables.ranges[slot]
        record[WEIGHT] *= decay
        if decay != 1.0 and tables.wild[slot, 0]:  # an honest value may come back, however long ago it was seen
            fade_range(span, fields(record, p, p + 1)[0], decay)
        extend_range(span, record[WEIGHT] == 0.0, batch, first, last)
        if not add_rows(record, batch, first, last, work):
            return t
        if len(tables.amounts):
            _add_amounts(tables.amounts[slot], call, t)
        if len(tables.extents):
            store_rows(tables.arena, tables.extents[slot], places[t], to_store, first, last, decay)
    return -1


@kernel
def inspect_task(slot: int, tables: Tables, prior: Prior, fences: Fences) -> float:
    """Mark whether a task is wild, and return how far it strains the scaling if it is not.

    That is its largest standardised sum of squares, or infinity if a column that was constant no longer is.
    """
    record, span, centre, scale = tables.records[slot], tables.ranges[slot], prior.scaling.centre, prior.scaling.scale
    size, is_wild, strain = len(centre), False, 0.0
    mean, covariance = fields(record, size - 1, size)
    for a in range(size):
        is_wild |= span[a] < fences.low[a] or span[size + a] > fences.high[a]
    for a in range(size if prior.traits.is_quadratic else size - 1):  # other families do not standardise y
        if scale[a]:
            squares = (mean[a] - centre[a]) * (mean[a] - centre[a]) + covariance[triangle(a) + a]
            strain = max(strain, record[WEIGHT] * squares * scale[a] * scale[a])
        elif max(centre[a] - span[a], span[size + a] - centre[a]) > fences.slack[a]:
            strain = math.inf
    tables.wild[slot, 0] = is_wild
    return 0.0 if is_wild else strain
