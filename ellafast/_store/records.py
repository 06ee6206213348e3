"""A task's record: one fixed-width row of numbers that stands for all of its data.

With p features, a record is a header, a vector of p + 1 numbers and a packed matrix of that order.
For MOMENTS these are the weighted mean and covariance of (x, y). For the other kinds they start
with θ and D. A task that has not been learned yet has a record of zeros.
"""

from .._jit.kernel import Numbers, inline_kernel
from .._linalg.dense import triangle

KIND, WEIGHT, ROWS = range(3)
HEADER = 3

EMPTY = 0
MOMENTS = 1
FITTED = 2  # θ and D were fitted to rows
GIVEN = 3  # θ and D came from the caller


def record_width(features: int) -> int:
    return HEADER + (features + 1) * (features + 4) // 2


@inline_kernel
def fields(record: Numbers, features: int, size: int) -> tuple[Numbers, Numbers]:
    """The first `size` entries of the vector, and the leading block of that order of the matrix."""
    matrix = HEADER + features + 1
    return record[HEADER : HEADER + size], record[matrix : matrix + triangle(size)]
