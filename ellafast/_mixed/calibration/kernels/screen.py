"""A first look at each column of (x, y) over all tasks: its fences, and its centre and spread within them."""

import math

from ...._jit.kernel import Matrix, MatrixIn, Vector, VectorIn, inline_kernel, kernel
from ...._jit.workspace import flat
from ...._linalg.dense import fill, triangle
from ...._store.records import HEADER, WEIGHT

FARTHEST = 1.3e154  # a square overflows beyond this, which is an error and not a warning
LEAST_GAP = 5.0
_LEAST_TAIL, TAIL = 3, 20  # tasks that the tail's index is estimated from
_ODDS = 400.0  # against a power law's own gap being taken for a wild one
_MOST_TAIL_GAP = 300.0
_LEAST_REACH = 2.5  # standard deviations: under decay, a trend's latest values lie close to its mean

# The rows of what `pool_columns` sets.
CENTRE, SPREAD, WITHIN, LOWEST, HIGHEST = range(POOLED := 5)


@inline_kernel
def _reaching(ranked: VectorIn, rounding: float) -> int:
    count = 0
    for j in range(len(ranked)):
        count += ranked[j] > rounding
    return count


@kernel
def _tail_gap(ranked: VectorIn, first: int, end: int) -> float:
    """A high quantile of the next gap, from Hill's estimate of the tail's index and allowing for its error."""
    if end - first < _LEAST_TAIL:
        return 1.0
    excess = 0.0
    for j in range(first, end):
        excess += math.log(ranked[j]) - math.log(ranked[end])
    return min(math.exp(excess * (math.exp(math.log(_ODDS) / (end - first)) - 1.0)), _MOST_TAIL_GAP)


@kernel
def limit_reaches(
    ranked: MatrixIn, centre: VectorIn, variances: VectorIn, distinct: VectorIn, most: int, limits: Vector
) -> None:
    """`ranked` has a row for each side of each column: how far the tasks reach from the centre, the farthest first.

    `variances` are a typical task's. `distinct` is infinite, but for a column that describes whole tasks: that has
    only its distinct values to go by, and a few may be close by chance. At `most` so many tasks are wild.
    """
    for side in range(len(ranked)):
        a, own, other = side % len(centre), ranked[side], ranked[(side + len(centre)) % len(ranked)]
        rounding = 1e-12 * abs(centre[a]) + 1e-150
        reaching, either = _reaching(own, rounding), max(_reaching(own, rounding), _reaching(other, rounding))
        # A side with no reach of its own borrows from the other.
        least = max(0.3 * other[most], _LEAST_REACH * math.sqrt(max(variances[a], 0.0)))
        least = max(least, 0.01 * abs(centre[a])) if distinct[a] < math.inf else least
        for j in range(most, -1, -1):  # taking the first j tasks to be wild
            reach = max(own[j], least)
            if j > 0 and not own[j - 1] > LEAST_GAP * reach:
                continue
            # The fewer that show how far honest values reach, the farther a wild one must be. The nearer half is no
            # part of the tail, and the logs of its reaches near zero would make any tail look heavy.
            witnesses = max(min(either - j, distinct[a]), 1.0)
            gap = max(1000.0 / (witnesses * math.sqrt(witnesses)), _tail_gap(own, j, min(j + TAIL, reaching // 2)))
            varies = own[j] + other[j] > rounding and reach > rounding
            limits[side] = max(gap, LEAST_GAP) * reach if varies else FARTHEST
            if j > 0 and own[j - 1] > limits[side]:
                break


@kernel
def pool_columns(
    records: MatrixIn, ranges: MatrixIn, low: VectorIn, high: VectorIn, wild: Vector, out: Matrix
) -> float:
    """Mark the tasks that leave the fences, and pool the others. Returns their weight."""
    size, weight, heaviest, most = len(low), 0.0, 0, 0.0
    for t in range(len(records)):
        leaves = False
        for a in range(size):
            leaves |= (ranges[t, a] < low[a]) | (ranges[t, size + a] > high[a])
        wild[t] = leaves
        if not leaves:
            weight += records[t, WEIGHT]
            heaviest, most = (t, records[t, WEIGHT]) if records[t, WEIGHT] > most else (heaviest, most)
    origin = records[heaviest, HEADER:]  # measuring from a task's mean loses no digits
    fill(flat(out), 0.0)
    fill(out[LOWEST], math.inf)
    fill(out[HIGHEST], -math.inf)
    for t in range(len(records)):
        for a in range(0 if wild[t] else size):
            out[CENTRE, a] += records[t, WEIGHT] / weight * (records[t, HEADER + a] - origin[a])
            out[LOWEST, a] = min(out[LOWEST, a], ranges[t, a])
            out[HIGHEST, a] = max(out[HIGHEST, a], ranges[t, size + a])
    for t in range(len(records)):
        for a in range(0 if wild[t] else size):
            share, gap = records[t, WEIGHT] / weight, records[t, HEADER + a] - origin[a] - out[CENTRE, a]
            out[WITHIN, a] += share * max(records[t, HEADER + size + triangle(a) + a], 0.0)
            out[SPREAD, a] += share * (gap * gap)
    for a in range(size):
        out[CENTRE, a], out[SPREAD, a] = origin[a] + out[CENTRE, a], math.sqrt(out[SPREAD, a] + out[WITHIN, a])
    return weight
