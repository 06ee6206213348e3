"""`sweep` for squared error on moments, with a task in each lane of a register.

A narrow model's matrices are too small to fill registers on their own. The steps are those of `exact`, `posterior`
and `sweep`, which explain them.
"""

from ..._jit.clock import CODE, lap
from ..._jit.elementary import exp
from ..._jit.interrupt import check_interrupt
from ..._jit.kernel import Integers, Matrix, MatrixIn, Vector, inline_kernel, kernel
from ..._jit.simd import LANES, LaneMatrix, Lanes, broadcast, gather, root, scatter, splat, total, where_less
from ..._jit.workspace import take_lanes
from ..._linalg.dense import triangle
from ..._store.records import HEADER, WEIGHT
from .layout import (
    CONSTANT,
    DOF,
    FREEDOM,
    LEFT,
    LEVER,
    MEAN,
    NOISE,
    RSS,
    SCALARS,
    SHRINK,
    SIZE,
    STUCK,
    SURPRISE,
    TAU,
    TELLING,
    THETA,
    Prior,
    TaskData,
    TaskFits,
)
from .likelihood import STUCK_FROM
from .noise import log_noises
from .posterior import LEAST_PSI
from .skew import tilted_by
from .sweep import ADVANCE, ENCODE, MOST_ROUNDS, MOST_SURPRISE, SETTLE, SETTLED_NOISE, START

WIDEST = 24  # coefficients; past this, the lanes' matrices outgrow the first-level cache


def work_size(d: int, k: int) -> int:
    return LANES * (8 * (d + 3) * (d + 3) + 6 * (k + 2) * (d + k + 2)) + 256


@kernel
def _dots(A: LaneMatrix, B: LaneMatrix, out: LaneMatrix) -> None:
    """out = A @ Bᵀ, in tiles of 2 by 3. Past the last row of either, it is repeated."""
    for i0 in range(0, len(A), 2):
        i1 = i0 + (i0 + 1 < len(A))
        for j0 in range(0, len(B), 3):
            j1 = j0 + (j0 + 1 < len(B))
            j2 = j1 + (j0 + 2 < len(B))
            p0 = p1 = p2 = q0 = q1 = q2 = splat(0.0)
            for r in range(A.shape[1]):
                u, v = A[i0, r], A[i1, r]
                x, y, z = B[j0, r], B[j1, r], B[j2, r]
                p0, p1, p2, q0, q1, q2 = p0 + u * x, p1 + u * y, p2 + u * z, q0 + v * x, q1 + v * y, q2 + v * z
            out[i0, j0], out[i0, j1], out[i0, j2], out[i1, j0], out[i1, j1], out[i1, j2] = p0, p1, p2, q0, q1, q2


@kernel
def _invert(M: LaneMatrix, spare: LaneMatrix) -> Lanes:
    """From the lower triangle of M, which is at least I, to its whole inverse. Marks pivots that lost their digits."""
    n, doubtful = len(M), splat(0.0)
    for a in range(n):
        spare[1, a] = 1e-6 * M[a, a]
    for a in range(n):
        doubtful += where_less(spare[1, a], M[a, a], 0.0, 1.0)
        inverse = 1.0 / M[a, a]
        for b in range(a):
            spare[0, b], M[a, b] = M[a, b], splat(0.0)
        for b in range(a, n):
            spare[0, b], M[b, a] = M[b, a], splat(0.0)
        spare[0, a] = splat(-1.0)
        for i in range(0, n, 2):  # two rows at a time; what lands above the diagonal is overwritten
            u = inverse * spare[0, i]
            if i + 1 < n:
                v = inverse * spare[0, i + 1]
                for j in range(i + 2):
                    M[i, j], M[i + 1, j] = M[i, j] - u * spare[0, j], M[i + 1, j] - v * spare[0, j]
            else:
                for j in range(n):
                    M[i, j] -= u * spare[0, j]
    for a in range(n):
        for b in range(a + 1):
            M[a, b] = M[b, a] = 0.0 - M[a, b]
    return doubtful


@inline_kernel
def _start(records: MatrixIn, t: int, states: Matrix) -> None:
    p = states.shape[1] - THETA - 1
    rounding = CONSTANT * gather(records, t, HEADER + p)
    is_constant = where_less(rounding * rounding, gather(records, t, records.shape[1] - 1), 0.0, 1.0)
    for a in range(states.shape[1]):
        scatter(states, t, a, splat(1.0 if a == TELLING else 0.0))
    scatter(states, t, STUCK, where_less(gather(records, t, WEIGHT), STUCK_FROM, 0.0, is_constant))


@inline_kernel
def _standardise(records: MatrixIn, t: int, prior: Prior, moments: LaneMatrix) -> None:
    """The covariance of (x, y), and under it their mean."""
    d, centre, scale = len(prior.psi), prior.scaling.centre, prior.scaling.scale
    for a in range(d):
        moments[d, a] = (gather(records, t, HEADER + a) - centre[a]) * scale[a]
        for b in range(a + 1):
            moments[a, b] = gather(records, t, HEADER + d + triangle(a) + b) * scale[a] * scale[b]


@kernel
def _integrate_private(moments: LaneMatrix, roots: LaneMatrix, precision: Lanes, Dg: LaneMatrix, work: Vector) -> Lanes:
    """Set D and, under it, g. `roots` is √(τψ), and `precision` the rows' weight over their noise."""
    d, p = len(Dg) - 1, len(Dg) - 2
    spare, work = take_lanes(work, 3, d)
    for a in range(p):
        mean, factor = moments[d, a], precision * roots[0, a]
        for b in range(a + 1):
            Dg[a, b] = factor * (moments[a, b] + mean * moments[d, b]) * roots[0, b]
        Dg[a, a] += 1.0
        Dg[p, a], spare[2, a] = factor * mean * roots[0, p], factor * (moments[p, a] + mean * moments[d, p])
    Dg[p, p], spare[2, p] = 1.0 + precision * roots[0, p] * roots[0, p], precision * roots[0, p] * moments[d, p]
    doubtful = _invert(Dg[:d], spare)
    _dots(spare[2:], Dg[:d], Dg[d:])
    for a in range(d):
        spare[0, a] = 1.0 / roots[0, a]
        Dg[d, a] *= spare[0, a]
        Dg[a, a] -= 1.0
        for b in range(a + 1):
            Dg[a, b] = Dg[b, a] = (0.0 - spare[0, a]) * Dg[a, b] * spare[0, b]
    return doubtful


@kernel
def _encode(
    Dg: LaneMatrix, basis: LaneMatrix, DL: LaneMatrix, C: LaneMatrix, vectors: LaneMatrix, work: Vector
) -> Lanes:
    """Set D @ Lᵀ and the code's covariance, and as rows of `vectors` the pull, m + Ls and the code."""
    k, d = len(C), len(DL)
    projected, work = take_lanes(work, k + 1, d)
    spare, work = take_lanes(work, 3, k)
    _dots(basis, Dg[:d], projected)
    for a in range(d):
        vectors[0, a] = Dg[d, a] - projected[0, a]
    _dots(vectors[:1], basis[1:], spare[2:])
    _dots(projected[1:], basis[1:], C)
    for i in range(k):
        C[i, i] += 1.0
    doubtful = _invert(C, spare)
    _dots(spare[2:], C, vectors[2:])
    for a in range(d):
        pull, shared = vectors[0, a], basis[0, a]
        for i in range(k):
            DL[a, i] = projected[i + 1, a]
            pull, shared = pull - vectors[2, i] * DL[a, i], shared + vectors[2, i] * basis[i + 1, a]
        vectors[0, a], vectors[1, a] = pull, shared
    return doubtful


@kernel
def _find_evidence(
    D: LaneMatrix, L: LaneMatrix, DL: LaneMatrix, C: LaneMatrix, doubt: LaneMatrix, informed: LaneMatrix, work: Vector
) -> tuple[Lanes, Lanes]:
    """As `posterior.find_evidence`, but `informed` and the first result still lack τψ. `doubt` may be empty."""
    d, k = DL.shape
    WL, work = take_lanes(work, d, k)
    _dots(DL, C, WL)
    used, expected = splat(0.0), splat(1e-300)
    for i in range(k):
        used += 1.0 - C[i, i]
    for a in range(d):
        left = D[a, a]
        for i in range(k):
            left -= DL[a, i] * WL[a, i]
        informed[0, a], expected = left, expected + max(left, 0.0 - left)
    if len(doubt):
        W, work = take_lanes(work, d, d)
        product, work = take_lanes(work, d, d)
        seen, work = take_lanes(work, d, k)
        _dots(WL, DL, W)
        for a in range(d):
            for b in range(d):
                W[a, b] = D[a, b] - W[a, b]
        _dots(doubt, W, product)
        _dots(product, L, seen)
        for a in range(d):
            used += product[a, a]
            for i in range(k):
                used -= seen[a, i] * WL[a, i]
            for b in range(d):
                informed[0, b] -= W[a, b] * product[a, b]
    return used, expected


@inline_kernel
def _squared_residual(moments: LaneMatrix, theta: LaneMatrix, weight: Lanes) -> Lanes:
    d = theta.shape[1]
    p = d - 1
    offset, within = theta[0, p] - moments[d, p], moments[p, p]
    for a in range(p):
        across = 0.5 * moments[a, a] * theta[0, a] - moments[p, a]
        for b in range(a):
            across += moments[a, b] * theta[0, b]
        offset, within = offset + theta[0, a] * moments[d, a], within + 2.0 * theta[0, a] * across
    return weight * max(max(within, 0.0) + offset * offset, where_less(weight, 4.0 * d, 1e-6 * moments[p, p], 0.0))


@inline_kernel
def _write_summary(Dg: LaneMatrix, code: LaneMatrix, C: LaneMatrix, summaries: Matrix, t: int) -> None:
    k, d = len(C), len(Dg) - 1
    codes, spreads = SCALARS + d + triangle(d), SCALARS + d + triangle(d) + k + 1
    for a in range(d):
        scatter(summaries, t, SCALARS + a, Dg[d, a])
        for b in range(a + 1):
            scatter(summaries, t, SCALARS + d + triangle(a) + b, Dg[a, b])
    for i in range(k + 1):
        scatter(summaries, t, codes + i, code[0, i - 1] if i else splat(1.0))
        for j in range(i + 1):
            scatter(summaries, t, spreads + triangle(i) + j, C[i - 1, j - 1] if j else splat(0.0))


@kernel
def _spread_out(M: MatrixIn, work: Vector) -> tuple[LaneMatrix, Vector]:
    lanes, work = take_lanes(work, len(M), M.shape[1])
    for a in range(len(M)):
        for b in range(M.shape[1]):
            lanes[a, b] = broadcast(M, (a, b))
    return lanes, work


@kernel
def sweep_abreast(mode: int, data: TaskData, prior: Prior, fits: TaskFits, clock: Integers, work: Vector) -> bool:
    """False if some task needs the care that `sweep` takes. The prior must have no mixing."""
    records, states, psi, d, k = data.records, fits.states, prior.psi, len(prior.psi), len(prior.basis) - 1
    basis, work = _spread_out(prior.basis, work)
    doubt, work = _spread_out(prior.basis_covariance, work)
    moments, work = take_lanes(work, d + 1, d)
    Dg, work = take_lanes(work, d + 1, d)
    DL, work = take_lanes(work, d, k)
    C, work = take_lanes(work, k, k)
    vectors, work = take_lanes(work, 5, d)
    theta, code, roots, informed = vectors[1:2], vectors[2:3], vectors[3:4], vectors[4:]
    for t in range(0, len(records), LANES):
        if mode in (START, SETTLE):
            _start(records, t, states)
        if mode == START:
            continue
        _standardise(records, t, prior, moments)
        weight, rss, dof = gather(records, t, WEIGHT), gather(states, t, RSS), gather(states, t, DOF)
        z, noise, tau, size, expected = log_noises(states, t, prior), weight, weight, weight, weight
        for _ in range(MOST_ROUNDS):
            noise, tau = prior.typical_noise * exp(z), exp(prior.coupling * z)
            for a in range(d):
                roots[0, a] = root(tau * (psi[a] or LEAST_PSI))
            mean, tilted = moments[d, d - 1], prior.skew.tilt * tilted_by(weight, noise)
            moments[d, d - 1] = mean + tilted
            doubtful = _integrate_private(moments, roots, weight / noise, Dg, work)
            moments[d, d - 1] = mean
            doubtful += _encode(Dg, basis, DL, C, vectors[:3], work)
            size = noise
            for a in range(d):
                theta[0, a] += tau * psi[a] * vectors[0, a]
                size += theta[0, a] * theta[0, a]
            if mode != ENCODE:
                used, expected = _find_evidence(Dg[:d], basis[1:], DL, C, doubt, informed, work)
                for a in range(d):
                    used += tau * psi[a] * informed[0, a]
                rss, dof = _squared_residual(moments, theta, weight), max(weight - used, 0.0)
                shrink, miss = min(max(informed[0, d - 1], 0.0) * noise / weight, 1.0), mean - theta[0, d - 1]
                for a in range(d - 1):
                    miss -= theta[0, a] * moments[d, a]
                scatter(states, t, RSS, rss)
                scatter(states, t, DOF, dof)
                scatter(states, t, LEFT, weight * miss)
                scatter(states, t, SIZE, weight)
                scatter(states, t, MEAN, mean)
                scatter(states, t, LEVER, 1.0 / weight)
                scatter(states, t, SHRINK, shrink)
            if total(doubtful) > 0.0 or not total(size + rss) < 1e150:
                return False
            if mode in (ENCODE, ADVANCE):
                break
            change = log_noises(states, t, prior) - z
            change = where_less(change * change, SETTLED_NOISE * SETTLED_NOISE, 0.0, change)
            if total(change * change) == 0.0:
                break
            z += change  # a task that has settled gets the same numbers again
        scatter(fits.summaries, t, NOISE, noise)
        scatter(fits.summaries, t, TAU, tau)
        scatter(fits.summaries, t, FREEDOM, dof)
        _write_summary(Dg, code, C, fits.summaries, t)
        if mode != ENCODE:
            pulled = splat(0.0)
            for a in range(d):
                scatter(states, t, THETA + a, theta[0, a])
                pulled += vectors[0, a] * vectors[0, a]
                if len(fits.evidence):
                    scatter(fits.evidence, t, a, tau * psi[a] * vectors[0, a] * psi[a] * vectors[0, a])
                    scatter(fits.evidence, t, d + a, max(tau * psi[a] * informed[0, a], 0.0))
            scatter(states, t, SURPRISE, min(pulled / expected, MOST_SURPRISE))
        if t & 4095 == 4096 - LANES:
            check_interrupt()
    lap(clock, CODE)
    return True
