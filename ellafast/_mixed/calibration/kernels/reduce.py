"""The parts of the prior that follow from one pass over the tasks."""

import math
from typing import NamedTuple

from ...._jit.elementary import log
from ...._jit.kernel import Matrix, MatrixIn, Vector, VectorIn, kernel
from ...._jit.shuffles import gather
from ...._jit.simd import LANES, load_first, splat, total, where_less
from ...._jit.workspace import flat, take, take_lanes, take_matrix
from ...._linalg.dense import add_scaled, combine_rows, dot, fill, multiply_packed, triangle, unpack
from ...._linalg.factor import invert
from ...._linalg.varimax import varimax
from ...layout import DOF, Prior
from ...tasks.kernels.posterior import LEAST_PSI

MIN_SIGNAL = 0.01  # a component stays while its signal-to-noise ratio in the average task exceeds this
_MOST_PSI = 25.0
_NEGLIGIBLE = 0.04


class Evidence(NamedTuple):
    """A row for each task."""

    states: MatrixIn
    noises: VectorIn
    private: MatrixIn  # `TaskFits.evidence`


@kernel
def renew_basis(
    blocks: MatrixIn,
    moments: VectorIn,
    prior: Prior,
    shrinks_mean: bool,
    scepticism: float,
    new: tuple[Matrix, Matrix, Matrix, Vector],
    work: Vector,
) -> int:
    """`new` is the basis just solved for, to be rescaled; and, to be set, its ridge, covariance and signals.

    The covariance may be empty. Returns how many rows of the basis are worth keeping.
    """
    (basis, ridge, doubt, signals), psi, count = new, prior.psi, moments[0]
    (rows, d), varying, kept = basis.shape, 0.0, 1
    covariance, work = take_matrix(work, d, d)
    pull, work = take(work, d)
    fill(flat(doubt), 0.0)
    for a in range(d):
        varying += psi[a] > 0.0
    # Moving the codes' mean into m, and their scale into L, leaves the model as it is and saves many passes.
    for i in range(1, 1 if shrinks_mean else rows):
        add_scaled(moments[triangle(i)] / count, basis[i], basis[0])
    for i in range(rows):
        unpack(blocks[triangle(i) + i], covariance)
        for a in range(d):
            covariance[a, a] += prior.ridge[i, a] if i == 0 or psi[a] > 0.0 else 1e30
        invert(covariance, work)
        informed, trace, power = 0.0, 0.0, 1.0
        for a in range(d):
            trace += covariance[a, a]
            if psi[a] > 0.0 if i else a < d - 1:
                informed += max(1.0 - prior.ridge[i, a] * covariance[a, a], 0.0)
        if i == 0:
            on_slopes = (informed + 0.5) / (dot(basis[0, : d - 1], basis[0]) + 0.25 / d) + scepticism
            fill(ridge[0], on_slopes if shrinks_mean else prior.traits.intercept_ridge)
            ridge[0, d - 1], signals[0] = prior.traits.intercept_ridge, math.inf
        else:
            # A component fitted to few tasks is partly noise: that adds informed / count to the code's precision.
            power = moments[triangle(i) + i] / (count + informed)
            for a in range(d):
                basis[i, a] *= math.sqrt(power)
            fill(ridge[i], varying / (dot(basis[i], basis[i]) + power * trace))
            multiply_packed(blocks[0], basis[i], pull)
            signals[i] = dot(pull, basis[i]) / count
            kept += signals[i] > MIN_SIGNAL
        if len(doubt):
            add_scaled(power, flat(covariance), flat(doubt))
    return kept


@kernel
def renew_private(found: Evidence, prior: Prior, scepticism: float, taken: float, psi: Vector, work: Vector) -> float:
    """Set ψ. `taken` is how much of the intercepts' evidence other terms have used.

    Returns the coupling after one scoring step on whether noisier tasks also stray further.
    """
    count, d = len(found.noises), len(psi)
    sums, work = take_lanes(work, 3, d)
    for a in range(d):
        sums[0, a], sums[1, a], sums[2, a] = splat(0.0), splat(0.0), splat(1.0 / max(prior.psi[a], LEAST_PSI))
    all_seen = all_expected = seen_slope = expected_slope = seen_bend = expected_bend = splat(0.0)
    for t in range(0, count, LANES):
        noises = load_first(found.noises, t, count - t)
        present, seen, expected, settled = where_less(0.0, noises, 1.0, 0.0), splat(0.0), splat(0.0), splat(0.0)
        for a in range(d):
            power, informed = present * gather(found.private, t, a), present * gather(found.private, t, d + a)
            sums[0, a], sums[1, a] = sums[0, a] + power, sums[1, a] + informed
            seen, expected, settled = seen + power * sums[2, a], expected + informed, settled + informed * informed
        # A task's noise comes from the same residuals as its ε. Averaging over its uncertainty takes off about twice
        # this, which overshoots where the noise is well pooled.
        unsure = 1.0 - (1.0 - prior.coupling) * settled / (expected + 1e-100)
        z, unsure = log(noises / prior.typical_noise), unsure / (gather(found.states, t, DOF) + prior.trust)
        all_seen, seen_slope, seen_bend = all_seen + seen, seen_slope + (z - unsure) * seen, seen_bend + z * z * seen
        all_expected, expected_slope = all_expected + expected, expected_slope + z * expected
        expected_bend += z * z * expected
    powers, work = take(work, d)
    doubt = 1.0 / (count * count)  # keeps ψ near its start where a task or two cannot tell it from m
    pool = 0.5 + 30.0 / count  # few tasks cannot tell the slopes' variances apart, so they lean on a common one
    all_power, all_informed = doubt / d, doubt
    for a in range(d):
        powers[a], psi[a] = total(sums[0, a]), total(sums[1, a])
        if a < d - 1:
            psi[a] += scepticism * math.sqrt(prior.psi[a])
            all_power, all_informed = all_power + powers[a], all_informed + psi[a]
    for a in range(d):
        estimate = (powers[a] + pool * all_power / all_informed) / (psi[a] + pool)
        if a == d - 1:
            left = max(psi[a] - taken, 0.1 * psi[a]) + 0.25 * scepticism * math.sqrt(prior.psi[a])
            estimate = (powers[a] + doubt / 2.0) / (left + doubt)
        psi[a] = min(max(estimate, LEAST_PSI), _MOST_PSI) if prior.psi[a] > 0.0 else 0.0
    level = total(all_expected) / (total(all_seen) + 1e-100)  # which is ψ's business
    score = total(level * seen_slope - expected_slope) - 8.0 * (prior.coupling - 0.5)
    return min(max(prior.coupling + score / (total(level * seen_bend + expected_bend) / 2.0 + 8.0), 0.0), 1.0)


@kernel
def has_settled(old: Prior, new: Prior, tasks: int) -> bool:
    """Whether a pass moved the noise, m and θ's covariance by a negligible share of their standard errors.

    L and ψ may still trade variance slowly, which predictions do not see, but no component may be on its way out.
    """
    (rows, d), most = new.basis.shape, _NEGLIGIBLE / math.sqrt(tasks)
    if len(old.basis) != rows:
        return False
    still = (abs(new.typical_noise / old.typical_noise - 1.0) < most) & (abs(new.coupling - old.coupling) < 0.01)
    still &= abs(new.trust / old.trust - 1.0) < 0.01
    still &= abs(new.skew.tilt - old.skew.tilt) < 0.002
    for i in range(1, rows):
        still &= abs(new.ridge[i, 0] / old.ridge[i, 0] - 1.0) < 0.02
    for a in range(d if still else 0):
        for b in range(a + 1):
            change, own, other = new.psi[a] - old.psi[a] if a == b else 0.0, new.psi[a], new.psi[b]
            for i in range(1, rows):
                change += new.basis[i, a] * new.basis[i, b] - old.basis[i, a] * old.basis[i, b]
                own, other = own + new.basis[i, a] * new.basis[i, a], other + new.basis[i, b] * new.basis[i, b]
            still &= abs(change) <= most * math.sqrt(own * other)
            if a == b:
                still &= abs(new.basis[0, a] - old.basis[0, a]) <= most * math.sqrt(own + LEAST_PSI)
    return still


@kernel
def rotate_basis(codes: Matrix, prior: Prior, basis: Matrix, ridge: Matrix, work: Vector) -> None:
    """Set the prior's basis and ridge as varimax turns them: the largest component first, each pointing upward."""
    k, L = len(codes), prior.basis[1:]
    R, work = take_matrix(work, k, k)
    turned, work = take_matrix(work, k, L.shape[1])
    sizes, work = take(work, k)
    for i in range(k):
        for j in range(k):
            R[i, j] = i == j
    varimax(codes, R)
    for i in range(k):
        combine_rows(R[i], L, turned[i])
        sizes[i] = dot(turned[i], turned[i])
    for i in range(k):
        place, variance, top, bottom = 1, 0.0, -math.inf, math.inf
        for j in range(k):
            place += sizes[j] > sizes[i] or (sizes[j] == sizes[i] and j < i)
            variance += R[i, j] * R[i, j] / prior.ridge[j + 1, 0]
        for a in range(L.shape[1]):
            top, bottom = max(top, turned[i, a]), min(bottom, turned[i, a])
        for a in range(L.shape[1]):
            basis[place, a], ridge[place, a] = -turned[i, a] if top < -bottom else turned[i, a], 1.0 / variance
