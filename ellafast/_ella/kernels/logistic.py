"""The logistic base learner."""

import math

from ..._input.batch import Batch
from ..._jit.kernel import Integers, Matrix, Vector, VectorIn, kernel
from ..._jit.workspace import take
from ..._linalg.dense import fill, multiply_packed, triangle
from ..._runtime.status import NO_UNIQUE_FIT, NOT_CONVERGED, NOT_FINITE, OK
from ..._store.records import FITTED, KIND, ROWS, WEIGHT, fields
from ..._store.rows import COUNT, store_rows
from .newton import Penalty, newton
from .state import D_SIZE, FEATURES, KEEP_ROWS, RIDGE

# From an earlier fit that new rows contradict, Newton can crawl, while from zero it does not. On separable classes
# it adds about 1 to the margin a step, until the ridge stops it: under 1,000 steps, and without a ridge never.
_WARM_STEPS, _COLD_STEPS, _STEPS_WITHOUT_RIDGE = 50, 5000, 200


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
    stand_in = 0.0 if settings[KEEP_ROWS] else earlier
    P, work = take(work, triangle(d) if stand_in else 0)
    q, work = take(work, d)
    for a in range(len(P)):
        P[a] = 2.0 * stand_in * D[a]
    fill(q, 0.0)
    multiply_packed(P, theta, q[: d if stand_in else 0])
    penalty = Penalty((weight - stand_in) * ridge, P, q)
    rows, status = arena[place : place + extent[COUNT]], NOT_CONVERGED
    if earlier > 0.0 and decay == 1.0:
        status = newton(rows, penalty, theta, D, _WARM_STEPS, work)
    if status != OK:
        fill(theta, 0.0)
        status = newton(rows, penalty, theta, D, _COLD_STEPS if ridge > 0.0 else _STEPS_WITHOUT_RIDGE, work)
    for a in range(len(D)):
        D[a] *= 0.5 / weight
    record[KIND], record[WEIGHT] = FITTED, weight
    record[ROWS] += span[1] - span[0]
    if ridge > 0.0:
        return OK if status == NO_UNIQUE_FIT else status
    return NO_UNIQUE_FIT if status == NOT_CONVERGED else status
