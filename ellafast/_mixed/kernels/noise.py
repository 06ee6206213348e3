"""Each task's noise, and what all tasks' residuals tell of it. A register holds tasks t, t + 1, ..."""

import math

from ..._jit.elementary import exp, log
from ..._jit.kernel import MatrixIn, VectorIn, inline_kernel, kernel
from ..._jit.simd import LANES, Lanes, gather, splat, total, where_less
from .layout import DOF, RATE, RSS, STUCK, TELLING, Prior
from .skew import about_own_mean, present

MAX_TRUST = 30.0  # most rows' worth of trust in the typical noise
_MILD = 0.25  # while `telling` is over this, even a task of two rows says something of its noise


@inline_kernel
def _residuals(states: MatrixIn, t: int, prior: Prior) -> tuple[Lanes, Lanes, Lanes]:
    """Their squares, their freedom, and what that is worth. However long the tail, a largest value is worth one."""
    rss, dof, own = gather(states, t, RSS), gather(states, t, DOF), gather(states, t, TELLING)
    if prior.skew.least_trust and prior.traits.is_quadratic:
        rss, dof = about_own_mean(states, t)
    return rss, dof, max(prior.skew.telling * own, min(own, (1.0 - gather(states, t, STUCK)) / max(dof, 1.0)))


@kernel
def log_noises(states: MatrixIn, t: int, prior: Prior) -> Lanes:
    """Their posterior modes, over the typical noise. An inverse-gamma prior would inflate small tasks beside large."""
    if prior.traits.least_noise == prior.traits.most_noise:
        return splat(0.0)
    (rss, dof, telling), trust, law = _residuals(states, t, prior), prior.trust, splat(0.0)
    squares, dof = telling * rss / prior.typical_noise, telling * dof
    least = math.log(prior.traits.least_noise / prior.typical_noise)
    if prior.rate_power:
        rate = gather(states, t, RATE)
        law = max(where_less(0.0, rate, prior.rate_power * log(rate / prior.typical_rate), 0.0), least)
        squares *= exp(0.0 - law)
    z = log((squares + trust) / (dof + trust))
    for _ in range(5):
        scaled = squares * exp(0.0 - z)
        step = min(max((scaled - dof - trust * z) / (scaled + trust), -2.0), 2.0)
        z += step
        if total(step * step) < 1e-14:
            break
    return max(z + law, least)


@inline_kernel
def _log_gamma_moments(half: Lanes, size: Lanes) -> tuple[Lanes, Lanes]:
    """log(size) - digamma(half), and trigamma(half), to twelve digits for half ≥ ½."""
    first = second = splat(0.0)
    for shift in range(10):
        inverse = 1.0 / (half + float(shift))
        first, second = first + inverse, second + inverse * inverse
    x = 1.0 / (half + 10.0)
    s = x * x
    first += 0.5 * x + s * (1 / 12 - s * (1 / 120 - s * (1 / 252 - s * (1 / 240 - s * (1 / 132)))))
    second += x + s * (0.5 + x * (1 / 6 - s * (1 / 30 - s * (1 / 42 - s * (1 / 30 - s * (5 / 66))))))
    return log(size * x) + first, second


@kernel
def weigh_noises(states: MatrixIn, noises: VectorIn, prior: Prior) -> tuple[float, float, float, float]:
    """The summed squares and freedom. If the tasks' noises plainly differ, their typical one and its trust; else zeros.

    That is DerSimonian and Laird's estimate of how far the true log variances spread.
    """
    skips_stuck = False
    for t in range(len(noises) if prior.skew.telling > 0.5 else 0):  # a dead sensor says nothing of the others' noise
        skips_stuck |= states[t, STUCK] == 0.0
    is_mild = prior.skew.least_trust and prior.traits.is_quadratic and prior.skew.telling > _MILD
    enough = 0.9 if is_mild else 2.0  # degrees of freedom
    all_rss = all_dof = usable = plain = weight = square = first = second = splat(0.0)
    for t in range(0, len(noises), LANES):
        counts = present(noises, t) * (1.0 - gather(states, t, STUCK) * (1.0 if skips_stuck else 0.0))
        all_rss, all_dof = all_rss + counts * gather(states, t, RSS), all_dof + counts * gather(states, t, DOF)
        rss, dof, telling = _residuals(states, t, prior)
        if not prior.traits.is_quadratic:  # never steadier than the family's own variance
            rss = max(rss, dof)
        size, half = 0.5 * telling * rss / prior.typical_noise, 0.5 * telling * dof
        counts = where_less(enough, gather(states, t, TELLING) * dof, where_less(0.5e-8, size, counts, 0.0), 0.0)
        counts *= 1.0 - gather(states, t, STUCK)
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
