"""The logistic base learner."""

import math

from ..dense import copy, fill, multiply_packed, triangle
from ..jit import Integers, Matrix, Vector, VectorIn, kernel
from ..moments import Batch
from ..newton import newton
from ..records import FITTED, KIND, ROWS, WEIGHT, fields
from ..rows import COUNT, store_rows
from ..status import NO_UNIQUE_FIT, NOT_FINITE, OK
from ..workspace import take
from .state import D_SIZE, FEATURES, KEEP_ROWS, RIDGE

_TOLERANCE = 1e-17  # leaves θ good to about 1e-8


@kernel
def summarize_logistic(
    record: Vector,
    batch: Batch,
    span: tuple[int, int],
    decay: float,
    settings: VectorIn,
    arena: Matrix,
    extent: Integers,
    place: int,
    work: Vector,
) -> int:
    """Store a span of rows at `place` behind the task's earlier ones, and fit θ and D to them all.

    Where rows are not kept, the earlier summary stands in for the earlier rows.
    """
    d, ridge = int(settings[D_SIZE]), settings[RIDGE]
    theta, D = fields(record, int(settings[FEATURES]), d)
    earlier = decay * record[WEIGHT]
    weight = earlier + store_rows(arena, extent, place, batch, span[0], span[1], decay)
    if not math.isfinite(weight):
        return NOT_FINITE
    P, work = take(work, triangle(d))
    H, work = take(work, triangle(d))
    q, work = take(work, d)
    stand_in = 0.0 if settings[KEEP_ROWS] else earlier
    for a in range(len(P)):
        P[a] = 2.0 * stand_in * D[a]
    multiply_packed(P, theta, q)
    for a in range(d):
        P[triangle(a) + a] += (weight - stand_in) * ridge
    if decay < 1.0:  # the earlier fit may be far from rows that now outweigh it
        fill(theta, 0.0)
    none = theta[:0]
    status = newton(arena[place : place + extent[COUNT]], (1.0, none, none), P, q, theta, H, _TOLERANCE, work)
    for a in range(len(H)):
        H[a] *= 0.5 / weight
    copy(H, D)
    record[KIND], record[WEIGHT] = FITTED, weight
    record[ROWS] += span[1] - span[0]
    return OK if status == NO_UNIQUE_FIT and ridge > 0.0 else status
