"""Each task's noise, and what all tasks' residuals tell of it."""

import math

from ...._jit.kernel import MatrixIn, Number, Numbers, Vector, VectorIn, inline_kernel, kernel
from ...._jit.simd import LANES, Lanes, total, where_less
from ...._jit.workspace import take_registers
from ...._linalg.lanes import exp, log, read_row
from ...layout import DOF, RATE, RSS, SCATTER, STUCK, TELLING, THETA, Prior
from .skew import about_own_mean, is_lopsided, present

MAX_TRUST = 30.0  # most rows' worth of trust in the typical noise
_APART, _APART_FROM = 12.0, 2.5  # deviance, which chance brings one task in 2,000; and degrees of freedom
_MILD = 0.25  # while `telling` is over this, even a task of two rows says something of its noise


@inline_kernel
def _residuals(state: Numbers, prior: Prior) -> tuple[Number, Number, Number]:
    """Their squares, their freedom, and what that is worth. However long the tail, a largest value is worth one."""
    rss, dof, own = state[RSS], state[DOF], state[TELLING]
    if is_lopsided(prior):
        rss, dof = about_own_mean(state)
    return rss, dof, max(prior.skew.telling * own, min(own, (1.0 - state[STUCK]) / max(dof, 1.0)))


@kernel
def log_noise(state: Numbers, prior: Prior) -> tuple[Number, Number]:
    """Its posterior mode, over the typical noise. An inverse-gamma prior would inflate small tasks beside large.

    And 1 for a task that stands apart: its rows are far too small for a skewed y's pooled noise, so it gets its own.
    """
    if prior.traits.least_noise == prior.traits.most_noise:
        return 0.0, 0.0
    (rss, dof, telling), trust, law, rate = _residuals(state, prior), prior.trust, 0.0, state[RATE]
    squares, dof = telling * rss / prior.typical_noise, telling * dof
    least = math.log(prior.traits.least_noise / prior.typical_noise)
    if prior.rate_power:
        law = max(where_less(0.0, rate, prior.rate_power * log(rate / prior.typical_rate), 0.0), least)
        squares *= exp(0.0 - law)
    z = log((squares + trust) / (dof + trust))
    for _ in range(5):
        scaled = squares * exp(0.0 - z)
        step = min(max((scaled - dof - trust * z) / (scaled + trust), -2.0), 2.0)
        z += step
        if total(step * step) < 1e-14:
            break
    apart = 0.0
    if is_lopsided(prior):
        own = log(min(squares, telling * state[SCATTER] / prior.typical_noise) / max(dof, 1.0))
        apart = where_less(_APART_FROM, dof, where_less(_APART, dof * (z - own - 1.0), 1.0, 0.0), 0.0)
        z += apart * (own - z)
    return max(z + law, least), apart


@inline_kernel
def _log_gamma_moments(half: Lanes, size: Lanes) -> tuple[Lanes, Lanes]:
    """log(size) - digamma(half), and trigamma(half), to twelve digits for half ≥ ½."""
    first = second = 0.0
    for shift in range(10):
        inverse = 1.0 / (half + float(shift))
        first, second = first + inverse, second + inverse * inverse
    x = 1.0 / (half + 10.0)
    s = x * x
    first += 0.5 * x + s * (1 / 12 - s * (1 / 120 - s * (1 / 252 - s * (1 / 240 - s * (1 / 132)))))
    second += x + s * (0.5 + x * (1 / 6 - s * (1 / 30 - s * (1 / 42 - s * (1 / 30 - s * (5 / 66))))))
    return log(size * x) + first, second


@kernel
def weigh_noises(states: MatrixIn, noises: VectorIn, prior: Prior, work: Vector) -> tuple[float, float, float, float]:
    """The summed squares and freedom. If the tasks' noises plainly differ, their typical one and its trust; else zeros.

    That is DerSimonian and Laird's estimate of how far the true log variances spread.
    """
    skips_stuck = False
    for t in range(len(noises) if prior.skew.telling > 0.5 else 0):  # a dead sensor says nothing of the others' noise
        skips_stuck |= states[t, STUCK] == 0.0
    enough = 0.9 if is_lopsided(prior) and prior.skew.telling > _MILD else 2.0  # degrees of freedom
    all_rss = all_dof = usable = plain = weight = square = first = second = 0.0
    state, work = take_registers(work, THETA)
    for t in range(0, len(noises), LANES):
        read_row(states, t, state)
        counts = present(noises, t) * (1.0 - state[STUCK] * (1.0 if skips_stuck else 0.0))
        all_rss, all_dof = all_rss + counts * state[RSS], all_dof + counts * state[DOF]
        rss, dof, telling = _residuals(state, prior)
        if prior.traits.is_discrete:
            rss = max(rss, dof * prior.traits.least_noise)
        size, half = 0.5 * telling * rss / prior.typical_noise, 0.5 * telling * dof
        counts = where_less(enough, state[TELLING] * dof, where_less(0.5e-8, size, counts, 0.0), 0.0)
        counts *= 1.0 - state[STUCK]
        logs, variance = _log_gamma_moments(max(half, 0.5), size)
        own = counts / variance
        usable, plain, weight, square = usable + counts, plain + counts * logs, weight + own, square + own * own
        first, second = first + own * logs, second + own * logs * logs
    excess = total(second) - total(first) * total(first) / total(weight) - (total(usable) - 1.0)
    room = total(weight) - total(square) / total(weight)
    if total(usable) >= 2.0 and excess > room * 2.0 / MAX_TRUST > 0.0:
        typical = prior.typical_noise * math.exp(total(plain) / total(usable))
        return total(all_rss), total(all_dof), typical, 2.0 * room / excess
    return total(all_rss), total(all_dof), 0.0, 0.0
