"""One pass over tasks under a fixed prior: the map of calibration, and the streaming step."""

import functools
import math
from collections.abc import Callable

from ..._jit.clock import CODE, FIT, lap
from ..._jit.interrupt import CHECK_EVERY, check_interrupt
from ..._jit.kernel import Integers, Vector, kernel
from ..._jit.workspace import take
from ..._linalg.dense import add_scaled, copy, dot, largest, multiply_packed, triangle
from ..._store.records import ROWS, WEIGHT
from .layout import (
    DOF,
    FREEDOM,
    NOISE,
    RATE,
    RSS,
    SURPRISE,
    TAU,
    TELLING,
    THETA,
    Prior,
    TaskData,
    TaskFits,
    open_summary,
)
from .likelihood import Expansion, Likelihood
from .posterior import find_evidence, find_mean, integrate_private, take_posterior
from .stand_ins import write_stand_in

# START sets the states. ENCODE sets the summaries at the states as they are; ADVANCE then also moves the states
# and sets the evidence. RESUME advances until a task stands still, and SETTLE starts first.
START, ENCODE, ADVANCE, RESUME, SETTLE = range(5)
MOST_ROUNDS = 20
SETTLED_NOISE = 0.05  # the change of its log
MOST_SURPRISE = 10.0  # so that no one task calls for a calibration


@kernel
def _noise_of(state: Vector, prior: Prior) -> float:
    """The posterior mode of the log noise. An inverse-gamma prior would inflate small tasks beside large ones."""
    if prior.traits.least_noise == prior.traits.most_noise:
        return prior.traits.least_noise
    typical = prior.typical_noise * ((state[RATE] / prior.typical_rate) ** prior.rate_power if state[RATE] else 1.0)
    typical = max(typical, prior.traits.least_noise)
    rss, dof, trust = state[TELLING] * state[RSS] / typical, state[TELLING] * state[DOF], prior.trust
    z = math.log((rss + trust) / (dof + trust))
    for _ in range(5):
        scaled = rss * math.exp(-z)
        step = min(max((scaled - dof - trust * z) / (scaled + trust), -2.0), 2.0)
        z += step
        if abs(step) < 1e-7:
            break
    return max(typical * math.exp(z), prior.traits.least_noise)


@functools.cache
def sweeping(likelihood: Likelihood) -> Callable[..., int]:
    start, expand, advance = likelihood

    @kernel
    def sweep(mode: int, data: TaskData, prior: Prior, fits: TaskFits, clock: Integers, work: Vector) -> int:
        """Returns the first task that overflowed, or -1."""
        d, k = len(prior.psi), len(prior.basis) - 1
        post, work = take_posterior(work, d, k)
        H, work = take(work, triangle(d))
        h, work = take(work, d)
        move, work = take(work, d)
        pull, work = take(work, d)
        informed, work = take(work, d)
        expansion, between_checks = Expansion(H, h), 1 + int(CHECK_EVERY / (20 * d * d * d + 50000))
        for t in range(len(data.records)):
            state, own = fits.states[t], fits.summaries[t]
            if mode in (START, SETTLE):
                start(data, t, prior, state, work)
            if mode == START:
                continue
            for rounds in range(MOST_ROUNDS):
                noise = own[NOISE] = _noise_of(state, prior)
                own[TAU] = (noise / prior.typical_noise) ** prior.coupling
                loss = expand(data, t, prior, state, expansion, work)
                integrate_private(expansion, int(data.records[t, ROWS]), prior, own, work)
                lap(clock, FIT)
                find_mean(own, prior, post, work)
                lap(clock, CODE)
                if mode == ENCODE:
                    break
                used, expected = find_evidence(own, prior, post, informed, work)
                state[SURPRISE] = min(dot(post.pull, post.pull) / expected, MOST_SURPRISE)
                copy(state[THETA:], move)
                advance(data, t, prior, state, expansion, loss, noise, post.theta, used * noise, work)
                state[DOF] = max(data.records[t, WEIGHT] - used - (data.spent[t] if len(data.spent) else 0.0), 0.0)
                if prior.traits.variance_slope:  # the squares of sparse counts have a long tail
                    events = state[RATE] = H[len(H) - 1] / data.records[t, WEIGHT]
                    state[TELLING] = events / (events + 0.5 * prior.typical_noise)
                if mode == ADVANCE:
                    break
                add_scaled(-1.0, state[THETA:], move)
                multiply_packed(H, move, pull)
                # A quadratic likelihood does not depend on θ, so only its noise has to settle.
                arrived = prior.traits.is_quadratic or (rounds > 0 and dot(move, pull) < 0.05 * noise)
                if arrived and abs(math.log(_noise_of(state, prior) / noise)) < SETTLED_NOISE:
                    break
            own[FREEDOM] = state[DOF]
            summary = open_summary(own, d, k)
            copy(post.code, summary.code)
            for i in range(k + 1):
                for j in range(i + 1):
                    summary.spread[triangle(i) + j] = post.code_covariance[i - 1, j - 1] if j else 0.0
            if len(fits.evidence):
                for a in range(d):
                    fits.evidence[t, a] = own[TAU] * (prior.psi[a] * post.pull[a]) * (prior.psi[a] * post.pull[a])
                    fits.evidence[t, d + a] = informed[a]
            if len(fits.stand_ins):
                # Later steps will not know how much of these rows' squares other terms have fitted away.
                squares = state[RSS] + (data.spent[t] * own[NOISE] if len(data.spent) else 0.0)
                write_stand_in(expansion, squares, prior.scaling, fits.stand_ins[t])
            if not largest(post.theta) + own[NOISE] + state[RSS] < 1e150:
                return t
            if (t + 1) % between_checks == 0:
                check_interrupt()
        return -1

    return sweep
