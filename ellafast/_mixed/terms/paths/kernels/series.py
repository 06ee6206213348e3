"""Whole series, each in order of time: the filter, and the passes that use what it leaves.

With C the covariance of a series' rows, the filter is a product with the inverse of a factor of C. Given a belief, θ is
integrated out as well, and P stands for what then takes the place of C's inverse.
"""

import math
from typing import NamedTuple

from ....._jit.interrupt import check_interrupt
from ....._jit.kernel import IntegerMatrix, IntegersIn, Matrix, MatrixIn, Vector, VectorIn, inline_kernel, kernel
from ....._jit.simd import LANES, load, splat, store, total
from ....._jit.workspace import cut_matrix, flat, take, take_matrix
from ....._linalg.dense import add_scaled, combine_rows, copy, dot, fill, multiply_vector, pack
from ....._store.records import HEADER
from .state import (
    CROSS,
    CROSSED,
    FADE,
    GAINED,
    GAP,
    INITIAL,
    KINDS,
    OWN,
    SETTLED,
    START,
    Bank,
    learn,
    lined,
    look,
    open_filter,
    set_gap,
)

AT, AFTER = range(2)  # a row's step and the gap before it, each by its position among the distinct ones
PRECISION, SPREAD = range(2)  # of a row's innovation, and the variance that the path adds to it
_CHECK = 0xFFFF  # rows


class Series(NamedTuple):
    starts: IntegersIn
    codes: IntegerMatrix
    gaps: VectorIn
    loadings: MatrixIn  # for each step, what a row sees of each state. This and the next are padded.
    fades: MatrixIn  # for each gap


class Trace(NamedTuple):
    """What the filter leaves of each row, if anything."""

    seen: Matrix  # its u
    scales: Matrix


@inline_kernel
def open_belief(row: Vector, d: int) -> tuple[Vector, Matrix]:
    """After a task's noise in the user's units: the mean and covariance of θ, for features that are only centred."""
    return row[1 : 1 + d], cut_matrix(row[1 + d :], d, d)[0]


@kernel
def run_filters(
    series: Series,
    bank: Bank,
    rows: tuple[MatrixIn, VectorIn, VectorIn],
    trace: Trace,
    out: tuple[Matrix, Matrix],
    work: Vector,
) -> None:
    """On rows of features, a target and a precision. `out` gets each series' matrix and whitened moments, or is empty.

    A further column marks the rows of the last step. A row with no precision is only passed.
    """
    (features, y, precisions), (filters, whitened), (starts, codes, gaps, loadings, _) = rows, out, series
    n, d = len(bank.rates), features.shape[1]
    M, work = take_matrix(work, n, lined(n + d + 2))
    gap, work = take_matrix(work, GAP, M.shape[1])
    moments, work = take_matrix(work, d + 2, lined(d + 2))
    u, work = take(work, M.shape[1] + 8)
    Z, work = take(work, M.shape[1])
    fill(u, 0.0)
    fill(Z, 0.0)
    for t in range(len(starts) - 1):
        fill(flat(M), 0.0)
        fill(flat(moments), 0.0)
        code = -1
        for r in range(starts[t], starts[t + 1]):
            if codes[r, AFTER] != code:
                code = codes[r, AFTER]
                set_gap(bank, t, gaps[code], gap)
            copy(loadings[codes[r, AT]], Z)
            spread = look(M, gap, Z, u)
            add_scaled(1.0, features[r], u[n:])
            u[n + d] += y[r]
            u[n + d + 1] += codes[r, AT] == codes[starts[t + 1] - 1, AT]
            precision = precisions[r] / (1.0 + spread * precisions[r])
            learn(M, gap, u, precision)
            for j in range(0, moments.shape[1] if len(whitened) else 0, LANES):
                scaled = precision * load(u, n + j)
                for a in range(j, d + 2):
                    store(moments, (a, j), load(moments, (a, j)) + u[n + a] * scaled)
            if len(trace.seen):
                copy(u[: M.shape[1]], trace.seen[r])
                trace.scales[r, PRECISION], trace.scales[r, SPREAD] = precision, spread
            if r & _CHECK == _CHECK:
                check_interrupt()
        if len(whitened):
            copy(flat(M), flat(open_filter(filters[t], n, d + 2)[0]))
            pack(moments, 1.0, whitened[t, HEADER:])


@kernel
def solve_series(
    series: Series,
    n: int,
    trace: Trace,
    beliefs: Matrix,
    values: tuple[VectorIn, VectorIn],
    out: tuple[Vector, Vector, Vector],
    work: Vector,
) -> None:
    """P times `values`, which are one a row plus the features times a slope each, over each series' noise.

    `out` gets the innovations on the way, that product, and added to it the features' sums over the product.
    """
    (starts, codes, _, loadings, fades), (seen, scales) = series, trace
    (targets, slopes), (errors, products, pulls), d = values, out, len(values[1])
    x, work = take(work, loadings.shape[1])
    pull, work = take(work, d)
    move, work = take(work, d)
    for t in range(len(starts) - 1):
        fill(x, 0.0)
        fill(pull, 0.0)
        over = 1.0 / beliefs[t, 0] if d else 1.0
        for r in range(starts[t], starts[t + 1]):
            at, after, summed = codes[r, AT], codes[r, AFTER], splat(0.0)
            for j in range(0, len(x), LANES):
                summed += load(x, j) * (load(fades, (after, j)) * load(loadings, (at, j)))
            error = targets[r] - total(summed)
            gain = scales[r, PRECISION] * error
            for j in range(0, len(x), LANES):  # what lands in the padding fades at once
                store(x, j, load(x, j) * load(fades, (after, j)) + gain * load(seen, (r, j)))
            errors[r] = error + dot(slopes, seen[r, n:])
            add_scaled(over * scales[r, PRECISION] * errors[r], seen[r, n : n + d], pull)
        if d:
            multiply_vector(open_belief(beliefs[t], d)[1], pull, move)
        fill(x, 0.0)
        fill(pull, 0.0)
        for r in range(starts[t + 1] - 1, starts[t] - 1, -1):
            at, after, summed = codes[r, AT], codes[r, AFTER], splat(0.0)
            errors[r] = error = errors[r] - dot(move, seen[r, n:])
            add_scaled(scales[r, PRECISION] * error, seen[r, n : n + d], pull)
            for j in range(0, len(x), LANES):
                summed += load(x, j) * load(seen, (r, j))
            product = scales[r, PRECISION] * (error - total(summed))
            products[r] = over * product
            for j in range(0, len(x), LANES):
                store(x, j, (load(x, j) + product * load(loadings, (at, j))) * load(fades, (after, j)))
        add_scaled(over, pull, pulls)


@kernel
def _set_root(covariance: MatrixIn, over: float, L: Matrix) -> None:
    """A lower factor of this multiple of a matrix that may be singular."""
    fill(flat(L), 0.0)
    for a in range(len(L)):
        for b in range(a + 1):
            rest = over * covariance[a, b] - dot(L[a, :b], L[b])
            if b < a:
                L[a, b] = rest / L[b, b] if L[b, b] else 0.0
            elif rest > 1e-12 * over * covariance[a, a]:
                L[a, a] = math.sqrt(rest)


@inline_kernel
def _add_evidence(B: MatrixIn, d: int, sums: Matrix) -> None:
    """For each state's disturbance and the first states' with the walk's: its square, and the expectation of that."""
    n = len(B)
    for i in range(n):
        r, doubts = B[i, n + d], B[i, n : n + d]
        sums[0, i] += r * r
        sums[1, i] += B[i, i] - dot(doubts, doubts)
        if i < 8:
            sums[2, i] += r * B[0, n + d]
            sums[3, i] += B[i, 0] - dot(doubts, B[0, n:])


@inline_kernel
def _share_out(sums: Matrix, steps: float, fades: VectorIn, evidence: Vector) -> None:
    """From rows that all came after this gap, to the kinds of variance."""
    n = sums.shape[1]
    for side in range(2):
        own = evidence[side * KINDS * n :]
        for i in range(n):
            own[SETTLED * n + i] += (1.0 - fades[i] * fades[i]) * sums[side, i]
            own[(INITIAL if steps == START else GAINED) * n + i] += abs(steps) * sums[side, i]
            own[CROSSED * n + i] += (1.0 if steps == START else 2.0 * (1.0 - fades[i])) * sums[2 + side, i]
    fill(flat(sums), 0.0)


@kernel
def smooth_series(
    series: Series,
    n: int,
    d: int,
    trace: Trace,
    beliefs: Matrix,
    errors: VectorIn,
    out: tuple[Vector, Vector, Matrix],
    work: Vector,
) -> None:
    """From the innovations that `solve_series` left: each row's residual, and its score's variance at unit noise.

    The last of `out` has a row for all series, or one each. For each variance of the bank, with K its part of C and
    α = P·values, it gains αᵀKα over the noise, and then tr PK.
    """
    (starts, codes, gaps, loadings, fades), (seen, scales), (residuals, variances, evidence) = series, trace, out
    B, work = take_matrix(work, n, lined(n + d + 1))  # the disturbances' information, and then each column's pull
    vectors, work = take_matrix(work, 4, B.shape[1])
    L, work = take_matrix(work, d, d)
    sums, work = take_matrix(work, 4, n)
    fill(flat(vectors), 0.0)
    fill(flat(sums), 0.0)
    Z, fade, q, v = vectors[0], vectors[1], vectors[2], vectors[3]
    for t in range(len(starts) - 1):
        fill(flat(B), 0.0)
        fill(fade, 1.0)
        root, own, code = beliefs[t, 0] ** 0.5 if d else 1.0, evidence[min(t, len(evidence) - 1)], -1
        if d:
            _set_root(open_belief(beliefs[t], d)[1], 1.0 / beliefs[t, 0], L)
        for r in range(starts[t + 1] - 1, starts[t] - 1, -1):
            u, precision, spread = seen[r], scales[r, PRECISION], scales[r, SPREAD]
            copy(loadings[codes[r, AT]], Z)
            for j in range(0, B.shape[1], LANES):
                summed = splat(0.0)
                for i in range(n):
                    summed += (u[i] * fade[i]) * load(B, (i, j))
                store(q, j, summed * load(fade, j))
            combine_rows(u[n : n + d], L, v[n : n + d])
            v[n + d] = errors[r] / root
            add_scaled(-1.0, q[n : n + d + 1], v[n:])
            kept, known = 1.0 - spread * precision, dot(u[:n], q)
            residuals[r] = kept * v[n + d] * root
            variances[r] = max(kept * (spread - kept * (known - dot(v[n : n + d], v[n:]))), 0.0)
            for i in range(n):
                v[i] = (1.0 + precision * known) * Z[i] - q[i]
            for j in range(0, B.shape[1], LANES):
                factors, along, loads = load(fade, j), precision * load(v, j), precision * load(Z, j)
                for i in range(n):
                    store(B, (i, j), load(B, (i, j)) * (fade[i] * factors) + (Z[i] * along - q[i] * loads))
            if codes[r, AFTER] != code:
                if code >= 0:
                    _share_out(sums, gaps[code], fades[code], own)
                code = codes[r, AFTER]
                copy(fades[code, :n], fade)
            _add_evidence(B, d, sums)
            if r & _CHECK == _CHECK:
                check_interrupt()
        if code >= 0:
            _share_out(sums, gaps[code], fades[code], own)


@kernel
def spread_series(series: Series, bank: Bank, values: VectorIn, out: Vector, pulls: Matrix, work: Vector) -> None:
    """The paths' covariance times `values`. `pulls` is room for a row of states each."""
    (starts, codes, gaps, loadings, fades), width = series, series.loadings.shape[1]
    gap, work = take_matrix(work, GAP, width)
    x, work = take(work, width)
    for t in range(len(starts) - 1):
        fill(x, 0.0)
        for r in range(starts[t + 1] - 1, starts[t] - 1, -1):
            for j in range(0, width, LANES):
                pull = load(x, j) + values[r] * load(loadings, (codes[r, AT], j))
                store(pulls, (r, j), pull)
                store(x, j, pull * load(fades, (codes[r, AFTER], j)))
        code = -1
        for r in range(starts[t], starts[t + 1]):
            if codes[r, AFTER] != code:
                code = codes[r, AFTER]
                set_gap(bank, t, gaps[code], gap)
            for j in range(0, width, LANES):
                gained = load(gap, (OWN, j)) * load(pulls, (r, j)) + load(gap, (CROSS, j)) * pulls[r, 0]
                store(x, j, load(x, j) * load(gap, (FADE, j)) + gained)
            x[0] += dot(gap[CROSS, :8], pulls[r])
            out[r] = dot(x, loadings[codes[r, AT]])
