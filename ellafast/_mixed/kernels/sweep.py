"""One pass over tasks under a fixed prior: the map of calibration, and the streaming step."""

import functools
import math
from collections.abc import Callable

from ..._jit.clock import CODE, FIT, lap
from ..._jit.interrupt import CHECK_EVERY, check_interrupt
from ..._jit.kernel import Integers, MatrixIn, Vector, VectorIn, inline_kernel, kernel
from ..._jit.simd import LANES, splat, total
from ..._jit.workspace import take
from ..._linalg.dense import add_scaled, copy, dot, largest, multiply_packed, triangle
from ..._store.records import HEADER, ROWS, WEIGHT
from .layout import (
    DOF,
    FREEDOM,
    LEFT,
    LEVER,
    MEAN,
    NOISE,
    RATE,
    RSS,
    SHRINK,
    SIZE,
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
from .noise import log_noises
from .posterior import find_evidence, find_mean, integrate_private, take_posterior
from .skew import tilted_by
from .stand_ins import write_stand_in

# START sets the states. ENCODE sets the summaries at the states as they are; ADVANCE then also moves the states
# and sets the evidence. RESUME advances until a task stands still, and SETTLE starts first.
START, ENCODE, ADVANCE, RESUME, SETTLE = range(5)
MOST_ROUNDS = 20
SETTLED_NOISE = 0.05  # the change of its log
MOST_SURPRISE = 10.0  # so that no one task calls for a calibration


@inline_kernel
def _noise_of(states: MatrixIn, t: int, prior: Prior) -> float:
    return prior.typical_noise * math.exp(total(log_noises(states[t : t + 1], 0, prior)) / LANES)


@inline_kernel
def tilt_of(size: float, noise: float, prior: Prior) -> float:
    """How much higher the scores are taken to be, of a task with this curvature in its intercept."""
    return prior.skew.tilt * total(tilted_by(splat(size), splat(noise))) / LANES


@inline_kernel
def _note_means(state: Vector, expansion: Expansion, theta: VectorIn, weight: float, prior: Prior) -> None:
    """Before the state moves to θ."""
    p, traits = len(theta) - 1, prior.traits
    last = expansion.H[triangle(p) :]
    state[SIZE], state[LEFT], state[LEVER] = last[p], expansion.h[p] - dot(theta, last), 1.0 / weight
    if traits.blurs:  # past even odds, the variance falls again
        state[LEVER] *= -math.tanh(0.5 * theta[p])
    state[MEAN] = last[p] / weight + state[LEVER] * (expansion.h[p] - dot(state[THETA:], last))
    if traits.variance_slope:  # the squares of sparse counts have a long tail
        state[RATE] = last[p] / weight
        state[TELLING] = last[p] / (last[p] + 0.5 * weight * prior.typical_noise)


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
                noise = own[NOISE] = _noise_of(fits.states, t, prior)
                own[TAU] = (noise / prior.typical_noise) ** prior.coupling
                loss = expand(data, t, prior, state, expansion, work)
                integrate_private(
                    expansion, tilt_of(H[len(H) - 1], noise, prior), int(data.records[t, ROWS]), prior, own, work
                )
                lap(clock, FIT)
                find_mean(own, prior, post, work)
                lap(clock, CODE)
                if mode == ENCODE:
                    break
                used, expected = find_evidence(own, prior, post, informed, work)
                state[SURPRISE] = min(dot(post.pull, post.pull) / expected, MOST_SURPRISE)
                _note_means(state, expansion, post.theta, data.records[t, WEIGHT], prior)
                if prior.traits.is_quadratic:
                    state[MEAN] = (data.records[t, HEADER + d - 1] - prior.scaling.origin) / prior.scaling.unit
                state[SHRINK] = min(informed[d - 1] * noise / (own[TAU] * prior.psi[d - 1] * state[SIZE] + 1e-300), 1.0)
                copy(state[THETA:], move)
                advance(data, t, prior, state, expansion, loss, noise, post.theta, used * noise, work)
                state[DOF] = max(data.records[t, WEIGHT] - used - (data.spent[t] if len(data.spent) else 0.0), 0.0)
                if mode == ADVANCE:
                    break
                add_scaled(-1.0, state[THETA:], move)
                multiply_packed(H, move, pull)
                # A quadratic likelihood does not depend on θ, so only its noise has to settle.
                arrived = prior.traits.is_quadratic or (rounds > 0 and dot(move, pull) < 0.05 * noise)
                if arrived and abs(math.log(_noise_of(fits.states, t, prior) / noise)) < SETTLED_NOISE:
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
