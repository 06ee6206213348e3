"""Keeping a mean a mean when y is skewed.

A task that happened to draw no large value has both a low mean and small residuals. Weighed by those, it would pull
everything down. So a task's own residuals count for less in its noise, as a variance of n rows with excess kurtosis
κ has 2n / (κ + 2) degrees of freedom; and noises may differ only as far as the means really do. Moments do not hold
κ, but it is about (p · CV)², where the tasks' variances grow as the power p of their means. Both are measured from
the edge of y, from whichever side gives more.

What imbalance is left is taken off by a tilt, which moves each task's mean by one share of its own standard error.
"""

import math

from ...._jit.elementary import log
from ...._jit.kernel import MatrixIn, Number, Numbers, Vector, VectorIn, inline_kernel, kernel
from ...._jit.shuffles import gather
from ...._jit.simd import LANES, Lanes, load_first, root, total, where_less
from ...._jit.workspace import take_lanes, take_registers
from ...._linalg.lanes import read_row
from ...layout import DOF, GAIN, LEFT, LEVER, MEAN, MORE, RSS, SHRINK, SIZE, STUCK, TELLING, THETA, Prior

_SURE = 9.0  # the squared t-statistic from which a power counts; from twice this it counts whole
_OWN_SPREAD = 0.5  # the variance of log noises about the power law, so that no large task settles it alone
_SYMMETRIC = 0.5  # a squared CV up to this needs no skew; by twice this, y is taken for a scaled amount, with p = 2
_LEEWAY = 4.0  # over κ², how far log noises may spread beyond what the means explain
_LUCK = 5.0  # over the root of the tasks, two standard errors of a variance of log means
_ROUNDING = 1e-9


@inline_kernel
def present(noises: VectorIn, t: int) -> Lanes:
    return where_less(0.0, load_first(noises, t, len(noises) - t), 1.0, 0.0)


@inline_kernel
def is_lopsided(prior: Prior) -> bool:
    """Whether y is skewed, under a loss that takes it for symmetric."""
    return prior.skew.least_trust > 0.0 and prior.traits.is_quadratic


@inline_kernel
def tilted_by(size: Number, noise: Number, prior: Prior) -> Number:
    """A mean's standard error, given the curvature in the intercept; but never more than one standardised unit."""
    return max(root(noise / (size + noise)), prior.skew.least_error)


@inline_kernel
def about_own_mean(state: Numbers) -> tuple[Number, Number]:
    """The squared residuals and their freedom, which then do not depend on how far the task was shrunk."""
    rss = state[RSS] - state[LEFT] * state[LEFT] / max(state[SIZE], 1e-300)
    return max(rss, 0.0), max(state[DOF] - state[SHRINK], 0.0)


@inline_kernel
def _scaled_power(squared_cv: float) -> float:
    return 2.0 * min(max(squared_cv / _SYMMETRIC - 1.0, 0.0), 1.0)


@kernel
def _from_edge(states: MatrixIn, noises: VectorIn, edge: float, side: float, work: Vector) -> tuple[float, float]:
    """κ, and the variance of the logs of the tasks' true heights over this edge."""
    points, work = take_lanes(work, (len(noises) + LANES - 1) // LANES, 3)
    state, work = take_registers(work, THETA)
    count = weight = xs = ys = squared_cv = sampling = 0.0
    for t in range(0, len(noises), LANES):
        read_row(states, t, state)
        rss, dof = about_own_mean(state)
        height = side * (state[GAIN] * state[MEAN] - edge)
        size = state[SIZE]
        lever = state[LEVER]
        counts = where_less(0.5, dof, present(noises, t), 0.0) * (1.0 - state[STUCK])
        counts = where_less(_ROUNDING, height, where_less(0.0, rss, counts, 0.0), 0.0)
        height, dof = max(height, _ROUNDING), max(dof, 0.5)
        share = max(lever, 0.0 - lever, 1e-100)  # of one row in the mean
        variance = where_less(0.0, counts, rss / dof * size * share * state[GAIN] * state[GAIN], 1.0)
        w, error = counts / (2.0 / dof + _OWN_SPREAD), min(share * variance / (height * height), 1.0)
        x, y = log(height), log(variance) + 1.0 / dof  # the log of a mean square is low by this
        points[t // LANES, 0], points[t // LANES, 1], points[t // LANES, 2] = w, x, y
        count, weight, xs, ys = count + counts, weight + w, xs + w * x, ys + w * y
        squared_cv += w * error / share
        sampling += w * error * (1.0 + error * (0.5 + error / 6.0))  # trigamma: a mean is about gamma
    freedom, each = total(count) - 2.0, 1.0 / total(weight)
    if freedom < 0.0:  # tasks of one row show only how near the edge is to the mean of all, in standard deviations
        near = 1.0 / (edge * edge) if edge and len(noises) > 2 else 0.0
        return _scaled_power(near) * _scaled_power(near) * near, 0.0
    xx = xy = spread = robust = 0.0
    for i in range(len(points)):
        w, x, y = points[i, 0], points[i, 1] - each * total(xs), points[i, 2] - each * total(ys)
        points[i, 1], points[i, 2], xx, xy = x, y, xx + w * x * x, xy + w * x * y
    along, power = total(xx) + _ROUNDING**2, 0.0
    for i in range(len(points)):
        w, x = points[i, 0], points[i, 1]
        miss = points[i, 2] - total(xy) / along * x
        spread, robust = spread + w * miss * miss, robust + (w * x * miss) * (w * x * miss)
    if freedom >= 2.0 and total(xy) > 0.0:
        doubt = max(along * total(spread) / freedom, total(robust), 1e-300) * (1.0 + 3.0 / freedom)  # Student's tails
        power = total(xy) / along * min(max(total(xy) * total(xy) / (_SURE * doubt) - 1.0, 0.0), 1.0)
    power = max(power, _scaled_power(each * total(squared_cv)) if edge else 0.0)
    luck = total(sampling) * (1.0 + _LUCK / math.sqrt(total(count)))
    return power * power * each * total(squared_cv), each * max(along - luck, 0.0)


@kernel
def measure_skew(states: MatrixIn, noises: VectorIn, prior: Prior, work: Vector) -> tuple[float, float]:
    """`Skew.telling` and `Skew.least_trust`."""
    if prior.traits.is_quadratic:
        above = _from_edge(states, noises, prior.skew.low, 1.0, work)
        below = _from_edge(states, noises, prior.skew.high, -1.0, work)
        kurtosis, heights = below if below[0] > above[0] else above
    else:  # the variance follows the mean by itself
        kurtosis, heights = _from_edge(states, noises, 0.0, 1.0, work)[0], 0.0
    if not kurtosis:
        return 1.0, 0.0
    allowed = 0.0
    for t in range(len(noises)):
        allowed += states[t, TELLING] / len(noises)
    return min(1.0 / (1.0 + 0.5 * kurtosis) / allowed, 1.0), 2.0 / (4.0 * heights + _LEEWAY / kurtosis**2)


@kernel
def renew_tilt(states: MatrixIn, noises: VectorIn, prior: Prior) -> float:
    """One Newton step toward predictions that add up to y, with m following."""
    tilt = prior.skew.tilt
    left = pull = known = shrunk = direct = indirect = 0.0
    for t in range(0, len(noises), LANES):
        counts, noise = present(noises, t), max(load_first(noises, t, len(noises) - t), 1e-100)
        own = counts * gather(states, t, LEFT)
        size = counts * gather(states, t, SIZE)
        shrink = gather(states, t, SHRINK)
        gain, moved = gather(states, t, GAIN), size * tilted_by(size, noise, prior)
        left, pull = left + gain * own + counts * gather(states, t, MORE), pull + (own + tilt * moved) / noise
        known, shrunk = known + size * shrink / noise, shrunk + gain * size * shrink
        direct, indirect = direct + gain * moved * (1.0 - shrink), indirect + moved * shrink / noise
    follows = total(shrunk) / (total(known) + 1e-300)  # how far the total follows the tasks' summed pull on m
    step = (total(left) - follows * total(pull)) / (total(direct) + follows * total(indirect))
    return min(max(tilt + step, -1.0), 1.0) if math.isfinite(step) else 0.0
