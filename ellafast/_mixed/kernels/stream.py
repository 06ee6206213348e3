"""Taking in rows, and moving tasks' terms in and out of A and b."""

import math

from ..._input.batch import Batch
from ..._jit.interrupt import CHECK_EVERY, check_interrupt
from ..._jit.kernel import IntegersIn, Matrix, Vector, VectorIn, kernel
from ..._linalg.dense import triangle
from ..._linalg.sums import accumulate
from ..._store.moments import add_rows
from ..._store.records import WEIGHT, fields
from ..._store.rows import store_rows
from .layout import CONSTANT, Data, open_terms


@kernel
def take_in(
    batch: Batch,
    starts: IntegersIn,
    slots: IntegersIn,
    places: IntegersIn,
    decay: float,
    data: Data,
    scaling: tuple[VectorIn, VectorIn],
    work: Vector,
) -> tuple[int, float]:
    """Add each task's rows to its moments and, if there is an arena, to its stored rows.

    Returns the first task with a value that is not finite, or -1; and the largest sum of squares of any
    task's column under `scaling`, which is infinite if a column that was constant no longer is.
    """
    records, arena, extents = data[:3]
    centre, scale = scaling
    p, strain = batch[0].shape[1], 0.0
    for t in range(len(slots)):
        record = records[slots[t]]
        record[WEIGHT] *= decay
        if not add_rows(record, batch, starts[t], starts[t + 1], work):
            return t, strain
        if len(extents):
            store_rows(arena, extents[slots[t]], places[t], batch, starts[t], starts[t + 1], decay)
        mean, covariance = fields(record, p, p + 1)
        for a in range(p if len(extents) else p + 1):
            squares = (mean[a] - centre[a]) ** 2 + covariance[triangle(a) + a]
            if scale[a]:
                strain = max(strain, record[WEIGHT] * squares * scale[a] * scale[a])
            elif squares > max((1e3 * CONSTANT * centre[a]) ** 2, 1e-290):
                strain = math.inf
    return -1, strain


@kernel
def add_terms(blocks: Matrix, b: Matrix, terms: Matrix, sign: float) -> None:
    """Add tasks to A and b, or with sign -1 remove them. A row of zeros is no task."""
    k, d = len(b) - 1, b.shape[1]
    between_checks = 1 + int(CHECK_EVERY / (blocks.size + 1000))
    for t in range(len(terms)):
        g, D, code, spread = open_terms(terms[t], d, k)
        accumulate(blocks, b, code, spread, D, g, sign)
        if (t + 1) % between_checks == 0:
            check_interrupt()
