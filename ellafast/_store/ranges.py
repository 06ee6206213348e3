"""What moments do not tell of a task: the range of each column, and the grain of its counts."""

import math

from .._input.batch import Batch, row_at
from .._jit.kernel import IntegersIn, Matrix, MatrixIn, Vector, VectorIn, inline_kernel, kernel
from .._jit.simd import LANES, load_first, store_first, where_less

# A row of the table "ranges" is the lowest value of each column of (x, y), and then the highest.
# A row of "amounts" is the largest number that divides every y (0 while all are 0), and the weighted sum of exposures.
GRAIN, EXPOSURE = range(2)

_FINEST = 1e-9  # of the larger number; under it, a remainder is rounding


@inline_kernel
def fade_range(own: Vector, mean: VectorIn, decay: float) -> None:
    """A value that has lost weight counts as the nearer one that would add as much variance."""
    size, kept = len(mean), math.sqrt(decay)
    for a in range(size):
        own[a], own[size + a] = mean[a] + kept * (own[a] - mean[a]), mean[a] + kept * (own[size + a] - mean[a])


@kernel
def extend_range(own: Vector, is_empty: bool, batch: Batch, first: int, last: int) -> None:
    X, y, p, i = batch.X, batch.y, batch.X.shape[1], row_at(batch.order, first)
    for a in range(p + 1 if is_empty else 0):
        own[a] = own[p + 1 + a] = X[i, a] if a < p else y[i]
    for start in range(first, last, 128):  # a stretch of rows stays in the cache for all its columns
        for b in range(0, p, LANES):
            low, high = load_first(own, b, p - b), load_first(own, p + 1 + b, p - b)
            for position in range(start, min(start + 128, last)):
                x = load_first(X, (row_at(batch.order, position), b), p - b)
                low, high = where_less(x, low, x, low), where_less(high, x, x, high)
            store_first(own, b, low, p - b)
            store_first(own, p + 1 + b, high, p - b)
    least, most = own[p], own[2 * p + 1]
    for position in range(first, last):
        target = y[row_at(batch.order, position)]
        least, most = target if target < least else least, target if target > most else most
    own[p], own[2 * p + 1] = least, most


@kernel
def common_grain(one: float, other: float) -> float:
    """Euclid's algorithm, to rounding. Amounts with no common measure end in a tiny one."""
    larger, smaller = max(one, other), min(one, other)
    if smaller == 0.0:
        return larger
    finest = _FINEST * larger
    while True:
        rest = abs(larger - smaller * math.floor(larger / smaller + 0.5)) if smaller > finest else 0.0
        if rest <= finest:
            # Measured on the smaller of the two, since each remainder has magnified the rounding.
            return min(one, other) / max(math.floor(min(one, other) / smaller + 0.5), 1.0)
        larger, smaller = smaller, rest


@kernel
def pooled_grain(grains: VectorIn) -> float:
    grain = 0.0
    for t in range(len(grains)):
        grain = common_grain(grain, grains[t])
    return grain


@kernel
def merge_amounts(amounts: Matrix, slots: IntegersIn, incoming: MatrixIn) -> None:
    for t in range(len(slots)):
        amounts[slots[t], GRAIN] = common_grain(amounts[slots[t], GRAIN], incoming[t, GRAIN])
        amounts[slots[t], EXPOSURE] += incoming[t, EXPOSURE]


@kernel
def merge_ranges(ranges: Matrix, known: int, slots: IntegersIn, incoming: MatrixIn) -> None:
    """Slots from `known` on are new."""
    for t in range(len(slots)):
        for a in range(ranges.shape[1]):
            own, other = ranges[slots[t], a] if slots[t] < known else incoming[t, a], incoming[t, a]
            ranges[slots[t], a] = min(own, other) if 2 * a < ranges.shape[1] else max(own, other)
