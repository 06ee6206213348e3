"""One step of a Kalman filter, which every path takes.

Each state only fades, at its own rate. A season's states are the coefficients of its waves, so the transition is
diagonal and any gap costs the same. The first state is the walk, which never fades.

The filter runs on several columns at once. Its matrix has a row for each state: the states' covariance, and then
minus their mean as each column would have it. Rows are padded with zeros to whole cache lines.
"""

import math
from typing import NamedTuple

from ....._jit.kernel import IntegersIn, Matrix, MatrixIn, Vector, VectorIn, inline_kernel, kernel
from ....._jit.simd import LANES, load, splat, store
from ....._jit.workspace import cut_matrix
from ....._linalg.dense import dot

# What a variance of a state can be: that it settles at, that it gains in a step, that it starts with beyond the first,
# and its settled covariance with the walk.
SETTLED, GAINED, INITIAL, CROSSED = range(KINDS := 4)
FADE, OWN, CROSS = range(GAP := 3)  # rows of a gap: each state's factor, and the variance and covariance that it gains
START = -1.0  # the gap before a path's first step
# A stored filter is these, its matrix, and then whatever its owner adds. VALUE is that of the shared paths at STEP.
STARTED, STEP, VALUE = range(3)
DISPERSION = 3  # a task's, or zero for the typical one
MATRIX = 8


class Bank(NamedTuple):
    """The states of some paths."""

    rates: VectorIn  # one over the steps that each takes to fade
    waves: IntegersIn  # what a row sees of each: 0 for all of it, or else its wave plus one. They never fall.
    variances: MatrixIn  # by kind and then state: a row for all paths, or one each


@inline_kernel
def lined(count: int) -> int:
    return (count + 7) & -8


@inline_kernel
def open_filter(row: Vector, states: int, columns: int) -> tuple[Matrix, Vector]:
    return cut_matrix(row[MATRIX:], states, lined(states + columns))


@kernel
def set_gap(bank: Bank, path: int, steps: float, gap: Matrix) -> None:
    n, own = len(bank.rates), bank.variances[min(path, len(bank.variances) - 1)]
    for j in range(0, gap.shape[1], LANES):
        store(gap, (FADE, j), splat(1.0))
        store(gap, (OWN, j), splat(0.0))
        store(gap, (CROSS, j), splat(0.0))
    rate = fade = 0.0
    for i in range(n if steps else 0):
        if steps == START:
            gap[FADE, i], gap[CROSS, i] = 0.0, 0.5 * own[CROSSED * n + i]
            gap[OWN, i] = own[SETTLED * n + i] + own[INITIAL * n + i]
        elif bank.rates[i]:
            if bank.rates[i] != rate:
                rate, fade = bank.rates[i], math.exp(-min(bank.rates[i] * steps, 100.0))
            gap[FADE, i] = fade
            gap[OWN, i] = own[SETTLED * n + i] * (1.0 - fade * fade)
            gap[CROSS, i] = own[CROSSED * n + i] * (1.0 - fade)
        else:
            gap[OWN, i] = own[GAINED * n + i] * steps


@inline_kernel
def look(M: MatrixIn, gap: MatrixIn, Z: VectorIn, u: Vector) -> float:
    """After the gap, a row sees Z·states. Returns the variance of that, and sets u to Z times the matrix.

    Z is padded like the matrix.
    """
    for j in range(0, M.shape[1], LANES):
        even, odd = splat(0.0), splat(0.0)
        for i in range(0, len(M) - 1, 2):
            even += (Z[i] * gap[FADE, i]) * load(M, (i, j))
            odd += (Z[i + 1] * gap[FADE, i + 1]) * load(M, (i + 1, j))
        if len(M) & 1:
            even += (Z[len(M) - 1] * gap[FADE, len(M) - 1]) * load(M, (len(M) - 1, j))
        gained = load(gap, (OWN, j)) * load(Z, j) + load(gap, (CROSS, j))
        store(u, j, (even + odd) * load(gap, (FADE, j)) + gained)
    crossed = dot(gap[CROSS, : min(len(M), 8)], Z)
    variance = dot(Z[: len(M)], u) + crossed
    u[0] += crossed
    return max(variance, 0.0)


@inline_kernel
def learn(M: Matrix, gap: MatrixIn, u: VectorIn, precision: float) -> None:
    """Cross the gap and see the row. u is from `look`, with the row's columns added, which makes them innovations.

    `precision` is that of the innovations. The covariance stays symmetric to the last bit.
    """
    root = math.sqrt(precision)
    for j in range(0, M.shape[1], LANES):
        fades, seen = load(gap, (FADE, j)), root * load(u, j)
        for i in range(len(M)):
            store(M, (i, j), load(M, (i, j)) * (gap[FADE, i] * fades) - (root * u[i]) * seen)
    for i in range(len(M)):
        M[i, i] += gap[OWN, i]
    for i in range(1, min(len(M), 8)):
        M[i, 0] += gap[CROSS, i]
        M[0, i] += gap[CROSS, i]


@inline_kernel
def gained_over(gap: MatrixIn, Z: VectorIn) -> float:
    """The variance that a gap adds to what a row sees."""
    variance = 0.0
    for i in range(gap.shape[1]):
        variance += Z[i] * (Z[i] * gap[OWN, i] + 2.0 * gap[CROSS, i])
    return max(variance, 0.0)
