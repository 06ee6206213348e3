"""Merging the moments of a task whose rows were summarised in several places."""

import math

from .._jit.kernel import IntegersIn, Matrix, Vector, kernel
from .moments import merge_moments
from .records import HEADER, ROWS, WEIGHT, fields


@kernel
def merge_records(records: Matrix, slots: IntegersIn, incoming: Matrix, work: Vector) -> None:
    p = int(math.sqrt(2.0 * (records.shape[1] - HEADER) + 2.25) - 2.0)  # the inverse of `record_width`
    for t in range(len(slots)):
        mean, covariance = fields(incoming[t], p, p + 1)
        merge_moments(records[slots[t]], incoming[t, WEIGHT], mean, covariance, work)
        records[slots[t], ROWS] += incoming[t, ROWS]
